"""Reads a matrix as people type, print, export and paste it. docs/formats.md lists the forms."""

import re

import numpy as np

from imgpipe.errors import DataError
from imgpipe.graph.types import FLOAT64, INT64, Array
from imgpipe.notes import note

_Rows = list[list[str]]

_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212\ufe63\uff0d", "-")
    | dict.fromkeys("\u00a0\u2002\u2003\u2007\u2009\u202f\u3000", " ")
    | dict.fromkeys("\u200b\u200e\u2060\ufeff\x1a$`", "")
    | dict.fromkeys("\u00d7\u00b7\u2217", "*")
    | dict.fromkeys("\u201c\u201d'", '"')
    | dict.fromkeys("\u2044\u2215", "/")
    | {wide: chr(wide - 0xFEE0) for wide in map(ord, "\uff0b\uff0c\uff0e\uff1b")}
    | {0xFF10 + digit: str(digit) for digit in range(10)}
)
_DECIMAL = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_NUMBER = re.compile(rf"[-+]?(?:{_DECIMAL}(?:/{_DECIMAL})?|nan|inf|infinity)", re.I | re.A)
_COMMA_DECIMAL = re.compile(r"[-+]?\d*,\d+(?:e[-+]?\d+)?", re.I)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_FACTOR = rf"[-+]?{_DECIMAL}(?: ?/ ?{_DECIMAL})?"
# Such as #DIV/0! in any language, which would otherwise pass for a comment.
_ERROR_CELL = r"(?m)(?:^|[,;\t])\"?(#\W?[A-Z/0]{3,10}[!?]|#N[/.]?[ADV]\b|#{3,}(?=\"?[,;\t]))"
_MISSING = re.compile(r"n/?a|<na>|null|none|nil|missing|nodata|nat|\?+|-", re.I)
_HEXADECIMAL = re.compile(r"0x[\da-f]+|(?:[\da-f]{2})+|[xz]{2,}", re.I)
# It has a digit, or only letters that are typed for digits.
_NEARLY_A_NUMBER = r"\d|^[-+.,OoIl]+$|^.$"
_MARKUP = [
    (r"(?:#|//|(?<![\d])%).*", ""),
    (r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}", r"\1/\2"),
    (r"\\begin\{\w+\}(?:\{[lcr|]+\})?", "["),
    (r"\\end\{\w+\}", "]"),
    (r"\\(?:left|right)[][()]|\\hline|\\[][]|\\cdot|\\times", ""),
    (r"\\\\", "\n"),
    (r"&", ","),
    (r"(?<=[\d.])[fF]\b", ""),
    (r"(?m)^[-|:+ ]*---[-|:+ ]*$", ""),
    (r"(?m)^ *\||\| *$", ""),
    (r"\|", "\t"),
    (r",\s*(?:dtype|device|shape) ?=(?:\([^()]*\)|[^()])*|,\s*(?:np\.\w+|float|int)\s*(?=\))", ""),
    (r"\b(?:\w{1,9}\.)?(?:array|asarray|matrix|tensor|float32|float64)(?=\()", ""),
    (r"(?m)^[^\n=]{1,80}=(?=\s*[-+.\d\[({])(?<!sep=)", lambda found: "" if _assigns(found) else found[0]),
]


def parse_matrix(text: str, *, inline: bool = False, one_row: bool = False, is_data: bool = False) -> Array:
    """int64 if every number is written as an integer, else float64; 2-D unless nested brackets say more.

    Typed `inline`, `;` always ends a row. If only `one_row` (or column) will do, that settles doubtful commas.
    A kernel may have any text around it, but a file that `is_data` loses no row other than a true header.
    """
    if "\0" in text:
        raise DataError("is binary or UTF-16; save it as UTF-8 text or as .npy")
    if (grid := _plain_grid(text)) is not None:
        return grid
    text = "\n".join(text.translate(_PLAIN).splitlines())
    if found := re.search(_ERROR_CELL, text):
        raise DataError(f"has the spreadsheet error {found[1]}; put a number in that cell")
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    text, factor = _without_factor(_without_titles(text, is_data))
    if "..." in text or "\N{HORIZONTAL ELLIPSIS}" in text:
        raise DataError("has '...' where numbers were left out; print it in full, or save it as .npy")
    blocks = re.split(r"(?m)^ *Columns? \d+.*$", text)
    if len(blocks) > 1:  # MATLAB prints a wide matrix in pieces
        pieces = [_array(_table(block, inline, one_row)) for block in blocks if block.strip()]
        if len({len(piece) for piece in pieces}) != 1:
            raise DataError("has blocks of columns with different numbers of rows; paste it again")
        matrix = np.hstack(pieces)
    else:
        matrix = (
            _bracketed(text, one_row)
            if re.search(r"[][(){}]", text)
            else _array(_table(text, inline, one_row, is_data))
        )
    if factor == 1:
        return matrix
    with np.errstate(all="ignore"):
        return np.asarray(matrix * factor)


def _plain_grid(text: str) -> Array | None:
    """Most data files are bare numbers in three columns or more, which have one reading, and NumPy reads them fast."""
    if not re.fullmatch(r"[-+\d.eE, \t\r\n]*", text, re.A) or re.search(r"\t[ \t]|^\t|\n\t| \t", text):
        return None
    lines = text.splitlines()
    separator = "," if "," in text else None
    if not lines or len(lines[0].split(separator)) < 3:
        return None
    try:
        return np.loadtxt(lines, FLOAT64 if re.search("[.eE]", text) else INT64, None, separator, ndmin=2)
    except (ValueError, OverflowError):  # the general way says what is wrong
        return None


def _assigns(found: re.Match[str]) -> bool:
    """Tells `k = [1 2]` and `k = 1 2` from a title such as `Gaussian, sigma = 1`."""
    rest = found.string[found.end() : found.end() + 200]
    line = rest.partition("\n")[0]
    opens = re.match(rf"\s*(?:\(?{_FACTOR}\)?\s*\*?\s*)?[\[({{]", rest) and not _is_title(line)
    return bool(opens or (re.fullmatch(r" *\w+ *=", found[0]) and len(_words(line)) != 1 and not _is_title(line)))


def _words(line: str) -> list[str]:
    return re.findall(r'[^][(){}\s,;"*]+', line)


def _is_title(line: str) -> bool:
    """Whether a line is mostly words. A row with one mistyped number is no title."""
    numeric = [bool(_NUMBER.fullmatch(word)) for word in _words(line[:400])]
    if not re.search(r"[^\W\d]", line) or not numeric or re.match(r" *Columns? \d", line):
        return False
    return 2 * sum(numeric) < len(numeric) + (not numeric[0])


def _without_titles(text: str, is_data: bool) -> str:
    lines = {
        number: line
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(' \t,;"-=_') or (is_data and "-" in _words(line))
    }
    rows = [number for number, line in lines.items() if not _is_title(line)]
    if not rows:
        raise DataError("has no numbers; write rows like 1,2,1;2,4,2;1,2,1")
    if all(len(_words(lines[number].replace(",", "."))) == 1 for number in rows):
        _check_column(text.split("\n"), rows, is_data)
    numeric = set(rows)
    for number, line in lines.items():
        if number in numeric and not (is_data and any(map(_MISSING.fullmatch, _words(line)))):
            continue
        if rows[0] <= number <= rows[-1] or _is_row(line, lines[rows[0]], is_data, is_below=number > rows[-1]):
            bad = next(word for word in _words(line) if not _NUMBER.fullmatch(word))
            raise DataError(
                f"line {number}: {bad[:20]!r} is not a number; write a decimal or nan, or put # before the line"
            )
        if is_data and number > rows[-1]:
            note("footer", f"left out line {number}, which is text after the numbers; put # before it to say so")
    return "\n".join(line for number, line in lines.items() if rows[0] <= number <= rows[-1])


def _check_column(lines: list[str], rows: list[int], is_data: bool) -> None:
    """In one column, a bad cell is a whole line, and the numbers after it would shift. `rows` count from 1."""
    for number, line in enumerate(lines, 1):
        if line.strip() == '""':
            raise DataError(f"line {number} has an empty cell; write a number or nan there, or remove the line")
    # Text after the numbers of a data file gets a note anyway.
    for number in (rows[0] - 1,) if is_data else (rows[0] - 1, rows[-1] + 1):
        words = _words(lines[number - 1]) if 1 <= number <= len(lines) else []
        if len(words) == 1 and len(rows) > 1 and re.search(_NEARLY_A_NUMBER, words[0]):
            note("title", f"left out line {number}, {words[0][:20]!r}, as a title; mend it, or put # before it")


def _is_row(line: str, first_row: str, is_data: bool, is_below: bool) -> bool:
    """Whether a line of words beside the numbers is a row with bad values, rather than a header or a title."""
    words, width = _words(line), len(_words(first_row))
    markers = [bool(_MISSING.fullmatch(word)) for word in words]
    numeric = [bool(_NUMBER.fullmatch(word)) for word in words]
    if all(map(max, markers, numeric)) or (len(words) == width and all(map(_HEXADECIMAL.fullmatch, words))):
        return True
    same_separators = all((mark in line) == (mark in first_row) for mark in ",;\t") and not re.search("[=:]", line)
    is_like_a_row = same_separators and len(words) == width
    return is_data and (is_like_a_row if is_below else is_like_a_row and any(numeric + markers))


def _without_factor(text: str) -> tuple[str, float]:
    """Takes off a common factor: `1/16 * [...]`, `[...] / 16`, or MATLAB's `1.0e-03 *`."""
    factor = 1.0
    if found := re.match(rf"\s*(?:\(({_FACTOR})\)\s*(?:\*|(?=\[))|({_FACTOR})\s*(?:\*|(?=[\[({{])))", text, re.I):
        text, factor = text[found.end() :], _number((found[1] or found[2]).replace(" ", ""))
    if found := re.search(rf"(?<=[])}}]) *\.?([*/]) *({_FACTOR})[ ;]*$", text, re.I):
        number = found[2].replace(" ", "")
        text = text[: found.start()]
        factor = factor * _number(number if found[1] == "*" else f"1/{number}")
    return text, factor


def _bracketed(text: str, one_row: bool) -> Array:
    if found := re.search(rf"\({_DECIMAL}\)", text):
        raise DataError(f"has {found[0]}, which may be a negative number; write it with a minus, or without brackets")
    text = re.sub(r"[({]", "[", re.sub(r"[)}]", "]", text))
    groups = re.findall(r"\[([^][]*)\]", text)
    outside = re.sub(r"\[[^][]*\]", "", text)
    if text.count("[") != text.count("]") or not groups:
        raise DataError("has a bracket without its partner; paste the whole matrix")
    if stray := _words(outside):
        raise DataError(f"has {stray[0][:20]!r} outside the brackets; remove it")
    if len(groups) == 1:  # NumPy breaks one long row over several lines
        body = groups[0].replace("\n", " ") if one_row and ";" not in groups[0] else groups[0]
        return _array(_listed(re.split(r"[;\n]", body)))
    if any(";" in group for group in groups):
        raise DataError("has several matrices; give one, or repeat --kernel for a bank")
    matrix = _array(_listed([group.replace("\n", " ") for group in groups]))
    # A run of n closing brackets ends a block of n dimensions.
    closers = [run.count("]") for run in re.findall(r"\][]\s,]*", text)]
    ends = [[row + 1 for row, count in enumerate(closers) if count >= depth] for depth in (2, 3)]
    sizes = sorted({rows[0] for rows in ends if len(rows) > 1}, reverse=True)
    if any(rows != list(range(rows[0], len(matrix) + 1, rows[0])) for rows in ends if len(rows) > 1):
        raise DataError("has blocks of different sizes; make them equal")
    counts = [outer // inner for outer, inner in zip([len(matrix), *sizes], [*sizes, 1], strict=True)]
    return matrix.reshape(*counts, -1)


def _listed(lines: list[str]) -> _Rows:
    """Rows whose numbers stand between commas or spaces."""
    rows = [re.split(r"\s*,\s*|\s+", line.replace('"', "").strip()) for line in lines]
    return [row for row in rows if any(row)]


def _table(text: str, inline: bool, one_row: bool, is_data: bool = False) -> _Rows:
    lines = [line.rstrip("; \t") for line in text.split("\n") if line.strip()]
    if inline and len(lines) == 1:
        if re.search(r"\d,\d+[ \t]+[-+]?\d", text):
            raise DataError("mixes commas and spaces between numbers; use one of them, and '.' for decimals")
        return _listed(lines[0].split(";"))
    if any(";" in line for line in lines):
        cells = [[cell.strip(' \t"') for cell in line.split(";")] for line in lines]
        as_rows = _listed([cell for row in cells for cell in row])
        if any(re.search(r"\S\s+\S|,.*,|\..*,|,.*\.", cell) for row in cells for cell in row):
            if any(re.fullmatch(r"[-+]?\d{1,3}[. ]\d{3},\d+", cell) for row in cells for cell in row):
                raise DataError("has separators between thousands; save it without them")
            return as_rows
        if len(lines) == 1 and not one_row and len({len(row) for row in as_rows}) == 1:
            raise DataError("has one line, whose ';' could separate rows or columns; put each row on its own line")
        return _with_points(cells)
    if any(re.search(r'"[-+]?\d*,\d[^",]*"', line) for line in lines) and any(re.search(r'",|,"', x) for x in lines):
        import csv

        return _with_points([[cell.strip() for cell in row] for row in csv.reader(lines)], could_group=True)
    lines = [line.replace('"', "") for line in lines]
    spaced = [[cell.strip() for cell in line.split("\t")] if "\t" in line.strip() else line.split() for line in lines]
    commas = [cell for row in spaced for cell in row if "," in cell]
    if not commas:
        return spaced if all(" " not in cell for row in spaced for cell in row) else _listed(lines)
    if not all(_COMMA_DECIMAL.fullmatch(cell) for cell in commas):
        return _listed(lines)
    if any(len(row) > 1 for row in spaced):
        return _with_points(spaced, could_group=True)
    # One comma a line: two columns, or one with decimal commas.
    if len(lines) > 1 and (one_row or len(commas) < len(lines) or any(re.search(r",0\d", cell) for cell in commas)):
        if one_row or len(commas) == len(lines) or any(re.match(r"-?0,", cell) for cell in commas):
            return _with_points(spaced, could_group=True)
    elif len(lines) > 1 and all(re.match(r"-?0,", cell) for cell in commas):
        remedy = "write '.' for decimals or ', ' between"
        if not is_data:
            raise DataError(f"could be two columns, or one with decimal commas; {remedy}")
        note("commas", f"took {commas[0]} as two columns, not as one number with a decimal comma; {remedy}")
    return _listed(lines)


def _with_points(rows: _Rows, could_group: bool = False) -> _Rows:
    commas = [cell for row in rows for cell in row if "," in cell]
    if commas and could_group and all(_THOUSANDS.fullmatch(cell) for cell in commas):
        raise DataError(f"the comma in {commas[0]} could mark decimals or thousands; write '.' for decimals only")
    if commas and any("." in cell for row in rows for cell in row):
        raise DataError("has both ',' and '.' inside numbers; use one of them, for decimals only")
    return [[cell.replace(",", ".") for cell in row] for row in rows]


def _array(rows: _Rows) -> Array:
    rows = [row for row in rows if any(row)]
    if not rows:
        raise DataError("has no numbers; write rows like 1,2,1;2,4,2;1,2,1")
    margin = min(next(index for index, cell in enumerate(row) if cell) for row in rows)
    numbers = []
    for index, row in enumerate(rows, 1):
        while not row[-1]:
            row.pop()
        if not all(row[margin:]):
            raise DataError(f"row {index} has an empty cell; write 0 there, and leave out row and column labels")
        numbers.append([_number(cell) for cell in row[margin:]])
        if len(numbers[-1]) != len(numbers[0]):
            raise DataError(
                f"row {index} has {len(numbers[-1])} numbers but row 1 has {len(numbers[0])}; make them equal"
            )
    if not all(isinstance(number, int) for row in numbers for number in row):
        return np.array(numbers, FLOAT64)
    try:
        return np.array(numbers, INT64)
    except OverflowError:
        if all(0 <= number < 1 << 64 for row in numbers for number in row):
            return np.array(numbers, np.uint64)
        raise DataError("has an integer that does not fit in 64 bits; write it like 1e20") from None


def _number(cell: str) -> float:
    if len(cell) > 200 or not _NUMBER.fullmatch(cell):
        raise DataError(f"{cell[:20]!r} is not a number; write numbers like 3, -0.5, 1e-3 or 1/16")
    top, slash, bottom = cell.partition("/")
    if not slash:
        return int(cell) if cell.lstrip("+-").isdigit() else float(cell)
    if float(bottom) == 0:
        raise DataError(f"{cell} divides by zero; correct it")
    return float(top) / float(bottom)
