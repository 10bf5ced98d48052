"""Writes bilateral and non-local means, Canny's ridges, mosaics and lookups in tables as row steps."""

import numpy as np

from imgpipe.backends.arranging import value_bytes
from imgpipe.backends.cpu import native
from imgpipe.backends.cpu.rows import Rows, whole_type
from imgpipe.backends.cpu.steps import Plane, Row
from imgpipe.graph import build
from imgpipe.graph.neighbours import Bilateral, Lookup, Mosaic, Ridges
from imgpipe.graph.nodes import Node
from imgpipe.graph.patches import PatchMeans
from imgpipe.graph.types import FLOAT32, INT64, UINT8, DType

_SOBEL = np.array([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])
# As in kernels/cpu/filters.h.
_PATTERN_BYTES = 128
_BYTE_VALUES = 256
# Non-local means take this many rows at once. Each band also compares some patches above itself.
_BAND_ROWS = 38
_POINTER_BYTES = 8


def bilateral(rows: Rows, node: Bilateral, plane: Plane) -> Row:
    """Adds one row step for the bilateral means of all channels, and gives the rows of one of them."""
    (result, channel), channels = plane, node.shape.channels

    def all_channels() -> Row:
        places = [(node.radius, node.radius), *node.places.tolist()]
        planes = [rows.private(node, (result, each), node.dtype) for each in range(channels)]
        inputs = [values.shifted(y, x) for values in planes for y, x in places]
        loop = f"bilateral {channels}" if channels in (1, 3) else "bilateral"
        return rows.step(loop, node.dtype, inputs, table=value_bytes(node.exponents, node.dtype), planes=channels)

    return rows.shared((node, result), all_channels)._replace(plane=channel)


def patch_means(rows: Rows, node: PatchMeans, plane: Plane) -> Row:
    """Adds one row step for the non-local means of all channels, and gives the rows of one of them."""
    (result, channel), channels, (inner,) = plane, node.shape.channels, node.inputs

    def all_channels() -> Row:
        inputs = [rows.private(node, (result, each), node.dtype) for each in range(inner.shape.channels)]
        sizes = np.array([node.patch, *node.search, _BAND_ROWS], INT64)
        return rows.step(
            _patch_means_loop(node),
            node.dtype,
            inputs,
            table=sizes.tobytes() + value_bytes(node.exponent, node.dtype),
            planes=channels,
            reach=(node.reach[0] + _BAND_ROWS - 1, node.reach[1]),
            frame=(inner.shape.height, 0),
            scratch_rows=_BAND_ROWS * (channels + 1) + node.patch + 3,
            state_bytes=len(inputs) * (node.reach[0] + _BAND_ROWS) * _POINTER_BYTES,
        )

    return rows.shared((node, result), all_channels)._replace(plane=channel)


def _patch_means_loop(node: PatchMeans) -> str:
    """Names the loop for non-local means. The usual numbers of channels, and the usual patch, have their own."""
    channels = node.shape.channels
    if node.dtype == FLOAT32 and channels in (1, 3):
        return f"patch means {channels} of 7" if node.patch == 7 else f"patch means {channels}"
    return "patch means 1" if channels == 1 else "patch means"


def ridges(rows: Rows, node: Ridges, plane: Plane) -> Row:
    """Adds the row steps for Canny's gradients, and the step that finds their ridges."""
    across, down, size = (rows.ring(each, plane, node.real) for each in rows.shared(node, lambda: _gradients(node)))
    left, _, top, _ = (0 if is_end else 1 for is_end in node.ends)
    inputs = [*(size.shifted(y, 0) for y in range(3)), down.shifted(top, left), across.shifted(top, left)]
    inputs.append(size.shifted(2, 2))  # says how far it looks to the right
    return rows.step("ridges", node.real, inputs, table=value_bytes(np.array(node.levels), node.real))


def _gradients(node: Ridges) -> tuple[Node, Node, Node]:
    """Builds the nodes of the gradients along X and Y, and of their size with a rim of one pixel."""
    left, right, top, bottom = map(int, node.ends)
    values = build.extend(node.inputs[0], (-left, -right, -top, -bottom))
    x, y = (build.correlate(values, taps[None, None], node.real) for taps in (_SOBEL, _SOBEL.T))
    terms = (build.apply(*(("mul", each, each) if node.squares else ("abs", each)), dtype=node.real) for each in (x, y))
    return x, y, build.extend(build.apply("add", *terms, dtype=node.real), (left, right, top, bottom), "constant", 0)


def mosaic(rows: Rows, node: Mosaic, plane: Plane) -> Row:
    """Adds the row step that interpolates one colour of a mosaic."""
    dtype = whole_type(node.peak, floats=True) if node.exact else node.dtype
    values, taps = rows.ring(node.inputs[0], (plane[0], 0), dtype), node.taps[:, :, plane[1]]
    used = taps.any((0, 1))
    patterns = np.tile(taps[..., used].swapaxes(1, 2), _PATTERN_BYTES // dtype.itemsize // 2)
    inputs = [values.shifted(y, x) for y, x in np.argwhere(used).tolist()]
    loop = "finite mosaic" if node.inputs[0].range.finite else "mosaic"
    return rows.step(loop, dtype, inputs, table=value_bytes(patterns, dtype))


def lookup(rows: Rows, node: Lookup, plane: Plane, dtype: DType | None = None) -> Row:
    """Looks values up in a table. If a `dtype` is given, the table is converted to it rather than each result."""
    (index,), column = node.inputs, node.table[plane[1] if node.couples_channels else 0]
    column = column if dtype is None else native.converted(column, dtype)
    if index.dtype == UINT8 and len(column) < _BYTE_VALUES:
        column = np.pad(column, (0, _BYTE_VALUES - len(column)), "edge")
    places = rows.ring(index, plane, index.dtype)
    return rows.step("look up", column.dtype, [places], table=column.tobytes(), option=len(column) - 1, can_store=True)
