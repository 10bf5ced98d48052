"""A table that a stage gives beside its image, or in its place."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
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
    def rows(self) -> tuple[int, Iterable[Columns]]:
        """Gives the number of rows, and their columns in one batch or more. Every box has come."""


class Held(Summary):
    """Keeps all values, so those should be few, such as a shift for each frame."""

    def __init__(self, node: Node, columns_of: Callable[[Array], Columns]) -> None:
        self.values, self._columns_of = np.empty(node.shape, node.dtype), columns_of

    def add(self, box: Box, values: Array) -> None:
        self.values[box] = values

    def rows(self) -> tuple[int, Iterable[Columns]]:
        columns = self._columns_of(self.values)
        return len(columns[0]), [columns]


class Table(NamedTuple):
    names: tuple[str, ...]
    values: Node
    summary: Callable[[], Summary]

    @classmethod
    def of(cls, names: tuple[str, ...], values: Node, columns_of: Callable[[Array], Columns]) -> "Table":
        return cls(names, values, functools.partial(Held, values, columns_of))

    def records(self, summary: Summary) -> Array:
        """Gathers the rows of a summary in a NumPy record array."""
        (count, batches), records, start = summary.rows(), None, 0
        for columns in batches:
            named = list(zip(self.names, columns, strict=True))
            if records is None:
                records = np.recarray(count, [(name, column.dtype) for name, column in named])
            for name, column in named:
                records[name][start : start + len(column)] = column
            start += len(columns[0])
        assert records is not None
        return records
