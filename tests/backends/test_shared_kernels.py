"""Programs with the same source share one compiled kernel, and must not spoil it for each other."""

import numpy as np

import imgpipe


def test_a_program_still_runs_after_one_that_needs_less_shared_memory(device):
    image = np.random.default_rng(0).integers(100, 140, (40, 50, 3), "uint8")
    wide, narrow = (imgpipe.Pipeline(f"nlmeans --strength 12 --search {search}") for search in (21, 15))
    first, second = wide(image), narrow(image)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(wide(image), first)
    np.testing.assert_array_equal(narrow(image), second)
