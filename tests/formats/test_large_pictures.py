"""Large pictures are encoded in bands, and decoded only when their pixels are needed."""

import io
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from imgpipe.formats.png.chunks import chunks
from tests import oracle
from tests.formats.test_pictures import EXPECTED, PUBLIC, read


@pytest.fixture(autouse=True)
def _small_is_large(monkeypatch):
    monkeypatch.setattr("imgpipe.formats.png.deflate._BAND_BYTES", 300)
    monkeypatch.setattr("imgpipe.formats.png.read._LARGE_PIXELS", 0)
    monkeypatch.setattr("imgpipe.formats.jpeg.encode._BAND_PIXELS", 1)


@pytest.mark.parametrize("effort", ["", "--compression 0", "--compression 1", "--compression 9"])
@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 1), ("uint8", 4), ("uint16", 3), ("bool", 1)])
def test_png_bands_are_one_stream_whatever_the_threads(command, dtype, channels, effort):
    pixels = (
        oracle.pixels((101, 37, channels), "uint8") > 99
        if dtype == "bool"
        else oracle.pixels((101, 37, channels), dtype)
    )
    np.save("in.npy", pixels)
    for jobs in (1, 5):
        command(f"convert in.npy -o {jobs}.png -j {jobs} {effort}")
    data = Path("1.png").read_bytes()
    bands = [content for kind, content, _ in chunks(memoryview(data)) if kind == b"IDAT"]
    assert data == Path("5.png").read_bytes() and len(bands) > 1
    assert len(zlib.decompress(b"".join(bands))) % 101 == 0  # it checks the sum
    theirs = np.atleast_3d(cv2.imread("1.png", cv2.IMREAD_UNCHANGED))
    theirs = theirs[..., [2, 1, 0, 3][:channels]] if channels > 1 else theirs
    np.testing.assert_array_equal(theirs, pixels * 255 if dtype == "bool" else pixels)
    np.testing.assert_array_equal(read("1.png")[0], theirs, strict=True)


@pytest.mark.parametrize("shape", [(171, 37, 3), (160, 48, 3), (17, 1, 3), (99, 23)])
@pytest.mark.parametrize(("quality", "subsampling"), [(85, "4:2:0"), (95, "4:4:4")])
@pytest.mark.sweep(3)
def test_jpeg_bands_give_the_pixels_of_one_scan(command, tool, shape, quality, subsampling):
    np.save("in.npy", pixels := oracle.pixels(shape, "uint8"))
    for jobs in (1, 5):
        command(f"convert in.npy -o {jobs}.jpg -j {jobs} --quality {quality}")
    assert Path("1.jpg").read_bytes() == Path("5.jpg").read_bytes() and b"\xff\xd0" in Path("1.jpg").read_bytes()
    Image.fromarray(pixels).save("whole.jpg", quality=quality, subsampling=subsampling if shape[2:] else -1)
    np.testing.assert_array_equal(Image.open("1.jpg"), Image.open("whole.jpg"))
    ours, whole = (tool(f"ffmpeg -v error -xerror -i {name}.jpg -f rawvideo -") for name in (1, "whole"))
    assert ours == whole


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("png")])
def test_both_png_decoders_agree_on_public_files(monkeypatch, name):
    as_large = read(PUBLIC / name)
    monkeypatch.setattr("imgpipe.formats.png.read._LARGE_PIXELS", 1 << 30)
    np.testing.assert_array_equal(as_large, read(PUBLIC / name), strict=True)


@pytest.mark.parametrize("ext", ["png", "jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_photo_is_filtered_upright_in_strips(device, shrink_strips, command, ext, orientation):
    pytest.importorskip("imagecodecs")
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(oracle.pixels((45, 70, 3), "uint8")).save(f"in.{ext}", exif=exif)
    shrink_strips(4000)
    command(f"conv --kernel '1,2;3,4;5,6' --border reflect in.{ext} -o out.npy --out-dtype int32")
    upright = np.moveaxis(np.array(ImageOps.exif_transpose(Image.open(f"in.{ext}"))), 2, 0)
    np.testing.assert_array_equal(
        np.moveaxis(np.load("out.npy"), 2, 0), oracle.correlate(upright, [[1, 2], [3, 4], [5, 6]], "reflect")
    )


@pytest.mark.parametrize(("ext", "decoder"), [("png", "png_decode"), ("jpg", "jpeg8_decode")])
def test_a_batch_decodes_each_picture_once(command, monkeypatch, ext, decoder):
    imagecodecs = pytest.importorskip("imagecodecs")
    calls, decode = [], getattr(imagecodecs, decoder)
    monkeypatch.setattr(imagecodecs, decoder, lambda data, out: calls.append(1) or decode(data, out=out))
    for name in "ab":
        Image.fromarray(oracle.pixels((45, 70, 3), "uint8")).save(f"{name}.{ext}")
    command(f"blur a.{ext} b.{ext} -o out/ --explain")
    assert not calls
    command(f"blur a.{ext} b.{ext} -o out/ -j 1")
    assert len(calls) == 2


@pytest.mark.parametrize(
    "arguments",
    [
        "blur bad.png -o out.png",
        "blur good.png --stack bad.png -o out.png",
        "add --with bad.png good.png -o out.png",
        "info bad.png",
        "compare good.png bad.png",
        "compare good.png good.png --mask bad.png",
    ],
)
def test_damage_among_the_pixels_names_its_file(command, arguments):
    Image.fromarray(oracle.pixels((45, 70), "uint8")).save(stream := io.BytesIO(), "png")
    data = stream.getvalue()
    Path("good.png").write_bytes(data)
    Path("bad.png").write_bytes(data[:200] + bytes(9) + data[209:])
    message = command(arguments, 2 if "compare" in arguments else 1).message
    assert "bad.png: is a damaged or unsupported PNG" in message and not Path("out.png").exists()
