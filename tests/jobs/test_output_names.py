"""What the outputs of a job are called, and that no two of them are one file."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


def frames(name, count=3, seed=0):
    values = np.random.default_rng(seed).integers(0, 256, (count, 40, 44, 1), dtype=np.uint8)
    np.save(name, values)
    return values[..., 0]


def written():
    return sorted(path.as_posix() for path in Path().rglob("[!.]*") if path.is_file() and path.suffix != ".npy")


@pytest.mark.parametrize(
    "arguments",
    [
        "run 'align --shifts x.csv | project --op max' a.npy -o x.csv",
        "run 'align --shifts ./out/../x.csv | project --op max' a.npy -o x.csv",
        "run 'align --shifts x.csv | project --op max' a.npy -o x.csv --explain",
        "align --shifts out/01.csv a.npy -o out/ --name {frame}.csv",
        "align --shifts out/b.01.00.csv a.npy b.npy -o out/ --name {stem}.{frame}.{index}.csv",
        "align --shifts x.zarr/x.csv a.npy -o x.zarr",
        "align --shifts out/b.zarr/x.csv a.npy b.npy -o out/ --name {stem}.zarr",
        "flip a.npy -o x.zarr --preview x.zarr/p.png",
        "flip a.npy b.npy -o out/ --name {stem}{frame}.png --preview out/b02.png",
    ],
)
def test_a_table_or_a_preview_takes_no_name_of_an_image(command, arguments):
    frames("a.npy"), frames("b.npy")
    os.mkdir("out")
    assert "choose another name" in command(arguments, 2).message and not written()


@pytest.mark.posix
@pytest.mark.parametrize(
    ("link", "target", "arguments"),
    [
        ("x.csv", "x.bin", "align --shifts x.csv a.npy -o x.bin"),
        ("x.csv", "p.png", "align --shifts x.csv a.npy -o x.bin --preview p.png"),
        ("x.csv", "x.bin.json", "align --shifts x.csv a.npy -o x.bin --sidecar"),
        ("x.bin.json", "x.bin", "flip a.npy -o x.bin --sidecar"),
        ("x.01.bin", "x.00.bin", "sobel a.npy -o x.bin"),
        ("out/02.png", "00.png", "flip a.npy -o out/{frame}.png"),
        ("out/b.tif", "a.tif", "flip a.npy b.npy -o out/{stem}.tif"),
        ("out/b", "a", "flip a.npy b.npy -o out/{stem}/x.tif"),
        ("x.csv", "out/b.tif", "align --shifts x.csv a.npy b.npy -o out/{stem}.tif"),
        ("out/b.tif", "../x.csv", "align --shifts x.csv a.npy b.npy -o out/{stem}.tif"),
    ],
)
def test_outputs_are_told_apart_by_their_real_paths(command, link, target, arguments):
    frames("a.npy"), frames("b.npy")
    os.makedirs("out/a")
    os.symlink(target, link)
    command(arguments, 2)
    assert not written()


@pytest.mark.linux
def test_the_file_behind_stdout_is_an_output_too(shell):
    frames("a.npy")
    assert "same file" in shell("imgpipe align --shifts x.csv a.npy > x.csv", 2).message


def test_numbers_that_run_together_do_not_make_one_name(command):
    np.save("a.npy", np.zeros((101, 8, 9, 1), np.uint8))
    frames("a1.npy")
    assert "both be written to out/a100.png" in command("flip a.npy a1.npy -o out/{stem}{frame}.png", 2).message
    np.save("wide.npy", np.zeros((12, 8, 9, 12), np.uint8))
    assert "same file" in command("flip wide.npy --layout nhwc --split -o out/{frame:1}{index:1}.png", 2).message
    assert not written()
    frames("a.npy")
    command("flip a.npy a1.npy -o out/{stem}{frame}.png")
    assert len(written()) == 6


def test_a_sidecar_takes_no_name_of_another_inputs_output(command):
    for name in ("a.bin", "a.bin.json"):
        Path(name).write_bytes(bytes(6))
    message = command("flip a.bin a.bin.json --size 3x2 --format raw --sidecar -o out/{name}", 2).message
    assert "both be written" in message


@pytest.mark.parametrize(
    ("target", "last"),
    [
        ("x/{frame}.png", "x/02.png"),
        ("f{frame:04}.png", "f0002.png"),
        ("x/{frame}/{stem}.png", "x/02/a.png"),
        ("x/{frame}/ --name {stem}.png", "x/02/a.png"),
    ],
)
def test_fields_work_in_the_name_of_the_output(command, target, last):
    values = frames("a.npy")
    command(f"convert a.npy -o {target}")
    assert len(written()) == 3 and np.array_equal(Image.open(last), values[2])


@pytest.mark.parametrize(
    "target", ["b/%04d.png", "f%d.tif", "%03d/x.png", "b/{:04d}.png", "{t}.png", "b/ --name %04d.png"]
)
def test_other_programs_numbering_is_refused(command, target):
    frames("a.npy")
    assert "{frame}" in command(f"convert a.npy -o {target}", 2).message and not written()


@pytest.mark.parametrize("target", ["a%20dog.tif", "50%done.tif", "{draft}.tif", "{stem}/%d/x.tif"])
def test_names_that_only_look_like_templates_stay_as_they_are(command, target):
    frames("a.npy")
    os.makedirs("{stem}/%d")
    command(f"convert a.npy -o {target}")
    assert written() == [target]


@pytest.mark.parametrize("counts", [(1, 1), (1, 3), (3, 1)])
def test_collected_frames_each_get_a_file(command, counts):
    values = np.concatenate([frames("a.npy", counts[0]), frames("b.npy", counts[1], seed=1)])
    command("convert --collect a.npy b.npy -o out/ --name f{frame}.png")
    assert np.array_equal([Image.open(name) for name in written()], values)


def test_no_collected_frame_replaces_an_input(command):
    frames("00a.npy", 1)
    values = frames("03.npy")
    assert "also an input" in command("flip --collect 00a.npy 03.npy -o {frame}.npy", 1).message
    assert np.array_equal(np.load("03.npy")[..., 0], values)


@pytest.mark.parametrize("flag", ["--collect", "--stack"])
@pytest.mark.parametrize("content", [b"", b"\x93NUMPY", None])
def test_a_bad_file_among_joined_ones_takes_the_blame(command, flag, content):
    frames("a.npy")
    if content is not None:
        Path("b.npy").write_bytes(content)
    assert command(f"convert {flag} a.npy b.npy -o x.npy", 1).message.startswith("imgpipe: b.npy: ")


def test_interleaved_raw_output_is_one_file_in_a_folder_too(command):
    np.save("a.npy", values := np.random.default_rng(0).integers(0, 256, (3, 8, 9), dtype=np.uint8))
    command("convert a.npy --layout chw --format raw --out-layout hwc -o out/")
    (name,) = written()
    assert Path(name).read_bytes() == values.transpose(1, 2, 0).tobytes()
