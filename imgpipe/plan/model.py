"""Defines a plan, and all that it is compiled from. These are plain values: making them reads and computes nothing."""

import enum
from collections.abc import Callable
from typing import NamedTuple

from imgpipe.graph.nodes import Node
from imgpipe.graph.values import Source
from imgpipe.messages.notes import Note
from imgpipe.plan.cutting import Cutting
from imgpipe.storage.boxes import Chunking, Extent, Reader, Writer
from imgpipe.storage.scans import Level

CPU, GPU = "cpu", "gpu"
# The device of a part, which the worker that takes it chooses.
ANY_DEVICE = "any"


class Place(enum.Enum):
    """Names where values lie. Each name is as --explain gives it."""

    GPU = "the GPU's memory"
    MEMORY = "memory"
    FILE = "a temporary file"
    ON_DEMAND = "no store"
    OUTPUT = "the output"


class Way(enum.Enum):
    """Names how a phase computes its values."""

    TASKS = enum.auto()
    """Each task is read, computed and written by itself."""
    CARRY = enum.auto()
    """Tasks compute its node's input, and the node then sums that up in order."""
    PLANS = enum.auto()
    """Each task is a group or a part, and gets a plan of its own."""
    IN_STORES = enum.auto()
    """Its node works through its stored input by itself, on the host."""
    WARP = enum.auto()
    """Nothing is computed until a later phase reads it."""


class Access(NamedTuple):
    """Holds what a plan has to know of a reader."""

    place: Place
    layout: str = "nkhwc"
    grain: Extent = (1, 1, 1)
    """The fewest frames, rows and columns that are worth reading."""
    chunking: Chunking | None = None
    is_random_access: bool = True

    @classmethod
    def of(cls, reader: Reader) -> "Access":
        place = Place.GPU if not reader.is_on_host else Place.MEMORY if reader.is_in_memory else Place.FILE
        grain = reader.frame_grain, *reader.grain
        return cls(place, reader.layout, grain, reader.chunking, reader.is_random_access)


class Target(NamedTuple):
    """Holds what a plan has to know of a writer."""

    layout: str
    grain: tuple[int, int] = (1, 1)
    takes_any_box: bool = True
    is_on_gpu: bool = False

    @classmethod
    def of(cls, writer: Writer) -> "Target":
        is_on_gpu = writer.empty is not None or writer.works_in_place or not writer.is_on_host
        return cls(writer.layout, writer.grain, writer.takes_any_box, is_on_gpu)


class Limits(NamedTuple):
    """Holds what a plan may use. Sizes are in bytes."""

    device: str
    threads: int
    strip: int
    """What a strip may read and write."""
    strips_at_once: int
    memory: int
    """The room for stores on the host."""
    room: int
    """The room on the device. On the CPU that is the same memory."""
    may_use_cpu: bool = False
    """Whether work that the GPU has no room for may go to the CPU."""
    may_group: bool = True
    """Whether the plan may cut the frames into groups with plans of their own."""
    longest_task: float = float("inf")
    """The most seconds of one core that a task on the GPU may be worth."""
    held_by: Callable[[Node], int] | None = None
    """Gives what the GPU holds between the kernels of a graph."""


class Phase(NamedTuple):
    """Describes how `node` is computed into a store, which later phases read as `result`. The last phase has none."""

    node: Node
    result: Source | None
    place: Place
    layout: str
    way: Way
    device: str
    cutting: Cutting | None = None
    at_once: int = 1
    """How many of its tasks may be under way."""
    scans: tuple[tuple[Source, tuple[Level, ...]], ...] = ()
    """The sources whose chunks its tasks run across, and how. Those chunks are decoded once, and kept."""

    @property
    def task_count(self) -> int:
        return self.cutting.count if self.cutting else 0


class Plan(NamedTuple):
    """Says how a graph runs: its phases, in order."""

    phases: tuple[Phase, ...]
    memory: int = 0
    """The most bytes that its stores hold on the host."""
    room: int = 0
    """The most bytes that its stores and large tasks hold on its device."""
    notes: tuple[Note, ...] = ()

    @property
    def task_count(self) -> int:
        return sum(phase.task_count for phase in self.phases)
