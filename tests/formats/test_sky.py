"""FITS headers of the less usual kinds, as astropy reads them."""

import bz2
import gzip
from pathlib import Path

import numpy as np
import pytest

from tests import oracle

fits, wcs = pytest.importorskip("astropy.io.fits"), pytest.importorskip("astropy.wcs")

pytestmark = pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")

SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 80.0, "CRVAL2": 30.0, "CRPIX1": 7.0, "CRPIX2": 9.0}
STEPS = {"CDELT1": -1e-3, "CDELT2": 1e-3}
CD = {"CD1_1": -1e-3, "CD1_2": 2e-4, "CD2_1": 3e-4, "CD2_2": 2e-3}
SIP = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2, "B_ORDER": 2, "A_2_0": 1e-3, "B_1_1": 2e-3}
PLATE = {
    **{"PLTRAH": 5, "PLTRAM": 30, "PLTRAS": 1.0, "PLTDECSN": "+", "PLTDECD": 20, "PLTDECM": 1, "PLTDECS": 2.0},
    **{"CNPIX1": 4000, "CNPIX2": 5000, "XPIXELSZ": 25.0, "YPIXELSZ": 25.0, "PLTSCALE": 67.2},
    **{f"PPO{n}": 177_500.0 * (n in (3, 6)) for n in range(1, 7)},
    **{f"AMD{axis}{n}": {1: 67.2, 2: 0.3}.get(n, 0.0) for axis in "XY" for n in range(1, 21)},
}
KINDS = {
    "plate": PLATE,
    "plate and CD": SKY | CD | PLATE,
    "PC001002": SKY | STEPS | {"PC001001": 0.8, "PC001002": 0.6, "PC002001": -0.6, "PC002002": 0.8},
    "PC01_02": SKY | STEPS | {"PC01_01": 0.8, "PC01_02": 0.6, "PC02_01": -0.6, "PC02_02": 0.8},
    "PC beside CD": SKY | STEPS | CD | {"PC1_1": 0.8, "PC1_2": 0.6, "PC2_1": -0.6, "PC2_2": 0.8},
    "SIP": SKY | CD | SIP,
    "numbers in quotes": SKY | STEPS | {"CRPIX1": "1.0"},
}


def world(path, *pixel):
    header = fits.getheader(path)
    solution = wcs.WCS(header, naxis=2 if header["NAXIS"] > 2 and "A_ORDER" in header else None)
    return solution.all_pix2world([pixel[: solution.naxis]], 0)[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("chain", ["extract 10 5 16 12", "flip --axis x", "rotate 90"])
@pytest.mark.sweep(10)
def test_a_star_keeps_its_place_or_the_coordinates_go_with_a_note(command, kind, chain):
    values = np.zeros((30, 40), "int16")
    values[11, 17] = 9
    fits.writeto("in.fits", values, fits.Header(KINDS[kind]))
    notes = command(f"run '{chain}' in.fits -o out.fits").notes
    if wcs.WCS(fits.getheader("out.fits")).has_celestial:
        (y, x), cards = np.argwhere(fits.getdata("out.fits"))[0], fits.Header(KINDS[kind])
        if isinstance(cards.get("CRPIX1"), str):
            fits.setval("in.fits", "CRPIX1", value=1.0)
        np.testing.assert_allclose(world("out.fits", x, y), world("in.fits", 17, 11), rtol=0, atol=1e-7)
    else:
        assert "left out" in notes[0] and not chain.startswith("extract")


def cube(path, shape, names):
    cards = SKY | STEPS
    for number, name in enumerate(names, 3):
        first, step = (1.4e9, 1e6) if name == "FREQ" else (1, 1)
        cards |= {f"CTYPE{number}": name, f"CRVAL{number}": first, f"CDELT{number}": step, f"CRPIX{number}": 1}
    fits.writeto(path, oracle.pixels(shape, "float32"), fits.Header(cards))


@pytest.mark.parametrize(
    ("shape", "names", "pixel", "old_pixel"),
    [
        ((6, 1, 8, 9), ["STOKES", "FREQ"], (2, 3, 0, 1), (2, 3, 0, 4)),
        ((1, 6, 8, 9), ["FREQ", "STOKES"], (2, 3, 1, 0), (2, 3, 4, 0)),
        ((6, 8, 9), ["FREQ"], (2, 3, 1), (2, 3, 4)),
    ],
)
def test_a_cubes_planes_keep_their_frequencies(command, shape, names, pixel, old_pixel):
    cube("in.fits", shape, names)
    command("blur in.fits -o all.fits --strict")
    assert fits.getdata("all.fits").shape == shape
    np.testing.assert_array_equal(world("all.fits", *old_pixel), world("in.fits", *old_pixel))
    command("select --frame 2:6:2 in.fits -o some.fits --strict")
    np.testing.assert_allclose(world("some.fits", *pixel), world("in.fits", *old_pixel), rtol=1e-12)


@pytest.mark.parametrize("stage", ["project", "convert"])
def test_a_stack_of_distorted_images_keeps_its_coordinates(command, stage):
    for name in "abc":
        fits.writeto(f"{name}.fits", oracle.pixels((8, 9), "float32"), fits.Header(KINDS["SIP"]))
    command(f"{stage} --stack a.fits b.fits c.fits -o out.fits")
    assert fits.getdata("out.fits").shape == ((8, 9) if stage == "project" else (3, 8, 9))
    np.testing.assert_array_equal(world("out.fits", 2, 3), world("a.fits", 2, 3))


@pytest.mark.parametrize(
    ("chain", "stays"),
    [
        ("crop 2 2 4 0", True),
        ("sub --with 3", True),
        ("crop 1 1 0 0", False),
        ("crop 0 0 1 1", False),
        ("flip --axis x", False),
        ("pool --window 2x2 --stride 2", False),
        ("demosaic --pattern rggb", False),
    ],
)
def test_a_mosaics_pattern_is_true_or_left_out(command, chain, stays):
    fits.writeto("in.fits", oracle.pixels((12, 14), "int16"), fits.Header({"BAYERPAT": "RGGB"}))
    notes = command(f"run '{chain}' in.fits -o out.fits").notes
    assert ("BAYERPAT" in fits.getheader("out.fits")) == stays == ("BAYERPAT" not in "".join(notes))


def test_tables_and_the_cards_that_name_them_go_with_a_note(command):
    image = fits.PrimaryHDU(np.ones((4, 5), "int16"), fits.Header(SKY | CD | {"D2IMEXT": "x", "D2IMERR1": 0.1}))
    stars = fits.BinTableHDU.from_columns([fits.Column("X", "E", array=[1.0])], name="STARS")
    fits.HDUList([image, stars]).writeto("in.fits")
    message = command("blur in.fits -o out.fits").message
    assert "D2IMEXT" in message and "STARS" in message and "D2IMEXT" not in fits.getheader("out.fits")


@pytest.mark.parametrize(("name", "pack"), [("m31.fits.gz", gzip), ("m31.fits.bz2", bz2), ("m31.map.gz", gzip)])
def test_files_as_the_archives_serve_them(command, name, pack):
    values = oracle.pixels((5, 6, 7), "int16")
    (fits.writeto if "fits" in name else pytest.importorskip("mrcfile").write)("plain", values)
    Path(name).write_bytes(data := pack.compress(Path("plain").read_bytes()))
    command(f"convert {name} -o out/ --name {{stem}}.npy")
    np.testing.assert_array_equal(np.load("out/m31.npy"), values)
    Path(name).write_bytes(data[:-40])
    assert "whole copy" in command(f"info {name}", 1).message
