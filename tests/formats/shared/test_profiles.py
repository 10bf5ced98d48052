"""Colours stay true where a profile is dropped, or meets another. The oracle is Pillow's own Little CMS."""

import io
import itertools
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageSequence

D65 = (0.3127, 0.329, 1)
PRIMARIES = {
    "adobe": (0.64, 0.33, 1, 0.21, 0.71, 1, 0.15, 0.06, 1),
    "p3": (0.68, 0.32, 1, 0.265, 0.69, 1, 0.15, 0.06, 1),
}
ADOBE = imagecodecs.cms_profile("rgb", whitepoint=D65, primaries=PRIMARIES["adobe"], gamma=2.2)
WIDE = imagecodecs.cms_profile("rgb", whitepoint=D65, primaries=PRIMARIES["p3"], gamma=1.8)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PIXELS = np.random.default_rng(1).integers(0, 256, (24, 32, 3), np.uint8)


def table_profile(model, lab_of):
    """Makes a profile that has only a table of colours, from shares of each channel to Lab."""
    count, steps = len(model.strip()), np.linspace(0, 1, 5)
    lab = np.array([lab_of(*each) for each in itertools.product(steps, repeat=count)])
    grid = np.rint((lab + np.array([0, 128, 128])) * [652.8, 256, 256]).astype(">u2").tobytes()
    ramp, matrix = struct.pack(">2H", 0, 65535), (np.eye(3) * 65536).astype(">i4").tobytes()
    table = b"mft2" + bytes([0, 0, 0, 0, count, 3, 5, 0]) + matrix + struct.pack(">2H", 2, 2)
    table += ramp * count + grid + ramp * 3
    header = struct.pack(">I4xI", 144 + len(table), 0x2100000) + b"scnr" + model + b"Lab " + bytes(12) + b"acsp"
    header = (header.ljust(68, b"\0") + struct.pack(">3I", 63190, 65536, 54061)).ljust(128, b"\0")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


INKS = table_profile(
    b"CMYK", lambda c, m, y, k: ((1 - 0.7 * k) * (100 - 20 * c - 25 * m - 5 * y), 30 * m - 15 * c, 35 * y - 20 * c)
)
SCANNER = table_profile(b"RGB ", lambda r, g, b: (30 * r + 60 * g + 10 * b, 30 * (r - g), 30 * (g - b) * (1 + r) / 2))


def true_colours(pixels, profile, mode=None):
    picture = Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes()) if mode else Image.fromarray(pixels)
    intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
    return np.asarray(ImageCms.profileToProfile(picture, io.BytesIO(profile), io.BytesIO(SRGB), intent, "RGB"))


def save(name, profile, pixels=PIXELS):
    Image.fromarray(pixels).save(name, icc_profile=profile)


def save_named(name, primaries, curve):
    save(name, None)
    data, chunk = Path(name).read_bytes(), b"cICP" + bytes([primaries, curve, 0, 1])
    Path(name).write_bytes(data[:33] + struct.pack(">I8sI", 4, chunk, zlib.crc32(chunk)) + data[33:])


def read(name):
    with Image.open(name) as picture:
        frames = [np.asarray(each) for each in ImageSequence.Iterator(picture)]
        return np.squeeze(frames), picture.info.get("icc_profile")


def assert_near(found, expected, levels=2):
    np.testing.assert_allclose(found.astype(float), expected, rtol=0, atol=levels)


@pytest.mark.parametrize("profile", [ADOBE, WIDE, SCANNER], ids=["adobe", "wide", "table"])
@pytest.mark.parametrize("output", ["b.bmp", "b.ppm", "b.png --metadata none", "b.tif --metadata none"])
@pytest.mark.sweep(6)
def test_a_picture_that_drops_its_profile_becomes_srgb(command, device, profile, output):
    save("a.png", profile)
    assert command(f"flip --axis x a.png -o {output}").notes == []
    pixels, kept = read(output.split()[0])
    assert kept is None
    assert_near(pixels, true_colours(PIXELS, profile)[:, ::-1])


def test_profiles_that_stay_and_arrays_keep_the_numbers(command, device):
    save("a.png", ADOBE)
    save("srgb.png", SRGB)
    for arguments in ("a.png -o b.tif", "a.png -o b.npy --metadata none", "srgb.png -o b.bmp"):
        command(f"convert {arguments}")
    command("rgb srgb.png -o b.png")
    assert (read("b.tif")[1], read("b.png")[1]) == (ADOBE, SRGB)
    for pixels in (read("b.tif")[0], np.load("b.npy"), read("b.bmp")[0], read("b.png")[0]):
        np.testing.assert_array_equal(pixels, PIXELS)


def test_fractions_deep_pixels_and_alpha_are_converted(command, device):
    with_alpha = np.dstack([PIXELS, PIXELS[..., 0]])
    tifffile.imwrite("a.tif", with_alpha * np.uint16(257), photometric="rgb", extrasamples=[2], iccprofile=ADOBE)
    command("depth a.tif --metadata none -o b.png")
    pixels, _ = read("b.png")
    assert_near(pixels[..., :3], true_colours(PIXELS, ADOBE))
    np.testing.assert_array_equal(pixels[..., 3], PIXELS[..., 0])


def test_pipes_frame_files_and_video_are_converted(command, device):
    save("a.png", WIDE)
    expected = true_colours(PIXELS, WIDE)
    assert_near(read(io.BytesIO(command("convert a.png --format ppm").stdout))[0], expected)
    command("convert a.png a.png --stack -o 'f{frame}.bmp'")
    assert_near(read(max(Path().glob("f*.bmp")))[0], expected)
    command("convert a.png -o b.y4m --out-pix-fmt yuv444p")
    command("convert b.y4m -o b.npy")
    assert_near(np.load("b.npy"), expected, 4)


def test_rgb_and_gray_give_srgb(command, device):
    save("a.png", WIDE)
    command("rgb a.png -o b.png")
    command("gray a.png -o b.npy")
    assert read("b.png")[1] is None
    assert_near(read("b.png")[0], true_colours(PIXELS, WIDE))
    assert_near(np.load("b.npy").squeeze(), true_colours(PIXELS, WIDE) @ [0.299, 0.587, 0.114])


def test_a_grey_profile_is_applied(command, device):
    save("a.png", imagecodecs.cms_profile("gray", whitepoint=D65, gamma=1.0), PIXELS[..., 0])
    command("convert a.png -o b.pgm")
    light = PIXELS[..., 0] / 255
    assert_near(read("b.pgm")[0], 255 * np.where(light > 0, 1.055 * light ** (1 / 2.4) - 0.055, 0), 1)


@pytest.mark.parametrize("joining", ["--stack", "--collect"])
@pytest.mark.parametrize("output", ["c.png", "c.ppm"])
def test_frames_with_other_profiles_meet_in_srgb(command, device, joining, output):
    for name, profile in (("a.png", ADOBE), ("b.png", WIDE), ("plain.png", None)):
        save(name, profile)
    assert command(f"convert a.png b.png plain.png {joining} -o {output}").notes == []
    command(f"convert {output} -o c.npy")
    assert_near(np.load("c.npy"), np.stack([true_colours(PIXELS, ADOBE), true_colours(PIXELS, WIDE), PIXELS]))
    assert read(output)[1] is None


@pytest.mark.parametrize("stage", ["sub --with b.png", "expr 'v - read(\"b.png\")'"])
def test_an_operand_with_another_profile_meets_the_image_in_srgb(command, device, stage):
    save("a.png", ADOBE)
    save("b.png", WIDE)
    command(f"{stage} a.png -o c.npy")
    assert_near(np.load("c.npy"), true_colours(PIXELS, ADOBE).astype(int) - true_colours(PIXELS, WIDE), 3)


def test_an_operand_with_the_same_profile_or_an_array_keeps_the_numbers(command, device):
    save("a.png", ADOBE)
    save("half.png", ADOBE, PIXELS // 2)
    np.save("half.npy", PIXELS // 2)
    for operand in ("half.png", "half.npy"):
        command(f"sub --with {operand} a.png -o c.png")
        np.testing.assert_array_equal(read("c.png")[0], PIXELS - PIXELS // 2)
        assert read("c.png")[1] == ADOBE


def test_a_named_space_becomes_srgb(command, device):
    save_named("a.png", 12, 13)
    command("convert a.png -o b.bmp")
    p3_to_srgb = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])
    shares = PIXELS / 255
    light = (np.where(shares > 0.04045, ((shares + 0.055) / 1.055) ** 2.4, shares / 12.92) @ p3_to_srgb.T).clip(0, 1)
    assert_near(read("b.bmp")[0], 255 * np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light))


@pytest.mark.parametrize("curve", [16, 18])
def test_hdr_goes_only_where_it_can_be_said(command, curve):
    save_named("a.png", 9, curve)
    save("plain.png", None)
    for arguments in (
        "convert a.png -o b.jpg",
        "gray a.png -o b.tif",
        "convert a.png -o b.png --metadata none",
        "convert a.png plain.png --stack -o b.png",
        "add --with a.png plain.png -o b.png",
    ):
        assert "tone-map" in command(arguments, 1).message
    command("convert a.png -o b.png")
    command("convert a.png -o b.npy")
    assert b"cICP" in Path("b.png").read_bytes()
    np.testing.assert_array_equal(np.load("b.npy"), PIXELS)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_goes_through_its_profile(command, name):
    inks = np.dstack([PIXELS, PIXELS[::-1, :, 0]])
    Image.frombytes("CMYK", (32, 24), inks.tobytes()).save(name, icc_profile=INKS)
    assert command(f"convert {name} -o b.png").notes == []
    assert_near(read("b.png")[0], true_colours(read(name)[0], INKS, "CMYK"))
    assert read("b.png")[1] is None


def test_a_damaged_profile_is_passed_over(command):
    save("a.png", ADOBE[:200])
    command("rgb a.png -o b.bmp")
    np.testing.assert_array_equal(read("b.bmp")[0], PIXELS)
