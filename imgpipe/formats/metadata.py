"""All that passes from a reader to a writer, other than values."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from imgpipe.graph.placement import Placement
from imgpipe.graph.types import DType
from imgpipe.notes import note

_Entry = TypeVar("_Entry")

# Each with its length in metres, and its other names.
_UNITS: dict[str, tuple[float, str, *tuple[str, ...]]] = {
    "m": (1, "meter"),
    "cm": (1e-2, "centimeter"),
    "mm": (1e-3, "millimeter"),
    "\N{MICRO SIGN}m": (1e-6, "um", "micron", "micrometer", r"\u00b5m", "\N{GREEK SMALL LETTER MU}m"),
    "nm": (1e-9, "nanometer"),
    "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}": (1e-10, "angstrom", r"\u00c5"),
    "in": (0.0254, "inch"),
    "h": (0, "hour"),
    "min": (0, "minute"),
    "s": (0, "sec", "second"),
    "ms": (0, "msec", "millisecond"),
}
_FILL = "_FillValue"
# Attributes that are about where pixels lie.
_PLACING = ("element_size_um", "resolution", "offset", "transform", "scale", "pixelResolution", "voxel_size")


class Step(NamedTuple):
    """From one pixel or frame to the next."""

    size: float
    unit: str

    @property
    def symbol(self) -> str | None:
        """As OME writes the unit, if it is a known one."""
        if self.unit in _UNITS:
            return self.unit
        return next((symbol for symbol, (_, *names) in _UNITS.items() if self.unit.lower().rstrip("s") in names), None)

    @property
    def ascii_unit(self) -> str:
        return self.unit if self.unit.isascii() or not self.symbol else _UNITS[self.symbol][1]

    def length_in(self, symbol: str) -> float:
        """0 unless it is a length in a known unit."""
        return self.size * _UNITS[self.symbol][0] / _UNITS[symbol][0] if self.symbol else 0


class Metadata(NamedTuple):
    # How the input was stored.
    big_endian: bool = False
    lossy: bool = False
    concatenated: bool = False
    """Each frame was a whole picture of its own, as in a video pipe."""
    # Photographs.
    icc: bytes | None = None
    colour_chunks: tuple[tuple[bytes, bytes], ...] = ()
    has_usual_colour: bool = False
    """Whether those chunks say what readers assume anyway."""
    texts: tuple[tuple[bytes, bytes], ...] = ()
    """Chunks of a PNG."""
    rgb_channels: int = 0
    """How many channels there are, if the first three are RGB."""
    maximum: int | None = None
    dpi: tuple[float, float] | None = None
    exif: bytes | None = None
    xmp: bytes | None = None
    iptc: bytes | None = None
    # Frames.
    durations: tuple[float, ...] = ()
    """Milliseconds for each frame."""
    plays: int = 0
    """0 is endless."""
    video: tuple[str, ...] = ()
    """A Y4M header's tags, less the size."""
    # Stacks.
    axes: tuple[tuple[str, int], ...] = ()
    """Those that the frames run along, with their sizes, the slowest first: z, t, c and others."""
    steps: tuple[tuple[str, Step], ...] = ()
    """Along x, y, z and t."""
    channel_names: tuple[str, ...] = ()
    channel_colours: tuple[bytes, ...] = ()
    """Tables of 256 reds, greens and blues."""
    dialect: str = ""
    """imagej or ome."""
    # Maps and instruments. Positions in these are the input's, and writers apply `placement` to them.
    geo: tuple[tuple[int, Any], ...] = ()
    """GeoTIFF tags."""
    nodata: float | None = None
    fits: str = ""
    mrc: bytes = b""
    attributes: tuple[tuple[str, Any], ...] = ()
    member: str = ""
    """The data set's name in its file."""
    placement: Placement = Placement()
    uncarried: tuple[str, ...] = ()
    """What else the file says, in words; no writer takes it."""

    def described(self) -> dict[str, str]:
        """The fields that a user would miss, with their names in words."""
        found = {name: words for name, words in _WORDS.items() if getattr(self, name) not in (None, (), "", b"")}
        if len([size for _, size in self.axes if size > 1]) < 2:
            found.pop("axes", None)
        if self.has_usual_colour:
            found.pop("colour_chunks", None)
        if len(self.durations) < 2:
            found.pop("durations", None)
        return found

    def with_attributes(self, attributes: dict[str, Any]) -> "Metadata":
        fill = np.ravel(attributes.get(_FILL, []))
        nodata = float(fill[0]) if fill.size == 1 and fill.dtype.kind in "iuf" else None
        kept = tuple(each for each in attributes.items() if each[0] != _FILL or nodata is None)
        return self._replace(attributes=kept, nodata=nodata)

    def all_attributes(self, dtype: DType) -> dict[str, Any]:
        return dict(self.attributes) | ({} if self.nodata is None else {_FILL: np.array(self.nodata).astype(dtype)})

    def without_descriptions(self) -> "Metadata":
        """What is left is needed to read the values."""
        return Metadata(
            self.big_endian, self.lossy, self.concatenated, maximum=self.maximum, nodata=self.nodata
        )._replace(rgb_channels=self.rgb_channels, video=self.video, member=self.member)

    def moved(self, placement: Placement, axes: tuple[tuple[str, int], ...]) -> "Metadata":
        """True of a result with this placement."""
        if placement == Placement():
            return self._replace(axes=axes)
        picks, sources = dict(placement.picks), "yx" if placement.is_turned else "xy"
        spans = abs(placement.matrix[:2, :2].sum(0)).tolist()
        factors = {new: (old, span) for new, old, span in zip("xy", sources, spans, strict=True)}
        frames = picks.get("", range(len(self.durations)))
        factors |= {axis: (axis, _stride(picks.get(axis, picks.get("", range(2))))) for axis in "zt"}
        old = dict(self.steps)
        if any(axis in old and not factors[axis][1] and len(picks.get(axis, picks.get("")) or ()) > 1 for axis in "zt"):
            note("lost step", "the frames are no longer evenly spaced, so their step does not carry over; pick a slice")
        if stale := [name for name, _ in self.attributes if name in _PLACING]:
            note("lost attributes", f"left out the attribute {stale[0]}, since the pixels have moved; set it anew")
        return self._replace(
            placement=placement,
            attributes=tuple(each for each in self.attributes if each[0] not in stale),
            axes=axes,
            steps=tuple(
                (new, Step(old[was].size * by, old[was].unit))
                for new, (was, by) in factors.items()
                if was in old and by
            ),
            dpi=self.dpi and (self.dpi["xy".index(sources[0])] / spans[0], self.dpi["xy".index(sources[1])] / spans[1]),
            durations=_picked(self.durations, frames),
            video=tuple(_reshaped(tag, placement) for tag in self.video),
            channel_names=_picked(self.channel_names, picks.get("c", range(len(self.channel_names)))),
            channel_colours=_picked(self.channel_colours, picks.get("c", range(len(self.channel_colours)))),
        )


_WORDS = {
    "icc": "colour profile",
    "colour_chunks": "gamma or colour space",
    "maximum": "maximum value",
    "texts": "title, author or other text",
    "exif": "EXIF",
    "xmp": "XMP",
    "iptc": "IPTC",
    "durations": "frame times",
    "axes": "axes",
    "steps": "pixel size",
    "channel_names": "channel names",
    "channel_colours": "channel colours",
    "geo": "georeferencing",
    "nodata": "nodata value",
    "fits": "FITS header",
    "mrc": "MRC header",
    "attributes": "attributes",
}


def _stride(picks: Sequence[int] | None) -> int:
    """0 unless they are evenly spaced."""
    return abs(picks.step) if isinstance(picks, range) else 0


def _picked(entries: tuple[_Entry, ...], picks: Sequence[int] | None) -> tuple[_Entry, ...]:
    return tuple(entries[n] for n in picks) if entries and picks and max(picks) < len(entries) else ()


def _reshaped(tag: str, placement: Placement) -> str:
    """A turn changes the shape of a video's pixels, and any change of rows ends its fields."""
    sides = tag[1:].split(":")
    if tag[0] == "A" and placement.is_turned and len(sides) == 2:
        return f"A{sides[1]}:{sides[0]}"
    if tag[0] == "F" and (step := _stride(dict(placement.picks).get("", range(2)))) > 1 and sides[-1].isdigit():
        return f"F{sides[0]}:{int(sides[-1]) * step}"
    return "I?" if tag in ("It", "Ib") and (placement.affine[4] != 1 or placement.affine[5] % 2) else tag
