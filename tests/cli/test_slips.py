"""A slip of the hand on the command line writes nothing, and gets a message that says what to type."""

import os

import numpy as np
import pytest
from PIL import Image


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
