"""Tells what the names of axes in HDF5 and Zarr files mean, and in which order such a file stores its axes."""

from collections.abc import Sequence
from typing import Any

PLAIN_FRAMES = "N"
_NAMES = {
    "t": "time timepoint",
    "c": "channel ch band rgb rgba",
    "z": "depth slice",
    "y": "height row lat latitude",
    "x": "width column col lon longitude",
    PLAIN_FRAMES: "frame",
}
_LETTERS = {name + ending: letter for letter, names in _NAMES.items() for name in names.split() for ending in ("", "s")}


def letter_of(name: Any) -> str:
    """Gives the letter that an axis of this name has in a layout, or "" if the name says nothing."""
    text = name.lower() if isinstance(name, str) else ""
    return _LETTERS.get(text, text if len(text) == 1 and text.isalpha() else "")


def letters_of(names: Sequence[Any]) -> str:
    """Gives a letter for each axis, or "" unless all are known. Of X and Y, the first one stored counts as the rows."""
    letters = list(map(letter_of, names))
    if not all(letters) or len(set(letters)) < len(letters) or not {"x", "y"} <= set(letters):
        return ""
    plane = iter("yx")
    return "".join(next(plane) if letter in "xy" else letter for letter in letters)


def reading_order(letters: str) -> tuple[int, ...]:
    """Gives the stored axes in an order that ends in yx or yxc, or () if theirs does."""
    if letters.endswith(("yx", "yxc")):
        return ()
    return tuple(sorted(range(len(letters)), key=lambda axis: letters[axis] in "yx"))


def writing_order(letters: Sequence[str], dimensions: Sequence[tuple[str, str]]) -> tuple[int, ...]:
    """Gives the place of each of a result's axes in the order of its input's `dimensions`, or () to keep ours."""
    plane = iter("HW")  # a turn has swapped their letters
    stored = [next(plane) if letter in "HW" else letter for letter, _ in dimensions]
    stored = [letter for letter in stored if letter in letters]
    if len(stored) < len(letters) or "".join(stored).endswith(("HW", "HWC")):
        return ()
    return tuple(map(stored.index, letters))


def as_read(items: Sequence[Any], order: tuple[int, ...]) -> tuple[Any, ...]:
    """Takes an item for each stored axis, and gives them in our order."""
    return tuple(items[axis] for axis in order) if order else tuple(items)


def as_stored(items: Sequence[Any], order: tuple[int, ...]) -> tuple[Any, ...]:
    """Takes an item for each of our axes, and gives them in the stored order."""
    return as_read(items, tuple(map(order.index, range(len(order)))))


def names_bands(name: str) -> bool:
    """Tells whether this name of an axis says that it runs along separate measurements, and not a picture's colours."""
    return letter_of(name) == "c" and "rgb" not in name.lower()
