"""GeoTIFF's missing pixels, classes and bands, as GDAL reads them."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tests import oracle

rasterio, tifffile = pytest.importorskip("rasterio"), pytest.importorskip("tifffile")

COLOURS = {0: (0, 0, 0, 255), 1: (255, 0, 0, 255), 2: (0, 90, 0, 255), 3: (9, 9, 200, 255)}


def save(path, bands, mask=None, colours=None, left=500, **options):
    bands = bands.reshape(-1, *bands.shape[-2:])
    grid, (count, height, width) = rasterio.Affine(10, 0, left, 0, -10, 900), bands.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, "EPSG:32633", grid, bands.dtype, **options) as file:
        if colours:
            file.write_colormap(1, colours)
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)


def load(path):
    with rasterio.open(path) as file:
        values = file.read(masked=True)
    return np.ma.masked_array(values.data, np.ma.getmaskarray(values)).squeeze()


def with_hole(nodata, dtype="uint8"):
    values, hole = np.full((20, 30), 50, dtype), np.zeros((20, 30), bool)
    values[:, 15:], hole[8:10, 4:7] = 200, True
    return np.where(hole, np.array(nodata, dtype), values), hole


@pytest.mark.parametrize("nodata", [0, 255])
@pytest.mark.parametrize(
    ("chain", "reach"),
    [("threshold --level 100", 0), ("sobel --magnitude --border replicate", 1), ("sub --with 50 | mul --with 2", 0)],
)
def test_a_valid_result_stays_valid(device, command, shrink_strips, chain, reach, nodata):
    values, hole = with_hole(nodata)
    save("in.tif", values, nodata=nodata)
    np.save("plain.npy", with_hole(50)[0])
    shrink_strips(300)
    command(f"run '{chain}' in.tif -o out.tif --strict")
    command(f"run '{chain}' plain.npy -o plain_out.npy")
    found = load("out.tif")
    np.testing.assert_array_equal(found.mask, ndimage.maximum_filter(hole, 2 * reach + 1))
    np.testing.assert_array_equal(found.compressed(), np.load("plain_out.npy")[~found.mask])


@pytest.mark.parametrize("bands", [1, 2])
def test_a_result_that_takes_every_value_gets_a_mask_or_gives_up_one(device, command, bands):
    values = np.arange(bands * 40 * 40, dtype="uint16").reshape(bands, 40, 40) % 300
    save("in.tif", values, nodata=299)
    command("clamp --to uint8 in.tif -o out.tif --strict")
    found = load("out.tif")
    assert found.dtype == "uint8"
    np.testing.assert_array_equal(found.mask, values.squeeze() == 299)
    np.testing.assert_array_equal(found.compressed(), values[values != 299].clip(0, 255 if bands == 1 else 254))


@pytest.mark.parametrize("chain", ["resize 25%", "resize 25% --method lanczos", "blur --sigma 3", "sharpen", "median"])
@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 0), ("int16", -9999), ("float32", -9999), ("float32", np.nan)])
@pytest.mark.sweep(8)
def test_scattered_holes_stay_few(device, command, chain, dtype, nodata):
    hole = np.random.default_rng(0).random((160, 200)) < 0.01
    save("in.tif", np.where(hole, nodata, 100).astype(dtype), nodata=nodata)
    command(f"{chain} in.tif -o out.tif --strict")
    found = load("out.tif")
    with rasterio.open("out.tif") as file:
        np.testing.assert_equal((file.dtypes[0], file.nodata), (dtype, nodata))
    np.testing.assert_array_equal(found.mask, hole[2::4, 2::4] if "resize" in chain else hole)
    np.testing.assert_allclose(found.compressed(), 100, rtol=1e-5)


def test_overshoot_stops_short_of_the_nodata_value(device, command):
    save("in.tif", np.tile(np.repeat(np.array([1, 255], "uint8"), 4), (8, 2)), nodata=0)
    command("resize 300% in.tif -o out.tif --strict")
    assert not load("out.tif").mask.any() and load("out.tif").min() == 1


@pytest.mark.parametrize(("dtype", "bands"), [("int16", 1), ("uint16", 3), ("float32", 2)])
def test_what_lies_outside_a_turned_map_is_missing(device, command, dtype, bands):
    save("in.tif", np.tile(np.linspace(1000, 1500, 60).astype(dtype), (bands, 40, 1)))
    command("rotate 20 in.tif -o out.tif --strict")
    found = load("out.tif")
    assert found.dtype == dtype and found.count() == pytest.approx(bands * 40 * 60, rel=0.01)
    assert found.min() >= 998 and found.max() <= 1502
    command("rotate 20 --value 7 in.tif -o out.tif --strict")
    assert not load("out.tif").mask.any() and load("out.tif").ravel()[0] == 7


@pytest.mark.parametrize("ext", ["h5", "zarr", "fits", "tif"])
@pytest.mark.parametrize("chain", ["threshold --level 100", "normalize", "laplacian", "label", "add --with 0.5"])
@pytest.mark.sweep(8)
def test_a_stack_keeps_its_holes_in_each_format(device, command, ext, chain):
    pytest.importorskip({"fits": "astropy", "h5": "h5py", "zarr": "zarr"}.get(ext, "numpy"))
    values, hole = with_hole(0)
    tifffile.imwrite("in.tif", [values] * 5, extratags=[(42113, "s", 0, "0")])
    command(f"{chain} in.tif -o out.{ext} --metadata none --strict")
    command(f"convert out.{ext} -o back.npy --out-dtype float64")
    reach = ndimage.maximum_filter(hole, 3) if chain == "laplacian" else hole
    np.testing.assert_array_equal(np.isnan(np.load("back.npy").squeeze()), [reach] * 5)


def test_collected_maps_keep_their_own_holes(device, command):
    for number, nodata in enumerate((0, 50, None)):
        save(f"{number}.tif", with_hole(0)[0], nodata=nodata)
    command("flip 0.tif 1.tif 2.tif --collect -o all.npy --out-dtype float32")
    values = with_hole(0)[0][:, ::-1]
    np.testing.assert_array_equal(np.isnan(np.load("all.npy").squeeze()), [values == each for each in (0, 50, -1)])


def test_nodata_that_no_result_equals_stays_with_no_note(device, command):
    values, hole = with_hole(0)
    save("in.tif", values, nodata=0)
    command("add --with 1 in.tif -o out.tif --strict")
    with rasterio.open("out.tif") as file:
        assert file.nodata == 0
    np.testing.assert_array_equal(load("out.tif").mask, hole)


@pytest.mark.parametrize("marking", ["nodata", "mask"])
@pytest.mark.parametrize("operand", ["other.tif", "(other.tif | abs)"])
def test_an_operands_missing_pixels_are_missing_in_the_result(device, command, operand, marking):
    values, hole = with_hole(-9999, "int16")
    save("other.tif", values, **({"nodata": -9999} if marking == "nodata" else {"mask": ~hole}))
    save("in.tif", np.ones_like(values))
    command(f"add --with '{operand}' in.tif -o out.tif --strict")
    np.testing.assert_array_equal(load("out.tif").mask, hole)
    np.testing.assert_array_equal(load("out.tif").compressed(), values[~hole] + 1)


@pytest.mark.parametrize("marking", ["lerc", "lerc_deflate", "mask"])
def test_holes_are_not_blurred_in(device, command, marking):
    values, hole = with_hole(0 if marking == "mask" else np.nan, "float32")
    save("in.tif", values, **({"mask": ~hole} if marking == "mask" else {"compress": marking}))
    command("pool --window 3x3 --stride 1 --border replicate in.tif -o out.tif --strict")
    found = np.ma.masked_invalid(load("out.tif"))
    np.testing.assert_array_equal(found.mask, hole if marking == "mask" else ndimage.maximum_filter(hole, 3))
    assert found.min() == pytest.approx(50)


@pytest.mark.parametrize("bits", [2, 8])
def test_a_map_of_classes_keeps_its_numbers_and_palette(device, command, bits):
    classes = oracle.pixels((20, 30), "uint8") % 4
    save("in.tif", classes, colours=COLOURS, nodata=0, nbits=bits, photometric="palette")
    command("run 'flip --axis y | resize 60x40 --method nearest' in.tif -o out.tif --strict")
    np.testing.assert_array_equal(load("out.tif").data, classes[::-1].repeat(2, 0).repeat(2, 1))
    with rasterio.open("out.tif") as file:
        assert file.nodata == 0 and [file.colormap(1)[n][:3] for n in (1, 2, 3)] == [COLOURS[n][:3] for n in (1, 2, 3)]
    assert "--palette colours" in command("blur in.tif -o blurred.tif", 2).message
    command("convert in.tif --palette colours -o colours.tif")
    np.testing.assert_array_equal(load("colours.tif").mask, [classes == 0] * 3)


def test_few_bits_of_a_map_are_not_scaled(command):
    save("in.tif", values := oracle.pixels((5, 9), "uint8") % 4, nbits=2)
    assert command("convert in.tif --format raw").stdout == values.tobytes()


@pytest.mark.parametrize("ext", ["png", "gif", "bmp", "tif"])
def test_a_picture_is_its_colours_unless_its_index_is_asked_for(device, command, ext):
    classes, table = oracle.pixels((9, 12), "uint8") % 4, np.array(list(COLOURS.values()), "uint8")[:, :3]
    picture = Image.fromarray(classes).convert("P")
    picture.putpalette(table.tobytes())
    picture.save(f"in.{ext}")
    assert command(f"convert in.{ext} --format raw").stdout == table[classes].tobytes()
    command(f"median in.{ext} --palette index -o out.png --strict")
    with Image.open("out.png") as found:
        np.testing.assert_array_equal(found, expected := ndimage.median_filter(classes, 3, mode="nearest"))
        np.testing.assert_array_equal(found.convert("RGB"), table[expected])


def test_each_band_takes_its_own_scale_unit_and_name(command):
    save("in.tif", oracle.pixels((3, 8, 9), "uint16"))
    facts = {"scales": (2, 3, 4), "offsets": (5, 6, 7), "units": ("K", "m", "s"), "descriptions": ("a", "<b>", "c")}
    with rasterio.open("in.tif", "r+") as file:
        for name, values in facts.items():
            setattr(file, name, values)
    command("convert in.tif --split -o out/ --name {index}.tif --strict")
    command("select --channel 2,1 in.tif -o two.tif --strict")
    for path, bands in (("out/00.tif", [0]), ("out/02.tif", [2]), ("two.tif", [2, 1])):
        with rasterio.open(path) as file:
            assert all(getattr(file, name) == tuple(values[n] for n in bands) for name, values in facts.items())
    assert command("run 'select --channel 0 | div --with (input | select --channel 1)' in.tif -o ratio.tif").notes
    with rasterio.open("ratio.tif") as file:
        assert (file.scales, file.offsets, file.units) == ((1,), (0,), (None,))


@pytest.mark.parametrize(("left", "status"), [(500, 0), (500.05, 0), (505, 2)])
def test_an_operand_on_another_grid_is_refused(command, left, status):
    save("in.tif", np.ones((8, 9), "uint8"))
    save("other.tif", np.ones((8, 9), "uint8"), left=left)
    assert ("another map grid" in command("add --with other.tif in.tif -o out.tif", status).message) == bool(status)
