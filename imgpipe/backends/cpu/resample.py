"""Changes of scale as steps."""

import functools

import numpy as np

from imgpipe.backends.cpu.rows import Rows, holds
from imgpipe.backends.cpu.steps import Plane, Row
from imgpipe.backends.schedule import value_bytes
from imgpipe.graph.resampling import Resample, Scaling
from imgpipe.graph.types import FLOAT32, DType, Y, ceil_div

# Taller windows are read again for each result, rather than kept.
_MOST_KEPT_ROWS = 64
_SPARE_ITEMS = 16


def lower(rows: Rows, node: Resample, plane: Plane) -> Row:
    down, across = node.scalings
    stride = 1, ceil_div(across.before, across.after)
    tops, lefts = map(_starts, node.scalings, node.shape[Y:])
    # Floats are picked a vector at a time, which repays converting them unless many are left out.
    as_floats = node.exact and holds(FLOAT32, node.range.peak) and 2 * across.before <= 3 * across.after
    if node.copies and not as_floats:
        values = rows.row(node.inputs[0], plane)
        return rows.step("nearest", values.dtype, [values], table=tops, starts=lefts, stride=stride)
    dtype = FLOAT32 if node.copies else node.dtype

    def along_columns(values: Row) -> Row:
        table = rows.shared((node, "down"), lambda: tops + value_bytes(node.weights(Y), dtype))
        reach = down.taps - 1 if down.taps <= _MOST_KEPT_ROWS else 0
        fields = {"table": table, "option": node.shape.height, "frame": (down.taps, 0), "reach": (reach, 0)}
        return rows.step("resample down", dtype, [values], **fields)

    def along_rows(values: Row) -> Row:
        table = _items_table(across, node.shape.width, node.factors[1], rows.lanes, dtype)
        fields = {"table": table, "starts": lefts, "reach": (0, across.taps - 1), "stride": stride}
        option = len(table) // (across.taps + 1) // dtype.itemsize
        return rows.step("resample across", dtype, [values], option=option, **fields)

    # A ring of its own, since no other step asks for the same rows at the same time.
    values = rows.step("copy", dtype, [rows.row(node.inputs[0], plane)])
    # Work along rows costs more, so it goes where there are fewer of them.
    return along_columns(along_rows(values)) if down.after > down.before else along_rows(along_columns(values))


# All strips of a frame share these.
@functools.lru_cache(maxsize=8)
def _starts(scaling: Scaling, count: int) -> bytes:
    return scaling.starts(0, count).tobytes()


@functools.lru_cache(maxsize=8)
def _items_table(scaling: Scaling, width: int, factor: float, lanes: int, dtype: DType) -> bytes:
    places = np.pad((scaling.starts(0, width)[:, None] * lanes + np.arange(lanes)).ravel(), (0, _SPARE_ITEMS), "edge")
    weights = np.pad((scaling.weights(width) * factor).repeat(lanes, 0).T, [(0, 0), (0, _SPARE_ITEMS)])
    return places.astype(f"i{dtype.itemsize}").tobytes() + value_bytes(weights, dtype)
