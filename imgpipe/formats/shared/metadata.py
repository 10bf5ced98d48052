"""Holds all that passes from a reader to a writer, other than values. `claims.py` keeps it true of a result."""

from typing import Any, NamedTuple

from imgpipe.formats.shared.coding import Coding
from imgpipe.formats.shared.units import MICROMETRE, Spacing
from imgpipe.graph.placement import Grid
from imgpipe.graph.provenance import Provenance
from imgpipe.graph.types import Scaling


class BandItem(NamedTuple):
    """Holds an entry of GDAL's metadata. `marks` are its XML attributes, less the number of its `band`."""

    band: int | None
    marks: tuple[tuple[str, str], ...]
    text: str


class Metadata(NamedTuple):
    """Holds all that a file says about its values, in one form for every format."""

    # How the input was stored.
    big_endian: bool = False
    coding: Coding = Coding()
    concatenated: bool = False
    """Whether each frame was a whole picture of its own, as in a video pipe."""
    is_stack_of_files: bool = False
    """Whether the frames come from several files. The other fields then come from the first of them."""
    has_scales: bool = False
    """Whether the input is the largest scale of a pyramid."""
    # What the values stand for.
    has_classes: bool = False
    """Whether the values are the numbers of classes or objects."""
    scaling: Scaling = ()
    """The scale and offset that make the values physical, from `band_items` or `attributes`. Empty under --stored."""
    had_palette: bool = False
    """Whether the values are the colours of one palette, whose numbers could be read instead."""
    # Photographs.
    icc: bytes | None = None
    colour_chunks: tuple[tuple[bytes, bytes], ...] = ()
    """PNG's chunks about colour, each by its name. Other formats give their primaries and curve as a cICP chunk."""
    has_usual_colour: bool = False
    """Whether `colour_chunks` say what readers assume anyway."""
    tone_mapping: bytes = b""
    """A JPEG XL's intensity target and its other levels of light, as in its header, unless they are the usual."""
    texts: tuple[tuple[bytes, bytes], ...] = ()
    """A PNG's chunks of text, each by its name."""
    rgb_channels: int = 0
    """How many channels there are, if the first three are RGB."""
    palette: bytes = b""
    """If the values are class numbers: red, green, blue and alpha for each, as uint16."""
    maximum: int | None = None
    """The value of white, if the file states one, as a PNM or a 12-bit JPEG does."""
    dpi: tuple[float, float] | None = None
    exif: bytes | None = None
    xmp: bytes | None = None
    iptc: bytes | None = None
    # Frames.
    durations: tuple[float, ...] = ()
    """Milliseconds for each frame."""
    plays: int = 0
    """How often an animation plays. 0 is endless."""
    video: tuple[str, ...] = ()
    """A Y4M header's tags, less the size."""
    # Stacks.
    axes: tuple[tuple[str, int], ...] = ()
    """The axes that the frames run along, with their sizes, the slowest first: z, t, c and others."""
    has_given_axes: bool = False
    """Whether the user named `axes`. A .npy then has them too, in the place of one axis of frames."""
    has_mixed_frames: bool = False
    """Whether its frames are the planes of several unequal stacks, one after another."""
    dimensions: tuple[tuple[str, str], ...] = ()
    """The file's own name for each axis. Ours are those of `axes`, or the letters of a layout in capitals."""
    spacings: tuple[tuple[str, Spacing], ...] = ()
    """The distance between pixels or frames along x, y, z and t."""
    origin: tuple[tuple[str, float], ...] = ()
    """Where the first pixel's centre lies along each axis of `spacings`, in the same unit."""
    states_origin: bool = False
    """Whether the file stated its origin. Otherwise that was at 0."""
    channel_names: tuple[str, ...] = ()
    channel_colours: tuple[bytes, ...] = ()
    """For each channel, a table of 256 reds, greens and blues."""
    channel_windows: tuple[tuple[float, float, float, float], ...] = ()
    """For each channel, the values that a viewer shows as black and as white, and the least and most that it offers."""
    dialect: str = ""
    """The convention by which a TIFF described its stack: imagej or ome."""
    # Missing pixels.
    nodata: float | None = None
    has_mask: bool = False
    # Maps and instruments.
    band_items: tuple[BandItem, ...] = ()
    attributes: tuple[tuple[str, Any], ...] = ()
    member: str = ""
    """The data set's name in its file."""
    # These describe the input. Their format's writer applies `provenance` to them.
    geo: tuple[tuple[int, Any], ...] = ()
    """GeoTIFF tags."""
    grid: Grid | None = None
    fits: str = ""
    fits_axes: tuple[str, ...] = ()
    """What each axis of a FITS image is to us, from NAXIS1 on, named as in `dimensions`. "" is one of length 1."""
    mrc: bytes = b""
    provenance: Provenance = Provenance()
    # Losses, in words.
    uncarried: tuple[str, ...] = ()
    """What else the file says; no writer takes it."""
    outdated: tuple[str, ...] = ()
    """What was left out, since it may not be true of the result."""

    def described(self) -> dict[str, str]:
        """Gives the fields that a user would miss, with their names in words."""
        found = {name: words for name, words in _WORDS.items() if getattr(self, name)}
        if self.nodata is not None:
            found["nodata"] = _WORDS["nodata"]
        if len([size for _, size in self.axes if size > 1]) < 2:
            found.pop("axes", None)
        if self.has_usual_colour:
            found.pop("colour_chunks", None)
        if len(self.durations) < 2:
            found.pop("durations", None)
        if not self.states_origin:
            found.pop("origin", None)
        return found

    def with_voxel(self, metres: tuple[float, ...]) -> "Metadata":
        """States a voxel's size along x, y and z, where that is not 0. The file's unit stays, if it is a length."""
        spacings = dict(self.spacings)
        for axis, size in zip("xyz", metres, strict=True):
            unit = spacings[axis].unit if axis in spacings and spacings[axis].length_in("m") else MICROMETRE
            if size:
                spacings[axis] = Spacing(float(f"{size / Spacing(1, unit).length_in('m'):.12g}"), unit)
        return self._replace(spacings=tuple(spacings.items()))

    def without_descriptions(self) -> "Metadata":
        """Keeps only what is needed to read the values, for --metadata none."""
        names = (*_NEEDED, "axes", "has_given_axes") if self.has_given_axes else _NEEDED
        return Metadata(**{name: getattr(self, name) for name in names})


_NEEDED = (
    "has_classes",
    "scaling",
    "big_endian",
    "concatenated",
    "maximum",
    "nodata",
    "has_mask",
    "palette",
    "rgb_channels",
    "video",
    "member",
)
_WORDS = {
    "icc": "colour profile",
    "colour_chunks": "gamma or colour space",
    "tone_mapping": "intensity target",
    "palette": "palette",
    "maximum": "maximum value",
    "texts": "title, author or other text",
    "exif": "EXIF",
    "xmp": "XMP",
    "iptc": "IPTC",
    "durations": "frame times",
    "axes": "axes",
    "spacings": "pixel size",
    "origin": "position",
    "channel_names": "channel names",
    "channel_colours": "channel colours",
    "channel_windows": "display window",
    "geo": "georeferencing",
    "band_items": "band names, scales or other GDAL metadata",
    "nodata": "nodata value",
    "fits": "FITS header",
    "mrc": "MRC header",
    "attributes": "attributes",
}
