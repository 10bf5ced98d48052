"""No world file misplaces an output, and none that another picture needs is lost."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

WORLD = "2\n0\n0\n-2\n101\n499\n"


def picture(name, world=None):
    Image.fromarray(np.arange(64, dtype="uint8").reshape(8, 8)).save(name)
    if world:
        Path(world).write_text(WORLD)


@pytest.mark.parametrize(
    ("name", "worlds"), [("o.tif", "o.tfw o.tifw o.wld"), ("o.png", "o.PGW"), ("o.jpg", "o.jgw"), ("o.png", "o.wld")]
)
def test_they_go_with_the_replaced_file(command, name, worlds):
    picture("in.png")
    others = ["o.prj", "o.bpw", "other.tfw"]
    picture(name)
    for each in worlds.split() + others:
        Path(each).write_text(WORLD)
    message = command(f"convert in.png -o {name}").message
    assert not any(Path(each).exists() for each in worlds.split()) and "removed" in message
    assert all(Path(each).exists() for each in others)


@pytest.mark.parametrize(("stage", "stays"), [("blur", True), ("crop 1 1 1 1", False), ("resize 50%", False)])
def test_one_that_is_true_of_the_result_stays(command, stage, stays):
    picture("in.png", "in.pgw")
    picture("o.png", "o.pgw")
    command(f"{stage} in.png -o o.png")
    assert Path("o.pgw").exists() == stays and Path("in.pgw").exists()


@pytest.mark.parametrize(
    ("owner", "world", "name"),
    [("m.png", "m.wld", "m.jpg"), ("m.tiff", "m.tfw", "m.tif"), ("m.jpeg", "m.jgw", "m.jpg")],
)
@pytest.mark.parametrize("is_replaced", [False, True])
def test_another_pictures_refuses_the_output(command, owner, world, name, is_replaced):
    picture("in.png")
    picture(owner, world)
    if is_replaced:
        Path(name).write_text("old")
    assert f"{world} belongs to {owner}" in command(f"convert in.png -o {name}", 1).message
    assert Path(world).read_text() == WORLD
    assert Path(name).read_text() == "old" if is_replaced else not Path(name).exists()


def test_the_inputs_may_serve_an_output_that_it_does_not_misplace(command):
    rasterio = pytest.importorskip("rasterio")
    picture("m.png", "m.wld")
    for _ in range(2):
        command("blur m.png -o m.jpg")
        command("resize 50% m.png -o m.tif")
    command("resize 50% m.png -o m.jpg", 1)
    for name in ("m.png", "m.jpg", "m.tif"):
        with rasterio.open(name) as opened:
            assert tuple(opened.bounds) == (100, 484, 116, 500)


@pytest.mark.parametrize(("stage", "status"), [("blur", 0), ("resize 50%", 1)])
def test_one_without_a_picture_refuses_an_output_that_it_would_misplace(command, stage, status):
    picture("in.png", "in.pgw")
    Path("o.pgw").write_text(WORLD)
    assert ("o.pgw would misplace" in command(f"{stage} in.png -o o.png", status).message) == bool(status)
    assert Path("o.pgw").read_text() == WORLD and Path("o.png").exists() != status


@pytest.mark.parametrize("text", ["my notes", "", "1 2 3"])
def test_a_file_that_only_has_such_a_name_stays(command, text):
    picture("in.png")
    Path("o.wld").write_text(text)
    for _ in "new", "replaced":
        command("convert in.png -o o.png")
        assert Path("o.wld").read_text() == text


def test_explain_lists_what_would_be_removed(command):
    picture("in.png")
    picture("o.png", "o.pgw")
    Path("o.png.ovr").touch()
    lines = command("convert in.png -o o.png --explain").stdout.decode().splitlines()
    assert lines[-2:] == ["removes  o.pgw", "removes  o.png.ovr"] and Path("o.pgw").exists()


def test_a_batch_names_each_format_that_loses_the_place(command):
    picture("a.jpg", "a.jgw")
    picture("b.png", "b.pgw")
    notes = command("invert a.jpg b.png -o out/").notes
    assert sorted(re.findall(r"georeferencing cannot go into this (\w+)", str(notes))) == ["JPEG", "PNG"]
