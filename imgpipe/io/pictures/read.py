"""Decodes pictures to their true pixels. docs/formats.md has the rules."""

import os
import struct
import warnings
from typing import Any, BinaryIO

import numpy as np

from imgpipe.errors import DataError, ImgpipeError
from imgpipe.graph.types import Array
from imgpipe.io import formats
from imgpipe.io.formats import Format
from imgpipe.io.pictures import Budget, Picture, different_sizes

ORIENTATION_TAG = 274


def read_picture(found: Format, stream: BinaryIO, max_pixels: int | None) -> Picture:
    budget = Budget(stream.seek(0, os.SEEK_END), max_pixels)
    stream.seek(0)
    warnings.filterwarnings("ignore", module="PIL")
    try:
        with open(os.dup(stream.fileno()), "rb") if hasattr(stream, "mode") else stream as buffered:
            if found is formats.TIFF:
                from imgpipe.io.pictures.tiff import read_tiff

                return read_tiff(buffered, budget)
            return _read_pnm(buffered, budget) if found is formats.PNM else _read_with_pillow(found, buffered, budget)
    except (ImgpipeError, MemoryError):
        raise
    except ImportError as error:
        raise DataError(f"needs the {error.name} package; pip install {error.name}") from None
    except Exception as error:  # decoders raise every kind
        cause = " ".join(str(error).split())[:120] if "0x" not in str(error) else "bad header"
        raise DataError(f"is a damaged or unsupported {found.name.upper()} file ({cause}); get a whole copy") from None


def oriented(pixels: Array, orientation: int) -> Array:
    """Applies an EXIF or TIFF orientation to (N, H, W, C)."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(1, 2)
    rows, columns = -1 if orientation in (3, 4, 7, 8) else 1, -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[:, ::rows, ::columns])


def stretched(samples: Array, largest: int) -> Array:
    """Samples of fewer than 8 bits, as 0..255."""
    return ((samples.astype(np.uint16) * 255 + largest // 2) // largest).astype(np.uint8)


def _read_with_pillow(found: Format, stream: BinaryIO, budget: Budget) -> Picture:
    from PIL import Image

    head = stream.read(64)
    stream.seek(0)
    Image.MAX_IMAGE_PIXELS = None  # the budget takes its place
    with Image.open(stream, formats=[found.name.upper()]) as image:
        budget.check(image.width * image.height)
        # Further pictures in a JPEG are previews and gain maps, not frames.
        count = 1 if found is formats.JPEG else getattr(image, "n_frames", 1)
        budget.check(image.width * image.height * count)
        metadata = {
            "icc": image.info.get("icc_profile") if image.mode != "CMYK" else None,
            "dpi": image.info.get("dpi"),
        }
        if found is formats.PNG and (head[24] == 16 or (head[24] < 8 and head[25] == 0)):
            pixels = _deep_png(stream, image, count)
        else:
            frames, durations = [], []
            for index in range(1 if image.info.get("default_image") and count > 1 else 0, count):
                image.seek(index)
                budget.check(image.width * image.height * count)
                frames.append(_frame(image, found is formats.GIF or (found is formats.PNG and count > 1)))
                durations.append(image.info.get("duration", 100))
            if len({frame.shape for frame in frames}) > 1:
                raise different_sizes()
            pixels = np.stack(frames) if len(frames) > 1 else frames[0][None]
            metadata |= {"durations": durations, "loop": image.info.get("loop", 1 if found is formats.GIF else 0)}
        if found is formats.GIF and pixels[..., 3].min() == 255:
            pixels = pixels[..., :3]
        elif found is formats.PNG and count > 1 and pixels.shape[3] == 4 and head[25] != 6:
            alpha = [3] if head[25] == 4 or "transparency" in image.info else []
            pixels = pixels[..., ([0] if head[25] in (0, 4) else [0, 1, 2]) + alpha]
        orientation = image.getexif().get(ORIENTATION_TAG, 1)
    if metadata["dpi"] and orientation in (5, 6, 7, 8):
        metadata["dpi"] = metadata["dpi"][::-1]
    lossy = found in (formats.JPEG, formats.GIF) or (found is formats.WEBP and _is_lossy_webp(stream))
    return Picture(oriented(pixels, orientation), pixels.shape[3] in (2, 4), metadata, lossy)


def _frame(image: Any, as_rgba: bool) -> Array:
    keyed = "transparency" in image.info or (image.mode == "P" and image.palette.mode == "RGBA")
    if as_rgba or image.mode in ("RGBA", "PA", "RGBa"):
        mode = "RGBA"
    elif image.mode in ("1", "L", "LA"):
        mode = "LA" if keyed or image.mode == "LA" else "L"
    else:
        mode = "RGBA" if keyed else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _deep_png(stream: BinaryIO, image: Any, count: int) -> Array:
    """Pillow cuts 16-bit colour to 8 bits, and misses the colour key of shallow grey."""
    import logging

    import imagecodecs

    logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # libpng remarks on every interlaced file
    stream.seek(0)
    data = stream.read()
    if count > 1:
        frames = imagecodecs.apng_decode(data)
        return np.asarray(frames).reshape(-1, image.height, image.width, frames.shape[3] if frames.ndim == 4 else 1)
    return np.atleast_3d(imagecodecs.png_decode(data))[None]


def _is_lossy_webp(stream: BinaryIO) -> bool:
    stream.seek(12)
    while len(header := stream.read(8)) == 8:
        kind, length = struct.unpack("<4sI", header)
        if kind == b"VP8 ":
            return True
        stream.seek(16 if kind == b"ANMF" else length + length % 2, os.SEEK_CUR)  # a frame's chunks lie inside it
    return False


def _read_pnm(stream: BinaryIO, budget: Budget) -> Picture:
    import netpbmfile

    with netpbmfile.NetpbmFile(stream) as file:
        budget.check(file.width * file.height * file.frames)
        pixels = file.asarray().reshape(-1, file.height, file.width, file.depth)
        pixels = pixels.astype(pixels.dtype.newbyteorder("="))
        if file.magicnumber in ("P1", "P4"):
            pixels = stretched(pixels == 0, 1)
        elif pixels.dtype.kind == "f":
            pixels = pixels[:, ::-1]  # PFM rows run upwards
        elif file.maxval < 255:
            pixels = stretched(pixels, file.maxval)
        return Picture(pixels, file.magicnumber == "P7" and file.depth in (2, 4), {})
