"""Whichever way the work runs across a file's chunks, each is decoded about once."""

import itertools
import threading
import time
from collections import Counter

import numpy as np
import pytest

from imgpipe.formats.shared.arrays import Chunked
from imgpipe.machine import memory
from imgpipe.machine.tasks import for_each
from imgpipe.storage.spill import Spill
from tests import oracle

h5py, tifffile, zarr = map(pytest.importorskip, ("h5py", "tifffile", "zarr"))


@pytest.fixture
def decodes(monkeypatch, shrink_strips):
    """Counts how often each of the file's chunks is decoded, with little room to keep them."""
    from imgpipe.formats.tiff import runs
    from imgpipe.formats.tiff.segments import Segments

    counts, read, decode, decode_run = Counter(), Chunked._decode, Segments._decode, runs.decoded

    def counting_read(self, box):
        sides = zip(box, self._array.chunks, strict=True)
        counts.update(itertools.product(*(range(part.start // n, (part.stop - 1) // n + 1) for part, n in sides)))
        return read(self, box)

    def counting_run(file, page, offsets, *others):
        counts.update(offsets.tolist())
        return decode_run(file, page, offsets, *others)

    def counting_segment(self, place):
        counts[int(self._offsets[np.ravel_multi_index(place, self._decoder.counts)])] += 1
        return decode(self, place)

    monkeypatch.setattr(runs, "decoded", counting_run)
    monkeypatch.setattr(Segments, "_decode", counting_segment)
    monkeypatch.setattr(Chunked, "_decode", counting_read)
    monkeypatch.setattr("imgpipe.formats.shared.arrays._KEPT_BYTES", 50_000)
    monkeypatch.setattr("imgpipe.formats.tiff.segments._KEPT_BYTES", 50_000)
    shrink_strips(60_000)
    return counts


def save(kind, values):
    if kind == "pages":
        tifffile.imwrite("in.tif", values, compression="zlib", rowsperstrip=values.shape[1])
    elif kind == "strips":
        tifffile.imwrite("in.tif", values, compression="zlib", rowsperstrip=2)
    elif kind == "deep":
        zarr.create_array("in.zarr", data=values, chunks=(len(values), 16, 32))
    else:
        with h5py.File("in.h5", "w") as file:
            chunks = (1, values.shape[1], values.shape[2] if kind == "frames" else 4)
            file.create_dataset("data", data=values, chunks=chunks, compression=1)
    return {"pages": "in.tif", "strips": "in.tif", "deep": "in.zarr"}.get(kind, "in.h5")


WORK = {
    "project --op median": lambda values: np.median(values, 0),
    "rotate 90": lambda values: np.rot90(values, -1, (1, 2)),
    "dilate": lambda values: oracle.ranked(values, np.ones((3, 3), bool), -1),
}


@pytest.mark.parametrize("kind", ["pages", "strips", "frames", "columns", "deep"])
@pytest.mark.parametrize("chain", WORK)
@pytest.mark.sweep(5)
def test_each_chunk_is_decoded_about_once(command, decodes, kind, chain):
    values = oracle.pixels((5, 40, 2100) if "rotate" in chain else (15, 96, 128), "uint16")
    command(f"{chain} {save(kind, values)} -o out.npy -j 1")
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), WORK[chain](values))
    assert decodes and decodes.total() <= 1.5 * len(decodes)


@pytest.mark.parametrize("order", ["tczyx", "tzcyx"])
@pytest.mark.parametrize("chain", ["dilate --window 3x3x3", "mix --matrix '0,1;1,0'", "label --connectivity 6"])
@pytest.mark.sweep(3)
def test_so_is_each_chunk_of_a_hyperstack(command, decodes, chain, order):
    sizes, chunk = {"t": 2, "c": 2, "z": 30, "y": 64, "x": 96}, {"z": 8, "y": 32, "x": 32}
    values = oracle.pixels([sizes[axis] for axis in order], "uint16")
    chunks = tuple(chunk.get(axis, 1) for axis in order)
    zarr.create_array("in.zarr", data=values, chunks=chunks, dimension_names=list(order))
    command(f"{chain} in.zarr -o out.npy -j 1")
    assert decodes and decodes.total() <= 1.5 * len(decodes)


def test_info_decodes_deep_chunks_once(command, decodes, monkeypatch):
    monkeypatch.setattr("imgpipe.storage.scans._BOX_VALUES", 4000)
    values = oracle.pixels((15, 96, 128), "uint16")
    assert str(values.max()).encode() in command(f"info {save('deep', values)}").stdout
    assert decodes and decodes.total() == len(decodes)


@pytest.mark.parametrize("slabs_allowed", [1, 2])
def test_threads_decode_no_more_slabs_at_once_than_the_memory_allows(slabs_allowed):
    values, decoding, counts = oracle.pixels((12, 256, 256), "uint8"), set(), []

    def read(box):
        decoding.add(threading.get_ident())
        time.sleep(0.002)
        counts.append(len(decoding))
        decoding.remove(threading.get_ident())
        return values[box]

    with memory.limited(4 * slabs_allowed * values[0].nbytes):
        spill, found = Spill(read, values.shape, values.dtype, (1, 256, 256), kept=12), np.zeros_like(values)
    bands = [(slice(0, 12), slice(top, top + 32), slice(0, 256)) for top in range(0, 256, 32)]
    for_each(lambda box: spill.copy(box, found[box]), bands, 8)
    np.testing.assert_array_equal(found, values)
    assert len(counts) == 12 and max(counts) <= slabs_allowed
