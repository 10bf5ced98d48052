import numpy as np
import pytest

from imgpipe.backends import choice
from imgpipe.graph import build
from imgpipe.graph.types import Shape
from imgpipe.io.inputs import ReadOptions
from imgpipe.pipeline.chain import parse_chain
from imgpipe.pipeline.compose import Operands, compose


@pytest.mark.parametrize(
    ("chain", "side", "inputs", "present", "expected"),
    [
        ("sobel", 390, 1, True, "cpu"),
        ("sobel", 4096, 256, True, "cpu"),
        ("blur --sigma 0.5", 4096, 200, True, "cpu"),
        ("conv --kernel k.npy", 4096, 256, True, "gpu"),
        ("conv --kernel k.npy", 4096, 256, False, "cpu"),
    ],
)
def test_auto_weighs_the_whole_job(monkeypatch, chain, side, inputs, present, expected):
    monkeypatch.setattr(choice, "_gpu_seems_present", lambda: present)
    monkeypatch.setattr(choice, "cuda_started", lambda: False)
    np.save("k.npy", np.random.default_rng(0).random((15, 15)))
    source = build.source(Shape(height=side, width=side), np.dtype("uint8"))
    root = compose(parse_chain(chain), source, Operands(ReadOptions())).root
    chosen = choice.choose("auto", root, 16, inputs, inputs)
    assert chosen.device == expected
