"""Local contrast, against OpenCV."""

import cv2
import numpy as np
import pytest

import imgpipe
from tests import oracle


def uneven(shape, top=255):
    y, x = np.indices(shape)
    return top * (0.15 + 0.5 * x / shape[1] + 0.1 * np.sin(y / 9) + 0.1 * np.random.default_rng(0).random(shape))


@pytest.mark.parametrize(
    ("shape", "tiles", "clip"),
    [
        ((128, 256), (8, 8), 2),
        ((101, 203), (8, 8), 2),
        ((96, 203), (3, 4), 4.5),
        ((700, 650), (1, 2), 0),
        ((20, 30), (8, 8), 40),
    ],
)
def test_it_is_within_one_level_of_opencv(at_any_size, shape, tiles, clip):
    image = uneven(shape).astype("uint8")
    found = at_any_size(f"clahe --tiles {tiles[0]}x{tiles[1]} --clip {clip}", image)
    np.testing.assert_allclose(found.astype(int), cv2.createCLAHE(clip, tiles).apply(image), atol=1)


@pytest.mark.parametrize(("dtype", "top"), [("uint16", 65535), ("float32", 1)])
def test_deeper_types_keep_their_gradations(device, dtype, top):
    image = uneven((256, 256), top).astype(dtype)
    image[0, :2] = 0, top
    found, coarse = imgpipe.clahe(image), cv2.createCLAHE(2, (8, 8)).apply(np.rint(image * (255 / top)).astype("u1"))
    np.testing.assert_allclose(found * (255 / top), coarse, atol=4)
    ramp = imgpipe.clahe(np.linspace(0.3 * top, 0.4 * top, 4096).astype(dtype)[None], tiles=(1, 1), out_dtype="float32")
    assert (np.diff(ramp.astype(float)) > 0).all()


def test_colour_gets_the_change_of_its_grey(device):
    image = (uneven((64, 64))[..., None] * 0.5 + oracle.pixels((64, 64, 3), "uint8") // 8).astype("uint8")
    change = imgpipe.clahe(image, tiles=(2, 1), out_dtype="float32") - image
    grey = imgpipe.gray(image)
    np.testing.assert_allclose(
        change, np.dstack([imgpipe.clahe(grey, tiles=(2, 1), out_dtype="float32") - grey] * 3), atol=2
    )
    np.testing.assert_allclose(change[..., 0], change[..., 2], atol=1e-3)


def test_nan_stays_and_is_not_counted(device):
    image = uneven((32, 32), 1).astype("float32")
    found = imgpipe.clahe(np.c_[image, np.full_like(image, np.nan)], tiles=(1, 1))
    assert np.isnan(found[:, 32:]).all()
    np.testing.assert_allclose(found[:, :32], imgpipe.clahe(image, tiles=(1, 1)), atol=1e-6)
