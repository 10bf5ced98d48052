"""Runs a chain on each input, and makes the results the frames of one output, for --collect."""

import collections
import contextlib
import math
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imgpipe import formats
from imgpipe.formats.shared.base import STDIN, Input, display_name, split_member
from imgpipe.formats.shared.colours import in_one_space
from imgpipe.formats.shared.stack import check_grids, shared_metadata
from imgpipe.graph import build
from imgpipe.graph.content import Content
from imgpipe.graph.nodes import Node
from imgpipe.graph.placement import Grid
from imgpipe.graph.provenance import Keeps, Provenance
from imgpipe.graph.types import FRAME, UINT8, Narrow, Range, Scaling
from imgpipe.graph.validity import Validity
from imgpipe.jobs import marks
from imgpipe.jobs.destination import choose_destination
from imgpipe.jobs.listing import Item
from imgpipe.jobs.outcome import Member
from imgpipe.jobs.preparing import Prepared, Preparer
from imgpipe.machine import memory
from imgpipe.machine.tasks import for_each
from imgpipe.messages import notes
from imgpipe.messages.errors import DataError, UsageError, describe, naming
from imgpipe.pipeline.compose import Composed
from imgpipe.pipeline.marking import Marking
from imgpipe.run.executor import Executor
from imgpipe.storage.boxes import InMemory, Reader, Stacked, Writer
from imgpipe.storage.files import is_device_or_pipe, temporary_file
from imgpipe.storage.flat import FlatFile, Geometry
from imgpipe.toolkit import alpha as alphas
from imgpipe.toolkit import packing
from imgpipe.toolkit.image import Image

# Computes a prepared input into a writer, and gives the number of frames, as `Runner.stream` does.
Stream = Callable[[Prepared, Executor, Writer], int]

# So many inputs settle what all results have to be like.
_VOTERS = 15


class _Result(NamedTuple):
    """Holds what the chain has made of one input."""

    source: Input
    """The result, as an input for the output. Its `values` have no marks, and its `mask` flags the missing ones."""
    composed: Composed
    own_notes: tuple[notes.Note, ...] = ()

    def objection(self, usual: "_Result") -> str | None:
        """Says why this result cannot be a frame beside the `usual` one, or gives None if it can."""
        if self.kind != usual.kind:
            return f"gives {self.kind}, not {usual.kind}; for --collect, start with rgb, depth or resize"
        if self.scaling != usual.scaling:
            return "has another scale or offset than the others; for physical values, start with expr v"
        return None

    @property
    def scaling(self) -> Scaling:
        return self.composed.images[-1].scaling

    @property
    def kind(self) -> str:
        """Describes what all results have to share: the shape of a frame, the type, and any alpha."""
        composed = self.composed
        return f"{composed.shape.resized(FRAME, 1)}, {composed.pixel_type}" + " with alpha" * composed.has_alpha

    @property
    def grid(self) -> Grid | None:
        """Gives the result's georeferencing, if the input had some and the chain has kept it true."""
        grid, provenance = self.source.metadata.grid, self.composed.provenance
        return grid.after(provenance.placement) if grid and Keeps.PLACES in provenance.kept else None


def with_good_input_first(runner: Preparer, item: Item) -> Item:
    """Moves the first input that suits the chain to the front, since a job is planned by the input there."""
    for index, path in enumerate(paths := item.paths):
        is_stream = path == STDIN or is_device_or_pipe(split_member(path)[0])
        with contextlib.suppress(DataError, UsageError, OSError), notes.gathered():
            if not is_stream:  # that can be read only once
                with formats.open_input(path, runner.job.read) as source:
                    runner.with_findings(Item(path), source, start=None)
            return item._replace(path=path, later=(*paths[:index], *paths[index + 1 :]))
    return item


class _Collection:
    """Computes the results of a job's inputs into a temporary file, and keeps the errors of the bad ones."""

    def __init__(self, runner: Preparer, stream: Stream, first: Prepared, executor: Executor) -> None:
        self._runner, self._stream, self._first, self._executor = runner, stream, first, executor
        self._held, self._used, self._lock = temporary_file(), 0, threading.Lock()
        self._allowance = memory.Allowance()
        self._usual: _Result | None = None
        self.paths, self.results, self.errors = first.item.paths, dict[int, _Result](), dict[int, str]()

    def fill(self) -> None:
        """Computes all results. Most of the first few have to be alike, and any that is unlike those is left out."""
        done = 0
        while done < len(self.paths) and len(self.results) < _VOTERS:
            more = range(len(self.paths))[done : done + _VOTERS - len(self.results)]
            self._compute_all(more)
            done = more.stop
        self._vote()
        self._compute_all(range(done, len(self.paths)))

    def _vote(self) -> None:
        """Settles which result is the usual one, and leaves out those unlike it. Without a majority it fails."""
        if not self.results:
            raise DataError(self._without_first_name(0))
        voters = sorted(self.results.items())
        (commonest, votes), *_ = collections.Counter((each.kind, each.scaling) for _, each in voters).most_common()
        has_majority = 2 * votes > len(voters)
        usual = next(each for _, each in voters if (each.kind, each.scaling) == commonest or not has_majority)
        self._usual = usual
        for index, result in voters:
            if cause := result.objection(usual):
                del self.results[index]
                self._leave_out(index, f"{display_name(self.paths[index])}: {cause}", is_fatal=not has_majority)

    def _leave_out(self, index: int, message: str, *, is_fatal: bool = False) -> None:
        """Keeps an input's error, and raises it if it `is_fatal` or the job needs all inputs."""
        self.errors[index] = message
        if is_fatal or self._first.item.needs_all:
            raise DataError(self._without_first_name(index))

    def _without_first_name(self, index: int) -> str:
        """Gives an input's error as it is to be raised. The first input's gets that name further out."""
        return self.errors[index].removeprefix("" if index else f"{display_name(self.paths[0])}: ")

    def _compute_all(self, indices: range) -> None:
        workers = max(min(self._executor.threads, len(indices)), 1)
        each = self._executor._replace(threads=self._executor.threads // workers)
        for_each(self._allowance.share()(lambda index: self._attempt(index, each)), indices, workers)

    def _attempt(self, index: int, executor: Executor) -> None:
        """Computes the result of one input, or leaves the input out if it is bad."""
        path, job = self.paths[index], self._runner.job
        try:
            with naming(display_name(path)), contextlib.ExitStack() as stack, notes.gathered() as noted:
                try:
                    source = stack.enter_context(formats.open_input(path, job.read)) if index else self._first.source
                except OSError as error:  # a later one is about the temporary file, and ends the job
                    raise DataError(describe(error).removeprefix(f"{path}: ")) from None
                result = self._computed(source, executor)
            self.results[index] = result._replace(own_notes=tuple(noted))
        except (DataError, UsageError) as error:
            self._leave_out(index, str(error))

    def _computed(self, source: Input, executor: Executor) -> _Result:
        source, _ = self._runner.with_findings(self._first.item, source, lambda prepared: executor)
        if source.values.trouble:
            raise source.values.trouble
        runner, first = self._runner, self._first
        composed = runner.composed_for(source, source.values.shape.frames, srgb=first.destination.needs_srgb)
        notes.repeat(composed.notes)
        result = _Result(runner.as_result(source, composed), composed)
        if self._usual and (cause := result.objection(self._usual)):
            raise DataError(cause)
        prepared = first._replace(source=source, composed=composed)
        values = self._stored(prepared, composed.pixels, executor)
        flags = composed.missing and self._stored(prepared, composed.missing.missing, executor)
        return result._replace(source=result.source._replace(values=values, mask=flags, packing=None))

    def _stored(self, prepared: Prepared, root: Node, executor: Executor) -> Reader:
        """Computes a node into the next free stretch of the temporary file, and gives a reader of that stretch."""
        with self._lock:
            stretch = FlatFile(self._held, Geometry.of(root.shape, root.dtype, "nkhwc", self._used))
            self._used = stretch.geometry.end
        self._stream(prepared._replace(composed=prepared.composed._replace(root=root)), executor, stretch)
        return stretch


def collected(runner: Preparer, stream: Stream, first: Prepared, executor: Executor) -> tuple[Prepared, list[Member]]:
    """Computes all results, and prepares to write only those. It also says what has become of each input."""
    collection = _Collection(runner, stream, first, executor)
    collection.fill()
    paths, results = collection.paths, dict(sorted(collection.results.items()))
    for result in results.values():
        notes.repeat(result.own_notes)
    if runner.job.write.metadata != "none":
        grids = {paths[index]: result.grid for index, result in results.items()}
        check_grids(grids, next(iter(results.values())).composed.shape, "give --metadata none")
    frames = {index: result.source.values.shape.frames for index, result in results.items()}
    members = [Member(path, frames.get(index, 0), collection.errors.get(index, "")) for index, path in enumerate(paths)]
    prepared = _writing(runner, first, _in_one_space(list(results.values())))
    # An output that lacks some input is no finished work for --resume.
    return prepared._replace(stamp="" if collection.errors else first.stamp), members


def _in_one_space(results: list[_Result]) -> list[_Result]:
    """Converts pictures to sRGB if their colour spaces differ."""
    composed = results[0].composed
    if composed.images[-1].content not in (Content.PICTURE, Content.NUMBERS):
        return results
    own = composed.images[-1].pixel_type
    narrow = own if isinstance(own, Narrow) else None
    sources = in_one_space([each.source._replace(has_alpha=composed.has_alpha, pixel_type=narrow) for each in results])
    return [each._replace(source=source) for each, source in zip(results, sources, strict=True)]


def _writing(runner: Preparer, first: Prepared, results: list[_Result]) -> Prepared:
    """Prepares to write the stored results, one after another, as the frames of the output."""
    values, (source, composed, _) = Stacked([each.source.values for each in results]), results[0]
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
    destination = choose_destination(runner.job.write, first.item, source, composed, shape.frames)
    if destination.each.packing:
        pixels = Image.of(composed.marked(Marking()).root, composed.pixel_type)
        packed = packing.packed(alphas.split(pixels) if composed.has_alpha else pixels, destination.each.packing)
        composed = composed._replace(root=packed, missing=None)
    return Prepared(first.item, source, *marks.agreed(composed, destination, may_widen=runner.job.out_dtype is None))


def _flags(results: list[_Result]) -> Reader | None:
    """Gives the flags of all results' missing pixels, or None if no result has any."""
    model = next((each.source.mask for each in results if each.source.mask), None)
    if model is None:
        return None
    shapes = (model.shape.resized(FRAME, each.source.values.shape.frames) for each in results)
    nothing = (InMemory(np.broadcast_to(np.zeros((), UINT8), shape)) for shape in shapes)
    return Stacked([each.source.mask or zeros for each, zeros in zip(results, nothing, strict=True)])


def _common(each: list[Provenance]) -> Provenance:
    """Gives the provenance that is true of all results."""
    first = each[0]
    kept = first.kept & (Keeps.AS_COPY if all(other.placement == first.placement for other in each) else ~Keeps.PLACES)
    for other in each:
        kept &= other.kept
    has_classes = all(other.has_classes for other in each)
    has_same_channels = all(tuple(other.channels or ()) == tuple(first.channels or ()) for other in each)
    return first._replace(kept=kept, channels=first.channels if has_same_channels else None, has_classes=has_classes)
