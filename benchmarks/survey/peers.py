"""Finds the other libraries that can do a case, and checks their results against ours.

A library is a class with a method for each stage that it can do. The method takes the values, and by name those of
the stage's options that it heeds. `dtype` is the type of our result. A case with another option is declined, as it is
by an error. Each library keeps its own border, so only the middle of a result is compared.
"""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.survey.cases import Case
from imgpipe.pipeline.chain import parse_chain

# Nearly all values must be within this share of the result's range, since libraries round taps and sums otherwise.
TOLERANCE, SHARE_COMPARED = 0.01, 0.98
_MOST_COMPARED = 512


class Declined(Exception):
    """The library has no call for this case."""


def needs(condition: object) -> None:
    if not condition:
        raise Declined


def takes(unit: str, tolerance: float = TOLERANCE) -> Callable[[Any], Any]:
    """Marks a method that takes one "plane" or the whole "stack" at a time, and not one "picture"."""

    def mark(method: Any) -> Any:
        method.unit, method.tolerance = unit, tolerance
        return method

    return mark


def on_host(values: Any) -> np.ndarray:
    return values.get() if hasattr(values, "get") else np.asarray(values)


class Peer(NamedTuple):
    """One library's call for a case. It gives a list of pieces, and is not charged for joining them."""

    name: str
    call: Callable[[Any], Any]
    layout: str
    unit: str
    tolerance: float

    def __call__(self, values: Any) -> list[Any]:
        if self.layout == "nhw" and self.unit != "stack":
            return [self.call(frame) for frame in values]
        if self.layout == "hwc" and self.unit == "plane":
            return [self.call(values[..., channel]) for channel in range(3)]
        return [self.call(values)]

    def agrees(self, pieces: list[Any], ours: Any) -> bool:
        """Tells whether its result is ours, but for the rim and for rounding."""
        theirs = np.stack(pieces, -1 if self.layout == "hwc" else 0).squeeze()
        if ours.dtype.names:
            ours = np.stack([ours[name] for name in ours.dtype.names if re.fullmatch(r"min|max|mean|std|p\d+", name)])
            ours = ours if self.layout == "hwc" else ours.T
        ours = ours.squeeze()
        if ours.ndim != theirs.ndim:
            return False
        lengths = [min(length // 2, _MOST_COMPARED) if length > 32 else length for length in ours.shape]
        ours, theirs = (on_host(_middle(each, lengths)).astype(np.float64) for each in (ours, theirs))
        most = self.tolerance * max(np.ptp(ours), np.abs(ours).max() / 100) + np.array_equal(ours, ours.round())
        return ours.shape == theirs.shape and np.mean(np.abs(ours - theirs) <= most) >= SHARE_COMPARED


def _middle(values: np.ndarray, lengths: list[int]) -> np.ndarray:
    starts = [(whole - length) // 2 for whole, length in zip(values.shape, lengths, strict=True)]
    return values[tuple(slice(start, start + length) for start, length in zip(starts, lengths, strict=True))]


@functools.cache
def libraries(device: str) -> list[Any]:
    """Gives those that are installed."""
    from benchmarks.survey import libraries

    found = []
    for library in libraries.ON_GPU if device == "gpu" else libraries.ON_CPU:
        with contextlib.suppress(ImportError):
            found.append(library())
    return found


def peers(case: Case, chain: str, dtype: np.dtype, device: str) -> Iterator[Peer]:
    """Gives the calls that heed all options of the chain. They may yet decline the input."""
    (step,) = parse_chain(chain)
    # Peers take a stack frame by frame, which is other work once its frames lie along a named axis.
    ignored = {"border"} if case.layout == "nhw" else {"border", "along"}
    named = {name for name, option in step.stage.options.items() if option.flag in chain.split()} - ignored
    for library in libraries(device):
        if not (method := getattr(library, step.name, None)):
            continue
        heeded = set(inspect.signature(method).parameters)
        if named <= heeded:
            options = {name: value for name, value in {**step.options, "dtype": dtype}.items() if name in heeded}
            if hasattr(options.get("with_"), "path"):
                options["with_"] = library.xp.asarray(np.load(options["with_"].path))
            marks = getattr(method, "unit", "picture"), getattr(method, "tolerance", TOLERANCE)
            yield Peer(library.name, functools.partial(method, **options), case.layout, *marks)
