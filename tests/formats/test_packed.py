"""Camera and video pixels, against ffmpeg and against their definitions."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from imgpipe import cli
from imgpipe.graph.packing import PIXEL_FORMATS
from tests import oracle

FFMPEG = "ffmpeg -v error -y"
EXACT = "-sws_flags neighbor+full_chroma_int+accurate_rnd+bitexact"
FFMPEGS = [name for name in PIXEL_FORMATS if not PIXEL_FORMATS[name].fields]
KINDS = ["gray16be", "bgra", "nv12", "nv21", "yuv420p", "yuv444p", "uyvy422", "yuv422p10le"]


def frame_bytes(name, width, height):
    columns, rows = (width + 1) // 2, (height + 1) // 2
    luma = width * height
    sizes = {"gray16be": 2 * luma, "bgra": 4 * luma, "yuv444p": 3 * luma, "uyvy422": 4 * columns * height}
    return sizes.get(name, 2 * (luma + 2 * columns * height) if "422p" in name else luma + 2 * columns * rows)


@pytest.mark.parametrize("name", FFMPEGS)
@pytest.mark.sweep(3)
def test_pixels_are_ffmpegs_both_ways(command, tool, name):
    bits, is_grey = PIXEL_FORMATS[name].bits, name.startswith("gray")
    plain = (
        ("gray" if is_grey else "rgb24" if bits == 8 else "rgb48le")
        if bits == 8 or not is_grey
        else name.replace("be", "le")
    )
    colours = oracle.pixels((2, 6, 9, 1 if is_grey else 3), "uint8").repeat(2, 1).repeat(2, 2)
    source, scale = "-f rawvideo -s 18x12 -pix_fmt", 1 if is_grey or bits == 8 else 65535 / (2**bits - 1)
    values = np.rint(colours * ((2**bits - 1) / 255)).astype("uint8" if bits == 8 else "uint16")
    np.save("in.npy", values)
    command(f"convert in.npy --layout nhwc --out-dtype uint{bits} --out-pix-fmt {name} -o ours.bin")
    theirs = tool(f"{FFMPEG} {source} {name} -i ours.bin {EXACT} -f rawvideo -pix_fmt {plain} -")
    tolerance = 2**bits / 100 * PIXEL_FORMATS[name].is_yuv
    np.testing.assert_allclose(np.frombuffer(theirs, values.dtype) / scale, values.ravel(), atol=tolerance)
    Path("plain.bin").write_bytes(theirs)
    tool(f"{FFMPEG} {source} {plain} -i plain.bin {EXACT} -f rawvideo -pix_fmt {name} theirs.bin")
    command(f"convert theirs.bin --size 18x12 --frames 2 --pix-fmt {name} -o out.npy")
    np.testing.assert_allclose(np.load("out.npy").reshape(2, 12, 18, -1)[..., :3], values, atol=2 * tolerance)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(("width", "height", "matrix"), [(70, 40, "bt709"), (33, 21, "jpeg"), (1, 1, "bt601")])
@pytest.mark.sweep(2)
def test_convert_gives_the_same_bytes(device, command, shrink_strips, name, width, height, matrix):
    width += width % 2 * (name == "uyvy422")  # its last byte would be no pixel
    data = oracle.pixels(3 * frame_bytes(name, width, height), "uint8")
    data[1::2] &= 3 if "10" in name else 255
    data.tofile("in.bin")
    for size in (1 << 20, 900):
        shrink_strips(size)
        job = f"convert in.bin --size {width}x{height} --frames all --pix-fmt {name} --yuv {matrix}"
        command(f"{job} -o out.bin")
        assert Path("out.bin").read_bytes() == command(job).stdout == data.tobytes()


@pytest.mark.parametrize(
    ("matrix", "red", "blue"), [("bt601", 0.299, 0.114), ("bt709", 0.2126, 0.0722), ("jpeg", 0.299, 0.114)]
)
def test_nv12_by_its_definition_with_a_pitch_and_a_header(device, command, matrix, red, blue):
    rows = oracle.pixels((7 + 4, 16), "uint8")
    Path("in.bin").write_bytes(b"head" + rows.tobytes())
    y, (u, v) = rows[:7, :9].astype(float), (rows[7:, n:10:2].repeat(2, 0).repeat(2, 1)[:7, :9] - 128.0 for n in (0, 1))
    y, u, v = (y, u, v) if matrix == "jpeg" else ((y - 16) * 255 / 219, u * 255 / 224, v * 255 / 224)
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    source = f"in.bin --size 9x7 --pix-fmt nv12 --pitch 16 --offset 4 --yuv {matrix}"
    command(f"convert {source} --out-dtype float32 -o out.npy")
    np.testing.assert_allclose(
        np.load("out.npy"), np.stack([r, (y - red * r - blue * b) / (1 - red - blue), b], -1), atol=1e-3
    )
    assert command(f"convert {source} --luma").stdout == rows[:7, :9].tobytes()


def test_chroma_is_averaged(device, command):
    np.save("in.npy", np.array([[[255, 0, 0], [0, 0, 255]], [[0, 0, 0], [0, 0, 0]]], "uint8"))
    assert list(command("convert in.npy --layout hwc --format raw --out-pix-fmt nv21 --yuv jpeg").stdout) == [
        76,
        29,
        0,
        0,
        155,
        149,
    ]


def mipi(values, bits):
    count = 8 // (bits - 8)
    groups = np.pad(values, [(0, 0), (0, -values.shape[1] % count)]).reshape(len(values), -1, count)
    low = sum((groups[..., n] % 2 ** (bits - 8)) << n * (bits - 8) for n in range(count))
    return np.concatenate([groups >> bits - 8, low[..., None]], 2).astype("uint8").reshape(len(values), -1)


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("width", [1, 7, 640])
@pytest.mark.sweep(3)
def test_mipi(device, command, shrink_strips, bits, width):
    values = oracle.pixels((9, width), "uint16") >> 16 - bits
    np.pad(mipi(values, bits), [(0, 0), (0, 3)]).tofile("in.raw")
    source = f"in.raw --size {width}x9 --pix-fmt raw{bits} --pitch {mipi(values, bits).shape[1] + 3}"
    shrink_strips(2000)
    command(f"convert {source} -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), values)
    command(f"add --with 99 {source} -o out.raw --sidecar --preview sheet.png")
    assert Path("out.raw").read_bytes() == mipi(np.minimum(values + 99, 2**bits - 1), bits).tobytes()
    assert json.loads(command("info out.raw --json").stdout)["dtype"] == f"uint{bits}"
    assert command(f"sub --with in.raw {source} --format txt").stdout.split() == [b"0"] * values.size


@pytest.mark.parametrize("name", ["yuv420p", "yuv422p", "yuv444p", "gray", "gray16le", "yuv420p10le", "yuvj420p"])
@pytest.mark.slow
def test_y4m_through_ffmpeg(shell, tool, name):
    width = 36 if "10" in name else 35  # ffmpeg cuts the last deep sample of an odd row in half
    tool(f"{FFMPEG} -f lavfi -i testsrc=size={width}x21:rate=30000/1001 -frames 4 -pix_fmt {name} -strict -1 in.y4m")
    shell(
        "imgpipe flip in.y4m -o file.y4m --strict; cat in.y4m | imgpipe run 'flip --axis y | flip --axis y' > pipe.y4m"
    )

    def decoded(path):
        return tool(f"ffprobe -v error -show_entries stream=width,pix_fmt,color_range,r_frame_rate {path}"), tool(
            f"{FFMPEG} -i {path} -f rawvideo -"
        )

    assert decoded("pipe.y4m") == decoded("in.y4m") != decoded("file.y4m")
    assert decoded("file.y4m")[0] == decoded("in.y4m")[0]


def test_y4m_frames_may_have_tags_and_a_cut_stream_keeps_whole_frames(shell):
    data = b"YUV4MPEG2 W2 H1 F5:1 Cmono\nFRAME\n\1\2FRAME Ip\n\3\4FRAME\n\5\6"
    Path("in.y4m").write_bytes(data)
    assert shell("imgpipe convert in.y4m --format raw").stdout == bytes(range(1, 7))
    assert shell("imgpipe project --op max --format raw", stdin=data).stdout == b"\5\6"
    assert (
        shell("imgpipe select --frame ::2", stdin=data).stdout
        == b"YUV4MPEG2 W2 H1 F5:2 Ip A1:1 Cmono\nFRAME\n\1\2FRAME\n\5\6"
    )
    cut = shell("imgpipe convert --format raw", 1, stdin=data[:-1])
    assert cut.stdout == b"\1\2\3\4" and "after 2 whole frames" in cut.message


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_damaged_y4m_and_any_packing_give_a_result_or_a_clear_error(capfdbinary, data):
    whole = bytearray(b"YUV4MPEG2 W3 H2 F25:1 Ip A1:1 C420jpeg\n" + (b"FRAME\n" + bytes(range(10))) * 2)
    for _ in range(data.draw(st.integers(0, 3))):
        at = data.draw(st.integers(0, len(whole)))
        whole[at : at + data.draw(st.integers(0, 3))] = data.draw(
            st.sampled_from([b"", b"999999999", b" ", b"\n", b"0", b"-", b"\xff", b"F", b":"])
        )
    Path("in.y4m").write_bytes(whole)
    sizes = data.draw(st.tuples(st.integers(1, 9), st.integers(1, 3), st.integers(0, 20)))
    packed = "--raw --size {}x{} --pitch {} --frames all --pix-fmt ".format(*sizes) + data.draw(
        st.sampled_from(list(PIXEL_FORMATS))
    )
    for options in ("-o out.y4m", f"{packed} -o out.bin"):
        status, message = cli.run(f"abs in.y4m {options}".split()), capfdbinary.readouterr().err
        assert b"unexpected" not in message and (status == 0) == (b"imgpipe:" not in message)
