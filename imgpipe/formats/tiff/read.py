"""Finds the pages of a TIFF that are its image, and checks that none is missing."""

import json
import math
import os
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from imgpipe.errors import DataError
from imgpipe.formats.logs import silenced
from imgpipe.formats.metadata import Metadata
from imgpipe.formats.picture import (
    ORIENTATION_TAG,
    Budget,
    cut_short,
    different_sizes,
    note_cmyk_profile,
    note_left_out,
    oriented,
)
from imgpipe.formats.tiff import geo, stacks
from imgpipe.formats.tiff.colours import has_alpha, true_pixels
from imgpipe.formats.tiff.segments import Decoder, Segments
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import FRAME, Shape
from imgpipe.notes import note
from imgpipe.storage.boxes import InMemory, Reader, Stacked
from imgpipe.storage.files import File
from imgpipe.storage.flat import FlatFile, Geometry

_SENSORS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
# Without one of these, tifffile would read other pixels or fewer frames.
_VITAL_TAGS = {256, 257, 258, 259, 262, 270, 273, 277, 278, 279, 284, 317, 320, 322, 323, 324, 325, 330, 338, 339, 347}
_PHOTOGRAPHIC_TAGS = (271, 272, 315, 700, 33432, 33723, 34665, 34853)
_SLIDES = ("svs", "ndpi", "scn", "bif", "qpi", "philips")


def read_tiff(file: File, max_pixels: int | None) -> tuple[Reader, bool, Metadata]:
    with silenced("tifffile"), open(os.dup(file.stream.fileno()), "rb") as stream:
        stream.seek(0)
        with tifffile.TiffFile(stream, name="picture", _multifile=False) as tiff:
            pages, parts, first = _Pages(file, tiff, Budget(file.length, max_pixels)), [], None
            for page in _image_pages(file, tiff):
                first = first or page
                parts.append(pages.reader(page))
            assert first is not None
            metadata = _metadata(tiff, first, sum(part.shape.frames for part in parts))
            if any(code in first.tags for code in _PHOTOGRAPHIC_TAGS):
                from imgpipe.formats.tiff import exif

                metadata = exif.described(metadata, stream, first, file)
    if len({(part.shape[1:], part.dtype) for part in parts}) > 1:
        raise different_sizes()
    values = _joined(parts)
    if max_pixels:
        Budget(file.length, max_pixels).check_limit(values.shape.size // values.shape.channels)
    return values, has_alpha(first), metadata


def _image_pages(file: File, tiff: Any) -> Iterator[Any]:
    """Thumbnails and the smaller levels of a pyramid are not the image."""
    reduced, found = [], False
    is_slide = any(getattr(tiff, f"is_{kind}") for kind in _SLIDES)
    main = max((page.shape for page in tiff.pages), key=math.prod) if is_slide else None
    for page in _all_pages(file, tiff):
        if is_slide and page.shape != main:
            if not page.is_tiled:
                note_left_out("the slide's label, overview and thumbnail")
        elif page.is_mask:
            note_left_out("a mask of valid pixels")
        elif page.is_reduced:
            reduced.append(page)
        else:
            found = True
            yield page
    yield from () if found else reduced or tiff.pages


def _all_pages(file: File, tiff: Any) -> Iterator[Any]:
    """tifffile only logs a broken chain of pages, and goes on with those before the break."""
    following, seen = None, set()
    for listed in tiff.pages:
        page = listed.aspage()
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
    """Gives the offset of the next one. tifffile drops a tag whose value is not in the file."""
    descriptor, start = file.stream.fileno(), page.offset + form.tagnosize
    (count,) = struct.unpack(form.tagnoformat, os.pread(descriptor, form.tagnosize, page.offset))
    entries = os.pread(descriptor, count * form.tagsize + form.offsetsize, start)
    if len(entries) < count * form.tagsize + form.offsetsize:
        raise cut_short()
    if len(page.tags) < count:
        codes = {struct.unpack_from(form.byteorder + "H", entries, n * form.tagsize)[0] for n in range(count)}
        if any(code not in page.tags for code in codes & _VITAL_TAGS):
            raise cut_short()
        note("metadata", "left out TIFF tags that are damaged or cut off; get a whole copy")
    return int(struct.unpack_from(form.offsetformat, entries, count * form.tagsize)[0])


class _Pages:
    def __init__(self, file: File, tiff: Any, budget: Budget) -> None:
        self._file, self._tiff, self._budget = file, tiff, budget
        self._decoders: dict[int, Decoder] = {}

    def reader(self, page: Any) -> Reader:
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
        pixels = true_pixels(page, stored)
        if (orientation := int(page.tags.valueof(ORIENTATION_TAG, 1))) not in range(2, 9):
            return pixels
        self._spend(pixels.shape)
        return InMemory(layouts.five_axes(oriented(layouts.in_layout(pixels.read_all(), "nhwc"), orientation), "nhwc"))

    def _spend(self, shape: Shape) -> None:
        pixels = shape.size // min(shape.channels, 4)
        self._budget.check(pixels)
        self._budget = self._budget._replace(spent=self._budget.spent + pixels)

    def _flat(self, page: Any, shape: Shape) -> FlatFile:
        frames = self._frames_under(page)
        layout = "nhwc" if page.shaped[0] == 1 else "nchw" if shape.frames == 1 else "cnhw"
        stored_type = page.dtype.newbyteorder(self._tiff.byteorder)
        geometry = Geometry.of(shape.resized(FRAME, shape.frames * frames), stored_type, layout, page.dataoffsets[0])
        if geometry.end > self._file.length:
            raise cut_short()
        return FlatFile(self._file, geometry)

    def _frames_under(self, page: Any) -> int:
        """A large stack may have one directory, with all its frames after the first."""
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


def _joined(parts: list[Reader]) -> Reader:
    """Plain pages at even distances are one array."""
    flat = [part for part in parts if isinstance(part, FlatFile) and part.shape.frames == 1]
    if len(parts) == 1 or len(flat) < len(parts) or len({part.geometry[:4] for part in flat}) > 1:
        return parts[0] if len(parts) == 1 else Stacked(parts)
    first, steps = flat[0].geometry, set(np.diff([part.geometry.offset for part in flat]).tolist())
    if len(steps) > 1 or (step := steps.pop()) <= 0:
        return Stacked(parts)
    shape, end = first.shape.resized(FRAME, len(parts)), flat[-1].geometry.end
    return FlatFile(flat[0].file, first._replace(shape=shape, strides=(step, *first.strides[1:]), end=end))


def _metadata(tiff: Any, page: Any, frames: int) -> Metadata:
    is_cmyk = page.photometric == PHOTOMETRIC.SEPARATED
    if is_cmyk and page.iccprofile:
        note_cmyk_profile()
    if page.photometric == PHOTOMETRIC.CFA:
        note("mosaic", "this is a sensor's mosaic, whose colours a filter mixes; demosaic it first")
    found = stacks.described(tiff, page, frames)
    has_dpi = page.resolutionunit in (2, 3) and "XResolution" in page.tags
    return found._replace(
        icc=None if is_cmyk else page.iccprofile,
        dpi=page.get_resolution("inch") if has_dpi else None,
        rgb_channels=page.samplesperpixel if page.photometric == PHOTOMETRIC.RGB else 0,
        geo=geo.tags_of(page),
        nodata=geo.nodata_of(page),
    )
