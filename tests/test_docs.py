"""The manual's commands run, and its generated parts are current."""

import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage, signal

import imgpipe
from docs.gallery import gallery
from docs.generate import generated
from imgpipe.stages.methods.lucy.widefield import Lens, widefield
from tests import oracle
from tests.conftest import ROOT

PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"))


@pytest.fixture(autouse=True)
def _users_files(_in_empty_folder):
    shutil.copytree(ROOT / "samples", "samples")
    Path("photos").mkdir()
    for name in ("photo.png", "photos/a.jpg", "photos/b.png"):
        Image.fromarray(oracle.pixels((30, 40, 3), "uint8")).save(name)
    for name, level in (("darks", 100), ("flats", 3000), ("frames", 1000)):
        tifffile.imwrite(f"{name}.tif", level + oracle.pixels((5, 30, 40), "uint16") // 4096, photometric="minisblack")
    tifffile.imwrite("bead.tif", oracle.pixels((5, 7, 7), "uint8"))
    stack = oracle.pixels((5, 2, 30, 40), "uint16")
    tifffile.imwrite("cells.tif", stack, imagej=True, resolution=(4, 4), metadata={"axes": "ZCYX", "unit": "um"})
    shutil.copytree("photos", "mixed")
    Image.fromarray(oracle.pixels((50, 20), "uint8")).convert("P").save("mixed/c.png")
    Image.fromarray(oracle.pixels((20, 20, 4), "uint8")).save("mixed/d.png")
    for name in ("red", "green", "blue"):
        Image.fromarray(oracle.pixels((30, 40), "uint8")).save(f"{name}.png")
    scene = _scene()
    tifffile.imwrite("drifting.tif", [scene[n : n + 99, 2 * n :][:, :99] for n in range(5)], photometric="minisblack")
    y, x = np.mgrid[:90, :120]
    spots = np.hypot(y % 30 - 15, x % 30 - 15) < 7
    Image.fromarray(np.uint8((120 + x) * np.where(spots | (x % 30 + y % 30 == 0), 0.2, 1))).save("page.png")


# The x, y and flux of each star, and the z, y, x and radius of each pore in voxels.
STARS = [(20.3, 14.8, 9000), (70.55, 30.1, 30000), (41.9, 60.45, 6000)]
PORES = [(10, 18, 20, 4), (18, 28, 27, 6)]


def _save_in_microns(name, values, pixel, depth=1):
    metadata = {"axes": "ZYX"[-values.ndim :], "unit": "um", "spacing": depth}
    noisy = np.random.default_rng(0).normal(values, 5).round().astype("uint16")
    tifffile.imwrite(name, noisy, imagej=True, resolution=(1 / pixel, 1 / pixel), metadata=metadata)


def _save_objects():
    """Nuclei have a radius of 6 microns. They touch in pairs, and in the plane each has a dark nucleolus."""
    y, x = np.mgrid[:120, :180] / 2
    apart = np.hypot(y % 20 - 10, abs(x % 45 - 22.5) - 5.5)
    _save_in_microns("nuclei.tif", 100 + 900 * ((apart < 6) & (apart > 1.5)), 0.5)
    z, y, x = np.ogrid[:18, :18:0.5, :30:0.5]
    inside = (z - 9) ** 2 + (y - 9) ** 2 + (abs(x - 15) - 5.5) ** 2 < 36
    _save_in_microns("embryo.tif", 100 + 900 * inside, 0.5)
    y, x = np.mgrid[:80, :90]
    light = sum(flux / (4.5 * np.pi) * np.exp(-((x - a) ** 2 + (y - b) ** 2) / 4.5) for a, b, flux in STARS)
    _save_in_microns("stars.tif", 500 + light, 1)
    z, y, x = np.ogrid[:30, :48, :48]
    pores = sum((z - a) ** 2 + (y - b) ** 2 + (x - c) ** 2 < radius**2 for a, b, c, radius in PORES)
    _save_in_microns("core.tif", 100 + 900 * ((np.hypot(y - 24, x - 24) < 21) & (pores == 0)), 10, 10)


def _sky_and_maps():
    fits = pytest.importorskip("astropy.io.fits")
    Path("lights").mkdir(), Path("scenes").mkdir()
    for name, level in {"dark": 100, "flat": 3000, **{f"lights/{n}": 1000 for n in range(5)}}.items():
        fits.writeto(f"{name}.fits", level + oracle.pixels((30, 40), "uint16") // 4096)
    for number, name in enumerate(("may", "june", "july")):
        bands = 1 + oracle.pixels((30, 40, 4), "uint16") // 8
        bands[10 * number :][:12] = 0
        tags = [
            (42113, "s", 0, "0", True),
            (33550, "d", 3, (10, 10, 0), True),
            (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0), True),
        ]
        tifffile.imwrite(f"scenes/{name}.tif", bands, photometric="minisblack", planarconfig="contig", extratags=tags)


def _save_series():
    """A widefield microscope sees spots that drift by 2, 1 and 0 voxels along X, Y and Z in each step."""
    random, spots = np.random.default_rng(0), np.zeros((7, 32, 520))
    spots[random.integers(2, 5, 80), random.integers(0, 32, 80), random.integers(0, 520, 80)] = 30000
    (psf,) = widefield(Lens(1.4, 1.515, (0.52,)), (0.1, 0.1, 0.2), len(spots))
    seen = signal.fftconvolve(spots, psf.factors[0], "same")
    series = random.poisson([100 + np.roll(seen, (step, 2 * step), (1, 2)) for step in range(3)]).astype("uint16")
    metadata = {"axes": "TZYX", "unit": "um", "spacing": 0.2}
    tifffile.imwrite("series.tif", series, imagej=True, resolution=(10, 10), metadata=metadata)


def _scene():
    return np.fromfile("samples/buildings.bin", "uint8").reshape(390, 390)


def _save_turning():
    frames = np.array([ndimage.rotate(_scene(), 4 * step, reshape=False)[130:290, 115:275] for step in range(3)])
    for name, values in (("dapi", frames), ("actin", 255 - frames)):
        tifffile.imwrite(f"{name}.tif", values, imagej=True, metadata={"axes": "TYX"})


def _save_logo():
    Image.new("RGBA", (240, 80), "red").save("logo.png")
    Image.new("RGB", (1000, 500), "blue").save("photos/wide.jpg")


def _save_masks():
    Path("images").mkdir(), Path("masks").mkdir()
    Image.fromarray(_scene()).save("images/town.png")
    mask = Image.fromarray(_scene() // 100)
    mask.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    mask.save("masks/town.png")


# A block that matches the pattern gets these files too.
MORE_FILES = {
    r"(nuclei|embryo|stars|core)\.tif": _save_objects,
    "lights/|scenes/": _sky_and_maps,
    r"series\.tif": _save_series,
    r"dapi\.tif": _save_turning,
    r"logo\.png": _save_logo,
    "masks/": _save_masks,
}


def _check_series():
    scales = pytest.importorskip("zarr").open_group("series.ome.zarr")
    assert [scales[name].shape[-2:] for name in "01"] == [(32, 520), (16, 260)]
    moves = _table("moves.csv")
    np.testing.assert_allclose(np.c_[moves["dx"], moves["dy"], moves["dz"]], np.outer(range(3), (-2, -1, 0)), atol=0.2)
    first, *_, last = np.squeeze(scales["0"])[..., 4:-4, 8:-8]
    assert np.corrcoef(first.ravel(), last.ravel())[0, 1] > 0.9
    assert first.max() > 3 * tifffile.imread("series.tif").max()


def _check_turning():
    first, *_, last = tifffile.imread("actin-aligned.tif")[:, 20:-20, 20:-20].astype(int)
    assert abs(last - first).mean() < 3


def _check_watermark():
    thumbnail = Image.open("web/wide.jpg")
    assert thumbnail.size == (800, 400)
    colours = [thumbnail.getpixel(place) for place in ((724, 372), (400, 200))]
    np.testing.assert_allclose(colours, [(153, 0, 102), (0, 0, 255)], atol=4)


def _check_contact_sheet():
    assert Image.open("contact.jpg").size == (4 * 160 + 3 * 4, 160)


def _check_tiles():
    assert len(list(Path("train").glob("*/*.png"))) == 8
    for number in range(4):
        image, mask = (np.asarray(Image.open(f"train/{kind}/town_0{number}.png")) for kind in ("images", "masks"))
        np.testing.assert_array_equal(mask, image // 100)


def _check_regression():
    assert [json.loads(line)["result"] for line in Path("report.jsonl").read_text().splitlines()] == ["equal"] * 2


def _check_page():
    assert ndimage.label(np.asarray(Image.open("clean.png")) == 0)[1] == 12


def _check_nuclei():
    rows = _table("nuclei.csv")
    np.testing.assert_allclose(rows["area"], [36 * np.pi] * 12, rtol=0.06)
    assert set(rows["unit"]) == {"um"}


def _table(name):
    return np.genfromtxt(name, delimiter=",", names=True, dtype=None, encoding="utf-8")


def _check_labels():
    assert tifffile.imread("labels.tif").max() == 12


def _check_embryo():
    np.testing.assert_allclose(_table("embryo.csv")["volume"], [288 * np.pi] * 2, rtol=0.06)


def _check_stars():
    rows, (x, y, flux) = _table("stars.csv"), np.transpose(STARS)
    np.testing.assert_allclose([rows["weighted_x"], rows["weighted_y"]], [x, y], atol=0.1)
    np.testing.assert_allclose(rows["sum"], flux, rtol=0.04)


def _check_pores():
    rows = _table("pores.csv")
    np.testing.assert_allclose(rows["major"], [20 * radius for *_, radius in PORES], rtol=0.1)
    np.testing.assert_allclose(np.c_[rows["z"], rows["y"], rows["x"]], np.array(PORES)[:, :3], atol=0.1)


def _check_drift():
    np.testing.assert_allclose(
        np.loadtxt("drift.csv", delimiter=",", skiprows=1)[:, 1:3], np.outer(range(5), (2, 1)), atol=0.2
    )


def _check_set():
    assert np.load("set.npy").shape == (4, 3, 224, 224)


def _check_composite():
    assert tifffile.imread("composite.tif").min() > 0
    assert all(33922 in tifffile.TiffFile(name).pages[0].tags for name in ("ndvi.tif", "composite.tif"))


CHECKS = {
    "series.ome.zarr": _check_series,
    "actin-aligned.tif": _check_turning,
    "web": _check_watermark,
    "contact.jpg": _check_contact_sheet,
    "train": _check_tiles,
    "report.jsonl": _check_regression,
    "clean.png": _check_page,
    "nuclei.csv": _check_nuclei,
    "labels.tif": _check_labels,
    "embryo.csv": _check_embryo,
    "stars.csv": _check_stars,
    "pores.csv": _check_pores,
    "drift.csv": _check_drift,
    "set.npy": _check_set,
    "composite.tif": _check_composite,
}


@pytest.mark.parametrize("block", [block for page in PAGES for block in blocks(page, "sh")], ids=lambda text: text[:30])
@pytest.mark.sweep(3)
def test_commands(shell, block):
    for program in ("ffmpeg", "dask", "parallel"):
        if program in block and not shutil.which(program):
            pytest.skip(f"needs {program}")
    if ".zarr" in block:
        pytest.importorskip("zarr")
    for pattern, save in MORE_FILES.items():
        if re.search(pattern, block):
            save()
    assert "imgpipe:" not in shell(f"set -e\n{block}").message
    for name, check in CHECKS.items():
        if Path(name).exists():
            check()


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples(page):
    names = {"image": oracle.pixels((9, 9), "uint8")}
    exec(blocks(page, "python")[0], names)
    assert names["gx"].shape == names["image"].shape


@pytest.mark.parametrize("row", re.findall(r"(?m)^\| (`.*`) +\|[ |]*$", (ROOT / "docs/recipes.md").read_text("utf-8")))
def test_other_tools_calls_give_our_values(row):
    chain, _, *calls = re.findall("`(.*?)`", row)
    image, taps = oracle.pixels((48, 64), "uint8"), np.float32([[0.5, 0, 0.25], [0, -0.5, 0], [0.125, 0.5, 0]])
    np.save("k.npy", taps)
    ours = imgpipe.Pipeline(chain)(image, out_dtype="same")
    for call, tool, dtype in zip(calls, (cv2, ndimage), ("uint8", "float64"), strict=False):
        theirs = np.clip(eval(call, vars(tool) | {"x": image.astype(dtype), "k": taps}), 0, 255).astype(float)
        np.testing.assert_allclose(ours[6:-6, 6:-6], theirs[6:-6, 6:-6], atol=1)


@pytest.mark.posix
def test_a_new_filter_is_one_file(shell):
    shutil.copytree(ROOT / "imgpipe", "imgpipe")
    Path("imgpipe/stages/emboss.py").write_text(blocks("docs/contributing.md", "python")[0])
    np.save("in.npy", np.array([[10, 20], [30, 50]], "uint8"))
    assert shell("python -m imgpipe emboss --depth 2 in.npy --format txt").stdout == b"128 148\n168 208\n"
    assert shell("python -m imgpipe run 'emboss | sum' in.npy").stdout == b"582\n"
    assert (
        b"### emboss"
        in shell("python -c 'import imgpipe, docs.generate as g; imgpipe.emboss([1]); print(*g.reference())'").stdout
    )


@pytest.mark.posix
def test_a_new_stage_on_whole_arrays_is_one_file(shell, device):
    shutil.copytree(ROOT / "imgpipe", "imgpipe")
    Path("kernels").symlink_to(ROOT / "kernels")
    Path("imgpipe/stages/ranked.py").write_text(blocks("docs/contributing.md", "python")[1])
    np.save("in.npy", np.array([[50, 20], [30, 20]], "uint8"))
    assert shell("python -m imgpipe ranked in.npy --out-dtype uint8 --format txt").stdout == b"3 0\n2 0\n"


@pytest.mark.parametrize("page", [*PAGES, "benchmarks/README.md"])
def test_links_lead_somewhere(page):
    page = ROOT / page
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], name


def test_the_gallery_has_every_stage():
    assert gallery().size == Image.open(ROOT / "docs" / "gallery.png").size, "run make docs"


@pytest.mark.posix
def test_generated_files_are_current():
    assert [path.name for path, text in generated().items() if path.read_text("utf-8") != text] == [], "run make docs"
