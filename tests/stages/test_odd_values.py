"""Values that a type's usual range does not prepare for."""

import numpy as np
import pytest
from PIL import Image

import imgpipe
from tests import oracle

LARGEST = np.finfo("float32").max


def pillow_mask():
    mask = np.asarray(Image.new("1", (8, 8), 1))
    assert mask.view("uint8").max() == 255
    return mask


def test_true_is_1_whatever_its_byte(device, command):
    mask = pillow_mask()
    assert imgpipe.sum(mask) == 64
    assert imgpipe.sum(imgpipe.mul(np.full((8, 8), 2, "uint8"), mask)) == 128
    np.save("mask.npy", mask)
    np.save("table.npy", np.arange(1_000_001, dtype="int32")[::-1])
    assert command("sum mask.npy").stdout == b"64\n"
    assert command("run 'add --with mask.npy | sum' mask.npy").stdout == b"128\n"
    command("run 'mul --with 1000000 | lut --table table.npy' mask.npy -o out.npy")
    assert not np.load("out.npy").any()


@pytest.mark.parametrize("method", ["cubic", "lanczos"])
def test_colours_stay_bounded_where_alpha_comes_near_0(device, command, method):
    noise = np.random.default_rng(0).integers(0, 2, (300, 300, 4), "uint8") * np.uint8(255)
    Image.fromarray(noise).save("in.png")
    command(f"run 'resize 224x224 --method {method} | depth --to float32' in.png -o out.npy")
    found = np.load("out.npy")
    assert found.min() > -1 and found.max() < 2


@pytest.mark.parametrize("scaling", ["div --with 255", "div --with 1000", "mul --with 0.001", "sub --with 500"])
def test_otsu_parts_two_levels_on_any_scale(device, scaling):
    found = imgpipe.Pipeline(f"{scaling} | threshold --level otsu")(np.array([20, 20, 100, 100], "uint8"))
    assert found.tolist() == [0, 0, 255, 255]


def test_the_ends_of_uint64_side_by_side(device):
    ends = np.array([2**63 - 1, 2**64 - 1], "uint64")
    assert imgpipe.lut(np.array([0, 1], "uint8"), table=ends, out_dtype="uint64").tolist() == ends.tolist()
    assert imgpipe.lut(np.array([0, 1], "uint64"), table=ends.tolist()).tolist() == ends.tolist()
    assert imgpipe.mul(np.ones(2, "uint64"), ends.tolist(), out_dtype="same").tolist() == ends.tolist()
    assert imgpipe.mul(ends, np.array([1, 2**64 - 1], "uint64"), out_dtype="same").tolist() == ends.tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bilateral_on_the_largest_and_least_float(device, dtype):
    image = np.tile(np.array([1, -1], dtype) * np.finfo(dtype).max, (6, 4))
    np.testing.assert_allclose(imgpipe.bilateral(image, sigma=1, range_sigma=1), image, rtol=1e-5)


@pytest.mark.parametrize("value", [-LARGEST, 1e30, 1e25])
@pytest.mark.parametrize("chain", ["blur --sigma 20", "conv --kernel k.npy --border replicate"])
def test_a_huge_value_changes_nothing_outside_its_window(device, chain, value):
    taps = np.random.default_rng(0).random((121, 121))
    np.save("k.npy", taps / taps.sum())
    image, is_outside = np.ones((400, 400), "float32"), np.ones((400, 400), bool)
    image[200, 200], is_outside[140:261, 140:261] = value, False
    found = imgpipe.Pipeline(chain)(image)
    np.testing.assert_allclose(found[is_outside], 1, atol=1e-5)
    weight = oracle.gaussian(20).max() if chain.startswith("blur") else taps[60, 60] / taps.sum()
    assert found[200, 200] == pytest.approx(value * weight, rel=1e-3)


def test_a_kernel_with_masked_taps_is_refused():
    with pytest.raises(ValueError, match="masked"):
        imgpipe.conv(np.eye(4), np.ma.masked_equal(np.eye(3), 1))
