"""Keeps the hidden folder in which an output is written part by part. docs/formats.md describes it."""

import contextlib
import os
import shutil
import threading
from typing import NamedTuple

from imgpipe.machine import system
from imgpipe.messages.errors import DataError
from imgpipe.messages.notes import Note
from imgpipe.storage.atomic import make_folder, make_private, open_private, parts_folder, stamp_of
from imgpipe.storage.files import Sink
from imgpipe.storage.journal import Line, as_bytes, lines_in
from imgpipe.storage.receipts import Receipt, are_intact, trim_to

VERSION = 2
_LOG = "parts.jsonl"


class Task(NamedTuple):
    """Names one part of one round, each by its number."""

    round: int
    part: int


class Done(NamedTuple):
    """Holds what a finished part reports."""

    notes: tuple[Note, ...] = ()
    device: str = ""
    seconds: tuple[tuple[str, float], ...] = ()
    receipts: tuple[Receipt, ...] = ()


class Taken(Exception):
    """Says that another run is writing the same output."""


class Staging:
    """Locks an output's hidden folder, and logs its finished parts.

    Only the run that leads the job uses this. Workers just write into the staged files, in the subfolder `files`.
    """

    def __init__(self, output: str, umask: int | None) -> None:
        self.folder, self._umask = os.path.realpath(parts_folder(output)), umask
        make_folder(self.folder, umask)
        make_private(self.folder)
        path = os.path.join(self.folder, _LOG)
        self._log = Sink(open(path, "a+b", buffering=0, opener=open_private), path)  # noqa: SIM115
        self._lock = threading.Lock()
        self._in_use = system.Lock(path)
        if self._in_use.is_taken:
            self._let_go()
            raise Taken
        self.files = ""
        self.done: dict[Task, Done] = {}
        self.is_published = False

    def resumed(self, digest: str, outputs: list[str]) -> bool:
        """Takes over the parts that an earlier run with this `digest` finished, and tells whether there was one.

        A part counts only if its bytes are still there.
        """
        head, *lines = self._entries() or [{}]
        if isinstance(version := head.get("version"), int) and version > VERSION:
            self._let_go()
            raise DataError(f"{self.folder} is from a newer imgpipe; upgrade, or run without --resume")
        if version != VERSION or head.get("job") != digest or not lines:
            return False
        finished = dict(filter(None, map(_finished_part, lines)))
        if stamps := lines[-1].get("published"):  # it was stopped while it tidied up
            self.done, self.is_published = finished, bool(stamps == list(map(stamp_of, outputs)))
            return self.is_published
        if head.get("files") not in self._subfolders():
            return False
        self.files = os.path.join(self.folder, head["files"])
        self.done = {task: done for task, done in finished.items() if are_intact(self.files, done.receipts)}
        trim_to(self.files, (receipt for done in self.done.values() for receipt in done.receipts))
        self._log.append(b"\n")  # ends a torn line
        return True

    def _subfolders(self) -> list[str]:
        with os.scandir(self.folder) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]

    def _entries(self) -> list[Line]:
        self._log.stream.seek(0)
        return lines_in(self._log.stream.read())

    def start(self, digest: str) -> None:
        """Forgets any earlier parts, and starts a log for the job with this `digest`.

        The subfolder of staged files gets a new name, so that a worker of an earlier run cannot write into them.
        """
        self.forget()
        self.files = os.path.join(self.folder, name := os.urandom(8).hex())
        make_folder(self.files, self._umask)
        make_private(self.files)
        self._append({"version": VERSION, "job": digest, "files": name})

    def add(self, task: Task, done: Done) -> None:
        """Logs a finished part, from any thread."""
        with self._lock:
            self._append({**task._asdict(), "notes": done.notes, "device": done.device, "receipts": done.receipts})
            self.done[task] = done

    def mark_published(self, stamps: list[str | None]) -> None:
        """Records the stamps of the outputs, so that they are not computed again if the run is stopped after this."""
        self._append({"published": stamps})
        self.is_published = True

    def _append(self, entry: Line) -> None:
        self._log.append(as_bytes(entry))

    def forget(self) -> None:
        """Removes all staged files, and then empties the log."""
        for name in self._subfolders():
            shutil.rmtree(os.path.join(self.folder, name), ignore_errors=True)
        self._log.stream.truncate(0)
        self.done, self.is_published = {}, False

    def close(self) -> None:
        """Lets go of the folder. It stays only if its log has finished parts, of this run or an earlier one."""
        if not self._log.stream.closed:
            has_parts = bool(self.done) or len(self._entries()) > 1
            self._let_go()
            if not has_parts:
                shutil.rmtree(self.folder, ignore_errors=True)

    def _let_go(self) -> None:
        self._log.stream.close()
        self._in_use.close()


def _finished_part(line: Line) -> tuple[Task, Done] | None:
    """Gives the part that a line of the log tells of, or None if it tells of none."""
    try:
        found = tuple(Note(*each) for each in line["notes"])
        receipts = tuple(Receipt(*each) for each in line["receipts"])
        return Task(line["round"], line["part"]), Done(found, line["device"], receipts=receipts)
    except (KeyError, TypeError):
        return None


def discard(output: str) -> None:
    """Removes the parts that an earlier run left of this output, unless a run is at work on them."""
    with contextlib.suppress(Taken, OSError), contextlib.closing(Staging(output, None)) as staging:
        staging.forget()
