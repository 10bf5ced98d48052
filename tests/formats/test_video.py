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
    ("tags", "size", "arguments"),
    [("It", (16, 12), "gamma --power 2"), ("Ip", (16, 12), "blur"), ("Ip", (1280, 4), "gamma --power 2")],
)
def test_a_y4m_that_needs_no_guess_gets_no_note(command, tags, size, arguments):
    save(tags, *size)
    assert not command(f"{arguments} in.y4m -o out.y4m").notes


def test_raw_hd_video_that_is_taken_for_bt601_gets_a_note(command):
    Path("in.yuv").write_bytes(bytes(1280 * 6))
    arguments = "gamma --power 2 in.yuv --size 1280x4 --pix-fmt yuv420p -o out.yuv"
    assert "BT.601" in command(arguments).notes[0] and not command(f"{arguments} --yuv bt601").notes


@pytest.mark.parametrize(("value", "status"), [(1023, 0), (1024, 1)])
def test_values_past_ten_bits_are_refused(command, value, status):
    np.array([value, *range(11)], "<u2").tofile("in.raw")
    assert not command("convert in.raw --size 4x3 --pix-fmt gray10le -o out.npy", status).notes


@pytest.mark.parametrize("kernel", ["1,1,1,1,1", "0.1,0.2,0.3,0.2,0.2"])
@pytest.mark.posix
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


def yuv_planes(path, width, height, chroma=(2, 2)):
    """Those of the first frame."""
    values = np.frombuffer(Path(path).read_bytes().partition(b"FRAME\n")[2], "uint8")
    small = -(-height // chroma[0]), -(-width // chroma[1])
    ends = np.cumsum([width * height, small[0] * small[1], small[0] * small[1]])
    luma, blue, red, _ = np.split(values, ends)
    return luma.reshape(height, width), blue.reshape(small), red.reshape(small)


@pytest.mark.parametrize(
    ("ours", "ffmpegs", "rim"),
    [
        ("flip", "hflip", 0),
        ("rotate 90", "transpose=clock", 0),
        ("extract 4 2 20 10", "crop=20:10:4:2", 0),
        ("crop 2 4 6 0", "crop=iw-6:ih-6:2:6", 0),
        ("pad 2 4 6 0 --mode constant --value 16", "pad=iw+6:ih+6:2:6", 0),
        ("median --window 5", "median=2", 2),
        ("run 'erode | dilate'", "erosion,dilation", 2),
        ("resize 50% --method area", "scale=iw/2:ih/2:flags=area", None),
    ],
)
@pytest.mark.parametrize("form", ["yuv420p", "yuv444p"])
@pytest.mark.sweep(8)
def test_planes_give_the_bytes_of_ffmpeg(command, device, tool, ours, ffmpegs, rim, form):
    save("", 48, 36, 2)
    tool(f"ffmpeg -v error -i in.y4m -pix_fmt {form} given.y4m")
    assert not command(f"{ours} given.y4m --planes -o out.y4m").notes
    tool(f"ffmpeg -v error -i given.y4m -vf {ffmpegs} theirs.y4m")
    size = [int(tag[1:]) for tag in sorted(tags_of("theirs.y4m"), reverse=True) if tag[0] in "WH"]
    found, expected = (
        yuv_planes(path, *size, (2, 2) if "420" in form else (1, 1)) for path in ("out.y4m", "theirs.y4m")
    )
    inside = (slice(rim, -rim) if rim else slice(None),) * 2
    for own, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(own[inside], theirs[inside], 0, 1 if rim is None else 0)


@pytest.mark.parametrize("form", ["yuv420p", "yuv422p10le", "nv12", "p010le", "yuyv422"])
def test_planes_of_any_packing_and_an_odd_height_come_back(command, device, form):
    np.save("in.npy", np.random.default_rng(0).integers(0, 256, (3, 13, 10, 3), "uint8"))
    command(f"depth --to uint{10 if '10' in form else 8} in.npy --out-pix-fmt {form} -o in.yuv --sidecar")
    command("run 'flip --axis both | add --with (mul --with 0) | flip --axis both' in.yuv --planes -o out.yuv")
    assert Path("out.yuv").read_bytes() == Path("in.yuv").read_bytes()


@pytest.mark.parametrize(
    "chain",
    [
        "warp --matrix '0.9,0.1,3;-0.1,1,2' --border replicate --out-size 80x50",
        "undistort --camera 90,90,40,30 --distortion 0.2,0,0,0 --border replicate",
        "rotate 12 --keep-size --border replicate",
        "resize 64x64 --fit cover",
    ],
)
def test_the_colours_of_planes_go_where_their_luma_goes(command, chain):
    y, x = np.mgrid[:64, :96]
    np.save("in.npy", np.dstack([60 + x, 60 + 2 * y, 200 - x - y]).astype("uint8"))
    command("convert in.npy -o in.y4m")
    command(f"{chain} in.y4m -o through.npy")
    command(f"{chain} in.y4m --planes -o apart.npy")
    assert np.abs(np.load("apart.npy").astype(int) - np.load("through.npy")).mean() < 0.8


def test_explain_shows_the_work_on_a_plane(command):
    save("", 32, 24)
    text = command("flip in.y4m --planes -o out.y4m --explain").stdout.decode()
    assert "filtered apart" in text and "held as uint8" in text and "float" not in text


def test_a_warp_that_mirrors_planes_gives_the_bytes_of_flip(command):
    save("", 32, 24)
    command("warp --matrix=-1,0,31,0,1,0 in.y4m --planes -o warped.y4m")
    command("flip in.y4m --planes -o flipped.y4m")
    np.testing.assert_equal(yuv_planes("warped.y4m", 32, 24), yuv_planes("flipped.y4m", 32, 24))


@pytest.mark.parametrize(
    ("chain", "words"),
    [
        ("crop 1 1 0 0", "even numbers"),
        ("gray", "--luma"),
        ("stats", "--luma"),
        ("sub --with in.y4m", "operand"),
        ("depth --to uint16", "one channel of uint8"),
        ("blur --border valid", "would not fit"),
    ],
)
def test_what_planes_cannot_do_is_refused(command, chain, words):
    save("", 32, 24)
    assert words in command(f"{chain} in.y4m --planes", 2).message


def test_p010_and_bt2020_are_those_of_ffmpeg(command, device, tool):
    colours = np.random.default_rng(0).integers(40, 216, (4, 6, 3), "uint8").repeat(8, 0).repeat(8, 1)
    colours.tofile("in.rgb")
    options = "-vf scale=out_color_matrix=bt2020:flags=neighbor+accurate_rnd -pix_fmt p010le -f rawvideo"
    tool(f"ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s 48x32 -i in.rgb {options} theirs.yuv")
    assert not command("depth theirs.yuv --size 48x32 --pix-fmt p010le --yuv bt2020 -o out.npy").notes
    np.testing.assert_allclose(np.load("out.npy"), colours, 0, 2)
    command("depth --to uint10 out.npy --out-pix-fmt p010le --yuv bt2020 --sidecar -o ours.yuv")
    np.testing.assert_allclose(np.fromfile("ours.yuv", "<u2"), np.fromfile("theirs.yuv", "<u2"), 0, 4 << 6)
    assert '"version": 3' in Path("ours.yuv.json").read_text()
    (np.fromfile("ours.yuv", "<u2") | 32).tofile("ours.yuv")
    assert "low bits" in command("convert ours.yuv -o out.npy").notes[0]


@pytest.mark.parametrize("fields", ["It", "Ib"])
@pytest.mark.parametrize(
    ("chain", "are_kept"),
    [
        ("crop 0 0 2 0", True),
        ("crop 1 1 0 2", True),
        ("pad 0 0 4 0", True),
        ("flip --axis x", True),
        ("run 'crop 0 0 1 0 | crop 0 0 1 0'", True),
        ("crop 0 0 1 1", False),
        ("pad 0 0 3 1", False),
        ("flip --axis y", False),
    ],
)
def test_the_order_of_fields_changes_when_even_rows_become_odd(command, fields, chain, are_kept):
    save(fields)
    command(f"{chain} in.y4m -o out.y4m")
    assert (fields if are_kept else {"It": "Ib", "Ib": "It"}[fields]) in tags_of("out.y4m")
