"""Describes the GPU that a job would get. It asks the driver's management library, which does not start CUDA."""

import ctypes
import functools
import os
from typing import NamedTuple

from imgpipe.machine import system

# Cards of these compute capabilities have half their float32 rate in float64. All others have about a 64th of it.
_QUICK_AT_FLOAT64 = ((8, 0), (9, 0), (10, 0))
_SM_CLOCK = 1
# The bytes a second that one lane of PCIe 3 carries. Each later generation doubles them.
_BYTES_A_LANE = 0.8e9


class Card(NamedTuple):
    """Holds the size and speed of a GPU. The defaults are a middling card's, for any that cannot be asked."""

    memory: int = 8 << 30
    operations: float = 8e12
    """How many float32 operations its cores start in a second."""
    float64_slowness: float = 64
    """How many times as long an operation takes in float64."""
    link: float = 12e9
    """How many bytes a second go between the card and the host."""


@functools.cache
def current_card() -> Card:
    """Describes the first card that CUDA_VISIBLE_DEVICES shows."""
    try:
        return _asked(ctypes.CDLL(system.NVML_LIBRARY))
    except (OSError, AttributeError):  # the library is missing, too old, or does not tell
        return Card()


def _asked(library: ctypes.CDLL) -> Card:
    """Asks the management library about the card. It raises OSError if a call fails."""

    def call(name: str, *arguments: object) -> None:
        if getattr(library, f"nvml{name}")(*arguments):
            raise OSError(name)

    def number(name: str, *arguments: object) -> int:
        call(f"DeviceGet{name}", card, *arguments, ctypes.byref(found := ctypes.c_uint()))
        return found.value

    call("Init_v2")
    try:
        card, first = ctypes.c_void_p(), os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
        if first.isdecimal():
            call("DeviceGetHandleByIndex_v2", int(first), ctypes.byref(card))
        else:
            call("DeviceGetHandleByUUID", os.fsencode(first), ctypes.byref(card))
        call("DeviceGetMemoryInfo", card, sizes := (ctypes.c_ulonglong * 3)())
        minor = ctypes.c_int()
        call("DeviceGetCudaComputeCapability", card, ctypes.byref(major := ctypes.c_int()), ctypes.byref(minor))
        return Card(
            memory=sizes[0],
            operations=number("NumGpuCores") * number("MaxClockInfo", _SM_CLOCK) * 1e6,
            float64_slowness=2 if (major.value, minor.value) in _QUICK_AT_FLOAT64 else 64,
            link=number("MaxPcieLinkWidth") * _BYTES_A_LANE * 2.0 ** (number("MaxPcieLinkGeneration") - 3),
        )
    finally:
        library.nvmlShutdown()
