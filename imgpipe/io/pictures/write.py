"""Encodes pictures whose format has been checked to hold them."""

import io
from typing import Any

from imgpipe.io import formats
from imgpipe.io.pictures import Picture

_JPEG_QUALITY = 95


def encode_picture(ext: str, picture: Picture, quality: int | None, compression: int | None) -> bytes:
    stream, chosen = io.BytesIO(), formats.BY_NAME[ext]
    picture = picture._replace(metadata=_applicable(picture))
    if chosen is formats.PNG:
        from imgpipe.io.pictures.png import write_png

        write_png(stream, picture, compression)
    elif chosen is formats.TIFF:
        from imgpipe.io.pictures.tiff import write_tiff

        write_tiff(stream, picture, compression)
    elif chosen is formats.PNM:
        _write_pnm(stream, picture, ext)
    elif len(picture.pixels) > 1:
        return _animated_webp(picture, quality, compression)
    else:
        _write_with_pillow(stream, picture, chosen, quality, compression)
    return stream.getvalue()


def _applicable(picture: Picture) -> dict[str, Any]:
    """A profile describes one colour space, and durations one count of frames."""
    metadata = {key: value for key, value in picture.metadata.items() if value is not None}
    space = {1: b"GRAY", 3: b"RGB "}.get(picture.pixels.shape[3] - picture.has_alpha)
    if metadata.get("icc", b"")[16:20] != space:
        metadata.pop("icc", None)
    if not all(0 < dpi < 65536 for dpi in metadata.get("dpi", ())):
        del metadata["dpi"]
    elif "dpi" in metadata:
        metadata["dpi"] = tuple(map(float, metadata["dpi"]))
    if len(metadata.get("durations", ())) != len(picture.pixels):
        metadata.pop("durations", None)
    return metadata


def _write_pnm(stream: io.BytesIO, picture: Picture, ext: str) -> None:
    frame = picture.pixels[0]
    height, width, channels = frame.shape
    largest = 256**frame.itemsize - 1
    if frame.dtype.kind == "f":
        header, frame = f"P{'f' if channels == 1 else 'F'}\n{width} {height}\n1.0\n", frame[::-1]
    elif ext == "pam" or channels in (2, 4):
        kind = ("GRAYSCALE", "GRAYSCALE_ALPHA", "RGB", "RGB_ALPHA")[channels - 1]
        header = f"P7\nWIDTH {width}\nHEIGHT {height}\nDEPTH {channels}\nMAXVAL {largest}\nTUPLTYPE {kind}\nENDHDR\n"
    else:
        header = f"P{5 if channels == 1 else 6}\n{width} {height}\n{largest}\n"
    stream.write(header.encode() + frame.astype(frame.dtype.newbyteorder(">")).tobytes())


def _write_with_pillow(
    stream: io.BytesIO, picture: Picture, chosen: formats.Format, quality: int | None, compression: int | None
) -> None:
    from PIL import Image

    frame, metadata = picture.pixels[0], picture.metadata
    options = {name: metadata[key] for key, name in (("icc", "icc_profile"), ("dpi", "dpi")) if key in metadata}
    if chosen is formats.JPEG:
        options |= {"quality": quality or _JPEG_QUALITY, "subsampling": 0 if (quality or _JPEG_QUALITY) >= 90 else 2}
    if chosen is formats.WEBP:
        effort = 2 if compression is None else compression * 2 // 3
        options |= {"lossless": quality is None, "exact": True, "quality": quality or 25, "method": effort}
    if chosen is formats.GIF:
        options["optimize"] = False
    Image.fromarray(frame if frame.shape[2] > 1 else frame[..., 0]).save(stream, chosen.name.upper(), **options)


def _animated_webp(picture: Picture, quality: int | None, compression: int | None) -> bytes:
    """Joins still frames. libwebp's own animator merges equal frames and clears the colour under transparent pixels."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return kind + len(data).to_bytes(4, "little") + data + bytes(len(data) % 2)

    def triples(*numbers: float) -> bytes:
        return b"".join(round(number).to_bytes(3, "little") for number in numbers)

    (count, height, width, channels), icc = picture.pixels.shape, picture.metadata.get("icc")
    flags = 0x02 | 0x10 * (channels == 4) | 0x20 * bool(icc)
    chunks = [
        chunk(b"VP8X", bytes([flags, 0, 0, 0]) + triples(width - 1, height - 1)),
        chunk(b"ICCP", icc) if icc else b"",
    ]
    chunks.append(chunk(b"ANIM", bytes(4) + min(picture.metadata.get("loop", 0), 65535).to_bytes(2, "little")))
    for frame, duration in zip(picture.pixels, picture.metadata.get("durations", [100] * count), strict=True):
        still = encode_picture("webp", Picture(frame[None], picture.has_alpha, {}), quality, compression)
        without_blending = triples(0, 0, width - 1, height - 1, duration) + b"\2"
        chunks.append(chunk(b"ANMF", without_blending + still[30 if still[12:16] == b"VP8X" else 12 :]))
    return chunk(b"RIFF", b"WEBP" + b"".join(chunks))
