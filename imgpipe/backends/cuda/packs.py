"""Has CuPy's elementwise kernels move packs of items, since one narrow item a thread is far from memory's speed."""

import math
from typing import NamedTuple

import numpy as np

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Elementwise
from imgpipe.graph.types import DType

_CARRIERS = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64", 16: "complex128"}
# Items that lie up to this far apart, as the channels of a picture do, are picked out of whole packs.
_MOST_APART = 4


class View(NamedTuple):
    """Describes an array of packs in the buffer of `slot`.

    `dtype` has the size of one pack, and strides are in bytes.
    """

    slot: int
    offset: int
    dtype: DType
    strides: tuple[int, ...]


class Packed(NamedTuple):
    """Describes pointwise work as an elementwise kernel on packs of items.

    `views` are the kernel's inputs and then its output. `code` has their declarations, and the kernel's operation.
    """

    shape: tuple[int, ...]
    views: list[View]
    code: tuple[str, str, str]


def _merged_axes(refs: list[Ref]) -> list[tuple[int, list[int]]]:
    """Merges axes that all arrays can take as one. Gives each axis's length and each array's stride along it.

    The axes are in the order in which the last array lies in memory.
    """
    out = refs[-1]
    axes: list[tuple[int, list[int]]] = []
    for axis in sorted((axis for axis in range(5) if out.shape[axis] > 1), key=lambda axis: abs(out.strides[axis])):
        strides = [ref.strides[axis] for ref in refs]
        if axes and strides == [axes[0][0] * stride for stride in axes[0][1]]:
            axes[0] = axes[0][0] * out.shape[axis], axes[0][1]
        else:
            axes.insert(0, (out.shape[axis], strides))
    return axes or [(1, [ref.dtype.itemsize for ref in refs])]


def _items_in_a_pack(refs: list[Ref], axes: list[tuple[int, list[int]]]) -> int:
    """Gives how many items a thread can move at once, by the arrays' types, strides and alignment."""
    *outer, (length, inner) = axes
    out, sizes = refs[-1], [ref.dtype.itemsize for ref in refs]
    moving = [index for index, stride in enumerate(inner) if stride]
    if inner[-1] != sizes[-1] or any(inner[i] % sizes[i] or not 0 < inner[i] <= _MOST_APART * sizes[i] for i in moving):
        return 1
    outer_strides = (each[index] // sizes[index] for _, each in outer for index in moving)
    start = (out.misalignment + out.offset) // sizes[-1]
    return math.gcd(16 // max(sizes[index] for index in moving), length, start, *outer_strides)


def packed(work: Elementwise) -> Packed:
    """Rewrites pointwise work so that each thread takes a pack of items.

    Packs are aligned, and each has an item that is needed, so none lies outside an array's memory.
    """
    refs = [*work.operands, work.out]
    *outer, (length, inner) = axes = _merged_axes(refs)
    count = _items_in_a_pack(refs, axes)

    def place(index: int, item: int) -> tuple[View, int]:
        """Gives the pack that holds an item of an array, and the item's number there."""
        ref, stride = refs[index], inner[index]
        size, offset = ref.dtype.itemsize * (count if stride else 1), ref.offset + item * stride
        within = (ref.misalignment + offset) % size if size > ref.dtype.itemsize else 0
        strides = (*(of_axis[index] for _, of_axis in outer), stride * count)
        return View(ref.slot, offset - within, np.dtype(_CARRIERS[size]), strides), within // ref.dtype.itemsize

    names: dict[View, str] = {}
    words, out = [f"word{index}" for index in range(len(work.scalars))], place(len(refs) - 1, 0)[0]
    lines = [f"imgpipe::Pack<{work.out.dtype.itemsize}, {count}> results;"]
    for item in range(count):
        operands = []
        for index, ref in enumerate(work.operands):
            (view, number), size = place(index, item), ref.dtype.itemsize
            name = names.setdefault(view, f"pack{len(names)}")
            pack = f"imgpipe::Pack<{size}, {view.dtype.itemsize // size}>"
            operands.append(f"imgpipe::bit_cast<{pack}>({name}).items[{number}]")
        lines.append(f"results.items[{item}] = imgpipe::apply({', '.join(operands + words)});")
    parameters = [f"{view.dtype} {name}" for view, name in names.items()] + [f"uint64 {word}" for word in words]
    code = ", ".join(parameters), f"{out.dtype} out", "\n".join([*lines, "imgpipe::assign_bits(out, results)"])
    return Packed((*(size for size, _ in outer), length // count), [*names, out], code)
