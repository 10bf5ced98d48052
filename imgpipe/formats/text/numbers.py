"""Turns the cells of a typed matrix into numbers, and those into an array."""

import re

import numpy as np

from imgpipe.graph.types import FLOAT64, INT64, Array
from imgpipe.messages.errors import DataError

Cells = list[list[str]]

DECIMAL = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
NUMBER = re.compile(rf"[-+]?(?:{DECIMAL}(?:/{DECIMAL})?|nan|inf|infinity)", re.I | re.A)
_LONGEST_NUMBER = 200


def words_of(line: str) -> list[str]:
    """Splits a line at spaces, commas, semicolons, brackets, quotes and stars."""
    return re.findall(r'[^][(){}\s,;"*]+', line)


def as_array(rows: Cells) -> Array:
    """Turns rows of cells into a 2-D array. Empty rows, and empty columns at either side, are left out."""
    rows = [row for row in rows if any(row)]
    if not rows:
        raise DataError("has no numbers; write rows like 1,2,1;2,4,2;1,2,1")
    margin = min(next(index for index, cell in enumerate(row) if cell) for row in rows)
    numbers: list[list[float]] = []
    for index, row in enumerate(rows, 1):
        numbers.append(_numbers_of(row[margin:], index))
        if len(numbers[-1]) != len(numbers[0]):
            raise DataError(
                f"row {index} has {len(numbers[-1])} numbers but row 1 has {len(numbers[0])}; make them equal"
            )
    return _in_one_type(numbers)


def _numbers_of(cells: list[str], row_number: int) -> list[float]:
    while not cells[-1]:
        cells.pop()
    if not all(cells):
        raise DataError(f"row {row_number} has an empty cell; write 0 there, and leave out row and column labels")
    return [as_number(cell) for cell in cells]


def _in_one_type(numbers: list[list[float]]) -> Array:
    """Makes an array of int64 or else uint64 if all numbers are integers, and otherwise of float64."""
    if not all(isinstance(number, int) for row in numbers for number in row):
        return np.array(numbers, FLOAT64)
    try:
        return np.array(numbers, INT64)
    except OverflowError:
        if all(0 <= number < 1 << 64 for row in numbers for number in row):
            return np.array(numbers, np.uint64)
        raise DataError("has an integer that does not fit in 64 bits; write it like 1e20") from None


def as_number(cell: str) -> float:
    """Parses a cell such as 3, -0.5, 1e-3 or 1/16. One that is written as an integer gives an int."""
    if len(cell) > _LONGEST_NUMBER or not NUMBER.fullmatch(cell):
        raise DataError(f"{cell[:20]!r} is not a number; write numbers like 3, -0.5, 1e-3 or 1/16")
    top, slash, bottom = cell.partition("/")
    if not slash:
        return int(cell) if cell.lstrip("+-").isdigit() else float(cell)
    if float(bottom) == 0:
        raise DataError(f"{cell} divides by zero; correct it")
    return float(top) / float(bottom)
