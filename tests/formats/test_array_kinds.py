"""Arrays as their own libraries write them: OME-Zarr's trees, axes with other names, FITS extensions and MRC."""

import itertools
import warnings
from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests import oracle

h5py, mrcfile, xarray, zarr, fits = map(pytest.importorskip, ("h5py", "mrcfile", "xarray", "zarr", "astropy.io.fits"))

CZYX = oracle.pixels((2, 3, 8, 9), "uint16")
KINDS = ("channel", "space", "space", "space")


def save_image(group, values=CZYX, names="czyx", **facts):
    """Writes an image of two scales, as OME-Zarr 0.4 or 0.5 by the group's version."""
    axes = [{"name": name, "type": kind} for name, kind in zip(names, KINDS, strict=True)]
    scales = [
        {"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": [1, 5, 0.5 * 2**n, 0.25 * 2**n]}]}
        for n in (0, 1)
    ]
    facts["multiscales"] = [
        {"axes": axes[:1] + [axis | {"unit": "micrometer"} for axis in axes[1:]], "datasets": scales}
    ]
    group.attrs.update(facts if group.metadata.zarr_format == 2 else {"ome": facts | {"version": "0.5"}})
    for n in (0, 1):
        group.create_array(str(n), data=values[..., :: 2**n, :: 2**n])


def read_image(path):
    """The values of the largest scale, and its step along each axis."""
    group = zarr.open(path, mode="r")
    pyramid = group.attrs["ome"]["multiscales"][0]
    steps = pyramid["datasets"][0]["coordinateTransformations"][0]["scale"]
    return group["0"][...], dict(zip((axis["name"] for axis in pyramid["axes"]), steps, strict=True))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("place", ["A/1/0", "0", "labels/cells"])
@pytest.mark.parametrize(("scale", "step"), [("", 1), ("/0", 1), ("/1/", 2)])
@pytest.mark.sweep(6)
def test_an_image_inside_a_tree_has_the_axes_and_scale_of_its_own_group(command, version, place, scale, step):
    root = zarr.create_group("in.zarr", zarr_format=version)
    save_image(root.create_group(place))
    save_image(root if place.startswith("labels") else root.create_group("other"), CZYX + 1)
    command(f"project --op max in.zarr:/{place}{scale} -o out.ome.zarr --strict")
    values, steps = read_image("out.ome.zarr")
    np.testing.assert_array_equal(values, CZYX.max(1)[..., ::step, ::step], strict=True)
    assert steps == {"c": 1, "y": 0.5 * step, "x": 0.25 * step}


def test_a_plate_lists_each_field_once_and_a_lone_series_needs_no_name(command):
    root = zarr.create_group("in.zarr")
    save_image(root.create_group("A/1/0"))
    command("convert in.zarr -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), CZYX, strict=True)
    save_image(root.create_group("B/2/0"))
    assert "/A/1/0/0, /B/2/0/0\n" in command("convert in.zarr -o out.npy", status=2).message
    for member in ("/A/2", "/A/1/0/0/0", "/A/../B"):
        assert "has no array" in command(f"convert in.zarr:{member} -o out.npy", status=2).message


@pytest.mark.parametrize("names", [("channels", "depth", "y", "x"), ("dye", "focus", "down", "across"), "tabd"])
def test_ome_axes_are_known_by_their_type(command, names):
    save_image(zarr.create_group("in.zarr"), names=names)
    command("convert in.zarr -o out.ome.zarr --strict")
    assert read_image("out.ome.zarr")[1] == {"c": 1, "z": 5, "y": 0.5, "x": 0.25}
    command("convert in.zarr -o plain.zarr")
    for name in ("in.zarr", "plain.zarr"):
        command(f"project --op max {name} -o out.npy")
        np.testing.assert_array_equal(np.load("out.npy"), CZYX.max(1), strict=True)


WINDOWS = [{"start": 100, "end": 900, "min": 0, "max": 4095}, {"start": 5, "end": 70.5, "min": 1, "max": 99}]


@pytest.mark.parametrize(
    ("chain", "kept"),
    [("convert", [0, 1]), ("blur", [0, 1]), ("project --op max", [0, 1]), ("select --channel 1", [1]), ("invert", [])],
)
def test_a_display_window_is_kept_while_it_is_true(command, chain, kept):
    save_image(zarr.create_group("in.zarr"), omero={"channels": [{"color": "FF0000", "window": w} for w in WINDOWS]})
    notes = command(f"{chain} in.zarr -o out.ome.zarr").notes
    found = [each["window"] for each in zarr.open("out.ome.zarr").attrs["ome"]["omero"]["channels"]]
    whole = {"start": 0, "end": 65535, "min": 0, "max": 65535}
    assert found == ([WINDOWS[index] for index in kept] or [whole] * 2)
    assert ("display window" in "".join(notes)) == (not kept)


def test_labels_that_ome_zarr_wrote_get_a_note_and_can_be_named(command):
    writer = pytest.importorskip("ome_zarr.writer")
    root, labels = zarr.create_group("in.zarr"), oracle.pixels((3, 32, 32), "uint8")
    with warnings.catch_warnings(action="ignore"):
        writer.write_image(labels // 2, root, axes="zyx")
        writer.write_labels(labels, root, "cells", axes="zyx")
    assert "labels/" in command("convert in.zarr -o out.ome.zarr").notes[0]
    command("project --op max in.zarr:labels/cells -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), labels.max(0), strict=True)


@pytest.mark.parametrize("version", [2, 3])
def test_a_stray_file_in_a_group_gets_no_warning(command, version):
    zarr.create_group("in.zarr", zarr_format=version).create_array("deep/image", data=CZYX[0, 0])
    for name in ("notes.txt", "deep/.DS_Store"):
        Path("in.zarr", name).write_text("hello")
    with warnings.catch_warnings(record=True, action="always") as caught:
        command("convert in.zarr -o out.npy --strict")
    assert not caught
    np.testing.assert_array_equal(np.load("out.npy"), CZYX[0, 0])


def test_an_npy_from_python_2_gets_no_warning(command):
    np.save("in.npy", CZYX[0, 0])
    Path("in.npy").write_bytes(Path("in.npy").read_bytes().replace(b"(8, 9), }  ", b"(8L, 9L), }"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        command("convert in.npy -o out.npy")
    assert not caught
    np.testing.assert_array_equal(np.load("out.npy"), CZYX[0, 0])


def test_a_stack_keeps_its_shape_without_its_metadata(command):
    tifffile.imwrite("in.tif", CZYX, imagej=True, metadata={"axes": "TZYX"})
    command("convert in.tif -o out.zarr --metadata none")
    np.testing.assert_array_equal(zarr.open("out.zarr")[...], CZYX, strict=True)
    command("project --op max in.tif -o out.npy --metadata none")
    np.testing.assert_array_equal(np.load("out.npy"), CZYX.max(1), strict=True)


def open_with_xarray(path):
    if path.endswith(".zarr"):
        return xarray.open_zarr(path, consolidated=False)["heat"].load()
    with h5py.File(path) as file:
        return xarray.DataArray(file["heat"][...], dims=[axis.label for axis in file["heat"].dims])


@pytest.mark.parametrize("order", list(itertools.permutations(("time", "depth", "lat", "lon"))))
@pytest.mark.parametrize("ext", ["zarr", "nc"])
@pytest.mark.sweep(6)
def test_xarrays_axes_in_any_order_are_followed_and_kept(device, command, shrink_strips, order, ext):
    data = xarray.DataArray(CZYX, dims=("time", "depth", "lat", "lon"), name="heat").transpose(*order)
    if ext == "zarr":
        data.to_zarr("in.zarr", consolidated=False, encoding={"heat": {"chunks": (2, 2, 3, 4)}})
    else:
        data.to_netcdf("in.nc", engine=pytest.importorskip("netCDF4").__name__.lower())
    shrink_strips(300)
    for name in ("out.zarr", "out.h5 --compression 1"):
        command(f"project --op max in.{ext} -o {name}")
        xarray.testing.assert_equal(open_with_xarray(name.split()[0]), data.max("depth", keepdims=True))
    command(f"project --op max --along t in.{ext} -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), data.max("time").values, strict=True)
    assert command(f"project --op max --along t in.{ext} --format npy").stdout == Path("out.npy").read_bytes()


@pytest.mark.parametrize("chain", ["convert", "transpose"])
@pytest.mark.parametrize("layout", ["nhw", "zyx"])
def test_the_names_that_we_write_mean_the_same_when_they_are_read(command, layout, chain):
    with h5py.File("in.h5", "w") as file:
        for axis, name in zip(
            file.create_dataset("a", data=CZYX[0]).dims, ("frame" if layout == "nhw" else "z", "y", "x"), strict=True
        ):
            axis.label = name
    command(f"{chain} in.h5 -o between.zarr")
    command("project --op max between.zarr -o out.npy")
    expected = CZYX[0].max(0)
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), expected.T if chain == "transpose" else expected)


PRIMARY = {"OBJECT": "M31", "CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 10.0, "EQUINOX": 1950.0}
OWN = {"CRVAL1": 5000.0, "CDELT1": 2.0}


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize(
    ("cards", "expected", "notes"),
    [
        (OWN, OWN, 1),
        (OWN | {"INHERIT": False}, OWN, 0),
        (OWN | {"INHERIT": True}, OWN | {"OBJECT": "M31"}, 0),
        ({"INHERIT": False}, {}, 0),
        ({"INHERIT": True}, PRIMARY, 0),
        ({}, PRIMARY, 0),
    ],
)
def test_an_extension_never_has_coordinates_from_two_headers(command, kind, cards, expected, notes):
    units = [fits.PrimaryHDU(header=fits.Header(PRIMARY)), kind(CZYX[0, 0], fits.Header(cards))]
    fits.HDUList(units).writeto("in.fits")
    assert len(command("convert in.fits -o out.fits").notes) == notes
    assert {name: value for name, value in fits.getheader("out.fits").items() if name in PRIMARY | OWN} == expected


@pytest.mark.parametrize(
    ("job", "shape", "group", "depth"),
    [
        ("convert zyx.tif -o out.mrc", (3, 8, 9), 1, 3),
        ("convert zyx.tif -o out.mrcs", (3, 8, 9), 0, 1),
        ("convert yx.tif -o out.mrc", (8, 9), 0, 1),
        ("convert tyx.tif -o out.mrc", (3, 8, 9), 0, 1),
        ("convert tzyx.tif -o out.mrc", (2, 3, 8, 9), 401, 3),
        ("blur volume.mrc -o out.mrc", (3, 8, 9), 1, 3),
        ("blur volume.mrc -o out.mrcs", (3, 8, 9), 0, 1),
        ("project volume.mrc -o out.mrc", (8, 9), 0, 1),
        ("blur pictures.mrc -o out.mrc", (3, 8, 9), 0, 1),
        ("blur volumes.mrc -o out.mrc", (2, 3, 8, 9), 401, 3),
        ("project volumes.mrc -o out.mrc", (2, 8, 9), 0, 1),
        ("project --along t volumes.mrc -o out.mrc", (3, 8, 9), 1, 3),
    ],
)
def test_an_mrc_says_whether_it_holds_pictures_or_volumes(command, job, shape, group, depth):
    for axes, values in (("TZYX", CZYX), ("ZYX", CZYX[0]), ("TYX", CZYX[0]), ("YX", CZYX[0, 0])):
        tifffile.imwrite(f"{axes.lower()}.tif", values, imagej=True, metadata={"axes": axes})
    for name, values in (("volumes", CZYX), ("volume", CZYX[0]), ("pictures", CZYX[0])):
        with mrcfile.new(f"{name}.mrc", values) as file:
            if name == "pictures":
                file.set_image_stack()
            file.voxel_size = 2
    command(f"{job} --out-dtype float32")
    with mrcfile.open(job.split()[-1]) as file:
        assert (file.data.shape, file.header.ispg, file.header.mz) == (shape, group, depth)
        assert file.voxel_size.item() == ((0, 0, 0) if ".tif" in job else (2, 2, 2))
    assert mrcfile.validate(job.split()[-1])


@pytest.mark.parametrize(
    ("name", "start", "kind"),
    [
        ("a.dm3", b"\0\0\0\3\0\0\1\0\0\0\0\1\1\0", "DigitalMicrograph"),
        ("a.dm4", b"\0\0\0\4\0\0\0\0\0\0\1\0\0\0\0\1\1\0", "DigitalMicrograph"),
        ("a.czi", b"ZISRAWFILE", "CZI"),
        ("a.nd2", b"\xda\xce\xbe\x0a", "ND2"),
        ("a.lif", b"p\0\0\0\xf0\0\0\0*\x70\0\0\0" + "<LMSData".encode("utf-16-le"), "LIF"),
        ("a.ser", b"LUCAM-RECORDER", "SER video"),
        ("a.ser", b"II\x97\x01\x20\x02", "TIA"),
    ],
)
def test_a_microscopes_own_file_is_named_with_a_way_to_convert_it(command, name, start, kind):
    for path in (name, "nameless"):
        Path(path).write_bytes(start.ljust(256, b"\7"))
        for job in (f"info {path}", f"blur {path} -o out.png"):
            assert kind in (message := command(job, status=1).message) and "convert it first" in message
    assert kind in command(f"blur {name} --size 16x16 -o out.png", status=1).message
    command(f"convert {name} --size 16x8 --offset 128 -o out.npy")
    assert (np.load("out.npy") == 7).all()
