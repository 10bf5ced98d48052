"""compare's tolerances, measures and folders."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import oracle
from tests.conftest import ROOT

SCENE = np.fromfile(ROOT / "samples" / "buildings.bin", "uint8").reshape(390, 390)[200:260, 100:180]
SCENE = SCENE ^ np.random.default_rng(0).integers(0, 32, SCENE.shape, "uint8")
COLOURS = np.stack([SCENE, SCENE // 2, 255 - SCENE], -1)


@pytest.fixture(params=[1 << 20, 500, 50], ids=["whole", "rows", "parts of rows"])
def any_boxes(request, monkeypatch):
    monkeypatch.setattr("imgpipe.storage.scans._BOX_VALUES", request.param)


@pytest.fixture
def compared(command):
    def facts(a, b, options="", status=1):
        np.save("a.npy", a)
        np.save("b.npy", b)
        return json.loads(command(f"compare {options} a.npy b.npy --json", status).stdout)

    return facts


def test_rtol_is_numpys_with_a_as_the_reference(compared, any_boxes):
    random = np.random.default_rng(0)
    a = random.normal(size=(30, 40)) * 10.0 ** random.integers(-3, 4, (30, 40))
    b = a * random.normal(1, 0.01, a.shape)
    differs = ~np.isclose(b, a, rtol=0.02, atol=1e-4)
    facts = compared(a, b, "--rtol 0.02 --tolerance 1e-4")
    assert facts["differing"] == differs.sum()
    assert facts["worst"]["difference"] == np.abs(a - b)[differs].max() < np.abs(a - b).max()


@pytest.mark.parametrize("option", ["--rtol 1e300", "--ulps 1000000"])
def test_no_tolerance_passes_infinity_or_nan(compared, option):
    largest = np.finfo("float32").max
    a, b = np.array([[np.inf, np.nan, np.inf, largest, 1, np.inf], [np.inf, np.nan, largest, np.inf, np.nan, -np.inf]])
    assert compared(a.astype("float32"), b.astype("float32"), option)["differing"] == 4


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_ulps_are_steps_of_nextafter(compared, dtype):
    a = b = np.array([-2, -1, -np.finfo(dtype).smallest_subnormal, -0.0, 0, 0.3, 1, 1000], dtype)
    for _ in range(3):
        b = np.nextafter(b, np.array(np.inf, dtype))
    assert compared(a, b, "--ulps 3", 0)["ulps"] == 3
    facts = compared(a, b, "--ulps 2")
    assert facts["differing"] == len(a) and "rounding of floats" in facts["hint"]


def test_ulps_are_those_of_the_narrower_type(compared):
    exact = np.linspace(0.1, 9, 50)
    assert compared(exact, exact.astype("float32"), "--ulps 0", 0)["ulps"] == 0
    assert compared(np.array([-128, 5], "int8"), np.array([127, 7], "int8"), "--ulps 2")["ulps"] == 255


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("int16", 65535), ("float32", 255), ("bool", 1)])
def test_ssim_and_psnr_are_scikit_images(compared, any_boxes, dtype, white):
    metrics = pytest.importorskip("skimage.metrics")
    noise = np.random.default_rng(0).integers(-20, 20, (20, 30, 3))
    a = COLOURS[:20, :30].copy()
    a[0, 0] = 255
    a, b = ((each > 128 if dtype == "bool" else each).astype(dtype) for each in (a, np.clip(a + noise, 0, 255)))
    facts, real = compared(a, b, "--ssim"), (a.astype(float), b.astype(float))
    assert facts["ssim"] == pytest.approx(metrics.structural_similarity(*real, data_range=white, channel_axis=2), 1e-9)
    assert facts["psnr"] == pytest.approx(metrics.peak_signal_noise_ratio(*real, data_range=white))


def test_ssim_of_a_box_a_mask_and_a_signal(compared):
    ssim = pytest.importorskip("skimage.metrics").structural_similarity
    b, mask = np.roll(SCENE, 2, 0), np.zeros(SCENE.shape, "uint8")
    mask[5:35, 10:30] = 1
    np.save("mask.npy", mask)
    for options in ("--box 10,5,20,30", "--mask mask.npy"):
        assert compared(SCENE, b, f"{options} --ssim")["ssim"] == pytest.approx(
            ssim(SCENE[5:35, 10:30], b[5:35, 10:30])
        )
    assert compared(SCENE[9], b[9], "--ssim")["ssim"] == pytest.approx(ssim(SCENE[9], b[9]))
    assert compared(SCENE[:5], b[:5], "--ssim 0")["ssim"] == "nan"


def test_a_least_ssim_decides(compared, command):
    found = compared(SCENE, SCENE ^ 1, "--ssim")["ssim"]
    assert b"alike" in command(f"compare a.npy b.npy --ssim {found - 1e-6}").stdout
    command(f"compare a.npy b.npy --ssim {found + 1e-6}", 1)
    assert b"PSNR inf dB, SSIM 1.0" in command("compare a.npy a.npy --ssim").stdout


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda a: a[::-1], "upside down"),
        (lambda a: a[:, ::-1], "mirrored"),
        (lambda a: a[..., ::-1], "RGB and BGR"),
        (lambda a: np.minimum(a.astype(int) + 16, 255).astype("uint8"), "plus 16"),
        (lambda a: a.astype("uint16") * 4, "times 4"),
        (lambda a: a * 0, "0 throughout"),
        (lambda a: np.where([0, 1, 0], np.roll(a, 9, 0), a), "only channel 1"),
        (lambda a: np.pad(a[2:-2, 2:-2], [(2, 2), (2, 2), (0, 0)]), "depth of 2"),
        (lambda a: a ^ 1, "rounding mode"),
        (lambda a: oracle.pixels(a.shape, "uint8"), None),
    ],
)
def test_guesses_at_the_cause(compared, monkeypatch, spoil, words):
    for values in (1 << 20, 3000):
        monkeypatch.setattr("imgpipe.storage.scans._BOX_VALUES", values)
        hint = compared(COLOURS, spoil(COLOURS))["hint"]
        assert words in hint if words else hint is None


def test_the_picture_marks_all_frames(command, any_boxes):
    a = np.stack([SCENE] * 3)
    b = a.copy()
    b[0, 3, 4] = b[2, 50, 70] = b[1, 0, 0] = ~SCENE[0, 0]
    np.save("a.npy", a)
    np.save("b.npy", b)
    command("compare a.npy b.npy --layout nhw --box 1,1,75,55 --diff diff.png", 1)
    picture = np.asarray(Image.open("diff.png"))
    assert np.argwhere(picture[..., 0] == 255).tolist() == [[3, 4], [50, 70]]
    assert picture[10:40, 10:70].all() and not picture[56:].any()


UNFINISHED = """module bench;
  reg [11:0] words [0:11];
  integer i;
  initial begin
    for (i = 4; i < 12; i = i + 1) words[i] = i;
    words[1] = 12'hzzz; words[2] = 12'h0x2; words[3] = 12'b0000_0000_001x;
    $writememh("out.hex", words);
  end
endmodule
"""


def test_unknown_words_differ_unless_they_are_left_out(command, tool):
    Path("bench.v").write_text(UNFINISHED)
    tool("iverilog bench.v -o bench && vvp bench")
    np.save("golden.npy", np.arange(12, dtype="uint16").reshape(3, 4))
    np.save("mask.npy", np.arange(12).reshape(3, 4) > 3)
    job = "compare golden.npy out.hex --dtype uint12"
    facts = json.loads(command(f"{job} --tolerance 5000 --json", 1).stdout)
    assert (facts["differing"], facts["unknown"], facts["first"]["b"], facts["psnr"]) == (4, 4, "x", "inf")
    assert "x or z" in facts["hint"]
    command(f"{job} --box 0,1,4,2")
    command(f"{job} --mask mask.npy")
    command("compare out.hex out.hex --size 4x3 --dtype uint12", 1)


def test_an_unknown_word_is_a_whole_packed_pixel(command):
    Image.fromarray(np.array([[[1, 2, 3], [0, 0, 0]]], "uint8")).save("golden.png")
    Path("out.hex").write_text("010203 00xx00")
    assert json.loads(command("compare golden.png out.hex --pix-fmt rgb24 --json", 1).stdout)["differing"] == 3
    command("compare golden.png out.hex --pix-fmt rgb24 --box 0,0,1,1")


def test_a_prefix_is_no_unknown_digit(command):
    np.save("golden.npy", np.array([5, 31], "uint16"))
    for text in ("0x5 0x1f", "5 0x1f"):
        Path("in.hex").write_text(text)
        command("compare golden.npy in.hex --dtype uint12")


def save(path, pixels=SCENE):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith(".bin"):
        pixels.tofile(path)
    elif path.endswith(".npy"):
        np.save(path, pixels)
    else:
        Image.fromarray(pixels).save(path)


def results(command, arguments, status):
    lines = map(json.loads, command(f"compare {arguments} --json", status).stdout.splitlines())
    return [(each["name"].replace(os.sep, "/"), each["result"]) for each in lines]


@pytest.mark.parametrize("jobs", [1, 3])
def test_folders(command, jobs):
    for path in ("same.png", "moved.png", "lost.png", "broken.png", "small.png", "sub/v1.2.ome.tif"):
        save(f"a/{path}")
    for path in ("same.bin", "new.tif", "broken.png", "sub/v1.2.npy"):
        save(f"b/{path}")
    save("b/moved.npy", np.roll(SCENE, 1, 1))
    save("b/small.png", SCENE[1:])
    Path("b/broken.png").write_bytes(Path("b/broken.png").read_bytes()[:900])
    assert results(command, f"a b -r -j {jobs}", 2) == [
        ("broken.png", "trouble"),
        ("lost.png", "alone"),
        ("moved.png", "different"),
        ("new.tif", "alone"),
        ("same.png", "equal"),
        ("small.png", "trouble"),
        ("sub/v1.2.ome.tif", "equal"),
    ]
    done = command(f"compare a b -j {jobs} --diff diffs/", 2)
    text = done.stdout.decode().replace(os.sep, "/")
    assert "a/lost.png: has no partner in b" in text and "b/new.tif: has no partner in a" in text
    assert "one pixel right" in text and "same" not in text and os.listdir("diffs") == ["moved.png.diff.png"]
    assert "imgpipe: b/broken.png: " in done.message and "b/small.png: the shapes differ" in done.message
    assert "give -r" in done.message and "1 pair equal, 1 different, 2 without a partner, 2 failed" in done.message


def test_files_that_share_a_stem(command):
    for path in ("a/x.png", "a/x.tif", "b/x.png", "b/x.npy", "a/y.png", "a/y.tif", "b/y.tif"):
        save(path)
    expected = [("x.png", "equal"), ("x.tif", "equal"), ("y.tif", "equal"), ("y.png", "alone")]
    assert results(command, "a b", 1) == expected
    os.rename("b/y.tif", "b/y.tiff")
    assert "a/y.png or a/y.tif could pair with b/y.tiff" in command("compare a b -q", 2).message


def test_sidecars_records_and_notes_are_no_images(command):
    save("in/x.png")
    save("in/y.png", SCENE.T.copy())
    command("convert in -o out/ --name {stem}.bin --sidecar")
    command("convert in -o out/golden/ --format zarr")
    Path("out/x.txt").write_text("about x")
    assert results(command, "out/golden out -r", 0) == [("x.zarr", "equal"), ("y.zarr", "equal")]
    assert command("compare in out/golden").notes == []
    assert [note.split(":")[0] for note in command("compare out out/golden").notes] == ["passed over out/x.txt"]


def test_empty_folders_never_pass(command):
    os.mkdir("a"), os.mkdir("b")
    assert "has images" in command("compare a b", 2).message
    save("a/x.png")
    assert results(command, "a b", 1) == [("x.png", "alone")]
    assert "does not exist" in command("compare a c", 2).message
    assert "choose another" in command("compare a b --diff a/diffs", 2).message
