"""--nan skip and the reducers, against NumPy's nan functions and astropy."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import imgpipe
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def with_gaps(shape, dtype="float32"):
    values = np.random.default_rng(0).normal(100, 20, shape).round(1).astype(dtype)
    values[np.random.default_rng(1).random(shape) < 0.3] = values[..., 3:12, 5:15] = np.nan
    return values


def weighed(linear, values):
    weights = linear((values == values).astype(float))
    return np.where(weights != 0, linear(np.nan_to_num(values.astype(float))) / weights, np.nan)


@pytest.mark.parametrize(
    ("chain", "function"),
    [
        ("pool --window 3x3", np.nanmean),
        ("pool --window 3x3 --op sum", lambda own: np.nansum(own) if (own == own).any() else np.nan),
        ("median", np.nanmedian),
        ("median --percentile 100", np.nanmax),
        ("median --percentile 0", np.nanmin),
    ],
)
@pytest.mark.parametrize("border", ["constant --value 5", "constant --value nan", "wrap"])
@pytest.mark.sweep(5)
def test_windows(at_any_size, chain, function, border):
    values, (mode, *fill) = with_gaps((20, 70)), border.split()
    expected = ndimage.generic_filter(values.astype(float), function, 3, mode=mode, cval=float(fill[1]) if fill else 0)
    np.testing.assert_allclose(at_any_size(f"{chain} --nan skip --border {border}", values), expected, rtol=1e-6)


@pytest.mark.parametrize("sigma", [1, 25])
def test_blur(device, sigma):
    values = with_gaps((200, 300))
    values[:180, :170] = np.nan
    expected = weighed(lambda each: ndimage.gaussian_filter(each, sigma, mode="nearest", truncate=3), values)
    np.testing.assert_allclose(imgpipe.blur(values, sigma=sigma, nan="skip"), expected, rtol=2e-5)


@pytest.mark.parametrize(("method", "width"), [("area", 35), ("area", 30), ("linear", 100), ("cubic", 20)])
def test_resize(device, method, width):
    values = with_gaps((20, 70))
    expected = weighed(lambda each: imgpipe.resize(each, (width, 10), method=method), values)
    np.testing.assert_allclose(imgpipe.resize(values, (width, 10), method=method, nan="skip"), expected, rtol=1e-3)


REDUCERS = ["mean", "sum", "min", "max", "median", "std", "percentile --percentile 30", "percentile --percentile 100"]


@pytest.mark.parametrize("op", REDUCERS)
@pytest.mark.parametrize("kind", ["skip", "spread", "whole"])
@pytest.mark.sweep(8)
def test_project(at_any_size, op, kind):
    stack = oracle.pixels((6, 14, 40), "uint16") if kind == "whole" else with_gaps((6, 14, 40))
    function = getattr(np, "nan" * (kind == "skip") + op.split()[0])
    expected = function(stack.astype(float), *map(float, op.split()[2:]), axis=0)
    expected = np.where(np.isnan(stack).all(0), np.nan, expected)
    found = at_any_size(
        f"project --op {op} {'--nan skip' * (kind != 'spread')}", stack, layout="nhw", out_dtype="float64"
    )
    np.testing.assert_allclose(found[0], expected, rtol=1e-6, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Input data contains")
@pytest.mark.parametrize(("dtype", "sigma"), [("float32", 3), ("float64", 1.5), ("uint16", 2)])
def test_clipped_is_astropys(device, dtype, sigma):
    sigma_clip = pytest.importorskip("astropy.stats").sigma_clip
    stack = (np.random.default_rng(0).standard_cauchy((25, 14, 20)).clip(-99, 999) * 10 + 1000).astype(dtype)
    if dtype != "uint16":
        stack[:4, 0], stack[7, 1], stack[:, 2, 2] = np.nan, np.inf, np.nan
    expected = sigma_clip(stack.astype(float), sigma, axis=0).mean(0).filled(np.nan)
    found = imgpipe.project(stack, op="clipped", sigma=sigma, layout="nhw", out_dtype="float64")
    np.testing.assert_allclose(found[0], expected, rtol=1e-9)


def test_clipped_drops_an_outlier(device):
    stack = np.array([*[10, 12] * 10, 900], "uint16")[:, None, None]
    assert imgpipe.project(stack, op="clipped", layout="nhw").item() == 11


def test_nodata_is_skipped_and_stays_where_nothing_is_left(device, command):
    tifffile.imwrite("in.tif", np.array([[2, 9, 6, 9, 9, 9]], "uint8"), extratags=[(42113, "s", 0, "9")])
    for chain in ("median --window 3x1", "pool --window 3x1"):
        assert not command(f"{chain} --nan skip in.tif -o out.tif").notes
        assert tifffile.imread("out.tif").tolist() == [[2, 4, 6, 6, 9, 9]]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_otsu_over_a_stack(at_any_size, dtype):
    stack = np.stack([oracle.pixels((20, 30), "uint8") // 8 + level for level in (0, 20, 200)]).astype(dtype)
    found = at_any_size("threshold --level otsu --per stack", stack, layout="nhw")
    assert not found[:2].any() and found[2].all()


def test_marked_pixels_are_skipped_and_plain_nan_spreads(device):
    values = with_gaps((20, 70))
    expected = weighed(lambda each: ndimage.gaussian_filter(each, 1, mode="nearest", truncate=3), values)
    found = imgpipe.blur(np.ma.masked_invalid(values))
    np.testing.assert_array_equal(found.mask, np.isnan(values))
    np.testing.assert_allclose(found.compressed(), expected[~np.isnan(values)], rtol=2e-5)
    spread = ndimage.maximum_filter(np.isnan(values), 7)
    np.testing.assert_array_equal(np.isnan(imgpipe.blur(values)), spread)
    np.testing.assert_array_equal(imgpipe.blur(np.ma.masked_invalid(values), nan="spread").mask, spread)


@pytest.mark.parametrize(("name", "function"), [("erode", np.nanmin), ("dilate", np.nanmax), ("median", np.nanmedian)])
def test_ranks_leave_out_what_is_masked(device, name, function):
    values = np.ma.masked_greater(oracle.pixels((20, 30), "uint16"), 50000)
    expected = ndimage.generic_filter(values.astype(float).filled(np.nan), function, 3, mode="nearest")
    found = getattr(imgpipe, name)(values)
    assert found.dtype == "uint16"
    np.testing.assert_array_equal(found.compressed(), np.rint(expected[~values.mask]))


def test_a_masked_operand_masks_the_result(device):
    dark = np.ma.masked_equal(np.array([[1, 2, 3]], "uint8"), 2)
    out = np.ma.zeros((1, 3), "int16")
    assert imgpipe.sub(np.array([[9, 9, 1]], "uint8"), dark, out=out) is out
    assert out.tolist() == [[8, None, -2]]
    assert imgpipe.sum(dark).item() == imgpipe.dot(np.ones((1, 3), "uint8"), dark).item() == 4


def test_nan_in_fits_is_missing(device, command):
    fits = pytest.importorskip("astropy.io.fits")
    values = np.full((20, 30), 7, "float32")
    fits.writeto("whole.fits", values)
    values[5, 6] = np.nan
    fits.writeto("in.fits", values)
    for name in ("in", "whole"):
        command(f"blur --sigma 2 {name}.fits -o out.fits --strict")
        np.testing.assert_allclose(fits.getdata("out.fits", memmap=False), fits.getdata(f"{name}.fits"), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_a_stack_of_aligned_frames_has_no_dark_edge(device, dtype):
    field = ndimage.gaussian_filter(oracle.pixels((90, 100), "uint8").astype(float), 1.5) * 8 + 1000
    frames = np.stack([field[top : top + 64, left : left + 72] for top, left in ((10, 10), (15, 4), (3, 19))])
    found = imgpipe.Pipeline("align | project")(frames.astype(dtype), layout="nhw")
    np.testing.assert_allclose(found[0], frames[0], atol=12)
