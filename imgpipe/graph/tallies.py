"""Describes the arrays of the routines that measure objects. kernels/tally.h has the same in C++.

"tally objects" takes these arrays, and then the `Words` and the capacity of each hash table, a power of two:
- tallies: room for a row of `TALLY_WORDS` for each object.
- outcome: gets the number of objects, whether a hash table was too crowded, and whether the tallies are known to be in
  the order of their hash tables and labels. They are void if one was crowded, or if they had no room.
- words: the labels as the first result, and the values as the others. Rows are runs of memory.
- frames: for each frame the hash table of its first plane, and the x, y and z at which it starts.
- places: for each hash table, the number by which its objects' plane or volume is known.
"""

from typing import NamedTuple

from imgpipe.graph.types import INT32, INT64, UINT32

TALLY_WORDS = 20
# The words of a tally that tell its object.
PLACE, LABEL = 0, 1
WORD_TYPES = INT32, UINT32, INT64


class Words(NamedTuple):
    """Says what the integers that are measured stand for."""

    background: int
    """The label that is no object."""
    base: int
    """No whole number is less than this."""
    real_bytes: int
    """The size of the floats whose keys the values are, or 0 for whole numbers."""
    is_narrow: bool
    """Whether they are whole numbers, and less than 2^16 above the base."""
