"""A TIFF's pixel size, its place on the map and its missing pixels, as other programs read them."""

import numpy as np
import pytest
from PIL import Image

from tests import oracle

tifffile = pytest.importorskip("tifffile")

PIXELS = oracle.pixels((6, 8), "uint8")
SCALE, TIES, MATRIX, KEYS, NODATA, ORIENTATION = 33550, 33922, 34264, 34735, 42113, 274
CORNERS = (0, 0, 0, 500, 900, 0, 8, 0, 0, 580, 900, 0, 0, 6, 0, 500, 780, 0)
SLANTED = (3, 1, 0, 100, 2, -4, 0, 700, 0, 0, 0, 0, 0, 0, 0, 1)
PLACES = {
    "several ties": {SCALE: (10, 20, 0), TIES: CORNERS},
    "negative scale": {SCALE: (10, -20, 0), TIES: (2, 3, 0, 500, 900, 0)},
    "westward": {SCALE: (-10, 20, 0), TIES: CORNERS[:6]},
    "two numbers of scale": {SCALE: (10, 20), TIES: CORNERS[:6]},
    "scale and matrix": {SCALE: (10, 20, 0), TIES: CORNERS[:6], MATRIX: SLANTED},
    "matrix": {MATRIX: SLANTED},
    "control points": {TIES: CORNERS},
    "one control point and no scale": {SCALE: (0, 0, 0), TIES: CORNERS[:6]},
}


def save_map(place, raster_kind, orientation=1):
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, raster_kind, 3072, 0, 1, 32633)
    tags = [(code, "d", len(values), values) for code, values in PLACES[place].items()]
    numbers = np.arange(48, dtype="uint8").reshape(6, 8)
    tifffile.imwrite("in.tif", numbers, extratags=[*tags, (KEYS, "H", 16, keys), (ORIENTATION, "H", 1, orientation)])


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize("raster_kind", [1, 2], ids=["area", "point"])
@pytest.mark.parametrize("place", PLACES)
def test_a_resized_map_is_where_gdal_puts_the_input(command, place, raster_kind):
    rasterio = pytest.importorskip("rasterio")
    save_map(place, raster_kind)
    command("resize 50% in.tif -o out.tif --strict")
    with rasterio.open("in.tif") as old, rasterio.open("out.tif") as new:
        points = [(each.col / 2, each.row / 2, each.x, each.y) for each in old.gcps[0]]
        assert [(each.col, each.row, each.x, each.y) for each in new.gcps[0]] == points
        with_doubled_steps = rasterio.Affine(*np.multiply(old.transform[:6], [2, 2, 1, 2, 2, 1]))
        assert points or new.transform.almost_equals(with_doubled_steps)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_each_pixel_of_a_turned_map_keeps_its_place(command, orientation):
    rasterio = pytest.importorskip("rasterio")
    save_map("several ties", 2, orientation)
    command("convert in.tif -o out.tif --strict")
    with rasterio.open("in.tif") as old, rasterio.open("out.tif") as new:
        places = [[file.xy(*np.argwhere(file.read(1) == number)[0]) for number in (0, 7, 40)] for file in (old, new)]
    np.testing.assert_allclose(*places)


@pytest.mark.parametrize("ext", ["tif", "jpg", "png"])
@pytest.mark.parametrize(("orientation", "dpi"), [(3, (300, 150)), (6, (150, 300)), (7, (150, 300))])
def test_the_resolution_turns_with_the_picture(command, ext, orientation, dpi):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    Image.fromarray(PIXELS).save(f"in.{ext}", exif=exif, dpi=(300, 150))
    command(f"convert in.{ext} -o out.tif")
    with Image.open("out.tif") as result:
        np.testing.assert_allclose(np.array(result.info["dpi"], float), dpi, rtol=1e-3)


def ome_pixels(path):
    return tifffile.xml2dict(tifffile.tiffcomment(path))["OME"]["Image"]["Pixels"]


def save_imagej(**facts):
    stack = oracle.pixels((2, 5, 6, 8), "uint8")
    tifffile.imwrite("in.tif", stack, imagej=True, resolution=(4, 2), metadata={"axes": "TZYX", "unit": "um"} | facts)


@pytest.mark.parametrize(
    ("facts", "key", "expected"),
    [
        ({"spacing": -0.5}, "PhysicalSizeZ", (0.5, "µm")),
        ({"spacing": 2, "zunit": "Microns"}, "PhysicalSizeZ", (2, "µm")),
        ({"spacing": 2, "zunit": "\\u212B"}, "PhysicalSizeZ", (2, "Å")),
        ({"unit": "kilometres"}, "PhysicalSizeX", (0.25, "km")),
        ({"unit": "inches"}, "PhysicalSizeY", (0.5, "in")),
        ({"unit": "pixels"}, "PhysicalSizeY", (0.5, "pixel")),
        *(({"finterval": 3, "tunit": unit}, "TimeIncrement", (3, "µs")) for unit in ("\\u00B5s", "\\u03BCs", "us")),
        ({"finterval": 3, "tunit": "ns"}, "TimeIncrement", (3, "ns")),
        ({"finterval": 3, "tunit": "days"}, "TimeIncrement", (3, "d")),
        *(({"spacing": size}, "PhysicalSizeZ", (None, None)) for size in (0, "NaN", "Infinity", "wide")),
    ],
)
def test_steps_reach_ome_xml_as_its_schema_has_them(command, facts, key, expected):
    save_imagej(**facts)
    command("convert in.tif -o between.tif --strict")
    command("convert between.tif -o out.ome.tif --strict")
    pixels = ome_pixels("out.ome.tif")
    assert (pixels.get(key), pixels.get(f"{key}Unit")) == expected


@pytest.mark.parametrize(
    ("facts", "key"),
    [
        ({"yunit": "sec"}, "PhysicalSizeY"),
        ({"finterval": 3, "tunit": "nm"}, "TimeIncrement"),
        ({"spacing": 1e-60}, "PhysicalSizeZ"),
        ({"spacing": 2, "zunit": "cubit"}, "PhysicalSizeZ"),
    ],
)
def test_a_step_that_ome_xml_cannot_state_gets_a_note(command, facts, key):
    save_imagej(**facts)
    assert "pixel size" in command("convert in.tif -o out.ome.tif").notes[0]
    pixels = ome_pixels("out.ome.tif")
    assert key not in pixels and pixels["PhysicalSizeX"] == 0.25


@pytest.mark.parametrize("nodata", ["-10000", "256", "0.5", "nan"])
@pytest.mark.parametrize("alpha", ["unassalpha", "assocalpha"])
@pytest.mark.parametrize("chain", ["convert", "blur --sigma 1", "resize 50%"])
@pytest.mark.sweep(8)
def test_a_nodata_value_that_no_pixel_can_have_marks_nothing(device, command, chain, alpha, nodata):
    pixels = oracle.pixels((6, 8, 4), "uint8")
    for name, tags in (("marked", [(NODATA, "s", 0, nodata)]), ("plain", [])):
        tifffile.imwrite(f"{name}.tif", pixels, photometric="rgb", extrasamples=[alpha], extratags=tags)
        command(f"{chain} {name}.tif -o {name}_out.tif --strict")
    with tifffile.TiffFile("marked_out.tif") as file:
        assert len(file.pages) == 1 and NODATA not in file.pages[0].tags
        np.testing.assert_array_equal(file.asarray(), tifffile.imread("plain_out.tif"))


@pytest.mark.parametrize("name", ["_FillValue", "missing_value"])
def test_nor_does_such_a_fill_value(device, command, name):
    h5py = pytest.importorskip("h5py")
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=PIXELS).attrs[name] = -9999
    command("blur --sigma 1 in.h5 -o out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert NODATA not in file.pages[0].tags and file.pages[0].dtype == "uint8"


def test_convert_copies_the_values_under_a_mask(device, command):
    rasterio = pytest.importorskip("rasterio")
    values, mask = PIXELS | 1, np.where(PIXELS > 100, 255, 0).astype("uint8")
    grid = rasterio.Affine(10, 0, 500, 0, -10, 900)
    with rasterio.open("in.tif", "w", "GTiff", 8, 6, 1, "EPSG:32633", grid, "uint8") as file:
        file.write(values, 1)
        file.write_mask(mask)
    command("convert in.tif -o out.tif --strict")
    with rasterio.open("out.tif") as file:
        np.testing.assert_array_equal(file.read_masks(1), mask)
        np.testing.assert_array_equal(file.read(1), values)
