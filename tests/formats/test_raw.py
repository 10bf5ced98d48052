"""Raw files, their options and their sidecars."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import oracle


@pytest.mark.parametrize("source", ["in.bin", "< <(cat in.bin)"])
@pytest.mark.parametrize("layout", ["hwc", "chw"])
@pytest.mark.sweep(1)
def test_every_raw_option_at_once(shell, layout, source):
    pixels = oracle.pixels((2, 5, 7, 3), "int16")
    stored = pixels if layout == "hwc" else np.moveaxis(pixels, 3, 1)
    rows = stored.astype(">i2", order="C").reshape(-1, 21 if layout == "hwc" else 7).view("uint8")
    Path("in.bin").write_bytes(b"HEADER!" + np.pad(rows, [(0, 0), (0, 3)]).tobytes())
    options = (
        f"--size 7X5 --dtype INT16 --channels 3 --layout {layout} --endian big "
        f"--offset 7 --pitch {rows.shape[1] + 3} --frames all"
    )
    shell(f"imgpipe convert {options} -o out.npy {source}; imgpipe convert {options} -o out.bin {source}")
    np.testing.assert_array_equal(np.load("out.npy"), stored, strict=True)
    assert Path("out.bin").read_bytes() == rows.tobytes()


@pytest.mark.parametrize(
    ("length", "words"),
    [
        (599, ["599", "600", "cut short"]),
        (1200, ["1200", "600", "--dtype uint16", "--frames 2", "--size 30x40"]),
        (1800, ["--channels 3"]),
        (640, ["--pitch 32", "--offset 40"]),
    ],
)
@pytest.mark.parametrize("source", ["in.bin", "< <(cat in.bin)"])
@pytest.mark.sweep(4)
def test_a_wrong_length_gets_the_readings_that_fit(shell, length, words, source):
    Path("in.bin").write_bytes(bytes(length))
    message = shell(f"imgpipe sobel --size 30x20 -o out/ {source}", 1).message
    assert all(word in message for word in words) and message.count("\n") <= 2
    assert not Path("out").exists()


def test_a_picture_is_never_read_as_raw(shell):
    Image.new("L", (3, 2), 9).save("in.png")
    length = Path("in.png").stat().st_size
    assert "leave out --size" in shell(f"imgpipe convert --size {length} < in.png", 2).message
    assert shell(f"imgpipe convert --raw --size {length} in.png").stdout == Path("in.png").read_bytes()


def test_a_sidecar_replaces_the_options_and_never_goes_stale(shell):
    pixels = oracle.pixels((5, 7, 3), "float32")
    np.save("in.npy", pixels)
    shell(
        "imgpipe convert in.npy -o out.bin --sidecar && imgpipe pad 1 0 0 0 in.npy -o out.bin && "
        "imgpipe crop 1 0 0 0 out.bin -o back.npy"
    )
    np.testing.assert_array_equal(np.load("back.npy"), pixels)


def test_sidecar_version_1_opens_and_others_get_a_message(shell):
    facts = {
        "format": "imgpipe-raw",
        "version": 3,
        "width": 2,
        "height": 1,
        "channels": 1,
        "frames": 1,
        "dtype": "uint16",
        "layout": "hwc",
        "endian": "big",
    }
    Path("a.bin").write_bytes(b"\1\0\0\2")
    Path("a.bin.json").write_text(json.dumps(facts))
    assert shell("imgpipe sum a.bin").stdout == b"258\n"
    for change, words in (({"version": 4}, "upgrade"), ({"width": "2"}, "damaged")):
        Path("a.bin.json").write_text(json.dumps(facts | change))
        assert words in shell("imgpipe sum a.bin", 1).message


@pytest.mark.parametrize("source", ["in.npy", "< <(cat in.npy)"])
def test_fortran_order_and_big_endian_npy(shell, source):
    pixels = oracle.pixels((5, 7, 3), "uint16")
    np.save("in.npy", np.asfortranarray(pixels.astype(">u2")))
    shell(f"imgpipe convert -o out.npy {source}")
    np.testing.assert_array_equal(np.load("out.npy"), pixels, strict=True)
