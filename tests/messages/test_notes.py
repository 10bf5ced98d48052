"""Whatever is lost, ignored or guessed gets a note, and an ordinary job gets none."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import imgpipe
from tests import oracle

RAW = "in.bin --size 8x6"


@pytest.fixture(autouse=True)
def _inputs(_in_empty_folder):
    rgb = oracle.pixels((6, 8, 3), "uint8")
    picture, profile = Image.fromarray(rgb), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    rgb[..., 0].tofile("in.bin")
    np.save("in.npy", rgb[..., 0])
    np.save("deep.npy", rgb[..., 0] * np.uint16(16))
    np.save("flat.npy", np.full((6, 8), 2000, "uint16"))
    np.save("gains.npy", np.full((6, 8), 0.9, "float32"))
    picture.save("in.png")
    picture.save("in.jpg")
    picture.save("profile.png", icc_profile=profile)
    picture.convert("RGBA").save("rgba.png")
    picture.save("stereo.jpg", "MPO", save_all=True, append_images=[picture])
    for name, tag, value in (("credited.jpg", 33432, "Copyright"), ("turned.jpg", 274, 3)):
        exif = Image.Exif()
        exif[tag] = value
        picture.save(name, exif=exif)
    tifffile.imwrite("mosaic.tif", rgb[..., 0], photometric="cfa")
    tifffile.imwrite("masked.tif", rgb)
    tifffile.imwrite("masked.tif", rgb[..., 0] > 99, append=True, subfiletype=4, photometric="mask")
    Path("footer.csv").write_text("1,2,3\n4,5,6\nExported by the logger\n")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("pad 1 1 1 1 --mode wrap --value 0 in.png -o o/", "--mode constant"),
        ("blur --border wrap --value 5 in.png -o o/", "--border constant"),
        ("sobel --norm l1 in.png -o o/", "--magnitude"),
        ("sobel --magnitude --flip in.png -o o/", "--flip"),
        ("clamp --to float32 --round floor in.npy -o o/", "--round"),
        ("conv --kernel 1 --kernel-layout krsc in.npy -o o/", "--kernel-layout"),
        ("abs --alpha drop in.png -o o/", "no alpha"),
        ("abs --alpha premultiply rgba.png -o o/", "does not weigh"),
        ("abs in.png --frames 2 -o o/", "--frames"),
        ("abs in.png --size 8x6 -o o/", "--size"),
        ("abs in.npy --dtype uint16 -o o/", "--dtype"),
        ("abs in.npy --layout chw -o o/", "--layout"),
        ("abs in.png --quality 80 -o o/", "--quality"),
        ("abs in.png --compression 9 -o o/a.jpg", "--compression"),
        ("abs in.npy --out-endian big -o o/", "--out-endian"),
        ("abs in.png --recursive -o o/", "--recursive"),
        ("abs in.png --split --format raw", "--split"),
        ("abs in.png -o o/a.yuv", ".yuv promises"),
        (f"abs {RAW} -o o/a.f32", "--out-dtype float32"),
        (f"abs {RAW} --format raw -o o/a.mp4", ".mp4"),
        ("abs stereo.jpg -o o/", "stereo"),
        ("abs masked.tif -o o/a.png", "missing pixels"),
        ("gray profile.png -o o/", "colour profile"),
        ("abs mosaic.tif -o o/", "demosaic"),
        ("abs credited.jpg -o o/a.bmp", "EXIF"),
        ("abs profile.png -o o/a.bmp", "colour profile"),
        ("abs footer.csv -o o/", "line 3"),
    ],
)
def test_a_note_is_given_hidden_listed_and_enforced(command, arguments, words):
    refused = command(f"{arguments} --strict", 1)
    assert words in refused.message and not refused.stdout and not os.path.exists("o")
    (note,) = command(arguments).notes
    assert words in note
    assert command(f"{arguments} -q").message == ""
    done = command(f"{arguments} --json")
    assert json.loads(done.stdout if "-o" in arguments.split() else done.message)["notes"] == [note]


@pytest.mark.parametrize(
    "arguments",
    [
        f"sobel {RAW} -o o/",
        "blur in.jpg -o o/a.jpg --quality 80",
        "blur rgba.png",
        "blur turned.jpg -o o/",
        "abs masked.tif -o o/",
        "convert credited.jpg -o o/a.npy",
        "pad 1 1 1 1 --mode constant --value 9 in.png -o o/",
        "pool --window 2x1 in.png -o o/",
        "pool --window 3 in.bin --size 48 -o o/",
        "div --with 2 in.png -o o/",
        "div --with 255 --out-dtype float32 in.npy -o o/",
        "run 'div --with 255 | clamp' in.png -o o/",
        "div --with gains.npy deep.npy -o o/",
        "run 'div --with flat.npy | mul --with 2000' deep.npy -o o/",
        "run 'div --with flat.npy | normalize' deep.npy -o o/",
        "sub --with in.bin in.png --size 8x6 -o o/",
    ],
)
def test_an_ordinary_job_has_no_notes(command, arguments):
    assert command(f"{arguments} --strict").notes == []


def test_a_batch_says_each_kind_once(command):
    os.mkdir("d")
    for name in "abc":
        os.link("in.png", f"d/{name}.png")
    os.link("stereo.jpg", "d/s.jpg")
    Path("d/notes.doc").touch()
    passed_over, *others = command("abs d -o o/ --quality 9 -j 2").notes
    assert "d/notes.doc" in passed_over
    assert sorted(note[note.rindex("(") :] for note in others) == [
        "(1 input, first d/s.jpg)",
        "(4 inputs, first d/a.png)",
    ]
    os.unlink("d/notes.doc")
    assert "d/s.jpg" in command("abs d -o strict/ --strict", 1).message
    assert len(list(Path("strict").glob("*.png"))) == 3


def test_python_warns_at_the_callers_line_on_every_call():
    for _ in range(2):
        with pytest.warns(UserWarning, match="--mode constant") as caught:
            imgpipe.pad(np.zeros((2, 2)), (1, 1, 1, 1), mode="wrap", value=3)
        assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("blur in.png out.png", 2, "-o out.png"),
        ("pad 2 in.png", 2, "left, right, top, bottom"),
        ("pad 2 2 in.png in.jpg", 2, "left, right, top, bottom"),
        ("abs in.bin --size 8x4", 1, "nv12"),
        ("abs in.bin --size 8x4 --offset 8", 1, "--pix-fmt raw10"),
        *[(f"abs {RAW} -o x.{ext}", 2, f".{ext}") for ext in ("nii", "heic", "exr", "mp4")],
        (f"abs {RAW} -o o/ --name x.nii", 2, ".nii"),
        ("abs in.jpg -o o/ --name {name} --format png", 2, "contradicts"),
    ],
)
def test_messages_name_the_remedy(command, arguments, status, words):
    assert words in command(arguments, status).message
