"""Non-local means, against their definition in float64."""

import itertools
import re

import cv2
import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from tests import oracle

PAD_MODES = {
    "constant": "constant",
    "replicate": "edge",
    "reflect": "reflect",
    "symmetric": "symmetric",
    "wrap": "wrap",
}


def by_definition(frames, strength, patch=7, search=(21, 21, 1), border="reflect"):
    """Takes and gives (frames, rows, columns, channels)."""
    rim, (across, down, deep) = patch // 2, (side // 2 for side in search)
    widths = [(deep, deep), (down + rim,) * 2, (across + rim,) * 2, (0, 0)]
    padded = np.pad(frames.astype(float), widths, PAD_MODES[border])
    count, height, width, _ = frames.shape

    def shifted(z, y, x):
        return padded[z : z + count, y : y + height + 2 * rim, x : x + width + 2 * rim]

    sums, totals = 0, 0
    for place in itertools.product(*map(range, search[::-1])):
        squares = np.square(shifted(*place) - shifted(deep, down, across)).mean(3)
        rows = sum(squares[:, at : at + height] for at in range(patch))
        distances = sum(rows[:, :, at : at + width] for at in range(patch)) / patch**2
        weights = np.exp(-distances / strength**2)[..., None]
        sums, totals = sums + weights * shifted(*place)[:, rim : rim + height, rim : rim + width], totals + weights
    return sums / totals


def noisy(shape, dtype, seed=0):
    """Steps under noise of a 25th of white, so that weights of every size occur. Also gives the steps and white."""
    white = 1 if dtype.startswith("float") else min(np.iinfo(dtype).max, 2**31 - 1)
    _, y, x, channel = np.indices(shape)
    truth = white * (0.3 + 0.1 * ((y // 9 + x // 13 + channel) % 4))
    return (truth + np.random.default_rng(seed).normal(0, white / 25, shape)).astype(dtype), truth, white


CASES = [
    # type, channels, patch, search, border
    ("uint8", 1, 7, (21, 21, 1), "reflect"),
    ("uint8", 3, 7, (21, 21, 1), "reflect"),
    ("uint16", 1, 5, (9, 5, 1), "replicate"),
    ("uint16", 3, 3, (5, 7, 3), "symmetric"),
    ("int16", 2, 9, (3, 3, 1), "wrap"),
    ("float32", 1, 1, (45, 3, 1), "constant"),
    ("float32", 4, 7, (3, 31, 1), "reflect"),
    ("float16", 1, 11, (1, 5, 5), "constant"),
    ("float64", 1, 7, (5, 1, 3), "reflect"),
    ("int32", 3, 5, (3, 3, 1), "replicate"),
    ("uint8", 1, 31, (3, 3, 1), "reflect"),
    ("uint8", 16, 13, (3, 3, 1), "wrap"),
]


@pytest.mark.parametrize(("dtype", "channels", "patch", "search", "border"), CASES)
@pytest.mark.sweep(8)
def test_it_is_its_definition(at_any_size, dtype, channels, patch, search, border):
    frames, _, white = noisy((1 if search[2] == 1 else 4, 45, 131, channels), dtype)
    chain = f"nlmeans --strength {white / 15} --patch {patch} --search {'x'.join(map(str, search))} --border {border}"
    found = at_any_size(chain, frames, layout="nhwc", out_dtype="float64" if dtype[-2:] == "64" else "float32")
    expected = by_definition(frames, white / 15, patch, search, border)
    np.testing.assert_allclose(found, expected, rtol=0, atol=white * (1e-12 if dtype == "float64" else 2e-6))


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (1, 2, 5, 3), (1, 90, 3, 1), (1, 3, 700, 1)])
def test_the_default_windows_at_any_size(device, shape):
    frames, _, white = noisy(shape, "uint16")
    found = imgpipe.nlmeans(frames, strength=white / 25, layout="nhwc")
    assert found.dtype == frames.dtype and np.abs(found - by_definition(frames, white / 25)).max() <= 0.6


def test_it_removes_noise_as_opencv_does(device):
    frames, truth, _ = noisy((1, 60, 70, 1), "uint8")
    image, truth = frames[0, ..., 0], truth[0, ..., 0]
    found = imgpipe.nlmeans(image, strength=12)
    assert np.abs(found - cv2.fastNlMeansDenoising(image, None, 12, 7, 21).astype(int)).mean() < 0.5
    for part in (np.s_[:, :], np.s_[:3], np.s_[:, -3:]):
        assert np.std((found - truth)[part]) < 0.7 * np.std((image - truth)[part])


def test_it_follows_exact_steps_and_feeds_others(at_any_size):
    frames, _, _ = noisy((1, 50, 60, 1), "uint8")
    chain = "div --with 3 | sub --with (nlmeans --strength 4 --search 5) | blur"
    found = at_any_size(chain, frames, layout="nhwc", out_dtype="float32")
    detail = frames / 3 - by_definition(frames / 3, 4, search=(5, 5, 1))
    np.testing.assert_allclose(
        found, ndimage.gaussian_filter(detail, (0, 1, 1, 0), mode="nearest", radius=3), atol=1e-4
    )


def test_border_valid_and_alpha(device, command):
    frames, _, _ = noisy((1, 30, 40, 4), "uint8")
    cv2.imwrite("in.png", frames[0][..., [2, 1, 0, 3]])
    command("nlmeans --strength 10.2 --patch 3 --search 5x3 --border valid in.png -o out.npy")
    expected = by_definition(frames[..., :3], 10.2, 3, (5, 3, 1))[0, 2:-2, 3:-3]
    assert np.abs(np.load("out.npy")[..., :3] - expected).max() <= 0.501
    np.testing.assert_array_equal(np.load("out.npy")[..., 3], frames[0, 2:-2, 3:-3, 3])


@pytest.mark.parametrize("layout", ["tzcyx", "ctzyx", "ztyxc"])
@pytest.mark.parametrize("along", ["z", "t"])
def test_a_stack_has_its_channels_together_and_its_other_axes_apart(device, layout, along):
    stack = noisy((12, 12, 14, 2), "float32")[0].reshape(3, 4, 12, 14, 2)
    other = "t" if along == "z" else "z"
    volumes = np.einsum(f"tzyxc->{other}{along}yxc", stack)
    expected = np.stack([by_definition(volume, 0.06, 3, (3, 3, 3)) for volume in volumes])
    given = np.ascontiguousarray(np.einsum(f"tzyxc->{layout}", stack))
    found = imgpipe.nlmeans(given, strength=0.06, patch=3, search=(3, 3, 3), along=along, layout=layout)
    np.testing.assert_allclose(found, np.einsum(f"{other}{along}yxc->{layout}", expected), atol=2e-6)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -3.4e38])
def test_an_odd_value_stays_in_its_windows(device, odd):
    frames, _, _ = noisy((1, 60, 70, 1), "float32")
    clean = imgpipe.nlmeans(frames, strength=0.04, search=5, layout="nhwc")
    frames[0, 30, 31] = odd
    found = imgpipe.nlmeans(frames, strength=0.04, search=5, layout="nhwc")
    assert np.isfinite(found).all() == np.isfinite(odd)
    found[0, 25:36, 26:37] = clean[0, 25:36, 26:37]
    np.testing.assert_array_equal(found, clean)


@pytest.mark.parametrize("scale", [1e-30, 1e-14, 1e15, 1e17, 3.3e38])
def test_floats_of_any_size(device, scale):
    frames = (noisy((1, 20, 30, 1), "float32")[0] * np.where(np.arange(30) < 15, scale, -scale)[:, None]).astype("f4")
    frames *= np.float32(1.3)
    found = imgpipe.nlmeans(frames, strength=scale / 15, search=5, layout="nhwc")
    np.testing.assert_allclose(found, by_definition(frames, scale / 15, search=(5, 5, 1)), atol=2e-6 * scale)


def test_the_largest_floats_side_by_side(device):
    image = np.float32([[3e38, -3e38] * 4] * 4)
    np.testing.assert_array_equal(imgpipe.nlmeans(image, search=3), image)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"strength": 0}, "above 0"),
        ({"patch": 4}, "no centre"),
        ({"search": "5x5x2"}, "no centre"),
        ({"patch": 33}, "limit of 31"),
        ({"search": (3, 129)}, "limit of 127"),
        ({"search": "3x3x33"}, "limit of 31"),
        ({"search": "1x1x1x1"}, "WxHxD"),
        ({"layout": "chw"}, "limit of 16"),
    ],
)
def test_what_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        imgpipe.nlmeans(oracle.pixels((17, 4, 5), "uint8"), **{"layout": "nhw"} | options)


def test_the_largest_windows_are_taken(device):
    flat = np.full((2, 3, 4), 7, np.uint8)
    for search in ("127x1", "1x127", "1x1x31"):
        np.testing.assert_array_equal(imgpipe.nlmeans(flat, search=search, layout="nhw"), flat)


@pytest.mark.parametrize("chain", ["blur | nlmeans --search 5 | sobel", "nlmeans --search 3 | crop 3 1 5 2 | median"])
def test_cuts_through_a_chain_change_nothing(at_any_size, chain):
    image = noisy((1, 90, 150, 1), "uint8")[0][0, ..., 0]
    found = at_any_size(chain, image, out_dtype="float32")
    for stage in chain.split("|"):
        image = imgpipe.Pipeline(stage)(image, out_dtype="float32")
    np.testing.assert_allclose(found, image, atol=1e-3)


@pytest.mark.parametrize("stage", ["nlmeans --strength 9000 --search 5", "bilateral --range-sigma 9000"])
@pytest.mark.parametrize(("factor", "held"), [(1, "float32"), (1e-60, "float64"), (1e60, "float64")])
def test_after_an_exact_root_heavy_filters_go_back_to_float32(device, command, stage, factor, held):
    image = noisy((1, 40, 50, 1), "uint16")[0][0, ..., 0]
    np.save("in.npy", image)
    first, second = f"sobel --magnitude | mul --with {factor}", stage.replace("9000", str(9000 * factor))
    explained = command(f"run '{first} | {second}' in.npy -o out.npy --explain").stdout.decode()
    assert re.findall(r"held as (\w+)", explained)[-1] == held
    expected = imgpipe.Pipeline(second)(imgpipe.Pipeline(first)(image, out_dtype="float64"))
    found = imgpipe.Pipeline(f"{first} | {second} | div --with {factor}")(image, out_dtype="float32")
    np.testing.assert_allclose(found, expected / factor, atol=1e-5 * expected.max() / factor)


def test_a_flat_colour_with_itself_outside_stays_as_it_is(device):
    """Non-local means through a stack take a fill for each channel."""
    stack = np.broadcast_to(np.array([10, 200, 90], "uint8"), (4, 12, 12, 3))
    found = imgpipe.nlmeans(
        stack, strength=300, search="3x3x3", border="constant", value=(10, 200, 90), layout="nhwc", device=device
    )
    np.testing.assert_array_equal(found, stack)
