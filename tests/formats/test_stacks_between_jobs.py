"""A stack's axes are not mixed up by the way in which it was saved or named."""

import numpy as np
import pytest
import tifffile

PLANES = np.random.default_rng(0).integers(0, 999, (5, 2, 6, 7), "uint16")


def save_unequal_positions():
    with tifffile.TiffWriter("in.ome.tif", ome=True) as tiff:
        for stack in (PLANES[:3], PLANES[3:]):
            tiff.write(stack, photometric="minisblack", metadata={"axes": "ZCYX"})


@pytest.mark.parametrize("axes", ["ZYX", "TYX", "CYX"])
@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_a_tiff_keeps_the_name_of_its_only_axis(command, axes, dtype):
    stack = PLANES[:, 0].astype(dtype)
    tifffile.imwrite("in.tif", stack, photometric="minisblack", metadata={"axes": axes})
    command("flip in.tif -o out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.series[0].axes == axes
        np.testing.assert_array_equal(tiff.asarray(), stack[..., ::-1])


def test_objects_stay_linked_through_z_in_a_second_job(command, device):
    volume = np.zeros((5, 6, 7), "uint8")
    volume[0, 0, 0] = volume[:, 4, 4] = 200
    np.save("in.npy", volume)
    command("threshold --level 100 in.npy --layout zyx -o mask.tif")
    command("label mask.tif -o labels.tif")
    assert tifffile.imread("labels.tif")[:, 4, 4].tolist() == [2] * 5


@pytest.mark.parametrize("chain", ["project", "blur --sigma-z 1", "run 'flip | median --window 3x3x3'"])
def test_work_across_unequal_images_is_refused(command, chain):
    save_unequal_positions()
    assert "several unequal images" in command(f"{chain} in.ome.tif -o out.npy", status=2).message


def test_frames_of_unequal_images_can_be_filtered_and_chosen(command, device):
    save_unequal_positions()
    command("flip in.ome.tif -o flipped.npy")
    np.testing.assert_array_equal(np.load("flipped.npy").reshape(PLANES.shape), PLANES[..., ::-1])
    command("run 'select --frame 1:6:2 | project --op max' in.ome.tif -o top.npy")
    np.testing.assert_array_equal(np.load("top.npy").squeeze(), PLANES[:3, 1].max(0))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("axes", ["ZYXCT", "TYXZC", "CYZXT", "YTZCX", "TZCXY"])
def test_a_tiff_may_store_its_axes_in_any_order(command, axes, compression):
    sizes = {"T": 2, "Z": 5, "C": 3, "Y": 6, "X": 7}
    stored = np.random.default_rng(0).integers(0, 999, [sizes[axis] for axis in axes], "uint16")
    tifffile.imwrite("in.tif", stored, photometric="minisblack", metadata={"axes": axes}, compression=compression)
    command("project --op max in.tif -o out.tif --strict")
    wanted = "TC" + "".join(axis for axis in axes if axis in "YX")
    expected = np.einsum(f"{axes}->Z{wanted}", stored).max(0)
    with tifffile.TiffFile("out.tif") as tiff:
        np.testing.assert_array_equal(np.einsum(f"{tiff.series[0].axes}->TCYX", tiff.asarray()), expected)


@pytest.mark.parametrize("version", [2, 3])
def test_a_scale_of_an_ome_zarr_may_be_named_by_its_folder(command, version):
    zarr = pytest.importorskip("zarr")
    field = zarr.open_group("plate.zarr", mode="w", zarr_format=version).create_group("A").create_group("1")
    field.create_array("0", data=PLANES)
    axes = [{"name": "c", "type": "channel"}, *({"name": name, "type": "space"} for name in "zyx")]
    image = {"multiscales": [{"axes": axes, "datasets": [{"path": "0"}]}]}
    field.attrs.update(image if version == 2 else {"ome": image})
    command("project --op max plate.zarr/A/1/0/ -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), PLANES.max(1))


@pytest.mark.parametrize(("name", "library"), [("bands.h5", "h5py"), ("bands.zarr", "zarr")])
@pytest.mark.parametrize("layout", ["chw", "hwc"])
def test_many_channels_are_read_back_as_channels(command, name, library, layout):
    pytest.importorskip(library)
    np.save("in.npy", bands := PLANES[:, 0])
    command(f"convert in.npy --layout {layout} -o {name}")
    command(f"select --channel 4 {name} -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), bands.take(4, layout.index("c")))
