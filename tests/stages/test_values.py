"""Stages that work on each value by itself: arithmetic, rounding and clamping."""

import numpy as np
import pytest

import imgpipe
from tests import oracle


@pytest.mark.filterwarnings("ignore:imgpipe.*a few levels")
def test_arithmetic_saturates_in_the_inputs_type(device):
    a, b = oracle.pixels((9, 13), "uint8", 1), oracle.pixels((9, 13), "uint8", 2) | 1
    wide = a.astype(float)
    for function, expected in (
        (imgpipe.add, wide + b),
        (imgpipe.sub, wide - b),
        (imgpipe.mul, wide * b),
        (imgpipe.div, wide / b),
    ):
        np.testing.assert_array_equal(function(a, b, out_dtype="same"), oracle.saturate(expected, "uint8"))
    np.testing.assert_array_equal(imgpipe.add(a, 10, out_dtype="same"), oracle.saturate(wide + 10, "uint8"))
    assert imgpipe.abs(np.array([-128, -5, 7], "int8"), out_dtype="same").tolist() == [127, 5, 7]


def test_rows_columns_and_frames_broadcast(device):
    assert imgpipe.add(np.array([[0, 1, 2]], "int16"), "10;20").tolist() == [[10, 11, 12], [20, 21, 22]]
    frames, dark = oracle.pixels((6, 5, 7), "float32"), oracle.pixels((5, 7), "float32", 1)
    np.testing.assert_array_equal(imgpipe.sub(frames, dark, layout="nhw"), frames - dark)
    assert imgpipe.mul(np.ones((1, 2, 3), "uint8"), [1, 2, 3], layout="hwc").tolist() == [[[1, 2, 3]] * 2]
    with pytest.raises(ValueError, match="do not match"):
        imgpipe.add(dark, np.ones((2, 2)))


def test_division_by_zero(device):
    values = np.array([-3, 0, 3], "int16")
    assert imgpipe.div(values, 0, out_dtype="same").tolist() == [-32768, 0, 32767]
    np.testing.assert_array_equal(
        imgpipe.div(values, np.zeros(3, "uint8"), out_dtype="float32"), [-np.inf, np.nan, np.inf]
    )


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("nearest", [-2, 0, 0, 2, 2, 0]),
        ("half-up", [-1, 0, 1, 2, 3, 0]),
        ("trunc", [-1, 0, 0, 1, 2, 0]),
        ("floor", [-2, -1, 0, 1, 2, 0]),
    ],
)
def test_rounding(device, rounding, expected):
    assert (
        imgpipe.clamp(np.array([-1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997], "float32"), to="int8", round=rounding).tolist()
        == expected
    )


@pytest.mark.parametrize("to", ["uint8", "int16", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_clamp_saturates_and_takes_nan_as_zero(device, to, dtype):
    low, high = np.iinfo(to).min, np.iinfo(to).max
    assert imgpipe.clamp(np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 7], dtype), to=to).tolist() == [
        0,
        high,
        low,
        high,
        low,
        7,
    ]


def test_clamp_limits(device):
    assert imgpipe.clamp(np.array([0, 100, 60_000], "uint16"), min=16, max=235).tolist() == [16, 100, 235]


def test_gray_threshold_and_normalize(device):
    rgb = oracle.pixels((9, 11, 3), "uint8")
    expected = oracle.divide_exactly(rgb @ [299, 587, 114], 1000, "nearest", "uint8")
    np.testing.assert_array_equal(imgpipe.gray(rgb)[..., 0], expected)
    np.testing.assert_array_equal(imgpipe.threshold(rgb, level=100), (rgb > 100) * 255)
    frames = oracle.pixels((3, 300, 11), "uint16") // np.array([1, 7, 300], "uint16")[:, None, None]
    low, high = frames.min((1, 2), keepdims=True), frames.max((1, 2), keepdims=True)
    np.testing.assert_array_equal(
        imgpipe.normalize(frames, layout="nhw"), np.rint((frames - low) * 255.0 / (high - low))
    )
    assert imgpipe.normalize(np.array([np.nan, 1, 2, 6, np.inf], "float32")).tolist() == [0, 0, 51, 255, 255]
    assert not imgpipe.normalize(np.full((2, 2), 9, "uint8")).any()


def test_known_sums(device):
    assert imgpipe.sum(np.arange(8)).item() == 28
    assert imgpipe.dot(np.arange(8), np.arange(8)).item() == 140
    assert imgpipe.sum(np.full(4, 2**62), out_dtype="same").item() == 2**63 - 1


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
@pytest.mark.parametrize("shape", [(5, 7), (300, 4200), (70_000, 2)])
def test_sums_and_running_sums(device, dtype, shape):
    image = oracle.pixels(shape, dtype)
    wide = image.astype(float if dtype == "float32" else np.int64)
    for axis, axes in (("x", (1,)), ("y", (0,)), ("both", (1, 0))):
        running = wide
        for each in axes:
            running = running.cumsum(each)
        for result, expected in (
            (imgpipe.sum(image, axis=axis), wide.sum(axes, keepdims=True)),
            (imgpipe.cumsum(image, axis=axis), running),
        ):
            assert result.dtype == wide.dtype
            np.testing.assert_allclose(result, expected, rtol=0, atol=1e-6)
