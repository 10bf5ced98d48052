"""Strengths and levels that are not given come from white if that is known, and otherwise from the image."""

from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from imgpipe.messages.errors import DataError

cv2 = pytest.importorskip("cv2")

PHOTO = np.fromfile(Path(__file__).parents[2] / "samples/buildings.bin", "uint8").reshape(390, 390)


def noisy(clean, sigma, seed=0):
    return clean + np.random.default_rng(seed).normal(0, sigma, clean.shape)


def as_bytes(values):
    return values.round().clip(0, 255).astype("uint8")


def error(found, truth):
    return np.sqrt(np.nanmean(np.square(found - np.asarray(truth, float))))


def scene(height=96, width=128):
    return PHOTO[80 : 80 + height, 180 : 180 + width].astype(float)


@pytest.mark.parametrize("sigma", [5, 12, 25])
@pytest.mark.parametrize("name", ["buildings", "camera", "astronaut", "coffee", "coins"])
@pytest.mark.sweep(5)
def test_nlmeans_is_within_half_a_decibel_of_the_best_strength(device, name, sigma):
    photo = PHOTO if name == "buildings" else getattr(pytest.importorskip("skimage.data"), name)()
    clean = photo[30:250, 110:330]
    image = as_bytes(noisy(clean, sigma))
    best = min(error(imgpipe.nlmeans(image, strength=sigma * ratio), clean) for ratio in (0.8, 0.9, 1, 1.15, 1.35))
    assert 20 * np.log10(error(imgpipe.nlmeans(image), clean) / best) < 0.5


@pytest.mark.parametrize(("dtype", "scale"), [("uint16", 16), ("int32", 1e6), ("float32", 1e-20), ("float64", 1e200)])
def test_nlmeans_follows_the_scale_of_the_values(device, dtype, scale):
    image = as_bytes(noisy(scene(), 10))
    assert error(imgpipe.nlmeans((image * float(scale)).astype(dtype)) / scale, imgpipe.nlmeans(image)) < 0.5


def test_nlmeans_keeps_a_spot_of_a_dim_camera(device):
    y, x = np.ogrid[-40:40, -40:40]
    light = 100 + 700 * np.exp(-(x * x + y * y) / 4.5)
    found = imgpipe.nlmeans(np.random.default_rng(0).poisson(light).astype("uint16"))
    assert found[40, 40] > 740 and found[:25].std() < 3


def test_nlmeans_smooths_counts_that_are_mostly_zero(device):
    counts = np.random.default_rng(0).poisson(0.5, (80, 80)).astype("float32")
    assert imgpipe.nlmeans(counts).std() < counts.std() / 2


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("kind", ["flat", "ramp", "drawing", "pixel"])
def test_nlmeans_leaves_an_image_without_noise_as_it_is(device, kind, dtype):
    y, x = np.mgrid[:90, :100]
    drawing = 200 * (np.hypot(x - 40, y - 40) < 25) + 30 * (x > y)
    image = {"flat": 0 * x + 77, "ramp": x + y, "drawing": drawing, "pixel": x[:1, 5:6]}[kind].astype(dtype)
    np.testing.assert_array_equal(imgpipe.nlmeans(image), image)


def test_nlmeans_hardly_changes_a_clean_photo(device):
    assert error(imgpipe.nlmeans(as_bytes(scene())), scene()) < 1.5


@pytest.mark.parametrize("blank", [255, np.nan, np.inf])
def test_saturated_and_missing_areas_do_not_count_as_quiet(device, blank):
    image = noisy(scene(), 10).astype("float32")
    padded = np.pad(image, ((0, 150), (0, 100)), constant_values=blank)
    found, alone = (error(imgpipe.nlmeans(each)[:80, :110], scene(80, 110)) for each in (padded, image))
    assert found < 1.06 * alone < 6


@pytest.mark.parametrize("chain", ["nlmeans", "bilateral"])
def test_pixels_that_are_marked_as_missing_do_not_count(device, chain):
    image, holes = noisy(np.full((120, 128), 1000), 10).astype("int16"), np.ones((120, 128), bool)
    holes[:24] = holes[60:84] = False
    found = imgpipe.Pipeline(chain)(np.ma.array(np.where(holes, -9999, image), mask=holes))
    alone = imgpipe.Pipeline(chain)(image[~holes].reshape(-1, 128))
    assert found[:20].std() == pytest.approx(alone[:20].std(), rel=0.15)


@pytest.mark.parametrize("shape", [(1, 400), (400, 1), (2, 200), (90, 4)])
def test_nlmeans_finds_the_noise_of_narrow_images(device, shape):
    assert imgpipe.nlmeans(noisy(np.zeros(shape), 1000), layout="hw").std() < 600


@pytest.mark.parametrize("chain", ["nlmeans --search 7", "nlmeans --search 5x5x3", "bilateral"])
def test_each_volume_has_a_strength_of_its_own(device, shrink_strips, chain):
    series = noisy(np.broadcast_to(scene(40, 48), (2, 3, 40, 48)), 10) * np.reshape([1, 50], (2, 1, 1, 1))
    work = imgpipe.Pipeline(chain)
    found = work(series, layout="tzyx")
    np.testing.assert_allclose(found, [work(volume, layout="zyx") for volume in series], rtol=1e-9)
    shrink_strips(20_000)
    np.testing.assert_allclose(imgpipe.Pipeline(chain)(series, layout="tzyx"), found, rtol=1e-9)


def test_the_frames_of_an_input_share_one_strength_even_if_the_first_is_black(device):
    frames = np.stack([np.zeros((64, 96)), *(noisy(np.zeros((64, 96)), sigma, sigma) for sigma in (10, 11, 12, 60))])
    left = imgpipe.nlmeans(frames, layout="nhw").std((1, 2))
    assert left[1] < 3 and left[4] > 55


def test_named_channels_each_have_their_own_noise(device):
    channels = np.stack([noisy(np.zeros((64, 96)), sigma, sigma) for sigma in (1, 100, 10_000)])
    assert (imgpipe.nlmeans(channels, layout="cyx").std((1, 2)) < [0.3, 30, 3000]).all()


@pytest.mark.parametrize("shape", [(60, 70), (60, 70, 3)])
def test_bilateral_takes_a_tenth_of_the_range_where_white_is_unknown(device, shape):
    image = np.random.default_rng(1).integers(500, 900, shape).astype("uint16")
    expected = imgpipe.bilateral(image, range_sigma=np.ptp(image) / 10, out_dtype="float32")
    np.testing.assert_allclose(imgpipe.bilateral(image, out_dtype="float32"), expected, atol=0.01)


def test_bilateral_takes_a_tenth_of_a_known_white(device):
    image = np.random.default_rng(1).integers(50, 90, (40, 40)).astype("uint8")
    np.testing.assert_array_equal(imgpipe.bilateral(image), imgpipe.bilateral(image, range_sigma=25.5))


@pytest.mark.parametrize(("dtype", "low", "step"), [("uint16", 100, 16), ("float32", -3000, 20), ("int8", -128, 1)])
def test_clahe_takes_the_range_for_black_to_white(device, dtype, low, step):
    image = as_bytes(noisy(scene(), 3))
    image[0, :2] = 0, 255
    found = imgpipe.clahe((image * float(step) + low).astype(dtype))
    assert error((found.astype(float) - low) / step, imgpipe.clahe(image)) < 1.5


@pytest.mark.parametrize("stage", [imgpipe.clahe, imgpipe.bilateral])
def test_a_flat_image_of_unknown_white_stays_flat(device, stage):
    assert (stage(np.full((32, 32), 700, "uint16")) == 700).all()


def test_threshold_takes_otsus_level_where_white_is_unknown(device):
    image = (noisy(scene(), 3).clip(0) * 16).astype("uint16")
    np.testing.assert_array_equal(imgpipe.threshold(image), cv2.threshold(image, 0, 65535, cv2.THRESH_OTSU)[1])


def test_threshold_halves_a_white_that_the_file_states(device, command):
    with open("in.pgm", "wb") as file:
        file.write(b"P5 4 1 4095\n" + np.array([0, 2047, 2048, 2100], ">u2").tobytes())
    command("run 'threshold | invert' in.pgm -o out.npy")
    assert np.load("out.npy").ravel().tolist() == [65535, 65535, 0, 0]


def test_threshold_takes_the_grey_of_rgb_unless_it_has_a_number(device):
    image = np.random.default_rng(0).integers(0, 256, (40, 50, 3), "uint8")
    grey = image @ np.array([299, 587, 114]) / 1000
    np.testing.assert_array_equal(imgpipe.threshold(image).squeeze(), (grey > 127.5) * 255)
    np.testing.assert_array_equal(imgpipe.threshold(image, level=100), (image > 100) * 255)
    local = imgpipe.threshold(image, window=5, margin=0.01, border="constant", value=(255, 0, 0)).squeeze()
    np.testing.assert_array_equal(
        local > 0, grey > ndimage.uniform_filter(grey, 5, mode="constant", cval=76.245) - 0.01
    )


@pytest.mark.parametrize("chain", ["invert", "gamma --power 2", "depth"])
@pytest.mark.parametrize("stray", [255, -40])
def test_floats_far_from_white_are_refused(device, chain, stray):
    image = np.zeros((20, 30), "float32")
    image[0, :5] = 1.3, -0.2, np.nan, np.inf, 0.5
    expected = {"invert": 0.5, "gamma --power 2": 0.25, "depth": 128}[chain]
    assert imgpipe.Pipeline(chain)(image)[0, 4] == pytest.approx(expected)
    image[13, 17] = stray
    with pytest.raises(DataError, match=r"(?=.*normalize).*--from"):
        imgpipe.Pipeline(chain)(image)


def test_a_marker_of_missing_floats_is_not_refused(device):
    assert imgpipe.invert(np.ma.masked_equal(np.float32([[0.25, -9999]]), -9999)).tolist() == [[0.75, None]]


def test_depth_takes_floats_whose_white_is_named(device):
    assert imgpipe.depth(np.float32([[0, 51, 255]]), from_="uint8", to="uint16").tolist() == [[0, 13107, 65535]]
