"""A GPU made of host memory, so that the code around the kernels is tested anywhere. The CPU does their work."""

import contextlib
import ctypes
import sys
import weakref
from importlib import import_module
from types import SimpleNamespace

import numpy as np

from imgpipe.backends import cuda
from imgpipe.backends.cpu import Cpu
from imgpipe.backends.cpu.program import Program
from imgpipe.backends.cpu.routines import ROUTINES
from imgpipe.backends.cuda import arranger
from imgpipe.graph.types import Shape

# nvImageCodec's number for the host.
NO_DEVICE = -99999
ALIVE = weakref.WeakSet()


class DeviceArray:
    """NumPy cannot read it, as it could not a real one."""

    def __init__(self, held):
        self.held, self.shape, self.dtype, self.strides = held, held.shape, held.dtype, held.strides
        address = held.ctypes.data
        self.data = SimpleNamespace(
            ptr=address,
            copy_from_host_async=lambda source, size, stream: ctypes.memmove(address, source, size),
            copy_to_host_async=lambda target, size, stream: ctypes.memmove(target, address, size),
        )
        ALIVE.add(self)

    def __getitem__(self, key):
        return DeviceArray(self.held[key])

    def __setitem__(self, key, values):
        self.held[key] = values.held

    def __array__(self, *arguments, **options):
        raise TypeError("the array is on the GPU")

    def transpose(self, axes):
        return DeviceArray(self.held.transpose(axes))

    def max(self, axes):
        return DeviceArray(self.held.max(axes))

    def swapaxes(self, first, second):
        return DeviceArray(self.held.swapaxes(first, second))


class Context(contextlib.nullcontext):
    """A stream or a device."""

    ptr, mem_info = 0, (1 << 32, 1 << 32)

    def __init__(self, *arguments, **options):
        super().__init__()

    def synchronize(self):
        pass


CUPY = SimpleNamespace(
    ndarray=lambda shape, dtype: DeviceArray(np.full(shape, 0x5B, dtype)),
    asnumpy=lambda array: array.held.copy(),
    get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None),
    cuda=SimpleNamespace(
        Stream=Context,
        Device=Context,
        PinnedMemory=bytearray,
        PinnedMemoryPointer=lambda memory, offset: memory,
        memory=SimpleNamespace(OutOfMemoryError=MemoryError),
        runtime=SimpleNamespace(
            getDevice=lambda: NO_DEVICE,
            setDevice=lambda number: None,
            deviceGetAttribute=lambda *which: 0,
            hostRegister=lambda address, size, flags: None,
            hostUnregister=lambda address: None,
        ),
    ),
)


def program(device, graph, placements, tensor_cores):
    arranger.arrange(graph.root, placements, tensor_cores)
    on_cpu = Program.of(graph.root, [(strides, 0) for strides, _ in placements], Cpu())
    return SimpleNamespace(run=lambda arrays: on_cpu.run([each.held for each in arrays], 1))


class Arrays:
    """What a summary uses of a GPU."""

    xp = SimpleNamespace(empty=CUPY.ndarray, asarray=lambda array: DeviceArray(array.copy()))
    on_host = staticmethod(CUPY.asnumpy)

    def routine(self, name, *arrays, settings=()):
        arranger.arrange_routine(
            name, [(Shape(*each.shape), each.dtype, (each.strides, 0)) for each in arrays], settings
        )
        ROUTINES[name](*(each.held for each in arrays), *settings, 1)


def install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", CUPY)
    device = import_module("imgpipe.backends.cuda.device")
    monkeypatch.setattr(device, "_program", program)
    monkeypatch.setattr(device, "try_compiler", lambda: None)
    monkeypatch.setattr(device._Memory, "arrays", lambda memory, name: contextlib.nullcontext(Arrays()))
    gpu = device.Gpu(NO_DEVICE, 90)
    monkeypatch.setattr(cuda, "open_gpu", lambda: gpu)
    monkeypatch.setattr(cuda, "OPENED", {NO_DEVICE: gpu})
    monkeypatch.setattr("imgpipe.backends.choice._gpu_seems_present", lambda: True)
