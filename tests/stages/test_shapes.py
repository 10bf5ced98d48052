"""Objects' shapes, and the stages that pick and grow them, against their definitions and scikit-image."""

import csv
import io
import itertools
import json
import math

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import imgpipe
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.stages.methods.tallies import objects


def blobs(shape, seed=0):
    """Labels that touch each other and the border."""
    random = np.random.default_rng(seed)
    labels = ndimage.label(ndimage.gaussian_filter(random.normal(size=shape), 1.5) > 0.06)[0].astype("uint32")
    labels[..., shape[-1] // 2 :] *= 3
    return labels


def brightness(shape, dtype):
    random = np.random.default_rng(1)
    if np.dtype(dtype).kind == "f":
        return random.normal(50, 9, shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min // 4, np.iinfo(dtype).max, shape, dtype)


def layout_of(array):
    return "zyx"[-array.ndim :] if array.ndim == 3 else "hw"


def measured(values, labels, **options):
    return imgpipe.stats(values, by=labels, shape=True, layout=layout_of(labels), **options)


def ball(radius, spacing):
    places = np.meshgrid(*(np.arange(-radius - 2, radius + 2, step) + 0.13 for step in spacing[::-1]), indexing="ij")
    return (sum(each**2 for each in places) <= radius**2).astype("uint8")


@pytest.mark.parametrize("shape", [(70, 150), (9, 40, 50)])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64", "uint64", "float32", "float64"])
def test_sums_and_axes_follow_their_definitions(device, shape, dtype):
    labels, values, spacing = blobs(shape), brightness(shape, dtype), (0.5, 0.75, 2)[: len(shape)]
    rows = measured(values, labels, spacing=spacing)
    assert rows["label"].tolist() == np.unique(labels)[1:].tolist() and set(rows["unit"]) == {"um"}
    for row in rows:
        places, own = np.array(np.nonzero(labels == row["label"]))[::-1], values[labels == row["label"]].tolist()
        assert row["sum"] == (sum(own) if rows["sum"].dtype.kind == "i" else pytest.approx(sum(own), rel=1e-12))
        for name, along in zip("xyz", places.tolist(), strict=False):
            assert row[f"weighted_{name}"] == pytest.approx(
                sum(map(math.prod, zip(own, along, strict=True))) / sum(own)
            )
        assert row["area" if len(shape) == 2 else "volume"] == pytest.approx(len(own) * math.prod(spacing))
        variances = np.linalg.eigvalsh(np.cov(places * np.c_[list(spacing)], bias=True))[::-1]
        axes = [row[name] for name in ("major", "middle", "minor") if name in rows.dtype.names]
        np.testing.assert_allclose(np.square(axes), 4 * (len(shape) + 2) * variances, atol=1e-9)
        assert row["on_border"] == ((places == 0) | (places == np.c_[list(shape[::-1])] - 1)).any()


def test_shapes_are_those_of_scikit_image(device):
    measure = pytest.importorskip("skimage.measure")
    labels, values = blobs((90, 130)), brightness((90, 130), "uint16")
    for row, region in zip(measured(values, labels), measure.regionprops(labels, values), strict=True):
        ours = [row[name] for name in ("area", "perimeter", "major", "minor", "weighted_y", "weighted_x")]
        theirs = region.area, region.perimeter_crofton, region.axis_major_length, region.axis_minor_length
        np.testing.assert_allclose(ours, [*theirs, *region.centroid_weighted], atol=1e-6)
        if row["major"] > 1.01 * row["minor"] and region.inertia_tensor[0, 0] != region.inertia_tensor[1, 1]:
            assert math.sin(math.radians(row["angle"] - 90) + region.orientation) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("spacing", [(1, 1), (0.5, 1), (1, 1, 1), (0.6, 0.6, 1.5)])
def test_discs_and_balls_have_their_known_measures(device, spacing):
    (row,) = measured(mask := ball(20, spacing), mask, spacing=spacing)
    known = {"area": 400 * math.pi, "perimeter": 40 * math.pi}
    known = known if len(spacing) == 2 else {"volume": 32000 * math.pi / 3, "surface": 1600 * math.pi}
    for name, value in (known | {"major": 40, "minor": 40, "on_border": 0}).items():
        assert row[name] == pytest.approx(value, rel=0.01), name
    assert row["roundness"] == pytest.approx(1, abs=0.02)


def test_angles_run_clockwise_from_x(device):
    lines = np.eye(9, dtype="uint8"), np.eye(9, dtype="uint8")[::-1], np.ones((2, 9), "uint8"), np.ones((9, 2), "uint8")
    assert [measured(each, each)["angle"][0] for each in lines] == pytest.approx([45, -45, 0, 90])


@pytest.mark.parametrize("shape", [(70, 150), (9, 40, 50)])
def test_missing_pixels_lie_outside_every_shape(device, shape):
    labels, values = blobs(shape), brightness(shape, "float32")
    hole = np.random.default_rng(3).random(shape) < 0.1
    found, wanted = measured(np.where(hole, np.nan, values), labels), measured(values, labels * ~hole)
    for name in found.dtype.names[found.dtype.names.index("sum") : -1]:
        np.testing.assert_array_equal(found[name][found["count"] > 0], wanted[name], name)


@pytest.mark.parametrize("shape", [(70, 150), (9, 40, 50)])
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.sweep(2)
def test_cuts_change_no_shape(device, shrink_strips, monkeypatch, shape, dtype):
    labels, values = blobs(shape), brightness(shape, dtype)
    whole = measured(values, labels)
    shrink_strips(6000)
    monkeypatch.setattr(objects, "_MOST_WAITING", 8)
    cut = measured(values, labels)
    for name in whole.dtype.names:
        if dtype == "float32" and name.startswith(("mean", "std", "sum", "weighted")):
            np.testing.assert_allclose(cut[name], whole[name], rtol=1e-11, atol=1e-11)
        else:
            np.testing.assert_array_equal(cut[name], whole[name], name)


def test_each_channel_and_time_has_its_own_shapes(device):
    labels = np.stack([blobs((5, 20, 30), seed) for seed in range(2)])
    values = brightness((2, 5, 3, 20, 30), "uint16")
    rows = imgpipe.stats(values, by=labels[:, :, None], shape=True, layout="tzcyx")
    for time, channel in np.ndindex(2, 3):
        own, wanted = (
            rows[(rows["t"] == time) & (rows["channel"] == channel)],
            measured(values[time, :, channel], labels[time]),
        )
        assert [row[2:] for row in own.tolist()] == [row[1:] for row in wanted.tolist()]


def test_one_frame_of_labels_serves_a_whole_stack(device):
    labels, values = blobs((20, 30)), brightness((4, 20, 30), "uint8")
    once, repeated = (
        imgpipe.stats(values, by=each, shape=True, per="stack", layout="nhw")
        for each in (labels, np.stack([labels] * 4))
    )
    assert once.tolist() == repeated.tolist() and "surface" in once.dtype.names


def test_sizes_follow_the_file_and_a_resize(device, command):
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    tifffile.imwrite("in.ome.tif", ball(12, (0.5, 0.5, 2))[:12, :56, :56], metadata={"axes": "ZYX", **sizes})
    for before in ("", "resize 50% --method nearest |", "transpose --axes yz |"):
        text = command(f"run '{before} stats --shape --by (label)' in.ome.tif").stdout.decode()
        (row,) = csv.DictReader(io.StringIO(text))
        assert row["unit"] == "um" and float(row["volume"]) == pytest.approx(4 / 3 * math.pi * 12**3, rel=0.06)
    (row,) = json.loads(command("stats --shape --by '(label)' in.ome.tif --json").stdout)["rows"]
    assert row["unit"] == "um" and row["volume"] == row["count"] / 2


def test_a_batch_knows_each_inputs_border(device, command):
    for width in (8, 9, 12, 7):
        np.save(f"{width}.npy", np.pad(np.ones((3, 3), "uint8"), ((2, 2), (4, width - 7))))
    rows = csv.DictReader(io.StringIO(command("stats --shape --by '(label)' 8.npy 9.npy 12.npy 7.npy").stdout.decode()))
    assert [(row["unit"], row["on_border"]) for row in rows] == [("px", "0")] * 3 + [("px", "1")]


def test_no_objects_give_a_header(device, command):
    np.save("in.npy", np.zeros((5, 5), "uint8"))
    assert command("stats --shape --by '(label)' in.npy").stdout.decode().strip().endswith("angle,on_border")


def renumbered(labels, kept):
    return np.where(np.isin(labels, kept), np.searchsorted(kept, labels) + 1, 0)


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize("shape", [(70, 150), (12, 40, 50)])
@pytest.mark.parametrize("factor", [1, -1, 1 << 40])
@pytest.mark.sweep(4)
def test_pick_keeps_the_rows_that_meet_a_condition(device, shrink_strips, shape, factor, is_cut):
    labels, values = blobs(shape).astype("int64") * factor, brightness(shape, "uint8")
    rows = measured(values, labels)
    kept = rows["label"][
        (rows["count"] > 3) & (rows["roundness"] > 0.3) & ~(rows["on_border"] > 0) | (rows["max"] < 200)
    ]
    if is_cut:
        shrink_strips(6000)
    where = "count > 3 and roundness > 0.3 and not on_border or max < 200"
    found = imgpipe.pick(labels, where=where, in_=values, layout=layout_of(labels))
    assert 1 < len(kept) < len(rows) and found.dtype == "uint32"
    np.testing.assert_array_equal(found, renumbered(labels, kept))


def test_pick_numbers_each_frame_and_channel_by_itself(device):
    labels = np.stack([np.dstack([blobs((30, 40), 2 * frame + channel) for channel in range(2)]) for frame in range(3)])
    found = imgpipe.pick(labels, where="count >= 9", layout="nhwc")
    for frame, channel in np.ndindex(3, 2):
        own = labels[frame, ..., channel]
        kept = np.flatnonzero(np.bincount(own.ravel())[1:] >= 9) + 1
        np.testing.assert_array_equal(found[frame, ..., channel], renumbered(own, kept))


def test_pick_labels_a_mask_and_takes_the_inputs_brightness(device):
    values = np.array([[9, 0, 200, 0, 30, 30]], "uint8")
    assert imgpipe.Pipeline("threshold --level 1 | pick --where 'sum > 50' --in (input)")(values).tolist() == [
        [0, 0, 1, 0, 2, 2]
    ]
    assert not imgpipe.pick(values, where="0").any()
    assert imgpipe.expr(values, "pick(v, where='label < 99')").tolist() == [[1, 0, 0, 0, 2, 2]]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("aera > 1", "no column 'aera'.*area"),
        ("volume > 1", "no column 'volume'"),
        ("mean > 1", "--in"),
        ("__import__('os').getcwd()", "attributes"),
        ("read('a.png')", "no stages, files"),
        ("blur(count, sigma=1)", "no stages, files"),
        ("count > 1, count < 5", "one condition"),
        (" ", "empty"),
    ],
)
def test_pick_refuses_what_is_no_condition(where, message):
    with pytest.raises(UsageError, match=message):
        imgpipe.pick(blobs((9, 9)), where=where)


def grown(labels, by, spacing):
    """Tries every label, from the greatest, so that the lowest wins a tie."""
    result, least = np.zeros_like(labels), np.full(labels.shape, by + 1e-9)
    for label in np.unique(labels[labels != 0])[::-1]:
        distances = ndimage.distance_transform_edt(labels != label, spacing[::-1])
        result, least = np.where(distances <= least, label, result), np.minimum(distances, least)
    return result


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize(
    ("by", "spacing", "dtype"),
    [
        *[(0, (1, 1), "uint8"), (5, (1, 1), "uint32"), (2.5, (1, 1), "int8"), (1e9, (1, 1), "int64")],
        *[(3, (0.5, 1.5), "float32"), (3, (1, 1, 1), "uint16"), (5, (1, 1, 2.5), "uint64")],
    ],
)
def test_grow_gives_the_nearest_label_and_the_lowest_of_a_tie(device, shrink_strips, by, spacing, dtype, is_cut):
    random, shape = np.random.default_rng(4), (7, 40, 70)[-len(spacing) :]
    labels = (random.integers(-9 * (dtype[0] == "i"), 20, shape) * (random.random(shape) < 0.01)).astype(dtype)
    if is_cut:
        shrink_strips(6000)
    found = imgpipe.grow(labels, by=by, spacing=spacing, layout=layout_of(labels))
    assert found.dtype == dtype
    np.testing.assert_array_equal(found, grown(labels, by, spacing))


def grown_round(labels, holes, by):
    """Walks from each labelled pixel to each within reach, along the axes in every order."""

    def is_free(start, end, order):
        at = list(start)
        for axis in order:
            low, high = sorted((start[axis], end[axis]))
            if holes[(*at[:axis], slice(low, high + 1), *at[axis + 1 :])].any():
                return False
            at[axis] = end[axis]
        return True

    result, starts = np.zeros_like(labels), np.argwhere(labels)
    orders = list(itertools.permutations(range(labels.ndim)))
    for end in np.ndindex(labels.shape):
        squares = ((starts - end) ** 2).sum(1)
        near = [(square, start) for square, start in zip(squares, map(tuple, starts), strict=True) if square <= by * by]
        offers = [
            (square, labels[start]) for square, start in near if any(is_free(start, end, each) for each in orders)
        ]
        result[end] = min(offers, default=(0, 0))[1]
    return result


@pytest.mark.parametrize("shape", [(20, 75), (6, 9, 35)])
def test_grow_does_not_cross_nan(device, shape):
    random = np.random.default_rng(5)
    labels, holes = random.integers(1, 9, shape) * (random.random(shape) < 0.015), random.random(shape) < 0.2
    found = imgpipe.grow(np.where(holes, np.nan, labels), by=4, layout=layout_of(labels), device=device)
    np.testing.assert_array_equal(found, grown_round(labels, holes, 4))


def test_grow_stops_at_a_slanted_line_of_missing_pixels(command):
    y, x = np.indices((12, 12))
    labels = np.where(x == y, 99, 0).astype("uint8")
    labels[4, 5], labels[11, 0] = 1, 2
    tifffile.imwrite("in.tif", labels, extratags=[(42113, "s", 0, "99")])  # GDAL's nodata
    command("grow --by 30 in.tif -o out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif")[x != y], np.where(x > y, 1, 2)[x != y])


@pytest.mark.parametrize(("shape", "by"), [((900, 700), 6), ((40, 120, 130), 2), ((1100, 1000), 400)])
def test_grow_gives_the_same_in_little_memory_and_says_nothing(shape, by, recwarn):
    random = np.random.default_rng(6)
    labels = (random.integers(1, 99, shape) * (random.random(shape) < 0.004)).astype("uint8")
    given = {"by": by, "layout": layout_of(labels), "device": "cpu"}
    np.testing.assert_array_equal(imgpipe.grow(labels, memory="4M", **given), imgpipe.grow(labels, **given))
    assert not recwarn


def test_grow_is_3d_with_a_z_axis_unless_slices_were_labelled_apart(device):
    mask = np.pad([[[1]]], 2).astype("uint8")
    assert imgpipe.Pipeline("label | grow --by 1")(mask, layout="zyx").sum() == 7
    assert imgpipe.Pipeline("label --connectivity 8 | grow --by 1")(mask, layout="zyx").sum() == 5
    assert imgpipe.grow(mask, by=1, layout="nhw").sum() == 5


def test_grow_refuses_what_it_cannot_do(device):
    with pytest.raises(DataError, match="pick --where 1"):
        imgpipe.grow(np.array([[0, 1 << 40]]), by=1)
    with pytest.raises(UsageError, match="erode"):
        imgpipe.grow(np.eye(3), by=-1)


def test_a_preview_draws_outlines_over_the_input(command):
    np.save("in.npy", np.pad(np.full((130, 130), 200, "uint8"), 130))
    command("run 'threshold | label' in.npy -o out.npy --preview sheet.png")
    last = np.asarray(Image.open("sheet.png"))[50:440, -402:-12].astype(int)
    square = np.pad(np.ones((130, 130), bool), 130)
    np.testing.assert_array_equal(np.ptp(last, axis=2) > 0, square & ~ndimage.binary_erosion(square))
    assert (last[195, 195] == 200).all()
