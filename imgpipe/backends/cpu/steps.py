"""The steps of a pass, packed for the library and cut into tiles."""

import ctypes
import itertools
import math
from array import array
from dataclasses import dataclass
from typing import Any, NamedTuple

from imgpipe.backends.cpu import native
from imgpipe.graph.types import UINT8, DType, ceil_div, round_up
from imgpipe.tasks import stop_if_interrupted

# A tile's rings should fit the second cache with room to spare, but short rows spend their time on calls.
_RING_BYTES = 160 << 10
_FEWEST_ITEMS, _MOST_ITEMS = 512, 32768
_MOST_RING_BYTES = 16 << 20
# In the units of `Node.cost`: less work is not worth another thread, and more would keep Ctrl-C waiting.
_WORK_A_THREAD, _WORK_A_TILE = 1.5e6, 4e9
_TILES_A_THREAD = 8
_CONVERTING, _COPYING = ("copy", "fill", "border"), ("turn", "nearest")
_NO_MEMORY = (-1, 0, 0, 0, 0, 0, 0)


class Row(NamedTuple):
    """One plane of a step's rows, seen from (`left`, `top`) on."""

    step: "Step"
    plane: int = 0
    top: int = 0
    left: int = 0

    @property
    def dtype(self) -> DType:
        return self.step.dtype

    def shifted(self, top: int, left: int) -> "Row":
        return Row(self.step, self.plane, self.top + top, self.left + left)


@dataclass(eq=False)
class Step:
    """`Step` of kernels/cpu/tile.h. Each input is read in a window of `reach` more rows and columns than one."""

    number: int
    loop: str | None
    dtype: DType
    inputs: list[Row]
    table: bytes = b""
    starts: bytes = b""
    option: int = 0
    stride: tuple[int, int] = (1, 1)
    reach: tuple[int, int] = (0, 0)
    keeps_window: bool = True
    """Whether it reads all rows of its window at once."""
    lead: int = 0
    """How much further on than its window it may read."""
    early_rows: int = 0
    """How many rows it puts in its ring before they are asked for."""
    planes: int = 1
    scratch_rows: int = 0
    state_bytes: int = 0
    column_state_bytes: int = 0
    is_splat: bool = False
    can_store: bool = False
    """Whether its loop writes no byte beyond a row."""
    frame: tuple[int, int] = (0, 0)
    memory: tuple[int, ...] = _NO_MEMORY

    @property
    def has_ring(self) -> bool:
        return self.memory is _NO_MEMORY


class Area(NamedTuple):
    """What a pass computes. A tile must have `whole` rows or columns, where those are set."""

    outer: tuple[int, ...]
    height: int
    width: int
    lanes: int
    work: float
    whole: tuple[bool, bool]
    block_rows: int


class Pass:
    def __init__(self, steps: list[Step], area: Area) -> None:
        steps = _needed(steps)
        self.slots = list({step.memory[0] for step in steps if not step.has_ring})
        self._area = area
        self._tiles: dict[int, tuple[int, int, int, int, int]] = {}
        capacities, widths = _capacities(steps), _relative_widths(steps)
        self._context = _context(steps, widths)
        rings = [step for step in steps if step.has_ring and not step.is_splat]
        rows = [
            (capacities[step][1] * step.planes + step.scratch_rows) * step.dtype.itemsize + step.column_state_bytes
            for step in rings
        ]
        self._item_bytes = max(sum(size * widths[step] for size, step in zip(rows, rings, strict=True)), 1)
        self._fewest_items = max(_FEWEST_ITEMS // max(widths.values()), 1)
        self._kept: list[Any] = []
        fields = itertools.chain.from_iterable(self._fields(step, capacities[step][0]) for step in steps)
        self._address = self._keep(array("q", [self._keep(array("q", fields)), len(steps), *area.outer, *area[1:4]]))

    @property
    def held_bytes(self) -> int:
        """What one thread's rings take."""
        return (self._width() + self._context[1]) * self._area.lanes * self._item_bytes

    def _keep(self, values: "array[int] | bytes") -> int:
        self._kept.append(values)
        return values.buffer_info()[0] if isinstance(values, array) else ctypes.cast(values, ctypes.c_void_p).value or 0  # type: ignore[arg-type]

    def _fields(self, step: Step, capacity: int) -> list[int]:
        converts, given = step.loop in _CONVERTING, step.inputs[0].dtype if step.inputs else step.dtype
        # A loop that only moves results has one form for all their types.
        dtype = given if step.loop == "look up" else UINT8 if converts or step.loop in _COPYING else step.dtype
        inputs = ((row.step.number, row.plane, row.top, row.left, row.left + step.reach[1]) for row in step.inputs)
        values = {
            "loop": native.loop(step.loop, dtype) if step.loop else 0,
            "convert": native.converter(step.dtype, given) if converts else 0,
            "inputs": self._keep(array("q", itertools.chain.from_iterable(inputs))),
            "table": self._keep(step.table),
            "starts": self._keep(step.starts) if step.starts else 0,
            "count": len(step.inputs),
            "stride_y": step.stride[0],
            "stride_x": step.stride[1],
            "item": step.dtype.itemsize,
            "planes": step.planes,
            "capacity": capacity if step.has_ring else 0,
            "scratch_rows": step.scratch_rows,
            "is_splat": step.is_splat,
            "height": step.frame[0],
            "width": step.frame[1],
            "window_rows": step.reach[0] + 1,
            "option": step.option,
            "state_bytes": step.state_bytes,
            "column_state_bytes": step.column_state_bytes,
        }
        return [*values.values(), *step.memory]

    def _width(self) -> int:
        area = self._area
        items = min(
            max(_RING_BYTES // self._item_bytes, self._fewest_items), _MOST_ITEMS, _MOST_RING_BYTES // self._item_bytes
        )
        widest = max(items // area.lanes, 4 * self._context[1], 1)
        return (
            area.width
            if area.whole[1]
            else min(round_up(ceil_div(area.width, ceil_div(area.width, widest)), 64), area.width)
        )

    def _tiling(self, threads: int) -> tuple[int, int, int, int, int]:
        """A tile's height and width, how many a thread takes at once, their number, and the threads to use."""
        area, width = self._area, self._width()
        threads = max(min(threads, int(area.work / _WORK_A_THREAD)), 1)
        columns = math.prod(area.outer) * ceil_div(area.width, width)
        # Each band makes its first rows of context again, so there are only as many as keep the threads even.
        for_threads = ceil_div(threads * _TILES_A_THREAD, columns) if threads > 1 else 1
        for_threads = min(for_threads, max(area.height // (8 * self._context[0] + 1), ceil_div(threads, columns)))
        bands = 1 if area.whole[0] else max(for_threads, math.ceil(area.work / columns / _WORK_A_TILE))
        height = round_up(ceil_div(area.height, bands), area.block_rows)
        count = columns * ceil_div(area.height, height)
        return height, width, max(min(count // (threads * 64), 256), 1), count, min(threads, count)

    def run(self, addresses: "ctypes.Array[ctypes.c_void_p]", threads: int) -> None:
        if threads not in self._tiles:
            self._tiles[threads] = self._tiling(threads)
        height, width, grab, count, threads = self._tiles[threads]
        run, done = native.library().imgpipe_run, 0
        while (done := run(self._address, addresses, height, width, grab, done, threads)) < count:
            if done < 0:
                raise MemoryError
            stop_if_interrupted()


def _needed(steps: list[Step]) -> list[Step]:
    """Those that lead to a store, numbered anew."""
    needed = {step for step in steps if step.loop and not step.has_ring}
    for step in reversed(steps):
        needed.update(row.step for row in step.inputs if step in needed)
    kept = [step for step in steps if step in needed]
    for number, step in enumerate(kept):
        step.number = number
    return kept


def _capacities(steps: list[Step]) -> dict[Step, tuple[int, int]]:
    """The slots of each ring, a power of two, and how many rows are in use: from the oldest wanted to the newest."""
    wanted = dict.fromkeys(steps, (math.inf, -math.inf))
    for step in reversed(steps):
        newest = 0 if wanted[step][1] == -math.inf else wanted[step][1]
        for row in step.inputs:
            first = (newest + step.lead) * step.stride[0] + row.top
            wanted[row.step] = (
                min(wanted[row.step][0], first),
                max(wanted[row.step][1], first + step.reach[0] * step.keeps_window),
            )
    used = {step: int(max(newest - oldest + 1, 1)) + step.early_rows for step, (oldest, newest) in wanted.items()}
    return {step: (1 << (rows - 1).bit_length(), rows) for step, rows in used.items()}


def _relative_widths(steps: list[Step]) -> dict[Step, int]:
    """How many columns of each step go into one of the result."""
    widths = dict.fromkeys(steps, 1)
    for step in reversed(steps):
        for row in step.inputs:
            widths[row.step] = max(widths[row.step], widths[step] * step.stride[1])
    return widths


def _context(steps: list[Step], widths: dict[Step, int]) -> tuple[int, int]:
    """About how many more rows and columns than its own a tile computes."""
    total: dict[Step, tuple[int, int]] = {}
    for step in steps:
        tops, lefts = [row.top for row in step.inputs] or [0], [row.left for row in step.inputs] or [0]
        inner = [total[row.step] for row in step.inputs] or [(0, 0)]
        rows = max(tops) - min(tops) + step.reach[0] + max(each[0] for each in inner)
        columns = max(lefts) - min(lefts) + step.reach[1] + max(each[1] for each in inner)
        total[step] = rows // max(step.stride[0], 1), columns // step.stride[1]
    return max(each[0] for each in total.values()), max(each[1] // widths[step] for step, each in total.items())
