"""Warps, enlargements, flips, greys and bilateral means of pictures of several tiles, with rows of any alignment."""

import cv2
import numpy as np
import pytest

import imgpipe
from tests import oracle
from tests.stages.test_warps import assert_near, interpolated, sources


def turned(degrees, scale=1, shift=0):
    return cv2.getRotationMatrix2D((90.3, 70.1), degrees, scale) + np.array([0, 0, shift])


def each_channel(image, work):
    return np.dstack([work(plane) for plane in image.transpose(2, 0, 1)])


@pytest.mark.parametrize(
    ("matrix", "method", "border", "value", "dtype", "channels"),
    [
        (turned(33), "nearest", "constant", 0, "uint8", 3),
        (turned(7), "linear", "constant", 0, "uint8", 1),
        (turned(45), "linear", "constant", 9, "uint8", 3),
        (turned(-100, 0.55), "linear", "reflect", 0, "uint8", 3),
        (turned(200, 3), "linear", "replicate", 0, "int16", 2),
        (turned(30, shift=400), "linear", "wrap", 0, "float32", 3),
        (turned(30, shift=150), "linear", "symmetric", 0, "uint16", 4),
        (turned(30, shift=120), "cubic", "constant", 5, "float32", 1),
        (turned(-12), "lanczos", "replicate", 0, "float64", 1),
        (np.r_[turned(20), [[0.001, -0.0007, 1]]], "cubic", "constant", 0, "uint8", 1),
    ],
)
def test_a_matrix(device, matrix, method, border, value, dtype, channels):
    image, places = oracle.pixels((150, 203, channels), dtype), sources(matrix, (150, 203))
    fill = {"value": value} if border == "constant" else {}
    found = imgpipe.warp(image, matrix, method=method, border=border, layout="hwc", out_dtype="float64", **fill)
    assert_near(found, each_channel(image, lambda plane: interpolated(plane, places, method, border, value)), image)


def test_a_weight_of_zero_keeps_an_infinity_out(device):
    image = oracle.pixels((150, 203), "float32")
    image[70, 100] = np.inf
    found = imgpipe.warp(image, [[1, 0, 0.5], [0, 1, 0]], method="linear")
    assert np.argwhere(~np.isfinite(found)).tolist() == [[70, 100], [70, 101]]


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_the_largest_floats_do_not_overflow(device, method):
    largest = float(np.finfo("float32").max)
    image = np.full((150, 203), largest, "float32")
    image[:, 100:] = -largest
    found = imgpipe.warp(image, turned(7), method=method, value=largest, out_dtype="float64")
    assert_near(found, interpolated(image, sources(turned(7), image.shape), method, value=largest), image)


def lens_places(shape, camera, distortion):
    (fx, fy, cx, cy), (rows, columns) = camera, np.indices(shape)
    rays = np.dstack([(columns - cx) / fx, (rows - cy) / fy, np.ones(shape)]).reshape(-1, 3)
    matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)
    found, _ = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), matrix, np.array(distortion, float))
    return found.reshape(*shape, 2).transpose(2, 0, 1)[::-1]


@pytest.mark.parametrize("distortion", [(0.21, -0.05, 0.01, -0.02, 0.03), (-3, 0, 0.4, 0, 0), (40, 0, 0, 0, 0)])
@pytest.mark.parametrize("border", ["constant", "reflect"])
@pytest.mark.sweep(3)
def test_each_tile_finds_what_a_lens_reads(device, shrink_strips, monkeypatch, distortion, border):
    image, camera = oracle.pixels((60, 83), "uint8"), (70, -75, 41.5, 28)
    expected = interpolated(image, lens_places(image.shape, camera, distortion), "linear", border)
    options = {"camera": camera, "distortion": distortion, "method": "linear", "border": border, "out_dtype": "float32"}
    assert_near(imgpipe.undistort(image, **options), expected, image)
    shrink_strips(2000)
    monkeypatch.setattr("imgpipe.graph.warps.FLAT_SIDE", 16)
    monkeypatch.setattr("imgpipe.run.gathering._FEW_PIXELS", 700)
    # An array in memory would be read whole, whereas the result of a stage waits in a file.
    lens = f"--camera 70,-75,41.5,28 --distortion {','.join(map(str, distortion))}"
    chain = imgpipe.Pipeline(f"invert | undistort {lens} --method linear --border {border}")
    assert_near(chain(255 - image, out_dtype="float32"), expected, image)


def test_a_lens_is_right_far_from_the_origin(device):
    line = (np.arange(3_000_000) % 2 * 1000).astype("uint16")[None]
    found = imgpipe.undistort(
        line, camera=(3e6, 1, 0, 0), distortion=(-0.1, 0, 0, 0), method="linear", out_dtype="float32"
    )
    x = np.arange(2_999_000, 3_000_000) / 3e6
    np.testing.assert_allclose(found[0, -1000:], 1000 - 1000 * np.abs(x * (1 - 0.1 * x * x) * 3e6 % 2 - 1), atol=0.01)


def test_what_a_lens_takes_from_outside_a_map_is_missing(command, device):
    tifffile = pytest.importorskip("tifffile")
    scale_and_corner = [(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0, 0, 0, 500, 900, 0))]
    tifffile.imwrite("in.tif", np.ones((60, 83), "float32"), extratags=scale_and_corner)
    camera, distortion = (70, 75, 41.5, 28), (0.4, 0, 0.01, 0, 0)
    command("undistort --camera 70,75,41.5,28 --distortion 0.4,0,0.01,0 in.tif -o out.npy")
    found = np.load("out.npy")
    y, x = lens_places(found.shape, camera, distortion)
    np.testing.assert_array_equal(np.isnan(found), (x < -0.5) | (x >= 82.5) | (y < -0.5) | (y >= 59.5))


@pytest.mark.parametrize(
    ("shape", "size", "method", "dtype"),
    [
        ((50, 704, 1), (1056, 75), "linear", "uint8"),
        ((50, 301, 3), (453, 77), "linear", "uint8"),
        ((70, 400, 3), (404, 70), "linear", "float32"),
        ((9, 31, 4), (700, 100), "cubic", "uint16"),
        ((40, 600, 1), (600, 41), "lanczos", "float64"),
    ],
)
def test_an_enlargement(device, shape, size, method, dtype):
    image = oracle.pixels(shape, dtype)
    expected = each_channel(image, lambda plane: oracle.resized(plane.astype(float), *size, method))
    chain = imgpipe.Pipeline(f"resize {size[0]}x{size[1]} --method {method}")
    assert_near(chain(image, layout="hwc", out_dtype="float64"), expected, image)
    np.testing.assert_allclose(
        chain(image, layout="hwc"), expected.clip(0, 65535) if dtype[0] == "u" else expected, atol=0.6, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 37, 1201, 1), "uint8"), ((2, 40, 333, 3), "uint8"), ((1, 33, 160, 4), "float32"), ((1, 35, 99, 1), "int64")],
)
def test_a_flip(device, shape, dtype):
    image = oracle.pixels(shape, dtype)
    np.testing.assert_array_equal(imgpipe.flip(image, axis="x", layout="nhwc"), image[:, :, ::-1])
    np.testing.assert_array_equal(imgpipe.flip(image, axis="y", layout="nhwc"), image[:, ::-1])
    np.testing.assert_array_equal(imgpipe.flip(image, axis="both", layout="nhwc"), image[:, ::-1, ::-1])


@pytest.mark.parametrize(
    ("channels", "dtype", "radius", "border"),
    [(3, "uint8", 4, "replicate"), (3, "float32", 5, "wrap"), (1, "uint16", 2, "reflect")],
)
def test_bilateral_means(device, channels, dtype, radius, border):
    image = oracle.pixels((70, 101, channels), "uint8").astype(dtype)
    padded = np.pad(image.astype(float), [(radius, radius)] * 2 + [(0, 0)], border.replace("replicate", "edge"))
    sums = totals = 0
    for y, x in np.ndindex(2 * radius + 1, 2 * radius + 1):
        if (square := (y - radius) ** 2 + (x - radius) ** 2) <= radius**2:
            other = padded[y : y + 70, x : x + 101]
            weights = np.exp(-square / 8 - np.abs(other - image).sum(2, keepdims=True) ** 2 / (2 * 90**2))
            sums, totals = sums + weights * other, totals + weights
    found = imgpipe.bilateral(image, range_sigma=90, radius=radius, border=border, layout="hwc", out_dtype="float32")
    assert_near(found, sums / totals, image)


@pytest.mark.parametrize(("shape", "dtype"), [((2, 45, 301, 3), "uint8"), ((1, 33, 128, 3), "float32")])
def test_grey(device, shape, dtype):
    image = oracle.pixels(shape, dtype)
    expected = image @ [299, 587, 114.0] / 1000
    found = imgpipe.gray(image, layout="nhwc").reshape(expected.shape)
    assert_near(found, np.rint(expected) if dtype == "uint8" else expected, image)
