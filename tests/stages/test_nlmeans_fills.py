"""Non-local means through a stack take a fill for each channel."""

import numpy as np

import imgpipe


def test_a_flat_colour_with_itself_outside_stays_as_it_is(device):
    stack = np.broadcast_to(np.array([10, 200, 90], "uint8"), (4, 12, 12, 3))
    found = imgpipe.nlmeans(
        stack, strength=300, search="3x3x3", border="constant", value=(10, 200, 90), layout="nhwc", device=device
    )
    np.testing.assert_array_equal(found, stack)
