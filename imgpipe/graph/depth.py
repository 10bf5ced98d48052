"""The window that has a depth."""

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
    """One of the sorted integers under a `footprint`, whose axes are depth (along `axis`), row and column.

    If it `skips`, the top of their range stands for an absent value, and it takes number ranks[n] of the n others.
    Otherwise there is only one rank.
    """

    footprint: Array
    axis: int
    ranks: Array

    block = (1, 1)
    couples_channels = False
    reproducible = True

    @classmethod
    def of(cls, node: Node, footprint: Array, axis: int, ranks: int | Array) -> Node:
        if not isinstance(ranks, int):
            ranks = np.clip(ranks, 0, np.maximum(np.arange(len(ranks)) - 1, 0))
        shape = node.shape
        for along, size in zip((axis, Y, Y + 1), footprint.shape, strict=True):
            shape = shape.resized(along, shape[along] - size + 1)
        steps = (1, 1), (1, 1)
        return cls(
            (node,),
            build.checked(shape),
            node.dtype,
            node.range,
            *steps,
            footprint,
            axis,
            np.array(ranks, INT32, ndmin=1),
        )

    @property
    def skips(self) -> bool:
        return len(self.ranks) > 1

    @property
    def rank(self) -> int:
        """That of a window in which nothing is absent."""
        return int(self.ranks[-1])

    @property
    def is_sorted(self) -> bool:
        """Whether it goes by a sorting network."""
        return not self.skips and self.count <= MOST_SORTED and self.range.peak < 1 << 63

    @functools.cached_property
    def count(self) -> int:
        return int(self.footprint.sum())

    @property
    def bits(self) -> int:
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
