"""Changes of scale as steps."""

import numpy as np

from imgpipe.backends.cpu.rows import Plane, Rows
from imgpipe.backends.cpu.steps import Row
from imgpipe.backends.schedule import value_bytes
from imgpipe.graph.resampling import Resample
from imgpipe.graph.types import ceil_div

# Taller windows are read again for each result, rather than kept.
_MOST_KEPT_ROWS = 64
_SPARE_ITEMS = 16


def lower(rows: Rows, node: Resample, plane: Plane) -> Row:
    down, across = node.scalings
    stride = 1, ceil_div(across.before, across.after)
    if node.copies:
        values, (tops, lefts) = rows.row(node.inputs[0], plane), node.starts
        return rows.step("nearest", node.dtype, [values], table=tops.tobytes(), starts=lefts.tobytes(), stride=stride)

    def along_columns(values: Row) -> Row:
        table = rows.shared((node, "down"), lambda: node.starts[0].tobytes() + value_bytes(node.weights[0], node.dtype))
        reach = down.taps - 1 if down.taps <= _MOST_KEPT_ROWS else 0
        fields = {"table": table, "option": node.shape.height, "frame": (down.taps, 0), "reach": (reach, 0)}
        return rows.step("resample down", node.dtype, [values], **fields)

    def along_rows(values: Row) -> Row:
        table = rows.shared((node, "across"), lambda: _items_table(node, rows.lanes))
        fields = {"table": table, "starts": node.starts[1].tobytes(), "reach": (0, across.taps - 1), "stride": stride}
        option = len(table) // (across.taps + 1) // node.dtype.itemsize
        return rows.step("resample across", node.dtype, [values], option=option, **fields)

    # A ring of its own, since no other step asks for the same rows at the same time.
    values = rows.step("copy", node.dtype, [rows.row(node.inputs[0], plane)])
    # Work along rows costs more, so it goes where there are fewer of them.
    return along_columns(along_rows(values)) if down.after > down.before else along_rows(along_columns(values))


def _items_table(node: Resample, lanes: int) -> bytes:
    places = np.pad((node.starts[1][:, None] * lanes + np.arange(lanes)).ravel(), (0, _SPARE_ITEMS), "edge")
    weights = np.pad(node.weights[1].repeat(lanes, 0).T, [(0, 0), (0, _SPARE_ITEMS)])
    return places.astype(f"i{node.dtype.itemsize}").tobytes() + value_bytes(weights, node.dtype)
