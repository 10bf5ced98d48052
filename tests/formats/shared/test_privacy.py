"""`--metadata safe` lets through only what is allowed, and not even `--metadata all` keeps a preview."""

import base64
import contextlib
import io
import json
import re
import shlex
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, PngImagePlugin

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 24, 3), "uint8")
CREDITS = {
    "EXIF:Artist": "Zoë",
    "EXIF:Copyright": "© Zoë",
    "EXIF:Model": "K-1",
    "EXIF:LensModel": "50 mm ƒ/2",
    "EXIF:ExposureTime": 0.01,
    "EXIF:ExposureCompensation": -0.5,
    "EXIF:ISO": 200,
    "EXIF:DateTimeOriginal": "2020:01:02 03:04:05",
    "EXIF:XPKeywords": "sky",
    "XMP:Creator": "Zoë",
    "XMP:Description": "Salt & <pepper>",
    "XMP:Description-de": "Salz",
    "XMP:Subject": "sky",
    "XMP:FlashFired": True,
    "IPTC:By-line": "Zoe",
    "IPTC:Caption-Abstract": "Dawn",
}
PRIVATE = [
    *(f"EXIF:{name}" for name in ("OwnerName", "SerialNumber", "LensSerialNumber", "ImageUniqueID", "UserComment")),
    *(f"EXIF:{name}" for name in ("HostComputer", "DocumentName", "GPSAreaInformation", "XPComment")),
    *(f"XMP:{name}" for name in ("City", "Location", "CreatorAddress", "CreatorWorkEmail", "LocationShownCity")),
    *(f"XMP:{name}" for name in ("PersonInImage", "RegionName", "RegionPersonDisplayName", "SerialNumber")),
    *(f"XMP:{name}" for name in ("DocumentID", "HistoryParameters", "DerivedFromFilePath", "PreservedFileName")),
    *(f"IPTC:{name}" for name in ("City", "Sub-location", "Contact")),
]
PREVIEWS = ["EXIF:ThumbnailImage", "XMP-xmp:ThumbnailImage", "XMP-GImage:ImageData", "IPTC:ObjectPreviewData"]
FORMATS = ["jpg", "png", "tif", "webp", "jxl", "jp2", "avif"]
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"


def saved(name, pixels=PIXELS, **options):
    Image.fromarray(pixels).save(stream := io.BytesIO(), name, **options)
    return stream.getvalue()


PREVIEW = saved("JPEG", PIXELS[:8, :8])


def leaks(data):
    """Names what was planted and is in these bytes, or in a stream that they hold deflated."""
    views = [data]
    for found in re.finditer(rb"\x78[\x01\x5e\x9c\xda]", data):
        with contextlib.suppress(zlib.error):
            views.append(zlib.decompressobj().decompress(data[found.start() :]))
    text = b"".join(views).replace(b"\n", b"").replace(b"&#xA;", b"").replace(b"&#10;", b"")
    planted = {
        "secret": [b"SECRET", "SECRET".encode("utf-16-le"), "SECRET".encode("utf-16-be"), b"SECRET".hex().encode()],
        "preview": [PREVIEW[-24:], PREVIEW[-24:].hex().encode(), base64.b64encode(PREVIEW)[-32:]],
    }
    return {name for name, forms in planted.items() if any(form.replace(b"\n", b"") in text for form in forms)}


def leaks_in(path):
    return leaks(Path(path).read_bytes())


@pytest.fixture
def photo(tool):
    """Gives a function that makes a picture into which exiftool has written credits, secrets and previews."""

    def make(ext, order="MM"):
        path = f"in.{ext}"
        Path("small.jpg").write_bytes(PREVIEW)
        if ext == "jxl":
            Path(path).write_bytes(pytest.importorskip("imagecodecs").jpegxl_encode(PIXELS, usecontainer=True))
        else:
            Image.fromarray(PIXELS).save(path)
        given = CREDITS | dict.fromkeys(PRIVATE, "SECRET") | {"EXIF:GPSLatitude": 48, "XMP:GPSLatitude": 48}
        words = [f"-{name}={value}" for name, value in given.items()] + [f"-{name}<=small.jpg" for name in PREVIEWS]
        tool(f"exiftool -q -m -n -overwrite_original -ExifByteOrder={order} {shlex.join(words)} {path}")
        assert leaks_in(path) == {"secret", "preview"}
        return path

    return make


@pytest.fixture
def tags(tool):
    return lambda *paths: json.loads(tool(f"exiftool -j -n -G -a -u {shlex.join(paths)}"))


def described(found):
    """Gives the tags that are about the photograph, and not about how a file stores it."""
    storage = r"Image(Width|Height)|Bits|Compression|Photometric|Strip|Sample|Resolution|Planar|Orientation|Version$"
    storage += r"|ColorSpace|Components|Software"
    return {
        key: value for key, value in found.items() if re.match("EXIF|XMP|IPTC", key) and not re.search(storage, key)
    }


@pytest.mark.parametrize("ext", FORMATS)
@pytest.mark.sweep(2)
def test_from_every_format_into_every_other(command, photo, tags, ext):
    path = photo(ext)
    (before,) = tags(path)
    for choice in ("safe", "all"):
        outputs = [f"{choice}.{each}" for each in FORMATS]
        for output in outputs:
            lossy = "--quality 80" if output.endswith("avif") else ""
            command(f"convert {path} -o {output} {lossy} {'--metadata all' * (choice == 'all')}")
            assert leaks_in(output) == ({"secret"} if choice == "all" else set()), output
        for output, found in zip(outputs, tags(*outputs), strict=True):
            holds_iptc = {ext, output.split(".")[1]} <= {"jpg", "png", "tif"}
            credits = {key: value for key, value in CREDITS.items() if holds_iptc or "IPTC" not in key}
            assert "ExifTool:Warning" not in found, output
            if choice == "safe":
                assert described(found) == credits, output
            else:
                rest = [key for key in (*PRIVATE, "EXIF:GPSLatitude") if holds_iptc or "IPTC" not in key]
                assert {key: found.get(key) for key in [*credits, *rest]} == credits | {k: before[k] for k in rest}


def test_little_endian_exif(command, photo, tags):
    command(f"convert {photo('jpg', 'II')} -o out.jpg")
    assert described(tags("out.jpg")[0]) == CREDITS and not leaks_in("out.jpg")


def test_every_way_to_an_output(command, photo):
    Path("again.jpg").write_bytes(Path(photo("jpg")).read_bytes())
    for line in (
        "project --stack in.jpg again.jpg -o out/stack.tif",
        "flip in.jpg again.jpg --collect -o out/all.tif",
        "flip --stack in.jpg again.jpg -o out/{frame}.png",
        "flip in.jpg again.jpg -o out/",
        "flip in.jpg --split --format png -o out/split/",
        "flip in.jpg -o out/flipped.webp --preview out/preview.png",
    ):
        Path("out").mkdir(exist_ok=True)
        command(line)
    files = [each for each in Path("out").rglob("*") if each.is_file()]
    assert len(files) >= 11 and not [each for each in files if leaks_in(each)]
    piped = command("flip in.jpg --format jpg").stdout
    assert "Zoë".encode() in piped and not leaks(piped)


def xmp_of(attributes="", elements=""):
    spaces = {
        "d": "http://purl.org/dc/elements/1.1/",
        "e": "http://ns.adobe.com/exif/1.0/",
        "dc": "urn:other",
        "r": RDF,
    }
    declared = " ".join(f'xmlns:{prefix}="{space}"' for prefix, space in spaces.items())
    rights = '<d:rights><r:Alt><r:li xml:lang="x-default">© Zoë</r:li></r:Alt></d:rights>'
    return f"<r:RDF {declared}><r:Description {attributes}>{rights}{elements}</r:Description></r:RDF>"


@pytest.mark.parametrize(
    "packet",
    [
        xmp_of('e:GPSLatitude="SECRET" dc:creator="SECRET" r:about="uuid:SECRET"').encode(),
        xmp_of(
            'xmlns:SECRET="http://ns.adobe.com/tiff/1.0/" SECRET:Model="K-1"', "<!-- SECRET --><?a SECRET?>"
        ).encode(),
        xmp_of("", '<City xmlns="http://ns.adobe.com/photoshop/1.0/"><![CDATA[SECRET]]></City>').encode(),
        xmp_of("", '<dc:Parent r:parseType="Resource"><d:title>SECRET</d:title></dc:Parent>').encode(),
        xmp_of("", '<dc:Parent><r:Description d:title="SECRET"/></dc:Parent>').encode(),
        xmp_of("", '<d:creator><r:Seq>SECRET<r:li dc:mail="SECRET">Ann</r:li></r:Seq></d:creator>').encode(),
        xmp_of("", '<d:title r:parseType="Resource"><r:value>A</r:value><dc:at>SECRET</dc:at></d:title>').encode(),
        xmp_of("", '<e:Flash e:Fired="True" e:Other="SECRET"/>').encode() + b"\0SECRET",
        xmp_of('e:GPSLatitude="SECRET"').encode("utf-16"),
        xmp_of('e:GPSLatitude="SECRET"').encode("utf-16-le"),
        xmp_of('e:GPSLatitude="SECRET"').encode("utf-16-be"),
    ],
    ids=range(11),
)
def test_xmp_however_it_is_spelled(command, packet):
    Path("in.jpg").write_bytes(saved("JPEG", xmp=packet))
    command("convert in.jpg -o out.jpg --metadata safe --strict")
    assert not leaks_in("out.jpg") and ">© Zoë<".encode() in Image.open("out.jpg").info["xmp"]


@pytest.mark.parametrize(
    "packet",
    [
        xmp_of('e:GPSLatitude="SECRET"')[:-20].encode(),
        xmp_of('e:GPSLatitude="SECRET"').encode("utf-32"),
        ('<!DOCTYPE a [<!ENTITY b "SECRET">]>' + xmp_of('d:title="&b;"')).encode(),
        xmp_of("", "<dc:a>" * 2000 + "SECRET" + "</dc:a>" * 2000).encode(),
    ],
    ids=["cut", "utf-32", "entity", "deep"],
)
def test_xmp_that_cannot_be_judged_is_left_out(command, packet):
    Path("in.jpg").write_bytes(saved("JPEG", xmp=packet))
    assert "XMP that is damaged" in command("convert in.jpg -o out.jpg").notes[0]
    assert "xmp" not in Image.open("out.jpg").info


def test_a_picture_under_any_name_is_a_preview(command):
    text, info = base64.encodebytes(PREVIEW).decode(), PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", xmp_of(f'dc:One="{text}" dc:Kept="SECRET"', f"<dc:Two>{text}</dc:Two>"))
    info.add_text("Small", text, zip=True)
    Path("in.png").write_bytes(saved("PNG", pnginfo=info))
    command("convert in.png -o out.png --metadata all")
    assert leaks_in("in.png") == {"secret", "preview"} and leaks_in("out.png") == {"secret"}


@pytest.mark.parametrize(
    ("note", "left_by_all"), [(b"Apple iOS\0SECRET", {"secret"}), (b"OLYMPUS\0SECRET" + PREVIEW, set())], ids=[0, 1]
)
def test_maker_notes(command, note, left_by_all):
    exif = Image.Exif()
    exif.update({271: "Maker\0SECRET" if left_by_all else "Maker", 0x8769: {37500: note}})
    Path("in.jpg").write_bytes(saved("JPEG", exif=exif, comment="SECRET"))
    command("convert in.jpg -o safe.jpg --strict")
    command("convert in.jpg -o all.jpg --metadata all --strict")
    assert not leaks_in("safe.jpg") and Image.open("safe.jpg").getexif()[271] == "Maker"
    assert leaks_in("all.jpg") == left_by_all and (note in Path("all.jpg").read_bytes()) == bool(left_by_all)


def test_a_pngs_text(command):
    info = PngImagePlugin.PngInfo()
    for keyword in ("GPSLatitude", "exif:GPSLatitude", "Location", "Comment", "Source"):
        info.add_text(keyword, "SECRET", zip=keyword == "Location")
    info.add_itxt("Title", "Früh", "de", "Titel", zip=True)
    info.add(b"zTXt", b"Author\0\0" + zlib.compress(b"Ann") + b"SECRET")
    info.add_text("Copyright", "CC0")
    Path("in.png").write_bytes(saved("PNG", pnginfo=info))
    assert ["GPS" in each for each in command("convert in.png -o safe.png").notes] == [True]
    assert Image.open("safe.png").text == {"Title": "Früh", "Author": "Ann", "Copyright": "CC0"}
    assert not leaks_in("safe.png")
    command("convert in.png -o all.png --metadata all --strict")
    assert Image.open("all.png").text["Location"] == "SECRET"


def test_a_panorama_stays_one_while_its_pixels_stay(command):
    packet = xmp_of('xmlns:p="http://ns.google.com/photos/1.0/panorama/" p:ProjectionType="equirectangular"')
    Path("in.jpg").write_bytes(saved("JPEG", xmp=packet.encode()))
    assert b"equirectangular" in command("blur in.jpg --format jpg --strict").stdout
    moved = command("flip in.jpg --format jpg")
    assert b"equirectangular" not in moved.stdout and "panorama" in moved.notes[0]


def test_gdals_copy_of_exif_goes_and_a_maps_own_items_stay(command):
    items = {"EXIF_GPSLatitude": "SECRET", "EXIF_BodySerialNumber": "SECRET", "EXIF_Model": "K-1", "SENSOR": "OLI"}
    text = "".join(f'<Item name="{name}">{value}</Item>' for name, value in items.items())
    scale = (33550, "d", 3, (30, 30, 0))
    tifffile.imwrite("in.tif", PIXELS, extratags=[(42112, "s", 0, f"<GDALMetadata>{text}</GDALMetadata>"), scale])
    command("convert in.tif -o out.tif")
    with tifffile.TiffFile("out.tif") as result:
        found = result.pages[0].tags
        assert re.findall(r">([\w-]+)</Item", found[42112].value) == ["K-1", "OLI"] and found[33550].value == (
            30,
            30,
            0,
        )


@pytest.mark.parametrize(
    ("kind", "content"),
    [(b"mmod", b"mmod" + bytes(12) + b"SECR" + bytes(20)), (b"meta", b"dict" + "EDID_serial SECR".encode("utf-16-be"))],
    ids=["macOS", "colord"],
)
def test_a_monitors_serial_number(command, kind, content):
    icc = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    struct.pack_into(">4sII", icc, icc.index(b"cprt"), kind, len(icc), len(content))
    icc = (len(icc) + len(content)).to_bytes(4) + icc[4:] + content
    Path("in.png").write_bytes(saved("PNG", icc_profile=icc))
    command("convert in.png -o out.png --strict")
    found = Image.open("out.png").info["icc_profile"]
    assert b"SECR" not in found.replace(b"\0", b"") and found[100 : -len(content)] == icc[100 : -len(content)]
    assert "sRGB" in ImageCms.getProfileDescription(io.BytesIO(found))


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("convert in.jpg other.png", "other.png"),
        ("vips copy in.jpg other.png", "other.png"),
        ("vips copy in.jpg other.webp", "other.webp"),
        ("vips copy in.jpg other.tif[bigtiff]", "other.tif"),
        ("cjxl in.jpg other.jxl", "other.jxl"),
        ("avifenc -s 10 in.jpg other.avif", "other.avif"),
        ("gdal_translate -q in.jpg other.tif", "other.tif"),
    ],
)
@pytest.mark.sweep(2)
def test_what_other_programs_wrote(command, photo, tool, tags, line, path):
    photo("jpg")
    tool(line)
    outputs = ["out.png", "out.tif"]
    for output in outputs:
        command(f"convert {path} -o {output}")
        assert not leaks_in(output)
    assert not [key for found in tags(*outputs) for key in found if "GPS" in key]
    assert b"K-1" in Path("out.tif").read_bytes() or "Zoë".encode() in Path("out.tif").read_bytes()


@pytest.mark.parametrize(("choice", "kept"), [("safe", ["Author"]), ("all", ["Author", "Comment", "GPSPosition"])])
def test_the_text_of_a_png_that_gdal_has_copied_into_a_tiff(command, tool, choice, kept):
    Image.fromarray(PIXELS).save(preview := io.BytesIO(), "JPEG")
    texts = PngImagePlugin.PngInfo()
    for keyword in ("Author", "Comment", "GPSPosition"):
        texts.add_text(keyword, "words")
    texts.add_text("Raw profile type iptc", f"\niptc\n 9\n1c02ca0000{preview.getvalue().hex()}\n")
    texts.add_text(
        "XML:com.adobe.xmp", f"<x>{base64.b64encode(preview.getvalue()).decode() if choice == 'all' else 1}</x>"
    )
    Image.fromarray(PIXELS).save("in.png", pnginfo=texts)
    tool("gdal_translate -q in.png in.tif")
    command(f"crop 1 1 1 1 in.tif -o out.tif --metadata {choice}")
    with tifffile.TiffFile("out.tif") as result:
        assert re.findall(r'<Item name="([^"]+)">', result.pages[0].tags[42112].value) == kept


@pytest.mark.parametrize(("place", "odd"), [("", ["Notes", "Source", "Zuhause"]), ("-a_ullr 0 9 9 0", [])])
def test_any_other_text_that_gdal_has_copied_goes(command, tool, place, odd):
    texts = PngImagePlugin.PngInfo()
    for keyword in ("Location", "OwnerName", "Serial Number", "parameters", "Raw profile type app1", *odd):
        texts.add_text(keyword, "SECRET")
    texts.add_text("Creation Time", "at noon")
    Image.fromarray(PIXELS).save("in.png", pnginfo=texts)
    tool(f"gdal_translate -q {place} in.png in.tif")
    command("convert in.tif -o out.tif")
    assert b"SECRET" not in Path("out.tif").read_bytes() and b"at noon" in Path("out.tif").read_bytes()
