"""Defines the primitive of non-local means."""

import math
from collections.abc import Hashable, Iterator

from imgpipe.graph import build
from imgpipe.graph.nodes import Node, node_class
from imgpipe.graph.types import FLOAT64, DType
from imgpipe.graph.windows import Window

# Beyond these strengths, squared differences that matter would leave the range of float32.
_WEAKEST_SINGLE, _STRONGEST_SINGLE = 1e-15, 1e15


@node_class
class PatchMeans(Window):
    """Takes the mean of a `search` window, weighed by how alike each pixel's square `patch` and the centre's are.

    The input's channels are those of each layer of the window in turn. The centre lies in the middle layer.
    """

    patch: int
    search: tuple[int, int]
    strength: float

    # A GPU's thread adds up a patch in an order that depends on its place among the thread's rows and columns.
    grain = (8, 4)
    couples_channels = True
    reproducible = False

    @classmethod
    def of(
        cls, node: Node, layers: int, patch: int, search: tuple[int, int], strength: float, precision: DType
    ) -> Node:
        """Makes the node. `search` is (y, x), and all sizes are odd. No difference of two values may overflow."""
        is_moderate = _WEAKEST_SINGLE < strength < _STRONGEST_SINGLE and node.dtype != FLOAT64
        dtype = precision if is_moderate else FLOAT64
        shape = node.shape._replace(
            channels=node.shape.channels // layers,
            height=node.shape.height - search[0] - patch + 2,
            width=node.shape.width - search[1] - patch + 2,
        )
        return cls((node,), shape, dtype, build.fitted(node.range, dtype), (1, 1), (1, 1), patch, search, strength)

    @property
    def layers(self) -> int:
        return self.inputs[0].shape.channels // self.shape.channels

    @property
    def extent(self) -> tuple[int, int]:
        return self.search[0] + self.patch - 1, self.search[1] + self.patch - 1

    @property
    def exponent(self) -> float:
        """Gives the factor in a weight, which is 2 ** (factor x the sum of two patches' squared differences)."""
        strength = min(max(self.strength, 1e-150), 1e150)
        return -1 / (strength**2 * self.patch**2 * self.shape.channels * math.log(2))

    @property
    def key(self) -> Hashable:
        return self.patch, self.search, self.strength

    @property
    def cost(self) -> float:
        neighbours = self.layers * self.search[0] * self.search[1]
        return self.shape.size * neighbours * (5 + (4 + self.patch) / self.shape.channels)

    def details(self) -> Iterator[str]:
        window = f"{self.search[1]}x{self.search[0]}" + (f"x{self.layers}" if self.layers > 1 else "")
        yield f"patches of {self.patch}x{self.patch} in a window of {window}, strength {self.strength:.6g}"
