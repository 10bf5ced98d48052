"""The names that outputs get in a folder."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgpipe import cli
from tests import oracle


def written(folder="out"):
    paths = (
        path for path in Path(folder).rglob("*") if not path.name.startswith(".") and ".zarr" not in str(path.parent)
    )
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file() or path.suffix == ".zarr")


@pytest.fixture(autouse=True)
def inputs():
    for name in ("d/a.png", "d/B.PNG", "d/sub/a.png", "e/a.png", "x.TIF", "x.y.bmp", "x.pgm"):
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        Image.fromarray(oracle.pixels((6, 8), "uint8")).save(name)
    Path("r.bin").write_bytes(bytes(48))


@pytest.mark.parametrize(
    ("job", "names"),
    [
        ("blur d/a.png", ["a.png"]),
        ("blur d/a.png x.TIF x.y.bmp", ["a.png", "x.TIF", "x.y.bmp"]),
        ("blur d -r", ["B.PNG", "a.png", "sub/a.png"]),
        ("blur d/B.PNG --format tif", ["B.tif"]),
        ("blur d/a.png --resume", ["a.png"]),
        ("blur d/a.png --split", ["a_filter.00.png"]),
        ("sobel d/B.PNG", ["B_filter.00.PNG", "B_filter.01.PNG"]),
        ("sobel r.bin --size 8x6", ["filter.00.bin", "filter.01.bin"]),
        ("blur d/a.png --format raw", ["filter.00.bin"]),
        ("blur d --format raw", ["B_filter.00.bin", "a_filter.00.bin"]),
        ("blur r.bin --size 8x6 --format hex", ["r.hex"]),
        ("blur d/a.png e/a.png --stack --format npy", ["a.npy"]),
        ("blur d/a.png e/a.png --collect --format npy", ["a.npy"]),
        ("blur d/a.png e/a.png --name {parent}_{name}", ["d_a.png", "e_a.png"]),
        ("blur d/a.png d/sub/../../e/a.png --name {parent}/{stem}.{ext}", ["d/a.png", "e/a.png"]),
    ],
)
def test_names_in_a_folder(command, job, names):
    command(f"{job} -o out/")
    assert written() == names


def test_a_folder_for_each_input(command):
    command("blur x.TIF d/a.png --format npy -o out/{name}/")
    assert written() == ["a.png/a.npy", "x.TIF/x.npy"]


@pytest.mark.parametrize("name", ["s.ome.tif", "s.ome.zarr", "s.zarr", "s.fit"])
def test_an_extension_stays_whole(command, name):
    pytest.importorskip("zarr" if "zarr" in name else "tifffile")
    command(f"convert x.TIF -o {name}")
    command(f"blur {name}{'/' if 'zarr' in name else ''} -o out/")
    command(f"sobel {name} -o two/")
    command(f"blur {name} -o plain/ --format npy")
    ext = name.removeprefix("s")
    assert (written(), written("plain")) == ([name], ["s.npy"])
    assert written("two") == [f"s_filter.00{ext}", f"s_filter.01{ext}"]


def test_wrappers_and_members_are_no_part_of_a_name(command):
    command("convert x.TIF -o sky.fit")
    Path("sky.fit.gz").write_bytes(gzip.compress(Path("sky.fit").read_bytes()))
    np.savez("both.npz", one=np.zeros((4, 4), "uint8"), two=np.ones((4, 4), "uint8"))
    command("flip sky.fit.gz both.npz:two -o out/")
    assert written() == ["both.npz", "sky.fit"]


@pytest.mark.parametrize(
    ("job", "status"),
    [
        ("blur d/a.png -o d/", 1),
        ("blur d -o d/", 2),
        ("blur d -o d/ --resume", 2),
        ("blur d/a.png -o d/ --resume", 2),
        ("blur d/a.png e/a.png -o out/", 2),
        ("blur x.TIF x.pgm --format png -o out/", 2),
    ],
)
def test_a_name_that_is_taken_is_refused_before_any_work(command, job, status):
    before = {name: Path(name).read_bytes() for name in written(".")}
    assert "--name" in command(job, status).message
    assert {name: Path(name).read_bytes() for name in written(".")} == before


@pytest.mark.parametrize(
    "job", ["blur d -o d/ --format tif", "sobel d -o d/", "blur d -r -o d/ --name {stem}_soft.png"]
)
def test_a_rerun_does_not_take_earlier_outputs_for_inputs(command, job):
    command(job)
    first = written("d")
    command(f"{job} --border wrap")
    assert written("d") == first
    mine = Path("d", next(name for name in first if name not in ("B.PNG", "a.png")))
    mine.write_bytes(data := Path("x.TIF").read_bytes())
    assert cli.run(job.split()) != 0 and mine.read_bytes() == data
