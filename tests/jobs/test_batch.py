"""A batch of files: how it runs, stops, resumes and is shared out."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from PIL import Image

from imgpipe.machine import system
from imgpipe.storage import atomic
from tests import oracle
from tests.folders import listed

COUNT = 24
COMMAND = "imgpipe conv --kernel k.txt in --size 500x400 -o out/ -j 2"
# A pipe among the inputs has to be named.
NAMING_EACH = COMMAND.replace(" in ", "".join(f" in/{index:02}.bin" for index in range(COUNT)) + " ")


@pytest.fixture
def expected():
    """Makes a folder of raw inputs, and gives the outputs of COMMAND."""
    os.mkdir("in")
    Path("k.txt").write_text("0 1 0")
    for index in range(COUNT):
        oracle.pixels(200_000, "uint8", index).tofile(f"in/{index:02}.bin")
    return {f"{path.stem}_filter.00.bin": path.read_bytes() for path in Path("in").iterdir()}


def outputs():
    return {
        path.name: path.read_bytes() for path in Path("out").glob("*") if not path.name.startswith(".imgpipe-record")
    }


def redone(shell, command=COMMAND):
    return sorted(
        json.loads(line)["input"].replace(os.sep, "/")
        for line in shell(f"{command} --resume --json").stdout.splitlines()
    )


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def open_if_read(fifo):
    with contextlib.suppress(OSError):
        return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)


def test_a_batch_and_what_resume_does_again(shell, device, expected):
    shell(COMMAND)
    assert outputs() == expected and redone(shell) == []
    Path("in/03.bin").write_bytes(bytes(200_000))
    Path("out/05_filter.00.bin").unlink()
    Path("out/07_filter.00.bin").write_bytes(b"spoilt")
    assert "07_filter.00.bin has been changed" in shell(f"{COMMAND} --resume", 1).message
    assert redone(shell, f"{COMMAND} --overwrite") == ["in/03.bin", "in/05.bin", "in/07.bin"]
    Path("k.txt").write_text("0 2 0")
    assert len(redone(shell)) == len(redone(shell, f"{COMMAND} --divisor 2")) == COUNT


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (9, -9)])
@pytest.mark.posix
@pytest.mark.sweep(1)
def test_a_stopped_batch_leaves_whole_files_and_resumes(shell, expected, number, status):
    os.rename("in/12.bin", "late.bin")
    os.mkfifo("in/12.bin")  # holds the batch up until it is stopped
    process = subprocess.Popen(NAMING_EACH.split(), stderr=subprocess.PIPE, start_new_session=True)
    wait_for(lambda: len(list(Path("out").glob("[0-9]*"))) >= 5)
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    assert b"Traceback" not in process.communicate(timeout=60)[1] and process.returncode == status
    assert {name: data for name, data in outputs().items() if name[0] != "."}.items() < expected.items()
    os.replace("late.bin", "in/12.bin")
    Path("out/.imgpipe-0123.part").write_bytes(b"left by a file system without unnamed files")
    assert "in/12.bin" in redone(shell) and outputs() == expected


def test_a_full_disk_leaves_no_partial_file(shell, expected):
    assert shell(f"ulimit -f 100; {COMMAND}", 1).message.count("file too large") == COUNT
    assert outputs() == {} and len(redone(shell)) == COUNT and outputs() == expected


def test_named_parts_are_cleared_unless_in_use(monkeypatch):
    monkeypatch.setattr(system, "open_unnamed", lambda folder: None)
    live, dead = atomic.NewFile("a.bin"), atomic.NewFile("b.bin")
    dead._lock.close()
    dead.stream.close()
    atomic.clear_leftovers(".")
    live.seal()
    live.publish(replace=True)
    live.close()
    assert os.listdir() == ["a.bin"]


def test_shards_share_a_folder_and_cover_every_input_once(shell, expected):
    shares = [redone(shell, f"{COMMAND} --shard {index}/3") for index in range(3)]
    assert all(shares) and sum(map(len, shares)) == COUNT and outputs() == expected and redone(shell) == []
    reordered = "ls -r in/* | imgpipe abs --files-from - --size 500x400 -o other/ --shard 1/3"
    assert redone(shell, reordered) == shares[1]


def test_a_bad_file_is_named_and_the_rest_go_on(shell):
    os.makedirs("in/sub")
    for name in ("a.png", "b.jpg", "sub/c.PNG"):
        Image.fromarray(oracle.pixels((40, 40), "uint8")).save(f"in/{name}")
    Path("in/b.jpg").write_bytes(Path("in/b.jpg").read_bytes()[:700])
    Path("in/notes.txt").write_text("not a picture")
    assert "in/b.jpg" in shell("imgpipe blur in --recursive -o out/", 1).message
    assert sorted(map(Path.as_posix, Path("out").glob("*.png"))) == ["out/a.png"]
    assert listed("out/sub") == ["c.PNG"]
    Path("list.txt").write_bytes(b"\xef\xbb\xbfin/a.png\r\n\r\nin/b.jpg\r\nin/sub/c.PNG\r\n")
    shell("imgpipe blur --files-from list.txt --fail-fast -j 1 -o fast/", 1)
    assert [path.name for path in Path("fast").glob("*.png")] == ["a.png"]


def test_collisions_are_refused_before_any_write(shell):
    os.mkdir("in")
    for name in ("0.png", "a.jpg", "a.png"):
        Image.new("L", (4, 4)).save(f"in/{name}")
    assert "--name '{name}_filter.{index}.{ext}'" in shell("imgpipe sobel in -o out/", 2).message
    assert not Path("out").exists()
    os.rename("in/a.jpg", "in/a_filter.01.png")
    assert "overwrite the input in/a_filter.01.png" in shell("imgpipe sobel in -o in/", 2).message
    assert len(os.listdir("in")) == 3


def test_wrong_options_are_reported_once(shell, expected):
    assert shell("imgpipe blur --sigma 0 in --size 500x400 -o out/", 2).message.count("\n") == 1


@pytest.mark.linux
@pytest.mark.parametrize(("side", "job", "forks"), [(8, "flip", 4), (700, "nlmeans --strength 9", 16)])
def test_no_more_workers_are_forked_than_the_work_is_worth(command, monkeypatch, side, job, forks):
    counts = []
    monkeypatch.setattr(
        "imgpipe.machine.tasks.in_processes", lambda work, tasks, count, ahead: counts.append(count) or (_ for _ in ())
    )
    monkeypatch.setattr("imgpipe.jobs.batch._can_fork", lambda items: True)
    os.mkdir("in")
    for number in range(32):
        Path(f"in/{number}.bin").write_bytes(bytes(side * side))
    command(f"{job} in --size {side}x{side} -o out/ -j 16")
    assert counts == [forks]
