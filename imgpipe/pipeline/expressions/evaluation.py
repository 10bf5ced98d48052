"""Applies the instructions of an expression to an image, which builds its graph."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol

from imgpipe.graph.nodes import Node
from imgpipe.graph.types import CHANNEL, FRAME, RESULT, X, Y
from imgpipe.graph.values import sources
from imgpipe.messages.errors import UsageError, counted, naming
from imgpipe.pipeline.expressions import constants, values
from imgpipe.pipeline.expressions.constants import Number, is_number
from imgpipe.pipeline.expressions.instructions import COLOUR_NAMES, Instruction, Parsed, Result, channel_number
from imgpipe.pipeline.expressions.neighbours import SHARED_REACH, Neighbours, Weighted, weighted
from imgpipe.pipeline.expressions.syntax import at
from imgpipe.pipeline.expressions.unrolling import leaves, plain
from imgpipe.pipeline.expressions.values import Origin, Value
from imgpipe.pipeline.steps import Formula, Step, checked_step, parsed_option, stage_named
from imgpipe.toolkit import alpha as alphas
from imgpipe.toolkit import axes, kinds, statistics
from imgpipe.toolkit.coordinates import counted_up
from imgpipe.toolkit.holes import is_hidden
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.kinds import Fills
from imgpipe.toolkit.missing import is_nan, marked, patched, with_nan
from imgpipe.toolkit.srgb import in_one_space


class Builder(Protocol):
    """Says what an expression needs from the builder of the chain that it is in."""

    def applied(self, step: Step, image: Image) -> Image: ...

    def operand(self, value: Any, partner: Image) -> Image | float: ...


def applied(formula: Formula, builder: Builder, image: Image, border: str, fill: Fills, *, heeds_alpha: bool) -> Image:
    """Applies a formula to an image. Its neighbours get this `border` and `fill`.

    With `heeds_alpha`, neighbours and summaries do not read the colours of wholly transparent pixels.
    """

    def evaluated(pixels: Image) -> Image:
        evaluation = _Evaluation(formula, builder, pixels, Neighbours(border, fill), heeds_alpha)
        result = evaluation.result()
        return result if evaluation.image_to_use is pixels else evaluated(evaluation.image_to_use)

    return (
        axes.making_channels(image, evaluated) if any(map(_names_channels, formula.instructions)) else evaluated(image)
    )


def _names_channels(instruction: Instruction) -> bool:
    """Tells whether an instruction reads single channels or makes new ones, for which a C axis has to be channels."""
    op, arguments, _ = instruction
    if op == "name":
        return arguments[0] in COLOUR_NAMES or channel_number(arguments[0]) is not None
    return op == "unpack" or (op == "result" and len(arguments) > 1)


class _Evaluation:
    """Carries out a formula's instructions on one image, and keeps the result of each."""

    def __init__(
        self, formula: Formula, builder: Builder, image: Image, neighbours: Neighbours, heeds_alpha: bool
    ) -> None:
        self._formula, self._builder, self._image, self._neighbours = formula, builder, image, neighbours
        self._input, self._heeds_alpha = Value.of(image, Origin.INPUT), heeds_alpha
        self.image_to_use = image
        """The image, or its sRGB form if an operand has another colour space. The evaluation then starts anew."""
        self._results: list[Value | Weighted | Number] = []
        self._patched: dict[tuple[Result | Number, int], Value] = {}
        self._reaches: dict[Any, int] = defaultdict(int)
        for _, (base, *offsets), _ in (each for each in formula.instructions if each.op == "neighbour"):
            if all(isinstance(each, int) and abs(each) <= SHARED_REACH for each in offsets) and not offsets[2]:
                self._reaches[base] = max(self._reaches[base], *map(abs, offsets))

    def result(self) -> Image:
        ways: dict[str, Callable[..., Value | Weighted | Number]] = {
            "name": self._named,
            "operand": self._operand,
            "neighbour": self._neighbour,
            "summary": self._summary,
            "unpack": self._unpacked,
            "stage": self._stage,
        }
        *earlier, last = self._formula.instructions
        for op, arguments, place in earlier:
            with at(place):
                self._results.append(ways[op](*arguments) if op in ways else self._pointwise(op, *arguments))
        with at(last.place):
            return self._channels(last.arguments)

    def _value(self, argument: Result | Number) -> Value | Number:
        """Gives the value that an argument stands for. A weighted sum of neighbours is built now."""
        found = self._results[argument.number] if isinstance(argument, Result) else argument
        return self._neighbours.summed(found) if isinstance(found, Weighted) else found

    def _number(self, argument: Result | Number, what: str) -> Number:
        if isinstance(found := self._value(argument), Value):
            raise UsageError(f"{what} has to be a constant, not an image")
        return found

    def _full(self, argument: Result | Number, *, in_all_channels: bool = False) -> Value:
        """Gives an argument as an image. A number or a loose value gets the input's frames, rows and columns."""
        value = self._value(argument)
        if isinstance(value, Value) and value.origin != Origin.LOOSE:
            return value
        model = self._input.image if in_all_channels and is_number(value) else self._input.image.pick(CHANNEL, 0, 1)
        zeros = values.zeros_like(model)._replace(channels=None)
        return values.applied("+", Value(zeros, Origin.INPUT), value)

    def _pointwise(self, op: str, *arguments: Result | Number) -> Value | Weighted | Number:
        found = [self._results[each.number] if isinstance(each, Result) else each for each in arguments]
        if all(map(is_number, found)):
            return constants.computed(op, *found)  # type: ignore[arg-type]
        if terms := weighted(op, found):
            return Weighted(
                values.applied(op, *(each.value if isinstance(each, Weighted) else each for each in found)), *terms
            )
        operands = list(map(self._value, arguments))
        if op == "where" and not isinstance(operands[0], Value):
            return operands[1] if operands[0] else operands[2]
        return values.applied(op, *operands)

    def _named(self, name: str) -> Value | Number:
        image, shape = self._image, self._image.shape
        if name in ("width", "height", "white"):
            return image.white if name == "white" else int(getattr(shape, name))
        if name in ("x", "y", "z", "t", "c"):
            return self._coordinate(name)
        if name == "v":
            return self._input
        number = COLOUR_NAMES.index(name) if name in COLOUR_NAMES else channel_number(name)
        if name == "a" or (number == shape.channels and image.alpha and name not in COLOUR_NAMES):
            if image.alpha is None:
                raise UsageError("the image has no alpha channel; a number for it is white")
            return Value(image.alpha._replace(axes=image.axes, placement=image.placement), Origin.INPUT)
        if number is None or (shape.channels < 3 if name in COLOUR_NAMES else number >= shape.channels):
            raise UsageError(
                f"there is no {name} in {counted(shape.channels, 'channel')}; the first is c0, and all are v"
            )
        return _picked(self._input, CHANNEL, number, number + 1)

    def _coordinate(self, name: str) -> Value | Number:
        image, sizes = self._image, dict(self._image.frame_axes)
        if name in ("x", "y") or (name == "c" and not axes.has_c_axis(image)):
            axis = {"x": X, "y": Y, "c": CHANNEL}[name]
            places = counted_up(image, axis)
        elif name in sizes:
            _, count, inner = axes.sizes_around(image.frame_axes, name)
            frames = Value(counted_up(image, FRAME), Origin.LOOSE)
            return values.applied("%", values.applied("//", frames, inner), count)
        elif sizes.keys() <= {"q"}:  # plain frames go by either name
            places = counted_up(image, FRAME)
        else:
            return 0
        return Value(places, Origin.LOOSE)

    def _operand(self, parsed: Parsed) -> Value | Number:
        operand = self._builder.operand(self._formula.parsed[parsed.number], self._image)
        if not isinstance(operand, Image):
            return operand
        self.image_to_use, operand = in_one_space(self.image_to_use, operand)
        return Value.of(operand, Origin.OPERAND)

    def _neighbour(self, base: Result | Number, *arguments: Result | Number) -> Value | Weighted:
        dx, dy, dz = (self._number(each, "an offset") for each in arguments)
        if not (isinstance(dx, int) and isinstance(dy, int) and isinstance(dz, int)):
            raise UsageError("offsets are whole numbers; for others, use warp")
        value = self._full(base)
        if dx or dy or dz:
            value = self._without_hidden(base, value, max(self._reaches[base], abs(dx), abs(dy), 1))
        shifted = self._neighbours.shifted(value, (dx, dy, dz), self._reaches[base])
        return shifted if dz else Weighted(shifted, value, {(dx, dy): 1})

    def _summary(self, name: str, argument: Result | Number, *more: Result | Number) -> Value:
        value = self._full(argument)
        image = with_nan(marked(value.as_image(), self._hidden(value)))._replace(alpha=None)
        if name == "percentile":
            (found,) = statistics.each_percentile(image, [plain(self._number(more[0], "a percentile"))], (Y,))
        else:
            found = statistics.SUMMARIES[name](image)
        has_holes = value.missing is not None
        return Value.of(marked(found, is_nan(found.node)) if has_holes else found, Origin.LOOSE)

    def _hidden(self, value: Value) -> Node | None:
        """Gives the flags of the pixels whose colours must reach no others."""
        alpha = value.image.alpha
        return is_hidden(alpha) if self._heeds_alpha and alpha is not None else None

    def _without_hidden(self, base: Result | Number, value: Value, reach: int) -> Value:
        """Puts shown colours in the place of hidden ones, once for all the neighbours of `base` that reach as far."""
        if (hidden := self._hidden(value)) is None:
            return value
        if (base, reach) not in self._patched:
            self._patched[base, reach] = value._replace(image=patched(value.image, hidden, reach))
        return self._patched[base, reach]

    def _unpacked(self, argument: Result, index: int, count: int) -> Value:
        """Gives one of the `count` values in an assignment such as `gx, gy = sobel(v)`.

        The values are the results, or else the channels and any alpha.
        """
        value = self._full(argument)
        shape = value.image.shape
        if shape.results % count == 0 and shape.results > 1:
            return _picked(value, RESULT, index, shape.results, count)
        if count == shape.channels:
            return _picked(value, CHANNEL, index, index + 1)
        if value.image.alpha and count == shape.channels + 1:
            is_alpha = index == shape.channels
            return Value(value.image.alpha, value.origin) if is_alpha else _picked(value, CHANNEL, index, index + 1)
        has = counted(shape.results, "result") if shape.results > 1 else counted(shape.channels, "channel")
        raise UsageError(f"{has} cannot be unpacked into {counted(count, 'name')}")

    def _stage(self, name: str, argument: Result | Number, pairs: tuple[tuple[str, Any], ...]) -> Value:
        stage, value, parsed = stage_named(name), self._full(argument), {}
        for option, given in pairs:
            if isinstance(given, Parsed):
                parsed[option] = self._formula.parsed[given.number]
                continue
            resolved = self._resolved(given)
            if stage.options[option].kind.is_operand and isinstance(resolved, Value):
                operand = self._full(given).as_image()
                parsed[option] = operand if stage.options[option].kind is kinds.LAYER else operand._replace(alpha=None)
            elif any(isinstance(each, Value) for each in leaves(resolved)):
                raise UsageError(f"{name}'s {stage.options[option].python_name} has to be a constant, not an image")
            else:
                parsed[option] = parsed_option(stage, stage.options[option], plain(resolved), [])
        step = checked_step(stage, parsed)
        with naming(name):
            return Value.of(self._builder.applied(step, value.as_image()), value.origin)

    def _resolved(self, given: Any) -> Any:
        if type(given) is tuple:
            return tuple(map(self._resolved, given))
        return self._value(given) if isinstance(given, Result) else given

    def _channels(self, arguments: tuple[Result | Number, ...]) -> Image:
        """Gives the expression's result, with each argument as one or more of its channels."""
        channels = [values.finished(self._full(each, in_all_channels=len(arguments) == 1)) for each in arguments]
        read = {
            source for channel in channels if channel.origin == Origin.INPUT for source in sources(channel.image.node)
        }
        if read.isdisjoint(sources(self._image.node)):
            channels[0] = self._following_input(channels[0])
        if len(channels) == 1:
            return channels[0].as_image()
        image, own = values.as_channels(channels), self._image
        has_own_alpha = own.alpha is not None and len(channels) == image.shape.channels == own.shape.channels + 1
        return alphas.split(image) if has_own_alpha else image

    def _following_input(self, value: Value) -> Value:
        """Adds zeros made from the input, since even a result of operands alone needs a graph that reads it."""
        corner = self._image._replace(alpha=None)
        for axis in range(len(corner.shape)):
            corner = corner.pick(axis, 0, 1)
        return values.applied("+", Value(values.zeros_like(corner)._replace(channels=None), Origin.INPUT), value)


def _picked(value: Value, axis: int, *positions: int) -> Value:
    """Gives a slice of a value along an axis, with the flags of its missing pixels."""
    missing = value.missing
    if missing is not None and missing.shape[axis] > 1:
        missing = missing._replace(channels=None).pick(axis, *positions)
    image = value.image
    if image.channels is not None and len(image.channels) != image.shape.channels:
        image = image._replace(channels=None)
    return value._replace(image=image.pick(axis, *positions), missing=missing)
