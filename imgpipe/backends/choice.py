"""Chooses the device, by estimating the whole job. Deciding does not import CuPy."""

import math
import os
import sys
from typing import NamedTuple

from imgpipe import system
from imgpipe.backends.compiled import Kernels
from imgpipe.backends.cpu import Cpu, seconds_on_one_core
from imgpipe.backends.fallback import Engine, note_cpu_instead
from imgpipe.errors import DeviceError, UsageError, suggest
from imgpipe.graph.nodes import Node, is_reproducible
from imgpipe.graph.values import sources

DEVICES = ("auto", "gpu", "cpu")

# Seconds, fitted to the jobs of benchmarks/README.md.
_GPU_START = 0.6
_GPU_PER_INPUT = 2e-4
_GPU_PER_BYTE = 1 / 30e9
# Its kernels take as long as so many cores would.
_CORES_A_GPU = 400
# Beside a GPU, codecs run on threads rather than in processes, and their pixels are copied to pinned memory.
_CODEC_SLOWDOWN = 1.3
# Those threads take turns at Python's lock, so more cores do not shorten this time from one input to the next.
_TURN_OF_AN_INPUT = 5e-3
_GPU_CODECS_START = 2.4

_calls_sharing_start = 1


def expect_many_calls() -> None:
    """A warm worker starts its GPU once, for all of them."""
    global _calls_sharing_start
    _calls_sharing_start = 10


class Workload(NamedTuple):
    """Seconds are those of one core."""

    filter_seconds: float = 0
    moved_bytes: float = 0
    exact: bool = False
    codec_seconds: float = 0
    inputs: float = 1
    gpu_codec_seconds: float = math.inf
    kernels: Kernels = Kernels()
    is_on_cluster: bool = False
    """Its inputs then go to many processes on either device."""

    @classmethod
    def of(cls, root: Node) -> "Workload":
        moved = sum(node.shape.size * node.dtype.itemsize for node in (root, *sources(root)))
        return cls(seconds_on_one_core(root), moved, is_reproducible(root), kernels=Kernels.of(root))

    def scaled(self, factor: float, inputs: float = 1) -> "Workload":
        growing = "filter_seconds", "moved_bytes", "codec_seconds", "gpu_codec_seconds"
        return self._replace(inputs=inputs, **{name: getattr(self, name) * factor for name in growing})

    def seconds_on(self, device: str, cores: int) -> float:
        """Those of the filters alone."""
        return self.filter_seconds / (cores if device == "cpu" else _CORES_A_GPU)

    @property
    def suits_gpu_codecs(self) -> bool:
        """Whether a GPU can both decode the inputs and encode the outputs."""
        return self.gpu_codec_seconds < math.inf


class Choice(NamedTuple):
    device: str
    reason: str
    forced: bool = False
    codecs: str = "cpu"
    """Or the GPU's: "auto" where they decode and encode, and "gpu" for either."""
    kernels: Kernels = Kernels()

    def engine(self) -> Engine:
        """Starts the device."""
        if self.device == "cpu":
            return Engine(Cpu())
        from imgpipe.backends.cuda import NoDevice, open_gpu

        try:
            gpu = open_gpu()
        except DeviceError as error:
            if self.forced:
                raise DeviceError(f"no usable GPU: {error}") from None
            if not isinstance(error, NoDevice):
                note_cpu_instead(error)
            return Engine(Cpu())
        self.kernels.remember()
        return Engine(gpu, may_use_cpu=not self.forced)


def requested_device(given: str | None) -> str:
    device = (given or os.environ.get("IMGPIPE_DEVICE") or "auto").lower()
    if device not in DEVICES:
        raise UsageError(
            f"unknown device {device!r}{'' if given else ' in IMGPIPE_DEVICE'}; {suggest(device, list(DEVICES))}"
        )
    return device


def cuda_started() -> bool:
    return bool(getattr(sys.modules.get("imgpipe.backends.cuda"), "OPENED", None))


def choose(device: str, work: Workload, cores: int, codecs: str = "cpu") -> Choice:
    if codecs == "gpu":
        return Choice("gpu", "its codecs were asked for", forced=True, codecs=codecs, kernels=work.kernels)
    coding = work.codec_seconds / min(cores, max(work.inputs, 1))
    cpu = work.filter_seconds / cores + coding
    kernels = work.filter_seconds / _CORES_A_GPU
    turns = (work.inputs - 1) * _TURN_OF_AN_INPUT
    copies = work.inputs * _GPU_PER_INPUT + work.moved_bytes * _GPU_PER_BYTE
    gpu = copies + max(0 if work.is_on_cluster else turns, coding * _CODEC_SLOWDOWN, kernels)
    with_codecs = _GPU_CODECS_START + max(turns, work.gpu_codec_seconds + kernels)
    gpu, codecs = (with_codecs, codecs) if codecs == "auto" and with_codecs < gpu else (gpu, "cpu")
    if device != "auto":
        codecs = codecs if device == "gpu" else "cpu"
        return Choice(device, "it was asked for", forced=True, codecs=codecs, kernels=work.kernels)
    if work.exact and codecs == "cpu":  # other results must not depend on what is running, or has run before
        start = 0 if cuda_started() else _GPU_START
        gpu += (start + work.kernels.seconds_to_compile(cores)) / _calls_sharing_start
    else:
        gpu += _GPU_START
    estimates = f"about {cpu:.2g} s on {cores} cores, against {gpu:.2g} s with a GPU, its start and its copies"
    if cpu <= gpu:
        return Choice("cpu", estimates)
    if not _gpu_seems_present():
        return Choice("cpu", "no GPU is usable; imgpipe devices says why")
    return Choice("gpu", estimates, codecs=codecs, kernels=work.kernels)


def _gpu_seems_present() -> bool:
    from importlib.util import find_spec

    return system.has_nvidia_driver() and find_spec("cupy") is not None
