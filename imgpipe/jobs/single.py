"""One input, from file to file."""

import contextlib
import functools
import os
import zlib
from collections.abc import Callable, Container, Iterator
from typing import TYPE_CHECKING, NamedTuple

from imgpipe import formats, limits, notes
from imgpipe.backends import KEPT_PLANS
from imgpipe.backends.choice import Workload
from imgpipe.errors import DataError, ImgpipeError, UsageError, describe, naming
from imgpipe.formats.base import STDIN, Input, ReadOptions, display_name
from imgpipe.graph import build
from imgpipe.graph.packing import Packing
from imgpipe.graph.types import FRAME, DType, PixelType, Range, Shape
from imgpipe.jobs.destination import Destination, WriteOptions, is_stream, plan_destination
from imgpipe.jobs.devices import Device
from imgpipe.jobs.listing import Item
from imgpipe.jobs.outputs import Outputs
from imgpipe.notes import Note
from imgpipe.pipeline.compose import Composed, Reading, compose
from imgpipe.pipeline.operands import Operands, known_range
from imgpipe.pipeline.steps import Step
from imgpipe.pipeline.unpacked import Unpacked
from imgpipe.storage.atomic import FileId, file_id
from imgpipe.storage.boxes import Reader, Writer
from imgpipe.streaming.constants import Constants
from imgpipe.streaming.frames import run_frames, takes_frames_as_they_come
from imgpipe.streaming.sliding import FAR_FRAMES, run_sliding, slides
from imgpipe.streaming.streamer import Graph, Streamer
from imgpipe.streaming.timings import Timings

if TYPE_CHECKING:
    from imgpipe.jobs.preview import Sheet

# A stream of frames is judged as if it ran for a few seconds.
_JUDGED_FRAMES = 250
# An input is read twice to spare 128-bit sums, unless the result is this much smaller.
_SCANNED_SHARE = 16
_LONGEST_STAMP = 1024


class Job(NamedTuple):
    steps: tuple[Step, ...]
    read: ReadOptions
    write: WriteOptions
    out_dtype: PixelType | None = None
    strict: bool = False
    lists: tuple[str, ...] = ()
    """The files that named its inputs and stages."""
    umask: int | None = None
    """The user's, where the job runs in another's process."""
    doubtful: frozenset[str] = frozenset()
    """Real paths of files that may be inputs, or outputs of a run that was stopped."""
    started_ns: int | None = None
    """Files that changed later may come from an earlier try at the same input."""

    @property
    def files(self) -> list[str]:
        return [*self.lists, *(path for step in self.steps for path in step.files)]


class Plan(NamedTuple):
    item: Item
    source: Input
    composed: Composed
    destination: Destination
    compose_for: Callable[[int], Composed] | None = None
    """For frames that are still arriving and do not give one result each: the graph for so many."""


class Outcome(NamedTuple):
    """What became of one input. `status` is the exit status that it alone would give."""

    item: Item
    status: int = 0
    error: str = ""
    notes: tuple[Note, ...] = ()
    outputs: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()
    shape: Shape = Shape()
    dtype: DType | None = None
    type_name: str = ""
    packing: str = ""
    format: str = ""
    device: str = ""
    stamp: str = ""
    seconds: tuple[tuple[str, float], ...] = ()


def stamp(*paths: str) -> str:
    """Changes whenever a file, or one that is read with it, does."""
    found = (os.stat(each) for path in paths for each in formats.files_read(path) if os.path.exists(each))
    text = " ".join(f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}" for status in found)
    return text if len(text) < _LONGEST_STAMP else f"{len(text)} {zlib.crc32(text.encode())}"


def workload_of(plan: Plan) -> Workload:
    composed = plan.composed
    codecs = (plan.source.format, composed.source), (plan.destination.format, composed.root)
    work = Workload.of(composed.root)._replace(
        codec_seconds=sum(format.codec_seconds * node.shape.size for format, node in codecs),
        gpu_codec_seconds=sum(format.gpu_codec_seconds * node.shape.size for format, node in codecs),
    )
    is_endless = plan.source.values.shape.frames == limits.ENDLESS
    return work.scaled(_JUDGED_FRAMES / composed.source.shape.frames) if is_endless else work


def ids_read(paths: list[str]) -> set[FileId]:
    found = (file_id(0 if each == STDIN else each) for path in paths for each in formats.files_read(path))
    return {each for each in found if each}


def _graph(composed: Composed) -> Graph:
    return Graph(composed.root, composed.source, composed.operands)


@contextlib.contextmanager
def _raising_if_same(error: UsageError) -> Iterator[None]:
    try:
        yield
    except UsageError as again:
        if str(again) == str(error):
            raise


class Runner:
    """Runs a job on any number of inputs, from any number of threads. No output may replace a `protected` file."""

    def __init__(self, job: Job, protected: Container[FileId] = ()) -> None:
        self.job = job
        self._protected, self._own = protected, ids_read(job.files)
        self._operands = Operands(job.read)
        self._constants = Constants()
        self._composed = functools.lru_cache(maxsize=KEPT_PLANS)(self._compose)

    def _compose(
        self, shape: Shape, dtype: DType, reading: Reading, values: Range | None, packing: Packing | None
    ) -> Composed:
        source, job = build.source(shape, dtype, values=values), self.job
        return compose(job.steps, source, self._operands, reading, out_dtype=job.out_dtype, out_packing=packing)

    def _composed_for(
        self, source: Input, frames: int, values: Range | None = None, packing: Packing | None = None
    ) -> Composed:
        shape = source.values.shape.resized(FRAME, frames)
        return self._composed(shape, source.values.dtype, Reading.of(source), values, packing)

    @contextlib.contextmanager
    def planned(self, item: Item, timings: Timings | None = None) -> Iterator[Plan]:
        timings = timings or Timings()
        with naming(display_name(item.path)), contextlib.ExitStack() as stack:
            with timings.phase("read"):
                source = stack.enter_context(item.opened(self.job.read))
            if not (plan := self._keeping_pace(item, source) if source.values.arriving else None):
                with timings.phase("read"):
                    source = source._replace(values=source.values.counted())
            yield plan or self._counted(item, source)

    def _keeping_pace(self, item: Item, source: Input) -> Plan | None:
        """A plan that writes frames as they arrive, if they need not be counted first."""
        total = source.values.shape.frames
        compose_for = functools.partial(self._composed_for, source)
        try:
            with notes.gathered():
                far = compose_for(min(total, FAR_FRAMES))
                if not self._plan(item, source, far, far.root.shape.frames).destination.format.endless:
                    return None
                is_one_for_one = takes_frames_as_they_come(_graph(far))
                if not is_one_for_one and not slides(lambda frames: _graph(compose_for(frames)), total):
                    return None
        except UsageError as error:  # the count of frames may be all that is wrong
            with notes.gathered(), _raising_if_same(error):
                self._plan(item, source, compose_for(1), 1)
            return None
        frames = total if total == limits.ENDLESS else compose_for(total).root.shape.frames
        plan = self._plan(item, source, far, frames)
        packed_for = functools.partial(compose_for, packing=plan.destination.each.packing)
        return plan._replace(compose_for=None if is_one_for_one else packed_for)

    def _counted(self, item: Item, source: Input) -> Plan:
        shape = source.values.shape
        composed = self._composed_for(source, shape.frames)
        if _SCANNED_SHARE * composed.root.shape.size >= shape.size and composed.has_wide_sums:
            composed = self._composed_for(source, shape.frames, known_range(source.values))
        return self._plan(item, source, composed, composed.root.shape.frames)

    def _plan(self, item: Item, source: Input, composed: Composed, frames: int) -> Plan:
        notes.repeat(composed.notes)
        shape, result = composed.shape.resized(FRAME, frames), composed.images[-1]
        maximum = result.maximum if self.job.out_dtype is None else None
        metadata = source.metadata.moved(result.placement, result.frame_axes)._replace(
            maximum=maximum, nodata=composed.nodata
        )
        described = source._replace(metadata=metadata)
        destination = plan_destination(self.job.write, item, described, shape, composed.pixel_type, composed.has_alpha)
        packing = destination.each.packing
        formats.note_unused(
            self.job.read, source, self._operands.used | ({"yuv"} if packing and packing.format.is_yuv else set())
        )
        if packing:
            composed = self._composed_for(source, composed.source.shape.frames, composed.source.range, packing)
        return Plan(item, source, composed, destination)

    def _stream(
        self, plan: Plan, streamer: Streamer, writer: Writer, see_first: Callable[[Reader], None] | None
    ) -> int:
        """Gives the number of frames written."""

        def graph(composed: Composed) -> Graph:
            return self._constants.settled(_graph(composed), streamer)

        if (compose_for := plan.compose_for) is None:
            return run_frames(streamer, graph(plan.composed), plan.source.values, writer, see_first)
        return run_sliding(streamer, lambda frames: graph(compose_for(frames)), plan.source.values, writer, see_first)

    def _previewing(self, plan: Plan, sheet: "Sheet", streamer: Streamer) -> Callable[[Reader], None]:
        def see_first(values: Reader) -> None:
            sheet.see_input(Unpacked(values, plan.source.packing) if plan.source.packing else values)
            if plan.destination.each.packing:  # what is written is no picture
                plain = self._composed_for(plan.source, values.shape.frames)
                sheet.see_result(streamer, plain.root, {**plain.operands, plain.source: values})

        return see_first

    def run(
        self, item: Item, device_for: Callable[[Plan], Device], threads: int, preview: str | None = None
    ) -> Outcome:
        """Reports a failure in the outcome, except that of a closed stdout."""
        timings = Timings()
        try:
            before = stamp(*item.paths) if STDIN not in item.paths else ""
            with notes.gathered(strict=self.job.strict) as found, self.planned(item, timings) as plan:
                outcome = self._write(plan, device_for, threads, timings, preview)
        except BrokenPipeError:
            raise
        except Exception as error:
            message = describe(error)
            named = isinstance(error, ImgpipeError) or item.path in message
            return Outcome(
                item, getattr(error, "status", 1), message if named else f"{display_name(item.path)}: {message}"
            )
        return outcome._replace(notes=tuple(found), stamp=before, seconds=timings.seconds())

    def check(self, plan: Plan, preview: str | None) -> tuple[list[str], list[str], list[str]]:
        """The files to be written, those among them to be replaced, and those that may only be confirmed."""
        job, destination, paths = self.job, plan.destination, plan.destination.paths
        if not job.write.streamed:
            paths += [other for path in paths for other in destination.format.companions(path, job.write.encode)]
        if preview and os.path.realpath(preview) in map(os.path.realpath, paths):
            raise UsageError(f"--preview {preview} is also an output; choose another name")
        replaced, kept, inputs = [], [], ids_read(plan.item.paths)
        for path in [*paths, preview] if preview else paths:
            if (found := file_id(path)) is None or is_stream(path):
                continue
            if path != preview and os.path.realpath(path) in job.doubtful:
                kept.append(path)
            elif found in self._own or found in self._protected or found in inputs:
                raise DataError(
                    f"the output {path} is also an input, which is never overwritten; choose another -o or --name"
                )
            elif os.path.isdir(path) and not destination.format.is_folder:
                raise DataError(f"the output {path} is a folder; move it, or choose another -o or --name")
            elif not job.write.no_clobber:
                if path in destination.paths:
                    destination.format.check_replacing(path, destination.each.metadata.member)
                replaced.append(path)
            elif job.started_ns is not None and os.stat(path).st_ctime_ns >= job.started_ns:
                kept.append(path)
            else:
                raise DataError(f"{path} exists and --no-clobber is set; remove it, or choose another -o or --name")
        return paths, replaced, kept

    def _write(
        self, plan: Plan, device_for: Callable[[Plan], Device], threads: int, timings: Timings, preview: str | None
    ) -> Outcome:
        composed, destination, values = plan.composed, plan.destination, plan.source.values
        paths, replaced, kept = self.check(plan, preview)
        with timings.phase("start device"):
            device = device_for(plan)
        decoder, encoder = device.codecs_for(plan.source.format, destination.format, previews=bool(preview))
        notes.enforce()
        if decoder:
            with timings.phase("read"):
                plan = plan._replace(source=plan.source._replace(values=decoder.decoded(values)))
        with Outputs(self.job.umask) as outputs:
            with timings.phase("write"):
                outputs.open(destination, self.job.write, threads, encoder)
            sheet = None
            if preview:
                from imgpipe.jobs.preview import Sheet

                sheet = Sheet(outputs, composed.shape, plan.source.type, composed.pixel_type)
            streamer = Streamer(device.backend, threads, timings)
            frames = self._stream(
                plan, streamer, sheet or outputs, self._previewing(plan, sheet, streamer) if sheet else None
            )
            with timings.phase("write"):
                outputs.finish(frames)
                if sheet and preview:
                    outputs.add_picture(preview, sheet.drawn(display_name(plan.item.path), destination.pieces))
                notes.enforce()
                outputs.publish(replace=not self.job.write.no_clobber, kept=kept)
                outputs.close()  # removing what they replaced takes time too
        if values.trouble:
            raise values.trouble
        return Outcome(
            plan.item,
            outputs=tuple(paths),
            replaced=tuple(replaced),
            shape=composed.shape.resized(FRAME, frames),
            dtype=destination.format.stored_type(destination.each),
            type_name=composed.pixel_type.name,
            packing=destination.each.packing.name if destination.each.packing else "",
            format=destination.format.name,
            device=device.backend.name,
        )
