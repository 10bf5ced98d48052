"""Tunes what glibc does with freed memory. Other C libraries are left as they are."""

import functools

import numpy as np

from imgpipe.machine import system

_KEPT_BYTES = 1 << 28
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def share_among_threads() -> None:
    """Has all threads use one heap. glibc gives each its own, and each would keep several freed strips."""
    _glibc("mallopt", _M_ARENA_MAX, 1)


@functools.cache
def keep_freed_strips() -> None:
    """Stops glibc from handing freed strips back to the system, since faulting them in again doubles a job's time.

    glibc stops that for all sizes up to the largest allocation that has been freed, so this frees a large one.
    """
    np.empty(30 << 20, np.uint8)


def keep_freed_pictures(spare_bytes: int) -> None:
    """Has glibc keep freed allocations as large as pictures, if there is room.

    It cannot be undone, so it is for a batch's own processes.
    """
    if spare_bytes >= _KEPT_BYTES and _glibc("mallopt", _M_MMAP_THRESHOLD, _KEPT_BYTES // 2):
        _glibc("mallopt", _M_TRIM_THRESHOLD, _KEPT_BYTES)


def give_back_freed() -> None:
    """Hands freed memory back to the system now."""
    _glibc("malloc_trim", 0)


def _glibc(function: str, *arguments: int) -> bool:
    """Calls a function of glibc, and tells whether it is there and has worked."""
    found = system.linux_function(function)
    return bool(found and found(*arguments))
