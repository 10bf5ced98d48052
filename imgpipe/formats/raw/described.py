"""Where the options say that raw values lie."""

from imgpipe.errors import DataError, UsageError
from imgpipe.formats.base import ReadOptions
from imgpipe.graph import build
from imgpipe.graph.types import UINT8, Shape, stored
from imgpipe.storage.flat import Geometry


def geometry(options: ReadOptions, frames: int = 1) -> Geometry:
    assert options.size is not None
    dtype = stored(options.dtype or UINT8).newbyteorder(">" if options.endian == "big" else "<")
    shape = build.checked(Shape(frames, 1, options.channels or 1, options.size[1], options.size[0]))
    layout = "nchw" if options.layout in ("chw", "nchw") else "nhwc"
    row = shape.width * dtype.itemsize * (shape.channels if layout == "nhwc" else 1)
    if options.pitch is not None and options.pitch < row:
        raise UsageError(f"--pitch {options.pitch} is less than a row's {row} bytes; it counts bytes, not pixels")
    return Geometry.of(shape, dtype, layout, options.offset or 0, options.pitch)


def frame_bytes(options: ReadOptions) -> int:
    return geometry(options._replace(offset=0)).end


def fitted(options: ReadOptions, length: int) -> Geometry:
    """The geometry of a file of this length, which has to match."""
    stated = 1 if options.frames is None else options.frames
    found = geometry(options, stated or max((length - (options.offset or 0)) // frame_bytes(options), 1))
    if found.end != length:
        from imgpipe.formats.raw.guesses import remedy

        need = f"{found.shape} {found.dtype.name} needs {found.end}"
        raise DataError(f"has {length} bytes, but {need}\n{remedy(found, options.pitch is not None, length)}")
    return found
