"""Puts a plan's phases into words, for --explain."""

from collections.abc import Iterator

from imgpipe.graph.values import Source
from imgpipe.messages.errors import counted
from imgpipe.plan.model import GPU, Phase, Place, Plan, Target, Way
from imgpipe.run.executor import Data, Executor, data_for

_AXES = ("frame", "result", "channel", "row", "column")


def described(executor: Executor, plan: Plan, data: Data, target: Target, end: str, indent: str = "") -> Iterator[str]:
    """Yields a line for each phase. Where each task has a plan of its own, that of the first follows.

    `end` names what takes the values of the last phase.
    """
    for number, phase in enumerate(plan.phases, 1):
        node, device = phase.node, "the GPU" if phase.device == GPU else "the CPU"
        verb = "copies" if isinstance(node, Source) else "computes"
        values = f"{node.shape} of {node.dtype}"
        yield f"{indent}phase {number}  {verb} {values} on {device}, {_cut(phase)}{_store(phase, end)}"
        if phase.scans:
            yield f"{indent}         runs across the input's chunks, which may wait decoded in memory or TMPDIR"
        if phase.way is Way.PLANS and phase.place is Place.OUTPUT and phase.cutting:
            task = phase.cutting.cutout(0)
            own = data_for(task, data)
            inner = executor.planned(task.root, own, target._replace(takes_any_box=False), may_group=False)
            yield f"{indent}         each task has phases of its own, as here the first:"
            yield from described(executor, inner, own, target, end, indent + " " * 9)


def _store(phase: Phase, end: str) -> str:
    """Says where a phase's values go, as the end of its line."""
    if phase.place is Place.ON_DEMAND:
        return ""
    return f", into {end if phase.place is Place.OUTPUT else phase.place.value}"


def _cut(phase: Phase) -> str:
    """Says how a phase is cut into tasks."""
    if phase.cutting is None:
        return "tile by tile as later phases ask for it" if phase.way is Way.WARP else "piece by piece in its store"
    if phase.task_count == 1:
        return "whole"
    sizes = " and ".join(counted(size, _AXES[axis]) for axis, size in phase.cutting.lengths.items())
    order = ", summed up in order" if phase.way is Way.CARRY else ""
    return f"in {counted(phase.task_count, 'task')} of {sizes}{order}"
