"""A slip of the hand on the command line writes nothing, and gets a message that says what to type."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgpipe.cli.filters import stage_example
from imgpipe.stages import find_stage


@pytest.fixture(autouse=True)
def picture():
    Image.fromarray(np.arange(64, dtype="uint8").reshape(8, 8)).save("a.png")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("blur --sigma '' a.png -o t.png", "blur --sigma: is empty"),
        ("threshold --level= a.png -o t.png", "--level: is empty"),
        ("resize 50% --method= a.png -o t.png", "--method: is empty"),
        ("run 'blur | pad 1 1 1 1 --value=' a.png -o t.png", "--value: is empty"),
        ("conv --kernel 1 --kernel '' a.png -o t.png", "--kernel: is empty"),
        ("blur a.png --memory '' -o t.png", "--memory: is empty"),
        ("blur a.png -o ''", "--output: is empty"),
        ("blur a.png -o --resume", "needs a value, but --resume"),
        ("blur a.png -o -q", "needs a value, but -q"),
        ("blur a.png -o out/ --name --overwrite", "needs a value, but --overwrite"),
        ("blur a.png -output t.png", "two dashes"),
        ("blur a.png -overwrite -o t.png", "two dashes"),
        ("expr v a.png -out-dtype=uint16", "two dashes"),
        ("blur a.png -o=t.png", "takes a space"),
        ("blur a.png -o x.png -o t.png", "x.png and t.png"),
    ],
)
def test_it_is_refused(command, words, message):
    assert message in command(words, 2).message
    assert os.listdir() == ["a.png"]


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("invert a.png -ot.png", "t.png"),
        ("invert a.png -o -output.png", "-output.png"),
        ("invert a.png -o ./--t.png -o ./--t.png -j 1 -j 2", "--t.png"),
        ("expr '-one * v + 255' --set one=1 a.png -o t.png", "t.png"),
        ("expr -one --set one=-255 --out-dtype uint8 a.png -o t.png", "t.png"),
    ],
)
def test_what_only_looks_like_one_is_taken(command, words, name):
    command(words)
    assert np.asarray(Image.open(name))[0, 0] == 255


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("run blur --sigma 2 a.png -o t.png", "whole chain in quotes"),
        ("run 'invert | blur' --sigma 2 a.png -o t.png", "whole chain in quotes"),
        ("run resize 50% a.png -o t.png", "whole chain in quotes"),
        ("run blur a.png --resum -o t.png", "Did you mean"),
        ("-q blur a.png -o t.png", "put -q after the command, as in: imgpipe blur -q"),
        ("--device cpu convert a.png -o t.png", "imgpipe convert --device"),
        ("convert cube.npy -o t.npy", "for volumes zyx"),
    ],
)
def test_the_message_says_what_to_type(command, words, advice):
    np.save("cube.npy", np.zeros((5, 6, 7)))
    assert advice in command(words, 2).message


def test_a_changed_value_in_a_small_npz_is_not_blamed_on_its_header(command):
    np.savez("a.npz", np.full((8, 8), 77, "uint8"))
    Path("a.npz").write_bytes(Path("a.npz").read_bytes().replace(b"M" * 64, b"M" * 63 + b"N"))
    message = command("convert a.npz -o t.npy", 1).message
    assert "CRC" in message and "header" not in message


@pytest.mark.parametrize("name", ["project", "align"])
def test_the_example_of_a_stage_across_frames_runs(command, name):
    frame = Image.fromarray(np.random.default_rng(0).integers(0, 255, (96, 96), "uint8"))
    frame.save("stack.tif", save_all=True, append_images=[frame])
    command(stage_example(find_stage(name)))
    np.testing.assert_array_equal(Image.open(next(Path("out").glob("stack.tif*"))), frame)
