"""Configures kernels/cuda/sorting.cu, which sorts each pixel's values along an axis and gives their summary."""

import functools

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.work import Memory
from imgpipe.backends.networks import Network
from imgpipe.graph.sorting import Sorted
from imgpipe.graph.types import Shape, ceil_div, round_up

_THREADS, _SHARED_BYTES = 256, 40 << 10
# Lines that do not fit in shared memory are sorted in the device's, by at most this many blocks at a time.
_SPARE_BLOCKS = 256
# A thread's registers hold up to this many keys. Lines share a network if they round up to the same multiple.
_MOST_IN_REGISTERS, _NETWORK_MULTIPLE = 64, 8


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
    has_network = node.count <= _MOST_IN_REGISTERS and source.dtype.itemsize <= 4
    threads, resident = (together, 2) if has_network else (_THREADS, 4)
    network = _written(round_up(node.count, _NETWORK_MULTIPLE)) if has_network else ""
    constants = {
        "THREADS": threads,
        "HAS_NETWORK": has_network,
        "PIXELS": together,
        "SHARED": is_shared,
        "CLIPS": node.summary.sigma > 0,
        "FLOATS": node.summary.is_of_floats,
    }
    definitions = config("Config", {"Key": source.dtype}, constants, network)
    shared_bytes = together * line_bytes * is_shared
    return arguments.launch("sorting.cu", definitions, "sort_lines<Config>", blocks, threads, shared_bytes, resident)


@functools.cache
def _written(count: int) -> str:
    """Writes the C++ function that loads this many keys, and stores them in order."""
    network = Network(1)
    results = network.in_order(frozenset((0, place) for place in range(count)))
    lines = [
        f"const auto t{number} = {f'load({b})' if op == 'load' else f'{op}(t{a}, t{b})'};"
        for number, (op, a, b) in network.needed(results).items()
    ]
    lines += [f"store({place}, t{number});" for place, number in enumerate(results)]
    signature = "template <class Load, class Store> static DEVICE void sort(Load load, Store store)"
    return signature + " {\n" + "\n".join(lines) + "\n}\n"
