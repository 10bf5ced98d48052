"""reconstruct, fill, maxima, watershed and separate, against their definitions, SciPy and scikit-image."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from scipy import ndimage

import imgpipe
from imgpipe.backends.cpu import floods
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.stages.methods.flooding import stored, tiles
from tests.stages import flood_oracle as oracle

GRIDS = [
    ((37, 300), 8),
    ((41, 23), 4),
    ((9, 11, 14), 26),
    ((10, 7, 13), 6),
    ((1, 40), 8),
    ((30, 1), 8),
    ((2, 1, 9), 26),
]
TYPES = ["uint8", "int16", "uint16", "uint32", "float32", "float64"]
each_grid = pytest.mark.parametrize(("shape", "connectivity"), GRIDS)


def hills(shape, dtype="uint8", seed=0, count=9):
    """Terraces of so many heights, which span an integer type."""
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.2)
    steps = np.rint((smooth - smooth.min()) / np.ptp(smooth) * (count - 1)) / (count - 1)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if np.dtype(dtype).kind != "f" else (-2, 2)
    return (low + steps * (high - low)).astype(dtype)


def few_labels(shape, count=6, dtype="int32"):
    seeds = np.zeros(shape, dtype)
    seeds.flat[np.random.default_rng(1).choice(seeds.size, count, replace=False)] = np.arange(count) * 3 + 1
    return seeds


def options(shape, connectivity, device):
    return {"connectivity": connectivity, "layout": "zyx"[-len(shape) :], "device": device}


def check_all(image, connectivity, device):
    given, diagonal = options(image.shape, connectivity, device), connectivity in (8, 26)
    seeds, mask = few_labels(image.shape), hills(image.shape, seed=3) > 60
    seed = np.where(seeds > 0, np.nanmax(image), np.nanmin(image))
    assert_array_equal(imgpipe.reconstruct(image, seed=seed, **given), oracle.reconstructed(image, seed, diagonal))
    assert_array_equal(imgpipe.fill(image, **given), oracle.filled(image, diagonal))
    for height in (0, float(np.nanmax(image)) // 4 + 1):
        assert_array_equal(imgpipe.maxima(image, height=height, **given), 255 * oracle.maxima(image, height, diagonal))
    for within in (mask, None):
        expected = oracle.watershed(image, seeds, True if within is None else within, diagonal)
        assert_array_equal(imgpipe.watershed(image, seeds=seeds, mask=within, **given), expected)


@each_grid
def test_the_definitions_hold_on_each_grid(device, shape, connectivity):
    check_all(hills(shape), connectivity, device)


@pytest.mark.parametrize("dtype", TYPES[1:])
def test_the_definitions_hold_for_each_type(device, dtype):
    check_all(hills((33, 45), dtype, count=40), 8, device)


def test_nan_is_outside_every_path(device):
    image = hills((40, 50), "float32", count=20)
    image[np.random.default_rng(2).random(image.shape) < 0.1] = image[:, 20] = np.nan
    check_all(image, 8, device)


def test_pixels_that_a_file_marks_as_missing_are_outside_every_path(command):
    image = hills((30, 40), count=6) // 2 + 1
    image[:, 17] = image[9, 5] = 0
    with_nan, seeds = np.where(image, image, np.nan), few_labels(image.shape)
    tifffile.imwrite("in.tif", image, extratags=[(42113, "s", 0, "0")])  # GDAL's nodata
    np.save("seeds.npy", seeds)
    for step, expected in {
        "fill": oracle.filled(with_nan, True),
        "reconstruct --seed '(sub --with 30)'": oracle.reconstructed(with_nan, with_nan - 30, True),
        "maxima": 255 * oracle.maxima(with_nan, 0, True),
        "watershed --seeds seeds.npy": oracle.watershed(with_nan, seeds, True, True),
    }.items():
        command(f'run "{step}" in.tif -o out.tif --overwrite')
        assert_array_equal(tifffile.imread("out.tif")[image > 0], expected[image > 0], step)


@pytest.mark.parametrize(("shape", "connectivity"), GRIDS[:4])
def test_threads_do_not_change_a_flood(monkeypatch, shape, connectivity):
    monkeypatch.setattr(floods, "_VALUES_A_THREAD", 16)
    monkeypatch.setattr(floods, "_FEWEST_LAYERS", 1)
    run = floods._Job.run_in_bands
    monkeypatch.setattr(floods._Job, "run_in_bands", lambda job, _: run(job, 5))
    check_all(hills(shape), connectivity, "cpu")


@pytest.mark.parametrize(
    ("shape", "connectivity"), [((600, 500), 8), ((500, 600), 4), ((9, 200, 140), 26), ((300, 8, 100), 6)]
)
@pytest.mark.sweep(2)
def test_an_input_larger_than_memory_gives_the_same_bytes(monkeypatch, shape, connectivity):
    bands, visit = set(), stored._Bands._visit
    monkeypatch.setattr(stored, "_STRIP_BYTES_A_PIXEL", 16)
    monkeypatch.setattr(stored._Bands, "_visit", lambda *given, **more: bands.add(given[3]) or visit(*given, **more))
    image, given = hills(shape), options(shape, connectivity, "cpu")
    for work, pixels, own in (
        (imgpipe.fill, image, {}),
        (imgpipe.watershed, image, {"seeds": few_labels(shape), "mask": image > 60}),
        (imgpipe.separate, image > 110, {"min_area": 5}),
    ):
        bands.clear()
        assert_array_equal(work(pixels, memory="4M", **given, **own), work(pixels, **given, **own))
        assert len(bands) > 5


@pytest.mark.parametrize(
    ("shape", "connectivity"),
    [((600, 500), 8), ((2, 316, 505), 4), ((9, 200, 140), 26), ((300, 16, 61), 6)],
)
def test_a_flood_that_ends_in_tiles_gives_the_same_bytes(monkeypatch, shape, connectivity):
    tasks, flood = set(), tiles.flood
    monkeypatch.setattr(stored, "_MOST_VISITS", 0)
    monkeypatch.setattr(tiles, "flood", lambda *given: tasks.add(given[1]) or flood(*given))
    image, given = hills(shape, "int16"), options(shape, connectivity, "cpu") | {"seeds": few_labels(shape, 6, "u4")}
    expected = imgpipe.watershed(image, mask=image > -20_000, **given)
    assert_array_equal(imgpipe.watershed(image, mask=image > -20_000, memory="4M", **given), expected)
    assert len(tasks) == 3


def test_a_spiral_does_not_visit_the_bands_for_each_turn(monkeypatch):
    bands, visit = [], stored._Bands._visit
    monkeypatch.setattr(stored._Bands, "_visit", lambda *given, **more: bands.append(given[3]) or visit(*given, **more))
    path = oracle.spiral(801)
    assert_array_equal(imgpipe.reconstruct(path, seed=np.pad(path[:1, :1], (0, 800)), device="cpu", memory="4M"), path)
    assert 1 < len(set(bands)) < len(bands) < 10 * len(set(bands))


@pytest.mark.parametrize("memory", [None, "8M"])
def test_a_flood_follows_a_spiral_to_its_end(device, memory):
    path, given = oracle.spiral(601), {"device": device, "memory": memory}
    start = np.zeros(path.shape, np.uint32)
    start[0, 0] = 7
    assert_array_equal(imgpipe.reconstruct(path, seed=255 * (start > 0).astype(np.uint8), **given), path)
    # From both ends, the two floods meet in the middle of the path.
    around = ndimage.convolve((path > 0).astype(int), oracle.structure(2, False).astype(int), mode="constant")
    start[(path > 0) & (around == 2) & (start == 0)] = 9
    labels = imgpipe.watershed(path, seeds=start, mask=path, connectivity=4, **given)
    assert_array_equal(labels > 0, path > 0)
    assert abs(int((labels == 7).sum()) - int((labels == 9).sum())) <= 1


def test_a_ramp_leads_all_the_way_down(device):
    ramp, seeds = np.arange(70_000, dtype=np.float32)[None, ::-1], np.zeros((1, 70_000), np.uint32)
    seeds[0, -1] = 3
    assert (imgpipe.watershed(ramp, seeds=seeds, device=device) == 3).all()
    assert (imgpipe.watershed(ramp, seeds=seeds[:, ::-1], device=device) == 3).all()


def test_one_plateau_is_shared_by_the_number_of_steps(device):
    seeds = np.zeros((150, 400), np.uint8)
    seeds[70, 0], seeds[70, 399] = 1, 2
    labels = imgpipe.watershed(np.zeros(seeds.shape, np.uint16), seeds=seeds, device=device)
    assert labels.dtype == np.uint32
    assert (labels[:, :200] == 1).all() and (labels[:, 200:] == 2).all()


def test_scikit_image_agrees(device):
    morphology, segmentation = (pytest.importorskip(f"skimage.{name}") for name in ("morphology", "segmentation"))
    image = hills((200, 260), "float32", count=100_000)
    for erode, seed, method in ((False, image - 0.3, "dilation"), (True, image + 0.3, "erosion")):
        expected = morphology.reconstruction(seed, image, method)
        assert_array_equal(imgpipe.reconstruct(image, seed=seed, erode=erode, device=device), expected)
    assert_array_equal(imgpipe.maxima(image, device=device) > 0, morphology.local_maxima(image))
    seeds = ndimage.label(morphology.local_minima(image), np.ones((3, 3)))[0]
    expected = segmentation.watershed(image, seeds, connectivity=2)
    assert (imgpipe.watershed(image, seeds=seeds, device=device) == expected).mean() > 0.994


@pytest.mark.parametrize("shape", [(80, 90), (12, 20, 22)])
@pytest.mark.parametrize("dtype", [bool, "uint8"])
def test_a_mask_is_filled_as_scipy_fills_it(device, shape, dtype):
    mask = np.random.default_rng(0).random(shape) < 0.7
    given, expected = {"layout": "zyx"[-len(shape) :], "device": device}, ndimage.binary_fill_holes(mask)
    assert_array_equal(imgpipe.fill(mask.astype(dtype), **given) != 0, expected)
    assert_array_equal(imgpipe.Pipeline("threshold --level 0 | fill")(mask.astype(dtype), **given), 255 * expected)
    holes = ndimage.label(expected & ~mask)[0]
    small = mask | ((holes > 0) & (np.bincount(holes.ravel()) <= 2)[holes])
    assert_array_equal(imgpipe.fill(mask.astype(dtype), max_area=2, **given) != 0, small)
    assert mask.sum() < small.sum() < expected.sum()


@pytest.mark.parametrize(("shape", "connectivity"), GRIDS[:4])
@pytest.mark.parametrize(("height", "least"), [(1, 0), (0, 4), (50, 0)])
def test_separate_is_its_composition(device, shape, connectivity, height, least):
    mask = hills(shape) > 110
    found = imgpipe.separate(mask, height=height, min_area=least or None, **options(shape, connectivity, device))
    assert_array_equal(found, oracle.separated(mask, height, connectivity in (8, 26), least))
    assert least or ((found > 0) == mask).all()


@pytest.mark.parametrize("ndim", [2, 3])
def test_separate_parts_two_balls_and_keeps_a_speck(device, ndim):
    places = np.indices((26,) * (ndim - 1) + (48,))
    across = ((places[:-1] - 13) ** 2).sum(0)
    mask = (across + (places[-1] - 14) ** 2 <= 100) | (across + (places[-1] - 31) ** 2 <= 100)
    mask.flat[-1] = True
    found = imgpipe.separate(mask, layout="zyx"[-ndim:], device=device)
    assert_array_equal(found.flat[:-1], (mask * np.where(places[-1] < 23, 1, 2)).flat[:-1])
    assert found.flat[-1] == 3


def test_each_volume_and_channel_of_a_series_is_flooded_by_itself(device):
    series, seeds = hills((2, 5, 3, 12, 13)), few_labels((2, 5, 3, 12, 13), 40)
    found = imgpipe.watershed(series, seeds=seeds, layout="tzcyx", device=device)
    filled = imgpipe.fill(series, layout="tzcyx", device=device)
    for time, channel in np.ndindex(2, 3):
        own = time, slice(None), channel
        assert_array_equal(found[own], oracle.watershed(series[own], seeds[own], True, True))
        assert_array_equal(filled[own], oracle.filled(series[own], True))


def test_odd_seeds(device):
    image, given = hills((20, 30)), {"device": device}
    seeds = few_labels(image.shape, dtype="int64")
    assert not imgpipe.watershed(image, seeds=0 * seeds, **given).any()
    assert not imgpipe.watershed(image, seeds=seeds, mask=seeds == 0, **given).any()
    expected = oracle.watershed(image, seeds, True, True)
    assert_array_equal(imgpipe.watershed(image, seeds=seeds * -(1 << 40), **given), expected * -(1 << 40))
    as_floats = imgpipe.Pipeline("watershed --seeds (clamp --to uint32)")(seeds.astype(np.float32), **given)
    assert_array_equal(as_floats, oracle.watershed(seeds, seeds, True, True))
    row = seeds.max(0, keepdims=True)
    assert_array_equal(imgpipe.watershed(image, seeds=row, **given), oracle.watershed(image, row, True, True))
    assert_array_equal(imgpipe.reconstruct(image, seed=100, **given), np.minimum(image, 100))
    halves = imgpipe.Pipeline("reconstruct --seed (div --with 2)")(image, **given)
    assert_array_equal(halves, oracle.reconstructed(image, image / 2, True))
    tops = ndimage.label(oracle.maxima(image, 0, True), np.ones((3, 3)))[0]
    found = imgpipe.Pipeline("watershed --seeds (maxima)")(image, **given)
    assert_array_equal(found, oracle.watershed(image, tops, True, True))


def test_extreme_values_are_no_walls(device):
    seeds = np.array([[1, 0, 0, 0, 0]], np.uint8)
    for row in ([0, 255, 0, 255, 255], [0, np.inf, -np.inf, np.inf, 0], [0, 2**63 - 1, -(2**63), 5, 0]):
        image = np.array([row], np.uint8 if row[1] == 255 else None)
        assert imgpipe.watershed(image, seeds=seeds, device=device).all()
        assert_array_equal(imgpipe.fill(image, device=device), image)
    assert imgpipe.maxima(np.array([[0.0, -0.0, 0.0]]), device=device).all()
    assert imgpipe.separate(np.ones((4, 5), np.uint8), device=device).min() == 1


def test_bad_options_are_named():
    image = hills((20, 30))
    with pytest.raises(UsageError, match=r"--seeds is .* each axis must be equal or 1"):
        imgpipe.watershed(image, seeds=few_labels((20, 31)))
    with pytest.raises(UsageError, match="--seed is "):
        imgpipe.reconstruct(image, seed=image[1:])
    with pytest.raises(UsageError, match="an integer type"):
        imgpipe.watershed(image, seeds=image / 2)
    with pytest.raises(UsageError, match="not negative"):
        imgpipe.maxima(image, height=-1)
    with pytest.raises((DataError, UsageError), match="uint8"):
        imgpipe.watershed(image, seeds=few_labels(image.shape, 300), out_dtype="uint8")
