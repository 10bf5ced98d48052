"""No row or column of empty cells, which may be NaN, leaves a data file unseen."""

from pathlib import Path

import numpy as np
import pytest

separators = pytest.mark.parametrize("separator", ",;\t")


@separators
@pytest.mark.parametrize("text", ["1,2,3\n,,\n7,8,9\n", '1,2\r\n"",""\r\n3,4\r\n'])
def test_a_row_between_others_is_refused(command, text, separator):
    Path("in.csv").write_text(text.replace(",", separator), newline="")
    assert "line 2 has only empty cells" in command("convert in.csv -o out.npy", 1).message


@separators
@pytest.mark.parametrize(
    ("text", "left_out"),
    [
        (",1,2\n,3,4\n", "columns"),
        ("1,2,\n3,4,\n", "columns"),
        (",\n1,2\n3,4\n", "rows"),
        ("Title,,\n,,\n,1,2\n,3,4\n,,\n", "rows and columns"),
        ("Title\n\n1,2\n\n3,4\n\n", None),
    ],
)
def test_margins_give_the_clean_result_and_a_note(command, text, left_out, separator):
    Path("in.csv").write_text(text.replace(",", separator))
    notes = command("convert in.csv -o out.npy").notes
    assert np.load("out.npy").tolist() == [[1, 2], [3, 4]]
    assert [each.partition(" of empty")[0] for each in notes] == ([f"left out {left_out}"] if left_out else [])


@pytest.mark.parametrize("text", ["1 2;\n\t\n3 4;\n", "[[1, 2],\n [3, 4],\n]", "1, 2;\n3, 4;\n"])
def test_what_only_ends_a_row_is_no_cell(command, text):
    Path("in.txt").write_text(text)
    command("convert in.txt -o out.npy --strict")
    assert np.load("out.npy").tolist() == [[1, 2], [3, 4]]
