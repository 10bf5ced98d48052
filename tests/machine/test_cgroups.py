"""The limits of a container or of a cluster's job count, on memory and on cores."""

import os
from pathlib import Path

import pytest

from imgpipe.machine import cgroups, memory, tasks


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
@pytest.mark.posix
def test_a_containers_limit_counts(monkeypatch, tmp_path, name):
    os.mkdir("memory")
    monkeypatch.setattr(cgroups, "_ROOT", str(tmp_path))
    monkeypatch.setattr(memory, "_free_bytes", memory._free_bytes.__wrapped__)
    Path(name).write_text("max\n")
    assert 1 << 20 < memory.available() <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    Path(name).write_text("123456\n")
    assert memory.available() == 123456


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("4:memory:/slurm/job_7/step_0\n1:cpu,cpuacct:/", "memory/slurm/job_7/memory.limit_in_bytes"),
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
    ],
)
def test_memory_is_that_of_the_job(monkeypatch, tmp_path, groups, limits):
    (tmp_path / limits).parent.mkdir(parents=True)
    (tmp_path / limits).write_text("4000000000\n")
    words = cgroups._words
    monkeypatch.setattr(cgroups, "_ROOT", str(tmp_path))
    monkeypatch.setattr(cgroups, "_words", lambda *path: groups.split() if "/proc" in path[0] else words(*path))
    assert cgroups.memory_bytes() == 4_000_000_000


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
@pytest.mark.linux
def test_a_containers_quota_limits_the_cores(monkeypatch, tmp_path, files, cores):
    os.mkdir("cpu")
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "_ROOT", str(tmp_path))
    monkeypatch.setattr(cgroups, "cores", cgroups.cores.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    assert tasks.core_count() == cores
