"""Declares `canny`, which finds thin, connected edges."""

import math
from typing import Annotated, Literal

import numpy as np

from imgpipe.graph.content import Content
from imgpipe.graph.neighbours import STRONG, WEAK, Ridges
from imgpipe.graph.provenance import Keeps
from imgpipe.graph.types import FLOAT64, UINT8
from imgpipe.messages.errors import UsageError
from imgpipe.stages.colour import luma
from imgpipe.stages.methods.connected import linked
from imgpipe.toolkit.declare import Reads, stage
from imgpipe.toolkit.filtering import centre, extend
from imgpipe.toolkit.image import Image
from imgpipe.toolkit.options import Border, Fill
from imgpipe.toolkit.whites import alpha_as

FAMILY = "Edges"


@stage("--low 50 --high 150", keeps=Keeps.PLACES, gives=Content.MASK, reads=Reads.LIKENESS)
def canny(
    image: Image,
    *,
    low: Annotated[float, "An edge goes on while the length of Sobel's gradient is above this."],
    high: Annotated[float, "An edge has to be above this somewhere."],
    norm: Annotated[Literal["l2", "l1"], "The length is sqrt(X^2 + Y^2) or |X| + |Y|."] = "l2",
    border: Border = "replicate",
    value: Fill = 0,
) -> Image:
    """Find thin, connected edges by Canny's method, as 255 on 0 in uint8.

    It does not blur first. RGB goes through gray, and other channels each have their own edges.
    Pixels beside NaN are no edges.
    """
    if not 0 <= low <= high:
        raise UsageError(f"needs 0 <= --low <= --high, not {low} and {high}; try --low 50 --high 150 on uint8")
    grey = luma(image) if image.is_rgb else image
    if isinstance(value, tuple) and image.is_rgb:
        value = float(np.dot(value[:3], (299, 587, 114))) / 1000
    if grey.node.exact and grey.node.range.peak >= 1 << 63:
        grey = grey.holding(grey.real(FLOAT64))
    # The outer rim is read, but its gradients do not count.
    rim, mode = (1, "replicate") if border == "valid" else (2, border)
    values = extend(grey._replace(alpha=None), (rim,) * 4, mode, value)
    scaled = (min(level * values.denominator / 2.0**values.exponent, 1e150) for level in (low, high))
    first, second = (level * level if norm == "l2" else level for level in scaled)
    levels = (float(math.floor(first)), float(math.floor(second))) if values.node.exact else (first, second)
    kept = centre(grey, (1,) * 4, border)
    edges = kept.holding(linked(Ridges.of(values.node, levels, norm == "l2"))).above(WEAK) * STRONG
    return edges.typed(UINT8)._replace(alpha=alpha_as(kept, UINT8))
