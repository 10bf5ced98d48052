"""Reads the JSON that describes Zarr's groups and arrays. zarr-python is slow to import, and brings in CuPy."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpipe.graph.types import DType
from imgpipe.machine import system


class Node(NamedTuple):
    """Holds the whole description of a Zarr group or array, of version 2 or 3. It is no node of a graph."""

    folder: str
    version: int
    description: dict[str, Any]
    attributes: dict[str, Any]

    @property
    def is_array(self) -> bool:
        return "shape" in self.description

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.description["shape"])

    @property
    def dtype(self) -> DType:
        """Gives the type of an array's values. Those that NumPy has no name for count as objects."""
        name = self.description["dtype" if self.version == 2 else "data_type"]
        try:
            return np.dtype(name if isinstance(name, str) else object)
        except TypeError:
            return np.dtype(object)

    @property
    def dimension_names(self) -> Sequence[str]:
        return self.description.get("dimension_names") or ()

    def at(self, path: str) -> "Node | None":
        """Gives the array or group at a path inside this one, or None if there is none."""
        node: Node | None = self
        for name in names_in(path):
            if node is None or node.is_array or not system.is_plain_name(name):
                return None
            node = described(os.path.join(node.folder, name), self.version)
        return node

    def members(self) -> Iterator[tuple[str, "Node"]]:
        """Yields a group's own arrays and groups, with their names."""
        for name in sorted(os.listdir(self.folder)):
            if node := self.at(name):
                yield name, node


def names_in(path: str) -> list[str]:
    """Splits the path of an array or a group. In Zarr a backslash separates names too."""
    return list(filter(None, path.replace("\\", "/").split("/")))


def root_of(folder: str) -> Node:
    """Gives the array or group that a folder is."""
    if (root := described(folder, 3) or described(folder, 2)) is None:
        raise ValueError("it has no description")
    return root


def described(folder: str, version: int) -> Node | None:
    """Gives the array or group in a folder, if that has one of this version."""
    for name in (".zarray", ".zgroup") if version == 2 else ("zarr.json",):
        if (found := _json_in(folder, name)) is not None:
            attributes = _json_in(folder, ".zattrs") if version == 2 else found.get("attributes")
            return Node(folder, version, found, dict(attributes or {}))
    return None


def _json_in(folder: str, name: str) -> dict[str, Any] | None:
    if not os.path.isfile(path := os.path.join(folder, name)):
        return None
    with open(path, "rb") as file:
        found = json.load(file)
    if not isinstance(found, dict):
        raise ValueError(f"{name} holds no JSON object")
    return found
