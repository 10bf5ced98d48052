"""The hidden folder in which an output is written part by part. docs/formats.md describes it."""

import contextlib
import json
import os
import shutil
import threading
import zlib
from typing import Any, NamedTuple

from imgpipe import system
from imgpipe.errors import DataError
from imgpipe.notes import Note
from imgpipe.storage.atomic import make_folder
from imgpipe.storage.files import Sink

VERSION = 1
_LOG = "parts.jsonl"


class Task(NamedTuple):
    """One part of one round."""

    round: int
    part: int


class Done(NamedTuple):
    """What a task reports."""

    notes: tuple[Note, ...] = ()
    device: str = ""
    seconds: tuple[tuple[str, float], ...] = ()


class Taken(Exception):
    """Another run is writing the same output."""


class Staging:
    """Only the run that leads the job uses this. Workers just write into the files under `files`."""

    def __init__(self, output: str, umask: int | None) -> None:
        target = os.path.realpath(output)
        name = f".imgpipe-{zlib.crc32(os.fsencode(os.path.basename(target))):08x}.parts"
        self.folder, self._umask = os.path.join(os.path.dirname(target), name), umask
        make_folder(self.folder, umask)
        path = os.path.join(self.folder, _LOG)
        self._log, self._lock = Sink(open(path, "a+b", buffering=0), path), threading.Lock()  # noqa: SIM115
        self._in_use = system.Lock(path)
        if self._in_use.is_taken:
            self._let_go()
            raise Taken
        self.files = ""
        self.done: dict[Task, Done] = {}

    def resumed(self, job: str, names: list[str]) -> bool:
        """Takes over what an earlier run of this `job` finished, if all its files are still there."""
        head, *lines = self._entries() or [{}]
        if isinstance(version := head.get("version"), int) and version > VERSION:
            self._let_go()
            raise DataError(f"{self.folder} is from a newer imgpipe; upgrade, or run without --resume")
        files = os.path.join(self.folder, os.path.basename(str(head.get("files"))))
        if head.get("job") != job or not all(os.path.exists(os.path.join(files, name)) for name in names):
            return False
        self.files = files
        for line in lines:
            with contextlib.suppress(KeyError, TypeError):
                found = tuple(Note(*each) for each in line["notes"])
                self.done[Task(line["round"], line["part"])] = Done(found)
        self._log.append(b"\n")  # ends a torn line
        return True

    def _entries(self) -> list[dict[str, Any]]:
        self._log.stream.seek(0)
        entries = []
        for line in self._log.stream.read().splitlines():
            with contextlib.suppress(ValueError):  # a line that a crash tore
                entries.append(json.loads(line))
        return [entry for entry in entries if isinstance(entry, dict)]

    def start(self, job: str) -> None:
        """Its files get a new name, so that a worker of an earlier run cannot write into them."""
        self.forget()
        for name in set(os.listdir(self.folder)) - {_LOG}:
            shutil.rmtree(os.path.join(self.folder, name), ignore_errors=True)
        self.files = os.path.join(self.folder, name := os.urandom(8).hex())
        make_folder(self.files, self._umask)
        self._append({"version": VERSION, "job": job, "files": name})

    def add(self, task: Task, done: Done) -> None:
        with self._lock:
            self._append({**task._asdict(), "notes": done.notes})
            self.done[task] = done

    def _append(self, entry: dict[str, Any]) -> None:
        self._log.append(json.dumps(entry).encode() + b"\n")

    def forget(self) -> None:
        self._log.stream.truncate(0)
        self.done = {}

    def close(self) -> None:
        """The folder stays only if it has finished parts."""
        if not self._log.stream.closed:
            self._let_go()
            if not self.done:
                shutil.rmtree(self.folder, ignore_errors=True)

    def _let_go(self) -> None:
        self._log.stream.close()
        self._in_use.close()
