"""Padding, cropping and mirroring, against NumPy."""

import numpy as np
import pytest

import imgpipe
from tests import oracle


@pytest.mark.parametrize("mode", oracle.NUMPY_MODES)
@pytest.mark.parametrize(
    ("shape", "widths"), [((2, 3), (7, 7, 7, 7)), ((1, 1), (2, 0, 0, 3)), ((67, 1301), (2, 5, 0, 70))]
)
def test_pad_extends_as_numpy_does(device, mode, shape, widths):
    image = oracle.pixels(shape, "uint8")
    np.testing.assert_array_equal(imgpipe.pad(image, widths, mode=mode, value=9), oracle.pad(image, widths, mode, 9))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64", "uint64", "float64", "complex128"])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_pad_and_crop_copy_bits(device, dtype, layout):
    image = oracle.pixels((2, 3, 9, 37 * np.dtype(dtype).itemsize), "uint8").view(dtype)
    expected = oracle.pad(image, (1, 2, 3, 4), "replicate")
    if layout == "nhwc":
        image, expected = (np.ascontiguousarray(np.moveaxis(each, 1, 3)) for each in (image, expected))
    padded = imgpipe.pad(image, (1, 2, 3, 4), layout=layout)
    assert (padded.shape, padded.dtype, padded.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())
    assert imgpipe.crop(padded, (1, 2, 3, 4), layout=layout).tobytes() == image.tobytes()


def test_pad_keeps_booleans(device):
    assert imgpipe.pad(np.array([[True, False]]), (1, 1, 0, 0)).tolist() == [[True, True, False, False]]


def test_a_fill_beyond_the_type_saturates(device):
    assert imgpipe.pad(np.array([[7]], "uint8"), (1, 0, 0, 0), mode="constant", value=300).tolist() == [[255, 7]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda image: imgpipe.pad(image, (-1, 0, 0, 0)), "crop"),
        (lambda image: imgpipe.pad(image[:0], (1, 1, 1, 1)), "empty"),
        (lambda image: imgpipe.pad(image, (10**9, 0, 0, 0)), "limit"),
        (lambda image: imgpipe.pad(image, (1, 1, 1, 1), mode="mirror"), r"cb\|abcd.*ba\|abcd"),
        (lambda image: imgpipe.crop(image, (2, 2, 0, 0)), "nothing is left"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call(np.zeros((4, 4), "uint8"))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", "float64"])
@pytest.mark.parametrize(("width", "channels"), [(1, 3), (2, 2), (3, 3), (131, 2), (131, 3), (131, 4), (70, 5)])
@pytest.mark.sweep(10)
def test_pixels_of_any_size_are_mirrored_whole(at_any_size, dtype, width, channels):
    image = oracle.pixels((9, width, channels), dtype)
    np.testing.assert_array_equal(at_any_size("flip", image, layout="hwc"), image[:, ::-1])
