"""Gives the true pixels of packed input, for all that reads them without a graph of its own."""

from imgpipe.backends.cpu import Cpu
from imgpipe.formats.shared.base import Input
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.cutouts import Cutout
from imgpipe.graph.packing import Packing
from imgpipe.graph.types import Array, Box, box_shape, stored
from imgpipe.messages.notes import ignored
from imgpipe.storage.boxes import Derived, Empty, Reader
from imgpipe.toolkit.packing import unpacked
from imgpipe.toolkit.rounding import to_pixels


class Unpacked(Derived):
    """Reads packed frames as pixels, by unpacking each box on the CPU."""

    def __init__(self, sheets: Reader, packing: Packing) -> None:
        super().__init__(sheets, packing.unpacked(sheets.shape.frames), stored(packing.pixel_type))
        self._packing = packing

    def around(self, inner: Reader) -> Reader:
        return Unpacked(inner, self._packing)

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        image = unpacked(build.source(self.inner.shape, self.inner.dtype), self._packing)
        cutout = Cutout.of(to_pixels(image, image.pixel_type))
        values = empty(box_shape(box), self.dtype, "nkhwc")
        for axis, span in enumerate(box):
            cutout = cutout.cut(axis, (span.start, span.stop))
        inputs = [self.inner.read(own) if node.data is None else node.data[own] for node, own in cutout.reads]
        Cpu().run(cutout.root, inputs, values, threads=1)
        return values


def pixels_of(source: Input) -> Input:
    """Gives an input whose values are pixels: unpacked if it is packed, and otherwise as it is."""
    if source.packing and source.packing.apart:
        ignored("--planes", "here, where video is taken as RGB; leave it out")
    return source._replace(values=Unpacked(source.values, source.packing), packing=None) if source.packing else source
