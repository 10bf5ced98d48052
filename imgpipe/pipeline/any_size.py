"""Composes a chain once for small pictures of all sizes, since composing takes about as long as filtering one."""

from collections.abc import Callable, Hashable

from imgpipe.errors import ImgpipeError
from imgpipe.graph import sizes
from imgpipe.graph.nodes import Node, ordered
from imgpipe.graph.types import Shape, Y
from imgpipe.pipeline.compose import Composed
from imgpipe.stages.image import Image

# Heights and widths. Each is odd at one end and even at the other, so that a stage which minds that shows it.
_SMALLEST, _LARGEST = (48, 49), (4097, 4096)


def covers(shape: Shape) -> bool:
    return _SMALLEST[0] <= shape.height <= _LARGEST[0] and _SMALLEST[1] <= shape.width <= _LARGEST[1]


class AnySize:
    """What a stage decides by the size, it decides by a limit. So what holds at both ends holds in between."""

    def __init__(self, smallest: Composed) -> None:
        self._composed, self._nodes = smallest, _nodes_of(smallest)

    @classmethod
    def of(cls, compose_for: Callable[[int, int], Composed]) -> "AnySize | None":
        """`compose_for` takes a height and a width. None if the chain depends on them."""
        try:
            smallest, largest = compose_for(*_SMALLEST), compose_for(*_LARGEST)
        except ImgpipeError:
            return None
        signature = _signature(smallest)
        return cls(smallest) if signature is not None and signature == _signature(largest) else None

    def bound(self, shape: Shape) -> Composed:
        old = self._composed
        more_rows, more_columns = shape.height - _SMALLEST[0], shape.width - _SMALLEST[1]
        new = sizes.grown(self._nodes, more_rows, more_columns)

        def image_of(image: Image) -> Image:
            return image.moved(new.__getitem__)

        after = old.shape._replace(height=old.shape.height + more_rows, width=old.shape.width + more_columns)
        source = new[old.source]
        return old._replace(
            root=new[old.root],
            pixels=new[old.pixels],
            source=source,  # type: ignore[arg-type]
            images=list(map(image_of, old.images)),
            shape=after,
            provenance=old.provenance._replace(before=source.shape, after=after),
        )


def _nodes_of(composed: Composed) -> list[Node]:
    planes = [plane for image in composed.images for plane in (image, image.alpha) if plane is not None]
    roots = [composed.source, *(plane.node for plane in planes), composed.root]
    return list(dict.fromkeys(node for root in roots for node in ordered(root)))


def _signature(composed: Composed) -> Hashable | None:
    has_holes = any(image.validity for image in composed.images)
    if composed.operands or has_holes or composed.table or min(composed.shape[Y:]) == 1:
        return None
    graph = sizes.size_free_signature(_nodes_of(composed), composed.source)
    provenance = composed.provenance
    return graph and (graph, composed.pixel_type.name, tuple(composed.notes), provenance.placement, provenance.kept)
