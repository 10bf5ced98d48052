"""Works out the size and proportions of voxels, after whatever stages have done to those of the input."""

from collections.abc import Sequence

import numpy as np

from imgpipe.graph.placement import Placement, Spaced
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import Array
from imgpipe.messages.errors import UsageError
from imgpipe.toolkit.image import Image


def proportions(image: Image) -> tuple[float, ...]:
    """Gives a voxel's size along x, y and z, in pixels of X. Voxels that are no equal boxes are refused."""
    sides = _sides(image, image.input_voxel, 3)
    return tuple(float(f"{side / sides[0]:.12g}") for side in sides)


def lengths(image: Image, *, is_deep: bool) -> tuple[tuple[float, ...], str]:
    """Gives a pixel's size along x, y and perhaps z, and the file's unit. Without one, that is "" for pixels of X."""
    (unit, metres), axes = image.input_unit, 3 if is_deep else 2
    if not unit:
        return proportions(image) if is_deep and image.input_voxel != (1, 1, 1) else (1,) * axes, ""
    spacings = tuple((spacing or image.input_spacing[0]) / metres for spacing in image.input_spacing)
    return tuple(float(f"{side:.12g}") for side in _sides(image, spacings, axes)), unit


def spacing_in_metres(image: Image) -> tuple[float, ...]:
    """Gives a voxel's size along x, y and z, with 0 for any that cannot be told."""
    placement, (*plane, depth) = image.placement, image.input_spacing
    if Keeps.SPACING not in image.kept or placement.resliced:
        return 0, 0, 0
    across, down = np.linalg.norm(np.diag(plane) @ placement.matrix[:2, :2], axis=0)
    slices = dict(placement.picks).get("z", range(1))
    return across, down, depth * abs(slices.step) if isinstance(slices, range | Spaced) else 0


def with_spacing(image: Image, metres: Sequence[float]) -> Image:
    """Records that a voxel has this size along x, y and perhaps z, so that later stages and the output know it.

    It is kept as the size of the input's voxels. If none would give it, as after a reslicing, the image stays as it is.
    """
    factors = spacing_in_metres(image._replace(input_spacing=(1, 1, 1)))[: len(metres)]
    if not all(factors):
        return image
    sizes = [float(size / factor) for size, factor in zip(metres, factors, strict=True)]
    x, y, z = *sizes, *image.input_spacing[len(sizes) :]
    x, y = (y, x) if image.placement.is_turned else (x, y)
    unit = image.input_unit if image.input_unit[0] else ("um", 1e-6)
    known = image._replace(input_spacing=(x, y, z), input_voxel=(1, y / x, z / x or 1), input_unit=unit)
    return known if np.allclose(spacing_in_metres(known)[: len(metres)], metres, atol=0) else image


def _sides(image: Image, before: tuple[float, ...], axes: int) -> Array:
    """Gives the lengths of a voxel's first edges, from those of the input's. They have to be at right angles."""
    edges = _edges(image.placement, np.diag(before)) if Keeps.SPACING in image.kept else None
    if edges is not None:
        sides = np.linalg.norm(edges[:, :axes], axis=0)
        directions = edges[:, :axes] / sides
        if np.allclose(directions.T @ directions, np.eye(axes), atol=1e-6):
            return np.asarray(sides)
    raise UsageError("an earlier stage left voxels that are slanted or unequal; give their size as --spacing X,Y,Z")


def _edges(placement: Placement, before: Array) -> Array | None:
    """Gives a voxel's three edges as columns, from those of the input's. None if voxels differ."""
    if (reslicing := placement.resliced) is not None:
        earlier = _edges(reslicing.before, before)
        if earlier is None or reslicing.axis not in ("z", ""):
            return None
        before = earlier @ np.reshape(reslicing.linear, (3, 3))
    slices = dict(placement.picks).get("z", range(1))
    if slices is None:  # an operand has brought the axis
        slices = range(1)
    if not isinstance(slices, range | Spaced):
        return None
    return np.asarray(np.c_[before[:, :2] @ placement.matrix[:2, :2], before[:, 2] * slices.step])
