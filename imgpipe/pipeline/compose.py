"""Applies steps to an input of a known shape and type, which gives the graph to run."""

from collections.abc import Sequence
from typing import NamedTuple

from imgpipe import notes
from imgpipe.errors import UsageError, naming
from imgpipe.graph import build
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.types import CHANNEL, INT128, DType
from imgpipe.graph.values import Source
from imgpipe.pipeline.collapse import note_collapse
from imgpipe.pipeline.operands import Operands
from imgpipe.pipeline.steps import Step
from imgpipe.stages import alpha as alphas
from imgpipe.stages import kinds
from imgpipe.stages.image import Image, precision_for
from imgpipe.stages.rounding import to_pixels
from imgpipe.storage.boxes import Reader


class Composed(NamedTuple):
    root: Node
    source: Source
    operands: dict[Source, Reader]
    """Kept out of the graph, which caches hold on to."""
    has_alpha: bool
    images: list[Image]
    """The input, and the values after each step."""
    notes: list[notes.Note]
    has_wide_sums: bool


def compose(
    steps: Sequence[Step],
    source: Source,
    operands: Operands,
    *,
    has_alpha: bool = False,
    out_dtype: DType | None = None,
) -> Composed:
    image = Image.of(source)
    if out_dtype is not None and out_dtype.kind == "f":
        image = image._replace(precision=max(image.precision, precision_for(out_dtype)))
    images = [alphas.split(image) if has_alpha else image]
    data: dict[Source, Reader] = {}
    with notes.gathered() as found:
        for index, step in enumerate(steps, 1):
            notes.repeat(step.notes)
            with naming(step.name if len(steps) == 1 else f"stage {index}: {step.name}"):
                images.append(_applied(step, images[-1], operands, data))
        image = images[-1].numeric() if out_dtype is not None else images[-1]
        if out_dtype is None:
            note_collapse(image, source, data)
    planes = [image] if image.alpha is None else [image, image.alpha]
    root = build.join([to_pixels(plane, out_dtype or image.pixel_type) for plane in planes], CHANNEL)
    return Composed(
        root, source, data, image.alpha is not None, images, found, any(node.dtype == INT128 for node in ordered(root))
    )


def _applied(step: Step, image: Image, operands: Operands, data: dict[Source, Reader]) -> Image:
    stage = step.stage
    given = {
        name: operands.image(value, image.shape, data) if stage.options[name].kind is kinds.OPERAND else value
        for name, value in step.options.items()
    }
    try:
        return alphas.with_alpha(stage, image if stage.copies_bits else image.numeric(), given, step.alpha)
    except OverflowError:
        raise UsageError("a number is too large to compute with; check the options") from None
