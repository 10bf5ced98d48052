"""Chunks that we decode and encode ourselves, against zarr-python and h5py."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from imgpipe.formats.zarr.zarr_chunks import NewArray
from imgpipe.storage.atomic import Folder
from tests import oracle

h5py, numcodecs, zarr = map(pytest.importorskip, ("h5py", "numcodecs", "zarr"))
codecs = zarr.codecs
SHAPE, CHUNKS, SHARDS = (7, 21, 34), (2, 5, 8), (4, 10, 24)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

USUAL = {
    "zstd": {},
    "plain": {"compressors": None},
    "gzip": {"compressors": codecs.GzipCodec()},
    "blosc": {"compressors": codecs.BloscCodec(cname="lz4", shuffle="bitshuffle")},
    "checksums": {"compressors": [codecs.ZstdCodec(checksum=True), codecs.Crc32cCodec()]},
    "big-endian": {"serializer": codecs.BytesCodec(endian="big")},
    "transposed": {"filters": [codecs.TransposeCodec(order=(1, 2, 0))]},
    "dots": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "old names": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    "shards": {"shards": SHARDS},
    "index first": {"shards": {"shape": SHARDS, "index_location": "start"}, "compressors": None},
    "transposed shards": {"shards": SHARDS, "filters": [codecs.TransposeCodec(order=(2, 0, 1))]},
    "2": {"zarr_format": 2, "compressors": numcodecs.Blosc("zstd")},
    "2 by columns": {"zarr_format": 2, "order": "F", "compressors": numcodecs.Zlib()},
    "2 nested": {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}, "compressors": None},
}
UNUSUAL = {
    "twice": {"compressors": [codecs.GzipCodec(), codecs.ZstdCodec()]},
    "checksum first": {"compressors": [codecs.Crc32cCodec(), codecs.ZstdCodec()]},
    "2 in bzip2": {"zarr_format": 2, "compressors": numcodecs.BZ2()},
    "2 shuffled": {"zarr_format": 2, "filters": [numcodecs.Shuffle(2)]},
}


def save_with_holes(options, dtype="uint16", fill=7):
    """Leaves whole shards out, and chunks within shards. Gives what zarr-python reads."""
    array = zarr.create_array("in.zarr", shape=SHAPE, dtype=dtype, chunks=CHUNKS, fill_value=fill, **options)
    array[:, 15:] = oracle.pixels(SHAPE, dtype)[:, 15:]
    return zarr.open("in.zarr")[...]


@pytest.mark.parametrize("kind", USUAL)
def test_the_usual_kinds_are_read_and_written_without_zarr_python(command, monkeypatch, kind):
    expected = save_with_holes(USUAL[kind])
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "zarr", None)
        command("convert in.zarr -o out.zarr")
    np.testing.assert_array_equal(zarr.open("out.zarr")[...], expected, strict=True)


@pytest.mark.parametrize("kind", UNUSUAL)
def test_other_kinds_are_read_too(command, kind):
    expected = save_with_holes(UNUSUAL[kind])
    command("convert in.zarr -o out.zarr")
    np.testing.assert_array_equal(zarr.open("out.zarr")[...], expected, strict=True)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("dtype", "fill"), [("float32", np.nan), ("float16", -np.inf), (">f8", 0.1), ("uint64", 2**64 - 1), ("int8", None)]
)
@pytest.mark.sweep(5)
def test_a_missing_chunk_has_the_fill_value(command, version, dtype, fill):
    expected = save_with_holes({"zarr_format": version}, dtype, fill)
    command("convert in.zarr -o out.zarr --compression 0")
    np.testing.assert_array_equal(zarr.open("out.zarr")[...], expected)


@pytest.mark.parametrize("kind", ["zstd", "plain", "gzip", "blosc", "checksums", "shards", "index first"])
@pytest.mark.parametrize("kept", [0, 10, -3])
@pytest.mark.sweep(7)
def test_a_chunk_that_is_cut_short_is_refused(command, kind, kept):
    save_with_holes(USUAL[kind])
    path = max(path for path in Path("in.zarr/c").rglob("*") if path.is_file())
    path.write_bytes(path.read_bytes()[:kept])
    assert "damaged" in command("convert in.zarr -o out.npy", 1).message


def test_a_wrong_checksum_is_refused(command):
    save_with_holes({"compressors": codecs.Crc32cCodec()})
    data = (path := Path("in.zarr/c/0/3/0")).read_bytes()
    path.write_bytes(bytes([data[0] ^ 1]) + data[1:])
    assert "checksum" in command("convert in.zarr -o out.npy", 1).message


def test_a_field_that_nobody_knows_is_refused(command):
    save_with_holes({})
    path = Path("in.zarr/zarr.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"rotated": {"must_understand": True}}))
    assert "unsupported" in command("convert in.zarr -o out.npy", 1).message


def test_an_array_stays_inside_its_output(command):
    np.save("in.npy", oracle.pixels((5, 6), "uint8"))
    command("convert in.npy -o out.zarr:/a/../../b", 2)
    assert [path.name for path in Path().iterdir() if "record" not in path.name] == ["in.npy"]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "bool"])
def test_boxes_may_share_chunks_and_the_description_is_that_of_zarr_python(tmp_path, dtype):
    values = (oracle.pixels(SHAPE, "uint8") // 100).astype(dtype)
    theirs = zarr.create_array(tmp_path, shape=SHAPE, dtype=dtype, chunks=CHUNKS, compressors=codecs.ZstdCodec(level=3))
    ours = NewArray(Folder("out", str(tmp_path)), "", SHAPE, values.dtype, CHUNKS, 3)
    for rows in (slice(13, 21), slice(0, 2), slice(2, 13)):
        ours[slice(0, 7), rows, slice(0, 34)] = values[:, rows]
    np.testing.assert_array_equal(theirs[...], values)
    stated = json.loads((tmp_path / "zarr.json").read_text())
    assert json.dumps(ours.description) == json.dumps({name: stated[name] for name in ours.description})


@pytest.mark.parametrize("dtype", ["uint8", ">u2", "float32", ">f8"])
@pytest.mark.parametrize("filters", [{}, {"shuffle": True}, {"shuffle": True, "fletcher32": True}])
@pytest.mark.sweep(4)
def test_hdf5_is_read_and_written_in_compressed_chunks(command, dtype, filters):
    with h5py.File("in.h5", "w") as file:
        data = file.create_dataset("a", (5, 300, 34), dtype, chunks=CHUNKS, compression=4, fillvalue=7, **filters)
        data[:, 15:] = oracle.pixels((5, 285, 34), np.dtype(dtype).name)
        # HDF5 stores a chunk as it is if an optional filter fails.
        data.id.write_direct_chunk((0, 0, 0), np.full(CHUNKS, 3, dtype).tobytes(), filter_mask=0b111)
    command("convert in.h5 -o out.h5 --compression 6")
    with h5py.File("in.h5") as given, h5py.File("out.h5") as found:
        np.testing.assert_array_equal(found["a"][...], given["a"][...])
        assert (found["a"].compression_opts, found["a"].shuffle) == (6, True)


LINKED = {
    "plain": ({}, "c/0/1"),
    "a folder of chunks": ({}, "c/1"),
    "shards": ({"shards": (16, 8)}, "c/0/1"),
    "a codec of zarr-python's": ({"zarr_format": 2, "compressors": numcodecs.LZMA()}, "0.1"),
}


@pytest.mark.posix
@pytest.mark.parametrize("kind", LINKED)
def test_a_link_is_followed_and_a_broken_one_refused(command, kind):
    """A chunk whose link leads nowhere is lost data, unlike one that was left out."""
    options, key = LINKED[kind]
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
