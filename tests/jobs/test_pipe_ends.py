"""What lies beyond the last frame of a pipe, whose length is not known beforehand."""

import numpy as np
import pytest

from tests.cutting.ways import as_stdin


@pytest.mark.parametrize("rest", ["", "| select --frame :10"])
@pytest.mark.parametrize("stride", [2, 4, 7])
@pytest.mark.parametrize(("border", "mode"), [("wrap", "wrap"), ("reflect", "reflect"), ("replicate", "edge")])
@pytest.mark.sweep(6)
def test_the_last_bin_of_frames_takes_its_border(device, command, shrink_strips, border, mode, stride, rest):
    frames = np.random.default_rng(0).integers(0, 100, (4 * stride + 1, 3, 4), "uint8")
    chain = f"pool --op sum --window 1x1x2 --stride 1,1,{stride} --border {border} {rest}"
    shrink_strips(frames[0].nbytes)
    with as_stdin(frames.tobytes()):
        found = command(f"run '{chain}' - --size 4x3 --frames all --out-dtype uint8").stdout
    padded = np.pad(frames, [(0, 1), (0, 0), (0, 0)], mode)
    assert found == (padded[:-1:stride] + padded[1::stride]).tobytes()


def test_frames_that_have_passed_are_never_replaced_by_others(device, command, shrink_strips):
    shrink_strips(12)
    chain = "pool --window 1x1x2 --stride 1,1,2 --border wrap | select --frame 9,5"
    with as_stdin(bytes(19 * 12)):
        assert "frames that have passed" in command(f"run '{chain}' - --size 4x3 --frames all", 1).message
