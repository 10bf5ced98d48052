"""Labels and distances, against SciPy."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import imgpipe

STRUCTURES = {4: (2, 1), 8: (2, 2), 6: (3, 1), 26: (3, 3)}


def scipys_labels(mask, connectivity):
    return ndimage.label(mask, ndimage.generate_binary_structure(*STRUCTURES[connectivity]))[0]


def spiral(side):
    mask, place, step = np.zeros((side, side), bool), 0j, 1
    for length in [side - 1, *np.repeat(np.arange(side - 1, 0, -2), 2)]:
        for _ in range(length):
            mask[int(place.imag), int(place.real)] = True
            place += step
        step *= 1j
    return mask


def comb(height, width):
    """Its teeth meet only in the last row."""
    y, x = np.indices((height, width))
    return (x % 2 == 0) | (y == height - 1)


def speckled(shape, share, seed=0):
    return np.random.default_rng(seed).random(shape) < share


MASKS = {
    "spiral": spiral(75),
    "comb": comb(70, 131),
    "comb on its side": comb(131, 70).T,
    "checkerboard": np.indices((67, 130)).sum(0) % 2 == 0,
    "speckles": speckled((90, 201), 0.45),
    "nearly full": speckled((70, 300), 0.62),
    "full": np.ones((40, 129), bool),
    "empty": np.zeros((9, 9), bool),
    "a column": speckled((300, 1), 0.7),
    "a row": speckled((1, 300), 0.7),
}


@pytest.mark.parametrize("connectivity", [4, 8])
@pytest.mark.parametrize("name", MASKS)
@pytest.mark.sweep(10)
def test_labels_are_scipys_however_the_mask_is_cut(at_any_size, name, connectivity):
    found = at_any_size(f"label --connectivity {connectivity}", MASKS[name].astype("uint8"))
    assert found.dtype == "uint32"
    np.testing.assert_array_equal(found, scipys_labels(MASKS[name], connectivity))


@pytest.mark.parametrize(("connectivity", "share"), [(6, 0.3), (26, 0.1), (8, 0.4)])
@pytest.mark.parametrize("shape", [(3, 40, 70), (30, 5, 9)])
def test_labels_in_a_volume(at_any_size, connectivity, share, shape):
    mask = speckled(shape, share)
    expected = [scipys_labels(each, 8) for each in mask] if connectivity == 8 else scipys_labels(mask, connectivity)
    found = at_any_size(f"label --connectivity {connectivity}", mask * np.float32(-0.25), layout="zyx")
    np.testing.assert_array_equal(found, expected)


def test_objects_outside_the_areas_take_no_number(at_any_size):
    numbers = scipys_labels(mask := speckled((80, 90), 0.4), 4)
    areas = np.bincount(numbers.ravel())
    assert {2, 3, 9, 10} <= set(areas)
    expected = scipys_labels(mask & ((areas >= 3) & (areas <= 9))[numbers], 4)
    found = at_any_size("label --connectivity 4 --min-area 3 --max-area 9", mask.astype("uint16") * 256)
    np.testing.assert_array_equal(found, expected)


def test_each_channel_is_labelled_by_itself(device):
    mask = speckled((30, 41, 3), 0.4)
    expected = np.dstack([scipys_labels(mask[..., channel], 8) for channel in range(3)])
    np.testing.assert_array_equal(imgpipe.label(mask), expected)


def test_a_type_that_is_too_small_for_the_count_is_an_error(command, device):
    for count, status in ((255, 0), (256, 1)):
        np.save("in.npy", np.tile(np.uint8([[1, 0]]), count))
        done = command(f"label in.npy --out-dtype uint8 -o {count}.npy", status)
    assert np.load("255.npy").max() == 255 and "uint8" in done.message


def test_a_preview_gives_labels_distinct_colours(command):
    np.save("in.npy", np.kron(np.tile(np.uint8([[1, 0], [0, 0]]), (3, 4)), np.ones((20, 20), "uint8")))
    command("label in.npy -o out.npy --preview sheet.png")
    colours = Image.open("sheet.png").convert("RGB").getcolors(1 << 20)
    assert len([colour for count, colour in colours if count >= 300 and len(set(colour)) > 1]) == 12


@pytest.mark.gpu
@pytest.mark.huge
def test_labels_past_two_to_the_31_pixels():
    import cupy

    mask = cupy.zeros((66_000, 33_000), "uint8")
    mask[:, 5] = mask[-3, 9:] = mask[-1, -2:] = 1
    found = imgpipe.label(mask, device="gpu")
    assert [int(found[place]) for place in ((0, 5), (-1, 5), (-3, -1), (-1, -1), (-2, -1))] == [1, 1, 2, 3, 0]


def lone_zero(shape):
    mask = np.ones(shape, bool)
    mask.flat[mask.size // 3] = False
    return mask


@pytest.mark.parametrize(
    ("mask", "spacing"),
    [
        (speckled((70, 131), 0.98), (1, 1)),
        (speckled((40, 33), 0.5), (0.3, 1.7)),
        (lone_zero((150, 300)), (1, 1)),
        (np.indices((90, 90)).sum(0) != 89, (2, 3)),
        (speckled((1, 200), 0.97), (1, 1)),
        (speckled((200, 1), 0.97), (1, 1)),
        (speckled((12, 20, 37), 0.99), (1, 1, 1)),
        (lone_zero((9, 20, 15)), (0.1, 0.2, 0.65)),
    ],
)
@pytest.mark.sweep(5)
def test_distances_are_scipys(at_any_size, mask, spacing):
    chain, layout = f"distance --spacing {','.join(map(str, spacing))}", "zyx"[-mask.ndim :]
    found = at_any_size(chain, mask.astype("uint8"), layout=layout)
    assert found.dtype == "float32"
    np.testing.assert_allclose(found, ndimage.distance_transform_edt(mask, spacing[::-1]), rtol=1e-7)


def test_a_frame_with_no_zero_is_infinitely_far_from_one(device):
    frames = np.ones((2, 5, 6), "float32")
    frames[1, 0, 0] = 0
    found = imgpipe.distance(frames, layout="tyx")
    assert np.isposinf(found[0]).all() and found[1, 3, 4] == 5
