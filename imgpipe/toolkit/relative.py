"""Holds option values that follow the image: percentages of its sides or of its white, and colours."""

import math

from imgpipe.graph.value_classes import value_class


@value_class
class Percent:
    """Holds a share of something that only the image can tell."""

    number: float

    def __str__(self) -> str:
        return f"{self.number}%"

    def of(self, whole: float) -> float:
        return whole * self.number / 100


# A number of pixels, or a share of the side along which it lies.
Length = int | Percent


def in_pixels(length: Length, side: int) -> int:
    """Gives a length as the nearest whole number of pixels. A half goes up, as in `resize`."""
    # The slack makes up for the rounding of decimal fractions.
    return math.floor(length.of(side) + 0.5 + 1e-9) if isinstance(length, Percent) else length


@value_class
class Colour:
    """Holds a colour, with each component from 0 to 255."""

    red: int
    green: int
    blue: int
    alpha: int = 255

    @classmethod
    def named(cls, text: str) -> "Colour":
        """Reads a name or a code as Pillow does. It raises ValueError for any other text."""
        if text.lower() == "transparent":
            return cls(0, 0, 0, 0)
        from PIL import ImageColor

        components = ImageColor.getrgb(text)
        if max(components) > 255:
            raise ValueError(text)
        return cls(*components)
