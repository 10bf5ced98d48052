"""Applies steps to an input of a known shape and type, which gives the graph to run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from imgpipe import notes
from imgpipe.errors import UsageError, naming
from imgpipe.formats.base import Input
from imgpipe.graph import build
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.packing import Packing
from imgpipe.graph.types import CHANNEL, INT128, PixelType, Shape
from imgpipe.graph.values import Source
from imgpipe.pipeline.collapse import note_collapse
from imgpipe.pipeline.operands import Operands
from imgpipe.pipeline.steps import INPUT, Branch, Step
from imgpipe.stages import alpha as alphas
from imgpipe.stages import kinds, nodata, packing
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
    pixel_type: PixelType
    shape: Shape
    """Of the pixels, which `root` may pack."""
    nodata: float | None


class Reading(NamedTuple):
    """What a file says of its values."""

    has_alpha: bool = False
    pixel_type: PixelType | None = None
    axes: tuple[tuple[str, int], ...] = ()
    packing: Packing | None = None
    maximum: int | None = None
    nodata: str | None = None
    """As text, since NaN would equal no other."""

    @classmethod
    def of(cls, source: Input) -> "Reading":
        known = source.metadata
        missing = None if known.nodata is None else repr(known.nodata)
        return cls(source.has_alpha, source.pixel_type, known.axes, source.packing, known.maximum, missing)


def compose(
    steps: Sequence[Step],
    source: Source,
    operands: Operands,
    reading: Reading = Reading(),  # noqa: B008
    *,
    out_dtype: PixelType | None = None,
    out_packing: Packing | None = None,
) -> Composed:
    image = packing.unpacked(source, reading.packing) if reading.packing else Image.of(source, reading.pixel_type)
    image = image._replace(axes=reading.axes, maximum=reading.maximum)
    if out_dtype is not None and out_dtype.kind == "f":
        image = image._replace(precision=max(image.precision, precision_for(out_dtype)))
    missing = None if reading.nodata is None else kinds.number(reading.nodata)
    marks = missing is not None and (out_dtype is not None or not all(step.stage.copies_bits for step in steps))
    image = alphas.split(image) if reading.has_alpha else image
    builder = _Builder(nodata.marked(image, missing) if marks else image, operands, marks)
    with notes.gathered() as found:
        images = builder.chain(steps, builder.first, "" if len(steps) == 1 else "stage")
        image = images[-1].numeric() if out_dtype is not None else images[-1]
        if out_dtype is None:
            note_collapse(image, source, builder.data)
        result_type = out_dtype or image.pixel_type
        if missing is not None and not nodata.holds(result_type, missing):
            notes.note(
                "nodata",
                f"{result_type} cannot hold the nodata value {missing}, so such pixels are 0; add --out-dtype float32",
            )
            missing = None
    planes = [to_pixels(plane, result_type) for plane in (image, image.alpha) if plane is not None]
    if marks and missing is not None:
        planes[0] = nodata.restored(image, planes[0], missing, result_type)
    pixels = build.join(planes, CHANNEL)
    root = packing.packed(image, out_packing) if out_packing else pixels
    is_wide = any(node.dtype == INT128 for node in ordered(root))
    return Composed(
        root, source, builder.data, image.alpha is not None, images, found, is_wide, result_type, pixels.shape, missing
    )


class _Builder:
    def __init__(self, first: Image, operands: Operands, has_nodata: bool) -> None:
        self.first, self._operands, self._has_nodata = first, operands, has_nodata
        self.data: dict[Source, Reader] = {}

    def chain(self, steps: Sequence[Step], image: Image, place: str) -> list[Image]:
        images = [image]
        for index, step in enumerate(steps, 1):
            notes.repeat(step.notes)
            with naming(f"{place} {index}: {step.name}" if place else step.name):
                images.append(self._applied(step, images[-1]))
        return images

    def _applied(self, step: Step, image: Image) -> Image:
        stage = step.stage
        # A pickled step may be from a release with fewer options.
        given = {name: option.default for name, option in stage.options.items() if name != "alpha"} | step.options
        for name, value in step.options.items():
            given[name] = self._operand(value, image) if stage.options[name].kind is kinds.OPERAND else value
        try:
            result = alphas.with_alpha(stage, image if stage.copies_bits else image.numeric(), given, step.alpha)
        except OverflowError:
            raise UsageError("a number is too large to compute with; check the options") from None
        return nodata.kept(image, result) if self._has_nodata else result

    def _operand(self, value: Any, partner: Image) -> Image | float:
        if not isinstance(value, Branch):
            return self._operands.image(value, partner.shape, self.data)
        start: Image | float = partner
        if value.start is not None:
            start = self.first if value.start == INPUT else self._operand(value.start, partner)
        assert isinstance(start, Image)
        start = start._replace(precision=max(start.precision, partner.precision))
        return self.chain(value.steps, start, "branch, stage")[-1].numeric()._replace(alpha=None)
