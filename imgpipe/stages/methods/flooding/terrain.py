"""Turns an image's values into the integers that a flood takes, and back. Nothing is rounded."""

from typing import NamedTuple

from imgpipe.graph import build, keys
from imgpipe.graph.floods import LEVEL_TYPES
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import INT64, DType, Range, type_range


class Terrain(NamedTuple):
    """Maps values like those of `model` to *heights*: integers of the same order, in a type that floods take.

    A height is `offset` plus the value's key (graph/keys.py), or if `is_upside_down` minus that key.
    """

    model: Node
    span: Range
    """The range of the keys."""
    dtype: DType
    offset: int
    is_upside_down: bool

    @classmethod
    def of(cls, model: Node, *, is_upside_down: bool = False, stays_below_dry: bool = False) -> "Terrain":
        """Makes a terrain of the narrowest type. With `stays_below_dry`, no height is the greatest of that type."""
        low, high = (int(end) for end in keys.keys(model).range.ends)
        # The greatest keys of floats are those of NaN, which is never a height.
        spare = stays_below_dry and model.exact
        dtype = next((each for each in LEVEL_TYPES if high - low + spare < 1 << 8 * each.itemsize), INT64)
        first, last = (-high, -low) if is_upside_down else (low, high)
        fits = type_range(dtype).holds(Range(first, last + spare))
        return cls(model, Range(low, high), dtype, 0 if fits else int(type_range(dtype).low) - first, is_upside_down)

    @property
    def dry(self) -> Node:
        """Gives the greatest number of the type, which no flood reaches. Among heights it is a wall."""
        return build.scalar(int(type_range(self.dtype).high))

    def heights(self, values: Node, walls: Node | None = None) -> Node:
        """Gives the heights of values, which are dry where `walls` is 1."""
        key = keys.keys(values)
        if not values.exact:  # -0 and 0 are one plateau
            key = keys.where(build.apply("equal", key, build.scalar(-1)), build.scalar(0), key)
        if self.is_upside_down or self.offset:
            key = build.apply("sub" if self.is_upside_down else "add", build.scalar(self.offset), key)
        return self.dried(key, walls)

    def below_dry(self, heights: Node) -> Node:
        """Lowers heights that would be `dry` by one. Only values that fill all 64 bits leave it no room."""
        is_full = self.span.high - self.span.low + 1 >= 1 << 64
        return self.dried(build.apply("min", heights, build.scalar(self.dry.range.high - 1))) if is_full else heights

    def dried(self, heights: Node, flags: Node | None = None) -> Node:
        """Gives heights in the flood's type, and dry where `flags` is 1."""
        return build.saturate(heights if flags is None else keys.where(flags, self.dry, heights), self.dtype)

    def values(self, heights: Node) -> Node:
        """Turns heights back into values. What is dry gives any value within the model's range."""
        key = heights
        if self.is_upside_down:
            key = build.apply("sub", build.scalar(self.offset), heights)
        elif self.offset:
            key = build.apply("sub", heights, build.scalar(self.offset))
        if key.range.low < self.span.low:
            key = build.apply("max", key, build.scalar(self.span.low))
        if key.range.high > self.span.high:
            key = build.apply("min", key, build.scalar(self.span.high))
        return keys.values_like(build.saturate(key, keys.keys(self.model).dtype), self.model)
