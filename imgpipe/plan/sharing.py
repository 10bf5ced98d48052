"""Compiles a plan whose tasks separate processes can share. Such a task is a part, and its stores are files.

The plan depends only on the graph and on its files' chunks. So every worker, and a later run, finds the same one.
"""

import math
from collections.abc import Mapping

from imgpipe.backends.cpu import seconds_on_one_core
from imgpipe.graph import build, phases
from imgpipe.graph.cutouts import Cutout
from imgpipe.graph.nodes import Node
from imgpipe.graph.phases import stand_in
from imgpipe.graph.types import FRAME, Y, ceil_div, round_up
from imgpipe.graph.values import Source, sources
from imgpipe.graph.warps import warp_under
from imgpipe.plan.barriers import split_at_barriers
from imgpipe.plan.cutting import Cutting, bytes_of, moved_bytes, thrifty_length, touched_bytes
from imgpipe.plan.model import ANY_DEVICE, Access, Phase, Place, Plan, Way
from imgpipe.plan.strips import Budget

# A part is worth a task if it keeps a core busy for this long, or reads and writes this much.
PART_SECONDS, PART_BYTES = 0.3, 1 << 28
# A GPU is through that in no time, so time alone makes only this many parts.
_MOST_BY_TIME = 256
# Cutting one axis may add this much to the work, as parts compute their overlap twice.
_MOST_OVERLAP = 1.08
# Ways to share a job are compared as if there were this many workers.
_WORKERS = 32
# A value is stored for a phase that cannot be cut if computing it takes this many times as long as storing it.
_WORTH_STORING = 4

_Inputs = Mapping[Source, Access]


def worth(root: Node) -> float:
    """Gives how many parts a graph's work is worth."""
    return seconds_on_one_core(root) / PART_SECONDS + moved_bytes(root) / PART_BYTES


def parts_wanted(seconds: float, moved: float) -> int:
    """Gives how many parts to make of work that takes `seconds` on one core, and reads and writes `moved` bytes."""
    return max(int(min(seconds / PART_SECONDS, _MOST_BY_TIME)), int(moved / PART_BYTES), 1)


def shared(root: Node, inputs: _Inputs, output_rows: int) -> Plan:
    """Gives a plan whose tasks are parts.

    Those of the last phase have a multiple of `output_rows`, so that no two share a chunk of the output.
    """
    direct = [_phase(root, None, inputs, output_rows)]
    wanted = parts_wanted(seconds_on_one_core(root), moved_bytes(root))
    if 2 * direct[0].task_count >= min(wanted, 2 * _WORKERS):
        return Plan(tuple(direct))
    barriers, rest = split_at_barriers(root, Budget(touched_bytes(root) // wanted), None, 0)
    by_phases: list[Phase] = []
    for node, result in barriers:
        by_phases += _warping(node, result, inputs) if warp_under(node) else _phases_for(node, result, inputs, 1)
    has_warps = any(phase.way is Way.WARP for phase in by_phases)
    by_phases += _phases_for(rest, None, inputs, output_rows, wanted if has_warps else 1)
    return Plan(tuple(by_phases if _duration(by_phases) < 0.75 * _duration(direct) else direct))


def _duration(planned: list[Phase]) -> float:
    """Gives the time that phases take, in parts' worth. The parts of the last one do any warping."""
    return sum(worth(phase.node) / min(phase.task_count or planned[-1].task_count, _WORKERS) for phase in planned)


def _warping(node: Node, result: Source, inputs: _Inputs) -> list[Phase]:
    """Gives a warp that each later part computes for itself, after phases that store what is slow to read."""
    warp, storing = warp_under(node), list[Phase]()
    assert warp is not None

    def stored(inner: Node) -> Node:
        if isinstance(inner, Source) and (inner not in inputs or inputs[inner].is_random_access):
            return inner
        storing.extend(_phases_for(inner, source := stand_in(inner), inputs, 1))
        return source

    node = build.with_inputs_of(node, warp, tuple(map(stored, warp.inputs)))
    return [*storing, Phase(node, result, Place.ON_DEMAND, "nkhwc", Way.WARP, ANY_DEVICE)]


def _phases_for(root: Node, result: Source | None, inputs: _Inputs, rows: int, least: int = 1) -> list[Phase]:
    """Gives the phase for a node. If that cannot be cut, earlier ones compute those of its inputs that can.

    For the maximum of a stack, say, the maximum of each frame comes first.
    """
    own = _phase(root, result, inputs, rows, least)
    if own.task_count > 1 or worth(root) < 2:
        return [own]
    chosen, waiting = set[Node](), list(root.inputs)
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        if worth(node) < max(2, _WORTH_STORING * bytes_of(node) / PART_BYTES):
            continue
        if _phase(node, None, inputs, 1).task_count > 1:
            chosen.add(node)
        else:
            waiting += [inner for inner in node.inputs if inner not in seen]
            seen.update(node.inputs)
    earlier, rest = phases.split(root, chosen.__contains__)
    return [*(_phase(node, source, inputs, 1) for node, source in earlier), _phase(rest, result, inputs, rows, least)]


def _phase(root: Node, result: Source | None, inputs: _Inputs, rows: int, least: int = 1) -> Phase:
    """Gives a phase that is cut along frames, and then rows, into `least` parts or more if that repeats little."""
    wanted = max(parts_wanted(seconds_on_one_core(root), moved_bytes(root)), least)
    grains = [inputs[each].grain for each in sources(root) if each in inputs and each.shape.size * 4 > root.shape.size]
    frame_unit, row_unit, _ = map(max, zip((1, 1, 1), *grains, (1, 1, 1), strict=True))
    whole = cutout = Cutout.of(root)
    lengths = {}
    for axis, unit in ((FRAME, frame_unit), (Y, round_up(row_unit, rows))):
        length = root.shape[axis]
        if wanted > 1:
            lengths[axis] = thrifty_length(cutout, axis, ceil_div(length, wanted), unit, worth, _MOST_OVERLAP, math.inf)
            cutout, wanted = cutout.cut(axis, (0, lengths[axis])), wanted // ceil_div(length, lengths[axis])
    return Phase(
        root, result, Place.FILE if result else Place.OUTPUT, "nkhwc", Way.PLANS, ANY_DEVICE, Cutting(whole, lengths)
    )
