"""Describes a table that a stage gives beside its image, or in its place."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpipe.graph.arrays import ArrayDevice
from imgpipe.graph.nodes import Node
from imgpipe.graph.types import Array, Box

Columns = Sequence[Array]
# The rows of a small table that a stage needs before it can say what shape its result has.
Finding = tuple[tuple[Any, ...], ...]


class Summary(ABC):
    """Takes the values that one input's table is made of, strip by strip."""

    works_in_place = False
    """Whether it takes values on the device that has computed them. Otherwise they come to the host."""

    @abstractmethod
    def add(self, device: ArrayDevice, host: ArrayDevice, box: Box, values: Array) -> None:
        """Takes in the values of one box. They are only lent, and if it fails, nothing is added.

        Any thread may call it, with boxes in any order.
        """

    @abstractmethod
    def records(self, host: ArrayDevice, names: tuple[str, ...]) -> Array:
        """Gives the rows as a NumPy record array, once every box has come."""


class Held(Summary):
    """Keeps all values, so those should be few, such as a shift for each frame."""

    def __init__(self, node: Node, columns_of: Callable[[Array], Columns]) -> None:
        self.values, self._columns_of = np.empty(node.shape, node.dtype), columns_of

    def add(self, device: ArrayDevice, host: ArrayDevice, box: Box, values: Array) -> None:
        self.values[box] = values

    def records(self, host: ArrayDevice, names: tuple[str, ...]) -> Array:
        return records_of(names, self._columns_of(self.values))


def records_of(names: tuple[str, ...], columns: Columns) -> Array:
    """Gives named columns as a NumPy record array."""
    records = np.empty(len(columns[0]), [(name, column.dtype) for name, column in zip(names, columns, strict=True)])
    for name, column in zip(names, columns, strict=True):
        records[name] = column
    return records.view(np.recarray)


def finding_of(records: Array) -> Finding:
    """Gives the rows of a record array as plain tuples."""
    return tuple(records.tolist())


class Table(NamedTuple):
    """Describes a table: its columns' `names`, the node of the `values` it is made from, and a maker of its summary."""

    names: tuple[str, ...]
    values: Node
    summary: Callable[[], Summary]

    @classmethod
    def of(cls, names: tuple[str, ...], values: Node, columns_of: Callable[[Array], Columns]) -> "Table":
        """Describes a table of few values, which are held whole and then turned into columns by `columns_of`."""
        return cls(names, values, functools.partial(Held, values, columns_of))
