"""Keeps the record in an output folder, which tells where each result came from, and what --resume may skip.

An entry is written before its file gets its name, and counts only while that file is as it says. So a run may be
stopped at any point. docs/formats.md describes the format.
"""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from imgpipe.formats.shared.base import split_member
from imgpipe.jobs import names
from imgpipe.jobs.listing import Item
from imgpipe.jobs.origins import Origin, Origins
from imgpipe.machine import system
from imgpipe.storage.atomic import stamp_of
from imgpipe.storage.checksums import checksum_of
from imgpipe.storage.journal import KeyedJournal, Line

if TYPE_CHECKING:
    from imgpipe.jobs.old_records import OldRecords, OldResult

VERSION = 2
FOLDER = ".imgpipe-record"


class Entry(NamedTuple):
    """Holds what the record knows of one output."""

    name: str
    """The output's path within the record's folder."""
    stamp: str
    """The output's size and time when it was written, as `stamp_of` gives them."""
    origin: Origin
    run: str = ""
    """A random mark that the outputs of one input and one run share."""
    next: str = ""
    """The name of the run's next output. The last output has the name of the first."""
    checksum: int | None = None
    stem: str = ""
    """The input's stem, if the output may have to move to a name that has it."""
    boot: str = ""
    """A mark of the machine that wrote the file, which changes when it restarts. Empty if the file was synced."""


# The type that each field of an `Entry` has in a line of JSON.
_TYPES = (str, str, list, str, str, int | None, str, str)


def stem_of(item: Item) -> str:
    """Gives what {stem} stands for in the names of an input's outputs."""
    return names.render("{stem}", item.file, index=0, ext="")


def _is_inside(name: str) -> bool:
    """Tells whether a relative path stays inside its folder."""
    return "\0" not in name and all(map(system.is_plain_name, name.replace(os.sep, "/").split("/")))


def _entry_in(line: Line) -> Entry | None:
    """Gives a line's entry, or None if the line is damaged, of another version, or names a file outside the folder."""
    values = [line.get(field) for field in Entry._fields]
    if line.get("version") != VERSION or not all(map(isinstance, values, _TYPES)):
        return None
    entry = Entry._make(values)
    is_sound = len(entry.origin) == len(Origin._fields) and _is_inside(f"{entry.name}/{entry.stem}_")
    return entry._replace(origin=Origin(*entry.origin)) if is_sound else None


class Record:
    """Reads and extends the record of one folder. With --recursive, that lies `levels` below the one the user named."""

    def __init__(self, folder: str, umask: int | None = None, levels: int = 0) -> None:
        self._prefix, self._levels = os.path.join(folder, ""), levels
        self._journal = KeyedJournal(os.path.join(folder, FOLDER), umask, self._still_needed)
        self.origins = Origins(folder)

    def exists(self) -> bool:
        return os.path.isdir(self._journal.folder)

    def path_of(self, name: str) -> str:
        """Gives the path of the file that has this name in the record."""
        return self._prefix + name

    def name_of(self, path: str) -> str:
        """Gives the name that the record has for this path."""
        return path.removeprefix(self._prefix).replace(os.sep, "/")

    def locked(self, path: str) -> contextlib.AbstractContextManager[object]:
        """Gives a context during which no other run can publish under this name."""
        return self._journal.locked(system.comparable(self.name_of(path)))

    def add(self, entries: Sequence[Entry], work: str = "") -> None:
        """Records the outputs of one run. With the digest of its `work`, `finished_outputs` finds them too."""
        run = os.urandom(6).hex()
        for entry, following in zip(entries, [*entries[1:], entries[0]], strict=True):
            fields = {"version": VERSION, **entry._asdict(), "run": run, "next": following.name}
            resuming = [f"/{work}"] if work and entry is entries[-1] else []
            self._journal.add(fields, system.comparable(entry.name), *resuming)

    def _entries(self, key: str) -> Iterator[Entry]:
        return filter(None, map(_entry_in, self._journal.find(key)))

    def entries_for(self, name: str) -> list[Entry]:
        """Lists what has been written under this name, from the newest."""
        return list(self._entries(system.comparable(name)))

    def entry_of(self, path: str) -> Entry | None:
        """Finds the entry of a file, or gives None unless the file is a result, and still as it was written."""
        name, stamp = self.name_of(path), stamp_of(path)
        if stamp is None:
            return None
        for entry in (entries := self.entries_for(name)):
            if entry.stamp == stamp:
                return entry
        if copied := next(filter(self._has_its_bytes, entries), None):
            return copied._replace(stamp=stamp)
        old = self._old.result_with(name.replace("/", os.sep), stamp)
        return self._from_old(old, name, stamp) if old else None

    def _has_its_bytes(self, entry: Entry) -> bool:
        """Tells whether an entry's file has the recorded size and checksum."""
        path = self.path_of(entry.name)
        with contextlib.suppress(OSError):
            if entry.checksum is not None and entry.stamp.startswith(f"{(size := os.path.getsize(path))}:"):
                with open(path, "rb", buffering=0) as stream:
                    return checksum_of(stream, size) == entry.checksum
        return False

    def _is_intact(self, entry: Entry) -> bool:
        """Tells whether an entry's file is as it was written, by its stamp or else by its bytes."""
        return stamp_of(self.path_of(entry.name)) == entry.stamp or self._has_its_bytes(entry)

    def _whole_run(self, entry: Entry) -> dict[str, Entry]:
        """Follows `next` from output to output, as far as their entries are still there."""
        run = {entry.name: entry}
        while entry.next not in run:
            mark = entry.run
            if not (following := [each for each in self.entries_for(entry.next) if each.run == mark]):
                break
            run[entry.next] = entry = following[0]
        return run

    def run_of(self, entry: Entry) -> list[Entry]:
        """Lists the outputs that were written together with this one, itself too, and are still as they were."""
        if entry.run:
            run = self._whole_run(entry)
        elif old := self._old.result_with(entry.name.replace("/", os.sep), entry.stamp):
            run = {name: entry._replace(name=name, stamp=stamp) for name, stamp in old.outputs.items()}
        else:
            return [entry]
        return [each for name, each in sorted(run.items()) if _is_inside(name) and self._is_intact(each)]

    def finished_outputs(self, work: str, input_path: str) -> list[str]:
        """Lists the outputs of this work on this input, if all of them are there."""
        for entry in self._entries(f"/{work}"):
            if entry.origin.is_same(self.origins.of(input_path)):
                run = self._whole_run(entry)
                if all(each.next in run and self._is_sure(each) for each in run.values()):
                    return list(map(self.path_of, run))
        return []

    def _is_sure(self, entry: Entry) -> bool:
        """Tells whether --resume may trust an entry's file.

        A file that was not synced may have kept its stamp in a power cut, and lost its bytes.
        """
        has_its_stamp = stamp_of(self.path_of(entry.name)) == entry.stamp
        return has_its_stamp and (not may_be_cut(entry) or self._has_its_bytes(entry))

    def _still_needed(self, lines: list[Line]) -> list[Line]:
        """Picks the latest line for each name, whose file may be about to come, and any whose file is there."""
        entries = [(line, entry) for line in lines if (entry := _entry_in(line))]
        latest = {line.get("key"): line for line, _ in entries}
        return [
            line
            for line, entry in entries
            if latest.get(system.comparable(entry.name)) is line or stamp_of(self.path_of(entry.name)) == entry.stamp
        ]

    @functools.cached_property
    def _old(self) -> "OldRecords":
        from imgpipe.jobs.old_records import OldRecords

        return OldRecords(self._prefix, self._levels)

    def _from_old(self, old: "OldResult", name: str, stamp: str) -> Entry:
        """Makes an entry for an output that only a record of version 1 knows."""
        if os.path.exists(split_member(old.input)[0]):
            origin = self.origins.of(old.input)
        else:
            origin = Origin.of_lost(old.input, old.input_stamp)
        return Entry(name, stamp, origin, stem=stem_of(Item(old.input)))


def may_be_cut(entry: Entry) -> bool:
    """Tells whether the power may have failed before this file reached the disk."""
    return entry.boot not in ("", system.boot_mark())
