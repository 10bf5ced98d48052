"""Gathers the tables of a job's inputs into one CSV, in the inputs' order."""

import contextlib
import io
import os
from collections.abc import Sequence

import numpy as np

from imgpipe.backends.cpu.text import text_of
from imgpipe.formats.shared.base import STDIN, display_name
from imgpipe.graph.types import Array
from imgpipe.jobs.listing import Item
from imgpipe.jobs.outcome import Member
from imgpipe.machine.system import is_terminal
from imgpipe.messages.errors import DataError, counted, escaped
from imgpipe.storage.atomic import NewFile
from imgpipe.storage.files import Sink

# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class TableFile(contextlib.ExitStack):
    """Writes the CSV of a job's tables: `add` every input, in any order, and then `publish`.

    A `path` of - is stdout. With `names_files`, a first column names each row's input.
    """

    def __init__(self, path: str, items: Sequence[Item], *, replace: bool, names_files: bool) -> None:
        super().__init__()
        self._names_files = names_files
        self._replace, self._columns = replace, tuple[str, ...]()
        self._order, self._waiting = list(reversed(items)), dict[Item, list[Array | None]]()
        self._row_count = 0
        self._is_on_terminal = path == STDIN and is_terminal(1)
        self._sink: Sink
        if path == STDIN:
            self._sink = Sink(self.enter_context(open(1, "wb", buffering=0, closefd=False)), "stdout")  # noqa: SIM115
        else:
            self._sink = self.enter_context(contextlib.closing(NewFile(path)))

    def add(self, item: Item, table: Array | None) -> None:
        """Takes an input's table, or None if the input failed, and writes all tables that are now due."""
        self._waiting.setdefault(item, []).append(table)
        while self._order and self._waiting.get(self._order[-1]):
            due = self._order.pop()
            if (table := self._waiting[due].pop()) is not None:
                self._write(due, table)

    def add_frames(self, members: Sequence[Member]) -> None:
        """Adds a row for each frame that the inputs of --collect have given, with its number in the output."""
        start = 0
        for member in members:
            frames = np.arange(start, start + member.frames, dtype=np.int64).view([("frame", np.int64)])
            self.add(Item(member.path), frames if member.frames else None)
            start += member.frames

    def _write(self, item: Item, records: Array) -> None:
        name, columns = display_name(item.path), records.dtype.names or ()
        name = escaped(name) if self._is_on_terminal else name
        if self._columns not in ((), columns):
            raise DataError(f"{name} gives the columns {','.join(columns)}, unlike the inputs before it; run it apart")
        if not self._columns:
            self._columns = columns
            self._sink.append(_line(["file", *columns] if self._names_files else list(columns)).encode())
        self._row_count += len(records)
        cell = _line([f"./{name}" if name.startswith(_FORMULA_STARTS) else name]).removesuffix("\n")
        start = os.fsencode(f"{cell},") if self._names_files else b""
        for piece in text_of(records, [start, *[b","] * (len(columns) - 1), b"\n"]):
            self._sink.append(piece)

    def publish(self) -> str | None:
        """Gives the file its name, and describes it for the report.

        It gives None for stdout, or if no input gave a table. An old file then stays.
        """
        if not isinstance(self._sink, NewFile) or not self._columns:
            return None
        self._sink.seal()
        self._sink.publish(replace=self._replace)
        return f"{self._sink.name} ({counted(self._row_count, 'row')})"


def _line(cells: list[str]) -> str:
    """Gives one line of CSV, with its cells quoted as needed."""
    import csv

    csv.writer(text := io.StringIO()).writerow(cells)
    return text.getvalue().removesuffix("\r\n") + "\n"
