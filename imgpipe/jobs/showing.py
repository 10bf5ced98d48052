"""Makes sure that a picture or a video shows the result: its true colours, and no results as alpha or frames."""

from imgpipe.formats.shared import colours
from imgpipe.formats.shared.base import Format, Input, Output
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.graph.colour_spaces import Space, needs_tone_mapping
from imgpipe.graph.content import Content
from imgpipe.messages.errors import UsageError
from imgpipe.pipeline.compose import Composed


def check_unnamed_axis(source: Input, chosen: Format, output: Output) -> None:
    """Refuses to show an array's first axis, which no --layout names and which may be results, as alpha or frames."""
    if not chosen.is_for_viewing or source.format.picture or not source.format.holds_numbers:
        return
    shape, metadata = source.shape, source.metadata
    has_unnamed_frames = "layout" in source.used and not (metadata.axes or metadata.is_stack_of_files)
    if source.has_guessed_channels and shape.channels in (2, 4) and output.shape.channels == shape.channels:
        fate = "become alpha"
    elif has_unnamed_frames and shape.frames == output.shape.frames == 2:
        fate = "become two frames"
    else:
        return
    raise UsageError(
        f"the array's first axis would {fate}; if it holds a filter's results, give that filter --axis or "
        f"--magnitude, and otherwise give --layout {source.layout}"
    )


def needs_srgb(chosen: Format, output: Output, composed: Composed, metadata: Metadata, matrix: str | None) -> bool:
    """Tells whether a file must become sRGB since it cannot state its colour space. HDR cannot, and is refused.

    `metadata` is the input's, and `matrix` is that of --yuv. Arrays, and TIFFs that serve as such, keep numbers.
    """
    image = composed.images[-1]
    space = colours.stated_space(metadata, 3) if output.metadata.palette else image.space
    if space is None or not (chosen.picture or chosen.is_for_viewing) or _states(chosen, output, space):
        return False
    if output.metadata.palette:
        return not space.hdr and space.differs_from_srgb
    is_widened = image.content is Content.NUMBERS and str(composed.pixel_type) != str(image.pixel_type)
    is_array = output.dtype.kind != "u" or (is_widened and not chosen.is_for_viewing)
    if is_array or image.content not in (Content.PICTURE, Content.NUMBERS) or (output.packing and matrix == "bt2020"):
        return False
    if space.hdr:
        raise needs_tone_mapping(space, f"which this {chosen.name.upper()} cannot say, unlike a PNG with its metadata")
    return output.colours == space.channels and space.differs_from_srgb


def _states(chosen: Format, output: Output, space: Space) -> bool:
    """Tells whether a file will say what its colours are. A profile beside a named space stands in for it."""
    metadata, carried = output.metadata, chosen.carried(output)
    has_profile = "icc" in carried and bool(metadata.icc) and Space.of_profile(metadata.icc or b"").hdr == space.hdr
    return has_profile or ("colour_chunks" in carried and bool(metadata.colour_chunks) and not space.icc)


def as_srgb(metadata: Metadata, known: Metadata) -> Metadata:
    """Gives the metadata of a file that becomes sRGB. If it has a palette, that has its colours."""
    if metadata.palette and (space := colours.stated_space(known, 3)):
        metadata = metadata._replace(palette=colours.palette_in_srgb(metadata.palette, space))
    return colours.without_space(metadata)
