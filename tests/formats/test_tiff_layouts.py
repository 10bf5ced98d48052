"""A --layout names the pages of a TIFF, or is refused."""

import numpy as np
import pytest
import tifffile


def array(*sizes):
    return np.random.default_rng(0).integers(0, 255, sizes, "uint8")


@pytest.mark.filterwarnings("ignore:.*separate component planes")
@pytest.mark.parametrize(
    ("layout", "sizes"),
    [
        ("tzyx", (2, 5, 8, 9)),
        ("ztyx", (2, 5, 8, 9)),
        ("tzyx", (2, 3, 8, 9)),
        ("tzcyx", (2, 5, 2, 8, 9)),
        ("tzyxc", (2, 5, 8, 9, 3)),
    ],
)
def test_it_names_the_axes_that_tifffile_left_unnamed(command, layout, sizes):
    options = {"photometric": "rgb", "planarconfig": "separate"} if sizes[1] == 3 else {}
    tifffile.imwrite("in.tif", values := array(*sizes), **options)
    command(f"project --op max in.tif --layout {layout} -o out.npy --strict")
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), values.max(layout.index("z")))


def test_pages_may_be_channels(command):
    tifffile.imwrite("in.tif", values := array(5, 8, 9), metadata=None)
    command("select --channel 3 in.tif --layout cyx -o out.npy --strict")
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), values[3])


@pytest.mark.parametrize(
    ("options", "inputs", "words"),
    [
        ({"metadata": None}, "in.tif", "only states its 10 pages"),
        ({"imagej": True, "metadata": {"axes": "ZCYX"}}, "in.tif", "own axes, ZCYX"),
        ({"metadata": None}, "in.tif in.tif --stack", "--stack-along"),
    ],
)
def test_one_that_cannot_be_heeded_is_refused(command, options, inputs, words):
    tifffile.imwrite("in.tif", array(2, 5, 8, 9), **options)
    assert words in command(f"project {inputs} --layout tzyx -o out.npy", 2).message
