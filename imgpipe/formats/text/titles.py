"""Tells the lines of numbers in a text from the titles, headers and footers around them."""

import re

from imgpipe.formats.text.numbers import NUMBER, words_of
from imgpipe.messages.errors import DataError
from imgpipe.messages.notes import note

_MISSING = re.compile(r"n/?a|<na>|null|none|nil|missing|nodata|nat|\?+|-", re.I)
_HEXADECIMAL = re.compile(r"0x[\da-f]+|(?:[\da-f]{2})+|[xz]{2,}", re.I)
# It has a digit, or only letters that are typed for digits.
_NEARLY_A_NUMBER = r"\d|^[-+.,OoIl]+$|^.$"


def is_title(line: str) -> bool:
    """Tells whether a line is mostly words. A row with one mistyped number is no title."""
    numeric = [bool(NUMBER.fullmatch(word)) for word in words_of(line[:400])]
    if not re.search(r"[^\W\d]", line) or not numeric or re.match(r" *Columns? \d", line):
        return False
    count = numeric.count(True)
    # With as many words as numbers, the first one decides.
    return 2 * count < len(numeric) or (2 * count == len(numeric) and not numeric[0])


def without_titles(text: str, is_data: bool) -> str:
    """Gives the lines from the first row of numbers to the last. A bad row is an error, and never taken for a title."""
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if not _is_blank(line, is_data)}
    rows = [number for number, line in lines.items() if not is_title(line)]
    if not rows:
        raise DataError("has no numbers; write rows like 1,2,1;2,4,2;1,2,1")
    if all(len(words_of(lines[number].replace(",", "."))) == 1 for number in rows):
        _check_column(text.split("\n"), rows, is_data)
    _check_other_lines(lines, rows, is_data)
    if is_data and not re.search(r"[\[({]", "".join(lines[number] for number in rows)):
        _check_empty_cells(text.split("\n"), rows)
    return "\n".join(line for number, line in lines.items() if rows[0] <= number <= rows[-1])


def _is_blank(line: str, is_data: bool) -> bool:
    """Tells whether a line has only separators or a rule of dashes. In data, a lone dash is a missing value."""
    return not line.strip(' \t,;"-=_') and not (is_data and "-" in words_of(line))


def _check_other_lines(lines: dict[int, str], rows: list[int], is_data: bool) -> None:
    """Refuses a line of words that is among the `rows` of numbers or looks like one, and notes a data file's footer."""
    numeric = set(rows)
    for number, line in lines.items():
        if number in numeric and not (is_data and any(map(_MISSING.fullmatch, words_of(line)))):
            continue
        if rows[0] <= number <= rows[-1] or _is_row(line, lines[rows[0]], is_data, is_below=number > rows[-1]):
            bad = next(word for word in words_of(line) if not NUMBER.fullmatch(word))
            raise DataError(
                f"line {number}: {bad[:20]!r} is not a number; write a decimal or nan, or put # before the line"
            )
        if is_data and number > rows[-1]:
            note("footer", f"left out line {number}, which is text after the numbers; put # before it to say so")


def _check_empty_cells(lines: list[str], rows: list[int]) -> None:
    """Refuses a row of empty cells among the `rows` of numbers, and notes such rows and columns around them.

    A spreadsheet writes its margins so, but pandas writes NaN in the same way. `rows` count from 1.
    """
    first = lines[rows[0] - 1].strip(" \t;")
    if not (separator := next((mark for mark in "\t;," if mark in first), None)):
        return
    remedy, margins = "if they are missing values, write nan there, as pandas does with na_rep='nan'", []
    for number, line in enumerate(lines, 1):
        if not line.strip(f' "{separator}') and line.count(separator) >= first.count(separator):
            if rows[0] < number < rows[-1]:
                raise DataError(f"line {number} has only empty cells; {remedy}, and otherwise remove the line")
            margins.append("rows")
    stripped = [lines[number - 1].strip(' "') for number in rows]
    if any(all(line[end] == separator for line in stripped) for end in (0, -1)):
        margins.append("columns")
    if margins:
        note("margins", f"left out {' and '.join(dict.fromkeys(margins))} of empty cells around the numbers; {remedy}")


def _check_column(lines: list[str], rows: list[int], is_data: bool) -> None:
    """Refuses an empty cell in a single column, and notes a title that may be a mistyped number.

    In one column a bad cell is a whole line, and the numbers after it would shift. `rows` count from 1.
    """
    for number, line in enumerate(lines, 1):
        if line.strip() == '""':
            raise DataError(f"line {number} has an empty cell; write a number or nan there, or remove the line")
    # Text after the numbers of a data file gets a note anyway.
    for number in (rows[0] - 1,) if is_data else (rows[0] - 1, rows[-1] + 1):
        words = words_of(lines[number - 1]) if 1 <= number <= len(lines) else []
        if len(words) == 1 and len(rows) > 1 and re.search(_NEARLY_A_NUMBER, words[0]):
            note("title", f"left out line {number}, {words[0][:20]!r}, as a title; mend it, or put # before it")


def _is_row(line: str, first_row: str, is_data: bool, is_below: bool) -> bool:
    """Tells whether a line of words beside the numbers is a row with bad values, rather than a header or a title."""
    words, width = words_of(line), len(words_of(first_row))
    markers = [bool(_MISSING.fullmatch(word)) for word in words]
    numeric = [bool(NUMBER.fullmatch(word)) for word in words]
    if all(map(max, markers, numeric)) or (len(words) == width and all(map(_HEXADECIMAL.fullmatch, words))):
        return True
    same_separators = all((mark in line) == (mark in first_row) for mark in ",;\t") and not re.search("[=:]", line)
    is_like_a_row = same_separators and len(words) == width
    return is_data and (is_like_a_row if is_below else is_like_a_row and any(numeric + markers))
