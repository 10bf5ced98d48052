"""A Y4M's matrix goes by its size, its fields are not blended, and --planes does not tint it."""

from pathlib import Path

import numpy as np
import pytest

# Y, U and V of pure red, from the two standards.
RED = {"bt601": (81, 90, 240), "bt709": (63, 102, 240)}


def write(width, height, colour, fields="p"):
    planes = np.repeat(np.array(colour, np.uint8), width * height)
    Path("a.y4m").write_bytes(f"YUV4MPEG2 W{width} H{height} F25:1 I{fields} C444\nFRAME\n".encode() + planes.tobytes())


def planes_of(name):
    return np.frombuffer(Path(name).read_bytes().split(b"FRAME\n", 1)[1], np.uint8).reshape(3, -1)


def assert_flat(name, colour):
    np.testing.assert_allclose(planes_of(name) - np.array(colour)[:, None], 0, atol=1)


@pytest.mark.parametrize(("width", "height", "matrix"), [(1280, 2, "bt709"), (2, 578, "bt709"), (1278, 2, "bt601")])
def test_the_matrix_goes_by_the_size(command, device, width, height, matrix):
    write(width, height, RED[matrix])
    assert command("convert a.y4m -o b.npy").notes == []
    np.testing.assert_allclose(np.load("b.npy") - np.array([255, 0, 0]), 0, atol=1)
    command("convert b.npy --layout hwc -o b.y4m --out-pix-fmt yuv444p")
    assert_flat("b.y4m", RED[matrix])


def test_video_that_shrinks_from_hd_keeps_its_colours_unless_the_matrix_is_given(command, device):
    write(1280, 4, RED["bt709"])
    command("resize 50% a.y4m -o b.y4m")
    assert_flat("b.y4m", RED["bt601"])
    command("resize 50% a.y4m -o b.y4m --yuv bt709")
    assert_flat("b.y4m", RED["bt709"])


@pytest.mark.parametrize(("stage", "status"), [("resize 50%", 2), ("rotate 10", 2), ("resize 8x16", 0)])
def test_the_rows_of_interlaced_video_are_not_resampled(command, stage, status):
    write(16, 16, RED["bt601"], "t")
    message = command(f"{stage} a.y4m -o b.y4m", status).message
    assert "yadif" in message if status else Path("b.y4m").exists()


@pytest.mark.parametrize(
    ("stage", "colour"),
    [
        ("gamma --power 2", (39, 90, 200)),
        ("add --with 20", (120, 90, 200)),
        ("add --with 1,5,-5", (101, 95, 195)),
        ("min --with 80", (80, 90, 200)),
        ("clamp --max 80", (80, 90, 200)),
        ("sobel --magnitude --border replicate", (0, 128, 128)),
        ("threshold --level 50", (255, 128, 128)),
        ("pool --window 2x2 --stride 2", (100, 90, 200)),
        ("blur --sigma 1", (100, 90, 200)),
    ],
)
def test_planes_are_not_tinted(command, device, stage, colour):
    write(16, 16, (100, 90, 200))
    command(f"{stage} a.y4m --planes -o b.y4m")
    assert_flat("b.y4m", colour)
