"""Pixels that are packed across bytes, and pixels as hex words: against ffmpeg, Icarus Verilog and the definitions."""

from pathlib import Path

import numpy as np
import pytest

from tests import oracle

FFMPEG = "ffmpeg -v error -f rawvideo -s 256x256 -pix_fmt {} -i {} -sws_flags neighbor -f rawvideo -pix_fmt {} -"


def raw14(a, b, c, d):
    """MIPI CSI-2's RAW14, as V4L2's SRGGB14P tabulates it."""
    low = [a & 63 | (b & 3) << 6, b >> 2 & 15 | (c & 15) << 4, c >> 4 & 3 | (d & 63) << 2]
    return [a >> 6, b >> 6, c >> 6, d >> 6, *low]


def mono12p(a, b):
    """GenICam's Mono12p: the low bits come first."""
    return [a & 255, a >> 8 | (b & 15) << 4, b >> 4]


@pytest.mark.parametrize(
    ("name", "bits", "pixels", "group", "width"),
    [("raw14", 14, 4, raw14, 40), ("raw14", 14, 4, raw14, 37), ("mono12p", 12, 2, mono12p, 38)],
)
def test_sensor_packings_follow_their_definitions(device, command, shrink_strips, name, bits, pixels, group, width):
    values = oracle.pixels((2, 21, width), "uint16") >> 16 - bits
    groups = np.pad(values, [(0, 0), (0, 0), (0, -width % pixels)]).reshape(-1, pixels)
    expected = bytes(byte for each in groups.tolist() for byte in group(*each))
    np.save("in.npy", values)
    for size in (1 << 20, 700):
        shrink_strips(size)
        command(f"convert in.npy --layout nhw --dtype uint{bits} --out-pix-fmt {name} -o packed.raw")
        assert Path("packed.raw").read_bytes() == expected
        command(f"extract 3 1 30 19 packed.raw --size {width}x21 --frames 2 --pix-fmt {name} -o out.npy")
        np.testing.assert_array_equal(np.load("out.npy"), values[:, 1:20, 3:33])


def test_mono12p_has_no_rows_of_an_odd_width(command):
    np.save("odd.npy", np.zeros((2, 3), "uint16"))
    assert "multiple of 2" in command("convert odd.npy --dtype uint12 --out-pix-fmt mono12p -o out.raw", 2).message
    Path("in.raw").write_bytes(bytes(12))
    assert "multiple of 2" in command("convert in.raw --size 3x2 --pix-fmt mono12p -o out.npy", 2).message
    assert "go unpacked" in command("crop 1 0 0 0 in.raw --size 4x2 --pix-fmt mono12p -o out.raw").message


def test_rgb565_is_ffmpegs_both_ways(device, command, tool):
    np.arange(1 << 16, dtype="<u2").tofile("all.bin")
    command("convert all.bin --size 256x256 --pix-fmt rgb565le -o all.npy")
    assert np.load("all.npy").tobytes() == tool(FFMPEG.format("rgb565le", "all.bin", "rgb24"))
    assert command("convert all.bin --size 256x256 --pix-fmt rgb565le").stdout == Path("all.bin").read_bytes()
    oracle.pixels((256, 256, 3), "uint8").tofile("in.rgb")
    ours = command("convert in.rgb --size 256x256 --channels 3 --out-pix-fmt rgb565le").stdout
    assert ours == tool(FFMPEG.format("rgb24", "in.rgb", "rgb565le"))


# It shows the fields that it loads, and writes them back with red inverted.
TESTBENCH = """module bench;
  reg [{bits}-1:0] words [0:34];
  reg [{0}-1:0] r; reg [{1}-1:0] g; reg [{2}-1:0] b; reg [7:0] a;
  integer i;
  initial begin
    $readmemh("in.hex", words);
    for (i = 0; i < 35; i = i + 1) begin
      {{{order}}} = words[i];
      $display("%0d %0d %0d", r, g, b);
      r = ~r;
      words[i] = {{{order}}};
    end
    $writememh("out.mem", words);
  end
endmodule
"""


@pytest.mark.parametrize(
    ("name", "order", "widths"),
    [
        ("rgb24", "r, g, b", (8, 8, 8)),
        ("bgr24", "b, g, r", (8, 8, 8)),
        ("rgba", "r, g, b, a", (8, 8, 8)),
        ("rgb565le", "r, g, b", (5, 6, 5)),
    ],
)
def test_a_packed_pixel_is_one_word_to_icarus(command, tool, name, order, widths):
    pixels, cut = oracle.pixels((5, 7, 3), "uint8"), 8 - np.array(widths)
    np.save("in.npy", pixels)
    assert not command(f"convert in.npy --out-pix-fmt {name} -o in.hex").notes
    Path("bench.v").write_text(TESTBENCH.format(*widths, order=order, bits=sum(widths) + 8 * ("a" in order)))
    shown = np.array(tool("iverilog bench.v -o bench && vvp bench").split(), int).reshape(pixels.shape)
    np.testing.assert_array_equal(shown, pixels >> cut)
    assert not command(f"convert out.mem --size 7x5 --pix-fmt {name} -o out.npy").notes
    np.testing.assert_array_equal(np.load("out.npy")[..., :3] >> cut, (pixels ^ [255, 0, 0]) >> cut)
    command(f"convert in.hex --size 7x5 --pix-fmt {name} -o again.hex")
    assert Path("again.hex").read_text() == Path("in.hex").read_text()


def test_a_sensors_pixel_is_one_word(command):
    Path("in.raw").write_bytes(bytes(raw14(0x3FFF, 1, 0x1234, 0x2000)))
    command("convert in.raw --size 4x1 --pix-fmt raw14 -o out.hex")
    assert Path("out.hex").read_text().split() == ["3fff", "0001", "1234", "2000"]
    again = command("convert out.hex --size 4x1 --pix-fmt raw14 --out-pix-fmt raw14 --format raw --strict").stdout
    assert again == Path("in.raw").read_bytes()


def test_channels_ask_for_a_word_for_each(command):
    Path("in.rgb").write_bytes(bytes(range(6)))
    command("convert in.rgb --size 2x1 --pix-fmt rgb24 -o out.hex")
    assert Path("out.hex").read_text().split() == [f"0{value}" for value in range(6)]
    command("compare in.rgb out.hex --size 2x1 --pix-fmt rgb24 --channels 3")
    assert "--channels" in command("compare in.rgb out.hex --size 2x1 --pix-fmt rgb24", 2).message


def test_a_layout_unpacks_words(command):
    Path("in.hex").write_text("010203 040506")
    command("convert in.hex --size 2x1 --pix-fmt rgb24 --out-layout chw -o out.hex")
    assert Path("out.hex").read_text().split() == ["01", "04", "02", "05", "03", "06"]
