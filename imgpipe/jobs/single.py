"""One input, from file to file."""

import contextlib
import functools
import os
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from imgpipe.backends import Backend
from imgpipe.errors import DataError, ImgpipeError, UsageError, describe, naming
from imgpipe.graph import build
from imgpipe.graph.types import FRAME, DType, Shape
from imgpipe.io import formats, raw
from imgpipe.io.destination import Destination, Item, WriteOptions, plan_destination
from imgpipe.io.inputs import STDIN, Input, ReadOptions, display_name, open_input, raw_input, values_in
from imgpipe.io.outputs import FileId, Writer, existing_outputs, file_id, sidecars
from imgpipe.io.pipes import Pipe
from imgpipe.io.stored import Values
from imgpipe.io.targets import Target
from imgpipe.jobs.strips import Streamer
from imgpipe.jobs.timings import Timings
from imgpipe.pipeline.compose import Composed, Operands, compose
from imgpipe.pipeline.steps import Step


class Job(NamedTuple):
    steps: tuple[Step, ...]
    read: ReadOptions
    write: WriteOptions
    out_dtype: DType | None = None

    @property
    def files(self) -> list[str]:
        return [path for step in self.steps for path in step.files]


class Plan(NamedTuple):
    item: Item
    source: Input
    composed: Composed
    destination: Destination
    trouble: DataError | None = None
    """To be reported once the whole frames are written."""


class Outcome(NamedTuple):
    """What became of one input. `status` is the exit status that it alone would give."""

    path: str
    status: int = 0
    error: str = ""
    outputs: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()
    shape: Shape = Shape()
    dtype: DType | None = None
    format: str = ""
    device: str = ""
    stamp: str = ""
    seconds: tuple[tuple[str, float], ...] = ()


def stamp(path: str) -> str:
    """Changes whenever the file, or its sidecar, does."""
    found = (os.stat(each) for each in (path, raw.sidecar_path(path)) if os.path.exists(each))
    return " ".join(f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}" for status in found)


class Runner:
    """Runs a job on any number of inputs, from any number of threads. No output may replace a `protected` file."""

    def __init__(self, job: Job, protected: Container[FileId] = ()) -> None:
        self.job = job
        self._protected = protected
        self._own = {file_id(path) for path in job.files}
        self._operands = Operands(job.read)
        self._composed = functools.lru_cache(maxsize=16)(self._compose)

    def _compose(self, shape: Shape, dtype: DType, has_alpha: bool) -> Composed:
        source = build.source(shape, dtype)
        return compose(self.job.steps, source, self._operands, has_alpha=has_alpha, out_dtype=self.job.out_dtype)

    @contextlib.contextmanager
    def planned(self, item: Item) -> Iterator[Plan]:
        with naming(display_name(item.path)), open_input(item.path, self.job.read, stream_frames=True) as source:
            plan = self._plan(item, source)
            yield self._plan_stream(plan, source.values) if isinstance(source.values, Pipe) else plan

    def _plan(self, item: Item, source: Input) -> Plan:
        composed = self._composed(source.shape, source.dtype, source.has_alpha)
        root = composed.root
        return Plan(
            item,
            source,
            composed,
            plan_destination(self.job.write, item, source, root.shape, root.dtype, composed.has_alpha),
        )

    def _plan_stream(self, one_frame: Plan, pipe: Pipe) -> Plan:
        """Only raw output can start before the frames are counted. For the rest, the pipe is read to its end."""
        from imgpipe.jobs.frames import ENDLESS, FrameReader

        options, source = self.job.read.raw, one_frame.source
        if one_frame.destination.format is formats.RAW and one_frame.composed.root.shape.frames == 1:
            return self._plan(
                one_frame.item, source._replace(shape=source.shape.resized(FRAME, options.frames or ENDLESS))
            )
        reader = FrameReader(pipe, options)
        options = options._replace(offset=0)
        data, length = pipe.hold(options.frame_bytes * (options.frames or ENDLESS))
        reader.frames, reader.stray_bytes = divmod(length, options.frame_bytes)
        reader.stray_bytes += len(pipe.read(1))
        if reader.trouble and (options.frames or not reader.frames):
            raise reader.trouble
        geometry = options.geometry(reader.frames)
        return self._plan(one_frame.item, raw_input(geometry, values_in(data, geometry)))._replace(
            trouble=reader.trouble
        )

    def run(
        self, item: Item, backend_for: Callable[[Plan], Backend], threads: int, preview: str | None = None
    ) -> Outcome:
        """Reports a failure in the outcome, except that of a closed stdout."""
        timings = Timings()
        try:
            before = stamp(item.path) if item.path != STDIN else ""
            with contextlib.ExitStack() as stack:
                with timings.phase("read"):
                    plan = stack.enter_context(self.planned(item))
                outcome = self._write(plan, backend_for, threads, timings, preview)
        except BrokenPipeError:
            raise
        except Exception as error:
            message = describe(error)
            named = isinstance(error, ImgpipeError) or item.path in message
            return Outcome(
                item.path, getattr(error, "status", 1), message if named else f"{display_name(item.path)}: {message}"
            )
        return outcome._replace(stamp=before, seconds=tuple(timings.seconds.items()))

    def check(self, plan: Plan, preview: str | None) -> tuple[list[str], list[str]]:
        """The files to be written, and those among them that exist."""
        paths = plan.destination.paths + sidecars(plan.destination, self.job.write)
        if preview and os.path.abspath(preview) in map(os.path.abspath, paths):
            raise UsageError(f"--preview {preview} is also an output; choose another name")
        own = file_id(0 if plan.item.path == STDIN else plan.item.path)

        def is_input(found: FileId) -> bool:
            return found == own or found in self._own or found in self._protected

        return paths, existing_outputs([*paths, preview] if preview else paths, self.job.write, is_input)

    def _write(
        self, plan: Plan, backend_for: Callable[[Plan], Backend], threads: int, timings: Timings, preview: str | None
    ) -> Outcome:
        composed, destination, trouble = plan.composed, plan.destination, plan.trouble
        shape = composed.root.shape
        paths, replaced = self.check(plan, preview)
        with timings.phase("start device"):
            backend = backend_for(plan)
        streamer = Streamer(backend, threads, backend.strip_bytes(), timings)
        with Writer(destination, self.job.write, shape, plan.source.metadata or {}) as writer:
            target: Target = writer.target
            see_input: Callable[[Values], None] = _ignore
            if preview:
                from imgpipe.jobs.preview import Sheet

                target = sheet = Sheet(target, shape, composed.root.dtype)
                see_input = sheet.see_input
            if isinstance(plan.source.values, Pipe):
                from imgpipe.jobs.frames import FrameReader, run_frames

                reader = FrameReader(plan.source.values, self.job.read.raw)
                run_frames(composed, reader, streamer, target, see_input)
                shape, trouble = shape.resized(FRAME, reader.frames), reader.trouble
                if trouble and (self.job.read.raw.frames or not reader.frames):
                    raise trouble
            else:
                see_input(plan.source.values)
                streamer.run(composed.root, {**composed.operands, composed.source: plan.source.values}, target)
            with timings.phase("write"):
                writer.finish(shape.frames)
        if preview:
            sheet.save(preview, os.path.basename(display_name(plan.item.path)), destination.pieces)
        if trouble:
            raise trouble
        return Outcome(
            plan.item.path,
            0,
            "",
            tuple(paths),
            tuple(replaced),
            shape,
            destination.dtype,
            destination.format.name,
            backend.name,
        )


def _ignore(values: Values) -> None:
    pass
