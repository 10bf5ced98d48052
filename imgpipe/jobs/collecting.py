"""--collect: runs a chain on each input, and makes the results the frames of one output."""

import contextlib
import math
import threading
from typing import TYPE_CHECKING, NamedTuple

from imgpipe import formats, memory, notes
from imgpipe.errors import DataError, naming
from imgpipe.formats.base import Input
from imgpipe.formats.stack import shared_metadata
from imgpipe.graph import build
from imgpipe.graph.provenance import Keeps, Provenance
from imgpipe.graph.types import FRAME, RESULT
from imgpipe.jobs.destination import plan_destination
from imgpipe.jobs.planning import Prepared
from imgpipe.pipeline.compose import Composed
from imgpipe.stages import alpha as alphas
from imgpipe.stages import packing
from imgpipe.stages.image import Image
from imgpipe.storage.boxes import Stacked
from imgpipe.storage.files import temporary_file
from imgpipe.storage.flat import FlatFile, Geometry
from imgpipe.streaming.streamer import Streamer
from imgpipe.tasks import for_each

if TYPE_CHECKING:
    from imgpipe.jobs.single import Runner


class _Result(NamedTuple):
    source: Input
    """Its `values` are the result's."""
    composed: Composed

    @property
    def kind(self) -> str:
        """What all results have to share."""
        composed = self.composed
        marks = [
            words for words, has in (("alpha", composed.has_alpha), ("nodata", composed.has_nan_for_nodata)) if has
        ]
        return f"{composed.shape.resized(FRAME, 1)}, {composed.pixel_type}" + "".join(f" with {each}" for each in marks)


def collected(runner: "Runner", first: Prepared, streamer: Streamer) -> Prepared:
    """Computes all results into a temporary file, and gives a plan that only writes them out."""
    paths, held, used, lock = first.item.paths, temporary_file(), 0, threading.Lock()
    workers, results = min(streamer.threads, len(paths)), dict[int, _Result]()
    each = streamer._replace(threads=streamer.threads // workers)

    @memory.Allowance().share()
    def compute(index: int) -> None:
        nonlocal used
        # Errors in the first file get its name further out.
        with contextlib.ExitStack() as stack:
            stack.enter_context(naming(paths[index]) if index else contextlib.nullcontext())
            source = stack.enter_context(formats.open_input(paths[index], runner.job.read)) if index else first.source
            source = source._replace(values=source.values.counted())
            if source.values.trouble:
                raise source.values.trouble
            composed = runner.composed_for(source, source.values.shape.frames)
            notes.repeat(composed.notes)
            with lock:
                store = FlatFile(held, Geometry.of(composed.root.shape, composed.root.dtype, "nkhwc", used))
                used = store.geometry.end
            result = _Result(
                runner.as_result(source, composed)._replace(values=store, mask=None, packing=None), composed
            )
            if result.kind != (usual := results.get(0, result).kind):
                raise DataError(f"gives {result.kind}, not {usual}; for --collect, start with rgb, depth or resize")
            runner.stream(first._replace(source=source, composed=composed), each, store)
            results[index] = result

    compute(0)
    for_each(compute, range(1, len(paths)), workers)
    return _writing(runner, first, [results[index] for index in range(len(paths))])


def _writing(runner: "Runner", first: Prepared, results: list[_Result]) -> Prepared:
    values, (source, composed) = Stacked([each.source.values for each in results]), results[0]
    has_one_form = all(each.composed.axes == composed.axes for each in results)
    inner = composed.axes if has_one_form and math.prod(size for _, size in composed.axes) > 1 else ()
    axes = (("q" if "t" in dict(inner) else "t", len(results)), *inner) if inner else ()
    metadata = shared_metadata([each.source.metadata for each in results])._replace(axes=axes, durations=())
    if not composed.has_nan_for_nodata and len({repr(each.source.metadata.nodata) for each in results}) > 1:
        raise DataError("the files differ in their nodata values; for --collect, add --out-dtype float32")
    source = source._replace(values=values, layout="n" + source.layout.removeprefix("n"), metadata=metadata)
    node, shape = build.source(values.shape, values.dtype), composed.shape.resized(FRAME, values.shape.frames)
    composed = composed._replace(root=node, source=node, mask=None, operands={}, shape=shape, axes=axes)._replace(
        provenance=_common([each.composed.provenance for each in results])
    )
    destination = plan_destination(runner.job.write, first.item, source, composed, shape.frames)
    if destination.each.packing:
        pixels = Image.of(build.pick(node, RESULT, 0, shape.results), composed.pixel_type)
        composed = composed._replace(
            root=packing.packed(alphas.split(pixels) if composed.has_alpha else pixels, destination.each.packing)
        )
    return Prepared(first.item, source, composed, destination)


def _common(each: list[Provenance]) -> Provenance:
    """What is true of all results."""
    first = each[0]
    kept = first.kept & (Keeps.AS_COPY if all(other.placement == first.placement for other in each) else ~Keeps.PLACES)
    for other in each:
        kept &= other.kept
    has_same_channels = all(tuple(other.channels or ()) == tuple(first.channels or ()) for other in each)
    return first._replace(kept=kept, channels=first.channels if has_same_channels else None)
