"""Runs one input, from file to file."""

import contextlib
import os
import zlib
from collections.abc import Callable, Container, Mapping
from typing import TYPE_CHECKING, NamedTuple

from imgpipe import formats, notes, plans
from imgpipe.backends.choice import Workload
from imgpipe.backends.cpu import seconds_on_one_core
from imgpipe.errors import DataError, ImgpipeError, describe, with_advice
from imgpipe.formats.base import STDIN, GpuCodec, display_name, split_member
from imgpipe.graph import phases
from imgpipe.graph.nodes import Node
from imgpipe.graph.tables import Held
from imgpipe.graph.types import FRAME, Array, DType, PixelType, Shape
from imgpipe.jobs import marks
from imgpipe.jobs.destination import Destination, is_stream
from imgpipe.jobs.devices import Device
from imgpipe.jobs.frame_files import FrameFiles
from imgpipe.jobs.listing import Item
from imgpipe.jobs.outputs import Outputs
from imgpipe.jobs.planning import Job, Planner, Prepared, graph_of
from imgpipe.jobs.tables import Summarised
from imgpipe.notes import Note
from imgpipe.pipeline.compose import Composed
from imgpipe.pipeline.unpacked import Unpacked
from imgpipe.storage.atomic import FileId, file_id, parts_folder
from imgpipe.storage.boxes import Discarded, InMemory, Reader, Writer
from imgpipe.streaming import division
from imgpipe.streaming.constants import Constants
from imgpipe.streaming.frames import run_frames
from imgpipe.streaming.sliding import run_sliding
from imgpipe.streaming.streamer import Graph, Streamer
from imgpipe.streaming.strips import touched_bytes
from imgpipe.streaming.timings import Timings

if TYPE_CHECKING:
    from imgpipe.jobs.preview import Sheet

_LONGEST_STAMP = 1024
# A job is written in parts if it should take so long. With --resume, it is enough that it is worth so many.
_LONG_SECONDS, _FEWEST_PARTS = 15, 8

_kept_workload = plans.kept(Workload.of)


class Outcome(NamedTuple):
    """What became of one input. `status` is the exit status that it alone would give."""

    item: Item
    status: int = 0
    error: str = ""
    notes: tuple[Note, ...] = ()
    outputs: tuple[str, ...] = ()
    output_stamps: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()
    shape: Shape = Shape()
    dtype: DType | None = None
    type_name: str = ""
    packing: str = ""
    format: str = ""
    device: str = ""
    stamp: str = ""
    seconds: tuple[tuple[str, float], ...] = ()
    table: Array | None = None
    """A record array."""


def stamp(*paths: str) -> str:
    """Changes whenever a file, or one that is read with it, does."""
    found = (os.stat(each) for path in paths for each in formats.files_read(path) if os.path.exists(each))
    text = " ".join(f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}" for status in found)
    return text if len(text) < _LONGEST_STAMP else f"{len(text)} {zlib.crc32(text.encode())}"


def ids_read(paths: list[str]) -> set[FileId]:
    found = (file_id(0 if each == STDIN else each) for path in paths for each in formats.files_read(path))
    return {each for each in found if each}


class Files(NamedTuple):
    """The files to be written, those among them to be replaced, and those that may only be confirmed."""

    written: list[str]
    replaced: list[str]
    kept: list[str]


def _pixel_type(plan: Prepared) -> PixelType:
    stored, own = plan.destination.each.dtype, plan.composed.pixel_type
    return stored if stored.itemsize > own.itemsize else own


def _is_slight(root: Node) -> bool:
    """Says whether a graph is too little work for two parts, in less time than a full estimate takes."""
    return seconds_on_one_core(root) < division.PART_SECONDS and touched_bytes(root) < division.PART_BYTES


def _discard_old_parts(outputs: list[str]) -> None:
    """Removes what interrupted runs left of outputs that have now been written."""
    for path in outputs:
        if os.path.isdir(parts_folder(path)):
            from imgpipe.jobs import staging

            staging.discard(path)


def outcome_of(plan: Prepared, files: Files, stamps: Mapping[str, str | None], frames: int, device: str) -> Outcome:
    """That of an input whose files have been published."""
    destination = plan.destination
    return Outcome(
        plan.item,
        outputs=tuple(files.written),
        output_stamps=tuple(stamps.get(path) or "missing" for path in files.written),
        replaced=tuple(files.replaced),
        shape=plan.composed.shape.resized(FRAME, frames),
        dtype=destination.format.stored_type(destination.each),
        type_name=_pixel_type(plan).name,
        packing=destination.each.packing.name if destination.each.packing else "",
        format=destination.format.name,
        device=device,
    )


class Runner(Planner):
    """Runs a job on any number of inputs, from any number of threads. No output may replace a `protected` file."""

    def __init__(self, job: Job, protected: Container[FileId] = ()) -> None:
        super().__init__(job)
        self._protected, self._own = protected, ids_read(job.files)
        self._constants = Constants()

    def stream(
        self, plan: Prepared, streamer: Streamer, writer: Writer, see_first: Callable[[Reader], None] | None = None
    ) -> int:
        """Gives the number of frames written."""

        def graph(composed: Composed) -> Graph:
            return self._constants.settled(graph_of(composed, plan.source), streamer)

        if (compose_for := plan.compose_for) is None:
            return run_frames(streamer, graph(plan.composed), plan.source.values, writer, see_first)
        return run_sliding(streamer, lambda frames: graph(compose_for(frames)), plan.source.values, writer, see_first)

    def _previewing(self, plan: Prepared, sheet: "Sheet", streamer: Streamer) -> Callable[[Reader], None]:
        def see_first(values: Reader) -> None:
            sheet.see_input(Unpacked(values, plan.source.packing) if plan.source.packing else values)
            if plan.destination.each.packing:  # what is written is no picture
                plain = self.composed_for(plan.source, values.shape.frames)
                sheet.see_result(streamer, plain, {**graph_of(plain, plan.source).operands, plain.source: values})

        return see_first

    def run(
        self, item: Item, device_for: Callable[[Prepared], Device], threads: int, preview: str | None = None
    ) -> Outcome:
        return self.attempt(item, lambda plan, timings: self._write(plan, device_for, threads, timings, preview))

    def attempt(self, item: Item, write: Callable[[Prepared, Timings], Outcome]) -> Outcome:
        """Plans an input, and has it written. Reports a failure in the outcome, except that of a closed stdout."""
        timings = Timings()
        try:
            before = stamp(*item.paths) if STDIN not in item.paths else ""
            with notes.gathered(strict=self.job.strict) as found, self.planned(item, timings) as plan:
                outcome = write(plan, timings)
                if outcome.outputs and plan.destination.format.takes_parts and not self.job.write.streamed:
                    _discard_old_parts(plan.destination.paths)
        except BrokenPipeError:
            raise
        except Exception as error:
            message = with_advice(describe(error), error)
            named = isinstance(error, ImgpipeError) or any(path in message for path in item.paths)
            return Outcome(
                item, getattr(error, "status", 1), message if named else f"{display_name(item.path)}: {message}"
            )
        return outcome._replace(notes=tuple(found), stamp=before, seconds=timings.seconds())

    def paths_written(self, plan: Prepared) -> list[str]:
        """Lists the files of an input's result, and then their sidecars."""
        write, destination, paths = self.job.write, plan.destination, plan.destination.paths
        if write.streamed:
            return paths
        return paths + [other for path in paths for other in destination.format.companions(path, write.encode)]

    def check(self, plan: Prepared, preview: str | None) -> Files:
        """Refuses outputs that would harm an input, or another file."""
        job, destination, paths = self.job, plan.destination, self.paths_written(plan)
        self._refuse_clashes(paths, preview)
        files = Files(paths, [], [])
        existing = [path for path in ([*paths, preview] if preview else paths) if file_id(path) and not is_stream(path)]
        inputs = ids_read(plan.item.paths) if existing else set()
        for path in existing:
            if path != preview and os.path.realpath(path) in job.doubtful:
                files.kept.append(path)
                continue
            self._refuse_harm(path, plan, inputs)
            (files.replaced if self._may_replace(path, destination) else files.kept).append(path)
        return files

    def _refuse_clashes(self, paths: list[str], preview: str | None) -> None:
        """Refuses a job of which two outputs share a name, be they images, sidecars, its preview or its table."""
        others = self.job.side_outputs(preview)
        if not others and len(paths) <= 1:
            return
        from imgpipe.jobs.clashes import STDOUT, refuse_clashes

        if self.job.write.streamed and not self.job.gives_only_a_table:  # one stream takes all results
            paths = [self.job.write.target or STDOUT]
        refuse_clashes(
            [*zip(paths, paths, strict=True), *((title, STDOUT if path == STDIN else path) for title, path in others)]
        )

    def _refuse_harm(self, path: str, plan: Prepared, inputs: set[FileId]) -> None:
        found = file_id(path)
        if any(found in ids for ids in (self._own, self._protected, inputs)) or self._holds_input(path, plan):
            raise DataError(
                f"the output {path} is also an input, which is never overwritten; choose another -o or --name"
            )
        if os.path.isdir(path) and not plan.destination.format.is_folder:
            raise DataError(f"the output {path} is a folder; move it, or choose another -o or --name")

    def _may_replace(self, path: str, destination: Destination) -> bool:
        """False for a file that an earlier try at this input may have written. Any other that must stay is an error."""
        if not self.job.write.no_clobber:
            if path in destination.paths:
                destination.format.check_replacing(path, destination.each.metadata.member)
            return True
        if self.job.started_ns is not None and os.stat(path).st_ctime_ns >= self.job.started_ns:
            return False
        raise DataError(f"{path} exists and --no-clobber is set; remove it, or choose another -o or --name")

    def _holds_input(self, path: str, plan: Prepared) -> bool:
        """An output that is a folder is replaced with all that is in it."""
        if not plan.destination.format.is_folder:
            return False
        inputs = (os.path.realpath(split_member(each)[0]) for each in (*plan.item.paths, *self.job.files))
        return any(each.startswith(os.path.join(os.path.realpath(path), "")) for each in inputs)

    def _write(
        self,
        plan: Prepared,
        device_for: Callable[[Prepared], Device],
        threads: int,
        timings: Timings,
        preview: str | None,
    ) -> Outcome:
        files = self.check(plan, preview)
        with timings.phase("start device"):
            device = device_for(plan)
        decoder, encoder = device.codecs_for(plan.source.format, plan.destination.format, previews=bool(preview))
        notes.enforce()
        if plan.item.is_collected:
            from imgpipe.jobs.collecting import collected

            plan = collected(self, plan, Streamer(device.backend, threads, timings))
            files = self.check(plan, preview)  # only now is it known how many frames there are
        elif decoder:
            with timings.phase("read"):
                plan = plan._replace(source=plan.source._replace(values=decoder.decoded(plan.source.values)))
        streamer = Streamer(device.backend, threads, timings)
        if not preview and self._is_worth_parts(plan, streamer):
            from imgpipe.jobs import parts

            with contextlib.suppress(parts.NotShared):
                return parts.written_here(self.job, plan, files, streamer)
        plan, table = self._tabulated(plan, streamer)
        if self.job.gives_only_a_table:
            notes.enforce()
            return Outcome(plan.item, device=streamer.backend.name, table=table)
        if self.job.strict and plan.composed.missing and not plan.destination.format.has_nodata:
            self.stream(plan, streamer, Discarded())  # only the values show whether marks are lost
            notes.enforce()
        outcome = self._write_files(plan, files, streamer, encoder, preview)
        if plan.source.values.trouble:
            raise plan.source.values.trouble
        return outcome._replace(table=table)

    def _is_worth_parts(self, plan: Prepared, streamer: Streamer) -> bool:
        """Whether enough could be lost to an interruption. Unless --resume asks for parts, that has to be much."""
        if not (plan.destination.pieces and plan.destination.format.takes_parts) or self.job.write.target is None:
            return False
        if _is_slight(plan.composed.root):
            return False
        work = _kept_workload(plan.composed.root)
        if self.job.resumes:
            return division.parts_wanted(work.filter_seconds, work.moved_bytes) >= _FEWEST_PARTS
        return work.seconds_on(streamer.backend.name, streamer.threads) > _LONG_SECONDS

    def _tabulated(self, plan: Prepared, streamer: Streamer) -> tuple[Prepared, Array | None]:
        """Also gives a plan for the image that takes the table's values as they are, rather than compute them again."""
        composed, table = plan.composed, plan.composed.table
        if table is None:
            return plan, None
        summary = table.summary()
        self.stream(plan._replace(composed=composed._replace(root=table.values)), streamer, Summarised(summary))
        if plan.source.values.trouble and self.job.gives_only_a_table:
            raise plan.source.values.trouble
        earlier, rest = phases.split(composed.root, lambda node: node is table.values)
        if len(earlier) == 1 and isinstance(summary, Held):
            known = {earlier[0].result: InMemory(summary.values)}
            composed = composed._replace(root=rest, operands=composed.operands | known)
        return plan._replace(composed=composed), table.records(summary)

    def _write_files(
        self, plan: Prepared, files: Files, streamer: Streamer, encoder: GpuCodec | None, preview: str | None
    ) -> Outcome:
        composed, destination, timings = plan.composed, plan.destination, streamer.timings
        umask = self.job.umask
        with FrameFiles(umask, composed.root.shape) if destination.of_frames else Outputs(umask) as outputs:
            with timings.phase("write"):
                outputs.open(destination, self.job.write, streamer.threads, encoder)
            sheet = None
            if preview:
                from imgpipe.jobs.preview import Sheet

                has_labels = composed.images[-1].objects_span is not None
                sheet = Sheet(outputs, composed.shape, plan.source.type, _pixel_type(plan), has_labels=has_labels)
            writer = sheet or outputs
            frames = self.stream(plan, streamer, writer, self._previewing(plan, sheet, streamer) if sheet else None)
            if destination.each.metadata.has_mask and composed.missing:
                masking = plan._replace(composed=composed._replace(root=marks.mask_of(composed.missing)))
                self.stream(masking, streamer, marks.MaskWriter(outputs))
            with timings.phase("write"):
                outputs.finish(frames)
                if sheet and preview:
                    outputs.add_picture(preview, sheet.drawn(display_name(plan.item.path), destination.pieces))
                notes.enforce()
                outputs.publish(replace=not self.job.write.no_clobber, kept=files.kept)
                stamps = outputs.stamps(files.kept)
                outputs.close()  # removing what they replaced takes time too
        return outcome_of(plan, files, stamps, frames, streamer.backend.name)
