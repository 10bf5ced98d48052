"""Finds the pages of a TIFF that are its image, and checks that none is missing."""

import itertools
import json
import math
import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from imgpipe.formats.shared.base import AS_STORED, ReadOptions, all_valid, where_not
from imgpipe.formats.shared.coding import Coding
from imgpipe.formats.shared.logs import silenced
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.palettes import AsGrey, is_grey
from imgpipe.formats.shared.picture import (
    ORIENTATION_TAG,
    Budget,
    Contents,
    cut_short,
    different_sizes,
    note_left_out,
    oriented,
    oriented_sizes,
)
from imgpipe.formats.tiff import geo, stacks, tags
from imgpipe.formats.tiff.colours import has_alpha, has_numbers, maximum_of, palette_in, true_pixels
from imgpipe.formats.tiff.segments import Decoder, Segments
from imgpipe.formats.tiff.series import Regrouping, Series, as_named, as_stored, series_of
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import CHANNEL, FRAME, UINT8, Array, Box, Shape, can_hold, replaced
from imgpipe.messages.errors import DataError
from imgpipe.messages.notes import note
from imgpipe.storage.boxes import Empty, InMemory, Mapped, Reader, Stacked
from imgpipe.storage.files import File
from imgpipe.storage.flat import FlatFile, Geometry, flat_reader

_SENSORS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
# Without one of these, tifffile would read other pixels or fewer frames.
_VITAL_TAGS = {256, 257, 258, 259, 262, 270, 273, 277, 278, 279, 284, 317, 320, 322, 323, 324, 325, 330, 338, 339, 347}
# A second scale is among this many pages, with the first, its mask and a thumbnail.
_PAGES_TO_A_SCALE = 4
_SLIDES = ("svs", "ndpi", "scn", "bif", "qpi", "philips")


def read_tiff(file: File, name: str, options: ReadOptions) -> Contents:
    """Opens the image of a TIFF. By its `name`, OME-XML may tell it from the other files of its set."""
    with silenced("tifffile"), open(os.dup(file.stream.fileno()), "rb") as stream:
        stream.seek(0)
        with tifffile.TiffFile(stream, name="picture", _multifile=False) as tiff:
            pages, first = _Pages(file, tiff, options), None
            for page in _image_pages(file, tiff):
                if page.is_mask and first:
                    pages.add_mask(page)
                else:
                    first = first or page
                    pages.add(page)
            assert first is not None
            if len({(pixels.shape[1:], pixels.dtype) for pixels in pages.pixels.values()}) > 1:
                raise different_sizes()
            frames = sum(pixels.shape.frames for pixels in pages.pixels.values())
            series = as_stored(first, frames) if options.layout == AS_STORED else None
            series = series or series_of(tiff, first, list(pages.pixels), frames, name)
            if options.layout and options.layout.find("y") > 1 and series == Series():
                series = as_named(first, frames, options.layout) or series
            metadata = _metadata(tiff, first, series)._replace(has_scales=_has_scales(tiff, first))
            metadata = _with_palette(metadata, first, as_numbers=pages.as_numbers)
            if any(code in first.tags for code in tags.PHOTOGRAPHIC):
                from imgpipe.formats.tiff import exif

                metadata = exif.described(metadata, first, file)
    values, mask = pages.joined(series.pages or list(pages.pixels))
    if series.regrouped:
        values = pages.regrouped(values, series.regrouped)
    if options.max_pixels:
        Budget(file.length, options.max_pixels).check_limit(values.shape.size // values.shape.channels)
    metadata = metadata._replace(nodata=None, has_mask=True) if mask else metadata
    is_transparent = has_alpha(first) and series.has_colours
    has_bands = first.photometric == PHOTOMETRIC.MINISBLACK or not series.has_colours
    return Contents(values, is_transparent, metadata, mask, has_numbers(first), has_bands and values.shape.channels > 1)


def _image_pages(file: File, tiff: Any) -> Iterator[Any]:
    """Yields the image's pages with their masks. Thumbnails and the smaller levels of a pyramid are not the image."""
    reduced, found = [], False
    is_slide = any(getattr(tiff, f"is_{kind}") for kind in _SLIDES)
    main = max((page.shape for page in tiff.pages), key=math.prod) if is_slide else None
    for page in _all_pages(file, tiff):
        if is_slide and page.shape != main:
            if not page.is_tiled:
                note_left_out("the slide's label, overview and thumbnail")
        elif page.is_reduced:
            reduced += [] if page.is_mask else [page]
        elif page.is_mask and not found:
            note_left_out("a mask that follows no page")
        else:
            found = True
            yield page
    yield from () if found else reduced or tiff.pages


def _has_scales(tiff: Any, first: Any) -> bool:
    """Tells whether the image has a pyramid. A thumbnail is small too, but has no tiles, and is no SubIFD of OME's."""
    if first.subifds and tiff.is_ome:
        return True
    others = [*(first.pages or ()), *itertools.islice(tiff.pages, 1, _PAGES_TO_A_SCALE)]
    return any(page.is_tiled and page.imagewidth < first.imagewidth for page in (each.aspage() for each in others))


def _all_pages(file: File, tiff: Any) -> Iterator[Any]:
    """Yields each page, or its largest SubIFD if that is larger.

    It refuses camera raw and a file that lacks pages. tifffile only logs a broken chain of pages, and goes on with
    those before the break.
    """
    following, seen = None, set()
    for listed in tiff.pages:
        page = listed.aspage()
        # In an LSM, tifffile has mended these in its list.
        page.dataoffsets, page.databytecounts = listed.dataoffsets, listed.databytecounts
        seen.add(page.offset)
        following = _checked_directory(file, tiff.tiff, page)
        inner = list(page.pages or ()) if page.subifds else []
        if len(inner) < len(page.subifds or ()):
            raise cut_short()
        largest = max([page, *inner], key=lambda each: each.imagelength * each.imagewidth)
        if largest is not page:
            _checked_directory(file, tiff.tiff, largest)
        if (largest is not page and (tiff.is_dng or largest.photometric in _SENSORS)) or 50752 in page.tags:
            raise DataError(
                "is camera raw; develop it first, as with dcraw_emu -T, or unprocessed_raw -T for the mosaic"
            )
        yield largest
    if following is None or (following and following not in seen and not (tiff.is_scanimage or tiff.is_ndpi)):
        raise DataError("is a TIFF file with pages missing; get a whole copy")


def _checked_directory(file: File, form: Any, page: Any) -> int:
    """Checks that a page's directory is whole, and gives the offset of the next one.

    tifffile would just drop a tag whose value is not in the file.
    """
    start = page.offset + form.tagnosize
    (count,) = struct.unpack(form.tagnoformat, file.bytes_at(page.offset, form.tagnosize))
    entries = file.bytes_at(start, count * form.tagsize + form.offsetsize)
    if len(entries) < count * form.tagsize + form.offsetsize:
        raise cut_short()
    if len(page.tags) < count:
        codes = {struct.unpack_from(form.byteorder + "H", entries, n * form.tagsize)[0] for n in range(count)}
        if any(code not in page.tags for code in codes & _VITAL_TAGS):
            raise cut_short()
        note("metadata", "left out TIFF tags that are damaged or cut off; get a whole copy")
    return int(struct.unpack_from(form.offsetformat, entries, count * form.tagsize)[0])


class _Pages:
    """Gathers a reader of each page's pixels, and of its mask if it has one, by the page's offset."""

    def __init__(self, file: File, tiff: Any, options: ReadOptions) -> None:
        self._file, self._tiff, self._budget = file, tiff, Budget(file.length, options.max_pixels)
        self._decoders: dict[int, Decoder] = {}
        self._first = first = tiff.pages.first
        self.as_numbers = (
            options.palette == "index" if options.palette else geo.is_map(first) or geo.says_classes(first)
        )
        self.pixels: dict[int, Reader] = {}
        self._masks: dict[int, Reader] = {}

    def add(self, page: Any) -> None:
        """Adds a page's pixels. If its samples are converted, their nodata value becomes a mask."""
        samples = self._samples(page)
        pixels = true_pixels(page, samples, as_numbers=self.as_numbers)
        is_converted = pixels is not samples and not (self.as_numbers and has_numbers(page))
        nodata = geo.nodata_of(self._first) if is_converted else None  # that is a value of the samples
        if nodata is not None and can_hold(samples.dtype, nodata):
            self._masks[page.offset] = self._upright(page, _AnyChannel(where_not(samples, [nodata])))
        if is_converted and is_grey(palette_in(page)):
            pixels = AsGrey(pixels)
        self.pixels[page.offset] = self._upright(page, pixels)

    def add_mask(self, page: Any) -> None:
        """Takes a page as the mask of the page that was added last."""
        mask, last = self._upright(page, self._samples(page)), next(reversed(self.pixels))
        if mask.shape != self.pixels[last].shape.resized(CHANNEL, 1):
            note_left_out("a mask of another size than its page")
        else:
            self._masks[last] = Mapped(mask, UINT8, lambda piece: (piece != 0).view(UINT8))

    def joined(self, offsets: Sequence[int | None]) -> tuple[Reader, Reader | None]:
        """Gives the pixels and the mask of the pages at these offsets, in turn. For None there is a page of zeros."""
        model = next(iter(self.pixels.values()))
        blank = InMemory(np.broadcast_to(np.zeros((), model.dtype), model.shape)) if None in offsets else model
        pages = [self.pixels[offset] if offset else blank for offset in offsets]
        if not self._masks:
            return _joined(pages), None
        masks = [self._masks.get(at or 0) or all_valid(page.shape) for at, page in zip(offsets, pages, strict=True)]
        return _joined(pages), Stacked(masks)

    def regrouped(self, values: Reader, array: Regrouping) -> Reader:
        """Takes the values of the pages, in the order in which they are stored, for an array of another shape."""
        shape, layout = array.shape, array.layout
        if values.shape.size != shape.size or self._masks or _orientation(self._first) != 1:
            raise ValueError("its pages do not hold the array that it describes")
        if isinstance(values, FlatFile) and not array.order:
            old = values.geometry
            if old.end - old.offset == shape.size * old.dtype.itemsize:
                return FlatFile(self._file, Geometry.of(shape, old.dtype, layout, old.offset))
        self._spend(shape)
        stored = layouts.in_layout(values.read_all(), "nchw" if self._first.shaped[0] > 1 else "nhwc")
        if array.order:
            stored = stored.reshape(array.sizes).transpose(array.order)
        return flat_reader(np.ascontiguousarray(stored), Geometry.of(shape, values.dtype, layout))

    def _samples(self, page: Any) -> Reader:
        """Gives a reader of a page's samples as they are stored: flat, decoded whole, or by strips or tiles."""
        planes, depth, height, width, samples = page.shaped
        shape = build.checked(Shape(depth, 1, planes * samples, height, width))
        if page.dtype is None or not shape.size:
            raise ValueError("an empty page, or samples of an unknown type")
        if page.is_final and not page.is_subsampled and page.dtype.kind != "b":
            stored: Reader = self._flat(page, shape)
        elif page.jpegheader is not None or page.is_contiguous:  # rarities that tifffile decodes only whole
            self._spend(shape)
            stored = InMemory(layouts.five_axes(np.concatenate(page.asarray(squeeze=False, maxworkers=1), 3), "nhwc"))
        else:
            if page.hash not in self._decoders:
                self._decoders[page.hash] = Decoder(self._file, page)
                self._budget.check(math.prod(self._decoders[page.hash].sizes[:4]))
            stored = Segments(self._decoders[page.hash], page)
        return stored

    def _upright(self, page: Any, pixels: Reader) -> Reader:
        """Turns a page's pixels upright, for which they are read whole, unless they are upright already."""
        if (orientation := _orientation(page)) == 1:
            return pixels
        self._spend(pixels.shape)
        return InMemory(layouts.five_axes(oriented(layouts.in_layout(pixels.read_all(), "nhwc"), orientation), "nhwc"))

    def _spend(self, shape: Shape) -> None:
        """Counts pixels that are to be held whole against the file's budget, and refuses them if they are past it."""
        pixels = shape.size // min(shape.channels, 4)
        self._budget.check(pixels)
        self._budget = self._budget._replace(spent=self._budget.spent + pixels)

    def _flat(self, page: Any, shape: Shape) -> FlatFile:
        """Gives a reader of an uncompressed page where it lies, with any frames that follow under its directory."""
        frames = self._frames_under(page)
        layout = "nhwc" if page.shaped[0] == 1 else "nchw" if shape.frames == 1 else "cnhw"
        stored_type = page.dtype.newbyteorder(self._tiff.byteorder)
        geometry = Geometry.of(shape.resized(FRAME, shape.frames * frames), stored_type, layout, page.dataoffsets[0])
        if geometry.end > self._file.length:
            raise cut_short()
        return FlatFile(self._file, geometry)

    def _frames_under(self, page: Any) -> int:
        """Gives how many frames a page's directory stands for. A large stack may have one for all its frames."""
        if page.shaped_description and page.shaped_description.startswith("{"):
            facts = json.loads(page.shaped_description)
            return int(math.prod(facts["shape"]) // page.size) if facts.get("truncated") else 1
        # Programs that extract one page may keep the stack's description, and put their directory after the pixels.
        if page.index or self._tiff.pages.is_multipage or not (page.is_imagej or page.is_stk):
            return 1
        count = (
            int(self._tiff.imagej_metadata.get("images", 1))
            if page.is_imagej
            else self._tiff.series[0].size // page.size
        )
        return 1 if 0 < page.offset - page.dataoffsets[0] < count * page.nbytes else count


class _AnyChannel(Reader):
    """Makes one mask of a mask for each channel. A pixel is missing only if all of its samples are."""

    def __init__(self, masks: Reader) -> None:
        self._masks, self.shape, self.dtype = masks, masks.shape.resized(CHANNEL, 1), masks.dtype
        self.chunking = masks.chunking

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        masks = self._masks.read(replaced(box, CHANNEL, (0, self._masks.shape.channels)))
        return np.asarray(masks.max(CHANNEL, keepdims=True))


def _joined(pages: list[Reader]) -> Reader:
    """Joins the readers of pages along the frames. Plain pages at even distances become one flat array."""
    flat = [page for page in pages if isinstance(page, FlatFile) and page.shape.frames == 1]
    if len(pages) == 1 or len(flat) < len(pages) or len({page.geometry[:4] for page in flat}) > 1:
        return pages[0] if len(pages) == 1 else Stacked(pages)
    first, strides = flat[0].geometry, set(np.diff([page.geometry.offset for page in flat]).tolist())
    if len(strides) > 1 or (stride := strides.pop()) <= 0:
        return Stacked(pages)
    shape, end = first.shape.resized(FRAME, len(pages)), flat[-1].geometry.end
    return FlatFile(flat[0].file, first._replace(shape=shape, strides=(stride, *first.strides[1:]), end=end))


def _orientation(page: Any) -> int:
    stated = int(page.tags.valueof(ORIENTATION_TAG, 1))
    return stated if stated in range(1, 9) else 1


def _with_palette(metadata: Metadata, page: Any, *, as_numbers: bool) -> Metadata:
    """Adds a page's palette if its samples are read as numbers, and otherwise only records that it had one."""
    palette = palette_in(page)
    if palette and not as_numbers:
        return metadata._replace(had_palette=True)
    return metadata._replace(palette=palette, has_classes=bool(palette) or geo.says_classes(page))


def _metadata(tiff: Any, page: Any, series: Series) -> Metadata:
    is_cmyk = page.photometric == PHOTOMETRIC.SEPARATED
    if page.photometric == PHOTOMETRIC.CFA:
        note("mosaic", "this is a sensor's mosaic, whose colours a filter mixes; demosaic it first")
    found, orientation = stacks.described(tiff, page, series), _orientation(page)
    places = geo.tags_of(page, orientation)
    has_dpi = page.resolutionunit in (2, 3) and "XResolution" in page.tags
    coding = Coding(
        is_one_bit=page.bitspersample == 1,
        is_compressed=page.compression != COMPRESSION.NONE,
        is_predicted=page.predictor > 1 or page.compression in tifffile.TIFF.IMAGE_COMPRESSIONS,
    )
    found = found._replace(
        coding=coding,
        icc=None if is_cmyk else page.iccprofile,
        maximum=maximum_of(page),
        dpi=page.get_resolution("inch") if has_dpi else None,
        rgb_channels=page.samplesperpixel if page.photometric == PHOTOMETRIC.RGB and series.has_colours else 0,
        uncarried=(*found.uncarried, *tags.uncarried(page)),
        geo=places,
        grid=geo.grid_of(dict(places)),
        band_items=geo.band_items_of(page),
        nodata=geo.nodata_of(page),
    )
    return oriented_sizes(found, orientation)
