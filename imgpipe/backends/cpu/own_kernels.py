"""Plans the primitives that have a kernel of their own, which most jobs need not import."""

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


def _counted(planner: _Arranger, node: Histogram, out: Ref) -> list[Any]:
    count = routines.count_digits if node.is_of_digits else routines.count
    return [OnArrays(functools.partial(count, node), (*map(planner.ref, node.inputs), out))]


def _summed_up(planner: _Arranger, node: CellMoments, out: Ref) -> list[Any]:
    return [OnArrays(functools.partial(routines.sum_cells, node), (planner.ref(node.inputs[0]), out))]


def _in_order(planner: _Arranger, node: Sorted, out: Ref) -> list[Any]:
    return [OnArrays(functools.partial(routines.sort, node), (out, planner.ref(node.inputs[0])))]


def _tiles_counted(planner: _Arranger, node: TileCounts, out: Ref) -> list[Any]:
    held = out if out.has_lanes(1) else planner.temporary(out.shape, out.dtype, False)
    counting = OnArrays(functools.partial(routines.count_tiles, node), (held, planner.ref(node.inputs[0])))
    return [counting, *([] if held is out else [planner.copy(held, out)])]


def _curved(planner: _Arranger, node: TileCurves, out: Ref) -> list[Any]:
    return [OnArrays(functools.partial(routines.curve_tiles, node), (out, *map(planner.ref, node.inputs)))]


def _warped(planner: _Arranger, node: Warp, out: Ref) -> list[Any]:
    (given, *others), dtype = map(planner.ref, node.inputs), warps.input_type(node)
    is_ready = given.dtype == dtype and (node.method == "nearest" or warps.lanes_of(given))
    image = given if is_ready else planner.temporary(given.shape, dtype, given.shape.channels == 3)
    work = functools.partial(warps.run, node, warps.lanes_of(image))
    return [*([] if is_ready else [planner.copy(given, image)]), OnArrays(work, (out, image, *others))]


KERNELS: dict[type, Callable[[_Arranger, Any, Ref], list[Any]]] = {
    Warp: _warped,
    Histogram: _counted,
    CellMoments: _summed_up,
    Sorted: _in_order,
    TileCounts: _tiles_counted,
    TileCurves: _curved,
}
# These can store their results in any type.
CONVERTING = (Warp, TileCurves)
