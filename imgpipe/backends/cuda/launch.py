"""Defines the GPU's launches, with their source and packed arguments, and the tools that templates make them with."""

import functools
import os
import re
import struct
from collections.abc import Mapping
from typing import NamedTuple

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.sources import KERNELS
from imgpipe.graph.borders import MODES
from imgpipe.graph.moves import Extend
from imgpipe.graph.types import DType, Shape, X, ceil_div, round_up

# Contraction would make a result depend on what happens to be fused; kernels call fma where they mean it.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false", "--device-int128")
ENTRY = "imgpipe_kernel"


class Launch(NamedTuple):
    """Describes one run of a template: its whole source, its grid, and its packed arguments."""

    source: str
    blocks: int
    threads: int
    shared_bytes: int
    arguments: bytes
    pointers: tuple[tuple[int, int, int], ...]
    """Each place in `arguments` at which an address is filled in, as (position, slot, offset)."""

    @property
    def slots(self) -> list[int]:
        return [slot for _, slot, _ in self.pointers]


class Elementwise(NamedTuple):
    """Describes pointwise work for CuPy's `ElementwiseKernel`.

    `source` defines `imgpipe::apply`, which takes the bits of each operand and then the scalars.
    """

    source: str
    operands: tuple[Ref, ...]
    scalars: tuple[int, ...]
    out: Ref

    @property
    def slots(self) -> list[int]:
        return [ref.slot for ref in (*self.operands, self.out)]


def c_type(dtype: DType) -> str:
    """Gives the name that the kernels have for a type."""
    if dtype.kind == "f":
        return {2: "f16", 4: "float", 8: "double"}[dtype.itemsize]
    return f"{'i' if dtype.kind in 'iV' else 'u'}{8 * dtype.itemsize}"


def carrier(dtype: DType) -> str:
    """Names a C type of the same size, for copying bits."""
    return "Bits" if dtype.itemsize == 16 else f"u{8 * dtype.itemsize}"


def balanced(size: int, most: int, quantum: int) -> int:
    """Gives a tile's side that splits `size` evenly, so that no block of threads is nearly idle.

    It is rounded up to a multiple of `quantum`, but is never over `most`.
    """
    return min(round_up(ceil_div(size, ceil_div(size, most)), quantum), most)


class Arguments:
    """Packs the structures of kernels/cuda/view.cuh, border.cuh and tile.cuh. Each is a multiple of 8 bytes."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._pointers: list[tuple[int, int, int]] = []

    def pack(self, layout: str, *values: float) -> None:
        """Adds numbers in a `layout` of the `struct` module."""
        self._data += struct.pack("<" + layout, *values)

    def add_bytes(self, data: bytes, multiple: int = 8) -> None:
        """Adds bytes, padded with zeros to a `multiple`. Empty data still takes one such multiple."""
        self._data += data.ljust(round_up(max(len(data), 1), multiple), b"\0")

    def pointer(self, slot: int, offset: int = 0) -> None:
        """Adds room for an address in the buffer of this slot, which is filled in for each run."""
        self._pointers.append((len(self._data), slot, offset))
        self.pack("q", 0)

    def view(self, ref: Ref) -> None:
        """Adds a `View` of an array: its address, shape and strides."""
        self.pointer(ref.slot, ref.offset)
        # The stride of an axis of length one is arbitrary, and should not make an array look misaligned.
        self.pack("10q", *ref.shape, *ref.broadcast(ref.shape).strides[:X], ref.strides[X])

    def border(self, extend: Extend | None, frame: Shape, dtype: DType) -> None:
        """Adds the `Border` that `extend` puts round frames of this shape. None stands for no border."""
        top, left, mode, fill = (
            (extend.top, extend.left, extend.mode, extend.value) if extend else (0, 0, "constant", 0)
        )
        self.pack("5q", top, left, frame.height, frame.width, MODES.index(mode))
        self.add_bytes(value_bytes(fill, dtype), 16)

    def tiling(self, source: Ref, out: Ref, planes: int, height: int, width: int, results: int = 0) -> int:
        """Adds a `Tiling` that cuts `out` into tiles of this height and width, and gives the number of tiles.

        Each of `planes` channels has tiles of its own. So has each result of the source, or each of `results` if that
        is given.
        """
        self.view(source)
        self.view(out)
        tiles = out.shape.frames
        for count in (
            ceil_div(out.shape.width, width),
            ceil_div(out.shape.height, height),
            planes,
            results or source.shape.results,
        ):
            shift = (count - 1).bit_length()
            self.pack("4I", count, (((1 << shift) - count) << 32) // count + 1, shift, 0)
            tiles *= count
        self.pack("2i", height, width)
        return tiles

    def launch(
        self,
        file: str,
        definitions: str,
        call: str,
        blocks: int,
        threads: int,
        shared_bytes: int = 0,
        resident: int = 1,
        most_threads: int = 0,
    ) -> Launch:
        """Gives the launch that passes these arguments to the function `call` of the template in `file`.

        `definitions` complete the template. `resident` blocks should fit on a multiprocessor together. With
        `most_threads`, one binary serves any number of threads up to that.
        """
        entry = (
            f'extern "C" __global__ void __launch_bounds__({most_threads or threads}, {resident}) '
            f"{ENTRY}(const __grid_constant__ Args args)"
        )
        source = (
            f"{kernel_text(file)}\n{definitions}\n"
            f"static_assert(sizeof(Args) == {len(self._data)});\n{entry} {{ {call}(args); }}\n"
        )
        return Launch(source, blocks, threads, shared_bytes, bytes(self._data), tuple(self._pointers))


def config(name: str, types: Mapping[str, DType], constants: Mapping[str, int], members: str = "") -> str:
    """Writes a C++ struct that has these aliases of types, these integer constants, and any further `members`."""
    lines = [f"using {alias} = {c_type(dtype)};" for alias, dtype in types.items()]
    lines += [f"static constexpr int {constant} = {int(value)};" for constant, value in constants.items()]
    return f"struct {name} {{\n    " + "\n    ".join([*lines, members]) + "\n};\n"


@functools.cache
def kernel_text(file: str) -> str:
    """Gives a template with its headers joined in, since CuPy's disk cache would not notice a change to one."""
    seen: set[str] = set()

    def joined(folder: str, name: str) -> str:
        if (path := os.path.normpath(os.path.join(folder, name))) in seen:
            return ""
        seen.add(path)
        with open(path, encoding="utf-8") as text:
            return re.sub(r'(?m)^#include "(.*)"$', lambda found: joined(os.path.dirname(path), found[1]), text.read())

    return joined(os.path.join(KERNELS, "cuda"), file)
