"""The projections that sort each pixel's values, for stacks of any length and type."""

import warnings

import numpy as np
import pytest

import imgpipe

TYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int64", "uint64", "float16", "float32", "float64"]
# The longest do not fit a GPU's shared memory.
STACKS = [*((dtype, 13) for dtype in TYPES), *(("int16", count) for count in (2, 3, 64, 129, 1000)), ("float64", 5200)]


def noisy(dtype, count, channels=1):
    random = np.random.default_rng(count)
    shape = count, *((3, 150) if count < 200 else (2, 5)), channels
    middle = 60 if np.dtype(dtype).kind == "u" else -3
    return (middle + np.clip(4 * random.standard_t(2, shape), -55, 55)).astype(dtype)


def clipped(stack, sigma):
    """The rounds of astropy's sigma_clip, with a mask."""
    values = left = np.where(np.isfinite(stack), stack.astype(float), np.nan)
    with warnings.catch_warnings(action="ignore"):
        for is_last in [False] * 4 + [True]:
            is_out = abs(values - np.nanmedian(left, 0)) > sigma * np.nanstd(left, 0)
            left = np.where(is_out, np.nan, values if is_last else left)
        return np.nanmean(left, 0)


def projected(stack, **options):
    return imgpipe.project(stack, layout="nhwc", out_dtype="float64", **options).reshape(stack.shape[1:])


@pytest.mark.parametrize(("dtype", "count"), STACKS)
def test_any_stack(device, dtype, count):
    stack = noisy(dtype, count)
    np.testing.assert_array_equal(projected(stack, op="median"), np.median(stack.astype(float), 0).astype(float))
    np.testing.assert_allclose(projected(stack, op="clipped", sigma=1.71), clipped(stack, 1.71), 1e-12, 1e-12)


@pytest.mark.parametrize("sigma", [0.37, 1.23, 3.01])
def test_clipping_leaves_out_what_is_not_finite(device, sigma):
    stack = noisy("float32", 20, channels=3)
    random = np.random.default_rng(0)
    stack[random.random(stack.shape) < np.linspace(0, 1, 150)[:, None]] = np.nan
    stack[3, 0], stack[4, 1] = np.inf, -np.inf
    np.testing.assert_allclose(projected(stack, op="clipped", sigma=sigma), clipped(stack, sigma), 1e-12, 1e-12)


@pytest.mark.parametrize("percent", [0, 12.5, 50, 100])
@pytest.mark.parametrize("nan", [None, "skip"])
def test_percentiles_with_nan(device, percent, nan):
    stack = noisy("float64", 10, channels=3)
    stack[np.random.default_rng(0).random(stack.shape) < np.linspace(0, 1, 150)[:, None] ** 3] = np.nan
    with warnings.catch_warnings(action="ignore"):
        expected = (np.nanpercentile if nan else np.percentile)(stack, percent, 0)
    np.testing.assert_allclose(projected(stack, op="percentile", percentile=percent, nan=nan), expected, 1e-12, 1e-12)


@pytest.mark.parametrize("op", ["median", "clipped"])
def test_masked_integers(device, op):
    stack = noisy("uint8", 9)
    stack[0] = 255
    is_missing = np.random.default_rng(0).random(stack.shape) < 0.2
    with_nan = np.where(is_missing, np.nan, stack)
    expected = clipped(with_nan, 1.71) if op == "clipped" else np.nanmedian(with_nan, 0)
    found = projected(np.ma.array(stack, mask=is_missing), op=op, **({"sigma": 1.71} if op == "clipped" else {}))
    np.testing.assert_allclose(np.asarray(found), expected, 1e-12)
