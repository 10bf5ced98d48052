"""A table that a stage gives beside its image, or in its place."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array

TableRow = tuple[float, ...]


class Table(NamedTuple):
    columns: tuple[str, ...]
    values: Node
    """What the rows are made of. The host holds all of it, so it should be a summary, such as sums for each frame."""
    rows: Callable[[Array], Iterable[TableRow]]
    """Makes any number of rows of those values, with a Python number for each column."""
