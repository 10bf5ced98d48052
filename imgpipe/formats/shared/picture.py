"""Holds what picture formats share. docs/formats.md has the rules that give their true pixels."""

import re
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from imgpipe.formats.shared.base import HEAD_BYTES, Format, Input, NotRaw, Origin, Output, ReadOptions, decoding
from imgpipe.formats.shared.colours import palette_bytes
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.whole import EncodedWhole
from imgpipe.graph import layout as layouts
from imgpipe.graph.colour_spaces import Space, in_srgb
from imgpipe.graph.types import UINT8, Array, ceil_div
from imgpipe.machine import memory
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError, UsageError
from imgpipe.messages.notes import note
from imgpipe.storage.boxes import FilledLater, InMemory, Means, Reader
from imgpipe.storage.files import File, Sink

ORIENTATION_TAG = 274
PHOTOGRAPHIC = ("exif", "xmp", "iptc")
_USUAL_PIXEL_BYTES = 3
_PADDING = rb"[\0\s]*"


class Smaller(NamedTuple):
    """Describes how a picture can be decoded at a smaller size, with one mean for each square of its pixels."""

    fill: Callable[[Array, int], object]
    """Decodes into an (H, W, C) array in the stored orientation. Its second argument is the squares' side."""
    units: dict[int, int]
    """The sides that the squares may have, each with the most pixels in a line that then share a colour."""


class Picture(NamedTuple):
    """Holds a picture's `pixels` as (N, H, W, C), with its metadata."""

    pixels: Array
    has_alpha: bool = False
    metadata: Metadata = Metadata()
    fill: Callable[[], object] | None = None
    """If given, `pixels` are blank until it is called, so that planning a job decodes nothing."""
    coded: memoryview | None = None
    """What `fill` decodes, if a GPU may do that instead."""
    orientation: int = 1
    """The EXIF orientation by which `pixels` are a turned or mirrored view of what is stored."""
    smaller: Smaller | None = None

    def filled(self) -> Array:
        """Decodes the pixels if they were left blank, and gives them."""
        if self.fill:
            self.fill()
        return self.pixels


class Undecoded(FilledLater):
    """Reads a picture that is decoded only when its pixels are first needed. `title` names its format in errors."""

    def __init__(self, picture: Picture, title: str) -> None:
        super().__init__(layouts.five_axes(picture.pixels, "nhwc"), decoding(title)(picture.filled))
        self.picture, self._title = picture, title

    def means(self, largest_unit: int) -> Means | None:
        if self.picture.smaller is None:
            return None
        (fill, units), orientation = self.picture.smaller, self.picture.orientation
        if not (unit := max((each for each, shared in units.items() if shared <= largest_unit), default=0)):
            return None
        _, height, width, channels = self.picture.pixels.shape
        size = ceil_div(height, unit), ceil_div(width, unit)
        stored = np.empty((1, *(size[::-1] if orientation in (5, 6, 7, 8) else size), channels), self.dtype)
        pixels = oriented(stored, orientation)
        # The squares that the picture's edges cut short are stored last.
        _, down, across, _ = self.picture.pixels.strides
        leads = -height % unit if down < 0 else 0, -width % unit if across < 0 else 0
        return Means(Undecoded(Picture(pixels, fill=lambda: fill(stored[0], unit)), self._title), unit, leads)


class Budget(NamedTuple):
    """Holds the limits for decoding one file: it refuses a picture, or waits for its memory, before that starts.

    It also says what to decode the picture to.
    """

    file_bytes: int
    max_pixels: int | None
    spent: int = 0
    """The pixels of the file's earlier pictures, which count towards the limit too."""
    copies: float = Format.copies
    palette: str | None = None
    """What a palette picture is to be decoded to, if that was asked for: its colours, or its index of classes."""
    headers_only: bool = False
    """Whether the pixels may be left blank, where the header tells their shape and type."""

    @property
    def wants_index(self) -> bool:
        return self.palette == "index"

    def check(self, pixels: int) -> None:
        """Refuses a picture of too many pixels, and otherwise waits for the memory to decode it."""
        self.check_limit(pixels)
        memory.claim("decoded", int(self.copies * _USUAL_PIXEL_BYTES * (pixels + self.spent)))

    def check_limit(self, pixels: int) -> None:
        """Refuses more pixels than --max-pixels allows, or than a file of this length is likely to hold."""
        pixels, most = pixels + self.spent, self.max_pixels or limits.DECODED_PIXELS
        if pixels > most:
            raise DataError(f"claims {pixels} pixels, past the limit of {most}; if that is real, raise --max-pixels")
        if self.max_pixels is None and pixels > max(10**8, limits.PIXELS_A_BYTE * self.file_bytes):
            raise DataError(
                f"claims {pixels} pixels in only {self.file_bytes} bytes; if that is real, give --max-pixels"
            )


class Contents(NamedTuple):
    """Holds what was read from a picture's file. The fields are named as in `Input`."""

    values: Reader
    has_alpha: bool
    metadata: Metadata
    mask: Reader | None = None
    heeds_palette: bool = False
    """Whether --palette has an effect on this file."""
    has_bands: bool = False


class PictureFormat(Format):
    """A PictureFormat is one whose files have a colour model and metadata, as those of PNG and TIFF do."""

    picture = True
    holds_numbers = False
    carries: tuple[str, ...] = ()
    most_dpi = 0
    """The highest resolution that it can state, or 0 if it states none."""
    has_palette_alpha = False
    is_for_viewing = True

    def open(self, origin: Origin, options: ReadOptions) -> Input:
        if not self.starts(origin.head):
            raise self.impostor()
        with decoding(self.name.upper()):
            found = self.read(origin, options)
        shape = found.values.shape
        if options.size not in (None, (shape.width, shape.height)):
            raise NotRaw(f"is a {self.name.upper()} picture of {shape}, not raw pixels; leave out --size")
        layout = "nhwc" if shape.frames > 1 else "hwc" if shape.channels > 1 else "hw"
        heeds_palette = found.heeds_palette or found.metadata.palette or options.palette == "colours"
        used = ("max_pixels", "palette") if heeds_palette else ("max_pixels",)
        return Input(
            self,
            found.values,
            layout,
            used,
            has_alpha=found.has_alpha,
            metadata=found.metadata,
            mask=found.mask,
            has_bands=found.has_bands,
        )

    @abstractmethod
    def read(self, origin: Origin, options: ReadOptions) -> Contents:
        """Reads a file that `open` has recognised. Whatever a library raises here becomes an error for users."""

    def holds_palette(self, output: Output) -> bool:
        """Tells whether this output's values can be written as the numbers of a palette."""
        return output.shape.channels == 1 and output.dtype == UINT8

    def applicable(self, output: Output) -> Metadata:
        """Gives an output's metadata, less any profile, palette or resolution that does not suit this file.

        A profile describes one colour space, and durations one count of frames. For another count, each frame gets 100
        ms.
        """
        old = output.metadata
        colours = 3 if old.palette and self.holds_palette(output) else output.colours
        space = {1: b"GRAY", 3: b"RGB "}.get(colours)
        return old._replace(
            icc=old.icc if old.icc and old.icc[16:20] == space else None,
            palette=old.palette if self.holds_palette(output) else b"",
            dpi=old.dpi if old.dpi and all(0 < dpi <= self.most_dpi for dpi in old.dpi) else None,
            durations=old.durations if len(old.durations) == output.shape.frames else (100,) * output.shape.frames,
        )

    def note_losses(self, output: Output) -> None:
        metadata, applicable = output.metadata, self.applicable(output)
        lost = ["resolution"] if metadata.dpi and 0 < self.most_dpi < max(metadata.dpi) else []
        lost += ["palette"] if metadata.palette and not applicable.palette else []
        if applicable.palette and not self.has_palette_alpha and palette_bytes(metadata.palette)[:, 3].min() < 255:
            lost.append("palette's transparency")
        true = metadata._replace(
            maximum=None if self.is_for_viewing else metadata.maximum,
            icc=applicable.icc,
            palette=applicable.palette,
            uncarried=(*metadata.uncarried, *lost),
            outdated=(*metadata.outdated, *(["colour profile"] if metadata.icc and not applicable.icc else [])),
        )
        super().note_losses(output._replace(metadata=true))


class WholePicture(PictureFormat, EncodedWhole):
    """A WholePicture is a format whose files are decoded and encoded in memory.

    Several pictures in a row, as from `ffmpeg -f image2pipe`, are frames.
    """

    types: tuple[str, ...] = ("uint8",)
    has_trailers = False
    """Whether a picture of another size after the first is an extra, such as a preview, rather than a mistake."""

    @abstractmethod
    def decode(self, data: memoryview, budget: Budget) -> tuple[Picture, int]:
        """Gives the picture that `data` starts with, and how many bytes it takes."""

    @abstractmethod
    def encode(self, picture: Picture, output: Output) -> bytes:
        """Gives the bytes of a file that holds this picture."""

    def white_for(self, output: Output) -> int:
        """Gives the value that viewers will take for white in this file of unsigned pixels."""
        return int(np.iinfo(output.dtype).max)

    def as_shown(self, pixels: Array, output: Output) -> Array:
        """Scales pixels with a lower white than their type's to the file's. Overshoot saturates, and classes stay."""
        own = lower_white(output)
        return pixels if own is None or output.metadata.has_classes else rescaled(pixels, own, self.white_for(output))

    def read(self, origin: Origin, options: ReadOptions) -> Contents:
        frames = self._pictures(origin, options)
        first = frames[0]
        if any(each.metadata.palette != first.metadata.palette for each in frames):
            raise no_common_palette()
        if len(frames) > 1 or first.fill is None or origin.operand:  # an operand's faults belong to no one input
            pixels = np.concatenate([each.filled() for each in frames]) if len(frames) > 1 else first.filled()
            values: Reader = InMemory(layouts.five_axes(pixels, "nhwc"))
        else:
            values = Undecoded(first, self.name.upper())
        return Contents(values, first.has_alpha, first.metadata._replace(concatenated=len(frames) > 1))

    def _pictures(self, origin: Origin, options: ReadOptions) -> list[Picture]:
        """Gives each of the pictures that follow one another in an input."""
        rest = memoryview(origin.data(limits.PICTURE_BYTES))
        budget = Budget(len(rest), options.max_pixels, copies=self.copies, palette=options.palette)
        budget = budget._replace(headers_only=bool(options.headers_only))
        frames: list[Picture] = []
        while not frames or self._goes_on(bytes(rest[:HEAD_BYTES])):
            picture, length = self.decode(rest, budget)
            pixels, first = picture.pixels, (frames[0] if frames else picture).pixels
            if (pixels.shape[1:], pixels.dtype) != (first.shape[1:], first.dtype):
                if not self.has_trailers:
                    raise different_sizes()
                note_left_out(f"a picture of another size after frame {len(frames) - 1}, with all that follows it")
                break
            frames.append(picture)
            budget = budget._replace(spent=budget.spent + pixels[..., 0].size)
            rest = rest[length:]
            rest = rest[re.match(_PADDING, rest).end() :]  # type: ignore[union-attr]
        return frames

    def _goes_on(self, head: bytes) -> bool:
        """Tells whether another picture starts with these bytes.

        Other bytes after the end are common, and are no pixels.
        """
        if self.starts(head):
            return True
        if 0 < len(head) < HEAD_BYTES and any(head[: len(magic)] == magic[: len(head)] for magic in self.magic):
            raise cut_short()
        return False

    def write(self, sink: Sink, values: Array, output: Output) -> None:
        pixels, metadata = self.as_shown(layouts.in_layout(values, "nhwc"), output), self.applicable(output)
        one_by_one = metadata.concatenated and not isinstance(sink, File)
        for frames in pixels[:, None] if one_by_one else [pixels]:
            sink.append(self.encode(Picture(frames, output.has_alpha, metadata), output))


def cut_short() -> DataError:
    """Gives the error for a file that ends too early."""
    return DataError("is cut short; get a whole copy")


def different_sizes() -> DataError:
    """Gives the error for a file whose pages cannot be the frames of one image."""
    return DataError("has pages of different sizes or types; split it into one file for each, with tiffsplit for one")


def no_common_palette() -> UsageError:
    """Gives the error for --palette index on frames that do not share one palette."""
    return UsageError("has frames that are made of colours, not of one palette's numbers; leave out --palette index")


def note_left_out(what: str) -> None:
    """Gives a note that some of a file's pictures, which `what` describes, were not read."""
    note("left out", f"left out {what}; to filter that, save it as a file of its own")


def oriented(pixels: Array, orientation: int) -> Array:
    """Gives a view of (N, H, W, C) in an EXIF or TIFF orientation. The back ends turn pixels much faster than NumPy."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(1, 2)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[:, ::rows, ::columns]


def oriented_sizes(metadata: Metadata, orientation: int) -> Metadata:
    """Swaps the resolution and the pixel size across and down, if the orientation swaps rows and columns."""
    if orientation not in (5, 6, 7, 8):
        return metadata
    spacings = tuple(({"x": "y", "y": "x"}.get(axis, axis), spacing) for axis, spacing in metadata.spacings)
    return metadata._replace(dpi=metadata.dpi and metadata.dpi[::-1], spacings=spacings)


def upright(pixels: Array, metadata: Metadata, info: dict[Any, Any], *, is_upright: bool = False) -> Picture:
    """Gives a picture that is turned as its EXIF or XMP says, and has those two in its metadata.

    Both come from `info`, a dictionary as Pillow has it. With `is_upright`, the decoder has turned the pixels already.
    Of two or four channels, the last is alpha.
    """
    orientation, given = 1, {key: value for key, value in info.items() if value}
    if given.keys() & {"exif", "xmp", "Raw profile type exif"}:
        from PIL import Image

        from imgpipe.formats.shared import photo

        holder = Image.Image()
        holder.info = given
        orientation = 1 if is_upright else holder.getexif().get(ORIENTATION_TAG, 1)
        metadata = photo.described(metadata, photo.exif.parsed(given.get("exif"), photo.DESCRIPTIVE), given.get("xmp"))
    dpi = metadata.dpi and (float(metadata.dpi[0]), float(metadata.dpi[1]))
    metadata = oriented_sizes(metadata._replace(dpi=dpi), orientation)
    return Picture(oriented(pixels, orientation), pixels.shape[3] in (2, 4), metadata, orientation=orientation)


def stretched(samples: Array, largest: int) -> Array:
    """Scales samples of fewer than 8 bits from 0..`largest` to 0..255."""
    return ((samples.astype(np.uint16) * 255 + largest // 2) // largest).astype(np.uint8)


def lower_white(output: Output) -> int | None:
    """Gives the white of an output's pixels, if a narrow type or a stated maximum puts that below their type's."""
    if output.dtype.kind != "u" or output.metadata.palette:
        return None
    return int(output.largest_possible) if output.pixel_type else output.metadata.maximum


def rescaled(values: Array, old: int, new: int) -> Array:
    """Takes values of up to 16 bits, on the host or on a GPU, from one white to another."""
    values = values.clip(0, old)
    if old == new:
        return values
    return ((values.astype(np.uint32) * new + old // 2) // old).astype(values.dtype)


def like(values: Array, model: Array) -> Array:
    """Converts values to the type of `model`, with rounding if that holds integers."""
    return (values if model.dtype.kind == "f" else np.rint(values)).astype(model.dtype)


def inks_of(icc: bytes | None) -> Space | None:
    """Gives the colour space of a CMYK picture's profile, if it has one that can be used."""
    space = Space.of_profile(icc or b"")
    return space if space.channels == 4 and space.differs_from_srgb else None


def from_cmyk(values: Array, white: float, inks: Space | None = None) -> Array:
    """Turns CMYK into sRGB, through the profile of the inks if there is one. Any channels after the four stay."""
    if inks:
        return np.concatenate([in_srgb(values[..., :4], inks, white), values[..., 4:]], -1)
    light = white - values[..., :4].astype(np.float64)
    return np.concatenate([like(light[..., :3] * light[..., 3:] / white, values), values[..., 4:]], -1)
