"""Narrows what is still true of an image, after a stage or an operand has changed it."""

from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import CHANNEL, FRAME, Y
from imgpipe.messages.errors import UsageError
from imgpipe.toolkit.image import Image


def keeping(image: Image, kept: Keeps) -> Image:
    """Gives the image with only those of its claims that are among `kept`."""
    has_channels = Keeps.CHANNELS in kept and image.channels is not None and len(image.channels) == image.shape.channels
    return image._replace(kept=image.kept & kept, channels=image.channels if has_channels else None)


def after_operand(result: Image, image: Image, operand: Image) -> Image:
    """Narrows what is true of a result whose operand brought rows, columns or frames that the image does not have.

    It refuses an operand that lies on another map grid, or whose extra channels may be frames.
    """
    if any(own > old for own, old in zip(operand.shape[Y:], image.shape[Y:], strict=True)):
        result = keeping(result, ~Keeps.PLACES)
    if operand.shape[FRAME] > image.shape[FRAME]:
        for name in dict(operand.frame_axes) or [""]:
            result = result._replace(placement=result.placement.picking(name, image.shape.frames, None))
    if operand.has_guessed_channels and operand.shape[CHANNEL] > image.shape[CHANNEL]:
        count = operand.shape.channels
        raise UsageError(
            f"the operand's first axis may be {count} channels or {count} frames; give --layout chw or --layout nhw"
        )
    if not _share_a_grid(image, operand):
        raise UsageError(
            "the operand lies on another map grid, so its pixels show other places; warp it first, as with gdalwarp, "
            "or convert it to .npy to go pixel by pixel"
        )
    return result


def _share_a_grid(image: Image, operand: Image) -> bool:
    """Tells whether the two lie on the same map grid, or else that cannot be told."""
    if image.grid is None or operand.grid is None or image.shape[Y:] != operand.shape[Y:]:
        return True
    ours, theirs = image.grid.after(image.placement), operand.grid.after(operand.placement)
    return ours.matches(theirs, image.shape.width, image.shape.height)
