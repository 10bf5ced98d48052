"""World files, .aux.xml and .msk. What GDAL finds in a picture with those, it must find in the TIFF made from it."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgpipe import formats

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

VALUES = np.random.default_rng(5).integers(0, 6, (3, 8, 9)).astype("uint8")
GRID = rasterio.Affine(10, 0, 500, 0, -10, 900)
WORLD = "2\n0.25\n0.5\n-3\n100\n200\n"
OWN_SYSTEM = "+proj=laea +lat_0=41 +lon_0=7 +ellps=GRS80 +units=m"


def facts(path):
    with rasterio.open(path) as file:
        values = file.read(masked=True)
        return {
            "grid": tuple(np.round(file.transform, 9)),
            "scaling": (file.scales, file.offsets),
            "values": values.filled(99).tolist(),
        }


def system(path):
    with rasterio.open(path) as file:
        return file.crs


def auxiliary(path, text):
    Path(f"{path}.aux.xml").write_text(f"<PAMDataset>{text}</PAMDataset>")


def band(number, text):
    return f'<PAMRasterBand band="{number}">{text}</PAMRasterBand>'


@pytest.mark.parametrize(
    ("name", "world"),
    [("in.tif", "in.tfw"), ("in.png", "in.pgw"), ("in.png", "in.pngw"), ("in.bmp", "in.wld"), ("in.tiff", "in.TFW")],
)
def test_a_world_file_places_the_picture(command, name, world):
    Image.fromarray(VALUES[0]).save(name)
    Path(world).write_text(WORLD)
    Path("in.prj").write_text(rasterio.CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI"))
    command(f"convert {name} -o out.tif --strict")
    assert facts("out.tif") == facts(name) and facts(name)["grid"][0] == 2
    assert system("out.tif").to_epsg() == 32633
    assert {world.lower(), "in.prj"} <= {each.lower() for each in formats.files_read(name)}


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326", OWN_SYSTEM])
@pytest.mark.parametrize(("driver", "options"), [("PNG", {}), ("GTiff", {"profile": "BASELINE"})])
def test_what_gdal_keeps_beside_a_picture_is_read(command, device, driver, options, crs):
    name = f"in.{driver[-4:].lower()}"
    with rasterio.open(name, "w", driver, 9, 8, 3, crs, GRID, "uint8", nodata=3, **options) as file:
        file.write(VALUES)
        file.scales, file.offsets = (0.5, 2, 1), (1, 0, -4)
    if driver == "PNG":  # its nodata value is a colour key
        Image.fromarray(np.moveaxis(VALUES, 0, 2)).save(name)
    command(f"convert {name} -o out.tif")
    assert facts("out.tif") == facts(name) and system("out.tif") == system(name)
    command(f"add --with 1 {name} -o more.tif")
    with rasterio.open(name) as old, rasterio.open("more.tif") as new:
        expected = old.read(masked=True) * np.reshape((0.5, 2, 1), (3, 1, 1)) + np.reshape((2, 1, -3), (3, 1, 1))
        np.testing.assert_array_equal(new.read(masked=True).filled(99), expected.filled(99))


def test_the_auxiliary_file_counts_before_tags_and_a_world_file_after(command):
    with rasterio.open("in.tif", "w", "GTiff", 9, 8, 1, "EPSG:32633", GRID, "uint8", nodata=1) as file:
        file.write(VALUES[:1])
    Path("in.tfw").write_text(WORLD)
    command("convert in.tif -o tags.tif")
    assert facts("tags.tif") == facts("in.tif")
    auxiliary("in.tif", "<GeoTransform>7,1,0,9,0,-1</GeoTransform>" + band(1, "<NoDataValue>2.0E+00</NoDataValue>"))
    command("convert in.tif -o auxiliary.tif")
    assert facts("auxiliary.tif") == facts("in.tif") != facts("tags.tif")


def test_each_band_may_have_its_own_nodata_value(command, device):
    Image.fromarray(np.moveaxis(VALUES, 0, 2)).save("in.tif")
    auxiliary("in.tif", band(1, "<NoDataValue>1</NoDataValue>") + band(3, "<NoDataValue>4</NoDataValue>"))
    command("expr 'isnan(v)' in.tif -o out.npy")
    is_missing = np.stack([VALUES[0] == 1, np.zeros((8, 9), bool), VALUES[2] == 4], 2)
    np.testing.assert_array_equal(np.load("out.npy") != 0, is_missing)


@pytest.mark.parametrize("name", ["in.png", "in.tif"])
def test_nodata_beside_a_palette_is_one_of_its_numbers(command, name):
    picture = Image.fromarray(VALUES[0])
    picture.putpalette([50, 2, 2, 2, 60, 2, 70, 0, 80, 9, 9, 0, 8, 7, 6, 5, 4, 3])
    picture.save(name)
    auxiliary(name, band(1, "<NoDataValue>2</NoDataValue>"))
    command(f"expr 'isnan(v)' {name} -o out.npy")
    np.testing.assert_array_equal(np.atleast_3d(np.load("out.npy")).any(2), VALUES[0] == 2)


def test_a_mask_beside_a_picture_is_read(command, device):
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
        rasterio.open("in.tif", "w", "GTiff", 9, 8, 1, "EPSG:32633", GRID, "uint8") as file,
    ):
        file.write(VALUES[:1])
        file.write_mask(VALUES[1] > 1)
    assert "in.tif.msk" in formats.files_read("in.tif")
    command("convert in.tif -o out.tif --strict")
    assert facts("out.tif") == facts("in.tif")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.tfw", "1\n0\n0\n"),
        ("in.tfw", "0 0 0 0 0 0"),
        ("in.tif.aux.xml", "<PAMDataset><Geo"),
        ("in.tif.aux.xml", f"<PAMDataset>{band(1, '<NoDataValue>x</NoDataValue>')}</PAMDataset>"),
        ("in.tif.msk", "no picture"),
    ],
)
def test_a_damaged_file_is_named(command, name, text):
    Image.fromarray(VALUES[0]).save("in.tif")
    Path(name).write_text(text)
    assert name in command("blur in.tif -o out.tif", 1).message
