"""The CPU back end: NumPy and BLAS on cache-sized tiles."""

import contextlib
from collections.abc import Sequence

from imgpipe.backends.cpu.tiles import PROGRAMS, tile_shape
from imgpipe.graph import layout as layouts
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array, DType, Shape


class Cpu:
    name = "cpu"

    def workspace(self) -> contextlib.AbstractContextManager["Cpu"]:
        return contextlib.nullcontext(self)

    def strip_bytes(self) -> int:
        return 8 << 20

    def grain(self, root: Node) -> tuple[int, int]:
        return tile_shape(root)[1:]

    def empty(self, shape: Shape, dtype: DType, layout: str) -> Array:
        return layouts.empty(shape, dtype, layout)

    def run(self, root: Node, inputs: Sequence[Array], out: Array, threads: int = 1) -> None:
        PROGRAMS.get(root).run(inputs, out, threads)
