"""TIFF, through tifffile."""

import logging
import math
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from imgpipe.errors import DataError
from imgpipe.graph.types import Array
from imgpipe.io.pictures import Budget, Picture, different_sizes
from imgpipe.io.pictures.read import ORIENTATION_TAG, oriented, stretched

_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_JPEGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)


class _Strict(logging.Handler):
    """tifffile only logs a broken chain of pages, and goes on with those before the break."""

    def emit(self, record: logging.LogRecord) -> None:
        if "page offset" in record.getMessage() or "corrupted tag list" in record.getMessage():
            raise DataError("is a TIFF file with pages missing; get a whole copy")


logging.getLogger("tifffile").addHandler(_Strict())


def read_tiff(stream: BinaryIO, budget: Budget) -> Picture:
    with tifffile.TiffFile(stream, name="picture") as file:
        every: list[Any] = [page.aspage() for page in file.pages]
        pages = [page for page in every if not (page.is_reduced or page.is_mask)] or every
        first = pages[0]
        budget.check(sum(math.prod(page.shaped) // min(page.samplesperpixel, 4) for page in pages))
        if any(
            offset + count > budget.file_bytes + count // 2
            for page in pages
            for offset, count in zip(page.dataoffsets, page.databytecounts, strict=False)
        ):
            raise DataError("is a TIFF file that is cut short; get a whole copy")
        frames = [_page(page) for page in pages]
        if len({(frame.shape[1:], frame.dtype) for frame in frames}) > 1:
            raise different_sizes()
        metadata = {"icc": first.iccprofile if first.photometric != PHOTOMETRIC.SEPARATED else None}
        if first.resolutionunit in (2, 3) and "XResolution" in first.tags:
            metadata["dpi"] = first.get_resolution("inch")
        return Picture(np.concatenate(frames) if len(frames) > 1 else frames[0], _has_alpha(first), metadata)


def _has_alpha(page: Any) -> bool:
    unlabelled = page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4 and not page.extrasamples
    return unlabelled or (len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHAS)


def _page(page: Any) -> Array:
    planes, depth, height, width, samples = page.shaped
    values = np.moveaxis(page.asarray(squeeze=False, maxworkers=1), 0, 3).reshape(
        depth, height, width, planes * samples
    )
    colours = values.shape[3] - len(page.extrasamples)
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
    if page.photometric == PHOTOMETRIC.PALETTE:
        palette = (page.colormap >> 8 if page.colormap.max() > 255 else page.colormap).astype(np.uint8).T
        values = np.concatenate([palette[values[..., 0].astype(np.intp)], values[..., 1:].astype(np.uint8)], 3)
    elif bits < 8:
        values = stretched(values, 2**bits - 1)
    white = 1 if values.dtype.kind == "f" else 2 ** max(bits, 8) - 1 if values.dtype.kind == "u" else -1
    if page.photometric == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags:
        values[..., :colours] = white - values[..., :colours]
    elif page.photometric == PHOTOMETRIC.SEPARATED and colours == 4:
        light = white - values[..., :4].astype(np.float64)
        values = np.concatenate([_like(light[..., :3] * light[..., 3:] / white, values), values[..., 4:]], 3)
    elif page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _JPEGS:
        luma, blue, red = np.moveaxis(values[..., :3] - np.array([0, white + 1, white + 1]) / 2, 3, 0)
        rgb = np.stack([luma + 1.402 * red, luma - 0.344136 * blue - 0.714136 * red, luma + 1.772 * blue], 3)
        values[..., :3] = _like(rgb.clip(0, white), values)
    elif page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB):
        raise DataError("holds Lab colour; save it as RGB")
    if tuple(page.extrasamples) == (EXTRASAMPLE.ASSOCALPHA,):
        alpha = values[..., -1:].astype(np.float64)
        straight = values[..., :-1] * float(white) / np.where(alpha == 0, np.inf, alpha)
        values[..., :-1] = _like(straight if values.dtype.kind == "f" else straight.clip(0, white), values)
    return oriented(values, int(page.tags.valueof(ORIENTATION_TAG, 1)))


def _like(values: Array, model: Array) -> Array:
    return (values if model.dtype.kind == "f" else np.rint(values)).astype(model.dtype)


def write_tiff(stream: BinaryIO, picture: Picture, compression: int | None) -> None:
    pixels = picture.pixels
    colours = 3 if pixels.shape[3] - picture.has_alpha == 3 else 1
    extras = [EXTRASAMPLE.UNSPECIFIED] * (pixels.shape[3] - colours - picture.has_alpha)
    with tifffile.TiffWriter(stream, bigtiff=pixels.nbytes > 2**32 - 2**26) as writer:
        for frame in pixels:
            writer.write(
                frame if frame.shape[2] > 1 else frame[..., 0],
                photometric="rgb" if colours == 3 else "minisblack",
                planarconfig="contig" if frame.shape[2] > 1 else None,
                extrasamples=extras + [EXTRASAMPLE.UNASSALPHA] * picture.has_alpha,
                compression="zlib" if compression else None,
                compressionargs={"level": compression} if compression else None,
                iccprofile=picture.metadata.get("icc"),
                resolution=picture.metadata.get("dpi"),
                metadata=None,
            )
