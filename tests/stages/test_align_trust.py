"""A frame that seems to match, but in a wrong place or by too simple a move, is aligned rightly or not at all."""

import numpy as np
import pytest
from scipy import ndimage

import imgpipe


def texture(blur, seed=0):
    scene = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(400, 400)), blur)
    return scene / scene.std()


def views(scene, places, side=256, noise=0.1):
    """Gives the parts of a scene that start at each x and y."""
    frames = np.array([scene[y : y + side, x : x + side] for x, y in places])
    return (frames + noise * np.random.default_rng(1).normal(size=frames.shape)).astype("float32")


def moves(command, frames, options):
    """Gives how far the middle of each frame is moved along x and y."""
    np.save("in.npy", frames)
    command(f"align {options} in.npy --layout tyx --shifts moves.csv -o out.npy")
    numbers = np.loadtxt("moves.csv", delimiter=",", skiprows=1)[:, 1:-1]
    middle = (frames.shape[-1] - 1) / 2
    return numbers if numbers.shape[1] == 2 else numbers.reshape(-1, 2, 3) @ [middle, middle, 1] - middle


@pytest.mark.parametrize(
    ("blur", "side", "degrees"), [(3, 256, 0.3), (3, 128, 0.5), (3, 256, 1), (8, 256, 1), (8, 256, 2), (3, 96, 2)]
)
def test_a_slight_turn_of_a_smooth_scene_is_no_shift(device, blur, side, degrees):
    scene, corner = texture(blur), (400 - side) // 2
    pair = (scene, ndimage.rotate(scene, degrees, reshape=False))
    frames = np.concatenate([views(each, [(corner, corner)], side, noise=0) for each in pair])
    with pytest.raises(ValueError, match="frame 1 has turned"):
        imgpipe.align(frames, layout="tyx", device=device)


GRID = ndimage.gaussian_filter((np.indices((400, 400)) % 16 < 3).any(0).astype(float), 1) * 3


@pytest.mark.parametrize("model", ["shift", "rigid", "affine"])
def test_a_pattern_that_repeats_needs_a_limit_or_something_that_does_not(command, device, model):
    places = [(20, 20), (23, 18)]
    with pytest.raises(ValueError, match="frame 1 matches in several places"):
        imgpipe.align(views(GRID, places), model=model, layout="tyx", device=device)
    np.testing.assert_allclose(
        moves(command, views(GRID, places), f"--model {model} --max-shift 6")[1], (3, -2), atol=0.1
    )
    marked = views(GRID + 0.4 * texture(2), places)
    np.testing.assert_allclose(moves(command, marked, f"--model {model}")[1], (3, -2), atol=0.1)


@pytest.mark.parametrize("model", ["shift", "rigid"])
@pytest.mark.parametrize("blur", [1, 3])
@pytest.mark.sweep(2)
def test_the_mean_of_a_steady_drift_is_no_smear(command, device, model, blur):
    places = np.arange(6)[:, None] * [4, 3]
    found = moves(command, views(texture(blur), places, side=128), f"--model {model} --reference mean")
    np.testing.assert_allclose(found, places - places.mean(0), atol=0.1)


@pytest.mark.parametrize("memory", ["", "--memory 12M"])
@pytest.mark.sweep(1)
def test_a_stray_frame_takes_no_part_in_the_mean(command, device, memory):
    places = np.arange(7)[:, None] * [4, 3]
    frames = views(texture(2), places)
    frames[3] = views(texture(2, seed=5), [(0, 0)])[0]
    expected = places - places.mean(0)
    expected[3] = np.nan
    np.testing.assert_allclose(moves(command, frames, f"--reference mean --lost drop {memory}"), expected, atol=0.1)


def test_the_mean_of_a_turning_series_keeps_its_size(command, device):
    turned = [ndimage.rotate(texture(2), 8 * at, reshape=False, order=1) for at in range(3)]
    moves(command, np.concatenate([views(each, [(72, 72)]) for each in turned]), "--model rigid --reference mean")
    sines = np.loadtxt("moves.csv", delimiter=",", skiprows=1)[:, 4]
    np.testing.assert_allclose(np.degrees(np.arcsin(sines)), (-8, 0, 8), atol=0.05)


def test_it_takes_two_beads_to_tell_a_turn(command, device):
    def beads(*places):
        scene = np.zeros((400, 400))
        scene[tuple(zip(*places, strict=True))] = 500
        return views(ndimage.gaussian_filter(scene, 2), [(20, 20), (23, 18)], noise=0.02)

    with pytest.raises(ValueError, match="too few features"):
        imgpipe.align(beads((110, 170)), model="rigid", layout="tyx", device=device)
    np.testing.assert_allclose(moves(command, beads((110, 170), (200, 90)), "--model rigid")[1], (3, -2), atol=0.1)


def test_cells_that_each_go_their_own_way_are_no_turn(command):
    random, grid = np.random.default_rng(0), np.arange(512)
    places, drift = random.uniform(0, 512, (30, 2)), np.arange(6)[:, None] * [1.5, -1]
    frames = []
    for shift in drift:
        moved = places + shift + random.normal(0, 0.7, places.shape)
        across, down = (np.exp(-((grid - moved[:, [axis]]) ** 2) / 32) for axis in (0, 1))
        frames.append(random.poisson(100 + 800 * down.T @ across))
    np.testing.assert_allclose(moves(command, np.array(frames, "float32"), ""), -drift, atol=0.6)
