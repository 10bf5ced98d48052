"""Declares the stages that make channels of other channels, or of a sensor's mosaic."""

from typing import Annotated, Literal

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.content import Content
from imgpipe.graph.neighbours import Mosaic
from imgpipe.graph.nodes import Node
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.taps import gain
from imgpipe.graph.types import CHANNEL, Array, X, Y
from imgpipe.messages.errors import UsageError, counted
from imgpipe.stages.convolution import Divisor, conv
from imgpipe.toolkit import kinds
from imgpipe.toolkit.axes import c_as_channels, channel_count, making_channels
from imgpipe.toolkit.declare import Given, Reads, stage
from imgpipe.toolkit.filtering import bordered, with_room
from imgpipe.toolkit.image import Image, join
from imgpipe.toolkit.options import Border, Fill
from imgpipe.toolkit.srgb import in_srgb

FAMILY = "Colour"

Pattern = Annotated[Literal["rggb", "bggr", "grbg", "gbrg"], "The colours of the top left 2x2 pixels, row by row."]
_AS_NEW_COLOURS = Keeps.PLACES | Keeps.UNIT | Keeps.SCALE

# A quarter of each kernel, out to its centre, in sixteenths. They give a colour: where it was measured; green at red or
# blue; red or blue at green, between two in a row; and red at blue or blue at red.
_QUARTERS = {
    "bilinear": ([[0, 0], [0, 16]], [[0, 4], [4, 0]], [[0, 0], [8, 0]], [[4, 0], [0, 0]]),
    "malvar": (
        [[0, 0, 0], [0, 0, 0], [0, 0, 16]],
        [[0, 0, -2], [0, 0, 4], [-2, 4, 8]],
        [[0, 0, 1], [0, -2, 0], [-2, 8, 10]],
        [[0, 0, -3], [0, 4, 0], [-3, 0, 12]],
    ),
}


@stage(keeps=Keeps.PLACES | Keeps.DETAIL | Keeps.UNIT | Keeps.SCALE, reads=Reads.PIXEL)
def gray(image: Image) -> Image:
    """Turn RGB into grey by BT.601: 0.299 R + 0.587 G + 0.114 B.

    A picture with a colour profile becomes sRGB first. Other grey input passes unchanged.
    """
    return making_channels(in_srgb(image), luma)


def luma(image: Image) -> Image:
    """Gives the grey of an image with three channels, which become sRGB first. One channel passes unchanged."""
    if image.shape.channels == 1:
        return image
    if image.shape.channels != 3:
        raise UsageError(f"needs 3 colour channels, not {image.shape.channels}; check --channels and --layout")
    return plain_luma(in_srgb(image))


def plain_luma(image: Image) -> Image:
    """Weighs three channels as they are, whatever their colour space."""
    red, green, blue = (image.pick(CHANNEL, channel, channel + 1) for channel in range(3))
    if not image.node.exact:
        return red * 0.299 + green * 0.587 + blue * 0.114
    return (red * 299 + green * 587 + blue * 114) / 1000


@stage("--background 128", keeps=Keeps.AS_CURVE | Keeps.UNIT | Keeps.SCALE, reads=Reads.PIXEL)
def rgb(
    image: Image,
    *,
    background: Annotated[
        tuple[float, ...] | None, kinds.NUMBERS, "What shows through alpha: one number, or R,G,B. Default: white."
    ] = None,
) -> Image:
    """Make three channels of any picture: grey is repeated, and alpha is flattened onto a background.

    A picture with a colour profile becomes sRGB.
    """
    if background is not None and len(background) not in (1, 3):
        raise UsageError(f"--background has {len(background)} numbers; give one, or R,G,B")
    if (count := channel_count(image)) not in (1, 3):
        raise UsageError(f"needs 1 or 3 colour channels, not {count}; select some, or check --channels and --layout")
    image = in_srgb(image)._replace(has_bands=False)
    alpha, colours = image.alpha, image._replace(alpha=None)
    if alpha is None:
        return image if count == 3 else join([colours] * 3, CHANNEL)._replace(channels=None)
    flattened = []
    for channel, ground in enumerate(((background or (image.white,)) * 3)[:3]):
        own = colours.pick(CHANNEL, channel % count, channel % count + 1)
        flattened.append((own - ground) * alpha / alpha.white + ground)
    joined = join(flattened, CHANNEL)
    return joined._replace(channels=joined.channels if count == 3 else None)


def _given_by_mix(image: Image, given: Given) -> Content | None:
    """Gives `NUMBERS` if a row of the matrix makes a difference of channels, rather than a colour."""
    rows = np.atleast_2d(given["matrix"]) * np.sign(given["divisor"])
    is_difference = (rows.sum(-1) <= 0) & (rows.min(-1) < 0)
    return Content.NUMBERS if is_difference.any() and not any(given["bias"]) else None


@stage(
    "--matrix '6,-1,-1;-1,6,-1;-1,-1,6' --divisor 4",
    keeps=Keeps.PLACES | Keeps.DETAIL,
    gives=_given_by_mix,
    reads=Reads.PIXEL,
)
def mix(
    image: Image,
    matrix: Annotated[Array, kinds.MATRIX, "A row for each output channel, with a weight for each input channel."],
    *,
    bias: Annotated[tuple[float, ...], kinds.NUMBERS, "Add this after dividing: one number, or one each."] = (0,),
    divisor: Divisor = 1,
) -> Image:
    """Mix channels by a matrix. That is a colour correction, or with '1;1;1' grey to RGB."""
    rows, channels = np.atleast_2d(matrix), channel_count(image)
    if rows.ndim > 2 or rows.shape[1] not in (channels, image.shape.channels):
        raise UsageError(
            f"the matrix has the shape {rows.shape}, but the image has {counted(channels, 'channel')}; "
            f"give {channels} in each row, with ';' between rows"
        )
    if len(bias) not in (1, len(rows)):
        raise UsageError(f"--bias has {len(bias)} numbers for {len(rows)} channels; give one, or one for each")
    return conv(image, [rows[:, :, None, None]], divisor=divisor, bias=bias)


def _check_mosaic(image: Image) -> None:
    if channel_count(image) != 1 or min(image.shape[Y:]) < 2:
        shape = c_as_channels(image).shape
        raise UsageError(f"a mosaic has one channel and at least 2x2 pixels, not {shape}; check the input's options")


def _mosaic_taps(pattern: str, method: str) -> Array:
    """Gives a kernel, in sixteenths, for each row and column of the 2x2 pattern and each of R, G and B."""
    kernels = (np.pad(quarter, (0, len(quarter) - 1), "reflect") for quarter in _QUARTERS[method])
    measured, green, in_row, diagonal = kernels

    def taps(y: int, x: int, colour: str) -> Array:
        own, beside = pattern[2 * y + x], pattern[2 * y + 1 - x]
        if own == "g" != colour:
            return in_row if beside == colour else in_row.T
        return measured if own == colour else green if colour == "g" else diagonal

    return np.array([[[taps(y, x, colour) for colour in "rgb"] for x in (0, 1)] for y in (0, 1)])


@stage("--pattern rggb", example_input="mosaic.png", keeps=_AS_NEW_COLOURS)
def demosaic(
    image: Image,
    *,
    pattern: Pattern,
    method: Annotated[Literal["malvar", "bilinear"], "Malvar, He and Cutler's 5x5 filters, or 3x3 means."] = "malvar",
    border: Border = "reflect",
    value: Fill = 0,
) -> Image:
    """Turn a Bayer mosaic into RGB.

    Only the border reflect keeps the mosaic's colours apart at the edges.
    """
    _check_mosaic(image)
    image = image._replace(has_bands=False)
    taps = _mosaic_taps(pattern, method)
    rim = taps.shape[3] // 2
    taps = np.roll(taps, (rim, rim), (0, 1)) if border == "valid" else taps
    padded, factor = with_room(bordered(image, (rim,) * 4, border, value), gain(taps.reshape(12, -1)) / 16)
    if not padded.node.exact:
        return padded.following(Mosaic.of(padded.node, taps * (factor / 16), padded.precision))
    common = int(np.gcd.reduce(taps, None))
    return padded.following(Mosaic.of(padded.node, taps // common, padded.precision)) / (16 // common)


@stage("--pattern rggb", example_input="mosaic.png", copies_bits=True, keeps=_AS_NEW_COLOURS | Keeps.VALUES)
def bayer(image: Image, *, pattern: Pattern) -> Image:
    """Split a Bayer mosaic into four channels of half the size. They are R, G beside R, G beside B, and B.

    A last row or column that has no partner is left out.
    """
    _check_mosaic(image)
    height, width = (size - size % 2 for size in image.shape[Y:])

    def plane(node: Node, place: int) -> Node:
        return build.pick(build.pick(node, Y, place // 2, height, 2), X, place % 2, width, 2)

    red, blue = pattern.index("r"), pattern.index("b")
    planes = build.join([plane(image.node, place) for place in (red, red ^ 1, blue ^ 1, blue)], CHANNEL)
    return image.placed(2, 2)._replace(
        node=planes, alpha=image.alpha and image.alpha.moved(lambda node: plane(node, 0))
    )
