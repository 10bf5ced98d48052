"""FITS, MRC, HDF5, Zarr and .npz, against their own libraries."""

import os
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from imgpipe.formats.hdf5 import hdf5_chunks
from tests import oracle

fits, wcs = pytest.importorskip("astropy.io.fits"), pytest.importorskip("astropy.wcs")
h5py, mrcfile, zarr = map(pytest.importorskip, ("h5py", "mrcfile", "zarr"))


def save_hdf5(path, values, **options):
    with h5py.File(path, "a") as file:
        file.create_dataset(options.pop("name", "scan/data"), data=values, **options)


def load_hdf5(path):
    with h5py.File(path) as file:
        return file["scan/data"][()]


def load_mrc(path):
    assert mrcfile.validate(path, sys.stderr)
    return mrcfile.read(path)


KINDS = {
    "fits": (lambda path, values: fits.writeto(path, values), fits.getdata),
    "mrc": (mrcfile.write, load_mrc),
    "h5": (lambda path, values: save_hdf5(path, values.astype(values.dtype.newbyteorder(">"))), load_hdf5),
    "hdf5": (lambda path, values: save_hdf5(path, values, chunks=(4, 7, 9), compression=1), load_hdf5),
    "zarr": (
        lambda path, values: zarr.create_array(path, data=values, chunks=(2, 8, 16)),
        lambda path: zarr.open(path)[...],
    ),
    "npz": (lambda path, values: np.savez_compressed(path, scan=values, title="x"), lambda path: np.load(path)["scan"]),
}


@pytest.mark.parametrize("ext", KINDS)
@pytest.mark.parametrize("dtype", ["int8", "uint16", "float32"])
@pytest.mark.sweep(9)
def test_in_and_out_in_strips(command, shrink_strips, ext, dtype):
    (save, load), values = KINDS[ext], oracle.pixels((6, 20, 31), dtype)
    save(f"in.{ext}", values)
    shrink_strips(700)
    for options in ("", "--compression 1" * (ext not in ("fits", "mrc"))):
        command(f"dilate in.{ext} -o out.{ext} --strict {options} {'--layout nhw' * (ext == 'npz')}")
        np.testing.assert_array_equal(load(f"out.{ext}"), oracle.ranked(values, np.ones((3, 3), bool), -1))
    assert sorted(os.listdir()) == [f"in.{ext}", f"out.{ext}"]


@pytest.mark.parametrize("ext", ["fits", "mrc", "h5", "npz"])
@pytest.mark.sweep(1)
def test_pipes_and_cut_files(shell, ext):
    (save, load), values = KINDS[ext], oracle.pixels((2, 50, 60), "int16")
    save(f"in.{ext}", values)
    shell(
        f"cat in.{ext} | imgpipe convert --layout chw --format {ext} -q | cat > out.{ext}"
        if ext != "mrc"
        else "cat in.mrc | imgpipe convert | cat > out.mrc"
    )
    np.testing.assert_array_equal(load(f"out.{ext}"), values)
    os.truncate(f"in.{ext}", os.path.getsize(f"in.{ext}") - 3000)
    assert "whole copy" in shell(f"imgpipe convert in.{ext} -o cut.npy", 1).message and not os.path.exists("cut.npy")


def test_each_chunk_is_decoded_once(command, shrink_strips, monkeypatch):
    save_hdf5("in.h5", oracle.pixels((8, 40, 50), "uint8"), chunks=(4, 10, 25), compression=1)
    reads, read = Counter(), hdf5_chunks._Compressed.chunk
    monkeypatch.setattr(hdf5_chunks._Compressed, "chunk", lambda self, at: (reads.update([at]), read(self, at))[1])
    shrink_strips(500)
    command("blur in.h5 -o out.npy")
    assert list(reads.values()) == [1] * 16


def test_fits_scales_blanks_and_further_images(command):
    stored = np.array([[0, 1, -32768], [2, 3, 4]], "int16")
    unit = fits.ImageHDU(stored, name="SCI")
    unit.header.update(BSCALE=0.5, BZERO=10, BLANK=-32768)
    packed = fits.CompImageHDU(np.array([[7, 65535]], "uint16"), name="FLAGS")
    fits.HDUList([fits.PrimaryHDU(header=fits.Header({"OBJECT": "M31"})), unit, packed]).writeto("in.fits")
    assert "2 (FLAGS)" in command("convert in.fits -o out.fits").notes[0]
    np.testing.assert_array_equal(fits.getdata("out.fits"), [[10, 10.5, np.nan], [11, 11.5, 12]])
    assert fits.getheader("out.fits")["OBJECT"] == "M31"
    assert command("convert in.fits:flags --format txt").stdout == b"7 65535\n"


@pytest.mark.parametrize("cards", [{}, {"CROTA2": 30}, {"CD1_1": 1e-3, "CD1_2": 2e-4, "CD2_2": 1e-3}, {"PC1_2": 0.1}])
@pytest.mark.parametrize(
    "chain",
    [
        "extract 3 2 20 16 | pool --window 2x2 --stride 2",
        "rotate 90 | pad 1 0 2 0 | flip",
        "resize 15x40 --method linear",
    ],
)
def test_a_star_keeps_its_place_on_the_sky(command, cards, chain):
    header = fits.Header(
        {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRPIX1": 4, "CRPIX2": 7, "CRVAL1": 10, "CRVAL2": 40}
    )
    header.update(cards | ({} if "CD1_1" in cards else {"CDELT1": -1e-3, "CDELT2": 2e-3}))
    rows, columns = np.mgrid[:20, :30]
    fits.writeto("in.fits", np.stack([columns, rows]).astype("float32"), header)
    command(f"run '{chain}' in.fits -o out.fits --strict")
    before, after = (wcs.WCS(fits.getheader(path), naxis=2, fix=False) for path in ("in.fits", "out.fits"))
    np.testing.assert_allclose(
        after.wcs_pix2world(5, 6, 0), before.wcs_pix2world(*fits.getdata("out.fits")[:, 6, 5], 0), atol=1e-7
    )


def test_an_mrc_keeps_its_header_and_its_voxels_grow(command):
    with mrcfile.new("in.mrc", oracle.pixels((4, 8, 12), "float32")) as file:
        file.voxel_size, file.header.origin = (1.5, 1.5, 3), (10, 20, 30)
        file.add_label("a ribosome")
    command("run 'crop 2 0 0 0 | pool --window 2x2 --stride 2 | select --frame 1::2' in.mrc -o out.mrc --strict")
    with mrcfile.open("out.mrc") as file:
        assert (file.voxel_size.item(), file.header.origin.item()) == ((3, 3, 6), (13.75, 20.75, 33))
        assert "a ribosome" in file.get_labels()


@pytest.mark.parametrize("ext", ["h5", "zarr", "npz"])
def test_several_arrays_are_listed_and_never_lost(command, ext):
    first, second = oracle.pixels((5, 6), "uint8"), oracle.pixels((7, 8), "uint8")
    np.save("plain.npy", first)
    for name, values in (("a", first), ("b", second)) if ext != "npz" else ():
        save_hdf5("in.h5", values, name=name) if ext == "h5" else zarr.create_array("in.zarr", name=name, data=values)
    np.savez("in.npz", a=first, b=second)
    assert "several images; name one" in command(f"convert in.{ext} -o out.npy", 2).message
    assert "choose from" in command(f"convert in.{ext}:c -o out.npy", 2).message
    assert "would be lost" in command(f"convert plain.npy -o in.{ext}:a", 1).message
    assert command(f"convert in.{ext}:b --format raw").stdout == second.tobytes()
    for _ in range(2):
        command(f"sub --with in.{ext}:a plain.npy -o new.{ext}:deep --out-dtype same")
    assert command(f"convert new.{ext}:deep --format raw").stdout == bytes(30)


def test_named_axes_and_attributes_carry_over(command):
    values = oracle.pixels((2, 3, 4, 6, 7), "uint16")
    zarr.create_array(
        "in.zarr", data=values, dimension_names=list("tczyx"), attributes={"lens": {"na": 1.4}, "gain": 2}
    )
    command("project --op max in.zarr -o out.h5:/top --strict")
    command("convert out.h5 -o out.zarr --strict")
    result = zarr.open("out.zarr")["top"]
    np.testing.assert_array_equal(result, values.max(2, keepdims=True))
    assert result.metadata.dimension_names == tuple("tczyx") and result.attrs["gain"] == 2


def test_a_zarr_appears_whole_or_not_at_all(command):
    zarr.create_array("in.zarr", data=oracle.pixels((30, 40), "uint8"), chunks=(10, 40))
    assert "wrote" in command("abs in.zarr -o out.zarr --resume").message
    assert "1 up to date" in command("abs in.zarr -o out.zarr --resume").message
    Path("in.zarr/c/2/0").write_bytes(b"damaged")
    assert "damaged" in command("abs in.zarr -o out.zarr --resume", 1).message
    np.testing.assert_array_equal(zarr.open("out.zarr"), oracle.pixels((30, 40), "uint8"))
    assert sorted(name for name in os.listdir() if "record" not in name) == ["in.zarr", "out.zarr"]


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_links_are_followed_only_inside_the_folder(command, kind):
    values = oracle.pixels((5, 6), "uint8")
    os.mkdir("run")
    for folder in (".", "run"):
        save_hdf5(f"{folder}/other.h5", values if folder == "run" else values * 0)
        (values if folder == "run" else values * 0).tofile(f"{folder}/other.bin")
    for name, target in (("inside", "other"), ("outside", "../other"), ("missing", "none")):
        with h5py.File(f"run/{name}.h5", "w") as file:
            if kind == "link":
                file["data"] = h5py.ExternalLink(f"{target}.h5", "/scan/data")
            elif kind == "storage":
                file.create_dataset("data", (5, 6), "uint8", external=[(f"{target}.bin", 0, 30)])
            else:
                layout = h5py.VirtualLayout((5, 6), "uint8")
                layout[:] = h5py.VirtualSource(f"{target}.h5", "/scan/data", (5, 6))
                file.create_virtual_dataset("data", layout)
    assert command("convert run/inside.h5 --format raw").stdout == values.tobytes()
    assert "outside its own folder" in command("convert run/outside.h5 --format raw", 1).message
    assert "not there" in command("convert run/missing.h5 --format raw", 1).message


def test_what_is_no_image_or_is_absurd_or_lacks_its_library(command, monkeypatch):
    with h5py.File("in.h5", "w") as file:
        file["title"] = "a scan"
        file.create_dataset("huge", (10**6, 10**6), "uint8", chunks=(100, 100))
    assert "is no image" in command("info in.h5:/title", 1).message
    assert "--max-pixels" in command("info in.h5:/huge", 1).message
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "imgpipe[science]" in command("info in.h5", 1).message
