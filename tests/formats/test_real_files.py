"""Files as other programs really write them."""

import io
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from tests import oracle
from tests.formats.test_pictures import read


def encoded(frame, kind, **options):
    stream = io.BytesIO()
    Image.fromarray(frame).save(stream, kind, **options)
    return stream.getvalue()


@pytest.mark.parametrize("kind", ["ppm", "png", "jpeg", "bmp"])
@pytest.mark.sweep(1)
def test_a_stream_of_pictures_is_frames_and_leaves_as_one(shell, kind):
    pictures = [encoded(frame, kind) for frame in oracle.pixels((10, 4, 5, 3), "uint8")]
    expected = np.stack([Image.open(io.BytesIO(each)) for each in pictures])
    shell("imgpipe convert -o out.npy --strict", stdin=b"".join(pictures))
    np.testing.assert_array_equal(np.load("out.npy"), expected)
    piped = shell("imgpipe abs --strict", stdin=b"".join(pictures)).stdout
    Path("piped").write_bytes(piped)
    assert piped.count(piped[:8]) == 10
    np.testing.assert_array_equal(read("piped"), expected)


def test_a_jpegs_thumbnail_is_no_frame():
    frame = oracle.pixels((9, 9, 3), "uint8")
    data, thumbnail = encoded(frame, "jpeg"), encoded(frame[::-1], "jpeg")
    Path("a.jpg").write_bytes(data[:2] + b"\xff\xe5" + struct.pack(">H", 2 + len(thumbnail)) + thumbnail + data[2:])
    np.testing.assert_array_equal(read("a.jpg"), [Image.open(io.BytesIO(data))])


@pytest.mark.parametrize("options", [{"imagej": True}, {"byteorder": ">", "imagej": True}, {}])
def test_a_stack_with_one_directory(options):
    stack = oracle.pixels((7, 5, 6), "uint16")
    tifffile.imwrite("a.tif", stack, truncate=True, **options)
    np.testing.assert_array_equal(read("a.tif")[..., 0], stack)


def test_one_page_that_kept_its_stacks_description():
    page = oracle.pixels((5, 6), "uint8")
    Image.fromarray(page).save("a.tif", description="ImageJ=1.54\nimages=50\n", compression="tiff_lzw")
    np.testing.assert_array_equal(read("a.tif")[0, ..., 0], page)


@pytest.mark.parametrize("photometric", ["minisblack", "cfa"])
def test_an_image_behind_its_thumbnail(photometric):
    image = oracle.pixels((40, 60), "uint16")
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(np.zeros((4, 6, 3), "uint8"), subfiletype=1, subifds=1, metadata=None)
        writer.write(image, photometric=photometric, metadata=None)
    if photometric == "cfa":
        with pytest.raises(ValueError, match="camera raw"):
            read("a.tif")
    else:
        np.testing.assert_array_equal(read("a.tif")[0, ..., 0], image)


@pytest.mark.parametrize("dtype", ["u1", ">u2"])
def test_half_transparent_blue_over_opaque_red(dtype):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    def pixel(*values):
        return zlib.compress(b"\0" + (np.array(values) * scale).astype(dtype).tobytes())

    scale = np.iinfo(dtype).max // 255
    Path("a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBB3x", 1, 1, 8 * np.dtype(dtype).itemsize, 6))
        + chunk(b"acTL", struct.pack(">II", 2, 0))
        + chunk(b"fcTL", struct.pack(">5I2H2B", 0, 1, 1, 0, 0, 1, 10, 0, 0))
        + chunk(b"IDAT", pixel(255, 0, 0, 255))
        + chunk(b"fcTL", struct.pack(">5I2H2B", 1, 1, 1, 0, 0, 1, 10, 0, 1))
        + chunk(b"fdAT", struct.pack(">I", 2) + pixel(0, 0, 255, 128))
        + chunk(b"IEND", b"")
    )
    assert read("a.png")[1].ravel().tolist() == [127 * scale, 0, 128 * scale, 255 * scale]


def test_large_metadata_is_no_reason_to_refuse():
    frame = oracle.pixels((8, 8, 3), "uint8")
    data = encoded(frame, "jpeg")
    Path("a.jpg").write_bytes(data[:2] + b"\xff\xe9\xff\xfe" + bytes(0xFFFC) + data[2:])
    np.testing.assert_array_equal(read("a.jpg"), [Image.open(io.BytesIO(data))])
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "x" * 2_000_000 + 'tiff:Orientation="3"', zip=True)
    Image.fromarray(frame).save("a.png", pnginfo=text)
    np.testing.assert_array_equal(read("a.png"), [frame[::-1, ::-1]])


def test_a_cmyk_pam_becomes_rgb():
    header = b"P7\nWIDTH 2\nHEIGHT 1\nDEPTH 4\nMAXVAL 255\nTUPLTYPE CMYK\nENDHDR\n"
    Path("a.pam").write_bytes(header + bytes([255, 0, 0, 0, 0, 0, 0, 55]))
    assert read("a.pam").tolist() == [[[[0, 255, 255], [200, 200, 200]]]]


@pytest.mark.parametrize("ext", ["tif", "png", "pbm"])
def test_booleans_are_written_as_one_bit(command, ext):
    mask = oracle.pixels((5, 11), "uint8") > 127
    np.save("in.npy", mask)
    command(f"convert in.npy -o out.{ext}")
    with Image.open(f"out.{ext}") as picture:
        np.testing.assert_array_equal(picture, mask, strict=True)


def test_our_jpeg_has_its_profile_and_resolution(command):
    profile = bytes(16) + b"RGB " + os.urandom(70_000)
    Image.new("RGB", (9, 9), (9, 99, 199)).save("in.png", icc_profile=profile, dpi=(300, 150))
    command("convert in.png -o out.jpg")
    with Image.open("out.jpg") as picture:
        assert (picture.info["icc_profile"], picture.info["dpi"]) == (profile, (300, 150))
        np.testing.assert_allclose(picture.getpixel((4, 4)), (9, 99, 199), atol=2)


def test_a_name_decides_the_format_of_each_output(command):
    os.mkdir("in")
    for name in ("a.jpg", "b.png", "c.TIF"):
        Image.new("RGB", (9, 9)).save(f"in/{name}")
    command("blur in -o out/ --name {name}")
    for name, kind in (("a.jpg", "JPEG"), ("b.png", "PNG"), ("c.TIF", "TIFF")):
        with Image.open(f"out/{name}") as picture:
            assert picture.format == kind


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("NA,NA,4\n1,2,3\n", 1),
        ("1,2,3\n\n4,5,6\nNA,NA,NA\n", 4),
        ("1\n2\nNA\n", 3),
        ("a,b\nnull,null\n1,2\n", 2),
        ("ff ff ff\n10 1f 2f\n", 1),
        ("ff ff ff\n10 20 30\n", 1),
        ("1,2,3\n-,-,-\n4,5,6\n", 2),
        ("1,2,3\nerr,err,err\n", 2),
        ("1;2;3\nn/a;?;7\n", 2),
        ("a,b,c\n1,2,3\n4,n/a,6\n", 3),
    ],
)
def test_a_data_file_loses_no_row(command, text, line):
    Path("a.csv").write_text(text)
    assert f"line {line}:" in command("sum a.csv", 1).message


@pytest.mark.parametrize("header", ["red,green,blue", "a,b,c", "Run 12, exposure = 5\n\nx1,x2,x3", "Frame 1"])
def test_a_true_header_is_passed_over(command, header):
    Path("a.csv").write_text(f"{header}\n1,2,3\n4,5,6\n")
    assert command("sum a.csv --strict").stdout == b"21\n"


@pytest.mark.parametrize("ext", ["csv", "tsv", "txt"])
@pytest.mark.parametrize(
    "rows",
    [[[0, 5], [0, 7]], [[1, 234], [5, 678]], [[0.5, np.nan], [-np.inf, 1e-7]], [[1e300, 2, 3]], [[2**64 - 1], [2**63]]],
)
def test_our_own_text_reads_back(command, ext, rows):
    np.save("in.npy", rows)
    command(f"convert in.npy -o a.{ext}")
    command(f"convert a.{ext} -o back.npy")
    np.testing.assert_array_equal(np.atleast_2d(np.load("back.npy")), np.load("in.npy"))
