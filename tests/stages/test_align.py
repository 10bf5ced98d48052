"""Known shifts are found again, on frames that mislead a plain phase correlation."""

import numpy as np
import pytest
from scipy import ndimage

import imgpipe

SHIFTS = np.array([(0, 0), (3.3, -1.75), (-0.4, 0.25), (-17.6, 11.1), (0.9, 24.5)])


def drifting(blur, noise=0, fixed=0, contrast=1000, slope=0, side=256, seed=0):
    """Views of a larger scene, whose content moves right and down by `SHIFTS`."""
    random = np.random.default_rng(seed)
    scene = ndimage.gaussian_filter(random.normal(size=(side + 128,) * 2), blur, mode="wrap")
    spectrum = np.fft.fft2(scene * contrast / scene.std())
    moved = [np.fft.ifft2(ndimage.fourier_shift(spectrum, shift[::-1])).real for shift in SHIFTS]
    frames = np.array(moved)[:, 64:-64, 64:-64] + 20000 + slope * np.arange(side)
    pattern = random.normal(size=(side, side)) + random.normal(size=side) / 2
    return (frames + fixed * pattern + noise * random.normal(size=frames.shape)).round().astype("uint16")


def applied(command, frames, options="", layout="tyx"):
    np.save("in.npy", frames)
    done = command(f"align {options} in.npy --layout {layout} --shifts shifts.csv -o out.npy")
    return np.genfromtxt("shifts.csv", delimiter=",", names=True), done.notes


KINDS = {
    "sharp": {"blur": 1},
    "smooth": {"blur": 8},
    "noisy": {"blur": 2, "noise": 700},
    "faint": {"blur": 2, "contrast": 3, "noise": 1},
    "fixed noise": {"blur": 3, "fixed": 300, "noise": 50},
    "uneven light": {"blur": 2, "contrast": 200, "slope": 40},
    "large": {"blur": 3, "noise": 200, "side": 600},
}


@pytest.mark.parametrize("kind", KINDS)
def test_shifts_are_right_to_a_tenth_of_a_pixel(command, device, kind):
    table, notes = applied(command, drifting(**KINDS[kind]))
    np.testing.assert_allclose(np.c_[table["dx"], table["dy"]], -SHIFTS, atol=0.1)
    assert not notes and (table["score"] > 0.2).all() and list(table["frame"]) == [0, 1, 2, 3, 4]


def test_other_channels_follow(command, device):
    frames = drifting(3)
    applied(command, np.stack([drifting(3, seed=1)[::-1], frames, 65535 - frames], 1), "--channel 1", "tcyx")
    aligned = np.load("out.npy")[:, 1:, 30:-30, 30:-30].astype(int)
    assert np.abs(aligned - aligned[0]).max() < 60


@pytest.mark.parametrize("other", ["unrelated", "flat", "too far"])
def test_a_frame_with_no_peak_fails_unless_it_is_to_be_kept(command, device, other):
    frames = drifting(2)[[0, 3]]
    frames[1] = {"unrelated": drifting(2, seed=5)[0], "flat": 7, "too far": frames[1]}[other]
    with pytest.raises(ValueError, match="--lost keep"):
        imgpipe.align(frames, max_shift=10, layout="tyx")
    table, notes = applied(command, frames, "--max-shift 10 --lost keep")
    assert not notes and table[1].tolist() == (1, 0, 0, 0)
    np.testing.assert_array_equal(np.load("out.npy")[1], frames[1])


def test_the_reference_may_be_a_file(command):
    frames = drifting(2)
    np.save("model.npy", frames[1])
    table, _ = applied(command, frames, "--reference model.npy")
    np.testing.assert_allclose(np.c_[table["dx"], table["dy"]], SHIFTS[1] - SHIFTS, atol=0.1)
