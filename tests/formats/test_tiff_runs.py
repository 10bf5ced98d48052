"""A box of whole strips or tiles is decoded in runs."""

import zlib

import numpy as np
import pytest
import tifffile

from imgpipe.formats.shared.base import ReadOptions
from imgpipe.formats.tiff import runs
from imgpipe.formats.tiff.read import read_tiff
from imgpipe.graph.types import X, Y, replaced, whole
from imgpipe.messages.errors import DataError
from imgpipe.storage.files import File
from tests import oracle


@pytest.fixture
def decoded(monkeypatch):
    """Has an entry for each run, which says whether it was decoded as one."""
    found, real = [], runs.decoded

    def watched(*arguments):
        found.append((values := real(*arguments)) is not None)
        return values

    monkeypatch.setattr(runs, "decoded", watched)
    return found


def read(*spans):
    with open("in.tif", "rb") as stream:
        reader = read_tiff(File(stream, "in.tif"), "in.tif", ReadOptions()).values
        boxes = (replaced(replaced(whole(reader.shape), Y, rows), X, columns) for rows, columns in spans)
        return [reader.read(box)[0, 0].transpose(1, 2, 0) for box in boxes]


@pytest.mark.parametrize("compression", ["zlib", "zstd", "lzw"])
@pytest.mark.parametrize(("dtype", "predictor"), [("uint8", False), ("int16", True), ("float32", True)])
@pytest.mark.parametrize("cut", [{"tile": (16, 32)}, {"tile": (16, 256)}, {"rowsperstrip": 16}])
def test_runs_give_the_values(decoded, compression, dtype, predictor, cut):
    picture = oracle.pixels((150, 170, 3), dtype)
    tifffile.imwrite("in.tif", picture, photometric="rgb", compression=compression, predictor=predictor, **cut)
    is_narrow = cut.get("tile") == (16, 32)
    spans = [((0, 64), (0, 170)), ((64, 150), (32 * is_narrow, 170)), ((0, 150), (0, 170)), ((3, 150), (0, 170))]
    for found, (rows, columns) in zip(read(*spans), spans, strict=True):
        np.testing.assert_array_equal(found, picture[slice(*rows), slice(*columns)])
    assert decoded and all(decoded)


def test_segments_that_are_wanted_again_are_kept(decoded):
    tifffile.imwrite("in.tif", oracle.pixels((64, 64), "uint8"), compression="zlib", rowsperstrip=8)
    read(*[((0, 64), (0, 64))] * 3)
    assert decoded == [True]


def test_the_other_byte_order_is_left_to_tifffile(decoded):
    picture = oracle.pixels((64, 64, 1), "uint16")
    tifffile.imwrite("in.tif", picture[..., 0], byteorder=">", compression="zlib", rowsperstrip=8)
    np.testing.assert_array_equal(read(((0, 64), (0, 64)))[0], picture)


@pytest.mark.parametrize("strip", [b"\x78\x9c\x03\x00\x00\x00\x00\x01", b"not deflate"])
def test_a_short_or_damaged_strip_is_refused(strip):
    strips = [zlib.compress(bytes(512))] * 7
    strips.insert(3, strip)
    tifffile.imwrite("in.tif", iter(strips), shape=(64, 64), dtype="uint8", compression="zlib", rowsperstrip=8)
    with pytest.raises(DataError, match="damaged"):
        read(((0, 64), (0, 64)))
