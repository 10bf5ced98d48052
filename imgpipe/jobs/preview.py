"""Draws the labelled contact sheet of --preview: one frame of the input, and of each channel of each result."""

import math
import os

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from imgpipe.graph import build
from imgpipe.graph.layout import FrameAxes
from imgpipe.graph.types import (
    FRAME,
    Array,
    Box,
    Narrow,
    PixelType,
    Shape,
    Y,
    ceil_div,
    narrowed,
    stored,
    white,
    whole,
)
from imgpipe.jobs.destination import Piece
from imgpipe.pipeline.compose import Composed
from imgpipe.run.executor import Data, Executor
from imgpipe.storage.boxes import Forwarding, Reader, Writer
from imgpipe.storage.scans import Level, for_scan
from imgpipe.toolkit.axes import sizes_around

# In pixels: the longer side of a panel's picture, the gap between panels, and the height of a caption.
_PANEL, _MARGIN, _CAPTION = 390, 12, 38
_MOST_PANELS = 64
_PAPER, _INK = (250, 250, 250), (30, 30, 30)
# The colours from the most negative value, through zero, to the most positive.
_DIVERGING = np.array([(5, 48, 97), (67, 147, 195), (247, 247, 247), (214, 96, 77), (103, 0, 31)])
_NOT_FINITE = (0, 200, 0)
# Values are drawn by their sign once the negative ones reach this share of the positive, in number and in sum.
_SIGNED_SHARE = 0.2


def _stride(shape: Shape) -> int:
    """Gives the distance between sampled rows and columns, which leaves a few samples for each pixel of a panel."""
    return ceil_div(max(shape.height, shape.width), _PANEL * (3 if shape.results * shape.channels <= 8 else 1))


def _shown_frame(axes: FrameAxes) -> tuple[int, str]:
    """Gives the frame to draw, and words for its title. It is the first, but of a volume the middle slice."""
    if dict(axes).get("z", 1) == 1:
        return 0, ""
    _, slices, inner = sizes_around(axes, "z")
    return slices // 2 * inner, f", z {slices // 2}"


class Sheet(Forwarding):
    """Passes strips on to another writer, and keeps samples of them, from which it draws the sheet."""

    def __init__(
        self, target: Writer, composed: Composed, in_type: PixelType, out_type: PixelType, *, has_labels: bool
    ) -> None:
        super().__init__(target)
        self._is_drawing = self._is_drawn = False
        self._in_type, self._out_type = in_type, out_type
        self._has_labels = has_labels
        self._input_frame, self._input_slice = _shown_frame(composed.images[0].frame_axes)
        self._frame, self._slice = _shown_frame(composed.axes)
        shape = composed.shape
        self._shape, self._stride = shape, _stride(shape)
        self._samples = np.zeros((*shape[1:3], *(ceil_div(size, self._stride) for size in shape[3:])), stored(out_type))

    def write(self, box: Box, values: Array) -> None:
        if not self._is_drawing:
            self.target.write(box, values)
        frame = 0 if self._is_drawing else self._frame
        if box[FRAME].start <= frame < box[FRAME].stop and (self._is_drawing or not self._is_drawn):
            rows, columns = (slice(-span.start % self._stride, None, self._stride) for span in box[3:])
            top, left = (ceil_div(span.start, self._stride) for span in box[3:])
            kept = values[frame - box[FRAME].start, :, :, rows, columns]
            self._samples[:, :, top : top + kept.shape[2], left : left + kept.shape[3]] = kept

    def see_result(self, executor: Executor, composed: Composed, data: Data) -> None:
        """Takes the result's samples by running this graph, rather than from the strips that it passes on."""
        self._is_drawing = True
        executor.run(build.pick(composed.root, FRAME, self._frame, self._frame + 1), data, self)
        self._is_drawing, self._is_drawn = False, True

    def see_input(self, values: Reader) -> None:
        """Reads the samples of the input's frame."""
        shape = values.shape
        stride, frame = _stride(shape), narrowed(whole(shape), FRAME, (self._input_frame, self._input_frame + 1))
        values = for_scan(
            values, [Level(1, [frame]), Level(ceil_div(shape.height, stride), [narrowed(frame, Y, (0, 1))])]
        )
        rows = [
            values.read(narrowed(frame, Y, (y, y + 1)))[0, 0, ..., ::stride].copy()
            for y in range(0, shape.height, stride)
        ]
        self._input, self._input_shape = np.concatenate(rows, 1), shape

    def drawn(self, input_name: str, pieces: list[Piece]) -> Array:
        """Draws the sheet, and gives its pixels as (H, W, 3) uint8."""
        shown = self._input[:3] if len(self._input) in (3, 4) else self._input[:1]
        title = f"input: {os.path.basename(input_name)}{self._input_slice}"
        panels = [_panel(shown, title, self._input_shape, self._in_type)]
        cells = list(np.ndindex(self._samples.shape[:2]))
        for result, channel in cells[:_MOST_PANELS]:
            piece = next(p for p in pieces if result < p.results.stop and channel < p.channels.stop)
            title = os.path.basename(piece.path or "stdout") + self._slice
            for noun, number, span in (("result", result, piece.results), ("channel", channel, piece.channels)):
                title += f", {noun} {number}" if span.stop - span.start > 1 else ""
            title += f" (of {len(cells)})" if len(cells) > _MOST_PANELS else ""
            panels.append(
                _panel(self._samples[result, channel, None], title, self._shape, self._out_type, self._has_labels)
            )
            if (
                self._has_labels
                and len(cells) == 1
                and self._shape[Y:] == self._input_shape[Y:]
                and self._shape.height > 1
            ):
                panels.append(_with_outlines(panels[0], self._samples[0, 0]))
        across = len(panels) if len(panels) <= 4 else math.ceil(math.sqrt(len(panels)))
        width, height = _PANEL + _MARGIN, max(panel.height for panel in panels) + _MARGIN
        sheet = Image.new("RGB", (across * width + _MARGIN, ceil_div(len(panels), across) * height + _MARGIN), _PAPER)
        for index, panel in enumerate(panels):
            sheet.paste(panel, (_MARGIN + index % across * width, _MARGIN + index // across * height))
        return np.asarray(sheet)


def _panel(planes: Array, title: str, shape: Shape, pixel_type: PixelType, has_labels: bool = False) -> Image.Image:
    """Draws one panel under its caption: a picture of one or three planes, or a plot of a single row."""
    values = planes.real.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    note = f"{shape.width}x{shape.height} {pixel_type.name}, {low:.5g} to {high:.5g}"
    if shape.height == 1 and shape.width > 1:
        picture = _plot(values[0, 0], low, high)
    else:
        is_scaled = pixel_type.kind == "u" and (isinstance(pixel_type, Narrow) or pixel_type.itemsize == 1)
        ends = (0, white(pixel_type)) if is_scaled else (low, high)
        is_signed = len(values) == 1 and _is_signed(finite)
        picture = Image.fromarray(_label_colours(values[0]) if has_labels else _colours(values, ends, is_signed))
        scale = _PANEL / max(picture.size)
        size = (max(round(picture.width * scale), 1), max(round(picture.height * scale), 1))
        picture = picture.resize(size, Image.Resampling.NEAREST if scale >= 1 or has_labels else Image.Resampling.BOX)
        note += ", blue < 0 < red" if is_signed else ""
    panel = Image.new("RGB", (_PANEL, _CAPTION + picture.height), _PAPER)
    panel.paste(picture, (0, _CAPTION))
    label = f"{title}\n{note}".encode("latin-1", "replace").decode("latin-1")
    ImageDraw.Draw(panel).multiline_text((0, 0), label, _INK, ImageFont.load_default(14))
    return panel


def _with_outlines(input_panel: Image.Image, labels: Array) -> Image.Image:
    """Draws the rim of each object over the input's panel, in the object's colour."""
    pixels = np.array(input_panel)
    pixels[:_CAPTION] = _PAPER
    scale = _PANEL / max(labels.shape)
    sizes = [max(round(size * scale), 1) for size in labels.shape]
    places = ((np.arange(new) * 2 + 1) * old // (2 * new) for new, old in zip(sizes, labels.shape, strict=True))
    shown = np.nan_to_num(labels[np.ix_(*places)])
    around = np.pad(shown, 1, "edge")
    neighbours = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    is_rim = (shown != 0) & np.any([each != shown for each in neighbours], 0)
    pixels[_CAPTION:, : sizes[1]][is_rim] = _label_colours(shown, is_vivid=True)[is_rim]
    panel = Image.fromarray(pixels)
    ImageDraw.Draw(panel).text((0, 0), "outlines over the input", _INK, ImageFont.load_default(14))
    return panel


def _is_signed(values: Array) -> bool:
    """Tells values that swing both ways, as a gradient's do, from a picture with some overshoot, noise or outliers."""
    below, above = -values[values < 0], values[values > 0]
    if not below.size or below.size < _SIGNED_SHARE * above.size:
        return False
    return bool((below / values.size).sum() >= _SIGNED_SHARE * (above / values.size).sum())


def _colours(values: Array, ends: tuple[float, float], is_signed: bool) -> Array:
    """Turns planes into RGB: from black to white between the `ends`, or from blue to red if `is_signed`."""
    (low, high), finite = ends, np.isfinite(values)
    values = np.where(finite, values, 0)
    if is_signed:
        stops = np.linspace(-1, 1, len(_DIVERGING))
        rgb = np.stack([np.interp(values[0] / max(-low, high), stops, ramp) for ramp in _DIVERGING.T], 2)
    else:
        levels = ((values / 2 - low / 2) / (high / 2 - low / 2 or 1)).clip(0, 1)
        rgb = np.broadcast_to(np.moveaxis(levels * 255, 0, 2), (*values.shape[1:], 3))
    return np.where(np.expand_dims(finite.all(0), 2), np.rint(rgb), _NOT_FINITE).astype(np.uint8)


def _label_colours(labels: Array, *, is_vivid: bool = False) -> Array:
    """Gives each label an RGB colour, and the background black.

    Multiples of irrational numbers keep the hues and shades of near labels far apart. Vivid colours are all bright, so
    that thin lines of them show on a picture.
    """
    numbers = np.nan_to_num(labels)
    hue, saturation, value = (numbers * factor % 1 for factor in (0.6180339887, 0.4142135624, 0.7320508076))
    if is_vivid:
        saturation, value = np.full_like(hue, 0.5), np.ones_like(hue)
    shades = np.dstack([hue, 0.5 + saturation / 2, np.where(numbers != 0, 0.6 + 0.4 * value, 0)])
    planes = [Image.fromarray((plane * 255).astype(np.uint8)) for plane in np.moveaxis(shades, 2, 0)]
    return np.asarray(Image.merge("HSV", planes).convert("RGB"))


def _plot(signal: Array, low: float, high: float) -> Image.Image:
    """Draws a signal as a line, with `low` at the bottom and `high` at the top."""
    picture = Image.new("RGB", (_PANEL, _PANEL // 2), "white")
    levels = (np.where(np.isfinite(signal), signal, low) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    points = zip(
        np.linspace(0, _PANEL - 1, len(signal)).tolist(), ((1 - levels) * (picture.height - 1)).tolist(), strict=True
    )
    ImageDraw.Draw(picture).line(list(points), tuple(_DIVERGING[0].tolist()))
    return picture
