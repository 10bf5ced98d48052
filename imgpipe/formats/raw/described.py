"""Works out from the options where raw values lie in their file."""

from imgpipe.formats.shared import sheets
from imgpipe.formats.shared.base import ReadOptions
from imgpipe.graph import build
from imgpipe.graph.layout import is_named
from imgpipe.graph.packing import PIXEL_FORMATS, Packing
from imgpipe.graph.types import CHANNEL, UINT8, Shape, stored
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.storage.flat import Geometry


def packing(options: ReadOptions) -> Packing | None:
    """Gives how pixels are packed, or None unless there are both --pix-fmt and --size."""
    if options.pix_fmt is None or options.size is None:
        return None
    luma = bool(options.luma) and PIXEL_FORMATS[options.pix_fmt].is_yuv
    found = Packing(options.pix_fmt, *options.size, options.yuv or "bt601", luma, options.range)
    if cause := found.objection_to_width:
        raise UsageError(f"{cause}; if rows are padded, count that in --size, and crop it")
    return sheets.with_planes_apart(found) if options.planes else found


def layout_of(found: Geometry) -> str:
    """Gives the layout of raw values without the axes that they do not use, such as "hw" for one grey frame."""
    shape, layout = found.shape, found.layout.replace("k", "")
    for axis, unused in (("n", shape.frames == 1), ("c", shape.channels == 1), ("h", shape.size == shape.width)):
        layout = layout.replace(axis, "") if unused else layout
    return layout


def geometry(options: ReadOptions, frames: int = 1) -> Geometry:
    """Gives where the values of this many `frames` lie, by the options. A packed frame counts as one row of bytes."""
    assert options.size is not None
    if packed := packing(options):
        lines = build.checked(Shape(frames, width=sheets.frame_bytes(packed, options.pitch)))
        return Geometry.of(lines, UINT8, "nw", options.offset or 0)
    dtype = stored(options.dtype or UINT8).newbyteorder(">" if options.endian == "big" else "<")
    shape = build.checked(Shape(frames, 1, options.channels or 1, options.size[1], options.size[0]))
    if is_named(options.layout) and options.layout not in ("yx", "yxc", "cyx"):
        raise UsageError(
            f"--layout {options.layout} is for arrays; give raw pixels --frames, and the layout hwc or chw"
        )
    layout = "nchw" if options.layout in ("chw", "nchw", "cyx") else "nhwc"
    row = shape.width * dtype.itemsize * (shape.channels if layout == "nhwc" else 1)
    if options.pitch is not None and options.pitch < row:
        raise UsageError(f"--pitch {options.pitch} is less than a row's {row} bytes; it counts bytes, not pixels")
    return Geometry.of(shape, dtype, layout, options.offset or 0, options.pitch)


def frame_bytes(options: ReadOptions) -> int:
    """Gives the length of one frame in the file, without any --offset."""
    return geometry(options._replace(offset=0)).end


def fitted(options: ReadOptions, length: int) -> Geometry:
    """Gives the geometry of a file of this length. It refuses a length that does not fit, and says what would."""
    stated = 1 if options.frames is None else options.frames
    found = geometry(options, stated or max((length - (options.offset or 0)) // frame_bytes(options), 1))
    if found.end != length and (packed := packing(options)):
        frames, rest = divmod(length - found.offset, found.shape.width)
        advice = f"--frames {frames} would fit" if frames > 0 and not rest else "check --size, --pitch and --offset"
        need = f"{packed.unpacked(found.shape.frames).resized(CHANNEL, 1)} {packed.name} needs {found.end}"
        raise DataError(f"has {length} bytes, but {need}; {advice}")
    if found.end != length:
        from imgpipe.formats.raw.guesses import remedy

        need = f"{found.shape} {found.dtype.name} needs {found.end}"
        raise DataError(f"has {length} bytes, but {need}\n{remedy(found, options.pitch is not None, length)}")
    return found
