"""Inputs at the edge of what a stage usually gets: wide kernels, far shifts, NaN, and tables with many rows."""

import json

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import imgpipe
from imgpipe.backends.choice import Choice
from imgpipe.cli.json_rows import json_line
from imgpipe.messages.errors import UsageError
from imgpipe.stages.smoothing import gaussian
from tests import oracle


@pytest.mark.parametrize("method", ["lucy", "fast"])
@pytest.mark.parametrize("blur", [{"sigma": 2, "sigma_z": 3}, {"psf": oracle.pixels((5, 7, 7), "uint8") ** 4.0}])
def test_deconvolve_keeps_a_constant(device, method, blur):
    found = imgpipe.deconvolve(np.full((12, 20, 24), 100, "float32"), **blur, method=method, layout="zyx")
    np.testing.assert_allclose(found, 100, atol=0.02)


@pytest.mark.parametrize("sigma", [12, 25, 32])
def test_deconvolve_with_a_psf_wider_than_the_image(device, sigma):
    image = oracle.pixels((8, 10), "uint8").astype("float64") + np.arange(10) * 100
    taps = gaussian(sigma, None)
    expected = oracle.deconvolved(image, np.outer(taps, taps), 5)
    np.testing.assert_allclose(imgpipe.deconvolve(image, sigma=sigma, iterations=5), expected, rtol=1e-7)


def test_the_blocks_of_a_volume_all_start_from_its_mean(device, shrink_strips, monkeypatch):
    image = np.ones((200, 400), "float32") * np.linspace(0, 1000, 400, dtype="float32")
    taps = gaussian(2, None)
    shrink_strips(20_000)
    monkeypatch.setattr(type(Choice(device, "", forced=True).engine().backend), "room_for_arrays", lambda *_: 1_500_000)
    with pytest.warns(match="overlapping blocks"):
        found = imgpipe.deconvolve(image, sigma=2)
    np.testing.assert_allclose(found, oracle.deconvolved(image, np.outer(taps, taps)), atol=1)


def test_a_psf_that_tells_nothing_is_refused(command):
    np.save("in.npy", np.arange(256.0).reshape(16, 16))
    assert "wider than the image" in command("deconvolve --sigma 1e5 in.npy -o out.npy", 2).message


@pytest.mark.parametrize("border", oracle.SCIPY_MODES)
@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 2, 1)])
def test_taps_past_the_image_are_folded(device, border, shape):
    image, fill = oracle.pixels(shape, "uint8").astype("float64"), {"value": 9} if border == "constant" else {}
    taps = oracle.pixels((1, 1500), "uint8").astype(int)
    padded = np.pad(image, [(0, 0), (0, 0), (100, 1399)], {"replicate": "edge"}.get(border, border))
    expected = np.lib.stride_tricks.sliding_window_view(padded, 1500, 2) @ taps[0]
    found = imgpipe.conv(image, taps, anchor=(100, 0), border=border, layout="nhw")
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    if min(shape) > 1:
        expected = ndimage.gaussian_filter(image, 200, mode=oracle.SCIPY_MODES[border], cval=9, truncate=3)
        found = imgpipe.blur(image, sigma=200, sigma_z=200, border=border, layout="nhw", **fill)
        np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nan_is_background(device, dtype):
    row = np.array([[1, np.nan, -np.inf, 1]], dtype)
    assert imgpipe.label(row).tolist() == [[1, 0, 2, 2]]
    assert imgpipe.distance(row).tolist() == [[1, 0, 1, 2]]


def test_clahe_takes_many_channels_each_by_itself(device):
    image = oracle.pixels((2, 5, 6, 20), "uint8")
    each = [imgpipe.clahe(image[..., at], tiles=2, layout="nhw") for at in range(20)]
    np.testing.assert_array_equal(imgpipe.clahe(image, tiles=2, layout="nhwc"), np.stack(each, -1))


@pytest.mark.parametrize("rows", [1, 2, 3, 4])
def test_a_map_with_few_rows_has_the_layout_of_the_image(command, device, rows):
    image = oracle.pixels((6, 7, 3), "uint8")
    places = np.stack(np.meshgrid(np.arange(1.0, 6), np.arange(rows)), -1)
    np.testing.assert_array_equal(imgpipe.warp(image, map=places, layout="hwc"), image[:rows, 1:6])
    np.save("in.npy", image)
    np.save("map.npy", places)
    command("warp --map map.npy in.npy --layout hwc -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), image[:rows, 1:6])


@pytest.mark.parametrize("name", ["f8", "<u2", "u8", "i1", "double", "B"])
def test_python_takes_numpys_spellings(name):
    image = np.ones((2, 2), "uint8")
    assert imgpipe.flip(image, out_dtype=name).dtype == imgpipe.clamp(image, to=name).dtype == np.dtype(name)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:imgpipe")
@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize(
    "matrix", ["N,0,0;0,N,0", "1,0,N;0,1,0", "N,0,1;0,N,1", "1,0,0;0,1,0;N,0,1", "N,0,0,0;0,N,0,0;0,0,N,0"]
)
def test_extreme_matrices_give_pixels_or_a_reason(matrix, inverse):
    for number in ("1e-308", "1e-160", "1e-59", "1e59", "1e160", "1e308"):
        try:
            found = imgpipe.warp(np.ones((2, 5, 5)), matrix.replace("N", number), inverse=inverse, layout="nhw")
        except UsageError as error:
            assert "--matrix" in str(error)
        else:
            assert np.isfinite(found).all()


def test_a_level_that_is_not_known_names_those_that_are():
    with pytest.raises(UsageError, match="give otsu"):
        imgpipe.threshold(np.zeros((2, 2)), level="yen")


def views(right, down, seed=0):
    random = np.random.default_rng(seed)
    scene = ndimage.gaussian_filter(random.normal(size=(768, 768)), 2) * 1000
    frames = np.stack([scene[256 - y : 512 - y, 256 - x : 512 - x] for x, y in ((0, 0), (right, down))])
    return (frames + random.normal(size=frames.shape) * 10).astype("float32")


@pytest.mark.parametrize("shift", [(140, 0), (-3, -140), (128, 127), (195, -20), (-150, 160), (110, 5)])
@pytest.mark.sweep(3)
def test_align_finds_shifts_past_half_the_frame(command, device, shift):
    np.save("in.npy", views(*shift))
    command("align --max-shift 200 in.npy --layout tyx --shifts shifts.csv -o out.npy")
    table = np.genfromtxt("shifts.csv", delimiter=",", names=True)
    np.testing.assert_allclose([-table["dx"][1], -table["dy"][1]], shift, atol=0.1)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.sweep(2)
def test_a_wide_search_finds_nothing_in_other_scenes(command, seed):
    np.save("in.npy", np.stack([views(0, 0, seed)[0], views(0, 0, seed + 100)[0]]))
    assert "no clear match" in command("align --max-shift 1000 in.npy --layout tyx -o out.npy", 1).message


def test_256_bins_of_uint8_are_its_levels(device):
    image = oracle.pixels((20, 30), "uint8").clip(5, 250)
    found = imgpipe.stats(image, histogram=256)
    assert found["low"].tolist() == list(range(256)) and found["high"].tolist() == list(range(1, 257))
    np.testing.assert_array_equal(found["count"], np.bincount(image.ravel(), minlength=256))


@pytest.mark.parametrize(
    ("values", "dtype", "bins", "counts"),
    [
        ([0, 2**63 - 1, 2**63, 2**64 - 1], "uint64", 2, [2, 2]),
        ([-(2**63), 2**63 - 1], "int64", 1, [2]),
        ([2**60, 2**60 + 1, 2**60 + 1, 2**60 + 3], "int64", 4, [1, 2, 0, 1]),
    ],
)
def test_bins_of_the_widest_numbers(device, values, dtype, bins, counts):
    assert imgpipe.stats(np.array([values], dtype), histogram=bins)["count"].tolist() == counts


def test_missing_pixels_are_in_no_bin(command, device):
    nodata = 42113, "s", 0, "-9999", True
    tifffile.imwrite("in.tif", np.array([[-9999, 3, 4, 8, -9999]], "int16"), extratags=[nodata])
    lines = command("stats --histogram 3 in.tif").stdout.decode().splitlines()
    assert [line.split(",")[-3:] for line in lines[1:]] == [["3", "5", "2"], ["5", "7", "0"], ["7", "9", "1"]]


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_rows_as_json(count):
    records = np.rec.fromarrays([np.arange(count), np.resize([0.1, np.nan, -np.inf, 1e30], count)], names="a,b")
    rows = [{"a": a, "b": b if np.isfinite(b) else str(b)} for a, b in records.tolist()]
    expected = json.dumps({"input": "é", "rows": rows, "notes": []}) + "\n"
    assert "".join(json_line({"input": "é", "rows": records, "notes": []})) == expected
