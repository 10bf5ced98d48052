"""A batch's workers share a GPU through the one process that owns it."""

import json
import multiprocessing
import os
import pickle
import re
import select
import shlex
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from imgpipe import cli
from imgpipe.backends import cuda
from imgpipe.backends.choice import Choice
from imgpipe.backends.cuda import arranger, owner, shared
from imgpipe.graph.nodes import ordered
from imgpipe.jobs import batch
from imgpipe.machine import cache, cuda_driver
from imgpipe.stages import all_stages
from imgpipe.toolkit.declare import IN_PLACE
from tests import oracle
from tests.backends import simulated

pytestmark = pytest.mark.linux

ROOT = Path(__file__).parents[2]
COUNT = 16
MEDIAN = "median --window 3 in -o out/ -j 3 --json"
NUCLEI = "stats --by '(blur --sigma 1 | threshold --level otsu | label)' in -j 3"


def simulate(monkeypatch):
    """Real plans travel to the owner, each with its graph, which the CPU then runs."""

    def plan(root, placements, tensor_cores):
        return arranger.arrange(root, placements, tensor_cores), ordered(root), placements

    def program(planned, run_function):
        return simulated.program(0, SimpleNamespace(root=planned[1][-1]), planned[2], True)

    simulated.install(monkeypatch)
    cuda_driver.start.cache_clear()
    monkeypatch.setattr(shared, "arranger", SimpleNamespace(arrange=plan))
    monkeypatch.setattr("imgpipe.backends.cuda.device.Program", program)
    monkeypatch.setattr(batch, "cuda_started", lambda: False)
    choices = {"auto": Choice("gpu", ""), "gpu": Choice("gpu", "", forced=True), "cpu": Choice("cpu", "")}
    monkeypatch.setattr("imgpipe.jobs.devices.choose", lambda device, *others: choices[device])


@pytest.fixture
def pictures():
    os.mkdir("in")
    made = [oracle.pixels((30 + 7 * (at % 5), 90 - 9 * (at % 3)), "uint8") + np.uint8(at) for at in range(COUNT)]
    for at, values in enumerate(made):
        np.save(f"in/{at:02}.npy", values)
    return made


@pytest.fixture
def before_each_task(monkeypatch):
    """Simulates the GPU, and has its owner call a function with the count of its tasks, which it also gives."""
    if find_spec("cupy"):
        pytest.skip("would spoil the real CuPy")
    simulate(monkeypatch)
    hooks = SimpleNamespace(count=multiprocessing.RawValue("i"), call=lambda count, arrays: None)
    queue, parent = sys.modules["imgpipe.backends.cuda.device"].Slot.queue, os.getpid()

    def counted(slot, program, arrays):
        hooks.count.value += os.getpid() != parent
        hooks.call(hooks.count.value, arrays)
        queue(slot, program, arrays)

    monkeypatch.setattr("imgpipe.backends.cuda.device.Slot.queue", counted)
    yield hooks
    for child in multiprocessing.active_children():
        child.join(60)
        assert not child.is_alive()
    cache.forget()


def medians_written(pictures):
    """Checks whatever is in the folder, and counts it."""
    written = [path for path in Path("out").glob("*") if not path.name.startswith(".imgpipe")]
    for path in written:
        expected = ndimage.median_filter(pictures[int(path.name[:2])], 3, mode="nearest")
        np.testing.assert_array_equal(np.load(path), expected)
    return len(written)


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


def reports(done):
    return [each for each in map(json.loads, done.stdout.splitlines()) if "device" in each]


@pytest.mark.parametrize("strip", [shared.SharedGpu.strip_bytes, 1500])
def test_pictures_of_mixed_sizes(command, monkeypatch, pictures, before_each_task, strip):
    monkeypatch.setattr(shared.SharedGpu, "strip_bytes", strip)
    monkeypatch.setattr(owner, "_MOST_PROGRAMS", 4)
    assert {each["device"] for each in reports(command(f"{MEDIAN} --device gpu"))} == {"gpu"}
    assert medians_written(pictures) == COUNT
    assert before_each_task.count.value == COUNT if strip > 1500 else before_each_task.count.value > 2 * COUNT


def test_tables(command, pictures, before_each_task):
    assert command(f"{NUCLEI} --device gpu").stdout == command(f"{NUCLEI} --device cpu").stdout
    assert before_each_task.count.value >= COUNT


@pytest.mark.sweep(4)
@pytest.mark.parametrize("stage", all_stages().values(), ids=lambda stage: stage.name)
def test_every_stage(command, monkeypatch, before_each_task, stage):
    monkeypatch.setattr(batch, "FEWEST_FOR_OWNER", 2)
    example = re.sub(r"--(format|out-dtype) .*", "", stage.example)
    for folder in ("in", "cpu", "gpu"):
        os.mkdir(folder)

    def job(device):
        target = "table.csv" if stage.table == IN_PLACE else ""
        return f"{stage.name} {example} in -o {device}/{target} -j 2 --device {device}"

    for shape in ((48, 60), (48, 60, 3), (6, 48, 60, 1)):
        for at in range(2):
            np.save(f"in/{at}.npy", np.roll(oracle.pixels(shape, "uint8"), at))
        if not cli.run(shlex.split(job("cpu"))):
            break
    else:
        pytest.skip("its example needs other files")
    command(job("gpu"))
    assert files_in("cpu") and files_in("cpu") == files_in("gpu")


def test_a_preview_and_a_large_input(command, monkeypatch, pictures, before_each_task):
    monkeypatch.setattr(batch, "_LARGEST_PICTURE", 50_000)
    pictures.append(oracle.pixels((200, 200), "uint8"))
    np.save(f"in/{COUNT}.npy", pictures[-1])
    command(f"{MEDIAN} --device gpu --preview sheet.png")
    assert medians_written(pictures) == COUNT + 1 and os.path.exists("sheet.png")
    assert before_each_task.count.value == COUNT


def test_explaining_starts_no_gpu(command, monkeypatch, pictures, before_each_task):
    monkeypatch.delattr(owner, "Owner")
    assert b"16 to do" in command("median --window 3 in -o out/ -j 3 --device gpu --explain").stdout


def test_a_fault_of_one_input_reaches_that_input(command, pictures, before_each_task):
    for at in range(COUNT):
        np.save(f"in/{at:02}.npy", np.indices((40, 40)).prod(0).astype("uint8") % 2 * (at == 5))
    done = command("label in --out-dtype uint8 -o out/ -j 3 --device gpu", status=1)
    assert "more objects than uint8" in done.message and len(list(Path("out").glob("*.npy"))) == COUNT - 1


@pytest.mark.parametrize(("room", "device"), [(25_000, "gpu"), (0, "cpu")])
def test_a_full_card_means_smaller_tasks_and_then_the_cpu(command, pictures, before_each_task, room, device):
    def allocate(count, arrays):
        if sum(each.nbytes for each in arrays) > room:
            raise cuda.OutOfMemory

    before_each_task.call = allocate
    pictures[:] = [oracle.pixels((200, 200), "uint8") + np.uint8(at) for at in range(COUNT)]
    for at, values in enumerate(pictures):
        np.save(f"in/{at:02}.npy", values)
    assert {each["device"] for each in reports(command(f"{MEDIAN} --device auto"))} == {device}
    assert medians_written(pictures) == COUNT


@pytest.mark.parametrize("device", ["auto", "gpu"])
def test_a_dead_owner(command, pictures, before_each_task, device):
    before_each_task.call = lambda count, arrays: count == 5 and os.kill(os.getpid(), signal.SIGKILL)
    done = command(f"{MEDIAN} --device {device}", status=int(device == "gpu"))
    assert b"the process that held the GPU was killed" in done.stdout + done.stderr
    assert medians_written(pictures) == COUNT if device == "auto" else medians_written(pictures) < 5


def test_a_dead_worker(command, monkeypatch, pictures, before_each_task):
    def answer(line, *task, answer=shared._Line._answer):
        if task and before_each_task.count.value > 4:
            line._connection.send_bytes(pickle.dumps(task))
            os.kill(os.getpid(), signal.SIGKILL)
        return answer(line, *task)

    monkeypatch.setattr(shared._Line, "_answer", answer)
    assert "a worker was killed" in command(f"{MEDIAN} --device gpu", status=1).message
    assert medians_written(pictures) < COUNT


@pytest.mark.parametrize("device", ["auto", "gpu"])
def test_a_gpu_that_does_not_start_is_told_of_once(command, monkeypatch, pictures, before_each_task, device):
    def broken():
        raise cuda.DeviceError("it is broken")

    monkeypatch.setattr(cuda, "open_gpu", broken)
    done = command(f"median --window 3 in -o out/ -j 3 --device {device}", status=int(device == "gpu"))
    assert done.message.count("it is broken") == 1
    assert medians_written(pictures) == (COUNT if device == "auto" else 0)


STUCK = f"""
import pytest, sys, time
from tests.jobs.test_gpu_owner import simulate
from imgpipe.__main__ import main
simulate(patch := pytest.MonkeyPatch())
patch.setattr("imgpipe.backends.cuda.device.Slot.queue", lambda *task: (open("stuck", "w"), time.sleep(100)))
sys.argv[1:] = "{MEDIAN} --device gpu".split()
main()
"""


@pytest.mark.sweep(2)
@pytest.mark.parametrize(("send", "number"), [("killpg", "SIGINT"), ("kill", "SIGTERM"), ("kill", "SIGKILL")])
def test_no_process_outlives_the_command(monkeypatch, pictures, before_each_task, send, number):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    ended, held = os.pipe()  # all of its processes inherit this
    options = {"stderr": subprocess.PIPE, "start_new_session": True, "pass_fds": [held]}
    with subprocess.Popen([sys.executable, "-c", STUCK], **options) as running, open(ended, "rb"):
        os.close(held)
        while not os.path.exists("stuck") and running.poll() is None:
            time.sleep(0.01)
        getattr(os, send)(running.pid, getattr(signal, number))
        assert select.select([ended], [], [], 60)[0]
        assert b"Traceback" not in running.communicate(timeout=60)[1]
    assert running.returncode == (130 if number == "SIGINT" else -getattr(signal, number))
    assert medians_written(pictures) == 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    "job",
    [
        "median --window 3 in -o {}/",
        "run 'threshold --level 200 | distance' in -o {}/",
        "run 'threshold --level otsu | label' in -o {}/",
        "rotate 7 --method nearest in -o {}/",
        NUCLEI + " -o {}/table.csv",
    ],
)
def test_a_real_gpu_gives_what_the_cpu_does(monkeypatch, request, pictures, job):
    if request.config.getoption("--simulate-gpu"):
        pytest.skip("needs a real GPU")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    for device in ("cpu", "gpu"):  # in a process that has not started CUDA
        os.mkdir(device)
        subprocess.run(
            f"{sys.executable} -m imgpipe {job.format(device)} -j 3 --device {device}", shell=True, check=True
        )
    assert files_in("cpu") and files_in("cpu") == files_in("gpu")
