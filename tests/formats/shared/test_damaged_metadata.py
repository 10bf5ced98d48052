"""Metadata that cannot be read never refuses a picture, and none goes out that points at what is gone."""

import io
import re
import struct
import zlib
from pathlib import Path
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 24, 3), "uint8")
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" dc:format="kept" {}>{}</rdf:Description>'
    "</rdf:RDF></x:xmpmeta>"
)


def exif_bytes(orientation=1):
    exif = Image.Exif()
    exif.update({274: orientation, 315: "Ann", 282: 300.0, 296: 2, 0x8769: {36867: "2020:01:02"}, 0x8825: {1: "N"}})
    return exif.tobytes()[6:]


def by_pillow(name, **options):
    Image.fromarray(PIXELS).save(stream := io.BytesIO(), name, **options)
    return stream.getvalue()


def png_with(kind, data):
    plain = by_pillow("PNG")
    return plain[:33] + struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4) + plain[33:]


def raw_profile(name, data, title=None, end="\n"):
    return f"Raw profile type {name}\0\n{title or name}\n{len(data):8}\n{data.hex(chr(10), -36)}{end}".encode()


def jpeg_with(marker, data, **options):
    plain = by_pillow("JPEG", **options)
    return plain[:2] + bytes([0xFF, marker]) + (len(data) + 2).to_bytes(2) + data + plain[2:]


def box(kind, data):
    return (8 + len(data)).to_bytes(4) + kind + data


def swapped(name, option, good):
    """Writes good metadata, and then puts other bytes of the same length in its place."""
    return lambda data: by_pillow(name, **{option: good}).replace(good, data.ljust(len(good), b"\0"))


def jxl_with(kind, data):
    return bytes(imagecodecs.jpegxl_encode(PIXELS, lossless=True, usecontainer=True)) + box(kind, data)


EXIF, PLAIN_XMP = exif_bytes(), XMP.format("", "").encode()
IPTC = b"8BIM\4\4\0\0\0\0\0\x08\x1c\2\x50\0\3Ann"
# For each place of metadata: good bytes, and a function that makes a file with these or others.
PLACES = {
    "png exif": (EXIF, lambda data: png_with(b"eXIf", data)),
    "png raw exif": (EXIF, lambda data: png_with(b"tEXt", raw_profile("exif", data))),
    "png raw text": (raw_profile("exif", EXIF)[22:], lambda data: png_with(b"tEXt", b"Raw profile type exif\0" + data)),
    "png raw iptc": (IPTC, lambda data: png_with(b"tEXt", raw_profile("iptc", data))),
    "png xmp": (bytes(4) + PLAIN_XMP, lambda data: png_with(b"iTXt", b"XML:com.adobe.xmp\0" + data)),
    "png profile": (b"a\0\0" + zlib.compress(PROFILE), lambda data: png_with(b"iCCP", data)),
    "png resolution": (struct.pack(">IIB", 3000, 3000, 1), lambda data: png_with(b"pHYs", data)),
    "png colour space": (b"\x09\x10\0\1", lambda data: png_with(b"cICP", data)),
    "jpeg jfif": (b"\0\1\1\1\0H\0H\0\0", lambda data: jpeg_with(0xE0, b"JFIF" + data)),
    "jpeg exif": (EXIF, lambda data: jpeg_with(0xE1, b"Exif\0\0" + data)),
    "jpeg xmp": (PLAIN_XMP, lambda data: jpeg_with(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + data)),
    "jpeg profile": (b"\1\1" + PROFILE, lambda data: jpeg_with(0xE2, b"ICC_PROFILE\0" + data)),
    "jpeg index": (EXIF, lambda data: jpeg_with(0xE2, b"MPF\0" + data)),
    "jpeg iptc": (IPTC + b"8BIM\3\xed\0\0\0\0\0\x10" + bytes(16), lambda d: jpeg_with(0xED, b"Photoshop 3.0\0" + d)),
    "jpeg adobe": (b"\0d\0\0", lambda data: jpeg_with(0xEE, b"Adobe" + data)),
    "webp exif": (EXIF, swapped("WEBP", "exif", EXIF)),
    "webp xmp": (PLAIN_XMP, swapped("WEBP", "xmp", PLAIN_XMP)),
    "webp profile": (PROFILE, swapped("WEBP", "icc_profile", PROFILE)),
    "avif exif": (b"MM\0*", lambda data: by_pillow("AVIF", exif=EXIF).replace(b"MM\0*", data.ljust(4))),
    "avif xmp": (PLAIN_XMP, swapped("AVIF", "xmp", PLAIN_XMP)),
    "avif profile": (PROFILE, swapped("AVIF", "icc_profile", PROFILE)),
    "jxl exif": (bytes(4) + EXIF, lambda data: jxl_with(b"Exif", data)),
    "jxl compressed": (imagecodecs.brotli_encode(PLAIN_XMP), lambda data: jxl_with(b"brob", b"xml " + data)),
    "jp2 exif": (EXIF, lambda data: by_pillow("JPEG2000") + box(b"uuid", b"JpgTiffExif->JP2" + data)),
    "gif loop": (b"\1\0\0", lambda d: by_pillow("GIF", loop=0).replace(b"2.0\3\1\0\0\0", b"2.0" + sub_blocks(d))),
}


def sub_blocks(data):
    return (bytes([len(data)]) + data if data else b"") + b"\0"


def damaged(good, count):
    """Gives it cut short in several places, as noise, and with a few bytes changed."""
    random = np.random.default_rng(0)
    yield from (good[:length] for length in sorted({0, 1, min(7, len(good)), len(good) // 2, len(good) - 1}))
    yield random.bytes(len(good))
    for _ in range(count):
        data = np.frombuffer(good, "uint8").copy()
        data[random.integers(0, min(len(data), 160), 4)] = random.integers(0, 256, 4)
        yield data.tobytes()


@pytest.mark.parametrize("place", PLACES)
def test_damaged_metadata_leaves_the_pixels(command, place):
    good, file_with = PLACES[place]
    Path("in").write_bytes(file_with(good))
    command("convert in -o expected.npy")
    for data in damaged(good, 4):
        Path("in").write_bytes(file_with(data))
        command("run 'flip | flip | pad 0 1 0 0' in -o out.png")
        with Image.open("out.png") as result:
            np.testing.assert_array_equal(np.asarray(result.convert("RGB"))[:, :-1], np.load("expected.npy"))


def test_a_damaged_segment_of_a_jpeg_leaves_the_others(command):
    Path("in.jpg").write_bytes(jpeg_with(0xE2, b"ICC_PROFILE\0", exif=b"Exif\0\0" + exif_bytes(6)))
    assert "damaged" in command("convert in.jpg -o out.png").notes[0]
    with Image.open("out.png") as result:
        assert result.size == (16, 24) and result.getexif()[315] == "Ann"


@pytest.mark.parametrize("end", ["\n", "\n\0", ""])
@pytest.mark.parametrize(("name", "start"), [("exif", b""), ("exif", b"Exif\0\0"), ("APP1", b"Exif\0\0")])
def test_exif_in_a_raw_profile_turns_the_picture(command, name, start, end):
    Path("in.png").write_bytes(png_with(b"tEXt", raw_profile(name, start + exif_bytes(6), "generic profile", end)))
    assert not command("convert in.png -o out.webp --metadata all").notes
    with Image.open("out.webp") as result:
        np.testing.assert_array_equal(result, np.rot90(PIXELS, -1))
        assert result.getexif()[315] == "Ann"


@pytest.mark.parametrize(
    ("name", "key", "data"),
    [("icc", "icc_profile", PROFILE), ("xmp", "xmp", XMP.format('dc:title="Dawn"', "").encode())],
    ids=[0, 1],
)
def test_other_raw_profiles_are_kept(command, name, key, data):
    keyword, _, text = raw_profile(name, data).partition(b"\0")
    Path("in.png").write_bytes(png_with(b"zTXt", keyword + b"\0\0" + zlib.compress(text)))
    command("convert in.png -o out.jpg")
    with Image.open("out.jpg") as result:
        assert b">Dawn<" in result.info[key] if name == "xmp" else result.info[key] == data


@pytest.mark.parametrize(
    ("attributes", "elements"),
    [
        ('xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0"', ""),
        ("xmlns:g='http://ns.adobe.com/hdr-gain-map/1.0/'", "<g:Version>1.0</g:Version>"),
        ('xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="0123"', ""),
        (
            'xmlns:GContainer="http://ns.google.com/photos/1.0/container/" '
            'xmlns:Item="http://ns.google.com/photos/1.0/container/item/"',
            '<GContainer:Directory><rdf:Seq><rdf:li><GContainer:Item Item:Semantic="GainMap"/></rdf:li></rdf:Seq>'
            "</GContainer:Directory>",
        ),
        ('xmlns:GCamera="http://ns.google.com/photos/1.0/camera/" GCamera:MotionPhoto="1"', ""),
    ],
)
def test_xmp_does_not_point_at_attachments_that_are_gone(command, attributes, elements):
    Path("in.jpg").write_bytes(by_pillow("JPEG", xmp=XMP.format(attributes, elements).encode()))
    command("convert in.jpg -o out.jpg --metadata all")
    with Image.open("out.jpg") as result:
        description = ElementTree.fromstring(result.info["xmp"])[0][0]
    assert list(description.attrib.values()) == ["kept"] and not len(description)


@pytest.mark.parametrize("distance", [0, 1])
@pytest.mark.parametrize(("curve", "nits"), [(16, 4000), (16, 10000), (18, 600), (13, 100)])
def test_a_jpeg_xl_keeps_its_intensity_target(command, tool, curve, nits, distance):
    Path("in.ppm").write_bytes(b"P6 24 16 65535\n" + (PIXELS.astype("uint16") * 257).tobytes())
    space = {16: "RGB_D65_202_Rel_PeQ", 18: "RGB_D65_202_Rel_HLG", 13: "RGB_D65_SRG_Rel_SRG"}[curve]
    tool(f"cjxl in.ppm in.jxl -d {distance} -e 1 -x color_space={space} --intensity_target={nits}")
    assert not command("convert in.jxl -o out.jxl").notes
    assert re.search(rf"ntensity.target: {nits}\.0", str(tool("jxlinfo -v out.jxl")))
    np.testing.assert_array_equal(*(imagecodecs.jpegxl_decode(Path(f"{n}.jxl").read_bytes()) for n in ("in", "out")))
