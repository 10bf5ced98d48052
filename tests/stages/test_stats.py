"""stats, against NumPy and SciPy."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import imgpipe
from imgpipe.storage.flat import FlatFile
from tests import oracle

pytestmark = pytest.mark.filterwarnings(
    "ignore:(All-NaN|Mean of empty|Degrees of freedom|invalid value):RuntimeWarning"
)
TYPES = ["uint8", "int16", "uint32", "int64", "uint64", "float16", "float32", "float64"]


def rows_of(done):
    return list(csv.DictReader(done.stdout.decode().splitlines()))


def column(rows, name):
    return [float(row[name]) for row in rows]


def with_gaps(shape, dtype):
    values = oracle.pixels(shape, dtype, wild=np.dtype(dtype).kind != "f")
    if values.dtype.kind == "f":
        values[np.random.default_rng(0).random(shape) < 0.2] = values[0, :3] = np.nan
    return values


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("per", ["frame", "stack"])
@pytest.mark.sweep(10)
def test_each_frame_and_channel(device, command, shrink_strips, dtype, per):
    np.save("in.npy", values := with_gaps((3, 21, 40, 2), dtype))
    planes = np.moveaxis(values, 3, 1).reshape(6, -1) if per == "frame" else np.moveaxis(values, 3, 0).reshape(2, -1)
    real, percents = planes.astype(float), "--percentile 0,12.5,50,100" if values.itemsize < 8 or per == "stack" else ""
    shrink_strips(6000 if not percents else 1 << 20)
    rows = rows_of(command(f"stats in.npy --layout nhwc --per {per} {percents}"))
    assert [row["channel"] for row in rows] == ["0", "1"] * (len(planes) // 2)
    assert (
        column(rows, "missing") == np.isnan(real).sum(1).tolist() == [real.shape[1] - n for n in column(rows, "count")]
    )
    for name, function in (("min", np.nanmin), ("max", np.nanmax)):
        assert [json.loads(row[name]) for row in rows] == function(planes, 1).tolist()
    np.testing.assert_allclose(column(rows, "mean"), np.nanmean(real, 1), atol=1e-12 * np.nanmax(abs(real)))
    np.testing.assert_allclose(column(rows, "std"), np.nanstd(real, 1), rtol=1e-12)
    for percent in (0, 12.5, 50, 100) if percents else ():
        np.testing.assert_allclose(column(rows, f"p{percent}"), np.nanpercentile(real, percent, 1), rtol=1e-12)


@pytest.mark.parametrize(("dtype", "offset"), [("float64", 1e12), ("float32", 1e7), ("int64", 2**60)])
def test_a_large_offset_leaves_the_spread(device, dtype, offset):
    small = oracle.pixels((30, 50), "uint8") % 3
    assert imgpipe.stats(small.astype(dtype) + np.array(offset, dtype))["std"][0] == pytest.approx(small.std(), 1e-12)


def test_nothing_and_infinity(device):
    found = imgpipe.stats(
        np.array([[[np.nan, np.nan]], [[1, np.inf]], [[-np.inf, np.inf]]], "float32"), layout="nhw", percentile=[0, 100]
    )
    nan, inf = np.nan, np.inf
    expected = [
        (0, 0, 0, 2, *[nan] * 6),
        (1, 0, 2, 0, 1, inf, inf, nan, 1, inf),
        (2, 0, 2, 0, -inf, inf, nan, nan, -inf, inf),
    ]
    np.testing.assert_array_equal(found.tolist(), expected)


def test_it_reads_its_input_once(command, shrink_strips, monkeypatch):
    np.save("in.npy", values := oracle.pixels((2, 1000, 600), "float32"))
    read, sizes = FlatFile.read, []
    monkeypatch.setattr(FlatFile, "read", lambda *given: (found := read(*given), sizes.append(found.size))[0])
    shrink_strips(50_000)
    command("stats in.npy --layout nhw")
    assert sum(sizes) == values.size and max(sizes) < values.size / 8


def test_the_columns(command):
    stack = oracle.pixels((2, 3, 4, 5, 6), "uint8")
    np.save("in.npy", stack)
    rows = rows_of(command("stats in.npy --layout zctyx"))
    assert ",".join(rows[0]) == "file,t,z,channel,count,missing,min,max,mean,std"
    assert column(rows, "mean") == stack.mean((3, 4)).transpose(2, 0, 1).ravel().tolist()
    Image.fromarray(rgba := oracle.pixels((5, 6, 4), "uint8")).save("a,b.png")
    done = command("run 'sobel | div --with 3000 | stats' a,b.png")
    assert ",".join(rows_of(done)[0]).startswith("file,frame,result,channel,count") and not done.notes
    assert rows_of(done)[0]["file"] == "a,b.png" and float(rows_of(done)[0]["min"]) < 0
    assert column(rows_of(command("stats a,b.png")), "max") == rgba.max((0, 1)).tolist()
    tifffile.imwrite("map.tif", np.array([[1, 255, 3]], "uint8"), extratags=[(42113, "s", 0, "255")])
    assert command("stats map.tif").stdout.split()[1] == b"map.tif,0,0,2,1,1.0,3.0,2.0,1.0"
    assert "no effect" in command("stats map.tif --out-dtype float32 -o t.csv").notes[0] and Path("t.csv").exists()


def test_a_saved_table_is_reported(command):
    Image.fromarray(oracle.pixels((5, 6, 3), "uint8")).save("a.png")
    Image.fromarray(oracle.pixels((5, 6), "uint8")).save("b.png")
    assert command("stats a.png b.png -o t.csv").message == "wrote t.csv (4 rows)\n"
    assert not command("stats a.png -o t.csv --quiet").stderr and not command("stats a.png").stderr


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
@pytest.mark.parametrize("bins", [1, 7, 255, 65536])
@pytest.mark.sweep(6)
def test_histograms(device, dtype, bins):
    values = with_gaps((2, 21, 40), dtype)
    values[1] = values[1, 20, 0] if dtype == "uint8" else values[1]
    found = imgpipe.stats(values, histogram=bins, layout="nhw")
    for frame, plane in enumerate(values.astype(float)):
        own = found[found["frame"] == frame]
        counts, edges = np.histogram(plane[~np.isnan(plane)], bins)
        if values.dtype.kind != "f":
            width = int(np.ptp(plane)) // bins + 1
            edges = own["low"][0] + width * np.arange(bins + 1)
            counts = np.bincount(((plane - edges[0]) // width).astype(int).ravel(), minlength=bins)
        assert (own["count"].tolist(), own["low"].tolist(), own["high"][-1]) == (
            counts.tolist(),
            edges[:-1].tolist(),
            edges[-1],
        )
    assert imgpipe.stats(values, histogram=bins, layout="nhw", per="stack")["count"].sum() == (values == values).sum()


def check_objects(rows, values, labels):
    numbers = np.unique(labels[labels != 0])
    assert column(rows, "label") == numbers.tolist()
    for row, number in zip(rows, numbers, strict=True):
        own, places = values[labels == number].astype(float), np.nonzero(labels == number)[::-1]
        expected = {"count": (own == own).sum(), "missing": np.isnan(own).sum()}
        expected |= {name: getattr(np, f"nan{name}")(own) for name in ("min", "max", "mean", "std")}
        for at, names in zip(places, ("x left width", "y top height", "z front depth"), strict=False):
            expected |= dict(zip(names.split(), (at.mean(), at.min(), np.ptp(at) + 1), strict=True))
        assert {name: float(row[name]) for name in expected} == pytest.approx(expected, rel=1e-11, nan_ok=True)


@pytest.mark.parametrize(("dtype", "label_type"), [("uint8", "uint8"), ("float32", "int64"), ("uint64", "uint64")])
def test_each_label_and_channel(device, command, shrink_strips, monkeypatch, dtype, label_type):
    monkeypatch.setattr("imgpipe.stages.methods.tallies.objects._MOST_WAITING", 20)
    labels = ndimage.zoom(oracle.pixels((10, 10), "uint8") % 9, 4, order=0).astype(label_type) * 28
    np.save("labels.npy", labels)
    np.save("in.npy", values := with_gaps((40, 40, 3), dtype))
    shrink_strips(4000)
    rows = rows_of(command("stats --by labels.npy in.npy"))
    for channel in range(3):
        check_objects([row for row in rows if row["channel"] == str(channel)], values[..., channel], labels)
    assert len(imgpipe.stats(values, by=labels * 0)) == 0


def test_labels_in_a_volume(device, command, shrink_strips):
    labels, values = oracle.pixels((4, 9, 9), "uint8") % 30, oracle.pixels((2, 4, 9, 9), "uint16")
    np.save("labels.npy", labels)
    np.save("in.npy", values)
    shrink_strips(1000)
    rows = rows_of(command("stats --by labels.npy in.npy --layout tzyx"))
    check_objects([row for row in rows if row["t"] == "1"], values[1], labels)
    rows = rows_of(command("stats --by labels.npy in.npy --layout tzyx --per frame"))
    check_objects([row for row in rows if (row["t"], row["z"]) == ("0", "2")], values[0, 2], labels[2])
