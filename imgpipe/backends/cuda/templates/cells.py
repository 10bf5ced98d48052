"""Configures kernels/cuda/histogram.cu and moments.cu, in which a block of threads has a whole cell."""

import math

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.graph.cells import ByCells, CellMoments
from imgpipe.graph.histogram import Histogram
from imgpipe.graph.types import FLOAT64, INT32, INT64, X, ceil_div

_MOST_SHARED_BINS, _COUNTING_THREADS, _SUMMING_THREADS = 1 << 14, 1024, 256


def _arguments(node: ByCells, source: Ref, *views: Ref) -> Arguments:
    arguments = Arguments()
    for ref in (*views, source):
        arguments.view(ref)
    arguments.pack("3q", node.axis, node.length, node.shape.height)
    return arguments


def _items(source: Ref) -> int:
    """Gives how many values a thread can load at once."""
    items = 16 // source.dtype.itemsize
    return items if source.has_lanes(1) and source.rows_aligned(16, 1) and source.shape.width % items == 0 else 1


def count(node: Histogram, out: Ref, source: Ref, starts: Ref | None = None) -> Launch:
    """Gives the launch that counts each cell's values, or with `starts` one digit of their keys."""
    wanted = out.shape.results if starts else 1
    block_bins = min(out.shape.width, _MOST_SHARED_BINS // wanted)
    arguments = _arguments(node, source, out, starts or source)
    arguments.pack("3q", block_bins, node.shift, node.skips_infinite)
    constants = {"THREADS": _COUNTING_THREADS, "ITEMS": _items(source), "STARTS": wanted, "DIGITS": bool(starts)}
    definitions = config("Config", {"In": source.dtype, "Key": starts.dtype if starts else INT32}, constants)
    blocks = math.prod(out.shape[:X]) // wanted * ceil_div(out.shape.width, block_bins)
    shared_bytes = 4 * wanted * block_bins
    return arguments.launch("histogram.cu", definitions, "histogram<Config>", blocks, _COUNTING_THREADS, shared_bytes)


def moments(node: CellMoments, out: Ref, source: Ref) -> Launch:
    """Gives the launch that sums each cell's moments."""
    types = {"In": source.dtype, "Sum": INT64 if node.is_exact else FLOAT64}
    definitions = config("Config", types, {"THREADS": _SUMMING_THREADS, "ITEMS": _items(source)})
    blocks, arguments = math.prod(out.shape[:X]), _arguments(node, source, out)
    return arguments.launch("moments.cu", definitions, "moments<Config>", blocks, _SUMMING_THREADS, resident=4)
