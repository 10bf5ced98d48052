"""Remembers which filters a GPU has compiled before, as empty files among CuPy's kernels. It does not import CuPy."""

import contextlib
import functools
import os
import zlib
from typing import NamedTuple

import imgpipe
from imgpipe.graph.depth import DeepRank
from imgpipe.graph.neighbours import Rank
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.windows import Window

# NVRTC takes about so long, on one core, for a window's kernel.
_SECONDS_EACH = 0.6
# The code of these two is unrolled, so it takes longer: for each step across a shaped window, and each sorted value.
_SECONDS_A_STEP, _SECONDS_A_VALUE = 0.06, 0.01


class _Kind(NamedTuple):
    name: str
    dtype: str
    extent: tuple[int, int]
    seconds: float

    @classmethod
    def of(cls, node: Window) -> "_Kind":
        seconds = _SECONDS_EACH
        if isinstance(node, Rank) and node.is_extreme and not node.footprint.all():
            seconds += _SECONDS_A_STEP * min(node.extent)
        if isinstance(node, DeepRank) and node.is_sorted:
            seconds += _SECONDS_A_VALUE * node.count
        return cls(type(node).__name__, node.dtype.str, node.extent, seconds)


class Kernels(NamedTuple):
    """A rough account of what a graph compiles to: a kernel for each kind of window, whatever the image's size."""

    windows: frozenset[_Kind] = frozenset()

    @classmethod
    def of(cls, root: Node) -> "Kernels":
        return cls(frozenset(_Kind.of(node) for node in ordered(root) if isinstance(node, Window)))

    def seconds_to_compile(self, cores: int) -> float:
        if not self.windows or os.path.exists(self._mark()):
            return 0
        each = [window.seconds for window in self.windows]
        return max(sum(each) / cores, *each)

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
