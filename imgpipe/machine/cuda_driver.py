"""Starts CUDA on a thread, so that Python can import meanwhile. The start alone takes longer than all imports.

A process that has started CUDA must not fork, so this is only for a job on one input.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_OF_BATCHES = {"--files-from", "--resume", "--shard", "--scheduler"}


def is_sure_to_be_used(arguments: list[str]) -> bool:
    """Tells whether a command line that is not parsed yet asks for the GPU, and can only be about one file."""
    words = [word for each in arguments for word in (each.split("=", 1) if each.startswith("--") else [each])]
    pairs = list(zip(["", *words], words, strict=False))
    devices = [word.lower() for before, word in pairs if before == "--device"]
    if devices[-1:] != ["gpu"] or words[0].lower() == "warm" or _OF_BATCHES & set(words):
        return False
    found = [word for before, word in pairs[1:] if before not in ("-o", "--output") and os.path.exists(word)]
    return len(found) == 1 and os.path.isfile(found[0])


@functools.cache
def start() -> None:
    """Begins to make the first device's context, which CuPy will then find. Only the first call does anything."""
    # The driver's eight queues take a tenth of a second to make and to free, and one keeps up with any files.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    with contextlib.suppress(OSError):  # CuPy will meet any failure again, and that is where it is explained
        # Loading holds Python's lock anyway, and the calls do not.
        threading.Thread(target=_make_context, args=(ctypes.CDLL(_LIBRARY),), name="cuda-start", daemon=True).start()


def _make_context(driver: ctypes.CDLL) -> None:
    """Makes the context that all of a process's libraries share. The driver's calls give 0 if they work."""
    device, context = ctypes.c_int(), ctypes.c_void_p()
    if driver.cuInit(0) == 0 and driver.cuDeviceGet(ctypes.byref(device), 0) == 0:
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
