"""What a file says of its pixels carries over, and stays true."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from tests import oracle

CREDITS = {"EXIF:Copyright": "CC0", "EXIF:ExposureTime": 0.01, "XMP:Title": "Dawn", "IPTC:Keywords": "sky"}


@pytest.fixture
def tags(tool):
    """Makes in.jpg, and gives a function that reads any file's tags."""
    Image.fromarray(oracle.pixels((24, 32, 3), "uint8")).save("in.jpg")
    Image.new("RGB", (8, 8)).save("small.jpg")
    given = CREDITS | {"EXIF:GPSLatitude": 48, "XMP:GPSLatitude": 48, "EXIF:Orientation": 6, "XMP:Orientation": 6}
    tool(
        "exiftool -q -n -overwrite_original '-ThumbnailImage<=small.jpg' "
        + " ".join(f"-{k}={v}" for k, v in given.items())
        + " in.jpg"
    )
    return lambda path: json.loads(tool(f"exiftool -j -n -G -a {path}"))[0]


@pytest.mark.parametrize("output", ["jpg", "png", "tif", "webp", "jxl", "jp2", "avif --quality 80"])
@pytest.mark.sweep(1)
def test_a_photo_keeps_its_credits(command, tags, output):
    notes = command(f"blur in.jpg -o out.{output}").notes
    path, holds_iptc = f"out.{output.split()[0]}", output in ("jpg", "png", "tif")
    assert ["GPS" in each or "IPTC" in each for each in notes] == [True] * (2 - holds_iptc)
    command(f"convert {path} -o back.jpg --strict")
    for found in (tags(path), tags("back.jpg")):
        assert {key: found.get(key) for key in CREDITS} == CREDITS | ({} if holds_iptc else {"IPTC:Keywords": None})
        assert not [
            key for key in found if "GPS" in key or "Thumbnail" in key or ("Orientation" in key and found[key] != 1)
        ]
    assert Image.open("back.jpg").size == (24, 32)


@pytest.mark.parametrize("ext", ["jpg", "tif"])
@pytest.mark.sweep(1)
def test_all_or_none(command, tags, ext):
    command(f"blur in.jpg -o all.{ext} --metadata all --strict")
    assert tags(f"all.{ext}")["EXIF:GPSLatitude"] == tags(f"all.{ext}")["XMP:GPSLatitude"] == 48
    command(f"blur in.jpg -o none.{ext} --metadata none --strict")
    assert not tags(f"none.{ext}").keys() & CREDITS.keys()
    command(f"blur in.jpg -o safe.{ext} --metadata safe --strict")


def test_a_pngs_colour_chunks_text_and_resolution(command):
    info = PngImagePlugin.PngInfo()
    info.add(b"gAMA", struct.pack(">I", 100000))
    info.add(b"cICP", bytes([9, 16, 0, 1]))
    info.add_text("Author", "the lab")
    Image.fromarray(oracle.pixels((8, 12, 3), "uint8")).save("in.png", pnginfo=info, dpi=(254, 508))
    command("run 'resize 6x8 | transpose' in.png -o out.png --strict")
    with Image.open("out.png") as result:
        assert (result.info["gamma"], result.info["Author"], result.info["dpi"]) == (1, "the lab", (508, 127))
    assert b"cICP\x09\x10\0\1" in Path("out.png").read_bytes()
    assert "tone-map" in command("convert in.png -o out.jpg", 1).message


def test_a_pnms_maximum(command):
    Path("in.pgm").write_bytes(b"P5 2 1 4095 \x0f\xff\x08\0")
    assert command("flip in.pgm --strict").stdout == b"P5\n2 1\n4095\n\x08\0\x0f\xff"
    assert command("depth in.pgm --strict").stdout == b"P5\n2 1\n255\n\xff\x80"
    brighter = command("mul --with 16 in.pgm --out-dtype uint16")
    assert brighter.stdout == b"P5\n2 1\n65535\n\xff\xf0\x80\0"


def test_frame_times_follow_their_frames(command):
    first, *later = (Image.new("RGB", (4, 4), (80 * n,) * 3) for n in range(3))
    first.save("in.gif", save_all=True, append_images=later, duration=[20, 50, 90], loop=2)
    command("select --frame 2,0 in.gif -o out.png --strict")
    with Image.open("out.png") as result:
        assert [result.seek(n) or result.info["duration"] for n in (0, 1)] == [90, 20] and result.info["loop"] == 3


@pytest.mark.parametrize("options", ["", "--compression 1"])
def test_an_imagej_hyperstack_stays_calibrated(command, options):
    values, tables = oracle.pixels((2, 4, 3, 8, 12), "uint16"), list(oracle.pixels((3, 3, 256), "uint8"))
    facts = {"axes": "TZCYX", "unit": "um", "spacing": 0.5, "finterval": 2, "LUTs": tables, "Labels": list("abc") * 8}
    tifffile.imwrite("in.tif", values, imagej=True, resolution=(4, 5), metadata=facts)
    command(
        f"run 'select --channel 2,0 --frame ::2 | resize 50% --method nearest' in.tif -o out.tif --strict {options}"
    )
    with tifffile.TiffFile("out.tif") as result:
        np.testing.assert_array_equal(result.asarray(), values[:, ::2, [2, 0], 1::2, 1::2])
        found = result.imagej_metadata
        assert (result.series[0].axes, result.pages[0].resolution) == ("TZCYX", (2, 2.5))
    assert (found["unit"], found["spacing"], found["finterval"], found["Labels"][:2]) == ("um", 1, 2, ["c", "a"])
    np.testing.assert_array_equal(found["LUTs"], [tables[2], tables[0]])
    shown = command("info out.tif").stdout.decode()
    assert "axes: T 2, Z 2, C 2" in shown and "pixel size: x 0.5 um, y 0.4 um, z 1 um" in shown


def test_an_ome_stack_and_a_type_that_imagej_lacks(command):
    channels = {"Name": ["DAPI", "GFP"], "Color": [65535, 16711935]}
    facts = {"axes": "CZYX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2, "PhysicalSizeZ": 1.0, "Channel": channels}
    tifffile.imwrite("in.ome.tif", oracle.pixels((2, 5, 8, 12), "uint16"), metadata=facts)
    command("run 'project | pool --window 2x2 --stride 2' in.ome.tif -o out.tif --strict")
    pixels = tifffile.xml2dict(tifffile.tiffcomment("out.tif"))["OME"]["Image"]["Pixels"]
    assert (pixels["SizeC"], pixels["SizeZ"], pixels["PhysicalSizeX"]) == (2, 1, 0.4) and "PhysicalSizeZ" not in pixels
    assert [(each["Name"], each["Color"]) for each in pixels["Channel"]] == [("DAPI", 65535), ("GFP", 16711935)]
    tifffile.imwrite("in.tif", oracle.pixels((5, 2, 8, 12), "uint8"), imagej=True, metadata={"axes": "ZCYX"})
    command("convert in.tif --out-dtype float64 -o out.tif --strict")
    assert tifffile.imread("out.tif").shape == (5, 2, 8, 12)


def test_the_axes_that_tifffile_notes(command):
    values = oracle.pixels((5, 2, 8, 12), "uint16")
    tifffile.imwrite("in.tif", values, metadata={"axes": "ZCYX"})
    command("project --op max in.tif -o out.tif --strict")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), values.max(0))
    tifffile.imwrite("in.tif", values, metadata={"axes": "ZEYX"})
    assert "names of its axes" in command("abs in.tif -o other.tif").message


@pytest.mark.parametrize("kind", ["Area", "Point"])
@pytest.mark.parametrize(
    "chain", ["extract 3 2 20 16 | pool --window 2x2 --stride 2", "rotate 270 | pad 1 0 2 0", "blur --border valid"]
)
def test_a_map_keeps_its_position(command, kind, chain):
    rasterio = pytest.importorskip("rasterio")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -20, 4e6)}
    with rasterio.open("in.tif", "w", "GTiff", 30, 20, 2, dtype="float32", **place) as file:
        file.write(np.mgrid[:20, :30].astype("float32"))
        file.update_tags(AREA_OR_POINT=kind)
    command(f"run '{chain}' in.tif -o out.tif --strict")
    with rasterio.open("in.tif") as before, rasterio.open("out.tif") as after:
        row, column = after.read()[:, 6, 5] + 0.5
        np.testing.assert_allclose(
            after.transform @ (5.5, 6.5), before.transform @ (float(column), float(row)), atol=1e-3, rtol=0
        )
        assert after.crs == before.crs


@pytest.mark.parametrize(("dtype", "nodata"), [("int16", -9999), ("uint8", 0), ("float32", -3.4028234663852886e38)])
@pytest.mark.parametrize("chain", ["pool --window 3x3", "median", "dilate | clamp --to {}"])
def test_nodata_is_not_blurred_into_its_neighbours(device, command, dtype, nodata, chain):
    values, expected = np.full((7, 9), 50, dtype), np.full((7, 9), 50, dtype)
    values[3, 4] = expected[3, 4] = nodata
    tifffile.imwrite("in.tif", values, extratags=[(42113, "s", 0, repr(nodata))])
    command(f"run '{chain.format(dtype)}' in.tif -o out.tif --strict")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), expected)
    facts = json.loads(command("info out.tif --json").stdout)
    assert facts["nodata"] == nodata and facts["stats"][0]["min"] == facts["stats"][0]["mean"] == 50


def test_an_infrared_band_and_a_slides_main_image(command):
    values = oracle.pixels((32, 48, 4), "uint8")
    tifffile.imwrite("in.tif", values, photometric="rgb", extrasamples=["unspecified"])
    command("blur in.tif -o out.tif --strict")
    with tifffile.TiffFile("out.tif") as result:
        assert (result.pages[0].photometric, result.pages[0].extrasamples) == (2, (0,))
    with tifffile.TiffWriter("slide.svs") as slide:
        for page, tile in ((values[..., :3], (16, 16)), (values[:8, :12, :3], None), (values[:9, :9, :3], None)):
            slide.write(page, tile=tile, description="Aperio Image Library", metadata=None)
    done = command("convert slide.svs --format raw")
    assert done.stdout == values[..., :3].tobytes() and "label" in done.notes[0]


@pytest.mark.parametrize(
    ("ext", "decode"),
    [("avif", "avif_decode"), ("jxl", "jpegxl_decode"), ("jp2", "jpeg2k_decode"), ("j2k", "jpeg2k_decode")],
)
@pytest.mark.parametrize(("channels", "bits"), [(1, 8), (3, 8), (4, 8), (3, 12)])
def test_newer_pictures_are_lossless_unless_asked(command, ext, decode, channels, bits):
    values = oracle.pixels((21, 34, channels), "uint8" if bits == 8 else "uint16") >> -bits % 8
    np.save("in.npy", values)
    command(f"convert in.npy --dtype uint{bits} -o out.{ext}")
    data = Path(f"out.{ext}").read_bytes()
    if (ext, bits) == ("jxl", 12):  # it is written with 16 bits
        values = np.rint(values / 4095 * 65535).astype(np.uint16)
    np.testing.assert_array_equal(np.atleast_3d(getattr(pytest.importorskip("imagecodecs"), decode)(data)), values)
    assert command(f"convert out.{ext} --format raw").stdout == values.tobytes()
    command(f"convert out.{ext} -o lossy.{ext} --quality 30")
    assert Path(f"lossy.{ext}").stat().st_size < len(data)
    Path(f"cut.{ext}").write_bytes(data[: len(data) * 3 // 4])
    assert "whole copy" in command(f"info cut.{ext}", 1).message


@pytest.mark.parametrize("ext", ["png", "tif", "pbm"])
def test_one_bit_pictures(command, ext):
    values = oracle.pixels((9, 13), "uint8")
    np.save("in.npy", values)
    command(f"run 'threshold | depth --to uint1' in.npy -o out.{ext} --strict")
    with Image.open(f"out.{ext}") as result:
        assert result.mode == "1"
        np.testing.assert_array_equal(result, values > 127)


@pytest.mark.parametrize(
    ("name", "start", "words"),
    [
        ("a.heic", b"\0\0\0\x18ftypheic", "heif-convert"),
        ("a.mp4", b"\0\0\0\x18ftypisom", "MP4 video, which imgpipe does not read; convert it first, as with: ffmpeg"),
        ("scan", bytes(128) + b"DICM", "DICOM"),
        ("a.pdf", b"%PDF-1.4 1 2", "pdftoppm"),
        ("a.npy.gz", b"\x1f\x8b\x08", "gunzip"),
        ("a.exr", b"v/1\1", "EXR"),
        ("a.zip", b"PK\3\4", "unzip"),
        ("a.cr3", b"\0\0\0\x18ftypcrx ", "camera raw"),
    ],
)
def test_other_kinds_are_refused_by_name(command, name, start, words):
    Path(name).write_bytes(start.ljust(200, b" "))
    assert words in command(f"blur {name} -o out.png", 1).message
    Path(name).rename("pixels.bin")
    command("blur pixels.bin --size 20x10 -o out.png")


def test_classic_netcdf_is_named_but_can_be_read_as_raw_pixels(command):
    netcdf_file = pytest.importorskip("scipy.io").netcdf_file
    values = np.arange(12, dtype="float32").reshape(3, 4)
    with netcdf_file("in.nc", "w") as file:
        file.createDimension("y", 3)
        file.createDimension("x", 4)
        file.createVariable("height", "f", ("y", "x"))[:] = values
    assert "nccopy -k nc4" in command("convert in.nc -o out.npy", 1).message
    offset = Path("in.nc").stat().st_size - values.nbytes
    command(f"convert in.nc --size 4x3 --dtype float32 --endian big --offset {offset} -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), values)
