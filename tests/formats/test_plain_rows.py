"""BMP and netpbm files, whose rows are read and written where they lie."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import oracle


@pytest.mark.parametrize("shape", [(37, 53), (37, 52, 3), (37, 53, 3), (5, 2001, 3)])
def test_a_bmp_in_strips_is_the_one_that_pillow_writes(command, shrink_strips, shape):
    shrink_strips(1000)
    np.save("in.npy", values := oracle.pixels(shape, "uint8"))
    Image.fromarray(values).save("wanted.bmp")
    command("convert in.npy -o out.bmp")
    assert Path("out.bmp").read_bytes() == Path("wanted.bmp").read_bytes()


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize(("shape", "kind"), [((37, 53), 5), ((5, 2001, 3), 6)])
def test_netpbm_in_strips(command, shrink_strips, monkeypatch, dtype, shape, kind):
    shrink_strips(1000)
    monkeypatch.setattr("imgpipe.formats.pnm._LARGE_BYTES", 0)
    np.save("in.npy", values := oracle.pixels(shape, dtype))
    command("convert in.npy -o out.pnm")
    header = f"P{kind}\n{shape[1]} {shape[0]}\n{np.iinfo(dtype).max}\n".encode()
    assert Path("out.pnm").read_bytes() == header + values.astype(values.dtype.newbyteorder(">")).tobytes()
    command("convert out.pnm -o back.npy")
    np.testing.assert_array_equal(np.load("back.npy"), values, strict=True)


def test_a_large_pgm_keeps_its_frames_its_scale_and_its_checks(command, monkeypatch):
    monkeypatch.setattr("imgpipe.formats.pnm._LARGE_BYTES", 0)
    for data, wanted in {b"P5 2 1 255 \1\2P5 2 1 255 \3\4": b"\1\2\3\4", b"P5 2 1 15 \1\2": b"\x11\x22"}.items():
        Path("in.pgm").write_bytes(data)
        assert command("convert in.pgm --format raw").stdout == wanted
    for data, cause in {b"P5 2 1 255 \1": "cut short", b"P5 3 1 255 \1\2\3": "--max-pixels"}.items():
        Path("in.pgm").write_bytes(data)
        assert cause in command("convert in.pgm --max-pixels 2 --format raw", 1).message
