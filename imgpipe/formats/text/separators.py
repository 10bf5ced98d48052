"""Splits lines into cells. A comma may stand between numbers or inside one, and a semicolon between rows or cells."""

import re

from imgpipe.formats.text.numbers import Cells
from imgpipe.messages.errors import DataError
from imgpipe.messages.notes import note

_COMMA_DECIMAL = re.compile(r"[-+]?\d*,\d+(?:e[-+]?\d+)?", re.I)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_THOUSANDS_BY_POINT = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


def listed(lines: list[str]) -> Cells:
    """Splits lines whose numbers stand between commas or spaces, and leaves out empty ones."""
    rows = [re.split(r"\s*,\s*|\s+", line.replace('"', "").strip()) for line in lines]
    return [row for row in rows if any(row)]


def table_cells(text: str, inline: bool, one_row: bool, is_data: bool = False) -> Cells:
    """Splits text that has no brackets into rows of cells. The flags are those of `parse_matrix`."""
    lines = [line.rstrip("; \t") for line in text.split("\n") if line.strip()]
    if inline and len(lines) == 1:
        return _typed_inline(lines[0])
    if any(";" in line for line in lines):
        return _with_semicolons(lines, one_row)
    if _quotes_decimal_commas(lines):
        import csv

        return with_points([[cell.strip() for cell in row] for row in csv.reader(lines)], could_group=True)
    return _with_spaces_or_commas([line.replace('"', "") for line in lines], one_row, is_data)


def _typed_inline(line: str) -> Cells:
    if re.search(r"\d,\d+[ \t]+[-+]?\d", line):
        raise DataError("mixes commas and spaces between numbers; use one of them, and '.' for decimals")
    return listed(line.split(";"))


def _with_semicolons(lines: list[str], one_row: bool) -> Cells:
    """Splits lines with semicolons, which end rows if several numbers lie between them, and otherwise cells."""
    cells = [[cell.strip(' \t"') for cell in line.split(";")] for line in lines]
    pieces = [cell for row in cells for cell in row]
    as_rows = listed(pieces)
    if len(lines) > 1:
        _refuse_spaced_thousands(pieces)
    if any(re.search(r"\S\s+\S|,.*,|\..*,|,.*\.", piece) for piece in pieces):
        if any(re.fullmatch(r"[-+]?\d{1,3}[. ]\d{3},\d+", piece) for piece in pieces):
            raise DataError("has separators between thousands; save it without them")
        return as_rows
    if len(lines) == 1 and not one_row and len({len(row) for row in as_rows}) == 1:
        raise DataError("has one line, whose ';' could separate rows or columns; put each row on its own line")
    _refuse_thousands(_may_be_thousands(pieces))
    return with_points(cells)


def _may_be_thousands(cells: list[str]) -> list[str]:
    """Gives the cells such as 1.000, if there are others and all of those are whole numbers."""
    fractions = [cell for cell in cells if "." in cell or "," in cell]
    are_doubtful = len(fractions) < sum(map(bool, cells)) and all(map(_THOUSANDS_BY_POINT.fullmatch, fractions))
    return fractions if are_doubtful else []


def _refuse_spaced_thousands(cells: list[str]) -> None:
    """Refuses cells such as 1 000, unless others show that a space stands between numbers."""
    spaced = [cell for cell in cells if " " in cell]
    if spaced and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?", cell) for cell in spaced):
        raise DataError(f"has separators between thousands, as in {spaced[0][:20]}; save it without them")


def _refuse_thousands(doubtful: list[str]) -> None:
    if doubtful:
        raise DataError(
            f"the point in {doubtful[0]} could mark decimals or thousands; "
            f"write {doubtful[0].replace('.', '')} or {doubtful[0]}0"
        )


def _quotes_decimal_commas(lines: list[str]) -> bool:
    """Tells whether numbers with decimal commas stand in quotes, as a spreadsheet puts them between commas."""
    has_quoted_number = any(re.search(r'"[-+]?\d*,\d[^",]*"', line) for line in lines)
    return has_quoted_number and any(re.search(r'",|,"', line) for line in lines)


def _with_spaces_or_commas(lines: list[str], one_row: bool, is_data: bool) -> Cells:
    """Splits lines at tabs, spaces or commas, once it has settled whether the commas mark decimals."""
    spaced = [[cell.strip() for cell in line.split("\t")] if "\t" in line.strip() else line.split() for line in lines]
    cells = [cell for row in spaced for cell in row]
    commas = [cell for cell in cells if "," in cell]
    if any("\t" in line.strip() for line in lines):
        _refuse_spaced_thousands(cells)
        # A spreadsheet that writes other numbers with no decimals would not end a fraction with 0.
        _refuse_thousands([cell for cell in _may_be_thousands(cells) if cell.endswith("0")])
    if not commas:
        return listed(lines) if any(" " in cell for cell in cells) else spaced
    if not all(map(_COMMA_DECIMAL.fullmatch, commas)):
        return listed(lines)
    has_columns = any(len(row) > 1 for row in spaced)
    if has_columns or _is_column_of_decimals(commas, len(lines), one_row, is_data):
        return with_points(spaced, could_group=True)
    return listed(lines)


def _is_column_of_decimals(commas: list[str], line_count: int, one_row: bool, is_data: bool) -> bool:
    """Tells whether lines with one comma each are one column with decimal commas, rather than two columns."""
    if line_count == 1:
        return False
    if one_row:
        return True
    below_one = [bool(re.match(r"-?0,", cell)) for cell in commas]
    if len(commas) < line_count:  # two columns would have a comma in every line
        return any(below_one)
    if any(re.search(r",0\d", cell) for cell in commas):  # nobody writes the number 05
        return True
    if all(below_one):
        remedy = "write '.' for decimals or ', ' between"
        if not is_data:
            raise DataError(f"could be two columns, or one with decimal commas; {remedy}")
        note("commas", f"took {commas[0]} as two columns, not as one number with a decimal comma; {remedy}")
    return False


def with_points(rows: Cells, could_group: bool = False) -> Cells:
    """Turns decimal commas into points. If they `could_group` thousands, it refuses cells that all look so."""
    commas = [cell for row in rows for cell in row if "," in cell]
    if commas and could_group and all(_THOUSANDS.fullmatch(cell) for cell in commas):
        raise DataError(f"the comma in {commas[0]} could mark decimals or thousands; write '.' for decimals only")
    if commas and any("." in cell for row in rows for cell in row):
        raise DataError("has both ',' and '.' inside numbers; use one of them, for decimals only")
    return [[cell.replace(",", ".") for cell in row] for row in rows]
