"""An expression's neighbours and summaries do not read the colours of wholly transparent pixels."""

import numpy as np
import pytest
from PIL import Image

COLOURS = np.random.default_rng(1).integers(20, 200, (12, 16, 3), "uint8")
IS_SHOWN = np.indices((12, 16))[1] < 9


def computed(command, text, hidden, options=""):
    picture = np.dstack([np.where(IS_SHOWN[..., None], COLOURS, hidden), IS_SHOWN * 255]).astype("uint8")
    Image.fromarray(picture).save("in.png")
    command(f"expr '{text}' in.png -o out.npy --out-dtype float32 {options}")
    return np.load("out.npy")[..., :3]


@pytest.mark.parametrize(
    "text", ["v[1, 0]", "(v[-2, 0] + v + v[2, 1]) / 3", "max(v[1, 0], v[5, 1])", "(2 * v)[1, 0]", "v / max(v)"]
)
def test_hidden_colours_reach_no_shown_ones(device, command, text):
    dark, bright = (computed(command, text, hidden) for hidden in (0, 255))
    np.testing.assert_array_equal(dark[IS_SHOWN], bright[IS_SHOWN])


def test_a_summary_is_that_of_the_shown_pixels(device, command):
    shown = COLOURS[IS_SHOWN]
    np.testing.assert_allclose(computed(command, "v - mean(v)", 255)[IS_SHOWN], shown - shown.mean(0), atol=1e-3)


def test_shown_neighbours_are_as_they_are(device, command):
    np.testing.assert_array_equal(computed(command, "v[1, 0]", 255)[:, :8], COLOURS[:, 1:9])


def test_hidden_colours_are_read_if_that_is_asked_for(device, command):
    assert (computed(command, "v[1, 0]", 255, "--alpha keep")[:, 8] == 255).all()
