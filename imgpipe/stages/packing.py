"""Unpacks and packs the pixel formats of cameras and video, as part of a graph."""

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.nodes import Node
from imgpipe.graph.packing import MATRICES, Packing
from imgpipe.graph.resampling import Resample, Scaling
from imgpipe.graph.types import CHANNEL, FLOAT32, UINT8, UINT16, Array, Range, Shape, X, Y, round_up, white
from imgpipe.stages.image import Image, join
from imgpipe.stages.rounding import to_pixels


def _matrix(packing: Packing) -> tuple[Array, tuple[int, ...]]:
    """The matrix from RGB to YUV, and what is then added."""
    (red, blue), is_full = MATRICES[packing.matrix], packing.has_full_range
    unit = 1 << (packing.format.bits - 8)
    luma = np.array([red, 1 - red - blue, blue])
    rows = np.stack([luma, (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)])
    scales = 1 if is_full else np.array([[219], [224], [224]]) * unit / white(packing.pixel_type)
    return rows * scales, (0 if is_full else 16 * unit, 128 * unit, 128 * unit)


def _real(op: str, *operands: Node | float) -> Node:
    nodes = (each if isinstance(each, Node) else build.scalar(float(each)) for each in operands)
    return build.apply(op, *nodes, dtype=FLOAT32)


def _weighed(planes: list[Node], weights: Array) -> Node:
    first, *later = (
        _real("mul", plane, weight) for plane, weight in zip(planes, weights, strict=True) if abs(weight) > 1e-9
    )
    for term in later:
        first = _real("add", first, term)
    return first


def _spread(node: Node, packing: Packing, down: tuple[int, ...], across: tuple[int, ...], period: int = 1) -> Node:
    """A frame whose pixels take these places, in turn, of each row and of each `period` columns of `node`."""
    if down == across == (0,) and period == 1:
        return node
    scalings = Scaling.repeating(down, 1), Scaling.repeating(across, period)
    shape = node.shape._replace(height=packing.height, width=packing.width)
    return Resample((node,), shape, node.dtype, node.range, scalings, 1)


def unpacked(sheet: Node, packing: Packing) -> Image:
    """Any alpha is its last channel."""
    form = packing.format
    first, *chroma = (
        build.trim(build.trim(sheet, Y, plane.top, plane.top + plane.height), X, plane.left, plane.left + plane.width)
        for plane in packing.planes[: 1 if packing.luma else None]
    )

    def component(letter: str) -> Node:
        group, plane = next(
            each for each in zip((form.group, *form.planes), (first, *chroma), strict=False) if letter in each[0]
        )
        start, step = group.index(letter), len(group) // group.count(letter)
        return build.pick(plane, X, start, packing.width * step if letter == "y" else plane.shape.width, step)

    if "l" in form.group:
        node = _from_bits(first, packing)
    elif packing.channels == 1:
        node = component("y")
    elif not form.is_yuv:
        node = build.join([component(letter) for letter in "rgba"[: packing.channels]], CHANNEL)
    else:
        matrix, offsets = _matrix(packing)
        down, across = ((0,) * count for count in form.chroma)
        planes = [component("y"), *(_spread(component(letter), packing, down, across) for letter in "uv")]
        centred = [_real("sub", plane, offset) for plane, offset in zip(planes, offsets, strict=True)]
        node = build.join([_weighed(centred, row) for row in np.linalg.inv(matrix)], CHANNEL)
    return Image(node, packing.pixel_type, FLOAT32, channels=range(node.shape.channels))


def _from_bits(rows: Node, packing: Packing) -> Node:
    """Floats hold these whole numbers exactly, and shift them faster."""
    count, levels = packing.format.pixels, 1 << packing.format.bits - 8
    high, low = (_spread(rows, packing, (0,), places, count + 1) for places in (tuple(range(count)), (count,) * count))
    shape = Shape(width=packing.width)
    shifts = (float(levels) ** -(np.arange(packing.width) % count)).astype(FLOAT32).reshape(shape)
    shifted = _real("mul", low, build.source(shape, FLOAT32, shifts, Range(0.0, 1.0)))
    above = _real("floor", _real("mul", shifted, 1 / levels))
    values = _real("add", _real("mul", _real("sub", high, above), levels), _real("floor", shifted))
    return build.bounded(build.saturate(values, UINT16), Range(0, 256 * levels - 1))


def packed(image: Image, packing: Packing) -> Node:
    """The sheet to write. Its channels are the items of a group.

    With planes, a row instead has the rows of luma that share chroma, and then U and V, side by side.
    """
    form, colours = packing.format, image._replace(alpha=None)
    height = round_up(packing.height, form.chroma[0])
    width = round_up(packing.width, max(form.pixels, form.chroma[1]))
    widths = 0, width - packing.width, 0, height - packing.height
    colours = colours.moved(lambda node: build.extend(node, widths, "replicate" if form.is_yuv else "constant"))
    if form.is_yuv:
        parts = _yuv(colours, packing)
    else:
        letters = "rgb" if "r" in form.group else "y"
        copies = len(letters) // colours.shape.channels
        pixels = to_pixels(join([colours] * copies, CHANNEL), packing.pixel_type)
        parts = {letter: build.pick(pixels, CHANNEL, n, n + 1) for n, letter in enumerate(letters)}
    if packing.has_alpha:
        parts["a"] = to_pixels(image.alpha, UINT8) if image.alpha else _filled(parts["r"], 255)
    if "l" in form.group:
        return _to_bits(parts["y"], packing)
    if form.planes:
        rows = [build.pick(parts["y"], Y, first, height, form.chroma[0]) for first in range(form.chroma[0])]
        return build.join([*rows, parts["u"], parts["v"]], X)
    items = [
        build.pick(parts[letter], X, form.group[:n].count(letter), parts[letter].shape.width, form.group.count(letter))
        for n, letter in enumerate(form.group)
    ]
    return build.join(items, CHANNEL)


def _filled(like: Node, value: int) -> Node:
    number = build.scalar(value)
    return build.cast(build.apply("max", build.apply("min", like, number), number), like.dtype)


def _yuv(colours: Image, packing: Packing) -> dict[str, Node]:
    (matrix, offsets), (down, across) = _matrix(packing), packing.format.chroma

    def pixels(node: Node, offset: int) -> Node:
        return to_pixels(colours.holding(_real("add", node, offset)), packing.pixel_type)

    values = colours.real(FLOAT32)
    if colours.shape.channels == 1:
        luma = (
            to_pixels(colours, packing.pixel_type)
            if packing.luma
            else pixels(_real("mul", values, matrix[0].sum()), offsets[0])
        )
        sparse = build.pick(build.pick(luma, Y, 0, luma.shape.height, down), X, 0, luma.shape.width, across)
        return {"y": luma} | dict.fromkeys("uv", _filled(sparse, offsets[1]))
    box = np.full((1, 1, down, across), 1 / (down * across))
    means = build.correlate(values, box, FLOAT32, stride=(down, across)) if box.size > 1 else values
    return {
        letter: pixels(_weighed([build.pick(node, CHANNEL, n, n + 1) for n in range(3)], row), offset)
        for letter, node, row, offset in zip("yuv", (values, means, means), matrix, offsets, strict=True)
    }


def _to_bits(pixels: Node, packing: Packing) -> Node:
    count, levels = packing.format.pixels, 1 << packing.format.bits - 8
    each = [build.pick(pixels, X, first, pixels.shape.width, count) for first in range(count)]
    high = [_real("floor", _real("mul", node, 1 / levels)) for node in each]
    low = [_real("sub", node, _real("mul", top, levels)) for node, top in zip(each, high, strict=True)]
    return build.join(
        [build.saturate(node, UINT8) for node in (*high, _weighed(low, levels ** np.arange(count)))], CHANNEL
    )
