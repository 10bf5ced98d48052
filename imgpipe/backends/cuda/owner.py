"""Runs the owner, the process that holds a batch's GPU. It queues all tasks that are ready, and waits once for them."""

import contextlib
import gc
import mmap
import multiprocessing
import os
import pickle
import selectors
import signal
import socket
import threading
import weakref
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from imgpipe.backends import cuda
from imgpipe.graph.types import Array
from imgpipe.machine import cuda_driver, system
from imgpipe.messages import notes
from imgpipe.messages.errors import ImgpipeError, describe

if TYPE_CHECKING:
    from imgpipe.backends.cuda.device import Gpu, Slot
    from imgpipe.backends.cuda.program import Program

# Shared memory of more than this many bytes serves one task. It is not kept, and pinning it would not repay.
MOST_KEPT_BYTES = 1 << 27
_MOST_PROGRAMS = 1024

# Where an array starts and ends in shared memory.
Span = tuple[int, int]


class Greeting(NamedTuple):
    """Holds what the owner tells each worker of its GPU, once that has started."""

    room: int
    """The bytes that a plan may hold on the GPU."""
    tensor_cores: bool
    longest_task: float


class Owner:
    """Forks the owner, which starts CUDA at once. Processes that are forked later reach it through the `door`."""

    def __init__(self) -> None:
        self.door, inside = socket.socketpair(type=socket.SOCK_SEQPACKET)
        weakref.finalize(self, self.door.close)
        with inside:
            self._process = multiprocessing.get_context("fork").Process(target=self._run, args=[inside], daemon=True)
            self._process.start()

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def end(self, *, waits: bool) -> None:
        """Kills the process.

        If it `waits`, it returns once the driver has freed the GPU's memory, which takes a while.
        """
        self._process.kill()
        if waits:
            self._process.join()

    def _run(self, door: socket.socket) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for number in filter(lambda each: callable(signal.getsignal(each)), system.ENDING_SIGNALS):
            signal.signal(number, signal.SIG_DFL)  # the unfinished outputs are the parent's
        self.door.close()
        with open(os.devnull, "r+b") as nothing:  # or whoever reads the command's output would wait for this process
            for stream in range(3):
                os.dup2(nothing.fileno(), stream)
        cuda_driver.start()
        system.allow_most_open_files()
        _Server(door).serve()


class _Caller:
    """Holds the owner's end of a worker's connection, and the memory that they share."""

    def __init__(self, connection: int, file: int) -> None:
        self.connection, self._file = Connection(connection), file
        self._bytes, self._pin = np.empty(0, np.uint8), contextlib.ExitStack()

    def shared(self, size: int, gpu: "Gpu") -> Array:
        """Gives the shared memory, and maps it again if the worker has grown it to a larger `size`."""
        if size > len(self._bytes):
            self._pin.close()
            self._bytes = np.frombuffer(mmap.mmap(self._file, size), np.uint8)
            if size <= MOST_KEPT_BYTES:
                self._pin.enter_context(gpu.pinned(self._bytes))
        return self._bytes

    def tell(self, answer: object) -> None:
        if isinstance(answer, Exception) and not isinstance(answer, ImgpipeError):  # others might not unpack
            answer = ImgpipeError(describe(answer))
        with contextlib.suppress(ConnectionError):
            self.connection.send_bytes(pickle.dumps(answer))

    def close(self) -> None:
        self._pin.close()
        self.connection.close()
        os.close(self._file)


class _Server:
    """Runs in the owner's process, where it starts the GPU, admits workers and runs their tasks."""

    def __init__(self, door: socket.socket) -> None:
        self._door, self._callers = door, selectors.EpollSelector()  # type: ignore[attr-defined, unused-ignore]
        self._programs: dict[bytes, Program] = {}
        self._greeting: object = None
        self._started = threading.Event()

    def serve(self) -> None:
        threading.Thread(target=self._admit, daemon=True).start()
        with contextlib.ExitStack() as stack:
            try:
                gc.disable()
                self._gpu = gpu = cuda.open_gpu()
                self._greeting = Greeting(gpu.room_for_arrays(0), gpu.tensor_cores, gpu.longest_task)
                slot = stack.enter_context(gpu.workspace())
                stack.enter_context(slot.stream)
                gc.freeze()
                gc.enable()
            except Exception as error:
                self._greeting = error
            self._started.set()
            while True:
                if ready := [key.data for key, _ in self._callers.select()]:
                    self._run_together(ready, slot)

    def _admit(self) -> None:
        """Greets each new caller. The process ends when nobody is left who could call, even during a task."""
        try:
            while descriptors := socket.recv_fds(self._door, 1, 2)[1]:
                self._started.wait()
                caller = _Caller(*descriptors)
                caller.tell(self._greeting)
                if isinstance(self._greeting, Exception):
                    caller.close()
                else:
                    self._callers.register(caller.connection, selectors.EVENT_READ, caller)
        finally:
            os._exit(0)

    def _run_together(self, ready: list[_Caller], slot: "Slot") -> None:
        """Queues one task of each caller that is ready, waits once for all, and answers each caller."""
        answers: dict[_Caller, object] = {}
        for caller in ready:
            try:
                task = pickle.loads(caller.connection.recv_bytes())
            except (EOFError, OSError):
                self._callers.unregister(caller.connection)
                caller.close()
                continue
            try:
                answers[caller] = self._queued(caller, slot, *task)
            except Exception as error:
                answers[caller] = error
        try:
            slot.stream.synchronize()
        except Exception as error:
            answers = dict.fromkeys(answers, error)
        for caller, answer in answers.items():
            caller.tell(answer)
        if any(isinstance(answer, cuda.OutOfMemory) for answer in answers.values()):
            answer = answers = {}  # the errors hold the arrays of the failed work
            self._gpu.let_go()

    def _queued(
        self,
        caller: _Caller,
        slot: "Slot",
        size: int,
        spans: tuple[Span, ...],
        digest: bytes,
        packed: bytes | None,
    ) -> list[notes.Note] | None:
        """Queues a task and gives its notes, or gives None if its kernels have to be sent."""
        if (program := self._programs.get(digest)) is None:
            if packed is None:
                return None
            if len(self._programs) >= _MOST_PROGRAMS:
                slot.stream.synchronize()  # queued kernels may still read their constants
                self._programs.clear()
            program = self._programs[digest] = self._gpu.loaded(pickle.loads(packed))
        shared = caller.shared(size, self._gpu)
        with notes.gathered() as noted:
            slot.queue(program, [shared[start:stop] for start, stop in spans])
        return noted
