"""A table that a stage gives beside its image, or in its place."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array, Box

Columns = Sequence[Array]


class Summary(ABC):
    """Takes the values that one input's table is made of, strip by strip."""

    @abstractmethod
    def add(self, box: Box, values: Array) -> None:
        """Any thread may call it, with boxes in any order. The values are only lent."""

    @abstractmethod
    def columns(self) -> Columns:
        """Every box has come."""


class Held(Summary):
    """Keeps all values, so those should be few, such as a shift for each frame."""

    def __init__(self, node: Node, columns_of: Callable[[Array], Columns]) -> None:
        self.values, self._columns_of = np.empty(node.shape, node.dtype), columns_of

    def add(self, box: Box, values: Array) -> None:
        self.values[box] = values

    def columns(self) -> Columns:
        return self._columns_of(self.values)


class Table(NamedTuple):
    names: tuple[str, ...]
    values: Node
    summary: Callable[[], Summary]

    @classmethod
    def of(cls, names: tuple[str, ...], values: Node, columns_of: Callable[[Array], Columns]) -> "Table":
        return cls(names, values, functools.partial(Held, values, columns_of))

    def records(self, summary: Summary) -> Array:
        """A NumPy record array."""
        columns = summary.columns()
        records = np.recarray(
            len(columns[0]), [(name, each.dtype) for name, each in zip(self.names, columns, strict=True)]
        )
        for name, column in zip(self.names, columns, strict=True):
            records[name] = column
        return records
