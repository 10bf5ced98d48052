"""Applies the steps of a chain and of its branches, and adds up what each leaves true."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from imgpipe.graph.tables import Finding, Table
from imgpipe.graph.types import Shape
from imgpipe.graph.values import Source
from imgpipe.messages import notes
from imgpipe.messages.errors import UsageError, naming
from imgpipe.pipeline import classes, psfs
from imgpipe.pipeline.keeping import after_operand, keeping
from imgpipe.pipeline.operands import Operands
from imgpipe.pipeline.steps import INPUT, Branch, OperandFile, Step
from imgpipe.storage.boxes import Reader
from imgpipe.toolkit import alpha as alphas
from imgpipe.toolkit import axes, fills, kinds, scaling
from imgpipe.toolkit.declare import Given
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.srgb import in_one_space


class Question(Exception):
    """Says that a stage cannot be built until this table, its finding, has been computed."""

    def __init__(self, stage: str, table: Table, data: dict[Source, Reader]) -> None:
        self.stage, self.table, self.data = stage, table, data


class Builder:
    """Builds the graph of a chain, step by step.

    `first` is the chain's input, with the nodata value `marker`. `data` gathers the readers of operands. `findings`
    answer the questions that the chain's stages have raised so far, in order. `blank` takes the place of a fill of 0.
    """

    def __init__(
        self, first: Image, operands: Operands, marker: str | None, findings: Sequence[Finding] = (), blank: int = 0
    ) -> None:
        self.first, self._operands, self._findings = first, operands, iter(findings)
        self._blank = blank
        self._marker = None if marker is None else kinds.number(marker)
        self.data: dict[Source, Reader] = {}

    def chain(self, steps: Sequence[Step], image: Image, place: str) -> list[Image]:
        """Applies steps in turn, and gives the image and its values after each.

        An error names its step, after `place` and a number if there is a `place`, as in "stage 2: blur".
        """
        images = [image]
        for index, step in enumerate(steps, 1):
            notes.repeat(step.notes)
            with naming(f"{place} {index}: {step.name}" if place else step.name):
                images.append(self.applied(step, images[-1]))
        return images

    def applied(self, step: Step, image: Image) -> Image:
        """Applies a step: to stored values if their scales then stay true, and otherwise to physical ones."""
        given = {name: self._option_value(step, name, value, image) for name, value in step.options.items()}
        if step.stage.finds and (table := step.stage.finds(scaling.physical(image), given)):
            if (finding := next(self._findings, None)) is None:
                raise Question(step.name, table, self.data)
            image = image._replace(finding=finding)
        if image.scaling and scaling.takes_stored(step.stage, given, image):
            result = self._applied(step, given, image)
            if result.channels is not None:  # so each band still has its own scale
                return result._replace(scaling=image.scaling)
        return self._applied(step, given, scaling.physical(image))

    def _applied(self, step: Step, given: Given, image: Image) -> Image:
        """Matches the operands with the image, builds the stage, and works out what is true of its result."""
        stage, given = step.stage, dict(given)
        for name in given:
            if isinstance(given[name], Image) and stage.options[name].kind is not kinds.MAP:
                image, given[name] = in_one_space(image, given[name])
                if stage.options[name].kind is not kinds.LAYER:
                    image, given[name] = axes.matched(image, given[name])
        try:
            result = _built(step, image if step.copies_bits else image.numeric(), given)
        except OverflowError:
            raise UsageError("a number is too large to compute with; check the options") from None
        is_unchanged = (result.node, result.denominator, result.exponent) == (
            image.node,
            image.denominator,
            image.exponent,
        )
        result = result if is_unchanged else keeping(result, classes.kept_by(stage, given, image))
        content = classes.content_after(step, given, image, result, is_unchanged=is_unchanged)
        result = classes.with_content(result, content)
        result = result._replace(space=result.space or image.space)
        for name, value in given.items():
            if isinstance(value, Image) and stage.options[name].kind is not kinds.LAYER:
                result = after_operand(result, image, value)
        return result

    def _option_value(self, step: Step, name: str, value: Any, image: Image) -> Any:
        """Gives an option's value as the stage takes it for this image."""
        kind = step.stage.options[name].kind
        if self._blank and kind is kinds.FILL:  # a palette's numbers are only moved if all fills are 0
            return self._blank
        if value is None and step.stage.options[name].for_classes:
            return classes.default_for(step.stage.options[name], image)
        if value is None or (kind.is_operand and isinstance(value, str)):
            return value
        if kind.is_operand:
            return self.operand(value, image, kind)
        if kind is kinds.PSF:
            return psfs.arranged(value, image, self._operands.layout)
        if kind is kinds.CONDITION:
            from imgpipe.pipeline.expressions.conditions import condition_of

            return condition_of(value)
        if kind is kinds.FORMULA:
            from imgpipe.pipeline.expressions.evaluation import applied

            return functools.partial(applied, value, self, heeds_alpha=step.alpha is None)
        return self._fill(step, value, image) if kind is kinds.FILL else value

    def _fill(self, step: Step, value: kinds.GivenFills, image: Image) -> kinds.Fills:
        """Gives a fill as numbers. One that is the input's nodata value makes missing pixels, as NaN does."""
        if image.validity and value == self._marker and _makes_pixels_of_fill(step):
            return math.nan
        return fills.for_image(fills.as_numbers(value, image), image)

    def operand(self, value: Any, partner: Image, kind: kinds.Kind = kinds.OPERAND) -> Image | float:
        """Gives an operand of the image `partner`, with physical values."""
        found = self._as_stored(value, partner, kind)
        return scaling.physical(found) if isinstance(found, Image) else found

    def _as_stored(self, value: Any, partner: Image, kind: kinds.Kind) -> Image | float:
        """Gives an operand before any scale and offset of its file. A branch is built here."""
        if isinstance(value, Image):
            return value
        if not isinstance(value, Branch):
            if kind is kinds.LAYER:
                return self._operands.with_own_axes.image(value, Shape(), self.data, keeps_alpha=True)
            operands = self._operands.with_own_axes if kind is kinds.MAP else self._operands
            if isinstance(value, OperandFile) and partner.alpha is None and kind is not kinds.MAP:
                operands.check_opaque(value.path)
            return operands.image(value, partner.shape._replace(channels=axes.channel_count(partner)), self.data)
        start: Image | float = partner
        if value.start is not None:
            start = self.first if value.start == INPUT else self._as_stored(value.start, partner, kind)
        assert isinstance(start, Image)
        start = start._replace(precision=max(start.precision, partner.precision))
        result = self.chain(value.steps, start, "branch, stage")[-1].numeric()
        result = result if kind is kinds.LAYER else result._replace(alpha=None)
        # Whoever moves the input itself in a branch means to.
        return result if value.start not in (None, INPUT) else result._replace(grid=None)


def _makes_pixels_of_fill(step: Step) -> bool:
    """Tells whether a step moves the image and fills what that leaves, as `pad` does, rather than weigh the fill in."""
    return step.copies_bits or step.stage.family == "Geometry"


def _built(step: Step, image: Image, given: Given) -> Image:
    """Builds a step's stage under its alpha policy. For a fill for each channel, a C axis counts as channels."""

    def build(pixels: Image) -> Image:
        return alphas.with_alpha(step.stage, pixels, given, step.alpha)

    has_fill_for_each = any(isinstance(value, tuple) for value in fills.among(step.stage, given).values())
    return axes.with_channels(image, build) if has_fill_for_each else build(image)
