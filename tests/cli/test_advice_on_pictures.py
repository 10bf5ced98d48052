"""Advice on writing pictures names what gives the picture that was meant, and previews look like their values."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("output", ["out.jpg", "out.bmp", "out.raw --out-pix-fmt rgb24"])
def test_alpha_is_to_be_flattened_rather_than_dropped(command, mode, output):
    Image.new(mode, (4, 4)).save("in.png")
    message = command(f"convert in.png -o {output}", 2).message
    assert "; end with rgb" in message
    command(f"rgb in.png -o {output}")


def test_floats_are_to_be_scaled_by_depth(command):
    np.save("in.npy", np.array([[0, 0.2], [0.6, 1]], "float32"))
    assert "end with depth" in command("convert in.npy -o out.png", 2).message
    command("depth in.npy -o out.png")
    with Image.open("out.png") as result:
        assert np.asarray(result).tolist() == [[0, 51], [153, 255]]


@pytest.mark.parametrize(("lowest", "outlier", "is_grey"), [(-3, 0, True), (0, -9999, True), (-100, 0, False)])
def test_a_preview_has_colours_only_for_values_that_swing_both_ways(command, lowest, outlier, is_grey):
    values = np.linspace(lowest, 100, 400, dtype="float32").reshape(20, 20)
    values[5, 5] = outlier
    np.save("in.npy", values)
    command("convert in.npy -o out.npy --preview sheet.png")
    with Image.open("sheet.png") as sheet:
        assert (np.ptp(np.asarray(sheet), axis=2).max() == 0) == is_grey


@pytest.mark.parametrize("text", ["255;30;1.000\n1;2;3\n", "255;-2.125\n1;2\n", "255\t30\t1.000\n1\t2\t3\n"])
def test_a_point_that_may_mark_thousands_is_refused(command, text):
    Path("in.csv").write_text(text)
    assert "decimals or thousands" in command("convert in.csv -o out.npy", 1).message


@pytest.mark.parametrize("text", ["255;1 000\n1;2\n", "1 000;2 500\n3 000;4 000\n", "5\t1 000\n6\t2 000\n"])
def test_a_space_that_marks_thousands_is_refused(command, text):
    Path("in.csv").write_text(text)
    assert "between thousands" in command("convert in.csv -o out.npy", 1).message


@pytest.mark.parametrize(
    "text", ["2;1.000\n0.5;3\n", "2.000;1.000\n4.000;3.000\n", "2,1.000,3\n4,5,6\n", "2\t1.125\t3\n4\t5\t6\n"]
)
def test_a_point_that_marks_decimals_is_read(command, text):
    Path("in.csv").write_text(text)
    command("convert in.csv -o out.npy")
    assert int(np.load("out.npy")[0, 1]) == 1
