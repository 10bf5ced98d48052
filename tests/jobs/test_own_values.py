"""Values that a stage brings along, such as coordinates, keep their places wherever a job is cut."""

import numpy as np
import pytest
from scipy import ndimage

import imgpipe


def test_each_volume_has_its_own_time(device, shrink_strips):
    shrink_strips(2000)
    found = imgpipe.expr(np.zeros((3, 16, 20, 24), "uint8"), "blur(v, sigma_z=1) + t", layout="tzyx")
    np.testing.assert_array_equal(found, np.broadcast_to(np.arange(3).reshape(3, 1, 1, 1), found.shape))


def test_each_frame_has_its_own_depth_after_an_array_function(device, shrink_strips):
    shrink_strips(2000)
    found = imgpipe.Pipeline("distance | expr 'v + z'")(np.zeros((3, 40, 50), "uint8"), layout="nhw")
    np.testing.assert_array_equal(found, np.broadcast_to(np.arange(3).reshape(3, 1, 1), found.shape))


def test_branches_that_differ_only_in_such_values_keep_their_own_results(device, command):
    dark = np.random.default_rng(0).integers(0, 100, (20, 30), "uint8")
    np.save("dark.npy", dark)
    np.save("in.npy", np.zeros_like(dark))
    matrices = "1,0,2.5;0,1,0", "1,0,0;0,1,2.5"
    right, down = (f"(dark.npy | warp --method linear --matrix '{matrix}')" for matrix in matrices)
    command(f'run "add --with {right} | sub --with {down}" in.npy --out-dtype float32 -o out.npy')
    first, second = (
        ndimage.shift(dark.astype(float), shift, order=1, mode="grid-constant") for shift in ((0, 2.5), (2.5, 0))
    )
    np.testing.assert_allclose(np.load("out.npy")[3:, 3:], (first - second)[3:, 3:], atol=1e-3)


@pytest.mark.posix
def test_a_pipe_reads_the_right_part_of_an_operand(device, shell):
    stack = np.random.default_rng(0).integers(0, 100, (5, 7, 6, 1), "uint8")
    np.save("stack.npy", stack)
    chain = "add --with (stack.npy | transpose --axes yz | select --frame 2)"
    done = shell(f"imgpipe run '{chain}' - --size 6x5 --frames all", stdin=bytes(3 * 5 * 6))
    assert done.stdout == 3 * stack[:, 2].tobytes()
