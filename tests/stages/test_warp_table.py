"""warp --table repeats what align did, also from a table that a spreadsheet has saved again."""

from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from tests.stages.test_registration import MOVES, drifting_volumes, move, views

TABLE = "frame,dx,dy,score\n0,0,0,1\n1,-1.5,2.25,0.98\n2,3,-0.125,0.9\n"
SHIFTS = [(0, 0), (-1.5, 2.25), (3, -0.125)]


def with_commas(separator, quote=""):
    rows = [line.split(",") for line in TABLE.splitlines()]
    return "\n".join(separator.join(quote + cell.replace(".", ",") + quote for cell in row) for row in rows)


SAVED_AGAIN = {
    "as written": TABLE,
    "semicolons": TABLE.replace(",", ";"),
    "decimal commas": with_commas(";"),
    "tabs and decimal commas": with_commas("\t"),
    "quoted decimal commas": with_commas(",", '"'),
    "spaces": "  " + TABLE.replace(",", "   "),
    "capitals": TABLE.upper(),
    "a byte order mark and returns": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "old returns": TABLE.replace("\n", "\r"),
    "empty rows": ",,,\n" + TABLE.replace("\n", "\n,,,\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in TABLE.splitlines()),
    "a title": "Drift of 3 May, 2027: dx and dy,,,\n" + TABLE,
    "a line for the separator": "sep=;\n" + with_commas(";"),
    "typeset minus and exponents": TABLE.replace("-0.125", "-1.25E-01").replace("-1.5", "\u22121.5"),
    "sorted by score": "frame,dx,dy,score\n2,3,-0.125,0.9\n1,-1.5,2.25,0.98\n0,0,0,1\n",
    "other columns": 'file,dy,remark,dx\n"a,b.tif",0,,0\n"a,b.tif",2.25,faint,-1.5\n"a,b.tif",-0.125,,3\n',
}
SPOILED = {
    "a row less": (TABLE.rpartition("2,3")[0], "2 rows, but the input has 3 frames"),
    "a row more": (TABLE + "3,0,0,1\n", "4 rows, but the input has 3 frames"),
    "no rows": ("frame,dx,dy,score\n", "0 rows"),
    "nothing": ("", "names its columns"),
    "no names": (TABLE.partition("\n")[2], "names its columns"),
    "a column less": ("frame,dx\n0,0\n1,1\n2,2\n", "needs dx, dy"),
    "a column twice": (TABLE.replace("score", "DX"), "same name"),
    "a frame twice": (TABLE.replace("2,3", "1,3"), "missing or repeated"),
    "bare decimal commas": (with_commas(","), "line 3"),
    "an empty cell": (TABLE.replace("2.25", ""), "frame 1 lacks a number"),
    "an emptied row": (TABLE.replace("-1.5,2.25", ","), "frame 1 lacks a number"),
    "a date": (TABLE.replace("2.25", "Feb 25"), "line 3"),
    "an error": (TABLE.replace("2.25", "#REF!"), "line 3"),
    "points taken for thousands": (TABLE.replace("-1.5", "-1500"), "frame 1 moves it far"),
    "infinity": (TABLE.replace("2.25", "inf"), "frame 1 lacks a number"),
    "a depth": (TABLE.replace("score", "dz"), "no Z axis"),
    "two files": ("file,dx,dy\na,0,0\na,1,1\nb,0,0\n", "several files"),
    "a rounded matrix": ("m00,m01,m02,m10,m11,m12,score\n" + "1.0,0.1,2.4,-0.1,1.0,0.7,0.9\n" * 3, "been rounded"),
    "a flat matrix": ("m00,m01,m02,m10,m11,m12\n" + "1,1,0,1,1,0\n" * 3, "scales"),
}


@pytest.fixture
def frames():
    values = np.random.default_rng(0).normal(size=(3, 20, 24)).astype("float32")
    np.save("in.npy", values)
    return values


@pytest.mark.parametrize("kind", SAVED_AGAIN)
def test_a_table_that_was_saved_again_gives_the_same(command, frames, kind):
    Path("moves.csv").write_bytes(SAVED_AGAIN[kind].encode())
    command("warp --table moves.csv --method linear --border replicate in.npy --layout tyx -o out.npy")
    expected = [ndimage.shift(own, by[::-1], order=1, mode="nearest") for own, by in zip(frames, SHIFTS, strict=True)]
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-5)


@pytest.mark.parametrize("kind", SPOILED)
def test_a_spoiled_table_is_refused(frames, kind):
    text, cause = SPOILED[kind]
    Path("moves.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        imgpipe.warp(frames, table="moves.csv", layout="tyx")


@pytest.mark.parametrize("job", ["shift", "rigid", "affine", "volumes", "turning volumes"])
@pytest.mark.sweep(3)
def test_it_repeats_what_align_did_on_each_channel(command, device, job):
    model = {"volumes": "shift", "turning volumes": "rigid"}.get(job, job)
    series = drifting_volumes() if job == "volumes" else views(MOVES.get(model, [move(0), move(0, 2.37, -9.1)]))
    series = np.stack([series] * 2, 1) if job == "turning volumes" else series
    layout = "tzyx" if series.ndim == 4 else "tyx"
    np.save("in.npy", series)
    np.save("other.npy", np.stack([series[::-1], series]))
    command(f"align --model {model} --shifts moves.csv in.npy --layout {layout} -o aligned.npy")
    command(f"warp --table moves.csv other.npy --layout c{layout} -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy")[1], np.load("aligned.npy"))


def test_the_table_is_an_input_that_no_output_replaces(command, frames):
    Path("moves.csv").write_text(TABLE)
    command("run 'warp --table moves.csv | project' in.npy --layout tyx -o moves.csv", 1)
    assert Path("moves.csv").read_text() == TABLE


def test_it_is_a_word_of_expr(frames):
    Path("moves.csv").write_text(TABLE)
    found = imgpipe.expr(frames, "warp(v, table='moves.csv')", layout="tyx")
    np.testing.assert_array_equal(found, imgpipe.warp(frames, table="moves.csv", layout="tyx"))
