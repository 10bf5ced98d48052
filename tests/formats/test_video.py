"""What a Y4M says of its frames."""

import os
import select
import subprocess
from pathlib import Path

import numpy as np
import pytest


def save(tags, width=16, height=12, frames=1):
    frame = b"FRAME\n" + np.random.default_rng(0).integers(60, 190, width * height * 3 // 2, "uint8").tobytes()
    Path("in.y4m").write_bytes(f"YUV4MPEG2 W{width} H{height} F25:1 C420jpeg {tags}\n".encode() + frame * frames)


def tags_of(path):
    return set(Path(path).read_bytes().partition(b"\n")[0].decode().split())


@pytest.mark.parametrize(
    ("tags", "ours", "ffmpegs"),
    [
        ("A1:1", "resize 8x12", "scale=8:12"),
        ("A16:15", "resize 10x8", "scale=10:8"),
        ("A16:15", "transpose", "transpose"),
        ("A0:0", "resize 8x12", "scale=8:12"),
        ("A1:1 XCOLORRANGE=FULL", "flip --axis x --yuv bt709", "hflip"),
        ("A1:1 XCOLORRANGE=LIMITED", "flip --axis x --luma", "extractplanes=y,hflip"),
    ],
)
def test_aspect_and_range_are_as_ffmpeg_writes_them(command, tool, tags, ours, ffmpegs):
    save(tags)
    command(f"{ours} in.y4m -o out.y4m")
    tool(f"ffmpeg -v error -i in.y4m -vf {ffmpegs} theirs.y4m")
    stated = ("A", "XCOLORRANGE") if "RANGE" in tags else "A"
    assert {tag for tag in tags_of("theirs.y4m") if tag.startswith(stated)} <= tags_of("out.y4m")


@pytest.mark.parametrize(
    ("tags", "size", "arguments", "words"),
    [
        ("It", (16, 12), "blur", "interlaced"),
        ("It", (16, 12), "gamma --power 2", None),
        ("Ip", (16, 12), "blur", None),
        ("Ip", (1280, 4), "gamma --power 2", "BT.601"),
        ("Ip", (1278, 4), "gamma --power 2", None),
        ("Ip", (1280, 4), "gamma --power 2 --yuv bt601", None),
        ("Ip", (1280, 4), "blur", None),
    ],
)
def test_a_guess_that_changes_the_result_gets_a_note(command, tags, size, arguments, words):
    save(tags, *size)
    notes = command(f"{arguments} in.y4m -o out.y4m").notes
    assert [words in note for note in notes] == ([True] if words else [])


@pytest.mark.parametrize(("value", "count"), [(1023, 0), (1024, 1)])
def test_values_past_ten_bits_get_a_note(command, value, count):
    np.array([value, *range(11)], "<u2").tofile("in.raw")
    assert len(command("convert in.raw --size 4x3 --pix-fmt gray10le -o out.npy").notes) == count


@pytest.mark.parametrize("kernel", ["1,1,1,1,1", "0.1,0.2,0.3,0.2,0.2"])
def test_a_filter_over_past_frames_gives_one_for_each_that_goes_in(shell, device, kernel):
    line = f"exec imgpipe conv1d --axis z --kernel {kernel} --anchor 4 -q --format y4m"
    frame = b"FRAME\n" + bytes(48)
    with subprocess.Popen(line, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"YUV4MPEG2 W8 H6 F25:1 Cmono\n")
        received = b""
        for count in range(1, 13):
            process.stdin.write(frame)
            while received.count(frame) < count:
                assert select.select([process.stdout], [], [], 60)[0], f"frame {count} is held back"
                received += os.read(process.stdout.fileno(), 4096)
