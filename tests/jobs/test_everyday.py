"""The small steps of everyday jobs: rgb, letterboxes, a fill for each channel, --collect and {frame}."""

import errno
import os
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import tifffile
from PIL import Image

import imgpipe
from imgpipe.jobs.frame_files import FrameFiles
from imgpipe.machine import system
from imgpipe.stages import all_stages
from imgpipe.storage.atomic import clear_leftovers
from imgpipe.toolkit import kinds
from tests import oracle
from tests.folders import listed

RGBA = oracle.pixels((20, 30, 4), "uint8")
RGB = RGBA[..., :3]


def test_rgb_and_invert(device, command):
    Image.fromarray(RGBA).save("in.png")
    command("rgb --background 1,2,250 in.png -o out.png")
    alpha = RGBA[..., 3:] / 255
    np.testing.assert_array_equal(Image.open("out.png"), np.rint(RGB * alpha + (1 - alpha) * (1, 2, 250)))
    command("invert in.png -o out.png")
    np.testing.assert_array_equal(Image.open("out.png"), np.dstack([255 - RGB, RGBA[..., 3]]))
    np.testing.assert_array_equal(imgpipe.rgb(RGB[..., 0]), RGB[..., [0, 0, 0]])
    assert imgpipe.invert(np.array([0.25], "float32")) == 0.75


def test_letterboxes(device, command):
    found = imgpipe.resize(RGB, "15x15", fit="pad", value=(1, 2, 3))
    np.testing.assert_array_equal(found[2:12], imgpipe.resize(RGB, "15x10"))
    assert (found[[0, 1, 12, 13, 14]] == (1, 2, 3)).all()
    np.testing.assert_array_equal(imgpipe.resize(RGB, "40x40", fit="pad", shrink_only=True)[10:30, 5:35], RGB)
    for size, fit, shape in (("90x", None, (20, 30)), ("15x90", None, (20, 15)), ("25x90", "cover", (20, 25))):
        assert imgpipe.resize(RGB, size, fit=fit, shrink_only=True).shape[:2] == shape
    Image.fromarray(RGBA).save("in.png")
    for fill, expected in (("1,2,3", (1, 2, 3, 255)), ("1,2,3,4", (1, 2, 3, 4))):
        command(f"resize 30x40 --fit pad --value {fill} in.png -o out.png")
        assert Image.open("out.png").getpixel((0, 0)) == expected
    assert "2 numbers for 3 channels" in command("pad 1 1 1 1 --mode constant --value 1,2 in.png -o out.png", 2).message


FILLING = [
    f"{name} {stage.example.partition('--out-dtype')[0].replace('--border valid', '')}".replace(
        "--level 100", "--window 3"
    )
    for name, stage in all_stages().items()
    if "border" in stage.options and any(each.kind is kinds.FILL for each in stage.options.values())
    if name not in ("pad", "demosaic", "tophat", "open", "close", "expr", "rotate", "warp", "undistort", "align")
    if name != "tiles"
]


@pytest.mark.parametrize("chain", [*FILLING, "expr 'v[1, 2] - v[0, -1]'"])
def test_a_fill_for_each_channel_is_as_if_padded(device, chain):
    padded = np.empty((68, 78, 3), "uint8")
    padded[:], padded[24:-24, 24:-24] = (10, 120, 250), RGB
    found = imgpipe.Pipeline(f"{chain} --border constant --value 10,120,250")(RGB, out_dtype="float64")
    expected = imgpipe.Pipeline(f"{chain} --border constant")(padded, out_dtype="float64")
    step = round(78 / expected.shape[-2])
    inside = expected[..., 24 // step : -24 // step, 24 // step : -24 // step, :]
    np.testing.assert_allclose(
        *(each[..., 1:-1, 1:-1, :] if "canny" in chain else each for each in (found, inside)), atol=1e-3
    )


@pytest.mark.parametrize("chain", ["blur --sigma-z 1", "conv --kernel k.npy --kernel-layout zyx"])
def test_a_fill_for_each_place_of_a_c_axis(device, chain):
    np.save("k.npy", np.ones((3, 3, 3), int))
    stack = oracle.pixels((4, 2, 9, 9), "uint8").astype("float32")
    found = imgpipe.Pipeline(f"{chain} --border constant --value 5,200")(stack, layout="zcyx")
    for channel, fill in enumerate((5, 200)):
        own = imgpipe.Pipeline(f"{chain} --border constant --value {fill}")(stack[:, channel], layout="zyx")
        np.testing.assert_allclose(found[:, channel], own, rtol=1e-6)


def test_collect(device, command):
    os.mkdir("in")
    pictures = [
        Image.fromarray(RGBA).convert(mode).resize((30 + n, 20)) for n, mode in enumerate(["L", "P", "RGB", "RGBA"])
    ]
    for name, picture in zip(("1", "2", "10", "11"), pictures, strict=True):
        picture.save(f"in/{name}.png")
    chain = "'rgb | resize 16x16 --fit pad | depth --to float32'"
    command(f"run {chain} in --collect -o all.npy --out-layout chw -j 3")
    command(f"run {chain} in -o each/ --name {{stem}}.npy --out-layout chw")
    np.testing.assert_array_equal(np.load("all.npy"), [np.load(f"each/{n}.npy") for n in (1, 2, 10, 11)])
    assert "in/2.png: gives 16x16, 4 channels" in command("resize 16x16 in --collect -o bad.npy -j 1", 1).message
    assert not Path("bad.npy").exists()
    assert "also an input" in command(f"run {chain} in --collect --out-dtype uint8 -o in/11.png", 1).message
    job = "run 'rgb | resize 16x16' in --collect -o film.y4m --resume"
    assert "up to date" not in command(job).message and "up to date" in command(job).message
    assert Path("film.y4m").read_bytes().count(b"FRAME") == 4


def test_collect_keeps_nodata(command):
    for name, nodata in (("a", 1), ("b", 2)):
        tifffile.imwrite(f"{name}.tif", np.array([[1, 2, 3]], "uint8"), extratags=[(42113, "s", 0, str(nodata))])
    command("mul --with 10 a.tif b.tif --collect -o out.tif")
    assert tifffile.imread("out.tif").ravel().tolist() == [65535, 20, 30, 10, 65535, 30]


@pytest.mark.parametrize("ext", ["png", "npy", "tif", "zarr"])
def test_a_file_for_each_frame(device, command, shrink_strips, ext):
    read = {"png": Image.open, "npy": np.load, "tif": tifffile.imread}.get(ext) or pytest.importorskip("zarr").load
    np.save("in.npy", stack := oracle.pixels((12, 20, 30), "uint8"))
    shrink_strips(400 if ext == "png" else 3000)
    command(f"flip in.npy --layout nhw -o out/ --name f{{frame}}.{ext}")
    assert listed("out") == [f"f{frame:02}.{ext}" for frame in range(12)]
    np.testing.assert_array_equal([read(f"out/f{frame:02}.{ext}") for frame in range(12)], stack[..., ::-1])


def test_frames_of_a_pipe_need_few_open_files(shell):
    job = "ulimit -n 64; imgpipe convert --size 300x300 --frames all -o out/ --name {frame:05}.png"
    shell(job, stdin=np.arange(200, dtype="uint8").repeat(300 * 300).tobytes())
    assert len(listed("out")) == 200 and Image.open("out/00123.png").getpixel((9, 9)) == 123


def test_frames_that_are_folders_need_few_open_files(shell):
    zarr = pytest.importorskip("zarr")
    np.save("in.npy", stack := oracle.pixels((80, 3, 5), "uint8"))
    shell("ulimit -n 64; imgpipe convert in.npy --layout nhw -o out/ --name {frame}.zarr")
    assert len(listed("out")) == 80 and np.array_equal(zarr.load("out/79.zarr"), stack[79])


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_finished_frames_outlast_the_resuming_of_another_run(command, monkeypatch, has_unnamed_files):
    def publish_after_clearing(self, **options):
        Path("out/.imgpipe-0123456789abcdef0123456789abcdef.part").touch()
        clear_leftovers("out")
        publish(self, **options)

    publish = FrameFiles.publish
    monkeypatch.setattr(FrameFiles, "publish", publish_after_clearing)
    if not has_unnamed_files:
        monkeypatch.setattr(system, "open_unnamed", lambda folder: None)
    np.save("in.npy", oracle.pixels((3, 4, 5), "uint8"))
    command("convert in.npy --layout nhw -o out/ --name {frame}.png")
    assert listed("out") == ["00.png", "01.png", "02.png"]


@pytest.mark.posix
def test_so_does_a_frame_in_another_folder(command, monkeypatch):
    def publish_after_clearing(self, **options):
        os.symlink("gone", "elsewhere/.imgpipe-0123456789abcdef0123456789abcdef.part")
        clear_leftovers("elsewhere")
        publish(self, **options)

    publish = FrameFiles.publish
    monkeypatch.setattr(FrameFiles, "publish", publish_after_clearing)
    for folder in ("out", "elsewhere"):
        os.mkdir(folder)
    os.symlink("../elsewhere/last.png", "out/02.png")
    np.save("in.npy", stack := oracle.pixels((3, 4, 5), "uint8"))
    command("convert in.npy --layout nhw -o out/ --name {frame}.png")
    assert os.listdir("elsewhere") == ["last.png"] and len(listed("out")) == 3
    np.testing.assert_array_equal(Image.open("elsewhere/last.png"), stack[2])


def test_a_frame_that_cannot_be_created_is_named_and_nothing_is_left(command, monkeypatch):
    np.save("in.npy", oracle.pixels((3, 4, 5), "uint8"))
    monkeypatch.setattr(system, "open_unnamed", Mock(side_effect=[None] * 5 + [OSError(errno.EDQUOT, "Over quota")]))
    assert "out/02.png" in command("convert in.npy --layout nhw -o out/ --name {frame}.png", 1).message
    assert not os.listdir("out")
