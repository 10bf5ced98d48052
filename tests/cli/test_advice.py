"""Each piece of advice is followed here, and has to work."""

import numpy as np
import pytest
from PIL import Image

from tests import oracle

TEN_BITS = "ten.npy --dtype uint10"


@pytest.fixture(autouse=True)
def _inputs(_in_empty_folder):
    for name, channels in (("rgba.png", 4), ("p.png", 3)):
        Image.fromarray(oracle.pixels((12, 14, channels), "uint8")).save(name)
    np.save("ten.npy", oracle.pixels((12, 14), "uint16") >> 6)
    np.save("psf.npy", np.ones((7, 3, 3)))
    pytest.importorskip("tifffile").imwrite("stack.tif", oracle.pixels((6, 12, 14), "uint16"))
    with pytest.importorskip("h5py").File("four.h5", "w") as file:
        file["data"] = oracle.pixels((4, 12, 14), "uint16")


@pytest.mark.parametrize(
    ("typed", "words", "mended"),
    [
        (f"convert {TEN_BITS} -o a.jpg", "end with depth", f"depth {TEN_BITS} -o a.jpg"),
        ("convert rgba.png -o a.jpg", "add --alpha drop", "convert rgba.png -o a.jpg --alpha drop"),
        ("run 'blur | abs' rgba.png -o a.jpg", "add --alpha drop", "run 'blur | abs' rgba.png -o a.jpg --alpha drop"),
        ("blur rgba.png -o a.jpg", "add --split", "blur rgba.png -o a.jpg --split"),
        ("blur 2 p.png -o o.png", "--sigma 2", "blur --sigma 2 p.png -o o.png"),
        ("median --size 5 p.png -o o.png", "--window", "median --window 5 p.png -o o.png"),
        ("'blur | sobel' p.png -o o.png", "imgpipe run", "run 'blur | sobel' p.png -o o.png"),
        ("scale 50% p.png -o o.png", "resize", "resize 50% p.png -o o.png"),
        ("mean p.png -o o.png", "pool", "pool --window 3 --stride 1 p.png -o o.png"),
        ("run denoise p.png -o o.png", "bilateral", "run bilateral p.png -o o.png"),
        ("div --with 255 p.png -o o.png", "end with normalize", "run 'div --with 255 | normalize' p.png -o o.png"),
        ("div --with 255 p.png -o o.png", "--out-dtype same", "div --with 255 p.png -o o.png --out-dtype same"),
        (
            "project --op sum stack.tif -o o.mrc",
            "--out-dtype float32",
            "project --op sum stack.tif -o o.mrc --out-dtype float32",
        ),
        (
            "conv --kernel psf.npy stack.tif -o out/",
            "bank",
            "conv --kernel psf.npy stack.tif -o out/ --kernel-layout bank",
        ),
        (
            "sub --with '(four.h5 | project)' stack.tif -o a.npy",
            "--layout nhw",
            "sub --with '(four.h5 | project)' stack.tif -o a.npy --layout nhw",
        ),
    ],
)
def test_the_advice_in_an_error(command, typed, words, mended):
    assert words in command(typed, 2).message
    command(mended)


@pytest.mark.parametrize("stage", ["blur", "convert"])
def test_an_option_that_had_an_effect_on_any_file_gets_no_note(command, stage):
    assert not command(f"{stage} --alpha drop p.png rgba.png -o out/ --strict").notes
    Image.open("p.png").save("q.png")
    assert "no effect" in command(f"{stage} --alpha drop p.png q.png -o out/").notes[0]


def test_a_stages_help_has_its_own_options_and_an_example_first(command):
    short, full = (command(f"blur {flag}").stdout.decode() for flag in ("--help", "--help-all"))
    assert command("help blur").stdout.decode() == short and len(short.splitlines()) < 40
    assert short.index("imgpipe blur --sigma 2") < short.index("--border") and "--pix-fmt" not in short
    assert "--pix-fmt" in full and "--border" in full


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [('1\n""\n3\n4\n', 1, "line 2"), ("1o\n2\n3\n", 0, "1o")],
)
def test_a_row_of_one_column_never_vanishes_in_silence(command, tmp_path, text, status, words):
    (tmp_path / "table.csv").write_text(text)
    assert words in command("convert table.csv -o a.npy", status).message
