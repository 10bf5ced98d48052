"""The manual's commands run, and its generated parts are current."""

import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import imgpipe
from docs.gallery import gallery
from docs.generate import generated
from tests import oracle
from tests.conftest import ROOT


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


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


@pytest.mark.parametrize(
    "block", blocks("README.md", "sh") + blocks("docs/recipes.md", "sh"), ids=lambda block: block[:30]
)
@pytest.mark.sweep(3)
def test_commands(shell, block):
    for program in ("ffmpeg", "dask"):
        if program in block and not shutil.which(program):
            pytest.skip(f"needs {program}")
    assert "imgpipe:" not in shell(f"set -e\n{block}").message


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples(page):
    names = {"image": oracle.pixels((9, 9), "uint8")}
    exec(blocks(page, "python")[0], names)
    assert names["gx"].shape == names["image"].shape


@pytest.mark.parametrize("row", re.findall(r"(?m)^\| (`.*`) +\|[ |]*$", (ROOT / "docs/recipes.md").read_text()))
def test_other_tools_calls_give_our_values(row):
    chain, _, *calls = re.findall("`(.*?)`", row)
    image, taps = oracle.pixels((48, 64), "uint8"), np.float32([[0.5, 0, 0.25], [0, -0.5, 0], [0.125, 0.5, 0]])
    np.save("k.npy", taps)
    ours = imgpipe.Pipeline(chain)(image)
    for call, tool, dtype in zip(calls, (cv2, ndimage), ("uint8", "float64"), strict=False):
        theirs = np.clip(eval(call, vars(tool) | {"x": image.astype(dtype), "k": taps}), 0, 255).astype(float)
        np.testing.assert_allclose(ours[6:-6, 6:-6], theirs[6:-6, 6:-6], atol=1)


def test_a_new_filter_is_one_file(shell):
    shutil.copytree(ROOT / "imgpipe", "imgpipe")
    Path("imgpipe/stages/emboss.py").write_text(blocks("docs/architecture.md", "python")[0])
    np.save("in.npy", np.array([[10, 20], [30, 50]], "uint8"))
    assert shell("python -m imgpipe emboss --depth 2 in.npy --format txt").stdout == b"128 148\n168 208\n"
    assert shell("python -m imgpipe run 'emboss | sum' in.npy").stdout == b"582\n"
    assert (
        b"### emboss"
        in shell("python -c 'import imgpipe, docs.generate as g; imgpipe.emboss([1]); print(*g.reference())'").stdout
    )


def test_a_new_stage_on_whole_arrays_is_one_file(shell, device):
    shutil.copytree(ROOT / "imgpipe", "imgpipe")
    Path("kernels").symlink_to(ROOT / "kernels")
    Path("imgpipe/stages/ranked.py").write_text(blocks("docs/architecture.md", "python")[1])
    np.save("in.npy", np.array([[50, 20], [30, 20]], "uint8"))
    assert shell("python -m imgpipe ranked in.npy --out-dtype uint8 --format txt").stdout == b"3 0\n2 0\n"


def test_the_gallery_has_every_stage():
    assert gallery().size == Image.open(ROOT / "docs" / "gallery.png").size, "run make docs"


def test_generated_files_are_current():
    assert [path.name for path, text in generated().items() if path.read_text() != text] == [], "run make docs"
