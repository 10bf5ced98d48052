"""Configures kernels/cuda/mirror.cu, which copies a flipped array."""

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, balanced, carrier, config
from imgpipe.graph.types import X, Y

_THREADS, _ROWS, _ROW_BYTES = 128, 16, 512
_MOST_LANES = 4
_SHORTEST = 32


def _unmirrored(source: Ref) -> Ref:
    width = source.shape.width
    return source.along(X, width - 1, width, -1) if source.strides[X] < 0 else source


def _lanes(out: Ref) -> int:
    channels = out.shape.channels
    return channels if channels <= _MOST_LANES and out.has_lanes(channels) else 1


def suits(source: Ref, out: Ref) -> bool:
    """Tells whether both arrays are large, with rows that are runs of memory, and `source` is flipped along X or Y."""
    if min(source.strides[Y:]) >= 0:
        return False
    is_large = source.shape == out.shape and min(out.shape[Y:]) >= _SHORTEST and out.dtype.itemsize <= 8
    return is_large and all(each.has_lanes(_lanes(out)) for each in (_unmirrored(source), out))


def launch(source: Ref, out: Ref) -> Launch:
    lanes, arguments = _lanes(out), Arguments()
    pixel = lanes * out.dtype.itemsize
    widest = _ROW_BYTES // (4 * out.dtype.itemsize if lanes == 3 else pixel)
    width, pitch = balanced(out.shape.width, widest, 16), widest * pixel + 16
    is_aligned = all(each.rows_aligned(16, lanes) for each in (_unmirrored(source), out))
    has_pieces = lanes == 1 and pixel <= 2 and is_aligned and out.shape.width * pixel % 16 == 0
    rows = 2 * _ROWS if lanes > 1 and out.dtype.itemsize == 1 else _ROWS
    blocks = arguments.tiling(_unmirrored(source), out, out.shape.channels // lanes, rows, width)
    arguments.border(None, source.shape, source.dtype)
    constants = {"THREADS": _THREADS, "LANES": lanes, "ROWS": rows, "PITCH": pitch, "BACKWARDS": source.strides[X] < 0}
    definitions = config("Config", {}, constants, f"using Item = {carrier(out.dtype)};")
    call, shared_bytes = ("mirror_pieces", 0) if has_pieces else ("mirror", 2 * (rows * (pitch + 16) + 16))
    return arguments.launch("mirror.cu", definitions, f"{call}<Config>", blocks, _THREADS, shared_bytes, resident=8)
