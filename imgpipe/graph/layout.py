"""Works with layouts, which are strings that name an array's axes.

n is frames, k results, c channels, h rows, and w columns. Users may also name a stack's axes, as in tzcyx. Those before
y are then folded into the frames.
"""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from imgpipe.graph.types import Array, DType, Shape
from imgpipe.messages.errors import UsageError, suggest

AXES = "nkchw"
LAYOUTS = ("hwc", "chw", "nhw", "nhwc", "nchw")

_Array = TypeVar("_Array", bound=Any)

# The axes that frames run along, with their sizes, from the slowest: t, z, c, or q for any other.
FrameAxes = tuple[tuple[str, int], ...]


class Folded(NamedTuple):
    """Describes an array whose leading axes have been merged into one, the n of `layout`. `frames` lists those axes.

    For example, tzyx of (2, 3, 40, 50) is Folded("nhw", (6, 40, 50), (("t", 2), ("z", 3))).
    """

    layout: str
    sizes: tuple[int, ...]
    frames: FrameAxes = ()

    @classmethod
    def of(cls, sizes: Sequence[int], letters: str) -> "Folded":
        """Folds the axes before y into frames. The `letters` have to name each axis, and end in yx or yxc."""
        count = letters.index("y")
        plane = "hwc"[: len(sizes) - count]
        if not count:
            return cls(plane, tuple(sizes))
        return cls(
            "n" + plane, (math.prod(sizes[:count]), *sizes[count:]), tuple(zip(letters, sizes[:count], strict=False))
        )


def is_named(layout: str | None) -> bool:
    """Tells whether a layout names a stack's axes, as tzcyx does and nhwc does not."""
    return layout is not None and "y" in layout.lower()


def checked_layout(given: str) -> str:
    """Gives a user's layout in lower case, or refuses it."""
    layout = given.lower()
    if layout in (*LAYOUTS, "hw") or (re.fullmatch("[tzc]*yxc?", layout) and len(set(layout)) == len(layout)):
        return layout
    remedy = "name each axis once, and end in yx or yxc" if is_named(layout) else suggest(given, [*LAYOUTS, "tzcyx"])
    raise UsageError(f"unknown layout {given!r}; {remedy}")


def folded(sizes: Sequence[int], given: str | None, *, is_operand: bool = False) -> Folded:
    """Gives the axes of a user's array.

    For an operand, `given` is the layout of the image that it is combined with, and it takes the last axes of that.
    """
    sizes = tuple(sizes)
    if given is not None and not is_operand:
        given = checked_layout(given)
    if given is None or not is_named(given):
        return Folded((operand_layout if is_operand else array_layout)(sizes, given), sizes)
    letters = given[-len(sizes) :] if is_operand else given
    if len(sizes) <= 2:
        return Folded(array_layout(sizes, None), sizes)
    if len(letters) != len(sizes) or 0 in sizes:
        raise UsageError(f"layout {given} does not fit an array of shape {sizes}; name each axis, none of them empty")
    # A C before y is folded into the frames only beside T or Z. Alone, it is the channels.
    return Folded("chw", sizes) if letters == "cyx" else Folded.of(sizes, letters)


def unfolded(shape: Shape, layout: str, frames: FrameAxes) -> tuple[int, ...]:
    """Gives the sizes of an array in this layout, with these axes in the place of its n."""
    in_frames = [size for _, size in frames] or [shape.frames]
    return tuple(size for axis in layout for size in (in_frames if axis == "n" else from_shape(shape, axis)))


def array_layout(shape: Sequence[int], given: str | None) -> str:
    """Gives the layout of a user's array: the one `given`, or else the only one that has at most 4 channels."""
    shape = tuple(shape)
    if len(shape) == 5 and 0 not in shape:
        raise UsageError(
            f"an array of shape {shape} has five axes; name them, as in --layout tzcyx (layout= in Python)"
        )
    if len(shape) > 4 or 0 in shape:
        raise UsageError(f"an array of shape {shape} is not an image; it needs 1 to 4 axes, none of them empty")
    if given is not None and len(given) == len(shape):
        return given
    if len(shape) <= 2:
        return "hw"[2 - len(shape) :]
    choices = [layout for layout in LAYOUTS if len(layout) == len(shape)]
    plausible = [layout for layout in choices if "c" in layout and shape[layout.index("c")] <= 4]
    if given is None and len(plausible) == 1:
        return plausible[0]
    cause = f"layout {given} does not fit" if given else "cannot tell the channel axis of"
    remedy = f"give --layout {' or '.join(choices)}, or for volumes {'tzyx'[-len(shape) :]} (layout= in Python)"
    raise UsageError(f"{cause} an array of shape {shape}; {remedy}")


def operand_layout(shape: Sequence[int], partner: str | None) -> str:
    """Gives an operand's layout: the last axes of `partner`, which is the main image's layout, or else a guess."""
    return partner[-len(shape) :] if partner and 2 < len(shape) <= len(partner) else array_layout(shape, None)


def result_layout(layout: str, shape: Shape) -> str:
    """Gives `layout` with any further axes that `shape` needs."""
    if "w" not in layout and shape.size > 1:
        layout = "w"
    if "h" not in layout and shape.size > shape.width * shape.results:
        layout = "hw"
    if "c" not in layout and shape.channels > 1:
        layout += "c"
    if "n" not in layout and shape.frames > 1:
        layout = "n" + layout
    return "k" + layout if shape.results > 1 else layout


def picture_layout(frames: int, channels: int) -> str:
    """Gives the layout of interleaved pictures, without n or c where that axis has a length of 1."""
    return result_layout("hw", Shape(frames=frames, channels=channels))


def to_shape(sizes: Sequence[int], layout: str) -> Shape:
    """Gives the `Shape` of an array that has these sizes in this layout."""
    return Shape(*(sizes[layout.index(axis)] if axis in layout else 1 for axis in AXES))


def from_shape(shape: Sequence[int], layout: str) -> tuple[int, ...]:
    """Gives the sizes of a `Shape` along the axes of a layout."""
    return tuple(shape[AXES.index(axis)] for axis in layout)


def five_axes(array: _Array, layout: str) -> _Array:
    """Gives a view of a NumPy or CuPy array with the axes of `Shape`."""
    to_five_axes, _ = _permutations(layout)
    view: _Array = array[(..., *(None,) * (5 - len(layout)))].transpose(to_five_axes)
    return view


def in_layout(array: _Array, layout: str) -> _Array:
    """Gives a view of a five-axis array with only the axes of a layout. It reverses `five_axes`."""
    _, to_layout = _permutations(layout)
    view: _Array = array.transpose(to_layout)[(..., *(0,) * (5 - len(layout)))]
    return view


@functools.cache
def _permutations(layout: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Gives the transpositions from a layout to the axes of `Shape`, and back. Axes that it lacks come last."""
    full = layout + "".join(axis for axis in AXES if axis not in layout)
    return tuple(map(full.index, AXES)), tuple(map(AXES.index, full))


def memory_order(array: Any) -> str:
    """Gives the axes of a five-axis array, from the slowest in memory to the fastest."""
    return "".join(sorted(AXES, key=lambda axis: -abs(array.strides[AXES.index(axis)])))


def empty(shape: Shape, dtype: DType, layout: str) -> Array:
    """Makes a five-axis array that is contiguous in `layout`."""
    return five_axes(np.empty(from_shape(shape, layout), dtype), layout)
