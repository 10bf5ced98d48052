"""Declares the stages that pad, crop, mirror, transpose and resize."""

from fractions import Fraction
from typing import Annotated, Literal

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.any_size import fixed
from imgpipe.graph.placement import Spaced
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.resampling import GAIN, Resample
from imgpipe.graph.types import X, Y
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.stages.smoothing import pool
from imgpipe.toolkit import kinds, skipping
from imgpipe.toolkit.declare import Effective, ForClasses, Given, Reads, stage
from imgpipe.toolkit.filtering import extend, with_room
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.kinds import Fills
from imgpipe.toolkit.options import FILLS, UNKNOWN_OUTSIDE, Nan
from imgpipe.toolkit.relative import Length, Percent, in_pixels
from imgpipe.toolkit.stacks import Along, across_frames, as_rows, check_has_frames, depth_name

FAMILY = "Geometry"

_Four = tuple[Length, Length, Length, Length]
_WIDTHS = "Left, right, top, bottom: in pixels, or as percentages."
_FOR_CONSTANT = Effective(
    lambda given: (given["mode"] or given["border"]) == "constant", "without --mode constant", ("border", "constant")
)


@stage("--mode replicate 2 2 2 2", alpha="filter", copies_bits=True, keeps=Keeps.AS_COPY)
def pad(
    image: Image,
    widths: Annotated[_Four | None, kinds.WIDTHS._replace(left_out_with="--multiple"), _WIDTHS] = None,
    *,
    multiple: Annotated[
        tuple[int, int] | None, kinds.STEPS, "Add to the right and bottom, until each side is a multiple of this."
    ] = None,
    mode: Annotated[str | None, kinds.PAD_MODE, "How the new pixels are filled. Default: replicate."] = None,
    border: Annotated[str | None, kinds.PAD_MODE, "Another name for --mode."] = None,
    value: Annotated[Fills, kinds.FILL, _FOR_CONSTANT, f"The fill of mode constant, which it implies: {FILLS}"] = 0,
) -> Image:
    """Add columns and rows on the left, right, top and bottom.

    The widths may be larger than the image.
    """
    if mode and border and mode != border:
        raise UsageError(f"--mode {mode} and --border {border} are two names for one option; give only one")
    if widths is None and multiple is None:
        raise UsageError("needs four widths (left, right, top, bottom), or --multiple N")
    left, right, top, bottom = _widths_in_pixels(widths or (0, 0, 0, 0), image)
    if multiple is not None:
        right += -(left + image.shape.width + right) % multiple[0]
        bottom += -(top + image.shape.height + bottom) % multiple[1]
    return extend(image, (left, right, top, bottom), mode or border or "replicate", value).placed(left=-left, top=-top)


def _widths_in_pixels(widths: _Four, image: Image) -> tuple[int, int, int, int]:
    (left, right, top, bottom), (height, width) = widths, image.shape[Y:]
    return in_pixels(left, width), in_pixels(right, width), in_pixels(top, height), in_pixels(bottom, height)


@stage("8 8 0 0", alpha="filter", copies_bits=True, keeps=Keeps.AS_COPY)
def crop(image: Image, widths: Annotated[_Four, kinds.WIDTHS, _WIDTHS]) -> Image:
    """Remove columns and rows on the left, right, top and bottom."""
    left, right, top, bottom = _widths_in_pixels(widths, image)
    if left + right >= image.shape.width or top + bottom >= image.shape.height:
        raise UsageError(f"nothing is left of {image.shape.width}x{image.shape.height}; remove less")
    return extend(image, (-left, -right, -top, -bottom), "replicate").placed(left=left, top=top)


@stage("10 5 16 12", alpha="filter", copies_bits=True, keeps=Keeps.AS_COPY)
def extract(
    image: Image,
    box: Annotated[
        _Four | None,
        kinds.RELATIVE_BOX._replace(left_out_with="--centre"),
        "Left, top, width, height: in pixels, or as percentages.",
    ] = None,
    *,
    centre: Annotated[
        tuple[Length, Length] | None, kinds.RELATIVE_SIZE, "A box of this size in the middle instead, as 224 or 50%."
    ] = None,
) -> Image:
    """Cut out a box, given by its corner and size, or in the middle. Only that part is read."""
    shape = image.shape
    if box is not None and centre is None:
        (x, width), (y, height) = _span(box[0], box[2], shape.width), _span(box[1], box[3], shape.height)
    elif centre is not None and box is None:
        (_, width), (_, height) = _span(0, centre[0], shape.width), _span(0, centre[1], shape.height)
        if width > shape.width or height > shape.height:
            raise UsageError(
                f"{width}x{height} does not fit in {shape.width}x{shape.height}; "
                "first enlarge it with resize N --fit short, or pad it"
            )
        x, y = (shape.width - width) // 2, (shape.height - height) // 2
    else:
        raise UsageError("needs either X Y W H (left, top, width, height) or --centre WxH")
    if x + width > shape.width or y + height > shape.height:
        raise UsageError(
            f"the box ends at {x + width},{y + height}, outside {shape.width}x{shape.height}; give X Y W H, from 0"
        )
    return crop(image, (x, shape.width - x - width, y, shape.height - y - height))


def _span(start: Length, length: Length, side: int) -> tuple[int, int]:
    """Gives the start and length of a box along a side, in pixels. Percentages that fit still do when rounded."""
    first, count = in_pixels(start, side), max(in_pixels(length, side), 1)
    if isinstance(start, Percent) and isinstance(length, Percent) and start.number + length.number <= 100:
        first = min(first, side - count)
    return first, count


@stage("--axis y", alpha="filter", copies_bits=True, keeps=Keeps.AS_COPY)
def flip(
    image: Image, *, axis: Annotated[Literal["x", "y", "both"], "Swap left and right (x), or top and bottom."] = "x"
) -> Image:
    """Mirror the image."""
    height, width = image.shape[Y:]
    if axis != "y":
        image = image.moved(lambda node: build.pick(node, X, width - 1, -1, -1)).placed(across=-1, left=width)
    if axis != "x":
        image = image.moved(lambda node: build.pick(node, Y, height - 1, -1, -1)).placed(down=-1, top=height)
    return image


def _kept_by_transpose(given: Given) -> Keeps:
    return Keeps.AS_COPY if given["axes"] == "xy" else Keeps.AS_COPY & ~(Keeps.ORIGIN | Keeps.DETAIL)


@stage(alpha="filter", copies_bits=True, keeps=_kept_by_transpose)
def transpose(
    image: Image,
    *,
    axes: Annotated[Literal["xy", "xz", "yz"], "Which two. z stands for the frames."] = "xy",
    along: Annotated[Along, Effective(lambda given: given["axes"] != "xy", "without --axes xz or yz")] = None,
) -> Image:
    """Swap rows and columns, or reslice a volume."""
    if axes == "xy":
        return image.moved(lambda node: build.swap(node, Y, X))._replace(
            placement=image.placement.then(0, 1, 0, 1, 0, 0)
        )

    def work(stack: Image, axis: int) -> Image:
        check_has_frames(stack, axis)
        return stack.moved(lambda node: build.swap(node, axis, X if axes == "xz" else Y))

    linear = np.eye(3)[[2, 1, 0] if axes == "xz" else [0, 2, 1]]
    resliced = across_frames(image, along, work, lambda count: [range(count)])
    return resliced._replace(placement=image.placement.reslicing(depth_name(image, along), linear))


_FOR_BOXES = Effective(
    lambda given: all(given["size"][:2]) or bool(given["size"].side), "without both a width and a height"
)
_FOR_PADDING = Effective(lambda given: given["fit"] == "pad", "without --fit pad")


def _kept_by_resize(given: Given) -> Keeps:
    return Keeps.AS_AVERAGE | Keeps.VALUES if given["method"] == "nearest" else Keeps.AS_AVERAGE


@stage(
    "50%",
    alpha="premultiply",
    averages=lambda given: given["method"] != "nearest" or None,
    keeps=_kept_by_resize,
    reads=Reads.SAMPLES,
)
def resize(
    image: Image,
    size: Annotated[
        kinds.NewSize, kinds.NEW_SIZE, "Width, height and any depth; one of them; a percentage; or a side for --fit."
    ],
    *,
    method: Annotated[
        Literal["nearest", "area", "linear", "cubic", "lanczos"],
        ForClasses("nearest"),
        "How pixels are weighed. Classes take nearest.",
    ] = "cubic",
    fit: Annotated[
        Literal["inside", "cover", "pad", "short", "long"] | None,
        _FOR_BOXES,
        "Keep the proportions: within WxH; filling it, and cropped; within it, and centred on --value; "
        "or with N as the short or the long side.",
    ] = None,
    value: Annotated[Fills | None, kinds.FILL, _FOR_PADDING, f"What lies round it: {FILLS} {UNKNOWN_OUTSIDE}"] = None,
    shrink_only: Annotated[bool, "Never enlarge."] = False,
    along: Annotated[Along, Effective(lambda given: bool(given["size"].depth), "on a size with no depth")] = None,
    nan: Nan = None,
) -> Image:
    """Change the size, with pixel centres aligned and no aliasing.

    It weighs as Pillow does on floats; area averages what each new pixel covers, and nearest copies. NaN reaches the
    pixels that weigh it.
    """
    size = _as_box(size, fit)
    width, height = _scaled_size(image, size, fit, shrink_only)
    if max(width, height, *image.shape[Y:]) > limits.RESIZED_SIDE:
        raise UsageError(f"{image.shape} to {width}x{height} is past the limit of 2^24 a side; check the size")

    def scaled(pixels: Image, fill: object = 0) -> Image:
        flat = _resampled(pixels, width, height, method)
        return _with_depth(flat, size.depth, method, along, shrink_only) if size.depth else flat

    colours = image._replace(alpha=None)
    if nan == "skip" and method != "nearest" and skipping.may_have_nan(image):
        resized = skipping.weighed(scaled, colours)
    else:
        resized = scaled(colours)
    resized = resized._replace(alpha=image.alpha and scaled(image.alpha._replace(axes=image.axes)))
    if fit not in ("cover", "pad") or not all(size[:2]):
        return resized
    if fit == "pad":
        left, top = (size.width - width) // 2, (size.height - height) // 2
        widths = left, size.width - width - left, top, size.height - height - top
        return pad(resized, widths, mode="constant", value=value or 0)
    return extract(resized, centre=(min(size.width, width), min(size.height, height)))


def _as_box(size: kinds.NewSize, fit: str | None) -> kinds.NewSize:
    """Gives the size with a single side as a square, which the image then fits inside or covers."""
    if size.side and fit is None:
        raise UsageError(
            f"'{size.side}' is not a size; give WxH, WxHxD, Wx, xH or N%, like 640x480 or 50%, "
            "or say which side it is with --fit short or --fit long"
        )
    if fit in ("short", "long") and not size.side:
        raise UsageError(f"--fit {fit} takes one number, as in: resize 256 --fit {fit}")
    return kinds.NewSize(size.side, size.side) if size.side else size


def _scaled_size(image: Image, size: kinds.NewSize, fit: str | None, shrink_only: bool) -> tuple[int, int]:
    """Gives the width and height to resample to, before --fit crops or pads them."""
    old = image.shape.width, image.shape.height
    # Each is a numerator and a denominator.
    factors = [(new, own) for new, own in zip(size[:2], old, strict=True) if new]
    if len(factors) == 2 and fit is None:
        return (min(size.width, old[0]), min(size.height, old[1])) if shrink_only else (size.width, size.height)
    if not factors and not size.percent:
        return old
    if len(factors) == 2 and (size.width * old[1] < size.height * old[0]) == (fit in ("cover", "short")):
        factors.reverse()
    above, below = factors[0] if factors else (Fraction(str(size.percent)) / 100).as_integer_ratio()
    if shrink_only and above > below:
        return old
    width, height = (max((2 * own * above + below) // (2 * below), 1) for own in old)
    return width, height


def _with_depth(image: Image, depth: int, method: str, along: str | None, shrink_only: bool) -> Image:
    """Resamples a stack to `depth` frames."""

    def depth_for(count: int) -> int:
        return min(depth, count) if shrink_only else depth

    def work(stack: Image, axis: int) -> Image:
        if depth_for(stack.shape[axis]) > 1 or stack.has_guessed_channels:
            check_has_frames(stack, axis)
        if max(depth, stack.shape[axis]) > limits.RESIZED_SIDE:
            raise UsageError("the depth is past the limit of 2^24 a side; check the size")
        return as_rows(
            stack, axis, lambda rows: _resampled(rows, rows.shape.width, depth_for(rows.shape.height), method)
        )

    def taken(count: int) -> Spaced:
        spacing = count / depth_for(count)
        return Spaced((spacing - 1) / 2, spacing)

    return across_frames(image, along, work, taken)


def _resampled(image: Image, width: int, height: int, method: str) -> Image:
    across, spare_columns = divmod(image.shape.width, width)
    down, spare_rows = divmod(image.shape.height, height)
    if (height, width) == image.shape[Y:]:
        return image
    if method == "area" and not spare_columns and not spare_rows:
        bin_size = fixed(across), fixed(down)
        return pool(image, window=bin_size, stride=bin_size)
    image, factor = (image, 1) if method == "nearest" else with_room(image, GAIN**2)
    resized = image.following(Resample.of(image.node, method, height, width, image.precision, factor))
    return resized.placed(image.shape.width / width, image.shape.height / height)
