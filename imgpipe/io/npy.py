"""NumPy's .npy header. Nothing is ever unpickled."""

import io
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from imgpipe.errors import DataError
from imgpipe.graph.types import DType


class Header(NamedTuple):
    sizes: tuple[int, ...]
    fortran: bool
    dtype: DType

    def check_length(self, length: int) -> None:
        needed = math.prod(self.sizes) * self.dtype.itemsize
        if length != needed:
            remedy = "the file is cut short, so get it again" if length < needed else "save one array in each file"
            raise DataError(f"has {length} bytes of data, but {self.sizes} {self.dtype.name} needs {needed}; {remedy}")


def read_header(stream: Any) -> Header:
    try:
        major, _ = npy_format.read_magic(stream)
        header = Header(*(npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0)(stream))
    except Exception:  # NumPy passes on whatever Python's parser raises
        raise DataError("has a damaged .npy header; save it again with numpy.save") from None
    if header.dtype.kind not in "biufc" or min(header.sizes, default=1) < 0:
        raise DataError(f"holds {header.dtype} values, not numbers; save a plain numeric array")
    return header


def header_bytes(sizes: tuple[int, ...], dtype: DType) -> bytes:
    stream = io.BytesIO()
    npy_format.write_array_header_1_0(stream, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": sizes})
    return stream.getvalue()
