import json

import numpy as np
import pytest
from PIL import Image

from tests import oracle
from tests.conftest import ROOT


def test_info(shell):
    np.save("in.npy", np.array([[1, np.nan], [3, np.inf]], "float32"))
    facts = json.loads(shell("imgpipe info in.npy --json").stdout)
    assert (facts["shape"], facts["dtype"]) == ([1, 2, 2, 1], "float32")
    assert facts["stats"] == [{"min": 1, "max": 3, "mean": 2, "nan": 1, "inf": 1}]
    assert b"mean 2, NaN 1" in shell("imgpipe info in.npy").stdout


@pytest.mark.parametrize(
    ("width", "height", "dtype", "channels"), [(390, 390, "uint8", 1), (320, 240, "uint16", 1), (300, 200, "uint8", 3)]
)
def test_info_guesses_a_raw_shape(shell, width, height, dtype, channels):
    scene = np.fromfile(ROOT / "samples" / "buildings.bin", "uint8").reshape(390, 390)[-height:, :width, None]
    (scene.astype(dtype) * (9 if dtype == "uint16" else 1) // np.arange(1, channels + 1)).astype(dtype).tofile("in.bin")
    best = shell("imgpipe info in.bin").stdout.decode().splitlines()[1]
    assert best.strip() == f"--size {width}x{height} --dtype {dtype} --channels {channels}"


def test_compare_across_formats(shell):
    golden = oracle.pixels((20, 30, 3), "uint8") // 2
    Image.fromarray(golden).save("golden.png")
    golden.tofile("dump.bin")
    shell("imgpipe compare dump.bin golden.png && cat dump.bin | imgpipe compare golden.png -")
    dump = golden.copy()
    dump[8, 9, 1] += 2
    dump[10, 11, 2] += 5
    dump.tofile("dump.bin")
    facts = json.loads(shell("imgpipe compare golden.png dump.bin --json --diff diff.png", 1).stdout)
    assert (facts["differing"], facts["first"]["x"], facts["hint"]) == (2, 9, None)
    assert facts["worst"] == {
        "frame": 0,
        "x": 11,
        "y": 10,
        "channel": 2,
        "a": golden[10, 11, 2],
        "b": dump[10, 11, 2],
        "difference": 5,
    }
    assert facts["psnr"] == pytest.approx(10 * np.log10(255**2 * golden.size / 29))
    assert np.argwhere(np.asarray(Image.open("diff.png"))[..., 0] == 255).tolist() == [[8, 9], [10, 11]]
    shell("imgpipe compare golden.png dump.bin --tolerance 5")
    shell("imgpipe compare golden.png missing.bin", 2)
    shell("imgpipe compare dump.bin dump.bin", 2)
    np.save("turned.npy", golden.swapaxes(0, 1))
    assert "swapped" in shell("imgpipe compare golden.png turned.npy", 2).message


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda a: np.pad(a[1:-1, 1:-1], 1), "border"),
        (lambda a: np.roll(a, 1, 1), "one pixel right"),
        (lambda a: a.byteswap(), "--endian"),
    ],
)
def test_compare_hints(shell, spoil, words):
    golden = oracle.pixels((20, 30), "uint16")
    np.save("a.npy", golden)
    np.save("b.npy", spoil(golden))
    assert words in shell("imgpipe compare a.npy b.npy", 1).stdout.decode()


@pytest.mark.parametrize(
    ("a", "b", "status"), [([np.nan], [np.nan], 0), ([np.nan], [0.0], 1), ([2**62], [2**62 + 1], 1)]
)
def test_compare_misses_nothing(shell, a, b, status):
    np.save("a.npy", a)
    np.save("b.npy", b)
    assert shell("imgpipe compare a.npy b.npy -q", status).stdout == b""


def test_info_guesses_the_shape_of_a_bayer_dump(command):
    scene = np.asarray(
        Image.fromarray(np.fromfile(ROOT / "samples" / "buildings.bin", "uint8").reshape(390, 390)).resize((600, 400))
    )
    noise = np.random.default_rng(0).integers(0, 60, scene.shape)
    (scene * np.tile([[7, 15], [15, 4]], (200, 300)) + noise).astype("uint16").tofile("in.bin")
    best = command("info in.bin").stdout.decode().splitlines()[1]
    assert best.strip() == "--size 600x400 --dtype uint16 --channels 1"
