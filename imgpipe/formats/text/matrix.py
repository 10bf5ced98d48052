"""Reads a matrix as people type, print, export and paste it. docs/formats.md lists the forms."""

import re

import numpy as np

from imgpipe.formats.text.numbers import DECIMAL, as_array, as_number, words_of
from imgpipe.formats.text.separators import listed, table_cells
from imgpipe.formats.text.titles import is_title, without_titles
from imgpipe.graph.types import FLOAT64, INT64, Array
from imgpipe.messages.errors import DataError

# Typeset and full-width characters, each with its plain form.
PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212\ufe63\uff0d", "-")
    | dict.fromkeys("\u00a0\u2002\u2003\u2007\u2009\u202f\u3000", " ")
    | dict.fromkeys("\u200b\u200e\u2060\ufeff\x1a$`", "")
    | dict.fromkeys("\u00d7\u00b7\u2217", "*")
    | dict.fromkeys("\u201c\u201d'", '"')
    | dict.fromkeys("\u2044\u2215", "/")
    | {wide: chr(wide - 0xFEE0) for wide in map(ord, "\uff0b\uff0c\uff0e\uff1b")}
    | {0xFF10 + digit: str(digit) for digit in range(10)}
)
_FACTOR = rf"[-+]?{DECIMAL}(?: ?/ ?{DECIMAL})?"
# Such as #DIV/0! in any language, which would otherwise pass for a comment.
_ERROR_CELL = r"(?m)(?:^|[,;\t])\"?(#\W?[A-Z/0]{3,10}[!?]|#N[/.]?[ADV]\b|#{3,}(?=\"?[,;\t]))"
# In this order: comments; LaTeX; C's suffix; Markdown's tables; what NumPy and PyTorch print; an assignment.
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
    """Parses text into an array, which is 2-D unless nested brackets say more.

    It is int64 if every number is written as an integer (uint64 if only that holds them), and otherwise float64.

    Typed `inline`, `;` always ends a row. If only `one_row` (or column) will do, that settles doubtful commas.
    A kernel may have any text around it, but a file that `is_data` loses no row other than a true header.
    """
    if "\0" in text:
        raise DataError("is binary or UTF-16; save it as UTF-8 text or as .npy")
    if (grid := _plain_grid(text)) is not None:
        return grid
    text = "\n".join(text.translate(PLAIN).splitlines())
    if found := re.search(_ERROR_CELL, text):
        raise DataError(f"has the spreadsheet error {found[1]}; put a number in that cell")
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    text, factor = _without_factor(without_titles(text, is_data))
    if "..." in text or "\N{HORIZONTAL ELLIPSIS}" in text:
        raise DataError("has '...' where numbers were left out; print it in full, or save it as .npy")
    sections = re.split(r"(?m)^ *Columns? \d+.*$", text)
    if len(sections) > 1:  # MATLAB prints a wide matrix in pieces
        pieces = [as_array(table_cells(section, inline, one_row)) for section in sections if section.strip()]
        if len({len(piece) for piece in pieces}) != 1:
            raise DataError("has blocks of columns with different numbers of rows; paste it again")
        matrix = np.hstack(pieces)
    else:
        matrix = (
            _bracketed(text, one_row)
            if re.search(r"[][(){}]", text)
            else as_array(table_cells(text, inline, one_row, is_data))
        )
    if factor == 1:
        return matrix
    with np.errstate(all="ignore"):
        return np.asarray(matrix * factor)


def _plain_grid(text: str) -> Array | None:
    """Reads bare numbers in three columns or more, and gives None for any other text.

    Most data files are such grids, which have only one reading, and NumPy reads them fast.
    """
    if not text.isascii() or text.encode().translate(None, b"0123456789-+.eE, \t\r\n"):
        return None
    if "\t" in text and (re.search(r"\t[ \t]|^\t|\n\t| \t", text) or _may_group_thousands(text)):
        return None
    lines = text.splitlines()
    separator = "," if "," in text else None
    if not lines or len(lines[0].split(separator)) < 3:
        return None
    try:
        return np.loadtxt(lines, FLOAT64 if any(mark in text for mark in ".eE") else INT64, None, separator, ndmin=2)
    except (ValueError, OverflowError):  # the general way says what is wrong
        return None


def _may_group_thousands(text: str) -> bool:
    """Tells whether a space, or else every point, stands between digits as it would between thousands."""
    if re.search(r" \d{3}\b", text):
        return True
    return "." in text and not re.search(r"(?<!\d)0?\.|\.(?!\d{3}\b)", text)


def _assigns(found: re.Match[str]) -> bool:
    """Tells `k = [1 2]` and `k = 1 2` from a title such as `Gaussian, sigma = 1`."""
    rest = found.string[found.end() : found.end() + 200]
    line = rest.partition("\n")[0]
    opens = re.match(rf"\s*(?:\(?{_FACTOR}\)?\s*\*?\s*)?[\[({{]", rest) and not is_title(line)
    return bool(opens or (re.fullmatch(r" *\w+ *=", found[0]) and len(words_of(line)) != 1 and not is_title(line)))


def _without_factor(text: str) -> tuple[str, float]:
    """Takes off a common factor: `1/16 * [...]`, `[...] / 16`, or MATLAB's `1.0e-03 *`."""
    factor = 1.0
    if found := re.match(rf"\s*(?:\(({_FACTOR})\)\s*(?:\*|(?=\[))|({_FACTOR})\s*(?:\*|(?=[\[({{])))", text, re.I):
        text, factor = text[found.end() :], as_number((found[1] or found[2]).replace(" ", ""))
    if found := re.search(rf"(?<=[])}}]) *\.?([*/]) *({_FACTOR})[ ;]*$", text, re.I):
        number = found[2].replace(" ", "")
        text = text[: found.start()]
        factor = factor * as_number(number if found[1] == "*" else f"1/{number}")
    return text, factor


def _bracketed(text: str, one_row: bool) -> Array:
    """Parses a matrix in brackets, such as `[1 2; 3 4]` or `[[1, 2], [3, 4]]`."""
    if found := re.search(rf"\({DECIMAL}\)", text):
        raise DataError(f"has {found[0]}, which may be a negative number; write it with a minus, or without brackets")
    text = re.sub(r"[({]", "[", re.sub(r"[)}]", "]", text))
    contents = re.findall(r"\[([^][]*)\]", text)
    outside = re.sub(r"\[[^][]*\]", "", text)
    if text.count("[") != text.count("]") or not contents:
        raise DataError("has a bracket without its partner; paste the whole matrix")
    if stray := words_of(outside):
        raise DataError(f"has {stray[0][:20]!r} outside the brackets; remove it")
    if len(contents) == 1:  # NumPy breaks one long row over several lines
        body = contents[0].replace("\n", " ") if one_row and ";" not in contents[0] else contents[0]
        return as_array(listed(re.split(r"[;\n]", body)))
    if any(";" in content for content in contents):
        raise DataError("has several matrices; give one, or repeat --kernel for a bank")
    matrix = as_array(listed([content.replace("\n", " ") for content in contents]))
    return _nested(matrix, text)


def _nested(matrix: Array, text: str) -> Array:
    """Gives the rows of a matrix the further axes that its nested brackets show."""
    # A run of n closing brackets ends an array of n dimensions.
    closers = [run.count("]") for run in re.findall(r"\][]\s,]*", text)]
    ends = [[row + 1 for row, count in enumerate(closers) if count >= depth] for depth in (2, 3)]
    sizes = sorted({rows[0] for rows in ends if len(rows) > 1}, reverse=True)
    if any(rows != list(range(rows[0], len(matrix) + 1, rows[0])) for rows in ends if len(rows) > 1):
        raise DataError("has blocks of different sizes; make them equal")
    counts = [outer // inner for outer, inner in zip([len(matrix), *sizes], [*sizes, 1], strict=True)]
    return matrix.reshape(*counts, -1)
