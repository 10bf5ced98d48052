"""Decides when a palette picture is moved as its numbers, so that its output has the same palette."""

import os

import numpy as np

from imgpipe import formats
from imgpipe.formats.shared.base import Input
from imgpipe.formats.shared.colours import palette_bytes, palette_of
from imgpipe.graph.moves import Extend
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import UINT8
from imgpipe.jobs.destination import Destination, WriteOptions
from imgpipe.jobs.listing import Item
from imgpipe.pipeline.compose import Composed

_MOST_ENTRIES = 256


def may_keep_palette(item: Item, source: Input, write: WriteOptions) -> bool:
    """Tells whether this is one file of a palette's colours, which can be read again, for a format with palettes."""
    if not source.metadata.had_palette or source.shape.channels < 3 or source.mask or write.split:
        return False
    chosen = formats.BY_NAME[write.ext] if write.ext else source.format
    # Colours may have to be converted for another format, which their numbers cannot be.
    has_profile = {"icc", "colour_chunks"} & source.metadata.described().keys()
    if has_profile and (chosen is not source.format or write.metadata == "none"):
        return False
    return "palette" in (chosen.carries or ()) and not item.later and os.path.isfile(item.path)


def only_moves(composed: Composed) -> bool:
    """Tells whether each pixel of a result is one of the input's, chosen by its place alone, or a border of zeros."""
    provenance = composed.provenance
    has_other_fill = any(not isinstance(node, Extend) or node.value != 0 for node in _filling(composed))
    is_copied = Keeps.VALUES | Keeps.MIXTURES in provenance.kept and provenance.channels_stay
    return is_copied and not has_other_fill and composed.table is None


def with_blank_entry(numbers: Input, colours: Composed) -> Input | None:
    """Gives a palette's numbers with the entry that looks as a border of zeros does in the graph of its `colours`.

    That entry is added if the palette lacks it. None if the palette is then too long.
    """
    if not _filling(colours):
        return numbers
    palette = numbers.metadata.palette
    blank = palette_of(np.zeros((1, 4 if colours.has_alpha else 3), UINT8))
    entries = [palette[at : at + len(blank)] for at in range(0, len(palette), len(blank))]
    entries += [] if blank in entries else [blank]
    if entries.index(blank) >= _MOST_ENTRIES:
        return None
    return numbers._replace(metadata=numbers.metadata._replace(palette=b"".join(entries)), blank=entries.index(blank))


def _filling(composed: Composed) -> list[Node]:
    """Lists the nodes that fill in a constant beyond the image's edges."""
    from imgpipe.graph.warps import Warp

    return [node for node in ordered(composed.root) if isinstance(node, Extend | Warp) and node.mode == "constant"]


def holds_palette(destination: Destination) -> bool:
    """Tells whether the files would have their palette, with all of its transparency."""
    from imgpipe.formats.shared.picture import PictureFormat

    chosen = destination.format
    if not isinstance(chosen, PictureFormat) or not (palette := chosen.applicable(destination.each).palette):
        return False
    return chosen.has_palette_alpha or bool(palette_bytes(palette)[:, 3].min() == 255)
