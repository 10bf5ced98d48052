"""A file that is cut at any length gives an error or its right pixels, never other ones."""

import io
import itertools
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from imgpipe import ImgpipeError
from imgpipe.formats import open_input
from imgpipe.formats.shared.base import ReadOptions
from imgpipe.messages import notes
from tests import oracle

FRAMES = oracle.pixels((3, 6, 8, 3), "uint8")


def by_pillow(kind, count=1, mode="RGB", **options):
    stream, (first, *rest) = io.BytesIO(), (Image.fromarray(frame).convert(mode) for frame in FRAMES[:count])
    first.save(stream, kind, **options, **({"save_all": True, "append_images": rest} if rest else {}))
    return stream.getvalue()


def by_tifffile(pixels=FRAMES, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, pixels, **options)
    return stream.getvalue()


def by_numpy():
    stream = io.BytesIO()
    np.save(stream, FRAMES[0])
    return stream.getvalue()


FILES = {
    "npy": by_numpy,
    "png": lambda: by_pillow("png"),
    "16-bit png": lambda: by_pillow("png", mode="I;16"),
    "apng": lambda: by_pillow("png", 3),
    "jpeg": lambda: by_pillow("jpeg"),
    "progressive jpeg": lambda: by_pillow("jpeg", progressive=True),
    "12-bit jpeg": lambda: imagecodecs.jpeg8_encode(FRAMES[0].astype(np.uint16) * 16, bitspersample=12),
    "gif": lambda: by_pillow("gif", 3, "L"),
    "bmp": lambda: by_pillow("bmp"),
    "webp": lambda: by_pillow("webp", 2, lossless=True),
    "lossy webp": lambda: by_pillow("webp"),
    "ppm": lambda: by_pillow("ppm"),
    "pbm": lambda: by_pillow("ppm", mode="1"),
    "pfm": lambda: by_pillow("ppm", mode="F"),
    "tiff": lambda: by_pillow("tiff", 2),
    "lzw tiff": lambda: by_pillow("tiff", compression="tiff_lzw"),
    "lzw tiff pages": lambda: by_pillow("tiff", 2, compression="tiff_lzw"),
    "jpeg tiff": lambda: by_pillow("tiff", compression="jpeg"),
    "fax tiff": lambda: by_pillow("tiff", mode="1", compression="group4"),
    "tiff stack": lambda: by_tifffile(photometric="rgb"),
    "tiled bigtiff": lambda: by_tifffile(FRAMES[0], tile=(16, 16), compression="zlib", bigtiff=True),
    "imagej": lambda: by_tifffile(imagej=True),
    "imagej with one directory": lambda: by_tifffile(imagej=True, truncate=True),
    "shaped with one directory": lambda: by_tifffile(photometric="rgb", truncate=True),
}


def read(data):
    Path("file").write_bytes(data)
    with notes.gathered(), open_input("file", ReadOptions()) as source:
        return source.values.read_all().copy()


def accepted_cuts(data, whole):
    """The lengths that give other pixels than the whole file."""
    for length in range(len(data)):
        try:
            pixels = read(data[:length])
        except ImgpipeError:
            continue
        if not np.array_equal(pixels, whole):
            yield length


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", FILES)
@pytest.mark.sweep(2)
def test_every_cut(name):
    data = FILES[name]()
    assert list(accepted_cuts(data, read(data))) == []


@pytest.mark.parametrize("kind", ["png", "jpeg", "ppm", "bmp", "gif", "webp"])
@pytest.mark.sweep(1)
def test_pictures_in_a_row_can_end_only_between_two(kind):
    one = by_pillow(kind)
    whole = read(one * 2)
    assert len(whole) == 2
    unnoticed = list(accepted_cuts(one * 2, whole))
    assert len(one) in unnoticed and all(len(one) - 16 <= length <= len(one) for length in unnoticed)


def test_text_pixels_that_may_be_cut_inside_a_number_get_a_note():
    for length, noted in zip(itertools.count(1), (False, False, True, True)):
        Path("a.pgm").write_bytes(b"P2 2 1 255 7 123\n"[: 18 - length])
        with notes.gathered() as found, open_input("a.pgm", ReadOptions()):
            assert bool(found) == noted
