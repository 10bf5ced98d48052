"""The CPU's loops for chains of light steps and for interleaved pixels, around the lengths of their vectors."""

import itertools

import numpy as np
import pytest

import imgpipe
from imgpipe.backends.cpu import chains, lower
from imgpipe.machine import cache
from tests import oracle
from tests.backends.test_cpu import AROUND_VECTORS, guarded

WIDTHS = [*AROUND_VECTORS, 511, 512, 513, 700, 1601]
MATRIX = np.array([[6, -1, 0], [-2, 5, 1], [3, -1, 2]])
EXACT = {
    "flip": lambda a: a[:, ::-1],
    "cumsum": lambda a: a.cumsum(1).cumsum(0),
    "cumsum --axis x": lambda a: a.cumsum(1),
    "sum --axis x": lambda a: a.sum(1, keepdims=True),
    "sum --axis y": lambda a: a.sum(0, keepdims=True),
    "mix --matrix '6,-1,0;-2,5,1;3,-1,2'": lambda a: a @ MATRIX.T,
    "sub --with (flip --axis y) | abs | add --with 3": lambda a: abs(a - a[::-1]) + 3,
    "crop 0 1 0 0 | pool --window 2x2 --stride 2 --op sum --border valid": lambda a: sum(
        a[y::2, x : (a.shape[1] - 1) // 2 * 2 : 2] for y in (0, 1) for x in (0, 1)
    ),
}


@pytest.mark.parametrize("chain", EXACT)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "float32"])
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.sweep(16)
@pytest.mark.posix
def test_whole_numbers_up_to_the_ends_of_an_array(chain, dtype, channels):
    pipeline, channels = imgpipe.Pipeline(chain), 3 if "mix" in chain else channels
    for width, at_end in itertools.product(WIDTHS[2:], (True, False)):
        values = np.random.default_rng(width).integers(0, 256, (4, width, channels))
        expected = EXACT[chain](values)
        out = guarded(np.zeros(expected.shape, pipeline(values.astype(dtype), layout="hwc").dtype), at_end)
        pipeline(guarded(values.astype(dtype), at_end), layout="hwc", out=out)
        np.testing.assert_array_equal(out, oracle.saturate(expected, out.dtype))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", "float64"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
@pytest.mark.posix
def test_turning_whole_pixels(dtype, channels):
    for size, at_end in itertools.product([(32, 32), (33, 64), (70, 131), (129, 47)], (True, False)):
        image = guarded(oracle.pixels((*size, channels), dtype), at_end)
        for view in (image, image[::-1], image[:, ::-1], image[:, :, ::-1], image[:, ::2]):
            np.testing.assert_array_equal(imgpipe.transpose(view, layout="hwc"), view.swapaxes(0, 1))


def test_mirroring_heeds_the_order_of_channels():
    image = oracle.pixels((5, 40, 3), "uint8")
    for view in (image, image[..., ::-1]):
        np.testing.assert_array_equal(imgpipe.flip(view), view[:, ::-1])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("missing", [0, 1, 100, 399])
def test_a_range_passes_over_nan_at_the_start_of_rows(channels, missing):
    image = np.random.default_rng(missing).uniform(-5, 9, (3, 400, channels)).astype("float32")
    image[:, :missing] = np.nan
    expected = (image - np.nanmin(image)) / (np.nanmax(image) - np.nanmin(image))
    np.testing.assert_allclose(imgpipe.normalize(image, to="float32", layout="hwc"), expected, atol=1e-6)


CHAINED = [
    "normalize --to uint16",
    "laplacian",
    "conv --kernel '1,2,1;2,4,2;1,2,1' --divisor 16",
    "median --window 3",
    "tophat --window 3",
    "max --with (flip)",
    "div --with (flip) | mul --with 3 | sub --with (abs)",
    "mul --with 1e8 | clamp --to int32",
    "sub --with 100 | clamp --to uint32",
    "pool --window 2x2 --stride 2",
    "sobel --magnitude",
    "gray",
]


@pytest.mark.parametrize("chain", CHAINED)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "float32", "float64"])
@pytest.mark.sweep(24)
@pytest.mark.posix
def test_a_chain_gives_the_bytes_of_its_steps(monkeypatch, chain, dtype):
    sizes = [(1, 1), (2, 3), (17, 1), (65, 3), (257, 1), (390, 1), (700, 3)]
    images = [guarded(oracle.pixels((5, *size), dtype, wild=True), True) for size in sizes]

    def results():
        cache.forget()
        pipeline = imgpipe.Pipeline(chain)
        return [pipeline(image, layout="hwc") for image in images]

    chained = results()
    with monkeypatch.context() as patch:
        patch.setattr(chains, "chain", lambda steps, lanes: None)
        apart = results()
    cache.forget()
    for one, other in zip(chained, apart, strict=True):
        np.testing.assert_array_equal(one, other)
        assert (np.signbit(one) == np.signbit(other))[one == 0].all()


def test_a_pipeline_reads_an_operand_file_once(tmp_path):
    image, dark = oracle.pixels((2, 30, 40), "uint8")
    np.save(tmp_path / "dark.npy", dark)
    pipeline = imgpipe.Pipeline(f"sub --with '{tmp_path / 'dark.npy'}'")
    pipeline(image, device="cpu")
    np.save(tmp_path / "dark.npy", dark // 2)
    np.testing.assert_array_equal(pipeline(image, device="cpu"), image.astype(int) - dark)


def rounded_quotients(sums, divisor):
    """Divides in integers, and rounds ties to even."""
    low, rest = np.divmod(sums, divisor)
    return low + (2 * rest + low % 2 > divisor)


@pytest.mark.parametrize("divisor", [2, 3, 1000, 2046, 65535, 2**24 - 2, 2**24 + 2])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32"])
@pytest.mark.parametrize("weights", [(32766, 1), (-16000, 1), (998, 1)])
def test_large_sums_are_divided_exactly(divisor, dtype, weights):
    chance, weights = np.random.default_rng(divisor), np.array(weights)
    pairs = chance.integers(0, 65536, (3, 3000, 2))
    pairs[0, :4] = [0, 0], [0, 65535], [65535, 0], [65535, 65535]
    # Where it can, the second value puts the sum on a half, or next to one.
    near = (divisor // 2 + chance.integers(-1, 2, pairs[1:].shape[:2]) - pairs[1:, :, 0] * weights[0]) % divisor
    pairs[1:, :, 1] = np.minimum(near, 65535)
    expected = oracle.saturate(rounded_quotients(pairs @ weights, divisor), np.dtype(dtype))
    rest, pixels = f"{weights[0]},{weights[1]} --divisor {divisor} | clamp --to {dtype}", pairs.astype("uint16")
    mixed = imgpipe.Pipeline(f"mix --matrix={rest}")(pixels, layout="hwc")
    np.testing.assert_array_equal(mixed.squeeze(), expected)
    for row, wanted in zip(pixels, expected, strict=True):
        binned = imgpipe.Pipeline(f"conv --stride 2 --border valid --kernel={rest}")(row.reshape(1, -1))
        np.testing.assert_array_equal(binned[0], wanted)


@pytest.mark.posix
def test_grey_of_16_bits_is_exact_up_to_the_ends_of_an_array():
    for width, at_end in itertools.product(WIDTHS, (True, False)):
        values = np.random.default_rng(width).integers(0, 65536, (8, width, 3))
        values[0], values[1] = 65535, values[1] // 500 * 500
        grey = imgpipe.gray(guarded(values.astype("uint16"), at_end), layout="hwc")
        np.testing.assert_array_equal(grey.reshape(8, width), rounded_quotients(values @ [299, 587, 114], 1000))


@pytest.mark.parametrize("op", ["sum", "max", "std"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("shape", [(40, 16, 3), (5, 96, 37), (200, 64, 17), (3, 127, 20), (4, 70, 33, 3)])
@pytest.mark.posix
def test_frames_are_swept_whether_or_not_their_rows_follow_each_other(monkeypatch, op, dtype, shape):
    monkeypatch.setattr(lower, "core_count", lambda: 1)
    stack = guarded(np.random.default_rng(0).integers(0, 256, shape).astype(dtype), True)
    for view in (stack, stack[:, :, 1:], stack[:, ::-1, ::-1], stack[::-1, ::2]):
        found = imgpipe.project(view, op=op, layout="nhwc"[: len(shape)])
        np.testing.assert_allclose(found.squeeze(), getattr(view.astype(int), op)(0), 1e-6)


@pytest.mark.parametrize("width", [1, 2, 37])
@pytest.mark.parametrize("part", [np.s_[:, :], np.s_[:1], np.s_[:, :1], np.s_[:1, :1], np.s_[::-1]])
@pytest.mark.posix
def test_short_rows_are_taken_together_only_where_all_operands_allow(monkeypatch, width, part):
    monkeypatch.setattr(lower, "core_count", lambda: 1)
    image, other = np.random.default_rng(width).integers(0, 256, (2, 96, width, 3), "uint8")
    out = guarded(np.zeros(image.shape, "int16"), True)
    imgpipe.sub(guarded(image, True), with_=other[part], layout="hwc", out=out)
    np.testing.assert_array_equal(out, image.astype(int) - other[part])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [2, 63, 64, 333])
def test_a_look_along_rows_passes_over_infinities(dtype, width):
    for place in (0, width // 2, width - 1):
        image = np.random.default_rng(width).uniform(0, 1, (2, width)).astype(dtype)
        image[:, place] = np.inf, -np.inf
        finite = image[np.isfinite(image)]
        expected = (image - finite.min()) / np.ptp(finite)
        np.testing.assert_allclose(imgpipe.normalize(image, to="float32"), expected, atol=1e-5)
        np.testing.assert_array_equal(imgpipe.invert(image), 1 - image)
        image[1, place] = -255
        with pytest.raises(imgpipe.ImgpipeError, match="far outside"):
            imgpipe.invert(image)


@pytest.mark.parametrize("side", [3, 5, 7])
def test_small_medians_of_floats_carry_nan(side):
    chance = np.random.default_rng(side)
    image = chance.choice([-np.inf, -2.5, -1e-42, 0, 1e-42, 7, np.inf], (40, 77)).astype("float32")
    image[chance.random(image.shape) < 0.01] = np.nan
    windows = np.sort(np.lib.stride_tricks.sliding_window_view(image, (side, side)).reshape(-1, side * side))
    expected = np.where(np.isnan(windows[:, -1]), np.nan, windows[:, side * side // 2])
    found = imgpipe.Pipeline(f"median --window {side}")(image)[side // 2 : -(side // 2), side // 2 : -(side // 2)]
    np.testing.assert_array_equal(found.ravel(), expected)


@pytest.mark.parametrize("apart", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("top, bottom", [(937, 1000), (32767, 2**23 + 2), (101, 98)])
def test_every_value_of_16_bits_is_scaled_exactly(apart, dtype, top, bottom):
    values = np.arange(65536).reshape(64, -1)
    spread = values.repeat(apart, 1).astype("uint16")[:, ::apart]
    found = imgpipe.Pipeline(f"mul --with {top} | div --with {bottom}")(spread, out_dtype=dtype)
    np.testing.assert_array_equal(found, oracle.saturate(rounded_quotients(values * top, bottom), np.dtype(dtype)))
