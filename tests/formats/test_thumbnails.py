"""A JPEG that is only shrunk is decoded at a smaller scale."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy import ndimage


def save_photo(path, size=(643, 481), orientation=1, mode="RGB", **options):
    noise = np.random.default_rng(3).normal(size=(size[1], size[0], 3))
    field = ndimage.gaussian_filter(noise, (12, 12, 0))
    exif = Image.Exif()
    exif[274], exif[315] = orientation, "A. Artist"
    picture = Image.fromarray(np.clip(128 + 40 * field / field.std() + 4 * noise, 0, 255).astype(np.uint8))
    picture.convert(mode).save(path, quality=92, exif=exif, dpi=(300, 200), **options)


def from_all_pixels(path, size, method=Image.Resampling.BICUBIC):
    with Image.open(path) as file:
        planes = [np.asarray(each.convert("F").resize(size, method)) for each in ImageOps.exif_transpose(file).split()]
    return np.stack(planes, -1).squeeze()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("side", "unit"), [(100, 2), (50, 4), (29, 8)])
@pytest.mark.sweep(8)
def test_positions_stay_in_each_orientation(device, command, orientation, side, unit):
    save_photo("in.jpg", orientation=orientation)
    job = f"resize {side}x{side} in.jpg --out-dtype float32 -o out.npy"
    assert f"at 1/{unit} of" in command(f"{job} --explain").stdout.decode()
    command(job)
    difference = np.abs(np.load("out.npy") - from_all_pixels("in.jpg", (side, side)))
    assert 0 < difference.mean() < 0.6
    assert difference.max() < 3


@pytest.mark.parametrize("options", [{"mode": "L"}, {"progressive": True}, {"subsampling": 0}, {"subsampling": 1}])
@pytest.mark.parametrize(("name", "method"), [("linear", 2), ("lanczos", 1)])
@pytest.mark.sweep(4)
def test_kinds_of_file_and_methods(device, command, options, name, method):
    save_photo("in.jpg", **options)
    command(f"resize 71x53 --method {name} in.jpg --out-dtype float32 -o out.npy")
    assert np.abs(np.load("out.npy") - from_all_pixels("in.jpg", (71, 53), method)).max() < 3


def test_a_last_column_counts_for_one(device, command):
    pixels = np.zeros((320, 321), np.uint8)
    pixels[:, -1] = 255
    Image.fromarray(pixels).save("in.jpg", quality=100)
    command("resize 20x20 in.jpg --out-dtype float32 -o out.npy")
    assert np.abs(np.load("out.npy") - from_all_pixels("in.jpg", (20, 20))).max() < 1


@pytest.mark.parametrize(
    "chain",
    [
        "resize 26%",
        "resize 40x200",
        "resize 64x48 --method area",
        "resize 10% --method area",
        "resize 70x50 --method area",
        "resize 10% --method nearest",
        "invert | resize 10%",
        "sub --with (resize 10% | resize 640x480)",
    ],
)
def test_other_chains_get_every_pixel(device, command, chain):
    save_photo("in.jpg", (640, 480))
    command("convert in.jpg -o in.ppm")
    for kind in ("jpg", "ppm"):
        command(f'run "{chain}" in.{kind} -o {kind}.npy')
    np.testing.assert_array_equal(np.load("jpg.npy"), np.load("ppm.npy"))


def test_a_batch_and_a_preview_change_nothing(device, command):
    Path("in").mkdir()
    for number in range(5):
        save_photo(f"in/{number}.jpg", (203 + 111 * number, 481 - number), 6)
    command("run 'resize 40x40 --fit cover | sharpen' in -o out/")
    for number in range(5):
        command(f"run 'resize 40x40 --fit cover | sharpen' in/{number}.jpg -o {number}.jpg --preview {number}.png")
        assert Path(f"{number}.jpg").read_bytes() == Path(f"out/{number}.jpg").read_bytes()


def test_metadata_is_that_of_a_whole_decoding(command):
    save_photo("in.jpg", orientation=6)
    command("resize 10% in.jpg -o small.jpg")
    command("resize 10% --method area in.jpg -o whole.jpg")
    with Image.open("small.jpg") as small, Image.open("whole.jpg") as whole:
        assert small.size == whole.size == (48, 64)
        assert small.info == whole.info
        assert small.getexif()[315] == "A. Artist"


def test_a_file_that_is_cut_short_is_refused(command):
    save_photo("in.jpg")
    Path("in.jpg").write_bytes(Path("in.jpg").read_bytes()[:9000])
    assert "get a whole copy" in command("resize 10% in.jpg -o out.png", 1).message
