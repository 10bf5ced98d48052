"""Rotations, matrices, maps and lenses, against SciPy's `map_coordinates`, OpenCV and the kernels' definitions."""

import shlex

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import imgpipe
from imgpipe.messages.errors import UsageError
from tests import oracle

MODES = {
    "constant": "grid-constant",
    "replicate": "nearest",
    "reflect": "mirror",
    "symmetric": "reflect",
    "wrap": "grid-wrap",
}
AFFINE = np.array([[0.9, 0.31, -6.2], [-0.27, 1.1, 9.37]])
SOLID = np.array([[1, 0.05, 0.7, -2.3], [0.1, 0.9, 0, 1.21], [0.02, -0.03, 1.2, -0.4]])


def text(matrix):
    return shlex.quote(";".join(",".join(map(repr, row)) for row in np.asarray(matrix).tolist()))


def sources(matrix, shape):
    """For each pixel of a result of this shape its place in the input, in the order of the array's axes."""
    square = np.eye(len(shape) + 1)
    square[: len(matrix)] = matrix
    places = np.tensordot(np.linalg.inv(square), [*np.indices(shape)[::-1], np.ones(shape)], 1)
    return (places[:-1] / places[-1])[::-1]


def weight(distance, method):
    distance = np.abs(distance)
    if method == "lanczos":
        return np.sinc(distance) * np.sinc(distance / 3)
    return np.where(
        distance < 1, (1.5 * distance - 2.5) * distance**2 + 1, ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    )


def interpolated(image, places, method, border="constant", value=0):
    def at(places, order):
        return ndimage.map_coordinates(image.astype(float), places, order=order, mode=MODES[border], cval=value)

    if method in ("nearest", "linear"):
        return at(places, 1) if method == "linear" else at(np.floor(places + 0.5), 0)
    reach, sums, totals = 2 if method == "cubic" else 3, 0, 0
    for offsets in np.ndindex(*(2 * reach,) * len(places)):
        taps = np.floor(places) + np.reshape(offsets, (-1, *[1] * (places.ndim - 1))) - reach + 1
        weights = weight(taps - places, method).prod(0)
        sums, totals = sums + weights * at(taps, 0), totals + weights
    return sums / totals


def assert_near(found, expected, image):
    np.testing.assert_allclose(found, expected, atol=np.abs(image.astype(float)).max() * 2e-5, rtol=0)


@pytest.fixture
def in_tiles(shrink_strips, monkeypatch):
    """Runs a chain in memory, and then in tiles that each read a small box. Gives both results."""

    def run(chain, image, **options):
        whole = imgpipe.Pipeline(chain)(image, out_dtype="float64", **options)
        shrink_strips(2000)
        for name, value in (("FLAT_SIDE", 16), ("SOLID_SIDE", 8)):
            monkeypatch.setattr(f"imgpipe.graph.warps.{name}", value)
        for name, value in (("_FEW_PIXELS", 700), ("_MOST_PLACED", 300)):
            monkeypatch.setattr(f"imgpipe.run.gathering.{name}", value)
        return whole, imgpipe.Pipeline(chain)(image, out_dtype="float64", **options)

    return run


@pytest.mark.parametrize(
    ("method", "border", "dtype", "channels"),
    [
        ("nearest", "constant", "int32", 2),
        ("nearest", "wrap", "uint8", 3),
        ("linear", "constant", "uint8", 3),
        ("linear", "constant", "uint8", 1),
        ("linear", "reflect", "float64", 1),
        ("linear", "wrap", "int16", 5),
        ("cubic", "constant", "uint8", 3),
        ("cubic", "symmetric", "uint16", 1),
        ("cubic", "replicate", "float32", 4),
        ("lanczos", "constant", "uint16", 3),
        ("lanczos", "reflect", "uint8", 1),
    ],
)
def test_a_matrix_in_a_plane(in_tiles, method, border, dtype, channels):
    image, value = oracle.pixels((41, 67, channels), dtype), 7 if border == "constant" else 0
    chain = f"warp --matrix {text(AFFINE)} --out-size 90x50 --method {method} --border {border}"
    planes = [
        interpolated(plane, sources(AFFINE, (50, 90)), method, border, value) for plane in image.transpose(2, 0, 1)
    ]
    for found in in_tiles(chain + (f" --value {value}" if value else ""), image, layout="hwc"):
        assert_near(found, np.dstack(planes), image)


@pytest.mark.parametrize(
    ("method", "border"), [("nearest", "reflect"), ("linear", "constant"), ("cubic", "constant"), ("linear", "wrap")]
)
def test_a_matrix_in_a_volume(in_tiles, method, border):
    volume = oracle.pixels((11, 14, 37), "uint16")
    chain = f"warp --matrix {text(SOLID)} --out-size 45x13x12 --method {method} --border {border}"
    for found in in_tiles(chain, volume, layout="zyx"):
        assert_near(found, interpolated(volume, sources(SOLID, (12, 13, 45)), method, border), volume)


def test_a_perspective_and_its_inverse(in_tiles):
    image, matrix = oracle.pixels((40, 60), "uint8"), np.r_[AFFINE, [[0.002, -0.004, 1]]]
    expected = interpolated(image, sources(matrix, image.shape), "linear")
    assert_near(
        imgpipe.warp(image, -np.linalg.inv(matrix), inverse=True, method="linear", out_dtype="float64"), expected, image
    )
    for found in in_tiles(f"warp --matrix {text(matrix)} --method linear", image):
        assert_near(found, expected, image)


def test_what_lies_beyond_a_horizon_is_border(in_tiles):
    chain = "warp --matrix '1,0,0;0,1,0;0,-0.04,1' --inverse --method linear --value 9"
    for found in in_tiles(chain, np.full((40, 60), 200, "uint8")):
        assert (found[25:] == 9).all() and found[3, 3] == pytest.approx(200)


@pytest.mark.parametrize("border", ["constant", "reflect", "wrap"])
@pytest.mark.parametrize("method", ["nearest", "cubic"])
def test_a_map_may_scatter_its_reads(in_tiles, method, border):
    image, places = oracle.pixels((70, 90), "uint16"), np.random.default_rng(1).uniform(-30, 120, (2, 25, 40))
    np.save("map.npy", np.dstack(places[::-1]))
    for found in in_tiles(f"warp --map map.npy --method {method} --border {border}", image):
        assert_near(found, interpolated(image, places, method, border), image)


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic", "lanczos"])
@pytest.mark.parametrize("border", ["constant", "replicate", "symmetric", "wrap"])
@pytest.mark.sweep(6)
def test_wild_coordinates_give_the_border(in_tiles, method, border):
    wild = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**32 + 512, 4]
    np.save("map.npy", np.dstack(np.meshgrid(wild, wild)).astype("float32"))
    expected = np.full((9, 9), 0.0 if border == "constant" else 50)
    expected[-1, -1] = 50
    for found in in_tiles(f"warp --map map.npy --method {method} --border {border}", np.full((40, 50), 50, "uint8")):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_map_may_be_a_branch_in_three_dimensions(in_tiles):
    volume = oracle.pixels((6, 9, 20), "uint8")
    z, y, x = np.indices(volume.shape)
    chain = "warp --map \"(expr '(x + z / 2, y, z - 0.25)')\" --method linear"
    for found in in_tiles(chain, volume, layout="zyx"):
        assert_near(found, interpolated(volume, np.array([z - 0.25, y, x + z / 2]), "linear"), volume)


def smooth(shape):
    return cv2.GaussianBlur(oracle.pixels(shape, "uint8").astype("float32"), (0, 0), 2)


@pytest.mark.parametrize("angle", [7, -30, 123.4])
def test_a_rotation_is_clockwise_about_the_centre(device, angle):
    image = smooth((50, 71))
    matrix = cv2.getRotationMatrix2D((35, 24.5), -angle, 1)
    expected = cv2.warpAffine(image, matrix, (71, 50), borderMode=cv2.BORDER_REPLICATE)
    found = imgpipe.rotate(image, angle, keep_size=True, method="linear", border="replicate")
    np.testing.assert_allclose(found, expected, atol=0.3)
    grown = imgpipe.rotate(image, angle, method="linear")
    assert grown.sum() == pytest.approx(image.sum(), rel=2e-3)
    assert np.abs(np.subtract(grown.shape, ndimage.rotate(image, angle).shape)).max() <= 1


def test_undistort_is_opencvs(device):
    image, distortion = smooth((60, 80, 3)), (0.21, -0.05, 0.01, -0.02, 0.03)
    camera = np.array([[70, 0, 41.5], [0, 75, 28], [0, 0, 1]])
    x, y = cv2.initUndistortRectifyMap(camera, np.array(distortion), None, camera, (80, 60), cv2.CV_32FC1)
    found = imgpipe.undistort(image, camera=(70, 75, 41.5, 28), distortion=distortion, method="linear")
    np.testing.assert_allclose(found[..., 1], interpolated(image[..., 1], np.array([y, x], float), "linear"), atol=0.01)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
def test_whole_pixel_moves_copy_bytes(device, dtype):
    image = oracle.pixels((9, 14), dtype, wild=True)
    turned = imgpipe.warp(image, [[0, -1, 8], [1, 0, 0]], out_size=(9, 14))
    assert turned.tobytes() == imgpipe.rotate(image, 90).tobytes() == np.rot90(image, -1).tobytes()
    shifted = imgpipe.warp(image, [[1, 0, 3], [0, 1, -2]], method="lanczos")
    assert shifted.tobytes() == np.pad(image, [(0, 2), (3, 0)])[2:, :14].tobytes()


def test_coordinates_stay_right_far_from_the_origin(device):
    line = (np.arange(3_000_000) % 2 * 1000).astype("uint16")[None]
    found = imgpipe.warp(line, [[1, 0, -0.123], [0, 1, 0]], method="linear", out_dtype="float32")
    np.testing.assert_allclose(found[0, -4:-1], [123, 877, 123], atol=1)


def test_the_colour_of_transparent_pixels_does_not_bleed(command, device):
    picture = np.zeros((20, 20, 4), "uint8")
    picture[..., 1], picture[5:15, 5:15] = 255, (200, 0, 0, 255)
    Image.fromarray(picture).save("in.png")
    command("rotate 30 --method linear in.png -o out.png")
    found = np.asarray(Image.open("out.png"))
    seen = found[found[..., 3] > 0]
    assert (seen[:, 3] < 255).any() and (seen[:, :3] == (200, 0, 0)).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"matrix": [[1, 2, 0], [2, 4, 0]]}, "singular"),
        ({"matrix": np.zeros((3, 3))}, "singular"),
        ({"matrix": np.eye(2)}, "2x3, 3x3 or 3x4"),
        ({}, "either"),
        ({"map": np.zeros((4, 4))}, "needs x and y"),
        ({"matrix": AFFINE, "out_size": ((1 << 24) + 1, 1)}, "limit"),
    ],
)
def test_bad_warps_are_refused(options, words):
    with pytest.raises(UsageError, match=words):
        imgpipe.warp(np.zeros((4, 4), "uint8"), **options)
