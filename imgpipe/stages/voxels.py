"""The proportions of a volume's voxels, after whatever stages have done to those of its file."""

import numpy as np

from imgpipe.errors import UsageError
from imgpipe.graph.placement import Placement, Spaced
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import Array
from imgpipe.stages.image import Image


def proportions(image: Image) -> tuple[float, ...]:
    """Gives a voxel's size along x, y and z, in pixels of X. Voxels that are no equal boxes are refused."""
    edges = _edges(image.placement, np.diag(image.input_voxel)) if Keeps.STEPS in image.kept else None
    if edges is not None:
        lengths = np.linalg.norm(edges, axis=0)
        directions = edges / lengths
        if np.allclose(directions.T @ directions, np.eye(3), atol=1e-6):
            return tuple(float(f"{length / lengths[0]:.12g}") for length in lengths)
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
