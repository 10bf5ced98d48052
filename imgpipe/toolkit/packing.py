"""Unpacks and packs the pixel formats of cameras and video, as part of a graph.

A *sheet* is a frame's bytes as they are stored, in rows. A *group* is the few pixels whose items repeat along a row,
such as YUYV. `graph/packing.py` describes the formats.
"""

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.nodes import Node
from imgpipe.graph.packing import MATRICES, Field, Packing
from imgpipe.graph.provenance import Keeps, Provenance
from imgpipe.graph.resampling import Resample, Scaling
from imgpipe.graph.types import CHANNEL, FLOAT32, UINT8, UINT16, Array, Range, Shape, X, Y, round_up, stored, white
from imgpipe.toolkit.image import Image, join
from imgpipe.toolkit.operations import float_op
from imgpipe.toolkit.rounding import to_pixels


def _matrix(packing: Packing) -> tuple[Array, tuple[int, ...]]:
    """Gives the matrix from RGB to YUV, and the offsets that are then added."""
    (red, blue), is_full = MATRICES[packing.matrix], packing.has_full_range
    unit = 1 << (packing.format.bits - 8)
    luma = np.array([red, 1 - red - blue, blue])
    rows = np.stack([luma, (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)])
    scales = 1 if is_full else np.array([[219], [224], [224]]) * unit / white(packing.pixel_type)
    return rows * scales, (0 if is_full else 16 * unit, 128 * unit, 128 * unit)


def _weighed(planes: list[Node], weights: Array) -> Node:
    """Gives the weighted sum of some planes, in float32."""
    first, *later = (
        float_op("mul", plane, weight) for plane, weight in zip(planes, weights, strict=True) if abs(weight) > 1e-9
    )
    for term in later:
        first = float_op("add", first, term)
    return first


def _spread(node: Node, packing: Packing, down: tuple[int, ...], across: tuple[int, ...], period: int = 1) -> Node:
    """Gives a frame whose pixels take these places, in turn, of each row and of each `period` columns of `node`."""
    if down == across == (0,) and period == 1:
        return node
    scalings = Scaling.repeating(down, 1), Scaling.repeating(across, period)
    shape = node.shape._replace(height=packing.height, width=packing.width)
    return Resample((node,), shape, node.dtype, node.range, scalings, factor=1)


def components(sheet: Node, packing: Packing, letters: str) -> list[Node]:
    """Takes the components that these letters name, such as "yuv", out of a sheet. Each has its own size."""
    form = packing.format
    planes = _planes(sheet, packing)

    def component(letter: str) -> Node:
        group, plane = next(each for each in zip((form.group, *form.planes), planes, strict=False) if letter in each[0])
        start, step = group.index(letter), len(group) // group.count(letter)
        items = build.pick(plane, X, start, packing.width * step if letter == "y" else plane.shape.width, step)
        if not form.spare_bits:
            return items
        return build.saturate(build.apply("floor_div", items, build.scalar(1 << form.spare_bits)), UINT16)

    return list(map(component, letters))


def _planes(sheet: Node, packing: Packing) -> list[Node]:
    return [
        build.trim(build.trim(sheet, Y, plane.top, plane.top + plane.height), X, plane.left, plane.left + plane.width)
        for plane in packing.planes[: 1 if packing.luma else None]
    ]


def as_rgb(planes: list[Node], packing: Packing) -> Node:
    """Converts Y, U and V, each at its own size, to RGB in float32."""
    (luma, *chroma), (matrix, offsets) = planes, _matrix(packing)
    full = [luma, *(at_every_pixel(plane, packing) for plane in chroma)]
    centred = [float_op("sub", plane, offset) for plane, offset in zip(full, offsets, strict=True)]
    return build.join([_weighed(centred, row) for row in np.linalg.inv(matrix)], CHANNEL)


def needs_siting(read: Packing, written: Packing | None, provenance: Provenance) -> bool:
    """Tells whether chroma would end up misplaced if it were repeated on the way in and averaged on the way out."""
    if read.siting is None or (written and written.apart):
        return False
    new = written.siting if written and written.format.is_yuv and written.siting else read.siting
    if Keeps.PLACES not in provenance.kept:
        return any(read.siting) or any(new)
    return not np.allclose(provenance.placement.matrix[:2, :2] @ new.offset, read.siting.offset)


def at_every_pixel(chroma: Node, packing: Packing) -> Node:
    """Repeats U or V to the size of Y. If samples lie on the first pixel of each pair, the second is between two."""
    rows, columns = packing.format.chroma
    if packing.has_chroma_by_fields:
        repeated = _spread_by_fields(chroma, packing)
    else:
        repeated = _spread(chroma, packing, (0,) * rows, (0,) * columns)
    if not any(packing.heeded_siting):
        return repeated
    down, across = map(int, packing.heeded_siting)
    taps = np.full((1, 1, 1 + down, 1 + across), 0.5 ** (down + across))
    return build.correlate(build.extend(build.cast(repeated, FLOAT32), (0, across, 0, down)), taps, FLOAT32)


def _spread_by_fields(chroma: Node, packing: Packing) -> Node:
    """Repeats interlaced 4:2:0 chroma to the size of Y. Its even rows go to even rows, and its odd ones to odd."""
    paired = _with_rows_in_pairs(chroma)
    even, odd = (
        _spread(build.pick(paired, Y, first, paired.shape.height, 2), packing, (0,) * 4, (0, 0)) for first in (0, 1)
    )
    shape = Shape(height=packing.height)
    is_odd = build.source(shape, UINT8, (np.arange(packing.height) % 2).astype(UINT8).reshape(shape), Range(0, 1))
    return build.apply("where", is_odd, odd, even)


def _with_rows_in_pairs(node: Node) -> Node:
    """Makes an odd height even, by repeating the last row of the field that is short of one."""
    return build.extend(node, (0, 0, 0, node.shape.height % 2), "reflect")


def _means_by_fields(values: Node) -> Node:
    """Halves an even height within each field: of every four rows, it takes the mean of the even and of the odd."""
    whole = build.extend(values, (0, 0, 0, values.shape.height % 4), "reflect")
    shape, across = values.shape._replace(height=values.shape.height // 2), Scaling.repeating((0,), 1)
    upper, lower = (
        Resample((whole,), shape, whole.dtype, whole.range, (Scaling.repeating(rows, 4), across), factor=1)
        for rows in ((0, 1), (2, 3))
    )
    return float_op("mul", float_op("add", upper, lower), 0.5)


def chroma_means(values: Node, packing: Packing) -> Node:
    """Gives the mean of the pixels round each sample of chroma."""
    stride, siting = packing.format.chroma, packing.heeded_siting
    if stride == (1, 1):
        return values
    if packing.has_chroma_by_fields:
        values, stride = _means_by_fields(values), (1, stride[1])
    down, across = (
        [0.25, 0.5, 0.25] if is_on_first else [1 / count] * count
        for count, is_on_first in zip(stride, siting, strict=True)
    )
    widened = build.extend(values, (int(siting.across), 0, int(siting.down), 0))
    return build.correlate(widened, np.outer(down, across)[None, None], FLOAT32, stride=stride)


def unpacked(sheet: Node, packing: Packing) -> Image:
    """Gives the pixels that a sheet holds, as grey or RGB. Any alpha is the last channel."""
    if packing.format.fields:
        rows, letters = _planes(sheet, packing)[0], packing.format.letters
        node = build.join([_from_fields(rows, packing, letter) for letter in letters], CHANNEL)
    elif packing.channels == 1:
        (node,) = components(sheet, packing, "y")
    elif not packing.format.is_yuv:
        node = build.join(components(sheet, packing, "rgba"[: packing.channels]), CHANNEL)
    else:
        node = as_rgb(components(sheet, packing, "yuv"), packing)
    return Image(node, packing.pixel_type, FLOAT32, channels=range(node.shape.channels))


def _shifted_down(values: Node, bits: int) -> Node:
    """Drops low bits. Floats hold the whole numbers of a field exactly, and shift them faster than integers."""
    return float_op("floor", float_op("mul", values, 2.0**-bits)) if bits else values


def _low_bits(values: Node, bits: int) -> Node:
    return float_op("sub", values, float_op("mul", _shifted_down(values, bits), 1 << bits))


def _field(rows: Node, packing: Packing, field: Field) -> Node:
    """Gives one field of each pixel. It lies in one byte, or in two."""
    firsts, lasts = (tuple((start + bit) // 8 for start in field.starts) for bit in (0, field.bits - 1))
    shifts = np.array(field.starts) % 8
    values = _spread(rows, packing, (0,), firsts, len(packing.format.group))
    if lasts != firsts:
        later = _spread(rows, packing, (0,), lasts, len(packing.format.group))
        values = float_op("add", values, float_op("mul", later, 256))
    if len(shifts) == 1:
        values = _shifted_down(values, int(shifts[0]))
    elif shifts.any():
        shape = Shape(width=packing.width)
        factors = (0.5**shifts)[np.arange(packing.width) % len(shifts)].astype(FLOAT32).reshape(shape)
        values = float_op("floor", float_op("mul", values, build.source(shape, FLOAT32, factors, Range(0.0, 1.0))))
    is_on_top = (shifts + field.bits == (8 if lasts == firsts else 16)).all()
    return values if is_on_top else _low_bits(values, field.bits)


def _from_fields(rows: Node, packing: Packing, letter: str) -> Node:
    """Joins a component's fields. If they have fewer bits than its type, the high ones repeat, so white is white."""
    first, *later = (each for each in packing.format.fields if each.letter == letter)
    values, bits = _field(rows, packing, first), first.bits
    for field in later:
        values = float_op("add", float_op("mul", values, 1 << field.bits), _field(rows, packing, field))
        bits += field.bits
    if lacking := packing.format.bits - bits:
        values = float_op("floor", float_op("mul", values, 2**lacking + 2.0 ** (lacking - bits)))
    return build.bounded(build.saturate(values, stored(packing.pixel_type)), Range(0, (1 << packing.format.bits) - 1))


def packed(image: Image, packing: Packing) -> Node:
    """Packs an image into the sheet to write, whose channels are the items of a group.

    With planes, a row instead has the rows of luma that share chroma, and then U and V, side by side.
    """
    form, colours = packing.format, image._replace(alpha=None)
    if packing.maximum:
        colours = colours * int(white(packing.pixel_type)) / packing.maximum
    colours = colours.moved(lambda node: in_whole_groups(node, packing))
    if form.is_yuv:
        by_letter = _yuv(colours, packing)
    else:
        letters = "rgb" if form.is_rgb else "y"
        copies = len(letters) // colours.shape.channels
        pixels = to_pixels(join([colours] * copies, CHANNEL), packing.pixel_type)
        by_letter = {letter: build.pick(pixels, CHANNEL, n, n + 1) for n, letter in enumerate(letters)}
    if packing.has_alpha:
        by_letter["a"] = to_pixels(image.alpha, UINT8) if image.alpha else filled(by_letter["r"], 255)
    return _sheet(by_letter, packing)


def packed_planes(planes: list[Image], packing: Packing) -> Node:
    """Packs Y, U and V, each at its own size, into a sheet as `packed` does."""
    luma, blue, red = (to_pixels(plane, packing.pixel_type) for plane in planes)
    return _sheet({"y": in_whole_groups(luma, packing), "u": blue, "v": red}, packing)


def in_whole_groups(node: Node, packing: Packing) -> Node:
    """Pads a frame on the right and below, so that its last group and last sample of chroma have all their pixels."""
    form = packing.format
    height, width = round_up(packing.height, form.chroma[0]), round_up(packing.width, max(form.pixels, form.chroma[1]))
    node = _with_rows_in_pairs(node) if packing.has_chroma_by_fields else node
    widths = 0, width - packing.width, 0, height - node.shape.height
    return build.extend(node, widths, "replicate" if form.is_yuv else "constant")


def _sheet(by_letter: dict[str, Node], packing: Packing) -> Node:
    """Lays out components as a sheet. `by_letter` has the pixels of each."""
    form = packing.format
    if form.spare_bits:
        factor = build.scalar(1 << form.spare_bits)
        by_letter = {
            letter: build.saturate(build.apply("mul", node, factor), UINT16) for letter, node in by_letter.items()
        }
    if form.fields:
        return _to_fields(by_letter, packing)
    if form.planes:
        height = by_letter["y"].shape.height
        rows = [build.pick(by_letter["y"], Y, first, height, form.chroma[0]) for first in range(form.chroma[0])]
        return build.join([*rows, by_letter["u"], by_letter["v"]], X)
    items = [
        build.pick(
            by_letter[letter], X, form.group[:n].count(letter), by_letter[letter].shape.width, form.group.count(letter)
        )
        for n, letter in enumerate(form.group)
    ]
    return build.join(items, CHANNEL)


def filled(like: Node, value: int) -> Node:
    """Gives one value, in the shape and type of a node."""
    number = build.scalar(value)
    return build.cast(build.apply("max", build.apply("min", like, number), number), like.dtype)


def _yuv(colours: Image, packing: Packing) -> dict[str, Node]:
    """Converts grey or RGB to the pixels of Y, U and V, each at its own size, by letter."""
    (matrix, offsets), (down, across) = _matrix(packing), packing.format.chroma

    def pixels(node: Node, offset: int) -> Node:
        return to_pixels(colours.holding(float_op("add", node, offset)), packing.pixel_type)

    values = colours.real(FLOAT32)
    if colours.shape.channels == 1:
        luma = (
            to_pixels(colours, packing.pixel_type)
            if packing.luma
            else pixels(float_op("mul", values, matrix[0].sum()), offsets[0])
        )
        sparse = build.pick(build.pick(luma, Y, 0, luma.shape.height, down), X, 0, luma.shape.width, across)
        return {"y": luma} | dict.fromkeys("uv", filled(sparse, offsets[1]))
    means = chroma_means(values, packing)
    return {
        letter: pixels(_weighed([build.pick(node, CHANNEL, n, n + 1) for n in range(3)], row), offset)
        for letter, node, row, offset in zip("yuv", (values, means, means), matrix, offsets, strict=True)
    }


def _to_fields(by_letter: dict[str, Node], packing: Packing) -> Node:
    """Gives the bytes of each group as channels. Low bits that no field takes are cut off, as hardware does."""
    form = packing.format
    pieces: list[list[tuple[Node, int]]] = [[] for _ in form.group]  # for each byte: some bits, and their weight
    bits_left = dict.fromkeys(by_letter, form.bits)
    for field in form.fields:
        bits_left[field.letter] -= field.bits
        component = by_letter[field.letter]
        for number, start in enumerate(field.starts):
            pixels, end = build.pick(component, X, number, component.shape.width, form.pixels), start + field.bits
            for byte in range(start // 8, (end - 1) // 8 + 1):
                low, high = max(start, 8 * byte), min(end, 8 * byte + 8)
                below = bits_left[field.letter] + low - start
                piece = _shifted_down(pixels, below)
                is_on_top = below + high - low == form.bits
                pieces[byte].append((piece if is_on_top else _low_bits(piece, high - low), 1 << low % 8))
    sums = (_weighed([node for node, _ in each], np.array([weight for _, weight in each])) for each in pieces)
    return build.join([build.saturate(node, UINT8) for node in sums], CHANNEL)
