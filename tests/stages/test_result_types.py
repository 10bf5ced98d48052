"""The stages decide a result's type, and its format may narrow it."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import imgpipe
from tests import oracle

PHOTO = oracle.pixels((24, 30, 3), "uint8") | 1


@pytest.mark.parametrize(
    ("chain", "dtype", "expected"),
    [
        ("sobel", "uint8", "int16"),
        ("sobel", "uint16", "int32"),
        ("sobel --magnitude", "uint8", "float32"),
        ("sobel --magnitude --norm l1", "uint8", "uint16"),
        ("laplacian | blur", "uint8", "float32"),
        ("laplacian | median", "uint8", "int16"),
        ("laplacian", "float16", "float16"),
        ("laplacian | clamp", "uint16", "uint16"),
        ("laplacian | clamp", "int16", "uint8"),
        ("laplacian | normalize", "uint16", "uint8"),
        ("laplacian | depth", "uint16", "uint8"),
        ("laplacian | threshold --level 3", "uint8", "uint8"),
        ("add --with 10", "uint8", "uint16"),
        ("add --with 10", "int8", "int16"),
        ("add --with 10", "uint32", "uint64"),
        ("add --with 0", "uint8", "uint8"),
        ("add --with 0.5", "uint16", "float32"),
        ("div --with 3", "int32", "float64"),
        ("abs", "int8", "uint8"),
        ("expr 'v // 2'", "uint16", "uint16"),
        ("expr 'v ** 5'", "uint16", "float64"),
        ("expr 'blur(v)'", "uint8", "float32"),
        ("expr 'normalize(v * 3)'", "uint16", "uint8"),
        ("conv --kernel 1,2,1 --divisor 4", "uint8", "uint8"),
        ("conv --kernel=-1,3,-1", "uint8", "uint8"),
        ("conv --kernel 1,2,1", "uint8", "uint16"),
        ("deconvolve --sigma 1 --iterations 1", "uint16", "float32"),
        ("sum | div --with 7", "uint8", "float64"),
        ("sharpen | resize 50% | gamma --power 2", "uint8", "uint8"),
        ("blur | min --with 200", "uint8", "uint8"),
        ("max --with 300", "uint8", "uint16"),
        ("min --with (laplacian)", "uint8", "int16"),
        ("lut --table 0,1000", "uint8", "uint16"),
        ("threshold --level 9 --high 1000", "uint8", "uint16"),
    ],
)
def test_the_type_of_an_array(device, chain, dtype, expected):
    image = oracle.pixels((12, 14), "uint8").astype(dtype)
    found = imgpipe.Pipeline(chain)(image)
    assert found.dtype == expected
    assert imgpipe.Pipeline(chain)(image, out_dtype="same").dtype == dtype
    if found.dtype != dtype and "depth" not in chain:
        exact = imgpipe.Pipeline(chain)(image, out_dtype="float64")
        np.testing.assert_allclose(found, exact, rtol=1e-4, atol=0.501 if found.dtype.kind != "f" else 1e-3)


def test_the_mean_of_dim_frames_keeps_its_light(device):
    frames = np.random.default_rng(0).poisson(0.3, (100, 8, 9)).astype("uint16")
    np.testing.assert_allclose(imgpipe.project(frames, layout="nhw")[0], frames.mean(0), rtol=1e-6)


@pytest.mark.parametrize("ext", ["npy", "npz", "tif", "ome.tif", "fits", "mrc", "h5", "zarr", "csv"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.sweep(9)
def test_an_array_file_keeps_the_sign(device, command, ext, dtype):
    pytest.importorskip({"fits": "astropy", "mrc": "mrcfile", "h5": "h5py", "zarr": "zarr"}.get(ext, "numpy"))
    np.save("in.npy", image := oracle.pixels((12, 14), dtype))
    command(f"laplacian in.npy -o out.{ext}")
    command(f"convert out.{ext} -o back.npy")
    np.testing.assert_array_equal(np.load("back.npy").squeeze(), ndimage.laplace(image.astype(int), mode="nearest"))


@pytest.mark.parametrize("ext", ["png", "tif", "ppm", "bin"])
def test_a_picture_keeps_the_inputs_type(device, command, ext):
    Image.fromarray(PHOTO).save("in.png")
    command(f"sub --with 100 in.png -o out.{ext} --strict {'--sidecar' * (ext == 'bin')}")
    assert command(f"convert out.{ext} --format raw").stdout == (PHOTO.clip(100) - 100).tobytes()


@pytest.mark.parametrize(
    "formula", ["(r - g) / (r + g)", "atan2(r - 128, g - 128)", "log(r)", "log2(r + 1)", "v / 255"]
)
def test_a_result_that_would_collapse_is_refused_or_widened(device, command, formula):
    Image.fromarray(PHOTO).save("in.png")
    for ext in ("png", "bin"):
        assert "few levels" in command(f"expr '{formula}' in.png -o out.{ext}", 2).message
    command(f"expr '{formula}' in.png -o out.tif --strict")
    r, g, _ = np.moveaxis(v := PHOTO.astype(float), 2, 0)
    expected = eval(formula, {"atan2": np.arctan2, "log": np.log, "log2": np.log2, "r": r, "g": g, "v": v})
    np.testing.assert_allclose(tifffile.imread("out.tif"), expected, rtol=1e-5, atol=1e-6)


def test_a_quotient_by_a_flat_field_collapses_but_one_by_gains_does_not(command):
    Image.fromarray(PHOTO[..., 0] * np.uint16(16)).save("in.png")
    np.save("flat.npy", np.full((24, 30), 2000, "uint16"))
    np.save("gains.npy", np.full((24, 30), 0.9, "float32"))
    assert "few levels" in command("run 'sub --with 10 | div --with flat.npy | blur' in.png -o o/", 2).message
    for chain in ("div --with gains.npy", "div --with 16", "expr 'sqrt(v)'", "expr '40 * log(v + 1)'"):
        command(f'run "{chain}" in.png -o out.png --strict')


def test_a_widened_tiff_stays_as_opaque(device, command):
    tifffile.imwrite("in.tif", np.full((4, 5, 4), 65535, "uint16"), photometric="rgb", extrasamples=["unassalpha"])
    command("div --with 3 in.tif -o out.tif")
    np.testing.assert_allclose(tifffile.imread("out.tif")[0, 0], [21845, 21845, 21845, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("values", "to", "fits"),
    [
        (np.array([0, 255], "uint16"), "uint8", True),
        (np.array([0, 256], "uint16"), "uint8", False),
        (np.array([-1, 9], "int16"), "uint16", False),
        (np.array([0, 1024], "uint16"), "uint10", False),
        (np.array([-0.4, 255.4], "float32"), "uint8", True),
        (np.array([0, 255.6], "float32"), "uint8", False),
        (np.array([0, np.inf], "float32"), "int32", False),
        (np.array([0, np.inf], "float64"), "float16", True),
        (np.array([0, 1e5], "float64"), "float16", False),
        (np.array([0, 2**63], "uint64"), "int64", False),
    ],
)
def test_convert_never_saturates(device, command, tmp_path, values, to, fits):
    np.save("in.npy", values)
    message = command(f"convert in.npy --out-dtype {to} -o out.npy", 0 if fits else 1).message
    if fits:
        np.testing.assert_array_equal(np.load("out.npy"), np.rint(values))
    else:
        assert "depth" in message and "clamp" in message and not (tmp_path / "out.npy").exists()


def test_a_sum_past_64_bits_is_refused(device):
    assert imgpipe.sum(np.full(3, 2**61 + 1)).item() == 3 * 2**61 + 3
    with pytest.raises(imgpipe.ImgpipeError, match="float64"):
        imgpipe.sum(np.full(4, 2**62))


def test_clamp_keeps_a_narrow_type(device, command):
    np.array([0, 400, 1023, 1023], "<u2").tofile("in.bin")
    found = command("run 'conv1d --kernel 1,1 --divisor 1 | clamp' in.bin --size 4 --dtype uint10")
    assert np.frombuffer(found.stdout, "<u2").tolist() == [0, 400, 1023, 1023]


@pytest.mark.parametrize("chain", ["normalize", "normalize --clip 2", "threshold --level otsu"])
@pytest.mark.parametrize(("count", "layout"), [(2, "chw"), (3, "cyx"), (4, "chw")])
def test_each_channel_but_rgb_has_its_own_range(device, chain, count, layout):
    bands = np.stack([oracle.pixels((20, 30), "uint8", seed) // (seed * 3 + 1) for seed in range(count)])
    run = imgpipe.Pipeline(chain)
    np.testing.assert_array_equal(run(bands, layout=layout), [run(band) for band in bands])


def test_rgb_shares_one_range(device):
    dim = PHOTO // np.array([2, 4, 8], "uint8")
    np.testing.assert_array_equal(imgpipe.normalize(dim), imgpipe.normalize(dim.reshape(24, -1)).reshape(dim.shape))
