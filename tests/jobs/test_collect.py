"""--collect with bad inputs, and its --list."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import oracle


def pictures(count):
    os.mkdir("in")
    pixels = oracle.pixels((count, 20, 30), "uint8")
    for number, each in enumerate(pixels):
        Image.fromarray(each).save(f"in/{number}.png")
    return pixels


SPOILERS = {
    "junk": lambda path: path.write_text("no picture"),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:400]),
    "small": lambda path: Image.new("L", (4, 4)).save(path),
    "colour": lambda path: Image.new("RGB", (30, 20)).save(path),
}


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_bad_inputs_are_named_and_left_out(device, command, spoiler):
    pixels, bad = pictures(20), (0, 1, 7, 19)
    for number in bad:
        SPOILERS[spoiler](Path(f"in/{number}.png"))
    message = command("extract 1 2 10 12 in --collect --list list.csv -o all.npy -j 3", 1).message
    assert [line.split(": ")[1] for line in message.splitlines()[:4]] == [f"in/{number}.png" for number in bad]
    good = [number for number in range(20) if number not in bad]
    np.testing.assert_array_equal(np.load("all.npy"), pixels[good, 2:14, 1:11])
    rows = Path("list.csv").read_text().replace(os.sep, "/").splitlines()
    assert rows == ["file,frame", *(f"in/{number}.png,{frame}" for frame, number in enumerate(good))]


def test_the_list_has_a_row_for_each_frame(command):
    np.save("=a,1.npy", np.zeros((2, 5, 6), "uint8"))
    np.save("b.npy", np.ones((3, 5, 6), "uint8"))
    command("flip =a,1.npy b.npy --layout nhw --collect --list list.csv -o all.npy")
    assert Path("list.csv").read_text().split()[1:] == [
        '"./=a,1.npy",0',
        '"./=a,1.npy",1',
        "b.npy,2",
        "b.npy,3",
        "b.npy,4",
    ]
    assert "--collect" in command("flip b.npy --list list.csv -o out.npy", 2).message
    assert "all.csv" in command("select --frame 0 b.npy --layout nhw --collect --list all.csv -o all.csv", 2).message
    assert not Path("all.csv").exists()


def test_an_output_that_lacks_an_input_is_never_up_to_date(command):
    pictures(2)
    for _ in range(2):
        lines = command("flip in/0.png in/1.png gone.png --collect -o all.npy --resume --json", 1).stdout.splitlines()
        failed, written = map(json.loads, lines)
        assert failed["input"] == "gone.png" and "no such file" in failed["error"] and written["frames"] == 2


@pytest.mark.parametrize(("bad", "option"), [((1,), "--fail-fast"), ((0, 1, 2), "")])
def test_nothing_is_written_with_fail_fast_or_no_good_input(command, bad, option):
    pictures(3)
    for number in bad:
        SPOILERS["cut"](Path(f"in/{number}.png"))
    message = command(f"flip in --collect --list list.csv -o all.npy {option}", 1).message
    assert message.startswith(f"imgpipe: in/{bad[0]}.png: is ") and os.listdir() == ["in"]


def test_a_bad_input_is_not_overwritten(command):
    pictures(2)
    Path("in/0.png").write_text("no picture")
    assert "also an input" in command("flip in --collect -o in/0.png", 1).message


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_in_the_folder_is_left_out(command):
    pictures(2)
    os.mkfifo("in/00.png")
    assert "in/00.png: is a pipe" in command("flip in --collect -o all.npy", 1).message
    assert len(np.load("all.npy")) == 2
