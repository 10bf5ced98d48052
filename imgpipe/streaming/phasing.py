"""Chooses which values of a streamed graph are finished and stored before the rest starts."""

import math
from typing import NamedTuple

from imgpipe import memory, plans
from imgpipe.backends.cpu import seconds_on_one_core
from imgpipe.graph import phases
from imgpipe.graph.build import LONG_LINE
from imgpipe.graph.nodes import Node, ordered, users_in
from imgpipe.graph.phases import Phase
from imgpipe.graph.schedules import ByStrips, Gathering, Whole, WithCarry
from imgpipe.graph.types import FRAME, RESULT, X, Y
from imgpipe.graph.values import Source, sources
from imgpipe.storage import files
from imgpipe.streaming import gathering
from imgpipe.streaming.strips import touched_bytes

# About what it takes to write a byte to a temporary file, and to read it again.
_SECONDS_A_STORED_BYTE = 1e-9
# Values that are stored only to save time must fit into TMPDIR so many times, since every worker may have some.
_STORES_IN_TMPDIR = 32
# They must also fit into the available memory so many times. A file is only quick while the system holds it there.
_FILES_IN_MEMORY = 8


class Phased(NamedTuple):
    """The phases that have to finish first, what is left after them, and the last phase that reads each source."""

    earlier: list[Phase]
    rest: Node
    last_use: dict[Source, int]


def phases_of(root: Node, budget: int, cpu_threads: int | None) -> Phased:
    """With `cpu_threads`, heavy work that several phases need is stored. A GPU is quicker to do it again."""
    phased = _phases_of(root, budget, cpu_threads, math.inf)
    largest = max((_stored_bytes(phase.root) for phase in phased.earlier), default=0)
    if cpu_threads is None or largest <= files.HELD_BYTES:
        return phased
    # Room changes while a batch runs, so it is no part of the plan that is kept.
    room = min(files.free_temporary_bytes() // _STORES_IN_TMPDIR, memory.available() // _FILES_IN_MEMORY)
    return phased if largest <= room else _phases_of(root, budget, cpu_threads, max(room, files.HELD_BYTES))


@plans.kept
def _phases_of(root: Node, budget: int, cpu_threads: int | None, room: float) -> Phased:
    """`room` is the most bytes of a value that is stored only to save time."""
    # Strips cut frames if all of them exceed the budget, and rows if one frame does.
    cuts_frames, cuts_rows = touched_bytes(root) > budget, frame_bytes(root) > budget
    users = users_in(ordered(root))

    def must_finish_first(node: Node) -> bool:
        """Work along an axis that strips may cut, or one frame of much work that each strip would do again."""
        is_shared = any(user.repeats_frame_of(node) for user in users[node])
        if is_shared and cuts_frames and any(each.shape.frames > 1 for each in ordered(node)):
            return True
        if cuts_rows and any(node in each.finished_first for each in (node, *users[node])):
            return True
        # Pointwise work that only follows a warp is done tile by tile too, so only the last of a row looks for one.
        is_last = len(users[node]) != 1 or not all(gathering.is_pointwise_after(user, node) for user in users[node])
        if is_last and (warp := gathering.warp_under(node, lambda inner: len(users[inner]) == 1)):
            return cuts_rows if warp.depth_axis is None else cuts_frames
        match node.schedule:
            case ByStrips() | Gathering():
                return False
            case WithCarry(axis=axis) if axis == X:
                return node.inputs[0].shape.width > LONG_LINE
            case WithCarry(axis=axis, in_order=in_order):
                return in_order or (axis == FRAME and cuts_frames) or (axis == Y and cuts_rows)
            case Whole(axes=axes) as schedule:
                is_deep = FRAME in axes or RESULT in axes
                return cuts_frames if schedule.runs_in_blocks or is_deep else bool(axes) and cuts_rows

    def is_worth_storing(node: Node) -> bool:
        return cpu_threads is not None and _stored_bytes(node) <= room and _is_quicker_stored(node, cpu_threads)

    earlier, rest = phases.split(root, must_finish_first, is_worth_storing)
    roots = [*(phase.root for phase in earlier), rest]
    return Phased(earlier, rest, {source: index for index, node in enumerate(roots) for source in sources(node)})


def frame_bytes(root: Node) -> int:
    return max(touched_bytes(root) // root.shape.frames, 1)


def _stored_bytes(node: Node) -> int:
    return node.shape.size * node.dtype.itemsize


def _is_quicker_stored(node: Node, threads: int) -> bool:
    """Whether the CPU takes longer to compute it again than to store it."""
    if not isinstance(node.schedule, ByStrips) or gathering.warp_under(node):
        return False
    return seconds_on_one_core(node) / threads > _stored_bytes(node) * _SECONDS_A_STORED_BYTE
