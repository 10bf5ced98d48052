"""`overlay`, against Pillow's alpha_composite."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import imgpipe
from imgpipe.messages.errors import UsageError
from tests import oracle

MODES = ["L", "LA", "RGB", "RGBA"]


def picture(size, mode, seed):
    values = oracle.pixels((*size[::-1], 4), "uint8", seed)
    values[:3, :, 3], values[-3:, :, 3] = 0, 255
    return Image.fromarray(values).convert(mode)


def composited(under, layer, corner, opacity=1):
    sheet = Image.new("RGBA", under.size)
    sheet.paste(layer.convert("RGBA"), corner)
    sheet.putalpha(sheet.getchannel("A").point(lambda alpha: round(alpha * opacity)))
    colours = "RGB" if "RGB" in under.mode + layer.mode else "L"
    return np.array(
        Image.alpha_composite(under.convert("RGBA"), sheet).convert(colours + "A" * ("A" in under.mode)), int
    )


@pytest.mark.parametrize("layer_mode", MODES)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.sweep(8)
def test_every_kind_of_picture_over_every_other(device, command, mode, layer_mode):
    (under := picture((50, 40), mode, 1)).save("in.png")
    (layer := picture((21, 14), layer_mode, 2)).save("logo.png")
    command("overlay --with logo.png in.png -o out.png")
    slack = 1 if "A" in mode else 0  # Pillow's quotient has 7 bits
    np.testing.assert_allclose(Image.open("out.png"), composited(under, layer, (14, 13)), atol=slack)


@pytest.mark.parametrize(
    ("options", "corner"),
    [
        ("--at top-left", (0, 0)),
        ("--at bottom-right --margin 3,2", (26, 24)),
        ("--at top --margin 10%", (14, 4)),
        ("--at left", (0, 13)),
        ("--at center", (14, 13)),
        ("--at -5,-6", (-5, -6)),
        ("--at 40,33", (40, 33)),
        ("--at 50%,25%", (25, 10)),
        ("--at 50,0", (50, 0)),
    ],
)
@pytest.mark.filterwarnings("ignore:imgpipe")
def test_places(at_any_size, command, options, corner):
    (under := picture((50, 40), "RGB", 1)).save("in.png")
    (layer := picture((21, 14), "RGBA", 2)).save("logo.png")
    notes = command(f"overlay --with logo.png {options} in.png -o out.png").notes
    np.testing.assert_array_equal(Image.open("out.png"), composited(under, layer, corner))
    assert bool(notes) == (corner == (50, 0))
    found = at_any_size(f"overlay --with logo.png {options}", np.array(under))
    np.testing.assert_array_equal(found, composited(under, layer, corner))


def test_a_batch_of_sizes_round_that_of_the_overlay(device, command):
    (layer := picture((21, 14), "RGBA", 2)).save("logo.png")
    sizes = [(50, 40), (41, 33), (60, 31), (21, 14), (9, 30), (30, 8), (7, 7), (44, 44)]
    for number, size in enumerate(sizes):
        picture(size, "RGB", number).save(f"{number}.png")
    names = " ".join(f"{number}.png" for number in range(len(sizes)))
    command(f"overlay --with logo.png --opacity 0.3 {names} -o out/ -j 1")
    for number, (width, height) in enumerate(sizes):
        expected = composited(Image.open(f"{number}.png"), layer, ((width - 21) // 2, (height - 14) // 2), 0.3)
        np.testing.assert_allclose(Image.open(f"out/{number}.png"), expected, atol=1)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize(("layer_type", "layer_white"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
def test_arrays_of_other_depths(device, mode, dtype, white, layer_type, layer_white):
    under, layer = picture((50, 40), mode, 1), picture((21, 14), "RGBA", 2)
    found = imgpipe.overlay(
        (np.array(under) * (white / 255)).astype(dtype),
        (np.array(layer) * (layer_white / 255)).astype(layer_type),
        at=(3, 4),
    )
    assert found.dtype == dtype
    np.testing.assert_allclose(found * (255 / white), composited(under, layer, (3, 4)), atol=1.01)


def test_a_branch_and_an_expression_keep_the_overlays_alpha(device, command):
    (under := picture((50, 40), "RGB", 1)).save("in.png")
    (layer := picture((21, 14), "RGBA", 2)).save("logo.png")
    command("overlay --with '(logo.png | flip)' in.png -o branch.png")
    command("""expr 'overlay(v, "logo.png")' in.png -o expr.png""")
    flipped = layer.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    np.testing.assert_array_equal(Image.open("branch.png"), composited(under, flipped, (14, 13)))
    np.testing.assert_array_equal(Image.open("expr.png"), composited(under, layer, (14, 13)))


def test_missing_pixels_are_transparent_above_and_hidden_only_by_opaque_ones(device):
    under = np.ma.masked_array([[0.5, 0.5, 0.5, np.inf], [1, 1, 1, 1]], [[1, 1, 0, 0], [0] * 4])
    layer = np.ma.masked_array([[0.25] * 4, [0] * 4], [[0, 1, 1, 0], [0] * 4])
    assert imgpipe.overlay(under, layer)[0].tolist() == [0.25, None, 0.5, 0.25]
    assert imgpipe.overlay(under, layer, opacity=0.5)[0].tolist() == [None, None, 0.5, np.inf]


def test_what_an_overlay_lets_through_keeps_its_sign(device):
    np.save("clear.npy", np.zeros((8, 8, 2), "float32"))
    found = imgpipe.Pipeline("sub --with 200 | overlay --with clear.npy")(np.zeros((9, 9), "uint8"))
    assert (found == -200).all()


def test_classes_are_replaced_but_never_blended(device):
    objects, patch = np.eye(8, dtype="uint8")[::2] * 255, np.full((2, 2), 9, "uint8")
    np.save("patch.npy", patch)
    expected = imgpipe.label(objects)
    expected[:2, :2] = 9
    chain = "label | overlay --with patch.npy --at 0,0"
    np.testing.assert_array_equal(imgpipe.Pipeline(chain)(objects), expected)
    for rest in ("--opacity 0.5", "| blur"):
        with pytest.raises(UsageError, match="class numbers"):
            imgpipe.Pipeline(f"{chain} {rest}")(objects)


def test_a_colour_logo_on_a_stack_with_a_channel_axis(device, command):
    frames = [picture((50, 40), "RGB", seed) for seed in (1, 3)]
    tifffile.imwrite("in.tif", np.moveaxis(frames, 3, 1), imagej=True, metadata={"axes": "TCYX"})
    (layer := picture((21, 14), "RGBA", 2)).save("logo.png")
    command("overlay --with logo.png in.tif -o out.tif")
    expected = [composited(each, layer, (14, 13)) for each in frames]
    np.testing.assert_array_equal(np.moveaxis(tifffile.imread("out.tif"), 1, 3), expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"with_": 3}, "one number"),
        ({"with_": np.zeros((9, 9, 3))}, "3 channels, and the image 5"),
        ({"with_": np.zeros((9, 9)), "opacity": 50}, "from 0 to 1"),
        ({"with_": np.zeros((9, 9)), "at": "botom"}, "bottom"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(UsageError, match=cause):
        imgpipe.overlay(np.zeros((20, 20, 5)), layout="hwc", **options)
