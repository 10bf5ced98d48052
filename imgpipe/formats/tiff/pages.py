"""Describes the pages of a TIFF output to tifffile, whether they have strips or tiles."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import tifffile
from tifffile import EXTRASAMPLE

from imgpipe.formats.shared.base import Output
from imgpipe.formats.shared.colours import palette_entries
from imgpipe.formats.shared.scales import CELL_ROWS, scale_shapes
from imgpipe.formats.tiff import geo, stacks
from imgpipe.graph.types import Shape, Y, round_up
from imgpipe.storage.files import File, named_errors

_DIRECTORY_BYTES = 512
_CLASSIC_BYTES = 2**32 - 2**26
# TIFF asks for tiles whose sides are multiples of this.
_TILE_UNIT = 16


def tile_size(shape: Shape) -> tuple[int, int]:
    """Gives the rows and columns of the tiles of a pyramid whose largest scale has this shape."""
    rows, columns = (min(round_up(size, _TILE_UNIT), CELL_ROWS) for size in shape[Y:])
    return rows, columns


def _is_large(output: Output) -> bool:
    """Tells whether an output, uncompressed, comes so near 4 GiB that it has to be a BigTIFF."""
    shapes, each = [output.shape], _DIRECTORY_BYTES + len(output.metadata.icc or b"")
    if output.options.pyramid:
        (rows, columns), channels = tile_size(output.shape), output.shape.channels + output.metadata.has_mask
        shapes = [
            own._replace(channels=channels, height=round_up(own.height, rows), width=round_up(own.width, columns))
            for own in scale_shapes(output.shape)
        ]
    return sum(shape.size * output.dtype.itemsize + shape.frames * each for shape in shapes) > _CLASSIC_BYTES


def dialect_of(output: Output) -> str:
    """Gives how an output describes its stack: "imagej", "ome", or "" for not at all."""
    return stacks.dialect_for(output, _is_large(output))


def carried(output: Output) -> tuple[str, ...]:
    """Lists the fields of `Metadata` that this output holds, among those that only some TIFF files can."""
    dialect, metadata = dialect_of(output), output.metadata
    geo.written(metadata, output.colours)  # for its notes
    holds = dict.fromkeys(("axes", "channel_names", "channel_colours"), bool(dialect))
    holds |= {
        "spacings": stacks.held_spacings(metadata, dialect) == dict(metadata.spacings),
        "exif": not _is_large(output),
    }
    return tuple(name for name, is_held in holds.items() if is_held)


def has_predictor(output: Output) -> bool:
    """Tells whether the output's compressed rows hold differences, as those of its input did."""
    suits_type = output.dtype.kind == "f" or (output.dtype.kind != "b" and output.dtype.itemsize <= 4)
    return output.coding.is_predicted and suits_type and dialect_of(output) != "imagej"


def _page_options(output: Output) -> dict[str, Any]:
    """Gives what tifffile has to know of each page's samples."""
    shape, metadata = output.shape, output.metadata
    is_rgb = output.colours == 3 or shape.channels == metadata.rgb_channels
    extras = [EXTRASAMPLE.UNSPECIFIED] * (output.colours - (3 if is_rgb else 1))
    options = {
        "shape": (shape.height, shape.width, shape.channels) if shape.channels > 1 else shape[Y:],
        "dtype": output.dtype,
        "photometric": "rgb" if is_rgb else "minisblack",
        "planarconfig": "contig" if shape.channels > 1 else None,
        "extrasamples": [*extras, EXTRASAMPLE.UNASSALPHA] if output.has_alpha else extras,
        "iccprofile": metadata.icc,
        "resolution": metadata.dpi,
        "metadata": None,
    }
    if not metadata.palette:
        return options
    colours = palette_entries(metadata.palette, 256**output.dtype.itemsize)[:, :3].T
    return options | {"photometric": "palette", "colormap": colours}


def series_of(output: Output) -> list[tuple[range, dict[str, Any]]]:
    """Gives the frames of each series that tifffile is to write, with its options. Only a stack has several frames."""
    known = output.metadata._replace(exif=None) if _is_large(output) else output.metadata
    options, dialect, frames = _page_options(output), dialect_of(output), output.shape.frames
    first: dict[str, Any] = {"extratags": []}
    if known.exif or known.xmp or known.iptc:
        from imgpipe.formats.tiff import exif

        first = exif.options_for(known, has_description=bool(dialect))
    first["extratags"] += geo.written(known, output.colours)
    if dialect:
        return [(range(frames), options | stacks.options_for(output, dialect) | first)]
    return [(range(frame, frame + 1), options if frame else options | first) for frame in range(frames)]


@contextlib.contextmanager
def from_start(file: File) -> Iterator[BinaryIO]:
    """Gives a buffered stream of the file, for tifffile."""
    with named_errors(file.name), open(os.dup(file.stream.fileno()), "r+b") as stream:
        stream.seek(0)
        yield stream


@contextlib.contextmanager
def new_tiff(file: File, output: Output) -> Iterator[Any]:
    """Gives tifffile's writer for an output. Afterwards it adds the EXIF that the options of the series point to."""
    dialect, is_large = dialect_of(output), _is_large(output)
    kinds: dict[str, Any] = {"imagej": dialect == "imagej", "ome": dialect == "ome", "bigtiff": is_large}
    with from_start(file) as stream:
        handle = tifffile.FileHandle(stream, name="picture")
        with tifffile.TiffWriter(handle, byteorder="<", **kinds) as writer:
            yield writer
    if output.metadata.exif and not is_large:
        from imgpipe.formats.tiff import exif

        exif.attach(file, output.metadata)
