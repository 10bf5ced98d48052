"""What stages do with no options to volumes, to the edges of bins, and at borders."""

import itertools

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import imgpipe
from tests import oracle


def ball(shape=(13, 20, 22), centre=(6, 9, 10), radius=5):
    return (
        sum((at - middle) ** 2 for at, middle in zip(np.indices(shape), centre, strict=True)) <= radius**2
    ) * np.uint8(9)


def save_stack(name, values, axes="ZYX"):
    """Its voxels are 0.5 um across, 0.25 um down and 1.5 um deep."""
    tifffile.imwrite(
        name, values, imagej=True, resolution=(2, 4), metadata={"axes": axes, "spacing": 1.5, "unit": "um"}
    )


def test_label_links_through_z_alone(device):
    series = np.stack([ball(), ball(centre=(6, 4, 4), radius=3) + ball(centre=(6, 14, 15), radius=3)])
    expected = [ndimage.label(volume, np.ones((3, 3, 3)))[0] for volume in series]
    np.testing.assert_array_equal(imgpipe.label(series, layout="tzyx", device=device), expected)
    specks = oracle.pixels((4, 9, 9), "uint8") > 200
    slices = [ndimage.label(each, np.ones((3, 3)))[0] for each in specks]
    for options in ({"layout": "zyx", "connectivity": 8}, {"layout": "tyx"}, {"layout": "nhw"}):
        np.testing.assert_array_equal(imgpipe.label(specks, device=device, **options), slices)


def test_one_sphere_is_one_row(command):
    save_stack("in.tif", ball() * 20 + oracle.pixels(ball().shape, "uint8") // 8)
    command("stats --by '(threshold --level otsu | label)' in.tif -o rows.csv")
    rows = np.genfromtxt("rows.csv", delimiter=",", names=True, ndmin=1)
    assert [(row["count"], row["z"], row["depth"]) for row in rows] == [(np.count_nonzero(ball()), 6, 11)]


@pytest.mark.parametrize(
    ("before", "sampling"),
    [
        ("crop 0 0 0 0", (3, 0.5, 1)),
        ("resize 50% --method nearest", (1.5, 0.5, 1)),
        ("select --frame ::2", (6, 0.5, 1)),
        ("pool --window 2x2x2 --stride 2", (3, 0.5, 1)),
        ("rotate 90", (6, 2, 1)),
        ("transpose --axes xz", (1 / 3, 1 / 6, 1)),
        ("resize 22x20x26 --method nearest | transpose --axes yz", (0.5, 1.5, 1)),
    ],
)
def test_distance_follows_the_voxels(command, before, sampling):
    save_stack("in.tif", ball())
    command(f"run '{before} | threshold --level 4' in.tif -o mask.npy")
    command(f"run '{before} | threshold --level 4 | distance' in.tif -o out.npy")
    expected = ndimage.distance_transform_edt(np.load("mask.npy"), sampling)
    np.testing.assert_allclose(np.load("out.npy"), expected, rtol=1e-6)


def test_distance_of_slices_and_of_unknown_voxels(device):
    volume = ball()
    found = imgpipe.distance(volume, layout="zyx", device=device)
    np.testing.assert_allclose(found, ndimage.distance_transform_edt(volume), rtol=1e-6)
    found = imgpipe.distance(volume, spacing=(1, 1), layout="zyx", device=device)
    np.testing.assert_allclose(found, [ndimage.distance_transform_edt(each) for each in volume], rtol=1e-6)
    with pytest.raises(ValueError, match="--spacing"):
        imgpipe.Pipeline("select --frame 0,1,5 | distance")(volume, layout="zyx", device=device)


@pytest.mark.parametrize("order", ["tzcyx", "ztyxc", "cztyx"])
def test_align_gives_each_volume_one_shift(command, order):
    scene = ndimage.gaussian_filter(oracle.pixels((3, 2, 64, 64), "uint8").astype("float32"), (0, 0, 1, 1), mode="wrap")
    moves = [(0, 0), (3, -2), (-4, 5)]
    series = np.stack([np.roll(scene, move, (2, 3)) for move in moves])
    np.save("in.npy", np.einsum(f"tzcyx->{order}", series))
    command(f"align --border wrap --shifts shifts.csv in.npy --layout {order} -o out.npy")
    np.testing.assert_allclose(np.einsum(f"{order}->tzcyx", np.load("out.npy")), [scene] * 3, atol=1)
    rows = np.genfromtxt("shifts.csv", delimiter=",", names=True)
    assert rows["t"].tolist() == [0, 1, 2]
    np.testing.assert_allclose(np.c_[rows["dy"], rows["dx"]], np.negative(moves), atol=0.05)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
@pytest.mark.parametrize("op", ["sum", "mean"])
@pytest.mark.parametrize(("window", "stride"), [((2, 2, 2), 2), ((3, 4, 3), 4), ((7, 7, 1), 7)])
def test_a_bin_at_the_edge_holds_what_is_there(device, dtype, op, window, stride):
    series = oracle.pixels((2, 5, 9, 13), "uint8").astype(dtype)
    steps = (stride if window[2] > 1 else 1, stride, stride)
    starts = [range(0, length, step) for length, step in zip(series.shape[1:], steps, strict=True)]
    bins = [
        getattr(series[:, z : z + window[2], y : y + window[1], x : x + window[0]].astype(float), op)((1, 2, 3))
        for z, y, x in itertools.product(*starts)
    ]
    found = imgpipe.pool(series, window=window, stride=stride, op=op, layout="tzyx", device=device, out_dtype="float64")
    np.testing.assert_allclose(found, np.transpose(bins).reshape(2, *map(len, starts)), rtol=1e-12)


def test_bins_are_exact_and_a_border_is_as_asked(device):
    large = np.full((5, 5), (1 << 62) + 1)
    assert (imgpipe.pool(large, window=3, stride=3, device=device) == large[:2, :2]).all()
    tens = np.full((5, 5), 10, "uint8")
    assert imgpipe.pool(tens, window=2, stride=2, op="sum", device=device).sum() == 250
    assert imgpipe.pool(tens, window=2, stride=2, op="sum", border="replicate", device=device).sum() == 360
    # Rows overlap here, so they have a border, and columns do not.
    assert imgpipe.pool(tens, window=(2, 3), stride=(2, 1), op="sum", device=device).tolist() == [[60, 60, 30]] * 5


def test_a_bin_at_the_edge_skips_missing_pixels(device):
    values = np.ma.masked_equal(np.array([[1, 3, 5, 7, 9], [1, 3, 5, 0, 0]], "float32"), 0)
    np.testing.assert_allclose(imgpipe.pool(values, window=3, stride=3, device=device), [[3, 8]])


def test_one_number_is_a_square_window(device):
    values = oracle.pixels((9, 11), "uint8").astype(float)
    found = imgpipe.pool(values, window=5, device=device)
    np.testing.assert_allclose(found, ndimage.uniform_filter(values, 5, mode="nearest"))
    found = imgpipe.pool(values[:1], window=5, op="sum", device=device)
    np.testing.assert_allclose(found, ndimage.correlate1d(values[:1], np.ones(5), mode="nearest"))


def test_a_deep_kernel_on_a_volume_needs_its_layout(device):
    volume, taps = oracle.pixels((5, 8, 9), "uint8").astype(float), np.arange(27).reshape(3, 3, 3) - 13
    with pytest.raises(ValueError, match="--kernel-layout bank"):
        imgpipe.conv(volume, taps, layout="zyx", device=device)
    with pytest.raises(ValueError, match="--kernel-layout zyx"):
        imgpipe.conv(volume, np.ones((3, 3, 3)), layout="nhw", device=device)
    expected = [[ndimage.correlate(plane, each, mode="constant") for plane in volume] for each in taps]
    np.testing.assert_allclose(imgpipe.conv(volume, taps, kernel_layout="bank", layout="zyx", device=device), expected)
    np.testing.assert_allclose(imgpipe.conv(volume[0], taps, device=device), np.array(expected)[:, 0])


@pytest.mark.parametrize(
    "chain",
    ["project", "align", "blur --sigma-z 1", "label --connectivity 6", "transpose --axes xz", "resize 9x9x4"],
)
def test_work_across_one_frame_is_refused(chain):
    with pytest.raises(ValueError, match=r"only one frame.*--stack"):
        imgpipe.Pipeline(chain)(np.ones((20, 20), "uint8"))


def test_a_white_picture_gets_no_frame(device):
    white = np.full((6, 7), 255, "uint8")
    assert not imgpipe.sobel(white, magnitude=True, device=device).any()
    assert (imgpipe.conv(white, np.ones((3, 3)), normalize=True, device=device) == 255).all()
    assert (imgpipe.conv1d(white, [1, 2, 1], normalize=True, device=device) == 255).all()
    assert imgpipe.sobel(white, axis="x", device=device)[2, -1] == 1020
    assert imgpipe.conv(white, np.ones((3, 3)), divisor=9, device=device)[2, 0] == 170


def test_a_value_implies_a_constant_border(device):
    values = oracle.pixels((6, 7), "uint8").astype(float)
    padded = imgpipe.pad(values, (1, 1, 1, 1), value=255, device=device)
    np.testing.assert_array_equal(padded, np.pad(values, 1, constant_values=255))
    padded = imgpipe.pad(values, (1, 1, 1, 1), border="wrap", device=device)
    np.testing.assert_array_equal(padded, np.pad(values, 1, "wrap"))
    found = imgpipe.median(values, window=3, value=255, device=device)
    np.testing.assert_array_equal(found, ndimage.median_filter(values, 3, mode="constant", cval=255))
    with pytest.warns(UserWarning, match="--value has no effect"):
        padded = imgpipe.pad(values, (1, 1, 1, 1), mode="wrap", value=255, device=device)
    np.testing.assert_array_equal(padded, np.pad(values, 1, "wrap"))


@pytest.mark.parametrize("scale", [0.25, 0.3])
@pytest.mark.parametrize("has_holes", [False, True])
def test_a_warp_that_shrinks_does_not_alias(device, scale, has_holes):
    stripes = np.tile(np.array([0, 200], "uint8"), (80, 40))
    if has_holes:
        stripes = np.ma.masked_array(stripes, np.indices(stripes.shape)[0] == 41)
    found = imgpipe.warp(stripes, [[scale, 0, 0], [0, scale, 0]], out_size=(20, 20), device=device)
    assert np.abs(found[2:-2, 2:-2].astype(int) - 100).max() <= 1


def test_an_operand_s_hidden_colours_are_never_used(command):
    picture = np.full((4, 4, 4), (10, 20, 30, 255), "uint8")
    Image.fromarray(picture).save("opaque.png")
    Image.fromarray(picture[..., :3]).save("plain.png")
    picture[0, 0, 3] = 0
    Image.fromarray(picture).save("holed.png")
    command("add --with opaque.png plain.png -o out.npy --strict")
    assert (np.load("out.npy") == (20, 40, 60)).all()
    command("add --with holed.png opaque.png -o out.png --strict")
    assert np.array(Image.open("out.png"))[0, :2, 0].tolist() == [10, 20]
    assert "--alpha drop" in command("add --with holed.png plain.png -o other.png", status=2).message


@pytest.mark.parametrize("layout", ["chw", "nhw"])
def test_an_operand_that_may_be_channels_or_frames_needs_a_layout(command, layout):
    np.save("in.npy", np.ones((6, 7), "uint8"))
    np.save("three.npy", np.ones((3, 6, 7), "uint8"))
    assert f"--layout {layout}" in command("add --with three.npy in.npy -o out.npy", 2).message
    command(f"add --with three.npy in.npy -o out.npy --layout {layout}")
    assert np.load("out.npy").size == 3 * 6 * 7


def test_binning_in_depth_leaves_the_size_of_rows(command):
    save_stack("in.tif", ball())
    command("pool --window 1x1x2 --stride 1,1,2 in.tif -o out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert (file.pages[0].resolution, file.imagej_metadata["spacing"]) == ((2, 4), 3)
