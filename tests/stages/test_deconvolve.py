"""Deconvolution, against its definition in float64."""

import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage, signal

import imgpipe
from imgpipe.backends.choice import Choice
from imgpipe.messages import progress
from imgpipe.stages.methods.lucy import iterations
from tests import oracle


def assert_near(found, expected, share=1e-4):
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.nanmax(expected))


def lopsided(shape, seed=1):
    """A smooth hill off the centre, made rough so that it has no factors."""
    places = np.indices(shape).T / shape - 0.4
    return np.exp(-12 * np.square(places).sum(-1)).T * np.random.default_rng(seed).uniform(0.3, 1, shape)


def gaussian(*sigmas):
    lines = [np.exp(-0.5 * (np.arange(-int(3 * s + 0.5), int(3 * s + 0.5) + 1) / s) ** 2) for s in sigmas]
    return np.prod(np.meshgrid(*lines, indexing="ij"), 0)


def scene(shape, psf, seed=0):
    """Beads and blobs that go on beyond the frame: as they are, and blurred with photon noise."""
    random, larger = np.random.default_rng(seed), np.add(shape, psf.shape) - 1
    blobs = ndimage.gaussian_filter(random.normal(size=larger), 2.5) > 0
    truth = 30 + 900 * blobs + 6000 * ndimage.gaussian_filter((random.random(larger) < 0.004) * 1.0, 0.8)
    seen = random.poisson(signal.fftconvolve(truth, psf / psf.sum(), "valid")).astype(np.uint16)
    return truth[tuple(slice((k - 1) // 2, (k - 1) // 2 + n) for k, n in zip(psf.shape, shape, strict=True))], seen


def deconvolved(image, psf=None, **options):
    return imgpipe.deconvolve(image, psf, **{"layout": "zyx"[-image.ndim :], "out_dtype": "float32"} | options)


PSFS = {
    "2-D": lopsided((7, 9)),
    "even": lopsided((4, 6)),
    "one row": lopsided((1, 8)),
    "wide": lopsided((3, 103)),
    "larger than the image": lopsided((41, 53)) ** 8,
    "3-D": lopsided((5, 7, 4)),
    "deep": lopsided((38, 3, 2)),
    "3-D with a factor in depth": lopsided((4, 1, 1)) * lopsided((1, 5, 6)),
    "3-D with three factors": lopsided((3, 1, 1)) * lopsided((1, 4, 1)) * lopsided((1, 1, 7)),
    "only depth": lopsided((6, 1, 1)),
    "with negative noise": lopsided((7, 7)) - 0.01,
}


@pytest.mark.parametrize("method", ["lucy", "fast"])
@pytest.mark.parametrize("name", PSFS)
@pytest.mark.sweep(11)
def test_it_is_its_definition(device, name, method):
    psf = PSFS[name]
    _, image = scene((19, 33, 45)[-psf.ndim :], psf)
    assert_near(deconvolved(image, psf, method=method), oracle.deconvolved(image, psf, method=method))


@pytest.mark.parametrize("name", ["2-D", "3-D"])
@pytest.mark.parametrize(
    ("dtype", "scale"), [("uint8", 0.1), ("int32", 1e5), ("float16", 1), ("float32", 1e-30), ("float64", 1e300)]
)
def test_any_type_and_a_background(device, name, dtype, scale):
    psf = PSFS[name]
    image = (scene((6, 20, 31)[-psf.ndim :], psf)[1] * scale).astype(dtype)
    wide = "float64" if dtype == "float64" else "float32"
    found = deconvolved(image, psf, iterations=5, background=200 * scale, out_dtype=wide)
    assert_near(found / scale, oracle.deconvolved(image.astype(float) / scale, psf, 5, background=200))


def test_later_stages_keep_integers_in_float32(device):
    image = oracle.pixels((30, 40), "uint16")
    assert imgpipe.Pipeline("deconvolve --sigma 1 | resize 50%")(image).dtype == "float32"


def test_a_gaussian_is_that_of_blur(at_any_size):
    _, volume = scene((12, 30, 41), gaussian(1.5, 1.2, 1.2))
    options = {"layout": "zyx", "out_dtype": "float32"}
    found = at_any_size("deconvolve --sigma 1.2 --sigma-z 1.5 --iterations 7", volume, **options)
    assert_near(found, oracle.deconvolved(volume, gaussian(1.5, 1.2, 1.2), 7))
    found = at_any_size("deconvolve --sigma 1.2 --iterations 7", volume, **options)
    assert_near(found, np.stack([oracle.deconvolved(plane, gaussian(1.2, 1.2), 7) for plane in volume]))


@pytest.mark.parametrize("psf", [gaussian(2, 2), gaussian(1.5, 1.5, 1.5) * lopsided((11, 11, 11)) ** 0.1], ids=np.ndim)
def test_the_error_falls_at_the_edges_too(device, psf):
    truth, image = scene((24, 100, 100)[-psf.ndim :], psf)
    found = deconvolved(image, psf)
    for part in (np.s_[...], np.s_[..., :3], np.s_[..., -3:, :], np.s_[:2]):
        assert np.abs(found - truth)[part].mean() < 0.9 * np.abs(image - truth)[part].mean()


@pytest.mark.parametrize("name", ["2-D", "3-D"])
def test_what_was_not_seen_stays(device, name):
    psf = PSFS[name]
    image = scene((8, 30, 40)[-psf.ndim :], psf)[1].astype(np.float32)
    image[..., 5:20, 8:22], image[..., 25, 30], image[..., 0, 0] = np.nan, np.inf, -np.inf
    expected = oracle.deconvolved(image, psf)
    np.testing.assert_allclose(deconvolved(image, psf), expected, atol=1e-4 * expected[np.isfinite(expected)].max())


@pytest.mark.parametrize("name", ["2-D", "wide", "3-D"])
def test_darkness_and_single_points(device, name):
    psf = PSFS[name]
    image = np.zeros((9, 40, 120)[-psf.ndim :], np.float32)
    assert not deconvolved(image, psf).any()
    image[(4, 20, 60)[-psf.ndim :]] = 1
    blurred = signal.fftconvolve(image, psf, "same").clip(0).astype(np.float32)
    for each in (image, blurred):
        assert_near(deconvolved(each, psf), oracle.deconvolved(each, psf), 1e-3)


def test_nodata_stays_nodata(device, command):
    image = scene((30, 40), PSFS["2-D"])[1]
    image[4:9, 5:12] = 9999
    tifffile.imwrite("in.tif", image, extratags=[(42113, "s", 0, "9999")])
    np.savetxt("psf.txt", PSFS["2-D"])
    assert not command("deconvolve --psf psf.txt in.tif -o out.tif").notes
    expected = oracle.deconvolved(np.where(image == 9999, np.nan, image), PSFS["2-D"])
    np.testing.assert_allclose(tifffile.imread("out.tif"), np.nan_to_num(expected, nan=9999), atol=0.6)


TWO_PSFS = np.stack([lopsided((3, 5, 4), seed) for seed in (1, 2)])


def series():
    """TCZYX, and its result with each channel's own PSF."""
    stack = np.array([[scene((5, 16, 20), psf, time)[1] for psf in TWO_PSFS] for time in range(3)])
    return stack, np.array(
        [[oracle.deconvolved(*pair, 4) for pair in zip(each, TWO_PSFS, strict=True)] for each in stack]
    )


@pytest.mark.parametrize("layout", ["tczyx", "tzcyx", "ctzyx", "zctyx", "tzyxc"])
@pytest.mark.sweep(3)
def test_each_channel_of_a_hyperstack_has_its_own_psf(device, shrink_strips, layout):
    stack, expected = (np.ascontiguousarray(np.einsum(f"tczyx->{layout}", each)) for each in series())
    psfs = np.einsum(f"czyx->{layout.replace('t', '')}", TWO_PSFS)
    assert_near(deconvolved(stack, psfs, layout=layout, iterations=4), expected)
    shrink_strips(3000)
    seen = []
    with progress.shown_by(lambda *report: seen.append(report)):
        assert_near(deconvolved(stack, psfs, layout=layout, iterations=4), expected)
    assert len(seen) == 3 * 2 * 4, "a volume was deconvolved twice"


def test_a_time_series_from_file_to_file(device, command, shrink_strips, monkeypatch):
    stack, expected = series()
    names = {"imagej": True, "resolution": (4, 4)}
    tifffile.imwrite("in.tif", stack.swapaxes(1, 2), metadata={"axes": "TZCYX", "unit": "um"}, **names)
    tifffile.imwrite("psf.tif", TWO_PSFS.swapaxes(0, 1).astype("f4"), metadata={"axes": "ZCYX"}, **names)
    shrink_strips(3000)
    made, make = [], iterations._Transforms._psf_spectra
    monkeypatch.setattr(iterations._Transforms, "_psf_spectra", lambda *given: made.append(1) or make(*given))
    assert not command("deconvolve --psf psf.tif --iterations 4 in.tif -o out.tif").notes
    with tifffile.TiffFile("out.tif") as file:
        assert file.series[0].axes == "TZCYX" and file.pages[0].resolution == (4, 4)
        np.testing.assert_allclose(file.asarray().swapaxes(1, 2), expected, atol=0.6)
    assert len(made) == 2


@pytest.mark.parametrize(
    "chain", ["project --along t", "normalize --per stack", "blur --sigma-z 1 --along t", "transpose | flip"]
)
@pytest.mark.sweep(2)
def test_later_stages_repeat_no_volume(device, shrink_strips, chain):
    stack = series()[0][:, 0]
    np.save("psf.npy", TWO_PSFS[0])
    expected = imgpipe.Pipeline(chain)(
        deconvolved(stack, TWO_PSFS[0], layout="tzyx"), layout="tzyx", out_dtype="float32"
    )
    shrink_strips(3000)
    seen = []
    with progress.shown_by(lambda *report: seen.append(report)):
        found = imgpipe.Pipeline(f"deconvolve --psf psf.npy | {chain}")(stack, layout="tzyx", out_dtype="float32")
    assert_near(found, expected)
    assert len(seen) == 3 * 20


def test_a_colour_picture_and_its_psf(device, command):
    psfs = np.stack([lopsided((5, 6), seed) * 255 for seed in range(3)], 2).astype(np.uint8)
    picture = np.stack([scene((20, 30), psfs[..., at])[1] // 12 for at in range(3)], 2).astype(np.uint8)
    Image.fromarray(psfs).save("psf.png")
    Image.fromarray(picture).save("in.png")
    command("deconvolve --psf psf.png in.png --out-dtype float32 -o out.npy")
    expected = np.stack([oracle.deconvolved(picture[..., at], psfs[..., at]) for at in range(3)], 2)
    assert_near(np.load("out.npy"), expected)
    assert_near(deconvolved(picture, psfs, layout="hwc"), expected)
    assert_near(
        deconvolved(picture.transpose(2, 0, 1), psfs.transpose(2, 0, 1), layout="chw"), expected.transpose(2, 0, 1)
    )


@pytest.mark.parametrize("name", ["psf.npy", "psf.tif", "psf.h5", "psf.mrc", "psf.fits"])
def test_a_psf_may_be_any_file(command, name):
    pytest.importorskip({"h5": "h5py", "mrc": "mrcfile", "fits": "astropy"}.get(name[4:], "numpy"))
    psf = lopsided((3, 5, 4)).astype(np.float32)
    volume = scene((6, 10, 12), psf)[1]
    np.save("given.npy", psf)
    tifffile.imwrite("in.tif", volume, photometric="minisblack")
    command(f"convert given.npy --layout nhw -o {name}")
    assert not command(f"deconvolve --psf {name} in.tif --out-dtype float32 -o out.npy").notes
    assert_near(np.load("out.npy")[..., 0], oracle.deconvolved(volume, psf))


def test_a_psf_whose_axes_are_in_doubt_is_refused(command):
    stack = series()[0][0].swapaxes(0, 1)
    tifffile.imwrite("in.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    np.save("psf.npy", lopsided((2, 5, 5)))
    assert "may be ZYX or CYX" in command("deconvolve --psf psf.npy in.tif -o out.tif", 2).message
    np.save("psf.npy", psf := lopsided((3, 5, 5)))
    assert not command("deconvolve --psf psf.npy in.tif -o out.tif").notes
    assert_near(tifffile.imread("out.tif")[:, 1], oracle.deconvolved(stack[:, 1], psf))


def test_a_3d_psf_on_a_flat_picture_is_refused(device, command):
    image = scene((1, 20, 30), PSFS["3-D"])[1]
    np.save("in.npy", image[0])
    np.save("psf.npy", PSFS["3-D"])
    assert "only one frame" in command("deconvolve --psf psf.npy in.npy -o out.npy", 2).message


SEAMS = {
    "gaussian": (gaussian(1.5, 1.5), (260, 250), "--iterations 50"),
    "fast": (gaussian(1.5, 1.5), (300, 310), "--iterations 25 --method fast"),
    "lopsided": (lopsided((8, 9)), (260, 250), "--iterations 20"),
    "volume": (lopsided((5, 5, 6)), (8, 170, 180), "--iterations 20"),
}


@pytest.mark.parametrize("name", SEAMS)
def test_blocks_leave_no_seam(device, command, shrink_strips, monkeypatch, name):
    psf, shape, options = SEAMS[name]
    np.save("in.npy", image := scene(shape, psf)[1])
    np.save("psf.npy", psf)
    job = f"deconvolve --psf psf.npy {options} in.npy {'--layout zyx' * (len(shape) == 3)} --out-dtype float32"
    assert not command(f"{job} -o whole.npy").notes
    shrink_strips(30_000)
    backend = type(Choice(device, "", forced=True).engine().backend)
    monkeypatch.setattr(backend, "room_for_arrays", lambda self, wanted: 24 * image.size)
    (note,) = command(f"{job} -o blocks.npy").notes
    assert "overlapping blocks of" in note
    assert_near(np.load("blocks.npy"), np.load("whole.npy"), 1e-3)


def test_too_little_memory_for_blocks_without_seams_is_refused(device, command, shrink_strips, monkeypatch):
    np.save("in.npy", scene((90, 100), gaussian(1.5, 1.5))[1])
    shrink_strips(30_000)
    backend = type(Choice(device, "", forced=True).engine().backend)
    monkeypatch.setattr(backend, "room_for_arrays", lambda self, wanted: 70_000)
    assert "has room for" in command("deconvolve --sigma 1.5 in.npy -o out.npy", 1).message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "needs to know the blur"),
        ({"sigma": 0}, "needs to know the blur"),
        ({"sigma": 1, "sigma_z": -1}, "0 or more"),
        ({"sigma": 1, "psf": [[1]]}, "only one"),
        ({"sigma": 1, "iterations": 0}, "1 or more"),
        ({"sigma": 1, "iterations": 100_001}, "limit"),
        ({"psf": np.zeros((0, 3))}, "has 0 values"),
        ({"psf": np.broadcast_to(1, (2**27 + 1, 1))}, "2\\^27"),
        ({"psf": np.zeros((3, 3))}, "no light"),
        ({"psf": "1,-2"}, "no light"),
        ({"psf": "0.1,0.2,-0.3"}, "no light"),
        ({"psf": [[1, np.nan]]}, "must be finite"),
        ({"psf": np.ones((2, 2), complex)}, "real numbers"),
        ({"psf": np.ones((2, 2, 5, 5))}, "suits the image's 1 channel"),
    ],
)
def test_what_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        imgpipe.deconvolve(np.ones((5, 6), np.uint8), **options)


def test_a_changed_psf_is_not_up_to_date(command):
    Path("in").mkdir()
    np.save("in/a.npy", scene((10, 12), PSFS["even"])[1])
    for psf, skipped in ((PSFS["even"], False), (PSFS["even"], True), (PSFS["2-D"], False)):
        np.save("psf.npy", psf)
        assert ("1 up to date" in command("deconvolve --psf psf.npy in -o out/ --resume").message) == skipped


@pytest.mark.gpu
def test_a_missing_cufft_names_the_extra(command, monkeypatch):
    import cupy

    def fail(name):
        raise (ImportError if name == "cufft" else AttributeError)(name)

    monkeypatch.delitem(vars(cupy.cuda), "cufft", raising=False)
    monkeypatch.setitem(sys.modules, "cupy.cuda.cufft", None)
    monkeypatch.setattr(cupy.cuda, "__getattr__", fail)
    np.save("in.npy", np.ones((3, 200, 7), np.uint8))
    np.save("psf.npy", PSFS["3-D"])
    assert "imgpipe[cuda13]" in command("deconvolve --psf psf.npy in.npy --layout zyx --device gpu -o a.npy", 1).message


@pytest.mark.gpu
@pytest.mark.parametrize("room", [None, 3_000_000])
def test_an_array_on_the_gpu(monkeypatch, recwarn, room):
    import cupy

    psf, shape, _ = SEAMS["volume"]
    volume = scene(shape, psf)[1]
    if room:
        monkeypatch.setattr("imgpipe.backends.cuda.device.Gpu.room_for_arrays", lambda self, wanted: room)
        monkeypatch.setattr("imgpipe.backends.cuda.device.Gpu.strip_bytes", 100_000)
    assert_near(deconvolved(cupy.asarray(volume), cupy.asarray(psf)).get(), oracle.deconvolved(volume, psf), 1e-3)
    assert any("blocks" in str(each.message) for each in recwarn) == bool(room)
