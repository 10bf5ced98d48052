"""Writes the PSF that a job has used, for --save-psf."""

from collections.abc import Sequence

import numpy as np

from imgpipe.formats.shared.base import Output, display_name, extension
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.units import Spacing
from imgpipe.graph.types import FLOAT32, Shape
from imgpipe.jobs.listing import Item
from imgpipe.jobs.outputs import Outputs
from imgpipe.toolkit.image import UsedPsf


class PsfFile:
    """Takes the PSFs of a job's inputs in any order, and publishes that of the first."""

    def __init__(self, path: str, items: Sequence[Item]) -> None:
        self._path, self._places = path, {item: place for place, item in enumerate(items)}
        self._first: tuple[Item, UsedPsf] | None = None

    def add(self, item: Item, psf: UsedPsf) -> None:
        """Takes an input's PSF, and keeps it if the input is the earliest so far."""
        if self._first is None or self._places[item] < self._places[self._first[0]]:
            self._first = item, psf

    def publish(self) -> str | None:
        """Writes the file and describes it, unless no input was done."""
        if self._first is None:
            return None
        item, psf = self._first
        save(self._path, psf)
        return f"{self._path} (the PSF for {display_name(item.path)})"


def save(path: str, psf: UsedPsf) -> None:
    """Writes a PSF as float32, with the axes Z, C, Y and X. It leaves out Z or C if its length is 1."""
    channels, depth, height, width = psf.values.shape
    axes = tuple((name, size) for name, size in (("z", depth), ("c", channels)) if size > 1)
    spacings = tuple((axis, Spacing(size, "µm")) for axis, size in zip("xyz", psf.voxel, strict=False))
    shape = Shape(frames=depth * channels, height=height, width=width)
    metadata = Metadata(axes=axes, spacings=spacings, dialect="imagej")
    with Outputs() as outputs:
        output = Output(extension(path), shape, FLOAT32, "nhw" if axes else "hw", metadata=metadata)
        outputs.add_array(path, output, np.ascontiguousarray(psf.values.swapaxes(0, 1)).reshape(shape))
        outputs.publish()
