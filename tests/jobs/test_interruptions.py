"""What is left of an output in parts after an interruption or damage, and what the next run makes of it."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from imgpipe.jobs import outputs, parts, publishing, record, shared_outputs, staging
from imgpipe.machine import system
from imgpipe.storage import atomic
from tests.jobs.test_parts import _small_parts, files_of, hidden, stack, tasks_done  # noqa: F401

pytest.importorskip("zarr")

BLUR = "blur --sigma 1 in.npy"


@pytest.fixture
def done(tasks_done):  # noqa: F811
    return tasks_done


@pytest.fixture
def stopped(command, done):
    """Runs a job whole into whole/, and then stops it after so many parts in out/. Gives the tasks that were done."""

    def run(job, output, limit=3):
        command(f"{job} -o whole/{output}")
        done.limit = limit
        command(f"{job} -o out/{output} --resume -j 1", 130)
        first, done.limit = list(done), None
        done.clear()
        return first

    return run


def is_right():
    return {name: data for name, data in files_of("out").items() if name[0] != "."} == files_of("whole")


def cut_short(path):
    os.truncate(path, path.stat().st_size // 20)


def cut_and_padded(path):
    size = path.stat().st_size
    cut_short(path)
    os.truncate(path, size)


def lengthened(path):
    path.write_bytes(path.read_bytes() + b"more")


@pytest.mark.parametrize("damage", [cut_short, cut_and_padded, Path.unlink, lengthened])
@pytest.mark.parametrize(
    ("job", "output", "staged"),
    [
        (BLUR, "x.npy", "output-0"),
        ("sobel in.npy", "x.bin --sidecar", "output-1"),
        (f"{BLUR} --out-dtype uint8", "x.bin --out-pix-fmt gray", "output-0"),
        (BLUR, "x.zarr", "output-0/c/1/**/0"),
        (BLUR, "x.ome.zarr", "output-0/0/zarr.json"),
        ("run 'blur --sigma 1 | normalize --per stack' in.npy", "x.npy", "step-0"),
    ],
)
@pytest.mark.sweep(8)
def test_parts_whose_bytes_are_gone_are_done_again(command, stopped, damage, job, output, staged):
    stack((60, 100, 90))
    stopped(job, output)
    damage(next(path for path in Path("out").glob(f".*.parts/*/{staged}") if path.is_file()))
    command(f"{job} -o out/{output} --resume")
    assert is_right() and not hidden("out")


def test_only_the_damaged_parts_are_done_again(command, device, stopped, done):
    stack((40, 100, 90))
    first = stopped(BLUR, "x.npy")
    os.truncate(next(Path("out").glob(".*.parts/*/output-0")), 2 * 3 * 100 * 90 * 2 + 200)
    command(f"{BLUR} -o out/x.npy --resume")
    assert is_right() and [task in done for task in first] == [False, False, True]


@pytest.mark.parametrize("output", ["x.npy", "x.zarr"])
@pytest.mark.parametrize("is_after", [False, True], ids=["before", "after"])
@pytest.mark.parametrize(
    ("owner", "step"),
    [
        (parts, "parts_digest"),
        (staging.Staging, "_entries"),
        (staging, "are_intact"),
        (staging, "trim_to"),
        (shared_outputs.SharedOutputs, "complete"),
        (outputs.Outputs, "finish"),
        (publishing.Publication, "publish"),
        (atomic, "sync"),
        (record.Record, "add"),
        (staging.shutil, "rmtree"),
    ],
)
@pytest.mark.sweep(14)
def test_ctrl_c_at_any_step_of_a_resumed_run_loses_no_part(
    command, stopped, done, monkeypatch, output, is_after, owner, step
):
    def interrupted_once(*arguments, **options):
        monkeypatch.setattr(owner, step, real)
        result = real(*arguments, **options) if is_after else None
        signal.raise_signal(signal.SIGINT)
        return result if is_after else real(*arguments, **options)

    stack((16, 100, 90))
    first, real = stopped("sobel in.npy", output), getattr(owner, step)
    if output == "x.zarr" and os.name == "nt":
        pytest.skip("a copy does not keep the exact times by which a folder is known")
    command(f"sobel --border replicate in.npy -o old/{output}")
    shutil.copytree("old", "out", dirs_exist_ok=True)
    monkeypatch.setattr(owner, step, interrupted_once)
    command(f"sobel in.npy -o out/{output} --resume", 130)
    command(f"sobel in.npy -o out/{output} --resume")
    assert len({*first, *done}) == len(first) + len(done)
    assert is_right() and not hidden("out")


@pytest.mark.parametrize("output", ["x.npy", "x.zarr", "x.bin"])
def test_a_successful_run_removes_the_old_parts_of_its_output_alone(command, stopped, output):
    stack((40, 100, 90))
    stopped(BLUR, "other.npy")
    others = hidden("out")
    stopped(BLUR, output)
    command(f"blur --sigma -1 in.npy -o out/{output}", 2)
    assert len(hidden("out")) == 2
    command(f"flip in.npy -o out/../out/{output}")
    assert hidden("out") == others


def test_a_large_stack_goes_in_parts_after_one_of_another_size(command, done):
    stack((60, 60, 70))
    shutil.move("in.npy", "first.npy")
    values = stack((40, 100, 90))
    command("flip first.npy in.npy -o out/{stem}.npy --resume -j 1")
    assert done.count(staging.Task(0, 0)) == 2
    np.testing.assert_array_equal(np.load("out/in.npy")[..., 0], values[..., ::-1])


@pytest.mark.posix
@pytest.mark.parametrize("output", ["x.zarr", "{frame}.zarr", "{frame}/x.png", "x.npy", "x.bin --sidecar"])
def test_another_machine_clears_no_unfinished_output(command, monkeypatch, output):
    """On NFS, the lock of a folder is granted to every machine."""
    import fcntl

    def flock_as_on_nfs(descriptor, operation):
        if not os.path.isdir(descriptor):
            flock(descriptor, operation)

    def publish_after_clearing(self):
        for folder in ("out", "out/01"):
            atomic.clear_leftovers(folder)
        return publish(self)

    stack((3, 10, 9))
    command(f"flip in.npy -o whole/{output}")
    flock, publish = fcntl.flock, publishing.Publication.publish
    monkeypatch.setattr(fcntl, "flock", flock_as_on_nfs)
    monkeypatch.setattr(publishing.Publication, "publish", publish_after_clearing)
    command(f"flip in.npy -o out/{output}")
    assert files_of("out") == files_of("whole") and not list(Path("out").rglob(".*.part"))


@pytest.mark.posix
def test_a_lock_that_is_cleared_before_it_is_held_is_made_again(monkeypatch):
    def late_lock(*arguments, **options):
        monkeypatch.setattr(system, "Lock", lock)
        atomic.clear_leftovers(".")
        return lock(*arguments, **options)

    lock = system.Lock
    monkeypatch.setattr(system, "Lock", late_lock)
    folder = atomic.NewFolder("x.zarr")
    atomic.clear_leftovers(".")
    assert os.path.isdir(folder.draft)
    folder.close()
