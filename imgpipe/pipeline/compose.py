"""Applies steps to an input of a known shape and type, which gives the graph to run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgpipe.formats.shared.base import Input
from imgpipe.formats.shared.colours import space_of
from imgpipe.graph import build
from imgpipe.graph.colour_spaces import Space
from imgpipe.graph.content import Content
from imgpipe.graph.layout import FrameAxes
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.packing import Packing
from imgpipe.graph.placement import Grid
from imgpipe.graph.provenance import Keeps, Provenance
from imgpipe.graph.tables import Finding, Table
from imgpipe.graph.types import CHANNEL, INT128, UINT8, PixelType, Scaling, Shape, is_integer
from imgpipe.graph.validity import Validity
from imgpipe.graph.values import Source
from imgpipe.messages import notes
from imgpipe.pipeline.builder import Builder, Question
from imgpipe.pipeline.marking import Marking, with_marks
from imgpipe.pipeline.operands import Operands, unit_of, voxel_of
from imgpipe.pipeline.psfs import spacing_in_metres
from imgpipe.pipeline.result_type import Room, result_type
from imgpipe.pipeline.steps import Step
from imgpipe.storage.boxes import Reader
from imgpipe.toolkit import alpha as alphas
from imgpipe.toolkit import axes, kinds, missing, packing
from imgpipe.toolkit.checks import with_room_for_labels, with_room_for_values
from imgpipe.toolkit.declare import IN_PLACE
from imgpipe.toolkit.image import Image, UsedPsf, precision_for
from imgpipe.toolkit.rounding import to_pixels
from imgpipe.toolkit.srgb import in_srgb
from imgpipe.toolkit.whites import alpha_as


class Composed(NamedTuple):
    """Holds the graph of a chain for one input, with what a job has to know to run it and to write its result."""

    root: Node
    """What is written: `pixels`, with marks for the missing ones, or packed."""
    pixels: Node
    """The result in its pixel type, with any alpha as the last channel."""
    missing: Validity | None
    """Which of the pixels are missing, if any may be. It has no flags for alpha."""
    source: Source
    mask: Source | None
    """The source of the input's mask, if it has one."""
    operands: dict[Source, Reader]
    """The readers of operands. They are kept out of the graph, which caches hold on to."""
    images: list[Image]
    """The input, and the values after each step."""
    notes: list[notes.Note]
    has_wide_sums: bool
    """Whether any node needs 128-bit integers, which are slow."""
    pixel_type: PixelType
    shape: Shape
    """The shape of the pixels, which `root` may pack."""
    provenance: Provenance
    axes: FrameAxes
    luma: list[Image]
    """Like `images`, but of Y alone, if a video's planes are filtered apart."""
    asker: str | None = None
    """The stage that waits for a finding. If there is one, this graph only computes its `table`."""

    @property
    def table(self) -> Table | None:
        """Gives the table that a stage of the chain has made, if any."""
        return next((image.table for image in reversed(self.images) if image.table), None)

    @property
    def used_psf(self) -> UsedPsf | None:
        return next((image.used_psf for image in self.images if image.used_psf), None)

    @property
    def has_alpha(self) -> bool:
        return self.images[-1].alpha is not None

    def marked(self, marking: Marking) -> "Composed":
        """Gives the same graph for an output that marks missing pixels in this way."""
        if self.missing is None:
            return self
        root = with_marks(
            self.pixels, self.missing.flags, self.missing.missing.shape.channels, marking, self.provenance.kept
        )
        return self._replace(root=root, pixel_type=marking.wider_type or self.pixel_type)


class Reading(NamedTuple):
    """Holds what a file says of its values. Most fields become those of the first `Image`, which describes them."""

    has_alpha: bool = False
    pixel_type: PixelType | None = None
    axes: FrameAxes = ()
    packing: Packing | None = None
    maximum: int | None = None
    nodata: str | None = None
    """The nodata value as text, since this is a key and NaN would equal no other."""
    mask_channels: int = 0
    grid: Grid | None = None
    has_guessed_channels: bool = False
    has_mixed_frames: bool = False
    has_bands: bool = False
    is_live: bool = False
    spacing: tuple[float, ...] = (0, 0, 0)
    """The metres from one voxel to the next along x, y and z, or 0 where the file does not say."""
    is_placed: bool = False
    has_classes: bool = False
    scaling: Scaling = ()
    voxel: tuple[float, float, float] = (1, 1, 1)
    space: Space | None = None
    unit: tuple[str, float] = "", 0
    findings: tuple[Finding, ...] = ()
    """The findings that have been computed for this input so far, in the order of their stages."""
    extents: tuple[tuple[int, int, int, int], ...] = ()
    blank: int = 0

    @classmethod
    def of(cls, source: Input, *, with_grid: bool) -> "Reading":
        """Gathers the reading of an opened input.

        Only operands need the grid, and without it a map's tiles share a graph.
        """
        metadata = source.metadata
        return cls(
            has_alpha=source.has_alpha,
            pixel_type=source.pixel_type,
            axes=metadata.axes,
            packing=source.packing,
            maximum=metadata.maximum,
            nodata=None if metadata.nodata is None else repr(metadata.nodata),
            mask_channels=source.mask.shape.channels if source.mask else 0,
            grid=metadata.grid if with_grid else None,
            has_guessed_channels=source.has_guessed_channels,
            has_mixed_frames=metadata.has_mixed_frames,
            has_bands=source.has_bands,
            is_live=source.values.arriving,
            spacing=spacing_in_metres(metadata),
            is_placed=bool(metadata.geo or metadata.fits),
            has_classes=metadata.has_classes,
            scaling=metadata.scaling,
            voxel=voxel_of(metadata),
            space=space_of(source),
            unit=unit_of(metadata),
            findings=source.findings,
            extents=source.extents,
            blank=source.blank,
        )


class Wanted(NamedTuple):
    """Says what is asked of the result."""

    pixel_type: kinds.OutType | None = None
    room: Room = Room()
    packing: Packing | None = None
    drops_alpha: bool = False
    splits: bool = False
    """Whether each channel gets a file, for which a stack's C axis counts as channels."""
    srgb: bool = False
    """Whether its colours are to become sRGB, for an output that cannot state another space."""


def compose(
    steps: Sequence[Step], source: Source, operands: Operands, reading: Reading = Reading(), wanted: Wanted = Wanted()
) -> Composed:
    """Builds the graph of these steps for an input.

    Only the graph shows whether a video's chroma must be sited. If it must, the graph is built again.
    """
    composed = _composed(steps, source, operands, reading, wanted)
    if (
        composed.asker
        or not reading.packing
        or not packing.needs_siting(reading.packing, wanted.packing, composed.provenance)
    ):
        return composed
    read, written = (each and each._replace(heeds_siting=True) for each in (reading.packing, wanted.packing))
    return _composed(steps, source, operands, reading._replace(packing=read), wanted._replace(packing=written))


def _composed(steps: Sequence[Step], source: Source, operands: Operands, reading: Reading, wanted: Wanted) -> Composed:
    """Builds the graph once: the first image, the steps, and then the pixels to write."""
    mask = build.source(source.shape._replace(channels=reading.mask_channels), UINT8) if reading.mask_channels else None
    with notes.gathered() as noted:
        first = _first_image(source, reading, wanted)
        before = _shape_with_alpha(first)
        first = _with_validity(_dropping_alpha(first, wanted), mask, reading)
        try:
            yuv, images, data = _applied(steps, source, first, operands, reading)
        except Question as question:
            return _asking(question, first, source, mask)
        images[-1] = in_srgb(images[-1]) if wanted.srgb else images[-1]
        image = images[-1] if wanted.pixel_type is None else images[-1].numeric()
        own_channels, splits_c = _channels(_planes(image)), wanted.splits and axes.has_c_axis(image) and not image.alpha
        image = axes.c_as_channels(image) if splits_c else image
        has_pixels = not (steps and steps[-1].table_target == IN_PLACE)
        image, pixel_type = (
            _typed(image, first, steps, wanted, source, data) if has_pixels else (image, image.pixel_type)
        )
    # A NaN that was only moved is as valid as it was.
    flags = (
        image.validity.flags if image.validity and all(step.copies_bits for step in steps) else missing.flags_of(image)
    )
    root = pixels = build.join([to_pixels(plane, pixel_type) for plane in _planes(image)], CHANNEL)
    if wanted.packing:
        root = (
            packing.packed_planes([plane[-1] for plane in yuv], wanted.packing)
            if wanted.packing.apart
            else packing.packed(missing.zeroed(image, flags), wanted.packing)
        )
    composed = Composed(
        root=root,
        pixels=pixels,
        missing=None if flags is None or wanted.packing else Validity.of(flags, image.shape),
        source=source,
        mask=mask,
        operands=data,
        images=images,
        notes=noted,
        has_wide_sums=any(node.dtype == INT128 for node in ordered(root)),
        pixel_type=pixel_type,
        shape=pixels.shape,
        provenance=Provenance(image.placement, own_channels, image.kept, before, pixels.shape, splits_c)._replace(
            has_classes=image.has_classes, is_physical=bool(first.scaling and not image.scaling)
        ),
        axes=image.frame_axes,
        luma=yuv[0] if yuv else [],
    )
    return composed.marked(Marking())


def _asking(question: Question, first: Image, source: Source, mask: Source | None) -> Composed:
    """Gives the graph of the table that a stage waits for."""
    values = question.table.values
    return Composed(
        root=values,
        pixels=values,
        missing=None,
        source=source,
        mask=mask,
        operands=question.data,
        images=[first._replace(table=question.table)],
        notes=[],
        has_wide_sums=False,
        pixel_type=values.dtype,
        shape=values.shape,
        provenance=Provenance(first.placement, None, Keeps.NOTHING, first.shape, values.shape),
        axes=(),
        luma=[],
        asker=question.stage,
    )


def _typed(
    image: Image, first: Image, steps: Sequence[Step], wanted: Wanted, source: Source, data: dict[Source, Reader]
) -> tuple[Image, PixelType]:
    """Gives the result and its type. Where it must not saturate but might, its values are checked as they pass."""
    if wanted.pixel_type is None:
        pixel_type = result_type(image, wanted.room, source, data)
        if image.content is Content.NUMBERS and is_integer(pixel_type) and not wanted.room.is_picture:
            image = with_room_for_values(image, pixel_type, "give --out-dtype float64")
        if wanted.room.marks_alpha and str(pixel_type) != str(image.pixel_type):
            image = image._replace(alpha=alpha_as(image, pixel_type))
    else:
        pixel_type = first.pixel_type if isinstance(wanted.pixel_type, str) else wanted.pixel_type
        if not steps:
            remedy = f"convert never saturates: use depth --to {pixel_type} to scale them, or clamp --to {pixel_type}"
            image = with_room_for_values(image, pixel_type, remedy)
    return with_room_for_labels(image, pixel_type), pixel_type


def _applied(
    steps: Sequence[Step], source: Source, first: Image, operands: Operands, reading: Reading
) -> tuple[list[list[Image]], list[Image], dict[Source, Reader]]:
    """Applies the steps to the first image, or to a video's Y, U and V if those are filtered apart.

    It gives Y, U and V at each step, or an empty list; the image at each step; and the readers of operands.
    """
    if reading.packing and reading.packing.apart:
        from imgpipe.pipeline.video_planes import filtered

        return filtered(steps, source, reading.packing, first, operands)
    builder = Builder(first, operands, reading.nodata, reading.findings, reading.blank)
    return [], builder.chain(steps, first, "" if len(steps) == 1 else "stage"), builder.data


def _first_image(source: Source, reading: Reading, wanted: Wanted) -> Image:
    image = packing.unpacked(source, reading.packing) if reading.packing else Image.of(source, reading.pixel_type)
    image = image._replace(
        axes=reading.axes,
        maximum=reading.maximum,
        grid=reading.grid,
        has_guessed_channels=reading.has_guessed_channels,
        has_mixed_frames=reading.has_mixed_frames,
        has_bands=reading.has_bands,
        space=reading.space,
        is_live=reading.is_live,
        input_spacing=reading.spacing,
        input_unit=reading.unit,
        is_placed=reading.is_placed,
        content=Content.CLASSES if reading.has_classes else Content.PICTURE,
        scaling=reading.scaling,
        input_voxel=reading.voxel,
        extents=reading.extents,
    )
    if isinstance(wanted.pixel_type, np.dtype) and not is_integer(wanted.pixel_type):
        image = image._replace(precision=max(image.precision, precision_for(wanted.pixel_type)))
    return alphas.split(image) if reading.has_alpha else image


def _shape_with_alpha(image: Image) -> Shape:
    return image.shape if image.alpha is None else image.shape._replace(channels=image.shape.channels + 1)


def _dropping_alpha(image: Image, wanted: Wanted) -> Image:
    if wanted.drops_alpha and image.alpha is None:
        alphas.note_none()
    return image._replace(alpha=None) if wanted.drops_alpha else image


def _with_validity(image: Image, mask: Source | None, reading: Reading) -> Image:
    if mask is not None:
        return missing.marked_by_mask(image, mask)
    return missing.marked_by_value(image, None if reading.nodata is None else kinds.number(reading.nodata))


def _planes(image: Image) -> list[Image]:
    """Gives an image, and then its alpha if it has one."""
    return [image] if image.alpha is None else [image, image.alpha]


def _channels(planes: list[Image]) -> Sequence[int] | None:
    """Gives the input's channel for each channel of these planes, or None if any are new."""
    if any(plane.channels is None for plane in planes):
        return None
    return planes[0].channels if len(planes) == 1 else [each for plane in planes for each in plane.channels or ()]
