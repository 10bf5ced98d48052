"""A batch lists a folder once, where it would otherwise look beside each picture."""

import os
from pathlib import Path

import pytest
from PIL import Image

from imgpipe.formats.shared import beside


@pytest.fixture
def pictures(command):
    os.mkdir("in")
    for number in range(4):
        Image.new("L", (8, 6)).save(f"in/{number}.png")
    return [f"in/{number}.png" for number in range(4)]


def test_nothing_is_looked_for_in_a_folder_of_only_pictures(command, monkeypatch, pictures):
    monkeypatch.setattr(beside, "_world_extensions", None)
    command("flip in -o out/ -j 1")
    assert all(os.path.exists(path.replace("in", "out")) for path in pictures)


@pytest.mark.parametrize("name", ["2.pgw", "2.PNGW", "2.wld", "2.png.aux.xml", "2.png.msk"])
@pytest.mark.parametrize("others", [0, 70])
def test_each_kind_of_file_is_still_found(pictures, name, others):
    for each in (name, *map(str, range(others))):
        Path("in", each).touch()
    with beside.listed_once(pictures):
        assert [path.lower() for path in beside.files_beside("in/2.png")] == [f"in/{name.lower()}"]


def test_a_file_that_comes_after_a_batch_is_found(command, pictures):
    command("flip in -o out/ -j 1")
    Path("in/2.pgw").touch()
    assert beside.files_beside("in/2.png") == ["in/2.pgw"]
