"""Configures kernels/histogram.cu, kernels/link.cu and kernels/layers.cu."""

import functools
from collections.abc import Callable

import numpy as np

from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.work import Memory
from imgpipe.backends.schedule import Ref
from imgpipe.graph.histogram import COUNTED_TILE, Histogram
from imgpipe.graph.types import Shape, ceil_div

_MOST_SHARED_BINS = 4096
_LINKED_TILE, _LINKING_THREADS = (32, 256), 256
# A thread sums so many bytes of layers at once, and a block has up to so many warps.
_LAYER_BYTES, _LAYER_WARPS = 128, 2


def count(node: Histogram, source: Ref, out: Ref) -> list[Launch]:
    is_shared = node.shape.width <= _MOST_SHARED_BINS
    definitions = config("Config", {"In": source.dtype}, {"AXIS": node.axis, "SHARED": is_shared})

    def launch(covered: Ref) -> Launch:
        arguments = Arguments()
        blocks = arguments.tiling(source, covered, out.shape.channels, *COUNTED_TILE)
        arguments.view(out)
        arguments.pack("2q", node.length, covered is out)
        shared_bytes = 4 * node.shape.width if is_shared else 0
        return arguments.launch("histogram.cu", definitions, "histogram<Config>", blocks, COUNTED_TILE[1], shared_bytes)

    return [launch(out), launch(source)]


def link(memory: Memory, ridges: Ref) -> list[Launch]:
    label = np.min_scalar_type(max(ridges.shape.height * ridges.shape.width, 1 << 16))
    labels = memory.temporary(Shape(width=ridges.shape.size), label, False)
    constants = {"THREADS": _LINKING_THREADS, "HEIGHT": _LINKED_TILE[0], "WIDTH": _LINKED_TILE[1]}
    definitions = config("Config", {"Label": label}, constants)
    definitions += "struct Args { Tiling tiling; Config::Label* labels; i64 launch; };"

    def launch(number: int) -> Launch:
        arguments = Arguments()
        blocks = arguments.tiling(ridges, ridges, ridges.shape.channels, *_LINKED_TILE)
        arguments.pointer(labels.slot)
        arguments.pack("q", number)
        return arguments.launch("link.cu", definitions, "link<Config>", blocks, _LINKING_THREADS, resident=6)

    return list(map(launch, range(3)))


def _convolve_layers(spreads: bool, memory: Memory, out: Ref, spectra: Ref, taps: Ref) -> list[Launch]:
    """Contiguous spectra, with their layers along the results."""
    arguments, frequencies, results = (
        Arguments(),
        out.shape.height * out.shape.width,
        _LAYER_BYTES // out.dtype.itemsize,
    )
    for ref in (out, spectra, taps):
        arguments.pointer(ref.slot, ref.offset)
        arguments.pack("q", ref.shape.results)
    arguments.pack("q", frequencies)
    definitions = config("Config", {"Real": np.finfo(out.dtype).dtype}, {"RESULTS": results, "SPREADS": spreads})
    definitions += "struct Args { Layers<Config::Real> out, in, taps; i64 frequencies; };"
    blocks, threads = ceil_div(frequencies, 32), 32 * min(ceil_div(out.shape.results, results), _LAYER_WARPS)
    call = "convolve_layers<Config>"
    return [
        arguments.launch("layers.cu", definitions, call, blocks, threads, resident=6, most_threads=32 * _LAYER_WARPS)
    ]


# What array functions can ask for by name. Each takes the plan's memory, and then arrays.
ROUTINES: dict[str, Callable[..., list[Launch]]] = {
    "link": link,
    "blur layers": functools.partial(_convolve_layers, False),
    "spread layers": functools.partial(_convolve_layers, True),
}
