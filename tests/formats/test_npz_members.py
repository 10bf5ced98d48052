"""An .npz's arrays, which are read where they lie and written as they come."""

import io
from pathlib import Path

import numpy as np
import pytest

from tests import oracle


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_array_between_others(command, save):
    values = oracle.pixels((9, 13), "int16")
    save("in.npz", before=values + 1, wanted=values.astype(">i2"), after=values + 2)
    command("convert in.npz:wanted -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), values, strict=True)


def test_a_flipped_bit_is_refused(command):
    np.savez("in.npz", oracle.pixels((200, 200), "uint8"))
    data = bytearray(Path("in.npz").read_bytes())
    data[30_000] ^= 1
    Path("in.npz").write_bytes(data)
    assert "CRC" in command("convert in.npz -o out.npy", 1).message


@pytest.mark.parametrize("options", ["", "--compression 1"])
@pytest.mark.parametrize(("layout", "order"), [("hwc", (0, 1, 2)), ("chw", (2, 0, 1))])
def test_written_in_strips(command, shrink_strips, options, layout, order):
    shrink_strips(1000)
    np.save("in.npy", values := oracle.pixels((37, 53, 3), "uint16"))
    command(f"convert in.npy --out-layout {layout} {options} -o out.npz")
    with np.load(io.BytesIO(Path("out.npz").read_bytes())) as archive:
        np.testing.assert_array_equal(archive["image"], values.transpose(order), strict=True)
