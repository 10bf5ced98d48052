"""Writes files and folders that appear whole or not at all.

An unfinished output is a *draft*. It has no name, or a hidden one such as .imgpipe-0123456789abcdef.part. To *finish* a
draft ends the writing, to *seal* it closes it under its hidden name, and to *publish* it gives it its real name. A lock
tells the drafts of a live run from the *leftovers* of a killed one.
"""

import contextlib
import errno
import functools
import itertools
import os
import stat
import threading
import time
import zlib
from collections.abc import Iterable

from imgpipe.graph.types import Array
from imgpipe.machine import system, termination
from imgpipe.messages.errors import DataError
from imgpipe.storage.checksums import checksum_of, crc32
from imgpipe.storage.files import File, Sink, entries_in, files_under, is_device_or_pipe, named_errors
from imgpipe.storage.syncing import sync

_DRAFT_PREFIX, _DRAFT_SUFFIX = ".imgpipe-", ".part"
# A draft's name starts with a mark of this many hex digits. Drafts with the same mark belong to one run.
_MARK_LENGTH = 16
_CREATE = os.O_RDWR | os.O_CREAT | os.O_EXCL | system.BINARY
# Unfinished output is for its owner alone.
PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700
# The checksum of this many bytes is made as they are written, while they are in the processor's cache.
_SUMMED_AS_WRITTEN = 1 << 20

FileId = tuple[int, int]


def file_id(path: str | int) -> FileId | None:
    """Gives the device and inode of a path or a descriptor, or None if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def parts_folder(output: str) -> str:
    """Gives the path of the hidden folder beside an output, in which the output is written part by part."""
    folder, name = os.path.split(os.path.realpath(output) if os.path.islink(output) else output)
    return os.path.join(folder, f"{_DRAFT_PREFIX}{zlib.crc32(os.fsencode(name)):08x}.parts")


def _create_locked(path: str) -> tuple[int, system.Lock]:
    """Creates a file, and gives its descriptor and its lock."""
    while True:
        descriptor = os.open(path, _CREATE, PRIVATE_FILE)
        lock = system.Lock(path, waits=True)
        if os.path.exists(path):
            return descriptor, lock
        # Before it had its lock, another run took it for a leftover.
        lock.close()
        os.close(descriptor)


class SharedLock:
    """Holds one locked file that stands for many drafts, or for a draft folder. Their names carry its mark.

    Many drafts would otherwise each keep a file open, and on NFS a folder's own lock shows on one machine only.
    """

    def __init__(self, beside: str, umask: int | None) -> None:
        self._path, self._umask = _draft_beside(beside), umask
        self._mark = _mark_of(self._path)
        self._in_folder = {os.path.dirname(self._path): self._path}
        make_folder(os.path.dirname(self._path), umask)
        with named_errors(beside):
            descriptor, self._lock = _create_locked(self._path)
            os.close(descriptor)
        termination.UNFINISHED.add(self.close)

    def draft_beside(self, path: str) -> str:
        """Gives a new hidden name beside `path`, for a draft that this lock covers.

        Another folder gets a link to the lock, since a run may look for leftovers in that folder alone.
        """
        link = _lock_beside(path, self._mark)
        if (folder := os.path.dirname(link)) not in self._in_folder:
            self._in_folder[folder] = link
            with contextlib.suppress(OSError, ValueError):  # some systems have no links, or none across drives
                make_folder(folder, self._umask)
                os.symlink(os.path.relpath(os.path.realpath(self._path), os.path.realpath(folder)), link)
        return _draft_beside(path, self._mark)

    def close(self) -> None:
        """Removes the locked file and the links to it, and lets go of the lock."""
        for path in list(self._in_folder.values()):
            with contextlib.suppress(OSError):
                os.unlink(path)
        termination.UNFINISHED.discard(self.close)
        self._lock.close()


class NewFile(File):
    """Writes a file that appears whole or not at all. Only its owner may read it until it is published.

    It has no name until it is sealed or published, so even SIGKILL leaves nothing. Where the file system cannot do
    that, it has a hidden name and a lock, which tells it from a leftover.
    """

    def __init__(
        self, path: str, umask: int | None = None, staged: str | None = None, shared_lock: SharedLock | None = None
    ) -> None:
        """Starts the draft of the file `path`.

        `umask` stands in for the process's own. `staged` is a file that workers have filled: that file becomes the
        draft, and stays there unless it is published. With a `shared_lock`, the draft takes no lock of its own.
        """
        if is_taken := system.is_there(path):
            _refuse_special(path)
        self._target = os.path.realpath(path) if is_taken and os.path.islink(path) else path
        folder = os.path.dirname(self._target) or "."
        if given := staged or (shared_lock and shared_lock.draft_beside(self._target)):
            self.draft = given
        self._named, self._shares_lock = staged is not None, shared_lock is not None
        self._lock: system.Lock | None = None
        self._staged_id = file_id(staged) if staged else None
        self._usual_mode = None if umask is None else 0o666 & ~umask
        self.is_synced = self._is_finished = False
        # The length and the checksum of the writes so far, as long as each has followed the last.
        self._summed: tuple[int, int] | None = None if staged else (0, 0)
        if staged or (descriptor := system.open_unnamed(folder)) is None:
            make_folder(folder, umask)
            with named_errors(path):
                descriptor = os.open(staged, os.O_RDWR | system.BINARY) if staged else self._created_in(folder)
        super().__init__(open(descriptor, "r+b", buffering=0), path)  # noqa: SIM115
        termination.UNFINISHED.add(self._remove_draft)

    @functools.cached_property
    def draft(self) -> str:
        """Gives the hidden name that the draft has once it is sealed."""
        return _draft_beside(self._target)

    def _created_in(self, folder: str) -> int:
        """Creates the draft in a folder, with no name if that is possible, and gives its descriptor."""
        if (descriptor := system.open_unnamed(folder)) is not None:
            return descriptor
        self._named = True
        if self._shares_lock:
            return os.open(self.draft, _CREATE, PRIVATE_FILE)
        descriptor, self._lock = _create_locked(self.draft)
        return descriptor

    def append(self, data: Array | bytes) -> None:
        super().append(data)
        self._add_to_sum(None, memoryview(data))  # type: ignore[arg-type]

    def write_at(self, offset: int, data: Array) -> None:
        super().write_at(offset, data)
        self._add_to_sum(offset, data.data)

    def _add_to_sum(self, offset: int | None, data: memoryview) -> None:
        """Adds written bytes to the running checksum, or gives the checksum up. An `offset` of None is the end."""
        if summed := self._summed:
            length, checksum = summed
            follows = offset in (None, length) and length + data.nbytes <= _SUMMED_AS_WRITTEN
            self._summed = (length + data.nbytes, crc32(data, checksum)) if follows else None

    def finish(self) -> None:
        """Ends the writing, and sets `stamp`. NFS and quotas may report a failed write only now, on closing."""
        if self._is_finished:
            return
        with named_errors(self.name):
            if self._named:
                self.stream.close()
            else:  # closing its last descriptor would remove it
                os.close(os.dup(self.stream.fileno()))
            status = _mark_time(self._place)
        self.stamp, self._size, self._is_finished = _stamp(status), status.st_size, True

    @property
    def _place(self) -> str | int:
        """Gives the draft's hidden name, or its descriptor while it has no name."""
        return self.draft if self._named else self.stream.fileno()

    def seal(self) -> None:
        """Finishes the draft, gives it its hidden name, and closes it."""
        self.finish()
        if self.stream.closed:
            return
        with named_errors(self.name):
            descriptor = self.stream.fileno()
            self._usual_mode = os.fstat(descriptor).st_mode if self._usual_mode is None else self._usual_mode
            _set_mode(descriptor, PRIVATE_FILE)
            self._lock = None if self._shares_lock else system.Lock(descriptor)
            system.give_name(descriptor, self.draft)
            self._named = True
            self.stream.close()

    def checksum(self, most_bytes: int) -> int | None:
        """Gives the CRC-32 of the finished draft, or None if it has more than `most_bytes`."""
        if self._size > most_bytes:
            return None
        if self._summed and self._summed[0] == self._size:  # or else a library has written to it too
            return self._summed[1]
        with open(self._place, "rb", buffering=0, closefd=self._named) as stream:
            stream.seek(0)
            return checksum_of(stream, self._size)

    def is_there_already(self) -> bool:
        """Tells whether the file that the draft would replace has the same bytes."""
        import filecmp

        self.seal()
        return filecmp.cmp(self.draft, self._target, shallow=False)

    def publish(self, *, replace: bool) -> None:
        """Gives the draft its real name, and the access rights of the file that it replaces, or else the usual ones."""
        with named_errors(self.name):
            if not self.stream.closed and self._took_free_name():
                return
            self.seal()
            if not os.path.exists(self._target):
                _set_mode(self.draft, _mode_of_new_file(self.draft) if self._usual_mode is None else self._usual_mode)
            elif replace:
                sync_all([self])
                system.copy_access(self._target, self.draft)
            else:
                raise FileExistsError(errno.EEXIST, "File exists")
            os.replace(self.draft, self._target)
            self._named = False

    def _took_free_name(self) -> bool:
        """Gives an unnamed draft its real name at one stroke, if that name is free, and tells whether it did."""
        self.finish()
        if self._named:
            return False
        if self._usual_mode is not None:
            _set_mode(self.stream.fileno(), self._usual_mode)
        try:
            system.give_name(self.stream.fileno(), self._target)
        except FileExistsError:
            return False
        return True

    def close(self) -> None:
        """Removes the draft unless it was published, and lets go of its lock."""
        self._remove_draft()
        termination.UNFINISHED.discard(self._remove_draft)
        if self._lock is not None:
            self._lock.close()

    def _remove_draft(self) -> None:
        with contextlib.suppress(OSError):  # Windows removes no open file
            self.stream.close()
        if self._named and not _is_still_staged(self.draft, self._staged_id):
            with contextlib.suppress(OSError):
                os.unlink(self.draft)


class Folder(Sink):
    """Writes the files of an output that is a folder. `name` is for messages, and `draft` is the draft's path."""

    def __init__(self, name: str, draft: str) -> None:
        self.name, self.draft = name, draft
        self._writers, self._is_closed, self._changed = 0, False, threading.Condition()

    def put(self, name: str, data: Array) -> None:
        """Writes one file into the folder, from any thread. Once the folder is closed, this does nothing."""
        with self._changed:
            if self._is_closed:
                return
            self._writers += 1
        try:
            with named_errors(self.name):
                os.stat(self.draft)  # a late worker must not bring back a folder that is gone
                os.makedirs(os.path.dirname(path := os.path.join(self.draft, name)), exist_ok=True)
                with open(path, "wb") as file:
                    file.write(data.data)
        finally:
            with self._changed:
                self._writers -= 1
                self._changed.notify_all()

    def close(self) -> None:
        """Takes no more files, and waits for those that are being written."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._writers)


class NewFolder(Folder):
    """Writes a folder that appears whole or not at all. Its arguments and methods mean what a `NewFile`'s do."""

    def __init__(
        self, path: str, umask: int | None = None, staged: str | None = None, shared_lock: SharedLock | None = None
    ) -> None:
        _refuse_special(path)
        self._target = os.path.realpath(path)
        self._staged_id = file_id(staged) if staged else None
        self._lock, self._is_sealed, self.is_synced, self._umask = None, False, False, umask
        if not staged and not shared_lock:
            with named_errors(path):
                shared_lock = self._lock = SharedLock(self._target, umask)
        super().__init__(path, shared_lock.draft_beside(self._target) if shared_lock else staged or "")
        termination.UNFINISHED.add(self._remove_draft)
        with named_errors(path):
            make_folder(self.draft, umask)
            self._usual_mode = os.stat(self.draft).st_mode
        make_private(self.draft)

    def seal(self) -> None:
        if self._is_sealed:
            return
        with named_errors(self.name):
            for file in files_under(self.draft)[-1:]:
                _mark_time(file)
            self.stamp, self._is_sealed = stamp_of(self.draft), True

    finish = seal

    def checksum(self, most_bytes: int) -> None:
        """Gives None, since a folder has no checksum."""

    def is_there_already(self) -> bool:
        import filecmp

        names = [os.path.relpath(path, self.draft) for path in files_under(self.draft)]
        return filecmp.cmpfiles(self.draft, self._target, names, shallow=False)[0] == names

    def publish(self, *, replace: bool) -> None:
        with named_errors(self.name):
            self._open_up()
        if replace and system.exchanged(self.draft, self._target):
            return
        old = _draft_beside(self.draft, _mark_of(self.draft))
        with termination.postponed(), named_errors(self.name):
            if replace and os.path.exists(self._target):
                os.rename(self._target, old)
            os.rename(self.draft, self._target)
            self.draft = old

    def _open_up(self) -> None:
        """Gives the draft the access rights of the folder that it replaces, or else the usual ones."""
        if self._umask is not None:  # what is in it was made under the umasks of others
            for parent, folders, names in os.walk(self.draft):
                for name in names:
                    _set_mode(os.path.join(parent, name), 0o666 & ~self._umask)
                for name in folders:
                    _set_folder_mode(os.path.join(parent, name), 0o777 & ~self._umask)
        if os.path.isdir(self._target):
            sync_all([self])
            system.copy_access(self._target, self.draft)
        else:
            _set_folder_mode(self.draft, self._usual_mode if self._umask is None else 0o777 & ~self._umask)

    def close(self) -> None:
        self._remove_draft()
        termination.UNFINISHED.discard(self._remove_draft)
        if self._lock is not None:
            self._lock.close()

    def _remove_draft(self) -> None:
        super().close()
        if not _is_still_staged(self.draft, self._staged_id):
            _remove_tree(self.draft)


def sync_all(files: Iterable[NewFile | NewFolder]) -> None:
    """Seals these drafts and puts their bytes on the disk, except those that are synced already."""
    if waiting := [file for file in files if not file.is_synced]:
        for file in waiting:
            file.seal()
        sync([file.draft for file in waiting])
    for file in waiting:
        file.is_synced = True


def _set_mode(file: str | int, mode: int) -> None:
    with contextlib.suppress(OSError):  # some file systems have no modes
        os.chmod(file, stat.S_IMODE(mode))


def _set_folder_mode(folder: str, mode: int) -> None:
    """Sets a folder's mode, and keeps its set-group-ID bit."""
    _set_mode(folder, os.stat(folder).st_mode & stat.S_ISGID | mode)


def open_private(path: str, flags: int) -> int:
    """Opens a file, which only its owner may read if it is new. This is an `opener` for Python's `open`."""
    return os.open(path, flags, PRIVATE_FILE)


def make_private(folder: str) -> None:
    """Lets only a folder's owner enter it."""
    _set_folder_mode(folder, PRIVATE_FOLDER)


def _mode_of_new_file(beside: str) -> int:
    """Finds the mode that a new file gets here, which follows from the umask or from the folder's access list."""
    descriptor = os.open(probe := _draft_beside(beside, _mark_of(beside)), _CREATE, 0o666)
    try:
        return os.fstat(descriptor).st_mode
    finally:
        os.close(descriptor)
        os.unlink(probe)


def remove(path: str) -> None:
    """Removes a published file or folder. A folder first loses its name, so that none is left in half."""
    with contextlib.suppress(FileNotFoundError):
        if os.path.isdir(path) and not os.path.islink(path):
            os.rename(path, hidden := _draft_beside(path))
            _remove_tree(hidden)
        else:
            os.unlink(path)


def _is_still_staged(draft: str, staged_id: FileId | None) -> bool:
    """Tells whether this path still has the staged work, and not the old output that has changed places with it."""
    return staged_id is not None and file_id(draft) == staged_id


def stamp_of(path: str) -> str | None:
    """Gives an output's size and time as text, or None if it is not there. A folder's stamp covers all its files."""
    if not os.access(path, os.F_OK):  # most are not, and an exception takes twice as long
        return None
    try:
        if not stat.S_ISDIR((status := os.stat(path)).st_mode):
            return _stamp(status)
        stamps = [f"{os.path.relpath(each, path)}:{stamp_of(each)}" for each in files_under(path)]
    except OSError:
        return None
    return f"{len(stamps)} files:{zlib.crc32(os.fsencode('/'.join(stamps)))}"


def _mark_time(file: str | int) -> os.stat_result:
    """Gives a file's time finer digits, which tell the files of two runs apart, and gives its new status.

    A file system's clock ticks only every few milliseconds.
    """
    status = os.stat(file)
    with contextlib.suppress(OSError):
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns + time.time_ns() % 1_000_000))
    return os.stat(file)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def _refuse_special(path: str) -> None:
    """Refuses a device or a named pipe, which publishing would destroy by renaming a file over it."""
    if is_device_or_pipe(path):
        raise DataError(f"{path} is a device or a pipe, where a file is needed; choose another name")


def _draft_beside(path: str, mark: str = "") -> str:
    """Makes up a hidden name in the folder of `path`. Without a `mark`, its random digits are a new mark."""
    digits = os.urandom(_MARK_LENGTH // 2).hex()
    return os.path.join(os.path.dirname(path) or ".", f"{_DRAFT_PREFIX}{mark}{digits}{_DRAFT_SUFFIX}")


def _lock_beside(path: str, mark: str) -> str:
    """Names the file whose lock covers the drafts with this mark. A draft with its own lock is that file itself."""
    return os.path.join(os.path.dirname(path) or ".", f"{_DRAFT_PREFIX}{mark}{_DRAFT_SUFFIX}")


def _mark_of(draft: str) -> str:
    return os.path.basename(draft).removeprefix(_DRAFT_PREFIX)[:_MARK_LENGTH]


def _remove_tree(path: str) -> None:
    import shutil

    shutil.rmtree(path, ignore_errors=True)


def make_folder(folder: str, umask: int | None) -> None:
    """Makes a folder and its missing parents. `umask`, if given, stands in for the process's own."""
    if not os.path.isdir(folder):
        if umask is not None:
            make_folder(os.path.dirname(folder) or ".", umask)
        os.makedirs(folder, exist_ok=True)
        if umask is not None:
            _set_folder_mode(folder, 0o777 & ~umask)


def clear_leftovers(folder: str, most_names: int | None = None) -> None:
    """Removes the drafts of killed runs from a folder and its subfolders, and leaves those of live runs.

    It looks at no more than `most_names` names.
    """
    drafts_by_mark: dict[str, list[str]] = {}
    for entry in itertools.islice(entries_in(folder, with_subfolders=True), most_names):
        if entry.name.startswith(_DRAFT_PREFIX) and entry.name.endswith(_DRAFT_SUFFIX):
            drafts_by_mark.setdefault(_mark_of(entry.name), []).append(entry.path)
    for mark, drafts in drafts_by_mark.items():
        # A lock is looked for by its name too, since a listing may miss a file that is made meanwhile.
        if all(map(_is_abandoned, {*drafts, *(_lock_beside(draft, mark) for draft in drafts)})):
            for path in drafts:
                _remove_leftover(path)


def _is_abandoned(draft: str) -> bool:
    """Tells whether no run holds this draft's lock. Only files have a lock."""
    if not os.path.isfile(draft):
        return True
    with contextlib.closing(system.Lock(draft)) as lock:
        return lock.is_held


def _remove_leftover(draft: str) -> None:
    """Removes a file under its lock, so that a run which has only just created it notices."""
    if os.path.isdir(draft):
        _remove_tree(draft)
        return
    with contextlib.closing(system.Lock(draft)) as lock, contextlib.suppress(OSError):
        if not lock.is_taken:
            os.unlink(draft)
