"""Kernels and matrices are read from text in the forms in which people write them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from imgpipe.formats.shared.kernel_files import read_taps
from imgpipe.formats.text.matrix import parse_matrix
from imgpipe.messages.errors import ImgpipeError

KERNEL = [[-0.25, 0.5, 1], [2, 0, -1.5]]


def from_file(data, one_row=False):
    with open("k.txt", "wb") as file:
        file.write(data if isinstance(data, bytes) else data.encode())
    return read_taps("k.txt", one_row=one_row).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff-0.25,0.5,1\r\n2,0,-1.5\r\n",
        "-0.25, 0.5, 1\r2, 0, -1.5",
        "-0.25\t0.5\t1\t\n\n2\t0\t-1.5\t\n\t\t\n",
        "sep=;\n-0,25;0,5;1\n2;0;-1,5\n;;\n",
        "-0,25\t0,5\t1\n2\t0\t-1,5",
        '"-0,25","0,5",1\n2,0,"-1,5"',
        '"-0.25","0.5","1"\n"2","0","-1.5"',
        "Gaussian 3x2, sigma = 1\n# comment\n-0.25 0.5 1 % first\n2 0 -1.5 // second",
        "Größe 3\n,-0.25,0.5,1,,\n,2,0,-1.5,,".encode("cp1252"),
        "\u22121/4\u00a0 1/2  +1\n2.0E+00 0 \u20131.5",
        "-0.25,0.5,1;2,0,-1.5",
        "-0.25, 0.5, 1;\n2, 0, -1.5;",
        "[[-0.25  0.5\n   1.  ]\n [ 2.    0.   -1.5 ]]",
        "k = np.array([[-0.25, 0.5, 1.],\n  [2., 0., -1.5]], dtype=np.float32)",
        "tensor([[-0.2500, 0.5000, 1.0000],\n [2.0000, 0.0000, -1.5000]], device='cuda:0')",
        "float k[2][3] = {{-0.25f, 0.5f, 1.f}, {2.f, 0.f, -1.5f}};",
        "K = [-0.25 0.5 1; 2 0 -1.5];",
        "ans =\n\n   -0.2500    0.5000    1.0000\n    2.0000         0   -1.5000\n",
        "h =\n\n   1.0e-01 *\n\n  Columns 1 through 2\n\n  -2.5  5\n  20  0\n\n  Column 3\n\n  10\n  -15\n",
        "1/4 * [-1 2 4; 8 0 -6]",
        "[[-1, 2, 4], [8, 0, -6]] / 4",
        r"\frac{1}{4} \begin{bmatrix} -1 & 2 & 4 \\ 8 & 0 & -6 \end{bmatrix}",
        "| a | b | c |\n|---|---|---|\n| -0.25 | 0.5 | 1 |\n| 2 | 0 | -1.5 |",
    ],
)
def test_files_as_people_save_them(text):
    assert from_file(text) == KERNEL


@pytest.mark.parametrize(
    "text", ["0,25;0,5;0,25", "0,25\n0,5\n0,25\n", "0.25\n0.5\n0.25", "[0.25 0.5\n 0.25]", "tap\n1/4\n1/2\n1/4"]
)
def test_one_row_settles_doubtful_separators(text):
    assert from_file(text, one_row=True) == [0.25, 0.5, 0.25]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0,25;0,5;0,25", "rows or columns"),
        ("0,25\n0,5\n0,25", "decimal commas"),
        ("1,000\t2,000\n3,000\t4,000", "thousands"),
        ("1,2,3\n4,5", "row 2 has 2"),
        ("1,,3\n4,5,6", "empty cell"),
        ("1,2,x\n4,5,6", "'x' is not a number"),
        ("1,2,3\n4,5,6\nsecond\n7,8,9", "not a number"),
        ("[[1 2 ... 9]]", "left out"),
        ("[[1 2]", "bracket"),
        ("#DIV/0!,2\n3,4", "spreadsheet error"),
        ("1;#NV\n3;#NV", "spreadsheet error"),
        ("(2),1\n0,3", "negative"),
        ("1 2".encode("utf-16"), "UTF-16"),
        ("", "no numbers"),
    ],
)
def test_a_doubtful_file_gets_a_message_that_names_the_cause(text, words):
    with pytest.raises(ImgpipeError, match=f"k.txt: .*{words}"):
        from_file(text)


def test_npy_is_never_unpickled():
    np.save("k.npy", np.array([{}], object), allow_pickle=True)
    with pytest.raises(ImgpipeError, match="not numbers"):
        read_taps("k.npy", one_row=False)


@given(
    arrays(np.int64, array_shapes(min_dims=2, max_dims=4, min_side=2, max_side=4)),
    st.sampled_from([str, repr, lambda a: str(a.tolist())]),
)
def test_what_numpy_prints_reads_back(matrix, show):
    np.testing.assert_array_equal(parse_matrix(show(matrix)), matrix, strict=True)


PIECES = [*'0129-+.,;/ \t\n[](){}"e*#=|&\\x\u0663', "nan", "1e999", "Columns 1\n", "9" * 30]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join) | st.text(max_size=20), st.booleans(), st.booleans())
def test_any_text_gives_a_matrix_or_a_clear_error(text, inline, one_row):
    try:
        matrix = parse_matrix(text, inline=inline, one_row=one_row)
    except ImgpipeError as error:
        assert "; " in str(error)
    else:
        assert matrix.size and matrix.dtype.kind in "if"
