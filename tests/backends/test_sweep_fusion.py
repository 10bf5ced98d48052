"""On a GPU, a sweep does the pointwise work before it as it reads, so those values are never stored."""

import numpy as np
import pytest

from imgpipe.backends.cuda.footprint import held_bytes
from imgpipe.graph import build
from imgpipe.graph.types import FLOAT32, FRAME, Shape, X, Y

SHAPE = Shape(frames=8, height=500, width=600)


@pytest.mark.parametrize("axis", [FRAME, Y, X])
def test_only_what_another_node_needs_is_stored(axis):
    sizes = build.apply("abs", build.source(SHAPE, FLOAT32), dtype=FLOAT32)
    peaks = build.sweep(sizes, "max", axis)
    all_bytes = SHAPE.size * np.dtype(FLOAT32).itemsize
    assert held_bytes(peaks, tensor_cores=False) < all_bytes / 50
    assert held_bytes(build.apply("sub", sizes, peaks, dtype=FLOAT32), tensor_cores=False) >= all_bytes
