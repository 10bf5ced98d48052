"""Configures kernels/cuda/deep_ranks.cu, and writes its sorting network."""

import functools

import numpy as np

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, config
from imgpipe.backends.cuda.pointwise import Code
from imgpipe.backends.cuda.work import Offer, Proposal
from imgpipe.backends.networks import Network
from imgpipe.graph.deep_ranks import DeepRank
from imgpipe.graph.types import X
from imgpipe.machine import cache

_THREADS = 128
# For windows of up to this many values, a thread has this many rows. More would not fit its registers.
_ROWS = {36: 8, 125: 4, 175: 2}


def propose(offer: Offer[DeepRank]) -> Proposal | None:
    """Takes a rank in 3-D whose window is small enough to be sorted in registers."""
    node = offer.last.filter
    suits = node.is_sorted and node.count <= max(_ROWS) and node.dtype.itemsize <= 8
    return Proposal(node.inputs[0], functools.partial(_launch, offer)) if suits else None


def _launch(offer: Offer[DeepRank], source: Ref, out: Ref) -> list[Launch]:
    filtering, node = offer.last, offer.last.filter
    rows = next(rows for most, rows in _ROWS.items() if node.count <= most)
    rows = rows if out.shape.height >= rows else 1
    columns = 2 if source.dtype.itemsize <= 2 and out.shape.width > 1 else 1
    code, arguments = Code(offer.memory.ref), Arguments()
    blocks = arguments.tiling(source, out, out.shape.channels, rows, _THREADS * columns, out.shape.results)
    arguments.pack("q", source.strides[node.axis])
    _, finish = code.finish(filtering.epilogue, filtering.sum_type, out.dtype)
    code.pack(arguments)
    # A stride that is known makes most addresses constants, but a large one may differ for each size.
    stride = source.strides[X] if abs(source.strides[X]) <= 4 * source.dtype.itemsize else 0
    constants = {"ROWS": rows, "COLUMNS": columns, "STEP": stride}
    network = _written(node.footprint.shape, np.packbits(node.footprint).tobytes(), node.rank, rows)
    definitions = config(
        "Config", {"In": source.dtype, "Sum": filtering.sum_type, "Out": out.dtype}, constants, network + finish
    )
    definitions += f"struct Args {{ Tiling tiling; i64 layer_stride; {code.member()} }};"
    return [arguments.launch("deep_ranks.cu", definitions, "deep_ranks<Config>", blocks, _THREADS, resident=2)]


@cache.kept
def _written(shape: tuple[int, ...], packed: bytes, rank: int, rows: int) -> str:
    """Writes the C++ function that finds a rank for `rows` rows, under a footprint of this shape with `packed` bits.

    The network's lines are rows, each with the items of all layers.
    """
    footprint = np.unpackbits(np.frombuffer(packed, np.uint8), count=int(np.prod(shape))).reshape(shape)
    places, network, width = np.argwhere(footprint).tolist(), Network(1), shape[2]
    windows = {(row, 0): frozenset((row + y, z * width + x) for z, y, x in places) for row in range(rows)}
    results = network.ranks(windows, rank)
    lines = []
    for number, (op, a, b) in network.needed(list(results.values())).items():
        term = f"load({b // width}, {a}, {b % width})" if op == "load" else f"{op}(t{a}, t{b})"
        lines.append(f"const auto t{number} = own.{term};")
    lines += [f"own.store({row}, t{number});" for (row, _), number in results.items()]
    return "template <class Own> static DEVICE void compute(const Own& own) {\n" + "\n".join(lines) + "\n}\n"
