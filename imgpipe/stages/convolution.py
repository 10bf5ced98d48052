"""Declares the stages that filter with the user's own taps."""

import functools
from collections.abc import Callable, Iterable
from typing import Annotated, Literal

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.content import Content
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.taps import canonical
from imgpipe.graph.types import CHANNEL, RESULT, Array, Range, Shape, is_integer
from imgpipe.messages.errors import UsageError
from imgpipe.toolkit import fills, kinds
from imgpipe.toolkit.axes import making_channels
from imgpipe.toolkit.declare import Effective, Given, stage
from imgpipe.toolkit.filtering import correlate
from imgpipe.toolkit.image import Image, join
from imgpipe.toolkit.options import OUTSIDE, Fill, Stride
from imgpipe.toolkit.stacks import Along, correlate_frames, frame_count, has_volumes, in_depth

FAMILY = "Convolution"

Flip = Annotated[bool, "Reverse the taps first: true convolution. The anchor counts in the reversed taps."]
Divisor = Annotated[float, "Divide the sums by this."]
Normalize = Annotated[bool, "Divide by the sum of the taps."]
KernelBorder = Annotated[str | None, kinds.BORDER, f"{OUTSIDE} Default: constant, or with --normalize replicate."]
Bias = Annotated[
    tuple[float, ...],
    kinds.BIAS,
    "Add this after dividing: one number, or one for each kernel; inline, a text file or .npy.",
]
_FOR_FRAMES = Effective(lambda given: given["axis"] == "z", "without --axis z")
_FOR_VOLUMES = Effective(lambda given: given["kernel_layout"] == "zyx", "without --kernel-layout zyx")
_AXES_OF_LAYOUT = {"kcrs": 4, "krsc": 4, "zyx": 3, "bank": 3}
_FOR_MORE_AXES = Effective(
    lambda given: given["kernel"][0].ndim == _AXES_OF_LAYOUT[given["kernel_layout"]],
    "on a kernel with another number of axes; leave it out",
)


def _is_volume(given: Given) -> bool:
    return given.get("kernel_layout") == "zyx" and given["kernel"][0].ndim == 3


def _averages(given: Given, tolerance: float = 0.01) -> bool:
    """Tells whether each kernel leaves a flat image as it is. The default tolerance allows for rounded taps."""
    if any(given["bias"]) or any(taps.ndim == 4 for taps in given["kernel"]):
        return False
    sums = np.concatenate([np.atleast_2d(taps).sum((-2, -1), float).ravel() for taps in given["kernel"]])
    sums = sums.sum(keepdims=True) if _is_volume(given) else sums
    return bool(given["normalize"] or np.allclose(sums, given["divisor"], rtol=tolerance, atol=0))


def _given(image: Image, given: Given) -> Content | None:
    """Gives `NUMBERS`, unless the taps of each kernel sum to 1 once they are divided."""
    return None if _averages({**given, "bias": (0,)}) else Content.NUMBERS


def _kept(given: Given) -> Keeps:
    if any(taps.ndim == 4 for taps in given["kernel"]):
        return Keeps.PLACES
    return Keeps.AS_AVERAGE if _averages(given, tolerance=1e-5) else Keeps.AS_FILTER


def _kept_by_row(given: Given) -> Keeps:
    return _kept(given) | Keeps.DETAIL if given["axis"] == "z" else _kept(given)


def _looks_like_a_volume(taps: Array) -> bool:
    """Tells the planes of a 3-D blur from the kernels of a bank, which differ, and are scaled alike or have signs."""
    if len(taps) < 3:
        return False
    sums = taps.sum((1, 2), float)
    peaks_inside = sums.min() > -0.01 * sums.max() and sums[1:-1].max() > 1.01 * max(sums[0], sums[-1], 0)
    return bool((taps == taps[0]).all() or (peaks_inside and taps.min() > -0.1 * taps.max()))


def _check_is_bank(image: Image, taps: Array) -> None:
    """Refuses a 3-D kernel that may be meant for a volume. On frames with no Z axis, its taps decide that."""
    if taps.ndim != 3 or len(taps) == 1:
        return
    if has_volumes(image) or (frame_count(image, None) > 1 and _looks_like_a_volume(taps)):
        raise UsageError(
            "a 3-D kernel on a stack is ambiguous; give --kernel-layout zyx to filter the volume, "
            f"or --kernel-layout bank for {len(taps)} results of each frame"
        )


def _border(asked: str | None, normalize: bool) -> str:
    """Gives the border to use. Zeros would put a dark frame round a mean."""
    return asked or ("replicate" if normalize else "constant")


@stage("--kernel '1,2,1;2,4,2;1,2,1' --divisor 16", averages=_averages, keeps=_kept, gives=_given)
def conv(
    image: Image,
    kernel: Annotated[list[Array], kinds.KERNELS, "Inline (';' between rows), a text file or .npy. Repeat for a bank."],
    *,
    border: KernelBorder = None,
    value: Fill = 0,
    anchor: Annotated[
        tuple[int, int] | None, kinds.POINT, "The tap over the output. Default: width//2,height//2."
    ] = None,
    flip: Flip = False,
    divisor: Divisor = 1,
    normalize: Normalize = False,
    bias: Bias = (0,),
    stride: Stride = (1, 1),
    dilation: Annotated[tuple[int, int], kinds.STEPS, "The distance between taps."] = (1, 1),
    kernel_layout: Annotated[
        Literal["kcrs", "krsc", "zyx", "bank"],
        _FOR_MORE_AXES,
        "The order of a 4-D kernel's axes; or whether a 3-D one is a volume's (zyx) or a bank.",
    ] = "kcrs",
    along: Annotated[Along, _FOR_VOLUMES] = None,
) -> Image:
    """Cross-correlate with any 2-D kernel, a bank of them, or a network layer.

    A 2-D kernel filters each channel. A (K,R,S) array is a bank and gives K results, unless its layout is zyx; on a
    volume the layout has to be given. A 4-D array mixes C channels into K.
    Nothing is normalised unless asked. A 3x3 colour matrix is not a 2-D kernel: that is `mix`.
    """
    kernels = [_as_applied(taps, kernel_layout, flip) for taps in kernel]
    first, border = kernels[0], _border(border, normalize)
    is_volume = first.ndim == 3 and kernel_layout == "zyx"
    if len(kernels) > 1 and (is_volume or any(taps.ndim == 4 for taps in kernels)):
        raise UsageError(f"a {3 if is_volume else 4}-D kernel cannot be part of a bank; give it as the only --kernel")
    in_plane = functools.partial(correlate, border=border, value=value, anchor=anchor, stride=stride, dilation=dilation)

    def finished(sums: Image, singles: Iterable[Array], axis: int) -> Image:
        return _scaled(sums, [_divisor(taps, divisor, normalize) for taps in singles], bias, axis)

    def in_volume(own: Image, fill: float) -> Image:
        window = functools.partial(
            _summed_layers, first[::-1] if flip else first, functools.partial(in_plane, value=fill)
        )
        sums = in_depth(own, along, len(first), border, fill, window)
        # Alpha has yet to follow any change of size within a frame.
        return sums._replace(
            alpha=sums.alpha and in_plane(sums.alpha._replace(alpha=sums.alpha), first[0], value=0).alpha
        )

    if is_volume:
        return finished(fills.each_with_its_own(image, value, in_volume), [first], RESULT)
    if first.ndim == 4:
        return _as_layer(image, first, lambda pixels: finished(in_plane(pixels, first), first, CHANNEL))
    if len(kernels) == 1 and kernel_layout != "bank":
        _check_is_bank(image, first)
    singles = [single for taps in kernels for single in taps.reshape(-1, *taps.shape[-2:])]
    if len(kernels) > 1 and len({single.shape for single in singles}) == 1:  # as one bank, they share their loads
        kernels = [np.stack(singles)]
    return finished(_bank(image, [in_plane(image, taps) for taps in kernels]), singles, RESULT)


def _as_applied(taps: Array, layout: str, flip: bool) -> Array:
    """Gives the taps with rows and columns as their last axes, in the order in which they meet the pixels."""
    taps = np.atleast_2d(taps)
    taps = np.moveaxis(taps, 3, 1) if taps.ndim == 4 and layout == "krsc" else taps
    return taps[..., ::-1, ::-1] if flip else taps


def _summed_layers(taps: Array, in_plane: Callable[[Image, Array], Image], layers: list[Image]) -> Image:
    """Filters each layer of a volume with its own plane of the taps, and adds them up."""
    sums = [in_plane(layer, plane) for layer, plane in zip(layers, taps, strict=True)]
    return sum(sums[1:], sums[0])


def _as_layer(image: Image, taps: Array, work: Callable[[Image], Image]) -> Image:
    """Does the work of a network layer on the pixels' channels if the taps match those, and else on a C axis.

    So a layer that takes one channel colours each plane of a stack.
    """
    return work(image) if taps.shape[1] == image.shape.channels else making_channels(image, work)


@stage("--kernel 1,2,1 --normalize --border valid", averages=_averages, keeps=_kept_by_row, gives=_given)
def conv1d(
    image: Image,
    kernel: Annotated[list[Array], kinds.TAP_ROWS, "One row of taps: inline, a text file or .npy. Repeat for a bank."],
    *,
    axis: Annotated[Literal["x", "y", "both", "z"], "Along rows (x), columns (y), both, or frames (z)."] = "x",
    along: Annotated[Along, _FOR_FRAMES] = None,
    border: KernelBorder = None,
    value: Fill = 0,
    anchor: Annotated[int | None, "The tap over the output. Default: length//2."] = None,
    flip: Flip = False,
    divisor: Divisor = 1,
    normalize: Normalize = False,
    bias: Bias = (0,),
    stride: Annotated[int, kinds.STEP, "Keep every n-th sample, from the first."] = 1,
    dilation: Annotated[int, kinds.STEP, "The distance between taps."] = 1,
) -> Image:
    """Cross-correlate with one row of taps, of any length.

    With border valid, n samples and m taps give n - m + 1. With axis both, each of the two passes is divided, and
    the bias is added once.
    """

    def pair(along: int, across: int) -> tuple[int, int]:
        return across if axis == "y" else along, across if axis == "x" else along

    filtered, border = [], _border(border, normalize)
    for taps in kernel:
        row = taps[None, ::-1] if flip else taps[None, :]
        if axis == "z":
            filtered.append(correlate_frames(image, row[0], along, border, value, anchor, stride, dilation))
            continue
        kernels = {"x": [row], "y": [row.T], "both": [row.T, row]}[axis]
        point = None if anchor is None else pair(anchor, 0)
        strides, gaps = pair(stride, 1), pair(dilation, 1)
        filtered.append(
            correlate(image, *kernels, border=border, value=value, anchor=point, stride=strides, dilation=gaps)
        )
    divisors = [_divisor(taps, divisor, normalize) ** (2 if axis == "both" else 1) for taps in kernel]
    return _scaled(_bank(image, filtered), divisors, bias, RESULT)


def _divisor(taps: Array, divisor: float, normalize: bool) -> float:
    """Gives what one kernel's sums are divided by: `divisor`, or with `normalize` the sum of its taps."""
    if divisor == 0:
        raise UsageError("--divisor 0 would divide by zero; leave it out to keep the sums")
    if not normalize:
        return divisor
    if divisor != 1:
        raise UsageError("--normalize sets the divisor itself; give only one of --normalize and --divisor")
    taps = canonical(taps)
    total: float = sum(taps.ravel().tolist())
    if abs(total) <= (0 if is_integer(taps.dtype) else 1e-7 * np.abs(taps).sum()):
        raise UsageError("the taps sum to zero, so --normalize would divide by zero; use --divisor or neither")
    return total


def _bank(image: Image, filtered: list[Image]) -> Image:
    """Joins the results of several kernels, in the order that they would have had as one bank."""
    if len(filtered) == 1:
        return filtered[0]
    if len({each.shape.resized(RESULT, 1) for each in filtered}) > 1:
        raise UsageError("with --border valid the kernels of a bank must have one size; use another border")
    counts = [each.shape.results // image.shape.results for each in filtered]
    pieces = [
        each.pick(RESULT, result * count, (result + 1) * count)
        for result in range(image.shape.results)
        for each, count in zip(filtered, counts, strict=True)
    ]
    return join(pieces, RESULT)


def _scaled(image: Image, divisors: list[float], bias: tuple[float, ...], axis: int) -> Image:
    """Divides each kernel's sums by its divisor, and adds its bias. The kernels lie along `axis`."""

    def each_kernel(numbers: list[float]) -> Image | float:
        if len(set(numbers)) == 1:
            return numbers[0]
        data = canonical(np.resize(np.array(numbers), image.shape[axis]))
        shape = Shape().resized(axis, data.size)
        return Image.of(
            build.source(shape, data.dtype, data.reshape(shape), Range(data.min().item(), data.max().item()))
        )

    if len(bias) not in (1, len(divisors)):
        raise UsageError(f"--bias has {len(bias)} numbers for {len(divisors)} kernels; give one, or one for each")
    if any(divisor != 1 for divisor in divisors):
        image = image / each_kernel(divisors)
    return image + each_kernel(list(bias)) if any(bias) else image
