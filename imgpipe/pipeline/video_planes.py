"""Applies a chain to each of a video's Y, U and V planes, with no conversion to RGB. This is --planes.

U and V may have fewer samples than Y. Sizes and positions are given for Y, and are scaled for U and V. Windows and
sigmas are not scaled. The *siting* says where a sample of U or V lies among the pixels of Y that it covers. The *sheet*
is the frames' bytes as they are stored, and its `Packing` says how the planes lie in it (graph/packing.py).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.content import Content
from imgpipe.graph.packing import Packing, Siting
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.resampling import cubic
from imgpipe.graph.types import FLOAT32, Array, Shape, X
from imgpipe.graph.values import Source
from imgpipe.messages.errors import UsageError
from imgpipe.pipeline.builder import Builder
from imgpipe.pipeline.operands import Operands
from imgpipe.pipeline.steps import Step
from imgpipe.storage.boxes import Reader
from imgpipe.toolkit import kinds, packing
from imgpipe.toolkit.declare import Given
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.relative import Colour
from imgpipe.toolkit.rounding import to_pixels

_REMEDY = "leave out --planes"
# U and V are not shifted for their siting before these stages. `warp` and `undistort` get it in their options instead,
# and an expression moves pixels only through other stages.
_SITED_OTHERWISE = ("warp", "undistort", "expr")


class Filtered(NamedTuple):
    """Holds the images of a chain that was applied to each plane of a video."""

    planes: list[list[Image]]
    """For Y, U and V: the input, and the values after each step."""
    as_rgb: list[Image]
    """The input, and the values after each step, as RGB."""
    data: dict[Source, Reader]
    """The readers of operands."""


def filtered(steps: Sequence[Step], sheet: Source, own: Packing, first: Image, operands: Operands) -> Filtered:
    """Applies steps to each of the planes that `sheet` holds in the packing `own`. `first` is the input as RGB."""
    luma, *chroma = (first._replace(node=node, channels=range(1)) for node in packing.components(sheet, own, "yuv"))
    leader = _PlaneBuilder(luma, operands, own, number=0, luma=iter(()))
    place = "" if len(steps) == 1 else "stage"
    chains, data = [leader.chain(steps, luma, place)], leader.data
    for number, plane in enumerate(chroma, 1):
        follower = _PlaneBuilder(plane, operands, own, number, iter(leader.outcomes))
        chains.append(follower.chain(steps, plane, place))
        data |= follower.data
    return Filtered(chains, [_as_rgb(each, own) for each in zip(*chains, strict=True)], data)


def _as_rgb(planes: tuple[Image, ...], own: Packing) -> Image:
    luma = planes[0]
    if luma.shape.channels > 1 or str(luma.pixel_type) != str(own.pixel_type):
        raise UsageError(f"with --planes, each stage has to give one channel of {own.pixel_type}; {_REMEDY}")
    sized = own._replace(width=luma.shape.width, height=luma.shape.height)
    return luma.holding(packing.as_rgb([plane.real(FLOAT32) for plane in planes], sized))._replace(channels=range(3))


class _Outcome(NamedTuple):
    """Holds what a step took and gave for Y."""

    before: Image
    after: Image

    @property
    def linear(self) -> Array:
        """Gives the matrix that takes a distance along x and y in the result to one in the input."""
        return np.linalg.solve(self.before.placement.matrix[:2, :2], self.after.placement.matrix[:2, :2])

    @property
    def corner(self) -> tuple[int, int]:
        """Gives how many columns and rows lie between the top left corners of the input and of the result."""
        left, top = np.linalg.solve(self.before.placement.matrix, self.after.placement.matrix)[:2, 2].tolist()
        return abs(round(left)), abs(round(top))


class _PlaneBuilder(Builder):
    """Builds the chain for one plane, whose `number` is 0 for Y, 1 for U and 2 for V.

    Y is built first, and records each step in `outcomes`. U and V get that list as `luma`, for their sizes.
    """

    def __init__(self, first: Image, operands: Operands, own: Packing, number: int, luma: Iterator[_Outcome]) -> None:
        super().__init__(first, operands, marker=None)
        self._packing, self._number, self._luma = own, number, luma
        self.outcomes: list[_Outcome] = []

    def applied(self, step: Step, image: Image) -> Image:
        _check(step)
        given = {name: self._own_value(step, name, value) for name, value in step.options.items()}
        if not self._number:
            # U and V read outcomes in the order in which steps start. A step's branches end before it, so book a place.
            self.outcomes.append(_Outcome(image, image))
            place, result = len(self.outcomes) - 1, super().applied(step._replace(options=given), image)
            self.outcomes[place] = _Outcome(image, result)
            return result
        luma, own = next(self._luma), self._packing
        if step.name == "resize" and not all(_has_whole_samples(each.shape, own) for each in luma):
            return self._at_full_size(step._replace(options=given), image, luma)
        size = own.chroma_size(luma.after.shape.width, luma.after.shape.height)
        chroma = _Chroma(image.shape, size, own.format.chroma[::-1], (own.siting or Siting()).offset, luma)
        if not step.copies_bits and step.name not in _SITED_OTHERWISE:
            image = _shifted(image, chroma.shift_before(luma.linear))
        changes = _CHANGES[step.name](given, chroma) if step.name in _CHANGES else {}
        result = super().applied(step._replace(options={**given, **changes}), image)
        if not _is_for_colours_too(step):
            result = self._beside_luma(step, image, result, luma)
        if (result.shape.width, result.shape.height) != chroma.size:
            advice = "add --keep-size, or " if step.name == "rotate" else ""
            raise UsageError(f"its U and V would not fit its Y; {advice}{_REMEDY}")
        return result

    def _beside_luma(self, step: Step, before: Image, filtered: Image, luma: _Outcome) -> Image:
        """Gives U or V for a step that works on Y alone: neutral for a mask or an edge map, and else as it was."""
        kept = step.stage.keeps(step.options)
        # What a stage gives may depend on its operand, but is then no mask and no edge map.
        gives = None if _operands(step) else step.stage.gives(luma.before, step.options)
        if gives in (Content.MASK, Content.CLASSES) or (gives is Content.NUMBERS and Keeps.DETAIL not in kept):
            return filtered.holding(packing.filled(to_pixels(filtered, filtered.pixel_type), self._neutral))
        if filtered.shape != before.shape:
            raise UsageError(f"it works on Y alone, and U and V would no longer fit that; {_REMEDY}")
        return before

    @property
    def _neutral(self) -> int:
        """Gives the value that U and V have for grey."""
        return 1 << (self._packing.format.bits - 1)

    def _at_full_size(self, step: Step, plane: Image, luma: _Outcome) -> Image:
        """Applies a step to U or V at the size of Y. With an odd size, their last sample reaches past the frame."""
        before, after = (
            self._packing._replace(width=each.shape.width, height=each.shape.height, heeds_siting=True) for each in luma
        )
        result = super().applied(step, plane.holding(packing.at_every_pixel(plane.real(FLOAT32), before)))
        return result.holding(packing.chroma_means(packing.in_whole_groups(result.real(FLOAT32), after), after))

    def _own_value(self, step: Step, name: str, value: Any) -> Any:
        """Gives an option's value for this plane.

        Three numbers are for Y, U and V. A single number as a fill is for Y, and U and V are filled with grey.
        """
        kind = step.stage.options[name].kind
        if isinstance(value, Colour):
            raise UsageError(f"--value is a colour, and the planes need numbers; give Y,U,V, or {_REMEDY}")
        if kind is kinds.FILL and isinstance(value, tuple):
            return value[self._number] if len(value) == 3 else value
        if kind is kinds.FILL and self._number:
            return self._neutral
        return kinds.number(value[self._number].item()) if kind.is_operand and _is_row_of_three(value) else value


def _operands(step: Step) -> list[Any]:
    given = step.options.items()
    return [value for name, value in given if step.stage.options[name].kind.is_operand and value is not None]


def _is_row_of_three(operand: Any) -> bool:
    return isinstance(operand, np.ndarray) and operand.shape == (3,)


def _is_for_colours_too(step: Step) -> bool:
    """Tells whether a step is applied to U and V as well as to Y.

    It is if it leaves a flat area's value as it is, as a blur does, or if it has a number for each plane.
    """
    operands = _operands(step)
    if any(map(_is_row_of_three, operands)):
        return True
    # A step that clips keeps the scale, yet changes a flat area that lies beyond its limits.
    has_limits = step.stage.saturates or any(isinstance(value, int | float) for value in operands)
    return Keeps.SCALE in step.stage.keeps(step.options) and not has_limits


def _has_whole_samples(luma: Shape, own: Packing) -> bool:
    """Tells whether each sample of U and V has all its pixels within a Y of this shape."""
    down, across = own.format.chroma
    return luma.height % down == luma.width % across == 0


def _shifted(plane: Image, shifts: Array) -> Image:
    """Gives each sample the value that lies `shifts` away along x and y, by cubic interpolation."""
    for axis, shift in enumerate(shifts.round(6).tolist()):
        if shift:
            first = math.floor(shift) - 1
            taps = cubic(np.abs(first + np.arange(4) - shift))
            values = plane.real(FLOAT32)
            before, after = max(-first, 0), max(first + 3, 0)
            values = build.extend(values, (0, 0, before, after) if axis else (before, after, 0, 0))
            values = build.trim(values, X - axis, first + before, first + before + plane.shape[X - axis] + 3)
            plane = plane.holding(build.correlate(values, taps.reshape(1, 1, *(4, 1) if axis else (1, 4)), FLOAT32))
    return plane


def _check(step: Step) -> None:
    """Refuses a step that cannot work on the planes apart."""
    picks_channels = step.name == "select" and step.options["channel"] is not None
    if step.stage.family == "Colour" or picks_channels or step.stage.table is not None or step.stage.finds:
        raise UsageError(f"it cannot work on one plane at a time; {_REMEDY}, or give --luma for Y alone")
    if step.operand_files or step.options.get("map_") is not None or step.name == "overlay":
        raise UsageError(f"its operand has one size, and the planes may have two; {_REMEDY}")


class _Chroma(NamedTuple):
    """Describes the sizes and the siting of U or V at one step. Pairs are (x, y)."""

    before: Shape
    size: tuple[int, int]
    """The width and height that the step has to give."""
    shrink: tuple[int, ...]
    """How many pixels of Y lie along one sample."""
    offset: tuple[float, float]
    """How far each sample lies from the middle of its pixels of Y."""
    luma: _Outcome

    def shift_before(self, linear: Array) -> Array:
        """Gives how far to shift U or V, in samples, before a step that scales or turns by the matrix `linear`.

        Such a step assumes that samples are centred. The shift makes up for that, so the result keeps the siting.
        """
        return np.asarray((linear @ self.offset - self.offset) / self.shrink)

    def corner(self) -> tuple[int, int]:
        """Gives the distance by which a crop or a border has moved Y's corner, in samples of U and V."""
        left, top = self.luma.corner
        if left % self.shrink[0] or top % self.shrink[1]:
            raise UsageError(f"{left},{top} lies between two samples of U and V; give even numbers, or {_REMEDY}")
        return left // self.shrink[0], top // self.shrink[1]

    def check_square(self) -> None:
        if self.shrink[0] != self.shrink[1]:
            raise UsageError(f"it needs U and V with square pixels, which 4:2:2 has not; {_REMEDY}")

    @property
    def to_luma(self) -> Array:
        """Gives the matrix that takes the centre of each sample to that place in Y."""
        (across, down), (right, below) = self.shrink, self.offset
        return np.array([[across, 0, (across - 1) / 2 + right], [0, down, (down - 1) / 2 + below], [0, 0, 1]])


def _margins(given: Given, chroma: _Chroma) -> Given:
    left, top = chroma.corner()
    wider, taller = abs(chroma.size[0] - chroma.before.width), abs(chroma.size[1] - chroma.before.height)
    return {"widths": (left, wider - left, top, taller - top)}


def _resized(given: Given, chroma: _Chroma) -> Given:
    keeps_fit = given["fit"] in ("cover", "pad") and (all(given["size"][:2]) or given["size"].side)
    if keeps_fit:
        chroma.check_square()
    return {"size": kinds.NewSize(*chroma.size, depth=given["size"].depth), "fit": given["fit"] if keeps_fit else None}


def _turned(given: Given, chroma: _Chroma) -> Given:
    if given["angle"] % 180:
        chroma.check_square()
    return {}


def _transposed(given: Given, chroma: _Chroma) -> Given:
    chroma.check_square()
    return {}


def _warped(given: Given, chroma: _Chroma) -> Given:
    if given["matrix"].size == 12:
        raise UsageError(f"it cannot move planes across frames; {_REMEDY}")
    matrix = np.eye(3)
    matrix.flat[: given["matrix"].size] = given["matrix"].ravel()
    return {"matrix": np.linalg.inv(chroma.to_luma) @ matrix @ chroma.to_luma, "out_size": chroma.size}


def _undistorted(given: Given, chroma: _Chroma) -> Given:
    *lengths, x, y = given["camera"]
    centre = np.linalg.solve(chroma.to_luma, [x, y, 1])[:2]
    return {"camera": (*np.divide(lengths, chroma.shrink).tolist(), *centre.tolist())}


# For each stage that takes sizes or positions: the options that differ for U and V.
_CHANGES: dict[str, Callable[[Given, _Chroma], Given]] = {
    "pad": lambda given, chroma: {**_margins(given, chroma), "multiple": None},
    "crop": _margins,
    "extract": lambda given, chroma: {"box": (*chroma.corner(), *chroma.size), "centre": None},
    "resize": _resized,
    "rotate": _turned,
    "transpose": _transposed,
    "warp": _warped,
    "undistort": _undistorted,
}
