"""Defines the ways in which a node can run on an input that is larger than memory. Every node declares one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from imgpipe.graph.value_classes import value_class


@value_class
class ByStrips:
    """Says that each strip is computed by itself, from the boxes of the inputs that it needs."""


@value_class
class WithCarry:
    """Says that strips which cut `axis` go one after another, each from the last value of the one before."""

    axis: int
    running: bool
    """Whether the result has every value along the way, rather than only the last."""
    in_order: bool
    """Whether its rounding depends on the order, so that a strip cannot be summed up beforehand."""


@value_class
class Whole:
    """Says that a node needs all of its input along `axes` at once.

    Its inputs are stored first, and it runs on blocks of them.
    """

    axes: tuple[int, ...]
    bytes_a_value: int
    """Its claim on memory: all that it holds at once, with inputs and output, for each value of a block."""
    halo: tuple[int, ...] | None = None
    """How far blocks have to overlap along each of `axes`, if those may be cut when they do not fit."""
    on_stored: Callable[..., Any] | None = None
    """A function that works through stored values in pieces, if the node has one.

    It takes the device, the result's store, each input's store, and a piece's bytes.
    """
    margin: tuple[int, ...] = ()
    """How much longer than a block its own arrays are along each of `axes`. Its claim counts those values too."""

    @property
    def runs_in_blocks(self) -> bool:
        """Tells whether it has whole axes, and no way to work through a store in pieces."""
        return bool(self.axes) and self.on_stored is None

    def claim(self, shape: Sequence[int]) -> int:
        """Gives the bytes that it holds for a block of this shape."""
        margin = dict(zip(self.axes, self.margin, strict=False))
        return self.bytes_a_value * math.prod(size + margin.get(axis, 0) for axis, size in enumerate(shape))


@value_class
class Gathering:
    """Says that a node may read its first input anywhere along `axes`.

    That input is stored, and each tile reads the box that it needs.
    """

    axes: tuple[int, ...]


Schedule = ByStrips | WithCarry | Whole | Gathering
BY_STRIPS = ByStrips()
