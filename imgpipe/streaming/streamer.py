"""Runs a graph strip by strip, so that memory follows the strip. Threads overlap reading, computing and writing."""

from collections.abc import Mapping
from typing import NamedTuple

from imgpipe import heap, plans
from imgpipe.backends import Backend
from imgpipe.backends.cpu.arrays import HostArrays
from imgpipe.graph import build, phases
from imgpipe.graph.build import LONG_LINE
from imgpipe.graph.nodes import Node, ordered, users_in
from imgpipe.graph.phases import Phase
from imgpipe.graph.regions import Part
from imgpipe.graph.schedules import ByStrips, Whole, WithCarry
from imgpipe.graph.types import FRAME, Span, X, Y
from imgpipe.graph.values import Source, sources
from imgpipe.storage.boxes import InMemory, Reader, Writer
from imgpipe.storage.flat import FlatFile, scratch
from imgpipe.streaming.blocks import run_in_blocks
from imgpipe.streaming.carry import Carried
from imgpipe.streaming.grain import is_too_coarse, strips_for
from imgpipe.streaming.strips import touched_bytes
from imgpipe.streaming.timings import Timings
from imgpipe.tasks import for_each

Data = Mapping[Source, Reader]


class Graph(NamedTuple):
    """`source` is the job's input."""

    root: Node
    source: Source
    operands: Data

    def frames_read(self, span: Span) -> Span:
        """The source's frames from the first to the last that a span of the result's needs."""
        boxes = [box[FRAME] for node, box in Part.of(self.root).cut(FRAME, span).reads if node is self.source]
        return min((box.start for box in boxes), default=0), max((box.stop for box in boxes), default=0)

    @property
    def operands_suit_any_frame(self) -> bool:
        last = self.root.shape.frames - 1
        first, final = (
            [(node, box) for node, box in Part.of(self.root).cut(FRAME, (at, at + 1)).reads if node is not self.source]
            for at in (0, last)
        )
        return all(box[FRAME] == slice(0, node.shape.frames) for node, box in (*first, *final))


class Streamer(NamedTuple):
    backend: Backend
    threads: int
    timings: Timings

    def run(self, root: Node, data: Data, writer: Writer) -> None:
        heap.keep_freed_strips()
        if _is_one_small_strip(root, self.backend.strip_bytes):
            self._run_strip(Part.of(root), data, writer, self.threads)
            return
        known, (earlier, rest, last_use) = dict(data), _phases(root, self.backend.strip_bytes)
        for index, (node, result) in enumerate(earlier):
            known[result] = stored = scratch(node.shape, node.dtype, "nkchw")
            self._finish(node, known, stored)
            known = {source: values for source, values in known.items() if last_use.get(source, index) > index}
        self._each_strip(rest, known, writer)

    def _finish(self, node: Node, data: dict[Source, Reader], store: InMemory | FlatFile) -> None:
        """Computes the last node of a phase, in the way that it declares."""
        match node.schedule:
            case ByStrips():
                self._each_strip(node, data, store)
            case WithCarry() as schedule:
                self._each_strip(node.inputs[0], data, Carried(node, schedule, store))
            case Whole(on_stored=on_stored) if on_stored:
                self._each_strip(node.inputs[0], data, store)
                with self.timings.phase("compute"):
                    on_stored(HostArrays(next(node.details(), ""), self.threads), store, self.backend.strip_bytes)
            case Whole() as schedule:
                inputs = [self._stored(inner, data) for inner in node.inputs]
                with self.timings.phase("compute"):
                    run_in_blocks(node, schedule, inputs, store, self.backend, self.threads)

    def _stored(self, node: Node, data: dict[Source, Reader]) -> Reader:
        store = scratch(node.shape, node.dtype, "nkchw")
        self._each_strip(node, data, store)
        return store

    def _each_strip(self, root: Node, data: dict[Source, Reader], writer: Writer) -> None:
        """A reader in `data` may be replaced by one that keeps what it has decoded, which later phases then use."""
        backend = self.backend
        budget = backend.strip_bytes // (writer.growth if isinstance(writer, Carried) else 1)
        if is_too_coarse(root, budget, writer):
            stored = scratch(root.shape, root.dtype, writer.layout)
            self._each_strip(root, data, stored)
            root = build.source(root.shape, root.dtype)
            data = {root: stored}
        strips = strips_for(root, budget, data, writer)
        room_for = max(backend.strips_at_once * budget // strips.size, 1)
        workers = min(self.threads, strips.count, backend.strips_at_once, room_for)

        def work(number: int) -> None:
            self._run_strip(strips.part(number), data, writer, self.threads // workers)

        for_each(work, range(strips.count), workers, on_failure=writer.abandon)

    def _run_strip(self, part: Part, data: Data, writer: Writer, threads: int) -> None:
        node = writer.prepared(part.root) if isinstance(writer, Carried) else part.root
        with self.backend.workspace() as workspace:
            with self.timings.phase("read"):
                inputs = [data[n].read(box, workspace.empty) if n in data else n.data[box] for n, box in part.reads]
            room = writer.room(part.box)
            out = (writer.empty or workspace.empty)(node.shape, node.dtype, writer.layout) if room is None else room
            with self.timings.phase("compute"):
                workspace.run(node, inputs, out, threads)
            if room is None:
                with self.timings.phase("write"):
                    writer.write(part.box, out)


def _is_one_small_strip(root: Node, budget: int) -> bool:
    """For a small picture, finding out that it needs no phases and no cuts would take longer than filtering it."""
    return root.prototype is not None and touched_bytes(root) <= budget


@plans.kept
def _phases(root: Node, budget: int) -> tuple[list[Phase], Node, dict[Source, int]]:
    """The phases that have to finish first, what is left after them, and the last phase that reads each source."""
    # Strips cut frames if all of them exceed the budget, and rows if one frame does.
    cuts_frames, cuts_rows = touched_bytes(root) > budget, frame_bytes(root) > budget
    users = users_in(ordered(root))

    def must_finish_first(node: Node) -> bool:
        """Work along an axis that strips may cut, or one frame of much work that each strip would do again."""
        is_shared = any(user.repeats_frame_of(node) for user in users[node])
        if is_shared and cuts_frames and any(each.shape.frames > 1 for each in ordered(node)):
            return True
        match node.schedule:
            case ByStrips():
                return False
            case WithCarry(axis=axis) if axis == X:
                return node.inputs[0].shape.width > LONG_LINE
            case WithCarry(axis=axis, in_order=in_order):
                return in_order or (axis == FRAME and cuts_frames) or (axis == Y and cuts_rows)
            case Whole(axes=axes):
                return cuts_frames if FRAME in axes else cuts_rows

    earlier, rest = phases.split(root, must_finish_first)
    roots = [*(phase.root for phase in earlier), rest]
    return earlier, rest, {source: index for index, node in enumerate(roots) for source in sources(node)}


def frame_bytes(root: Node) -> int:
    return max(touched_bytes(root) // root.shape.frames, 1)
