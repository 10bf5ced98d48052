"""Small inputs of a batch go through their work in step, and each still has a fate of its own."""

import gc
import json
import os
import threading
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from imgpipe.jobs import publishing, single
from imgpipe.jobs.in_step import Pause, in_step
from imgpipe.run.timings import Timings
from tests.folders import listed


@pytest.fixture(autouse=True)
def inputs():
    os.mkdir("in")
    for number in range(5):
        np.save(f"in/{number}.npy", np.full((100, 100), number, np.uint8))


@pytest.fixture
def calls(monkeypatch):
    """Has a c for each input that is computed, and a p for each that is published."""
    seen, stream, publish = [], single.Runner.stream, publishing.Publication.publish
    monkeypatch.setattr(single.Runner, "stream", lambda *call: seen.append("c") or stream(*call))
    monkeypatch.setattr(publishing.Publication, "publish", lambda *call: seen.append("p") or publish(*call))
    return seen


@pytest.mark.parametrize(
    ("limit", "value", "expected"),
    [("FILES", 2, "ccppccppcp"), ("BYTES", 50_000, "cccpppccpp"), ("SECONDS", 1e-12, "cp" * 5)],
)
def test_only_so_much_is_under_way(command, calls, monkeypatch, limit, value, expected):
    monkeypatch.setattr(single, f"_{limit}_IN_STEP", value)
    command("flip in -o out/ -j 1")
    assert "".join(calls) == expected
    assert [np.load(f"out/{number}.npy")[0, 0] for number in range(5)] == list(range(5))


@pytest.mark.parametrize(("option", "written"), [("", [0, 1, 3, 4]), ("--fail-fast", [0, 1])])
def test_a_fault_in_the_values_fails_only_its_input(command, option, written):
    np.save("in/2.npy", np.full((100, 100), 200, np.uint8))
    lines = command(f"flip in --dtype uint4 -o out/ -j 1 --json {option}", 1).stdout.splitlines()
    assert [number for number, line in enumerate(lines) if "error" in json.loads(line)] == [2]
    assert listed("out") == [f"{number}.npy" for number in written]


def test_each_input_keeps_its_own_notes(command):
    for number in (1, 3):
        np.full((100, 100), number, np.uint8).tofile(f"in/{number}.bin")
    done = command("flip in/0.npy in/1.bin in/2.npy in/3.bin --size 100x100 -o out/ -j 1 --json")
    assert [bool(json.loads(line)["notes"]) for line in done.stdout.splitlines()] == [True, False, True, False]


def test_an_interruption_leaves_only_whole_files(command, monkeypatch):
    def interrupted(self):
        if os.path.exists("out/1.npy"):
            raise KeyboardInterrupt
        return publish(self)

    publish = publishing.Publication.publish
    monkeypatch.setattr(publishing.Publication, "publish", interrupted)
    command("flip in -o out/ -j 1", 130)
    assert listed("out") == ["0.npy", "1.npy"]


@pytest.mark.posix
def test_no_input_waits_for_a_later_pipe(command):
    def feed():
        deadline = time.monotonic() + 20
        while not os.path.exists("out/1.npy") and time.monotonic() < deadline:
            time.sleep(0.005)
        were_there.append(os.path.exists("out/1.npy"))
        Path("late.npy").write_bytes(Path("in/4.npy").read_bytes())

    os.mkfifo("late.npy")
    were_there = []
    threading.Thread(target=feed, daemon=True).start()
    command("flip in/0.npy in/1.npy late.npy -o out/ -j 1")
    assert were_there == [True]


@pytest.mark.linux
def test_workers_share_the_lookups_before_a_run(command, monkeypatch):
    monkeypatch.setattr("imgpipe.jobs.batch._LOOKUPS_A_WORKER", 1)
    command("flip in -o out/")
    for number in (1, 4):
        os.unlink(f"out/{number}.npy")
    lines = command("flip in -o out/ -j 3 --resume --json").stdout.splitlines()
    assert sorted(json.loads(line)["input"] for line in lines) == ["in/1.npy", "in/4.npy"]
    for number in (2, 4):
        Path(f"out/{number}.npy").write_text("mine")
    before = os.stat("out/0.npy")
    assert "2.npy has been changed" in command("blur in -o out/ -j 3", 1).message
    assert os.stat("out/0.npy") == before


def test_garbage_is_collected_again_afterwards(command, monkeypatch):
    monkeypatch.setattr(publishing.Publication, "publish", Mock(side_effect=KeyboardInterrupt))
    command("flip in -o out/ -j 1", 130)
    assert gc.isenabled()


def test_garbage_is_collected_again_after_two_threads_have_overlapped():
    def steps():
        gc.enable()  # the other thread ends
        yield Pause(load=0.1)

    gc.disable()  # the other thread is under way
    try:
        in_step(iter([steps()]), Timings())
        assert gc.isenabled()
    finally:
        gc.enable()
