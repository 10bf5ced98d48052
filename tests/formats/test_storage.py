"""The same named axes, in any order and any format, give the same result from every stage.

Each result is held against that of a Python array in the order TCZYX.
"""

import itertools
import random
import re
import warnings

import numpy as np
import pytest
import tifffile
from PIL import Image

import imgpipe
from imgpipe.messages.errors import UsageError
from imgpipe.stages import all_stages
from imgpipe.toolkit.declare import IN_PLACE

h5py, zarr = map(pytest.importorskip, ("h5py", "zarr"))

# No two axes of a stack are as long, so a shape tells which are left.
STACKS = {
    "t2c3z4": {"t": 2, "c": 3, "z": 4},
    "t3c2z4": {"t": 3, "c": 2, "z": 4},
    "c3z5": {"c": 3, "z": 5},
    "t4c2": {"t": 4, "c": 2},
    "t3z4": {"t": 3, "z": 4},
    "c2": {"c": 2},
    "c3": {"c": 3},
}
LONG_NAMES = {"t": "time", "c": "channel", "z": "z", "y": "y", "x": "x"}

CHAINS = [
    f"{stage.name} {re.sub(r'--(format|out-dtype) .*', '', stage.example)}".strip() for stage in all_stages().values()
]
# The examples leave out most of what works across frames or channels.
CHAINS += [
    "project --op mean --along t",
    "project --op max | project --op min",
    "blur --sigma 1 --sigma-z 1",
    "median --window 3x3x3",
    "pool --window 2x2x2 --stride 2,2,2",
    "conv1d --kernel 1,2,3 --axis z",
    "select --channel 1,0",
    "select --frame 1:",
    "sub --with '(project --op min)'",
    "sub --with '(select --channel 1)'",
    "mul --with 1,2",
    "mul --with 1,2,3",
    "mix --matrix '1,2;3,-1;0,1'",
    "expr 'c0 - c1'",
    "expr '(c1, c0)'",
    "expr 'v + c + 10 * z + 100 * t'",
    "pad 1 1 1 1 --mode constant --value 1,2,3",
    "threshold --level otsu",
    "threshold --level otsu --per stack",
    "normalize --per stack",
    "threshold --level 100 | label",
    "threshold --level 100 | distance --spacing 1,1,2",
    "stats --per stack",
    "sobel",
]


def in_order(values, old, new):
    return values.transpose([old.index(axis) for axis in new])


def values_of(stack):
    """Blobs, of another brightness in each plane, so that no two planes or channels can be taken for each other."""
    generator, frames = np.random.default_rng(7), tuple(stack.values())
    coarse = generator.random((*frames, 10, 13)).repeat(2, -2).repeat(2, -1) + generator.random((*frames, 20, 26)) / 4
    return (coarse * generator.uniform(60, 200, (*frames, 1, 1))).astype("uint8")


def orders_of(stack):
    """C may also be the channels of each pixel."""
    orders = ["".join(each) + "yx" for each in itertools.permutations(stack)]
    return orders + [order.replace("c", "") + "c" for order in orders if order.endswith("cyx")]


def save_imagej(values, order):
    tifffile.imwrite("in.tif", values, imagej=True, metadata={"axes": order.upper()})
    return "in.tif"


def save_ome_tiff(values, order):
    tifffile.imwrite("in.ome.tif", values, photometric="minisblack", metadata={"axes": order.upper()})
    return "in.ome.tif"


def save_shaped_tiff(values, order):
    samples = {"planarconfig": "contig"} if order.endswith("c") else {}
    tifffile.imwrite("in.tif", values, photometric="minisblack", metadata={"axes": order.upper()}, **samples)
    return "in.tif"


def save_npy(values, order):
    np.save("in.npy", values)
    return f"in.npy --layout {order}"


def save_hdf5(values, order):
    with h5py.File("in.h5", "w") as file:
        for axis, name in zip(file.create_dataset("data", data=values).dims, order, strict=True):
            axis.label = name
    return "in.h5"


def save_zarr(values, order):
    zarr.create_array("in.zarr", data=values, dimension_names=[LONG_NAMES[axis] for axis in order], overwrite=True)
    return "in.zarr"


def save_ome_zarr(values, order):
    axes = [{"name": axis, "type": LONG_NAMES[axis] if axis in "tc" else "space"} for axis in order]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1] * len(order)}]}
    facts = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
    group = zarr.create_group("in.ome.zarr", attributes={"ome": facts}, overwrite=True)
    group.create_array("0", data=values, dimension_names=list(order))
    return "in.ome.zarr"


# Each with the orders that it can store.
FORMATS = {
    save_imagej: "t?z?c?yx",
    save_ome_tiff: ".*yx",
    save_shaped_tiff: ".*",
    save_npy: ".*",
    save_hdf5: ".*",
    save_zarr: ".*",
    save_ome_zarr: "t?c?z?yx",
}


def save_operands(chain):
    plane = values_of({}) + 1
    for name in re.findall(r"\w+\.png", chain):
        Image.fromarray(plane).save(name)
    for name in re.findall(r"\w+\.npy", chain):
        np.save(name, plane)


def gives_a_table(chain):
    return all_stages()[chain.split()[0]].table == IN_PLACE


def stored(stack, order):
    return np.ascontiguousarray(in_order(values_of(stack), "".join(stack) + "yx", order))


def from_python(chain, stack, order):
    """The result, or None if the chain refuses the stack."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            dtype = None if gives_a_table(chain) else "float32"
            return imgpipe.Pipeline(chain)(stored(stack, order), layout=order, out_dtype=dtype)
    except UsageError:
        return None


def axes_left(stack, result):
    """Names the axes of a result in the order TCZYX. Several results come first, as k, and new channels last."""
    count = result.ndim - 2
    if count > len(stack) and "c" not in stack and result.shape[: len(stack)] == tuple(stack.values()):
        return "".join(stack) + "yxc"
    if count >= len(stack):
        return "k" * (count - len(stack)) + "".join(stack) + "yx"
    choices = itertools.combinations(stack, count)
    return "".join(next(left for left in choices if tuple(map(stack.get, left)) == result.shape[:count])) + "yx"


def assert_same(found, expected, stack, order):
    """A result keeps its input's order of axes. A table's columns and rows may follow that too."""
    assert (found is None) == (expected is None), f"only one of {order} and the usual order is refused"
    if expected is None:
        return
    if expected.dtype.names:
        assert sorted(found.dtype.names) == sorted(expected.dtype.names), order
        found, expected = (
            sorted(zip(*map(each.__getitem__, expected.dtype.names), strict=True)) for each in (found, expected)
        )
    else:
        left = axes_left(stack, expected)
        expected = in_order(expected, left, [axis for axis in dict.fromkeys(f"k{order}c") if axis in left])
    assert np.shape(found) == np.shape(expected), order
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4, err_msg=order)


@pytest.mark.parametrize("stack", ["t2c3z4", "t3c2z4"])
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.sweep(len(CHAINS))
def test_every_stage_takes_c_as_frames_or_as_channels(device, chain, stack):
    check_orders(chain, STACKS[stack], ["ztyxc", "zctyx" if stack == "t2c3z4" else "tzcyx"])


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.sweep(30)
def test_an_array_in_any_order(device, chain, stack):
    check_orders(chain, STACKS[stack], orders_of(STACKS[stack])[1:])


def check_orders(chain, stack, orders):
    save_operands(chain)
    expected = from_python(chain, stack, orders_of(stack)[0])
    for order in orders:
        assert_same(from_python(chain, stack, order), expected, stack, order)


@pytest.mark.parametrize("save", FORMATS)
@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.sweep(40)
def test_a_file_in_any_format(device, command, chain, stack, save):
    stack, generator = STACKS[stack], random.Random(f"{chain} {stack} {save.__name__}")
    order = generator.choice([order for order in orders_of(stack) if re.fullmatch(FORMATS[save], order)])
    save_operands(chain)
    expected = from_python(chain, stack, orders_of(stack)[0])
    job = f'run "{chain}" {save(stored(stack, order), order)}'
    if expected is None:
        command(f"{job} -o out.npy", status=2)
    elif gives_a_table(chain):
        command(f"{job} -o out.csv")
        table = np.genfromtxt("out.csv", delimiter=",", names=True, ndmin=1)
        assert_same(table[list(expected.dtype.names)], expected, stack, order)
    else:
        command(f"{job} -o out.npy --out-dtype float32")
        assert_same(np.load("out.npy"), expected, stack, order)


def load(path):
    """The array, by its format's own library."""
    if path.endswith(".zarr"):
        found = zarr.open(path, mode="r")
        return (found if isinstance(found, zarr.Array) else next(found.array_values()))[...]
    if path.endswith(".h5"):
        with h5py.File(path) as file:
            return next(iter(file.values()))[...]
    if path.endswith(".fits"):
        return pytest.importorskip("astropy.io.fits").getdata(path, memmap=False)
    if path.endswith(".npz"):
        with np.load(path) as file:
            return next(iter(file.values()))
    return np.load(path)


@pytest.mark.parametrize("ext", ["npy", "npz", "zarr", "h5", "fits"])
@pytest.mark.parametrize(
    ("save", "stack", "order"),
    [
        (save, name, order)
        for save, orders in FORMATS.items()
        for name, stack in STACKS.items()
        for order in orders_of(stack)
        if re.fullmatch(orders, order)
    ],
)
@pytest.mark.sweep(20)
def test_a_stack_keeps_its_shape_in_every_format_of_arrays(command, save, stack, order, ext):
    values = stored(STACKS[stack], order)
    command(f"convert {save(values, order)} -o out.{ext}")
    is_made_planar = ext == "fits" and order.endswith("c")
    expected = np.moveaxis(values, -1, -3) if is_made_planar else values
    np.testing.assert_array_equal(load(f"out.{ext}"), expected, strict=True)
