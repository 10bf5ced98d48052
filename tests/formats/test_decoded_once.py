"""Compressed tiles are decoded once, and thin strips do not visit each of them."""

from collections import Counter

import numpy as np
import pytest
import tifffile

import imgpipe
from imgpipe.formats.tiff import runs
from imgpipe.formats.tiff.segments import Segments
from imgpipe.storage import chunks
from tests import oracle

TILES = 5 * 13


@pytest.fixture
def counts(monkeypatch):
    """Counts the tiles that are decoded, and the copies out of them. No tile is kept from one phase to the next."""
    counted = Counter()

    def count(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: counted.update([name]) or function(*given))

    def counting_run(file, page, offsets, *others, decode=runs.decoded):
        counted["_decode"] += len(offsets)
        return decode(file, page, offsets, *others)

    monkeypatch.setattr(runs, "decoded", counting_run)
    count(Segments, "_decode")
    count(chunks, "_overlap")
    monkeypatch.setattr("imgpipe.formats.tiff.segments._KEPT_BYTES", 2 * 13 * 32 * 16 * 2)
    return counted


@pytest.fixture
def slide():
    image = oracle.pixels((150, 200), "uint16")
    tifffile.imwrite("in.tif", image, tile=(32, 16), compression="zlib")
    return image


def test_phases_share_one_decoding(shrink_strips, command, counts, slide, device):
    shrink_strips(8000, keeps=True)
    command("normalize in.tif -o out.npy -j 1")
    np.testing.assert_array_equal(np.load("out.npy"), imgpipe.normalize(slide))
    assert counts["_decode"] == TILES


def test_phases_on_a_crop_decode_only_that(shrink_strips, command, counts, slide, device):
    shrink_strips(2000, keeps=True)
    command("run 'extract 0 0 48 64 | normalize' in.tif -o out.npy -j 1")
    np.testing.assert_array_equal(np.load("out.npy"), imgpipe.normalize(slide[:64, :48]))
    assert counts["_decode"] <= 2 * 6


@pytest.mark.parametrize("threads", [1, 4])
def test_thin_strips_copy_from_bands(shrink_strips, command, counts, slide, device, threads):
    shrink_strips(4000)
    command(f"flip in.tif -o out.npy -j {threads}")
    np.testing.assert_array_equal(np.load("out.npy"), slide[:, ::-1])
    assert counts["_overlap"] <= len(slide)
    assert threads > 1 or counts["_decode"] == TILES


def test_a_damaged_tile_fails_every_strip_of_its_band(shrink_strips, command, slide, device):
    with tifffile.TiffFile("in.tif") as file:
        offset = file.pages[0].dataoffsets[20]
    with open("in.tif", "r+b") as file:
        file.seek(offset)
        file.write(bytes(40))
    shrink_strips(4000)
    assert "damaged" in command("flip in.tif -o out.npy -j 4", 1).message
