"""Filters weigh colours by their alpha, so that hidden ones do not show."""

import numpy as np
import pytest
from PIL import Image

from tests import oracle
from tests.formats.test_pictures import read


def filtered(command, stage, pixels, options=""):
    Image.fromarray(pixels).save("in.png")
    command(f"{stage} in.png -o out.npy {options}")
    return np.load("out.npy")


@pytest.mark.parametrize("stage", ["blur", "sharpen", "pool --window 3x3", "conv --kernel 1,2,1 --normalize"])
def test_a_white_border_keeps_opaque_white(command, device, stage):
    options = "--alpha premultiply --border constant --value 255"
    assert (filtered(command, stage, np.full((6, 7, 4), 255, "uint8"), options) == 255).all()


@pytest.mark.parametrize(
    "stage",
    [
        "sobel --magnitude",
        "sobel",
        "laplacian",
        "pool --window 3x3 --op sum",
        "conv --kernel 1,1,1",
        "conv --kernel 1,2,1 --divisor 4 --bias 9 --value 7",
        "conv1d --kernel 1,-1 --axis both",
        "pool --window 3x3",
    ],
)
def test_premultiplying_an_opaque_picture_changes_nothing(command, device, stage):
    rgb = oracle.pixels((6, 7, 3), "uint8") // 9
    result = filtered(command, stage, np.dstack([rgb, np.full((6, 7), 255, "uint8")]), "--alpha premultiply")
    assert (result[..., 3] == 255).all()
    np.testing.assert_array_equal(result[..., :3], filtered(command, stage, rgb))


def test_hidden_colours_give_no_premultiplied_gradient(command, device):
    pixels = oracle.pixels((6, 7, 4), "uint8") * np.array([1, 1, 1, 0], "uint8")
    assert not filtered(command, "sobel --magnitude", pixels, "--alpha premultiply").any()


def test_blur_beside_transparent_black_has_no_dark_halo(shell, device):
    pixels = np.zeros((8, 16, 4), "uint8")
    pixels[:, :8] = 255, 0, 0, 255
    Image.fromarray(pixels).save("in.png")
    shell(
        "imgpipe blur --sigma 2 in.png -o soft.png && "
        "imgpipe run 'laplacian --border valid | pad 1 0 0 0' in.png -o kept.png"
    )
    soft = read("soft.png")[0]
    assert 0 < soft[4, 9, 3] < 128 and (soft[soft[..., 3] > 0][:, :3] == (255, 0, 0)).all()
    np.testing.assert_array_equal(
        read("kept.png")[0, ..., 3], oracle.pad(pixels[1:-1, 1:-1, 3], (1, 0, 0, 0), "replicate")
    )
