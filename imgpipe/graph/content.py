"""Names what an image's values stand for. Stages declare what they give, and formats may store it."""

import enum


class Content(enum.Enum):
    """Names the kind of values that an image holds, which decides its output's type and what may be done to it."""

    PICTURE = "picture"
    """Brightness in the units of its pixel type. An output keeps that type, and overshoot saturates."""
    NUMBERS = "numbers"
    """The results of arithmetic. An output that can do so takes a type that holds their sign and fraction."""
    MASK = "mask"
    """A picture that has only black and white."""
    CLASSES = "classes"
    """Numbers that name objects or classes, so that a value between two of them means nothing."""
