"""T, Z and C mean the same in whatever order a file has them. NumPy on a TZCYX array is the oracle."""

import itertools
import json
import os

import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from tests import oracle
from tests.folders import listed

tifffile = pytest.importorskip("tifffile")

ORDERS = ["".join(order) + "yx" for order in itertools.permutations("tzc")] + ["tzyxc", "ztyxc"]
STACK = oracle.pixels((2, 5, 3, 7, 9), "uint8").astype("int32")
KERNEL = np.random.default_rng(0).integers(-3, 4, (3, 2, 3))
ROW = np.array([1, 10, 100])[:, None, None]
CHAINS = {
    "sub --with (project --op median --along t)": lambda a: np.rint(a - np.median(a, 0)),
    "sub --with (project --op max)": lambda a: a - a.max(1, keepdims=True),
    "sub --with (project --op min | project --op min)": lambda a: a - a.min((0, 1)),
    "sub --with (select --channel 1)": lambda a: a - a[:, :, 1:2],
    "project --op max | add --with (input)": lambda a: a + a.max(1, keepdims=True),
    "mul --with 1,10,100": lambda a: a * ROW,
    "mix --matrix '1,2,3;0,-1,0'": lambda a: np.einsum("tzcyx,kc->tzkyx", a, [[1, 2, 3], [0, -1, 0]]),
    "gray": lambda a: np.rint(np.einsum("tzcyx,c->tzyx", a, [299, 587, 114]) / 1000)[:, :, None],
    "select --channel 2,0 --frame 1:4": lambda a: a[:, 1:4, [2, 0]],
    "conv --kernel k.npy --kernel-layout zyx --border wrap": lambda a: ndimage.correlate(
        a, KERNEL[None, :, None], mode="wrap"
    ),
    "conv --kernel k.npy --kernel-layout zyx --along t": lambda a: ndimage.correlate(
        a, KERNEL[:, None, None], mode="constant"
    ),
}


def in_order(values, order, own="tzcyx"):
    return np.ascontiguousarray(values.transpose([own.index(axis) for axis in order]))


def save_ome(path, values, order, own="tzcyx"):
    values = in_order(values, order, own)
    tifffile.imwrite(path, values, ome=True, photometric="minisblack", metadata={"axes": order.upper()})


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.sweep(11)
def test_a_chain_follows_the_names(at_any_size, chain, order):
    np.save("k.npy", KERNEL)
    found = at_any_size(chain, in_order(STACK, order), layout=order, out_dtype="same")
    # An axis that was projected away, and that an operand brings back, is the slowest.
    order = "z" + order.replace("z", "") if chain.startswith("project") else order
    np.testing.assert_array_equal(found, in_order(CHAINS[chain](STACK), order))


@pytest.mark.parametrize("order", ORDERS[::3])
def test_project_removes_its_axis(device, command, order):
    np.testing.assert_array_equal(
        imgpipe.project(in_order(STACK, order), op="max", layout=order),
        in_order(STACK.max(1), order.replace("z", ""), "tcyx"),
    )
    np.save("in.npy", in_order(STACK, order))
    command(f"run 'project --op max | project --op min' in.npy --layout {order} -o both.npy --strict")
    pytest.importorskip("zarr")
    pytest.importorskip("h5py")
    command(f"project --op max in.npy --layout {order} -o first.ome.zarr --strict")
    command("project --op min first.ome.zarr -o second.h5 --strict")
    expected = in_order(STACK.max(1).min(0), order.replace("z", "").replace("t", ""), "cyx")
    np.testing.assert_array_equal(np.load("both.npy"), expected, strict=True)
    command("compare second.h5 both.npy")


@pytest.mark.parametrize("ours", ["czyx", "zcyx"])
@pytest.mark.parametrize("theirs", ["czyx", "zcyx", "zyx", "cyx", "tczyx", "ztyx"])
@pytest.mark.sweep(6)
def test_an_operand_pairs_up_by_name(device, command, shrink_strips, ours, theirs):
    image, whole = STACK[0], STACK[::-1] * 2
    kept = tuple(slice(None) if axis in theirs else slice(1) for axis in "tzc")
    own = "".join(axis for axis in "tzcyx" if axis in theirs)
    save_ome("in.ome.tif", image, ours, "zcyx")
    save_ome("other.ome.tif", whole[kept].squeeze(), theirs, own)
    shrink_strips(3000)
    command("sub --with other.ome.tif in.ome.tif -o out.ome.tif --strict")
    with tifffile.TiffFile("out.ome.tif") as file:
        expected = (image - whole[kept])[0 if "t" not in theirs else ...]
        order = file.series[0].axes.lower()
        np.testing.assert_array_equal(file.asarray(), in_order(expected, order, "tzcyx"[-len(order) :]))


def test_axes_that_cannot_pair_up(command):
    save_ome("in.ome.tif", STACK[0], "zcyx", "zcyx")
    save_ome("short.ome.tif", STACK[0, :4], "czyx", "zcyx")
    assert "Z axis has 4" in command("sub --with short.ome.tif in.ome.tif -o a.npy", 2).message
    save_ome("z.ome.tif", STACK[0, :, 0], "zyx", "zyx")
    save_ome("t.ome.tif", STACK[0, :, 0], "tyx", "tyx")
    assert not command("sub --with t.ome.tif z.ome.tif -o a.npy").notes
    np.testing.assert_array_equal(np.load("a.npy").squeeze(), np.zeros((5, 7, 9)))


@pytest.mark.parametrize("order", ["tzcyx", "ctzyx", "tczyx"])
def test_c_is_the_channels_to_info_split_and_compare(command, order):
    names = {"axes": order.upper(), "Channel": {"Name": ["a", "b", "c"]}}
    tifffile.imwrite("in.ome.tif", in_order(STACK, order), photometric="minisblack", metadata=names)
    facts = json.loads(command("info in.ome.tif --json").stdout)
    assert facts["shape"] == [10, 7, 9, 3]
    assert [each["mean"] for each in facts["stats"]] == pytest.approx(STACK.mean((0, 1, 3, 4)))
    command("convert in.ome.tif --split -o out/ --name {index}.ome.tif --strict")
    assert len(listed("out")) == 3
    with tifffile.TiffFile("out/01.ome.tif") as file:
        np.testing.assert_array_equal(file.asarray(), STACK[:, :, 1])
        assert 'Name="b"' in file.ome_metadata
    save_ome("other.ome.tif", STACK, "zctyx")
    command("compare in.ome.tif other.ome.tif")
    save_ome("other.ome.tif", STACK[:, :, ::-1], "zctyx")
    command("compare in.ome.tif other.ome.tif", 1)


@pytest.mark.parametrize("axis", "tzc")
@pytest.mark.parametrize("has_axis", [False, True])
def test_files_stack_along_an_axis(command, axis, has_axis):
    pytest.importorskip("zarr")
    parts = np.array_split(STACK, 2 if has_axis else STACK.shape["tzc".index(axis)], "tzc".index(axis))
    for number, part in enumerate(parts):
        save_ome(f"{number}.ome.tif", part, "zctyx")
    save_ome("whole.ome.tif", STACK, "tzcyx")
    command(
        f"convert --stack-along {axis} {' '.join(f'{n}.ome.tif' for n in range(len(parts)))} -o out.ome.zarr --strict"
    )
    command("compare out.ome.zarr whole.ome.tif")


def test_bands_merge_in_the_order_given_with_their_own_scales(command):
    rasterio = pytest.importorskip("rasterio")
    for band, name in enumerate(["red.tif", "green.tif", "blue.tif"]):
        with rasterio.open(name, "w", "GTiff", 9, 7, 1, "EPSG:4326", rasterio.Affine.scale(2), "int32") as file:
            file.write(STACK[0, 0, band], 1)
            file.scales = [band + 2]
    command("convert --stack-along c red.tif green.tif blue.tif -o out.tif --strict")
    with rasterio.open("out.tif") as file:
        np.testing.assert_array_equal(file.read(), STACK[0, 0])
        assert file.scales == (2, 3, 4) and file.crs


def test_a_folder_as_an_operand_is_a_stack(device, command):
    os.mkdir("darks")
    for number, frame in zip((1, 2, 10), STACK[0, 0], strict=True):
        np.save(f"darks/{number}.npy", frame)
    np.save("in.npy", STACK[1, 0, 0])
    command("sub --with '(darks/ | project --op median)' in.npy -o out.npy --strict")
    np.testing.assert_array_equal(np.load("out.npy"), STACK[1, 0, 0] - np.median(STACK[0, 0], 0))
    command("sub --with darks in.npy -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), STACK[1, 0, 0] - STACK[0, 0])
    assert "also an input" in command("sub --with darks in.npy -o darks/2.npy", 1).message


def test_any_memory_order_and_out(device, command):
    expected, out = STACK * ROW, np.empty(STACK.shape, "int64", order="F")
    assert imgpipe.mul(np.asfortranarray(STACK), [1, 10, 100], layout="TZCYX", out=out) is out
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(imgpipe.sub(STACK, STACK[0], layout="tzcyx"), STACK - STACK[0])
    np.save("in.npy", np.asfortranarray(STACK))
    command("mul --with 1,10,100 in.npy --layout tzcyx -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=False)


@pytest.mark.parametrize(
    ("layout", "words"), [("ttzyx", "each axis once"), ("tzcxy", "end in yx"), ("zyx", "does not fit"), (None, "tzcyx")]
)
def test_a_bad_layout_gets_a_remedy(layout, words):
    with pytest.raises(ValueError, match=words):
        imgpipe.blur(STACK, layout=layout)
