"""Files that appear whole or not at all."""

import contextlib
import fcntl
import os
import stat

from imgpipe.io.stored import File

_PART_PREFIX, _PART_SUFFIX = ".imgpipe-", ".part"


class NewFile(File):
    """Has no name until `publish`, so even SIGKILL leaves nothing.

    Where the file system cannot do that, it has a hidden name and a lock, which tells it from a leftover.
    """

    def __init__(self, path: str) -> None:
        self._target = os.path.realpath(path) if os.path.islink(path) else path
        folder = os.path.dirname(self._target) or "."
        self._part = os.path.join(folder, f"{_PART_PREFIX}{os.urandom(8).hex()}{_PART_SUFFIX}")
        self._named = False
        os.makedirs(folder, exist_ok=True)
        try:
            descriptor = _open_unnamed(folder)
            if descriptor is None:
                descriptor = os.open(self._part, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
                self._named = True
                with contextlib.suppress(OSError):  # some network file systems have no locks
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        super().__init__(open(descriptor, "r+b", buffering=0), path)  # noqa: SIM115

    def publish(self, *, replace: bool) -> None:
        descriptor = self.stream.fileno()
        try:
            if not self._named:
                # Only with a directory descriptor does Python call linkat, which can follow this link.
                os.link(f"/proc/self/fd/{descriptor}", self._part, src_dir_fd=descriptor)
                self._named = True
            with contextlib.suppress(FileNotFoundError):
                mode = os.stat(self._target).st_mode
                if not replace:
                    raise FileExistsError(17, "File exists")
                os.fchmod(descriptor, stat.S_IMODE(mode))
            os.replace(self._part, self._target)
            self._named = False
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.name) from None

    def close(self) -> None:
        if self._named:
            with contextlib.suppress(OSError):
                os.unlink(self._part)
        self.stream.close()


def _open_unnamed(folder: str) -> int | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_RDWR | os.O_TMPFILE, 0o666)
    return None


def write_file(path: str, data: bytes) -> None:
    with contextlib.closing(NewFile(path)) as file:
        file.write_at(0, data)
        file.publish(replace=True)


def clear_leftovers(folder: str) -> None:
    """Removes the parts of killed runs, and leaves those that another run is still writing."""
    for parent, _, names in os.walk(folder):
        for name in names:
            if name.startswith(_PART_PREFIX) and name.endswith(_PART_SUFFIX):
                with contextlib.suppress(OSError), open(os.path.join(parent, name), "r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.unlink(file.name)
