"""Draws where two inputs differ."""

import functools

import numpy as np

from imgpipe import formats
from imgpipe.formats.shared.base import Output, extension
from imgpipe.graph import layout as layouts
from imgpipe.graph.types import FRAME, UINT8, Array, Shape, Y, box_shape, narrowed, round_up, spans, whole
from imgpipe.jobs.outputs import Outputs
from imgpipe.reports.comparing.pairs import Pair
from imgpipe.reports.comparing.tolerance import Tolerance
from imgpipe.reports.comparing.values import differences
from imgpipe.storage.boxes import Reader
from imgpipe.storage.flat import scratch
from imgpipe.storage.scans import boxes

_BRIGHTEST_GREY, _RED = 110, (255, 0, 0)
_PIXELS_A_WRITE = 1 << 20


def write_picture(path: str, pair: Pair, tolerance: Tolerance, white: float) -> None:
    """Paints the pixels that differ in any frame red, on a dimmed copy of the first input's first frame."""
    shape = Shape(1, 1, 3, *pair.shape[Y:])
    canvas = scratch(shape, UINT8, "nkhwc")
    for box in boxes(shape):
        canvas.write(box, np.zeros(box_shape(box), UINT8))
    for patch in pair.patches():
        box = (*whole(shape)[:Y], *patch.box[Y:])
        is_first = patch.box[FRAME].start == 0
        pixels = _dimmed(patch.a[0], white) if is_first else layouts.in_layout(canvas.read(box), "hwc").copy()
        in_any_frame = np.asarray(differences(patch, tolerance)[1].any(0))
        differs = functools.reduce(np.logical_or, np.moveaxis(in_any_frame, 2, 0))
        for channel, value in enumerate(_RED):
            np.copyto(pixels[..., channel], value, where=differs)
        canvas.write(box, layouts.five_axes(pixels, "hwc"))
    _save(canvas, path)


def _dimmed(frame: Array, white: float) -> Array:
    """Gives the mean of the channels as a dark grey in RGB. Values that are not finite count as 0."""
    total = np.zeros(frame.shape[:2])
    for plane in np.moveaxis(frame, 2, 0):
        total += (np.nan_to_num(plane, posinf=0, neginf=0) if plane.dtype.kind == "f" else plane) / np.float64(white)
    grey = (np.abs(total) * (_BRIGHTEST_GREY / frame.shape[2])).astype(UINT8)
    return np.stack([grey] * 3, 2)


def _save(canvas: Reader, path: str) -> None:
    shape = canvas.shape
    with Outputs() as outputs:
        output = Output(extension(path), shape, UINT8)
        writer = formats.BY_NAME[output.ext].create(outputs.new_file(path), output, outputs.new_file)
        outputs.callback(writer.close)
        for rows in spans(shape.height, round_up(max(_PIXELS_A_WRITE // shape.width, 1), writer.grain[0])):
            box = narrowed(whole(shape), Y, rows)
            writer.write(box, canvas.read(box))
        writer.finish(1)
        outputs.publish()
