"""The three ways in which a node can run on an input that is larger than memory. Every node declares one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ByStrips:
    """Each strip is computed by itself, from the boxes of the inputs that it needs."""


@dataclass(frozen=True)
class WithCarry:
    """Strips that cut `axis` go one after another, each from the last value of the one before."""

    axis: int
    running: bool
    """Whether the result has every value along the way, rather than only the last."""
    in_order: bool
    """Whether its rounding depends on the order, so that a strip cannot be summed up beforehand."""


@dataclass(frozen=True)
class Whole:
    """It needs all of its input along `axes` at once. Its inputs are stored first, and it runs on blocks of them."""

    axes: tuple[int, ...]
    bytes_a_value: int
    """Its claim on memory: all that it holds at once, with inputs and output, for each value of a block."""
    halo: tuple[int, ...] | None = None
    """If a block that does not fit may be cut: how far the parts have to overlap along each of `axes`."""
    on_stored: Callable[..., Any] | None = None
    """If it can also work through stored values piece by piece, in place: (device, store, bytes of a piece)."""


Schedule = ByStrips | WithCarry | Whole
BY_STRIPS = ByStrips()
