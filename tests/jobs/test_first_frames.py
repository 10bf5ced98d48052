"""What a live pipe's frames need of its first ones is computed once, and frames still go out as they come."""

import subprocess

import numpy as np
import pytest

import imgpipe

RAW = "--size 48x40 --dtype uint16 --frames all -q"


def frames():
    """The first has the least noise."""
    sigmas = np.reshape([20, 25, 30, 80, 90, 100], (-1, 1, 1))
    return (1000 + sigmas * np.random.default_rng(2).normal(size=(6, 40, 48))).astype("uint16")


@pytest.mark.posix
def test_nlmeans_gives_each_frame_at_once_with_the_strength_of_the_first(shell, device):
    first, *later = frames()
    arguments = ["imgpipe", "nlmeans", *RAW.split()]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def filtered(frame):
            process.stdin.write(frame.tobytes())
            process.stdin.flush()
            return np.frombuffer(process.stdout.read(frame.nbytes), "uint16").reshape(frame.shape)

        np.testing.assert_array_equal(filtered(first), imgpipe.nlmeans(first))
        left = [filtered(frame).std() for frame in later]
        np.testing.assert_array_equal(filtered(first), imgpipe.nlmeans(first))
        process.stdin.close()
    assert process.returncode == 0 and left[0] < 12 and left[-1] > 90


@pytest.mark.parametrize("count", [2, 3, 6])
@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    "chain",
    [
        "div --with '(select --frame 0)' | mul --with 500",
        "blur --sigma-z 0.5 | add --with '(select --frame 0)'",
        "sub --with '(select --frame 1)'",
        "add --with '(blur --sigma-z 1 | select --frame 0)'",
        "add --with '(select --frame -1)'",
        "add --with '(select --frame 0,-1 | project --op max)'",
    ],
)
def test_a_pipe_gives_what_a_file_does(shell, device, chain, count):
    values = frames()[:count]
    values.tofile("in.bin")
    piped = shell(f'imgpipe run "{chain}" {RAW}', stdin=values.tobytes()).stdout
    assert piped == shell(f'imgpipe run "{chain}" in.bin {RAW} -o -').stdout and len(piped) == values.nbytes


def test_a_pipe_of_one_frame(shell, device):
    first = frames()[0]
    assert shell(f"imgpipe nlmeans {RAW}", stdin=first.tobytes()).stdout == imgpipe.nlmeans(first).tobytes()
