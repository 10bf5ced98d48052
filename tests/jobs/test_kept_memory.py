"""What is kept for later, by a reader or by the heap, counts towards --memory."""

import tracemalloc

import numpy as np
import pytest
import tifffile

from imgpipe.machine import heap, memory


def as_zarr(values):
    pytest.importorskip("zarr").create_array("in.zarr", data=values, chunks=(1, 128, 512))
    return "in.zarr"


def as_hdf5(values):
    with pytest.importorskip("h5py").File("in.h5", "w") as file:
        file.create_dataset("values", data=values, chunks=(1, 128, 512), compression="gzip", compression_opts=1)
    return "in.h5"


def as_tiff(values):
    tifffile.imwrite("in.tif", values, photometric="minisblack", tile=(128, 128), compression="zstd")
    return "in.tif"


@pytest.mark.parametrize("saved", [as_zarr, as_hdf5, as_tiff])
def test_a_chunked_input_is_read_within_the_bound(command, saved):
    values = np.arange(48, dtype=np.uint16)[:, None, None] + np.arange(512, dtype=np.uint16) * np.ones((512, 1), "u2")
    job = f"invert {saved(values)} -o out.npy --memory 8M --device cpu"
    command(job)  # what it imports does not count
    tracemalloc.start()
    try:
        command(job)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 << 20 < values.nbytes / 2
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), 65535 - values)


@pytest.mark.parametrize(("bound", "size", "times"), [(1 << 25, 1 << 24, 1), (1 << 25, 1000, 0), (None, 1 << 24, 0)])
def test_a_bounded_worker_gives_back_what_a_large_input_took(monkeypatch, bound, size, times):
    calls = []
    monkeypatch.setattr(heap, "give_back_freed", lambda: calls.append(None))
    with memory.limited(bound), memory.Allowance(workers=2).share():
        memory.claim("decoded", size)
    assert len(calls) == times
