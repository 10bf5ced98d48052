"""Rounding moves ahead of a median where that changes no result."""

import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from imgpipe.formats.shared.base import ReadOptions
from imgpipe.graph import build
from imgpipe.graph.deep_ranks import DeepRank
from imgpipe.graph.neighbours import Rank
from imgpipe.graph.nodes import ordered
from imgpipe.graph.types import UINT8, Shape
from imgpipe.pipeline.chain import parse_chain
from imgpipe.pipeline.compose import compose
from imgpipe.pipeline.operands import Operands
from tests import oracle

BEFORE = {
    "mul --with 1.5": lambda values: values * 1.5,
    "sub --with 20.25": lambda values: values - 20.25,
    "expr 'sqrt(v) * 19'": lambda values: np.sqrt(values) * 19,
}
# The windows are even, so a falling function would take another of their values.
WINDOWS = {
    "--window 4": {"size": (1, 4, 4), "mode": "nearest"},
    "--window 10 --border constant --value 99.5": {"size": (1, 10, 10), "mode": "constant", "cval": 99.5},
    "--window 3x3x2 --border wrap": {"size": (2, 3, 3), "mode": "wrap"},
}
AFTER = {
    "": lambda values: values,
    "| threshold --level 130.1": lambda values: (values > 130.1) * 255,
    "| invert": lambda values: 255 - values,
    "| mul --with -0.5 | add --with 200": lambda values: 200 - values / 2,
}


@pytest.mark.parametrize("after", AFTER)
@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("before", BEFORE)
@pytest.mark.sweep(12)
def test_a_median_of_fractions_is_rounded_once(device, before, window, after):
    stack = oracle.pixels((3, 21, 37), "uint8")
    found = imgpipe.Pipeline(f"{before} | median {window} {after}")(stack, layout="zyx", out_dtype="same")
    expected = AFTER[after](ndimage.median_filter(BEFORE[before](stack.astype(float)), **WINDOWS[window]))
    np.testing.assert_array_equal(found, np.rint(expected).clip(0, 255))


@pytest.mark.parametrize(
    ("chain", "bits"),
    [
        ("blur | median --window 15", [8]),
        ("blur | median --window 3x3x3", [8]),
        ("blur | median | median --window 15 | threshold --level 90", [8, 8]),
        ("blur | median --window 15 | laplacian", [32]),
    ],
)
def test_how_many_bits_a_median_compares(chain, bits):
    source = build.source(Shape(frames=5, height=40, width=40), UINT8)
    root = compose(parse_chain(chain), source, Operands(ReadOptions())).root
    assert [node.bits for node in ordered(root) if isinstance(node, Rank | DeepRank)] == bits
