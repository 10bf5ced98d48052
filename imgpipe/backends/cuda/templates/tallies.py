"""Configures kernels/cuda/tallies.cu, which measures labelled objects."""

import math

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.templates import sweep
from imgpipe.backends.cuda.work import Memory
from imgpipe.graph import build
from imgpipe.graph.tallies import Words
from imgpipe.graph.types import INT32, INT64, Range, Shape, X, ceil_div, round_up
from imgpipe.graph.values import Sweep

_THREADS, _ROWS_A_THREAD = 128, 32
# A thread needs more registers for a shape of more axes, so fewer blocks run together.
_RESIDENT = {0: 6, 2: 5, 3: 3}
_CLEAR_SLOTS, _TAKE_SLOTS, _CLEAR_TALLIES, _MEASURE, _ADD_STEPS, _SETTLE, _ADD_FORMS = range(7)


def launches(
    memory: Memory, tallies: Ref, outcome: Ref, words: Ref, frames: Ref, places: Ref, kind: Words, capacity: int
) -> list[Launch]:
    """Gives the launches of "tally objects". graph/tallies.py describes the arrays."""
    each_slot, room = Shape(width=places.shape.size * capacity), tallies.shape.height
    slots, is_taken, taken_so_far = (
        memory.temporary(each_slot, dtype, interleaved=False) for dtype in (INT64, INT32, INT64)
    )
    has_short_sums = kind.is_narrow and words.shape.size // words.shape.results <= 1 << 32
    constants = {"REAL_BYTES": kind.real_bytes, "NARROW": has_short_sums, "SHAPE_AXES": kind.shape_axes}
    definitions = config("Config", {"In": words.dtype}, constants)

    def launch(action: int, threads: int) -> Launch:
        arguments = Arguments()
        arguments.view(words)
        for ref in (tallies, outcome, frames, places, slots):
            arguments.pointer(ref.slot, ref.offset)
        arguments.pack("8q", room, places.shape.size, capacity, *kind)
        arguments.pointer(is_taken.slot)
        arguments.pointer(taken_so_far.slot)
        arguments.pack("2q", _ROWS_A_THREAD, action)
        blocks = ceil_div(threads, _THREADS)
        return arguments.launch(
            "tallies.cu", definitions, "tally<Config>", blocks, _THREADS, resident=_RESIDENT[kind.shape_axes]
        )

    frame_count, results, channels, height, width = words.shape
    columns = math.prod(
        (frame_count, kind.value_results(results), channels, ceil_div(height, _ROWS_A_THREAD), round_up(width, 32))
    )
    summing = Sweep(
        (build.source(each_slot, INT32),), each_slot, INT64, Range(0, 0), "sum", X, running=True, in_order=False
    )
    return [
        *(launch(_CLEAR_SLOTS, each_slot.size), launch(_TAKE_SLOTS, columns)),
        *sweep.launches(summing, is_taken, taken_so_far, memory),
        *(launch(_CLEAR_TALLIES, each_slot.size), launch(_MEASURE, columns)),
        *((launch(_ADD_FORMS, columns),) if kind.shape_axes else ()),
        *((launch(_ADD_STEPS, columns), launch(_SETTLE, room)) if kind.real_bytes else ()),
    ]
