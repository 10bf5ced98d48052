"""Turns the samples that a TIFF page stores into its true pixels."""

from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from imgpipe.formats.shared.colours import palette_of
from imgpipe.formats.shared.picture import from_cmyk, inks_of, like, stretched
from imgpipe.formats.tiff import geo
from imgpipe.graph import layout as layouts
from imgpipe.graph.colour_spaces import Space
from imgpipe.graph.types import CHANNEL, UINT8, UINT16, Array, Box, replaced
from imgpipe.messages.errors import DataError
from imgpipe.storage.boxes import Empty, Mapped, Reader

_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_JPEGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_LABS = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB)


def has_alpha(page: Any) -> bool:
    """Tells whether a page's last sample is alpha. The fourth sample of RGB counts even if no tag says so."""
    unlabelled = page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4 and not page.extrasamples
    return unlabelled or (len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHAS)


def _has_palette(page: Any) -> bool:
    """Tells whether a page's samples pick colours. A map to which GDAL added a palette later still says it is grey."""
    if page.photometric == PHOTOMETRIC.PALETTE:
        return True
    if page.photometric != PHOTOMETRIC.MINISBLACK or "ColorMap" not in page.tags or page.is_imagej:
        return False
    is_index = page.samplesperpixel == 1 and page.dtype in (UINT8, UINT16)
    is_whole = is_index and page.colormap.shape == (3, 2**page.bitspersample)
    return bool(is_whole and geo.is_map(page) and np.ptp(page.colormap, axis=0).any())


def has_numbers(page: Any) -> bool:
    """Tells whether a page's samples may be taken for class numbers, rather than for colours or shades."""
    is_shallow = isinstance(page.bitspersample, int) and page.bitspersample < 8
    return _has_palette(page) or is_shallow


def maximum_of(page: Any) -> int | None:
    """Gives the white of samples that have more than 8 bits, but do not fill 16."""
    is_packed = page.dtype == UINT16 and page.bitspersample in range(9, 16)
    return int(2**page.bitspersample - 1) if is_packed and not _has_palette(page) else None


def palette_in(page: Any) -> bytes:
    """Gives a page's palette, or no bytes if it has none."""
    if not _has_palette(page):
        return b""
    return palette_of(page.colormap.T.astype(UINT16 if page.colormap.max() > 255 else UINT8))


def true_pixels(page: Any, samples: Reader, *, as_numbers: bool) -> Reader:
    """Gives a reader of a page's pixels, which is `samples` itself if they need no change.

    With `as_numbers`, samples that may be class numbers stay numbers.
    """
    if page.photometric in _LABS:
        raise DataError("holds Lab colour; save it as RGB")
    if as_numbers and has_numbers(page):
        return Mapped(samples, UINT8, lambda bits: bits.astype(UINT8)) if samples.dtype.kind == "b" else samples
    probe = np.zeros((1, 1, 1, samples.shape.channels), samples.dtype)
    inks = inks_of(page.iccprofile) if page.photometric == PHOTOMETRIC.SEPARATED else None
    pixel = _converted(page, probe, inks)
    return samples if pixel is probe else _Converted(page, samples, pixel, inks)


class _Converted(Reader):
    """Reads a page's samples and turns them into pixels. `pixel` is one such, which shows their type and channels."""

    def __init__(self, page: Any, samples: Reader, pixel: Array, inks: Space | None) -> None:
        self._page, self._samples, self.grain = page, samples, samples.grain
        self.chunking, self._inks = samples.chunking, inks
        self.shape, self.dtype = samples.shape.resized(CHANNEL, pixel.shape[3]), pixel.dtype

    def read(self, box: Box, empty: Empty = layouts.empty) -> Array:
        samples = self._samples.read(replaced(box, CHANNEL, (0, self._samples.shape.channels)))
        pixels = _converted(self._page, layouts.in_layout(samples, "nhwc"), self._inks)
        return layouts.five_axes(pixels, "nhwc")[:, :, box[CHANNEL]]


def _converted(page: Any, values: Array, inks: Space | None) -> Array:
    """Turns (N, H, W, C) samples into grey or RGB with straight alpha. Gives `values` itself if they are so already."""
    colours = values.shape[3] - len(page.extrasamples)
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
    if _has_palette(page):
        palette = (page.colormap >> 8 if page.colormap.max() > 255 else page.colormap).astype(np.uint8).T
        values = np.concatenate([palette[values[..., 0].astype(np.intp)], values[..., 1:].astype(np.uint8)], 3)
    elif bits < 8:
        values = stretched(values, 2**bits - 1)
    white = 1 if values.dtype.kind == "f" else 2 ** max(bits, 8) - 1 if values.dtype.kind == "u" else -1
    if page.photometric == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags:
        values = np.concatenate([white - values[..., :colours], values[..., colours:]], 3)
    elif page.photometric == PHOTOMETRIC.SEPARATED and colours == 4:
        values = from_cmyk(values, white, inks)
    elif page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _JPEGS:
        luma, blue, red = np.moveaxis(values[..., :3] - np.array([0, white + 1, white + 1]) / 2, 3, 0)
        rgb = np.stack([luma + 1.402 * red, luma - 0.344136 * blue - 0.714136 * red, luma + 1.772 * blue], 3)
        values = np.concatenate([like(rgb.clip(0, white), values), values[..., 3:]], 3)
    if tuple(page.extrasamples) == (EXTRASAMPLE.ASSOCALPHA,):
        alpha = values[..., -1:]
        straight = values[..., :-1] * float(white) / np.where(alpha == 0, np.inf, alpha.astype(np.float64))
        values = np.concatenate(
            [like(straight if values.dtype.kind == "f" else straight.clip(0, white), values), alpha], 3
        )
    return values
