"""What HDF5, Zarr, MRC and microscopes' TIFF say of their values, as their own libraries read it."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests import oracle

h5py, mrcfile, tifffile, xarray, zarr = map(pytest.importorskip, ("h5py", "mrcfile", "tifffile", "xarray", "zarr"))

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def save_with_xarray(kind, dtype):
    values = np.full((12, 14), 5.0)
    values[5, 6] = np.nan
    data = xarray.Dataset({"sst": (("lat", "lon"), values, {"units": "K"})}, {"lat": range(12), "lon": range(14)})
    encoding = {"sst": {"missing_value" if kind == "missing" else "_FillValue": -9999, "dtype": dtype}}
    if kind.startswith("zarr"):
        data.to_zarr("in.zarr", zarr_format=int(kind[-1]), encoding=encoding)
        return "in.zarr"
    pytest.importorskip("netCDF4")  # or xarray would write the classic format
    data.to_netcdf("in.nc", encoding={"sst": {"_FillValue": None} | encoding["sst"]})
    return "in.nc"


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("kind", ["zarr2", "zarr3", "netcdf", "missing"])
def test_xarrays_missing_values_stay_missing_and_it_opens_the_result(device, command, kind, dtype):
    notes = command(
        f"pool --window 3x3 --stride 1 --border replicate {save_with_xarray(kind, dtype)} -o out.zarr"
    ).notes
    assert len(notes) == 1 and "coordinates" in notes[0]
    found = xarray.open_zarr("out.zarr", consolidated=False)["sst"]
    expected = np.full((12, 14), 5.0)
    expected[5, 6] = np.nan
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert found.dims == ("lat", "lon") and found.units == "K"
    for path in Path("out.zarr").rglob("zarr.json"):
        json.loads(path.read_text(), parse_constant=pytest.fail)


def test_an_integer_of_12_bits_at_an_offset(command):
    kind = h5py.h5t.STD_U16LE.copy()
    kind.set_precision(12)
    kind.set_offset(4)
    values = oracle.pixels((5, 6), "uint16") >> 4
    with h5py.File("in.h5", "w") as file:
        h5py.Dataset(h5py.h5d.create(file.id, b"data", kind, h5py.h5s.create_simple((5, 6))))[...] = values
    assert command("convert in.h5 --format raw").stdout == values.tobytes()


@pytest.mark.parametrize("plugin", ["Bitshuffle", "LZ4", "Blosc"])
@pytest.mark.sweep(1)
def test_a_detectors_compression_under_any_name(shell, monkeypatch, plugin):
    # netCDF4 offers plugins of its own, which were built for another HDF5.
    monkeypatch.delenv("HDF5_PLUGIN_PATH", raising=False)
    pytest.importorskip("hdf5plugin").register(force=True)
    values = oracle.pixels((5, 16, 24), "uint16") >> 9
    packing = getattr(pytest.importorskip("hdf5plugin"), plugin)()
    with h5py.File("in.nx5", "w") as file:
        file.create_dataset("entry/data", data=values, **packing)
    assert shell("imgpipe convert in.nx5:/entry/data --format raw | cat").stdout == values.tobytes()


@pytest.mark.parametrize("ext", ["h5", "zarr"])
def test_odd_attributes_are_kept_or_noted(command, ext):
    odd = {"nothing": None, "huge": 2**70, "table": [0.5] * 20_000, "nested": {"a": [1, "b"]}}
    zarr.create_array("in.zarr", data=np.ones((5, 6), "uint8"), attributes=odd)
    with h5py.File("in.h5", "w", libver="latest") as file:
        file["data"] = np.ones((5, 6), "uint8")
        file["data"].attrs.update(old=np.bytes_(b"\xb5m"), table=np.arange(20_000.0), blank=h5py.Empty("f"))
    for source, names in (("in.zarr", odd), ("in.h5", ["old", "table", "blank"])):
        notes = "".join(command(f"convert {source} -o {source[3:]}.{ext}:/data").notes)
        kept = (h5py.File if ext == "h5" else zarr.open)(f"{source[3:]}.{ext}")["data"].attrs
        assert all((name in kept) != (name in notes) for name in names) and len(kept["table"]) == 20_000


def test_a_zarr_chunk_of_0_is_a_clear_error(command):
    zarr.create_array("in.zarr", data=np.ones((5, 6), "uint8"), chunks=(5, 3))
    facts = json.loads((path := Path("in.zarr/zarr.json")).read_text())
    facts["chunk_grid"]["configuration"]["chunk_shape"][1] = 0
    path.write_text(json.dumps(facts))
    assert "chunk" in command("blur in.zarr -o out.npy", 1).message


@pytest.mark.parametrize(("flags", "expected"), [(0, 200), (1, -56)])
def test_imods_bytes_are_signed_only_if_it_says_so(command, flags, expected):
    mrcfile.write("in.mrc", np.full((1, 1), -56, "int8"))
    with open("in.mrc", "r+b") as file:
        file.seek(152)
        file.write(np.array([1146047817, flags], "<i4").tobytes())
    command("convert in.mrc -o out.mrc")
    assert int(command("sum in.mrc").stdout) == mrcfile.read("out.mrc").item() == expected


def test_a_crystals_cell_and_the_order_of_its_axes(command):
    with mrcfile.new("in.map", oracle.pixels((6, 8, 10), "float32")) as file:
        header = file.header
        header.mapc, header.mapr, header.maps, header.ispg, header.nxstart = 3, 1, 2, 19, 4
        header.mx, header.my, header.mz, header.cella = 40, 50, 60, (20, 50, 120)
    command("convert in.map -o same.map --strict")
    command("run 'crop 2 0 0 0 | conv --kernel 1 --stride 2,1' in.map -o fewer.map --strict")
    with mrcfile.open("same.map") as same, mrcfile.open("fewer.map") as fewer:
        for name in ("mx", "my", "mz", "cella", "mapc", "mapr", "maps", "ispg", "nxstart"):
            assert same.header[name] == header[name]
        assert fewer.voxel_size.item() == (0.5, 1, 4) and fewer.header.cella == header.cella
        assert fewer.header.nxstart == 3


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_keeps_its_whole_scale_its_place_and_its_channels(command, version):
    axes = [{"name": "c", "type": "channel"}, *({"name": n, "type": "space", "unit": "nanometer"} for n in "zyx")]
    moves = [{"type": "scale", "scale": [1, 2, 2, 2]}, {"type": "translation", "translation": [0, 10, 20, 30]}]
    pyramid = {"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": moves}], "version": version}
    pyramid["coordinateTransformations"] = [{"type": "scale", "scale": [1, 5, 3, 3]}]
    facts = {
        "multiscales": [pyramid],
        "omero": {"channels": [{"label": "DAPI", "color": "0000FF"}, {"label": "GFP", "color": "00FF00"}]},
    }
    attributes, kind = (facts, 2) if version == "0.4" else ({"ome": facts | {"version": version}}, 3)
    values = oracle.pixels((2, 5, 8, 9), "uint16")
    zarr.create_group("in.zarr", attributes=attributes, zarr_format=kind).create_array("s0", data=values)
    command("crop 1 0 2 0 in.zarr -o out.ome.zarr --strict")
    reader, io = pytest.importorskip("ome_zarr.reader"), pytest.importorskip("ome_zarr.io")
    found = next(iter(reader.Reader(io.parse_url("out.ome.zarr"))()))
    np.testing.assert_array_equal(found.data[0], values[..., 2:, 1:])
    scale, translation = found.metadata["coordinateTransformations"][0]
    assert scale["scale"] == [1, 10, 6, 6] and translation["translation"] == [0, 50, 72, 96]
    assert found.metadata["channel_names"] == ["DAPI", "GFP"]
    pytest.importorskip("ome_zarr_models.v05").Image.from_zarr(zarr.open_group("out.ome.zarr", mode="r"))


@pytest.mark.parametrize("shape", [(8, 9), (8, 9, 3), (5, 8, 9), (5, 8, 9, 2)])
def test_ome_outputs_from_any_input_have_the_same_bytes_every_time(command, shape):
    np.save("in.npy", values := oracle.pixels(shape, "uint16"))
    layout = "--layout nhw" if shape == (5, 8, 9) else ""
    for name in ("a.ome.tif", "b.ome.tif", "c.ome.zarr"):
        command(f"convert in.npy -o {name} {layout}")
    command(f"convert in.npy -o out/ --format ome-zarr {layout}")
    assert Path("a.ome.tif").read_bytes() == Path("b.ome.tif").read_bytes()
    with tifffile.TiffFile("a.ome.tif") as file:
        assert file.is_ome
        np.testing.assert_array_equal(file.asarray(), values)
    for path in ("c.ome.zarr", "out/in.ome.zarr"):
        pytest.importorskip("ome_zarr_models.v05").Image.from_zarr(group := zarr.open_group(path, mode="r"))
        np.testing.assert_array_equal(group["0"], np.moveaxis(values, -1, 0) if shape[-1] < 4 else values)


@pytest.mark.parametrize("text", ["um\nslices=9", "мкм", "a\x01b", '"/><Image>'])
@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif", "out.ome.zarr", "out.h5", "out.fits", "out.mrc"])
def test_a_unit_or_a_label_stays_text(command, name, text):
    axes = [{"name": "c", "type": "channel"}, *({"name": n, "type": "space", "unit": text} for n in "yx")]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 2, 2]}]}
    facts = {"multiscales": [{"axes": axes, "datasets": [level]}], "omero": {"channels": [{"label": text}] * 2}}
    values = oracle.pixels((2, 8, 9), "uint16")
    zarr.create_group("in.zarr", attributes={"ome": facts}).create_array("0", data=values)
    command(f"convert in.zarr -o {name}" + " --split" * name.endswith("mrc"))
    if name.endswith("tif"):
        with tifffile.TiffFile(name) as file:
            np.testing.assert_array_equal(file.asarray(), values)
            if file.is_ome:
                assert len(re.findall("<Image", ElementTree.canonicalize(file.ome_metadata))) == 1
            else:
                assert "slices" not in file.imagej_metadata and file.imagej_metadata["Labels"] == [text] * 2


def test_stage_positions_a_description_and_a_calibration_get_notes(command):
    with tifffile.TiffWriter("wells.ome.tif") as file:
        for _ in range(2):
            file.write(np.ones((8, 9), "uint8"))
    assert "stage positions" in command("blur wells.ome.tif -o out.tif").notes[0]
    tifffile.imwrite("sem.tif", np.ones((8, 9), "uint8"), metadata=None, extratags=[(34682, "s", 0, "[Scan]", True)])
    assert "tag" in command("blur sem.tif -o out.tif").notes[0]
    tifffile.imwrite("told.tif", np.ones((8, 9), "uint8"), metadata=None, description="sample 4, 20 kV")
    done = command("blur told.tif -o out.tif")
    assert "description" in done.message or b"sample 4" in Path("out.tif").read_bytes()
