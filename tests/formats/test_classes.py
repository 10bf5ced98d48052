"""Class numbers are never mixed: not by any stage, and not after they have been through a file."""

import json
import re

import numpy as np
import pytest
import tifffile
from PIL import Image

import imgpipe
from imgpipe import cli
from imgpipe.messages.errors import UsageError
from imgpipe.stages import all_stages
from imgpipe.toolkit.declare import IN_PLACE

zarr = pytest.importorskip("zarr")

NUMBERS = [0, 10, 50, 200]
CLASSES = np.random.default_rng(2).choice(NUMBERS, (4, 8, 10)).astype("uint8").repeat(4, 1).repeat(4, 2)
THEMATIC = '<GDALMetadata><Item name="LAYER_TYPE" sample="0">thematic</Item></GDALMetadata>'
PALETTE = np.random.default_rng(4).integers(0, 256, (256, 3), "uint8")
PALETTE[50] = PALETTE[10]  # so the colours alone do not give the numbers

NUMBERING_ANEW = ("label", "pick", "separate", "watershed")
CHAINS = [
    f"{stage.name} {re.sub(r'--(format|out-dtype) .*', '', stage.example)}"
    for stage in all_stages().values()
    if stage.table != IN_PLACE
]
KEEPING = [
    "resize 37%",
    "resize 150%",
    "resize 20x20x7",
    "rotate 20",
    "warp --matrix '1.1,0.3,-6;0,1,0.5'",
    "undistort --camera 40,40,20,16 --distortion 0.3,0,0,0",
    "select --frame 0,0 | align",
    "median --window 2x2",
    "median --window 3 --nan skip",
    "project --op median",
    "project --op median --nan skip",
    "project --op percentile --percentile 40",
    "dilate --window 3 | clamp --to uint16 | rotate 7",
    "expr 'resize(v, \"150%\")'",
]
AVERAGING = ["blur", "sharpen", "bilateral", "nlmeans", "pool --window 2x2", "project", "project --op clipped"]
AVERAGING += ["conv --kernel 1,2,1 --normalize", "expr 'blur(v)'"]
CHAINS += ["depth --to uint16", "clamp --max 30", "clamp --to uint4 --wrap", "expr 'mean(v)'", "expr 'v / 2'"]


def save(path, values=CLASSES, nodata=None):
    tags = [(42112, "s", 0, THEMATIC, True), *([] if nodata is None else [(42113, "s", 0, str(nodata), True)])]
    tifffile.imwrite(path, values, photometric="minisblack", extratags=tags)


def says_classes(command, path):
    found = json.loads(command(f"info --json {path}").stdout)
    return (found[0] if isinstance(found, list) else found)["classes"]


def valid_values(path):
    with tifffile.TiffFile(path) as file:
        return set(np.unique(file.asarray(key=slice(None))).tolist()) - {float(file.pages[0].tags.valueof(42113, -1))}


def run(chain, *more):
    return cli.run(["run", chain, "in.tif", "-o", "out.tif", *more])


@pytest.mark.parametrize("nodata", [None, 0])
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.sweep(len(CHAINS))
def test_no_stage_mixes_classes_and_still_calls_them_so(command, device, chain, nodata):
    save("in.tif", nodata=nodata)
    for name in re.findall(r"\w+\.(?:png|npy)", chain):
        np.save(name, CLASSES[0] + 1) if name.endswith("npy") else Image.fromarray(CLASSES[0]).save(name)
    if run(chain) == 0 and not chain.startswith(NUMBERING_ANEW) and says_classes(command, "out.tif"):
        assert valid_values("out.tif") <= set(NUMBERS)


@pytest.mark.parametrize("nodata", [None, 0])
@pytest.mark.parametrize("chain", KEEPING)
@pytest.mark.sweep(len(KEEPING))
def test_moves_and_ranks_keep_classes(command, device, chain, nodata):
    save("in.tif", nodata=nodata)
    assert run(chain) == 0 and says_classes(command, "out.tif")
    assert {10, 50} <= valid_values("out.tif") <= set(NUMBERS)


@pytest.mark.parametrize("chain", AVERAGING)
def test_an_average_of_classes_is_refused_with_a_way_to_take_it(command, chain):
    save("in.tif")
    way = re.search("put (.*) first", command(f'run "{chain}" in.tif -o out.tif', 2).message)[1]
    assert run(f"{way} | {chain}") == 0 and not says_classes(command, "out.tif")


def test_a_method_that_is_asked_for_is_used(command, device):
    save("in.tif")
    assert run("resize 150% --method cubic") == 0 and not says_classes(command, "out.tif")
    np.testing.assert_array_equal(
        tifffile.imread("out.tif", key=slice(None)), imgpipe.resize(CLASSES, "150%", layout="nhw")
    )


def test_labels_in_python(device):
    labels = imgpipe.label(CLASSES[0])
    np.testing.assert_array_equal(
        imgpipe.Pipeline("label | resize 200%")(CLASSES[0]), labels.repeat(2, 0).repeat(2, 1), strict=True
    )
    with pytest.raises(UsageError, match="class numbers"):
        imgpipe.Pipeline("label | blur")(CLASSES[0])


@pytest.mark.parametrize(
    "target",
    [
        "l.tif",
        "l.ome.tif",
        "l.h5",
        "l.zarr",
        "l.ome.zarr",
        "l.fits",
        "l.bin --sidecar",
        "l.tif --metadata none",
        "l.png --out-dtype uint16",
    ],
)
def test_a_file_remembers_that_it_holds_labels(command, target):
    np.save("in.npy", CLASSES[0])
    path = target.split()[0]
    command(f"label in.npy -o {target} --strict")
    command(f"resize 200% {path} -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), imgpipe.label(CLASSES[0]).repeat(2, 0).repeat(2, 1))
    command(f"mul --with 2 {path} -o n{target}")
    assert says_classes(command, path) and not says_classes(command, f"n{path}")


def test_an_imagej_stack_remembers_too(command):
    tifffile.imwrite("in.tif", CLASSES, imagej=True, metadata={"axes": "ZYX", "spacing": 2})
    command("label in.tif -o out.tif --out-dtype uint16")
    with tifffile.TiffFile("out.tif") as file:
        assert file.is_imagej and says_classes(command, "out.tif")


@pytest.mark.parametrize(("name", "facts"), [("labels/cells", {}), ("cells", {"image-label": {}})])
def test_an_ome_zarr_label_image_holds_classes(command, name, facts):
    axes = [{"name": axis, "type": "space"} for axis in "yx"]
    facts = {**facts, "multiscales": [{"axes": axes, "datasets": [{"path": "0"}]}]}
    zarr.open_group("in.zarr", mode="w").create_group(name, attributes={"ome": facts}).create_array(
        "0", data=CLASSES[0]
    )
    assert says_classes(command, f"in.zarr:{name}")


def test_a_stack_or_an_operand_holds_classes_if_its_files_do(command):
    save("a.tif", CLASSES[0])
    save("b.tif", CLASSES[1])
    tifffile.imwrite("c.tif", CLASSES[2])
    command("project --stack a.tif b.tif -o out.tif", 2)
    command("project --stack a.tif c.tif -o out.tif")
    for other, expected in (("b.tif", True), ("c.tif", False)):
        command(f"flip --collect a.tif {other} -o out.tif")
        assert says_classes(command, "out.tif") == expected
    command("add --with '(a.tif | blur)' c.tif -o out.tif", 2)


def save_palette(path, palette=PALETTE, **options):
    picture = Image.fromarray(CLASSES[0])
    picture.putpalette(palette.tobytes())
    picture.save(path, optimize=False, **options)


@pytest.mark.parametrize("ext", ["png", "gif", "bmp", "tif"])
def test_a_grey_palette_is_grey(command, ext):
    save_palette(f"in.{ext}", PALETTE[:, :1].repeat(3, 1))
    command(f"convert in.{ext} -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), PALETTE[CLASSES[0], 0], strict=True)


def test_a_grey_palette_keeps_its_transparency(command):
    save_palette("in.png", PALETTE[:, :1].repeat(3, 1), transparency=10)
    command("convert in.png -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), Image.open("in.png").convert("RGBA").convert("LA"))


@pytest.mark.parametrize("new", ["png", "gif", "bmp", "tif"])
@pytest.mark.parametrize("old", ["png", "gif", "bmp", "tif"])
def test_a_palette_stays_through_moves(command, device, old, new):
    save_palette(f"in.{old}")
    command(f"run 'crop 4 0 0 0 | rotate 90 | resize 200% --method nearest' in.{old} -o out.{new} --strict")
    with Image.open(f"out.{new}") as picture:
        np.testing.assert_array_equal(picture, np.rot90(CLASSES[0, :, 4:], -1).repeat(2, 0).repeat(2, 1))
        assert bytes(picture.getpalette()) == PALETTE.tobytes()
    assert not says_classes(command, f"out.{new}")


@pytest.mark.parametrize("transparency", [None, 10])
@pytest.mark.parametrize("ext", ["png", "tif"])
@pytest.mark.parametrize(
    "chain", ["flip", "pad 1 1 1 1 --mode constant --value 7", "select --channel 2,1,0", "median", "resize 50%"]
)
def test_a_palette_picture_shows_what_its_colours_give(command, chain, ext, transparency):
    save_palette("in.png", **({} if transparency is None else {"transparency": transparency}))
    command(f"{chain} in.png -o out.{ext}")
    command(f"{chain} in.png -o out.npy")
    colours = np.load("out.npy")
    assert colours.shape[2] >= 3
    np.testing.assert_array_equal(Image.open(f"out.{ext}").convert("RGBA"[: colours.shape[2]]), colours)


@pytest.mark.parametrize("new", ["png", "tif"])
@pytest.mark.parametrize("old", ["png", "gif", "bmp", "tif"])
def test_a_palette_that_was_read_as_an_index_stays_one(command, old, new):
    save_palette(f"in.{old}")
    command(f"resize 200% in.{old} --palette index -o large.{new} --strict")
    command(f"resize 50% large.{new} -o numbers.npy")
    command(f"convert large.{new} --palette colours -o colours.npy --strict")
    np.testing.assert_array_equal(np.load("numbers.npy"), CLASSES[0])
    np.testing.assert_array_equal(np.load("colours.npy")[::2, ::2], PALETTE[CLASSES[0]])


def save_floats(classes):
    tifffile.imwrite("in.tif", classes, extratags=[(42112, "s", 0, THEMATIC)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_hold_all_their_classes_and_a_huge_one(command, dtype):
    save_floats(classes := np.array([[1, 2], [3, np.finfo(dtype).max]], dtype))
    command("resize 200% in.tif -o out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), classes.repeat(2, 0).repeat(2, 1))


def test_a_narrower_type_that_would_merge_two_is_refused(command):
    save_floats(np.array([[2**24, 2**24 + 1]], "float64"))
    assert "a class is above 16777216" in command("convert in.tif --out-dtype float32 -o out.tif", status=1).message
