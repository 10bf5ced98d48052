"""One operation on float32 values gives what float64 would, held to the range of float32."""

import numpy as np
import pytest

import imgpipe

LARGEST, SMALLEST = np.finfo(np.float32).max, np.finfo(np.float32).smallest_normal
EDGES = np.array([0, -0.0, 1, -3, 0.1, 1e-45, 1e-38, 2e19, LARGEST, -LARGEST, np.inf, -np.inf, np.nan], np.float32)
OPERATIONS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}

pytestmark = pytest.mark.filterwarnings("ignore")


def known_to(device, values):
    """A GPU takes subnormal numbers for zero, as the manual says."""
    return np.where(np.abs(values) < SMALLEST, np.copysign(0, values), values) if device == "gpu" else values


def held(exact):
    return np.where(np.isfinite(exact), exact.clip(-LARGEST, LARGEST), exact).astype(np.float32)


@pytest.mark.parametrize("name", ["add", "sub", "mul"])
def test_with_an_image(device, name):
    values = np.concatenate([EDGES, np.random.default_rng(0).standard_cauchy(90).astype(np.float32)])
    first, second = np.meshgrid(*[known_to(device, values)] * 2)
    result = getattr(imgpipe, name)(first, second, out_dtype="float32", device=device)
    expected = held(OPERATIONS[name](first, second, dtype=float))
    np.testing.assert_array_equal(known_to(device, result), known_to(device, expected))


def test_a_quotient_of_whole_numbers(device):
    first, second = np.meshgrid(*[np.arange(0, 65536, 257, np.uint16)] * 2)
    result = imgpipe.div(first, second // 3, out_dtype="float32", device=device)
    np.testing.assert_array_equal(result, held(first / (second // 3)))


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("number", [1.5, 2.0**127, 1e39])
def test_with_a_number(device, name, number):
    values = np.tile(known_to(device, EDGES), (3, 7))
    result = getattr(imgpipe, name)(values, number, out_dtype="float32", device=device)
    expected = held(OPERATIONS[name](values.astype(float), number))
    np.testing.assert_array_equal(known_to(device, result), known_to(device, expected))


@pytest.mark.parametrize("level", [0.1, 0.7, -0.1, 100, 1e-50, 2**24 + 1.5])
def test_a_level_between_two_floats(device, level):
    nearest = np.float32(level)
    values = np.array([[np.nextafter(nearest, -LARGEST), nearest, np.nextafter(nearest, LARGEST), *EDGES]] * 2)
    values = known_to(device, values)
    result = imgpipe.threshold(values, level=level, device=device)
    np.testing.assert_array_equal(result != 0, values.astype(float) > level)


def test_rounding_to_int32(device):
    near = [2**31, 2**31 - 128, -(2**31), -(2**31) - 256, 2**23 + 1, 2**23 - 0.5, 0.5, 1.5, -2.5, -0.4]
    values = np.tile(np.concatenate([EDGES, np.float32(near)]), (2, 5))
    expected = np.rint(np.nan_to_num(values.astype(float))).clip(-(2**31), 2**31 - 1)
    np.testing.assert_array_equal(imgpipe.clamp(values, to="int32", device=device), expected)
