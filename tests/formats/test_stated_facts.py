"""What a file says of its classes, its white and its colours is heeded, in the forms that other programs write."""

import json
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.formats.shared.test_profiles import ADOBE, PIXELS, true_colours

CLASSES = np.random.default_rng(2).choice([10, 40, 90], (8, 10)).astype("uint8").repeat(4, 0).repeat(4, 1)
PLACED = [(33550, "d", 3, (10, 10, 0), True), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0), True)]
COLOURED = np.random.default_rng(3).integers(0, 256, (3, 256), "uint16") * np.uint16(257)
TWELVE_BITS = np.random.default_rng(4).integers(0, 4096, (16, 24), "uint16")


def has_classes(command, path):
    found = json.loads(command(f"info --json {path}").stdout)
    return bool((found[0] if isinstance(found, list) else found)["classes"])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_map_that_got_its_palette_after_its_pixels_holds_classes(device, command, dtype):
    rasterio = pytest.importorskip("rasterio")
    colours = {10: (255, 0, 0, 255), 40: (0, 255, 0, 255), 90: (0, 0, 255, 255)}
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    with rasterio.open("in.tif", "w", "GTiff", 40, 32, 1, dtype=dtype, **place) as file:
        file.write(CLASSES.astype(dtype), 1)
        file.write_colormap(1, colours)
    command("resize 37% in.tif -o out.tif --strict")
    with rasterio.open("out.tif") as file:
        assert set(np.unique(file.read())) == set(colours) and file.colormap(1)[40] == colours[40]
    command("expr 'v == 40' in.tif -o mask.tif")
    with rasterio.open("mask.tif") as file:
        assert file.colorinterp[0].name == "gray"
    command("convert --palette colours in.tif -o out.npy")
    assert (np.load("out.npy")[CLASSES == 40] == (0, 255, 0)).all()


@pytest.mark.parametrize(
    ("table", "place", "expected"),
    [(COLOURED, PLACED, True), (COLOURED, [], False), (COLOURED[[0] * 3], PLACED, False)],
)
def test_a_table_beside_grey_pixels_is_a_palette_only_if_it_colours_a_map(command, table, place, expected):
    tifffile.imwrite("in.tif", CLASSES, extratags=[(320, "H", table.size, table.ravel(), True), *place])
    assert has_classes(command, "in.tif") == expected


@pytest.mark.parametrize(
    ("element", "expected"),
    [
        ("<CategoryNames><Category>water</Category></CategoryNames>", True),
        ('<Metadata><MDI key="LAYER_TYPE">thematic</MDI></Metadata>', True),
        ('<GDALRasterAttributeTable tableType="thematic"/>', True),
        ('<GDALRasterAttributeTable tableType="athematic"/>', False),
        ('<ColorTable/><Metadata><MDI key="LAYER_TYPE">athematic</MDI></Metadata>', False),
        ("<Description>height</Description>", False),
    ],
)
def test_the_file_beside_a_map_may_say_that_it_holds_classes(command, element, expected):
    tifffile.imwrite("in.tif", CLASSES, extratags=PLACED)
    Path("in.tif.aux.xml").write_text(f'<PAMDataset><PAMRasterBand band="1">{element}</PAMRasterBand></PAMDataset>')
    command("resize 37% in.tif -o out.npy")
    assert (set(np.unique(np.load("out.npy"))) == {10, 40, 90}) == expected


@pytest.mark.parametrize("name", ["in.jxl", "in.tif"])
def test_a_picture_of_twelve_bits_knows_its_white(device, command, name):
    Path("in.jxl").write_bytes(imagecodecs.jpegxl_encode(TWELVE_BITS, bitspersample=12, lossless=True))
    tifffile.imwrite("in.tif", TWELVE_BITS, bitspersample=12)
    command(f"invert {name} -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), 4095 - TWELVE_BITS)
    command(f"convert {name} -o out.png")
    np.testing.assert_allclose(np.asarray(Image.open("out.png")), TWELVE_BITS * (65535 / 4095), atol=1)


@pytest.mark.parametrize("coding", ["lossless", "Q=99"])
def test_a_jpeg_xl_goes_through_its_profile(device, command, tool, coding):
    smooth = np.asarray(Image.fromarray(PIXELS[:4, :4] // 2 + 64).resize((64, 48)))
    Image.fromarray(smooth).save("in.png", icc_profile=ADOBE)
    if b"jxlsave" not in tool("vips -l"):
        pytest.skip("needs vips with JPEG XL")
    tool(f"vips copy in.png 'in.jxl[{coding}]'")
    command("convert in.jxl -o out.ppm")
    errors = np.abs(np.asarray(Image.open("out.ppm"), int) - true_colours(smooth, ADOBE))
    assert errors.mean() < (0.5 if coding == "lossless" else 2)
