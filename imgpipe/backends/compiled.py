"""Remembers which filters a GPU has compiled before, as empty files among CuPy's kernels. It does not import CuPy."""

import contextlib
import functools
import os
import zlib
from typing import NamedTuple

import imgpipe
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.windows import Window

# NVRTC takes 0.2 to 1.3 s of one core for a window's kernel.
_SECONDS_EACH = 0.6


class Kernels(NamedTuple):
    """A rough account of what a graph compiles to: a kernel for each kind of window, whatever the image's size."""

    windows: frozenset[tuple[str, str, tuple[int, int]]] = frozenset()

    @classmethod
    def of(cls, root: Node) -> "Kernels":
        windows = (node for node in ordered(root) if isinstance(node, Window))
        return cls(frozenset((type(node).__name__, node.dtype.str, node.extent) for node in windows))

    def seconds_to_compile(self, cores: int) -> float:
        if not self.windows or os.path.exists(self._mark()):
            return 0
        return _SECONDS_EACH * max(len(self.windows) / cores, 1)

    def remember(self) -> None:
        if self.windows:
            _touch(self._mark())

    def _mark(self) -> str:
        folder = os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache")
        checksum = zlib.crc32(repr(sorted(self.windows)).encode())
        return os.path.join(folder, f"imgpipe-{imgpipe.__version__}-{checksum:08x}")


@functools.lru_cache
def _touch(path: str) -> None:
    # Where nothing can be written, CuPy keeps no kernels either.
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        open(path, "ab").close()
