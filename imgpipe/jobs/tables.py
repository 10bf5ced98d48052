"""Gathers the tables of a job's inputs into one CSV, in the inputs' order."""

import contextlib
import io
import os
from collections.abc import Sequence
from typing import NamedTuple

from imgpipe.errors import DataError
from imgpipe.formats.base import STDIN, display_name
from imgpipe.graph.tables import TableRow
from imgpipe.jobs.listing import Item
from imgpipe.storage.atomic import NewFile
from imgpipe.storage.files import Sink

# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Rows(NamedTuple):
    """The table of one input."""

    columns: tuple[str, ...]
    rows: list[TableRow]


class TableFile(contextlib.ExitStack):
    """`add` every input, in any order, and then `publish`. A `path` of - is stdout."""

    def __init__(self, path: str, items: Sequence[Item], *, replace: bool) -> None:
        super().__init__()
        self._replace, self._columns = replace, tuple[str, ...]()
        self._order, self._waiting = list(reversed(items)), dict[Item, list[Rows | None]]()
        self._sink: Sink
        if path == STDIN:
            self._sink = Sink(self.enter_context(open(1, "ab", buffering=0, closefd=False)), "stdout")  # noqa: SIM115
        elif not replace and os.path.exists(path):
            raise DataError(f"{path} exists and --no-clobber is set; remove it, or choose another name")
        else:
            self._sink = self.enter_context(contextlib.closing(NewFile(path)))

    def add(self, item: Item, table: Rows | None) -> None:
        """An input that failed has no table."""
        self._waiting.setdefault(item, []).append(table)
        while self._order and self._waiting.get(self._order[-1]):
            due = self._order.pop()
            if table := self._waiting[due].pop():
                self._write(due, table)

    def _write(self, item: Item, table: Rows) -> None:
        import csv

        name, text = display_name(item.path), io.StringIO()
        if self._columns not in ((), table.columns):
            raise DataError(
                f"{name} gives the columns {','.join(table.columns)}, unlike the inputs before it; run it apart"
            )
        writer = csv.writer(text, lineterminator="\n")
        if not self._columns:
            self._columns = table.columns
            writer.writerow(["file", *table.columns])
        cell = f"./{name}" if name.startswith(_FORMULA_STARTS) else name
        writer.writerows((cell, *row) for row in table.rows)
        self._sink.append(os.fsencode(text.getvalue()))

    def publish(self) -> None:
        """If no input gave a table, an old file stays."""
        if isinstance(self._sink, NewFile) and self._columns:
            self._sink.seal()
            self._sink.publish(replace=self._replace)
