"""Compiles kernels with no GPU, for an old card and a new one."""

import functools
import re

from cuda.bindings import nvrtc

from imgpipe.backends.cpu import Cpu, routines
from imgpipe.backends.cuda import arranger
from imgpipe.backends.cuda.launch import COMPILER_OPTIONS
from imgpipe.backends.cuda.work import OnArrays
from imgpipe.graph.types import Shape

ARCHITECTURES = (75, 90)
MOST_SHARED_BYTES = {75: 64 << 10, 90: 227 << 10}
ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")

_sampled = set()


@functools.cache
def compile_for(source, architecture):
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    options = [option.encode() for option in (*COMPILER_OPTIONS, *ADDED_BY_CUPY, f"-arch=sm_{architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])  # not bytes: Python shares those of length 1
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()


def _adds_to_sample(source, architecture):
    """Whether it has an entry point, or a type of input for that, which none that was compiled had."""
    entry = re.findall(r"\{ (.*)\(args\); \}\n$", source) or ["elementwise"]
    ways = re.findall(r"\{ own\.(\w+)\(\); \}", source)
    features = {(*entry, *ways, architecture), *((*entry, name) for name in re.findall(r"using In = (\w+);", source))}
    is_new = not features <= _sampled
    _sampled.update(features)
    return is_new


def _also_compiling(name, check):
    on_cpu = routines.ROUTINES[name]

    def routine(*arguments):
        arrays = [(Shape(*each.shape), each.dtype, (each.strides, 0)) for each in arguments if hasattr(each, "strides")]
        for architecture in ARCHITECTURES:
            check(arranger.arrange_routine(name, arrays, arguments[len(arrays) : -1]).kernels, architecture)
        on_cpu(*arguments)

    return routine


def compile_alongside(monkeypatch, *, everything):
    """From now on, whatever the CPU runs is also planned for a GPU, and `everything` or a sample is compiled."""
    program = Cpu.program

    def check(kernels, architecture):
        for kernel in (each for each in kernels if not isinstance(each, OnArrays)):
            assert len(getattr(kernel, "arguments", b"")) <= 4096
            assert getattr(kernel, "shared_bytes", 0) <= MOST_SHARED_BYTES[architecture]
            if everything or _adds_to_sample(kernel.source, architecture):
                compile_for(kernel.source, architecture)

    def compile_and_plan(self, root, arrays):
        placements = [(array.strides, 0) for array in arrays]
        for architecture in ARCHITECTURES:
            check(
                arranger.arrange(root, placements, architecture >= arranger.FIRST_WITH_TENSOR_CORES).kernels,
                architecture,
            )
        return program(self, root, arrays)

    monkeypatch.setattr(Cpu, "program", compile_and_plan)
    for name in routines.ROUTINES:
        monkeypatch.setitem(routines.ROUTINES, name, _also_compiling(name, check))
