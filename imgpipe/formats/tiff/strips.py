"""Compresses the strips of a TIFF page, on several threads."""

import io
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice, product

import imagecodecs
import numpy as np

from imgpipe.graph import layout as layouts
from imgpipe.graph.types import FRAME, Array, Shape, Y, replaced, whole
from imgpipe.machine.tasks import threads as thread_pool
from imgpipe.storage.boxes import Reader

_STRIPS_AHEAD_A_THREAD = 4
_ROWS_A_STRIP, _OFFSETS, _LENGTHS = 278, 273, 279

# A strip's frame, and its first row.
Place = tuple[int, int]


def places_in(shape: Shape, rows: int) -> Iterator[Place]:
    """Yields the places of strips of this many `rows`, in the file's order."""
    return product(range(shape.frames), range(0, shape.height, rows))


def encoded(
    held: Reader, rows: int, encode: Callable[[Array], bytes], threads: int, only: Iterable[Place] | None = None
) -> Generator[bytes, None, None]:
    """Yields all strips of `rows` rows, or `only` some. `encode` gets each as (H, W, C), and threads work ahead."""

    def strip(place: Place) -> bytes:
        frame, top = place
        span = top, min(top + rows, held.shape.height)
        box = replaced(replaced(whole(held.shape), FRAME, (frame, frame + 1)), Y, span)
        return encode(layouts.in_layout(held.read(box), "hwc"))

    places = places_in(held.shape, rows) if only is None else iter(only)
    if threads == 1 or (held.shape.frames == 1 and held.shape.height <= rows):
        yield from map(strip, places)
        return
    with thread_pool(strip, threads) as (pool, run):
        ahead = deque(pool.submit(run, place) for place in islice(places, _STRIPS_AHEAD_A_THREAD * threads))
        while ahead:
            ahead.extend(pool.submit(run, place) for place in islice(places, 1))
            yield ahead.popleft().result()


def deflated(values: Array, level: int, *, is_predicted: bool = False) -> bytes:
    """Compresses a strip. If it `is_predicted`, it holds the differences along each row, as TIFF defines them."""
    if is_predicted:
        predict = imagecodecs.floatpred_encode if values.dtype.kind == "f" else imagecodecs.delta_encode
        values = predict(np.ascontiguousarray(values), axis=1)
    return bytes(imagecodecs.deflate_encode(_stored(values), level))  # type: ignore[arg-type]


def plain(values: Array) -> bytes:
    """Gives the bytes of a strip that is not compressed."""
    return _stored(values).tobytes()


def _stored(values: Array) -> Array:
    packed = np.packbits(values, 1) if values.dtype.kind == "b" else values
    return np.ascontiguousarray(packed).reshape(-1).view(np.uint8)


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
