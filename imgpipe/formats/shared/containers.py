"""The boxes that AVIF, JPEG XL and JPEG 2000 files are made of."""

from collections.abc import Iterator

from imgpipe.formats.shared.picture import cut_short


def box(kind: bytes, content: bytes) -> bytes:
    return (8 + len(content)).to_bytes(4) + kind + content


def boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        length, start = int.from_bytes(data[:4]), 8
        length, start = (int.from_bytes(data[8:16]), 16) if length == 1 else (length or len(data), start)
        if not start <= length <= len(data):
            raise cut_short()
        yield bytes(data[4:8]), data[start:length]
        data = data[length:]
