"""Bands with a scale and an offset. rasterio and xarray say what their physical values are."""

import csv
import io

import numpy as np
import pytest
from scipy import ndimage

rasterio, xarray = pytest.importorskip("rasterio"), pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")

STORED = np.random.default_rng(3).integers(1100, 6000, (2, 12, 15)).astype("uint16")


def save(path, bands, scales, offsets, left=500, **options):
    grid, (count, height, width) = rasterio.Affine(10, 0, left, 0, -10, 900), bands.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, "EPSG:32633", grid, bands.dtype, **options) as file:
        file.write(bands)
        file.scales, file.offsets, file.units = scales, offsets, ["K"] * count
    return physical(path)


def physical(path):
    with rasterio.open(path) as file:
        values = file.read(masked=True).astype(float).filled(np.nan)
        return values * np.reshape(file.scales, (-1, 1, 1)) + np.reshape(file.offsets, (-1, 1, 1))


def assert_close(found, expected):
    np.testing.assert_allclose(np.squeeze(found), np.squeeze(expected), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("chain", "oracle"),
    [
        ("expr '(c1 - c0) / (c1 + c0)'", lambda v: (v[1] - v[0]) / (v[1] + v[0])),
        ("select --channel 1 | sub --with (input | select --channel 0)", lambda v: v[1] - v[0]),
        ("select --channel 1,0 | flip | mul --with 2", lambda v: 2 * v[::-1, :, ::-1]),
        ("threshold --level 0.3 --high 7", lambda v: 7 * (v > 0.3)),
        ("max --with 0.3", lambda v: np.maximum(v, 0.3)),
        ("clamp --max 0.4 --to float32", lambda v: np.minimum(v, 0.4)),
        ("expr v", lambda v: v),
    ],
)
def test_arithmetic_takes_physical_values(command, device, chain, oracle):
    values = save("in.tif", STORED, (1e-4, 2e-4), (-0.1, 0))
    command(f'run "{chain}" in.tif -o out.tif')
    assert_close(physical("out.tif"), oracle(values))


def test_a_difference_keeps_its_unit_and_its_holes(command, device):
    bands = STORED[:1].copy()
    bands[0, 3, 4] = 0
    values, other = save("in.tif", bands, [0.01], [250], nodata=0), save("other.tif", STORED[1:], [0.02], [200])
    command("sub --with other.tif in.tif -o out.tif --strict")
    assert_close(physical("out.tif"), values - other)
    with rasterio.open("out.tif") as file:
        assert file.units == ("K",)


def test_moves_and_averages_keep_stored_values(command, device):
    values = save("in.tif", STORED, (1e-4, 2e-4), (-0.1, 0))
    command("run 'flip | pool --window 3x3' in.tif -o out.tif --strict")
    with rasterio.open("out.tif") as file:
        assert (file.dtypes[0], file.scales) == ("uint16", (1e-4, 2e-4))
    expected = ndimage.uniform_filter(values[..., ::-1], (1, 3, 3), mode="nearest")
    np.testing.assert_allclose(physical("out.tif"), expected, atol=1.01e-4)


def test_a_negative_scale_does_not_turn_a_maximum_round(command, device):
    values = save("in.tif", STORED[:1], [-0.5], [10])
    command("dilate --window 3 in.tif -o out.tif")
    assert_close(physical("out.tif"), ndimage.maximum_filter(values, (1, 3, 3), mode="nearest"))


@pytest.mark.parametrize("flag", ["", "--stored"])
def test_stats_and_operands_are_physical_unless_stored_values_are_asked_for(command, device, flag):
    values = save("in.tif", STORED[:1], [1e-4], [-0.1])
    values = STORED[:1] if flag else values
    done = command(f"stats in.tif {flag} --strict")
    assert_close(float(next(csv.DictReader(io.StringIO(done.stdout.decode())))["mean"]), values.mean())
    np.save("ones.npy", np.ones(STORED.shape[1:]))
    command(f"add --with in.tif ones.npy -o out.npy {flag} --strict")
    assert_close(np.load("out.npy"), values + 1)


@pytest.mark.parametrize("scale", [1e-4, 3e-4])
def test_a_stack_has_one_scale_or_physical_values(command, device, scale):
    values = save("a.tif", STORED[:1], [1e-4], [-0.1]), save("b.tif", STORED[1:], [scale], [-0.1])
    command("project --op sum --stack a.tif b.tif -o sum.tif")
    assert_close(physical("sum.tif"), sum(values))
    command("project --op max --stack a.tif b.tif -o max.tif")
    assert_close(physical("max.tif"), np.maximum(*values))
    command("expr 'c1 - c0' --stack-along c a.tif b.tif -o apart.tif")
    assert_close(physical("apart.tif"), values[1] - values[0])


@pytest.mark.parametrize(("ext", "engine"), [("nc", "netcdf4"), ("zarr", "zarr")])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_packed_variables_are_unpacked_as_by_xarray(command, device, ext, engine):
    pytest.importorskip({"netcdf4": "netCDF4"}.get(engine, engine))
    decoded = []
    for name, scale in (("a", 0.01), ("b", 0.02)):
        values = 250 + STORED[0] / 100
        values[2, 3] = np.nan
        packing = {"dtype": "int16", "scale_factor": scale, "add_offset": 273.15, "_FillValue": -32767}
        data = xarray.Dataset({"t": (("y", "x"), values + scale * 100)})
        write = data.to_zarr if ext == "zarr" else lambda path, **more: data.to_netcdf(path, engine=engine, **more)  # noqa: B023
        write(f"{name}.{ext}", encoding={"t": packing})
        decoded.append(xarray.load_dataset(f"{name}.{ext}", engine=engine)["t"].values)
    command(f"sub --with a.{ext} b.{ext} -o apart.tif")
    command(f"project --op max --stack a.{ext} b.{ext} -o max.tif")
    assert_close(physical("apart.tif"), decoded[1] - decoded[0])
    assert_close(physical("max.tif"), np.maximum(*decoded))


def test_a_scale_goes_from_format_to_format(command):
    values = save("in.tif", STORED, (1e-4, 2e-4), (-0.1, 3))
    command("select --channel 1 in.tif -o band.h5")
    assert_close(xarray.load_dataarray("band.h5", engine="netcdf4"), values[1])
    command("flip band.h5 -o band.tif")
    command("select --channel 1,0 in.tif -o bare.tif --metadata none")
    assert_close(physical("band.tif"), values[1, :, ::-1])
    assert_close(physical("bare.tif"), values[::-1])


def test_stored_values_of_fits(command):
    fits = pytest.importorskip("astropy.io.fits")
    unit = fits.PrimaryHDU(STORED[0].astype("int16"))
    unit.header["BSCALE"] = 0.5
    unit.writeto("in.fits")
    command("convert in.fits --stored -o out.npy --strict")
    np.testing.assert_array_equal(np.load("out.npy"), STORED[0].astype("int16"), strict=True)


def test_results_on_different_scales_are_collected_as_physical_values(command, device):
    values = save("a.tif", STORED[:1], [1e-4], [-0.1]), save("b.tif", STORED[1:], [3e-4], [-0.1])
    assert "expr v" in command("flip --collect a.tif b.tif -o out.npy", 1).message
    command("expr v --collect a.tif b.tif -o out.npy")
    assert_close(np.load("out.npy"), np.stack(values))


@pytest.mark.parametrize(("left", "status"), [(500.05, 0), (505, 1)])
def test_a_stack_across_map_grids_is_refused(command, left, status):
    save("a.tif", STORED, (1, 1), (0, 0))
    save("b.tif", STORED, (1, 1), (0, 0), left=left)
    assert ("another map grid" in command("project --stack a.tif b.tif -o out.tif", status).message) == bool(status)
    assert ("--metadata none" in command("flip --collect a.tif b.tif -o out.tif", status).message) == bool(status)
    command("flip --collect a.tif b.tif -o out.npy --metadata none")
