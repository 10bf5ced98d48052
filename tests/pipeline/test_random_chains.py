"""Seeded chains of stages against the oracle, over shapes, types, borders and layouts."""

import numpy as np
import pytest

import imgpipe
from tests import oracle


def inline(taps):
    return "'" + ";".join(",".join(map(repr, row)) for row in taps.tolist()) + "'"


def other_stage(random, values, exact, border):
    """As `random_stage`, for those that are no plain filter."""
    frames, channels, height, width = values.shape
    kind = random.choice(
        ["median", "erode", "dilate", "turn", "select", "frames", "branch", "mix", "wrap" if exact else "resize"]
    )
    if kind in ("median", "erode", "dilate"):
        footprint = random.random(random.integers(1, 7, 2)) < random.choice([0.6, 1])
        footprint.flat[-1] = True
        rank = {"median": footprint.sum() // 2, "erode": 0, "dilate": -1}[kind]
        text = f"{kind} --footprint {inline(footprint.astype(int))} --border {border} --value 3"
        return text, oracle.ranked(values, footprint, rank, border, 3, kind == "dilate"), 1
    if kind == "turn":
        quarters = random.integers(1, 4)
        return f"rotate {90 * quarters}", np.rot90(values, -quarters, (2, 3)), 1
    if kind == "select":
        picked = random.integers(0, channels, 3)
        return f"select --channel {inline(picked[None])} --frame ::-1", values[::-1, picked], 1
    if kind == "frames":
        return (
            ("conv1d --axis z --kernel 2,-1 --border wrap", 2 * np.roll(values, 1, 0) - values, 3)
            if frames > 1
            else ("abs", abs(values), 1)
        )
    if kind == "branch":
        return "max --with (flip --axis y | mul --with 2)", np.maximum(values, 2 * values[:, :, ::-1]), 2
    if kind == "mix":
        matrix = random.integers(1, 4, (random.integers(1, 4), channels))
        return f"mix --matrix {inline(matrix)}", np.einsum("kc,nchw->nkhw", matrix, values), matrix.sum()
    if kind == "wrap":
        return "clamp --to int11 --wrap --round floor", (np.floor(values) + 1024) % 2048 - 1024, 1
    size, method = (
        random.integers(1, 2 * np.array([width, height]) + 1),
        "cubic" if np.isfinite(values).all() else "nearest",
    )
    return f"resize {size[0]}x{size[1]} --method {method}", oracle.resized(values, *size.tolist(), method), 2


def random_stage(random, values, exact):
    """A stage's text, what it makes of `values` (N, C, H, W), and by how much it can magnify an error."""
    border = random.choice(oracle.BORDERS[: 6 if min(values.shape[2:]) > 14 else 5])
    if random.random() < 0.4:
        return other_stage(random, values, exact, border)
    kind = random.choice(
        [
            "conv",
            "conv",
            "sobel",
            "pad",
            "crop",
            "pool",
            "add",
            "mul",
            "abs",
            *(["clamp", "far"] if exact else ["blur"]),
        ]
    )
    if kind == "conv":
        size = random.integers(1, 8, 2)
        taps = random.integers(-4, 5, size) if exact else random.uniform(-1, 1, size) / size.prod() * 3
        x, y = random.integers(0, size[::-1])
        text = f"conv --kernel {inline(taps)} --border {border} --value 3 --anchor {x},{y}"
        return text, oracle.correlate(values, taps, border, 3, (x, y)), np.abs(taps).sum()
    if kind == "sobel":
        x, y = (oracle.correlate(values, taps, border) for taps in (oracle.SOBEL, oracle.SOBEL.T))
        return (
            f"sobel --magnitude --norm {'l1' if exact else 'l2'} --border {border}",
            abs(x) + abs(y) if exact else np.hypot(x, y),
            16,
        )
    if kind == "blur":
        return f"blur --sigma 1.2 --border {border}", oracle.correlate(values, oracle.gaussian(1.2), border), 1
    if kind == "pool":
        stride = int(random.integers(1, 3))
        pooled = oracle.correlate(values, np.ones((4, 8)) / 32, border, stride=(stride, stride))
        return f"pool --window 8x4 --stride {stride} --border {border}", pooled, 1
    if kind == "pad":
        widths, mode = random.integers(0, 9, 4), random.choice(oracle.BORDERS[:5])
        return f"pad {' '.join(map(str, widths))} --mode {mode}", oracle.pad(values, widths, mode), 1
    if kind == "crop" and min(values.shape[2:]) > 3:
        return "crop 1 0 1 2", values[..., 1:-2, 1:], 1
    if kind == "add":
        row = random.integers(-9, 9, (1, values.shape[3]))
        return f"add --with={inline(row)}", values + row, 1
    if kind == "far":  # wholly outside the narrower types
        distance = int(random.choice([-1, 1]) * random.choice([256, 70_000]))
        return f"add --with={distance}", values + distance, 1
    if kind == "mul":
        return "mul --with -0.75", values * -0.75, 1
    if kind == "clamp":
        return "clamp --to int16 --round floor", np.floor(values).clip(-32768, 32767), 1
    return "abs", abs(values), 1


@pytest.mark.parametrize("seed", range(160))
@pytest.mark.sweep(15)
def test_a_chain_equals_its_stages_in_full_precision(device, shrink_strips, shrink_tiles, seed):
    random, exact = np.random.default_rng(seed), seed % 2 == 0
    dtype = random.choice(
        ["uint8", "uint8", "int8", "uint16", "int16"] + ([] if exact else ["int32", "float16", "float32", "float64"])
    )
    layout = random.choice(["nchw", "nhwc"])
    shape = (
        random.choice([1, 2]),
        random.choice([1, 1, 3, 5]),
        random.choice([1, 6, 33, 33, 90]),
        random.choice([1, 7, 15, 17, 31, 33, 63, 64, 65, 129, 300]),
    )
    image = oracle.pixels(shape, dtype, seed, wild=seed % 4 < 2)
    texts, values = [], image.astype(float)
    scale = np.abs(values[np.isfinite(values)]).max(initial=0) + 10
    for _ in range(random.integers(2, 5)):
        with np.errstate(invalid="ignore"):
            text, values, gain = random_stage(random, values, exact)
        texts.append(text)
        scale *= max(gain, 1)
    if layout == "nhwc":
        image, values = np.ascontiguousarray(np.moveaxis(image, 1, 3)), np.moveaxis(values, 1, 3)
    out_dtype = (
        random.choice(["int64", "int64", "uint8", "int8", "uint16"]) if exact else random.choice(["uint8", "float32"])
    )

    def filtered():
        return imgpipe.Pipeline(" | ".join(texts))(image, layout=layout, out_dtype=out_dtype)

    result = filtered()
    oracle.assert_within(result, values, 0 if exact else 1e-5 * scale)
    shrink_tiles()
    np.testing.assert_array_equal(filtered(), result, "tiles changed the result")
    shrink_strips(max(image.nbytes // 8, 200))
    np.testing.assert_array_equal(filtered(), result, "strips changed the result")


def test_the_longest_chain(device):
    image = oracle.pixels((5, 9), "uint8")
    chain = imgpipe.Pipeline(" | ".join(["conv --kernel 0,1,0 | add --with 1"] * 128))
    np.testing.assert_array_equal(chain(image, out_dtype="int16"), image.astype(int) + 128)


def test_results_multiply_along_a_chain(device):
    image = oracle.pixels((12, 20), "uint8")
    pair = (oracle.SOBEL, oracle.SOBEL.T)
    expected = [oracle.correlate(oracle.correlate(image, first), second) for first in pair for second in pair]
    np.testing.assert_array_equal(imgpipe.Pipeline("sobel | sobel")(image, out_dtype="int16"), expected)
