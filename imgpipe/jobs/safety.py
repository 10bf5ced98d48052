"""Decides which files a job may replace, and refuses the others."""

import functools
import os
import re
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from imgpipe import formats
from imgpipe.formats.raw import sidecar
from imgpipe.formats.shared.base import STDIN, split_member
from imgpipe.jobs import world_files
from imgpipe.jobs.destination import is_stream
from imgpipe.jobs.listing import Item
from imgpipe.jobs.origins import Origin
from imgpipe.jobs.preparing import Job, Prepared
from imgpipe.jobs.record import Entry, Record, may_be_cut
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.storage.atomic import FileId, file_id, stamp_of

# The names of one raw input's results, which scripts use for input after input.
_SHARED_NAME = re.compile(r"filter\.\d+\.[\w.]+")


class NotOurs(DataError):
    """Says that a name which imgpipe derived is taken, and not by an earlier result of the same input."""


class Files(NamedTuple):
    """Says what is to become of the files that an input's outputs meet."""

    written: list[str]
    """The paths of all outputs, with their sidecars."""
    replaced: list[str]
    """The paths at which a file exists and is replaced."""
    kept: list[str]
    """The paths whose files have to stay. The new output may only confirm such a file, by having the same bytes."""
    outdated: list[Entry]
    """The earlier results among the replaced files."""
    displaced: list[Entry]
    """Results of other inputs, which first move to other names."""
    stamps: dict[str, str | None]
    """The stamp at each path, or None if it was free. The other fields hold only while the stamps stay."""
    origin: Origin | None
    """The input's origin, if the outputs go into a record."""


def check_side_outputs(job: Job, items: Iterable[Item], *, replace: bool) -> None:
    """Refuses a table or a PSF that would take the place of an input, or of any file unless it may `replace` one."""
    for title, path in job.side_outputs(preview=None):
        if path == STDIN or not (found := file_id(path)):
            continue
        if found in ids_read([*job.files, *(each for item in items for each in item.paths)]):
            raise UsageError(f"{title} is also an input, which is never overwritten; choose another name")
        if not replace:
            raise DataError(f"{path} exists and --no-clobber is set; remove it, or choose another name")


def ids_read(paths: list[str]) -> set[FileId]:
    """Gives the identities of these files, and of those that are read with them."""
    found = (file_id(0 if each == STDIN else each) for path in paths for each in formats.files_read(path))
    return {each for each in found if each}


def is_shared_name(path: str) -> bool:
    """Tells whether a name is like filter.00.bin, which the raw results of any input get."""
    return _SHARED_NAME.fullmatch(os.path.basename(path)) is not None


class Guard:
    """Checks one job's outputs against its inputs, the records, and the files that are there already."""

    def __init__(self, job: Job) -> None:
        self.job, self._own = job, ids_read(job.files)
        self.protected: Container[FileId] = ()
        """The inputs of a whole batch. If this is empty, only the files of the input at hand are protected."""
        self.is_fresh = False
        """Whether the outputs' folder was empty when the job began. Their names are then looked up only at the end."""
        self._record_in = functools.lru_cache(maxsize=256)(self._open_record)
        self._ids_of = functools.lru_cache(maxsize=256)(lambda item: ids_read(item.paths))

    def _open_record(self, subfolder: str) -> Record:
        write = self.job.write
        if write.template is None:
            return Record(os.path.dirname(write.target or ""), self.job.umask)
        levels = subfolder.count(os.sep) + 1 if subfolder else 0
        return Record(os.path.join(write.target or "", subfolder), self.job.umask, levels)

    def record_for(self, item: Item) -> Record:
        """Gives the record of the folder that an input's outputs go into."""
        return self._record_in(item.subfolder)

    def is_result(self, path: str, item: Item) -> bool:
        """Tells whether this file, by any path, is in the record that this input's outputs go into."""
        record = self.record_for(item)
        name = os.path.relpath(os.path.realpath(path), os.path.realpath(record.path_of("")))
        return record.entry_of(record.path_of(name)) is not None

    def paths_written(self, prepared: Prepared) -> list[str]:
        """Lists the files of an input's result, and then their sidecars."""
        write, destination, paths = self.job.write, prepared.destination, prepared.destination.paths
        if write.streamed:
            return paths
        return paths + [
            other for path in paths for other in destination.format.companions(path, destination.each.options)
        ]

    def check(self, prepared: Prepared, preview: str | None) -> Files:
        """Refuses outputs that would harm an input or another file, and says what they replace. It changes nothing."""
        paths = self.paths_written(prepared)
        self._refuse_clashes(paths, preview)
        is_recorded = bool(paths) and not self.job.write.streamed and self._keeps_record(prepared)
        origin = self.record_for(prepared.item).origins.of(prepared.item.path) if is_recorded else None
        if preview and file_id(preview) and not is_stream(preview):
            self._refuse_harm(preview, prepared)
            if self.job.write.no_clobber:
                raise _clobbering(preview)
        if self.is_fresh:
            return Files(
                paths, replaced=[], kept=[], outdated=[], displaced=[], stamps=dict.fromkeys(paths), origin=origin
            )
        if not self.job.write.streamed:
            world_files.refuse_misplacing(prepared)
        return self.judge(prepared, paths, origin)

    def judge(self, prepared: Prepared, paths: Sequence[str], origin: Origin | None) -> Files:
        """Says what is to become of the files that have these names now, and refuses if one may not be replaced."""
        job, own = self.job, set(prepared.destination.paths)
        stamps = {} if job.write.streamed else {path: stamp_of(path) for path in paths}
        files = Files(list(paths), replaced=[], kept=[], outdated=[], displaced=[], stamps=stamps, origin=origin)
        for path in (path for path, stamp in stamps.items() if stamp and not is_stream(path)):
            if job.doubtful and os.path.realpath(path) in job.doubtful:
                files.kept.append(path)
                continue
            self._refuse_harm(path, prepared)
            if job.write.no_clobber:
                self._refuse_clobbering(path)
                files.kept.append(path)
                continue
            if path in own:
                prepared.destination.format.check_replacing(path, prepared.destination.each.metadata.member)
            elif not job.overwrite and _is_foreign_json(path):
                raise _not_ours(path, "is not imgpipe's, and the output's sidecar needs that name")
            if path not in own or self._is_named_whole(prepared):  # a sidecar shares the fate of its file
                files.replaced.append(path)
            else:
                self._judge_derived(path, prepared, files)
        return files

    def _is_named_whole(self, prepared: Prepared) -> bool:
        """Tells whether the user gave the output's whole name, so that imgpipe derived none of it."""
        template = self.job.write.template
        return len(prepared.destination.pieces) == 1 if template is None else "{" not in template

    def _keeps_record(self, prepared: Prepared) -> bool:
        """Tells whether the outputs are recorded. A name given whole starts no record, unless --resume may ask."""
        return not self._is_named_whole(prepared) or bool(self.job.settings) or self.record_for(prepared.item).exists()

    def _judge_derived(self, path: str, prepared: Prepared, files: Files) -> None:
        """Adds a file with a name that imgpipe derived to those that are replaced or displaced, or refuses."""
        assert files.origin is not None
        record, origin = self.record_for(prepared.item), files.origin
        entry = record.entry_of(path)
        is_shared = prepared.destination.format.name == "raw" and is_shared_name(path)
        # With -o x.png, x.00.png and x.01.png are the user's choice for any input.
        takes_any_result = self.job.overwrite or self.job.write.template is None
        if entry and (takes_any_result or entry.origin.is_same(origin)):
            files.replaced.append(path)
            files.outdated.append(entry)
        elif entry and is_shared:
            files.displaced.append(entry)
        elif self.job.overwrite or is_shared or self._was_cut(path, record, origin):
            files.replaced.append(path)
        elif entry:
            raise _not_ours(path, "is the result of another input")
        elif record.entries_for(record.name_of(path)):
            raise _not_ours(path, "has been changed since imgpipe wrote it")
        else:
            raise _not_ours(path, "exists, and is not known as a result of this input")

    def _was_cut(self, path: str, record: Record, origin: Origin) -> bool:
        """Tells whether this is the empty file that a power cut has left of this input's result."""
        entries = record.entries_for(record.name_of(path))[:1]
        return any(may_be_cut(each) and each.origin.is_same(origin) and not os.path.getsize(path) for each in entries)

    def _refuse_clashes(self, paths: list[str], preview: str | None) -> None:
        """Refuses a job of which two outputs share a name, be they images, sidecars, its preview or its table."""
        others = self.job.side_outputs(preview)
        if not others and (len(paths) <= 1 or (self.is_fresh and len(set(paths)) == len(paths))):
            return
        from imgpipe.jobs.clashes import STDOUT, refuse_clashes

        if self.job.write.streamed and not self.job.gives_only_a_table:  # one stream takes all results
            paths = [self.job.write.target or STDOUT]
        refuse_clashes(
            [*zip(paths, paths, strict=True), *((title, STDOUT if path == STDIN else path) for title, path in others)]
        )

    def is_input(self, path: str, item: Item) -> bool:
        """Tells whether the job reads this file, or anything in this folder."""
        found = file_id(path)
        if found in self._own or found in (self.protected or self._ids_of(item)):
            return True
        inputs = (os.path.realpath(split_member(each)[0]) for each in (*item.paths, *self.job.files))
        return os.path.isdir(path) and any(each.startswith(os.path.join(os.path.realpath(path), "")) for each in inputs)

    def _refuse_harm(self, path: str, prepared: Prepared) -> None:
        """Refuses to replace an input, or to put a file in the place of a folder."""
        if os.path.isdir(path) and not prepared.destination.format.is_folder:
            raise DataError(f"the output {path} is a folder; move it, or choose another -o or --name")
        if self.is_input(path, prepared.item):
            raise DataError(
                f"the output {path} is also an input, which is never overwritten; choose another -o or --name"
            )

    def _refuse_clobbering(self, path: str) -> None:
        """Refuses a file that exists under --no-clobber, unless an earlier try at this input may have written it."""
        if self.job.started_ns is None or os.stat(path).st_ctime_ns < self.job.started_ns:
            raise _clobbering(path)


def _is_foreign_json(path: str) -> bool:
    """Tells whether the file with a sidecar's name is something else. A power cut may leave a sidecar empty."""
    return os.path.getsize(path) > 0 and not sidecar.exists(path.removesuffix(sidecar.SUFFIX))


def _clobbering(path: str) -> DataError:
    return DataError(f"{path} exists and --no-clobber is set; remove it, or choose another -o or --name")


def _not_ours(path: str, cause: str) -> NotOurs:
    return NotOurs(f"{path} {cause}; choose another -o or --name, or replace it with --overwrite")
