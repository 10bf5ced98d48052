"""Batches on a Dask cluster of this machine's own processes."""

import contextlib
import json
import os
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import imgpipe
from imgpipe.backends import choice
from imgpipe.jobs import cluster as clusters
from imgpipe.jobs import cluster_worker
from imgpipe.machine import memory
from tests.jobs.test_batch import COMMAND, NAMING_EACH, expected, open_if_read, outputs, redone, wait_for  # noqa: F401

pytest.importorskip("distributed")

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self):
        self.processes = []
        self.scheduler = self.start(["dask", "scheduler", "--port", "0", "--scheduler-file", "../s.json", *LOOPBACK])
        wait_for(lambda: Path("s.json").exists() and Path("s.json").read_text().endswith("}"))
        self.address = json.loads(Path("s.json").read_text())["address"]

    def start(self, words, **options):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": "in"}
        self.processes.append(subprocess.Popen(words, **quiet | options))
        return self.processes[-1]

    def worker(self, **options):
        return self.start(["dask", "worker", self.address, "--nthreads", "1", "--no-nanny", *LOOPBACK], **options)

    def held_job(self, *flags, **options):
        """A job whose worker is in the middle of an input, and what holds it there."""
        os.rename("in/13.bin", "late.bin")
        os.mkfifo("in/13.bin")
        job = self.start(
            [*NAMING_EACH.split(), "--scheduler", self.address, *flags], cwd=".", stderr=subprocess.PIPE, **options
        )
        held = wait_for(lambda: open_if_read("in/13.bin"))
        os.replace("late.bin", "in/13.bin")
        return job, held


@pytest.fixture
def cluster(shell, expected):  # noqa: F811
    started = Cluster()
    yield started
    for process in started.processes:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_a_worker_dies_under_no_clobber_and_the_users_umask_holds(shell, cluster, expected):  # noqa: F811
    doomed = cluster.worker(umask=0o022)
    job, held = cluster.held_job("--no-clobber", umask=0o077)
    assert Path("out/12_filter.00.bin").exists(), "the group under way has outputs already"
    doomed.kill()
    doomed.wait()
    os.close(held)
    cluster.worker(umask=0o022)
    assert job.wait(120) == 0, job.stderr.read()
    assert outputs() == expected and {
        path.stat().st_mode & 0o777 for path in Path("out").rglob("*") if path.is_file()
    } == {0o600}
    on_cluster = f"{COMMAND} --scheduler {cluster.address}"
    assert redone(shell, on_cluster) in ([], ["in/13.bin"])
    assert shell(f"{on_cluster} --no-clobber", 1).message.count("--no-clobber") == len(expected)
    np.zeros(3).tofile("in/short.bin")
    assert "imgpipe: in/short.bin: has 24 bytes" in shell(f"{on_cluster} --resume", 1).message


@pytest.mark.slow
def test_a_dead_scheduler_gets_one_line(shell, cluster):
    cluster.worker()
    job, held = cluster.held_job()
    cluster.scheduler.kill()
    message = job.communicate(timeout=120)[1].decode()
    os.close(held)
    assert job.returncode == 1 and message.count("\n") == 1 and "lost the scheduler" in message, message
    assert "cannot reach" in shell(f"{COMMAND} --scheduler {cluster.address}", 1).message


@pytest.mark.slow
def test_a_worker_of_another_version_gets_one_line(shell, cluster):
    os.makedirs("old/imgpipe")
    Path("old/imgpipe/__init__.py").write_text("__version__ = '0.0.1'")
    cluster.worker(env=os.environ | {"PYTHONPATH": os.path.abspath("old")})
    message = shell(f"{COMMAND} --scheduler {cluster.address}", 1).message
    assert message.count("\n") == 1 and "imgpipe 0.0.1" in message, message


def test_each_worker_chooses_its_own_device(command, monkeypatch, expected):  # noqa: F811
    def on_a_machine_with_a_gpu(address, runner, order, items, fail_fast):
        monkeypatch.setattr(choice, "_gpu_seems_present", lambda: True)
        order = order._replace(workload=order.workload._replace(filter_seconds=1e3), folder=os.getcwd())
        yield from pickle.loads(
            cluster_worker.run_bundle(imgpipe.__version__, pickle.dumps(order), pickle.dumps(items))
        )

    asked = []
    monkeypatch.setattr(choice, "_gpu_seems_present", lambda: False)
    monkeypatch.setattr(clusters, "on_cluster", on_a_machine_with_a_gpu)
    monkeypatch.setattr(
        choice.Choice, "engine", lambda self, open_gpu: asked.append(self.device) or choice.Engine(choice.Cpu())
    )
    command(f"{COMMAND.removeprefix('imgpipe')} --scheduler anywhere --device auto")
    assert set(asked) == {"gpu"} and outputs() == expected


@pytest.mark.slow
def test_a_worker_dies_halfway_through_a_shared_input(shell, cluster):
    np.save("large.npy", np.random.default_rng(0).integers(0, 256, (96, 700, 700, 1), dtype=np.uint8))
    shell("imgpipe nlmeans large.npy -o local.npy")
    doomed, _ = cluster.worker(), cluster.worker()
    words = ["imgpipe", "nlmeans", "large.npy", "-o", "shared.npy", "--scheduler", cluster.address]
    job = cluster.start(words, cwd=".", stderr=subprocess.PIPE)
    wait_for(lambda: any(log.read_text().count("\n") > 2 for log in Path().glob(".*.parts/parts.jsonl")))
    doomed.kill()
    assert job.poll() is None and not Path("shared.npy").exists()
    assert job.wait(120) == 0, job.stderr.read()
    assert Path("shared.npy").read_bytes() == Path("local.npy").read_bytes() and not list(Path().glob(".*.parts"))


def test_few_tasks_are_under_way():
    class Client(ThreadPoolExecutor):
        def get_executor(self, pure):
            return self

        def nthreads(self):
            return {"one": 1, "two": 2}

        def run(self, *call, on_error):
            return {}

    taken = []
    with Client(3) as client:
        wanted = (taken.append(number) or number for number in range(100))
        for count, _ in enumerate(clusters._Workers(client, "").each_done(str, wanted)):
            assert len(taken) <= count + 7
    assert count == 99


@pytest.fixture
def small_worker(monkeypatch):
    """Starts a cluster in this process, whose worker has so many bytes left before Dask pauses it."""
    import psutil
    from distributed import LocalCluster

    monkeypatch.setattr(clusters, "_QUIET_SECONDS", 0.1)
    monkeypatch.setattr(clusters, "_MOST_STALLS", 2)
    monkeypatch.setattr(clusters.logging, "disable", lambda: None)
    with contextlib.ExitStack() as stack:

        def start(spare_bytes):
            limit = int((psutil.Process().memory_info().rss + spare_bytes) / 0.8)
            options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            started = LocalCluster(n_workers=1, threads_per_worker=1, memory_limit=limit, **options)
            return stack.enter_context(started)

        yield start


def test_work_is_sized_by_a_workers_memory_limit(command, small_worker, monkeypatch):
    seen, run = [], cluster_worker.Runner.stream
    monkeypatch.setattr(cluster_worker.Runner, "stream", lambda *call: seen.append(memory.available()) or run(*call))
    np.save("in.npy", np.arange(6).reshape(2, 3))
    started = small_worker(200 << 20)
    command(f"flip in.npy -o out.npy --scheduler {started.scheduler_address}")
    assert seen[-1] < started.workers[0].memory_manager.memory_limit * 0.8 - (50 << 20) < memory.available()
    assert np.load("out.npy").tolist() == [[2, 1, 0], [5, 4, 3]]


def test_a_job_fails_if_its_workers_stay_paused(command, small_worker):
    np.save("in.npy", np.arange(6).reshape(2, 3))
    started = small_worker(-40 << 20)
    wait_for(lambda: started.workers[0].status.name == "paused")
    assert "--memory-limit" in command(f"flip in.npy -o out.npy --scheduler {started.scheduler_address}", 1).message
