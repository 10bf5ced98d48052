"""Configures kernels/cuda/turn.cu, which copies a transposed or flipped array."""

from imgpipe.backends.arranging import Ref
from imgpipe.backends.cuda.launch import Arguments, Launch, carrier, config
from imgpipe.graph.types import X, Y

_MOST_LANES = 4
_PIXEL_THREADS = 256
_SHORTEST = 32


def suits(source: Ref, out: Ref) -> bool:
    """Tells whether `source` is large and transposed, or flipped along X, and `out` is not transposed."""
    is_flipped = source.strides[X] < 0 and min(source.shape[Y:]) >= _SHORTEST
    return (
        (source.is_turned or is_flipped) and not out.is_turned and source.shape == out.shape and out.dtype.itemsize <= 8
    )


def launch(source: Ref, out: Ref) -> Launch:
    channels = out.shape.channels
    lanes = channels if channels <= _MOST_LANES and out.has_lanes(channels) else 1
    side, arguments = 64 if out.dtype.itemsize == 1 else 32, Arguments()
    blocks = arguments.tiling(source, out, channels // lanes, side, side)
    constants = {"SIDE": side, "LANES": lanes, "THREADS": _PIXEL_THREADS * lanes, "TURNS": source.is_turned}
    definitions = config("Config", {}, constants, f"using Item = {carrier(out.dtype)};")
    return arguments.launch("turn.cu", definitions, "turn<Config>", blocks, _PIXEL_THREADS * lanes)
