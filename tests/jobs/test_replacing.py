"""Which files a job replaces, moves or removes, and which it refuses to touch."""

import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgpipe.jobs import publishing
from tests.folders import RECORD, listed

SOBEL = "sobel --size 6x5 -o out/"


@pytest.fixture(autouse=True)
def inputs():
    for number, name in enumerate(["day1/a", "day1/b", "day2/a", "day2/c", "day3/a"]):
        Path(name).parent.mkdir(exist_ok=True)
        values = np.random.default_rng(number).integers(0, 256, (5, 6), np.uint8)
        Image.fromarray(values).save(f"{name}.png")
        values.tofile(f"{name}.bin")
    np.save("four.npy", np.arange(120, dtype=np.uint8).reshape(4, 5, 6, 1))


def everything():
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().rglob("*")}


def results(start):
    return [path.read_bytes() for path in sorted(Path("out").glob(f"{start}filter.0?.bin"))]


def refused(command, arguments):
    before, message = everything(), command(arguments, 1).message
    assert everything() == before and "--name" in message and "--overwrite" in message
    return message


def pixels(path):
    return np.asarray(Image.open(path))


@pytest.mark.parametrize("again", ["day2/a.png", "day2/c.png day2/a.png", "day2", "day2 --resume", "day2 --explain"])
def test_the_result_of_another_input_stays(command, monkeypatch, again):
    command("flip day1 -o out/")
    monkeypatch.setattr("imgpipe.jobs.single.Runner.stream", None)
    assert "another input" in refused(command, f"flip {again} -o out/")


def test_overwrite_replaces_it_and_then_the_name_is_the_new_inputs(command):
    command("flip day1 -o out/")
    command("flip day2 -o out/ --overwrite")
    assert np.array_equal(pixels("out/a.png"), pixels("day2/a.png")[:, ::-1])
    command("blur day2/a.png -o out/")
    refused(command, "flip day1/a.png -o out/")
    assert "only one" in command("flip day1 -o out/ --overwrite --no-clobber", 2).message
    assert "also an input" in command("flip day1/a.png -o day1/ --overwrite", 1).message


@pytest.mark.parametrize("output", ["day2/", "day2/ --name {stem}.png", "day2/{stem}.png"])
def test_an_unrelated_picture_stays(command, output):
    refused(command, f"flip day1/a.png -o {output}")


@pytest.mark.parametrize("output", ["day2/a.png", "day2/ --name a.png"])
def test_a_whole_name_is_replaced_and_starts_no_record(command, output):
    command(f"flip day1/a.png -o {output}")
    assert np.array_equal(pixels("day2/a.png"), pixels("day1/a.png")[:, ::-1]) and RECORD not in os.listdir("day2")


def test_numbers_added_to_a_whole_name_replace_only_results(command):
    command("sobel day1/a.png -o e.png")
    command("sobel day1/b.png -o e.png")
    shutil.copy("day2/c.png", "e.01.png")
    refused(command, "sobel day1/b.png -o e.png")


def test_a_changed_result_is_no_longer_ours_but_a_touched_one_is(command):
    command("flip four.npy -o out/")
    os.utime("out/four.npy", (1, 1))
    command("flip four.npy -o out/")
    Path("out/four.npy").write_bytes(Path("out/four.npy").read_bytes()[:-1] + b"\0")
    assert "changed" in refused(command, "flip four.npy -o out/")


@pytest.mark.posix
def test_an_input_is_known_by_any_path_and_after_an_edit(command):
    command("flip day1/a.png -o out/")
    os.symlink("day1", "link")
    os.mkdir("other")
    os.link("day1/a.png", "other/a.png")
    for path in ("./day2/../day1/a.png", os.path.abspath("day1/a.png"), "link/a.png", "other/a.png", "day1/a.png"):
        command(f"blur {path} -o day1/../out")
    os.replace("day2/c.png", "day1/a.png")
    command("blur day1/a.png -o out/")
    os.rename("out", "day2/moved")
    command("blur day1 -o day2/moved")


@pytest.mark.parametrize(
    "carry", [os.rename, shutil.copytree, lambda *paths: shutil.copytree(*paths, copy_function=shutil.copy)]
)
def test_origins_hold_in_a_moved_or_copied_project(command, carry):
    for day in ("day1", "day2"):
        shutil.copytree(day, f"old/{day}")
    command("flip old/day1 -o old/out/")
    carry("old", "new")
    refused(command, "flip new/day2 -o new/out/")
    command("blur new/day1 -o new/out/")


def test_a_tree_and_its_subfolder_share_their_results(command):
    shutil.copytree("day1", "tree/sub")
    command("flip tree -r -o out/")
    command("blur tree/sub/a.png -o out/sub/")
    refused(command, "flip day2/a.png -o out/sub/")


def test_raw_results_of_another_input_move_aside(command):
    command(f"{SOBEL} day1/a.bin --sidecar")
    first = results("")
    assert "moved" not in command(f"{SOBEL} day1/a.bin").message
    said = command("flip --size 6x5 -o out/ day1/b.bin").message
    assert "out/filter.01.bin to out/a_filter.00.bin, out/a_filter.01.bin" in said
    assert "unknown" not in said
    assert results("a_") == first and len(results("")) == 1 and Path("out/a_filter.01.bin.json").exists()
    moved = json.loads(command(f"{SOBEL} day1/a.bin --json").stdout)["moved"]
    assert os.path.basename(next(iter(moved.values()))) == "b_filter.00.bin"
    command(f"{SOBEL} day1/a.bin day1/b.bin")  # those are a batch's own names


@pytest.mark.parametrize(("first", "marked"), [("flip", 1), ("sobel --border replicate", 2), ("sobel", 0)])
def test_older_results_do_not_move_over_newer_ones(command, first, marked):
    command(f"{first} --size 6x5 -o out/ day1/a.bin")
    older = results("")
    for path in Path("out").glob("filter.*"):
        os.utime(path, (1, 1))
    command(f"{SOBEL} day1/a.bin day1/b.bin")
    newer = results("a_")
    command(f"{SOBEL} day2/c.bin")
    assert results("a_") == newer and results("a-*_") == older[:marked]


def test_what_a_move_outdates_is_reported(command):
    command(f"{SOBEL} day1/a.bin day1/b.bin")
    for path in Path("out").glob("a_*"):
        os.utime(path, (1, 1))
    command("flip --size 6x5 -o out/ day1/a.bin")
    removed = json.loads(command(f"{SOBEL} day2/c.bin --json").stdout)["removed"]
    assert list(map(os.path.basename, removed)) == ["a_filter.01.bin"] and len(results("a_")) == 1


@pytest.mark.posix
def test_a_new_file_with_a_removed_ones_inode_size_and_time_is_another_input(command):
    inodes = []
    for name in "ab":
        os.utime(shutil.copy(f"day1/{name}.bin", f"{name}.bin"), (1, 1))
        inodes.append(os.stat(f"{name}.bin").st_ino)
        command(f"{SOBEL} {name}.bin")
        os.remove(f"{name}.bin")
        time.sleep(0.02)  # a tick of the file system's clock
    if inodes[0] != inodes[1]:
        pytest.skip("the inode was not used again")
    assert len(results("a_")) == 2


@pytest.mark.parametrize(("output", "name"), [("x.bin", "x.bin"), ("./", "filter.00.bin")])
def test_a_sidecar_spares_the_json_of_another_program(command, output, name):
    command("flip --size 6x5 day1/a.bin -o in.bin --sidecar")
    Path(f"{name}.json").write_text('{"exposure": 3}')
    assert f"{name}.json" in refused(command, f"flip in.bin -o {output}")
    command(f"flip in.bin -o {output} --overwrite")
    assert json.loads(Path(f"{name}.json").read_text())["width"] == 6


def test_a_batch_is_refused_whole_for_any_of_an_inputs_results(command):
    command("sobel day1 -o out/")
    shutil.copy("day2/c.png", "out/b_filter.01.png")
    assert "nothing was written" in refused(command, "sobel day1 -o out/")


def test_inputs_with_one_stem_lose_nothing(command):
    kept = []
    for name in ("day1/a", "day2/a", "day3/a", "day1/b", "day2/a", "day1/a", "day1/b"):
        command(f"{SOBEL} {name}.bin")
        kept += results("")
    assert set(results("*")) == set(kept) and len(listed("out")) == 2 * 5


def test_moving_aside_spares_inputs_and_foreign_files(command):
    command(f"{SOBEL} day1/a.bin")
    first = results("")
    shutil.copy("day2/c.bin", "out/a_filter.00.bin")
    command(f"{SOBEL} out/a_filter.00.bin")
    assert results("a-*_") == first and Path("out/a_filter.00.bin").read_bytes() == Path("day2/c.bin").read_bytes()
    second = Path("out/filter.01.bin").read_bytes()
    command("flip --size 6x5 -o out/ out/filter.01.bin")
    assert Path("out/filter.01.bin").read_bytes() == second


@pytest.mark.parametrize("spoil", [lambda: shutil.rmtree(f"out/{RECORD}"), None])
def test_raw_results_are_replaced_if_unknown_or_with_overwrite(command, spoil):
    command(f"{SOBEL} day1/a.bin")
    said = command(f"{SOBEL} day1/b.bin {spoil() or '' if spoil else '--overwrite'}").message
    assert listed("out") == ["filter.00.bin", "filter.01.bin"] and ("unknown origin" in said) == bool(spoil)


@pytest.mark.parametrize("junk", [b"", b"\0" * 99, b'{"key": "filter.00.bin", "version": 2, "name": 3}\n[1]\n{"key'])
def test_the_founding_command_runs_beside_any_record(command, junk):
    command(f"{SOBEL} day1/a.bin")
    for page in Path("out", RECORD).iterdir():
        page.write_bytes(junk)
    Path(f"out/{RECORD}.jsonl").write_bytes(junk)
    command(f"{SOBEL} day1/b.bin")
    command(f"{SOBEL} day1/a.bin")
    assert len(results("b_")) == 2
    shutil.rmtree(f"out/{RECORD}")
    Path("out", RECORD).write_bytes(junk)
    assert command(f"{SOBEL} day1/b.bin").notes


@pytest.mark.parametrize("job", ["flip {}.png -o out/", f"{SOBEL} {{}}.bin"])
def test_a_run_that_comes_between_the_check_and_the_end_loses_nothing(command, monkeypatch, job):
    def after_another(self):
        monkeypatch.setattr(publishing.Publication, "publish", publish)
        command(job.format("day2/a"))
        theirs.extend(path.read_bytes() for path in Path("out").glob("[!.]*"))
        return publish(self)

    publish, theirs = publishing.Publication.publish, []
    monkeypatch.setattr(publishing.Publication, "publish", after_another)
    command(job.format("day1/a"), int("png" in job))
    assert set(theirs) <= {path.read_bytes() for path in Path("out").glob("[!.]*")}


@pytest.mark.posix
def test_under_xargs_every_input_keeps_its_results(shell, command):
    shell(f"ls day?/*.bin | xargs -P 5 -n 1 imgpipe {SOBEL}")
    for number, path in enumerate(Path().glob("day?/*.bin")):
        command(f"sobel --size 6x5 {path} -o each/{number}/")
    assert sorted(results("*")) == sorted(path.read_bytes() for path in Path("each").glob("*/*.bin"))


@pytest.mark.parametrize("name", ["{frame}.png", "{frame}/x.zarr"])
def test_later_frames_go_with_the_first_unless_changed(command, name):
    if "zarr" in name:
        pytest.importorskip("zarr")
    command(f"flip four.npy -o out/{name}")
    paths = [Path("out", name.format(frame=f"0{frame}")) for frame in range(4)]
    (paths[2] / "mine" if paths[2].is_dir() else paths[2]).write_bytes(b"mine")
    np.save("four.npy", np.load("four.npy")[:1])
    assert "removed" in command(f"flip four.npy -o out/{name}").message
    assert [path.exists() for path in paths] == [True, False, True, False]


def test_later_results_go_with_their_sidecars(command):
    command(f"{SOBEL} day1/a.bin --sidecar")
    command("flip --size 6x5 -o out/ day1/a.bin")
    assert listed("out") == ["filter.00.bin", "filter.00.bin.json"]


@pytest.mark.parametrize("output", ["out/a.tif", "out/ --format tif"])
def test_what_gdal_keeps_goes_with_the_file_unless_it_is_an_input(command, output):
    command(f"flip day1/a.png -o {output}")
    for suffix in ("ovr", "aux.xml", "msk", "txt"):
        shutil.copy("day1/b.png", f"out/a.tif.{suffix}")
    command(f"add --with out/a.tif.msk day1/a.png -o {output}")
    assert listed("out") == ["a.tif", "a.tif.msk", "a.tif.txt"]
    command(f"flip day1/a.png -o {output}")
    assert listed("out") == ["a.tif", "a.tif.txt"]
