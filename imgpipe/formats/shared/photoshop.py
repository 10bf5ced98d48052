"""Reads and writes Photoshop's block of resources, in which JPEG and PNG keep IPTC."""

import struct

START = b"Photoshop 3.0\0"
IPTC = 0x404


def wrapped(iptc: bytes) -> bytes:
    """Packs IPTC as a block of one resource."""
    return b"8BIM" + struct.pack(">HHI", IPTC, 0, len(iptc)) + iptc + bytes(len(iptc) % 2)


def unwrapped(data: bytes) -> bytes | None:
    """Gives the IPTC in a block of resources, if there is any. Bare IPTC passes too, as some programs write that."""
    if (start := data.find(b"8BIM\4\4")) < 0 or len(data) < start + 12:
        return data if data.startswith(b"\x1c") else None
    start += 8 + data[start + 6] // 2 * 2
    return data[start + 4 : start + 4 + int.from_bytes(data[start : start + 4])]
