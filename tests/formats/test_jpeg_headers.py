"""JPEGs that differ only in size share one reading of their header."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from imgpipe.formats.jpeg import header
from tests import oracle


def save(name, height, width, orientation=1, **options):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(oracle.pixels((height, width, 3), "uint8")).save(name, **{"exif": exif, **options})


def test_each_keeps_its_own_size_and_orientation(command):
    os.mkdir("in")
    for number in range(8):
        save(f"in/{number}.jpg", 9 + number, 40 - number, 6 if number % 2 else 1, optimize=number > 3)
    header._parsed.cache_clear()
    command("convert in -o out/ --format npy -j 1")
    assert header._parsed.cache_info().misses == 2
    for number in range(8):
        with Image.open(f"in/{number}.jpg") as image:
            np.testing.assert_array_equal(np.load(f"out/{number}.npy"), ImageOps.exif_transpose(image))


def test_each_gets_the_notes_on_its_header(command):
    for name, side in (("a", 8), ("b", 9)):
        save(f"{name}.jpg", side, side, exif=b"Exif\0\0damaged!")
    lines = command("flip a.jpg b.jpg -o out/ -j 1 --json").stdout.splitlines()
    assert ["damaged" in str(json.loads(line)["notes"]) for line in lines] == [True, True]


@pytest.mark.parametrize("damage", ["no height", "no frame", "cut in the frame", "cut in a table"])
def test_a_bad_header_is_refused(command, damage):
    save("a.jpg", 8, 8)
    frame = (data := Path("a.jpg").read_bytes()).index(b"\xff\xc0")
    damaged = {
        "no height": data[: frame + 5] + bytes(2) + data[frame + 7 :],
        "no frame": data[:frame] + data[frame + 19 :],
        "cut in the frame": data[: frame + 6],
        "cut in a table": data[: frame + 30],
    }
    Path("a.jpg").write_bytes(damaged[damage])
    message = command("flip a.jpg -o out.png", 1).message
    assert "damaged or unsupported JPEG" in message and "buffer" not in message and "index" not in message
