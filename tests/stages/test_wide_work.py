"""Large kernels, strides, wide boxes and layers, on images of several tiles."""

import numpy as np
import pytest
from scipy import ndimage, signal

import imgpipe
from imgpipe.backends.cuda import arranger
from imgpipe.formats.shared.base import ReadOptions
from imgpipe.graph import build
from imgpipe.graph.types import Shape
from imgpipe.pipeline.chain import parse_chain
from imgpipe.pipeline.compose import compose
from imgpipe.pipeline.operands import Operands
from tests import oracle


def fractions(*shape):
    return np.random.default_rng(shape).uniform(-0.5, 1, shape) / np.prod(shape[-2:])


def by_scipy_fft(image, taps, border):
    rows, columns = taps.shape
    widths = columns // 2, (columns - 1) // 2, rows // 2, (rows - 1) // 2
    padded = oracle.pad(image.astype(float), widths, border, 3)
    return signal.fftconvolve(padded, taps[(None,) * (image.ndim - 2)][..., ::-1, ::-1], "valid", (-2, -1))


def in_layout(planar, layout):
    return np.ascontiguousarray(np.moveaxis(planar, 1, 3)) if layout == "nhwc" else planar


@pytest.mark.parametrize(
    ("size", "dtype", "border"),
    [
        ((5, 100), "float32", "constant"),
        ((9, 60), "uint16", "replicate"),
        ((21, 22), "float16", "reflect"),
        ((33, 31), "float64", "symmetric"),
        ((64, 63), "uint8", "wrap"),
        ((127, 127), "float32", "replicate"),
        ((255, 200), "int32", "reflect"),
        ((600, 400), "float32", "wrap"),
        ((1700, 3), "uint8", "symmetric"),
        ((301, 1), "float32", "constant"),
    ],
)
@pytest.mark.sweep(3)
def test_large_kernels(device, shrink_strips, size, dtype, border):
    image, taps = oracle.pixels((1, 2, 530, 810), dtype), fractions(*size)

    def filtered():
        given = in_layout(image, "nhwc")
        return imgpipe.conv(given, taps, border=border, value=3, layout="nhwc", out_dtype="float64")

    result, expected = filtered(), in_layout(by_scipy_fft(image, taps, border), "nhwc")
    oracle.assert_within(result, expected, oracle.bound(image.astype(float) if dtype == "int32" else image, taps))
    shrink_strips(1 << 18)
    np.testing.assert_array_equal(filtered(), result, "strips changed the result")


def test_a_bank_of_large_kernels_with_a_stride(device):
    image, taps = oracle.pixels((2, 300, 520), "uint16"), fractions(3, 41, 43)
    result = imgpipe.conv(image, taps, layout="nhw", stride=(2, 2), value=3, bias=[1, 2, 3], out_dtype="float32")
    expected = [by_scipy_fft(image, each, "constant")[:, ::2, ::2] + 1 + k for k, each in enumerate(taps)]
    oracle.assert_within(result, np.array(expected), oracle.bound(image, taps[0]))


def test_a_large_integer_kernel_is_exact(device):
    image, taps = oracle.pixels((205, 520), "uint16", wild=True), oracle.pixels((25, 27), "int8")
    np.testing.assert_array_equal(imgpipe.conv(image, taps, out_dtype="int64"), oracle.correlate(image, taps))


@pytest.mark.parametrize("size", [(23, 37), (150, 1)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.sweep(1)
def test_wild_values_stay_in_the_windows_of_a_large_kernel(device, size, dtype):
    image, taps = oracle.pixels((710, 950), dtype), fractions(*size)
    taps[1, 0] = 0
    for place, value in {(0, 0): np.nan, (100, 475): np.inf, (110, 475): -np.inf, (709, 31): np.inf}.items():
        image[place] = value
    with np.errstate(invalid="ignore"):
        expected = oracle.correlate(image, taps, "reflect")
    error = oracle.bound(image[np.isfinite(image)], taps)
    oracle.assert_within(imgpipe.conv(image, taps, border="reflect"), expected, error)


@pytest.mark.parametrize("seed", range(36))
def test_strides_and_dilations(device, seed):
    random = np.random.default_rng(seed)
    dtype, layout = ("uint8", "uint16", "float32", "float64")[seed % 4], random.choice(["nchw", "nhwc"])
    shape = (2, random.choice([1, 1, 3, 4]), random.choice([5, 75]), random.choice([61, 592, 1101]))
    image, taps = oracle.pixels(shape, dtype, seed), random.integers(-9, 10, random.integers(1, 8, 2))
    options = {
        "stride": tuple(random.choice([1, 2, 2, 3, 4, 7], 2).tolist()),
        "dilation": (1, 1) if seed % 3 else tuple(random.choice([2, 5, 40], 2).tolist()),
        "border": str(random.choice(oracle.BORDERS[:5])),
        "value": 3,
    }
    places = np.argwhere(np.ones(taps.shape))
    (gap_x, gap_y), (step_x, step_y), (rows, columns) = options["dilation"], options["stride"], taps.shape
    widths = columns // 2 * gap_x, columns * gap_x, rows // 2 * gap_y, rows * gap_y
    padded = oracle.pad(image.astype(float), widths, options["border"], 3)
    sums = sum(taps[y, x] * padded[..., y * gap_y :, x * gap_x :][..., : shape[2], : shape[3]] for y, x in places)
    out_dtype = dtype if seed % 8 < 4 else "float64"
    result = imgpipe.conv(in_layout(image, layout), taps, layout=layout, out_dtype=out_dtype, **options)
    error = oracle.bound(image, taps) * (image.dtype.kind == "f")
    oracle.assert_within(result, in_layout(sums[..., ::step_y, ::step_x], layout), error)


@pytest.mark.parametrize(("window", "stride"), [((101, 50), 1), ((601, 301), 1), ((64, 71), 3), ((8, 8), 8)])
@pytest.mark.parametrize(
    ("dtype", "border"), [("uint8", "replicate"), ("uint32", "wrap"), ("float32", "reflect"), ("float64", "constant")]
)
@pytest.mark.sweep(5)
def test_wide_boxes(device, shrink_strips, window, stride, dtype, border):
    image, (width, height) = oracle.pixels((1, 3, 210, 1100), dtype), window
    chain = f"pool --op sum --window {width}x{height} --stride {stride} --anchor {width // 2},{height // 2}"

    def filtered():
        return imgpipe.Pipeline(f"{chain} --border {border} --value 3")(in_layout(image, "nhwc"), layout="nhwc")

    widths = width // 2 + 1, (width - 1) // 2, height // 2 + 1, (height - 1) // 2
    table = oracle.pad(image.astype(np.longdouble), widths, border, 3).cumsum(2).cumsum(3)
    down = table[:, :, height:] - table[:, :, :-height]
    expected = (down[..., width:] - down[..., :-width])[..., ::stride, ::stride].astype(float)
    result, error = filtered(), oracle.bound(image, np.ones(window)) * (image.dtype.kind == "f")
    oracle.assert_within(result, in_layout(expected, "nhwc"), error)
    shrink_strips(1 << 19)
    np.testing.assert_array_equal(filtered(), result, "strips changed the result")


def test_a_huge_value_spoils_no_box_beside_it(device):
    image = np.ones((300, 40), "float32")
    image[100, 5], image[200, 9] = -3e38, np.nan
    result, covered = imgpipe.pool(image, window=(1, 61)), ndimage.maximum_filter(image != 1, (61, 1))
    np.testing.assert_allclose(result[~covered], 1, 1e-5)
    assert not (result[covered] > -1e36).any()


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    ("dtype", "taps", "options"),
    [
        ("float32", fractions(64, 64, 3, 3), {}),
        ("float32", fractions(70, 3, 7, 7), {"stride": (2, 2)}),
        ("float32", fractions(5, 43, 1, 1), {"border": "wrap"}),
        ("float16", fractions(12, 40, 1, 1), {"stride": (2, 3)}),
        ("float16", fractions(24, 20, 3, 3).astype("float16"), {"dilation": (2, 3), "stride": (1, 2)}),
        ("float16", fractions(16, 16, 5, 5), {"border": "replicate"}),
        ("float64", fractions(40, 9, 3, 2), {"border": "reflect"}),
        ("uint16", fractions(8, 4, 3, 3), {"value": 3}),
        ("uint16", oracle.pixels((18, 10, 3, 3), "int8"), {}),
        ("uint8", oracle.pixels((9, 8, 3, 3), "int8"), {"stride": (3, 2)}),
    ],
    ids=lambda each: "x".join(map(str, each.shape)) if isinstance(each, np.ndarray) else str(each),
)
@pytest.mark.sweep(12)
def test_layers(device, layout, dtype, taps, options):
    image = oracle.pixels((2, taps.shape[1], 19, 37), dtype)
    if dtype.startswith("float"):
        image[1, 0, 3, 4], image[1, -1, 15, 30] = np.inf, np.nan
    windows = {"dilation": (1, 1), "stride": (1, 1), "border": "constant", "value": 0} | options
    expected = 0
    for y, x in np.ndindex(taps.shape[2:]):
        (gap_x, gap_y), (step_x, step_y), (rows, columns) = windows["dilation"], windows["stride"], taps.shape[2:]
        widths = columns // 2 * gap_x, columns * gap_x, rows // 2 * gap_y, rows * gap_y
        padded = oracle.pad(image.astype(float), widths, windows["border"], windows["value"])
        shifted = padded[..., y * gap_y :, x * gap_x :][..., :19:step_y, :37:step_x]
        with np.errstate(invalid="ignore"):
            expected = expected + np.einsum("nchw,kc->nkhw", shifted, taps[..., y, x].astype(float))
    error = oracle.bound(image[np.isfinite(image)], taps[0].astype(float)) * (taps.dtype.kind == "f")
    result = imgpipe.conv(in_layout(image, layout), taps, layout=layout, out_dtype="float64", **options)
    oracle.assert_within(result, in_layout(expected, layout), error)


def test_a_deep_layer_of_equal_values_does_not_drift(device):
    image, taps = np.full((1, 512, 5, 5), 0.7, "float32"), np.full((8, 512, 3, 3), 0.3)
    result = imgpipe.conv(image, taps, layout="nchw", border="valid")
    np.testing.assert_allclose(result, float(image.flat[0]) * taps[0].sum(), 1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize(("channels", "left"), [(3, 0), (4, 0), (3, 5)])
def test_gray_from_any_part_of_interleaved_rows(device, dtype, channels, left):
    image = oracle.pixels((9, 96, channels), dtype)
    chain = imgpipe.Pipeline(f"crop {left} {32 - left} 0 0 | gray")
    expected = image[:, left : left + 64, :3].astype(float) @ [[299], [587], [114]] / 1000
    oracle.assert_within(chain(image[..., :3], layout="hwc"), expected, 1e-3 * (dtype == "float32"))


@pytest.mark.parametrize(("dtype", "width"), [("uint8", 333), ("uint8", 640), ("uint16", 300), ("float32", 300)])
def test_gray_and_then_filters(device, dtype, width):
    image = oracle.pixels((2, 90, width, 3), dtype)
    blurred = oracle.correlate(image @ [0.299, 0.587, 0.114], oracle.gaussian(1), "replicate")
    expected = np.hypot(*(oracle.correlate(blurred, taps, "replicate") for taps in (oracle.SOBEL, oracle.SOBEL.T)))
    result = imgpipe.Pipeline("gray | blur | sobel --magnitude")(image, layout="nhwc", out_dtype="float32")
    oracle.assert_within(result[..., 0], expected, oracle.bound(image, np.ones(16)))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("border", ["replicate", "reflect", "constant"])
def test_a_stride_and_then_a_filter(device, channels, border):
    image, taps = oracle.pixels((1, channels, 150, 701), "uint8"), oracle.pixels((3, 4), "int8")
    expected = oracle.correlate(oracle.correlate(image, taps, border, stride=(2, 2)), oracle.SOBEL, border)
    np.save("taps.npy", taps)
    chain = (
        f"conv --kernel taps.npy --stride 2 --border {border} | conv --kernel '1,0,-1;2,0,-2;1,0,-1' --border {border}"
    )
    result = imgpipe.Pipeline(chain)(in_layout(image, "nhwc"), layout="nhwc", out_dtype="int32")
    np.testing.assert_array_equal(result, in_layout(expected, "nhwc"))


@pytest.mark.parametrize("divisor", [2, 64, 512])
def test_binning_sums_that_outgrow_16_bits(device, divisor):
    image, taps = oracle.pixels((8, 300), "uint8", wild=True), np.array([[1, 2], [3, 1]]) * divisor // 2
    result = imgpipe.conv(image, taps, divisor=4 * divisor, stride=2, border="valid", out_dtype="same")
    sums = oracle.correlate(image, taps, "valid", stride=(2, 2))
    np.testing.assert_array_equal(result, oracle.divide_exactly(sums, 4 * divisor, "nearest", "uint8"))


@pytest.mark.parametrize(
    ("chain", "shape"), [("conv --kernel k.npy", (9000, 28, 28)), ("blur --sigma 30", (9, 9000, 3))]
)
def test_small_frames_take_no_huge_transforms_on_a_gpu(chain, shape):
    np.save("k.npy", fractions(21, 21))
    source = build.source(Shape(shape[0], 1, 1, *shape[1:]), np.dtype("float32"))
    root = compose(parse_chain(chain), source, Operands(ReadOptions())).root
    placements = [(np.empty(node.shape, node.dtype).strides, 0) for node in (source, root)]
    temporaries = [each for each in arranger.arrange(root, placements, True).buffers if isinstance(each, int)]
    assert sum(temporaries) < 100 * 4 * source.shape.size
