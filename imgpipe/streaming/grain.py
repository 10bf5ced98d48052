"""Fits strips to the chunks in which files are stored."""

from collections.abc import Iterable

from imgpipe import plans
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import X
from imgpipe.graph.values import Source, sources
from imgpipe.storage import scans
from imgpipe.storage.boxes import Reader, Writer
from imgpipe.streaming.strips import Strips, touched_bytes

# Strips of whole chunks may be so many times as large as others would be.
_MOST_GROWTH = 4
# Shorter pieces of rows are slow to write.
_SHORTEST_PIECE_BYTES = 2048

# The files of a batch, and the frames of a pipe, are often alike.
_strips = plans.kept(Strips)


def _in_grain(root: Node, budget: int, readers: Iterable[Reader], writer: Writer) -> Strips:
    grains = [(1, *writer.grain), *((reader.frame_grain, *reader.grain) for reader in readers)]
    frames, rows, columns = map(max, zip(*grains, strict=True))
    return _strips(root, budget, (frames, rows, columns), writer.takes_any_box)


def _is_much_larger(strips: Strips, others: Strips, budget: int) -> bool:
    return strips.size > _MOST_GROWTH * max(budget, others.size)


def strips_for(root: Node, budget: int, data: dict[Source, Reader], writer: Writer) -> Strips:
    """Strips of whole chunks, where those suit the work. Otherwise readers in `data` are made to suit the strips."""
    coarse = _in_grain(root, budget, data.values(), writer)
    if not any(reader.chunking for reader in data.values()):
        return coarse
    fine = _in_grain(root, budget, (reader for reader in data.values() if not reader.chunking), writer)
    chunked = [source for source in sources(root) if source in data and data[source].chunking]
    is_narrow = coarse.steps[X] < fine.steps[X] and coarse.steps[X] * root.dtype.itemsize < _SHORTEST_PIECE_BYTES
    is_kept = all(scans.keeps_enough(data[source], coarse.levels(source)) for source in chunked)
    if is_kept and not is_narrow and not _is_much_larger(coarse, fine, budget):
        return coarse
    for source in chunked:
        data[source] = scans.for_scan(data[source], fine.levels(source))
    return fine


def is_too_coarse(root: Node, budget: int, writer: Writer) -> bool:
    """Whether a chunk of the output needs so much of the input that the result had better be stored first."""
    if writer.grain[0] == 1 or touched_bytes(root) <= _MOST_GROWTH * budget:
        return False
    coarse = _in_grain(root, budget, (), writer)
    own_bytes = root.shape.size * root.dtype.itemsize // coarse.count
    return _is_much_larger(coarse, _strips(root, budget, (1, 1, 1)), max(budget, 2 * own_bytes))
