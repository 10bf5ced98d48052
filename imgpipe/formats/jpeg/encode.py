"""Encodes JPEG on the CPU, in bands on several threads."""

import struct

from imgpipe.formats.base import Output
from imgpipe.formats.jpeg import segments
from imgpipe.graph.types import Array, ceil_div, round_up, spans
from imgpipe.tasks import each_result

USUAL_QUALITY = 95
_FULL_CHROMA_QUALITY = 90
_BAND_PIXELS = 1 << 20


def settings(output: Output) -> tuple[int, str | None]:
    """The quality, and the sampling of any colour."""
    quality = output.options.quality or USUAL_QUALITY
    chroma = output.coding.chroma or ("444" if quality >= _FULL_CHROMA_QUALITY else "420")
    return quality, None if output.shape.channels == 1 else chroma


def encoded(frame: Array, output: Output) -> list[memoryview]:
    """The header and then the rest. Bands share the standard tables, so restart markers can join them."""
    import imagecodecs

    (height, width, _), (quality, chroma) = frame.shape, settings(output)
    block = 16 if chroma == "420" else 8
    rows = round_up(ceil_div(_BAND_PIXELS, round_up(width, block)), block)

    def band(span: tuple[int, int]) -> memoryview:
        return memoryview(imagecodecs.jpeg8_encode(frame[slice(*span)], quality, subsampling=chroma, optimize=False))

    first, *others = each_result(band, list(spans(height, rows)), output.threads)
    if not others:
        return [first]
    starts = dict(segments.markers(first))
    scan, header = starts[segments.SCAN], bytearray(first[: starts[segments.SCAN]])
    struct.pack_into(">H", header, starts[segments.BASELINE] + segments.HEIGHT_IN_FRAME, height)
    header += segments.packed(segments.RESTART_INTERVAL, (rows // block * ceil_div(width, block)).to_bytes(2))
    parts = [memoryview(header), first[scan:-2]]
    for number, each in enumerate(others):
        parts += _marker(segments.RESTART + number % 8), each[segments.after(first, scan) : -2]
    return [*parts, _marker(segments.END_OF_IMAGE)]


def _marker(kind: int) -> memoryview:
    return memoryview(bytes([0xFF, kind]))
