"""--collect: runs a chain on each input, and makes the results the frames of one output."""

import contextlib
import math
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imgpipe import formats, memory, notes
from imgpipe.errors import DataError, naming
from imgpipe.formats.base import Input
from imgpipe.formats.colours import in_one_space
from imgpipe.formats.stack import check_grids, shared_metadata
from imgpipe.graph import build
from imgpipe.graph.content import Content
from imgpipe.graph.nodes import Node
from imgpipe.graph.placement import Grid
from imgpipe.graph.provenance import Keeps, Provenance
from imgpipe.graph.types import FRAME, UINT8, Narrow, Range
from imgpipe.graph.validity import Validity
from imgpipe.jobs import marks
from imgpipe.jobs.destination import plan_destination
from imgpipe.jobs.planning import Planner, Prepared
from imgpipe.pipeline.compose import Composed
from imgpipe.pipeline.marking import Marking
from imgpipe.run.executor import Executor
from imgpipe.stages import alpha as alphas
from imgpipe.stages import packing
from imgpipe.stages.image import Image
from imgpipe.storage.boxes import InMemory, Reader, Stacked, Writer
from imgpipe.storage.files import temporary_file
from imgpipe.storage.flat import FlatFile, Geometry
from imgpipe.tasks import for_each


class _Result(NamedTuple):
    source: Input
    """Its `values` are the result's, with no marks, and its `mask` has the flags of the missing ones."""
    composed: Composed

    @property
    def kind(self) -> str:
        """What all results have to share."""
        composed = self.composed
        return f"{composed.shape.resized(FRAME, 1)}, {composed.pixel_type}" + " with alpha" * composed.has_alpha

    @property
    def grid(self) -> Grid | None:
        grid, provenance = self.source.metadata.grid, self.composed.provenance
        return grid.after(provenance.placement) if grid and Keeps.PLACES in provenance.kept else None


def collected(
    runner: Planner, stream: Callable[[Prepared, Executor, Writer], int], first: Prepared, executor: Executor
) -> Prepared:
    """Computes all results into a temporary file, and prepares to write only those."""
    paths, held, used, lock = first.item.paths, temporary_file(), 0, threading.Lock()
    workers, results = min(executor.threads, len(paths)), dict[int, _Result]()
    each = executor._replace(threads=executor.threads // workers)

    def stored(prepared: Prepared, root: Node) -> Reader:
        nonlocal used
        with lock:
            store = FlatFile(held, Geometry.of(root.shape, root.dtype, "nkhwc", used))
            used = store.geometry.end
        stream(prepared._replace(composed=prepared.composed._replace(root=root)), each, store)
        return store

    @memory.Allowance().share()
    def compute(index: int) -> None:
        # Errors in the first file get its name further out.
        with contextlib.ExitStack() as stack:
            stack.enter_context(naming(paths[index]) if index else contextlib.nullcontext())
            source = stack.enter_context(formats.open_input(paths[index], runner.job.read)) if index else first.source
            source = source._replace(values=source.values.counted())
            if source.values.trouble:
                raise source.values.trouble
            composed = runner.composed_for(source, source.values.shape.frames, srgb=first.destination.needs_srgb)
            notes.repeat(composed.notes)
            result = _Result(runner.as_result(source, composed), composed)
            if result.kind != (usual := results.get(0, result).kind):
                raise DataError(f"gives {result.kind}, not {usual}; for --collect, start with rgb, depth or resize")
            if composed.images[-1].scaling != results.get(0, result).composed.images[-1].scaling:
                raise DataError("has another scale or offset than the first; for physical values, start with expr v")
            prepared = first._replace(source=source, composed=composed)
            values, flags = (
                stored(prepared, composed.pixels),
                composed.missing and stored(prepared, composed.missing.missing),
            )
            results[index] = result._replace(source=result.source._replace(values=values, mask=flags, packing=None))

    compute(0)
    for_each(compute, range(1, len(paths)), workers)
    if runner.job.write.metadata != "none":
        grids = {path: results[index].grid for index, path in enumerate(paths)}
        check_grids(grids, first.composed.shape, "give --metadata none")
    return _writing(runner, first, _in_one_space([results[index] for index in range(len(paths))]))


def _in_one_space(results: list[_Result]) -> list[_Result]:
    """Converts pictures to sRGB if their colour spaces differ."""
    composed = results[0].composed
    if composed.images[-1].content not in (Content.PICTURE, Content.NUMBERS):
        return results
    own = composed.images[-1].pixel_type
    narrow = own if isinstance(own, Narrow) else None
    sources = in_one_space([each.source._replace(has_alpha=composed.has_alpha, pixel_type=narrow) for each in results])
    return [each._replace(source=source) for each, source in zip(results, sources, strict=True)]


def _writing(runner: Planner, first: Prepared, results: list[_Result]) -> Prepared:
    values, (source, composed) = Stacked([each.source.values for each in results]), results[0]
    has_one_form = all(each.composed.axes == composed.axes for each in results)
    inner = composed.axes if has_one_form and math.prod(size for _, size in composed.axes) > 1 else ()
    axes = (("q" if "t" in dict(inner) else "t", len(results)), *inner) if inner else ()
    metadata = shared_metadata([each.source.metadata for each in results])._replace(axes=axes, durations=())
    source = source._replace(values=values, mask=None, layout="n" + source.layout.removeprefix("n"), metadata=metadata)
    in_all = composed.pixels.range.join(*(each.composed.pixels.range for each in results))
    node, shape = (
        build.source(values.shape, values.dtype, values=in_all),
        composed.shape.resized(FRAME, values.shape.frames),
    )
    operands = {build.source(flags.shape, UINT8, values=Range(0, 1)): flags} if (flags := _flags(results)) else {}
    composed = composed._replace(
        root=node,
        pixels=node,
        missing=next(map(Validity, operands), None),
        source=node,
        mask=None,
        operands=operands,
        shape=shape,
        axes=axes,
        provenance=_common([each.composed.provenance for each in results]),
    )
    if len({repr(each.source.metadata.nodata) for each in results if each.source.mask}) > 1:
        # One file's nodata value may be a valid one of another.
        composed = composed._replace(
            provenance=composed.provenance._replace(kept=composed.provenance.kept & ~Keeps.VALUES)
        )
    destination = plan_destination(runner.job.write, first.item, source, composed, shape.frames)
    if destination.each.packing:
        pixels = Image.of(composed.marked(Marking()).root, composed.pixel_type)
        packed = packing.packed(alphas.split(pixels) if composed.has_alpha else pixels, destination.each.packing)
        composed = composed._replace(root=packed, missing=None)
    return Prepared(first.item, source, *marks.agreed(composed, destination, may_widen=runner.job.out_dtype is None))


def _flags(results: list[_Result]) -> Reader | None:
    """Gives the flags of all results' missing pixels, if any has such."""
    model = next((each.source.mask for each in results if each.source.mask), None)
    if model is None:
        return None
    shapes = (model.shape.resized(FRAME, each.source.values.shape.frames) for each in results)
    nothing = (InMemory(np.broadcast_to(np.zeros((), UINT8), shape)) for shape in shapes)
    return Stacked([each.source.mask or zeros for each, zeros in zip(results, nothing, strict=True)])


def _common(each: list[Provenance]) -> Provenance:
    """What is true of all results."""
    first = each[0]
    kept = first.kept & (Keeps.AS_COPY if all(other.placement == first.placement for other in each) else ~Keeps.PLACES)
    for other in each:
        kept &= other.kept
    has_classes = all(other.has_classes for other in each)
    has_same_channels = all(tuple(other.channels or ()) == tuple(first.channels or ()) for other in each)
    return first._replace(kept=kept, channels=first.channels if has_same_channels else None, has_classes=has_classes)
