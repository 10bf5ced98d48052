import json
import os
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from imgpipe.backends import choice
from imgpipe.formats.base import ReadOptions
from imgpipe.graph import build
from imgpipe.graph.types import Shape
from imgpipe.jobs import workers
from imgpipe.jobs.devices import Request
from imgpipe.pipeline.chain import parse_chain
from imgpipe.pipeline.compose import Wanted, compose
from imgpipe.pipeline.operands import Operands
from tests import oracle


@pytest.mark.parametrize(
    ("chain", "side", "inputs", "present", "expected"),
    [
        ("sobel", 390, 1, True, "cpu"),
        ("sobel", 4096, 256, True, "cpu"),
        ("blur --sigma 0.5", 4096, 200, True, "cpu"),
        ("conv --kernel k.npy", 4096, 2048, True, "cpu"),
        ("conv --kernel k.npy", 16384, 128, True, "gpu"),
        ("conv --kernel k.npy", 16384, 128, False, "cpu"),
        ("nlmeans", 390, 1, True, "cpu"),
        ("nlmeans", 390, 2000, True, "cpu"),
        ("nlmeans", 1024, 2000, True, "gpu"),
        ("nlmeans", 4096, 3, True, "gpu"),
        ("deconvolve --sigma 2", 390, 1, True, "cpu"),
        ("deconvolve --sigma 3 --iterations 50", 4096, 8, True, "gpu"),
    ],
)
def test_auto_weighs_the_whole_job(monkeypatch, chain, side, inputs, present, expected):
    monkeypatch.setattr(choice, "_gpu_seems_present", lambda: present)
    monkeypatch.setattr(choice, "cuda_started", lambda: False)
    np.save("k.npy", np.random.default_rng(0).random((15, 15)))
    source = build.source(Shape(height=side, width=side), np.dtype("uint8"))
    root = compose(parse_chain(chain), source, Operands(ReadOptions()), wanted=Wanted("same")).root
    chosen = choice.choose("auto", choice.Workload.of(root).scaled(inputs, inputs), 16)
    assert chosen.device == expected


def test_a_clusters_workers_do_not_wait_for_each_others_turns(monkeypatch):
    monkeypatch.setattr(choice, "_gpu_seems_present", lambda: True)
    monkeypatch.setattr(workers, "started", lambda chosen, threads: chosen.device)
    work = choice.Workload(filter_seconds=0.02).scaled(2000, 2000)
    assert Request("auto").choice(work, 8).device == "cpu"
    assert workers.Order(None, Request("auto"), work, cores=8).device() == "gpu"


@pytest.mark.parametrize(("chain", "first"), [("tophat --disk 30", "cpu"), ("bilateral", "gpu")])
def test_auto_counts_the_wait_for_new_kernels_unless_the_result_would_change(monkeypatch, tmp_path, chain, first):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setattr(choice, "_gpu_seems_present", lambda: True)
    monkeypatch.setattr(choice, "cuda_started", lambda: False)
    monkeypatch.setattr("imgpipe.backends.cuda.open_gpu", lambda: SimpleNamespace(name="gpu"))

    def workload(side, text=chain):
        source = build.source(Shape(height=side, width=side), np.dtype("uint8"))
        work = choice.Workload.of(compose(parse_chain(text), source, Operands(ReadOptions())).root)
        return work._replace(filter_seconds=4.0)

    assert choice.choose("auto", workload(900), 4).device == first
    choice.choose("gpu", workload(500), 4).engine()
    assert choice.choose("auto", workload(900), 4).device == "gpu"
    assert choice.choose("auto", workload(900, "tophat --disk 29"), 4).device == "cpu"


@pytest.mark.parametrize(("chain", "first"), [("tophat --disk 30", "cpu"), ("tophat --window 61", "gpu")])
def test_a_large_disk_takes_longer_to_compile_than_a_square(monkeypatch, tmp_path, chain, first):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setattr(choice, "_gpu_seems_present", lambda: True)
    monkeypatch.setattr(choice, "cuda_started", lambda: False)
    source = build.source(Shape(height=900, width=900), np.dtype("uint8"))
    work = choice.Workload.of(compose(parse_chain(chain), source, Operands(ReadOptions())).root)
    assert choice.choose("auto", work._replace(filter_seconds=10.0), 4).device == first


@pytest.mark.parametrize(
    ("count", "size", "cores", "has_codecs", "expected"),
    [
        (512, (4000, 3000), 16, True, "cpu"),
        (1024, (4000, 3000), 16, True, "gpu"),
        (1024, (4000, 3000), 16, False, "cpu"),
        (256, (4000, 3000), 4, True, "gpu"),
        (2048, (500, 340), 2, True, "cpu"),
    ],
)
def test_jpegs_go_to_the_gpu_where_its_codecs_repay(command, monkeypatch, count, size, cores, has_codecs, expected):
    monkeypatch.setattr(choice, "_gpu_seems_present", lambda: True)
    monkeypatch.setattr("imgpipe.formats.has_gpu_codecs", lambda: has_codecs)
    os.mkdir("photos")
    Image.new("RGB", size).save("photos/0.jpg")
    for index in range(1, count):
        os.link("photos/0.jpg", f"photos/{index}.jpg")
    monkeypatch.setattr("imgpipe.cli.running._explain", lambda runner, items, chosen, *rest: found.append(chosen(None)))
    found = []
    command(f"blur --sigma 2 photos -o out/ --format jpeg --device auto -j {cores} --explain")
    assert found[0].device == expected


@pytest.mark.gpu
def test_a_gpu_that_cannot_compile(command, monkeypatch):
    import cupy

    def broken(*arguments, **options):
        raise RuntimeError("CuPy failed to load libnvrtc.so")

    image = oracle.pixels((13, 17), "int8")
    np.save("in.npy", image)
    monkeypatch.setattr(cupy, "RawKernel", broken)
    monkeypatch.setattr(cupy, "ElementwiseKernel", broken)
    monkeypatch.setattr("imgpipe.jobs.devices.choose", lambda *arguments: choice.Choice("gpu", "it seemed faster"))
    report = json.loads(command("conv --kernel 1,0,0,0,0,0,0,0,0,0,0 in.npy -o out.npy --json").stdout)
    assert report["device"] == "cpu" and "libnvrtc" in report["notes"][0]
    np.testing.assert_array_equal(np.load("out.npy")[:, 5:], image[:, :-5])
    assert b"gpu: not usable: the GPU cannot compile" in command("devices").stdout
