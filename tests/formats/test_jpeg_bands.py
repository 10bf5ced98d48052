"""A large JPEG is encoded band by band, as its pixels come."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgpipe.formats.jpeg.encode import BandWriter, encoded
from imgpipe.formats.shared.base import Output
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import UINT8, Shape, X, Y, narrowed, spans, whole
from tests import oracle


@pytest.fixture(autouse=True)
def _small_is_large(monkeypatch):
    monkeypatch.setattr("imgpipe.formats.jpeg.encode._BAND_PIXELS", 1)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("rows", "columns"), [(101, 37), (5, 37), (19, 10), (101, 4), (16, 37)])
def test_boxes_in_any_order_give_the_bytes_of_the_whole(channels, rows, columns):
    pixels = oracle.pixels((101, 37, channels), "uint8")
    values, parts = layouts.five_axes(pixels, "hwc"), []
    output = Output("jpg", shape := Shape(*values.shape), UINT8)._replace(threads=2)
    writer = BandWriter(output, lambda band: band, parts.extend)
    boxes = [narrowed(narrowed(whole(shape), Y, y), X, x) for y in spans(101, rows) for x in spans(37, columns)]
    for number in np.random.default_rng(0).permutation(len(boxes)):
        writer.write(boxes[number], lent := values[boxes[number]].copy())
        lent[...] = 0
    writer.finish(1)
    assert b"".join(parts) == b"".join(encoded(pixels, output))


@pytest.mark.parametrize(("quality", "sampling"), [(95, "4:4:4"), (70, "4:2:0")])
def test_a_file_written_in_strips_shows_what_pillows_does(device, shrink_strips, command, quality, sampling):
    Image.fromarray(pixels := oracle.pixels((101, 37, 3), "uint8")).save("in.png", dpi=(254, 254))
    shrink_strips(2000)
    command(f"pad 0 1 0 0 --value 0 in.png --quality {quality} --codecs cpu -o out.jpg")
    padded = Image.fromarray(np.pad(pixels, [(0, 0), (0, 1), (0, 0)]))
    padded.save(theirs := io.BytesIO(), "jpeg", quality=quality, subsampling=sampling)
    ours = Image.open(io.BytesIO(Path("out.jpg").read_bytes()))
    np.testing.assert_array_equal(ours, Image.open(theirs))
    assert ours.info["dpi"] == (254, 254)
