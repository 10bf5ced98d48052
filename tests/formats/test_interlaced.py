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


def save_colours(height, colour="420jpeg", order="t"):
    """Writes a frame of mild random colours, and gives its Y, U and V at every pixel."""
    rng, rows = np.random.default_rng(height), np.arange(height)
    luma = rng.integers(100, 150, (height, 8), "uint8")
    if colour == "444":
        stored = chroma = rng.integers(25, 40, (2, height, 8), "uint8") * 4
    else:
        stored = rng.integers(100, 156, (2, (height + 1) // 2, 4), "uint8")
        own = rows // 4 * 2 + rows % 2
        chroma = stored[:, np.where(own < stored.shape[1], own, np.maximum(own - 2, 0))].repeat(2, 2)
    header = f"YUV4MPEG2 W8 H{height} F25:1 I{order} C{colour}\nFRAME\n"
    Path("in.y4m").write_bytes(header.encode() + luma.tobytes() + stored.tobytes())
    return np.array([luma, *chroma])


def frame_of(path):
    return np.frombuffer(Path(path).read_bytes().partition(b"FRAME\n")[2], "uint8")


@pytest.mark.parametrize("height", [2, 8, 9, 10, 11])
@pytest.mark.parametrize("colour", ["420jpeg", "420paldv"])
def test_each_field_has_its_own_chroma(command, device, colour, height):
    full = save_colours(height, colour)
    command(f"convert in.y4m -o same.y4m --device {device}")
    np.testing.assert_array_equal(frame_of("same.y4m"), frame_of("in.y4m"))
    command(f"convert in.y4m --out-pix-fmt yuv444p -o out.y4m --device {device}")
    np.testing.assert_array_equal(frame_of("out.y4m").reshape(full.shape)[..., ::2], full[..., ::2])


def test_chroma_is_averaged_within_each_field(command, device):
    full = save_colours(12, "444")
    command(f"convert in.y4m --out-pix-fmt yuv420p -o out.y4m --device {device}")
    means = full[1:].reshape(2, 3, 2, 2, 4, 2).mean((2, 5))
    np.testing.assert_array_equal(frame_of("out.y4m")[96:], means.ravel())


@pytest.mark.parametrize(
    ("words", "order", "is_swapped"),
    [
        ("crop 0 0 2 2", "t", False),
        ("crop 0 0 2 2 --metadata none", "t", False),
        ("crop 0 0 4 2 --planes", "t", False),
        ("crop 0 0 1 1", "b", True),
        ("rotate 180", "b", True),
        ("flip --axis y --planes", "b", True),
    ],
)
def test_moved_fields_keep_their_colours_and_their_moments(command, device, words, order, is_swapped):
    chroma = np.tile(np.array([[90], [170]], "uint8"), (8, 4))
    Path("in.y4m").write_bytes(b"YUV4MPEG2 W8 H16 F25:1 It C420jpeg\nFRAME\n" + bytes([128]) * 128 + chroma.tobytes())
    command(f"{words} in.y4m -o out.y4m --strict --device {device}")
    assert f" I{order} ".encode() in Path("out.y4m").read_bytes()
    frame = frame_of("out.y4m")
    blue = frame[len(frame) // 6 * 4 : len(frame) // 6 * 5].reshape(-1, 4)
    np.testing.assert_array_equal(blue, chroma[is_swapped:][: len(blue)])
    command("blur out.y4m -o blurred.y4m", 2)


@pytest.mark.parametrize(
    ("words", "remedy"),
    [("crop 0 0 2 2 --planes", "--planes"), ("flip --axis y --planes", "--planes"), ("rotate 90", "yadif")],
)
def test_a_move_that_would_mix_the_colours_of_fields_is_refused(command, words, remedy):
    save_colours(10)
    assert remedy in command(f"{words} in.y4m -o out.y4m", 2).message


def test_fields_that_become_columns_get_a_note(command):
    full = save_colours(8, "444")
    assert "no longer rows" in command("transpose in.y4m -o out.y4m").notes[0]
    assert b" I? " in Path("out.y4m").read_bytes()
    np.testing.assert_array_equal(frame_of("out.y4m").reshape(3, 8, 8), full.swapaxes(1, 2))


def test_it_is_not_stacked_with_progressive_video(command):
    save("p")
    Path("in.y4m").rename("first.y4m")
    save("t")
    assert "interlaced" in command("convert --stack first.y4m in.y4m -o out.y4m", 1).message
