"""The back end of `--device auto` once it has chosen a GPU, which may yet fail to compile, or run out of memory."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from imgpipe.backends import Backend, Workspace
from imgpipe.backends.cpu import Cpu
from imgpipe.backends.cuda import CannotRun
from imgpipe.errors import DeviceError
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array, DType, Shape
from imgpipe.notes import note

_Result = TypeVar("_Result")


def note_cpu_instead(error: DeviceError) -> None:
    note("cpu instead", f"ran on the CPU, since {error}")


class GpuElseCpu:
    """Runs work on the GPU until that first fails, and from then on runs it on the CPU."""

    def __init__(self, gpu: Backend) -> None:
        self._gpu, self.strip_bytes, self.strips_at_once = gpu, gpu.strip_bytes, gpu.strips_at_once
        self.volumes_at_once = gpu.volumes_at_once
        self.trouble: CannotRun | None = None

    @property
    def name(self) -> str:
        return Cpu.name if self.trouble else self._gpu.name

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        with contextlib.ExitStack() as stack:
            yield self.trying(lambda backend: _Workspace(self, stack.enter_context(backend.workspace())))

    def room_for_arrays(self, wanted: int) -> int:
        return (Cpu() if self.trouble else self._gpu).room_for_arrays(wanted)

    def run_whole(self, root: Node, inputs: Sequence[Array], out: Array, threads: int) -> None:
        self.trying(lambda backend: backend.run_whole(root, inputs, out, threads))

    def trying(self, work: Callable[[Backend], _Result]) -> _Result:
        """Calls `work` with the GPU, and with the CPU if that fails or has failed before."""
        if self.trouble is None:
            try:
                return work(self._gpu)
            except CannotRun as error:
                # The error itself would keep the arrays of the failed work alive.
                self.trouble = CannotRun(str(error))
        note_cpu_instead(self.trouble)
        return work(Cpu())


class _Workspace:
    def __init__(self, backend: GpuElseCpu, first: Workspace) -> None:
        self._backend, self._first = backend, first

    def _on(self, backend: Backend) -> Workspace:
        return backend if isinstance(backend, Cpu) else self._first

    def empty(self, shape: Shape, dtype: DType, layout: str) -> Array:
        return self._backend.trying(lambda backend: self._on(backend).empty(shape, dtype, layout))

    def run(self, root: Node, inputs: Sequence[Array], out: Array, threads: int) -> None:
        self._backend.trying(lambda backend: self._on(backend).run(root, inputs, out, threads))
