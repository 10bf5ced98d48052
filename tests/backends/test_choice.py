import os
import threading

import numpy as np
import pytest

from imgpipe.backends import choice
from imgpipe.graph import build
from imgpipe.graph.types import Shape
from imgpipe.io.destination import Item
from imgpipe.io.inputs import ReadOptions
from imgpipe.jobs import pools
from imgpipe.jobs.single import Outcome
from imgpipe.pipeline.chain import parse_chain
from imgpipe.pipeline.compose import Operands, compose
from tests.jobs.test_batch import wait_for


@pytest.mark.parametrize(
    ("chain", "side", "inputs", "present", "expected"),
    [
        ("sobel", 390, 1, True, ("cpu", False)),
        ("sobel", 4096, 256, True, ("cpu", True)),
        ("blur --sigma 0.5", 4096, 200, True, ("cpu", False)),
        ("conv --kernel k.npy", 4096, 256, True, ("gpu", False)),
        ("conv --kernel k.npy", 4096, 256, False, ("cpu", False)),
    ],
)
def test_auto_weighs_the_whole_job(monkeypatch, chain, side, inputs, present, expected):
    monkeypatch.setattr(choice, "_gpu_seems_present", lambda: present)
    monkeypatch.setattr(choice, "cuda_started", lambda: False)
    np.save("k.npy", np.random.default_rng(0).random((15, 15)))
    source = build.source(Shape(height=side, width=side), np.dtype("uint8"))
    root = compose(parse_chain(chain), source, Operands(ReadOptions())).root
    chosen = choice.choose("auto", root, 16, inputs, inputs)
    assert (chosen.device, chosen.gpu_joins) == expected


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_helper_shares_the_inputs_with_the_processes():
    def in_process(item):
        wait_for(lambda: item.path == "0" or os.path.exists("started"))
        return Outcome(item.path, device="process")

    def start_helper():
        threading.Timer(0.2, os.mkdir, ["started"]).start()
        return lambda item: Outcome(item.path, device="helper")

    outcomes = list(pools.in_processes(in_process, [Item(str(index)) for index in range(99)], 2, False, start_helper))
    assert sorted(int(each.path) for each in outcomes) == list(range(99))
    assert {each.device for each in outcomes} == {"process", "helper"}
