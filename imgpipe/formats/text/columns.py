"""Reads named columns of numbers from a CSV table, also after a spreadsheet has saved it in its own way."""

import csv
import re
from collections.abc import Sequence

import numpy as np

from imgpipe.formats.shared.base import HEAD_BYTES, Origin
from imgpipe.formats.text.matrix import PLAIN
from imgpipe.formats.text.numbers import as_number
from imgpipe.formats.text.separators import with_points
from imgpipe.graph.tables import records_of
from imgpipe.graph.types import Array
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError, counted, naming

_SEPARATORS = ",;\t| "


def read_columns(path: str, names: Sequence[str]) -> Array:
    """Gives a record array of floats, with those of the lower-case `names` that the table has. An empty cell is NaN."""
    with naming(path), open(path, "rb", buffering=0) as stream:
        data = Origin(stream, path, wait_for=HEAD_BYTES, operand=True).data(limits.TEXT_BYTES)
        text = data.decode("utf-8-sig", "replace")
        if "\0" in text:
            raise DataError("is binary or UTF-16; save it as CSV in UTF-8")
        try:
            return _columns(text.translate(PLAIN).splitlines(), names)
        except csv.Error as error:
            raise DataError(f"is no table ({error}); save it as CSV") from None


def _cells(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _header(lines: list[str], names: Sequence[str]) -> tuple[int, str]:
    """Finds the line that has the most of the names, and what separates them. The lines before it are titles."""
    known, best = set(names), (1, 0, "")
    for at, line in enumerate(lines):
        if known.isdisjoint(re.findall(r"\w+", line.lower())):
            continue
        for separator in _SEPARATORS:
            count = len(known.intersection(_cells(line.lower(), separator)))
            best = (count, at, separator) if count >= max(best[0] + (at == best[1]), 2) else best
    if not best[2]:
        raise DataError("has no line that names its columns; keep the first line that was written")
    return best[1:]


def _columns(lines: list[str], names: Sequence[str]) -> Array:
    """Gives the named columns of a table's lines as a record array, and refuses rows that do not fit its header."""
    start, separator = _header(lines, names)
    header = _cells(lines[start].lower(), separator)
    taken = [name for name in header if name in names]
    if len(set(taken)) < len(taken):
        raise DataError("has two columns of the same name; remove one")
    rows = {number: _cells(line, separator) for number, line in enumerate(lines[start + 1 :], start + 2)}
    rows = {number: row for number, row in rows.items() if any(row) and not row[0].startswith("#")}
    for number, row in rows.items():
        if any(row[len(header) :]) or len(row) <= header.index(taken[-1]):
            raise DataError(
                f"line {number} has {counted(len(row), 'cell')}, but there are {len(header)} names; "
                "remove any other text, and write '.' for decimals"
            )
    if "file" in header and len({tuple(row[header.index("file") :][:1]) for row in rows.values()}) > 1:
        raise DataError("has the rows of several files; keep those of one")
    cells = with_points([[row[header.index(name)] for name in taken] for row in rows.values()])
    numbers = np.empty((len(rows), len(taken)))
    for own, number, row in zip(numbers, rows, cells, strict=True):
        with naming(f"line {number}"):
            own[:] = [as_number(cell or "nan") for cell in row]
    return records_of(tuple(taken), list(numbers.T))
