"""Gives the CPU's kernels for the primitives that do not run in passes. Most jobs need not import this module."""

import functools
from collections.abc import Callable
from typing import Any

from imgpipe.backends.arranging import Arranger, Ref
from imgpipe.backends.cpu import routines, warps
from imgpipe.backends.cpu.arrays import OnArrays
from imgpipe.graph.cells import CellMoments
from imgpipe.graph.histogram import Histogram
from imgpipe.graph.sorting import Sorted
from imgpipe.graph.tiles import TileCounts, TileCurves
from imgpipe.graph.warps import Warp

_Arranger = Arranger[Any]


def _counted(arranger: _Arranger, node: Histogram, out: Ref) -> list[Any]:
    count = routines.count_digits if node.is_of_digits else routines.count
    return [OnArrays(functools.partial(count, node), (*map(arranger.ref, node.inputs), out))]


def _summed_up(arranger: _Arranger, node: CellMoments, out: Ref) -> list[Any]:
    return [OnArrays(functools.partial(routines.sum_cells, node), (arranger.ref(node.inputs[0]), out))]


def _in_order(arranger: _Arranger, node: Sorted, out: Ref) -> list[Any]:
    return [OnArrays(functools.partial(routines.sort, node), (out, arranger.ref(node.inputs[0])))]


def _tiles_counted(arranger: _Arranger, node: TileCounts, out: Ref) -> list[Any]:
    held = out if out.has_lanes(1) else arranger.temporary(out.shape, out.dtype, interleaved=False)
    counting = OnArrays(functools.partial(routines.count_tiles, node), (held, arranger.ref(node.inputs[0])))
    return [counting, *([] if held is out else [arranger.copy(held, out)])]


def _curved(arranger: _Arranger, node: TileCurves, out: Ref) -> list[Any]:
    return [OnArrays(functools.partial(routines.curve_tiles, node), (out, *map(arranger.ref, node.inputs)))]


def _warped(arranger: _Arranger, node: Warp, out: Ref) -> list[Any]:
    (given, *others), dtype = map(arranger.ref, node.inputs), warps.input_type(node)
    is_ready = given.dtype == dtype and (node.method == "nearest" or warps.lanes_of(given))
    image = given if is_ready else arranger.temporary(given.shape, dtype, interleaved=given.shape.channels == 3)
    work = functools.partial(warps.run, node, warps.lanes_of(image))
    return [*([] if is_ready else [arranger.copy(given, image)]), OnArrays(work, (out, image, *others))]


# For each primitive, the function that gives the kernels that store a node in `out`.
KERNELS: dict[type, Callable[[_Arranger, Any, Ref], list[Any]]] = {
    Warp: _warped,
    Histogram: _counted,
    CellMoments: _summed_up,
    Sorted: _in_order,
    TileCounts: _tiles_counted,
    TileCurves: _curved,
}
# The kernels of these primitives can store their values in any type.
CONVERTING = (Warp, TileCurves)
