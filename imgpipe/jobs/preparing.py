"""Prepares one input of a job: opens it, composes its graph, and decides where the result goes."""

import contextlib
import functools
import os
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, NoReturn

import numpy as np

from imgpipe import formats
from imgpipe.backends.choice import Workload
from imgpipe.formats.shared.base import Input, NotRaw, Output, ReadOptions
from imgpipe.formats.shared.colours import space_of, without_space
from imgpipe.graph import build
from imgpipe.graph.any_size import AnySize
from imgpipe.graph.layout import AXES
from imgpipe.graph.packing import Packing
from imgpipe.graph.tables import Finding
from imgpipe.graph.types import DType, Range, Shape, Y
from imgpipe.jobs import marks, palettes, showing, video
from imgpipe.jobs.destination import (
    Destination,
    WriteOptions,
    choose_destination,
    kind_of_name,
    named_for,
    room_for_numbers,
)
from imgpipe.jobs.findings import computed_finding
from imgpipe.jobs.listing import Item
from imgpipe.jobs.names import names_frames
from imgpipe.messages import limits, notes
from imgpipe.messages.errors import UsageError
from imgpipe.pipeline.compose import Composed, Reading, Wanted, compose
from imgpipe.pipeline.operands import Operands, known_range
from imgpipe.pipeline.steps import Step
from imgpipe.run.executor import Executor
from imgpipe.run.graphs import Graph
from imgpipe.run.streams import FAR_FRAMES, slides, takes_frames_as_they_come
from imgpipe.run.timings import Timings
from imgpipe.storage.boxes import Reader
from imgpipe.storage.scans import scanned
from imgpipe.toolkit.declare import IN_PLACE
from imgpipe.toolkit.kinds import OutType

# A stream of frames is judged as if it ran for a few seconds.
_JUDGED_FRAMES = 250
# An input is read twice to spare 128-bit sums, unless the result is this much smaller.
_SCANNED_SHARE = 16


class Job(NamedTuple):
    """Holds all that is the same for each input of a command: the chain, and the options for reading and writing."""

    steps: tuple[Step, ...]
    read: ReadOptions
    write: WriteOptions
    out_dtype: OutType | None = None
    strict: bool = False
    lists: tuple[str, ...] = ()
    """The files that named the job's inputs and stages."""
    drops_alpha: bool = False
    resumes: bool = False
    memory: int | None = None
    """The bytes that --memory allows."""
    umask: int | None = None
    """The user's umask, if the job runs in a cluster's workers, which have their own."""
    doubtful: frozenset[str] = frozenset()
    """Real paths of files that may be inputs, or outputs of a run that was stopped."""
    started_ns: int | None = None
    """When a cluster's job with --no-clobber began. Newer files may come from an earlier try at the same input."""
    idle_options: frozenset[str] | None = None
    """The kinds of note for options that have no effect on any input of the batch, if they are known."""
    table: str | None = None
    """The file that takes the tables of all inputs, or - for stdout."""
    saved_psf: str | None = None
    """The file that takes the PSF of the first input."""
    overwrite: bool = False
    """Whether names that imgpipe derives may replace any file but an input."""
    settings: str = ""
    """In a batch, the digest of the job, under which the record keeps results for --resume."""

    @property
    def is_on_cluster(self) -> bool:
        return self.umask is not None

    @property
    def gives_only_a_table(self) -> bool:
        return bool(self.steps) and self.steps[-1].table_target == IN_PLACE

    def side_outputs(self, preview: str | None) -> list[tuple[str, str]]:
        """Lists what is written beside the images, each as the words that name it in a message, and its path."""
        paths = {"--preview": preview, "the table": self.table, "--save-psf": self.saved_psf}
        return [(f"{title} {path}", path) for title, path in paths.items() if path]

    @property
    def files(self) -> list[str]:
        """Lists the files that the job reads besides its inputs."""
        return [*self.lists, *(path for step in self.steps for path in step.files)]

    @property
    def operand_files(self) -> list[str]:
        return [path for step in self.steps for path in step.operand_files]


class Prepared(NamedTuple):
    """Holds one open input, with its composed graph and the destination of its result."""

    item: Item
    source: Input
    composed: Composed
    destination: Destination
    compose_for: Callable[[int], Composed] | None = None
    """A function that composes the graph for a number of frames, if frames arrive and do not give one result each."""
    stamp: str = ""
    """The input's stamp from before it was opened, if --resume may ask for it."""
    earlier: tuple["Prepared", ...] = ()
    """The graphs that ran first to give the input's findings, each as it was prepared."""


# Gives the executor for the graph of a finding, and starts its device if need be.
Start = Callable[[Prepared], Executor]


def _no_files(composed: Composed) -> Destination:
    """Gives the destination of a graph that only gives a table."""
    return Destination([], Output("csv", composed.shape, composed.root.dtype))


def graph_of(composed: Composed, source: Input) -> Graph:
    """Gives a composed graph with the readers of its operands, and of the input's mask."""
    mask = {composed.mask: source.mask} if composed.mask and source.mask else {}
    return Graph(composed.root, composed.source, composed.operands | mask)


def main_graph(prepared: Prepared) -> Graph:
    """Gives the graph of the image, or that of the table if no image is written."""
    graph, table = graph_of(prepared.composed, prepared.source), prepared.composed.table
    return graph._replace(root=table.values) if table and not prepared.destination.pieces else graph


def is_read_smaller(prepared: Prepared) -> bool:
    """Tells whether the input is decoded at a smaller scale, which only the CPU does."""
    return main_graph(prepared).means_for(prepared.source.values) is not None


def workload_of(prepared: Prepared) -> Workload:
    """Estimates the work on a prepared input, with its decoding and encoding."""
    composed, source, target = prepared.composed, prepared.source.format, prepared.destination.format
    root, _ = main_graph(prepared).bound(prepared.source.values)
    read, written = composed.source.shape.size, composed.root.shape.size
    gpu_decoding = source.codec_seconds if is_read_smaller(prepared) else source.gpu_codec_seconds
    work = Workload.of(root)._replace(
        codec_seconds=source.codec_seconds * read + target.codec_seconds * written,
        gpu_codec_seconds=gpu_decoding * read + target.gpu_codec_seconds * written,
    )
    is_endless = prepared.source.values.shape.frames == limits.ENDLESS
    if prepared.item.is_collected:
        return work.scaled(len(prepared.item.paths), len(prepared.item.paths))
    return work.scaled(_JUDGED_FRAMES / composed.source.shape.frames) if is_endless else work


class _NeedsValues(Exception):
    """Says that preparing an input takes a look at its values, so what comes of it holds for no other input."""


class _NeedsFinding(_NeedsValues):
    """Says that a stage waits for the table which the `composed` graph computes."""

    def __init__(self, composed: Composed, source: Input) -> None:
        self.composed, self.source = composed, source


class _Unread(Reader):
    """Stands for the values of any input of a kind."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype, self.layout = shape, dtype, AXES

    def read(self, *arguments: object, **options: object) -> NoReturn:
        raise _NeedsValues


def _kind_of(source: Input) -> Hashable | None:
    """Gives all that an input's header says but its height and width, or None if that cannot be compared."""
    metadata = source.metadata
    kind = source.format, source[2:], source.values.shape[:Y], source.values.dtype
    try:
        hash(kind)
    except TypeError:
        return None
    # The text tells 1 from 1.0 and True, in the fields that may have any of them.
    return *kind, repr((metadata.nodata, metadata.attributes, metadata.geo))


def _has_nan(values: Reader) -> bool:
    return any(np.isnan(piece).any() for _, piece in scanned(values))


@contextlib.contextmanager
def _raising_if_same(error: UsageError) -> Iterator[None]:
    """Lets a usage error through only if it has the same message as `error`, and drops any other."""
    try:
        yield
    except UsageError as again:
        if str(again) == str(error):
            raise


class Preparer:
    """Prepares any number of a job's inputs, from any number of threads."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._operands, self._operand_files = Operands(job.read), job.operand_files
        # Other tools call a filter's window its size.
        flags = (step.stage.size_flag for step in job.steps)
        self._size_advice = next((f", and for the filter's own size give {flag}" for flag in flags if flag), "")
        # A job keeps its own graphs, since they hold its operands' files open.
        self._graphs, self._kinds = AnySize(), AnySize()
        self._findings: dict[Hashable, Finding] = {}

    def composed_for(
        self,
        source: Input,
        frames: int,
        values: Range | None = None,
        packing: Packing | None = None,
        srgb: bool = False,
    ) -> Composed:
        """Composes the job's graph for this many `frames` of an input, or reuses one that was composed for its like.

        `values` is the input's range, if known. The result is packed as `packing` says, and with `srgb` converted to
        sRGB. It raises `_NeedsFinding` if a stage waits for a finding that `source` lacks.
        """
        job, reading = self.job, Reading.of(source, with_grid=bool(self._operand_files))
        splits = job.write.split and not job.write.streamed
        wanted = Wanted(job.out_dtype, room_for_numbers(job.write, source), packing, job.drops_alpha, splits)
        wanted, dtype = wanted._replace(srgb=srgb), source.values.dtype
        _, results, channels, *size = source.values.shape

        def at_size(height: int, width: int) -> Composed:
            node = build.source(Shape(frames, results, channels, height, width), dtype, values=values)
            return compose(job.steps, node, self._operands, reading, wanted)

        composed = self._graphs.result((frames, results, channels, dtype, reading, wanted, values), size, at_size)
        if composed.asker:
            raise _NeedsFinding(composed, source)
        return composed

    def with_findings(self, item: Item, source: Input, start: Start | None) -> tuple[Input, tuple[Prepared, ...]]:
        """Computes the findings that stages wait for. Gives the input with them, and the graphs that ran for them."""
        source, earlier = source._replace(values=source.values.counted()), list[Prepared]()
        # A batch prepares its first input several times before it runs it.
        key = None if item.later or not os.path.isfile(item.path) else (item.path, os.stat(item.path).st_mtime_ns)
        while True:
            try:
                self.composed_for(source, source.values.shape.frames)
                return source, tuple(earlier)
            except _NeedsFinding as waiting:
                composed = waiting.composed
            assert composed.table is not None
            earlier.append(prepared := Prepared(item, source, composed, _no_files(composed)))
            if not (finding := self._findings.get((key, len(earlier)))):
                finding = computed_finding(
                    composed.table, main_graph(prepared), source.values, start and start(prepared)
                )
            if key and not start:
                self._findings[key, len(earlier)] = finding
            source = source._replace(findings=(*source.findings, finding))

    @contextlib.contextmanager
    def prepared(
        self, item: Item, timings: Timings | None = None, start: Start | None = None, findings: tuple[Finding, ...] = ()
    ) -> Iterator[Prepared]:
        """Opens an input and prepares it. `start` gives the executor for any finding beyond the known `findings`."""
        timings = timings or Timings()
        with item.named_in_errors(), contextlib.ExitStack() as stack:
            with timings.timed("read"):
                try:
                    source = stack.enter_context(item.opened(self.job.read))
                except NotRaw as error:
                    raise UsageError(f"{error}{self._size_advice}") from None
            try:
                prepared = self._opened(item, source, stack, timings)
            except _NeedsFinding as waiting:
                source, earlier = self.with_findings(item, waiting.source._replace(findings=findings), start)
                prepared = self._opened(item, source, stack, timings)._replace(earlier=earlier)
            if self.job.idle_options is not None:
                notes.keep_ignored(self.job.idle_options)
            yield prepared

    def _opened(self, item: Item, source: Input, stack: contextlib.ExitStack, timings: Timings) -> Prepared:
        """Prepares an open input in the first way that suits it."""
        may_keep_pace = source.values.arriving and not (item.is_collected or names_frames(self.job.write.template))
        if not (prepared := self._keeping_pace(item, source) if may_keep_pace else None):
            with timings.timed("read"):
                source = source._replace(values=source.values.counted())
        prepared = prepared or self._keeping_palette(item, source, stack) or self._like_its_kind(item, source)
        return prepared or self._counted(item, source)

    def _like_its_kind(self, item: Item, source: Input) -> Prepared | None:
        """Prepares a batch's input as others of its kind were, unless that takes more than its header and its name."""
        write, shape = self.job.write, source.values.shape
        if not (self.job.settings and write.template) or names_frames(write.template):
            return None
        if item.later or source.mask or source.values.arriving or self.job.gives_only_a_table:
            return None

        def at_size(height: int, width: int) -> tuple[Composed, Destination, list[notes.Note]] | None:
            unread = source._replace(values=_Unread(shape._replace(height=height, width=width), source.values.dtype))
            with contextlib.suppress(_NeedsValues), notes.gathered() as found:
                model = self._counted(item, unread)
                return model.composed, model.destination, found
            return None

        if not (kind := _kind_of(source)):
            return None
        if not (known := self._kinds.result((kind, kind_of_name(write, item)), shape[Y:], at_size)):
            return None
        composed, destination, found = known
        notes.repeat(found)
        return Prepared(item, source, composed, named_for(write, item, destination))

    def _keeping_palette(self, item: Item, source: Input, stack: contextlib.ExitStack) -> Prepared | None:
        """Prepares to move a palette's numbers rather than its colours, if the output then shows the same."""
        job = self.job
        if job.read.palette or job.out_dtype or not palettes.may_keep_palette(item, source, job.write):
            return None
        if not palettes.only_moves(colours := self.composed_for(source, source.shape.frames)):
            return None
        with contextlib.suppress(UsageError):
            with notes.gathered() as noted:
                opened = stack.enter_context(item.opened(job.read._replace(palette="index")))
                if not (numbers := palettes.with_blank_entry(opened._replace(findings=source.findings), colours)):
                    return None
                # Nobody has said that they are classes, so the output does not either.
                prepared = self._counted(item, numbers._replace(metadata=numbers.metadata._replace(has_classes=False)))
            if palettes.holds_palette(prepared.destination):
                notes.repeat(noted)
                return prepared
        return None

    def _keeping_pace(self, item: Item, source: Input) -> Prepared | None:
        """Prepares to write frames as they arrive, if they need not be counted first."""
        total = source.values.shape.frames
        compose_for = functools.partial(self.composed_for, source)
        try:
            with notes.gathered():
                far = compose_for(min(total, FAR_FRAMES))
                if far.table or not self._prepared(item, source, far, far.root.shape.frames).destination.format.endless:
                    return None
                is_one_for_one = takes_frames_as_they_come(graph_of(far, source))
                if not is_one_for_one and not slides(lambda frames: graph_of(compose_for(frames), source), total):
                    return None
        except UsageError as error:  # the count of frames may be all that is wrong
            with notes.gathered(), _raising_if_same(error):
                self._prepared(item, source, compose_for(1), frames=1)
            return None
        frames = total if total == limits.ENDLESS else compose_for(total).root.shape.frames
        prepared = self._prepared(item, source, far, frames)
        packed_for = functools.partial(
            compose_for, packing=prepared.destination.each.packing, srgb=prepared.destination.needs_srgb
        )
        return prepared._replace(compose_for=None if is_one_for_one else packed_for)

    def _counted(self, item: Item, source: Input) -> Prepared:
        """Prepares an input whose number of frames is known."""
        shape = source.values.shape
        composed = self.composed_for(source, shape.frames)
        if _SCANNED_SHARE * composed.root.shape.size >= shape.size and composed.has_wide_sums:
            composed = self.composed_for(source, shape.frames, known_range(source.values))
        if self._is_worth_a_look(source, composed) and not _has_nan(source.values):
            source = source._replace(metadata=source.metadata._replace(nodata=None))
            composed = self.composed_for(source, shape.frames)
        # Until all inputs of --collect are read, the first stands for each.
        inputs = len(item.paths) if item.is_collected else 1
        return self._prepared(
            item, source, composed._replace(axes=()) if inputs > 1 else composed, inputs * composed.root.shape.frames
        )

    def _is_worth_a_look(self, source: Input, composed: Composed) -> bool:
        """Tells whether to look for NaN first. Any FITS of floats may have some, and skipping them takes time."""
        is_filtered = not all(step.copies_bits for step in self.job.steps)
        reads_most = _SCANNED_SHARE * composed.root.shape.size >= source.values.shape.size // source.values.shape.frames
        return bool(source.metadata.fits) and source.values.dtype.kind == "f" and is_filtered and reads_most

    def _prepared(self, item: Item, source: Input, composed: Composed, frames: int) -> Prepared:
        """Chooses the destination for a result's `frames`, and fits the graph to it: packing, sRGB and marks."""
        job = self.job
        notes.repeat(composed.notes)
        if job.gives_only_a_table:
            destination = _no_files(composed)
        else:
            destination = choose_destination(job.write, item, self.as_result(source, composed), composed, frames)
        if job.read.layout is None and destination.pieces:
            showing.check_unnamed_axis(source, destination.format, destination.each)
        packing = destination.each.packing
        used = self._operands.used | ({"yuv", "range"} if packing and packing.format.is_yuv else set())
        formats.note_unused(job.read, source, used, self._size_advice)
        video.check_fields(source.packing, packing, composed)
        if job.read.yuv is None:
            video.note_matrix(source.packing, packing, composed.provenance)
        if packing or destination.needs_srgb:
            composed = self.composed_for(
                source, composed.source.shape.frames, composed.source.range, packing, destination.needs_srgb
            )
        if destination.pieces:
            composed, destination = marks.agreed(composed, destination, may_widen=job.out_dtype is None, source=source)
        return Prepared(item, source, composed, destination)

    def as_result(self, source: Input, composed: Composed) -> Input:
        """Gives the input with the metadata that the result starts from.

        That has the result's white, and the first marking of missing pixels: the input's, or else an operand's.
        """
        metadata = marker = source.metadata
        if composed.missing and metadata.nodata is None and not metadata.has_mask:
            marker = self._operands.marking(self._operand_files)
        last = composed.images[-1]
        if last.space != space_of(source):
            metadata = without_space(metadata)
        if last.input_spacing != composed.images[0].input_spacing:
            metadata = metadata.with_voxel(last.input_spacing)
        keeps_type = not isinstance(self.job.out_dtype, np.dtype) and str(composed.pixel_type) == str(last.pixel_type)
        maximum = last.maximum if keeps_type else None
        if metadata.coding.is_one_bit and isinstance(self.job.out_dtype, np.dtype):  # that type was asked for outright
            metadata = metadata._replace(coding=metadata.coding._replace(is_one_bit=False))
        return source._replace(
            metadata=metadata._replace(maximum=maximum, nodata=marker.nodata, has_mask=marker.has_mask)
        )
