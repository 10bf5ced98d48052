"""Stages across frames: on arrays, hyperstacks, folders and pipes."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import imgpipe
from tests import oracle


@pytest.mark.parametrize("op", ["mean", "sum", "min", "max", "median"])
@pytest.mark.parametrize(
    ("dtype", "count", "layout"),
    [("uint8", 7, "nhwc"), ("uint16", 300, "nchw"), ("int32", 2, "nchw"), ("float32", 12, "nhwc")],
)
@pytest.mark.sweep(8)
def test_project(at_any_size, op, dtype, count, layout):
    frames = oracle.pixels((count, 2, 11, 70), dtype, wild=True)
    with np.errstate(invalid="ignore"):
        expected = oracle.in_layout(getattr(np, op)(frames.astype(float), 0, keepdims=True), layout)
    result = at_any_size(f"project --op {op}", oracle.in_layout(frames, layout), layout=layout)
    types = {"sum": {"f": "float64"}.get(frames.dtype.kind, "int64"), "mean": np.promote_types(dtype, "float32")}
    assert result.dtype == (types.get(op, dtype) if count > 1 or op == "sum" else dtype)
    oracle.assert_within(result, expected, 1e-4 * (result.dtype.kind == "f" and op not in ("min", "max")))


@pytest.mark.parametrize(
    ("dtype", "count"), [("uint8", 9), ("int16", 57), ("uint16", 64), ("uint16", 65), ("uint32", 31), ("float32", 60)]
)
def test_a_median_of_frames_that_hold_the_ends_of_their_type(device, dtype, count):
    frames = oracle.pixels((count, 9, 50), dtype)
    ends = (np.finfo if dtype == "float32" else np.iinfo)(dtype)
    frames[: count // 2 + 1, :3], frames[count // 3 :, 3:5] = ends.max, ends.min
    found = imgpipe.project(frames, op="median", layout="nhw", out_dtype="float64")
    np.testing.assert_allclose(found.squeeze(), np.median(frames.astype(float), 0), rtol=1e-7)


@pytest.mark.parametrize("border", oracle.BORDERS)
def test_filters_across_frames(at_any_size, border):
    frames = oracle.pixels((17, 3, 12, 40), "uint16")
    result = at_any_size(
        f"conv1d --axis z --kernel 1,-2,5 --kernel 1,1,1 --stride 2 --border {border}",
        frames,
        layout="nchw",
        out_dtype="int32",
    )
    expected = [
        np.moveaxis(oracle.correlate(np.moveaxis(frames, 0, 3), taps, border, stride=(2, 1)), 3, 0)
        for taps in ([1, -2, 5], [1, 1, 1])
    ]
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("sigma", [0, 1])
def test_a_blur_in_three_dimensions(at_any_size, sigma):
    frames = oracle.pixels((30, 20, 70), "uint16")
    expected = ndimage.gaussian_filter(frames.astype(float), (2, sigma, sigma), mode="nearest", truncate=3)
    oracle.assert_within(at_any_size(f"blur --sigma {sigma} --sigma-z 2", frames, layout="nhw"), expected, 0.7)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
@pytest.mark.parametrize(
    ("chain", "function"),
    [
        ("select --channel 1 | project --op max", lambda a: a[:, :, 1].max(1)),
        ("project --op median --along t", lambda a: np.median(a, 0)),
        ("project --op min | project --op max --along t", lambda a: a.min(1).max(0)),
        ("select --frame 3,0 | select --frame -1 --along t", lambda a: a[-1, [3, 0]]),
        ("conv1d --axis z --kernel 1,0,0 --border wrap", lambda a: np.roll(a, 1, 1)),
    ],
)
@pytest.mark.sweep(5)
def test_a_hyperstack_keeps_its_other_axes_apart(device, command, shrink_strips, kind, chain, function):
    stack = oracle.pixels((3, 4, 2, 20, 30), "uint16")
    tifffile.imwrite("in.tif", stack, metadata={"axes": "TZCYX"}, photometric="minisblack", **{kind: True})
    for size in (1 << 20, 3000):
        shrink_strips(size)
        command(f"run '{chain}' in.tif -o out.npy")
        np.testing.assert_array_equal(np.load("out.npy").ravel(), function(stack).ravel())


@pytest.mark.parametrize("ext", ["png", "npy"])
def test_files_stack_in_natural_order(command, ext):
    os.mkdir("slices")
    frames = oracle.pixels((12, 5, 6), "uint8")
    for number, frame in enumerate(frames):
        path = f"slices/z{number}.{ext}"
        np.save(path, frame) if ext == "npy" else Image.fromarray(frame).save(path)
    job = "convert slices --stack -o out.npy --resume"
    assert not command(job).notes and "1 up to date" in command(job).message
    np.testing.assert_array_equal(np.load("out.npy"), frames)
    os.utime(path)
    assert "up to date" not in command(job).message
    assert "is also an input" in command(f"project slices --stack -o {path}", 1).message
    np.save("slices/z5b.npy", np.zeros((5, 7), "uint8"))
    assert (
        "z5b.npy: is 7x5, uint8, not 6x5, uint8; --stack needs" in command("project slices --stack -o o.npy", 1).message
    )


@pytest.mark.parametrize("count", [6, 7, 23])
@pytest.mark.parametrize(
    "chain",
    [
        "blur --sigma-z 1",
        "conv1d --axis z --kernel 1,2,3,4 --anchor 0 --border reflect --divisor 10",
        "conv1d --axis z --kernel 1,1 --stride 3 --border wrap --divisor 2",
        "select --frame ::2 | sub --with (conv1d --axis z --kernel 1,0,0)",
        "select --frame 0,:-5 | conv1d --axis z --kernel 0,0,1 --border symmetric",
        "select --frame 0,-1",
        "sub --with (project --op median)",
    ],
)
@pytest.mark.sweep(7)
@pytest.mark.posix
def test_a_pipe_gives_what_a_file_gives(command, shrink_strips, chain, count):
    frames = oracle.pixels((count, 4, 6), "uint8")
    frames.tofile("in.bin")
    expected = command(f"run '{chain}' in.bin --size 6x4 --frames all").stdout
    shrink_strips(50)
    for stated in ("all", count):
        reading, writing = os.pipe()
        os.write(writing, frames.tobytes())
        os.close(writing)
        assert command(f"run '{chain}' /dev/fd/{reading} --size 6x4 --frames {stated}").stdout == expected
        os.close(reading)


@pytest.mark.parametrize(
    ("chain", "sent", "given"),
    [
        ("conv1d --axis z --kernel 1,0,0,0,0", 5, 3),
        ("select --frame 1:3", 3, 2),
        ("nlmeans --search 3x3x3", 4, 3),
        ("median --window 1x1x5", 7, 5),
        ("rotate 7 --keep-size", 2, 2),
        ("deconvolve --sigma 1", 2, 2),
    ],
)
def test_a_pipe_gives_frames_as_soon_as_it_can(shell, chain, sent, given):
    arguments = [sys.executable, "-m", "imgpipe", "run", chain, "--size", "4x2", "--frames", "all"]
    with (
        ThreadPoolExecutor(1) as reader,
        subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
    ):
        process.stdin.write(bytes(range(8 * sent)))
        process.stdin.flush()
        try:
            received = reader.submit(process.stdout.read, 8 * given).result(60)
        finally:
            process.communicate()
    expected = imgpipe.Pipeline(chain)(
        np.arange(8 * sent, dtype="uint8").reshape(-1, 2, 4), layout="nhw", out_dtype="same"
    )
    assert received == expected[:given].tobytes() and process.returncode == 0


def test_alpha_is_a_channel_only_when_named(command):
    pixels = oracle.pixels((4, 5, 4), "uint8")
    Image.fromarray(pixels).save("in.png")
    for channels, kept, mode in (
        ("2,1,0", [2, 1, 0, 3], "RGBA"),
        ("1", [1, 3], "LA"),
        ("3", 3, "L"),
        ("0,-1", [0, 3], "LA"),
    ):
        command(f"select --channel {channels} in.png -o out.png")
        assert Image.open("out.png").mode == mode
        np.testing.assert_array_equal(Image.open("out.png"), pixels[..., kept])


@pytest.mark.parametrize("order", [[0, 2, 1, 3, 5, 4, 6], [2, 3, 4, 5, 6], [0, 1, 2, 3]])
def test_chosen_frames_keep_their_order_in_strips(at_any_size, order):
    """Later strips reuse the first one's graph only if all frames are treated alike."""
    stack = oracle.pixels((7, 30, 40), "uint8")
    found = at_any_size(f"select --frame {','.join(map(str, order))} | invert", stack, layout="nhw")
    np.testing.assert_array_equal(found, 255 - stack[order])


def test_one_frame_of_an_operand_serves_every_strip(at_any_size):
    stack = oracle.pixels((7, 30, 40), "uint8")
    np.save("darks.npy", stack[::-1, ..., None])
    found = at_any_size("max --with (darks.npy | select --frame 2)", stack, layout="nhw")
    np.testing.assert_array_equal(found, np.maximum(stack, stack[4]))
