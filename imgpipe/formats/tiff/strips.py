"""Compresses the strips of a TIFF page, on several threads."""

import io
import zlib
from collections.abc import Callable, Iterator

import numpy as np

from imgpipe.graph import layout as layouts
from imgpipe.graph.types import FRAME, Array, Y, replaced, spans, whole
from imgpipe.storage.boxes import Reader
from imgpipe.tasks import each_result

_STRIPS_AT_ONCE = 64
_ROWS_A_STRIP, _OFFSETS, _LENGTHS = 278, 273, 279


def encoded(held: Reader, frame: int, rows: int, encode: Callable[[Array], bytes], threads: int) -> Iterator[bytes]:
    """Yields a frame in strips of so many rows, each of which `encode` gets as (H, W, C)."""
    page = replaced(whole(held.shape), FRAME, (frame, frame + 1))

    def strip(span: tuple[int, int]) -> bytes:
        return encode(layouts.in_layout(held.read(replaced(page, Y, span)), "hwc"))

    strips = list(spans(held.shape.height, rows))
    for start, stop in spans(len(strips), _STRIPS_AT_ONCE):
        yield from each_result(strip, strips[start:stop], threads)


def deflated(values: Array, level: int, *, is_predicted: bool = False) -> bytes:
    """Compresses a strip. If it `is_predicted`, it holds the differences along each row, as TIFF defines them."""
    if is_predicted:
        import imagecodecs

        predict = imagecodecs.floatpred_encode if values.dtype.kind == "f" else imagecodecs.delta_encode
        values = predict(np.ascontiguousarray(values), axis=1)
    packed = np.packbits(values, 1) if values.dtype.kind == "b" else values
    return zlib.compress(np.ascontiguousarray(packed).data, level)


def as_bits(values: Array) -> bytes:
    """Packs a strip of black and white as a fax has it: black is 1."""
    return np.packbits(values == 0, 1).tobytes()


def as_group_4(values: Array) -> bytes:
    """Compresses a strip of black and white as a fax. It is cut from the file that Pillow writes of it."""
    from PIL import Image
    from PIL.TiffImagePlugin import TiffImageFile

    height, width, _ = values.shape
    stream = io.BytesIO()
    bits = Image.frombytes("1", (width, height), as_bits(values))
    bits.save(stream, "TIFF", compression="group4", tiffinfo={_ROWS_A_STRIP: height})
    stream.seek(0)
    tags = TiffImageFile(stream).tag_v2
    (start,), (length,) = tags[_OFFSETS], tags[_LENGTHS]
    return stream.getvalue()[start : start + length]
