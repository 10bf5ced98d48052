"""Objects are measured where their pixels are, and tables are written as Python would write them."""

import json
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from imgpipe.backends.cpu.text import text_of
from imgpipe.cli.json_rows import json_line
from imgpipe.stages.methods.tallies import objects

SHAPE = 3, 70, 150


def labels_of(kind):
    random = np.random.default_rng(1)
    blobs = ndimage.label(ndimage.gaussian_filter(random.normal(size=SHAPE), 1.5) > 0.05)[0]
    few = random.integers(0, 7, SHAPE)
    return {
        "blobs": blobs.astype("uint32"),
        "one": np.full(SHAPE, 5, "uint8"),
        "one with holes": (few > 0).astype("uint16"),
        "noise": few.astype("int8") - 3,
        "many": random.integers(0, 1500, SHAPE).astype("int32"),
        "round numbers": blobs.astype("int64") << 40,
        "huge": np.where(blobs, np.iinfo("uint64").max - blobs.astype("uint64"), 0),
    }[kind]


def values_of(dtype):
    random = np.random.default_rng(2)
    if np.dtype(dtype).kind != "f":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, SHAPE, dtype, endpoint=True)
    # No object is so small that it lies wholly within the missing pixels.
    is_missing = (random.random(SHAPE) < 0.1) & ndimage.binary_erosion(labels_of("blobs"))
    return np.where(is_missing, np.nan, random.normal(1000, 1, SHAPE)).astype(dtype)


def expected_rows(values, labels):
    """Works them out in fractions."""
    for label in np.unique(labels[labels != 0]).tolist():
        places = np.nonzero(labels == label)
        own = [Fraction(each) for each in values[places].tolist() if each == each]
        mean = sum(own) / len(own)
        row = {"label": label, "count": len(own), "missing": len(places[0]) - len(own), "min": min(own)}
        row |= {"max": max(own), "mean": mean, "std": math.sqrt(sum((each - mean) ** 2 for each in own) / len(own))}
        for at, names in zip(places, ("z front depth", "y top height", "x left width"), strict=True):
            row |= dict(zip(names.split(), (at.mean(), at.min(), np.ptp(at) + 1), strict=True))
        yield row


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *[("blobs", "uint16"), ("blobs", "float32"), ("one", "uint64"), ("one", "float64"), ("noise", "int64")],
        *[("one with holes", "int16"), ("many", "uint8"), ("many", "float32"), ("round numbers", "uint32")],
        ("huge", "int32"),
    ],
)
@pytest.mark.sweep(5)
def test_objects_whole_and_cut(device, shrink_strips, monkeypatch, kind, dtype):
    values, labels = values_of(dtype), labels_of(kind)
    whole = imgpipe.stats(values, by=labels, layout="zyx")
    for row, expected in zip(whole, expected_rows(values, labels), strict=True):
        near = {name: float(expected.pop(name)) for name in ("mean", "std")}
        assert {name: row[name].item() for name in expected} == expected
        scale = float(expected["max"] - expected["min"])
        assert {name: row[name] for name in near} == pytest.approx(near, rel=1e-13, abs=1e-14 * scale)
    shrink_strips(20000)
    monkeypatch.setattr(objects, "_MOST_WAITING", 3)
    monkeypatch.setattr(objects, "_OBJECTS_A_BATCH", 10)
    cut = imgpipe.stats(values, by=labels, layout="zyx")
    for name in whole.dtype.names:
        tolerance = 1e-13 if values.dtype.kind == "f" and name in ("mean", "std") else None
        assert cut[name].tolist() == (pytest.approx(whole[name], rel=tolerance) if tolerance else whole[name].tolist())
    # Even floats give the same bytes on every device, if they are not cut.
    small = values[0, :8, :40], labels[0, :8, :40]
    on_cpu = imgpipe.stats(small[0], by=small[1], device="cpu")
    assert imgpipe.stats(small[0], by=small[1]).tobytes() == on_cpu.tobytes()


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_a_small_spread_of_the_widest_numbers(device, dtype):
    values = np.array([[np.iinfo(dtype).min, *(np.iinfo(dtype).max - step for step in (0, 2, 0, 2))]], dtype)
    rows = imgpipe.stats(values, by=np.array([[1, 2, 2, 2, 2]], "uint8"))
    assert rows["std"].tolist() == [0, 1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_at_their_limits(device, dtype):
    tiny = float(np.finfo(dtype).smallest_subnormal)
    values = np.array([[np.nan, np.nan, 1, np.inf, -np.inf, np.inf, tiny, 3 * tiny, -2, -2]], dtype)
    rows = imgpipe.stats(values, by=np.arange(2, 12, dtype="uint8")[None] // 2)
    np.testing.assert_array_equal(rows["min"], [np.nan, 1, -np.inf, tiny, -2])
    np.testing.assert_array_equal(rows["mean"], [np.nan, np.inf, np.nan, 2 * tiny, -2])
    np.testing.assert_array_equal(rows["std"], [np.nan, np.nan, np.nan, tiny if dtype == "float32" else 0, 0])


def test_each_plane_of_a_hyperstack_has_its_own_objects(device):
    values = np.random.default_rng(3).integers(0, 99, (2, 3, 2, 5, 40), "uint8")
    labels = values[::-1] % 3
    rows = imgpipe.stats(values, by=labels, layout="ztcyx")
    assert [(row["t"], row["channel"], row["label"], row["mean"], row["z"]) for row in rows] == [
        (t, c, label, values[:, t, c][inside].mean(), np.nonzero(inside)[0].mean())
        for t, c in np.ndindex(3, 2)
        for label in (1, 2)
        for inside in [labels[:, t, c] == label]
    ]


def test_objects_through_time_in_each_plane_of_a_stack(device):
    mask = np.zeros((4, 2, 3, 3), "uint8")
    mask[1:3, 1, 0, 0] = 1
    (row,) = imgpipe.Pipeline("stats --by (label --along t)")(mask, layout="tzyx")
    assert (row["z"], row["t"], row["front"], row["depth"]) == (1, 1.5, 1, 2)


def test_pixels_stay_on_their_device(device, monkeypatch):
    seen, add = [], objects.Objects.add
    monkeypatch.setattr(objects.Objects, "add", lambda *call: seen.append(type(call[-1])) or add(*call))
    imgpipe.stats(values_of("uint8"), by=labels_of("blobs"), layout="zyx")
    assert {each is np.ndarray for each in seen} == {device == "cpu"}


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_arrays_on_a_gpu(dtype):
    cupy = pytest.importorskip("cupy")
    values, labels = values_of(dtype), labels_of("blobs")
    rows = imgpipe.stats(cupy.asarray(values), by=cupy.asarray(labels), layout="zyx")
    assert rows.tobytes() == imgpipe.stats(values, by=labels, layout="zyx", device="cpu").tobytes()


def test_numbers_are_written_as_by_repr():
    random = np.random.default_rng(4)
    edges = np.r_[2.0 ** np.arange(-1074, 1024), [float(f"1e{power}") for power in range(-323, 309)], 0, np.inf]
    short = random.integers(0, 10**5, 20000) / 10.0 ** random.integers(-16, 12, 20000)
    any_bits = random.integers(0, 1 << 64, 30000, "uint64").view("float64")
    reals = np.r_[edges, -edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf), short, any_bits, np.nan]
    wholes = reals.view("int64") >> np.arange(len(reals)) % 64
    columns = [reals, wholes, wholes.view("uint64"), wholes.astype("int8"), wholes.astype("float32")]
    records = np.rec.fromarrays(columns)
    text = b"".join(text_of(records, [b"a%s\0,", *[b","] * 4, b"\n"])).decode()
    assert text.splitlines() == ["a%s\0," + ",".join(map(repr, row)) for row in records.tolist()]


def test_json_comes_in_pieces():
    records = np.rec.fromarrays([np.arange(60000), np.arange(60000) / 7], names="a,b")
    pieces = list(json_line({"rows": records}))
    assert json.loads("".join(pieces)) == {"rows": [{"a": a, "b": b} for a, b in records.tolist()]}
    assert max(map(len, pieces)) < 1 << 20
