"""Runs inputs from file to file, in this process."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from imgpipe.backends.choice import Workload
from imgpipe.backends.cpu import seconds_on_one_core
from imgpipe.formats.shared.base import STDIN, GpuCodec, display_name
from imgpipe.graph import phases
from imgpipe.graph.nodes import Node
from imgpipe.graph.tables import Held
from imgpipe.graph.types import Array
from imgpipe.jobs import marks
from imgpipe.jobs.counting import counting
from imgpipe.jobs.devices import Device
from imgpipe.jobs.digests import stamp
from imgpipe.jobs.frame_files import FrameFiles
from imgpipe.jobs.in_step import PAUSE, Pause, Turns, in_step
from imgpipe.jobs.listing import Item, weight
from imgpipe.jobs.outcome import Member, Outcome, outcome_of, written_type
from imgpipe.jobs.outputs import Outputs
from imgpipe.jobs.preparing import Job, Prepared, Preparer, Start, graph_of, is_read_smaller
from imgpipe.jobs.publishing import Publication
from imgpipe.jobs.safety import Files, Guard
from imgpipe.machine import cache, memory
from imgpipe.messages import notes, progress
from imgpipe.messages.errors import DeviceError, ImgpipeError, describe, with_advice
from imgpipe.pipeline.compose import Composed
from imgpipe.pipeline.unpacked import Unpacked
from imgpipe.plan.cutting import touched_bytes
from imgpipe.run.constants import Constants
from imgpipe.run.executor import Executor
from imgpipe.run.graphs import Graph
from imgpipe.run.streams import run_stream
from imgpipe.run.tables import Summarised
from imgpipe.run.timings import Timings
from imgpipe.storage.boxes import Discarded, InMemory, Reader, Writer

if TYPE_CHECKING:
    from imgpipe.jobs.preview import Sheet

# An input is written in parts if it should take this many seconds, or with --resume, if it is worth this many parts.
_LONG_SECONDS, _FEWEST_PARTS = 15, 8
_SLOW_BYTES_A_SECOND = 1e8
# Inputs go in step until they have this many outputs, bytes, or seconds of work.
_FILES_IN_STEP, _BYTES_IN_STEP, _SECONDS_IN_STEP = 32, 1 << 24, 0.25

_kept_workload = cache.kept(Workload.of)


@cache.kept
def _effort(root: Node) -> tuple[float, int]:
    """Gives a graph's seconds on one core and the bytes that it touches, in less time than a full estimate takes."""
    return seconds_on_one_core(root), touched_bytes(root)


def _failure(item: Item, error: Exception) -> Outcome:
    """Gives the outcome of an input that has failed, with a message that names the input."""
    message = with_advice(describe(error), error)
    named = isinstance(error, ImgpipeError) or any(path in message for path in item.paths)
    return Outcome(item, getattr(error, "status", 1), message if named else f"{display_name(item.path)}: {message}")


class Runner(Preparer):
    """Runs a job on any number of inputs, from any number of threads."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.guard = Guard(job)
        self._constants = Constants()

    def amend(self, job: Job) -> None:
        """Replaces the job by the same one with what its batch has found out."""
        self.job = self.guard.job = job

    def stream(
        self, prepared: Prepared, executor: Executor, writer: Writer, see_first: Callable[[Reader], None] | None = None
    ) -> int:
        """Computes a prepared input into a writer, and gives the number of frames written.

        `see_first` gets the input's values, or the first frames of a stream, before they are computed.
        """

        def graph(composed: Composed) -> Graph:
            return self._constants.settled(graph_of(composed, prepared.source), executor)

        values, compose_for = prepared.source.values, prepared.compose_for
        if values.arriving:
            graphs = graph(prepared.composed) if compose_for is None else lambda frames: graph(compose_for(frames))
            return run_stream(executor, graphs, values, writer, see_first)
        if see_first:
            see_first(values)
        root, data = graph(prepared.composed).bound(values)
        executor.run(root, data, writer)
        return root.shape.frames

    def _previewing(self, prepared: Prepared, sheet: "Sheet", executor: Executor) -> Callable[[Reader], None]:
        """Gives the `see_first` for `stream` that lets a preview's sheet take its samples."""

        def see_first(values: Reader) -> None:
            sheet.see_input(Unpacked(values, prepared.source.packing) if prepared.source.packing else values)
            if prepared.destination.each.packing:  # what is written is no picture
                plain = self.composed_for(prepared.source, values.shape.frames)
                sheet.see_result(executor, plain, {**graph_of(plain, prepared.source).operands, plain.source: values})

        return see_first

    def run(
        self, item: Item, device_for: Callable[[Prepared], Device], threads: int, preview: str | None = None
    ) -> Outcome:
        """Writes one input. A failure is reported in the outcome, except that of a closed stdout."""
        (outcome,) = self.run_each([item], device_for, threads, preview=preview)
        return outcome

    def run_each(
        self,
        items: Iterable[Item],
        device_for: Callable[[Prepared], Device],
        threads: int,
        around: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
        preview: str | None = None,
    ) -> Iterator[Outcome]:
        """Writes inputs in order, and small ones in step. `around` gives a context for those that are under way."""

        def write(prepared: Prepared, timings: Timings) -> Turns[Outcome]:
            try:
                return (yield from self._write(prepared, timings, device_for, threads, preview))
            except (DeviceError, MemoryError) as error:
                device = device_for(prepared).without_codecs(error)
            return (yield from self._write(prepared, timings, lambda prepared: device, threads, preview))

        def start(prepared: Prepared) -> Executor:
            return Executor(device_for(prepared).engine, threads, Timings())

        return self._outcomes(items, write, start, around)

    def attempt(self, item: Item, write: Callable[[Prepared, Timings], Outcome]) -> Outcome:
        """Prepares an input, and has the caller write it. Failures are reported as by `run`."""

        def turns(prepared: Prepared, timings: Timings) -> Turns[Outcome]:
            yield PAUSE
            return write(prepared, timings)

        (outcome,) = self._outcomes([item], turns)
        return outcome

    def _outcomes(
        self,
        items: Iterable[Item],
        write: Callable[[Prepared, Timings], Turns[Outcome]],
        start: Start | None = None,
        around: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> Iterator[Outcome]:
        """Yields what becomes of each input. Of those that go in step, the last has the seconds of all."""
        left = collections.deque(items)

        def waiting(timings: Timings) -> Iterator[Turns[Outcome]]:
            while left:
                yield self._turns(left.popleft(), write, start, timings)
                if left and not weight(left[0]):  # it may be a pipe, for which no earlier input should wait
                    return

        while left:
            with around(), memory.limited(self.job.memory):
                *others, last = in_step(waiting(timings := Timings()), timings)
            yield from [*others, last._replace(seconds=timings.seconds())]

    def _turns(
        self, item: Item, write: Callable[[Prepared, Timings], Turns[Outcome]], start: Start | None, timings: Timings
    ) -> Turns[Outcome]:
        """Prepares and writes one input, in turns, and makes an outcome of any failure but a closed stdout."""
        try:
            before = stamp(*item.paths) if self.job.settings and STDIN not in item.paths else ""
            with notes.gathered(strict=self.job.strict) as found, self.prepared(item, timings, start) as prepared:
                yield Pause(load=self._load(prepared))
                outcome = yield from write(prepared._replace(stamp=before), timings)
                if self.job.saved_psf:
                    outcome = outcome._replace(used_psf=prepared.composed.used_psf)
        except BrokenPipeError:
            raise
        except Exception as error:
            return _failure(item, error)
        return outcome._replace(notes=tuple(found)) if found else outcome

    def _load(self, prepared: Prepared) -> float:
        """Gives an input's share of what may go in step. A stream takes one input at a time."""
        if self.job.write.streamed or prepared.destination.of_frames or prepared.source.values.arriving:
            return 1
        seconds, size = _effort(prepared.composed.root)
        files = len(prepared.destination.pieces)
        return max(files / _FILES_IN_STEP, size / memory.cache_bytes(_BYTES_IN_STEP), seconds / _SECONDS_IN_STEP)

    def _write(
        self,
        prepared: Prepared,
        timings: Timings,
        device_for: Callable[[Prepared], Device],
        threads: int,
        preview: str | None,
    ) -> Turns[Outcome]:
        """Checks what the outputs would replace, gets the device, and writes a prepared input: whole or in parts."""
        files = self.guard.check(prepared, preview)
        with timings.timed("start device"):
            device = device_for(prepared)
        decoder, encoder = device.codecs_for(
            prepared.source.format, prepared.destination.format, previews=bool(preview)
        )
        notes.enforce()
        members: list[Member] = []
        if prepared.item.is_collected:
            from imgpipe.jobs.collecting import collected

            prepared, members = collected(self, self.stream, prepared, Executor(device.engine, threads, timings))
            files = self.guard.check(prepared, preview)  # only now is it known how many frames there are
        elif decoder and (device.codecs_were_asked_for or not is_read_smaller(prepared)):
            with timings.timed("read"):
                prepared = prepared._replace(
                    source=prepared.source._replace(values=decoder.decoded(prepared.source.values))
                )
        executor = Executor(device.engine, threads, timings)
        if not preview and self._is_worth_parts(prepared, executor):
            from imgpipe.jobs import parts

            with contextlib.suppress(parts.NotShared):
                return parts.written_here(self.guard, prepared, files, executor)
        prepared, table = self._tabulated(prepared, executor)
        if self.job.gives_only_a_table:
            notes.enforce()
            return Outcome(prepared.item, device=executor.backend.name, table=table)
        if self.job.strict and prepared.composed.missing and not prepared.destination.format.has_nodata:
            self.stream(prepared, executor, Discarded())  # only the values show whether marks are lost
            notes.enforce()
        yield PAUSE
        outcome = yield from self._write_files(prepared, files, executor, encoder, preview)
        if prepared.source.values.trouble:
            raise prepared.source.values.trouble
        return outcome._replace(table=table, members=tuple(members)) if members or table is not None else outcome

    def _is_worth_parts(self, prepared: Prepared, executor: Executor) -> bool:
        """Tells whether an interruption could lose enough to write in parts. Without --resume, that has to be much."""
        destination, root = prepared.destination, prepared.composed.root
        if not (destination.format.takes_parts and destination.pieces) or self.job.write.target is None:
            return False
        if self.job.resumes:
            from imgpipe.plan.sharing import parts_wanted

            work = _kept_workload(root)
            return parts_wanted(work.filter_seconds, work.moved_bytes) >= _FEWEST_PARTS
        seconds, size = _effort(root)
        may_be_long = seconds + size / _SLOW_BYTES_A_SECOND > _LONG_SECONDS / 2
        return may_be_long and _kept_workload(root).seconds_on(executor.backend.name, executor.threads) > _LONG_SECONDS

    def _tabulated(self, prepared: Prepared, executor: Executor) -> tuple[Prepared, Array | None]:
        """Computes the chain's table, if it has one, and gives the input with the table's records.

        It also prepares the image to take the table's values as they are, rather than compute them again.
        """
        composed, table = prepared.composed, prepared.composed.table
        if table is None:
            return prepared, None
        summary = table.summary()
        writer = Summarised(summary, executor)
        self.stream(prepared._replace(composed=composed._replace(root=table.values)), executor, writer)
        if prepared.source.values.trouble and self.job.gives_only_a_table:
            raise prepared.source.values.trouble
        earlier, rest = phases.split(composed.root, lambda node: node is table.values)
        if len(earlier) == 1 and isinstance(summary, Held):
            known = {earlier[0].result: InMemory(summary.values)}
            composed = composed._replace(root=rest, operands=composed.operands | known)
        return prepared._replace(composed=composed), writer.records(table.names)

    def _write_files(
        self, prepared: Prepared, files: Files, executor: Executor, encoder: GpuCodec | None, preview: str | None
    ) -> Turns[Outcome]:
        """Opens the outputs, computes into them, finishes them and publishes them, each in a turn of its own."""
        composed, destination, timings = prepared.composed, prepared.destination, executor.timings
        umask = self.job.umask
        with FrameFiles(umask, composed.root.shape) if destination.of_frames else Outputs(umask) as outputs:
            with timings.timed("write"):
                outputs.open(destination, self.job.write, executor.threads, encoder)
            yield PAUSE
            sheet = None
            if preview:
                from imgpipe.jobs.preview import Sheet

                has_labels = composed.images[-1].has_classes or bool(destination.each.metadata.palette)
                sheet = Sheet(outputs, composed, prepared.source.type, written_type(prepared), has_labels=has_labels)
            writer = counting(sheet or outputs, prepared) if progress.is_shown() else sheet or outputs
            frames = self.stream(
                prepared, executor, writer, self._previewing(prepared, sheet, executor) if sheet else None
            )
            if destination.each.metadata.has_mask and composed.missing:
                masking = prepared._replace(composed=composed._replace(root=marks.mask_of(composed.missing)))
                self.stream(masking, executor, marks.MaskWriter(outputs))
            yield PAUSE
            with timings.timed("write"):
                outputs.finish(frames)
                if sheet and preview:
                    outputs.add_picture(preview, sheet.drawn(display_name(prepared.item.path), destination.pieces))
                notes.enforce()
                if prepared.source.values.trouble:  # what could be read is published, but not as finished work
                    prepared = prepared._replace(stamp="")
                publication = Publication(self.guard, prepared, files, outputs, preview)
            yield Pause(to_sync=publication.to_sync)
            with timings.timed("write"):
                changes = publication.publish()
        return outcome_of(prepared, files, frames, executor.backend.name, changes)
