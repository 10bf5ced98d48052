"""A stage that needs the whole image, such as normalize, reads its input several times."""

from types import SimpleNamespace

import numpy as np
import pytest

from imgpipe import plans
from imgpipe.backends.cpu import Cpu
from imgpipe.formats.base import ReadOptions
from imgpipe.graph import build
from imgpipe.graph.neighbours import Bilateral
from imgpipe.graph.nodes import ordered
from imgpipe.graph.types import Shape
from imgpipe.pipeline.chain import parse_chain
from imgpipe.pipeline.compose import compose
from imgpipe.pipeline.operands import Operands
from imgpipe.streaming import streamer
from imgpipe.streaming.phasing import phases_of
from tests import oracle

SHAPE = (400, 300)
STORED_BYTES = 400 * 300 * 4


@pytest.fixture
def streamed(command, monkeypatch):
    """Runs a chain in small strips. It tells how often bilateral did each pixel, and how many images were stored."""
    np.save("in.npy", oracle.pixels(SHAPE, "uint16"))
    run, scratch = Cpu.run, streamer.scratch

    def run_chain(chain):
        command(f"run '{chain}' in.npy -o whole.npy")
        filtered, stored = [], []

        def counting_run(self, root, *others):
            filtered.extend(node.shape.size for node in ordered(root) if isinstance(node, Bilateral))
            run(self, root, *others)

        def counting_scratch(shape, *others, **options):
            stored.append(shape.size)
            return scratch(shape, *others, **options)

        monkeypatch.setattr(Cpu, "strip_bytes", 100_000)
        monkeypatch.setattr(Cpu, "run", counting_run)
        monkeypatch.setattr(streamer, "scratch", counting_scratch)
        plans.forget()
        command(f"run '{chain}' in.npy -o strips.npy --jobs 2")
        np.testing.assert_array_equal(np.load("strips.npy"), np.load("whole.npy"))
        pixels = np.prod(SHAPE)
        return SimpleNamespace(times=round(sum(filtered) / pixels), stores=sum(size >= pixels for size in stored))

    return run_chain


@pytest.mark.parametrize("after", ["normalize", "threshold --level otsu", "clahe", "invert | normalize --clip 1"])
def test_heavy_work_is_done_once(streamed, after):
    assert streamed(f"bilateral | {after}").times == 1


@pytest.mark.parametrize("chain", ["flip | normalize", "bilateral | sobel --magnitude | sum"])
def test_light_work_and_work_that_is_needed_once_are_not_stored(streamed, chain):
    assert streamed(chain).stores == 0


@pytest.mark.parametrize(
    ("in_tmpdir", "in_memory", "times"),
    [
        (32 * STORED_BYTES, 8 * STORED_BYTES, 1),
        (32 * STORED_BYTES - 1, 8 * STORED_BYTES, 2),
        (32 * STORED_BYTES, 8 * STORED_BYTES - 1, 2),
    ],
)
def test_without_room_it_is_done_again(streamed, monkeypatch, in_tmpdir, in_memory, times):
    monkeypatch.setattr("imgpipe.storage.files.HELD_BYTES", 10_000)
    monkeypatch.setattr("imgpipe.storage.files.free_temporary_bytes", lambda: in_tmpdir)
    monkeypatch.setattr("imgpipe.memory.available", lambda: in_memory)
    assert streamed("bilateral | normalize").times == times


def test_a_plan_follows_the_room_that_is_free_now(monkeypatch):
    source = build.source(Shape(1, 1, 1, *SHAPE), np.dtype("uint16"))
    root = compose(parse_chain("bilateral | normalize"), source, Operands(ReadOptions())).root
    monkeypatch.setattr("imgpipe.storage.files.HELD_BYTES", 10_000)
    for free, is_stored in ((32 * STORED_BYTES, True), (0, False), (32 * STORED_BYTES, True)):
        monkeypatch.setattr("imgpipe.storage.files.free_temporary_bytes", lambda free=free: free)
        earlier = phases_of(root, 100_000, 2).earlier
        assert any(phase.root.shape == source.shape for phase in earlier) == is_stored
