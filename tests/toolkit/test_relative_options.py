"""Sizes, fills and levels that follow the image, and the options of network layers."""

import numpy as np
import pytest
import tifffile
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageOps

import imgpipe
from imgpipe.messages.errors import UsageError
from tests import oracle

PHOTO = oracle.pixels((40, 60, 3), "uint8")
_GEO_TAGS = [(33550, "d", 3, (10, 10, 0), True), (33922, "d", 6, (0, 0, 0, 500, 900, 0), True)]


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ("crop 10% 5 25% 0%", PHOTO[10:, 6:55]),
        ("extract 50% 25% 10 50%", PHOTO[10:30, 30:40]),
        ("extract --centre 21x10", PHOTO[15:25, 19:40]),
        ("extract --centre 50%", PHOTO[10:30, 15:45]),
        ("crop 0 1 0 1 | extract 50% 50% 50% 50%", PHOTO[19:39, 29:59]),
        ("pad 10% 0 0 50%", np.pad(PHOTO, [(0, 20), (6, 0), (0, 0)], "edge")),
        ("pad --multiple 32 --value 0", np.pad(PHOTO, [(0, 24), (0, 4), (0, 0)])),
        ("pad --multiple=20", PHOTO),
        ("pad 5 0 1 0 --multiple 8,2", np.pad(PHOTO, [(1, 1), (5, 7), (0, 0)], "edge")),
    ],
)
def test_sizes_follow_the_image(device, command, chain, expected):
    Image.fromarray(PHOTO).save("in.png")
    command(f"{chain} in.png -o out.png" if "|" not in chain else f"run '{chain}' in.png -o out.png")
    np.testing.assert_array_equal(Image.open("out.png"), expected)


def test_a_batch_of_many_sizes_gets_each_its_own(command):
    sizes = [(30 + 7 * n, 64 - 5 * n) for n in range(8)]
    for number, size in enumerate(sizes):
        Image.new("L", size).save(f"{number}.png")
    names = " ".join(f"{number}.png" for number in range(8))
    command(f"run 'crop 10% 0 0 0 | pad --multiple 4' {names} -o out/ -j 1")
    for number, (width, height) in enumerate(sizes):
        assert Image.open(f"out/{number}.png").size == (-((width + 5) // 10 - width) // -4 * -4, height // -4 * -4)


@pytest.mark.parametrize(("fit", "size"), [("short", (30, 20)), ("long", (20, 13)), ("cover", (20, 20))])
def test_one_side_sets_the_size(fit, size):
    assert imgpipe.resize(PHOTO, 20, fit=fit).shape == (*size[::-1], 3)
    assert imgpipe.resize(PHOTO.swapaxes(0, 1), 20, fit=fit).shape == (*size, 3)


@pytest.mark.parametrize(
    ("chain", "cause"),
    [
        ("resize 20", "--fit short"),
        ("resize 20x20 --fit long", "takes one number"),
        ("extract --centre 61x10", "does not fit"),
        ("extract 0 0 5 5 --centre 4", "either"),
        ("extract 0 0 0% 5", "percentage above 0"),
        ("pad 1 1 1 1 --value whit", "not a number or a colour"),
        ("pad 1 1 1 1 --value transparent", "no alpha"),
    ],
)
def test_refusals(chain, cause):
    with pytest.raises(UsageError, match=cause):
        imgpipe.Pipeline(chain)(PHOTO)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize("colour", ["white", "black", "#ff8800", "#f80", "DarkSlateGray", "rgb(1,200,3)"])
def test_colours_are_pillows(device, command, mode, colour):
    (picture := Image.fromarray(PHOTO).convert(mode)).save("in.png")
    command(f"run 'pad 2 2 2 2 --value {colour}' in.png -o out.png")
    np.testing.assert_array_equal(Image.open("out.png"), ImageOps.expand(picture, 2, colour))


@pytest.mark.parametrize(
    ("dtype", "white", "half"),
    [("uint8", 255, 128), ("uint16", 65535, 32768), ("float32", 1, 0.5), ("uint64", 2**64 - 1, 2**63)],
)
def test_fills_are_of_the_types_white(device, dtype, white, half):
    black = np.zeros((6, 5, 3), dtype)
    for value, expected in [("white", [white] * 3), ("50%", [half] * 3), ("100%,0,50%", [white, 0, half])]:
        assert imgpipe.pad(black, (1, 0, 0, 0), value=value)[0, 0].tolist() == expected


def test_a_level_is_of_the_types_white(device):
    for values, level in [(PHOTO, 63.75), (PHOTO.astype("uint16") * 257, 16383.75), (PHOTO / 255, 0.25)]:
        np.testing.assert_array_equal(imgpipe.threshold(values, level="25%") > 0, values > level)


@pytest.mark.parametrize("nodata", [[], [(42113, "s", 0, "-9999", True)]])
def test_what_lies_round_a_padded_map_is_missing(device, command, nodata):
    tifffile.imwrite("dem.tif", np.full((20, 40), 1200, "float32"), extratags=_GEO_TAGS + nodata)
    command("resize 20x20 --fit pad dem.tif -o out.tif")
    with tifffile.TiffFile("out.tif") as file:
        found, mark = file.asarray(), float(file.pages[0].tags[42113].value)
    np.testing.assert_allclose(found, np.pad(np.full((10, 20), 1200.0), [(5, 5), (0, 0)], constant_values=mark), 1e-5)
    command("resize 20x20 --fit pad --value 0 dem.tif -o zeros.tif")
    assert not tifffile.imread("zeros.tif")[:5].any()


@pytest.mark.parametrize("op", ["max", "min"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize(("window", "stride"), [((2, 2, 1), 2), ((3, 3, 1), 2), ((4, 3, 1), 1), ((2, 2, 2), 2)])
def test_pooling_takes_only_what_is_there(device, op, dtype, window, stride):
    values = oracle.pixels((5, 21, 31), dtype)
    sizes = window[::-1]
    before = [0 if stride >= size else size // 2 for size in sizes]
    widths = [(each, size - 1 - each) for each, size in zip(before, sizes, strict=True)]
    windows = sliding_window_view(np.pad(values.astype(float), widths, constant_values=np.nan), sizes)
    expected = getattr(np, f"nan{op}")(windows, (3, 4, 5))[:: stride if window[2] > 1 else 1, ::stride, ::stride]
    found = imgpipe.pool(values, window=window, stride=stride, op=op, layout="nhw")
    assert found.dtype == dtype
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("op", ["max", "min"])
def test_pooling_spreads_or_skips_nan(device, op):
    values = np.array([[np.nan, 2, 5, 5], [2, 2, 5, 5]], "float32")
    np.testing.assert_array_equal(imgpipe.pool(values, window=2, stride=2, op=op), [[np.nan, 5]])
    np.testing.assert_array_equal(imgpipe.pool(values, window=2, stride=2, op=op, nan="skip"), [[2, 5]])


@pytest.mark.parametrize("name", ["bias.npy", "bias.txt"])
def test_a_layers_bias_comes_from_a_file(device, name):
    taps, bias = np.arange(6).reshape(2, 3, 1, 1), np.array([0.5, -7])
    np.save(name, bias) if name.endswith("npy") else np.savetxt(name, bias)
    np.testing.assert_allclose(imgpipe.conv(PHOTO, taps, bias=name), PHOTO @ taps[..., 0, 0].T + bias)
