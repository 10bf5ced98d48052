"""Configures kernels/cuda/sorting.cu, which sorts each pixel's values along an axis and gives their summary."""

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.work import Memory
from imgpipe.graph.sorting import Sorted
from imgpipe.graph.types import Shape, ceil_div

_THREADS, _SHARED_BYTES = 256, 40 << 10
# Lines that do not fit in shared memory are sorted in the device's, by at most this many blocks at a time.
_SPARE_BLOCKS = 256


def launch(node: Sorted, source: Ref, out: Ref, memory: Memory) -> Launch:
    others = sorted(set(range(5)) - {node.axis}, key=lambda axis: -abs(source.strides[axis]) * (source.shape[axis] > 1))
    line_bytes, pixels = node.count * source.dtype.itemsize, source.shape.size // node.count
    is_shared = line_bytes <= _SHARED_BYTES
    together = min(1 << max((_SHARED_BYTES // line_bytes).bit_length() - 1, 0), _THREADS)
    blocks = min(ceil_div(pixels, together), 1 << 30 if is_shared else _SPARE_BLOCKS)
    arguments = Arguments()
    for ref in (out, source):
        arguments.view(ref.transposed((node.axis, *others)))
    arguments.pack("5qd", *node.fields, node.summary.sigma)
    arguments.add_bytes(node.absent)
    arguments.pointer(
        memory.temporary(Shape(width=1 if is_shared else blocks * node.count), source.dtype, interleaved=False).slot
    )
    arguments.pack("q", pixels)
    constants = {
        "THREADS": _THREADS,
        "PIXELS": together,
        "SHARED": is_shared,
        "CLIPS": node.summary.sigma > 0,
        "FLOATS": node.summary.is_of_floats,
    }
    definitions, shared_bytes = config("Config", {"Key": source.dtype}, constants), together * line_bytes * is_shared
    return arguments.launch("sorting.cu", definitions, "sort_lines<Config>", blocks, _THREADS, shared_bytes, resident=4)
