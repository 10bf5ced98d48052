"""Work on compressed chunks gets all cores, and what is decoded waits in a file only if memory is short."""

import numpy as np
import pytest

from imgpipe.run.executor import Executor
from imgpipe.storage import spill
from tests import oracle
from tests.backends import simulated

zarr = pytest.importorskip("zarr")


@pytest.fixture(autouse=True)
def volume(_in_empty_folder, monkeypatch):
    monkeypatch.setattr("imgpipe.formats.shared.arrays._KEPT_BYTES", 50_000)
    zarr.create_array("in.zarr", data=(values := oracle.pixels((16, 128, 1024), "uint16")), chunks=(16, 64, 64))
    return values


@pytest.fixture
def phases(monkeypatch):
    """Lists the phases that are run."""
    found, run = [], Executor._run_phase
    monkeypatch.setattr(
        Executor, "_run_phase", lambda self, phase, *rest: (found.append(phase), run(self, phase, *rest))
    )
    return found


@pytest.fixture
def files_made(monkeypatch):
    """Has an item for each temporary file in which chunks wait."""
    made, make = [], spill.temporary_file
    monkeypatch.setattr(spill, "temporary_file", lambda: (made.append(1), make())[1])
    return made


@pytest.mark.parametrize(("memory", "files"), [("1G", 0), ("2M", 1)])
def test_memory_decides_where_chunks_wait(command, files_made, shrink_strips, volume, memory, files):
    shrink_strips(60_000)
    command(f"convert in.zarr -o out.npy --memory {memory}")
    assert len(files_made) == files
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), volume)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize(("memory", "at_once"), [("1G", 16), ("2M", 8)])
def test_each_thread_gets_a_strip_if_memory_allows(command, phases, shrink_strips, memory, at_once):
    shrink_strips(60_000)
    command(f"convert in.zarr -o out.npy -j 16 --memory {memory}")
    assert [phase.at_once for phase in phases] == [at_once]


def test_narrow_chunks_go_straight_to_the_gpu(command, monkeypatch, phases):
    simulated.install(monkeypatch)
    monkeypatch.setattr("imgpipe.backends.cuda.device.Gpu.strip_bytes", 1 << 20)
    command("label --connectivity 26 in.zarr -o out.npy --device gpu")
    assert phases[0].task_count > 1 and not phases[0].scans


def test_a_report_keeps_few_chunks_in_memory(command, monkeypatch, files_made):
    monkeypatch.setattr("imgpipe.storage.scans._BOX_VALUES", 4000)
    monkeypatch.setattr("imgpipe.storage.scans._BUDGET_FOR_BOXES", 1 << 20)
    command("info in.zarr")
    assert files_made
