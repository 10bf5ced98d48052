"""Known turns, affine maps and drifts along Z are found again, and a move that cannot be trusted is not applied."""

import functools

import numpy as np
import pytest
import tifffile
from scipy import fft, ndimage

import imgpipe
from imgpipe.backends.cpu.arrays import HostArrays
from imgpipe.graph.moves import Join
from imgpipe.graph.nodes import ordered
from imgpipe.graph.warps import Warp
from imgpipe.graph.windows import Correlate

HEIGHT, WIDTH = 224, 288
CORNERS = np.array([[0, WIDTH - 1, 0, WIDTH - 1], [0, 0, HEIGHT - 1, HEIGHT - 1], [1, 1, 1, 1]])
NAMES = ["m00", "m01", "m02", "m10", "m11", "m12"]


def move(degrees, right=0, down=0, stretch=((1, 0), (0, 1))):
    """Gives the matrix that takes a place in the first frame to where its content lies in another."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear, middle = np.array([[cosine, -sine], [sine, cosine]]) @ stretch, CORNERS[:2, 3] / 2
    return np.r_[np.c_[linear, middle - linear @ middle + (right, down)], [[0, 0, 1]]]


MOVES = {
    "rigid": [move(0), move(2, 3.3, -1.6), move(-30, -25, 12), move(17, 40, 31)],
    "affine": [move(0), move(-1, 2, 5, [[1.02, 0.01], [0, 0.99]]), move(29, 9, -20, [[0.92, 0.05], [0.02, 1.06]])],
}


@functools.cache
def scene(blur=2, seed=0):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(512, 512)), blur)
    return values * 1000 / values.std() + 20000


def views(moves, scenes=None, blur=2):
    frames = []
    for own, matrix in zip(scenes or [scene(blur)] * len(moves), moves, strict=True):
        back = np.linalg.inv(matrix)
        frames.append(ndimage.affine_transform(own, back[1::-1, 1::-1], back[1::-1, 2] + (144, 112), (HEIGHT, WIDTH)))
    return np.array(frames, "float32")


def spoiled(kind, moves):
    frames, random = views(moves, blur=6 if kind == "smooth" else 2), np.random.default_rng(1)
    if kind == "bleaching":
        frames *= (np.linspace(0.5, 0.8, WIDTH) ** np.arange(len(moves))[:, None, None]).astype("float32")
    if kind == "uneven light":
        frames += 100 * np.arange(WIDTH)
    frames += random.normal(0, 400 if kind == "noisy" else 20, frames.shape)
    if kind == "covered":
        frames[1:, :60] = 0
    if kind == "partly missing":
        frames[0, 100:160, 150:] = frames[1:, :, :70] = frames[random.random(frames.shape) < 0.02] = np.nan
        return frames
    return frames.round().astype("uint16")


def table_of(command, frames, options, layout="tyx"):
    np.save("in.npy", frames)
    command(f"align {options} in.npy --layout {layout} --shifts moves.csv -o out.npy")
    return np.genfromtxt("moves.csv", delimiter=",", names=True)


def missed(table, moves):
    """Gives how far from its own place each frame's matrix puts the worst corner."""
    matrices = np.array(table[NAMES].tolist()).reshape(-1, 2, 3)
    return np.linalg.norm(matrices @ np.array(moves) @ CORNERS - CORNERS[:2], axis=1).max(1)


@pytest.mark.parametrize("kind", ["smooth", "noisy", "bleaching", "uneven light", "covered", "partly missing"])
@pytest.mark.parametrize("model", MOVES)
@pytest.mark.sweep(6)
def test_matrices_are_right_to_a_tenth_of_a_pixel_at_the_corners(command, device, model, kind):
    table = table_of(command, spoiled(kind, MOVES[model]), f"--model {model}")
    assert table.dtype.names == ("frame", *NAMES, "score")
    assert missed(table, MOVES[model]).max() < 0.1


def test_a_rigid_matrix_keeps_lengths_and_is_one_that_warp_takes(command, device):
    frames = views(MOVES["rigid"])
    matrix = np.reshape(table_of(command, frames, "--model rigid --value 0")[NAMES][2].tolist(), (2, 3))
    np.testing.assert_allclose(matrix[:, :2] @ matrix[:, :2].T, np.eye(2), atol=1e-7)
    np.testing.assert_allclose(np.load("out.npy")[2], imgpipe.warp(frames[2], matrix), atol=1)


@pytest.mark.parametrize("layout", ["tcyx", "ctyx", "tyxc"])
@pytest.mark.sweep(2)
def test_other_channels_turn_along_and_what_is_left_empty_is_missing(command, device, layout):
    moves = MOVES["rigid"]
    series = np.stack([views(moves, [scene(3, seed)] * len(moves)) for seed in (1, 2)], 1)
    table_of(command, np.einsum(f"tcyx->{layout}", series), "--model rigid --channel 1", layout)
    aligned = np.einsum(f"{layout}->tcyx", np.load("out.npy"))
    assert np.nanpercentile(np.abs(aligned - series[0]), 99) < 20
    x, y, _ = np.tensordot(moves[2], [*np.mgrid[:HEIGHT, :WIDTH][::-1], np.ones((HEIGHT, WIDTH))], 1)
    is_outside = (x < -0.5) | (x >= WIDTH - 0.5) | (y < -0.5) | (y >= HEIGHT - 0.5)
    assert (np.isnan(aligned[2]) != is_outside).mean() < 1e-3 < is_outside.mean()


@pytest.mark.parametrize(
    ("model", "other", "advice"),
    [
        ("shift", move(5), "--model rigid"),
        ("shift", move(2, 10, 3), "--model rigid"),
        ("rigid", move(3, stretch=np.eye(2) * 1.03), "--model affine"),
        ("rigid", move(120), "no clear match"),
        ("rigid --max-shift 10", move(3, 30), "no clear match"),
    ],
)
def test_a_move_that_the_model_cannot_give_fails_the_input(command, device, model, other, advice):
    np.save("in.npy", views([move(0), move(0, 1), other], blur=3))
    message = command(f"align --model {model} in.npy --layout tyx -o out.npy", 1).message
    assert advice in message and "frame 2 " in message


@pytest.mark.parametrize("model", MOVES)
@pytest.mark.parametrize("other", ["unrelated", "smooth", "flat", "missing"])
@pytest.mark.sweep(4)
def test_a_frame_with_nothing_in_common_is_kept_where_it_is(command, device, model, other):
    frames = views([move(0), move(0), move(4)], [scene(), scene(12 if other == "smooth" else 2, 7), scene()])
    frames[1] = {"flat": 7, "missing": np.nan}.get(other, frames[1])
    table = table_of(command, frames, f"--model {model} --lost keep")
    assert table[1].tolist() == (1, 1, 0, 0, 0, 1, 0, 0) and missed(table[2:], [move(4)]) < 0.1
    np.testing.assert_array_equal(np.load("out.npy")[1], frames[1])


def changing(moves):
    """Gives frames of a scene of which nothing is left after a few steps."""
    parts = [scene(2, seed) - 20000 for seed in range(len(moves) + 3)]
    return views(moves, [sum(parts[at : at + 4]) for at in range(len(moves))])


@pytest.mark.parametrize("memory", ["", "--memory 12M"])
@pytest.mark.parametrize("model", ["shift", "rigid"])
@pytest.mark.sweep(2)
def test_steps_from_the_previous_frame_add_up(command, device, model, memory):
    moves = [move(7 * at * (model == "rigid"), 4.3 * at, -2.1 * at) for at in range(7)]
    table = table_of(command, changing(moves), f"--model {model} --reference previous {memory}")
    if model == "shift":
        np.testing.assert_allclose(np.c_[table["dx"], table["dy"]], -np.array(moves)[:, :2, 2], atol=0.15)
    else:
        assert missed(table, moves).max() < 0.4
    assert "no clear match" in command(f"align --model {model} in.npy --layout tyx -o first.npy", 1).message


def test_the_frame_after_lost_ones_steps_from_the_last_that_was_found(command, device):
    frames = views([move(0, 3 * at, at) for at in range(6)])
    frames[2:4] = views([move(0)], [scene(2, 9)])
    table = table_of(command, frames, "--reference previous --lost keep")
    np.testing.assert_allclose(table["dx"], [0, -3, 0, 0, -12, -15], atol=0.05)
    assert (table["score"] > 0).tolist() == [True, True, False, False, True, True]


def test_series_side_by_side_each_follow_their_own_frames(command):
    rights = np.array([[0, 0], [2, -3], [5, -4]])
    series = np.stack([views([move(0, x) for x in rights[:, z]], [scene(2, z)] * 3) for z in (0, 1)], 1)
    table = table_of(command, series, "--reference previous --along z", "ztyx")
    np.testing.assert_allclose(table["dx"], -rights.ravel(), atol=0.05)


DRIFTS = np.array([(0, 0, 0), (1.4, -2.3, 3.6), (-2.75, 4.1, -0.5), (4.2, 0.3, 7)])


def drifting_volumes(side=96, noise=50, count=None):
    """Gives volumes whose content moves along z, y and x by `DRIFTS`, and fades."""
    random = np.random.default_rng(0)
    spectrum = ndimage.fourier_gaussian(fft.fftn(random.normal(size=(36, side + 16, side + 16))), 1.5)
    shifted = (fft.ifftn(ndimage.fourier_shift(spectrum, each)).real for each in DRIFTS[:count])
    volumes = np.array([each[8:-8, 8:-8, 8:-8] for each in shifted])
    fading = 0.8 ** np.arange(len(volumes))[:, None, None, None]
    return ((volumes * 1000 / volumes.std() + 9000) * fading + random.normal(0, noise, volumes.shape)).astype("uint16")


@pytest.mark.parametrize(
    ("layout", "options"),
    [("tzyx", ""), ("ztyx", ""), ("tzyx", "--reference previous"), ("ztyx", "--reference model.tif")],
)
@pytest.mark.sweep(3)
def test_a_shift_of_volumes_includes_z(command, device, layout, options):
    volumes = drifting_volumes()
    np.save("model.npy", volumes[0])
    command("convert model.npy --layout zyx -o model.tif")
    table = table_of(command, np.einsum(f"tzyx->{layout}", volumes), f"{options} --out-dtype float32", layout)
    assert table.dtype.names == ("t", "dx", "dy", "dz", "score")
    np.testing.assert_allclose(np.c_[table["dz"], table["dy"], table["dx"]], -DRIFTS, atol=0.03)
    last = np.einsum(f"{layout}->tzyx", np.load("out.npy"))[3]
    assert np.isnan(last[-4:]).all() and np.nanmean(np.abs(last / 0.8**3 - volumes[0])) < 120


def test_z_is_found_in_large_slices(command, device):
    table = table_of(command, drifting_volumes(384, noise=500, count=2), "", "tzyx")
    np.testing.assert_allclose(np.c_[table["dz"], table["dy"], table["dx"]], -DRIFTS[:2], atol=0.1)


def test_a_scene_that_is_the_same_in_every_slice_stays_at_its_depth(command):
    volumes = views([move(0), move(0, 3)])[:, None] + np.random.default_rng(0).normal(0, 500, (2, 9, HEIGHT, WIDTH))
    assert table_of(command, volumes, "", "tzyx")["dz"].tolist() == [0, 0]


def test_all_slices_of_a_volume_turn_alike(command, device):
    moves = MOVES["rigid"][:3]
    volumes = np.stack([views(moves, [scene(3, seed)] * 3) for seed in range(3)], 1)
    table = table_of(command, volumes, "--model rigid", "tzyx")
    assert table["t"].tolist() == [0, 1, 2] and missed(table, moves).max() < 0.1
    assert np.nanpercentile(np.abs(np.load("out.npy") - volumes[0]), 99) < 20


@pytest.mark.parametrize("options", ["", "--model rigid", "--reference previous"])
@pytest.mark.parametrize("layout", ["nhw", "tcyx", "ztyx"])
@pytest.mark.sweep(3)
def test_lost_frames_are_dropped_from_the_result_and_by_the_table(command, device, layout, options):
    frames = views([move(0, 3 * at, -at) for at in range(5)])
    frames[[1, 3]] = 0
    series = {"nhw": frames, "tcyx": np.stack([frames, frames / 2], 1), "ztyx": np.stack([frames] * 2)}[layout]
    table = table_of(command, series, f"{options} --lost drop", layout)
    aligned = np.moveaxis(np.load("out.npy"), int(layout == "ztyx"), 0)
    assert len(aligned) == 3 and np.nanpercentile(np.abs(aligned - aligned[0]), 99) < 20
    assert np.isnan(table[table.dtype.names[1]]).tolist() == [False, True, False, True, False]
    command(f"warp --table moves.csv in.npy --layout {layout} -o again.npy")
    np.testing.assert_array_equal(np.load("again.npy"), np.load("out.npy"))


def test_python_drops_the_frames_of_each_call(device):
    frames, pipeline = views([move(0, at) for at in range(3)]), imgpipe.Pipeline("align --lost drop")
    assert len(pipeline(frames, layout="tyx", device=device)) == 3
    frames[1] = 0
    assert len(pipeline(frames, layout="tyx", device=device)) == 2
    with pytest.raises(ValueError, match="none is left"):
        pipeline(frames * 0, layout="tyx", device=device)


@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif", "out.ome.zarr"])
@pytest.mark.parametrize(("dtype", "offset", "marker"), [("uint16", 0, 0), ("uint16", 20000, 65535), ("uint8", 0, 0)])
@pytest.mark.sweep(4)
def test_whole_numbers_keep_what_is_empty_out_of_a_later_projection(command, name, dtype, offset, marker):
    frames = np.maximum(views([move(0), move(0, 20, 9), move(0, -7, 12)]) - offset, 0) / (
        150 if dtype == "uint8" else 1
    )
    np.save("in.npy", frames.round().astype(dtype))
    command(f"align in.npy --layout tyx -o {name}")
    command(f"project {name} -o mean.npy")
    np.testing.assert_allclose(np.load("mean.npy").squeeze(), frames[0], atol=0.01 * frames.max() + 1)
    assert (np.load("mean.npy") == 0).any() == bool(offset)
    assert f"nodata: {marker}" in command(f"info {name}").stdout.decode()


@pytest.mark.parametrize("method", ["nearest", "cubic"])
@pytest.mark.parametrize(("rare", "marker"), [([0], "255"), ([255], "0"), ([0, 255], None)])
def test_no_value_of_the_input_marks_what_is_empty(command, method, rare, marker):
    """The rare values lie in one late frame, where a look at a few would miss them."""
    frames = np.clip(views([move(0)] * 5 + [move(0, 3, 2), move(0)]) / 300, 60, 190).astype("uint8")
    for at, value in enumerate(rare):
        frames[4, 40 + 10 * at : 43 + 10 * at, 50:53] = value
    np.save("in.npy", frames)
    notes = command(f"align in.npy --layout tyx --method {method} -o out.tif").notes
    command(f"align in.npy --layout tyx --method {method} -o plain.npy")
    with tifffile.TiffFile("out.tif") as result:
        assert result.pages[0].tags.valueof(42113) == marker
        np.testing.assert_array_equal(result.asarray()[:, 8:-8, 8:-8], np.load("plain.npy")[:, 8:-8, 8:-8])
    assert ["float32" in each for each in notes] == ([] if marker else [True])


def test_the_explanation_says_that_the_border_is_missing(command):
    np.save("in.npy", np.zeros((2, 32, 32), "uint8"))
    assert "border missing" in command("align in.npy --layout tyx -o out.npy --explain").stdout.decode()


@pytest.mark.parametrize("dtype", ["uint16", "int64", "float32", "float64"])
def test_pyramids_are_float32_and_join_only_nodes_of_one_type(monkeypatch, dtype):
    """A GPU writes the pieces of a join in their own types, while the CPU converts them."""
    roots, run = [], HostArrays.run
    monkeypatch.setattr(HostArrays, "run", lambda self, root, *rest: (roots.append(root), run(self, root, *rest)))
    imgpipe.align(views([move(0), move(3)]).astype(dtype), model="rigid", layout="tyx", device="cpu")
    nodes = [node for root in set(roots) for node in ordered(root)]
    assert {node.dtype.name for node in nodes if isinstance(node, Correlate | Warp)} == {"float32"}
    assert all(each.dtype == node.dtype for node in nodes if isinstance(node, Join) for each in node.inputs)


def test_one_spot_that_matches_is_no_shift():
    random, frames = np.random.default_rng(0), np.zeros((2, 1024, 1024), "float32")
    frames[0, 500, 500] = frames[1, 520, 470] = 1
    for frame in frames:
        frame[tuple(random.integers(0, 1024, (2, 30)))] = 1
    with pytest.raises(ValueError, match="no clear match"):
        imgpipe.align(ndimage.gaussian_filter(frames, (0, 2, 2)), layout="tyx")
