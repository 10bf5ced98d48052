"""Chooses which values of a graph are finished and stored before the rest starts."""

from imgpipe.backends.cpu import seconds_on_one_core
from imgpipe.graph import phases
from imgpipe.graph.build import LONG_LINE
from imgpipe.graph.moves import Sliced
from imgpipe.graph.nodes import Node, ordered, users_in
from imgpipe.graph.schedules import ByStrips, Gathering, Whole, WithCarry
from imgpipe.graph.types import FRAME, RESULT, X, Y
from imgpipe.graph.warps import is_pointwise_after, warp_under
from imgpipe.plan.cutting import bytes_of
from imgpipe.plan.strips import Budget

# About what it takes to store a byte, and to read it again.
_SECONDS_A_STORED_BYTE = 1e-9


def split_at_barriers(
    root: Node, budget: Budget, cpu_threads: int | None, room: int
) -> tuple[list[phases.Barrier], Node]:
    """Gives the nodes that have to be finished first, and what is left after them.

    With `cpu_threads`, heavy work that several phases need is stored too, up to `room` bytes. A GPU does it again.
    """
    # Strips cut frames if all of them exceed the budget, and rows if one frame does.
    size = budget.size_of(root)
    cuts_frames, cuts_rows = size > budget.strip, size // root.shape.frames > budget.strip
    # A cut between two tiles is one between rows or columns of their picture.
    cuts_rows |= cuts_frames and any(isinstance(node, Sliced) for node in ordered(root))
    users = users_in(ordered(root))

    def must_finish_first(node: Node) -> bool:
        """Tells whether a node works along an axis that strips may cut, or is much work that each would do again."""
        is_shared = any(user.repeats_frame_of(node) for user in users[node])
        if is_shared and cuts_frames and any(each.shape.frames > 1 for each in ordered(node)):
            return True
        if cuts_rows and any(node in each.finished_first for each in (node, *users[node])):
            return True
        # Pointwise work that only follows a warp is done tile by tile too, so only the last of a row looks for one.
        is_last = len(users[node]) != 1 or not all(is_pointwise_after(user, node) for user in users[node])
        if is_last and (warp := warp_under(node, lambda inner: len(users[inner]) == 1)):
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
        return cpu_threads is not None and bytes_of(node) <= room and _is_quicker_stored(node, cpu_threads)

    return phases.split(root, must_finish_first, is_worth_storing)


def _is_quicker_stored(node: Node, threads: int) -> bool:
    """Tells whether the CPU takes longer to compute a node again than to store it."""
    if not isinstance(node.schedule, ByStrips) or warp_under(node):
        return False
    return seconds_on_one_core(node) / threads > bytes_of(node) * _SECONDS_A_STORED_BYTE
