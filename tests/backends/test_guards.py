"""Short cuts that hold only up to a bound, on each side of that bound."""

from fractions import Fraction

import numpy as np
import pytest

import imgpipe


@pytest.mark.parametrize("weight", [253, 255, 257, 259, 1001])
def test_a_weighted_sum_is_exact_on_both_sides_of_what_float32_holds(device, weight):
    """From a weight of 257, a product passes 2^24, though the whole sum stays small."""
    image = np.random.default_rng(0).integers(65_480, 65_536, (8, 200, 3), "uint16")
    image[..., 0] -= 40_000 // weight + 56  # keeps most sums within uint16
    first, second = (f"select --channel {channel} | mul --with {weight - 2 * channel}" for channel in (0, 1))
    found = imgpipe.Pipeline(f"{first} | sub --with (input | {second})")(image, out_dtype="same")
    expected = image.astype("int64") @ [weight, 2 - weight, 0]
    np.testing.assert_array_equal(found.squeeze(), expected.clip(0, 65535))


@pytest.mark.parametrize("shift", [1, 7, 8, 10])
@pytest.mark.parametrize("offset", [-300, -128, -127, -2, -1, 0])
def test_rounding_a_shift_does_not_overflow_on_either_side_of_int16(device, shift, offset):
    """The largest sum lies within a half of the divisor from 32767, or further below."""
    image, added = np.arange(256, dtype="uint8").reshape(2, -1), 32767 - 255 + offset
    found = imgpipe.Pipeline(f"add --with {added} | div --with {2**shift}")(image, out_dtype="int16")
    assert found.ravel().tolist() == [round(Fraction(value + added, 2**shift)) for value in range(256)]


def test_operands_that_take_the_same_work_keep_their_own_results(device, command):
    darks = np.random.default_rng(0).integers(0, 100, (2, 5, 6, 7), "uint8")
    np.save("a.npy", darks[0])
    np.save("b.npy", darks[1])
    np.save("in.npy", np.full((1, 6, 7), 100, "uint8"))
    chain = "sub --with (a.npy | project --op median) | add --with (b.npy | project --op median)"
    command(f"run '{chain}' in.npy --layout nhw -o out.npy")
    first, second = np.median(darks, 1)
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), 100 - first + second)
