"""Reads a point spread function, and decides which of its axes are depth and channels."""

import math
import os
from typing import Any, NamedTuple

import numpy as np

from imgpipe import formats
from imgpipe.formats.shared.base import AS_STORED, Input, ReadOptions
from imgpipe.formats.shared.kernel_files import host_array, inline_matrix, names_file
from imgpipe.formats.shared.metadata import Metadata
from imgpipe.graph.types import FLOAT64, Array
from imgpipe.messages import limits
from imgpipe.messages.errors import UsageError, counted, naming
from imgpipe.messages.notes import note
from imgpipe.pipeline.unpacked import pixels_of
from imgpipe.toolkit import voxels
from imgpipe.toolkit.axes import channel_count
from imgpipe.toolkit.image import Image

# What the axes of a plain array may be, by their number. The likeliest comes first.
_ORDERS = {2: ("yx",), 3: ("zyx", "yxc", "cyx"), 4: ("czyx", "zcyx", "zyxc")}
_AS_PSF_AXES = str.maketrans("nthw", "zzyx")
# Voxel sizes that differ by less than this share are the same, as measured or rounded by two programs.
_SAME_SPACING = 0.05


class GivenPsf(NamedTuple):
    """Holds a point spread function as the user gave it, before its axes are matched with an image's."""

    values: Array
    letters: str | None = None
    """Its axes, of c, z, y and x, if its file names them."""
    spacing: tuple[float, ...] = (0, 0, 0)
    """The size of its voxels, as `spacing_in_metres` gives it."""


def spacing_in_metres(metadata: Metadata) -> tuple[float, ...]:
    """Gives the distance between voxels along x, y and z, or 0 where the file states no length."""
    spacings = dict(metadata.spacings)
    return tuple(abs(spacings[axis].length_in("m")) if axis in spacings else 0 for axis in "xyz")


def read_psf(value: Any) -> GivenPsf:
    """Reads and checks a PSF from a file, an inline matrix or an array."""
    if not names_file(value):
        return _checked(GivenPsf(np.atleast_2d(inline_matrix(value) if isinstance(value, str) else host_array(value))))
    options = ReadOptions(layout=AS_STORED)
    with naming(os.fspath(value)), formats.open_input(os.fspath(value), options, operand=True) as opened:
        _check_count(opened.shape.size)
        return _checked(_from_file(pixels_of(opened)))._replace(spacing=spacing_in_metres(opened.metadata))


def _from_file(opened: Input) -> GivenPsf:
    values = opened.values.read_all()[:, 0]
    if opened.has_alpha:
        note("psf alpha", "the alpha of the PSF is not used; drop it first with --alpha drop")
        values = values[:, :-1]
    frames, channels, *plane = values.shape
    axes = [*(opened.metadata.axes or (("q", frames),)), ("c", channels)]
    names, sizes = "".join(name for name, size in axes if size > 1), [size for _, size in axes if size > 1]
    if set(names).isdisjoint("tzc"):
        return GivenPsf(values.reshape(*sizes, *plane))
    letters = "".join("c" if name == "c" else "z" for name in names) + "yx"
    if len(set(letters)) < len(letters):
        raise UsageError(f"has the axes {names.upper()}YX; a PSF has one axis of depth, and one of channels")
    return GivenPsf(values.reshape(*sizes, *plane), letters)


def _check_count(count: int) -> None:
    if not 0 < count <= limits.PSF_VALUES:
        raise UsageError(f"has {count} values; a PSF needs 1 to 2^27")


def _checked(psf: GivenPsf) -> GivenPsf:
    values = psf.values
    _check_count(values.size)
    if values.dtype.kind not in "biuf" or values.ndim > 4:
        raise UsageError(f"is a {values.ndim}-D array of {values.dtype}; a PSF has real numbers and up to 4 axes")
    if not np.isfinite(values).all():
        raise UsageError("has NaN or an infinity; a PSF must be finite")
    return psf._replace(values=np.array(values))


def arranged(psf: GivenPsf, image: Image, layout: str | None) -> Array:
    """Gives the PSF with the axes channel, depth, row and column.

    `layout` is that of the image, if the user gave one.
    """
    letters, channels = psf.letters or _likely_order(psf.values.shape, image, layout), channel_count(image)
    missing = "".join(letter for letter in "cz" if letter not in letters)
    values = np.einsum(f"{missing}{letters}->czyx", psf.values[(None,) * len(missing)])
    if len(values) not in (1, channels):
        raise UsageError(f"the PSF has {len(values)} channels, and the image {channels}; it needs as many, or one")
    for number, each in enumerate(values):
        largest = max(abs(float(each.min())), abs(float(each.max())))
        if not largest or not (each.astype(FLOAT64) / largest).sum() > 1e-9:
            which = f"channel {number} of the PSF" if len(values) > 1 else "the PSF"
            raise UsageError(f"{which} has no light, since its sum is not above 0; check the file, and its background")
    _check_spacings(psf.spacing, image, values.shape[:0:-1])
    return np.asarray(values)


def _check_spacings(spacings: tuple[float, ...], image: Image, sizes: tuple[int, ...]) -> None:
    """Refuses a PSF whose voxels are not the image's, along an axis that it has and whose spacing both files state."""
    for axis, size, own, wanted in zip("XYZ", sizes, spacings, voxels.spacing_in_metres(image), strict=False):
        if size > 1 and own and wanted and not math.isclose(own, wanted, rel_tol=_SAME_SPACING):
            raise UsageError(
                f"the PSF's voxel size along {axis} is {own * 1e6:.4g} um, and the image's {wanted * 1e6:.4g} um; "
                "resize the PSF to match, or if its size is stated wrongly convert it to .npy"
            )


def _likely_order(sizes: tuple[int, ...], image: Image, layout: str | None) -> str:
    """Names the axes of a plain array, such as "zyx".

    Of the orders that suit the image's channels, it takes the image's own, or else the likeliest. In doubt it refuses.
    """
    channels = channel_count(image)
    counts = (1, channels) if len(sizes) == 4 else (channels,)
    orders = [order for order in _ORDERS[len(sizes)] if "c" not in order or sizes[order.index("c")] in counts]
    if not orders:
        raise UsageError(f"no axis of a PSF of shape {sizes} suits the image's {counted(channels, 'channel')}")
    if len(orders) > 1 and orders[0] == "zyx" and image.shape.frames * image.shape.channels == channels:
        del orders[0]  # the image has no depth
    own = (layout or "".join(name for name, _ in image.frame_axes) + "yx").translate(_AS_PSF_AXES)[-len(sizes) :]
    if own in orders and (layout or len(sizes) == 4):
        return own
    if len(orders) > 1 and channels > 1:
        raise UsageError(
            f"the PSF's axes may be {orders[0].upper()} or {orders[1].upper()}; "
            "save it as a TIFF that names them, or give it four axes"
        )
    return orders[0]
