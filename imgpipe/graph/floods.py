"""Describes the arrays of both back ends' flooding routines. All are contiguous, and a volume's layers are channels.

"flood levels": levels, values, starts. A pixel's level is the least, over all paths to it, of the start at the path's
beginning and the values on it. No start is below its own value. The type's greatest number is *dry*: as a value it
is a wall, and as a start it is none.

"count steps": steps, levels, seeds, queue, front. It counts the watershed's steps, or at least `STEPS_A_CALL` more of
them. Until the first number of the front is 0, it has to be called again. The queue has a place for each pixel.

"label basins": labels, levels, seeds, steps. Each pixel that is no seed and not dry takes the label of its neighbour
with the least (level, steps).
"""

import numpy as np

from imgpipe.graph.types import INT32, INT64, UINT8, UINT16, UINT32, DType

LEVEL_TYPES = UINT8, UINT16, INT32, INT64
FRONT_NUMBERS = 6
# The front is a ring of three turns, so this is a multiple of 3.
STEPS_A_CALL = 30


def index_type(pixels: int) -> DType:
    """Gives a type that can number this many `pixels` from 1."""
    return UINT32 if pixels < (1 << 32) - 1 else np.dtype(np.uint64)
