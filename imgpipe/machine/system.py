"""Holds all that differs between Linux, macOS and Windows, but for the threads of kernels/cpu/pool.h."""

import contextlib
import ctypes
import errno
import functools
import mmap
import os
import re
import signal
import stat
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

from imgpipe.machine import cgroups

if sys.platform == "win32":
    import _winapi
    import msvcrt
else:
    import fcntl

_IS_LINUX, _IS_WINDOWS = sys.platform == "linux", sys.platform == "win32"

# macOS has fork too, but its libraries do not survive it.
CAN_FORK = _IS_LINUX
# Where a backslash parts folders, it escapes nothing in a chain.
ESCAPE = "" if _IS_WINDOWS else "\\"
SEPARATORS = os.sep + (os.altsep or "")
BINARY: int = getattr(os, "O_BINARY", 0)
NO_LINK: int = getattr(os, "O_NOFOLLOW", 0)
# Windows syncs only a file that is open for writing, and no folder.
TO_SYNC = (os.O_RDWR if _IS_WINDOWS else os.O_RDONLY) | BINARY
SYNCS_FOLDERS = not _IS_WINDOWS
NVML_LIBRARY = "nvml.dll" if _IS_WINDOWS else "libnvidia-ml.so.1"
# The signals that ask a process to end, beside Ctrl-C.
ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]

# The machine


def usable_cores() -> int:
    """Gives the cores that this process may use, by its affinity and its container's quota."""
    return min(len(os.sched_getaffinity(0)), cgroups.cores()) if _IS_LINUX else os.cpu_count() or 1


def _windows_memory() -> tuple[int, int]:
    """Gives all of the machine's bytes, and those that are available."""
    status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX starts with its own size
    if sys.platform == "win32":
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
    return status[1], status[2]


def total_memory_bytes() -> int:
    return _windows_memory()[0] if _IS_WINDOWS else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_memory_bytes() -> int:
    if _IS_WINDOWS:
        return _windows_memory()[1]
    with contextlib.suppress(OSError), open("/proc/meminfo") as file:
        if _IS_LINUX and (found := re.search(r"MemAvailable: *(\d+) kB", file.read())):
            return int(found[1]) << 10
    return total_memory_bytes() // 2  # macOS keeps its memory full of what it can drop


def has_nvidia_driver() -> bool:
    in_windows = os.path.join(os.environ.get("SYSTEMROOT", ""), "System32", "nvcuda.dll")
    return any(map(os.path.exists, [in_windows] if _IS_WINDOWS else ["/dev/nvidiactl", "/dev/dxg"]))


def linux_function(name: str) -> Any:
    """Gives a function of Linux's C library, or None if it is not there."""
    return getattr(ctypes.CDLL(None, use_errno=True), name, None) if _IS_LINUX else None


@functools.cache
def boot_mark() -> str:
    """Gives a text that changes when this machine restarts, and differs between machines."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read(8)
    return str(round((time.time() - time.monotonic()) / 600))


def end_with_parent(parent: int) -> None:
    """Has this forked process get SIGTERM when the thread that forked it ends, or now if that has."""
    linux_function("prctl")(1, ctypes.c_ulong(signal.SIGTERM))  # PR_SET_PDEATHSIG
    if os.getppid() != parent:
        signal.raise_signal(signal.SIGTERM)


def user_id() -> int:
    """Gives the user's number, as `os.stat` gives it for the user's files."""
    return 0 if sys.platform == "win32" else os.getuid()


def allow_most_open_files() -> None:
    """Raises the limit on open files as far as it may go. Windows allows 8192 anyway."""
    if sys.platform != "win32":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most if 0 < most < 1 << 31 else 10240, most))


# The command line


def use_utf8_for_text() -> None:
    """Has stdout and stderr write UTF-8 on Windows, whose code page for redirected text lacks most letters."""
    for stream in (sys.stdout, sys.stderr) if _IS_WINDOWS else ():
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]


def expanded(pattern: str) -> list[str]:
    """Gives the files that an argument stands for. Only the shells of Windows leave wildcards to the program."""
    if not _IS_WINDOWS or not re.search(r"[*?]", pattern):
        return [pattern]
    import glob

    return sorted(glob.glob(pattern.replace("[", "[[]"))) or [pattern]


def has_stray_quote(argument: str) -> bool:
    """Tells whether an argument starts with a single quote that Windows' cmd has left in.

    cmd passes single quotes on, and splits at the spaces between them.
    """
    return _IS_WINDOWS and argument.startswith("'") and not os.path.lexists(argument)


def quoted(argument: str) -> str:
    """Quotes an argument for this system's shell."""
    import shlex

    return f'"{argument}"' if _IS_WINDOWS else shlex.quote(argument)


def comparable(path: str) -> str:
    """Gives a form of a path that is the same for two names that the usual file systems take for one."""
    return path if _IS_LINUX else path.replace("/", os.sep).lower()


def is_plain_name(name: str) -> bool:
    """Tells whether a name can only mean something in a folder. On Windows, a colon names a drive or hidden stream."""
    return name not in ("", ".", "..") and not (_IS_WINDOWS and ":" in name)


# Streams


def is_terminal(descriptor: int) -> bool:
    if sys.platform == "win32" and os.isatty(descriptor):  # so is NUL
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(ctypes.c_uint32())))
    return os.isatty(descriptor)


def widen_pipe(stream: BinaryIO) -> None:
    """Lets a pipe hold 1 MiB. The usual 64 KiB cost a 4K frame hundreds of switches between processes."""
    most = 1 << 20  # without privileges
    with contextlib.suppress(OSError):  # it is no pipe, or the user's pipes have all the room that they may
        if _IS_LINUX and fcntl.fcntl(stream, fcntl.F_GETPIPE_SZ) < most:
            fcntl.fcntl(stream, fcntl.F_SETPIPE_SZ, most)


def would_wait(stream: BinaryIO) -> bool:
    """Tells whether a read from this stream would have to wait."""
    if sys.platform == "win32":
        with contextlib.suppress(OSError):  # it has ended, or is no pipe
            return not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(stream.fileno()))[0]
        return False
    import select

    return not select.select([stream], [], [], 0)[0]


def is_broken_pipe(error: OSError) -> bool:
    """Tells whether an error from a write means that the pipe's reader has gone."""
    return error.errno == errno.EPIPE or (_IS_WINDOWS and error.errno == errno.EINVAL)


# Files


class _Seeking:
    """Reads and writes at any place, from several threads, and leaves a file's position as it was."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._lock = stream, threading.Lock()

    @contextlib.contextmanager
    def _at(self, offset: int) -> Iterator[Any]:
        with self._lock:
            position = self._stream.tell()
            self._stream.seek(offset)
            try:
                yield self._stream
            finally:
                self._stream.seek(position)

    def read(self, buffer: memoryview, offset: int) -> int:
        with self._at(offset) as stream:
            return int(stream.readinto(buffer))

    def write(self, buffer: memoryview, offset: int) -> int:
        with self._at(offset) as stream:
            return int(stream.write(buffer))

    def mapped(self, offset: int, length: int) -> mmap.mmap:
        """Maps some bytes for reading. On Windows, Python moves the file's position to do so."""
        with self._at(0) if _IS_WINDOWS else contextlib.nullcontext():
            return mmap.mmap(self._stream.fileno(), length, access=mmap.ACCESS_READ, offset=offset)


class _Positional(_Seeking):
    """Reads and writes at any place with no lock, at most 1 GiB a call, since macOS refuses 2 GiB or more."""

    def read(self, buffer: memoryview, offset: int) -> int:
        return os.preadv(self._stream.fileno(), [buffer[: 1 << 30]], offset)

    def write(self, buffer: memoryview, offset: int) -> int:
        return os.pwrite(self._stream.fileno(), buffer[: 1 << 30], offset)


def at_any_place(stream: BinaryIO) -> _Seeking:
    """Gives an object through which several threads can read and write a file at any offset."""
    return _Positional(stream) if hasattr(os, "preadv") else _Seeking(stream)


class Lock:
    """Shows other processes that a regular file is in use, until it is closed or this process ends.

    On a file system with no locks, it is neither held nor taken. On Windows, only the same machine sees it.
    """

    def __init__(self, file: str | int, *, waits: bool = False) -> None:
        """Tries to lock `file`, which is a path or the descriptor that `open_unnamed` gave.

        `is_held` then says that this process has the lock, and `is_taken` that another has it.
        """
        self.is_held = self.is_taken = False
        self._handle: int | None = None
        if sys.platform == "win32":
            # An open file could not be renamed. So this is an object of the system's that has the path as its name.
            name = "imgpipe " + comparable(os.path.realpath(str(file))).replace("\\", "/")[-200:]
            while True:
                self._handle = _winapi.CreateFileMapping(
                    _winapi.INVALID_HANDLE_VALUE, 0, _winapi.PAGE_READWRITE, 0, 1, name
                )
                self.is_taken = _winapi.GetLastError() == _winapi.ERROR_ALREADY_EXISTS
                self.is_held = not self.is_taken
                if self.is_held or not waits:
                    return
                self.close()
                time.sleep(0.001)
        try:
            self._handle = os.dup(file) if isinstance(file, int) else os.open(file, os.O_RDWR)
            fcntl.flock(self._handle, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
            self.is_held = True
        except OSError as error:
            self.is_taken = isinstance(error, BlockingIOError)

    def close(self) -> None:
        handle, self._handle = self._handle, None
        with contextlib.suppress(OSError):
            if handle is not None and sys.platform == "win32":
                _winapi.CloseHandle(handle)
            elif handle is not None:
                os.close(handle)


def lock_until_closed(descriptor: int, path: str, *, only_reads: bool) -> Lock | None:
    """Waits for the lock of a file that is open. Where closing the file does not end that, it gives one to close."""
    if sys.platform == "win32":
        return Lock(path, waits=True)
    with contextlib.suppress(OSError):  # some file systems have no locks
        fcntl.flock(descriptor, fcntl.LOCK_SH if only_reads else fcntl.LOCK_EX)
    return None


def is_there(path: str) -> bool:
    """Says whether anything has this name, as `os.path.lexists` does. It spares an exception where it can."""
    return os.access(path, os.F_OK, follow_symlinks=False) if _IS_LINUX else os.path.lexists(path)


def open_unnamed(folder: str) -> int | None:
    """Opens a file that is gone with its process unless it gets `give_name`, or gives None where that cannot be."""
    if _IS_LINUX and _lists_open_files():
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_RDWR | os.O_TMPFILE, 0o666)
    return None


def open_in_memory() -> int:
    """Opens a file that lies in memory and has no name, where processes `CAN_FORK`. Not every Python has the call."""
    if (descriptor := int(linux_function("memfd_create")(b"imgpipe", 1))) < 0:  # MFD_CLOEXEC
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


@functools.cache
def _lists_open_files() -> bool:
    return os.path.isdir("/proc/self/fd")


def give_name(descriptor: int, path: str) -> None:
    """Puts a file from `open_unnamed` in its folder, under this path."""
    # Only with a directory descriptor does Python call linkat, which can follow this link.
    os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)


_StatxFields = ctypes.c_int64 * 32


def birth_of(path: str, status: os.stat_result) -> int:
    """Gives the nanosecond at which a file was made, or where that is not kept, at which its status last changed."""
    fields, from_here, wanted = _StatxFields(), -100, 0x800  # STATX_BTIME
    if (call := _statx()) and not call(from_here, os.fsencode(path), 0, wanted, fields) and fields[0] & wanted:
        return int(fields[10]) * 10**9 + int(fields[11] & 0xFFFFFFFF)
    return int(getattr(status, "st_birthtime", 0) * 1e9) or status.st_ctime_ns


@functools.cache
def _statx() -> Any:
    return linux_function("statx")


def exchanged(path: str, other: str) -> bool:
    """Swaps two files or folders at one stroke. It gives False if either is missing, or the system cannot do it."""
    rename, from_here, exchange = linux_function("renameat2"), -100, 2
    return bool(rename and not rename(from_here, os.fsencode(path), from_here, os.fsencode(other), exchange))


def write_out(descriptor: int, *, waits: bool) -> None:
    """Sends a file's bytes to the disk, where the system can do that without a whole `sync`."""
    call, start, wait_after = _sync_file_range(), 2, 4
    everything = ctypes.c_int64(0)
    failed = call and call(descriptor, everything, everything, start | (wait_after if waits else 0))
    if failed and (number := ctypes.get_errno()) not in _CANNOT_SYNC:  # a later sync would not repeat it
        raise OSError(number, os.strerror(number))


_CANNOT_SYNC = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.ESPIPE, errno.EPERM)


@functools.cache
def _sync_file_range() -> Any:
    return linux_function("sync_file_range")


def sync(descriptor: int) -> None:
    """Waits until a file is on the disk. On macOS, a barrier keeps the disk from writing a later rename first."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise
    if sys.platform == "darwin":
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, 85)  # F_BARRIERFSYNC


def share_with_writers(path: str, folder: str) -> None:
    """Opens a file or folder to those who may write in `folder`, unless they may not replace others' files there."""
    if sys.platform == "win32":  # it has inherited the folder's rights
        return
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        around = os.stat(folder)
        if around.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not around.st_mode & stat.S_ISVTX:
            stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY | NO_LINK))
            own = os.fstat(descriptor)
            writers = 0o077 if around.st_mode & stat.S_IWOTH else 0o070 if own.st_gid == around.st_gid else 0
            rights = 0o777 if stat.S_ISDIR(own.st_mode) else 0o666
            os.fchmod(descriptor, stat.S_IMODE(own.st_mode) | writers & rights)


def copy_access(old: str, new: str | int) -> None:
    """Copies the owner, mode and access list of an old file to a new one, as far as it can.

    Where the old file's group or list cannot be kept, access narrows rather than widens.
    """
    if sys.platform == "win32":
        calls, who_may, size = ctypes.windll.advapi32, 4, ctypes.c_uint32()  # DACL_SECURITY_INFORMATION
        description = ctypes.create_string_buffer(1 << 16)
        if calls.GetFileSecurityW(old, who_may, description, len(description), ctypes.byref(size)):
            calls.SetFileSecurityW(new, who_may, description)
        return
    status = os.stat(old)
    mode = stat.S_IMODE(status.st_mode)
    for owner in (-1, status.st_uid):
        with contextlib.suppress(OSError):
            os.chown(new, owner, status.st_gid)
    is_kept = (not _IS_LINUX or _copied_attributes(old, new)) and os.stat(new).st_gid == status.st_gid
    with contextlib.suppress(OSError):  # some file systems have no modes
        os.chmod(new, mode if is_kept else mode & ~stat.S_IRWXG | mode & (mode & stat.S_IRWXO) << 3)


def _copied_attributes(old: str, new: str | int) -> bool:
    """Copies a file's extended attributes, and tells whether the list of who has access was kept."""
    access_list, is_kept = "system.posix_acl_access", True
    with contextlib.suppress(OSError):
        os.removexattr(new, access_list)  # the folder's default
    with contextlib.suppress(OSError):
        for name in os.listxattr(old):
            try:
                os.setxattr(new, name, os.getxattr(old, name))
            except OSError:
                is_kept &= name != access_list
    return is_kept
