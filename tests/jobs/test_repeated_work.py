"""A stage that needs the whole image, such as normalize, reads its input several times."""

from types import SimpleNamespace

import numpy as np
import pytest

from imgpipe.backends.cpu import Cpu
from imgpipe.graph.neighbours import Bilateral
from imgpipe.graph.nodes import ordered
from imgpipe.machine import cache
from imgpipe.run.executor import Executor
from tests import oracle

SHAPE = (400, 300)
STORED_BYTES = 400 * 300 * 4


@pytest.fixture
def streamed(command, monkeypatch):
    """Runs a chain in small strips. It tells how often bilateral did each pixel, and how many images were stored."""
    np.save("in.npy", oracle.pixels(SHAPE, "uint16"))
    run, new_store = Cpu.run, Executor._new_store

    def run_chain(chain):
        command(f"run '{chain}' in.npy -o whole.npy")
        filtered, stored = [], []

        def counting_run(self, root, *others):
            filtered.extend(node.shape.size for node in ordered(root) if isinstance(node, Bilateral))
            run(self, root, *others)

        def counting_store(self, phase):
            stored.append(phase.node.shape.size)
            return new_store(self, phase)

        monkeypatch.setattr(Cpu, "strip_bytes", 100_000)
        monkeypatch.setattr(Cpu, "run", counting_run)
        monkeypatch.setattr(Executor, "_new_store", counting_store)
        cache.forget()
        command(f"run '{chain}' in.npy -o strips.npy --jobs 2")
        np.testing.assert_array_equal(np.load("strips.npy"), np.load("whole.npy"))
        pixels = np.prod(SHAPE)
        return SimpleNamespace(times=round(sum(filtered) / pixels), stores=sum(size >= pixels for size in stored))

    return run_chain


@pytest.mark.parametrize("after", ["normalize", "threshold --level otsu", "clahe", "invert | normalize --clip 1"])
def test_heavy_work_is_done_once(streamed, after):
    assert streamed(f"bilateral --range-sigma 6000 | {after}").times == 1


@pytest.mark.parametrize("chain", ["flip | normalize", "bilateral | sobel --magnitude | sum"])
def test_light_work_and_work_that_is_needed_once_are_not_stored(streamed, chain):
    assert streamed(chain).stores == 0


@pytest.mark.parametrize(("available", "times"), [(64 * STORED_BYTES, 1), (4 * STORED_BYTES, 2)])
def test_without_room_it_is_done_again(streamed, monkeypatch, available, times):
    monkeypatch.setattr("imgpipe.machine.memory.available", lambda: available)
    assert streamed("bilateral --range-sigma 6000 | normalize").times == times
