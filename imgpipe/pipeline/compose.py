"""Applies steps to an input of a known shape and type, which gives the graph to run."""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from imgpipe.errors import UsageError, naming
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.nodes import Node, Source
from imgpipe.graph.types import CHANNEL, Array, DType, Range, Shape
from imgpipe.io import formats, raw
from imgpipe.io.inputs import Input, ReadOptions, read_input
from imgpipe.io.stored import FileArray, load
from imgpipe.pipeline.steps import OperandFile, Step
from imgpipe.stages import alpha as alphas
from imgpipe.stages import kinds
from imgpipe.stages.image import Image, precision_for
from imgpipe.stages.rounding import to_pixels


class Composed(NamedTuple):
    root: Node
    source: Source
    operands: dict[Source, Any]
    """Kept out of the graph, which caches hold on to."""
    has_alpha: bool
    images: list[Image]
    """The input, and the values after each step."""


class Operands:
    """Turns the operands of steps into sources. Each file is opened once, and stays open while it is needed."""

    def __init__(self, options: ReadOptions, adopt: Callable[[Any], Any] = lambda array: array) -> None:
        self._options = options
        self._adopt = adopt
        self._files: dict[str, Input] = {}

    def image(self, value: Any, partner: Shape, data: dict[Source, Any]) -> Image | float:
        if isinstance(value, int | float):
            return value
        if isinstance(value, OperandFile):
            if value.path not in self._files:
                self._files[value.path] = self._open(value.path)
            opened = self._files[value.path]
            if opened.shape.size == opened.shape.width == partner.channels != partner.width:
                return self.image(load(opened.values).reshape(-1), partner, data)  # type: ignore[arg-type]
            source = build.source(opened.shape, opened.dtype)
            data[source] = opened.values
            image = Image.of(source).numeric()
            return alphas.split(image)._replace(alpha=None) if opened.has_alpha else image
        array = self._adopt(value)
        values = layouts.five_axes(array, self._layout(array.shape, partner))
        source = build.source(Shape(*values.shape), array.dtype, values=known_range(array))
        data[source] = values
        return Image.of(source).numeric()

    def _layout(self, sizes: tuple[int, ...], partner: Shape) -> str:
        if len(sizes) == 1 and sizes[0] == partner.channels != partner.width:
            return "c"
        return layouts.operand_layout(sizes, self._options.raw.layout)

    def _open(self, path: str) -> Input:
        given = self._options.raw
        named = formats.BY_NAME.get(formats.extension(path), formats.RAW)
        if named is not formats.RAW or raw.has_sidecar(path):
            given = raw.RawOptions(layout=given.layout if named is formats.NPY else None)
        elif given.frames is not None:
            given = given._replace(frames=raw.ALL_FRAMES)
        with contextlib.ExitStack() as stack:
            stream = stack.enter_context(open(path, "rb", buffering=0))
            with naming(path):
                opened = read_input(stream, path, ReadOptions(given, self._options.max_pixels), operand=True)
            if isinstance(opened.values, FileArray):
                weakref.finalize(opened.values.file, stack.pop_all().close)
            return opened


def known_range(array: Array) -> Range | None:
    """NumPy's default integers are 64 bits wide but seldom large; knowing that saves 128-bit sums."""
    if array.dtype.kind in "iu" and array.dtype.itemsize == 8 and not hasattr(array, "__cuda_array_interface__"):
        peak = max(-int(array.min()), int(array.max()), 1)
        return Range(-(1 << peak.bit_length()), 1 << peak.bit_length()) if peak < 1 << 62 else None
    return None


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
    data: dict[Source, Any] = {}
    for index, step in enumerate(steps, 1):
        with naming(step.name if len(steps) == 1 else f"stage {index}: {step.name}"):
            images.append(_applied(step, images[-1], operands, data))
    image = images[-1].numeric() if out_dtype is not None else images[-1]
    dtype = out_dtype or image.pixel_type
    planes = [image] if image.alpha is None else [image, image.alpha]
    root = build.join([to_pixels(plane, dtype) for plane in planes], CHANNEL)
    return Composed(root, source, data, image.alpha is not None, images)


def _applied(step: Step, image: Image, operands: Operands, data: dict[Source, Any]) -> Image:
    stage = step.stage
    options = {
        name: operands.image(value, image.shape, data) if stage.options[name].kind is kinds.OPERAND else value
        for name, value in step.options.items()
    }
    try:
        return alphas.with_alpha(stage, image if stage.copies_bits else image.numeric(), options, step.alpha)
    except OverflowError:
        raise UsageError("a number is too large to compute with; check the options") from None
