"""Splits a graph into tiles whose intermediates stay in the cache."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from imgpipe.backends import ProgramCache
from imgpipe.backends.cpu.evaluate import Evaluator, sweep
from imgpipe.graph import build
from imgpipe.graph.nodes import Correlate, Map, Node, Source, Sweep, ordered, rewrite, sources
from imgpipe.graph.regions import Part, first_sweep, reach
from imgpipe.graph.types import CHANNEL, FRAME, Array, Box, X, Y
from imgpipe.tasks import for_each

# Smaller tiles would fit the cache better, but spend more of their time in Python.
_TILE_VALUES = 1 << 18
_TILE_COLUMNS = 2048
# Multiples of this suit every block size in `correlate`.
_QUANTUM = 32
# Work on values of up to two bytes is so quick that it gains from long rows, which NumPy takes without buffering.
_LIGHT_TILE_COLUMNS = 16384
_LIGHT_QUANTUM = 16


class Program(Protocol):
    def run(self, inputs: Sequence[Array], out: Array, threads: int) -> None: ...


def tile_shape(root: Node) -> tuple[int, int, int]:
    """Frames, rows and columns. Rows do not depend on the height, so every strip gets the tiles of its frame."""
    nodes = ordered(root)
    light = max(node.dtype.itemsize for node in nodes) <= 2
    most_columns, quantum = (_LIGHT_TILE_COLUMNS, _LIGHT_QUANTUM) if light else (_TILE_COLUMNS, _QUANTUM)
    area = max(_TILE_VALUES // max(node.shape.results * node.shape.channels for node in nodes), 1)
    rows_reach, columns_reach = reach(root)
    height, width = root.shape[Y:]
    filters = any(isinstance(node, Correlate) for node in nodes)
    widest = most_columns if height > 1 and filters else area
    columns = min(width, 1 << (max(widest, 4 * columns_reach) - 1).bit_length())
    rows = max(area // columns, 2 * rows_reach, 1)
    if filters:
        rows = -(-rows // quantum) * quantum
    return max(area // (height * width), 1), rows, columns


class Tiled:
    """Runs the parts of a graph along one axis; each may be split further along another."""

    def __init__(self, root: Node, axis: int, step: int) -> None:
        position = {node: index for index, node in enumerate(sources(root))}
        self._parts = [
            (PROGRAMS.get(part.root), [(position[node], box) for node, box in part.windows], part.box)
            for part in Part.of(root).split(axis, step)
        ]

    def run(self, inputs: Sequence[Array], out: Array, threads: int) -> None:
        outer = min(threads, len(self._parts))

        def run_part(part: tuple[Program, list[tuple[int, Box]], Box]) -> None:
            program, windows, box = part
            program.run([inputs[index][window] for index, window in windows], out[box], threads // outer)

        for_each(run_part, self._parts, outer)


class Staged:
    """Runs a graph around a sweep, which needs whole lines: first its input, then it, then the rest."""

    def __init__(self, root: Node, node: Sweep) -> None:
        inner = node.inputs[0]
        stand_ins = [build.source(each.shape, each.dtype, values=each.range) for each in (inner, node)]
        rest = rewrite(root, dict(zip((inner, node), stand_ins, strict=True)))
        position = {each: index for index, each in enumerate([*sources(root), *stand_ins])}
        self._sweep = node
        self._before = PROGRAMS.get(inner), [position[each] for each in sources(inner)]
        self._after = PROGRAMS.get(rest), [position[each] for each in sources(rest)]

    def run(self, inputs: Sequence[Array], out: Array, threads: int) -> None:
        inner = self._sweep.inputs[0]
        program, indexes = self._before
        if isinstance(inner, Source):
            lines = inputs[indexes[0]]
        else:
            lines = np.empty(inner.shape, inner.dtype)
            program.run([inputs[index] for index in indexes], lines, threads)
        known = [*inputs, lines, sweep(self._sweep, lines)]
        program, indexes = self._after
        program.run([known[index] for index in indexes], out, threads)


def _prepare(root: Node) -> Program:
    nodes = ordered(root)
    frames, rows, columns = tile_shape(root)
    if blocking := first_sweep(root, (CHANNEL, Y, X)):
        frames = max(_TILE_VALUES * root.shape.frames // max(node.shape.size for node in nodes), 1)
        return Tiled(root, FRAME, frames) if frames < root.shape.frames else Staged(root, blocking)
    if any(isinstance(node, Correlate | Map) for node in nodes):
        for axis, step in ((FRAME, frames), (Y, rows), (X, columns)):
            if step < root.shape[axis]:
                return Tiled(root, axis, step)
    return Evaluator(root)


PROGRAMS: ProgramCache[Program] = ProgramCache(_prepare)
