"""Configures the kernels that take whole arrays: link.cu, labels.cu, distances.cu, nearest.cu and layers.cu."""

import functools
import math
from collections.abc import Callable

import numpy as np

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.templates import floods, sweep, tallies
from imgpipe.backends.cuda.work import Memory
from imgpipe.graph import build
from imgpipe.graph.types import INT32, Range, Shape, X, ceil_div, round_up
from imgpipe.graph.values import Sweep
from imgpipe.messages.errors import DeviceError

_LINKED_TILE, _LINKING_THREADS = (32, 256), 256
_DISTANCE_THREADS, _LONGEST_LINE = 128, 1 << 30
# A thread sums this many bytes of layers at once, and a block has up to this many warps.
_LAYER_BYTES, _LAYER_WARPS = 128, 2


def link(memory: Memory, ridges: Ref) -> list[Launch]:
    """Gives the three launches that link Canny's edges in place."""
    label = np.min_scalar_type(max(ridges.shape.height * ridges.shape.width, 1 << 16))
    labels = memory.temporary(Shape(width=ridges.shape.size), label, interleaved=False)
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


def _label(
    memory: Memory, out: Ref, mask: Ref, is_deep: bool, diagonal: bool, areas: tuple[int, int] | None
) -> list[Launch]:
    """Gives the launches that number the connected objects of a mask in `out`.

    If it `is_deep`, channels are the layers of a volume. `areas` are the least and greatest of an object that is kept.
    """
    rows, words = math.prod(mask.shape[:X]), ceil_div(mask.shape.width, 32)
    label, each_word = np.min_scalar_type(max(32 * rows * words, 1 << 16)), Shape(width=rows * words)
    bits, roots, counts = (memory.temporary(each_word, INT32, interleaved=False) for _ in range(3))
    # A sum of so few is never negative, so its bits are those of a label.
    totals = memory.temporary(each_word, np.dtype(f"i{label.itemsize}"), interleaved=False)
    of_runs = [
        memory.temporary(Shape(width=32 * rows * words), label, interleaved=False) for _ in range(2 if areas else 1)
    ]
    definitions = config("Config", {"Label": label}, {}) + "struct Args { Labelling<Config::Label> job; i64 step; };"

    def launch(action: int, threads: int) -> Launch:
        arguments = Arguments()
        arguments.view(out)
        arguments.view(mask)
        for ref in (bits, roots, counts, totals, *of_runs):
            arguments.pointer(ref.slot)
        arguments.pack("" if areas else "8x")
        arguments.pack("7q", rows, words, mask.shape.channels if is_deep else 1, diagonal, *(areas or (0, 0)), action)
        blocks = ceil_div(threads, _LINKING_THREADS)
        return arguments.launch("labels.cu", definitions, "label<Config>", blocks, _LINKING_THREADS, resident=4)

    summing = Sweep(
        (build.source(each_word, INT32),), each_word, totals.dtype, Range(0, 0), "sum", X, running=True, in_order=False
    )
    by_warps, by_words = 32 * rows * ceil_div(words, 32), rows * words
    return [
        *(launch(0, by_warps), launch(1, by_words), launch(2, by_words), launch(3, by_words)),
        *sweep.launches(summing, counts, totals, memory),
        *(launch(4, by_words), launch(5, by_warps)),
    ]


def _distances(memory: Memory, out: Ref, values: Ref, no_steps: int, step: float, spacing: float) -> list[Launch]:
    """Gives the launch for distances along the last axis. A float32 result is their root."""
    if values.shape.width > _LONGEST_LINE:
        raise DeviceError("the GPU takes distances along lines of up to 2^30 pixels; use --device cpu")
    arguments = Arguments()
    arguments.view(out)
    arguments.view(values)
    arguments.pointer(memory.temporary(Shape(width=out.shape.size), INT32, interleaved=False).slot)
    arguments.pack("q2d", no_steps, step, spacing)
    definitions = config("Config", {"In": values.dtype, "Out": out.dtype}, {})
    lines, threads = math.prod(out.shape[:X]), min(round_up(ceil_div(out.shape.width, 8), 32), _DISTANCE_THREADS)
    return [
        arguments.launch(
            "distances.cu", definitions, "distances<Config>", lines, threads, resident=8, most_threads=_DISTANCE_THREADS
        )
    ]


def _nearest_labels(memory: Memory, out: Ref, keys: Ref, axis: int, weight: float) -> list[Launch]:
    """Gives the launch for one pass of kernels/shared/nearest.h on contiguous arrays."""
    arguments = Arguments()
    arguments.pointer(out.slot, out.offset)
    arguments.pointer(keys.slot, keys.offset)
    arguments.pack("3qdq", out.shape.width, math.prod(out.shape[axis + 1 :]), out.shape[axis], weight, out.shape.size)
    blocks = ceil_div(out.shape.size, _DISTANCE_THREADS)
    return [arguments.launch("nearest.cu", config("Config", {}, {}), "nearest<Config>", blocks, _DISTANCE_THREADS)]


def _convolve_layers(spreads: bool, memory: Memory, out: Ref, spectra: Ref, taps: Ref) -> list[Launch]:
    """Gives the launch that convolves contiguous spectra in depth. Their layers lie along the results."""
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


# What array functions can ask for by name. Each takes the arranger's `Memory`, arrays, and any settings.
ROUTINES: dict[str, Callable[..., list[Launch]]] = {
    "link": link,
    "label": _label,
    "flood levels": floods.flood_levels,
    "count steps": floods.count_steps,
    "label basins": floods.label_basins,
    "distances": _distances,
    "nearest labels": _nearest_labels,
    "tally objects": tallies.launches,
    "blur layers": functools.partial(_convolve_layers, False),
    "spread layers": functools.partial(_convolve_layers, True),
}
