"""Configures kernels/cuda/floods.cu. Arrays are contiguous, and if `is_deep` their channels are layers."""

import enum
from collections.abc import Callable

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.work import Memory
from imgpipe.graph.floods import STEPS_A_CALL, index_type
from imgpipe.graph.types import INT32, INT64, UINT8, UINT32, DType, Shape, ceil_div

_THREADS, _RESIDENT = 256, 6
# Blocks go through the pixels in strides, so that a launch with nothing left to do ends at once.
_MOST_BLOCKS, _FRONT_BLOCKS = 2048, 768
# A launch makes each way down at least 2 to this power times shorter.
_HOP_BITS = 4
# The arrays of `Flooding`, in its order.
_ARRAYS = (
    *("levels", "values", "starts", "parents", "sets", "exits", "rounds", "ways", "is_busy", "is_short"),
    *("seeds", "labels", "steps", "queue", "front"),
)


class _Action(enum.IntEnum):
    """Numbers the actions of the template. Each launch does one of them."""

    CLEAR_FLAGS, SHORTEN, LEAD_DOWN, FLATTEN, FIND_EXIT, LEAVE_SETS = range(6)
    CLEAR_FRONT, START_STEPS, START_FRONT, TAKE_STEP, LEAD_TO_SEED, LABEL = range(6, 12)


def _exit_type(levels: Ref) -> DType:
    return INT64 if levels.dtype == INT64 else INT32


def _launcher(is_deep: bool, diagonal: bool, **arrays: Ref) -> Callable[[_Action, int], Launch]:
    """Gives a function that makes the launch of an action in a round. `arrays` are those that the actions use."""
    levels, seeds = arrays["levels"], arrays.get("seeds")
    shape, label = levels.shape, seeds.dtype if seeds else UINT32
    types = {"Level": levels.dtype, "Exit": _exit_type(levels), "Index": index_type(shape.size), "Label": label}
    constants = {"DEEP": is_deep, "DIAGONAL": diagonal, "FINDS_LEVELS": seeds is None, "HOPS": 1 << _HOP_BITS}
    definitions = config("Config", types, constants)
    definitions += "struct Args { Flooding<Config> job; i64 step, round; };"

    def launch(action: _Action, number: int) -> Launch:
        arguments = Arguments()
        for name in _ARRAYS:
            if name in arrays:
                arguments.pointer(arrays[name].slot, arrays[name].offset)
            else:
                arguments.pack("q", 0)
        arguments.pack("6q", shape.size, shape.width, shape.height, shape.channels if is_deep else 1, action, number)
        blocks = min(ceil_div(shape.size, _THREADS), _FRONT_BLOCKS if action is _Action.TAKE_STEP else _MOST_BLOCKS)
        return arguments.launch("floods.cu", definitions, "flood<Config>", blocks, _THREADS, resident=_RESIDENT)

    return launch


def _halvings(shape: Shape, is_deep: bool) -> int:
    """Gives how often the pixels of a plane or volume have to be halved, until none is left."""
    return (shape.height * shape.width * (shape.channels if is_deep else 1)).bit_length()


def _shortening(launch: Callable[[_Action, int], Launch], halvings: int) -> list[Launch]:
    """Gives the launches after which each pixel leads to the end of its way."""
    return [launch(_Action.SHORTEN, turn) for turn in range(ceil_div(halvings, _HOP_BITS))]


def flood_levels(memory: Memory, levels: Ref, values: Ref, starts: Ref, is_deep: bool, diagonal: bool) -> list[Launch]:
    """Gives the launches that find the level at which a flood from `starts` reaches each pixel of `values`."""
    each_pixel, index = Shape(width=levels.shape.size), index_type(levels.shape.size)
    # After the first round each at least halves the sets, and a last one takes the last set to a start.
    rounds = _halvings(levels.shape, is_deep) + 1
    types = {"parents": index, "sets": index, "exits": _exit_type(levels), "rounds": UINT32, "ways": UINT8}
    own = {name: memory.temporary(each_pixel, dtype, interleaved=False) for name, dtype in types.items()}
    own |= {
        name: memory.temporary(Shape(width=rounds + 1), UINT32, interleaved=False) for name in ("is_busy", "is_short")
    }
    launch = _launcher(is_deep, diagonal, levels=levels, values=values, starts=starts, **own)
    each_round = _Action.FIND_EXIT, _Action.LEAVE_SETS, _Action.FLATTEN
    return [
        *(launch(_Action.CLEAR_FLAGS, rounds + 1), launch(_Action.LEAD_DOWN, 0)),
        *(*_shortening(launch, rounds - 1), launch(_Action.FLATTEN, 0)),
        *(launch(action, number) for number in range(1, rounds) for action in each_round),
    ]


def count_steps(
    memory: Memory,
    steps: Ref,
    levels: Ref,
    seeds: Ref,
    queue: Ref,
    front: Ref,
    is_deep: bool,
    diagonal: bool,
    is_first: bool,
) -> list[Launch]:
    """Gives the launches that count the watershed's steps `STEPS_A_CALL` further, breadth first from the `front`."""
    launch = _launcher(is_deep, diagonal, steps=steps, levels=levels, seeds=seeds, queue=queue, front=front)
    starting = (_Action.CLEAR_FRONT, _Action.START_STEPS, _Action.START_FRONT) if is_first else ()
    return [
        *(launch(action, 0) for action in starting),
        *(launch(_Action.TAKE_STEP, turn) for turn in range(STEPS_A_CALL)),
    ]


def label_basins(
    memory: Memory, labels: Ref, levels: Ref, seeds: Ref, steps: Ref, is_deep: bool, diagonal: bool
) -> list[Launch]:
    """Gives the launches that label each pixel with the seed that its way downhill ends at."""
    halvings = _halvings(levels.shape, is_deep)
    own = {
        "sets": memory.temporary(Shape(width=levels.shape.size), index_type(levels.shape.size), interleaved=False),
        "is_short": memory.temporary(Shape(width=halvings + 1), UINT32, interleaved=False),
    }
    launch = _launcher(is_deep, diagonal, labels=labels, levels=levels, seeds=seeds, steps=steps, **own)
    starting = launch(_Action.CLEAR_FLAGS, halvings + 1), launch(_Action.LEAD_TO_SEED, 0)
    return [*starting, *_shortening(launch, halvings), launch(_Action.LABEL, 0)]
