"""Reads the taps of a kernel from an array, inline text, a text file or .npy."""

import math
import os
import re
from typing import Any

import numpy as np

from imgpipe.formats.shared.base import HEAD_BYTES, Origin, split_member
from imgpipe.graph.types import FLOAT64, Array, Shape
from imgpipe.messages import limits
from imgpipe.messages.errors import DataError, UsageError, naming
from imgpipe.storage.flat import Geometry, flat_reader


def names_file(value: Any) -> bool:
    """Tells whether an option's value names a file. Text that could be numbers is numbers, whatever files exist."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    if re.fullmatch(r"[-+\d\s.,;/eE]*\d[\d\s.,;]*", value) and not value.startswith(("/", "./", "../")):
        return False
    return os.path.exists(split_member(value)[0]) or bool(
        re.fullmatch(r"[^,;\n]*\.[A-Za-z]\w*|([A-Za-z]:)?[\w./\\~-]*[A-Za-z_][\w./\\-]*", value)
    )


def inline_matrix(text: str, one_row: bool = False) -> Array:
    """Reads the numbers that were typed as an option's value, such as `1,2,1; 2,4,2`."""
    from imgpipe.formats.text.matrix import parse_matrix

    try:
        return parse_matrix(text, inline=True, one_row=one_row)
    except DataError as error:
        raise UsageError(str(error)) from None


def is_masked_array(value: Any) -> bool:
    """Tells whether a value is one of NumPy's masked arrays, without loading those, which takes a while."""
    return type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.isMaskedArray(value)


def host_array(value: Any) -> Array:
    """Turns a list, an array or a tensor into a NumPy array. Taps are planned on the host, wherever they are kept."""
    if is_masked_array(value) and np.ma.is_masked(value):
        raise UsageError("some of its numbers are masked; give array.filled(0), or another value for them")
    if hasattr(value, "__cuda_array_interface__") or hasattr(value, "detach"):
        value = value.detach().cpu() if hasattr(value, "detach") else value.get()
    try:
        array = np.asarray(value)
    except ValueError:
        raise UsageError("the rows have different lengths; make them equal") from None
    # NumPy makes floats of a list whose integers lie on both sides of 2^63.
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and array.size and array.max() >= 2.0**63:
        numbers = np.array(value, object)
        if all(isinstance(number, int) and 0 <= number < 1 << 64 for number in numbers.flat):
            return numbers.astype(np.uint64)
    return array


def read_taps(value: Any, *, one_row: bool) -> Array:
    """Reads and checks a kernel's taps, from any form that users may give. `one_row` asks for a 1-D kernel."""
    if not names_file(value):
        return _checked(inline_matrix(value, one_row) if isinstance(value, str) else host_array(value), one_row)
    from imgpipe.formats import npy

    with naming(os.fspath(value)), open(value, "rb", buffering=0) as stream:
        origin = Origin(stream, os.fspath(value), wait_for=HEAD_BYTES, operand=True)
        if npy.FORMAT.starts(origin.head):
            sizes, fortran, dtype = npy.read_header(origin.held)
            _check_count(math.prod(sizes))
            data, offset = npy.find_data(origin.held, sizes, dtype)
            flat = flat_reader(data, Geometry.of(Shape(width=math.prod(sizes)), dtype, "w", offset)).read_all()
            return _checked(flat.reshape(sizes, order="F" if fortran else "C"), one_row)
        from imgpipe.formats.text.matrix import parse_matrix

        text = origin.data(limits.TEXT_BYTES).decode("utf-8-sig", "replace")
        return _checked(parse_matrix(text, one_row=one_row), one_row)


def _check_count(count: int) -> None:
    if not 0 < count <= limits.TAPS:
        raise UsageError(f"has {count} taps; a kernel needs 1 to {limits.TAPS}")


def _checked(taps: Array, one_row: bool) -> Array:
    """Refuses taps that make no kernel, and gives a copy of those that do."""
    _check_count(taps.size)
    if taps.dtype.kind not in "biuf" or taps.ndim > 4:
        raise UsageError(f"is a {taps.ndim}-D array of {taps.dtype}; a kernel has real numbers and up to 4 axes")
    if not np.isfinite(taps.astype(FLOAT64)).all():
        raise UsageError("has NaN or an infinity; taps must be finite")
    if one_row and taps.size != max(taps.shape, default=1):
        raise UsageError(f"has the shape {taps.shape}, not one row; use conv for a 2-D kernel")
    return np.array(taps.reshape(-1) if one_row else taps)
