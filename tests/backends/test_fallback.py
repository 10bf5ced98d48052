"""`--device auto` goes on, on the CPU, wherever the GPU's memory runs out."""

import json

import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from imgpipe.backends.choice import Choice
from imgpipe.formats.shared.base import ReadOptions
from imgpipe.graph import build
from imgpipe.graph.types import Shape
from imgpipe.pipeline.chain import parse_chain
from imgpipe.pipeline.compose import compose
from imgpipe.pipeline.operands import Operands
from imgpipe.run.executor import Executor
from imgpipe.run.timings import Timings
from imgpipe.storage.boxes import InMemory
from tests import oracle
from tests.backends import simulated


def failing(kind=RuntimeError, **facts):
    def fail(*arguments, **options):
        error = kind("out of memory")
        vars(error).update(facts)
        raise error

    return fail


# What fails, and how CuPy tells of that.
FAILURES = {
    "pool": (simulated.CUPY, "ndarray", failing(MemoryError)),
    "pinned": (simulated.CUPY.cuda, "PinnedMemory", failing(status=2)),
    "stream": (simulated.CUPY.cuda, "Stream", failing(status=2)),
    "transform": ("imgpipe.backends.cuda.device._program", failing(result=2)),
}


@pytest.fixture
def image(monkeypatch):
    simulated.install(monkeypatch)
    choices = {"auto": Choice("gpu", ""), "gpu": Choice("gpu", "", forced=True), "cpu": Choice("cpu", "")}
    monkeypatch.setattr("imgpipe.jobs.devices.choose", lambda device, *others: choices[device])
    np.save("in.npy", values := oracle.pixels((40, 50), "uint8"))
    return values


@pytest.mark.parametrize("failure", FAILURES)
def test_strips(command, monkeypatch, image, failure):
    if failure == "stream":  # the next strip needs a new one
        simulated.cuda.open_gpu()._ring.get()
    monkeypatch.setattr(*FAILURES[failure])
    report = json.loads(command("median --window 3 in.npy -o out.npy --json --device auto").stdout)
    assert report["device"] == "cpu" and "out of memory" in report["notes"][0]
    np.testing.assert_array_equal(np.load("out.npy"), ndimage.median_filter(image, 3, mode="nearest"))
    assert "use --device cpu" in command("median --window 3 in.npy -o out.npy --device gpu", status=1).message


def test_array_functions(command, monkeypatch, image):
    expected = imgpipe.deconvolve(image, sigma=1, out_dtype="float32")
    monkeypatch.setattr("imgpipe.backends.cuda.device.Gpu.strip_bytes", 2000)
    monkeypatch.setattr(*FAILURES["pool"])
    assert (
        "out of memory" in command("deconvolve --sigma 1 in.npy --out-dtype float32 -o out.npy --device auto").notes[0]
    )
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-2)


def test_a_frame_that_cannot_be_cut_to_fit(command, monkeypatch, image):
    np.save("in.npy", np.stack([image, np.roll(image, 2, 1)]))
    command("align in.npy --layout tyx -o expected.npy")
    monkeypatch.setattr("imgpipe.backends.cuda.device.Gpu.strip_bytes", 2000)
    monkeypatch.setattr("imgpipe.backends.cuda.device.Gpu.room_for_arrays", lambda self, wanted: 1000)
    assert "too little free memory" in command("align in.npy --layout tyx -o out.npy --device auto").notes[0]
    np.testing.assert_array_equal(np.load("out.npy"), np.load("expected.npy"))
    assert "has room for" in command("align in.npy --layout tyx -o out.npy --device gpu", status=1).message


def test_other_failures_are_not_hidden(monkeypatch, image):
    monkeypatch.setattr(simulated.CUPY.cuda, "PinnedMemory", failing(status=700))
    monkeypatch.setattr("imgpipe.api.calls.choose", lambda *arguments: Choice("gpu", ""))
    with pytest.raises(RuntimeError) as caught:
        imgpipe.Pipeline("invert")(image, device="auto")
    assert caught.value.status == 700


def test_groups_of_frames_write_to_an_array_on_the_gpu(monkeypatch, image):
    masks = oracle.pixels((6, 1, 1, 40, 50), "uint8") // 200
    source = build.source(Shape(*masks.shape), masks.dtype)
    root = compose(parse_chain("distance"), source, Operands(ReadOptions())).root
    monkeypatch.setattr("imgpipe.backends.cuda.device.Gpu.strip_bytes", 2000)
    monkeypatch.setattr("imgpipe.backends.cuda.device.Gpu.room_for_arrays", lambda self, wanted: 200_000)
    given, out = simulated.DeviceArray(masks), simulated.CUPY.ndarray(masks.shape, root.dtype)
    Executor(Choice("gpu", "", forced=True).engine(), 2, Timings()).run(root, {source: InMemory(given)}, InMemory(out))
    expected = [ndimage.distance_transform_edt(mask) for mask in masks[:, 0, 0]]
    np.testing.assert_allclose(out.held[:, 0, 0], expected, rtol=1e-6)
