"""Pieces are joined only if a device can copy them as they are."""

import pytest

from imgpipe.graph import build
from imgpipe.graph.types import CHANNEL, FLOAT32, FLOAT64, Shape


def test_pieces_of_unlike_types_are_refused():
    pieces = [build.source(Shape(height=2, width=3), dtype) for dtype in (FLOAT32, FLOAT64)]
    with pytest.raises(TypeError, match="float32, float64"):
        build.join(pieces, CHANNEL)
