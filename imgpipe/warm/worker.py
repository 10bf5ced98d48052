"""Runs calls one after another, each with its caller's streams, folder and environment."""

import contextlib
import fcntl
import os
import select
import signal
import socket
import struct
import sys
from collections.abc import Callable, Mapping
from typing import TextIO

from imgpipe import warm

Run = Callable[[list[str]], int]

# A process reads these once, so a caller that changes one has to run by itself.
_FIXED_AT_START = tuple(b"CUDA_ CUPY_ IMGPIPE_CPU PYTHON LD_ LC_ALL LC_CTYPE LANG TMPDIR".split())


def serve(channel: socket.socket, run: Run) -> None:
    """Takes connections from the supervisor until it hangs up, and tells it of each call's end."""
    fixed = _fixed(os.environb)
    os.setsid()  # Ctrl-C reaches a worker only through its caller
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    _let_go()
    while descriptors := socket.recv_fds(channel, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as connection:
            status = _call(connection, run, fixed)
            _let_go()
            if status != 130:  # an interrupted call may have left threads behind
                with contextlib.suppress(OSError):
                    channel.send(b".")
            if status is not None:
                with contextlib.suppress(OSError):
                    connection.send(bytes([status]))
            if status == 130:
                return


def _fixed(environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Gives the variables of an environment that a process reads only once, at its start."""
    return {name: value for name, value in environment.items() if name.startswith(_FIXED_AT_START)}


def _let_go() -> None:
    """Lets go of the last caller's streams and folder. A pipe ends only when every holder has closed it."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null, descriptor)
    os.close(null)
    os.chdir("/")


def _is_same_user(connection: socket.socket) -> bool:
    if not hasattr(socket, "SO_PEERCRED"):  # there the private folder has to do
        return True
    return bool(struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1] == os.getuid())


def _call(connection: socket.socket, run: Run, fixed: dict[bytes, bytes]) -> int | None:
    """Reads a request, takes on the caller's streams, folder and environment, and runs the call.

    It gives the exit status, or None if the caller has to run by itself.
    """
    descriptors: list[int] = []
    try:
        if not _is_same_user(connection):
            return None
        length, descriptors, _, _ = socket.recv_fds(connection, warm.LENGTH_BYTES, warm.DESCRIPTORS)
        with connection.makefile("rb") as stream:
            package, mask, count, *rest = stream.read(int.from_bytes(length)).split(b"\0")[:-1]
        environment = dict(entry.split(b"=", 1) for entry in rest[int(count) :])
        if not os.path.samefile(package, warm.__path__[0]) or _fixed(environment) != fixed:
            return None
        *streams, folder = descriptors
        os.fchdir(folder)
        os.umask(int(mask))
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
    except (OSError, ValueError):
        return None
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
    for name in os.environb.keys() - environment.keys():
        del os.environb[name]
    os.environb.update(environment.items() - os.environb.items())
    # New objects, so that nothing of an earlier call waits in their buffers.
    sys.stdout, sys.stderr = map(_text_stream, (1, 2))
    return _run_watched(connection, run, [os.fsdecode(argument) for argument in rest[: int(count)]])


def _text_stream(number: int) -> TextIO:
    """Opens a descriptor for text, with each line flushed."""
    if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:  # the caller's was closed
        return open(os.devnull, "w")
    return open(number, "w", 1, errors="backslashreplace", closefd=False)


def _run_watched(connection: socket.socket, run: Run, arguments: list[str]) -> int:
    """Runs a call and gives its exit status. It is interrupted if the caller sends anything more, or dies."""
    worker = os.getpid()

    def check_caller(*signal_details: object) -> None:
        if os.getpid() == worker and select.select([connection], [], [], 0)[0]:
            signal.signal(signal.SIGIO, signal.SIG_IGN)
            raise KeyboardInterrupt

    try:
        signal.signal(signal.SIGIO, check_caller)
        fcntl.fcntl(connection, fcntl.F_SETOWN, worker)
        fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
        connection.send(warm.STARTED)
        status = run(arguments)
        signal.signal(signal.SIGIO, signal.SIG_IGN)
    except (KeyboardInterrupt, OSError):
        return 130
    return status
