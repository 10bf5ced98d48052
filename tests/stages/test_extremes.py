"""Values at and beyond the ends of their types."""

from fractions import Fraction

import numpy as np
import pytest

import imgpipe
from tests import oracle

INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.filterwarnings("ignore:.*saturates")
def test_a_result_wholly_outside_its_type_saturates(device, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    image = np.array([low, 5, 100, high], dtype)
    for distance in (high - low + 1, 2**70):
        assert imgpipe.sub(image, distance, out_dtype="same").tolist() == [low] * 4
        assert imgpipe.add(image, distance, out_dtype="same").tolist() == [high] * 4


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("chain", "gain"),
    [
        ("laplacian", 0),
        ("pool --window 3x3", 1),
        ("pool --window 31x9", 1),
        ("blur --sigma 2", 1),
        ("sharpen", 1),
        ("sobel --magnitude --border reflect", 0),
        ("conv --kernel 4,8,4 --divisor 32 --border wrap", 0.5),
        ("conv --kernel 1,1 --border wrap", 2),
        ("mul --with 4 | blur | div --with 8", 0.5),
        (" | ".join(["laplacian"] * 6), 0),
    ],
)
def test_sums_of_the_largest_floats_do_not_overflow(device, dtype, chain, gain):
    if dtype == "float64" and chain.startswith("mul"):
        pytest.skip("no wider type holds the product")
    lowest = float(np.finfo(dtype).min) * (0.999 if (dtype, chain) == ("float64", "sharpen") else 1)
    result = imgpipe.Pipeline(chain)(np.full((12, 40), lowest, dtype))
    np.testing.assert_allclose(result.astype(float) / lowest, min(gain, 1), atol=1e-5)


def test_scaling_for_large_floats_keeps_small_ones_and_infinities(device):
    image = oracle.pixels((9, 40), "float32") * np.float32(1e-30)
    taps = [[0, 1, 0], [1, -4, 1], [0, 1, 0]]
    oracle.assert_within(
        imgpipe.laplacian(image), oracle.correlate(image, taps, "replicate"), oracle.bound(image, taps)
    )
    assert imgpipe.conv(np.array([np.inf, 1, 2], "float32"), "3,3", value=5).tolist() == [np.inf, np.inf, 9]
    chain = imgpipe.Pipeline("conv --kernel 3,3 | pad 1 0 0 0 --mode constant --value 7 | cumsum")
    assert chain(np.array([1, 2], "float32")).tolist() == [7, 10, 19]


@pytest.mark.parametrize("rounding", ["nearest", "half-up", "trunc", "floor"])
def test_large_integers_divide_exactly_by_an_array(device, rounding):
    tops = [2**62 + 1, 2**62 + 1, -(2**62) - 3, 2**62 + 5, -(2**63), 2**63 - 1]
    bottoms = [1, 2, 2, -2, 7, -3]
    np.save("by.npy", np.array(bottoms, "int8"))
    chain = imgpipe.Pipeline(f"div --with by.npy | add --with 1 | clamp --to int64 --min -3e18 --round {rounding}")
    expected = [
        max(oracle.ROUNDINGS[rounding](Fraction(a, b) + 1), -3 * 10**18) for a, b in zip(tops, bottoms, strict=True)
    ]
    assert chain(np.array(tops)).tolist() == expected


def test_large_integers_over_zero(device):
    image = np.array([2**62 + 1, 2**62, -(2**62), 0])
    assert imgpipe.div(image, np.array([1, 0, 0, 0]), out_dtype="same").tolist() == [2**62 + 1, 2**63 - 1, -(2**63), 0]


def test_a_threshold_on_large_integers(device):
    assert imgpipe.threshold(np.array([2**62, 2**62 + 1]), level=2**62, high=1).tolist() == [0, 1]


def test_normalize_spans_the_whole_of_float64(device):
    assert imgpipe.normalize(np.array([-1.7e308, 1.7e308 / 5, 1.7e308])).tolist() == [0, 153, 255]


@pytest.mark.parametrize("border", oracle.NUMPY_MODES)
def test_a_window_far_wider_than_the_image(device, border):
    image, row = oracle.pixels((6, 9), "uint8"), oracle.pixels(301, "int8")
    options = {"value": 3} if border == "constant" else {}
    result = imgpipe.conv1d(image, row, axis="both", border=border, out_dtype="int64", **options)
    np.testing.assert_array_equal(result, oracle.correlate(image, np.outer(row.astype(int), row), border, 3))


@pytest.mark.parametrize("bits", [15, 16, 24, 25, 31, 32, 53, 54, 62])
@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_odd_sums_just_past_each_accumulators_range(device, bits, dtype):
    top = int(np.iinfo(dtype).max)
    image, taps = np.full((3, 70), top, dtype), [(2**bits // top + 1) // 2 * 2, 1]
    assert imgpipe.conv1d(image, taps, border="valid", out_dtype="int64").tolist() == [[top * sum(taps)] * 69] * 3
