"""Mosaics, matrices, curves, and types of any width."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

import imgpipe
from tests import oracle

# From the paper, in eighths.
GREEN = np.array([[0, 0, -1, 0, 0], [0, 0, 2, 0, 0], [-1, 2, 4, 2, -1], [0, 0, 2, 0, 0], [0, 0, -1, 0, 0]])
IN_ROW = np.array([[0, 0, 0.5, 0, 0], [0, -1, 0, -1, 0], [-1, 4, 5, 4, -1], [0, -1, 0, -1, 0], [0, 0, 0.5, 0, 0]])
OPPOSITE = np.array([[0, 0, -1.5, 0, 0], [0, 2, 0, 2, 0], [-1.5, 0, 6, 0, -1.5], [0, 2, 0, 2, 0], [0, 0, -1.5, 0, 0]])


def demosaiced(image, pattern, method, border="reflect"):
    colours = np.tile(np.reshape(list(pattern), (2, 2)), image.shape)[: len(image), : image.shape[1]]
    planes = []
    for colour in "rgb":
        if method == "bilinear":
            taps = np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) if colour == "g" else np.outer([1, 2, 1], [1, 2, 1])
            planes.append(oracle.correlate(image * (colours == colour), taps, border) / 4)
            continue
        green, row, column, opposite = (
            oracle.correlate(image, taps, border) / 8 for taps in (GREEN, IN_ROW, IN_ROW.T, OPPOSITE)
        )
        in_its_row = (colours == colour).any(1, keepdims=True)
        others = green if colour == "g" else np.where(colours != "g", opposite, np.where(in_its_row, row, column))
        planes.append(np.where(colours == colour, image, others))
    return np.stack(planes, -1)


@pytest.mark.parametrize("method", ["malvar", "bilinear"])
@pytest.mark.parametrize(
    ("pattern", "dtype", "shape"),
    [
        ("rggb", "uint16", (70, 256)),
        ("bggr", "uint8", (33, 301)),
        ("grbg", "int32", (21, 70)),
        ("gbrg", "float32", (40, 99)),
        ("rggb", "int64", (9, 11)),
    ],
)
@pytest.mark.sweep(5)
def test_demosaic(at_any_size, method, pattern, dtype, shape):
    image = oracle.pixels(shape, dtype)
    result = at_any_size(f"demosaic --pattern {pattern} --method {method}", image)
    error = 0 if dtype in ("uint8", "uint16", "int32") else 1e-6 * np.abs(image).max()
    expected = demosaiced(image, pattern, method)
    oracle.assert_within(
        result.astype(float) if dtype == "int64" else result, expected.clip(-(2.0**63), 2.0**63), error
    )


@pytest.mark.parametrize(("column", "colour"), [(40, 0), (41, 1)])
def test_a_missing_value_stays_in_its_own_colour(device, column, colour):
    image = np.ones((20, 200), "float32")
    image[10, column] = np.nan
    missing = np.isnan(imgpipe.demosaic(image, pattern="rggb", method="bilinear")).sum((0, 1))
    assert missing.tolist() == [[9, 0, 0], [0, 5, 0]][colour]


def test_demosaic_after_a_filter_in_planes_and_without_a_border(device):
    image = oracle.pixels((30, 50), "uint8")
    chain = imgpipe.Pipeline("sub --with 16 | demosaic --pattern grbg --method bilinear --border valid | mul --with 4")
    expected = 4 * demosaiced(image - 16.0, "grbg", "bilinear")[1:-1, 1:-1]
    np.testing.assert_array_equal(chain(image[None], layout="chw", out_dtype="int16"), np.moveaxis(expected, 2, 0))


@pytest.mark.parametrize(
    "matrix", [[[6, -1, -1], [-1, 6, -2], [0, -1, 5]], [[1.6, -0.4, -0.2], [-0.3, 1.5, 0], [0, 0.1, 1]]]
)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.sweep(3)
def test_a_colour_matrix_after_demosaic(at_any_size, matrix, dtype):
    image, rows = oracle.pixels((30, 50), dtype), ";".join(",".join(map(str, row)) for row in matrix)
    result = at_any_size(f"demosaic --pattern gbrg | mix --matrix '{rows}' --bias 1,2,3", image, out_dtype="float64")
    expected = demosaiced(image, "gbrg", "malvar") @ np.transpose(matrix) + [1, 2, 3]
    is_exact = dtype != "float32" and isinstance(matrix[0][0], int)
    np.testing.assert_allclose(result, expected, 0, 0 if is_exact else 1e-5 * np.abs(image).max())


def test_bayer_planes(device):
    image = np.arange(35, dtype="uint8").reshape(5, 7)
    result = imgpipe.bayer(image, pattern="gbrg")
    assert result.shape == (2, 3, 4) and result[1, 2].tolist() == [25, 26, 18, 19]


@pytest.mark.parametrize("layout", ["hwc", "chw"])
def test_mix(at_any_size, layout):
    image, matrix = oracle.pixels((3, 20, 70), "uint16"), np.array([[400, -100, -44], [3, 250, 3]])
    result = at_any_size(
        "mix --matrix '400,-100,-44;3,250,3' --divisor 256 --bias 5,-7", oracle.in_layout(image, layout), layout=layout
    )
    expected = np.einsum("kc,chw->khw", matrix, image) / 256 + np.array([5, -7])[:, None, None]
    oracle.assert_within(result, oracle.in_layout(expected, layout), 0)
    np.testing.assert_array_equal(imgpipe.mix(image[0], [[1], [1], [1]]), np.stack([image[0]] * 3, -1))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "float32", "float64"])
@pytest.mark.parametrize("power", [1 / 2.2, 3])
def test_gamma(device, dtype, power):
    image, white = oracle.pixels((9, 300), dtype, wild=True), 1 if "float" in dtype else np.iinfo(dtype).max
    if "float" in dtype:  # larger ones are refused
        image = np.where(np.isinf(image), image, image.clip(-5, 5))
    for chain, values in ((f"gamma --power {power}", image), (f"div --with 3 | gamma --power {power}", image / 3)):
        expected = white * (np.maximum(values.astype(float), 0) / white) ** power
        result = imgpipe.Pipeline(chain)(image, out_dtype="float64" if dtype == "float64" else "float32")
        np.testing.assert_allclose(result, expected, 1e-12 if dtype == "float64" else 1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint64", "float32"])
@pytest.mark.parametrize(("channels", "columns"), [(1, 1), (3, 1), (1, 3), (3, 3)])
@pytest.mark.sweep(6)
def test_lut(at_any_size, dtype, channels, columns):
    image = oracle.pixels((9, 70, channels), dtype, wild=True)
    table = oracle.pixels((70, columns), "float64" if columns > channels else "int16")
    np.save("table.npy", table[:, 0] if columns == 1 else table)
    index = np.nan_to_num(np.rint(image.astype(float)).clip(0, 69)).astype(int)
    expected = np.where(image != image, np.nan, table[index, np.arange(columns)])
    np.testing.assert_array_equal(at_any_size("lut --table table.npy", image, out_dtype="float64"), expected)


def test_lut_is_opencvs(device):
    image, table = oracle.pixels((30, 100, 3), "uint8"), oracle.pixels(256, "uint8")
    np.testing.assert_array_equal(imgpipe.lut(image, table), cv2.LUT(image, table))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize(("stage", "function"), [(imgpipe.min, np.minimum), (imgpipe.max, np.maximum)])
def test_min_and_max(device, dtype, stage, function):
    image, other = (oracle.pixels((9, 70), dtype, seed, wild=True) for seed in range(2))
    np.testing.assert_array_equal(stage(image, other), function(image, other))
    np.testing.assert_array_equal(stage(image, 7), function(image, 7))
    np.testing.assert_array_equal(stage(image, -0.3, out_dtype="float64"), function(image.astype(float), -0.3))


def test_depth(device):
    words = np.arange(65536, dtype="uint16")
    np.testing.assert_array_equal(imgpipe.depth(words), np.rint(words / 257))
    np.testing.assert_array_equal(imgpipe.depth(words, to="float32"), (words / 65535).astype("float32"))
    np.testing.assert_array_equal(
        imgpipe.depth(words[:1024], from_="uint10", to="uint12"), np.rint(words[:1024] * 4095.0 / 1023)
    )
    assert imgpipe.depth(np.array([0, 0.25, 1, 2], "float32")).tolist() == [0, 64, 255, 255]


@pytest.mark.parametrize(
    ("name", "low", "high", "stored"),
    [
        ("uint1", 0, 1, "u1"),
        ("int2", -2, 1, "i1"),
        ("uint10", 0, 1023, "u2"),
        ("int16", -32768, 32767, "i2"),
        ("int27", -(2**26), 2**26 - 1, "i4"),
    ],
)
@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32"])
def test_any_width_saturates_or_wraps(device, name, low, high, stored, dtype):
    image = (
        oracle.pixels(200, dtype) >> np.arange(200).astype(dtype) % 31
        if dtype != "float32"
        else oracle.pixels(200, dtype) ** 3
    )
    whole = [round(each) for each in image.tolist()]
    for result in (imgpipe.clamp(image, to=name), imgpipe.add(image, 0, out_dtype=name)):
        assert result.dtype == stored and result.tolist() == [min(max(each, low), high) for each in whole]
    assert imgpipe.clamp(image, to=name, wrap=True).tolist() == [
        (each - low) % (high - low + 1) + low for each in whole
    ]


def test_fractions_are_rounded_before_they_wrap(device):
    chain = imgpipe.Pipeline("div --with 4 | clamp --to uint4 --wrap --round floor")
    assert chain(np.array([-1, 63, 64, 70], "int16")).tolist() == [15, 15, 0, 1]


def test_a_narrow_input_has_its_own_white(device, command):
    np.array([0, 511, 512, 1023], "<u2").tofile("in.bin")
    source = "in.bin --size 4 --dtype uint10"
    assert command(f"threshold {source} --format txt").stdout == b"0 0 1023 1023\n"
    assert command(f"add --with 600 {source} --format txt --out-dtype same").stdout == b"600 1023 1023 1023\n"
    assert command(f"gamma --power 2 {source} --format txt").stdout == b"0 255 256 1023\n"
    assert "uint10" in command(f"add --with 1 {source} -o out.bin --sidecar").message
    assert json.loads(Path("out.bin.json").read_text())["version"] == 3
    assert command("depth out.bin --format txt").stdout == b"0 128 128 255\n"
    assert b"PSNR 61.45" in command("compare out.bin in.bin", 1).stdout
    assert "outside uint9's 0..511" in command("convert in.bin --size 4 --dtype uint9 -o out.npy", 1).message


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint64", "float32", "float64"])
@pytest.mark.parametrize("per", ["frame", "stack"])
@pytest.mark.sweep(4)
def test_normalize_clips_a_share_at_each_end(at_any_size, dtype, per):
    frames = (
        oracle.pixels((2, 3, 70, 41), dtype, wild=dtype.startswith("float"))
        // np.array([1, 4], dtype)[:, None, None, None]
        if "int" in dtype
        else oracle.pixels((2, 3, 70, 41), dtype, wild=True)
    )
    expected = []
    for frame in frames.astype(float):
        values = frame if per == "frame" else frames.astype(float)
        low, high = (
            np.percentile(values[np.isfinite(values)], share, method=way)
            for share, way in ((2.5, "lower"), (97.5, "higher"))
        )
        expected.append((frame.clip(low, high) - low) / (high - low) * 4095)
    result = at_any_size(f"normalize --clip 2.5 --to uint12 --per {per}", frames, layout="nchw")
    oracle.assert_within(result, np.array(expected), 1e-3)


def test_normalize_a_long_signal_to_floats(at_any_size):
    signal = oracle.pixels(1 << 20, "uint8")
    result = at_any_size("normalize --clip 10 --to float32", signal)
    low, high = np.percentile(signal, [10, 90])
    np.testing.assert_allclose(result, (signal.clip(low, high) - low) / (high - low), atol=1e-6)
