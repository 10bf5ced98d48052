"""Every declared stage, against what an image knows of its pixels. A stage that is added later is covered too."""

import re

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import imgpipe
from imgpipe.graph.content import Content
from imgpipe.stages import all_stages
from tests import oracle

HEIGHT, WIDTH = 40, 48
OPERANDS = {"dark.png", "other.png", "flat.npy", "weights.npy"}
EXAMPLES = [f"{name} {re.sub(r'--format .*', '', stage.example)}".strip() for name, stage in all_stages().items()]
CHAINS = [chain.replace("300,300,195,195", "50,50,24,20") for chain in EXAMPLES] + [
    "blur --sigma 1 --border valid",
    "blur --sigma 1 --sigma-z 1",
    "conv --kernel=0,-1,0;-1,5,-1;0,-1,0 --border constant --value 7",
    "conv1d --axis z --kernel 1,2,1 --normalize --border valid",
    "expr 'v[1, 0] - mean(v)'",
    "expr 'median(v) + x'",
    "laplacian --border valid",
    "median --window 4x3 --outliers 9 --border valid",
    "median --window 3x3x3",
    "pool --window 3x3 --op sum",
    "project --op mean",
    "project --op median",
    "resize 170% --method lanczos",
    "resize 30x30 --fit pad --method nearest",
    "rotate 90",
    "sobel",
    "threshold --level otsu",
    "threshold --window 5",
    "warp --matrix '1,0,0.5,0;0,1,0,0;0,0,1,0' --method linear",
]
# A gradient has no true value beside a hole, and a mosaic's colours cannot stand in for each other.
SPREADING = ("sobel", "laplacian", "demosaic", "expr 'v[")


def scene(channels):
    noise = oracle.pixels((3, HEIGHT, WIDTH, channels), "uint8").astype(float)
    return np.rint(ndimage.gaussian_filter(noise, (0, 1, 1, 0)) * 1.5 - 60).astype("uint8")


def holes():
    """Single pixels, a block, and a piece of the edge."""
    hole = np.random.default_rng(0).random((3, HEIGHT, WIDTH, 1)) < 0.01
    hole[:, 20:26, 9:16] = hole[:, :2, 30:36] = True
    return hole


def channels_for(chain):
    return 1 if chain.startswith(("bayer", "demosaic")) else 3


def floats_for(chain):
    """Gives floats up to 255, or up to 1 for the stages that take that for white."""
    values = scene(channels_for(chain)).astype("float32")
    return values / 255 if chain.startswith(("depth", "invert", "gamma")) else values


@pytest.fixture(autouse=True)
def _operands(_in_empty_folder):
    for name in OPERANDS:
        values = oracle.pixels((HEIGHT, WIDTH), "uint8", 5) | 1
        np.save(name, values) if name.endswith("npy") else Image.fromarray(values).save(name)


@pytest.mark.filterwarnings("ignore:imgpipe")
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.sweep(len(CHAINS))
def test_missing_pixels_reach_no_others_and_stay_where_they_were(device, chain, dtype):
    values = scene(channels_for(chain)).astype(dtype) if dtype == "uint8" else floats_for(chain)
    hole, run = np.broadcast_to(holes(), values.shape), imgpipe.Pipeline(chain)
    first, second = (run(np.ma.masked_array(np.where(hole, each, values), hole), layout="nhwc") for each in (0, 255))
    if chain.startswith("stats"):
        assert first.tolist() == second.tolist() and (first["missing"] == hole.sum((1, 2)).ravel()).all()
        return
    np.testing.assert_array_equal(first.mask, second.mask)
    np.testing.assert_array_equal(first.compressed(), second.compressed())
    assert np.isfinite(first.compressed()).all() or chain.startswith("distance")
    whole = run(np.ma.masked_array(values, False), layout="nhwc")
    assert first.dtype == whole.dtype
    assert first.mask.mean() <= whole.mask.mean() + hole.mean() * (12 if chain.startswith(SPREADING) else 1.5)
    is_in_place = first.shape == values.shape and not chain.startswith(("flip", "rotate", "warp", "undistort", "align"))
    if is_in_place and not chain.startswith(SPREADING):
        np.testing.assert_array_equal(first.mask, hole)


@pytest.mark.filterwarnings("ignore:imgpipe")
@pytest.mark.parametrize("chain", [chain for chain in CHAINS if not chain.startswith("stats")])
def test_a_mask_that_hides_nothing_changes_nothing(device, chain):
    values, run = floats_for(chain), imgpipe.Pipeline(chain)
    plain, masked = run(values, layout="nhwc"), run(np.ma.masked_array(values, False), layout="nhwc")
    # At the edge of a warp, one takes in the fill and the other does not.
    is_edge = ndimage.maximum_filter(masked.mask, (1,) * (plain.ndim - 3) + (7, 7, 1))
    if chain.startswith(("rotate 7", "warp", "undistort", "align")):
        is_edge[..., :3, :, :] = is_edge[..., -3:, :, :] = is_edge[..., :3, :] = is_edge[..., -3:, :] = True
        is_edge[[0, -1]] |= chain.startswith("warp --matrix '1,0,0.5")
    np.testing.assert_allclose(masked.data[~is_edge], plain[~is_edge], rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("chain", [chain for chain in CHAINS if not chain.startswith("stats")])
def test_the_colours_of_transparent_pixels_reach_no_others(device, command, chain):
    values, hole, found = scene(channels_for(chain)), holes(), []
    for hidden in (0, 255):
        frames = np.concatenate([np.where(hole, hidden, values), ~hole * 255], 3).astype("uint8")
        first, *others = map(Image.fromarray, frames)
        first.save("in.tif", save_all=True, append_images=others)
        command(f'run "{chain}" in.tif -o out.npy --out-dtype float32')
        found.append(np.load("out.npy"))
    has_alpha = not chain.startswith(("sum", "dot", "label", "distance", "maxima", "watershed", "separate"))
    is_shown = found[0][..., -1] > 0 if has_alpha else ...
    if chain.startswith("bayer"):  # its alpha is that of one pixel in four
        found = [each[..., 0] for each in found]
    np.testing.assert_array_equal(found[0][is_shown], found[1][is_shown])


@pytest.mark.filterwarnings("ignore:imgpipe")
@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("chain", [chain for chain in CHAINS if not chain.startswith("stats")])
@pytest.mark.sweep(len(CHAINS))
def test_an_array_saturates_only_by_a_filters_overshoot(device, chain, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.where(oracle.pixels((3, HEIGHT, WIDTH, channels_for(chain)), "uint8") > 99, high, low).astype(dtype)
    run = imgpipe.Pipeline(chain)
    found, exact = run(values, layout="nhwc"), run(values, layout="nhwc", out_dtype="float64")
    call = next(each for each in run._calls.values() if not each.composed.asker)
    if call.composed.images[-1].content is Content.PICTURE and found.dtype.kind != "f":
        # A filter overshoots by a share of its input's range, and keeps the rest.
        assert found.dtype in (dtype, "uint8", "uint16")
        exact = np.nan_to_num(exact).clip(*(getattr(np.iinfo(found.dtype), end) for end in ("min", "max")))
    np.testing.assert_allclose(found, exact, rtol=2e-3, atol=0.51 + 2e-4 * (high - low))
