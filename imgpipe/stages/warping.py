"""Declares the stages that move pixels by any amount: rotations, matrices, maps and lenses."""

import math
from collections.abc import Callable
from typing import Annotated

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.nodes import Node
from imgpipe.graph.placement import Spaced
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import CHANNEL, FLOAT32, FLOAT64, FRAME, Array, X, Y
from imgpipe.messages.errors import UsageError, counted
from imgpipe.stages.geometry import flip, transpose
from imgpipe.stages.methods import frame_moves
from imgpipe.stages.smoothing import gaussian
from imgpipe.toolkit import axes, kinds, missing, skipping
from imgpipe.toolkit.declare import Effective, Given, Reads, stage
from imgpipe.toolkit.filtering import correlate
from imgpipe.toolkit.image import Image, join
from imgpipe.toolkit.kinds import Fills
from imgpipe.toolkit.sampling import Method, Outside, OutsideFill, Places, Sampling, sampled
from imgpipe.toolkit.stacks import Along, across_frames, as_rows, check_has_frames, depth_name

FAMILY = "Geometry"

_AS_SAMPLES = Keeps.AS_CHOICE | Keeps.MIXTURES
# Rounding may leave a canvas this much past a whole number of pixels, which is not worth another.
_SLACK = 1e-6
# A warp whose pixels lie further apart than this in its input would alias, so that is smoothed first.
_WIDEST_STEP = 2 + _SLACK
# A matrix counts as singular if it squeezes one direction this many times more than another.
_FLATTEST = 1e15
# Within this, the products of a matrix's numbers and those of its inverse stay finite.
_MOST_SCALED = 1e60


def _kept(given: Given) -> Keeps:
    return _AS_SAMPLES if given["method"] == "nearest" else _AS_SAMPLES & ~Keeps.VALUES


def _is_quarter_turn(given: Given) -> bool:
    return bool(given["angle"] % 90 == 0 and not (given["keep_size"] and given["angle"] % 180))


@stage(
    "7",
    alpha="premultiply",
    copies_bits=_is_quarter_turn,
    averages=lambda given: (given["method"] != "nearest" and not _is_quarter_turn(given)) or None,
    keeps=lambda given: Keeps.AS_COPY if _is_quarter_turn(given) else _kept(given),
    reads=Reads.OWN,
)
def rotate(
    image: Image,
    angle: Annotated[float, kinds.ANGLE, "Degrees, clockwise."],
    *,
    keep_size: Annotated[bool, "Cut off the corners, rather than grow the canvas to hold them."] = False,
    method: Method = "cubic",
    border: Outside = "constant",
    value: OutsideFill = None,
) -> Image:
    """Turn the image about its centre. Quarter turns copy its pixels."""
    quarters, rest = divmod(angle % 360, 90)
    if not rest and not (keep_size and quarters % 2):
        turned = transpose(image) if quarters % 2 else image
        return (
            turned if quarters == 0 else flip(turned, axis="x" if quarters == 1 else "both" if quarters == 2 else "y")
        )
    cosine, sine = math.cos(math.radians(rest)), math.sin(math.radians(rest))
    linear = np.array([[cosine, sine], [-sine, cosine]]) @ np.linalg.matrix_power([[0, 1], [-1, 0]], int(quarters))
    old = np.array([image.shape.width, image.shape.height])
    new = old if keep_size else np.ceil(np.abs(linear) @ old - _SLACK).astype(int)
    matrix = np.eye(3)
    matrix[:2] = np.c_[linear, (old - 1) / 2 - linear @ (new - 1) / 2]
    return _in_plane(image, matrix, tuple(new.tolist()), Sampling(method, border, value))


def _moves_whole_pixels(matrix: Array) -> bool:
    """Tells whether a matrix takes each pixel's centre to another's, and shrinks too little to need smoothing."""
    is_whole = (matrix == np.rint(matrix)).all() and not matrix[-1, :-1].any() and abs(matrix[-1, -1]) == 1
    return bool(is_whole and not _shrinks_much(matrix[:-1, :-1]))


def _shrinks_much(slopes: Array) -> bool:
    """Tells whether neighbours in the result come from so far apart in the input that they would alias."""
    return bool(np.linalg.norm(slopes, axis=0).max() > _WIDEST_STEP)


def _copies(given: Given) -> bool:
    """Tells whether `warp` only copies pixels, and so makes no new values."""
    return given["method"] == "nearest" or (given["matrix"] is not None and _moves_whole_pixels(_backward(given)))


def _kept_by_warp(given: Given) -> Keeps:
    kept = _AS_SAMPLES if _copies(given) else _AS_SAMPLES & ~Keeps.VALUES
    if given["table"] is not None:  # it does not say where its reference lay
        return kept & ~Keeps.ORIGIN
    if given["matrix"] is None or _backward(given)[-1, :-1].any():
        return kept & ~Keeps.PLACES
    return kept & ~Keeps.ORIGIN if len(_backward(given)) == 4 else kept


def _backward(given: Given) -> Array:
    """Checks --matrix, and gives the square matrix that takes the result's pixels to the input's."""
    matrix = np.array(given["matrix"], float, ndmin=2)
    if len(matrix) == 1 and matrix.size in (6, 9, 12):
        matrix = matrix.reshape(2 if matrix.size == 6 else 3, -1)
    if matrix.shape not in ((2, 3), (3, 3), (3, 4)):
        raise UsageError(f"--matrix has the shape {matrix.shape}; give 2x3, 3x3 or 3x4 numbers, like '1,0,5;0,1,0'")
    square = np.eye(matrix.shape[1])
    square[: len(matrix)] = matrix
    is_affine = not square[-1, :-1].any()
    with np.errstate(all="ignore"):
        square = square / square[-1, -1] if is_affine else square / np.abs(square).max()
        sizes = np.linalg.svd(np.nan_to_num(square[:-1, :-1] if is_affine else square), compute_uv=False)
    if not np.isfinite(square).all() or not sizes[-1] > sizes[0] / _FLATTEST:
        raise UsageError("--matrix is singular: it takes the image to a line or a point; check its numbers")
    if not (sizes[-1] >= 1 / _MOST_SCALED and np.abs(square).max() <= _MOST_SCALED):
        raise UsageError("--matrix scales or moves the image past the limit of 1e60; check its numbers")
    backward = square if given["inverse"] else np.linalg.inv(square)
    if is_affine:
        backward[-1] = square[-1]
    return backward


_FOR_MATRICES = Effective(lambda given: given["matrix"] is not None, "without --matrix")


@stage(
    "--matrix '1,0.3,-6;0,1,0'",
    alpha="premultiply",
    averages=lambda given: not _copies(given) or None,
    keeps=_kept_by_warp,
    reads=Reads.OWN,
)
def warp(
    image: Image,
    matrix: Annotated[
        Array | None, kinds.MATRIX, "2x3 or 3x3, from the input's x, y and 1 to the result's; or 3x4, with z."
    ] = None,
    *,
    inverse: Annotated[bool, _FOR_MATRICES, "The matrix goes from the result to the input."] = False,
    map_: Annotated[
        Image | None, kinds.MAP, "Instead, an operand whose channels are the input's x, y and any z for each pixel."
    ] = None,
    table: Annotated[
        Array | None, kinds.TABLE, "Instead, a table from align --shifts, with a move for each frame or volume."
    ] = None,
    out_size: Annotated[tuple[int, ...] | None, kinds.DEEP_SQUARE, "Default: the input's, or the map's."] = None,
    method: Method = "cubic",
    along: Along = None,
    border: Outside = "constant",
    value: OutsideFill = None,
) -> Image:
    """Move pixels by a matrix, a map or align's table, in a plane or a volume.

    Pixel centres are whole numbers, as in OpenCV. A place that is NaN, or beyond a perspective's horizon, is outside.
    A matrix that shrinks by more than half smooths first, unless the method is nearest.
    """
    if sum(each is not None for each in (matrix, map_, table)) != 1:
        raise UsageError("needs either --matrix or --map or --table")
    sampling = Sampling(method, border, value)
    if table is not None:
        if out_size:
            raise UsageError("--table keeps the size; leave out --out-size, and pad or crop afterwards")
        return frame_moves.by_table(image, table, sampling, along)
    if matrix is None:
        if not isinstance(map_, Image):
            raise UsageError("--map takes a file or a branch, as in --map \"(expr '(x + y / 4, y)')\"")
        return _by_map(image, axes.c_as_channels(map_), out_size, sampling, along)
    backward = _backward({"matrix": matrix, "inverse": inverse})
    if len(backward) == 4:
        return _in_volume(image, backward, out_size, sampling, along)
    if out_size and len(out_size) == 3:
        raise UsageError("--out-size has a depth, which only a 3x4 matrix can change")
    sizes = out_size or (image.shape.width, image.shape.height)
    # A perspective is the same with either sign. That of the middle says which side of the horizon is seen.
    middle = [*(np.array(sizes if inverse else (image.shape.width, image.shape.height)) - 1) / 2, 1]
    scale = (backward if inverse else np.linalg.inv(backward))[2] @ middle
    return _in_plane(image, backward if scale >= 0 else -backward, sizes, sampling)


def _suited(matrix: Array, sampling: Sampling) -> Sampling:
    """Gives the sampling, with the method nearest if the matrix only moves whole pixels."""
    return sampling._replace(method="nearest") if _moves_whole_pixels(matrix) else sampling


def _smoothed(image: Image, matrix: Array, middle: Array, sampling: Sampling, along: tuple[int, ...]) -> Image:
    """Takes out the detail that a warp would alias, by how much that shrinks at the `middle` of its result."""
    place = matrix @ [*middle, 1]
    if sampling.method == "nearest" or place[-1] <= 0:
        return image
    slopes = (matrix[:-1, :-1] - np.outer(place[:-1] / place[-1], matrix[-1, :-1])) / place[-1]
    if not _shrinks_much(slopes):
        return image
    steps = np.minimum(np.linalg.norm(slopes, axis=1), [image.shape[axis] for axis in along]).tolist()
    border = "wrap" if sampling.border == "wrap" else "symmetric"

    def blurred(pixels: Image, fill: object = 0) -> Image:
        for axis, step in zip(along, steps, strict=True):
            if step > 1 + _SLACK:
                # A pixel is taken to have a sigma of half its width, before and after.
                pixels = _along(pixels, axis, gaussian(math.sqrt(step * step - 1) / 2, None), border)
        return pixels

    colours, flags = image._replace(alpha=None), missing.flags_of(image)
    if flags is None:
        colours = blurred(colours)
    else:
        colours = missing.marked(missing.taken_apart(skipping.weighed(blurred, missing.with_nan(colours)))[0], flags)
    return colours._replace(alpha=image.alpha and blurred(image.alpha))


def _along(image: Image, axis: int, taps: Array, border: str) -> Image:
    """Correlates the image with a line of taps along one axis."""
    if axis in (X, Y):
        return correlate(image, taps[None, :] if axis == X else taps[:, None], border=border)
    return as_rows(image, axis, lambda rows: _along(rows, Y, taps, border))


def _in_plane(image: Image, matrix: Array, sizes: tuple[int, ...], sampling: Sampling) -> Image:
    """Warps each frame to a width and height, by a 3x3 matrix from the result's pixels to the input's."""
    deep = np.eye(4)
    deep[np.ix_((0, 1, 3), (0, 1, 3))] = matrix
    smooth = _smoothed(image, matrix, (np.array(sizes) - 1) / 2, sampling, (X, Y))
    result = sampled(smooth, Places(sizes, deep), _suited(matrix, sampling))
    if matrix[2, :2].any():
        return result
    # A placement counts from a pixel's corner.
    affine = np.c_[matrix[:2, :2], matrix[:2, 2] + 0.5 - matrix[:2, :2].sum(1) / 2]
    return result._replace(placement=image.placement.then(*affine.ravel().tolist()))


def _in_volume(
    image: Image, matrix: Array, size: tuple[int, ...] | None, sampling: Sampling, along: str | None
) -> Image:
    """Warps each volume by a 4x4 matrix from the result's voxels to the input's."""

    def work(stack: Image, axis: int, own: Sampling) -> Image:
        check_has_frames(stack, axis)
        sizes = (*(size or (stack.shape.width, stack.shape.height)), stack.shape[axis])[:3]
        smooth = _smoothed(stack, matrix, np.zeros(3), own, (X, Y, axis))
        return sampled(smooth, Places(sizes, matrix), _suited(matrix, own), axis)

    result = _across_frames(image, along, sampling, work)
    return result._replace(placement=image.placement.reslicing(depth_name(image, along), matrix[:3, :3]))


def _across_frames(
    image: Image, along: str | None, sampling: Sampling, work: Callable[[Image, int, Sampling], Image]
) -> Image:
    """Calls work(stack, axis of its depth, sampling) on the volumes, by channel if each has its own fill."""

    def one(own: Image, fill: Fills | None) -> Image:
        return across_frames(
            own, along, lambda stack, axis: work(stack, axis, sampling._replace(fill=fill)), lambda count: Spaced(0, 1)
        )

    fill = sampling.fill
    if not isinstance(fill, tuple):
        return one(image, fill)
    return join(
        [one(image.pick(CHANNEL, at, at + 1), (fill[at], fill[-1])) for at in range(image.shape.channels)], CHANNEL
    )


def _as_places(map_: Image) -> Node:
    """Gives a map's values as float32, or as float64 if they are exact and float32 might round them."""
    return map_.real(FLOAT64 if map_.node.exact and not (map_.is_whole and map_.range.peak <= 1 << 24) else FLOAT32)


def _by_map(image: Image, map_: Image, size: tuple[int, ...] | None, sampling: Sampling, along: str | None) -> Image:
    """Warps by a map, whose channels have the input's x, y and any z for each pixel of the result."""
    count, sizes = map_.shape.channels, (map_.shape.width, map_.shape.height, map_.shape.frames)
    if count not in (2, 3) or map_.shape.results > 1:
        raise UsageError(f"the map has {counted(count, 'channel')}; it needs x and y, and for a volume z")
    if size and size != sizes[: len(size)]:
        raise UsageError(f"--out-size differs from the map's size, {map_.shape}; leave it out, or resize the map")
    if count == 2:
        pairs = [axes.matched(image, map_.pick(CHANNEL, at, at + 1)) for at in (0, 1)]
        image, places = pairs[0][0], _as_places(join([own for _, own in pairs], CHANNEL))
        if places.shape.frames != image.shape.frames and 1 not in (places.shape.frames, image.shape.frames):
            raise UsageError(
                f"the map has {places.shape.frames} frames, and the image {image.shape.frames}; give as many, or one"
            )
        return sampled(image, Places(sizes[:2], map=places), sampling)
    if len([size for _, size in map_.frame_axes if size > 1]) > 1:
        raise UsageError("a map with z has to be one volume; select one along its other axes")

    def work(stack: Image, axis: int, own: Sampling) -> Image:
        check_has_frames(stack, axis)
        places = _as_places(map_)
        return sampled(
            stack, Places(sizes, map=places if axis == FRAME else build.swap(places, FRAME, axis)), own, axis
        )

    return _across_frames(image, along, sampling, work)


@stage(
    "--camera 300,300,195,195 --distortion 0.3,0,0,0",
    alpha="premultiply",
    averages=lambda given: given["method"] != "nearest" or None,
    keeps=lambda given: _kept(given) & ~Keeps.PLACES,
    reads=Reads.OWN,
)
def undistort(
    image: Image,
    *,
    camera: Annotated[tuple[float, ...], kinds.NUMBERS, "fx,fy,cx,cy: the focal lengths and the centre, in pixels."],
    distortion: Annotated[tuple[float, ...], kinds.NUMBERS, "k1,k2,p1,p2 and perhaps k3."],
    method: Method = "cubic",
    border: Outside = "constant",
    value: OutsideFill = None,
) -> Image:
    """Undo a lens's distortion, by OpenCV's model. The camera stays the same."""
    if len(camera) != 4 or not (camera[0] and camera[1]):
        raise UsageError("--camera needs four numbers, fx,fy,cx,cy, of which the focal lengths are not 0")
    if len(distortion) not in (4, 5):
        raise UsageError(f"--distortion has {counted(len(distortion), 'number')}; give k1,k2,p1,p2 and perhaps k3")
    places = Places((image.shape.width, image.shape.height), lens=(*camera, *distortion, 0)[:9])
    return sampled(image, places, Sampling(method, border, value))
