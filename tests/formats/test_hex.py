"""Testbench vectors, and comparing part of an image."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from imgpipe import cli
from tests import oracle

fuzzed = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture(autouse=True)
def _short_runs_as_long_ones(monkeypatch):
    """Has all but the shortest runs of words parsed as those of large files are."""
    monkeypatch.setattr("imgpipe.formats.hex.hex_words._SHORT_RUN_BYTES", 8)


TESTBENCH = """module bench;
  reg signed [{top}:0] words [0:34];
  integer i;
  initial begin
    $readmemh("in.hex", words);
    for (i = 0; i < 35; i = i + 1) words[i] = words[i] >>> 1;
    $writememh("out.mem", words);
  end
endmodule
"""


@pytest.mark.parametrize("bits", [2, 8, 11, 32, 64])
def test_icarus_loads_ours_and_we_load_its(command, tool, bits):
    values = oracle.pixels((5, 7), "int64", wild=True) >> 64 - bits
    np.save("in.npy", values)
    command(f"convert in.npy --out-dtype int{bits} -o in.hex")
    assert set(map(len, Path("in.hex").read_text().splitlines())) == {(bits + 3) // 4}
    Path("bench.v").write_text(TESTBENCH.format(top=bits - 1))
    assert not tool("iverilog bench.v -o bench && vvp bench")
    command(f"convert out.mem --size 7x5 --dtype int{bits} -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), values >> 1)


@fuzzed
@given(st.data())
def test_any_way_of_typing_words(command, monkeypatch, data):
    monkeypatch.setattr("imgpipe.formats.hex.hex_words._PIECE_BYTES", data.draw(st.sampled_from([1, 7, 1000])))
    values = data.draw(st.lists(st.integers(0, 1023), min_size=6, max_size=6))
    gaps = st.sampled_from([" ", "\n", "\r\n", "\t", "\n\n", " // 1 x @2\n", "/* 3\n// */", "/**/ "])
    forms = st.sampled_from(["{:x}", "{:03X}", "0x{:x}", "00_{:04x}"])
    text = data.draw(st.sampled_from(["", "\ufeff", "// title\n"]))
    for start in data.draw(st.permutations([0, 3])):
        words = [f"@{start:x}", *(data.draw(forms).format(value) for value in values[start : start + 3])]
        text += "".join(word + data.draw(gaps) for word in words)
    Path("in.hex").write_bytes(text.encode())
    assert command("convert in.hex --size 3x2 --dtype uint10 --format raw").stdout == np.array(values, "<u2").tobytes()


@fuzzed
@given(st.text("019afxz@_/* \n-é", max_size=24))
def test_any_text_gives_a_result_or_a_clear_error(capfdbinary, text):
    Path("in.hex").write_text(text)
    status = cli.run(["convert", "in.hex", "--size", "2", "--frames", "all", "-o", "out.npy"])
    message = capfdbinary.readouterr().err
    assert b"unexpected" not in message and (status == 0) == (b"imgpipe:" not in message)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("01\n// fine\n0x\n03", "line 3: '0x' has x or z bits"),
        ("@0\n01 02\nZZ", "line 3: 'ZZ' has x or z"),
        ("01\n02\n1ff", "line 3: 1ff is wider than uint8"),
        ("01\n02", "has 2 words, but 3x1 needs 3"),
        ("01 @2 02", "no words from @1 to @1"),
        ("01\n@ffffffffff 02", "line 2: @ffffffffff is past"),
        ("01\n/* 02", "line 2: /* is never closed"),
        ("01\n02,03", "line 2: '02,03' is no hex word"),
    ],
)
def test_messages(command, text, words):
    Path("in.hex").write_text(text)
    assert words in command("convert in.hex --size 3 -o out.npy", 1).message


def test_a_size_shapes_one_column_of_text(command):
    Path("in.txt").write_text("value\n" + "\n".join(map(str, range(6))))
    assert command("convert in.txt --size 3x2 -q").stdout == b"0 1 2\n3 4 5\n"
    assert "needs 8" in command("convert in.txt --size 4x2", 1).message


def test_a_box_and_a_mask_report_in_the_whole_images_coordinates(command):
    a = oracle.pixels((20, 30), "uint8") // 2
    b, mask = a.copy(), np.full(a.shape, 255, "uint8")
    b[0], b[9, 12], b[10, 13], mask[9] = 200, 200, 200, 0
    np.save("a.npy", a)
    Path("b.hex").write_text("\n".join(f"{value:x}" for value in b.ravel()))
    Image.fromarray(mask).save("mask.png")
    command("compare a.npy b.hex --box 0,1,30,8")
    for options, values, place in (("", 48, (12, 9)), ("--mask mask.png", 40, (13, 10))):
        facts = json.loads(command(f"compare a.npy b.hex --box 10,5,8,6 {options} --json", 1).stdout)
        assert (facts["values"], facts["first"]["x"], facts["first"]["y"]) == (values, *place)
    assert "outside 30x20" in command("compare a.npy b.hex --box 25,0,6,1", 2).message
