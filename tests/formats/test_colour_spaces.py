"""JPEG XL, AVIF and maker notes, as libjxl, libavif and exiftool read them."""

import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgpipe import formats
from imgpipe.graph.types import Shape
from tests import oracle

imagecodecs = pytest.importorskip("imagecodecs")

PICTURES = sorted({each.extensions[0] for each in formats.BY_NAME.values() if each.picture} - {"jpg", "jpeg", "gif"})


@pytest.mark.parametrize("ext", PICTURES)
@pytest.mark.parametrize("size", [(30, 40), (3, 4), (1, 2)])
@pytest.mark.sweep(5)
def test_a_format_reads_back_every_type_and_channel_count_that_it_takes(command, ext, size):
    chosen, taken = formats.BY_NAME[ext], 0
    for dtype in chosen.types or ["uint8"]:
        for channels in chosen.channels or range(1, 6):
            values = oracle.pixels((*size, channels), "uint8").astype(dtype) if dtype != "bool" else None
            if values is None or chosen.objection(ext, Shape(1, 1, channels, *size), values.dtype):
                continue
            np.save("in.npy", values := values | 1 if dtype == "uint8" else values)
            command(
                f"convert in.npy --layout hwc -o out.{ext}" + " --dtype uint12" * (ext == "avif" and dtype == "uint16")
            )
            command(f"convert out.{ext} -o back.npy")
            found = np.load("back.npy").reshape(*size, -1)
            np.testing.assert_array_equal(found, np.broadcast_to(values, found.shape), f"{dtype} x {channels}")
            taken += 1
    assert taken


@pytest.mark.parametrize("quality", ["", "--quality 95"])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bits_of_srgb_look_the_same_in_jpeg_xl(command, tool, quality, channels):
    Path("in.png").write_bytes(imagecodecs.png_encode(np.full((16, 24, channels), 128 * 257, "uint16").squeeze()))
    command(f"convert in.png -o out.jxl --strict {quality}")
    assert b"sRGB transfer" in tool("jxlinfo out.jxl")
    tool("djxl out.jxl shown.png")
    np.testing.assert_allclose(imagecodecs.png_decode(Path("shown.png").read_bytes()) / 257, 128, atol=1)


def test_high_dynamic_range_stays_so(command, tool):
    Path("in.png").write_bytes(imagecodecs.png_encode(oracle.pixels((16, 24, 3), "uint16")))
    tool("avifenc --cicp 9/16/9 -d 10 -s 10 in.png in.avif")
    command("flip --axis x in.avif -o out.avif --strict")
    facts = tool("avifdec --info out.avif").decode().replace(" ", "")
    assert "ColorPrimaries:9" in facts and "TransferChar.:16" in facts
    command("convert in.png -o in.ppm")
    tool("cjxl in.ppm in.jxl -d 0 -e 1 -x color_space=RGB_D65_202_Rel_PeQ")
    command("flip --axis x in.jxl -o out.jxl --strict")
    assert b"Rec.2100 primaries, PQ" in tool("jxlinfo out.jxl")
    assert "tone-map" in command("convert in.jxl -o out.tif", 1).message


def test_an_avif_is_cropped_to_its_box(command, tool):
    Image.fromarray(values := oracle.pixels((30, 40, 3), "uint8")).save("in.png")
    tool("avifenc --lossless -s 10 --crop 4,6,20,10 in.png in.avif")
    assert command("convert in.avif --format raw").stdout == values[6:16, 4:24].tobytes()


@pytest.mark.parametrize("ext", ["jpg", "png", "tif", "webp"])
@pytest.mark.sweep(1)
def test_a_maker_note_with_absolute_offsets_is_right_or_gone(command, tool, ext):
    def directory(*entries):
        return struct.pack("<H", len(entries)) + b"".join(struct.pack("<HHII", *each) for each in entries) + bytes(4)

    # Canon's note is a directory whose offsets count from the start of the EXIF. Closing the gap would move it.
    main = directory((0x10F, 2, 6, 40), (0x8769, 4, 1, 300))
    note = directory((9, 2, 12, 336)) + b"Owner Name\0\0"
    exif = (b"II*\0\x08\0\0\0" + main).ljust(40, b"\0") + b"Canon\0"
    exif = exif.ljust(300, b"\0") + directory((0x927C, 7, len(note), 318)) + note
    Image.new("RGB", (16, 16)).save("in.jpg", exif=b"Exif\0\0" + exif)
    assert tool("exiftool -s3 -OwnerName in.jpg") == b"Owner Name\n"
    command(f"resize 50% in.jpg -o out.{ext}")
    assert tool(f"exiftool -s3 -Make -OwnerName -Warning out.{ext}") in (b"Canon\n", b"Canon\nOwner Name\n")
