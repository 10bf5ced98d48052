"""How `--device auto` chooses between the CPU and the GPU."""

import json
import os

import numpy as np
import pytest
from PIL import Image

from imgpipe.backends import card, choice
from imgpipe.formats.shared.base import ReadOptions
from imgpipe.graph import build
from imgpipe.graph.types import Shape
from imgpipe.jobs import cluster_worker
from imgpipe.jobs.devices import Request
from imgpipe.machine import system
from imgpipe.pipeline.chain import parse_chain
from imgpipe.pipeline.compose import Wanted, compose
from imgpipe.pipeline.operands import Operands
from tests import oracle

H100 = card.Card(memory=80 << 30, operations=33e12, float64_slowness=2, link=50e9)
SMALL_CARD = card.Card(memory=4 << 30, operations=3e12, float64_slowness=64, link=6e9)


@pytest.fixture(autouse=True)
def _large_card(monkeypatch):
    monkeypatch.setattr(choice, "current_card", lambda: H100)


@pytest.mark.parametrize(
    ("chain", "side", "inputs", "present", "expected"),
    [
        ("sobel", 390, 1, True, "cpu"),
        ("sobel", 4096, 256, True, "cpu"),
        ("blur --sigma 0.5", 4096, 200, True, "cpu"),
        ("conv --kernel k.npy", 4096, 16, True, "cpu"),
        ("conv --kernel k.npy", 16384, 128, True, "gpu"),
        ("conv --kernel k.npy", 16384, 128, False, "cpu"),
        ("threshold --level 9 | label", 20000, 1, True, "gpu"),
        ("threshold --level 9 | label", 2048, 100, True, "cpu"),
        ("nlmeans", 390, 1, True, "cpu"),
        ("nlmeans", 390, 30, True, "cpu"),
        ("nlmeans", 390, 2000, True, "gpu"),
        ("nlmeans", 1024, 2000, True, "gpu"),
        ("nlmeans", 4096, 3, True, "gpu"),
        ("deconvolve --sigma 2", 390, 1, True, "cpu"),
        ("deconvolve --sigma 3 --iterations 50", 4096, 8, True, "gpu"),
    ],
)
def test_auto_weighs_the_whole_job(monkeypatch, chain, side, inputs, present, expected):
    monkeypatch.setattr(choice, "_gpu_seems_present", lambda: present)
    monkeypatch.setattr(system, "CAN_FORK", True)
    monkeypatch.setattr(choice, "cuda_started", lambda: False)
    np.save("k.npy", np.random.default_rng(0).random((15, 15)))
    source = build.source(Shape(height=side, width=side), np.dtype("uint8"))
    root = compose(
        parse_chain(chain), source, Operands(ReadOptions()), wanted=Wanted(None if "label" in chain else "same")
    ).root
    chosen = choice.choose("auto", choice.Workload.of(root).scaled(inputs, inputs), 16)
    assert chosen.device == expected


@pytest.mark.parametrize(
    ("chain", "shape", "cores", "expected"),
    [
        ("rotate 7", (1, 20480, 20480), 16, "gpu"),
        ("rotate 7", (64, 2048, 2048), 16, "cpu"),
        ("blur --sigma 2 | threshold --level otsu", (1, 16384, 16384), 4, "gpu"),
        ("blur --sigma 2 | threshold --level 500", (1, 16384, 16384), 4, "cpu"),
    ],
)
def test_auto_counts_what_the_cpu_has_to_store_or_make_again(monkeypatch, chain, shape, cores, expected):
    monkeypatch.setattr(choice, "_gpu_seems_present", lambda: True)
    monkeypatch.setattr(choice, "cuda_started", lambda: False)
    source = build.source(Shape(shape[0], 1, 1, *shape[1:]), np.dtype("uint16"))
    root = compose(parse_chain(chain), source, Operands(ReadOptions())).root
    assert choice.choose("auto", choice.Workload.of(root), cores).device == expected


def test_a_clusters_workers_do_not_wait_for_each_others_turns(monkeypatch):
    monkeypatch.setattr(choice, "_gpu_seems_present", lambda: True)
    monkeypatch.setattr(cluster_worker, "started", lambda chosen, threads: chosen.device)
    work = choice.Workload(filter_seconds=0.02).scaled(2000, 2000)
    assert Request("auto").choice(work, 8).device == ("gpu" if system.CAN_FORK else "cpu")
    monkeypatch.setattr(system, "CAN_FORK", False)
    assert Request("auto").choice(work, 8).device == "cpu"
    assert cluster_worker.Order(None, Request("auto"), work, cores=8).device() == "gpu"


@pytest.mark.parametrize(
    ("work", "found", "expected"),
    [
        ({"filter_seconds": 12}, H100, "gpu"),
        ({"filter_seconds": 12}, SMALL_CARD._replace(operations=0.5e12), "cpu"),
        ({"filter_seconds": 20}, SMALL_CARD, "gpu"),
        ({"filter_seconds": 20, "float64_share": 1}, SMALL_CARD, "cpu"),
        ({"filter_seconds": 20, "float64_share": 1}, H100, "gpu"),
        ({"filter_seconds": 20, "stored_bytes": 200e9, "inputs": 20}, SMALL_CARD, "cpu"),
        ({"filter_seconds": 20, "stored_bytes": 200e9, "inputs": 20}, SMALL_CARD._replace(memory=48 << 30), "gpu"),
        # The card is not asked where it makes no difference.
        ({"filter_seconds": 1}, None, "cpu"),
        ({"filter_seconds": 1000}, None, "gpu"),
    ],
)
def test_auto_judges_by_the_card(monkeypatch, work, found, expected):
    monkeypatch.setattr(choice, "_gpu_seems_present", lambda: True)
    monkeypatch.setattr(choice, "current_card", lambda: found)
    assert choice.choose("auto", choice.Workload(**work), 16).device == expected


@pytest.mark.gpu
def test_the_card_is_described_as_cuda_does():
    cupy = pytest.importorskip("cupy")
    facts, found = cupy.cuda.runtime.getDeviceProperties(0), card.current_card()
    assert found.memory == pytest.approx(facts["totalGlobalMem"], rel=0.1)
    assert 64 * 0.5e9 < found.operations / facts["multiProcessorCount"] < 128 * 4e9


@pytest.mark.parametrize(
    ("count", "size", "cores", "has_codecs", "expected"),
    [
        (128, (4000, 3000), 16, True, "cpu"),
        (2048, (4000, 3000), 16, True, "auto"),
        (2048, (4000, 3000), 16, False, "cpu"),
        (256, (4000, 3000), 4, True, "auto"),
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
    assert found[0].codecs == expected and (found[0].device == "gpu" or expected == "cpu")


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


@pytest.mark.parametrize(("cores", "expected"), [(16, "cpu"), (4, "gpu")])
def test_inputs_with_array_work_take_turns_at_a_gpu(command, monkeypatch, cores, expected):
    monkeypatch.setattr(choice, "_gpu_seems_present", lambda: True)
    monkeypatch.setattr(choice, "cuda_started", lambda: False)
    os.mkdir("wells")
    Image.fromarray(np.zeros((2048, 2048), np.uint16)).save("wells/0.tif")
    for number in range(1, 128):
        os.link("wells/0.tif", f"wells/{number}.tif")
    job = "stats --by '(blur --sigma 2 | threshold --level otsu | label --min-area 20)' wells"
    assert f"device   {expected}" in command(f"{job} --explain --device auto -j {cores}").stdout.decode()
