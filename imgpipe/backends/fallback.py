"""The back end of `--device auto` once it has chosen a GPU, which may yet fail to compile."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from imgpipe.backends import Backend, Workspace
from imgpipe.backends.cpu import Cpu
from imgpipe.backends.cuda import CannotCompile
from imgpipe.errors import DeviceError
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array
from imgpipe.notes import note

_Run = Callable[[Node, Sequence[Array], Array, int], None]


def note_cpu_instead(error: DeviceError) -> None:
    note("cpu instead", f"ran on the CPU, since {error}")


class GpuElseCpu:
    def __init__(self, gpu: Backend) -> None:
        self._gpu, self.strip_bytes, self.strips_at_once = gpu, gpu.strip_bytes, gpu.strips_at_once
        self.volumes_at_once = gpu.volumes_at_once
        self.trouble: CannotCompile | None = None

    @property
    def name(self) -> str:
        return Cpu.name if self.trouble else self._gpu.name

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        with self._gpu.workspace() as workspace:
            yield _Workspace(self, workspace)

    def room_for_arrays(self, wanted: int) -> int:
        return (Cpu() if self.trouble else self._gpu).room_for_arrays(wanted)

    def run_whole(self, root: Node, inputs: Sequence[Array], out: Array, threads: int) -> None:
        self.trying(self._gpu.run_whole, root, inputs, out, threads)

    def trying(self, on_gpu: _Run, root: Node, inputs: Sequence[Array], out: Array, threads: int) -> None:
        if self.trouble is None:
            try:
                return on_gpu(root, inputs, out, threads)
            except CannotCompile as error:
                self.trouble = error
        note_cpu_instead(self.trouble)
        Cpu().run(root, inputs, out, threads)


class _Workspace:
    def __init__(self, backend: GpuElseCpu, on_gpu: Workspace) -> None:
        self._backend, self._on_gpu, self.empty = backend, on_gpu, on_gpu.empty

    def run(self, root: Node, inputs: Sequence[Array], out: Array, threads: int) -> None:
        self._backend.trying(self._on_gpu.run, root, inputs, out, threads)
