"""Windows with a depth, binning, resizing and reslicing, against SciPy in 3-D."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import imgpipe
from tests import oracle


def ball(radius):
    return np.square(np.indices((2 * radius + 1,) * 3) - radius).sum(0) <= radius**2


SHAPES = {
    "--window 3x3x3": np.ones((3, 3, 3), bool),
    "--window 5x5x5": np.ones((5, 5, 5), bool),
    "--window 1x1x5": np.ones((5, 1, 1), bool),
    "--window 4x3x2": np.ones((2, 3, 4), bool),
    "--window 9x9x5": np.ones((5, 9, 9), bool),
    "--ball 2": ball(2),
    "--footprint shape.npy": np.random.default_rng(3).random((3, 4, 5)) < 0.6,
}
CASES = [
    ("--window 3x3x3", "uint16", "replicate"),
    ("--window 3x3x3", "uint8", "constant"),
    ("--window 3x3x3", "float32", "wrap"),
    ("--window 5x5x5", "uint16", "reflect"),
    ("--window 1x1x5", "int16", "symmetric"),
    ("--window 4x3x2", "int32", "wrap"),
    ("--window 9x9x5", "uint8", "symmetric"),
    ("--ball 2", "float64", "replicate"),
    ("--footprint shape.npy", "uint16", "constant"),
]


@pytest.mark.parametrize(("shape", "dtype", "border"), CASES)
@pytest.mark.sweep(6)
def test_a_median_is_scipys(at_any_size, shape, dtype, border):
    np.save("shape.npy", SHAPES[shape])
    volume = oracle.pixels((7, 19, 70), dtype)
    expected = ndimage.median_filter(volume, footprint=SHAPES[shape], mode=oracle.SCIPY_MODES[border])
    np.testing.assert_array_equal(at_any_size(f"median {shape} --border {border}", volume, layout="zyx"), expected)


@pytest.mark.parametrize(("shape", "dtype", "border"), CASES)
@pytest.mark.parametrize(
    ("stage", "peer"), [("erode", "grey_erosion"), ("dilate", "grey_dilation"), ("open", "grey_opening")]
)
@pytest.mark.sweep(6)
def test_morphology_is_scipys(at_any_size, stage, peer, shape, dtype, border):
    np.save("shape.npy", SHAPES[shape])
    volume = oracle.pixels((7, 19, 33), dtype)
    expected = getattr(ndimage, peer)(volume, footprint=SHAPES[shape], mode=oracle.SCIPY_MODES[border])
    np.testing.assert_array_equal(at_any_size(f"{stage} {shape} --border {border}", volume, layout="zyx"), expected)


def test_a_percentile_and_a_window_with_nan(device):
    volume = oracle.pixels((6, 9, 11), "float32")
    expected = ndimage.percentile_filter(volume, 20, size=3, mode="nearest")
    volume[3, 4, 5] = expected[2:5, 3:6, 4:7] = np.nan
    np.testing.assert_array_equal(imgpipe.median(volume, window="3x3x3", percentile=20, layout="zyx"), expected)
    skipped = ndimage.generic_filter(volume, np.nanmedian, size=3, mode="nearest")
    np.testing.assert_allclose(imgpipe.median(volume, window="3x3x3", nan="skip", layout="zyx"), skipped, rtol=1e-6)


@pytest.mark.parametrize(("along", "sizes"), [(None, (1, 3, 1, 3, 3)), (None, (1, 3, 1, 9, 9)), ("t", (3, 1, 1, 3, 3))])
def test_the_depth_goes_along_one_axis_of_a_hyperstack(device, along, sizes):
    stack = oracle.pixels((4, 5, 2, 8, 9), "uint16")
    found = imgpipe.median(stack, window=(*sizes[3:], 3), along=along, layout="tzcyx")
    np.testing.assert_array_equal(found, ndimage.median_filter(stack, sizes, mode="nearest"))


def test_binning_resizing_and_a_kernel_in_depth(at_any_size):
    volume = oracle.pixels((8, 12, 20), "uint16")
    binned = imgpipe.pool(volume, window="2x3x4", stride=(2, 3, 4), border="valid", layout="zyx", out_dtype="float64")
    np.testing.assert_allclose(binned, volume.reshape(2, 4, 4, 3, 10, 2).mean((1, 3, 5)), rtol=1e-6)
    resized = imgpipe.resize(volume, "20x12x16", method="linear", layout="zyx", out_dtype="float64")
    expected = ndimage.zoom(volume.astype(float), (2, 1, 1), order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(resized, expected, rtol=1e-5)
    np.save("k.npy", taps := np.random.default_rng(0).integers(-3, 4, (3, 2, 5)))
    found = at_any_size("conv --kernel k.npy --kernel-layout zyx", volume, layout="zyx", out_dtype="int32")
    np.testing.assert_array_equal(found, ndimage.correlate(volume.astype(int), taps, mode="constant"))


@pytest.mark.parametrize(("axes", "order"), [("xz", (2, 1, 0)), ("yz", (1, 0, 2))])
def test_reslicing_takes_the_voxel_size_along(command, shrink_strips, axes, order):
    shrink_strips(600)
    volume, sizes = oracle.pixels((5, 12, 20), "uint16"), np.array([2, 0.5, 0.25])
    facts = {"axes": "ZYX", "unit": "um", "spacing": sizes[0]}
    tifffile.imwrite("in.tif", volume, imagej=True, resolution=tuple(1 / sizes[:0:-1]), metadata=facts)
    assert not command(f"transpose --axes {axes} in.tif -o out.tif").notes
    with tifffile.TiffFile("out.tif") as file:
        np.testing.assert_array_equal(file.asarray(), volume.transpose(order))
        found = [file.imagej_metadata["spacing"], *1 / np.array(file.pages[0].resolution[::-1])]
    np.testing.assert_allclose(found, sizes[list(order)])
