"""A large compressed TIFF is compressed and written as its values come."""

import errno
import threading

import numpy as np
import pytest
import tifffile
from PIL import Image

from imgpipe.formats.shared.base import Output
from imgpipe.formats.tiff import arriving, strips
from imgpipe.graph.types import UINT8, Shape, X, Y, replaced, spans, whole
from tests import oracle

SHAPE = Shape(frames=3, channels=2, height=50, width=40)


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("imgpipe.storage.files.HELD_BYTES", 1000)


@pytest.mark.parametrize(("rows", "columns"), [(8, 40), (7, 40), (3, 40), (50, 40), (16, 30)])
def test_boxes_of_any_cut_and_order_give_the_strips_in_order(little_memory, rows, columns):
    values, written = oracle.pixels(SHAPE, "uint8"), []
    writer = arriving.ArrivingStrips(Output("tif", SHAPE, UINT8, threads=2), 4, np.ndarray.tobytes, written.extend)
    boxes = [replaced(replaced(whole(SHAPE), Y, y), X, x) for y in spans(50, rows) for x in spans(40, columns)]
    for number in np.random.default_rng(0).permutation(len(boxes)):
        writer.write(boxes[number], values[boxes[number]])
    writer.finish(3)
    writer.close()
    frames = values[:, 0].transpose(0, 2, 3, 1)
    assert written == [frame[top : top + 4].tobytes() for frame in frames for top in range(0, 50, 4)]


@pytest.mark.parametrize("job", ["blur", "rotate 7", "transpose", "flip --axis y"])
def test_the_file_is_the_same_as_one_that_waited_in_memory(command, monkeypatch, job):
    np.save("in.npy", oracle.pixels((2, 700, 900), "uint16"))
    command(f"{job} in.npy --layout nhw -o waited.tif --compression 1")
    monkeypatch.setattr("imgpipe.storage.files.HELD_BYTES", 1 << 16)
    command(f"{job} in.npy --layout nhw -o early.tif --compression 1")
    with open("waited.tif", "rb") as waited, open("early.tif", "rb") as early:
        assert waited.read() == early.read()


def test_no_value_waits_in_a_temporary_file(command, little_memory, monkeypatch):
    np.save("in.npy", values := oracle.pixels((3000, 2000), "uint16"))
    monkeypatch.setattr("imgpipe.storage.flat.FlatFile.write", None)
    command("flip in.npy -o out.tif --compression 1")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), values[:, ::-1])


@pytest.mark.parametrize("failing", ["imgpipe.formats.tiff.strips.deflated", "tifffile.FileHandle.write"])
def test_a_failure_on_either_side_leaves_no_file_and_no_thread(command, little_memory, monkeypatch, tmp_path, failing):
    np.save("in.npy", oracle.pixels((3000, 2000), "uint16"))
    real, calls, threads = (
        strips.deflated if "deflated" in failing else tifffile.FileHandle.write,
        [],
        threading.enumerate(),
    )

    def full(*arguments, **options):
        calls.append(None)
        if len(calls) > 40:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments, **options)

    monkeypatch.setattr(failing, full)
    assert "out.tif" in command("flip in.npy -o out.tif --compression 1", 1).message
    assert threading.enumerate() == threads and not list(tmp_path.rglob("*out.tif*"))


@pytest.mark.parametrize(("stage", "source"), [("blur", "in.tif"), ("flip", "in.tif"), ("flip", "in.npy")])
def test_compression_0_leaves_pictures_of_one_bit_plain_too(command, stage, source):
    np.save("in.npy", bits := oracle.pixels((30, 43), "uint8") > 99)
    Image.fromarray(bits).save("in.tif", compression="group4")
    command(f"{stage} {source} -o packed.tif")
    command(f"{stage} {source} -o plain.tif --compression 0")
    with tifffile.TiffFile("plain.tif") as file:
        assert file.pages[0].compression == tifffile.COMPRESSION.NONE
    np.testing.assert_array_equal(Image.open("plain.tif"), Image.open("packed.tif"))
