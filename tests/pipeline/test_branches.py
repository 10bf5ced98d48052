"""Operands that are chains, and the messages of the stages' options."""

import os
import shlex

import numpy as np
import pytest

import imgpipe
from imgpipe.run.executor import Executor
from tests import oracle


def blurred(image, sigma):
    return oracle.correlate(image, oracle.gaussian(sigma), "replicate")


def test_a_branch_starts_from_its_stage_or_from_the_input(at_any_size):
    image = oracle.pixels((40, 90), "uint8")
    result = at_any_size(
        "blur | sub --with (input | blur --sigma 2) | add --with=(flip | max --with (input))",
        image,
        out_dtype="float32",
    )
    difference = blurred(image, 1) - blurred(image, 2)
    np.testing.assert_allclose(result, difference + np.maximum(difference[:, ::-1], image), atol=1e-2)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_a_border_around_a_crop_does_not_replace_what_was_cropped(at_any_size, dtype):
    image = oracle.pixels((40, 90), dtype)
    middle = oracle.pad(image[:33, :81], (0, 9, 0, 7), "replicate").astype(float)
    for chain, expected in (
        ("sub --with (crop 0 9 0 7 | pad 0 9 0 7)", image - middle),
        ("crop 0 9 0 7 | pad 0 9 0 7 | sub --with (input)", middle - image),
    ):
        np.testing.assert_allclose(at_any_size(chain, image, out_dtype="float32"), expected, rtol=1e-6)


def test_a_branch_through_another_scale(at_any_size):
    image = oracle.pixels((40, 90), "float32")
    coarse = oracle.resized(oracle.resized(image, 23, 10, "cubic"), 90, 40, "cubic")
    np.testing.assert_allclose(at_any_size("sub --with (resize 25% | resize 90x40)", image), image - coarse, atol=1e-2)


def test_brackets_that_are_no_branch():
    np.save("(old) dark(1).npy", np.ones((1, 3), "uint8"))
    image = np.full((2, 3), 9, "uint8")
    assert imgpipe.Pipeline("sub --with (1, 2,3)")(image).tolist() == [[8, 7, 6]] * 2
    assert imgpipe.sub(image, "(old) dark(1).npy").tolist() == [[8] * 3] * 2
    assert imgpipe.sub(image, "('(old) dark(1).npy' | mul --with 2) ").tolist() == [[7] * 3] * 2
    assert imgpipe.sub(image, "(conv --kernel '1;0' # the row above (or none)\n)").tolist() == [[9] * 3, [0] * 3]


def test_a_branchs_files_are_read_once_protected_and_watched(command, monkeypatch):
    darks, runs, run = oracle.pixels((5, 6, 7), "uint8") // 8, [], Executor.run
    np.save("darks.npy", darks[..., None])
    os.mkdir("in")
    for name in "ab":
        np.save(f"in/{name}.npy", np.full((6, 7), 99, "uint8"))
    monkeypatch.setattr(Executor, "run", lambda *arguments: runs.append(run(*arguments)))
    job = "sub --with '(abs | min --with (darks.npy | project --op median))' -j 1"
    command(f"{job} in -o out/ --resume")
    np.testing.assert_array_equal(np.load("out/b.npy"), 99 - np.median(darks, 0))
    assert len(runs) == 3 and "2 up to date" in command(f"{job} in -o out/ --resume").message
    os.utime("darks.npy")
    assert "up to date" not in command(f"{job} in -o out/ --resume").message
    assert "is also an input" in command(f"{job} in/a.npy -o darks.npy", 1).message
    plan = command(f"{job} in/a.npy --explain").stdout.decode()
    assert "branch on the input of sub, sharing its read: abs | min" in plan and "branch on darks.npy: project" in plan


@pytest.mark.parametrize(
    ("chain", "words"),
    [
        ("sub --with (blur", "'(' is not closed"),
        ("sub --with (blur))", "closes no '('"),
        ("sub --with '(blur) x'", "follows the ')'"),
        ("sub --with (blurr --sigma 2)", "did you mean blur"),
        ("sub --with (blur |)", "no stage on one side"),
        ("sub --with " + "(sub --with " * 9 + "1" + ")" * 9, "limit of 8"),
        ("|".join(["sub --with (abs | abs)"] * 100), "256 stages"),
        ("median --footprint 0,0", "only zeros; give"),
        ("median --window 257", "limit of 255"),
        ("erode --disk 600", "limit of 1023"),
        ("erode --window 0", "1 or more"),
        ("erode --window 3 --disk 1", "only one of"),
        ("median --percentile 101", "0 to 100"),
        ("bilateral --sigma 100", "limit of 127"),
        ("canny --low 9 --high 2", "--low <= --high"),
        ("extract 4 0 5 5", "ends at 9,5, outside 8x6"),
        ("extract 0 0 0 5", "give X Y W H"),
        ("extract -1 0 2 2", "cannot be negative"),
        ("resize 0x5", "leave a side out"),
        ("resize 0%", "above 0"),
        ("resize 50", "give WxH, WxHxD, Wx, xH or N%"),
        ("resize 99999999x", "limit of 2^24"),
        ("warp --matrix 1,2,0,2,4,0", "singular"),
        ("mix --matrix 1,2", "give 3 in each row"),
        ("lut --table '1,2;3,4'", "a column for each channel"),
        ("select --channel 3", "give 0 to 2"),
        ("select --frame 4:", "takes none of the 1 frame"),
        ("select --frame 1-3", "like 3, 2,1,0 or 2:10:2"),
        ("demosaic --pattern rggb", "one channel"),
        ("threshold --window 3 --level 4", "only one of"),
        ("normalize --clip 50", "below 50"),
        ("gamma --power 0", "above 0"),
        ("clamp --to uint33", "uint1 to uint32"),
        ("blur --sigma-z 1 --border valid", "only one frame"),
    ],
)
def test_bad_options_get_a_remedy(command, chain, words):
    np.save("in.npy", np.zeros((6, 8, 3), "uint8"))
    message = command(f"run {shlex.quote(chain)} in.npy -o out.npy", 2).message
    assert words in message and len(message) < 320
