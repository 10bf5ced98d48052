"""The common picture formats, read and written, against public files and other decoders."""

import hashlib
import json
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from imgpipe.formats import open_input
from imgpipe.formats.shared.base import ReadOptions
from imgpipe.graph.layout import in_layout
from imgpipe.messages import notes
from tests import oracle

PUBLIC = Path(__file__).parents[3] / "shared" / "images"
EXPECTED = json.loads((PUBLIC / "expected.json").read_text()) if PUBLIC.is_dir() else {}


def read(path):
    with notes.gathered(), open_input(str(path), ReadOptions()) as source:
        return np.ascontiguousarray(in_layout(source.values.read_all(), "nhwc"))


@pytest.mark.parametrize("name", EXPECTED)
def test_public_files_give_their_true_pixels(name):
    pixels, expected = read(PUBLIC / name), EXPECTED[name]
    assert (list(pixels.shape), pixels.dtype.name) == (expected["shape"], expected["dtype"])
    assert expected["sha256"] in (None, hashlib.sha256(pixels.tobytes()).hexdigest())
    np.testing.assert_allclose(pixels.mean((0, 1, 2), dtype=float), expected["mean"], atol=0.5, rtol=1e-4)


@pytest.mark.parametrize(
    ("ext", "dtype", "frames", "channels"),
    [
        *[
            ("png", dtype, frames, channels)
            for dtype in ("uint8", "uint16")
            for frames in (1, 3)
            for channels in (1, 2, 3, 4)
        ],
        *[
            ("tif", dtype, 2, channels)
            for dtype, channels in (("int16", 1), ("float32", 3), ("uint32", 7), ("float16", 4))
        ],
        ("pgm", "uint16", 1, 1),
        ("ppm", "uint8", 1, 3),
        ("pam", "uint8", 1, 4),
        ("pfm", "float32", 1, 3),
        ("bmp", "uint8", 1, 3),
        ("webp", "uint8", 2, 4),
    ],
)
def test_writing_keeps_depth_channels_and_frames(shell, ext, dtype, frames, channels):
    pixels = oracle.pixels((frames, 7, 9, channels), dtype)
    np.save("in.npy", pixels)
    shell(f"imgpipe convert in.npy --layout nhwc -o out.{ext}")
    np.testing.assert_array_equal(read(f"out.{ext}"), pixels, strict=True)


def test_another_decoder_reads_our_png_with_its_profile_and_resolution(shell):
    pixels, profile = (
        oracle.pixels((7, 9, 3), "uint8"),
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
    )
    Image.fromarray(pixels).save("in.tif", icc_profile=profile, dpi=(300, 150))
    shell("imgpipe convert in.tif -o same.png --compression 9 && imgpipe gray in.tif -o grey.png")
    with Image.open("same.png") as same, Image.open("grey.png") as grey:
        np.testing.assert_array_equal(same, pixels)
        assert same.info["icc_profile"] == profile and "icc_profile" not in grey.info
        assert same.info["dpi"] == grey.info["dpi"] == pytest.approx((300, 150), abs=0.02)


@pytest.mark.parametrize(
    ("shape", "dtype", "ext", "words"),
    [
        ((7, 9), "uint16", "jpg", "clamp --to uint8 (saturates) or normalize"),
        ((7, 9), "float32", "png", ".tiff"),
        ((7, 9, 4), "uint8", "bmp", "--split"),
        ((5, 7, 9, 3), "uint8", "jpg", "5 frames"),
        ((5, 17_000, 3), "uint8", "webp", "16383"),
    ],
)
def test_a_format_that_cannot_hold_the_result_is_refused(shell, shape, dtype, ext, words):
    np.save("in.npy", np.zeros(shape, dtype))
    assert words in shell(f"imgpipe convert in.npy -o out.{ext}", 2).message
    assert not Path(f"out.{ext}").exists()


def test_tiff_rules():
    tifffile.imwrite(
        "alpha.tif", np.array([[[64, 32, 0, 128]]], "uint8"), photometric="rgb", extrasamples=["assocalpha"]
    )
    assert read("alpha.tif").ravel().tolist() == [128, 64, 0, 128]
    tifffile.imwrite("deep.tif", np.array([[1, 4095]], "uint16"), bitspersample=12)
    assert read("deep.tif").ravel().tolist() == [1, 4095]
    for size in (4, 5):
        tifffile.imwrite("pages.tif", np.zeros((size, size), "uint8"), append=True)
    with pytest.raises(ValueError, match="different sizes"):
        read("pages.tif")


@pytest.mark.parametrize("side", [20_000, 2**31 - 1])
def test_a_small_file_that_claims_a_huge_picture_is_refused(shell, side):
    Image.new("L", (1, 1)).save("in.png")
    data, header = Path("in.png").read_bytes(), b"IHDR" + struct.pack(">IIB4x", side, side, 8)
    Path("in.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    assert "--max-pixels" in shell("imgpipe blur in.png -o out.png", 1).message


@pytest.mark.parametrize(("bits", "lossless"), [(12, False), (12, True), (16, True)])
@pytest.mark.parametrize("shape", [(16, 24), (16, 24, 3)])
def test_deep_jpegs_keep_their_values(command, bits, lossless, shape):
    pixels = oracle.pixels(shape, "uint16") >> 16 - bits
    colours = {"outcolorspace": "RGB"} if shape[2:] else {}
    Path("in.jpg").write_bytes(imagecodecs.jpeg8_encode(pixels, 100, lossless=lossless, bitspersample=bits, **colours))
    command("convert in.jpg -o out.pam")
    assert f"MAXVAL {2**bits - 1}".encode() in Path("out.pam").read_bytes()
    np.testing.assert_allclose(read("out.pam").reshape(shape), pixels, atol=0 if lossless else 2)
    Path("in.jpg").write_bytes(Path("in.jpg").read_bytes()[:-2])
    assert "cut short" in command("convert in.jpg -o out.pam", 1).message


def test_jpegs_in_a_row_are_told_apart_wherever_the_search_is_cut(monkeypatch):
    Image.fromarray(oracle.pixels((24, 32, 3), "uint8")).save("one.jpg", progressive=True, restart_marker_rows=1)
    Path("three.jpg").write_bytes(3 * Path("one.jpg").read_bytes())
    for size in (1, 2, 3, 7, 64):
        monkeypatch.setattr("imgpipe.formats.jpeg.segments._SEARCHED_BYTES", size)
        np.testing.assert_array_equal(read("three.jpg"), [np.asarray(Image.open("one.jpg"))] * 3)


@pytest.mark.slow
def test_a_350_megapixel_jpeg_is_read(shell):
    Image.new("L", (20_000, 17_500), 77).save("scan.jpg")
    assert shell("imgpipe run 'crop 19999 0 17499 0 | sum' scan.jpg").stdout == b"77\n"


@pytest.mark.parametrize("shape", [(5, 1), (5, 7), (5, 1, 3), (5, 6, 3), (5, 8, 3)])
def test_bmp_rows_with_any_padding(command, shape):
    Image.fromarray(pixels := oracle.pixels(shape, "uint8")).save("in.bmp")
    command("conv --kernel '1,2;3,4' in.bmp -o out.npy --out-dtype int32")
    expected = oracle.correlate(np.moveaxis(np.atleast_3d(pixels), 2, 0), [[1, 2], [3, 4]])
    np.testing.assert_array_equal(np.moveaxis(np.atleast_3d(np.load("out.npy")), 2, 0), expected)
