"""Tracks which pixels of an image are missing, beside its values, from a file's marks to the output's."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import CHANNEL, UINT8, Range, Shape


class Validity(NamedTuple):
    """Flags the missing values of an image, in its own shape. What lies under a flag may be anything."""

    missing: Node
    """1 where a value is missing, and elsewhere 0, as uint8."""
    is_shared: bool = False
    """Whether it has several channels, which are known to be missing together."""

    @classmethod
    def of(cls, flags: Node, shape: Shape) -> "Validity":
        """Makes the validity of an image of this shape from flags, whose axes of length 1 are repeated."""
        node = as_flags(flags)
        for axis, size in enumerate(shape):
            node = build.repeated(node, axis, size) if node.shape[axis] < size else node
        return cls(node, flags.shape.channels < shape.channels)

    @classmethod
    def full(cls, shape: Shape) -> "Validity":
        """Makes the validity of an image in which nothing is missing."""
        return cls.of(build.source(Shape(), UINT8, np.zeros(Shape(), UINT8), Range(0, 1)), shape)

    @property
    def flags(self) -> Node:
        """Gives the same flags, in one channel if that serves for all."""
        return build.pick(self.missing, CHANNEL, 0, 1) if self.is_shared else self.missing

    def moved(self, move: Callable[[Node], Node]) -> "Validity":
        """Gives the validity after work that only moves or picks values."""
        missing = move(self.missing)
        return Validity(missing, self.is_shared and missing.shape.channels > 1)


def as_flags(node: Node) -> Node:
    """Gives values that are known to be 1 or 0 as uint8."""
    flags = build.saturate(node, UINT8)
    return flags if Range(0, 1).holds(flags.range) else build.bounded(flags, Range(0, 1))


def either(first: Node, second: Node) -> Node:
    """Gives 1 where one of two flags is 1."""
    return first if first is second else as_flags(build.apply("max", first, second))
