"""A chunk whose link leads nowhere is lost data, unlike one that was left out."""

from pathlib import Path

import numpy as np
import pytest

zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")

KINDS = {
    "plain": ({}, "c/0/1"),
    "a folder of chunks": ({}, "c/1"),
    "shards": ({"shards": (16, 8)}, "c/0/1"),
    "a codec of zarr-python's": ({"zarr_format": 2, "compressors": numcodecs.LZMA()}, "0.1"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_link_is_followed_and_a_broken_one_refused(command, kind):
    options, key = KINDS[kind]
    values = np.arange(1, 16 * 24 + 1, dtype=np.uint16).reshape(16, 24)
    values[:, 16:] = 0  # these chunks are left out
    zarr.create_array("in.zarr", data=values, chunks=(8, 8), **options)
    content = Path("in.zarr", key).rename("content")
    try:
        Path("in.zarr", key).symlink_to(content.resolve())
    except OSError:
        pytest.skip("this user cannot make links")
    command("convert in.zarr -o whole.npy")
    np.testing.assert_array_equal(np.load("whole.npy"), values)

    content.rename("elsewhere")
    assert f"{key} is a link that leads nowhere" in command("convert in.zarr -o out.npy", 1).message
    assert not Path("out.npy").exists()
