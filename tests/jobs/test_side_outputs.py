"""Files that a stage writes beside the image."""

import os
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize(("job", "name"), [("deconvolve --sigma 1 --save-psf", "a.npy"), ("align --shifts", "a.csv")])
def test_no_clobber_keeps_a_side_output(command, job, name):
    np.save("in.npy", np.random.default_rng(0).integers(0, 4000, (3, 40, 40, 1), np.uint16))
    Path(name).write_text("mine")
    assert "--no-clobber" in command(f"{job} {name} in.npy -o out.npy --no-clobber", 1).message
    assert Path(name).read_text() == "mine" and not os.path.exists("out.npy")


@pytest.mark.parametrize("chain", ["{0} a.npy | {0} b.npy", "add --with ({0} a.npy)"])
def test_one_stage_saves_a_psf_and_not_in_a_branch(command, chain):
    np.save("in.npy", np.ones((20, 20), np.uint8))
    chain = chain.format("deconvolve --sigma 1 --save-psf")
    assert "one PSF" in command(f"run '{chain}' in.npy -o out.npy", 2).message
