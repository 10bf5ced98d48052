"""What is made to be looked at shows the result: at its true brightness, and with no results as alpha or frames."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image

RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)


def write_pgm(values, maximum):
    Path("a.pgm").write_bytes(f"P5 64 64 {maximum}\n".encode() + values.astype(">u2").tobytes())


def read_png():
    data = Path("b.png").read_bytes()
    return imagecodecs.png_decode(data), data[data.index(b"sBIT") + 4] if b"sBIT" in data else None


def test_a_png_of_fewer_bits_is_scaled_and_says_how_many(command, device):
    write_pgm(RAMP, 4095)
    np.save("a.npy", RAMP // 4)
    for arguments, values, bits in (("a.pgm", RAMP, 12), ("a.npy --dtype uint10", RAMP // 4, 10)):
        assert command(f"convert {arguments} -o b.png").notes == []
        pixels, stated = read_png()
        np.testing.assert_array_equal(pixels, np.rint(values / (2**bits - 1) * 65535))
        assert stated == bits
        command(f"convert {arguments} -o b.png --out-dtype uint16")
        np.testing.assert_array_equal(read_png()[0], values)
        assert read_png()[1] is None


@pytest.mark.parametrize("ext", ["jxl", "avif", "jp2", "y4m", "pgm"])
def test_no_format_for_viewing_is_dark(command, device, ext):
    write_pgm(RAMP % 701, 700)
    command(f"convert a.pgm -o b.{ext}")
    command(f"depth --to float32 b.{ext} -o b.npy")
    np.testing.assert_allclose(np.load("b.npy").squeeze(), RAMP % 701 / 700, atol=1e-3)


@pytest.mark.parametrize("ext", ["png", "bmp", "gif", "pgm"])
def test_four_bits_fill_a_byte(command, device, ext):
    np.save("a.npy", (RAMP % 16).astype(np.uint8))
    command(f"convert a.npy --dtype uint4 -o b.{ext}")
    with Image.open(f"b.{ext}") as picture:
        np.testing.assert_array_equal(picture.convert("L"), RAMP % 16 * 17)


def test_overshoot_saturates_at_a_stated_maximum(command, device):
    write_pgm(RAMP, 4095)
    assert command("add --with 100 a.pgm -o b.pgm").notes == []
    assert Path("b.pgm").read_bytes() == b"P5\n64 64\n4095\n" + np.minimum(RAMP + 100, 4095).astype(">u2").tobytes()


@pytest.mark.parametrize(
    "source", ["a.pgm", "a.bin --size 64x64 --dtype uint10", "a.bin --size 64x64 --pix-fmt gray10le"]
)
def test_values_past_the_stated_white_are_refused(command, source):
    write_pgm(RAMP, 1023)
    RAMP.tofile("a.bin")
    assert "1023" in command(f"convert {source} -o b.npy", 1).message
    assert not Path("b.npy").exists()


@pytest.mark.parametrize("arguments", ["a.pgm", "a.pgm --format png", "a.y4m", "a.pgm --format y4m"])
def test_several_results_do_not_go_down_a_stream_of_pictures(command, arguments):
    write_pgm(RAMP, 65535)
    command("convert a.pgm -o a.y4m")
    refused = command(f"sobel {arguments}", 2)
    assert "--axis" in refused.message and "--magnitude" in refused.message and not refused.stdout
    assert command(f"sobel --magnitude {arguments}").stdout


@pytest.mark.parametrize(("shape", "layout"), [((2, 9, 9), "chw"), ((4, 9, 9), "chw"), ((2, 9, 9, 3), "nhwc")])
def test_an_unnamed_first_axis_becomes_neither_alpha_nor_two_frames(command, shape, layout):
    np.save("a.npy", np.ones(shape, np.uint8))
    message = command("invert a.npy -o b.png", 2).message
    assert all(words in message for words in ("--axis", "--magnitude", f"--layout {layout}"))
    command(f"invert a.npy --layout {layout} -o b.png")
    command("invert a.npy -o b.tif")
