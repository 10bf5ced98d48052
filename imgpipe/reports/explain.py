"""Puts a plan into words."""

from collections.abc import Iterator

import numpy as np

from imgpipe import limits
from imgpipe.backends.choice import Choice, is_exact
from imgpipe.formats.base import display_name
from imgpipe.graph.nodes import Correlate, Extend, Node, ordered
from imgpipe.graph.types import FRAME, Array, Shape, type_name
from imgpipe.jobs.single import Job, Plan
from imgpipe.stages.rounding import clamping, span_in_words

_SHOWN_TAPS = 64


def explain(job: Job, plan: Plan, choice: Choice) -> Iterator[str]:
    images, root = plan.composed.images, plan.composed.root
    endless = plan.source.values.shape.frames == limits.ENDLESS

    def size(shape: Shape) -> str:
        return f"{shape.resized(FRAME, 1)}, every frame" if endless else str(shape)

    alpha = " with alpha" if plan.source.has_alpha else ""
    yield (
        f"input    {display_name(plan.item.path)}: "
        f"{plan.source.format.name}, {size(plan.source.values.shape)}, {plan.source.values.dtype}{alpha}"
    )
    for index, (step, before, after) in enumerate(zip(job.steps, images, images[1:], strict=False), 1):
        yield f"stage {index}  {step.name}"
        earlier = set(ordered(before.node))
        for node in ordered(after.node):
            yield from (f"         {line}" for line in (_details(node) if node not in earlier else ()))
        if step.options.get("border") == "valid":
            yield "         border valid"
        if step.stage.explains:
            yield f"         {step.stage.explains(before, step.options)}"
        held = type_name(after.node.dtype) + (f" over {after.denominator}" if after.denominator > 1 else "")
        yield f"         gives {size(after.shape)}, held as {held}, {span_in_words(after.range)}"
    yield f"output   {size(root.shape)}, {root.dtype}: {clamping(images[-1], root.dtype)}"
    yield "         " + (
        "exact: the same bytes on every device" if is_exact(root) else "floating point: devices may differ in rounding"
    )
    yield f"device   {choice.device}: {choice.reason}"
    for path in plan.destination.paths or ["stdout"]:
        yield f"writes   {path} ({plan.destination.format.name})"


def _details(node: Node) -> Iterator[str]:
    if isinstance(node, Extend):
        inner = node.inputs[0].shape
        widths = (
            node.left,
            node.shape.width - inner.width - node.left,
            node.top,
            node.shape.height - inner.height - node.top,
        )
        kind = (
            "crop" if node.only_crops else f"border {node.mode}" + (f" {node.value}" if node.mode == "constant" else "")
        )
        yield "{}: left {}, right {}, top {}, bottom {}".format(kind, *map(abs, widths))
    elif isinstance(node, Correlate):
        count, channels, rows, columns = node.taps.shape
        steps = "".join(
            f", {name} {x},{y}" for name, (y, x) in (("stride", node.stride), ("dilation", node.dilation)) if x * y > 1
        )
        if node.taps.size <= _SHOWN_TAPS and not node.mixes:
            yield from (f"taps {columns}x{rows}{steps}: {_inline(taps)}" for taps in node.taps[:, 0])
        else:
            kernels = f"{channels} channels into {count}" if node.mixes else f"{count} kernel{'s' * (count > 1)}"
            yield (
                f"taps {columns}x{rows}{steps}: {kernels}, "
                f"from {node.taps.min():.6g} to {node.taps.max():.6g}, sum {node.taps.sum(dtype=np.float64):.6g}"
            )


def _inline(taps: Array) -> str:
    return ";".join(
        ",".join(f"{tap:.6g}" if isinstance(tap, float) else str(tap) for tap in row) for row in taps.tolist()
    )
