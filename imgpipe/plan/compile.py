"""Compiles a graph to a plan. What fits stays where it is computed, and only what does not is cut or spilled.

Sizes are in bytes. As in `Limits`, "memory" is the host's and "room" is the device's. A node's "claim" is all that it
holds at once while it works on a block.
"""

import math
from dataclasses import replace

from imgpipe.backends.cpu import seconds_on_one_core
from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayWork
from imgpipe.graph.cutouts import Cutout
from imgpipe.graph.moves import Regroup
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.phases import Barrier, stand_in
from imgpipe.graph.schedules import Whole, WithCarry
from imgpipe.graph.types import FRAME, Box, X, Y, box_shape, ceil_div
from imgpipe.graph.values import Source, sources
from imgpipe.graph.warps import warp_under
from imgpipe.machine import cache
from imgpipe.messages.errors import DataError
from imgpipe.messages.notes import Note
from imgpipe.plan import blocks, cutting
from imgpipe.plan.barriers import split_at_barriers
from imgpipe.plan.cutting import Cutting, bytes_of, moved_bytes, touched_bytes
from imgpipe.plan.model import CPU, GPU, Access, Limits, Phase, Place, Plan, Target, Way
from imgpipe.plan.strips import Budget, is_too_coarse, strips_for

# In the units of `Node.cost`, for each value. Less work than this is not worth a trip to the GPU.
_LIGHT_COST = 24
# An input may be read this many times over. Past that, it stays on the GPU instead, or decoded in memory.
_MOST_REREAD = 1.5
# Reading a piece of a frame takes at least as long as reading this many bytes.
_SHORTEST_READ = 1 << 20
# A strip on a GPU may hold at most this many times what it reads and writes.
_MOST_SLACK = 64
# A copy to or from the GPU goes in smaller strips, and more of them at once, since pinning memory takes time.
_COPY_STRIPS = 4
# Small strips lose time at Python's lock, and large ones in pinning memory. The time that one strip spends at the lock
# would pin this many bytes for each of the strips under way.
_PINNED_IN_A_TURN = 1 << 16
# Smaller strips overlap more. They are taken only if all together read at most this many times as much.
_MOST_MORE_READ = 1.15
# Strips that decode or encode chunks get a thread each, within the memory divided by this.
_SHARES_FOR_CODECS = 4
# Joining a strip's total to the others costs little beside summing up this many frames.
_FRAMES_A_CARRY = 16
# On a GPU one group of frames is read, one is computed, and one is written. Each should be about this large.
GROUPS_AT_ONCE, _GROUP_BYTES = 3, 1 << 32
# An `exclusive` array function runs long, and one call at a time on a GPU. It goes in at least this many groups, so
# that some are read and written while another is computed.
_GROUPS_TAKING_TURNS = 8
# All groups together may do this many times the work of the whole, and read this many times as much.
_MOST_GROUP_WORK, _MOST_GROUP_READS = 1.05, 2.5


@cache.kept
def compiled(root: Node, inputs: tuple[tuple[Source, Access], ...], target: Target, limits: Limits) -> Plan:
    """Gives the plan for a graph. `inputs` has those of its sources that do not carry their own values."""
    return _Compiler(dict(inputs), limits).plan(root, target)


def array_nodes(root: Node) -> list[Node]:
    """Gives the nodes that run on blocks."""
    return [node for node in ordered(root) if isinstance(schedule := node.schedule, Whole) and schedule.runs_in_blocks]


class _Compiler:
    """Adds phases one by one, and keeps count of the room that their stores take."""

    def __init__(self, access: dict[Source, Access], limits: Limits) -> None:
        self._access, self._limits, self._on_gpu = access, limits, limits.device == GPU
        slack = limits.room // (4 * limits.strips_at_once * limits.strip) if self._on_gpu else 1
        self._budget = Budget(limits.strip, min(max(slack, 1), _MOST_SLACK))
        self._phases: list[Phase] = []
        self._notes: list[Note] = []
        self._stores: dict[Source, Place] = {}
        # The graph that is left after the last barrier, and the target of its values.
        self._end: tuple[Node, Target] | None = None
        # The bytes of the device that stores have to leave free for tasks.
        self._reserved = 0
        self._most_memory = self._most_room = 0

    def plan(self, root: Node, target: Target) -> Plan:
        """Gives the plan: by groups, or whole on the GPU, or else phase by phase."""
        limits, whole = self._limits, cutting.tightened(Cutout.of(root), self._budget.strip)
        barriers, rest = split_at_barriers(
            root, self._budget, None if self._on_gpu else limits.threads, max(limits.memory // 2, limits.strip)
        )
        needs_stores = bool(barriers) or (self._on_gpu and self._rereads(root, target))
        if limits.may_group and (groups := self._groups(whole, barriers, needs_stores=needs_stores)):
            is_small = groups.size <= self._budget.strip
            at_once = limits.strips_at_once if is_small else GROUPS_AT_ONCE if self._on_gpu and barriers else 1
            way = Way.TASKS if is_small else Way.PLANS
            self._phases.append(Phase(root, None, Place.OUTPUT, target.layout, way, limits.device, groups, at_once))
            self._keep_shared_chunks(groups)
        elif needs_stores and (size := self._resident_bytes(root)):
            self._add_resident(root, target, size)
        else:
            self._add_phases(barriers, rest, target)
        return Plan(tuple(self._phases), self._most_memory, self._most_room, tuple(self._notes))

    def _rereads(self, root: Node, target: Target) -> bool:
        """Tells whether strips would read the input again and again, or in slivers, as deep windows make them."""
        strips, _ = strips_for(root, self._budget, self._access, target)
        return _cost_of_reads(strips) > _MOST_REREAD * sum(map(bytes_of, sources(root)))

    # Groups of frames, such as the volumes of a time series, go from the input to the output each by itself.

    def _groups(self, whole: Cutout, barriers: list[Barrier], *, needs_stores: bool) -> Cutting | None:
        """Cuts the frames into groups that need nothing of each other, or gives None if groups would not help.

        A crop that needs stores on a GPU is at least one group, so that its plan loads only the box that it needs.
        """
        root, limits = whole.root, self._limits
        is_cropped = moved_bytes(root) < sum(bytes_of(source) for source, _ in whole.reads) and self._on_gpu
        uncut = Cutting(whole, size=touched_bytes(root)) if needs_stores and is_cropped else None
        is_exclusive = any(isinstance(node, ArrayWork) and node.function.exclusive for node in ordered(root))
        if self._on_gpu and needs_stores:
            wanted_bytes = min(_GROUP_BYTES, limits.room // (4 * GROUPS_AT_ONCE))
            if is_exclusive:
                wanted_bytes = min(wanted_bytes, max(touched_bytes(root) // _GROUPS_TAKING_TURNS, limits.strip))
        elif array_nodes(root) or _has_large_volumes(root, limits.strip):
            wanted_bytes = limits.strip
        elif sum(bytes_of(barrier.root) for barrier in barriers) > limits.memory:
            wanted_bytes = limits.memory // 2
        else:
            return uncut
        if touched_bytes(root) <= wanted_bytes:
            return uncut
        fewest_frames = cutting.thrifty_length(whole, FRAME, 1, 1, _group_work, _MOST_GROUP_WORK, _MOST_GROUP_READS)
        bytes_of_fewest = touched_bytes(whole.cut(FRAME, (0, fewest_frames)).root)
        multiple = max(wanted_bytes // bytes_of_fewest, 1)
        if fewest_frames * multiple >= root.shape.frames:
            return uncut
        return Cutting(whole, {FRAME: fewest_frames * multiple}, bytes_of_fewest * multiple)

    def _keep_shared_chunks(self, groups: Cutting) -> None:
        """Sets the `scans` of the last phase, so that a chunk which several of its groups read is decoded once."""
        chunked = [source for source in groups.read_sources if self._access.get(source, _BUILT_IN).chunking]
        self._phases[-1] = self._phases[-1]._replace(scans=tuple((each, groups.levels(each)) for each in chunked))

    # A graph that fits the GPU runs there whole.

    def _resident_bytes(self, root: Node) -> int:
        """Gives what the GPU would hold to compute a graph whole, or 0 if it cannot."""
        limits = self._limits
        if not self._on_gpu or cutting.table_entries(root) > cutting.MOST_TABLE_ENTRIES:
            return 0
        if seconds_on_one_core(root) > limits.longest_task:
            return 0
        claims = max((node.working_bytes for node in ordered(root) if isinstance(node.schedule, Whole)), default=0)
        # Four of the largest node are a quick guess at what lies between the kernels. `held_by` is asked if that fails.
        size = moved_bytes(root) + claims + 4 * max(map(bytes_of, ordered(root)))
        if size > limits.room and limits.held_by and moved_bytes(root) + claims < limits.room:
            size = moved_bytes(root) + claims + limits.held_by(root)
        return size if size <= limits.room else 0

    def _add_resident(self, root: Node, target: Target, size: int) -> None:
        """Adds phases that bring the inputs to the GPU, compute all at once, and take the result away."""
        loaded: dict[Node, Node] = {}
        for source in sources(root):
            access = self._access.get(source)
            if access and access.place is not Place.GPU and bytes_of(source) > self._budget.strip // _COPY_STRIPS:
                loaded[source] = self._stored(source, access.layout, Place.GPU)
        root, self._most_room = _with_stores(root, loaded), size
        whole = Phase(root, None, Place.OUTPUT, target.layout, Way.TASKS, GPU, Cutting(Cutout.of(root), size=size))
        if target.is_on_gpu:
            self._phases.append(whole)
            return
        self._add(whole._replace(result=(result := stand_in(root)), place=Place.GPU))
        self._add_strips(result, None, Place.OUTPUT, target)

    # Any other graph goes phase by phase.

    def _add_phases(self, barriers: list[Barrier], rest: Node, target: Target) -> None:
        """Adds the phases of each barrier, and then one for the `rest`. Stores count only while they are needed."""
        roots, self._end = [*(each.root for each in barriers), rest], (rest, target)
        # Stores leave room for the largest block, and on a GPU for its strips.
        claims = (blocks.least_claim(node) for root in roots for node in array_nodes(root))
        self._reserved = max(self._limits.room // 4 if self._on_gpu else 0, *claims, 0)
        decoded = self._decoded_once(roots)
        roots = [_with_stores(root, decoded) for root in roots]
        last_use = {source: index for index, root in enumerate(roots) for source in sources(root)}
        for index, (_, result) in enumerate(barriers):
            self._add_barrier(roots[index], result)
            # A warp is computed on demand, so its inputs are needed for as long as its result is.
            warps = [phase for phase in self._phases if phase.way is Way.WARP and last_use[phase.result] > index]  # type: ignore[index]
            needed = {source for phase in warps for source in sources(phase.node)}
            for source in [each for each in self._stores if last_use.get(each, 0) <= index and each not in needed]:
                del self._stores[source]
        if not self._phases or self._phases[-1].place is not Place.OUTPUT:
            self._add_strips(roots[-1], None, Place.OUTPUT, target)

    def _decoded_once(self, roots: list[Node]) -> dict[Node, Node]:
        """Stores the compressed inputs that these phases would each decode, if memory is left beside their results."""
        limits, stored = self._limits, dict[Node, Node]()
        if self._on_gpu or len(roots) == 1:
            return stored
        chunked = {source: access for source, access in self._access.items() if access.chunking}
        reads = [read for root in roots if chunked for read in cutting.tightened(Cutout.of(root), limits.strip).reads]
        free = min(limits.memory, limits.room) - self._reserved - 2 * sum(map(bytes_of, roots[:-1]))
        for source, access in chunked.items():
            values = sum(box_shape(box).size for each, box in reads if each is source)
            if values > _MOST_REREAD * source.shape.size and bytes_of(source) <= free:
                stored[source] = self._stored(source, access.layout, Place.MEMORY)
                free -= bytes_of(source)
        return stored

    def _add_barrier(self, node: Node, result: Source) -> None:
        """Adds the phases for a node that has to be finished first, in the way that its schedule asks."""
        schedule = node.schedule
        if warp_under(node):
            self._add_warp(node, result)
        elif isinstance(schedule, WithCarry):
            place = self._place_for(node, on_host=True)
            self._add_strips(node, result, place, Target("nkchw", takes_any_box=False), carries=True)
        elif isinstance(schedule, Whole) and schedule.axes:
            self._add_blocks(node, schedule, result)
        else:
            self._add_strips(node, result, self._place_for(node), Target("nkchw"))

    def _add_warp(self, node: Node, result: Source) -> None:
        """Adds a warp that is computed as later phases ask for it, from inputs of which any box is quick to read."""
        warp = warp_under(node)
        assert warp is not None

        def at_hand(inner: Node) -> Node:
            """Gives an input as it is if any box of it is quick to read, and otherwise stores it."""
            place = self._place_for(inner, on_host=True)
            access = self._access.get(inner, _BUILT_IN) if isinstance(inner, Source) else None
            is_usable = access and access.is_random_access and access.place in (Place.MEMORY, Place.FILE)
            # The CPU warps from all of an image in memory, with no box to find for each tile.
            is_better_loaded = inner is warp.inputs[0] and place is Place.MEMORY and not self._on_gpu
            if access and is_usable and (access.place is Place.MEMORY or not is_better_loaded):
                return inner
            return self._stored(inner, "nkhwc", place)

        inputs = tuple(map(at_hand, warp.inputs))
        node = build.with_inputs_of(node, warp, inputs)
        self._phases.append(Phase(node, result, Place.ON_DEMAND, "nkhwc", Way.WARP, self._limits.device))
        image = inputs[0]
        assert isinstance(image, Source)
        is_whole = self._access.get(image, _BUILT_IN).place is Place.MEMORY and not self._on_gpu
        self._access[result] = Access(
            Place.ON_DEMAND, grain=(1, 1, 1) if is_whole else warp.tile, is_random_access=False
        )

    def _add_blocks(self, node: Node, schedule: Whole, result: Source) -> None:
        """Adds a node that needs whole axes. It runs on blocks of its stored inputs, as large as its device allows.

        If not even its smallest block fits, a node that can do so works through its stores in pieces, on the host.
        """
        limits, least = self._limits, blocks.least_claim(node)
        in_pieces = schedule.on_stored is not None and not self._fits_whole(node)
        self._reserved = max(self._reserved, 0 if in_pieces else least)

        def in_store(inner: Node) -> Node:
            held = self._access[inner] if isinstance(inner, Source) and inner in self._stores else None
            if held and held.layout == "nkchw" and not (in_pieces and held.place is Place.GPU):
                return inner
            return self._stored(inner, "nkchw", self._place_for(inner, on_host=in_pieces))

        inputs = list(map(in_store, node.inputs))
        node, place = replace(node, inputs=tuple(inputs)), self._place_for(node, on_host=in_pieces)
        if in_pieces:
            self._add(Phase(node, result, place, "nkchw", Way.IN_STORES, CPU))
            return
        on_device = Place.GPU if self._on_gpu else Place.MEMORY
        is_counted = place is on_device and bytes_of(node) > limits.strip
        device, free = limits.device, limits.room - self._held(on_device) - bytes_of(node) * is_counted
        try:
            cut, notes = blocks.cut_to_fit(node, schedule, free, is_on_gpu=self._on_gpu)
        except DataError:
            if not (self._on_gpu and limits.may_use_cpu):
                raise
            cut, notes = blocks.cut_to_fit(node, schedule, limits.memory, is_on_gpu=False)
            device, place = CPU, self._place_for(node, on_host=True)
            notes = [
                Note("cpu instead", "ran on the CPU, since the GPU has too little free memory for this input"),
                *notes,
            ]
        self._notes += notes
        self._add(
            Phase(node, result, place, "nkchw", Way.TASKS, device, cut), cut.size if device == limits.device else 0
        )

    def _fits_whole(self, node: Node) -> bool:
        """Tells whether the device has room for a node's smallest block, beside its input and its result."""
        free = self._limits.room - self._held(Place.GPU if self._on_gpu else Place.MEMORY)
        return blocks.least_claim(node) + 2 * bytes_of(node) <= free

    def _stored(self, node: Node, layout: str, place: Place) -> Source:
        """Adds a phase that stores a node, and gives the source that stands for its store.

        A compressed input is decoded into memory by whole chunks.
        """
        if (
            isinstance(node, Source)
            and place is not Place.FILE
            and (chunking := self._access.get(node, _BUILT_IN).chunking)
        ):
            self._access[node] = self._access[node]._replace(grain=chunking.extent)
        self._add_strips(node, result := stand_in(node), place, Target(layout))
        return result

    def _add_strips(
        self, node: Node, result: Source | None, place: Place, target: Target, *, carries: bool = False
    ) -> None:
        """Adds a phase that goes in strips, and chooses their device, their size, and how many run at once.

        `carries` is for a `WithCarry` node: the strips then compute its input, and the node sums them up in order.
        """
        limits, schedule = self._limits, node.schedule
        root = node.inputs[0] if carries else node
        places = {self._access[source].place for source in sources(root) if source in self._access}
        is_light = sum(each.cost for each in ordered(root)) <= _LIGHT_COST * root.shape.size
        meets_gpu = Place.GPU in (*places, place) or target.is_on_gpu
        # Copying or rounding stored values is not worth their trip to a GPU.
        device = CPU if is_light and not meets_gpu and (result or self._phases) else limits.device
        budget, at_once = self._budget if device == GPU else Budget(limits.strip), limits.strips_at_once
        if (isinstance(root, Source) or device == CPU) and self._on_gpu:  # a copy, or light work on the host
            budget, at_once = Budget(max(limits.strip // _COPY_STRIPS, 1)), 2 * at_once
        elif device == GPU and self._is_bound_by_codecs(root, target):  # each strip's codecs have one thread
            budget, at_once = budget._replace(strip=max(budget.strip // 2, 1)), 2 * at_once
        if Place.ON_DEMAND in places and device == CPU:  # each strip warps on one thread
            at_once = max(at_once, limits.threads)
        if carries and isinstance(schedule, WithCarry) and (schedule.running or schedule.in_order):
            # The node holds the strip joined to its carry, and the totals of that, perhaps in a wider type.
            budget = budget._replace(strip=budget.strip // (2 * max(node.dtype.itemsize // root.dtype.itemsize, 1)))
        if is_too_coarse(root, budget, target):
            node = root = self._stored(root, target.layout, self._place_for(root))
        # `scanned` has the compressed inputs whose chunks the strips cut across. Those are decoded once, and kept.
        strips, scanned = strips_for(root, budget, self._access, target, into_memory=place in (Place.GPU, Place.MEMORY))
        if device == GPU and limits.threads > 1 and not scanned:
            strips = self._smaller_if_quicker(strips, root, budget, target, place)
        if carries and not scanned and schedule == WithCarry(FRAME, running=False, in_order=False):
            strips = self._deeper_if_quicker(strips, root, budget, target)
        scans = tuple((source, strips.levels(source)) for source in scanned)
        self._access |= dict.fromkeys(scanned, Access(Place.FILE, is_random_access=False))
        at_once = min(at_once, max(at_once * budget.strip // strips.size, 1))
        if device == CPU and (scanned or self._is_bound_by_codecs(root, target)):
            at_once = max(at_once, min(limits.threads, limits.memory // (_SHARES_FOR_CODECS * strips.size)))
        way = Way.CARRY if carries else Way.TASKS
        self._add(Phase(node, result, place, target.layout, way, device, strips, at_once, scans))

    def _smaller_if_quicker(self, strips: Cutting, root: Node, budget: Budget, target: Target, place: Place) -> Cutting:
        """Gives smaller strips for a short job on a GPU, where pinning their memory would take much of the time."""
        size = max(math.isqrt(moved_bytes(root) * _PINNED_IN_A_TURN), self._budget.strip // _COPY_STRIPS)
        if size >= budget.strip:
            return strips
        into_memory = place in (Place.GPU, Place.MEMORY)
        smaller, scanned = strips_for(root, budget._replace(strip=size), self._access, target, into_memory=into_memory)
        return strips if scanned or _cost_of_reads(smaller) > _MOST_MORE_READ * _cost_of_reads(strips) else smaller

    def _deeper_if_quicker(self, strips: Cutting, root: Node, budget: Budget, target: Target) -> Cutting:
        """Gives strips of more frames and fewer rows for a total over the frames, unless those would read much more."""
        if not all(self._access.get(source, _BUILT_IN).is_random_access for source in sources(root)):
            return strips
        deeper, scanned = strips_for(root, budget._replace(least_frames=_FRAMES_A_CARRY), self._access, target)
        tasks = deeper.typical.root, strips.typical.root
        reads, usual_reads = (cutting.values_read(task) / task.shape.size for task in tasks)
        is_too_large = deeper.size > 2 * max(strips.size, budget.strip)
        return strips if scanned or is_too_large or reads > _MOST_MORE_READ * usual_reads else deeper

    def _is_bound_by_codecs(self, root: Node, target: Target) -> bool:
        """Tells whether strips have chunks to decode or encode, which each does on one thread."""
        return target.grain != (1, 1) or any(self._access.get(source, _BUILT_IN).chunking for source in sources(root))

    def _add(self, phase: Phase, task_bytes: int = 0) -> None:
        """Adds a phase. One whose store would only be copied to the output writes there itself, if it can."""
        if self._end and phase.result is self._end[0] and _suits_output(phase, target := self._end[1]):
            phase = phase._replace(result=None, place=Place.OUTPUT, layout=target.layout)
        self._phases.append(phase)
        if phase.result is not None:
            self._stores[phase.result] = phase.place
            self._access[phase.result] = Access(phase.place, phase.layout)
        self._most_memory = max(self._most_memory, self._held(Place.MEMORY))
        self._most_room = max(self._most_room, self._held(Place.GPU if self._on_gpu else Place.MEMORY) + task_bytes)

    def _held(self, place: Place) -> int:
        """Gives the bytes of the stores in a place. Those that are no larger than a strip do not count."""
        sizes = (bytes_of(source) for source, held_in in self._stores.items() if held_in is place)
        return sum(size for size in sizes if size > self._limits.strip)

    def _place_for(self, node: Node, *, on_host: bool = False) -> Place:
        """Gives the quickest place that still has room for a node's values."""
        limits, size = self._limits, bytes_of(node)
        if self._on_gpu and not on_host and self._held(Place.GPU) + size + self._reserved <= limits.room:
            return Place.GPU
        room = limits.memory if self._on_gpu else min(limits.memory, limits.room) - self._reserved
        return Place.MEMORY if size <= max(room - self._held(Place.MEMORY), limits.strip) else Place.FILE


# The access to a source whose values are built into the graph, so that it has no reader.
_BUILT_IN = Access(Place.MEMORY)


def _cost_of_reads(strips: Cutting) -> int:
    """Estimates the `_read_cost` of all strips together, from a typical one."""
    return strips.count * sum(_read_cost(source, box) for source, box in strips.typical.reads)


def _read_cost(source: Source, box: Box) -> int:
    """Estimates the time to read a box of a source, as a number of bytes. Each frame of several costs whole rows."""
    shape, size = box_shape(box), source.dtype.itemsize
    planes, row = shape.frames * shape.results, source.shape.width * shape.channels * size
    if planes == 1:
        return shape.size * size
    return planes * min(max(shape.height * row, _SHORTEST_READ), source.shape.height * row)


def _with_stores(root: Node, stored: dict[Node, Node]) -> Node:
    """Gives the same graph, but with these stores in the place of their sources."""
    new = dict(stored)
    for node in ordered(root):
        if any(inner in new for inner in node.inputs):
            new[node] = replace(node, inputs=tuple(new.get(inner, inner) for inner in node.inputs))
    return new.get(root, root)


def _suits_output(phase: Phase, target: Target) -> bool:
    """Tells whether a phase's tasks can write to the output: they give whole rows, and it has no chunks to encode."""
    if phase.cutting is None or phase.device != CPU or target.is_on_gpu or target.grain != (1, 1):
        return False
    return set(phase.cutting.lengths) <= {FRAME, Y if phase.node.shape.height > 1 else X}


def _frame_splits(root: Node) -> list[Node]:
    """Gives the nodes that split frames into results and channels, as work on a hyperstack does."""
    return [node for node in ordered(root) if isinstance(node, Regroup) and node.splits]


def _has_large_volumes(root: Node, strip: int) -> bool:
    """Tells whether a graph works across the frames of several volumes, each too large for two strips."""
    series = (node for node in _frame_splits(root) if node.shape.frames > 1 and node.shape.results > 1)
    return any(ceil_div(node.working_bytes, node.shape.frames) > 2 * strip for node in series)


def _group_work(root: Node) -> float:
    """Gives the work that groups must not repeat: that of array functions and volumes if there is any, or else all."""
    nodes = [*array_nodes(root), *_frame_splits(root)]
    return math.fsum(node.cost for node in nodes) if nodes else seconds_on_one_core(root)
