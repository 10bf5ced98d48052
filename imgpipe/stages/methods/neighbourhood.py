"""Defines the options that say which pixels are neighbours, and runs work on objects by planes or volumes."""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

from imgpipe.graph.nodes import Node
from imgpipe.graph.types import INT64, type_range
from imgpipe.messages.errors import UsageError
from imgpipe.stages.methods.connected import Rules
from imgpipe.toolkit import kinds
from imgpipe.toolkit.declare import Effective
from imgpipe.toolkit.image import FLAT, Image
from imgpipe.toolkit.stacks import Along, across_frames, check_has_frames, depth_name, has_volumes

Connectivity = Annotated[
    Literal["4", "8", "6", "26"] | None,
    kinds.CONNECTIVITY,
    "A pixel's neighbours. 6 and 26 link through frames. Default: 26 with a Z axis or --along, and else 8.",
]
AlongVolumes = Annotated[
    Along, Effective(lambda given: given["connectivity"] not in ("4", "8"), "with --connectivity 4 or 8")
]
MinArea = Annotated[int | None, "Objects with fewer pixels become 0, and take no number."]
MaxArea = Annotated[int | None, "So do those with more."]


def area_limits(min_area: int | None, max_area: int | None) -> tuple[int, int] | None:
    """Checks --min-area and --max-area, and gives them as `Rules.areas`, which is None if neither is set."""
    areas = min_area or 0, int(type_range(INT64).high) if max_area is None else max_area
    if areas[0] > areas[1]:
        raise UsageError(f"no object has at least {areas[0]} pixels and at most {max_area}")
    return None if min_area is None and max_area is None else areas


class Neighbourhood(NamedTuple):
    """Says which pixels of an image are neighbours, from a stage's --connectivity and --along."""

    image: Image
    connectivity: str | None
    along: str | None

    @property
    def is_deep(self) -> bool:
        """Tells whether pixels have neighbours in other frames."""
        return self.connectivity in ("6", "26") if self.connectivity else bool(self.along) or has_volumes(self.image)

    @property
    def span(self) -> str:
        """Gives the `Image.objects_span` of objects that are found with these neighbours."""
        return depth_name(self.image, self.along) if self.is_deep else FLAT

    def run(self, work: Callable[..., Node], *nodes: Node) -> Node:
        """Gives work(*nodes, rules=...), for nodes of the image's shape.

        If pixels have neighbours in other frames, `work` gets the nodes as stacks, whose layers lie along
        `rules.depth_axis`.
        """
        rules = Rules(diagonal=self.connectivity not in ("4", "6"))
        if not self.is_deep:
            return work(*nodes, rules=rules)
        # `_across` takes one node at a time. So a first round only collects the stacks of all nodes but the first,
        # and `on_stack` then takes them in the same order.
        waiting: list[list[Node]] = [[] for _ in nodes[1:]]
        for node, stacks in zip(nodes[1:], waiting, strict=True):
            self._across(node, lambda stack, axis, stacks=stacks: stacks.append(stack) or stack)  # type: ignore[misc]

        def on_stack(stack: Node, axis: int) -> Node:
            return work(stack, *(stacks.pop(0) for stacks in waiting), rules=rules._replace(depth_axis=axis))

        return self._across(nodes[0], on_stack)

    def _across(self, node: Node, work: Callable[[Node, int], Node]) -> Node:
        """Calls work(stack, axis of its depth) on the node's volumes, and gives the outcome in the node's own order."""

        def on_image(stack: Image, axis: int) -> Image:
            check_has_frames(stack, axis)
            return stack.holding(work(stack.node, axis))

        plain = self.image.holding(node)._replace(alpha=None, validity=None)
        # Each new frame stands for the old one in its place.
        return across_frames(plain, self.along, on_image, picks=lambda count: [range(count)]).node
