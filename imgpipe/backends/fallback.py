"""Holds the back end that a job runs on, and changes to the CPU if a GPU that `auto` chose fails."""

from typing import TYPE_CHECKING

from imgpipe.backends import Backend
from imgpipe.backends.cpu import Cpu
from imgpipe.backends.cuda import CannotRun
from imgpipe.graph.types import Array
from imgpipe.messages.errors import DeviceError
from imgpipe.messages.notes import note

if TYPE_CHECKING:
    from imgpipe.storage.boxes import GpuMemory


def note_cpu_instead(error: DeviceError) -> None:
    note("cpu instead", f"ran on the CPU, since {error}")


class Engine:
    """Holds a job's back end, which all its threads share. It `may_use_cpu` unless a GPU was asked for."""

    def __init__(self, backend: Backend, *, may_use_cpu: bool = False) -> None:
        self._chosen, self.may_use_cpu = backend, may_use_cpu
        self.has_gpu = backend.name != Cpu.name
        self.trouble: CannotRun | None = None
        """The error for which the GPU was left, if it was."""

    @property
    def backend(self) -> Backend:
        """Gives the back end for further work: the chosen one, or the CPU once the GPU has been left."""
        return Cpu() if self.trouble else self._chosen

    def gpu(self) -> Backend:
        """Gives the GPU, or raises the error for which it was left."""
        if self.trouble:
            raise CannotRun(str(self.trouble))
        return self._chosen

    def gpu_memory(self) -> "GpuMemory":
        found = self.gpu().memory
        assert found is not None
        return found

    def on_host(self, array: Array) -> Array:
        """Copies an array from the GPU to the host, even after the GPU has been left."""
        assert self._chosen.memory is not None
        return self._chosen.memory.on_host(array)

    def leave_gpu(self, error: CannotRun) -> None:
        """Has all further work run on the CPU, with a note. If the GPU was asked for, it raises the error instead."""
        if not self.may_use_cpu:
            raise error
        # The error itself would keep the arrays of the failed work alive.
        self.trouble = self.trouble or CannotRun(str(error))
        note_cpu_instead(self.trouble)
