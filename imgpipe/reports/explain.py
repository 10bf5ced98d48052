"""Puts a plan into words."""

from collections.abc import Callable, Iterator, Sequence

from imgpipe import limits
from imgpipe.backends.choice import Choice
from imgpipe.formats.base import display_name
from imgpipe.graph.nodes import is_reproducible, ordered
from imgpipe.graph.types import FRAME, Shape, type_name
from imgpipe.jobs.planning import Job, Prepared, graph_of
from imgpipe.pipeline.steps import OperandFile, Step
from imgpipe.plan.model import Target
from imgpipe.reports.phases import described
from imgpipe.run.executor import Executor
from imgpipe.stages.image import Image
from imgpipe.stages.rounding import clamping, span_in_words


def _branches(step: Step, indent: str) -> Iterator[str]:
    for start, steps in step.branches:
        shared = f"{'the input' if start else 'the input of ' + step.name}, sharing its read"
        names = " | ".join(each.name for each in steps) or "as it is"
        yield f"{indent}branch on {start.path if isinstance(start, OperandFile) else shared}: {names}"
        for each in steps:
            yield from _branches(each, indent + "  ")


def _stages(steps: Sequence[Step], images: list[Image], size: Callable[[Shape], str]) -> Iterator[str]:
    shown = set(ordered(images[0].node))
    for index, (step, before, after) in enumerate(zip(steps, images, images[1:], strict=False), 1):
        yield f"stage {index}  {step.name}"
        yield from _branches(step, "         ")
        for node in ordered(after.node, is_leaf=shown.__contains__):
            yield from (f"         {line}" for line in (() if node in shown else node.details()))
            shown.add(node)
        if step.options.get("border") == "valid":
            yield "         border valid"
        if step.stage.explains:
            yield f"         {step.stage.explains(before, step.options)}"
        held = type_name(after.node.dtype) + (f" over {after.denominator}" if after.denominator > 1 else "")
        yield f"         gives {size(after.shape)}, held as {held}, {span_in_words(after.range)}"


def _phases(plan: Prepared, executor: Executor) -> Iterator[str]:
    if plan.source.values.arriving:
        yield "phase 1  computes frames as they arrive"
        return
    root, source, operands = graph_of(plan.composed, plan.source)
    data, each, table = {**operands, source: plan.source.values}, plan.destination.each, plan.composed.table
    target = Target("nkhwc", plan.destination.format.grain(each), takes_any_box=False)
    root = table.values if table and not plan.destination.pieces else root
    yield from described(executor, executor.planned(root, data, target), data, target)


def explain(job: Job, plan: Prepared, choice: Choice, executor: Executor) -> Iterator[str]:
    images, root = plan.composed.luma or plan.composed.images, plan.composed.root
    pixel_type = plan.composed.pixel_type
    endless = plan.source.values.shape.frames == limits.ENDLESS

    def size(shape: Shape) -> str:
        return f"{shape.resized(FRAME, 1)}, every frame" if endless else str(shape)

    alpha = " with alpha" if plan.source.has_alpha else ""
    packing = f", unpacked from {plan.source.packing.name}" if plan.source.packing else ""
    yield (
        f"input    {display_name(plan.item.path)}: "
        f"{plan.source.format.name}, {size(plan.source.shape)}, {images[0].pixel_type}{alpha}{packing}"
    )
    if plan.composed.luma:
        yield "planes   Y, U and V are filtered apart; the stages below show Y"
    yield from _stages(job.steps, images, size)
    if table := plan.composed.table:
        yield f"table    file,{','.join(table.names)}"
    if job.gives_only_a_table:
        yield f"device   {choice.device}: {choice.reason}"
        yield from _phases(plan, executor)
        return
    yield f"output   {size(plan.composed.shape)}, {pixel_type}: {clamping(images[-1], pixel_type)}"
    yield "         " + (
        "exact: the same bytes on every device"
        if is_reproducible(root)
        else "floating point: devices may differ in rounding"
    )
    yield f"device   {choice.device}: {choice.reason}"
    if choice.codecs != "cpu":
        yield "codecs   gpu, for the files that they take"
    yield from _phases(plan, executor)
    for path in plan.destination.paths or ["stdout"]:
        yield f"writes   {path} ({plan.destination.format.name})"
