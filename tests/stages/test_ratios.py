"""A ratio of 8-bit values is not on their scale, so their white says nothing of it."""

import numpy as np
import pytest
from PIL import Image

import imgpipe
from imgpipe.messages.errors import UsageError

IS_GREEN = np.indices((32, 40))[1] >= 25
_NOISE = np.random.default_rng(1).integers(0, 9, (32, 40, 2))
BANDS = (np.where(IS_GREEN[..., None], (30, 150), (90, 100)) + _NOISE).astype("uint8")
RATIOS = ["(c1 - c0) / (c1 + c0)", "(c1 - c0) / (c1 + c0 + 1e-6)", "c1 / (c0 + 1)", "log(c1 + 1)", "(c1 / 255) ** 2.2"]


@pytest.mark.parametrize("ratio", [*RATIOS, "c1 > 125"])
def test_a_ratio_s_threshold_parts_its_two_groups(device, ratio):
    np.testing.assert_array_equal(imgpipe.Pipeline(f"expr '{ratio}' | threshold")(BANDS)[..., 0], IS_GREEN * 255)


def test_numbers_on_the_scale_keep_half_of_white_for_their_threshold(device):
    assert not imgpipe.Pipeline("div --with 2 | threshold")(BANDS).any()


@pytest.mark.parametrize("stage", ["clahe", "bilateral"])
@pytest.mark.parametrize("ratio", RATIOS)
def test_strengths_go_by_a_ratio_s_own_range(device, ratio, stage):
    expected = getattr(imgpipe, stage)(imgpipe.expr(BANDS, ratio), layout="hwc")
    found = imgpipe.Pipeline(f"expr '{ratio}' | {stage}")(BANDS)
    np.testing.assert_allclose(found, expected, atol=0.02 * np.ptp(expected))


@pytest.mark.parametrize("ratio", RATIOS)
def test_a_ratio_is_refused_where_it_would_have_a_few_levels(command, ratio):
    np.save("in.npy", BANDS)
    assert "few levels" in command(f"expr '{ratio}' in.npy -o out.png", status=2).message
    with pytest.raises(UsageError, match="--from float32"):
        imgpipe.Pipeline(f"expr '{ratio}' | depth")(BANDS)


def test_a_ratio_is_scaled_from_a_white_of_1_if_that_is_given(device):
    found = imgpipe.Pipeline("expr 'c0 / (c1 + c0)' | depth --from float32")(BANDS)
    np.testing.assert_allclose(found[..., 0], 255.0 * BANDS[..., 0] / BANDS.sum(2), atol=0.51)


@pytest.mark.parametrize("text", ["255 * (v / 255) ** 2.2", "v ** 0.9", "1000 / (v + 1)", "200 * v / (blur(v) + 1)"])
def test_what_comes_back_to_the_scale_is_a_picture(command, text):
    Image.fromarray(BANDS[..., 0]).save("in.png")
    command(f"expr '{text}' in.png -o out.png --strict")
    assert len(np.unique(Image.open("out.png"))) > 8
