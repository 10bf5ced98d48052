"""Describes the arrays of the routines that measure objects. kernels/shared/tally.h has the same in C++.

"tally objects" takes these arrays, and then the `Words` and the capacity of each hash table, a power of two:
- tallies: room for a row of `Words.of_a_tally` for each object.
- outcome: gets the number of objects, whether a hash table was too crowded, and whether the tallies are known to be in
  the order of their hash tables and labels. They are void if one was crowded, or if they had no room.
- words: the labels as the first result, and the values as the others. For shapes, as many more have the bits of the
  pixels' entries (stages/methods/tallies/shapes.py). Rows are runs of memory.
- frames: for each frame the hash table of its first plane, and the x, y and z at which it starts.
- places: for each hash table, the number by which its objects' plane or volume is known.
"""

from typing import NamedTuple

from imgpipe.graph.types import INT32, INT64, UINT32

# For each number of axes of a shape: the words of a `Tally`, with those of the `Form` after it.
_TALLY_WORDS = {0: 20, 2: 36, 3: 54}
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
    """Whether the values are whole numbers, and less than 2^16 above the base."""
    shape_axes: int
    """2 or 3 if shapes are measured too, and otherwise 0."""

    @property
    def of_a_tally(self) -> int:
        """Gives how many words one object's tally has."""
        return _TALLY_WORDS[self.shape_axes]

    def value_results(self, results: int) -> int:
        """Gives how many of the words' results are values."""
        return (results - 1) // (2 if self.shape_axes else 1)


class Gauge(NamedTuple):
    """Says how the counts of a shape become its columns. kernels/cpu/forms.h has the same in C++."""

    spacing: tuple[float, ...]
    """A pixel's size along x, y and z."""
    extent: tuple[int, int, int]
    """The image's size in pixels along x, y and z."""
    has_whole_sum: bool
    """Whether the column of sums is int64."""
    per_entry: tuple[float, ...]
    """For each direction, the outline that one entry stands for."""
