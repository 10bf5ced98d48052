"""Percentiles of whole images are exact for every type, however the job is cut."""

import warnings

import numpy as np
import pytest

import imgpipe

# More ranks than share one pass.
PERCENTS = [0, 0.1, 1, 33.3, 50, 99, 100]


def scattered(dtype, shape, seed=0):
    """Values of any size, of which many differ only in their last digits."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        wide = random.normal(size=shape) * 10.0 ** random.integers(-3, 4, shape)
        close = -3 + random.integers(0, 5000, shape) * 2 * float(np.finfo(dtype).eps)
    else:
        wide = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        close = random.integers(0, 100, shape, dtype)
    return np.where(random.random(shape) < 0.5, wide, close).astype(dtype)


def percentiles(command, values, options=""):
    np.save("in.npy", values)
    command(f"stats --percentile {','.join(map(str, PERCENTS))} in.npy --layout nhwc {options} -o out.csv")
    return np.genfromtxt("out.csv", delimiter=",", skip_header=1, ndmin=2)[:, -len(PERCENTS) :]


def expected(values, axes=(1, 2)):
    with warnings.catch_warnings(action="ignore"):
        return np.nanpercentile(values.astype(float), PERCENTS, axes).reshape(len(PERCENTS), -1).T


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(2, 31, 37, 3), (1, 20, 48, 1)])
@pytest.mark.sweep(9)
def test_any_type(command, device, dtype, shape):
    values = scattered(dtype, shape)
    np.testing.assert_allclose(percentiles(command, values), expected(values), 1e-9)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
@pytest.mark.parametrize("shape", [(1, 2100, 1024, 1), (1, 3, 300_000, 1)])
@pytest.mark.sweep(2)
def test_several_cells(command, device, dtype, shape):
    values = scattered(dtype, shape)
    np.testing.assert_allclose(percentiles(command, values), expected(values), 1e-9)


@pytest.mark.parametrize("per", ["frame", "stack"])
def test_a_cut_job_with_nan(command, shrink_strips, per):
    values = scattered("f4", (3, 700, 800, 1))
    values[0, :300] = values[1] = np.nan
    shrink_strips(1 << 20)
    found = percentiles(command, values, f"--per {per}")
    np.testing.assert_allclose(found, expected(values, (1, 2) if per == "frame" else (0, 1, 2)), 1e-9)


def test_the_ends_of_a_stretch_are_finite(device):
    values = scattered("f4", (40, 64))
    values[0], values[1], values[2] = np.inf, -np.inf, np.nan
    known = np.sort(values[3:], None).astype(float)
    outside = (len(known) - 1) * 2 // 100
    low, high = known[outside], known[-1 - outside]
    found = imgpipe.normalize(values, clip=2, to="float64")
    np.testing.assert_allclose(found[3:], (values[3:].astype(float).clip(low, high) - low) / (high - low), 1e-12)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "i8", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(2, 300, 512, 1), (1, 7, 37, 3)])
def test_the_moments_beside_them(command, device, dtype, shape):
    values = scattered(dtype, shape)
    if values.dtype.kind == "f":
        values[0, :3, 1:] = np.nan
    np.save("in.npy", values)
    command("stats in.npy --layout nhwc -o out.csv")
    table, wide = np.genfromtxt("out.csv", delimiter=",", names=True), values.astype(float)
    oracles = {"min": np.nanmin, "max": np.nanmax, "mean": np.nanmean, "std": np.nanstd}
    for name, oracle in oracles.items():
        np.testing.assert_allclose(table[name], oracle(wide, (1, 2)).ravel(), 1e-9)
    np.testing.assert_array_equal(table["missing"], np.isnan(wide).sum((1, 2)).ravel())


@pytest.mark.parametrize("percent", [10, 37.5, 50, 90])
@pytest.mark.parametrize(
    ("pair", "between"),
    [((-np.inf, 3), -np.inf), ((3, np.inf), np.inf), ((-np.inf, -np.inf), -np.inf), ((-np.inf, np.inf), np.nan)],
)
def test_a_percentile_beside_an_infinity(device, percent, pair, between):
    """Between an infinity and a number lies that infinity, as in the logarithm of an image with zeros."""
    row = np.array([pair], np.float32)
    np.testing.assert_equal(imgpipe.stats(row, percentile=percent, device=device)[0][-1], between)
    frames = row.reshape(2, 1, 1)
    projected = imgpipe.project(frames, op="percentile", percentile=percent, layout="nhw", device=device)
    np.testing.assert_equal(projected.item(), between)
