"""Lists all that `--metadata safe` lets through.

That is exposure, time, camera and lens model, creator, copyright, caption and keywords, and what a viewer needs.
"""

from imgpipe.formats.shared.photo.iptc import FRAMING

# EXIF's tags, with their names in the standard, which XMP and GDAL use too.
FIRST_TEXTS = {270: "ImageDescription", 271: "Make", 272: "Model", 306: "DateTime", 315: "Artist", 33432: "Copyright"}
# The title, author, keywords and subject that Windows writes, in UTF-16.
WINDOWS_TEXTS = {40091, 40093, 40094, 40095}
DETAIL_TEXTS = {
    0x9003: "DateTimeOriginal",
    0x9004: "DateTimeDigitized",
    0x9010: "OffsetTime",
    0x9011: "OffsetTimeOriginal",
    0x9012: "OffsetTimeDigitized",
    0x9290: "SubSecTime",
    0x9291: "SubSecTimeOriginal",
    0x9292: "SubSecTimeDigitized",
    0xA433: "LensMake",
    0xA434: "LensModel",
    0xA436: "ImageTitle",
    0xA437: "Photographer",
}
DETAIL_NUMBERS = {
    0x829A: "ExposureTime",
    0x829D: "FNumber",
    0x8822: "ExposureProgram",
    0x8827: "PhotographicSensitivity",
    0x8830: "SensitivityType",
    0x8831: "StandardOutputSensitivity",
    0x8832: "RecommendedExposureIndex",
    0x8833: "ISOSpeed",
    0x9000: "ExifVersion",
    0x9101: "ComponentsConfiguration",
    0x9201: "ShutterSpeedValue",
    0x9202: "ApertureValue",
    0x9203: "BrightnessValue",
    0x9204: "ExposureBiasValue",
    0x9205: "MaxApertureValue",
    0x9206: "SubjectDistance",
    0x9207: "MeteringMode",
    0x9208: "LightSource",
    0x9209: "Flash",
    0x920A: "FocalLength",
    0xA000: "FlashpixVersion",
    0xA001: "ColorSpace",
    0xA20B: "FlashEnergy",
    0xA20E: "FocalPlaneXResolution",
    0xA20F: "FocalPlaneYResolution",
    0xA210: "FocalPlaneResolutionUnit",
    0xA215: "ExposureIndex",
    0xA402: "ExposureMode",
    0xA403: "WhiteBalance",
    0xA404: "DigitalZoomRatio",
    0xA405: "FocalLengthIn35mmFilm",
    0xA406: "SceneCaptureType",
    0xA407: "GainControl",
    0xA432: "LensSpecification",
    0xA500: "Gamma",
}
# By this text, a camera says that the colours are Adobe RGB.
INTEROPERABILITY_TEXTS = {1: "InteroperabilityIndex"}
EXIF_NAMES = {*FIRST_TEXTS.values(), *DETAIL_TEXTS.values(), *DETAIL_NUMBERS.values(), "ISOSpeedRatings"}

PANORAMA = "http://ns.google.com/photos/1.0/panorama/"
# For each of XMP's namespaces: its usual prefix, and its properties.
XMP = {
    "http://purl.org/dc/elements/1.1/": ("dc", {"creator", "date", "description", "rights", "subject", "title"}),
    "http://ns.adobe.com/xap/1.0/": ("xmp", {"CreateDate", "ModifyDate"}),
    "http://ns.adobe.com/xap/1.0/rights/": ("xmpRights", {"Marked", "UsageTerms", "WebStatement"}),
    "http://creativecommons.org/ns#": ("cc", {"attributionName", "license"}),
    "http://ns.adobe.com/photoshop/1.0/": ("photoshop", {"Credit", "DateCreated", "Headline"}),
    "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/": ("Iptc4xmpCore", {"AltTextAccessibility"}),
    "http://ns.adobe.com/lightroom/1.0/": ("lr", {"hierarchicalSubject"}),
    "http://ns.adobe.com/tiff/1.0/": ("tiff", EXIF_NAMES),
    "http://ns.adobe.com/exif/1.0/": ("exif", EXIF_NAMES),
    "http://cipa.jp/exif/1.0/": ("exifEX", EXIF_NAMES),
    "http://ns.adobe.com/exif/1.0/aux/": ("aux", {"Lens", "LensInfo"}),
    PANORAMA: (
        "GPano",
        {
            "CroppedAreaImageHeightPixels",
            "CroppedAreaImageWidthPixels",
            "CroppedAreaLeftPixels",
            "CroppedAreaTopPixels",
            "FullPanoHeightPixels",
            "FullPanoWidthPixels",
            "PosePitchDegrees",
            "PoseRollDegrees",
            "ProjectionType",
            "UsePanoramaViewer",
        },
    ),
}
# The flash is the only structure among those.
FLASH_FIELDS = {"Fired", "Function", "Mode", "RedEyeMode", "Return"}

# The title, keywords, four dates and times, by-line, headline, credit, copyright and caption.
IPTC = FRAMING | {(2, number) for number in (5, 25, 55, 60, 62, 63, 80, 105, 110, 116, 120)}

# In lower case: PNG's own keywords, and those that exiftool and ImageMagick have for the same things.
PNG_KEYWORDS = {
    *(b"title", b"description", b"caption", b"keywords"),
    *(b"author", b"artist", b"copyright"),
    *(b"creation time", b"create-date", b"modify-date"),
    *(b"make", b"model"),
}
# In lower case: what else GDAL's entries about a whole picture may be called. They say what its values mean.
GDAL_NAMES = {"area_or_point", "scale", "scale_factor", "offset", "add_offset", "unit", "units", "wavelength"}
