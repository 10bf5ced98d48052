"""`tiles` and `montage`, against slices of arrays."""

import itertools
import os

import numpy as np
import pytest
import tifffile
from PIL import Image

import imgpipe
from imgpipe.graph import build
from imgpipe.graph.cutouts import Cutout
from imgpipe.graph.nodes import ordered
from imgpipe.graph.types import FRAME, UINT8, Shape, X, Y, box_shape
from imgpipe.messages.errors import UsageError
from imgpipe.stages import sheets
from imgpipe.toolkit.image import Image as Values
from tests import oracle

_SCALE, _TIEPOINT, _NODATA = 33550, 33922, 42113


def cut(frames, width, height, overlap=0, fill=0):
    """Takes and gives frames with channels last."""
    padded = np.pad(frames, [(0, 0), (0, height), (0, width), (0, 0)], constant_values=fill)
    tops, lefts = (
        range(0, max(side - overlap, 1), size - overlap)
        for side, size in zip(frames.shape[1:], (height, width), strict=False)
    )
    return np.array([each[y : y + height, x : x + width] for each, y, x in itertools.product(padded, tops, lefts)])


def laid_out(frames, columns, gap=0, fill=0):
    count, height, width, channels = frames.shape
    sheet = np.full(
        (-(count // -columns) * (height + gap) - gap, columns * (width + gap) - gap, channels), fill, frames.dtype
    )
    for number, frame in enumerate(frames):
        y, x = number // columns * (height + gap), number % columns * (width + gap)
        sheet[y : y + height, x : x + width] = frame
    return sheet


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize(("size", "overlap"), [((20, 10), 0), ((16, 16), 5), ((7, 80), 0), ((80, 9), 2), ((3, 2), 1)])
def test_tiles(device, shrink_strips, command, frames, size, overlap):
    shrink_strips(4000)
    np.save("in.npy", values := oracle.pixels((frames, 40, 60, 3), "uint16"))
    command(f"tiles {size[0]}x{size[1]} --overlap {overlap} --value 7 in.npy --layout nhwc -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), cut(values, *size, overlap, 7))


@pytest.mark.parametrize(("count", "columns", "gap"), [(6, 3, 0), (7, 3, 2), (5, 1, 1), (4, 4, 3), (23, 2, 0)])
def test_montage(device, shrink_strips, command, count, columns, gap):
    shrink_strips(4000)
    np.save("in.npy", values := oracle.pixels((count, 21, 30, 3), "float32"))
    command(f"montage --columns {columns} --gap {gap} --value 7 in.npy --layout nhwc -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), laid_out(values, columns, gap, 7))


def test_each_undoes_the_other_round_work_on_the_whole(device, shrink_strips, command):
    shrink_strips(4000)
    np.save("in.npy", values := oracle.pixels((60, 80), "uint8") // 2)
    command("run 'normalize | tiles 16x10 | montage --columns 5 | tiles 40x20 | montage --columns 2' in.npy -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), imgpipe.normalize(values))


@pytest.mark.parametrize(("count", "columns"), [(2, 2), (3, 3), (4, 2), (5, 3)])
def test_files_stand_side_by_side_with_their_alpha(device, command, count, columns):
    for number, frame in enumerate(values := oracle.pixels((count, 12, 9, 4), "uint8")):
        Image.fromarray(frame).save(f"{number}.png")
    command(f"montage --stack {' '.join(f'{n}.png' for n in range(count))} --gap 2 --value '#ff8800' -o out.png")
    np.testing.assert_array_equal(Image.open("out.png"), laid_out(values, columns, 2, (255, 136, 0, 255)))


def test_a_montage_of_one_picture_says_what_is_missing(command):
    Image.new("L", (8, 8)).save("in.png")
    assert "--stack" in command("montage in.png -o out.png").notes[0]


def test_a_montage_follows_one_axis_of_a_stack(device):
    values = oracle.pixels((2, 4, 3, 10, 12), "uint8")
    expected = [np.moveaxis(laid_out(np.moveaxis(volume, 1, 3), 2, 1, (1, 2, 3)), 2, 0) for volume in values]
    np.testing.assert_array_equal(imgpipe.montage(values, gap=1, value=(1, 2, 3), layout="tzcyx"), expected)


@pytest.mark.parametrize("value", ["5", "5,5,6"])
def test_tiles_of_a_stack_keep_their_channels_together(device, command, value):
    values = oracle.pixels((2, 3, 20, 30), "uint16")
    tifffile.imwrite("in.ome.tif", values, photometric="minisblack", metadata={"axes": "ZCYX"})
    command(f"tiles 16 --value {value} in.ome.tif -o 'out/{{frame}}.ome.tif'")
    found = [tifffile.imread(f"out/{name}") for name in sorted(os.listdir("out")) if name.endswith("tif")]
    expected = cut(np.moveaxis(values, 1, 3), 16, 16, fill=5)
    np.testing.assert_array_equal(np.array(found)[..., :2], expected[..., :2])


def save_map(values, *more):
    tags = [(_SCALE, "d", 3, (10, 20, 0), True), (_TIEPOINT, "d", 6, (0, 0, 0, 5000, 9000, 0), True), *more]
    tifffile.imwrite("map.tif", values, extratags=tags)


def corner_of(path):
    with tifffile.TiffFile(path) as file:
        tags = file.pages[0].tags
        return (*tags[_TIEPOINT].value[3:5], *tags[_SCALE].value[:2]) if _TIEPOINT in tags else None


def test_a_maps_tiles_keep_their_place(device, command):
    save_map(values := oracle.pixels((40, 50), "float32"))
    command("run 'crop 2 0 4 0 | tiles 20 --overlap 4 | resize 50% --method nearest' map.tif -o 'out/{frame}.tif'")
    for number, (row, column) in enumerate(itertools.product(range(2), range(3))):
        assert corner_of(f"out/{number:02}.tif") == (5000 + 10 * (2 + 16 * column), 9000 - 20 * (4 + 16 * row), 20, 40)
    command("run 'tiles 20 | select --frame 2' map.tif -o one.tif")
    assert corner_of("one.tif") == (5400, 9000, 10, 20)
    expected = np.pad(values[:20, 40:], [(0, 0), (0, 10)], constant_values=np.nan)
    np.testing.assert_array_equal(tifffile.imread("one.tif"), expected)


@pytest.mark.parametrize("chain", ["tiles 20", "tiles 20 | montage --gap 1"])
def test_tiles_in_one_file_claim_no_place(command, chain):
    save_map(oracle.pixels((40, 40), "uint8"))
    assert command(f"run '{chain}' map.tif -o out.tif").notes
    assert corner_of("out.tif") is None


def test_tiles_that_fit_a_map_have_nothing_missing(command):
    save_map(oracle.pixels((40, 40), "float32"))
    command("tiles 20 map.tif -o '{frame}.tif'")
    with tifffile.TiffFile("03.tif") as file:
        assert _NODATA not in file.pages[0].tags


def test_a_masks_tiles_keep_its_palette(device, command):
    mask = Image.fromarray(numbers := oracle.pixels((32, 32), "uint8") % 3, "P")
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    mask.save("mask.png")
    command("tiles 16 mask.png -o '{frame}.png'")
    np.testing.assert_array_equal(Image.open("01.png"), numbers[:16, 16:])


@pytest.mark.parametrize("first", [0, 9])
def test_tiles_past_a_masks_edge_are_black_in_its_palette(command, first):
    mask = Image.fromarray(oracle.pixels((20, 20), "uint8") % 2, "P")
    mask.putpalette([first, 0, 0, 128, 0, 0])
    mask.save("mask.png")
    command("tiles 16 mask.png -o '{frame}.png'")
    tile = Image.open("03.png")
    assert tile.mode == "P"
    np.testing.assert_array_equal(tile.convert("RGB"), mask.convert("RGB").crop((16, 16, 32, 32)))


def test_a_cut_costs_the_same_however_many_tiles_there_are():
    slide = Values.of(build.source(Shape(1, 1, 3, 200_000, 200_000), UINT8))
    tiles = Cutout.of(sheets.tiles(slide, (256, 256)).node).cut(FRAME, (7815, 7825))
    frames = Values.of(build.source(Shape(100_003, 1, 3, 256, 256), UINT8))
    sheet = Cutout.of(sheets.montage(frames, gap=2).node)
    for part in (tiles, sheet.cut(Y, (1000, 1100)).cut(X, (500, 3000)), sheet.cut(Y, (81300, 81400))):
        assert len(ordered(part.root)) < 60
        assert sum(box_shape(box).size for _, box in part.reads) <= 1.1 * part.root.shape.size


def test_an_overlap_has_to_be_less_than_a_tile():
    with pytest.raises(UsageError, match="less than a tile"):
        imgpipe.tiles(np.zeros((20, 20)), 8, overlap=8)


def in_cell(frame, height, width, fill):
    cell = np.empty((height, width, frame.shape[2]), frame.dtype)
    top, left = (height - frame.shape[0]) // 2, (width - frame.shape[1]) // 2
    cell[:], cell[top : top + frame.shape[0], left : left + frame.shape[1]] = fill, frame
    return cell


@pytest.mark.parametrize(
    ("modes", "common", "value", "fill"),
    [
        ("L L L", "L", "white", 255),
        ("L RGB P", "RGB", "0", 0),
        ("1 RGB L", "RGB", "'#ff8800'", (255, 136, 0)),
        ("L LA L", "LA", "white", 255),
        ("LA RGB RGBA", "RGBA", "'#10203040'", (16, 32, 48, 64)),
    ],
)
@pytest.mark.parametrize("ext", ["png", "tif"])
@pytest.mark.sweep(5)
def test_unlike_pictures_are_centred_in_cells(device, shrink_strips, command, modes, common, value, fill, ext):
    if ext == "tif":
        shrink_strips(300)
    cells = []
    for number, (mode, size) in enumerate(zip(modes.split(), [(9, 30), (22, 11), (5, 6)], strict=True)):
        picture = Image.fromarray(oracle.pixels((*size, 4), "uint8"))
        (picture := (picture if "A" in mode else picture.convert("RGB")).convert(mode)).save(f"{number}.{ext}")
        cells.append(in_cell(np.atleast_3d(picture.convert(common)), 22, 30, fill))
    command(f"montage --stack 0.{ext} 1.{ext} 2.{ext} --columns 2 --gap 1 --value {value} -o out.{ext}")
    assert Image.open(f"out.{ext}").mode == common
    np.testing.assert_array_equal(np.atleast_3d(Image.open(f"out.{ext}")), laid_out(np.array(cells), 2, 1, fill))


def test_8_bits_keep_their_brightness_beside_16(device, command):
    Image.new("L", (2, 1), 128).save("a.png")
    Image.fromarray(np.array([[1000]], "uint16")).save("b.png")
    command("montage --stack a.png b.png --value white -o out.png")
    np.testing.assert_array_equal(Image.open("out.png"), [[128 * 257, 128 * 257, 1000, 65535]])


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize(("option", "fill"), [("", -9), ("--value 0", 0), ("--value 5", 5)])
@pytest.mark.parametrize("other_nodata", [-9, 0])
def test_the_room_round_a_smaller_map_is_missing(device, command, dtype, option, fill, other_nodata):
    for name, values, nodata in (("a", [[1, -9, 3]], -9), ("b", [[4]], other_nodata)):
        place = (_TIEPOINT, "d", 6, (0, 0, 0, ord(name), 0, 0))
        tags = [(_SCALE, "d", 3, (1, 1, 0)), place, (_NODATA, "s", 0, str(nodata))]
        tifffile.imwrite(f"{name}.tif", np.array(values, dtype), extratags=tags)
    command(f"montage --stack a.tif b.tif {option} -o out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert _TIEPOINT not in file.pages[0].tags
        np.testing.assert_array_equal(file.asarray().squeeze(), [1, -9, 3, fill, 4, fill])


@pytest.mark.parametrize(("names", "order"), [("before after", [0, 1]), ("1 10 2", [0, 2, 1]), ("10 2 1", [0, 1, 2])])
def test_files_stand_as_they_were_named_unless_a_shell_sorted_them(command, names, order):
    for number, name in enumerate(names.split()):
        Image.new("L", (1, 1), number).save(f"{name}.png")
    command(f"montage --stack {' '.join(f'{name}.png' for name in names.split())} -o out.png")
    np.testing.assert_array_equal(Image.open("out.png"), [order])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("project --op max --stack a.png b.png", "--stack needs files that match"),
        ("run 'blur --sigma 1 | montage' --stack a.png b.png", "--stack needs files that match"),
        ("montage --stack a.png c.tif", "c.tif: is 8x8, float32"),
        ("montage a.png b.png", "add --stack"),
    ],
)
def test_what_cannot_be_laid_out_is_refused(command, line, words):
    Image.new("L", (8, 8)).save("a.png")
    Image.new("L", (6, 8)).save("b.png")
    Image.new("F", (8, 8)).save("c.tif")
    assert words in command(f"{line} -o out.png", status=2 if "add" in words else 1).message
    assert not os.path.exists("out.png")


def test_tiles_take_a_fill_for_each_channel(device):
    values = oracle.pixels((5, 7, 3), "uint8")
    padded = np.empty((8, 8, 3), "uint8")
    padded[:], padded[:5, :7] = (10, 120, 250), values
    np.testing.assert_array_equal(imgpipe.tiles(values, 4, value=(10, 120, 250)), cut(padded[None], 4, 4))


def test_a_list_of_unequal_arrays_is_refused():
    with pytest.raises(imgpipe.ImgpipeError, match="unequal shapes"):
        imgpipe.montage([np.zeros((4, 5)), np.zeros((6, 5))], layout="nhw")
