"""The back end that a job runs on. If `auto` chose a GPU that then fails, that becomes the CPU."""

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
    """A job's back end, which all of its threads share. It `may_use_cpu` unless a GPU was asked for."""

    def __init__(self, backend: Backend, *, may_use_cpu: bool = False) -> None:
        self._chosen, self.may_use_cpu = backend, may_use_cpu
        self.has_gpu = backend.name != Cpu.name
        self.trouble: CannotRun | None = None

    @property
    def backend(self) -> Backend:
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
        """Copies an array from the GPU, also once that has been left."""
        assert self._chosen.memory is not None
        return self._chosen.memory.on_host(array)

    def leave_gpu(self, error: CannotRun) -> None:
        """Has all further work run on the CPU, with a note. If it may not, it raises the error."""
        if not self.may_use_cpu:
            raise error
        # The error itself would keep the arrays of the failed work alive.
        self.trouble = self.trouble or CannotRun(str(error))
        note_cpu_instead(self.trouble)
