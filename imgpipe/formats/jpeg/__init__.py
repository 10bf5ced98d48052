"""JPEG. Pillow reads the header; imagecodecs decodes whole pictures, on our own arrays and without Python's lock."""

import functools
import io
import re
from typing import Any

import numpy as np

from imgpipe import notes
from imgpipe.errors import counted
from imgpipe.formats import photoshop, pillow, qualities
from imgpipe.formats.base import Claim, GpuCodec, Origin, Output, ReadOptions
from imgpipe.formats.coding import Coding
from imgpipe.formats.jpeg import segments
from imgpipe.formats.jpeg.encode import encoded
from imgpipe.formats.metadata import Metadata
from imgpipe.formats.picture import (
    PHOTOGRAPHIC,
    Budget,
    Picture,
    Smaller,
    WholePicture,
    cut_short,
    from_cmyk,
    inks_of,
    note_left_out,
)
from imgpipe.graph.types import Array
from imgpipe.storage.boxes import GpuMemory

# Raw pixels of a saturated camera can start as a JPEG does, but seldom with a likely first segment.
_LIKELY_START = rb"\xff\xd8\xff[\xc0-\xc4\xdb\xe0-\xef\xfe](?:[\0-\xfe]|\xff.[A-Za-z]{3})"
_USUAL_FRAMES = {0xC0, 0xC1, 0xC2}


class Jpeg(WholePicture):
    name = "jpeg"
    extensions = ("jpg", "jpeg", "jpe", "jfif")
    magic = (b"\xff\xd8\xff",)
    channels = (1, 3)
    has_frames = False
    side = 65500
    has_trailers = True
    carries = ("icc", *PHOTOGRAPHIC)
    most_dpi = 65535
    encode_options = ("quality",)
    codec_seconds = 1.5e-9
    gpu_codec_seconds = 0.11e-9
    gpu_codec_package = "nvidia.nvimgcodec"
    copies = 1.5

    def claim(self, origin: Origin, options: ReadOptions) -> Claim:
        claim = super().claim(origin, options)
        if claim is Claim.SIGNATURE and options.size and not re.match(_LIKELY_START, origin.head, re.S):
            return Claim.EXTENSION if origin.extension in self.extensions else Claim.NONE
        return claim

    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        import imagecodecs

        starts = dict(segments.markers(data))
        end = starts[segments.END_OF_IMAGE] + 2 if segments.END_OF_IMAGE in starts else None
        bits, for_pillow = _bits(data[:end], starts)
        if bits > 8 and end is None:
            raise cut_short()
        with _opened(for_pillow) as image:
            budget.check(image.width * image.height)
            info, is_cmyk, fill, coded = image.info, image.mode == "CMYK", None, None
            if is_cmyk and bits > 8:
                raise ValueError(f"CMYK of {bits} bits")
            if is_cmyk and (inks := inks_of(info.get("icc_profile"))):
                pixels = from_cmyk(pillow.pixels_of(image, "CMYK"), 255, inks)
            elif end is None or is_cmyk:  # only Pillow tells a lost end marker from lost pixels, and knows Adobe's inks
                pixels = pillow.pixels_of(image)
            else:
                pixels = np.empty((image.height, image.width, image.layers), np.uint16 if bits > 8 else np.uint8)
                out = pixels if image.layers > 1 else pixels[..., 0]
                fill = functools.partial(imagecodecs.jpeg8_decode, data[:end], out=out)  # type: ignore[arg-type]
                coded = data[:end] if bits == 8 and starts.keys() & _USUAL_FRAMES and not _stores_rgb(image) else None
            if "mp" in info:
                _note_further_pictures(image)
            coding = _coding(image)
            smaller = None if coded is None else Smaller(functools.partial(_decode_means, coded), _units(image))
        metadata = _metadata(info, bits, is_cmyk=is_cmyk)._replace(coding=coding)
        has_extras = "mp" in info or b"GainMap" in info.get("xmp", b"")
        length = len(data) if end is None or has_extras else end
        return pillow.described(pixels[None], metadata, info)._replace(fill=fill, coded=coded, smaller=smaller), length

    def carried(self, output: Output) -> tuple[str, ...]:
        return ("icc", *segments.descriptions(output.metadata))

    def encode(self, picture: Picture, output: Output) -> bytes:
        return segments.with_metadata(picture.metadata, *encoded(picture.pixels[0], output))

    def open_gpu_codec(self, memory: GpuMemory, threads: int) -> GpuCodec:
        from imgpipe.formats.jpeg.gpu import GpuJpeg

        return GpuJpeg(self, memory, threads)


FORMAT = Jpeg()


def _opened(data: memoryview) -> Any:
    """Opens the file with Pillow, without any kind of descriptive segment that Pillow would refuse it for."""
    from PIL.JpegImagePlugin import JpegImageFile

    def opens(file: bytes) -> bool:
        try:
            JpegImageFile(io.BytesIO(file)).close()
        except Exception:  # Pillow raises every kind
            return False
        return True

    try:
        return JpegImageFile(pillow.as_file(data))
    except Exception:
        kinds = {kind for kind, _ in segments.markers(data)} & segments.APPLICATIONS
    damaged = {kind for kind in kinds if not opens(segments.hiding(data, kinds - {kind}))}
    image = JpegImageFile(io.BytesIO(segments.hiding(data, damaged)))
    pillow.note_damaged("metadata")
    return image


def _decode_means(data: memoryview, out: Array, unit: int) -> None:
    """Decodes at a smaller scale, straight from each block's frequencies. Only Pillow offers that."""
    with notes.gathered(), _opened(data) as image:  # any damage was noted with the header
        image.draft(None, (image.width // unit, image.height // unit))
        out[...] = pillow.pixels_of(image)


def _units(image: Any) -> dict[int, int]:
    """Gives `Smaller.units`. libjpeg shrinks subsampled colours less only if they are subsampled both ways."""
    (_, across, down, _), *colours = image.layer
    is_even = all(across * own[2] == down * own[1] for own in colours)
    return {unit: unit if is_even else unit * max(across, down) for unit in (2, 4, 8)}


def _metadata(info: dict[Any, Any], bits: int, *, is_cmyk: bool) -> Metadata:
    return Metadata(
        icc=None if is_cmyk else info.get("icc_profile"),
        dpi=info.get("dpi"),
        iptc=info.get("photoshop", {}).get(photoshop.IPTC),
        maximum=2**bits - 1 if 8 < bits < 16 else None,
        uncarried=("extended XMP",) if b"HasExtendedXMP" in info.get("xmp", b"") else (),
    )


def _coding(image: Any) -> Coding:
    """Reads the quality from the tables that the channels use. A lossless JPEG has none."""
    used = [image.quantization.get(table) for *_, table in image.layer]
    if not all(used):
        return Coding()
    (_, across, down, _), *colours = image.layer
    is_halved = all(2 * own[1] <= across and 2 * own[2] <= down for own in colours)
    return Coding(qualities.of_jpeg(tuple(map(tuple, used))), "420" if colours and is_halved else "444")


def _bits(data: memoryview, starts: dict[int, int]) -> tuple[int, memoryview]:
    """The bits of a sample, and the file as if those were 8, since Pillow reads no deeper one's header."""
    place = min((at + segments.BITS_IN_FRAME for kind, at in starts.items() if kind in segments.FRAMES), default=None)
    if place is None or place >= len(data) or not 8 < data[place] <= 16:
        return 8, data
    return data[place], memoryview(b"".join([data[:place], b"\x08", data[place + 1 :]]))


def _stores_rgb(image: Any) -> bool:
    """Whether the file stores RGB in place of YCbCr, which not every decoder notices."""
    return bool(image.layers == 3 and (image.info.get("adobe_transform") == 0 or image.layer[0][0] == ord("R")))


def _note_further_pictures(image: Any) -> None:
    try:
        kinds = [entry["Attribute"]["MPType"] for entry in image._getmp()[0xB002][1:]]
    except Exception:  # a damaged index, which some editors leave behind, takes nothing from the first picture
        kinds = ["unknown"]
    if count := len([kind for kind in kinds if "Thumbnail" not in kind]):
        note_left_out(f"{counted(count, 'further picture')}, such as a stereo pair's other view or a gain map")
