"""Text outputs spell each number as NumPy's str does."""

from pathlib import Path

import numpy as np
import pytest

from imgpipe.formats.text.spelling import lines_of
from tests import oracle


@pytest.fixture(autouse=True)
def _however_few(monkeypatch):
    monkeypatch.setattr("imgpipe.formats.text.spelling._FEW_VALUES", 0)


def expected(rows, separator):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode()


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "uint64", "float16", "float32", "float64"])
@pytest.mark.parametrize(("ext", "separator"), [("txt", " "), ("csv", ","), ("tsv", "\t")])
def test_every_type_in_several_pieces(command, monkeypatch, dtype, ext, separator):
    monkeypatch.setattr("imgpipe.formats.text.spelling._VALUES_AT_ONCE", 20)
    np.save("in.npy", values := oracle.pixels((11, 7), dtype, wild=True))
    command(f"convert in.npy -o out.{ext}")
    assert Path(f"out.{ext}").read_bytes() == expected(values, separator)


def test_float32_of_every_exponent():
    random = np.random.default_rng(0)
    for exponent in range(256):
        # Few leading bits give ties, and none a power of two.
        fractions = random.integers(0, 1 << 23, 96) >> (dropped := np.arange(96) % 24) << dropped
        fractions[:3] = 0, 1, (1 << 23) - 1
        rows = (fractions | exponent << 23 | np.arange(96) % 2 << 31).astype(np.uint32).view(np.float32).reshape(8, 12)
        rows = np.vstack([rows, np.ones((9, 12), np.float32)])  # so that tiny values are not the most
        assert b"".join(lines_of(rows, " ")) == expected(rows, " ")


def test_float32_round_powers_of_ten():
    for power in np.float32(10.0 ** np.arange(-45, 39)):
        for value in (np.nextafter(power, np.float32(0)), power, np.nextafter(power, np.float32("inf"))):
            assert b"".join(lines_of(np.array([[value]]), " ")) == f"{value!s}\n".encode()
