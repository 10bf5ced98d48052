"""Describes the pixel formats of cameras and video.

Their bytes enter and leave a graph as they are, as a *sheet* of rows.
"""

from typing import NamedTuple

from imgpipe.graph.types import UINT8, UINT16, DType, Narrow, PixelType, Shape, ceil_div
from imgpipe.messages.errors import UsageError, suggest


class Field(NamedTuple):
    """Says where some bits of a component lie in a group of bytes, which is read as one little-endian number."""

    letter: str
    bits: int
    starts: tuple[int, ...]
    """The place of the field's lowest bit, for each pixel of the group."""


class PixelFormat(NamedTuple):
    """Describes how a pixel format lays out its components.

    A row is groups of `pixels` pixels, whose items `group` names. `planes` have the chroma, in rows of their own.
    Letters are components: y is grey or luma. # is a byte whose bits `fields` describe.
    """

    group: str
    planes: tuple[str, ...] = ()
    pixels: int = 1
    chroma: tuple[int, int] = (1, 1)
    """How many rows and columns share one sample of chroma."""
    bits: int = 8
    big_endian: bool = False
    spare_bits: int = 0
    """How many low bits of each item do not belong to its value."""
    fields: tuple[Field, ...] = ()
    """Where the components lie, each from its high bits to its low ones, if they do not fill items of their own."""
    has_whole_groups: bool = False
    """Whether the width has to be whole groups, since its definition does not pad rows."""

    @property
    def letters(self) -> str:
        """Gives its components, each once, in the order of its name."""
        return "".join(dict.fromkeys([each.letter for each in self.fields] or self.group + "".join(self.planes)))

    @property
    def is_yuv(self) -> bool:
        return "u" in self.group + "".join(self.planes)

    @property
    def is_rgb(self) -> bool:
        return "r" in self.letters


def _mipi(bits: int, pixels: int) -> PixelFormat:
    """Describes a RAW format of MIPI CSI-2: a byte of high bits for each pixel, and then all their low bits."""
    high = Field("y", 8, tuple(range(0, 8 * pixels, 8)))
    low = Field("y", bits - 8, tuple(range(8 * pixels, bits * pixels, bits - 8)))
    return PixelFormat("#" * (bits * pixels // 8), pixels=pixels, bits=bits, fields=(high, low))


_PLANAR = {
    f"yuv{name}p{bits}le" if bits > 8 else f"yuv{name}p": PixelFormat("y", ("u", "v"), chroma=chroma, bits=bits)
    for name, chroma in (("420", (2, 2)), ("422", (1, 2)), ("444", (1, 1)))
    for bits in (8, 10, 12, 16)
}
PIXEL_FORMATS = {
    "raw10": _mipi(10, pixels=4),
    "raw12": _mipi(12, pixels=2),
    "raw14": _mipi(14, pixels=4),
    "mono12p": PixelFormat("###", pixels=2, bits=12, fields=(Field("y", 12, (0, 12)),), has_whole_groups=True),
    "gray": PixelFormat("y"),
    **{f"gray{bits}le": PixelFormat("y", bits=bits) for bits in (10, 12, 16)},
    "gray16be": PixelFormat("y", bits=16, big_endian=True),
    **{name: PixelFormat(name.removesuffix("24")) for name in ("rgb24", "bgr24", "rgba", "bgra")},
    "rgb565le": PixelFormat("##", fields=(Field("r", 5, (11,)), Field("g", 6, (5,)), Field("b", 5, (0,)))),
    "nv12": PixelFormat("y", ("uv",), chroma=(2, 2)),
    "nv21": PixelFormat("y", ("vu",), chroma=(2, 2)),
    "p010le": PixelFormat("y", ("uv",), chroma=(2, 2), bits=10, spare_bits=6),
    **{f"{order}422": PixelFormat(order, pixels=2, chroma=(1, 2)) for order in ("yuyv", "uyvy")},
    **_PLANAR,
}
# The weights of red and blue in luma. jpeg also stands for the full range.
MATRICES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593), "jpeg": (0.299, 0.114)}
RANGES = ("limited", "full")


def pixel_format_named(name: str) -> str:
    """Gives a pixel format's name in lower case, or refuses it."""
    if name.lower() not in PIXEL_FORMATS:
        raise UsageError(f"unknown pixel format {name!r}; {suggest(name, list(PIXEL_FORMATS))}")
    return name.lower()


class Siting(NamedTuple):
    """Says along which axes a sample of chroma lies on the first of its two pixels, rather than between them."""

    down: bool = False
    across: bool = False

    @property
    def offset(self) -> tuple[float, float]:
        """Gives how far a sample lies from the middle of its pixels, along x and y."""
        return -0.5 * self.across, -0.5 * self.down


def usual_siting(form: PixelFormat) -> Siting:
    """Gives the siting that a Y4M has unless it names another: on the left in 4:2:2, and otherwise in the middle."""
    return Siting(across=form.chroma == (1, 2))


class Plane(NamedTuple):
    """Says where a plane of a pixel format lies in a sheet that is read, and its size in items."""

    top: int
    left: int
    height: int
    width: int


class Packing(NamedTuple):
    """Describes frames of one size in one pixel format. With `luma`, Y is grey as it is, with no matrix."""

    name: str
    width: int
    height: int
    matrix: str = "bt601"
    luma: bool = False
    range: str | None = None
    """One of `RANGES`, if it is not that of the matrix."""
    apart: bool = False
    """Whether Y, U and V are filtered as they are, each at its own size."""
    siting: Siting | None = None
    """Where its chroma lies, if a header says so."""
    heeds_siting: bool = False
    """Whether chroma goes from and to those very places. Otherwise it is repeated and averaged, which loses nothing."""
    maximum: int | None = None
    """The white of the values to be packed, if they are to be scaled from that to the white of its type."""
    is_interlaced: bool = False
    """Whether even and odd rows are two *fields*, which show two moments."""

    @property
    def has_chroma_by_fields(self) -> bool:
        """Tells whether the rows of U and V serve the two fields in turn, each for two rows of its own field."""
        return self.is_interlaced and self.format.chroma[0] > 1

    @property
    def heeded_siting(self) -> Siting:
        """Gives the siting that conversions use: the middle, unless it `heeds_siting`, and always down a field."""
        siting = self.siting if self.siting and self.heeds_siting else Siting()
        return siting._replace(down=False) if self.has_chroma_by_fields else siting

    @property
    def has_full_range(self) -> bool:
        return self.range == "full" if self.range else self.matrix == "jpeg"

    @property
    def format(self) -> PixelFormat:
        return PIXEL_FORMATS[self.name]

    @property
    def item(self) -> DType:
        """Gives the type of a sheet's items."""
        return UINT16 if self.format.bits > 8 and not self.format.fields else UINT8

    @property
    def pixel_type(self) -> PixelType:
        return {8: UINT8, 16: UINT16}.get(self.format.bits, Narrow("u", self.format.bits))

    @property
    def has_alpha(self) -> bool:
        return "a" in self.format.group

    @property
    def channels(self) -> int:
        """Gives the number of channels once it is unpacked."""
        return 1 if self.format.is_yuv and self.luma else len(self.format.letters)

    @property
    def objection_to_width(self) -> str | None:
        """Says why rows of this width cannot be packed so, if they cannot."""
        if self.format.has_whole_groups and self.width % self.format.pixels:
            return f"{self.name} needs a width that is a multiple of {self.format.pixels}, not {self.width}"
        return None

    @property
    def planes(self) -> list[Plane]:
        """Gives the planes in the order of a file. In a sheet, those of chroma lie side by side under the first."""
        form = self.format
        rows, columns = ceil_div(self.height, form.chroma[0]), ceil_div(self.width, form.chroma[1])
        first = Plane(0, 0, self.height, ceil_div(self.width, form.pixels) * len(form.group))
        return [
            first,
            *(Plane(self.height, n * columns, rows, columns * len(each)) for n, each in enumerate(form.planes)),
        ]

    def chroma_size(self, width: int, height: int) -> tuple[int, int]:
        """Gives the width and height of U and V, for luma of this size."""
        return ceil_div(width, self.format.chroma[1]), ceil_div(height, self.format.chroma[0])

    def unpacked(self, frames: int) -> Shape:
        """Gives the shape of this many `frames` once they are unpacked."""
        return Shape(frames, 1, self.channels, self.height, self.width)
