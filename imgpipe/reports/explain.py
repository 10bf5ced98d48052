"""Puts a job into words, for --explain: its input, stages, output, device and plan."""

import os
from collections.abc import Callable, Iterator, Sequence

from imgpipe.backends.choice import Choice
from imgpipe.formats.shared.base import display_name
from imgpipe.graph.nodes import is_reproducible, ordered
from imgpipe.graph.types import FRAME, Shape, type_name
from imgpipe.jobs.preparing import Job, Prepared, main_graph
from imgpipe.jobs.publishing import going_with
from imgpipe.jobs.safety import Guard
from imgpipe.messages import limits
from imgpipe.pipeline.steps import OperandFile, Step
from imgpipe.plan.model import Place, Target
from imgpipe.reports.phases import described
from imgpipe.run.executor import Executor
from imgpipe.run.tables import Summarised
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.rounding import clamping, span_in_words


def _branches(step: Step, indent: str) -> Iterator[str]:
    """Yields a line for each branch that gives a step an operand, and for the branches inside those."""
    for start, steps in step.branches:
        shared = f"{'the input' if start else 'the input of ' + step.name}, sharing its read"
        names = " | ".join(each.name for each in steps) or "as it is"
        yield f"{indent}branch on {start.path if isinstance(start, OperandFile) else shared}: {names}"
        for each in steps:
            yield from _branches(each, indent + "  ")


def _stages(steps: Sequence[Step], images: list[Image], size: Callable[[Shape], str]) -> Iterator[str]:
    """Yields the lines that say what each step builds and gives. `images` has the input, and then each step's image."""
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


def _phases(prepared: Prepared, executor: Executor) -> Iterator[str]:
    """Plans the work on an input, and yields the lines for the plan's phases."""
    if prepared.source.values.arriving:
        yield "phase 1  computes frames as they arrive"
        return
    root, data = main_graph(prepared).bound(prepared.source.values)
    each, table = prepared.destination.each, prepared.composed.table
    target = Target("nkhwc", prepared.destination.format.grain(each), takes_any_box=False)
    end = Place.OUTPUT.value
    if table and not prepared.destination.pieces:
        target, end = Target.of(Summarised(table.summary(), executor)), "the sums for the table's rows"
    yield from described(executor, executor.planned(root, data, target), data, target, end)


def explain(job: Job, prepared: Prepared, choice: Choice, executor: Executor) -> Iterator[str]:
    """Yields the lines that --explain prints for one input."""
    images, root = prepared.composed.luma or prepared.composed.images, prepared.composed.root
    pixel_type = prepared.composed.pixel_type
    endless = prepared.source.values.shape.frames == limits.ENDLESS

    def size(shape: Shape) -> str:
        return f"{shape.resized(FRAME, 1)}, every frame" if endless else str(shape)

    alpha = " with alpha" if prepared.source.has_alpha else ""
    packing = f", unpacked from {prepared.source.packing.name}" if prepared.source.packing else ""
    yield (
        f"input    {display_name(prepared.item.path)}: "
        f"{prepared.source.format.name}, {size(prepared.source.shape)}, {images[0].pixel_type}{alpha}{packing}"
    )
    if means := main_graph(prepared).means_for(prepared.source.values):
        yield f"         the CPU decodes it at 1/{means.unit} of that size, since it is only shrunk"
    if prepared.composed.luma:
        yield "planes   Y, U and V are filtered apart; the stages below show Y"
    for earlier in prepared.earlier:
        yield f"finds    the shape that {earlier.composed.asker} gives, from the pixels; these phases have just run:"
        yield from (f"         {line}" for line in _phases(earlier, executor))
    yield from _stages(job.steps, images, size)
    if table := prepared.composed.table:
        yield f"table    file,{','.join(table.names)}"
    if job.gives_only_a_table:
        yield f"device   {choice.device}: {choice.reason}"
        yield from _phases(prepared, executor)
        return
    yield f"output   {size(prepared.composed.shape)}, {pixel_type}: {clamping(images[-1], pixel_type)}"
    yield "         " + (
        "exact: the same bytes on every device"
        if is_reproducible(root)
        else "floating point: devices may differ in rounding"
    )
    yield f"device   {choice.device}: {choice.reason}"
    if choice.codecs != "cpu":
        yield "codecs   gpu, for the files that they take"
    yield from _phases(prepared, executor)
    for path in prepared.destination.paths or ["stdout"]:
        yield f"writes   {path} ({prepared.destination.format.name})"


def removals(guard: Guard, prepared: Prepared) -> Iterator[str]:
    """Yields a line for each file that goes with one that the result replaces, such as its world file."""
    written = [] if guard.job.write.streamed else guard.paths_written(prepared)
    for path in sorted(set(going_with(filter(os.path.lexists, written), prepared)).difference(written)):
        if not guard.is_input(path, prepared.item):
            yield f"removes  {path}"
