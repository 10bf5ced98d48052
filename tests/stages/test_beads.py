"""A recorded bead serves as a PSF, and kernels and clean PSFs stay as they are."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import imgpipe
from imgpipe.stages.methods.lucy.bead import cleaned
from imgpipe.stages.methods.lucy.widefield import Lens, widefield


def squared_radii(shape, shift=0):
    places = np.indices(shape).T - np.array(shape) // 2 - shift
    return np.square(places).sum(-1).T


def spot(shape, sigma, shift=0):
    return np.exp(-squared_radii(shape, shift) / (2 * sigma**2))


@pytest.mark.parametrize(("offset", "noise"), [(100, 0), (100, 4), (2000, 10), (0, 4)])
@pytest.mark.parametrize(("shape", "shift"), [((31, 32), (3, -4)), ((15, 21, 21), (-1, 2, 3)), ((15, 15), 0)])
@pytest.mark.sweep(6)
def test_a_recording_restores_as_well_as_the_true_psf(device, shape, shift, offset, noise):
    generator, layout = np.random.default_rng(5), "zyx"[-len(shape) :]
    truth = 20 + 5000.0 * (generator.random((16, 48, 48)[-len(shape) :]) < 0.01)
    truth = ndimage.gaussian_filter(truth, 1).astype("float32")
    image = ndimage.gaussian_filter(truth, 1.5)
    bead = 1000 * spot(shape, 1.5, shift) + offset + generator.normal(0, noise, shape)
    found, best = (imgpipe.deconvolve(image, psf, layout=layout) for psf in (bead, spot(shape, 1.5)))
    assert (found - truth).std() < 1.15 * (best - truth).std() < 0.85 * (image - truth).std()


CLEAN = {
    "box": np.ones((1, 9, 9)),
    "small kernel": np.array([[[1, 1, 1], [1, 8, 1], [1, 1, 1]]]),
    "disk": squared_radii((1, 11, 11)) <= 25,
    "streak": np.triu(np.eye(9))[None] * np.arange(9),
    "shifted on purpose": spot((1, 21, 21), 1.5, (0, 2, 0)),
    "cut Gaussian": spot((1, 7, 7), 2),
    "wide Gaussian": spot((1, 15, 15), 8),
    "volume": spot((9, 15, 15), 2),
    "long tails": 1 / (1 + squared_radii((1, 65, 65)) / 4),
    "rings": np.sinc(np.sqrt(squared_radii((1, 41, 41))) / 3) ** 2,
    "widefield": (CONE := widefield(Lens(1.4, 1.515, (0.52,)), (0.1, 0.1, 0.25), 15)[0].taps),
    "widefield, cut": CONE[:, 30:-31, 30:-31],
    "widefield, centred between pixels": CONE[..., 1:] + CONE[..., :-1],
    "random": np.random.default_rng(0).random((1, 9, 9)),
    "lobes": np.outer(*[np.sinc(np.arange(-5, 6) / 1.7) * np.hanning(13)[1:-1]] * 2)[None],
}


@pytest.mark.parametrize("name", CLEAN)
def test_kernels_and_clean_psfs_stay(name):
    assert cleaned(CLEAN[name]) is CLEAN[name]


@pytest.mark.parametrize(
    ("before", "psf_steps", "wrong_axis"),
    [
        ("", (0.1, 0.3), None),
        ("", (0.102, 0.3), None),
        ("", (0.05, 0.3), "X"),
        ("", (0.1, 0.1), "Z"),
        ("resize 50% |", (0.2, 0.3), None),
        ("resize 50% |", (0.1, 0.3), "X"),
        ("select --frame ::2 |", (0.1, 0.6), None),
        ("select --frame ::2 |", (0.1, 0.3), "Z"),
    ],
)
def test_a_psf_of_another_voxel_size_is_refused(command, before, psf_steps, wrong_axis):
    for name, shape, (pixel, depth) in (("in.tif", (8, 20, 20), (0.1, 0.3)), ("psf.tif", (5, 5, 5), psf_steps)):
        facts = {"axes": "ZYX", "unit": "um", "spacing": depth}
        tifffile.imwrite(name, spot(shape, 1).astype("f4"), imagej=True, resolution=(1 / pixel,) * 2, metadata=facts)
    done = command(f"run '{before} deconvolve --psf psf.tif' in.tif -o out.tif", status=2 if wrong_axis else 0)
    assert (f"voxel size along {wrong_axis}" in done.message) == bool(wrong_axis)
