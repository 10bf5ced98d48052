"""Every stage, through every format that states places or scales. That format's own library is the judge.

What a stage does is measured here, not asked of it: where it takes a spot, and what it makes of flat bands.
"""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import imgpipe
from imgpipe.messages.errors import UsageError
from imgpipe.stages import all_stages
from imgpipe.toolkit.declare import IN_PLACE

rasterio, mrcfile, tifffile, xarray, zarr = map(
    pytest.importorskip, ("rasterio", "mrcfile", "tifffile", "xarray", "zarr")
)
fits, wcs = pytest.importorskip("astropy.io.fits"), pytest.importorskip("astropy.wcs")

HEIGHT, WIDTH = 48, 60
SPOTS = (17.5, 9.5), (39.5, 33.5)
LEVELS, NAMES, SCALES, OFFSETS = (20, 50, 90), ("red", "nir", "swir"), (0.5, 0.25, 2.0), (1.0, -3.0, 7.0)
STEP_X, STEP_Y, LEFT, TOP = 0.5, 0.75, 100.0, 200.0

# These tests probe with flat pictures, of which trim would leave nothing. test_trim.py has its claims.
STAGES = [stage for stage in all_stages().values() if stage.table != IN_PLACE and stage.name != "trim"]
CHAINS = [f"{stage.name} {re.sub(r'--(format|out-dtype) .*', '', stage.example)}" for stage in STAGES]
# On so small an image, that lens would leave only the fill.
CHAINS = [chain.replace("300,300,195,195", "60,60,30,24") for chain in CHAINS]
CHAINS += [
    "rotate -30 --keep-size --method linear",
    "warp --matrix '1,0,3;0,1,-2'",
    "flip --axis x",
    "rotate 180",
    "resize 200%",
    "rotate 270",
    "expr '(c2, c0)'",
    "expr 'v[1, 0] + v[-1, 0] - flip(flip(v))'",
    "resize 90x90 --fit pad",
    "select --channel 2",
    "select --channel 2,0",
    "blur --sigma 1 --border valid",
    "conv --kernel 1,2,1 --normalize --stride 2,1",
    "crop 3 1 5 0 | resize 104x86 | transpose | pad 1 2 3 4",
]


class Claims(NamedTuple):
    """`place` takes a pixel's x and y to the world. `values` and `names` go by band."""

    place: Callable | None = None
    has_origin: bool = True
    values: list | None = None
    names: list | None = None


def linear(steps, origin=(0, 0)):
    return lambda x, y: np.multiply(steps, (x, y)) + origin


def middle(bands):
    return bands[..., bands.shape[-2] // 2, bands.shape[-1] // 2].ravel()


class GeoTiff:
    ext = "tif"

    def save(self, path, bands):
        grid = rasterio.Affine(STEP_X, 0.1, LEFT, 0.2, -STEP_Y, TOP)
        count = len(bands)
        with rasterio.open(path, "w", "GTiff", WIDTH, HEIGHT, count, "EPSG:32633", grid, bands.dtype) as file:
            file.write(bands)
            file.scales, file.offsets, file.descriptions = SCALES[:count], OFFSETS[:count], NAMES[:count]

    def claims(self, path):
        with warnings.catch_warnings(action="ignore"), rasterio.open(path) as file:
            grid, is_scaled = file.transform, set(file.scales) != {1}
            return Claims(
                place=(lambda x, y: np.array(grid @ (x + 0.5, y + 0.5))) if file.crs else None,
                values=list(middle(file.read()) * file.scales + file.offsets) if is_scaled else None,
                names=list(file.descriptions) if any(file.descriptions) else None,
            )


class Fits:
    ext = "fits"

    def save(self, path, bands):
        cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 80.0, "CRVAL2": 30.0, "CRPIX1": 7, "CRPIX2": 9}
        cards |= {"CD1_1": -1e-4, "CD1_2": 2e-5, "CD2_1": 3e-5, "CD2_2": 2e-4}
        fits.writeto(path, bands.squeeze(), fits.Header(cards))

    def claims(self, path):
        if "CTYPE1" not in (header := fits.getheader(path)):
            return Claims()
        with warnings.catch_warnings(action="ignore"):
            sky = wcs.WCS(header, naxis=2)
        return Claims(lambda x, y: sky.all_pix2world([[x, y]], 0)[0])


class Mrc:
    ext = "mrc"

    def save(self, path, bands):
        with mrcfile.new(path, bands[0]) as file:
            file.voxel_size, file.header.origin = (STEP_X, STEP_Y, 1), (LEFT, TOP, 0)

    def claims(self, path):
        with mrcfile.open(path) as file:
            steps, origin = file.voxel_size.item()[:2], file.header.origin.item()[:2]
        return Claims(linear(steps, origin) if all(steps) else None, all(origin))


class OmeZarr:
    ext = "ome.zarr"

    def save(self, path, bands):
        axes = [{"name": "c", "type": "channel"}, *({"name": n, "type": "space", "unit": "micrometer"} for n in "yx")]
        moves = [
            {"type": "scale", "scale": [1, STEP_Y, STEP_X]},
            {"type": "translation", "translation": [0, TOP, LEFT]},
        ]
        pyramid = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": moves}]}
        omero = {"channels": [{"label": name, "color": "FF0000"} for name in NAMES[: len(bands)]]}
        group = zarr.create_group(
            path, attributes={"ome": {"version": "0.5", "multiscales": [pyramid], "omero": omero}}
        )
        group.create_array("0", data=bands, dimension_names=list("cyx"))

    def claims(self, path):
        reader, io = pytest.importorskip("ome_zarr.reader"), pytest.importorskip("ome_zarr.io")
        facts = next(iter(reader.Reader(io.parse_url(path))())).metadata
        moves = {move["type"]: move[move["type"]][:-3:-1] for move in facts["coordinateTransformations"][0]}
        place = linear(moves["scale"], moves.get("translation", (0, 0))) if "unit" in facts["axes"][-1] else None
        return Claims(place, "translation" in moves, names=facts.get("channel_names"))


class ImageJ:
    ext = "tif"

    def save(self, path, bands):
        facts = {"axes": "CYX", "unit": "um"}
        tifffile.imwrite(path, bands, imagej=True, resolution=(1 / STEP_X, 1 / STEP_Y), metadata=facts)

    def claims(self, path):
        with tifffile.TiffFile(path) as file:
            if file.is_ome:  # for a result that ImageJ's dialect cannot hold
                return OmeTiff().claims(path)
            has_unit = "unit" in (file.imagej_metadata or {})
            return Claims(linear(1 / np.array(file.pages[0].resolution)) if has_unit else None, has_origin=False)


class OmeTiff:
    ext = "ome.tif"

    def save(self, path, bands):
        names = {"Name": list(NAMES[: len(bands)])}
        facts = {"axes": "CYX", "PhysicalSizeX": STEP_X, "PhysicalSizeY": STEP_Y, "Channel": names}
        tifffile.imwrite(path, bands, photometric="minisblack", metadata=facts)

    def claims(self, path):
        with tifffile.TiffFile(path) as file:
            pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        steps = [pixels.get(f"PhysicalSize{axis}") for axis in "XY"]
        names = [each.get("Name") for each in np.atleast_1d(pixels["Channel"])]
        return Claims(linear(steps) if all(steps) else None, has_origin=False, names=names if all(names) else None)


class Hdf5:
    ext = "h5"

    def save(self, path, bands):
        with pytest.importorskip("h5py").File(path, "w") as file:
            data = file.create_dataset("data", data=bands[0])
            data.attrs.update(scale_factor=SCALES[0], add_offset=OFFSETS[0], pixel_size=[STEP_X, STEP_Y])

    def claims(self, path):
        with xarray.open_dataset(path, engine="netcdf4") as file:
            data = file["data"].load()
        place = linear(data.attrs["pixel_size"]) if "pixel_size" in data.attrs else None
        is_scaled = "scale_factor" in data.encoding
        return Claims(place, has_origin=False, values=list(middle(np.atleast_2d(data))) if is_scaled else None)


def save_operands(chain):
    for name in re.findall(r"\w+\.png", chain):
        Image.new("L", (1, 1), 2).save(name)
    for name in re.findall(r"\w+\.npy", chain):
        np.save(name, np.full((HEIGHT, WIDTH), 2, "uint8"))


def flat_bands(count):
    return np.array(LEVELS[:count], "uint16")[:, None, None] + np.zeros((HEIGHT, WIDTH), "uint16")


@functools.cache
def changes(chain, count):
    """For each spot, how far it changes each pixel of the result. None if the chain refuses so many bands."""

    def result(bands):
        with warnings.catch_warnings(action="ignore"):
            values = imgpipe.Pipeline(chain)(bands.astype("uint8"), layout="chw", out_dtype="float64")
        values = np.nan_to_num(values, posinf=0)  # a distance with no zero
        return np.reshape(values, (-1, *np.shape(np.atleast_2d(values))[-2:]))

    found = []
    for x, y in SPOTS:
        bands = flat_bands(count)
        bands[:, int(y) - 3 : int(y) + 5, int(x) - 3 : int(x) + 5] = 190
        with contextlib.suppress(UsageError):
            found.append(np.abs(result(bands) - result(flat_bands(count))).sum(0))
    return found or None


def centre(change):
    """None if it runs into an edge, as that of a sum does."""
    if not change.any() or change[[0, -1]].any() or change[:, [0, -1]].any():
        return None
    return np.array([np.average(each, weights=change) for each in np.indices(change.shape)[::-1]])


def pixel_at(place, world):
    """Every `place` here is as good as linear."""
    origin = place(0, 0)
    return np.linalg.solve(np.transpose([place(1, 0) - origin, place(0, 1) - origin]), world - origin)


def check_places(before, after, spot_changes):
    centres = [centre(change) for change in spot_changes]
    if before.has_origin and after.has_origin:
        for spot, change, found in zip(SPOTS, spot_changes, centres, strict=True):
            x, y = claimed = pixel_at(after.place, before.place(*spot))
            if found is not None:
                np.testing.assert_allclose(claimed, found, atol=0.25)
            elif change.any():
                assert change[max(int(y) - 4, 0) : int(y) + 6, max(int(x) - 4, 0) : int(x) + 6].any()
    elif all(found is not None for found in centres):
        old, new = (
            before.place(*SPOTS[0]) - before.place(*SPOTS[1]),
            after.place(*centres[0]) - after.place(*centres[1]),
        )
        np.testing.assert_allclose(sorted(abs(new)), sorted(abs(old)), rtol=0.02)


@pytest.mark.parametrize("kind", [GeoTiff, Fits, Mrc, OmeZarr, ImageJ, OmeTiff, Hdf5])
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.sweep(len(CHAINS) + 30)
def test_a_claim_is_true_of_the_result_or_goes_with_a_note(command, kind, chain):
    kind = kind()
    save_operands(chain)
    is_stack = isinstance(kind, OmeZarr | ImageJ | OmeTiff) and chain.startswith("mix")
    counts = [1] if kind.ext in ("mrc", "h5") or is_stack else [3, 1]
    if not (count := next((count for count in counts if changes(chain, count)), None)):
        pytest.skip("the stage needs more channels than the format has")
    kind.save(f"in.{kind.ext}", flat_bands(count))
    options = {"fits": "--layout chw" if count > 1 else "", "mrc": "--split"}.get(kind.ext, "")
    if chain.startswith(("depth", "invert", "gamma")) and kind.claims(f"in.{kind.ext}").values:
        options += " --stored"  # physical values have no white, and are refused
    done = command(f'run "{chain}" in.{kind.ext} -o out/ --name {{index}}.{kind.ext} --out-dtype float32 {options}')
    before, after = kind.claims(f"in.{kind.ext}"), kind.claims(f"out/00.{kind.ext}")

    if after.place:
        check_places(before, after, changes(chain, count))
    for band, value in enumerate(after.values or ()):
        old = before.names.index(after.names[band]) if after.names else 0
        assert value == pytest.approx(before.values[old], rel=1e-5)
    if after.names and chain.startswith("select --channel"):
        assert after.names == [NAMES[int(band)] for band in chain.split()[-1].split(",")]
    assert set(after.names or ()) <= set(NAMES)
    is_lost = [bool(old) and not new for old, new in zip(before, after, strict=True)]
    # A scale that has gone into the values is no loss.
    assert done.notes or not any(Claims(*is_lost)._replace(values=False))
    if chain.startswith(("blur", "median", "crop 8", "extract")) and kind.ext != "h5":
        assert not any(is_lost) and not done.notes


@pytest.mark.parametrize("chain", ["resize 200%", "resize 50%", "resize 20x12", "crop 4 0 2 0 | resize 25%"])
@pytest.mark.parametrize("kind", [Mrc, OmeZarr])
def test_an_origin_is_the_centre_of_the_first_pixel(command, kind, chain):
    """A ramp whose values are its own places in the world keeps that property, to a small part of a pixel."""
    kind, (y, x) = kind(), np.mgrid[:HEIGHT, :WIDTH]
    for axis, ramp in enumerate([LEFT + STEP_X * x, TOP + STEP_Y * y]):
        kind.save(f"in{axis}.{kind.ext}", ramp[None].astype("float32"))
        for output in (f"out{axis}.{kind.ext}", "out.npy"):
            command(f"run '{chain}' in{axis}.{kind.ext} -o {output}")
        place = kind.claims(f"out{axis}.{kind.ext}").place(6, 5)[axis]
        assert np.load("out.npy").squeeze()[5, 6] == pytest.approx(place, abs=0.01)
