"""Canny, the bilateral filter, and thresholds that follow the image."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from tests import oracle


def scene(shape, seed=0, dtype="uint8"):
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5, axes=(0, 1))
    return ((smooth * 1.5 + 0.5).clip(0, 1) * np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize("shape", [(1, 40), (40, 1), (2, 2), (97, 131), (300, 530)])
@pytest.mark.parametrize(("low", "high", "norm"), [(50, 330, "l2"), (20.7, 420.2, "l1"), (0, 0, "l2")])
@pytest.mark.sweep(6)
def test_canny_has_opencvs_bytes(at_any_size, shape, low, high, norm):
    image = scene(shape)
    expected = cv2.Canny(image, low, high, L2gradient=norm == "l2")
    np.testing.assert_array_equal(at_any_size(f"canny --low {low} --high {high} --norm {norm}", image), expected)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("uint16", 256), ("int32", -1024), ("uint64", 1 << 40), ("float16", 0.25), ("float32", 1 / 64)]
)
def test_canny_on_other_types(device, dtype, scale):
    frames = np.stack([scene((60, 70), seed) for seed in range(2)])
    result = imgpipe.canny(
        (frames * float(scale)).astype(dtype), low=50 * abs(scale), high=300 * abs(scale), layout="nhw"
    )
    np.testing.assert_array_equal(result, [cv2.Canny(frame, 50, 300, L2gradient=True) for frame in frames])


def test_canny_on_colour_and_after_filters(at_any_size):
    grey = scene((80, 300))
    soft = imgpipe.median(grey)
    result = at_any_size("median | canny --low 40 --high 200", np.stack([grey] * 3, -1))
    np.testing.assert_array_equal(result[..., 0], cv2.Canny(soft, 40, 200, L2gradient=True))


@pytest.mark.parametrize("border", ["constant", "reflect", "wrap", "valid"])
def test_cannys_borders(device, border):
    image = scene((40, 50))
    gradients = (oracle.correlate(image, -taps, border).astype("int16") for taps in (oracle.SOBEL, oracle.SOBEL.T))
    np.testing.assert_array_equal(
        imgpipe.canny(image, low=30, high=200, border=border), cv2.Canny(*gradients, 30, 200, L2gradient=True)
    )


@pytest.mark.parametrize("turned", [False, True])
def test_one_strong_pixel_lights_a_winding_edge(at_any_size, monkeypatch, turned):
    monkeypatch.setattr("imgpipe.backends.cpu.routines._VALUES_A_THREAD", 1)
    image = np.zeros((200, 408), "uint8")
    for turn, x in enumerate(range(6, 396, 12)):
        image[6:-6, x : x + 6] = image[(slice(6, 12), slice(-12, -6))[turn % 2], x : x + 18] = 20
    image = cv2.GaussianBlur(image.T.copy() if turned else image, (3, 3), 0)
    assert not cv2.Canny(image, 10, 100, L2gradient=True).any()
    image[(slice(392, 395), 100) if turned else (100, slice(392, 395))] = 90
    expected = cv2.Canny(image, 10, 100, L2gradient=True)
    assert np.count_nonzero(expected) > 5000
    np.testing.assert_array_equal(at_any_size("canny --low 10 --high 100", image), expected)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("options", "opencv"), [("", (9, 25.5, 2)), ("--sigma 3 --range-sigma 60 --radius 2", (5, 60, 3))]
)
def test_bilateral_is_within_a_level_of_opencv(at_any_size, channels, options, opencv):
    image = scene((50, 141, channels))
    expected = cv2.bilateralFilter(image, *opencv, borderType=cv2.BORDER_REPLICATE).reshape(image.shape)
    assert np.abs(at_any_size(f"bilateral {options}", image).astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("dtype", "channels", "border"),
    list(
        zip(
            ["int8", "uint16", "int32", "float16", "float32", "float64"],
            [2, 1, 5, 3, 1, 3],
            oracle.BORDERS,
            strict=True,
        )
    ),
)
def test_bilateral_by_its_definition(at_any_size, dtype, channels, border):
    image = oracle.pixels((channels, 20, 37), dtype, wild=True)
    spread, padded = np.ptp(image[np.isfinite(image)].astype(float)) / 3, image.astype(float)
    padded = padded if border == "valid" else oracle.pad(padded, (2,) * 4, border)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (1, 2))
    with np.errstate(invalid="ignore"):
        distances = np.abs(windows - windows[..., 2:3, 2:3]).sum(0)
        weights = np.exp(-((distances / spread) ** 2) / 2 - (np.mgrid[-2:3, -2:3] ** 2).sum(0) / 2)[..., oracle.disk(2)]
        expected = (windows[..., oracle.disk(2)] * weights).sum(-1) / weights.sum(-1)
    chain = f"bilateral --sigma 1 --range-sigma {spread} --border {border}"
    result = at_any_size(chain, image, layout="chw", out_dtype="float32")
    known = np.isfinite(windows[..., oracle.disk(2)]).all((0, 3))
    np.testing.assert_allclose(result[:, known], expected[:, known], atol=1e-5 * spread)
    assert np.isnan(result[:, ~known]).any(0).all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_otsu_is_opencvs_for_each_frame(at_any_size, dtype):
    frames = np.stack([scene((200, 150), seed, dtype) // (seed + 1) for seed in range(3)])
    frames[2] = 9
    expected = [cv2.threshold(frame, 0, np.iinfo(dtype).max, cv2.THRESH_OTSU)[1] for frame in frames]
    np.testing.assert_array_equal(at_any_size("threshold --level otsu", frames, layout="nhw"), expected)


@pytest.mark.parametrize(("dtype", "scale", "shift"), [("int16", 1, -500), ("int32", 10**6, 0), ("float32", 0.01, -1)])
def test_otsu_on_other_types(device, dtype, scale, shift):
    image = scene((90, 80))
    assert np.ptp(image) == 255
    result = imgpipe.threshold((image * float(scale) + shift).astype(dtype), level="otsu", high=1)
    np.testing.assert_array_equal(result, cv2.threshold(image, 0, 1, cv2.THRESH_OTSU)[1])


@pytest.mark.parametrize("border", ["replicate", "valid"])
def test_an_adaptive_threshold(at_any_size, border):
    image = scene((60, 90))
    sums = oracle.correlate(image, np.ones((15, 15)), border)
    own = image[7:-7, 7:-7] if border == "valid" else image
    result = at_any_size(f"threshold --window 15 --margin 2.5 --border {border}", image)
    np.testing.assert_array_equal(result, 255 * (own * 225.0 > sums - 2.5 * 225))
