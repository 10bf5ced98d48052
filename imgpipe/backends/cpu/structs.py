"""Declares the structures of kernels/cpu/tile.h that Python fills in. A test holds the two against each other."""

from ctypes import Structure, c_int64


def _integers(names: str) -> list[tuple[str, type]]:
    """Declares a field of 64 bits for each name. Addresses are as wide as the other fields."""
    return [(name, c_int64) for name in names.split()]


class Input(Structure):
    """Says which plane of which earlier row step a step reads, and at what shift."""

    _fields_ = _integers("step plane top left right")


class Memory(Structure):
    """Says where a row step's rows lie in a buffer. The offset and strides are in bytes."""

    _fields_ = (*_integers("slot offset"), ("outer", c_int64 * 3), *_integers("row column"))


class Step(Structure):
    """Holds a `RowStep` as the library reads it."""

    _fields_ = (
        *_integers("loop convert inputs table starts count stride_y stride_x item planes capacity scratch_rows"),
        *_integers("is_splat height width window_rows option state_bytes column_state_bytes"),
        ("memory", Memory),
    )


class Pass(Structure):
    """Holds the address and count of a pass's row steps, and the sizes of its output."""

    _fields_ = (*_integers("steps count"), ("outer", c_int64 * 3), *_integers("height width lanes"))
