"""An output is of its input's kind, unless something says otherwise."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence, JpegImagePlugin

from imgpipe.formats.shared import qualities
from imgpipe.formats.shared.coding import is_black_and_white

SAMPLE = Path(__file__).parents[2] / "samples" / "buildings.bin"


def photo():
    grey = np.fromfile(SAMPLE, np.uint8).reshape(390, 390)
    return Image.fromarray(np.stack([grey[:128, :160], grey[1:129, :160], grey[:128, 2:162] // 2], 2))


def scan():
    return Image.fromarray(np.kron(np.random.default_rng(0).random((20, 25)) > 0.2, np.ones((9, 7), bool)))


def pixels(path, mode="RGB"):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode)).astype(int)


def only_output():
    (path,) = Path("out").glob("[!.]*")
    return path


@pytest.mark.parametrize(("quality", "subsampling"), [(75, 2), (80, 0), (93, 2), (98, 0), (100, 0)])
@pytest.mark.parametrize("target", ["out/", "out/b.jpg"])
def test_a_jpeg_keeps_its_tables_and_its_sampling(command, quality, subsampling, target):
    photo().save("a.JPEG", quality=quality, subsampling=subsampling)
    command(f"blur a.JPEG -o {target}")
    with Image.open("a.JPEG") as before, Image.open(only_output()) as after:
        assert after.quantization == before.quantization and JpegImagePlugin.get_sampling(after) == subsampling
    assert only_output().name == ("a.JPEG" if target == "out/" else "b.jpg")


@pytest.mark.parametrize("tables", ["web_low", "web_high", "medium", "maximum"])
def test_other_tables_get_a_quality_that_is_no_lower(command, tables):
    photo().save("a.jpg", quality=tables)
    command("convert a.jpg -o out/")
    with Image.open("a.jpg") as before, Image.open("out/a.jpg") as after:
        assert all(sum(after.quantization[n]) <= sum(before.quantization[n]) for n in (0, 1))
    assert os.path.getsize("out/a.jpg") < 2.5 * os.path.getsize("a.jpg")


@pytest.mark.parametrize("ext", ["webp", "avif"])
@pytest.mark.parametrize("quality", [40, 80, 97])
def test_a_lossy_picture_loses_no_more_than_it_did(command, ext, quality):
    photo().save(f"a.{ext}", quality=quality)
    command(f"flip a.{ext} -o out/")
    given = pixels(f"a.{ext}")
    assert 0 < np.abs(pixels(f"out/a.{ext}")[:, ::-1] - given).mean() < np.abs(given - np.asarray(photo())).mean()
    assert os.path.getsize(f"out/a.{ext}") < (1.4 if quality > 75 else 3) * os.path.getsize(f"a.{ext}")


@pytest.mark.parametrize("ext", ["webp", "avif", "jxl", "jp2"])
@pytest.mark.parametrize("is_lossy", [True, False])
def test_lossy_stays_lossy_and_lossless_lossless(command, ext, is_lossy):
    photo().save("a.png")
    command(f"convert a.png -o a.{ext} {'--quality 80' * is_lossy}")
    command(f"flip a.{ext} -o out/")
    command(f"flip a.{ext} -o exact.png")
    command(f"convert out/a.{ext} -o got.png")
    assert (pixels("got.png") != pixels("exact.png")).any() == is_lossy


@pytest.mark.parametrize("ext", ["webp", "avif"])
def test_the_web_formats_are_lossy_after_a_jpeg(command, ext):
    photo().save("a.jpg")
    command(f"convert a.jpg -o lossy.{ext}")
    command(f"convert a.jpg -o exact.{ext} --quality lossless")
    command(f"convert exact.{ext} -o exact.png")
    np.testing.assert_array_equal(pixels("exact.png"), pixels("a.jpg"))
    assert 2 * os.path.getsize(f"lossy.{ext}") < os.path.getsize(f"exact.{ext}")
    assert "lossless" in command("convert a.jpg -o b.jpg --quality lossless", 2).message


@pytest.mark.parametrize(
    ("job", "name"),
    [
        ("gray a.jpg", "a.jpg"),
        ("sobel --magnitude a.jpg", "a.png"),
        ("threshold a.jpg", "a.png"),
        ("run 'gray | threshold | label' a.jpg", "a.tiff"),
        ("run 'gray | threshold | label' --out-dtype uint16 a.jpg", "a.png"),
        ("blur a.jpg --quality lossless", "a.png"),
        ("depth --to uint16 a.jpg", "a.png"),
        ("depth --to float32 a.jpg", "a.tiff"),
        ("blur --stack a.jpg a.jpg", "a.png"),
        ("depth --to uint16 a.bmp", "a.png"),
        ("gray a.ppm", "a.pgm"),
        ("gray a.pnm", "a.pnm"),
    ],
)
def test_what_a_kind_cannot_hold_takes_a_lossless_one(command, job, name):
    for ext in ("jpg", "bmp", "ppm", "pnm"):
        photo().save(f"a.{ext}")
    command(f"{job} -o out/")
    assert only_output().name == name


@pytest.mark.posix
def test_stdout_is_of_the_kind_in_a_file_and_lossless_in_a_pipe(shell):
    photo().save("a.jpg")
    shell("imgpipe flip a.jpg > file; imgpipe flip a.jpg | cat > piped; imgpipe flip a.jpg --format webp | cat > web")
    assert Path("file").read_bytes().startswith(b"\xff\xd8")
    for name in ("piped", "web"):
        np.testing.assert_array_equal(pixels(name), pixels("a.jpg")[:, ::-1])


def shown(path):
    with Image.open(path) as image:
        frames = [(np.array(each.convert("RGBA")), each.info.get("duration")) for each in ImageSequence.Iterator(image)]
        return (
            np.stack([each * (each[..., 3:] > 0) for each, _ in frames]),
            [ms for _, ms in frames],
            image.info.get("loop"),
        )


@pytest.mark.parametrize("has_alpha", [True, False])
@pytest.mark.parametrize("loop", [{}, {"loop": 0}, {"loop": 3}])
def test_a_gif_stays_one(command, has_alpha, loop):
    frames = [photo().quantize(200).convert("RGBA") for _ in range(3)]
    for index, frame in enumerate(frames):
        frame.paste((255, 0, 0, 0 if has_alpha else 255), (30 * index, 9, 30 * index + 20, 40))
    frames[0].save("a.gif", save_all=True, append_images=frames[1:], duration=[30, 120, 70], disposal=2, **loop)
    command("flip a.gif -o out/")
    (before, *timing), (after, *kept) = shown("a.gif"), shown("out/a.gif")
    np.testing.assert_array_equal(after, before[:, :, ::-1])
    assert kept == timing and (before[..., 3].min() == 0) == has_alpha
    command("blur a.gif -o out/")
    command("blur a.gif -o exact.png")
    exact, reduced = shown("exact.png")[0], shown("out/a.gif")[0]
    assert np.abs(exact.astype(int) - reduced)[exact[..., 3] == 255].mean() < 2


def test_equal_frames_of_a_gif_stay_apart(command):
    np.save("a.npy", np.full((3, 4, 5, 3), (9, 80, 200), np.uint8))
    command("convert a.npy --layout nhwc -o a.gif")
    assert shown("a.gif")[0][..., :3].tolist() == np.load("a.npy").tolist()


@pytest.mark.parametrize("ext", ["png", "pbm", "bmp", "tif"])
@pytest.mark.parametrize(
    ("chain", "is_kept"),
    [
        *((chain, True) for chain in ("rotate 90", "invert | median", "open --disk 2", "blur | threshold")),
        ("pad 3 3 3 3 --mode constant --value 255 | resize 50% --method nearest", True),
        ("pad 3 3 3 3 --mode constant --value 128", False),
        ("blur", False),
    ],
)
@pytest.mark.sweep(10)
def test_one_bit_stays_one_bit(command, ext, chain, is_kept):
    scan().save(f"a.{ext}")
    scan().convert("L").save("grey.png")
    command(f"run '{chain}' a.{ext} -o out/")
    command(f"run '{chain}' grey.png -o expected.png")
    np.testing.assert_array_equal(pixels(only_output(), "L"), pixels("expected.png", "L"))
    with Image.open(only_output()) as image:
        assert image.mode == ("1" if is_kept else "L")


def test_a_fax_stays_as_small(command, monkeypatch):
    monkeypatch.setattr("imgpipe.formats.tiff.write._COMPRESSED_STRIP_BYTES", 2000)
    scan().save("a.tif", compression="group4", save_all=True, append_images=[scan().rotate(180)], dpi=(300, 300))
    command("flip a.tif -o out/")
    command("flip a.tif -o plain.tif --compression 0")
    command("flip a.tif -o bytes.tif --out-dtype uint8")
    command("flip a.tif -o a.npy")
    assert os.path.getsize("out/a.tif") < 1.3 * os.path.getsize("a.tif")
    assert is_black_and_white(np.load("a.npy")) and np.load("a.npy").max() == 255
    for name, mode, compression in (("out/a.tif", "1", "group4"), ("plain.tif", "1", "raw"), ("bytes.tif", "L", "")):
        with Image.open(name) as image:
            for page, expected in zip(ImageSequence.Iterator(image), np.load("a.npy"), strict=True):
                assert page.mode == mode and compression in page.info["compression"] and page.info["dpi"] == (300, 300)
                np.testing.assert_array_equal(page.convert("L"), expected.squeeze())


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
@pytest.mark.parametrize("coding", [{"compression": "lzw"}, {"compression": "zstd", "predictor": True}, {}])
def test_a_compressed_tiff_stays_compressed(command, dtype, coding):
    values = (np.indices((60, 70, 3)).sum(0) // 2).astype(dtype)
    tifffile.imwrite("a.tif", values, photometric="rgb", **(coding if dtype != "int64" else {"compression": "lzw"}))
    command("flip a.tif -o out/")
    command("flip a.tif -o plain.tif --compression 0")
    with tifffile.TiffFile("a.tif") as given, tifffile.TiffFile("out/a.tif") as kept:
        assert (kept.pages[0].compression == 1) == (given.pages[0].compression == 1)
        assert kept.pages[0].predictor == given.pages[0].predictor
        np.testing.assert_array_equal(kept.asarray(), values[:, ::-1])
    assert os.path.getsize("plain.tif") > values.nbytes


def test_a_sidecar_gives_a_sidecar(command):
    np.save("a.npy", np.arange(12, dtype="uint16").reshape(3, 4))
    command("convert a.npy -o a.bin --sidecar")
    assert json.loads(command("transpose a.bin -o b.bin --json").stdout)["outputs"] == ["b.bin", "b.bin.json"]
    command("transpose b.bin -o b.npy")
    np.testing.assert_array_equal(np.load("b.npy").squeeze(), np.load("a.npy"))
    assert command("flip a.bin").stdout == np.load("a.npy")[:, ::-1].tobytes()


@pytest.mark.parametrize("quality", [1, 20, 50, 77, 100])
def test_libjpeg_s_own_qualities_are_told_exactly(quality):
    photo().save(stream := io.BytesIO(), "JPEG", quality=quality)
    with Image.open(stream) as image:
        assert qualities.of_jpeg(tuple(map(tuple, image.quantization.values()))) == quality
