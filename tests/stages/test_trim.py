"""`trim` crops plain margins, which an earlier phase of the job finds."""

import os

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageChops

import imgpipe


def framed(seed, dtype="uint8", channels=(), margin=7):
    """Gives noise within margins of seeded widths, and that noise."""
    chance = np.random.default_rng(seed)
    inside = chance.integers(20, 100, (*chance.integers(1, 40, 2), *channels)).astype(dtype)
    widths = [*chance.integers([[1, 0], [0, 0]], 9), *[(0, 0)] * len(channels)]
    return np.pad(inside, widths, constant_values=margin), inside


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint64", "float16", "float32", "float64"])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_one_pipeline_finds_each_pictures_own_margins(device, dtype, channels):
    pipeline = imgpipe.Pipeline("trim")
    for seed in range(3):
        picture, inside = framed(seed, dtype, channels)
        for _ in range(2):
            np.testing.assert_array_equal(pipeline(picture, device=device), inside, strict=True)
            picture, inside = np.ascontiguousarray(picture[:, ::-1]), inside[:, ::-1]


@pytest.mark.parametrize(("tolerance", "level"), [(0, 0), (2, 2), (2.5, 2), ("2%", 5), (9, 9)])
def test_the_tolerance_is_pillows_difference(device, tolerance, level):
    picture = np.full((30, 40, 3), 200, np.uint8)
    for step in range(1, 13):
        picture[step : 30 - step, step + 1 : 40 - step, step % 3] = 200 + step * (-1) ** step
    image = Image.fromarray(picture)
    apart = ImageChops.difference(image, Image.new("RGB", image.size, (200, 200, 200)))
    expected = image.crop(apart.point(lambda each: each > level).getbbox())
    np.testing.assert_array_equal(imgpipe.trim(picture, tolerance=tolerance, device=device), expected)


@pytest.mark.parametrize("margin", [np.nan, np.inf, -0.0])
def test_margins_of_odd_floats(device, margin):
    picture, inside = framed(1, "float32", margin=margin)
    np.testing.assert_array_equal(imgpipe.trim(picture, device=device), inside)


def test_nan_is_content_within_a_margin_of_zeros(device):
    picture = np.zeros((5, 6), np.float32)
    picture[2, 3] = np.nan
    assert imgpipe.trim(picture, device=device).shape == (1, 1)


def test_transparent_margins_may_hide_any_colour(command, device):
    picture = np.random.default_rng(0).integers(1, 256, (20, 30, 4), np.uint8)
    picture[:3, :, 3] = picture[:, 25:, 3] = 0
    picture[3, :25, :3] = 0
    Image.fromarray(picture).save("logo.png")
    command(f"trim logo.png -o out.png --device {device}")
    np.testing.assert_array_equal(Image.open("out.png"), picture[3:, :25])


def test_missing_margins_go_and_holes_stay(device):
    values = np.ma.masked_array(np.arange(48).reshape(6, 8), True)
    values.mask[2:5, 1:7], values.mask[3, 3] = False, True
    result = imgpipe.trim(values, device=device)
    assert result.tolist() == values[2:5, 1:7].tolist()


def test_frames_lose_the_margins_that_they_share(device):
    stack = np.zeros((2, 9, 9), np.uint16)
    stack[0, 2, 3], stack[1], stack[1, 6, 5] = 1, 50, 0
    np.testing.assert_array_equal(imgpipe.trim(stack, layout="nhw", device=device), stack[:, 2:7, 3:6])


def test_a_batch_names_a_picture_that_is_all_margin_and_goes_on(command, device):
    os.mkdir("in")
    for seed in range(4):
        tifffile.imwrite(f"in/{seed}.tif", framed(seed)[0] * (seed != 2))
    assert "2.tif: trim would leave nothing" in command(f"trim in -o out/ --device {device}", 1).message
    for seed in (0, 1, 3):
        np.testing.assert_array_equal(tifffile.imread(f"out/{seed}.tif"), framed(seed)[1])


@pytest.mark.parametrize("chain", ["trim | trim | add --with inside.npy", "expr 'trim(trim(v)) * 2'"])
def test_later_stages_see_the_size_that_was_found(command, device, chain):
    picture, inside = framed(5)
    np.save("in.npy", np.pad(picture, 2))
    np.save("inside.npy", inside)
    command(f'run "{chain}" in.npy -o out.npy --device {device}')
    np.testing.assert_array_equal(np.load("out.npy"), inside * 2)


def test_each_collected_input_has_its_own_margins(command, device):
    inside = framed(0)[1]
    for number in range(3):
        np.save(f"{number}.npy", np.pad(inside + number, [(1 + number, 2), (3, number)]))
    command(f"trim 0.npy 1.npy 2.npy --collect -o out.npy --device {device}")
    np.testing.assert_array_equal(np.load("out.npy"), [inside, inside + 1, inside + 2])


def test_a_palette_stays_though_two_of_its_numbers_are_the_margin(command):
    numbers = np.zeros((6, 6), np.uint8)
    numbers[5], numbers[2:4, 1:3] = 1, 2
    picture = Image.fromarray(numbers, "P")
    picture.putpalette([9, 9, 99, 9, 9, 99, 200, 0, 0])
    picture.save("in.png")
    command("trim in.png -o out.png")
    with Image.open("out.png") as result:
        assert (result.mode, result.size) == ("P", (2, 2))


def test_a_pipe_is_read_once(shell):
    frames = np.stack([framed(3)[0]] * 2)
    frames.tofile("in.bin")
    height, width = frames.shape[1:]
    shell(f"cat in.bin | imgpipe trim - --size {width}x{height} --frames all --format npy -o - > out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), [framed(3)[1]] * 2)


def test_explain_shows_the_phase_and_the_size(command):
    picture, inside = framed(2)
    np.save("in.npy", picture)
    text = command("trim in.npy -o out.npy --explain").stdout.decode()
    assert "the shape that trim gives" in text and f"output   {inside.shape[1]}x{inside.shape[0]}" in text


def test_a_map_loses_its_collar_and_keeps_its_place(command, device):
    rasterio = pytest.importorskip("rasterio")
    heights = np.full((20, 30), -9999, np.int16)
    heights[4:15, 6:28] = 0
    place, moved = (rasterio.Affine(10, 0, x, 0, -10, y) for x, y in ((500_000, 4_000_000), (500_060, 3_999_960)))
    with rasterio.open("in.tif", "w", "GTiff", 30, 20, 1, "EPSG:32633", place, "int16", -9999) as file:
        file.write(heights, 1)
    command(f"trim in.tif -o out.tif --device {device}")
    with rasterio.open("out.tif") as file:
        assert (file.shape, file.nodata, file.transform) == ((11, 22), -9999, moved)
