"""Holds what the formats with palettes share, mainly that a palette of greys gives a grey picture."""

import numpy as np

from imgpipe.graph import layout as layouts
from imgpipe.graph.types import CHANNEL, UINT16, Array, Box, replaced
from imgpipe.storage.boxes import Derived, Empty, Reader

# An empty chunk that says that a PNG holds classes. By its name, programs that change the pixels leave it out.
PNG_CLASSES = b"clAS"


def are_greys(table: bytes | memoryview) -> bool:
    """Tells whether a table with a byte each for red, green and blue has entries, and only grey ones."""
    return len(table) > 0 and table[0::3] == table[1::3] == table[2::3]


def is_grey(palette: bytes) -> bool:
    """Tells whether a palette, as `Metadata` holds it, has entries, and only grey ones."""
    entries = np.frombuffer(palette, UINT16).reshape(-1, 4)
    return len(entries) > 0 and bool((entries[:, :3] == entries[:, :1]).all())


def as_grey(pixels: Array) -> Array:
    """Gives a view of grey, and of any alpha, in RGB or RGBA of equal colours, whose channels come last."""
    return pixels[..., 2:]


class AsGrey(Derived):
    """Reads grey, and any further channels, from RGB of equal colours."""

    def __init__(self, colours: Reader) -> None:
        super().__init__(colours, colours.shape.resized(CHANNEL, colours.shape.channels - 2), colours.dtype)

    def around(self, inner: Reader) -> Reader:
        return AsGrey(inner)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        return self.inner.read(replaced(box, CHANNEL, (box[CHANNEL].start + 2, box[CHANNEL].stop + 2)), empty)
