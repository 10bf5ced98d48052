"""A palette picture keeps its palette where a border is filled, wherever black is in it."""

import numpy as np
import pytest
from PIL import Image

NUMBERS = np.random.default_rng(0).integers(0, 3, (20, 20), "uint8")
PALETTES = {"black last": [255, 0, 0, 0, 255, 0, 0, 0, 0], "no black": [255, 0, 0, 0, 255, 0, 0, 0, 255]}


def save(name, palette, **options):
    picture = Image.fromarray(NUMBERS)
    picture.putpalette(palette)
    picture.save(name, **options)
    return np.asarray(Image.open(name).convert("RGBA" if options else "RGB"))


@pytest.mark.parametrize("palette", PALETTES)
@pytest.mark.parametrize(
    ("ext", "options"), [("png", {}), ("tif", {}), ("gif", {}), ("bmp", {}), ("png", {"transparency": 1})]
)
def test_tiles_past_the_edge(command, palette, ext, options):
    colours = save(f"in.{ext}", PALETTES[palette], **options)
    command(f"tiles 16 in.{ext} -o '{{frame}}.{ext}'")
    last = Image.open(f"03.{ext}")
    assert last.mode == "P"
    expected = np.pad(colours[16:, 16:], ((0, 12), (0, 12), (0, 0)))
    np.testing.assert_array_equal(last.convert("RGBA" if options else "RGB"), expected)
    np.testing.assert_array_equal(np.asarray(last)[:4, :4], np.asarray(Image.open(f"in.{ext}"))[16:, 16:])


@pytest.mark.parametrize(
    "stage", ["pad --mode constant 2 2 2 2", "pad --value 0 --multiple 16", "tiles 16 | montage --gap 1"]
)
@pytest.mark.parametrize(("palette", "mode"), [(PALETTES["no black"], "P"), ([255, 0, 0, *range(255)] * 3, "RGB")])
def test_other_borders_and_a_full_palette(command, stage, palette, mode):
    save("in.png", palette[:768])
    command(f"run '{stage}' in.png -o out.png")
    command(f"run '{stage}' in.png --palette colours -o colours.png")
    assert Image.open("out.png").mode == mode
    np.testing.assert_array_equal(Image.open("out.png").convert("RGB"), Image.open("colours.png"))
