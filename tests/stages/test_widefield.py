"""`deconvolve` computes a widefield microscope's PSF from its optics."""

import os

import numpy as np
import pytest
import tifffile
from scipy import integrate, signal, special

import imgpipe
from imgpipe.stages.methods.lucy import widefield

OIL = "--na 1.4 --index 1.515 --wavelength 520"


def intensity(na, index, wavelength, r, z):
    """The integral as it is defined, by an adaptive rule."""
    k = 2 * np.pi / wavelength

    def wave(p):
        return special.j0(k * na * r * p) * np.exp(1j * k * z * np.sqrt(index**2 - (na * p) ** 2)) * p

    return np.abs(integrate.quad_vec(wave, 0, 1, epsabs=1e-9)[0]) ** 2


def pixel_mean(of_radius, x, y, voxel):
    within = (np.arange(40) + 0.5) / 40 - 0.5
    return of_radius(np.hypot((x + within) * voxel[0], (y + within[:, None]) * voxel[1])).mean()


def psf_of(na, index, wavelength, voxel, slices):
    return widefield.widefield(widefield.Lens(na, index, (wavelength,)), voxel, slices)[0].taps.astype(float)


def save_stack(path, values, axes="ZYX", pixel=0.1, depth=0.25):
    known = {"axes": axes, "unit": "um"} | ({"spacing": depth} if depth else {})
    tifffile.imwrite(path, values, imagej=True, resolution=(1 / pixel, 1 / pixel), metadata=known)


def noise(*shape):
    return np.random.default_rng(0).integers(100, 999, shape, np.uint16)


@pytest.mark.parametrize(
    ("optics", "voxel"),
    [
        ((1.4, 1.515, 0.52), (0.065, 0.065, 0.2)),
        ((0.45, 1, 0.46), (0.65, 0.9, 2)),
        ((1.33, 1.33, 0.68), (0.16, 0.16, 0.1)),
    ],
)
def test_it_is_the_integral_averaged_over_each_pixel(optics, voxel):
    psf = psf_of(*optics, voxel, 21)
    centre, chance = np.array(psf.shape) // 2, np.random.default_rng(0)
    assert len(psf) == 21 and psf.sum() == pytest.approx(1)

    def expected(z, y, x):
        return pixel_mean(lambda r: intensity(*optics, r, z * voxel[2]), x, y, voxel)

    scale = psf.max() / expected(0, 0, 0)
    for place in [*chance.integers(-3, 4, (5, 3)), *chance.integers(-centre, centre + 1, (5, 3)), centre]:
        in_its_slice = psf[centre[0] + place[0]].max()
        assert psf[tuple(centre + place)] == pytest.approx(scale * expected(*place), abs=1e-3 * in_its_slice)
    assert psf.sum((1, 2)).min() > 0.95 * psf[centre[0]].sum()  # it holds its cone


def test_in_focus_it_is_airys_disc():
    (psf,), voxel = psf_of(0.75, 1, 0.5, (0.05, 0.05), 1), (0.05, 0.05)

    def airy(r):
        return (special.j1(v := 2 * np.pi / 0.5 * 0.75 * r) / v) ** 2

    middle = len(psf) // 2
    expected = np.array([pixel_mean(airy, x, 2, voxel) for x in range(middle + 1)]) / pixel_mean(airy, 0, 0, voxel)
    np.testing.assert_allclose(psf[middle + 2, middle:] / psf.max(), expected, atol=3e-4)


def test_a_deep_stack_gets_fewer_slices_that_still_hold_their_cone(monkeypatch):
    monkeypatch.setattr(widefield, "_MOST_VALUES", 200_000)
    psf = psf_of(1.4, 1.515, 0.521, (0.1, 0.1, 0.2), 10**9)
    assert 100_000 < psf.size <= 200_000 and psf[0].sum() > 0.95 * psf[len(psf) // 2].sum()


def test_it_restores_a_stack_better_than_any_gaussian(device):
    chance, voxel = np.random.default_rng(1), (0.11, 0.11, 0.25)
    truth = np.zeros((16, 48, 48))
    for z, y, x in chance.integers((2, 4, 4), (12, 41, 41), (14, 3)):
        truth[z : z + 2, y : y + 3, x : x + 3] = 4000
    # The true blur reaches twice as far as the one that undoes it.
    seen = chance.poisson(signal.fftconvolve(truth, psf_of(1.2, 1.33, 0.52, voxel, 32), "same").clip(0)).astype("f4")

    def error(**blur):
        return np.linalg.norm(imgpipe.deconvolve(seen, iterations=30, layout="zyx", device=device, **blur) - truth)

    gaussian = min(error(sigma=sigma, sigma_z=deep) for sigma in (0.8, 1.3, 2) for deep in (1, 2, 3))
    assert error(na=1.2, index=1.33, wavelength=520, spacing=voxel) < 0.8 * min(gaussian, np.linalg.norm(seen - truth))


@pytest.mark.parametrize("saved", ["psf.tif", "psf.npy"])
def test_the_saved_psf_is_the_one_that_was_used(command, device, saved):
    save_stack("in.tif", noise(2, 9, 2, 24, 20), "TZCYX")
    job = f"deconvolve in.tif --iterations 2 --device {device}"
    assert saved in command(f"{job} {OIL},680 --save-psf {saved} -o a.tif").message
    psf = tifffile.imread(saved) if saved == "psf.tif" else np.load(saved)
    expected = widefield.widefield(widefield.Lens(1.4, 1.515, (0.52, 0.68)), (0.1, 0.1, 0.25), 9)
    np.testing.assert_allclose(psf, np.stack([each.taps for each in expected], 1), rtol=1e-6)
    command(f"{job} --psf {saved} -o b.tif")
    np.testing.assert_allclose(tifffile.imread("b.tif"), tifffile.imread("a.tif"), rtol=1e-4)


def test_the_saved_tiff_states_its_axes_and_voxels(command):
    save_stack("in.tif", noise(9, 40, 40))
    command(f"run 'resize 50% | deconvolve {OIL} --iterations 1 --save-psf psf.tif' in.tif -o a.tif")
    with tifffile.TiffFile("psf.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["spacing"]) == ("ZYX", 0.25)
        assert file.pages[0].resolution == pytest.approx((5, 5))


def test_the_frames_of_a_series_get_the_plane_in_focus(command):
    save_stack("in.tif", noise(3, 24, 20), "TYX")
    command(f"deconvolve in.tif {OIL} --iterations 1 --save-psf psf.npy -o a.tif")
    assert np.load("psf.npy").ndim == 2


def test_a_batch_makes_it_once_and_saves_the_first(command):
    os.mkdir("in")
    for name, depth in (("a", 5), ("b", 5), ("c", 7)):
        save_stack(f"in/{name}.tif", noise(depth, 20 + ord(name) % 7, 20))
    widefield.widefield.cache_clear()
    command(f"deconvolve in {OIL} --iterations 1 --save-psf psf.npy -o out/ -j 1")
    assert widefield.widefield.cache_info().misses == 2 and len(np.load("psf.npy")) == 5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (f"plain.npy {OIL} --layout nhw", "size of the voxels is not known"),
        (f"plain.npy {OIL} --layout zyx --spacing 0.1,0.1", "distance between slices"),
        (f"times.tif {OIL} --spacing 0.1,0.1,0.2", "the frames are times"),
        ("in.tif --na 1.4 --index 1.33 --wavelength 520", "is above --index"),
        ("in.tif --na 1.4 --index 1.515 --wavelength 0.52", "for 0.52 microns give 520"),
        ("in.tif --na 1.4 --wavelength 520", "needs --na, --wavelength and --index"),
        (f"two.tif {OIL}", "1 wavelength for 2 channels"),
        (f"in.tif {OIL},600", "2 wavelengths for 1 channel"),
        (f"in.tif {OIL} --spacing 65,65,200", "far larger"),
        (f"in.tif {OIL} --spacing 6e-8,6e-8,2e-7", "far smaller"),
        (f"in.tif {OIL} --spacing 0,1,1", "each above 0"),
        (f"in.tif {OIL} --sigma 1", "each give the blur"),
        (f"in.tif {OIL} --save-psf in.tif", "is also an input"),
        (f"in.tif {OIL} --save-psf out.tif", "out.tif"),
        (f"in.tif {OIL} --save-psf psf.png", "writes a .tif or a .npy"),
    ],
)
def test_what_is_wrong_is_named(command, options, cause):
    np.save("plain.npy", noise(9, 20, 20))
    save_stack("in.tif", noise(9, 20, 20))
    save_stack("times.tif", noise(9, 20, 20), "TYX")
    save_stack("two.tif", noise(9, 2, 20, 20), "ZCYX")
    assert cause in command(f"deconvolve {options} -o out.tif", 2).message
    assert not os.path.exists("out.tif")
