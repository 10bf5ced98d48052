"""Runs the user's command, and gives each of its imgpipe calls to an idle worker."""

import contextlib
import gc
import importlib
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile

from imgpipe import warm
from imgpipe.backends.choice import expect_many_calls
from imgpipe.formats import BY_NAME
from imgpipe.stages import all_stages
from imgpipe.warm.worker import Run, serve

_PRELOADED = (
    "imgpipe.cli.filters",
    "imgpipe.jobs.batch",
    "imgpipe.formats.text.matrix",
    "PIL.Image",
)


def supervise(command: list[str], run: Run) -> int:
    """Runs the user's command, serves its imgpipe calls until it ends, and gives its exit status.

    A worker does each call with `run`. This process never starts CUDA, so that it can go on forking.
    """
    with tempfile.TemporaryDirectory(prefix="imgpipe-") as folder, socket.socket(socket.AF_UNIX) as listener:
        address = os.path.join(folder, "socket")
        listener.bind(warm.through(os.open(folder, os.O_PATH)))
        listener.listen(socket.SOMAXCONN)
        # The command's end wakes the loop through this pair.
        wakeup, alarm = socket.socketpair()
        alarm.setblocking(False)
        signal.set_wakeup_fd(alarm.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGINT):  # the terminal sends Ctrl-C to the command itself
            signal.signal(number, lambda *details: None)
        try:
            child = subprocess.Popen(command, env={**os.environ, warm.VARIABLE: address}, close_fds=False)
        except OSError as error:
            print(
                f"imgpipe: cannot run {command[0]}: {(error.strerror or '').lower()}; check the command",
                file=sys.stderr,
            )
            return 127 if isinstance(error, FileNotFoundError) else 126
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, frame: child.send_signal(number))
        all_stages()
        list(BY_NAME.values())
        expect_many_calls()
        for module in _PRELOADED:
            importlib.import_module(module)
        gc.freeze()
        workers = _Workers(run, [listener, wakeup, alarm])
        while child.poll() is None:
            ready = select.select([*workers.pids, wakeup, listener], [], [])[0]
            for each in ready:
                if each is wakeup:
                    wakeup.recv(4096)
                elif each is listener:
                    with listener.accept()[0] as connection:
                        workers.give(connection)
                else:
                    workers.hear(each)
        workers.dismiss()
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


class _Workers:
    """Forks the workers, and knows which of them are idle. Each is known by its channel, a socket to it.

    There are as many as there were calls at once: calls in a pipe wait for each other, so none may queue.
    """

    def __init__(self, run: Run, own: list[socket.socket]) -> None:
        self._run, self._own = run, own
        self.pids: dict[socket.socket, int] = {}
        self._idle: list[socket.socket] = []

    def give(self, connection: socket.socket) -> None:
        """Passes a caller's connection to an idle worker, or to a new one."""
        # The latest worker is the likeliest to hold what this call needs. If it is gone, the call runs by itself.
        with contextlib.suppress(OSError):
            socket.send_fds(self._idle.pop() if self._idle else self._fork(connection), [b"."], [connection.fileno()])

    def hear(self, channel: socket.socket) -> None:
        """Reads a worker's channel: a byte says that it is idle again, and the channel's end that it has gone."""
        with contextlib.suppress(OSError):
            if channel.recv(1):
                self._idle.append(channel)
                return
        if channel in self._idle:
            self._idle.remove(channel)
        channel.close()
        os.waitpid(self.pids.pop(channel), 0)

    def dismiss(self) -> None:
        """Tells all workers to end, and waits for the idle ones.

        A call left running in the background may finish first.
        """
        for channel in select.select(list(self.pids), [], [], 0)[0]:
            self.hear(channel)
        for channel, pid in self.pids.items():
            channel.close()
            if channel in self._idle:
                os.waitpid(pid, 0)

    def _fork(self, connection: socket.socket) -> socket.socket:
        """Starts a worker, and gives its channel. The worker closes its copies of the supervisor's sockets."""
        ours, theirs = socket.socketpair()
        if pid := os.fork():
            theirs.close()
            self.pids[ours] = pid
            return ours
        try:
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            for each in (ours, connection, *self._own, *self.pids):
                each.close()
            serve(theirs, self._run)
        finally:
            os._exit(0)
