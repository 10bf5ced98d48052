"""A hyperstack streams as a plain stack does: a strip has a few frames of one volume."""

import numpy as np
import pytest
from scipy import ndimage

from imgpipe.storage.flat import FlatFile
from tests import oracle

# Its axes are T, C, Z, Y and X.
STACK = oracle.pixels((2, 2, 96, 12, 70), "uint8")
STRIP_BYTES = 30_000


def each_volume(work):
    return lambda stack: np.array([[work(volume) for volume in moment] for moment in stack])


WORK = {
    "median --window 3x3x3": each_volume(lambda volume: ndimage.median_filter(volume, 3, mode="nearest")),
    "dilate --window 1x1x3 | erode --window 1x1x3": each_volume(
        lambda volume: ndimage.grey_closing(volume, (3, 1, 1), mode="nearest")
    ),
    "max --with (erode --window 3x1x3 | flip)": each_volume(
        lambda volume: np.maximum(volume, ndimage.grey_erosion(volume, (3, 1, 3), mode="nearest")[..., ::-1])
    ),
    "threshold --level 230 | label --connectivity 6": each_volume(lambda volume: ndimage.label(volume > 230)[0]),
    "warp --matrix 1,0,0,0,0,1,0,0,0,0,1,2 --method nearest": each_volume(
        lambda volume: ndimage.shift(volume, (2, 0, 0), order=0)
    ),
    "mix --matrix 1,-1 | clamp": lambda stack: (stack[:, :1].astype(int) - stack[:, 1:]).clip(0),
}


def in_order(stack, order):
    """An order without T or C takes the first of those."""
    kept = [axis for axis in "tczyx" if axis in order]
    values = stack[tuple(slice(None) if axis in order else 0 for axis in "tczyx")]
    return np.ascontiguousarray(values.transpose([kept.index(axis) for axis in order]))


@pytest.fixture
def planes_read(monkeypatch):
    """For each box that is read from the input, how many planes it reaches into."""
    counts, read = [], FlatFile.read

    def counting(self, box, *more):
        values = read(self, box, *more)
        if self.file.name == "in.npy":
            counts.append(np.prod(values.shape[:3]))
        return values

    monkeypatch.setattr(FlatFile, "read", counting)
    return counts


@pytest.mark.parametrize("order", ["tczyx", "tzcyx", "zcyx", "czyx"])
@pytest.mark.parametrize("chain", WORK)
@pytest.mark.sweep(6)
def test_a_strip_reads_part_of_a_volume(device, command, shrink_strips, planes_read, chain, order):
    np.save("in.npy", in_order(STACK, order))
    shrink_strips(STRIP_BYTES)
    command(f'run "{chain}" in.npy --layout {order} -o out.npy')
    np.testing.assert_array_equal(np.load("out.npy"), in_order(WORK[chain](STACK), order))
    assert 0 < max(planes_read) < STACK.shape[2]


def test_volumes_reach_a_pipe_in_order(device, command, shrink_strips):
    chain = "median --window 3x3x3"
    np.save("in.npy", in_order(STACK, "tzcyx"))
    shrink_strips(STRIP_BYTES)
    written = command(f"{chain} in.npy --layout tzcyx --format raw -j 4").stdout
    assert written == in_order(WORK[chain](STACK), "tzcyx").tobytes()
