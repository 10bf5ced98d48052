"""Holds the two ways to do an iteration: with the back end's own filters, or by Fourier transforms."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.arrays import ArrayDevice, computed, quick_length
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import RESULT, Array, X, Y, ceil_div, spans
from imgpipe.stages.methods.lucy import formulas
from imgpipe.stages.methods.lucy.formulas import op
from imgpipe.stages.methods.lucy.psf import Psf

# On the CPU, transforms of whole planes are faster for a 2-D PSF that is wider.
_WIDEST_FILTERED = 101
# Slabs take at most this share of a volume, so that their temporaries stay within its claim on memory.
_FEWEST_SLABS = 8


class Optics(ABC):
    """Holds an estimate of the sharp image, and improves it. It is larger than the image by the PSF's size less one."""

    WAY: str
    """How --explain says that the work is done."""
    ARRAYS: int
    """The most arrays of the estimate's size that are held at once."""
    TAKES_BATCHES: bool
    """Whether several volumes can be improved at once."""
    estimate: list[Array]
    """The estimate in slabs of layers, from the front. An iteration replaces them, and never changes one."""

    @abstractmethod
    def __init__(self, device: ArrayDevice, psf: Psf, light: Array, is_seen: Array, start: Array) -> None:
        """Fills the estimate of each volume with its value in `start`."""

    @staticmethod
    @abstractmethod
    def cost(psf: Psf) -> float:
        """Gives the cost of an iteration for each value of the estimate, in the units of `Node.cost`."""

    @abstractmethod
    def improve(self) -> None:
        """Blurs the estimate, divides the image by that, spreads those ratios back, and multiplies by them."""


def _filled_like(device: ArrayDevice, model: Array, values: Array) -> Array:
    filled: Array = device.xp.empty_like(model)
    filled[...] = values
    return filled


def optics_for(psf: Psf) -> type[Optics]:
    """Chooses the quicker way for a PSF: filters if its factors are lines or narrow planes, and else transforms."""

    def is_quick(factor: Array) -> bool:
        depth, _, width = factor.shape
        is_line = factor.size == max(factor.shape)
        return bool(is_line or (depth == 1 and width <= _WIDEST_FILTERED))

    return _Filters if all(map(is_quick, psf.factors)) else _Transforms


class _Filters(Optics):
    """Blurs with the back end's filters. Each half of an iteration is one graph, so the pointwise work fuses."""

    WAY = "as filters"
    ARRAYS = 8
    TAKES_BATCHES = True

    def __init__(self, device: ArrayDevice, psf: Psf, light: Array, is_seen: Array, start: Array) -> None:
        self._computed = functools.partial(computed, device, settings=(psf,), values=formulas.MODERATE)
        self._light, self._ratios, self._start = light, is_seen, start
        self._weights = self._computed(_filtered_weights, is_seen)
        self.estimate = [_filled_like(device, self._weights, start)]

    @staticmethod
    def cost(psf: Psf) -> float:
        return 130 + sum(2 * min(each.size, 40 + 2 * each.shape[2]) for each in psf.factors)

    def improve(self) -> None:
        self._computed(_filtered_ratios, self.estimate[0], self._light, self._start, out=self._ratios)
        self.estimate[0] = self._computed(_filtered_estimate, self._ratios, self.estimate[0], self._weights)


def _filtered_weights(is_seen: Node, psf: Psf) -> Node:
    return formulas.weights(_correlated(is_seen, psf, spreads=True), formulas.LEAST_SEEN / psf.share)


def _filtered_ratios(estimate: Node, light: Node, start: Node, psf: Psf) -> Node:
    blurred = _correlated(estimate, psf, spreads=False)
    if psf.share < 1:  # the taps that were left out only meet pixels that stay as they started
        blurred = op("add", op("mul", blurred, psf.share), op("mul", start, 1 - psf.share))
    return formulas.ratios(blurred, light)


def _filtered_estimate(ratios: Node, estimate: Node, weights: Node, psf: Psf) -> Node:
    return formulas.improved(_correlated(ratios, psf, spreads=True), estimate, weights)


def _correlated(node: Node, psf: Psf, *, spreads: bool) -> Node:
    """Convolves with the PSF where that fits wholly, or if it `spreads` does the transpose: a full correlation."""

    def filtered(values: Node, kernels: list[Array], rows: int, columns: int) -> Node:
        if spreads:
            values = build.extend(values, (columns - 1, columns - 1, rows - 1, rows - 1), "constant", 0)
        for taps in (each for each in kernels if each.size > 1):
            taps = taps if spreads else taps[::-1, ::-1]
            values = build.correlate(values, np.ascontiguousarray(taps[None, None]), node.dtype)
        return values

    (depth, height, width), (in_depth, *in_plane) = psf.shape, psf.factors
    if depth > 1:
        node = build.swap(filtered(build.swap(node, RESULT, Y), [in_depth[:, 0]], depth, 1), RESULT, Y)
    return filtered(node, [each[0] for each in in_plane], height, width)


class _Transforms(Optics):
    """Blurs by Fourier transforms of each layer by itself, whose spectra are convolved in depth directly.

    Beside 3-D transforms, that spares the layers that the image does not have, and five passes through memory in seven.
    The arrays lie in the corner of planes of a size that is quick to transform, and nothing wraps around.
    """

    WAY = "by Fourier transforms"
    ARRAYS = 7
    TAKES_BATCHES = False

    def __init__(self, device: ArrayDevice, psf: Psf, light: Array, is_seen: Array, start: Array) -> None:
        self._device, self._real = device, light.dtype
        depth, height, width = (
            light.shape[axis] + size - 1 for axis, size in zip((RESULT, Y, X), psf.shape, strict=True)
        )
        self._plane = quick_length(height, device.fft_primes), quick_length(width, device.fft_primes)
        layers = min(ceil_div(device.slab_values, math.prod(self._plane)), ceil_div(depth, _FEWEST_SLABS))
        self._inner, self._outer = (list(spans(count, layers)) for count in (light.shape[RESULT], depth))
        self._of_psf = device.kept((psf, self._plane, self._real), lambda: self._psf_spectra(psf, layers))

        self._light = [self._padded(device, light[:, slice(*span)]) for span in self._inner]
        self._of_image, self._of_estimate = self._spectra(light.shape[RESULT]), self._spectra(depth)
        self._transform(
            lambda share, slab: self._padded(share, is_seen[:, slice(*self._inner[slab])]), self._of_image, self._inner
        )
        device.routine("spread layers", self._of_estimate, self._of_image, self._of_psf)
        self._weights = [
            computed(device, formulas.weights, self._planes(device, self._of_estimate, span)) for span in self._outer
        ]
        slab = _filled_like(device, self._weights[0], start)
        self.estimate = [slab[:, : end - first] for first, end in self._outer]

    @staticmethod
    def cost(psf: Psf) -> float:
        return 450 + psf.shape[0]

    def improve(self) -> None:
        def ratios(share: ArrayDevice, slab: int) -> Array:
            blurred = self._planes(share, self._of_image, self._inner[slab])
            return computed(share, formulas.ratios, blurred, self._light[slab])

        def multiply(share: ArrayDevice, slab: int) -> None:
            spread = self._planes(share, self._of_estimate, self._outer[slab])
            self.estimate[slab] = computed(share, formulas.improved, spread, self.estimate[slab], self._weights[slab])

        self._transform(lambda share, slab: self.estimate[slab], self._of_estimate, self._outer)
        self._device.routine("blur layers", self._of_image, self._of_estimate, self._of_psf)
        self._transform(ratios, self._of_image, self._inner)
        self._device.routine("spread layers", self._of_estimate, self._of_image, self._of_psf)
        self._device.side_by_side(multiply, len(self._outer))

    def _psf_spectra(self, psf: Psf, layers: int) -> Array:
        """Gives the spectra of the flipped PSF's layers, which also make up for the factor that `to_planes` leaves."""
        flipped = psf.taps[None, ::-1, None, ::-1, ::-1] / math.prod(self._plane)
        taps = self._device.xp.asarray(np.ascontiguousarray(flipped, self._real))
        spectra, slabs = self._spectra(psf.shape[0]), list(spans(psf.shape[0], layers))
        self._transform(lambda share, slab: self._padded(share, taps[:, slice(*slabs[slab])]), spectra, slabs)
        return spectra

    def _spectra(self, layers: int) -> Array:
        """Gives room for the spectra of this many `layers`."""
        shape = 1, layers, 1, self._plane[0], self._plane[1] // 2 + 1
        spectra: Array = self._device.xp.empty(shape, np.result_type(self._real, np.complex64))
        return spectra

    def _padded(self, device: ArrayDevice, layers: Array) -> Array:
        return computed(device, _in_corner, layers, settings=self._plane)

    def _transform(
        self, planes_of: Callable[[ArrayDevice, int], Array], out: Array, slabs: list[tuple[int, int]]
    ) -> None:
        """Writes to `out` the spectra of each slab's planes, which planes_of(device, number of the slab) gives."""

        def transform(share: ArrayDevice, slab: int) -> None:
            share.to_spectra(planes_of(share, slab), out[:, slice(*slabs[slab])])

        self._device.side_by_side(transform, len(slabs))

    def _planes(self, device: ArrayDevice, spectra: Array, slab: tuple[int, int]) -> Array:
        return device.to_planes(spectra[:, slice(*slab)])


def _in_corner(layers: Node, height: int, width: int) -> Node:
    return build.extend(layers, (0, width - layers.shape.width, 0, height - layers.shape.height), "constant", 0)
