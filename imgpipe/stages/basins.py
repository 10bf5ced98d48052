"""Declares the stages that flood an image: from a seed, from its border, from its peaks, or from labels."""

import functools
import math
from typing import Annotated

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.content import Content
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import FLOAT64, INT32, INT64, UINT8, UINT32, type_range
from imgpipe.graph.validity import as_flags, either
from imgpipe.messages.errors import UsageError
from imgpipe.stages.methods import masks
from imgpipe.stages.methods.connected import Rules, labelled
from imgpipe.stages.methods.flooding import mechanism
from imgpipe.stages.methods.flooding.numbering import by_first_pixel
from imgpipe.stages.methods.flooding.terrain import Terrain
from imgpipe.stages.methods.neighbourhood import (
    AlongVolumes,
    Connectivity,
    MaxArea,
    MinArea,
    Neighbourhood,
    area_limits,
)
from imgpipe.stages.objects import distance, is_background
from imgpipe.toolkit import kinds, missing
from imgpipe.toolkit.coordinates import counted_up
from imgpipe.toolkit.declare import Given, Reads, stage
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.stacks import has_volumes

FAMILY = "Objects and measurements"

_UINT64 = np.dtype(np.uint64)


def _opposite(flags: Node) -> Node:
    """Gives 1 for 0, and 0 for 1."""
    return as_flags(build.apply("sub", build.scalar(1), flags))


def _plain(image: Image) -> Image:
    """Gives the image with values that a flood can order: floats, or integers of up to 64 bits."""
    values = image.node.range
    if image.exponent or (image.node.exact and values.high - values.low >= 1 << 64):
        return image.holding(image.real(FLOAT64))
    return image


def _without_nan(image: Image) -> tuple[Image, Node | None]:
    """Splits an image into values without NaN and the flags of NaN, which are None if it can have none.

    Values that were whole numbers before their missing pixels became NaN are whole again.
    """
    return (image, None) if image.node.range.finite else missing.taken_apart(image)


def _checked(given: Image | float, image: Image, flag: str) -> Image:
    """Gives an operand as an image, and refuses one that does not broadcast to the input's shape."""
    operand = image.constant(given)
    if any(own not in (1, full) for own, full in zip(operand.shape, image.shape, strict=True)):
        raise UsageError(f"{flag} is ({operand.shape}), and the input ({image.shape}); each axis must be equal or 1")
    return operand


def _with_number_for_nan(operand: Image, number: float) -> Image:
    """Gives an operand with a number in the place of NaN, which is also how its missing pixels arrive."""
    values, absent = _without_nan(operand)
    return values if absent is None else values.constant(number).where(values.holding(absent), values)


def _everywhere(flags: Node | None, model: Node) -> Node:
    """Gives flags in the shape of the model. None stands for no flag set."""
    none = build.apply("above", missing.is_nan(model), build.scalar(1))
    return as_flags(none if flags is None else build.apply("max", none, flags))


def _reconstructed(image: Image, seed: Image, walls: Node | None, near: Neighbourhood, *, erodes: bool) -> Image:
    """Gives the seed grown under the image until it is stable, or if it `erodes`, shrunk above the image.

    Nothing passes the pixels where `walls` is 1, and the result may have any value there. Neither image may have NaN
    elsewhere.
    """
    seed = _plain(image.chosen(lambda a, b: keys.extreme("max" if erodes else "min", a, b), seed))
    if seed.node.exact:
        values = image.over(seed.denominator)
        model = build.bounded(seed.node, seed.node.range.join(values.range))
    else:
        values, model = build.cast(image.plain(FLOAT64), seed.node.dtype), seed.node
        model = build.bounded(model, model.range.join(values.range))
    terrain = Terrain.of(model, is_upside_down=not erodes)
    flooded = near.run(mechanism.levels, terrain.heights(values, walls), terrain.heights(seed.node, walls))
    return seed.holding(terrain.values(flooded), seed.denominator)


def _given_by_seed(image: Image, given: Given) -> Content | None:
    """Gives `NUMBERS` if the seed holds numbers, or may lie beyond the image's type on the side it grows from."""
    seed, ends = image.constant(given["seed"]), type_range(image.pixel_type)
    fits = seed.range.high <= ends.high if given["erode"] else seed.range.low >= ends.low
    return None if fits and seed.content is not Content.NUMBERS else Content.NUMBERS


@stage(
    "--seed '(erode --window 9)'",
    keeps=Keeps.AS_FILTER | Keeps.UNIT,
    gives=_given_by_seed,
    reads=Reads.WHOLE,
)
def reconstruct(
    image: Image,
    *,
    seed: Annotated[Image, kinds.OPERAND, "What grows: a number, a file or a (branch). Axes of length 1 broadcast."],
    erode: Annotated[bool, "Shrink the seed above the image instead."] = False,
    connectivity: Connectivity = None,
    along: AlongVolumes = None,
) -> Image:
    """Grow a seed under the image until it is stable, as scikit-image's reconstruction does.

    A seed that is above the image is first cut down to it. Nothing grows from or through NaN and missing pixels.
    """
    image, walls = _without_nan(image)
    farthest = image.range.ends[erode] if image.node.exact else math.inf if erode else -math.inf
    seed = _with_number_for_nan(_checked(seed, image, "--seed"), farthest)
    result = _reconstructed(image, seed, walls, Neighbourhood(image, connectivity, along), erodes=erode)
    return result if walls is None else missing.blanked(result, walls)


def _on_border(model: Image, rules: Rules) -> Node:
    """Gives 1 for the pixels at the edge of a plane or volume."""
    flags: Node = build.scalar(0)
    for axis in rules.axes:
        places = counted_up(model, axis).node
        for end in (0, model.shape[axis] - 1):
            flags = build.apply("max", flags, build.apply("equal", places, build.scalar(end)))
    return flags


def _is_two_valued(image: Image) -> bool:
    """Tells whether the image's values are known to be only the two ends of their range."""
    low, high = image.node.range.ends
    return image.is_whole and (high - low == 1 or (image.content is Content.MASK and (low, high) == (0, image.white)))


@stage(keeps=Keeps.AS_CHOICE, reads=Reads.WHOLE)
def fill(
    image: Image,
    *,
    max_area: Annotated[int | None, "Holes with more pixels stay."] = None,
    connectivity: Connectivity = None,
    along: AlongVolumes = None,
) -> Image:
    """Fill holes, which are the basins that do not reach the border, to the level at which they would spill.

    --connectivity is that of the objects round the holes. With 8 or 26 nothing leaks between two corners, and a mask
    gives scipy.ndimage.binary_fill_holes. NaN and missing pixels lie outside, so a basin that touches one is no hole.
    """
    image, outside = _without_nan(image)
    image, areas = _plain(image), area_limits(None, max_area)
    terrain = Terrain.of(image.node)
    heights = terrain.heights(image.node)
    if outside is not None:
        heights = terrain.dried(keys.where(outside, build.scalar(int(type_range(terrain.dtype).low)), heights))

    def filled(ground: Node, *drains: Node, rules: Rules) -> Node:
        rules = rules._replace(diagonal=not rules.diagonal)
        if outside is None and _is_two_valued(image):
            flooded = mechanism.filled_mask(ground, rules)
        else:
            is_open = functools.reduce(either, drains, _on_border(image.holding(ground), rules))
            starts = terrain.dried(ground, _opposite(is_open))
            flooded = mechanism.levels(ground, starts, rules, is_from_border=not drains)
        if areas is None:
            return flooded
        holes = labelled(as_flags(build.apply("above", flooded, ground)), rules._replace(areas=areas))
        return keys.where(build.apply("above", holes, build.scalar(0)), flooded, ground)

    drains = [] if outside is None else [_everywhere(outside, heights)]
    flooded = Neighbourhood(image, connectivity, along).run(filled, heights, *drains)
    result = image.holding(terrain.values(flooded), image.denominator)
    return result if outside is None else missing.blanked(result, outside)


def _peaks(image: Image, height: float, near: Neighbourhood) -> Node:
    """Gives 1 on the plateaus with no higher neighbour, once peaks are cut by `height`. The image's holes are walls."""
    if not 0 <= height < math.inf:
        raise UsageError("--height takes a finite number that is not negative")
    walls = masks.holes_of(image)
    cut = _reconstructed(image, image - height, walls, near, erodes=False) if height else _plain(image)
    terrain = Terrain.of(cut.node, is_upside_down=True, stays_below_dry=True)
    ground = terrain.dried(terrain.below_dry(terrain.heights(cut.node)), walls)
    # Upside down, a flood from one above each pixel sinks to the ground wherever a path leads down.
    flooded = near.run(mechanism.levels, ground, terrain.dried(build.apply("add", ground, build.scalar(1))))
    return as_flags(build.apply("above", flooded, ground))


@stage("--height 20", keeps=Keeps.AS_FILTER, gives=Content.MASK, alpha="drop", reads=Reads.OWN)
def maxima(
    image: Image,
    *,
    height: Annotated[float, "Peaks that rise no more than this above the way to a higher one do not count."] = 0,
    connectivity: Connectivity = None,
    along: AlongVolumes = None,
) -> Image:
    """Mark the plateaus that have no higher neighbour with 255, as uint8.

    With --height H they are those of the reconstruction of v - H under v. NaN and missing pixels are no neighbours.
    """
    flags = _peaks(image, height, Neighbourhood(image, connectivity, along))
    marks = build.saturate(build.apply("mul", flags, build.scalar(255)), UINT8)
    return missing.marked(image.holding(marks).typed(UINT8)._replace(alpha=None), missing.flags_of(image))


def _basins(values: Node, seeds: Node, walls: Node | None, near: Neighbourhood, *, from_the_top: bool = False) -> Node:
    """Gives each pixel the label of the seed whose flood reaches it first. Seeds in a wall do not count."""
    terrain = Terrain.of(values, is_upside_down=from_the_top, stays_below_dry=True)
    ground = terrain.dried(terrain.below_dry(terrain.heights(values)), walls)
    types = (each for each in (UINT32, INT32, INT64) if type_range(each).holds(seeds.range))
    seeds = keys.where(build.apply("equal", ground, terrain.dry), build.scalar(0), seeds)
    seeds = build.saturate(seeds, next(types, _UINT64))

    def flood(ground: Node, seeds: Node, rules: Rules) -> Node:
        starts = terrain.dried(ground, build.apply("equal", seeds, build.scalar(0)))
        return mechanism.basins(mechanism.levels(ground, starts, rules), seeds, rules)

    return near.run(flood, ground, seeds)


@stage(
    "--seeds '(mul --with -1 | maxima --height 10)'",
    keeps=Keeps.AS_FILTER,
    gives=Content.CLASSES,
    alpha="drop",
    reads=Reads.OWN,
)
def watershed(
    image: Image,
    *,
    seeds: Annotated[
        Image, kinds.OPERAND, "The labels to flood from, with 0 elsewhere. A mask, as maxima gives, is labelled first."
    ],
    mask: Annotated[Image | None, kinds.OPERAND, "Only the pixels at which this is not 0 are flooded."] = None,
    connectivity: Connectivity = None,
    along: AlongVolumes = None,
) -> Image:
    """Flood the image from the seeds, lowest first, and give each pixel the label that reaches it.

    Pixels that no seed can reach are 0. So are NaN, missing pixels and those outside --mask, even under a seed.
    """
    seeds = _with_number_for_nan(_checked(seeds, image, "--seeds"), 0)
    near, walls = Neighbourhood(image, connectivity, along), masks.holes_of(image)
    if mask is not None:
        outside = is_background(_checked(mask, image, "--mask"))
        walls = outside if walls is None else either(walls, outside)
    are_whole = seeds.is_whole and any(type_range(each).holds(seeds.node.range) for each in (INT64, _UINT64))
    if not are_whole and seeds.content is not Content.MASK:
        raise UsageError("--seeds takes an integer type; end their branch with label, or with clamp --to uint32")
    numbers = masks.as_labels(seeds, near) if masks.may_be_mask(seeds) else seeds.node
    labels = _basins(_plain(image).node, numbers, walls, near)
    is_wide = numbers is seeds.node or seeds.pixel_type.itemsize >= UINT32.itemsize
    keeps_type = is_wide and seeds.pixel_type.kind in "iu" and seeds.can_hold(labels.range)
    result = image.holding(labels).typed(seeds.pixel_type if keeps_type else labels.dtype)
    return missing.marked(result._replace(alpha=None, objects_span=near.span), missing.flags_of(image))


def _proportions(spacing: tuple[float, ...] | None, near: Neighbourhood) -> tuple[float, ...] | None:
    """Gives the `spacing` to pass to `distance`, in pixels of X, or None to have it take the file's."""
    axes = 3 if near.is_deep else 2
    if spacing is None:
        return None if near.is_deep and (near.along or has_volumes(near.image)) else (1,) * axes
    sizes = spacing * axes if len(spacing) == 1 else spacing
    if len(sizes) != axes or min(sizes) <= 0:
        raise UsageError(f"--spacing takes {'x,y,z' if near.is_deep else 'x,y'} here, each above 0")
    return tuple(kinds.number(size / sizes[0]) for size in sizes)


@stage("--min-area 20", keeps=Keeps.AS_FILTER, gives=Content.CLASSES, alpha="drop", reads=Reads.NONZERO)
def separate(
    image: Image,
    *,
    height: Annotated[float, "Objects part where a neck's radius is over so many pixels less than theirs."] = 1,
    min_area: MinArea = None,
    max_area: MaxArea = None,
    spacing: Annotated[
        tuple[float, ...] | None,
        kinds.NUMBERS,
        "A pixel's proportions: x,y, or x,y,z for 3-D. Default: 1,1, or with a Z axis the file's.",
    ] = None,
    connectivity: Connectivity = None,
    along: AlongVolumes = None,
) -> Image:
    """Label a mask's objects as uint32, and part those that touch.

    It is the watershed of minus the mask's distance, from the maxima of that distance. Every object keeps at least
    one label, and numbers go by first pixel. NaN and missing pixels are background.
    """
    if connectivity is None and len(spacing or ()) == 3:
        connectivity = "26"
    near, areas = Neighbourhood(image, connectivity, along), area_limits(min_area, max_area)
    background = is_background(image)
    depths = distance(image._replace(alpha=None), spacing=_proportions(spacing, near), along=along)
    tops = _peaks(missing.marked(depths, background), height, near)
    labels = _basins(depths.node, near.run(labelled, tops), background, near, from_the_top=True)
    numbers = near.run(lambda node, rules: by_first_pixel(node, rules._replace(areas=areas)), labels)
    return image.holding(numbers).typed(UINT32)._replace(alpha=None, objects_span=near.span)
