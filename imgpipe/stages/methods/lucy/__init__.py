"""Deconvolves by Richardson and Lucy's method, with Bertero and Boccacci's weights at the edges.

docs/arithmetic.md defines it. Here a batch of volumes has the axes volume, depth, 1, row and column, and light is
counted as a share of each volume's peak. A *slab* is some of a volume's layers. A pixel is *seen* if its value is
finite. `Optics` holds the estimate, and does one iteration on it.
"""

import math
from typing import NamedTuple

import numpy as np

from imgpipe.graph import build, keys
from imgpipe.graph.arrays import ArrayDevice, ArrayFunction, ArrayWork, computed
from imgpipe.graph.nodes import Node
from imgpipe.graph.schedules import Whole
from imgpipe.graph.types import FLOAT64, RESULT, Array, DType, Range, X, Y, type_range
from imgpipe.messages.errors import UsageError, counted
from imgpipe.stages.methods.lucy import formulas
from imgpipe.stages.methods.lucy.formulas import op
from imgpipe.stages.methods.lucy.iterations import Optics, optics_for
from imgpipe.stages.methods.lucy.psf import Psf
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.sharing import swept

# A block's edge disturbs the result as far in as the larger of two distances: _WIDE_RADII times the radius that holds
# 99% of the PSF's light, and _NARROW_RADII times the radius that holds half, times the cube root of the iterations.
# Both factors are fitted so that seams stay within 1e-3 of the peak.
_WIDE_RADII, _NARROW_RADII = 3, 5.5


class Method(NamedTuple):
    """Holds the settings of one deconvolution."""

    psf: Psf
    iterations: int
    has_momentum: bool
    """Whether each iteration first carries on the change that the one before it made."""
    background: float
    """The value that a pixel has in the dark."""
    precision: DType


def deconvolved(image: Image, method: Method, depth_axis: int | None) -> Image:
    """Deconvolves each volume whose layers lie along `depth_axis`, or if that is None each plane."""
    sizes = 1 if depth_axis is None else image.shape[depth_axis], *image.shape[Y:]
    method = method._replace(psf=method.psf.trimmed(sizes, formulas.LEAST_SEEN))
    values, psf, optics = image.plain(method.precision), method.psf, optics_for(method.psf)
    if psf.share <= formulas.LEAST_SEEN:
        raise UsageError("the PSF is so much wider than the image that nothing can be restored; --sigma is in pixels")
    if not values.exact:
        method = method._replace(precision=max(method.precision, values.dtype))
    axes = (Y, X) if depth_axis is None else (depth_axis, Y, X)
    own_axes = range(3 - len(axes), 3)
    arrays = optics.ARRAYS + (2 if method.has_momentum else 1)  # with the output, and any previous estimate
    schedule = Whole(
        axes,
        bytes_a_value=arrays * method.precision.itemsize + values.dtype.itemsize,
        halo=tuple(_halo(method, axis) for axis in own_axes),
        margin=tuple(psf.shape[axis] - 1 for axis in own_axes),
    )
    size = "x".join(str(psf.shape[axis]) for axis in reversed(own_axes))
    name = f"{counted(method.iterations, 'step')} with a PSF of {size}, {optics.WAY}"
    growth = schedule.claim(values.shape) / schedule.bytes_a_value / values.shape.size
    cost = method.iterations * optics.cost(psf) * growth
    function = ArrayFunction(name, _deconvolve, schedule, cost, (method, depth_axis), exclusive=True)
    # The steps only move light about, so no value exceeds that of all voxels together, over the least share seen.
    largest = min(type_range(method.precision).high, 2.0**60 * (values.range.peak + abs(method.background)))
    result = Range(0.0, largest) if values.range.finite else type_range(method.precision)
    means = _means(values, method, axes)
    return image.holding(ArrayWork.of(function, [values, means], method.precision, result))


def _means(values: Node, method: Method, axes: tuple[int, ...]) -> Node:
    """Gives the mean light of the pixels that were seen, in each whole volume, so that its blocks all start alike."""
    count = math.prod(values.shape[axis] for axis in axes)

    def mean(node: Node) -> Node:
        if node.dtype == FLOAT64:  # the sum itself might overflow
            return swept(op("mul", node, 1 / count), "sum", axes[::-1])
        return op("mul", build.cast(swept(node, "sum", axes[::-1]), FLOAT64), 1 / count)

    light, seen = mean(_above_background(values, method)), mean(_is_seen(values, method))
    means = light if values.range.finite else op("div_or_zero", light, seen)
    return build.cast(op("min", means, type_range(method.precision).high), method.precision)


def _halo(method: Method, axis: int) -> int:
    """Gives how far blocks have to overlap along one axis of the PSF, so that their seams do not show."""
    if method.psf.shape[axis] == 1:
        return 0
    # With momentum, iteration k goes about as far as 1 + k / 4 plain ones.
    plain_iterations = method.iterations + (method.iterations**2 / 8 if method.has_momentum else 0)
    wide, narrow = method.psf.radius(axis, 0.99), method.psf.radius(axis, 0.5)
    return math.ceil(max(_WIDE_RADII * wide, _NARROW_RADII * narrow * math.cbrt(plain_iterations)))


def _deconvolve(
    device: ArrayDevice, out: Array, values: Array, means: Array, method: Method, depth_axis: int | None
) -> None:
    """Runs all iterations on one block, a batch of volumes at a time."""
    kind = optics_for(method.psf)
    batches = list(zip(*(_batches(each, depth_axis) for each in (out, values, means)), strict=True))
    if not kind.TAKES_BATCHES:
        batches = [tuple(each[at : at + 1] for each in batch) for batch in batches for at in range(len(batch[0]))]
    for number, (result, volumes, own_means) in enumerate(batches):
        peaks = computed(device, _peaks, volumes, own_means, settings=(method,))
        optics = kind(
            device,
            method.psf,
            computed(device, _light, volumes, peaks, settings=(method,)),
            computed(device, _is_seen, volumes, settings=(method,)),
            computed(device, _start, own_means, peaks),
        )
        previous = optics.estimate.copy() if method.has_momentum else []
        for iteration in range(method.iterations):
            if method.has_momentum:
                _push(device, optics.estimate, previous, max((iteration - 1) / (iteration + 2), 0))
            optics.improve()
            device.progress(number * method.iterations + iteration + 1, len(batches) * method.iterations)
        _write_result(device, optics, result, volumes, peaks, method.psf)
        del optics, previous  # the next batch needs their memory


def _batches(array: Array, depth_axis: int | None) -> list[Array]:
    """Splits an array into batches of volumes, as views.

    Of the frames, results and channels that are not the depth, the longest axis numbers the volumes of a batch.
    """
    array = array[:, :, :, None] if depth_axis is None else array[None].swapaxes(0, depth_axis + 1)
    array = array if depth_axis is None else array.transpose(1, 2, 3, 0, 4, 5)
    array = array.swapaxes(2, int(np.argmax(array.shape[:3])))
    return [array[place][:, :, None] for place in np.ndindex(array.shape[:2])]


def _push(device: ArrayDevice, estimate: list[Array], previous: list[Array], momentum: float) -> None:
    """Moves the estimate on by `momentum` times its last change. `previous` gets the estimate from before that."""
    factor = device.xp.full((1,) * 5, momentum, estimate[0].dtype)

    def push(share: ArrayDevice, slab: int) -> None:
        pushed = computed(share, formulas.pushed, estimate[slab], previous[slab], factor)
        estimate[slab], previous[slab] = pushed, estimate[slab]

    device.side_by_side(push, len(estimate))


def _write_result(device: ArrayDevice, optics: Optics, out: Array, values: Array, peaks: Array, psf: Psf) -> None:
    """Writes to `out` the estimate where it lies over the image, in the image's own units."""
    front, top, left = ((size - 1) // 2 for size in psf.shape)
    starts = np.cumsum([-front, *(slab.shape[RESULT] for slab in optics.estimate)]).tolist()

    def write(share: ArrayDevice, slab: int) -> None:
        first, end = max(starts[slab], 0), min(starts[slab + 1], out.shape[RESULT])
        if first < end:
            layers = optics.estimate[slab][:, first - starts[slab] : end - starts[slab]]
            inside = layers[..., top : top + out.shape[Y], left : left + out.shape[X]]
            computed(share, _result, inside, peaks, values[:, first:end], out=out[:, first:end])

    device.side_by_side(write, len(optics.estimate))


def _finite_or_nan(values: Node, dtype: DType) -> Node:
    return build.cast(values, dtype) if values.exact else op("finite_or_nan", build.cast(values, dtype))


def _above_background(values: Node, method: Method) -> Node:
    """Gives how far each value is above the background, or 0 if it is below it or not finite.

    This relies on max(0, NaN) being 0.
    """
    return op("max", 0, op("sub", _finite_or_nan(values, method.precision), method.background))


def _peaks(values: Node, means: Node, method: Method) -> Node:
    """Gives the brightest value of each volume, or the mean if a block is darker than that."""
    peaks = _above_background(values, method)
    for axis in (X, Y, RESULT):
        peaks = build.sweep(peaks, "max", axis)
    return op("max", peaks, means)


def _start(means: Node, peaks: Node) -> Node:
    """Gives the value with which each volume's estimate starts: its mean light."""
    return op("max", op("div_or_zero", means, peaks), formulas.least_light(means.dtype))


def _light(values: Node, peaks: Node, method: Method) -> Node:
    return op("div_or_zero", _above_background(values, method), peaks)


def _is_seen(values: Node, method: Method) -> Node:
    """Gives 1 for each finite value, and 0 for the others."""
    return op("above", _finite_or_nan(values, method.precision), -math.inf)


def _result(estimate: Node, peaks: Node, values: Node) -> Node:
    """Scales the estimate back to the image's units. Values that were not finite stay as they were."""
    light = op("mul", op("sub", estimate, formulas.least_light(estimate.dtype)), peaks)
    light = op("min", light, type_range(light.dtype).high)
    if values.exact:
        return light
    is_unseen = keys.is_nan(keys.keys(_finite_or_nan(values, light.dtype)))
    return keys.where(is_unseen, build.cast(values, light.dtype), light)
