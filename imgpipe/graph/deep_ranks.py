"""Defines the rank in 3-D, which is the one window that has a depth."""

import functools
from collections.abc import Hashable, Iterator

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.nodes import Need, Node, node_class
from imgpipe.graph.types import INT32, Array, Span, Y
from imgpipe.graph.windows import Window

# Larger windows go by counting, since a sorting network grows faster than they do.
MOST_SORTED = 343


@node_class
class DeepRank(Window):
    """Gives one of the sorted integers under a `footprint`, whose axes are depth (along `axis`), row and column.

    If it `skips`, the top of their range stands for an absent value, and of n values that are present it takes number
    ranks[n]. Otherwise there is only one rank.
    """

    footprint: Array
    axis: int
    ranks: Array

    grain = (1, 1)
    couples_channels = False
    reproducible = True

    @classmethod
    def of(cls, node: Node, footprint: Array, axis: int, ranks: int | Array) -> Node:
        """Makes the node. `ranks` is one rank, or a rank for each count of values that are present."""
        if not isinstance(ranks, int):
            ranks = np.clip(ranks, 0, np.maximum(np.arange(len(ranks)) - 1, 0))
        shape = node.shape
        for along, size in zip((axis, Y, Y + 1), footprint.shape, strict=True):
            shape = shape.resized(along, shape[along] - size + 1)
        return cls(
            (node,),
            build.checked(shape),
            node.dtype,
            node.range,
            stride=(1, 1),
            dilation=(1, 1),
            footprint=footprint,
            axis=axis,
            ranks=np.array(ranks, INT32, ndmin=1),
        )

    @property
    def skips(self) -> bool:
        """Tells whether it leaves out absent values."""
        return len(self.ranks) > 1

    @property
    def rank(self) -> int:
        """Gives the rank for a window in which nothing is absent."""
        return int(self.ranks[-1])

    @property
    def is_sorted(self) -> bool:
        """Tells whether it goes by a sorting network."""
        return not self.skips and self.count <= MOST_SORTED and self.range.peak < 1 << 63

    @functools.cached_property
    def count(self) -> int:
        """Gives the number of values under the footprint."""
        return int(self.footprint.sum())

    @property
    def bits(self) -> int:
        """Gives how many bits tell its values apart."""
        return int(self.range.high - self.range.low).bit_length()

    @property
    def extent(self) -> tuple[int, int]:
        return self.footprint.shape[1], self.footprint.shape[2]

    @property
    def key(self) -> Hashable:
        return self.footprint.shape, np.packbits(self.footprint).tobytes(), self.axis, self.ranks.tobytes()

    @property
    def cost(self) -> float:
        return self.shape.size * self.count * (22 if self.is_sorted else self.bits)

    @property
    def stored(self) -> tuple[Node, ...]:
        return self.inputs

    def details(self) -> Iterator[str]:
        which = "a rank of those that are not NaN," if self.skips else f"number {self.rank + 1}"
        yield f"{which} of {self.count} values in {'x'.join(map(str, self.footprint.shape[::-1]))}"

    def needs(self, axis: int, span: Span) -> list[Need]:
        if axis != self.axis:
            return super().needs(axis, span)
        return [Need.along(self.inputs[0], axis, (span[0], span[1] + len(self.footprint) - 1))]
