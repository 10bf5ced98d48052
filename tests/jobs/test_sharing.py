"""How the inputs of a batch share memory and cores, and how their time is reported."""

import itertools
import mmap
import os
import re
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgpipe.jobs import batch, listing
from imgpipe.jobs.single import Runner
from imgpipe.machine import memory
from imgpipe.run.timings import Timings
from tests import oracle


@pytest.mark.parametrize("way", ["processes", "threads", "stack"])
@pytest.mark.parametrize(("available", "most"), [(1, 1), (400_000, 3)])
@pytest.mark.sweep(2)
def test_pictures_wait_for_memory(command, monkeypatch, way, available, most):
    """Each claims 60,000 bytes to be decoded."""
    from imgpipe.formats.png import read

    decoding, decode = np.frombuffer(mmap.mmap(-1, 8), np.uint8), read._decoded

    def watched(header, plain):
        pixels = decode(header, plain)
        decoding[pixels[0, 0, 0]] = 1
        time.sleep(0.05)
        assert decoding.sum() <= most, "too many at once"
        decoding[pixels[0, 0, 0]] = 0
        return pixels

    os.mkdir("in")
    for index in range(8):
        Image.new("RGB", (100, 100), (index, 0, 0)).save(f"in/{index}.png")
    monkeypatch.setattr(read, "_decoded", watched)
    monkeypatch.setattr(memory, "available", lambda: available)
    monkeypatch.setattr(memory, "_UNCOUNTED_BYTES", 1000)
    monkeypatch.setattr(batch, "cuda_started", lambda: way == "threads")
    monkeypatch.setattr("imgpipe.formats.shared.stack.core_count", lambda: 8)
    command("convert in -j 8 " + ("--stack -o out.npy" if way == "stack" else "-o out/"))
    written = (
        np.load("out.npy")
        if way == "stack"
        else np.array([Image.open(each) for each in sorted(Path("out").glob("*.png"))])
    )
    assert written[:, 99, 99, 0].tolist() == list(range(8))


def test_a_failed_input_gives_its_memory_back(command, monkeypatch):
    os.mkdir("in")
    for index in range(6):
        Image.fromarray(oracle.pixels((50, 50), "uint8")).save(path := Path(f"in/{index}.png"))
        if index < 4:
            path.write_bytes(path.read_bytes()[:200] + bytes(9) + path.read_bytes()[209:])
    monkeypatch.setattr(memory, "available", lambda: 1)
    monkeypatch.setattr(memory, "_UNCOUNTED_BYTES", 0)
    assert "from 2 inputs" in command("blur in -o out/ -j 3", 1).message


def test_large_inputs_and_the_last_get_more_threads(command, monkeypatch):
    sizes, threads, run = [200, *[10] * 7], {}, Runner.run_each
    for index, size in enumerate(sizes):
        Path(f"{index}.bin").write_bytes(bytes(size))
    monkeypatch.setattr(batch, "cuda_started", lambda: True)  # threads, whose calls are seen here
    monkeypatch.setattr(Runner, "run_each", lambda *given: threads.update({given[1][0].path: given[3]}) or run(*given))
    command(f"abs {' '.join(f'{index}.bin' for index in range(8))} --size 10 --frames all -o out/ -j 4")
    assert [threads[name] for name in sorted(threads)] == [3, 1, 1, 1, 1, 1, 2, 4]


def test_groups_hold_every_input_once():
    items = [listing.Item(f"{index}") for index in range(100)]
    for index in range(0, 100, 3):
        Path(f"{index}").write_bytes(bytes(index))
    assert [item for group, _ in listing.bundles(items, 2, one_by_one=False) for item in group] == items


def test_what_may_be_a_pipe_ends_its_bundle():
    items = [listing.Item(f"{index}") for index in range(160)]
    bundles = listing.bundles(items, 2, one_by_one=False, weigh=lambda item: item.path not in ("3", "4"))
    assert [len(bundle) for bundle, _ in bundles][:3] == [4, 1, 10]


def test_time_outside_every_phase_is_planning(monkeypatch):
    monkeypatch.setattr("imgpipe.run.timings.perf_counter", itertools.count().__next__)
    timings = Timings()
    with timings.timed("read"), timings.timed("compute"):
        pass
    assert list(timings.each("write", iter("a"))) == ["a"]
    assert dict(timings.seconds()) == {"start device": 0, "read": 3, "compute": 1, "write": 2, "plan": 4}


@pytest.mark.parametrize("inputs", ["a.npy", "a.npy b.npy"])
def test_timings_add_up_to_the_whole_run(shell, inputs):
    for name in "ab":
        np.save(name, oracle.pixels((9, 9), "uint8"))
    *_, summed, clock = shell(f"imgpipe blur {inputs} -o out/ -j 1 --timings").message.splitlines()
    assert re.sub(r"[\d.]+", "N", summed) == (
        "timings: N s on the cpu; summed over workers: start device N, read N, compute N, write N, plan N"
    )
    total, *phases, start_up, workers = map(float, re.findall(r"[\d.]+", f"{summed} {clock}"))
    assert total == pytest.approx(start_up + workers, abs=0.002) and start_up > 0 and sum(phases) <= workers + 0.004
