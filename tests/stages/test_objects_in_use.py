"""The stages for objects, on masks that have left a chain, on habits from pandas, and on volumes."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import imgpipe

# Three objects of 4, 9 and 16 pixels. The first touches the border.
MASK = np.zeros((12, 20), bool)
MASK[:2, :2] = MASK[4:7, 5:8] = MASK[5:9, 12:16] = True
LABELS = ndimage.label(MASK)[0]
WHITES = [np.True_, np.uint8(255), np.uint16(65535), np.uint8(1), np.int16(255), np.int32(1), np.int64(1)]


@pytest.mark.parametrize("white", [*WHITES, np.float32(1)])
def test_pick_labels_an_array_of_black_and_white(white, device):
    found = imgpipe.pick(MASK * white, where="count > 5", device=device)
    np.testing.assert_array_equal(found, np.maximum(LABELS - 1, 0))


def test_pick_labels_a_mask_in_three_dimensions(device):
    volume = np.stack([MASK, MASK & (LABELS > 1)]) * np.uint8(255)
    found = imgpipe.pick(volume, where="depth == 2", layout="zyx", device=device)
    np.testing.assert_array_equal(found, [np.maximum(LABELS - 1, 0)] * 2)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_white_among_other_values_is_one_label(dtype, device):
    labels = np.array([0, 255, 1, 255], dtype)[LABELS]
    np.testing.assert_array_equal(imgpipe.pick(labels, where="count == 20", device=device), labels == 255)


@pytest.mark.parametrize("values", [np.uint32([0, 1, 1, 1]), np.uint8([0, 7, 7, 7]), np.int32([0, 1, 1, -1])])
def test_seeds_that_are_no_mask_keep_their_labels(values, device):
    found = imgpipe.watershed(np.zeros(MASK.shape, "uint8"), seeds=values[LABELS], mask=MASK, device=device)
    np.testing.assert_array_equal(found, values[LABELS])


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("~on_border", [2, 3]),
        ("(count < 10) & ~on_border", [2]),
        ("(label & 1) == 1", [1, 3]),
        ("0 < (label & 2)", [2, 3]),
    ],
)
def test_conditions_in_the_manner_of_pandas(where, kept):
    np.testing.assert_array_equal(imgpipe.pick(LABELS, where=where) > 0, np.isin(LABELS, kept))


@pytest.mark.parametrize("where", ["count > 5 & area > 5", "count > 5 & ~on_border", "on_border | count > 10"])
def test_a_comparison_that_swallows_its_neighbour_is_refused(where):
    with pytest.raises(ValueError, match="come before comparisons"):
        imgpipe.pick(LABELS, where=where)


def test_a_spacing_along_z_is_not_dropped():
    stack = np.stack([LABELS] * 5)
    with pytest.raises(ValueError, match="--layout zyx"):
        imgpipe.stats(stack, by=stack, shape=True, spacing=(1, 1, 2), layout="nhw")
    rows = imgpipe.stats(stack, by=stack, shape=True, spacing=(1, 1, 2), layout="zyx")
    assert rows["volume"].tolist() == [40, 90, 160]
    assert len(imgpipe.stats(stack, by=stack, shape=True, spacing=2, layout="nhw")) == 15


def test_a_preview_shows_the_middle_of_a_volume(command):
    volume = np.zeros((2, 5, 39, 39), "uint8")
    volume[0, 2, 13:26, 13:26] = 200
    np.save("in.npy", volume)
    command("run 'threshold | label' in.npy --layout tzyx -o out.npy --preview sheet.png")
    centres = np.asarray(Image.open("sheet.png"))[50 + 195, 12 + 195 :: 402]
    assert centres[0].tolist() == centres[2].tolist() == [200] * 3
    assert centres[1].any()


@pytest.mark.parametrize("white", WHITES)
def test_seeds_of_black_and_white_are_labelled(white, device):
    found = imgpipe.watershed(np.zeros(MASK.shape, "uint8"), seeds=MASK * white, mask=MASK, device=device)
    np.testing.assert_array_equal(found, LABELS)


def test_the_maxima_of_an_array_seed_more_basins_than_their_type_can_number(device):
    image = np.zeros((40, 40), "uint8")
    image[::2, ::2] = 9
    found = imgpipe.watershed(9 - image, seeds=imgpipe.maxima(image), device=device)
    np.testing.assert_array_equal(found[::2, ::2].ravel(), np.arange(1, 401))


@pytest.mark.parametrize("layout", ["zyx", "nhw"])
def test_separate_parts_balls_that_touch_across_thick_slices(layout, device):
    z, y, x = np.mgrid[:24, :41, :41] * np.reshape([1, 0.325, 0.325], (3, 1, 1, 1))
    first, second = (np.hypot(z - centre, np.hypot(y - 6.5, x - 6.5)) < 5 for centre in (7, 15.5))
    found = imgpipe.separate(first | second, spacing=(0.325, 0.325, 1), layout=layout, device=device)
    assert (found[first & ~second] == 1).all()
    assert (found[second & ~first] == 2).all()
    assert imgpipe.separate(first | second, layout="zyx").max() == 1


@pytest.mark.parametrize(
    ("layout", "expected"), [("zyx", [LABELS, LABELS * (LABELS > 1)]), ("tyx", [LABELS, LABELS - MASK])]
)
def test_a_layout_names_the_plain_pages_of_a_tiff(layout, expected, command):
    pages = np.stack([MASK, LABELS > 1]).astype("uint8")
    tifffile.imwrite("pages.tif", pages, photometric="minisblack", metadata=None)
    command(f"label pages.tif --layout {layout} -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), expected)
