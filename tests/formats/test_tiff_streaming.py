"""TIFF is read and written in pieces."""

import numpy as np
import pytest
import tifffile

from imgpipe.formats.tiff import segments
from tests import oracle

LAYOUTS = {
    "plain": {},
    "strips": {"rowsperstrip": 7, "compression": "lzw", "predictor": True},
    "tiles": {"tile": (16, 32), "compression": "zlib"},
    "planar tiles": {"tile": (32, 16), "planarconfig": "separate"},
    "big and swapped": {"bigtiff": True, "byteorder": ">", "rowsperstrip": 5},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("written", ["", "--compression 1"])
@pytest.mark.sweep(5)
def test_a_stack_in_small_strips(device, shrink_strips, command, layout, written):
    if layout == "strips":
        pytest.importorskip("imagecodecs")
    stack = oracle.pixels((3, 3, 45, 70), "uint16")
    stored = stack if "planar" in layout else np.moveaxis(stack, 1, 3)
    tifffile.imwrite("in.tif", stored, photometric="rgb", **LAYOUTS[layout])
    shrink_strips(4000)
    command(f"conv --kernel '1,2;3,4;5,6' --border reflect in.tif -o out.tif --out-dtype int32 {written}")
    expected = oracle.correlate(stack, [[1, 2], [3, 4], [5, 6]], "reflect")
    np.testing.assert_array_equal(np.moveaxis(tifffile.imread("out.tif"), 3, 1), expected)


def test_a_crop_decodes_only_its_tiles(device, shrink_strips, command, monkeypatch):
    shrink_strips(4000)
    image = oracle.pixels((160, 160), "uint8")
    tifffile.imwrite("in.tif", image, tile=(16, 16), compression="zlib")
    decoded, decode = [], segments.Segments._decode
    monkeypatch.setattr(segments.Segments, "_decode", lambda *given: decoded.append(given) or decode(*given))
    command("crop 20 130 40 115 in.tif -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), image[40:45, 20:30])
    assert len(decoded) == 1


def test_turned_pages_are_not_taken_for_each_other(command):
    stack = oracle.pixels((5, 20, 30), "uint8")
    for page in stack:
        tifffile.imwrite("in.tif", page, compression="zlib", extratags=[(274, "H", 1, 6)], append=True, metadata=None)
    command("convert in.tif -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), np.rot90(stack, -1, (1, 2)))


def test_the_pixel_limit_is_for_what_is_decoded_whole(command, monkeypatch):
    monkeypatch.setattr("imgpipe.messages.limits.DECODED_PIXELS", 1000)
    image = oracle.pixels((64, 64), "uint8")
    tifffile.imwrite("tiled.tif", image, tile=(16, 16), compression="zlib")
    tifffile.imwrite("whole.tif", image, rowsperstrip=64, compression="zlib")
    command("abs tiled.tif -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), image)
    assert "--max-pixels" in command("abs whole.tif -o out.npy", 1).message
