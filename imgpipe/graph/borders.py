"""Borders, as mappings of coordinates. kernels/border.cuh is the same mapping for the GPU."""

import numpy as np

from imgpipe.errors import UsageError, suggest
from imgpipe.graph.types import Array

MODES = ("constant", "replicate", "reflect", "symmetric", "wrap")
ALIASES = {"zero": "constant", "edge": "replicate", "nearest": "replicate", "reflect101": "reflect", "circular": "wrap"}


def border_named(name: str, *, valid: bool) -> str:
    """The canonical name of a border. Only filters know `valid`."""
    known = [*MODES, "valid"] if valid else [*MODES]
    mode = ALIASES.get(name.lower(), name.lower())
    if mode == "mirror":
        raise UsageError("'mirror' differs between tools: use reflect (cb|abcd) or symmetric (ba|abcd)")
    if mode not in known:
        raise UsageError(f"unknown border {name!r}; {suggest(name, known)}")
    return mode


def fold(positions: Array, size: int, mode: str) -> Array:
    """The index in 0..size-1 that each position reads. `constant` reads nothing, and gets the nearest."""
    if mode == "wrap":
        return positions % size
    if mode == "symmetric":
        phase = positions % (2 * size)
        return np.asarray(np.minimum(phase, 2 * size - 1 - phase))
    if mode == "reflect" and size > 1:
        phase = positions % (2 * size - 2)
        return np.asarray(np.minimum(phase, 2 * size - 2 - phase))
    return np.asarray(np.minimum(np.maximum(positions, 0), size - 1))
