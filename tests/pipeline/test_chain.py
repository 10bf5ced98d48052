"""How the text of a chain is read, and what its errors say."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import imgpipe
from imgpipe.pipeline.chain import parse_chain
from imgpipe.stages import all_stages


@pytest.mark.parametrize(
    "text",
    [
        "blur --sigma 2|conv --kernel 1,-1;2,0",
        "# edges, don't ask\r\n\r\nBlur --sigma=2  # soft\r\nconv --kernel '1, -1; 2, 0'\r\n",
        "blur \\\n --sigma 2 |\n conv --kernel \u20181 -1; 2 0\u2019",
    ],
)
def test_ways_to_write_one_chain(text):
    blur, conv = parse_chain(text)
    assert (blur.name, blur.options["sigma"], conv.options["kernel"][0].tolist()) == ("blur", 2, [[1, -1], [2, 0]])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("blur | sobl", "stage 2: unknown stage 'sobl'; did you mean sobel"),
        ("blur --sigm 1", "stage 1: blur.*--sigma"),
        ("abs | conv", "stage 2: conv needs --kernel"),
        ("pad -1 0 0 0", "crop"),
        ("blur | | sobel", "no stage"),
        ("conv --kernel '1,2", "quote"),
        ("", "1 to 256"),
        ("|".join(["abs"] * 257), "1 to 256"),
    ],
)
def test_errors_name_the_stage(text, words):
    with pytest.raises(ValueError, match=words):
        parse_chain(text)


VALUES = [
    "0",
    "1",
    "-1",
    "2.5",
    "3x2",
    "1,2;3,4",
    "1e300",
    "1e-300",
    "nan",
    "valid",
    "wrap",
    "x",
    "int8",
    "''",
    "9" * 40,
]


@st.composite
def stage_text(draw):
    stage = all_stages()[draw(st.sampled_from(sorted(all_stages())))]
    flags = st.sampled_from([option.flag for option in stage.options.values()])
    options = draw(st.lists(st.tuples(flags, st.sampled_from([*VALUES, ""])).map(" ".join), max_size=2))
    return " ".join([stage.name, draw(st.sampled_from([stage.example, ""])), *options])


@given(
    st.lists(stage_text(), min_size=1, max_size=3).map(" | ".join) | st.text("abs |'\"\\#\n-1", max_size=12),
    st.sampled_from(["uint8", "int64", "float32"]),
)
def test_any_chain_gives_a_result_or_a_clear_error(text, dtype):
    try:
        result = imgpipe.Pipeline(text)(np.arange(30, dtype=dtype).reshape(5, 6))
    except (imgpipe.ImgpipeError, FileNotFoundError) as error:
        assert str(error)
    else:
        assert result.size
