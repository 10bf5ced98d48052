"""Inputs that go through in strips, or frame by frame in a pipe."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import imgpipe
from imgpipe import cli
from tests import oracle


@pytest.mark.parametrize(
    "chain",
    [
        "sobel --border wrap",
        "blur --sigma 3 | normalize",
        "pad 3 3 400 1 --mode reflect",
        "cumsum",
        "sum --axis y",
        "sum",
        "pool --window 5x5 --stride 3",
    ],
)
@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 2, 330, 1100), "uint8"), ((1, 1, 700, 900), "float32"), ((1, 1, 1, 600_000), "float32")]
)
@pytest.mark.sweep(4)
def test_strips_never_change_a_result(device, shrink_strips, capfdbinary, chain, shape, dtype):
    chain = chain.replace("400 1", "0 0") if shape[2] == 1 else chain
    image = oracle.pixels(shape, dtype)
    image.tofile("in.bin")
    shrink_strips(1 << 30)
    whole = imgpipe.Pipeline(chain)(image, layout="nchw")
    shrink_strips(100_000)
    options = (
        f"in.bin --size {shape[3]}x{shape[2]} --dtype {dtype} "
        f"--channels {shape[1]} --frames {shape[0]} --layout chw -j 3 -q"
    )
    for target in ("-o out.npy", f"--format raw --out-dtype {whole.dtype}"):
        assert cli.run(["run", chain, *options.split(), *target.split()]) == 0
    assert np.load("out.npy").tobytes() == whole.tobytes()
    assert capfdbinary.readouterr().out == (whole.swapaxes(0, 1) if whole.ndim == 5 else whole).tobytes()


@pytest.mark.posix
def test_each_frame_comes_out_before_the_next_goes_in(shell, device):
    with subprocess.Popen(
        ["imgpipe", "add", "--with", "1", "--size", "4x2", "--frames", "all", "-q"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as process:
        for value in range(3):
            process.stdin.write(bytes([value] * 8))
            assert process.stdout.read(8) == bytes([value + 1] * 8)
        process.stdin.close()
    assert process.returncode == 0


def test_many_frames_through_pipes_keep_their_order(shell, device):
    frames = oracle.pixels((70_000, 6, 8), "uint8")
    done = shell("imgpipe sobel --size 8x6 --frames all -j 4", stdin=frames.tobytes())
    assert done.stdout == imgpipe.sobel(frames, layout="nhw", device="cpu", out_dtype="same").swapaxes(0, 1).tobytes()


@pytest.mark.linux
def test_both_pipes_are_widened(shell):
    Path("size.py").write_text("import fcntl, sys; sys.stdin.buffer.read(); print(fcntl.fcntl(0, fcntl.F_GETPIPE_SZ))")
    line = "printf abcd | { imgpipe abs --size 2x2 | python size.py; python size.py; }"
    assert shell(line).stdout.split() == [b"1048576"] * 2


def test_a_pipe_that_ends_inside_a_frame(shell):
    data = bytes(range(20))
    done = shell("imgpipe convert --size 4x2 --frames all", 1, data)
    assert done.stdout == data[:16] and "2 whole frames and 4" in done.message
    shell("imgpipe convert --size 4x2 --frames all -o out.npy", 1, data)
    assert np.load("out.npy").tobytes() == data[:16]
    shell("imgpipe convert --size 4x2 --frames 3 -o out.bin", 1, data)
    assert not Path("out.bin").exists()


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_between_two_ffmpeg_pipes(shell):
    source = "ffmpeg -v error -f lavfi -i testsrc=size=320x240:rate=25:duration=1 -f rawvideo -pix_fmt rgb24 -"
    sink = "ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s 324x244 -i - -c:v png out.mkv"
    shell(f"{source} | tee in.rgb | imgpipe pad 2 2 2 2 --size 320x240 --channels 3 --frames all | {sink}")
    frames = np.fromfile("in.rgb", "uint8").reshape(25, 240, 320, 3)
    decoded = shell("ffmpeg -v error -i out.mkv -f rawvideo -pix_fmt rgb24 -").stdout
    assert decoded == np.pad(frames, [(0, 0), (2, 2), (2, 2), (0, 0)], "edge").tobytes()


def test_more_than_2_to_the_32_pixels_in_a_file(shell):
    with open("in.bin", "wb") as file:
        file.seek(65_600 * 65_599 - 2)
        file.write(b"\5\7")
    assert shell("imgpipe run 'crop 65597 0 65599 0 | conv --kernel 1,10,0' in.bin --size 65599x65600").stdout == bytes(
        [50, 75]
    )
    os.unlink("in.bin")
