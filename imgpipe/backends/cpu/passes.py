"""Binds a recipe to arrays of one size, which makes a pass, and cuts that into tiles for the library's threads."""

import ctypes
import math
from collections.abc import Sequence
from typing import NamedTuple

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cpu import native, structs
from imgpipe.backends.cpu.recipes import Recipe
from imgpipe.backends.cpu.steps import Memory
from imgpipe.graph.types import CHANNEL, RESULT, X, Y, ceil_div, round_up
from imgpipe.machine.tasks import stop_if_interrupted

# A tile's rings should fit the second cache with room to spare, but short rows spend their time on calls.
_RING_BYTES = 160 << 10
_FEWEST_ITEMS, _MOST_ITEMS = 512, 32768
_MOST_RING_BYTES = 16 << 20
# Tiles are this many columns wide, or a multiple, so that their rows start on cache lines.
_COLUMN_UNIT = 64
# In the units of `Node.cost`: less work is not worth another thread, and more would keep Ctrl-C waiting.
_WORK_A_THREAD, _WORK_A_TILE = 1.5e6, 4e9
_TILES_A_THREAD = 8
# A band should have this many rows of its own for each row of context that it computes again.
_ROWS_A_CONTEXT_ROW = 8
# Threads take small tiles several at a time, but come back for more about so often.
_GRABS_A_THREAD, _MOST_GRABBED = 64, 256


class _Tiling(NamedTuple):
    """Describes how a pass is cut: the height and width of a tile, and the numbers of tiles and of threads."""

    height: int
    width: int
    grabbed: int
    """How many tiles a thread takes at once."""
    tiles: int
    threads: int


class Pass:
    """Runs a recipe's row steps on arrays of one size, as one kernel of a program.

    `arrays` are its output and then what it reads. `work` is in the units of `Node.cost`.
    """

    def __init__(self, recipe: Recipe, arrays: Sequence[Ref], work: float) -> None:
        self._recipe, self._work, shape = recipe, work, arrays[0].shape
        self.slots = list({arrays[memory.array].slot for _, memory in recipe.in_memory})
        self._tilings: dict[int, _Tiling] = {}
        self._steps = steps = type(recipe.packed).from_buffer_copy(recipe.packed)
        for number, memory in recipe.in_memory:
            steps[number].memory = _bound(memory, arrays[memory.array], recipe.looping.outer)
        more_rows, more_columns = shape.height - recipe.size[0], shape.width - recipe.size[1]
        for number, (height, width) in recipe.frames:
            # A single row or column is broadcast, and stays one at any size.
            steps[number].height = height + more_rows if height > 1 else height
            steps[number].width = width + more_columns if width > 1 else width
        outer = tuple(size if is_loop else 1 for size, is_loop in zip(shape[:Y], recipe.looping.outer, strict=True))
        self._planes, self._height, self._width = math.prod(outer), shape.height, shape.width
        self._packed = structs.Pass(ctypes.addressof(steps), len(steps), outer, *shape[Y:], recipe.looping.lanes)
        self._address = ctypes.addressof(self._packed)
        self._tile_width = self._even_width()

    @property
    def held_bytes(self) -> int:
        """Gives the bytes that one thread's rings take."""
        recipe = self._recipe
        return (self._tile_width + recipe.context[1]) * recipe.looping.lanes * recipe.ring_bytes

    def _even_width(self) -> int:
        """Gives the width of a tile whose rings fit the cache, such that all tiles are about alike."""
        recipe = self._recipe
        if recipe.looping.whole[1]:
            return self._width
        fewest = max(_FEWEST_ITEMS // recipe.most_columns, 1)
        items = min(max(_RING_BYTES // recipe.ring_bytes, fewest), _MOST_ITEMS, _MOST_RING_BYTES // recipe.ring_bytes)
        widest = max(items // recipe.looping.lanes, 4 * recipe.context[1], 1)
        across = ceil_div(self._width, widest)
        return min(round_up(ceil_div(self._width, across), _COLUMN_UNIT), self._width)

    def _tiling(self, threads: int) -> _Tiling:
        threads = max(min(threads, int(self._work / _WORK_A_THREAD)), 1)
        columns = self._planes * ceil_div(self._width, self._tile_width)
        height = round_up(ceil_div(self._height, self._bands(threads, columns)), self._recipe.looping.block_rows)
        count = columns * ceil_div(self._height, height)
        grabbed = max(min(count // (threads * _GRABS_A_THREAD), _MOST_GRABBED), 1)
        return _Tiling(height, self._tile_width, grabbed, count, min(threads, count))

    def _bands(self, threads: int, columns: int) -> int:
        """Gives the number of bands into which the rows are cut, if there are this many `columns` of tiles.

        Each band makes its first rows of context again, so there are only as many as keep the threads even.
        """
        if self._recipe.looping.whole[0]:
            return 1
        for_threads = ceil_div(threads * _TILES_A_THREAD, columns) if threads > 1 else 1
        affordable = self._height // (_ROWS_A_CONTEXT_ROW * self._recipe.context[0] + 1)
        for_threads = min(for_threads, max(affordable, ceil_div(threads, columns)))
        return max(for_threads, math.ceil(self._work / columns / _WORK_A_TILE))

    def run(self, addresses: "ctypes.Array[ctypes.c_void_p]", threads: int) -> None:
        """Runs all tiles, on the buffers whose `addresses` are listed by slot.

        The library comes back now and then with the number of tiles that are done, so that Ctrl-C is seen.
        """
        if threads not in self._tilings:
            self._tilings[threads] = self._tiling(threads)
        height, width, grabbed, count, threads = self._tilings[threads]
        run, done = native.library().imgpipe_run, 0
        while (done := run(self._address, addresses, height, width, grabbed, done, threads)) < count:
            if done < 0:
                raise MemoryError
            stop_if_interrupted()


def _bound(memory: Memory, ref: Ref, loops: tuple[bool, ...]) -> structs.Memory:
    """Gives the place and strides of a row step's plane within `ref`. `loops` is `Looping.outer`."""
    strides = [stride if size > 1 else 0 for size, stride in zip(ref.shape, ref.strides, strict=True)]
    result, channel = memory.plane
    offset = ref.offset + result * strides[RESULT] + channel * strides[CHANNEL]
    offset += memory.top * strides[Y] + memory.left * strides[X]
    outer = tuple(stride if is_loop else 0 for stride, is_loop in zip(strides[:Y], loops, strict=True))
    return structs.Memory(ref.slot, offset, outer, strides[Y], strides[X])
