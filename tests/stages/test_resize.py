"""Stages that move pixels to other places."""

import numpy as np
import pytest
from PIL import Image

import imgpipe
from tests import oracle


@pytest.mark.parametrize("method", ["linear", "cubic", "lanczos", "area"])
@pytest.mark.parametrize(
    ("dtype", "layout", "channels", "width", "height"),
    [
        ("uint8", "nhwc", 3, 141, 33),
        ("uint8", "nchw", 1, 1, 1),
        ("uint16", "nchw", 2, 700, 200),
        ("int8", "nhwc", 4, 381, 50),
        ("int32", "nhwc", 5, 127, 30),
        ("float16", "nchw", 1, 30, 91),
        ("float32", "nhwc", 2, 250, 7),
        ("float64", "nhwc", 3, 400, 89),
    ],
)
@pytest.mark.sweep(10)
def test_resize_weighs_as_pillow_and_opencv_do(at_any_size, method, dtype, layout, channels, width, height):
    image = oracle.pixels((2, channels, 90, 381), dtype)
    width, height = (min(width, 381), min(height, 90)) if method == "area" else (width, height)
    chain = f"resize {width}x{height} --method {method}"
    result = at_any_size(chain, oracle.in_layout(image, layout), layout=layout, out_dtype="float32")
    expected = oracle.in_layout(oracle.resized(image, width, height, method), layout)
    np.testing.assert_allclose(result, expected, atol=2e-5 * np.abs(image.astype(float)).max())


@pytest.mark.parametrize(
    ("dtype", "layout"), [("uint8", "hwc"), ("int64", "chw"), ("float16", "hwc"), ("float32", "chw")]
)
@pytest.mark.parametrize(("width", "height"), [(37, 200), (301, 19)])
def test_nearest_copies(at_any_size, dtype, layout, width, height):
    image = oracle.pixels((3, 64, 128), dtype, wild=True)
    places = oracle.resized(np.arange(64 * 128).reshape(64, 128), width, height, "nearest").astype(int)
    result = at_any_size(f"resize {width}x{height} --method nearest", oracle.in_layout(image, layout), layout=layout)
    np.testing.assert_array_equal(result, oracle.in_layout(image.reshape(3, -1)[:, places], layout))


def test_a_long_signal_shrinks_to_a_few_samples(device):
    signal = oracle.pixels((1, 30_001), "uint8")
    np.testing.assert_allclose(
        imgpipe.resize(signal, "3x1", out_dtype="float32"), oracle.resized(signal, 3, 1, "cubic"), 1e-5
    )


@pytest.mark.parametrize(
    ("options", "size"),
    [("50%", (31, 20)), ("20x", (20, 13)), ("x80", (122, 80)), ("20x20 --fit inside", (20, 13)), ("0.1%", (1, 1))],
)
def test_sizes(options, size):
    assert imgpipe.Pipeline(f"resize {options}")(np.zeros((40, 61), "uint8")).shape == size[::-1]


def test_cover_crops_the_centre(device):
    image = oracle.pixels((40, 61), "float32")
    np.testing.assert_allclose(
        imgpipe.resize(image, (20, 20), fit="cover"), oracle.resized(image, 31, 20, "cubic")[:, 5:25], atol=1e-3
    )


def test_nan_reaches_only_what_weighs_it_and_the_largest_floats_stay(device):
    image = np.full((40, 100), -3.4e38, "float32")
    image[20, 50] = np.nan
    result, marks = imgpipe.resize(image, "37x61"), oracle.resized(np.isnan(image), 37, 61, "cubic")
    np.testing.assert_array_equal(np.isnan(result), marks != 0)
    np.testing.assert_allclose(result[marks == 0], -3.4e38, 1e-5)


def test_transparent_colours_do_not_bleed(device, command):
    pixels = np.zeros((8, 9, 4), "uint8")
    pixels[:, :4], pixels[:, 4:] = (200, 0, 0, 255), (0, 255, 0, 0)
    Image.fromarray(pixels).save("in.png")
    command("resize 4x4 --method linear in.png -o out.png")
    result = np.asarray(Image.open("out.png"))
    assert result[0, :, 3].tolist() == np.rint(oracle.resized(pixels[..., 3], 4, 4, "linear")[0]).tolist()
    assert (result[result[..., 3] > 0][:, :3] == (200, 0, 0)).all()
    command("resize 200% --method nearest in.png -o out.png")
    np.testing.assert_array_equal(Image.open("out.png"), pixels.repeat(2, 0).repeat(2, 1))


MOVES = {
    "flip": lambda a: a[..., ::-1],
    "flip --axis y": lambda a: a[..., ::-1, :],
    "rotate 90": lambda a: np.rot90(a, -1, (-2, -1)),
    "rotate 180": lambda a: np.rot90(a, 2, (-2, -1)),
    "rotate 270": lambda a: np.rot90(a, 1, (-2, -1)),
    "transpose": lambda a: a.swapaxes(-2, -1),
    "extract 3 5 100 60": lambda a: a[..., 5:65, 3:103],
    "select --channel 2,0,0:2 --frame ::-1": lambda a: a[::-1, [2, 0, 0, 1]],
}


@pytest.mark.parametrize("chain", MOVES)
@pytest.mark.parametrize(
    ("dtype", "layout"),
    [("uint8", "nhwc"), ("uint8", "nchw"), ("float16", "nchw"), ("float32", "nhwc"), ("float64", "nchw")],
)
@pytest.mark.sweep(16)
def test_moves_copy_bits(at_any_size, chain, dtype, layout):
    bits = oracle.pixels((2, 3, 77, 133), f"u{np.dtype(dtype).itemsize}")
    result = at_any_size(chain, oracle.in_layout(bits, layout).view(dtype), layout=layout)
    np.testing.assert_array_equal(result.view(bits.dtype), oracle.in_layout(MOVES[chain](bits), layout))


def test_a_filter_between_turns(at_any_size):
    image = oracle.pixels((70, 150), "uint8")
    result = at_any_size("rotate 90 | sobel --axis x --border reflect | rotate 270", image, out_dtype="int16")
    np.testing.assert_array_equal(result, -oracle.correlate(image, oracle.SOBEL.T, "reflect"))
