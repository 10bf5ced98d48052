"""Between an infinity and a number lies that infinity, as in the logarithm of an image with zeros."""

import numpy as np
import pytest

import imgpipe

INF = np.inf


@pytest.mark.parametrize("percent", [10, 37.5, 50, 90])
@pytest.mark.parametrize(
    ("pair", "expected"), [((-INF, 3), -INF), ((3, INF), INF), ((-INF, -INF), -INF), ((-INF, INF), np.nan)]
)
def test_a_percentile_beside_an_infinity(device, percent, pair, expected):
    row = np.array([pair], np.float32)
    np.testing.assert_equal(imgpipe.stats(row, percentile=percent, device=device)[0][-1], expected)
    frames = row.reshape(2, 1, 1)
    projected = imgpipe.project(frames, op="percentile", percentile=percent, layout="nhw", device=device)
    np.testing.assert_equal(projected.item(), expected)
