"""Where Z is named, ranges and automatic levels go by the volume."""

import numpy as np
import pytest

import imgpipe

cv2 = pytest.importorskip("cv2")


def series():
    """TCZYX, with another brightness in every plane."""
    generator = np.random.default_rng(3)
    return (generator.random((2, 2, 3, 12, 14)) * generator.uniform(200, 4000, (2, 2, 3, 1, 1))).astype("uint16")


def run(chain, values, order):
    """Runs it with the axes stored in this order, and gives TCZYX again."""
    found = imgpipe.Pipeline(chain)(np.einsum(f"tczyx->{order}", values).copy(), layout=order)
    return np.einsum(f"{order}->tczyx", found)


@pytest.mark.parametrize("order", ["tczyx", "ztcyx", "tzyxc"])
@pytest.mark.parametrize(("option", "axes"), [("", (2, 3, 4)), ("--per frame", (3, 4)), ("--per stack", (0, 2, 3, 4))])
@pytest.mark.parametrize("is_cut", [False, True])
def test_normalize(device, shrink_strips, order, option, axes, is_cut):
    values = series().astype("float32")
    values[0, 0, 1] = values[1, 1, 0, 2, 2] = np.nan
    if is_cut:
        shrink_strips(1500)
    low, high = np.fmin.reduce(values, axes, keepdims=True), np.fmax.reduce(values, axes, keepdims=True)
    found = run(f"normalize --to float32 {option}", values, order)
    np.testing.assert_allclose(found, (values - low) / (high - low), atol=1e-6)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_percentiles(device, dtype):
    values = series().astype(dtype)
    ends = np.sort(values.reshape(2, 2, 1, 1, 1, -1)).astype(float)
    low, high = ends[..., 50], ends[..., -51]
    found = run("normalize --clip 10 --to float32", values, "tzcyx")
    np.testing.assert_allclose(found, ((values - low) / (high - low)).clip(0, 1), atol=1e-6)


@pytest.mark.parametrize("order", ["tczyx", "tzyxc"])
def test_otsu(device, order):
    values = series()
    levels = [
        [cv2.threshold(volume.reshape(1, -1), 0, 1, cv2.THRESH_OTSU)[0] for volume in channels] for channels in values
    ]
    np.testing.assert_array_equal(run("threshold", values, order) > 0, values > np.reshape(levels, (2, 2, 1, 1, 1)))


@pytest.mark.parametrize("layout", ["nhw", "tyx"])
def test_frames_that_are_no_volume_go_by_themselves(device, layout):
    assert (imgpipe.normalize(series()[0, 0], layout=layout).max((1, 2)) == 255).all()
