"""The structures of kernels/cpu/tile.h that Python fills in. A test holds the two against each other."""

from ctypes import Structure, c_int64


def _integers(names: str) -> list[tuple[str, type]]:
    """Addresses are as wide as the other fields."""
    return [(name, c_int64) for name in names.split()]


class Input(Structure):
    _fields_ = _integers("step plane top left right")


class Memory(Structure):
    _fields_ = (*_integers("slot offset"), ("outer", c_int64 * 3), *_integers("row column"))


class Step(Structure):
    _fields_ = (
        *_integers("loop convert inputs table starts count stride_y stride_x item planes capacity scratch_rows"),
        *_integers("is_splat height width window_rows option state_bytes column_state_bytes"),
        ("memory", Memory),
    )


class Pass(Structure):
    _fields_ = (*_integers("steps count"), ("outer", c_int64 * 3), *_integers("height width lanes"))
