"""Opens the GPU for the CUDA back end. Only `device`, `program`, `functions` and `arrays` import CuPy.

So kernels can be arranged and written without a GPU.
"""

import os
import threading
from typing import TYPE_CHECKING, Any

from imgpipe.backends.cuda.errors import CannotCompile, CannotRun, NoDevice, OutOfMemory, first_line
from imgpipe.machine import system
from imgpipe.messages.errors import DeviceError

if TYPE_CHECKING:
    from imgpipe.backends.cuda.device import Gpu

__all__ = ["OPENED", "CannotCompile", "CannotRun", "NoDevice", "OutOfMemory", "describe_gpus", "open_gpu"]

OPENED: "dict[int, Gpu]" = {}

_OLDEST_ARCHITECTURE = 75
_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100
_opening = threading.Lock()


def open_gpu() -> "Gpu":
    """Gives the current CUDA device as a back end, or raises a `DeviceError` that says why there is none."""
    with _opening:
        cupy = _imported_cupy()
        from imgpipe.backends.cuda.device import Gpu  # before the first call waits for CUDA's start
        from imgpipe.backends.cuda.program import start_compiler

        _check_driver(cupy.cuda.runtime)
        number = cupy.cuda.runtime.getDevice()
        if number not in OPENED:
            architecture = int(cupy.cuda.Device(number).compute_capability)
            if architecture < _OLDEST_ARCHITECTURE:
                raise DeviceError(
                    f"the GPU is sm_{architecture}, and sm_75 (Turing) or later is needed; use --device cpu"
                )
            try:
                OPENED[number] = Gpu(number, architecture)
            except (RuntimeError, OSError) as error:
                raise DeviceError(
                    f"the GPU cannot be started ({first_line(error)}); see nvidia-smi, or use --device cpu"
                ) from None
            threading.Thread(target=start_compiler, args=(number,), name="compiler-start").start()  # beside any reading
        return OPENED[number]


def describe_gpus() -> list[str]:
    """Gives a line of text for each GPU, once it has checked that the current one starts and can compile."""
    open_gpu().try_compiler()
    runtime = _imported_cupy().cuda.runtime
    cards = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    return [
        f"{card['name'].decode()}, sm_{card['major']}{card['minor']}, {card['totalGlobalMem'] / 2**30:.0f} GiB"
        for card in cards
    ]


def _imported_cupy() -> Any:
    """Imports CuPy, or raises a `DeviceError` that says how to install it."""
    if "CUPY_CACHE_DIR" not in os.environ and not os.access(os.path.expanduser("~"), os.W_OK):
        import tempfile

        # CuPy's import fails if it cannot make its cache. Kernels are code, so only a private folder will do.
        cache = os.path.join(tempfile.gettempdir(), f"imgpipe-kernels-{system.user_id()}")
        os.makedirs(cache, 0o700, exist_ok=True)
        os.environ["CUPY_CACHE_DIR"] = cache if os.lstat(cache).st_uid == system.user_id() else tempfile.mkdtemp()
    install = "pip install 'imgpipe[cuda13]' (or cuda12 for a driver before 580), or use --device cpu"
    try:
        import cupy
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        if missing:
            raise DeviceError(f"CuPy is not installed; {install}") from None
        # Two of its wheels would overwrite each other's files.
        remove = "pip uninstall -y cupy-cuda12x cupy-cuda13x"
        raise DeviceError(f"CuPy does not load ({first_line(error)}); {remove}, then {install}") from None
    return cupy


def _check_driver(runtime: Any) -> None:
    """Raises a `DeviceError` if the driver is missing, is too old, or shows no GPU."""
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            raise NoDevice(
                "the NVIDIA driver sees no device; check CUDA_VISIBLE_DEVICES, or use --device cpu"
            ) from None
        if error.status != _INSUFFICIENT_DRIVER:
            raise DeviceError(
                f"CUDA does not start ({first_line(error)}); see nvidia-smi, or use --device cpu"
            ) from None
        if not (driver := runtime.driverGetVersion()):
            raise DeviceError("there is no NVIDIA driver; install one, or use --device cpu") from None
        raise DeviceError(
            f"the NVIDIA driver is too old (CUDA {driver // 1000}); update it, or change to CUDA 12 with "
            "pip uninstall -y cupy-cuda13x nvidia-cuda-nvrtc nvidia-cuda-runtime && pip install 'imgpipe[cuda12]'"
        ) from None
