"""Declares the stages that undo blur and noise."""

import functools
import operator
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np

from imgpipe.graph import build
from imgpipe.graph.content import Content
from imgpipe.graph.nodes import Node
from imgpipe.graph.patches import PatchMeans
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import CHANNEL, Array
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError
from imgpipe.stages.methods import noise
from imgpipe.stages.smoothing import gaussian
from imgpipe.toolkit import fills, kinds, voxels
from imgpipe.toolkit.axes import channel_count, with_channels
from imgpipe.toolkit.declare import Effective, Given, Reads, stage
from imgpipe.toolkit.filtering import bordered, in_own_precision, with_room
from imgpipe.toolkit.image import Image, UsedPsf, join
from imgpipe.toolkit.options import Border, Fill
from imgpipe.toolkit.stacks import (
    Along,
    across_frames,
    check_has_frames,
    depth_name,
    frame_count,
    has_volumes,
    in_depth,
)
from imgpipe.toolkit.strengths import with_strength

if TYPE_CHECKING:
    from imgpipe.stages.methods.lucy.psf import Psf

FAMILY = "Restoring"

_AS_ESTIMATE = Keeps.AS_AVERAGE & ~Keeps.MIXTURES
_FOR_VOLUMES = Effective(
    lambda given: bool(given["sigma_z"] or given["na"]) or (given["psf"] is not None and given["psf"].values.ndim > 2),
    "without --sigma-z, --na or a 3-D --psf",
)
_FOR_OPTICS = Effective(lambda given: given["na"] is not None, "without --na")
_FOR_DEPTH = Effective(lambda given: given["search"][2] > 1, "on a --search with no depth")


def _kept_by_deconvolve(given: Given) -> Keeps:
    return _AS_ESTIMATE & ~Keeps.SCALE if given["background"] else _AS_ESTIMATE


@stage(
    "--sigma 1.5 --iterations 10", keeps=_kept_by_deconvolve, gives=Content.NUMBERS, reads=Reads.WHOLE, saves="save_psf"
)
def deconvolve(
    image: Image,
    psf: Annotated[
        Array | None, kinds.PSF, "The image of one point, in 2-D or 3-D: any input file, or a kernel's text."
    ] = None,
    *,
    sigma: Annotated[float | None, "A Gaussian PSF instead, as in blur: its standard deviation, in pixels."] = None,
    sigma_z: Annotated[float | None, "The same across frames."] = None,
    na: Annotated[float | None, "A widefield PSF instead, from the optics: the objective's numerical aperture."] = None,
    wavelength: Annotated[
        tuple[float, ...] | None, kinds.NUMBERS, "The emitted light's wavelength in nm, for each channel."
    ] = None,
    index: Annotated[float | None, "The immersion's refractive index: 1 for air, 1.33 water, 1.515 oil."] = None,
    spacing: Annotated[
        tuple[float, ...] | None, kinds.NUMBERS, _FOR_OPTICS, "The voxel's X,Y,Z in microns. Default: the file's."
    ] = None,
    save_psf: Annotated[str | None, kinds.PATH, "Write the PSF that was used, as .tif or .npy."] = None,
    iterations: Annotated[int, kinds.STEP, "More give a sharper result, and more noise."] = 20,
    method: Annotated[Literal["lucy", "fast"], "fast adds momentum, and needs about a quarter of the steps."] = "lucy",
    background: Annotated[float, "The level that no light gives. It is taken away first."] = 0,
    along: Annotated[Along, _FOR_VOLUMES] = None,
) -> Image:
    """Undo a known blur, by Richardson and Lucy's method.

    The PSF is scaled to a sum of 1, and convolves, with its centre at size//2. A recorded bead first loses its floor,
    and is centred on its peak. If the PSF has as many channels as the image, each gets its own. Light from outside the
    frame is estimated too, so the edges do not ring. Pixels that are missing or not finite count as unseen, and stay
    as they are.

    A PSF from the optics is 3-D if the image has a Z axis, or if --spacing has three numbers.
    """
    from imgpipe.stages.methods import lucy

    if iterations > limits.ITERATIONS:
        raise UsageError(f"{iterations} iterations are past the limit of {limits.ITERATIONS}; tens are usual")
    ways: dict[str, list[object]] = {"--psf": [psf], "--sigma": [sigma, sigma_z], "--na": [na, wavelength, index]}
    given = [flag for flag, values in ways.items() if any(each is not None for each in values)]
    if len(given) > 1:
        raise UsageError(f"{given[0]} and {given[1]} each give the blur; give only one of them")
    voxel: tuple[float, ...] = ()
    if given == ["--na"]:
        from imgpipe.stages.methods.lucy.widefield import Lens, widefield

        lens, voxel = Lens.checked(na, index, wavelength, channel_count(image)), _voxel(image, spacing, along)
        psfs = widefield(lens, voxel, frame_count(image, along) if len(voxel) == 3 else 1)
    else:
        psfs = _psfs(psf, sigma, sigma_z)

    def restored(pixels: Image, own: "Psf") -> Image:
        method_with = lucy.Method(own, iterations, method == "fast", background, image.precision)

        def volumes(stack: Image, axis: int) -> Image:
            check_has_frames(stack, axis)
            return lucy.deconvolved(stack, method_with, axis)

        if own.shape[0] == 1:
            return lucy.deconvolved(pixels, method_with, None)
        return across_frames(pixels, along, volumes, lambda count: [range(count)])

    def each_with_its_own(pixels: Image) -> Image:
        return join([restored(pixels.pick(CHANNEL, at, at + 1), own) for at, own in enumerate(psfs)], CHANNEL)

    result = restored(image, psfs[0]) if len(psfs) == 1 else with_channels(image, each_with_its_own)
    result = voxels.with_spacing(result, [size * 1e-6 for size in voxel]) if spacing and voxel else result
    return result._replace(used_psf=UsedPsf(_in_one_array(psfs), voxel)) if save_psf else result


def _voxel(image: Image, spacing: tuple[float, ...] | None, along: Along) -> tuple[float, ...]:
    """Gives the µm along x and y, and along z if the PSF is to be 3-D. `spacing` goes before the file's."""
    given = spacing * 2 if spacing and len(spacing) == 1 else spacing or ()
    if len(given) > 3 or not all(size > 0 for size in given):
        raise UsageError("--spacing takes X,Y or X,Y,Z in microns, each above 0")
    if len(given) == 3 and along is None and depth_name(image, along) == "t" and frame_count(image, along) > 1:
        raise UsageError(
            "--spacing has a Z, and the frames are times; leave it out, or if they are slices add --along t"
        )
    stated = [float(f"{size * 1e6:.9g}") for size in voxels.spacing_in_metres(image)]
    is_deep = len(given) == 3 or has_volumes(image) or along is not None
    is_deep |= bool(stated[2]) and not depth_name(image, along) and image.shape.frames > 1
    voxel = (*given, *stated[len(given) :])[: 3 if is_deep else 2]
    if not all(voxel):
        what = "distance between slices" if all(voxel[:2]) else "size of the voxels"
        raise UsageError(f"the {what} is not known; give --spacing X,Y,Z in microns, as in --spacing 0.065,0.065,0.2")
    return voxel


def _in_one_array(psfs: "list[Psf]") -> Array:
    """Stacks PSFs of any sizes as float32, with their centres in one place."""
    shape = np.max([each.shape for each in psfs], axis=0)
    if shape.prod() * len(psfs) > limits.PSF_VALUES:
        raise UsageError("the PSF has more than 2^27 values, too many to save; leave out --save-psf")
    stacked = np.zeros((len(psfs), *shape), np.float32)
    for channel, psf in zip(stacked, psfs, strict=True):
        starts = shape // 2 - np.array(psf.shape) // 2
        channel[tuple(map(slice, starts, starts + psf.shape))] = psf.taps
    return stacked


def _psfs(measured: Array | None, sigma: float | None, sigma_z: float | None) -> "list[Psf]":
    """Gives one measured PSF for all channels or one for each, or else a Gaussian PSF.

    `measured` has the axes channel, depth, row and column.
    """
    from imgpipe.stages.methods.lucy import bead
    from imgpipe.stages.methods.lucy.psf import Psf

    if measured is not None:
        return [Psf.measured(bead.cleaned(each)) for each in measured]
    sigmas = sigma_z or 0, sigma or 0, sigma or 0
    if min(sigmas) < 0:
        raise UsageError(f"--sigma and --sigma-z must be 0 or more, not {min(sigmas)}")
    if not any(sigmas):
        raise UsageError(
            "it needs to know the blur; give --na, --wavelength and --index, or --psf FILE, or --sigma above 0"
        )
    return [Psf.separable([gaussian(each, None) if each else gaussian(1, 0) for each in sigmas])]


@stage("--strength 12", keeps=_AS_ESTIMATE, reads=Reads.LIKENESS)
def nlmeans(
    image: Image,
    *,
    strength: Annotated[
        float | None, "About the noise's standard deviation; more smooths more. Default: from the noise."
    ] = None,
    patch: Annotated[int, kinds.STEP, "The side of the squares that are compared; odd."] = 7,
    search: Annotated[
        tuple[int, int, int], kinds.VOLUME, "The window that is averaged; odd. With a depth, it takes in other frames."
    ] = (21, 21, 1),
    along: Annotated[Along, _FOR_DEPTH] = None,
    border: Border = "reflect",
    value: Fill = 0,
) -> Image:
    """Remove noise by non-local means: average the pixels whose surroundings look alike.

    A pixel of the search window has the weight exp(-d / strength^2), where d is the mean squared difference between its
    patch and the centre's, over all channels. NaN or an infinity in any of those patches may give NaN.

    The noise is measured once for each input or volume, or on a live pipe's first frame. RGB shares one strength, and
    other channels have one each. An image with no noise stays as it is.
    """
    if strength is not None and strength <= 0:
        raise UsageError(f"--strength must be above 0, not {strength}")
    _check_windows(patch, search, channel_count(image))
    width, height, depth = search
    across, down = (side // 2 + patch // 2 for side in (width, height))

    def layer(number: int, own: Image, fill: float) -> Image:
        return in_depth(own, along, depth, border, fill, operator.itemgetter(number))

    def denoised(pixels: Image) -> Image:
        layers = [pixels]
        if depth > 1:
            layers = [fills.each_with_its_own(pixels, value, functools.partial(layer, at)) for at in range(depth)]
        each_fill = value[: pixels.shape.channels] * depth if isinstance(value, tuple) else value
        middle = layers[depth // 2]
        stacked = in_own_precision(middle.following(build.join([layer.node for layer in layers], CHANNEL)))
        # The image's channels describe the result, but not all those of the layers.
        padded = bordered(stacked._replace(channels=None), (across, across, down, down), border, each_fill)
        padded = _with_room_for_differences(padded._replace(channels=stacked.channels))

        def means(node: Node, spread: float = 1) -> Node:
            return PatchMeans.of(node, depth, patch, (height, width), spread, padded.precision)

        if strength is None:
            return with_strength(padded, noise.strength_for(pixels), means, depth)
        return padded.following(means(padded.node, strength * (padded.denominator / 2.0**padded.exponent)))

    return with_channels(image, denoised)


def _with_room_for_differences(image: Image) -> Image:
    """Scales huge floats down, with the factor kept aside, so that their differences cannot overflow."""
    image, factor = with_room(image, 2)
    if factor == 1:
        return image
    return image.following(build.apply("mul", image.node, build.scalar(factor), dtype=image.node.dtype))


def _check_windows(patch: int, search: tuple[int, int, int], channels: int) -> None:
    """Refuses a patch or search window that is even or too large, and too many channels."""
    for what, size, limit in (
        ("--patch", patch, limits.PATCH_SIDE),
        ("the width of --search", search[0], limits.SEARCH_SIDE),
        ("the height of --search", search[1], limits.SEARCH_SIDE),
        ("the depth of --search", search[2], limits.SEARCH_DEPTH),
    ):
        if size > limit:
            raise UsageError(f"{what} is {size}, which is past the limit of {limit}")
        if size % 2 == 0:
            raise UsageError(f"{what} is {size}, which has no centre; give {size - 1} or {size + 1}")
    if channels > limits.PATCH_CHANNELS:
        raise UsageError(f"{channels} channels are past the limit of {limits.PATCH_CHANNELS}; select some")
