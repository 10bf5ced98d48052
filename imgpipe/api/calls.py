"""Runs a pipeline on arrays of one shape and type, on the host or on a GPU."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpipe.backends.choice import Workload, choose, requested_device
from imgpipe.backends.cpu import Cpu
from imgpipe.backends.cpu.program import Program
from imgpipe.backends.fallback import Engine
from imgpipe.formats.shared.base import ReadOptions
from imgpipe.graph import build
from imgpipe.graph import layout as layouts
from imgpipe.graph.nodes import ordered
from imgpipe.graph.schedules import Whole
from imgpipe.graph.tables import Finding, Table
from imgpipe.graph.types import Array, whole
from imgpipe.graph.values import sources
from imgpipe.machine import memory
from imgpipe.machine.tasks import core_count
from imgpipe.messages.errors import UsageError
from imgpipe.pipeline.compose import Reading, Wanted, compose
from imgpipe.pipeline.operands import Operands, known_range
from imgpipe.pipeline.steps import Step, table_target
from imgpipe.plan.compile import array_nodes
from imgpipe.plan.cutting import MOST_TABLE_ENTRIES, bytes_of, table_entries
from imgpipe.run.executor import Data, Executor
from imgpipe.run.tables import Summarised
from imgpipe.run.timings import Timings
from imgpipe.storage.boxes import InMemory
from imgpipe.toolkit import kinds
from imgpipe.toolkit.declare import IN_PLACE

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
# glibc would fetch fresh pages for larger blocks in every call.
_MOST_HELD_BYTES = 1 << 25
_STORED_MORE = 32
# Larger operand files are read by strips, in every call.
_MOST_LOADED_BYTES = 1 << 27


def is_on_gpu(array: Any) -> bool:
    """Tells whether an array or a tensor of any library lies in a GPU's memory."""
    if type(array).__name__ == "ndarray":
        return not isinstance(array, np.ndarray)
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED)
    return hasattr(array, "__cuda_array_interface__")


class Known(NamedTuple):
    """Holds what is known of an array besides its shape and type."""

    folded: layouts.Folded
    for_operands: str
    """The layout whose last axes are those of an operand."""
    has_named_axes: bool
    findings: tuple[Finding, ...]


class _Call:
    """Holds the graph that a chain gives for arrays of one shape and type, and the shape of its output."""

    has_mask = False
    """Whether its image comes with a mask of missing pixels."""

    def __init__(
        self, steps: Sequence[Step], image: Any, known: Known, out_dtype: Any, adopt_operand: Callable[[Any], Any]
    ) -> None:
        self.in_layout = known.folded.layout
        source = build.source(
            layouts.to_shape(image.shape, self.in_layout),
            image.dtype,
            values=known_range(
                InMemory(layouts.five_axes(np.asarray(image) if self.has_mask else image, self.in_layout))
            ),
        )
        # It keeps operand files open, and must not hold on to this call.
        self._operands = operands = Operands(ReadOptions(layout=known.for_operands), adopt_operand)
        wanted = Wanted(None if out_dtype is None else kinds.OUT_TYPE.parse(kinds.from_numpy_spelling(out_dtype)))
        reading = Reading(
            axes=known.folded.frames,
            mask_channels=source.shape.channels if self.has_mask else 0,
            has_bands=known.has_named_axes,
            findings=known.findings,
        )
        self.composed = compose(steps, source, operands, reading, wanted)
        table = self.composed.table if self.composed.asker or table_target(steps) == IN_PLACE else None
        self.root = table.values if table else self.composed.root
        self.out_layout = layouts.AXES if table else layouts.result_layout(self.in_layout, self.root.shape)
        self.out_shape = layouts.from_shape(self.root.shape, self.out_layout)

    def check_out(self, out: Any, overlaps: bool) -> None:
        """Refuses an `out` of the wrong shape or type, or one without memory of its own."""
        if out.shape != self.out_shape or out.dtype != self.root.dtype:
            raise UsageError(f"out is {out.shape} {out.dtype}, but the result is {self.out_shape} {self.root.dtype}")
        if overlaps:
            raise UsageError("out overlaps an input; give it memory of its own")
        if 0 in out.strides and any(
            size > 1 and not stride for size, stride in zip(out.shape, out.strides, strict=True)
        ):
            raise UsageError("out is a broadcast view; give it memory of its own")


class HostCall(_Call):
    """Runs a chain on NumPy arrays, on whichever device is asked for or is faster."""

    def __init__(self, steps: Sequence[Step], image: Array, known: Known, device: str | None, out_dtype: Any) -> None:
        super().__init__(steps, image, known, out_dtype, self.adopt_operand)
        self._engine = choose(requested_device(device), Workload.of(self.root), core_count()).engine()
        self._programs: dict[tuple[int, ...], Program | None] = {}
        self._sources = sources(self.root)
        self._load_small_operands()

    def _load_small_operands(self) -> None:
        """Reads operand files now, as a call on a GPU does, so that no later call has to."""
        operands = self.composed.operands
        stored = [node for node in self._sources if node in operands and not isinstance(operands[node], InMemory)]
        if stored and sum(map(bytes_of, stored)) <= min(_MOST_LOADED_BYTES, memory.budget() // 4):
            loaded = {node: InMemory(operands[node].read_all()) for node in stored}
            self.composed = self.composed._replace(operands={**operands, **loaded})

    @staticmethod
    def adopt(image: Any) -> Array:
        """Gives any array of numbers on the host as a NumPy array in the machine's byte order."""
        exported = hasattr(image, "__dlpack__") and not hasattr(image, "__array__")
        if isinstance(image, list | tuple) and len({np.shape(each) for each in image}) > 1:
            raise UsageError("the arrays of a list have unequal shapes; pad or resize them to one")
        array = np.from_dlpack(image) if exported else np.asarray(image)
        if array.dtype.kind not in "biufc":
            raise UsageError(f"an image is an array of numbers, not {type(image).__name__} of {array.dtype}")
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    @staticmethod
    def key(image: Array) -> Hashable:
        """Gives what else, besides shape and type, two images have to share for one call to serve both."""
        may_narrow = image.itemsize == 8 and image.ndim <= 5 and image.size
        known = known_range(InMemory(layouts.five_axes(image, layouts.AXES[5 - image.ndim :]))) if may_narrow else None
        return image.strides, known, requested_device(None)

    @classmethod
    def adopt_operand(cls, operand: Any) -> Array:
        """Gives a stage's further image as a NumPy array, and refuses one on a GPU."""
        if is_on_gpu(operand):
            raise UsageError("the operand is on a GPU but the image is not; move one of them")
        return HostCall.adopt(operand)

    def __call__(self, image: Array, out: Any) -> Any:
        operands = self.composed.operands
        if out is None:
            out = np.empty(self.out_shape, self.root.dtype)
        elif not isinstance(out, np.ndarray) or not out.flags.writeable:
            raise UsageError("out must be a writable NumPy array, since the image is on the host")
        else:
            arrays = [image, *(each.array for each in operands.values() if isinstance(each, InMemory))]
            self.check_out(out, any(np.shares_memory(out, each) for each in arrays))
        if out.strides not in self._programs:
            self._programs[out.strides] = self._unstreamed(image, out)
        if program := self._programs[out.strides]:
            program.run([*(image if each is None else each for each in self._inputs), out], core_count())
        else:
            self._executor().run(self.root, self._data(image), InMemory(layouts.five_axes(out, self.out_layout)))
        return out

    def tabulated(self, image: Array, table: Table) -> Array:
        """Runs a chain that gives a table, and gives its rows as a record array."""
        executor = self._executor()
        executor.run(self.root, self._data(image), writer := Summarised(table.summary(), executor))
        return writer.records(table.names)

    def _executor(self) -> Executor:
        return Executor(self._engine, core_count(), Timings())

    def _data(self, image: Array) -> Data:
        """Gives the reader for each source of the graph: the image and the operands."""
        return {**self.composed.operands, self.composed.source: InMemory(layouts.five_axes(image, self.in_layout))}

    def _unstreamed(self, image: Array, out: Array) -> Program | None:
        """Gives one CPU program for the whole image, or None if the work has to go by a plan.

        The CPU needs no strips for arrays in memory, unless it would hold much between its passes.
        """
        operands, backend = self.composed.operands, self._engine.backend
        if not isinstance(backend, Cpu) or not all(isinstance(each, InMemory) for each in operands.values()):
            return None
        if table_entries(self.root) > MOST_TABLE_ENTRIES:
            return None
        self._inputs = [operands[node].read_all() if node in operands else node.data for node in self._sources]
        views = [layouts.five_axes(image, self.in_layout) if each is None else each for each in self._inputs]
        program = backend.program(self.root, [*views, layouts.five_axes(out, self.out_layout)])
        # Work that needs whole axes would go through stores instead, which only pays for far more.
        would_store = any(isinstance(schedule := node.schedule, Whole) and schedule.axes for node in ordered(self.root))
        most = _MOST_HELD_BYTES * (_STORED_MORE if would_store else 1)
        return program if program.held_bytes <= min(most, (memory.asked() or 2 * most) // 2) else None


class DeviceCall(_Call):
    """Runs a chain on arrays that lie on a GPU, and leaves its output there. Its methods match those of `HostCall`."""

    def __init__(self, steps: Sequence[Step], image: Any, known: Known, device: str | None, out_dtype: Any) -> None:
        from imgpipe.backends.cuda import arrays, open_gpu

        if device is not None and requested_device(device) == "cpu":
            raise UsageError("device='cpu' needs an array on the host; this one is on a GPU")
        self._arrays, self._device = arrays, image.device
        with self._device:
            self._gpu = open_gpu()
            super().__init__(steps, image, known, out_dtype, functools.partial(self.adopt_operand, image.device))
            operands, read = self.composed.operands, sources(self.root)
            self._inputs = [
                arrays.resident(operands[node].read_all() if node in operands else node.data) for node in read
            ]
        self._position = read.index(self.composed.source)
        self._programs: dict[Hashable, Any] = {}
        self._array_bytes = max((node.working_bytes for node in array_nodes(self.root)), default=0)

    @staticmethod
    def adopt(image: Any) -> Any:
        """Gives any array on a GPU as a CuPy array that shares its memory."""
        if type(image).__name__ == "ndarray":
            return image
        from imgpipe.backends.cuda import arrays

        return arrays.imported(image)

    @staticmethod
    def key(image: Any) -> Hashable:
        return image.strides, image.data.device_id

    @classmethod
    def adopt_operand(cls, device: Any, operand: Any) -> Any:
        """Gives a stage's further image as a CuPy or NumPy array, and refuses one on another GPU than `device`."""
        array = cls.adopt(operand) if is_on_gpu(operand) else HostCall.adopt(operand)
        if is_on_gpu(array) and array.device != device:
            raise UsageError("the operand is on another GPU than the image; move one of them")
        return array

    def __call__(self, image: Any, out: Any) -> Any:
        arrays = self._arrays
        if arrays.current_device() != self._device.id:
            with self._device:
                return self(image, out)
        inputs: list[Any] = self._inputs.copy()
        inputs[self._position] = image
        if out is None:
            out = target = arrays.empty(self.out_shape, self.root.dtype)
        else:
            target = self.adopt(out) if is_on_gpu(out) else None
            if target is None or target.data.device_id != self._device.id:
                raise UsageError("out must be on the same GPU as the image")
            self.check_out(target, any(arrays.overlap(target, each) for each in inputs))
        if self._array_bytes and self._array_bytes > self._gpu.room_for_arrays(self._array_bytes):
            self._in_blocks(image, target)
            return out
        key = target.strides, image.data.ptr % 16, target.data.ptr % 16
        program = self._programs.get(key)
        if program is None:
            views = [*inputs, layouts.five_axes(target, self.out_layout)]
            views[self._position] = layouts.five_axes(image, self.in_layout)
            program = self._programs[key] = self._gpu.program(
                self.root, tuple((each.strides, each.data.ptr % 16) for each in views)
            )
        program.run([*inputs, target])
        return out

    def tabulated(self, image: Any, table: Table) -> Array:
        with self._device:
            values = self(image, None)
            self._arrays.wait()  # the summary has a stream of its own
            writer = Summarised(table.summary(), self._executor())
            writer.write(whole(self.root.shape), values if writer.works_in_place else values.get())
        return writer.records(table.names)

    def _executor(self) -> Executor:
        return Executor(Engine(self._gpu), core_count(), Timings())

    def _in_blocks(self, image: Any, target: Any) -> None:
        """Runs array work by a plan, when the GPU has no room for all of it at once, and waits for it."""
        inputs = [*self._inputs]
        inputs[self._position] = layouts.five_axes(image, self.in_layout)
        data = dict(zip(sources(self.root), map(InMemory, inputs), strict=True))
        self._arrays.wait()  # the plan's tasks have streams of their own
        writer = InMemory(layouts.five_axes(target, self.out_layout))
        self._executor().run(self.root, data, writer)
