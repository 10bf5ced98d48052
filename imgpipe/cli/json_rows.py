"""Writes JSON that holds a table, a few rows at a time, since all of them as Python's objects would fill the memory."""

import json
from collections.abc import Iterator, Mapping

import numpy as np

from imgpipe.graph.types import Array, spans

_ROWS_AT_ONCE = 1 << 12


def json_line(facts: Mapping[str, object]) -> Iterator[str]:
    """Gives one line of JSON, in pieces. A record array becomes a list, with an object for each row."""
    text = "{"
    for number, (name, value) in enumerate(facts.items()):
        text += f"{', ' if number else ''}{json.dumps(name)}: "
        if not isinstance(value, np.ndarray):
            text += json.dumps(value)
            continue
        text += "["
        for start, stop in spans(len(value), _ROWS_AT_ONCE):
            if start:
                yield text + ", "
                text = ""
            text += _objects(value[start:stop])
        text += "]"
    yield text + "}\n"


def _objects(records: Array) -> str:
    names = records.dtype.names or ()
    row = "{" + ", ".join(f"{json.dumps(name).replace('%', '%%')}: %s" for name in names) + "}"
    return ", ".join(map(row.__mod__, zip(*(_cells(records[name]) for name in names), strict=True)))


def _cells(column: Array) -> list[object]:
    """Gives the numbers of a column. JSON has no NaN or infinity, so those become text."""
    cells: list[object] = column.tolist()
    for at in np.flatnonzero(~np.isfinite(column)):
        cells[at] = f'"{cells[at]}"'
    return cells
