"""Describes a chain of filters by what decides its design in kernels/cuda/stencil.cu, for images of any size."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from imgpipe.backends.cuda.pointwise import held_type
from imgpipe.backends.cuda.templates.patches import Patch, Written, written_for
from imgpipe.backends.cuda.work import Filtering
from imgpipe.graph.neighbours import Mosaic, Rank
from imgpipe.graph.types import DType
from imgpipe.graph.windows import Correlate, Window

Filterings = Sequence[Filtering[Window]]

# Rows with more taps than this take long runs, which load each pixel for more sums.
_LONG_ROW = 16


class Link(NamedTuple):
    """Describes one pass of a chain. Pairs are (y, x)."""

    in_type: DType
    out_type: DType
    stride: tuple[int, int]
    reach: tuple[int, int]
    left: int
    """The width of its border on the left."""
    patch: Patch
    effort: float
    """Instructions for each value."""
    weighs: bool
    """Whether the pass is a weighted sum. Otherwise patches.py writes its code."""
    together: int
    """How many kernels share each loaded pixel. A larger bank is looped over."""
    outputs: int
    """How many results it gives at a time."""
    fans: int
    """How many channels it makes of each that it reads."""


class Chain(NamedTuple):
    """Describes the passes that share one launch of the stencil, from the first to the last."""

    links: tuple[Link, ...]
    lanes: int
    """How many interleaved channels a row has."""
    is_signal: bool
    """Whether it works on one row alone."""

    @classmethod
    def of(cls, passes: Filterings, lanes: int) -> "Chain":
        is_signal = passes[-1].filter.shape.height == 1 and all(filtering.filter.extent[0] == 1 for filtering in passes)
        between = [
            filtering.source.dtype if isinstance(filtering.filter, Rank) else held_type(filtering.source)
            for filtering in passes[1:]
        ]
        in_types, out_types = [passes[0].source.dtype, *between], [*between, passes[-1].epilogue.root.dtype]
        each_pass = zip(passes, in_types, out_types, strict=True)
        return cls(tuple(_link(*each, lanes, is_signal) for each in each_pass), lanes, is_signal)

    def rim(self, first: int = 0) -> tuple[int, int]:
        """Gives how many more rows and columns the passes from `first` on read than they make."""
        rows = columns = 0
        for link in reversed(self.links[first:]):
            rows, columns = rows * link.stride[0] + link.reach[0], columns * link.stride[1] + link.reach[1]
        return rows, columns

    @property
    def lead(self) -> int:
        """Gives the bytes by which the first tile is shifted, so that aligned rows of the input stay aligned."""
        first, *later = self.links
        columns = first.left + sum(link.left for link in later) * first.stride[1]
        return -columns * self.lanes // first.fans * first.in_type.itemsize % 16

    @property
    def written_effort(self) -> float:
        """Gives the number of instructions in the code that patches.py writes for the chain."""
        return sum(link.effort * math.prod(link.patch) for link in self.links if not link.weighs)


def written_code(filtering: Filtering[Window], dtype: DType, lanes: int) -> Written | None:
    """Gives the code that is written for a pass, or None if its window is too large.

    A weighted sum also has none, since the template has that code.
    """
    return None if isinstance(filtering.filter, Correlate) else written_for(filtering.filter, dtype, lanes)


def fans(filtering: Filtering[Window]) -> int:
    """Gives how many channels a pass makes of each that it reads."""
    return 3 if isinstance(filtering.filter, Mosaic) else 1


def _link(filtering: Filtering[Window], in_type: DType, out_type: DType, lanes: int, is_signal: bool) -> Link:
    code = written_code(filtering, in_type, lanes)
    together = filtering.kernels if filtering.epilogue.combines or filtering.kernels == 2 else 1
    if code:
        patch = code.patch
    elif filtering.filter.stride != (1, 1):
        patch = _strided_patch(filtering, in_type.itemsize, out_type.itemsize, together, lanes, is_signal)
    else:
        patch = _plain_patch(filtering, in_type.itemsize, out_type.itemsize, together, is_signal)
    return Link(
        in_type=in_type,
        out_type=out_type,
        stride=filtering.filter.stride,
        reach=filtering.filter.reach,
        left=filtering.extend.left if filtering.extend else 0,
        patch=patch,
        effort=code.effort if code else filtering.taps.size,
        weighs=code is None,
        together=together,
        outputs=1 if filtering.epilogue.combines else together,
        fans=fans(filtering),
    )


def _strided_patch(
    filtering: Filtering[Window], in_size: int, out_size: int, together: int, lanes: int, is_signal: bool
) -> Patch:
    if lanes == 3:  # a run has to have whole pixels
        return Patch(1, 12)
    height = 1 if is_signal or filtering.filter.extent[0] == 1 else 2
    is_narrow = in_size == out_size == 1 and filtering.filter.stride[1] <= 2 and together == 1
    return Patch(height, 8 if is_narrow else 4)


def _plain_patch(filtering: Filtering[Window], in_size: int, out_size: int, together: int, is_signal: bool) -> Patch:
    """Gives the patch for weighted sums with no stride that was measured to be fastest on an H100.

    Runs of an odd number of 16-byte pieces keep neighbouring threads on different banks of shared memory.
    """
    rows, columns = filtering.filter.extent
    if max(in_size, out_size, filtering.sum_type.itemsize) == 8:
        return Patch(1 if is_signal else 4, 4)
    if rows == 1:
        return _row_patch(columns, in_size, out_size, is_signal)
    # Several kernels at once need more sums for each pixel, and so fewer pixels.
    height = 8 if together == 1 else 4
    if in_size == 4:
        return Patch(2, 8) if out_size == 1 and together > 1 else Patch(height, 4)
    if out_size == 4:
        return Patch(16 if columns == together == 1 else height, 4)
    return Patch(4 if together <= 2 else 2, 8)


def _row_patch(columns: int, in_size: int, out_size: int, is_signal: bool) -> Patch:
    if columns > _LONG_ROW:
        return Patch(1, 20)
    if is_signal:
        return Patch(1, 4)
    if out_size == 1:
        return Patch(2, 8)
    return Patch(2, 12 if in_size == out_size == 4 else 4)
