"""Reads and writes the boxes (tagged runs of bytes) that AVIF, JPEG XL and JPEG 2000 files are made of."""

from collections.abc import Iterator

from imgpipe.formats.shared.picture import cut_short


def box(kind: bytes, content: bytes) -> bytes:
    """Packs content as a box, after its length and the four letters of its `kind`."""
    return (8 + len(content)).to_bytes(4) + kind + content


def boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yields the kind and the content of each box in the data, and refuses one that is cut short."""
    while len(data) >= 8:
        length, start = int.from_bytes(data[:4]), 8
        length, start = (int.from_bytes(data[8:16]), 16) if length == 1 else (length or len(data), start)
        if not start <= length <= len(data):
            raise cut_short()
        yield bytes(data[4:8]), data[start:length]
        data = data[length:]
