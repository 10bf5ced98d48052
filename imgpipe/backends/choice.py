"""Chooses the device, by estimating the whole job. Deciding does not import CuPy."""

import os
import sys
from typing import NamedTuple

from imgpipe import warm
from imgpipe.backends import Backend
from imgpipe.backends.cpu import Cpu
from imgpipe.errors import DeviceError, UsageError, suggest
from imgpipe.graph.nodes import Correlate, Map, Node, Scalar, Sweep, ordered, sources
from imgpipe.graph.types import INT128

DEVICES = ("auto", "gpu", "cpu")

# Seconds, fitted to the jobs of docs/performance.md.
_GPU_START = 0.6
_GPU_PER_INPUT = 2e-4
_GPU_PER_BYTE = 1 / 30e9
_CPU_PER_VALUE = 0.6e-9
_CPU_PER_TAP = 0.055e-9
_CPU_PER_POINTWISE_BYTE = 0.08e-9
# A warm worker starts its GPU once, for many calls.
_WARM_SHARE = 0.1
# Python's lock keeps more threads than this from helping.
USEFUL_THREADS = 8


class Choice(NamedTuple):
    device: str
    reason: str
    forced: bool = False

    def backend(self) -> Backend:
        if self.device == "cpu":
            return Cpu()
        try:
            from imgpipe.backends.cuda import open_gpu

            return open_gpu()
        except DeviceError as error:
            if self.forced:
                raise DeviceError(f"no usable GPU: {error}") from None
            return Cpu()


def requested_device(given: str | None) -> str:
    device = (given or os.environ.get("IMGPIPE_DEVICE") or "auto").lower()
    if device not in DEVICES:
        raise UsageError(
            f"unknown device {device!r}{'' if given else ' in IMGPIPE_DEVICE'}; {suggest(device, list(DEVICES))}"
        )
    return device


def is_exact(root: Node) -> bool:
    """Whether every device gives the same bytes."""
    inexact = (Correlate, Sweep, Map)
    rounding = ("div_whole", "sqrt", "nearest", "floor", "trunc", "half-up")
    return all(
        node.exact or not isinstance(node, inexact) or getattr(node, "op", "") in rounding for node in ordered(root)
    )


def cuda_started() -> bool:
    return bool(getattr(sys.modules.get("imgpipe.backends.cuda"), "OPENED", None))


def choose(device: str, root: Node, cores: int, inputs: int = 1, scale: float = 1) -> Choice:
    """The job is `inputs` inputs, whose work together is `scale` times that of `root`."""
    if device != "auto":
        return Choice(device, "it was asked for", forced=True)
    cpu = scale * _cpu_seconds(root) / min(cores, inputs * USEFUL_THREADS)
    moved = sum(node.shape.size * node.dtype.itemsize for node in (root, *sources(root)))
    start = _GPU_START
    if is_exact(root):  # other results must not depend on what happens to be running
        start *= 0 if cuda_started() else _WARM_SHARE if warm.VARIABLE in os.environ else 1
    gpu = start + inputs * _GPU_PER_INPUT + scale * moved * _GPU_PER_BYTE
    estimates = (
        f"about {cpu:.2g} s of filtering on {cores} cores, against {gpu:.2g} s for a GPU with its start and copies"
    )
    if cpu <= gpu:
        return Choice("cpu", estimates)
    if not _gpu_seems_present():
        return Choice("cpu", "no GPU is usable; imgpipe devices says why")
    return Choice("gpu", estimates)


def _gpu_seems_present() -> bool:
    from importlib.util import find_spec

    return any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg"))) and find_spec("cupy") is not None


def _cpu_seconds(root: Node) -> float:
    total = 0.0
    for node in ordered(root):
        slowness = 500 if node.dtype == INT128 else 1
        if isinstance(node, Correlate):
            taps = min(node.taps[0].size, 1200 * node.taps.shape[1]) * (2 if node.dtype.itemsize == 8 else 1)
            total += slowness * node.shape.size * (_CPU_PER_VALUE + _CPU_PER_TAP * taps)
        elif node.inputs and not isinstance(node, Scalar):
            total += (
                slowness
                * max(node.shape.size, node.inputs[0].shape.size)
                * node.dtype.itemsize
                * _CPU_PER_POINTWISE_BYTE
            )
    return total
