"""The commands that look at files and write no image, such as `info` and `compare`."""

import itertools
import json
from pathlib import Path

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


@pytest.mark.parametrize("ext", ["jpg", "png", "tif"])
def test_quick_info_decodes_nothing_and_shows_the_resolution(command, ext):
    Image.fromarray(oracle.pixels((200, 300, 3), "uint8")).save(f"in.{ext}", dpi=(300, 150))
    full, quick = (json.loads(command(f"info in.{ext} --json {option}").stdout) for option in ("", "--quick"))
    assert full.pop("stats") and quick == full and quick["dpi"] == pytest.approx([300, 150], abs=0.02)
    data = bytearray(Path(f"in.{ext}").read_bytes())
    data[2000:3000] = b"\xff\xd0" * 500
    Path(f"in.{ext}").write_bytes(data)
    assert b"resolution: 300 x 150 dpi" in command(f"info --quick in.{ext}").stdout


def test_info_searches_subfolders_in_order_past_a_bad_file(command):
    Path("in/sub").mkdir(parents=True)
    for number, name in enumerate(["a", "sub/b", "z"]):
        np.save(f"in/{name}.npy", np.full((2, 2), number))
    Path("in/bad.npy").write_text("no array")
    done = command("info -r in -j 2 --json", 1)
    assert [json.loads(line)["stats"][0]["max"] for line in done.stdout.splitlines()] == [0, 1, 2]
    assert "in/bad.npy" in done.message


@pytest.mark.parametrize("ext", ["png", "webp", "avif", "jp2"])
def test_headers_tell_what_decoding_does(command, ext):
    for channels, dtype in itertools.product((1, 2, 3, 4), ("uint8", "uint12")):
        if ext == "webp" and (channels < 3 or dtype != "uint8"):
            continue
        np.save("in.npy", oracle.pixels((9, 12, channels), "uint8").astype("uint8" if dtype == "uint8" else "uint16"))
        command(f"convert in.npy --layout hwc --out-dtype {dtype} -o out.{ext}")
        full, quick = (json.loads(command(f"info out.{ext} --json {option}").stdout) for option in ("", "--quick"))
        assert full.pop("stats") and quick == full
