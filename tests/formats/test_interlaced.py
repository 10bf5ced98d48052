"""No stage blends the two fields of interlaced video."""

from pathlib import Path

import numpy as np
import pytest


def save(order, colour="444"):
    """Writes frames whose one field is dark and whose other is bright."""
    luma = np.tile(np.array([[40], [200]], "uint8"), (8, 16))
    frame = b"FRAME\n" + luma.tobytes() + bytes([128]) * (512 if colour == "444" else 128)
    Path("in.y4m").write_bytes(f"YUV4MPEG2 W16 H16 F25:1 I{order} C{colour}\n".encode() + frame * 3)


@pytest.mark.parametrize(
    "chain",
    ["blur", "median", "sharpen", "sobel --magnitude", "dilate --window 1x3", "transpose | median --window 3x1"],
)
@pytest.mark.parametrize(("order", "options"), [("t", ""), ("b", "--luma")])
def test_a_filter_across_rows_is_refused(command, chain, order, options):
    save(order)
    assert "yadif" in command(f"run '{chain}' in.y4m {options} -o out.y4m", 2).message
    assert not Path("out.y4m").exists()


@pytest.mark.parametrize("options", ["", "--planes"])
@pytest.mark.parametrize("colour", ["444", "420jpeg"])
@pytest.mark.parametrize(
    "chain", ["median --window 3x1", "resize 8x16", "median --window 1x1x3", "blur --sigma 0 --sigma-z 1"]
)
def test_work_along_rows_or_frames_keeps_the_fields(command, chain, colour, options):
    save("t", colour)
    command(f"run '{chain}' in.y4m {options} -o out.y4m --strict")
    width = 8 if "resize" in chain else 16
    luma = np.frombuffer(Path("out.y4m").read_bytes().split(b"FRAME\n")[1], "uint8", 16 * width)
    np.testing.assert_array_equal(luma.reshape(16, width), np.tile([[40], [200]], (8, width)))
    if options:
        command("blur in.y4m --planes -o out.y4m", 2)


def test_a_frames_range_is_no_filter_across_rows(command):
    save("t")
    command("run 'resize 8x16 | normalize' in.y4m --luma -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy").reshape(3, 16, 8)[0], np.tile([[0], [255]], (8, 8)))
