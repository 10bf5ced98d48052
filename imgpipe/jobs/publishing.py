"""Gives one input's finished files their names, records them, and clears away what they outdate."""

import contextlib
import itertools
import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from imgpipe.formats.raw import sidecar
from imgpipe.jobs import world_files
from imgpipe.jobs.digests import work_digest
from imgpipe.jobs.outputs import Outputs
from imgpipe.jobs.preparing import Prepared
from imgpipe.jobs.record import Entry, stem_of
from imgpipe.jobs.safety import Files, Guard, is_shared_name
from imgpipe.machine import system
from imgpipe.messages.errors import DataError
from imgpipe.messages.notes import note
from imgpipe.storage.atomic import parts_folder, remove, stamp_of, sync_all
from imgpipe.storage.syncing import sync

# What GDAL keeps beside a picture: its overviews, its mask, and statistics and georeferencing.
_GDAL_SUFFIXES = (".ovr", ".msk", ".aux.xml", ".msk.ovr", ".ovr.aux.xml")
# A file gets a checksum where reading it again takes little time, next to that of making it.
_SUMMED_BYTES, _SUMMED_ENCODED_BYTES = 1 << 20, 1 << 26
_QUICK_CODEC_SECONDS = 1e-9
# A stem is cut to this many bytes, which leaves room for the rest of a name.
_LONGEST_STEM = 200
# A record that belongs to another user stops no job.
_UNWRITABLE = (PermissionError, FileExistsError, NotADirectoryError)
_NO_LOCK: contextlib.AbstractContextManager[object] = contextlib.nullcontext()


class Changes(NamedTuple):
    """Says what happened to other files when an input's own were published."""

    moved: tuple[tuple[str, str], ...] = ()
    """The old and the new path of each result of another input that was moved aside."""
    removed: tuple[str, ...] = ()
    replaced_unknown: tuple[str, ...] = ()
    """Files named filter.NN.bin that the record did not know."""

    def with_paths(self, changed: Callable[[str], str]) -> "Changes":
        """Gives the same changes, with each path put through `changed`."""
        moved = tuple((changed(old), changed(new)) for old, new in self.moved)
        return Changes(moved, tuple(map(changed, self.removed)), tuple(map(changed, self.replaced_unknown)))


class Publication:
    """Takes the finished files of one input to their names.

    `to_sync` lists the files that have to be on the disk first, so that a caller can sync those of many inputs at once.
    """

    def __init__(
        self, guard: Guard, prepared: Prepared, files: Files, outputs: Outputs, preview: str | None = None
    ) -> None:
        outputs.seal(closes=False)
        self._guard, self._job, self._prepared, self._files = guard, guard.job, prepared, files
        self._record = guard.record_for(prepared.item)
        self._new = {file.name: file for file in outputs.files}
        self._results = [path for path in self._new if path != preview]
        is_slow = prepared.destination.format.codec_seconds > _QUICK_CODEC_SECONDS
        most = _SUMMED_ENCODED_BYTES if is_slow else _SUMMED_BYTES
        self._checksums = {path: self._new[path].checksum(most) for path in self._results if files.origin}
        # After a restart, --resume trusts only a file that was synced, or that it can check.
        may_be_resumed = self._job.resumes or self._job.is_on_cluster
        unsure = [path for path, checksum in self._checksums.items() if checksum is None and may_be_resumed]
        self.to_sync = [self._new[path] for path in dict.fromkeys([*files.replaced, *unsure]) if path in self._new]

    def publish(self) -> Changes:
        """Records the files and gives them their names.

        It refuses, and changes nothing, if another run has meanwhile written something that has to stay.
        """
        sync_all(self.to_sync)
        files, lock = self._files, _NO_LOCK
        try:
            lock = self._record.locked(self._results[0]) if files.origin else lock
        except _UNWRITABLE as error:
            _note_unwritable(error)
        with lock:
            if files.stamps != {path: stamp_of(path) for path in self._results}:  # another run came between
                files = self._guard.judge(self._prepared, self._results, files.origin)
            changes = self._publish(files)
        if not (self._guard.is_fresh or self._job.write.streamed) and self._prepared.destination.format.takes_parts:
            discard_old_parts(self._results)
        return changes

    def _publish(self, files: Files) -> Changes:
        """Moves other inputs' results aside, names the new files, and removes what they outdate, as `files` says."""
        if not any(files.stamps.values()):
            self._record_and_name(kept=())
            return Changes()
        for path in files.kept:
            if not self._new[path].is_there_already():
                raise DataError(f"{path} exists with other content, and is kept; move it, or choose another -o")
        aside = [self._move_aside(run) for run in self._runs(files.displaced)]
        moved = [pair for each in aside for pair in each.moved]
        # Most often the earlier run had just these outputs, and the record need not be asked for others.
        met = {(each.name, each.run) for each in files.outdated}
        is_whole = all((each.next, each.run) in met for each in files.outdated)
        runs = [files.outdated] if is_whole else self._runs(files.outdated)
        stale = [self._record.path_of(entry.name) for run in runs for entry in run]
        sync_all([self._new[path] for path in files.replaced if os.path.exists(path)])
        self._record_and_name(set(files.kept))
        known = [*stale, *(old for old, _ in moved)]
        removed = [path for each in aside for path in each.removed]
        removed += self._remove(going_with([*files.replaced, *known], self._prepared), but=self._new)
        unknown = sorted(filter(is_shared_name, set(files.replaced).difference(known) if files.origin else ()))
        return Changes(tuple(moved), tuple(removed), tuple(unknown))

    def _record_and_name(self, kept: Container[str]) -> None:
        """Records the results, and then gives each file its name, unless the file with that name is to be `kept`."""
        if self._files.origin:
            item, stamp, settings = self._prepared.item, self._prepared.stamp, self._job.settings
            entries = [self._entry(path, is_kept=path in kept) for path in self._results]
            self._add_to_record(entries, stamp and settings and work_digest(settings, item, stamp))
        for path, file in self._new.items():
            if path not in kept:
                file.publish(replace=not self._job.write.no_clobber)

    def _add_to_record(self, entries: list[Entry], work: str = "") -> None:
        try:
            self._record.add(entries, work)
        except _UNWRITABLE as error:
            _note_unwritable(error)

    def _entry(self, path: str, *, is_kept: bool) -> Entry:
        assert self._files.origin is not None
        file = self._new[path]
        return Entry(
            self._record.name_of(path),
            (stamp_of(path) if is_kept else file.stamp) or "",
            self._files.origin,
            checksum=self._checksums[path],
            stem=stem_of(self._prepared.item) if is_shared_name(path) else "",
            boot="" if file.is_synced and not is_kept else system.boot_mark(),
        )

    def _runs(self, entries: Iterable[Entry]) -> Iterator[list[Entry]]:
        """Yields all outputs of each run that wrote one of these entries, once for each run."""
        seen: set[str] = set()
        for entry in entries:
            if entry.name not in seen:
                run = self._record.run_of(entry)
                seen.update(each.name for each in run)
                yield run

    def _move_aside(self, run: list[Entry]) -> Changes:
        """Gives another input's results the names that a batch would have."""
        record = self._record
        run = [each for each in run if not self._guard.is_input(record.path_of(each.name), self._prepared.item)]
        if not run:
            return Changes()
        renamed = next(each for each in _other_names(run) if self._may_move(run, each))
        moves = [(record.path_of(old.name), record.path_of(new.name)) for old, new in zip(run, renamed, strict=True)]
        earlier = filter(None, (record.entry_of(new) for _, new in moves))
        stale = [record.path_of(entry.name) for each in self._runs(earlier) for entry in each]
        sync([old for old, new in moves if os.path.exists(new)])
        self._add_to_record(renamed)
        for old, new in moves:
            os.replace(old, new)
        removed = self._remove(_with_belongings(stale), but={*self._new, *(new for _, new in moves)})
        return Changes(tuple(moves), tuple(removed))

    def _may_move(self, run: list[Entry], renamed: list[Entry]) -> bool:
        """Tells whether each new name is free, or has a result of the same input that is older or no different."""
        record = self._record
        for old, new in zip(run, renamed, strict=True):
            source, target = record.path_of(old.name), record.path_of(new.name)
            if not os.path.lexists(target):
                continue
            there = record.entry_of(target)
            if not (there and there.origin.is_same(old.origin)) or self._guard.is_input(target, self._prepared.item):
                return False
            if os.stat(target).st_mtime_ns > os.stat(source).st_mtime_ns:
                import filecmp

                if len(record.run_of(there)) > len(run) or not filecmp.cmp(source, target, shallow=False):
                    return False
        return True

    def _remove(self, paths: Iterable[str], *, but: Iterable[str]) -> list[str]:
        """Removes those of these files that exist, unless they are inputs, and lists them."""
        removed = []
        for path in sorted(set(paths).difference(but)):
            if os.path.lexists(path) and not self._guard.is_input(path, self._prepared.item):
                remove(path)
                removed.append(path)
        return removed


def _note_unwritable(error: OSError) -> None:
    note("record", f"cannot write {error.filename}, so running this again may need --overwrite")


def discard_old_parts(outputs: list[str]) -> None:
    """Removes what interrupted runs left of outputs that have now been written."""
    for path in outputs:
        if system.is_there(parts_folder(path)):
            from imgpipe.jobs import staging

            staging.discard(path)


def going_with(gone: Iterable[str], prepared: Prepared) -> list[str]:
    """Lists files that a result replaces or outdates, with all that goes with them."""
    paths = dict.fromkeys(gone)
    return [*_with_belongings(paths), *(world for path in paths for world in world_files.outdated(path, prepared))]


def _with_belongings(paths: Iterable[str]) -> Iterator[str]:
    """Yields each path, and the files beside it that describe its pixels."""
    for path in dict.fromkeys(paths):
        yield path
        yield from filter(os.path.isfile, filter(system.is_there, (path + suffix for suffix in _GDAL_SUFFIXES)))
        if sidecar.exists(path):
            yield sidecar.path_of(path)


def _other_names(run: Sequence[Entry]) -> Iterator[list[Entry]]:
    """Yields a run's entries under the names of a batch, and then under others, for when two inputs share a stem."""
    stem, mark = os.fsdecode(os.fsencode(run[0].stem)[:_LONGEST_STEM]), "".join(run[0].origin)[:6]
    numbered = (f"{stem}-{mark}-{number}" for number in itertools.count(2))
    for start in itertools.chain([stem, f"{stem}-{mark}"], numbered):
        paths = (entry.name.rpartition("/") for entry in run)
        yield [
            entry._replace(name=f"{folder}{slash}{start}_{name}", stem="")
            for entry, (folder, slash, name) in zip(run, paths, strict=True)
        ]
