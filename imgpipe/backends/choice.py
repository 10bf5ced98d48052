"""Chooses the device, by estimating the whole job. Deciding does not import CuPy."""

import math
import os
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from imgpipe.backends import Backend, cuda
from imgpipe.backends.card import Card, current_card
from imgpipe.backends.cpu import Cpu, seconds_on_one_core
from imgpipe.backends.fallback import Engine, note_cpu_instead
from imgpipe.graph import phases
from imgpipe.graph.nodes import Node, is_reproducible, ordered
from imgpipe.graph.schedules import Gathering, Whole, WithCarry
from imgpipe.graph.types import FLOAT64
from imgpipe.graph.values import sources
from imgpipe.graph.windows import Window
from imgpipe.machine import system
from imgpipe.messages.errors import DeviceError, UsageError, suggest

DEVICES = ("auto", "gpu", "cpu")

# These are fitted to the jobs of benchmarks/README.md, and are seconds unless their names say otherwise.
_GPU_START = 0.42
_GPU_CODECS_START = 3.2
# On either device, for a core to open, name and publish an input, and for each byte that it reads or writes.
_HANDLING_AN_INPUT, _HANDLING_A_BYTE = 1.5e-3, 0.4e-9
# So many cores do the work of their count to this power, since they share memory and caches.
_SHARED_CORES = 0.85
# A card that starts this many operations in a second runs its kernels as fast as one core would.
_OPERATIONS_A_CORE = 80e9
# On the CPU, for each byte that filters read or write, and each that is stored whole. Cores barely share the latter.
_FETCHING_A_BYTE, _STORING_A_BYTE = 0.4e-9, 0.5e-9
_CACHED_BYTES = 1 << 26
# Memory for copies to and from a GPU is pinned once, for at most this many bytes.
_PINNING_A_BYTE, _MOST_PINNED_BYTES = 0.5e-9, 1 << 28
# What each input of a batch takes of the GPU's owner. Its worker waits so long for it, and for each of its bytes.
_OWNERS_TURN, _WAIT_AN_INPUT, _WAIT_A_BYTE = 1e-4, 3e-4, 0.4e-9
# Inputs on threads, and those with array work in an owner, take turns at Python's lock, however many cores there are.
_TURN_OF_AN_INPUT = 5e-3
# No card that CUDA still serves is much slower than the first, and none is much faster than the second.
_WORST_CARD = Card(memory=2 << 30, operations=1e12, float64_slowness=64, link=3e9)
_BEST_CARD = Card(memory=1 << 38, operations=60e12, float64_slowness=2, link=50e9)

# With this many inputs, a batch's workers are processes that share a GPU through its owner.
FEWEST_FOR_OWNER = 16

_calls_sharing_start = 1


def expect_many_calls() -> None:
    """Has later estimates count only a share of the GPU's start, since a warm worker starts it once for all calls."""
    global _calls_sharing_start
    _calls_sharing_start = 10


class Workload(NamedTuple):
    """Sums up what a job has to do, by what its nodes and formats declare. Seconds are those of one core."""

    filter_seconds: float = 0
    moved_bytes: float = 0
    """The bytes that the graph takes in and gives out."""
    exact: bool = False
    """Whether the result has the same bytes on either device."""
    codec_seconds: float = 0
    inputs: float = 1
    gpu_codec_seconds: float = math.inf
    """The time to decode and encode with a GPU's codecs. It is infinite if a format has none."""
    float64_share: float = 0
    """The share of `filter_seconds` that is work on float64."""
    stored_bytes: float = 0
    """The bytes that lie whole in memory, for a node that needs whole axes, a warp or a statistic."""
    has_array_work: bool = False
    """Whether a node needs whole axes. Python then leads many small launches, for one input at a time."""
    is_on_cluster: bool = False
    """Whether the job runs on a cluster, whose inputs go to many processes on either device."""

    @classmethod
    def of(cls, root: Node) -> "Workload":
        """Gives the workload of a graph alone, without the codecs of its files."""
        works = {node: node.cost * node.dtype.itemsize for node in ordered(root)}
        whole = [node for node in works if isinstance(node.schedule, Whole) and node.schedule.axes]
        stored = {each for node in whole for each in (node, *node.inputs)}
        stored |= {node.inputs[0] for node in works if _gathers_from_afar(node)}
        return cls(
            filter_seconds=seconds_on_one_core(root),
            moved_bytes=_bytes_of((root, *sources(root))),
            exact=is_reproducible(root),
            float64_share=sum(work for node, work in works.items() if node.dtype == FLOAT64)
            / (sum(works.values()) or 1),
            stored_bytes=_bytes_of(stored) + _refiltered_bytes(root),
            has_array_work=bool(whole),
        )

    def scaled(self, factor: float, inputs: float = 1) -> "Workload":
        """Gives the workload with all seconds and bytes times `factor`, spread over this many `inputs`."""
        growing = (name for name in self._fields if name.endswith(("_seconds", "_bytes")))
        return self._replace(inputs=inputs, **{name: getattr(self, name) * factor for name in growing})

    def seconds_on(self, device: str, cores: int) -> float:
        """Estimates the filters alone, on the CPU or on a middling card."""
        return self.filter_seconds / cores if device == "cpu" else self._kernel_seconds(Card())

    def _kernel_seconds(self, card: Card) -> float:
        # A core already takes twice as long for float64.
        seconds = self.filter_seconds * (1 + self.float64_share * (card.float64_slowness / 2 - 1))
        return seconds * _OPERATIONS_A_CORE / card.operations

    def _file_seconds(self, cores: int) -> float:
        """Estimates what the host does on either device: it reads, decodes, encodes and writes."""
        handling = self.inputs * _HANDLING_AN_INPUT + self.moved_bytes * _HANDLING_A_BYTE
        return handling / _worth(cores) + self._by_inputs(self.codec_seconds, cores)

    def _by_inputs(self, seconds: float, cores: int) -> float:
        """Gives the time of work that only runs side by side for different inputs."""
        return seconds / _worth(min(cores, max(self.inputs, 1)))

    def seconds_on_cpu(self, cores: int) -> float:
        """Estimates the whole job on the CPU."""
        filtering = (self.filter_seconds + self.moved_bytes * _FETCHING_A_BYTE) / _worth(cores)
        return filtering + self._by_inputs(self.stored_bytes * _STORING_A_BYTE, cores) + self._file_seconds(cores)

    def seconds_on_gpu(self, card: Card, cores: int, *, has_owner: bool) -> float:
        """Estimates the whole job on a GPU that has started. With several inputs, the host and the card overlap."""
        fits = 2 * (self.moved_bytes + self.stored_bytes) <= card.memory * max(self.inputs, 1)
        copied = self.moved_bytes + (0 if fits else 2 * self.stored_bytes)
        on_card = self._kernel_seconds(card) + copied / card.link + self.inputs * _OWNERS_TURN
        pinning, files = min(copied, _MOST_PINNED_BYTES) * _PINNING_A_BYTE, self._file_seconds(cores)
        if self.inputs <= 1:
            return pinning + on_card + files
        overlap = self.is_on_cluster or (has_owner and not self.has_array_work)
        turns = 0 if overlap else (self.inputs - 1) * _TURN_OF_AN_INPUT
        waits = (self.inputs * _WAIT_AN_INPUT + copied * _WAIT_A_BYTE) / _worth(cores)
        return pinning + max(on_card, files + waits, turns)

    def seconds_with_gpu_codecs(self, card: Card) -> float:
        """Estimates the whole job on a GPU that also decodes and encodes, with the start of its codecs."""
        turns = (self.inputs - 1) * _TURN_OF_AN_INPUT
        return _GPU_CODECS_START + max(turns, self.gpu_codec_seconds + self._kernel_seconds(card))

    @property
    def suits_gpu_codecs(self) -> bool:
        """Tells whether a GPU can both decode the inputs and encode the outputs."""
        return self.gpu_codec_seconds < math.inf


class Choice(NamedTuple):
    """Holds the device that a job should run on, "cpu" or "gpu", and the reason that users are shown."""

    device: str
    reason: str
    forced: bool = False
    """Whether the user asked for this device, so that the job may not fall back to the CPU."""
    codecs: str = "cpu"
    """Who decodes and encodes: "cpu", "auto" if the GPU does both, or "gpu" if it is to do whichever it can."""

    def engine(self, open_gpu: Callable[[], Backend] | None = None) -> Engine:
        """Starts the device. A GPU is this process's own, unless `open_gpu` gives another."""
        if self.device == "cpu":
            return Engine(Cpu())
        try:
            gpu = (open_gpu or cuda.open_gpu)()
        except DeviceError as error:
            if self.forced:
                raise DeviceError(f"no usable GPU: {error}") from None
            if not isinstance(error, cuda.NoDevice):
                note_cpu_instead(error)
            return Engine(Cpu())
        return Engine(gpu, may_use_cpu=not self.forced)


def requested_device(given: str | None) -> str:
    """Gives the device that the user asks for: the `given` one, or else that of IMGPIPE_DEVICE, or else "auto"."""
    device = (given or os.environ.get("IMGPIPE_DEVICE") or "auto").lower()
    if device not in DEVICES:
        raise UsageError(
            f"unknown device {device!r}{'' if given else ' in IMGPIPE_DEVICE'}; {suggest(device, list(DEVICES))}"
        )
    return device


def cuda_started() -> bool:
    """Tells whether this process has opened a GPU, without importing the CUDA back end."""
    return bool(getattr(sys.modules.get("imgpipe.backends.cuda"), "OPENED", None))


def choose(device: str, work: Workload, cores: int, codecs: str = "cpu") -> Choice:
    """Chooses the device for `auto`, and for `codecs` of auto whether a GPU also decodes and encodes."""
    if codecs == "gpu":
        return Choice("gpu", "its codecs were asked for", forced=True, codecs=codecs)
    if device == "cpu" or (device == "gpu" and codecs == "cpu"):
        return Choice(device, "it was asked for", forced=True)
    best = _chosen_beside(_BEST_CARD, device, work, cores, codecs)
    if best.device == "cpu":
        return best
    if device == "auto" and not _gpu_seems_present():
        return Choice("cpu", "no GPU is usable; imgpipe devices says why")
    # Asking the driver takes time, so it is left out where the card makes no difference.
    worst = _chosen_beside(_WORST_CARD, device, work, cores, codecs)
    is_plain = (worst.device, worst.codecs) == (best.device, best.codecs)
    return worst if is_plain else _chosen_beside(current_card(), device, work, cores, codecs)


def _chosen_beside(card: Card, device: str, work: Workload, cores: int, codecs: str) -> Choice:
    """Gives the choice that would be right if the machine had this card."""
    # Only an exact result may depend on what is running, or has run before.
    is_warm = work.exact and codecs == "cpu"
    has_started = is_warm and cuda_started()
    has_owner = work.inputs >= FEWEST_FOR_OWNER and system.CAN_FORK and cores > 1 and not has_started
    gpu, with_codecs = work.seconds_on_gpu(card, cores, has_owner=has_owner), work.seconds_with_gpu_codecs(card)
    gpu, codecs = (with_codecs, codecs) if codecs == "auto" and with_codecs < gpu else (gpu, "cpu")
    if device == "gpu":
        return Choice(device, "it was asked for", forced=True, codecs=codecs)
    gpu += 0 if has_started else _GPU_START / (_calls_sharing_start if is_warm and not has_owner else 1)
    cpu = work.seconds_on_cpu(cores)
    estimates = f"about {cpu:.2g} s on {cores} cores, against {gpu:.2g} s with a GPU, its start and its copies"
    return Choice("cpu", estimates) if cpu <= gpu else Choice("gpu", estimates, codecs=codecs)


def _worth(cores: float) -> float:
    """Gives how many times faster this many `cores` are than one."""
    return math.pow(cores, _SHARED_CORES)


def _bytes_of(nodes: Iterable[Node]) -> int:
    return sum(node.shape.size * node.dtype.itemsize for node in nodes)


def _gathers_from_afar(node: Node) -> bool:
    """Tells whether a node warps a frame or a volume that no cache holds."""
    if not isinstance(schedule := node.schedule, Gathering):
        return False
    given = node.inputs[0]
    return math.prod(given.shape[axis] for axis in schedule.axes) * given.dtype.itemsize > _CACHED_BYTES


def _refiltered_bytes(root: Node) -> int:
    """Gives the bytes of filtered values that are needed again after a statistic. The CPU stores or remakes those."""
    earlier, rest = phases.split(root, lambda node: isinstance(node.schedule, WithCarry))
    largest = [
        max((_bytes_of([node]) for node in ordered(each) if isinstance(node, Window)), default=0)
        for each in (*(phase.root for phase in earlier), rest)
    ]
    return sum(largest) - max(largest)


def _gpu_seems_present() -> bool:
    from importlib.util import find_spec

    return system.has_nvidia_driver() and find_spec("cupy") is not None
