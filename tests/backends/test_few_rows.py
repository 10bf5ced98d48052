"""Sums and extremes along a few long rows, which a GPU shares out among the warps of a block."""

import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from tests import oracle

LENGTHS = [511, 512, 1025, 5000, 1 << 17, (1 << 17) + 1]


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_sums(device, dtype):
    for length in LENGTHS:
        rows = oracle.pixels((3, length), dtype)
        np.testing.assert_array_equal(imgpipe.cumsum(rows, axis="x"), rows.cumsum(1, dtype="int64"))
        np.testing.assert_array_equal(imgpipe.sum(rows, axis="x"), rows.sum(1, dtype="int64", keepdims=True))


def test_extremes_pass_over_nan(device):
    for length in LENGTHS:
        row = oracle.pixels((1, length), "float32")
        row[0, ::32] = np.nan
        expected = (row - np.nanmin(row)) / (np.nanmax(row) - np.nanmin(row))
        found = imgpipe.normalize(row, out_dtype="float32")
        np.testing.assert_allclose(found / np.nanmax(found), expected, atol=1e-5)


def test_running_extremes(device):
    for length in LENGTHS:
        column = oracle.pixels((length, 1), "uint8") > 1
        np.testing.assert_array_equal(imgpipe.distance(column), ndimage.distance_transform_edt(column))
