"""Packs a warp for kernels/cpu/warps.h, and runs it."""

import numpy as np

from imgpipe.backends.arranging import Ref, value_bytes
from imgpipe.backends.cpu import native
from imgpipe.graph.borders import MODES
from imgpipe.graph.types import FLOAT32, FLOAT64, INT16, INT64, UINT8, UINT16, Array, DType, X, Y, ceil_div
from imgpipe.graph.warps import Warp

# What a tile reads should stay in the cache at any angle. Large tiles are faster, if each thread gets several.
_LARGE_TILE, _SMALL_TILE, _TILES_A_THREAD = (128, 512), (32, 256), 4
_VALUES_A_THREAD = 1 << 14


def input_type(node: Warp) -> DType:
    """Gives the type in which a warp's image has to lie, since the library interpolates only a few types."""
    own = node.inputs[0].dtype
    is_read = node.method == "nearest" or (node.dtype == FLOAT32 and own in (UINT8, UINT16, INT16))
    return own if is_read else node.dtype


def lanes_of(image: Ref) -> int:
    """Gives how many interleaved channels an image's rows have, or 0 if the library cannot take them as runs."""
    return 3 if image.shape.channels == 3 and image.has_lanes(3) else int(image.has_lanes(1))


def _tile_count(out: Array, tile: tuple[int, int]) -> int:
    return out[:, :, 0, 0, 0].size * ceil_div(out.shape[Y], tile[0]) * ceil_div(out.shape[X], tile[1])


def run(node: Warp, lanes: int, out: Array, image: Array, parameters: Array, *others: Array | int) -> None:
    """Warps `image` into `out`. `others` are any map, and then the number of threads."""
    *maps, threads = others
    places = maps[0] if maps else None
    assert isinstance(threads, int) and not isinstance(places, int)
    tile = _LARGE_TILE if _tile_count(out, _LARGE_TILE) >= _TILES_A_THREAD * threads else _SMALL_TILE
    job = [
        *(field for array in (out, image, parameters, places) for field in native.view_of(array)),
        native.converter(out.dtype, node.dtype),
        0 if places is None else native.converter(FLOAT64, places.dtype),
        *(lanes, image.itemsize, MODES.index(node.mode), -1 if node.depth_axis is None else node.depth_axis),
        *(node.has_perspective, node.has_lens and places is None, *tile),
        *np.frombuffer(value_bytes(node.value, node.dtype).ljust(16), INT64),
    ]
    tiles = _tile_count(out, tile)
    dtype = UINT8 if node.method == "nearest" else image.dtype
    native.run_tasks(
        f"warp {node.method}", dtype, np.array(job, INT64), tiles, min(threads, out.size // _VALUES_A_THREAD)
    )
