"""Finds the array that a user means in a tree of Zarr groups, with what OME-Zarr says of it."""

import contextlib
import os
import posixpath
from typing import NamedTuple

from imgpipe.formats.shared.arrays import only_image
from imgpipe.formats.shared.base import listed
from imgpipe.formats.zarr import ome_levels
from imgpipe.formats.zarr.zarr_nodes import Node, described, names_in
from imgpipe.graph.types import DType
from imgpipe.messages.errors import UsageError


class Chosen(NamedTuple):
    """Holds an array, with its path in the file and, if it is a scale of an OME-Zarr image, its level."""

    name: str
    array: Node
    level: ome_levels.Level | None


def chosen(root: Node, member: str, path: str) -> Chosen:
    """Gives the array that `member` names. If that is a group, it gives its largest scale or its only image."""
    name = "/".join(names_in(member))
    if (node := root.at(name)) is None:
        raise UsageError(f"has no array {member}; choose from {listed(sorted(_arrays(root, '')))}")
    if not node.is_array:
        found = _arrays(node, name)
        name = only_image({name: (each.shape, each.dtype) for name, each in sorted(found.items())}, path)
        node = found[name]
    return Chosen(name, node, _level(root, name.strip("/"), node.dtype))


def level_in_tree(array: Node) -> ome_levels.Level | None:
    """Gives the level of an array that is named by its own folder, as in image.zarr/0, from the groups round that."""
    root, (folder, name) = None, os.path.split(os.path.realpath(array.folder))
    names = list[str]()
    with contextlib.suppress(OSError, ValueError):  # what lies round the array need not be readable
        while name and (group := described(folder, array.version)):
            root, names = group, [name, *names]
            folder, name = os.path.split(folder)
    return _level(root, "/".join(names), array.dtype) if root else None


def _arrays(group: Node, name: str) -> dict[str, Node]:
    """Lists the arrays under a group by their paths. An OME-Zarr image counts as one: its largest scale."""
    largest = next(iter(ome_levels.scale_paths(group.attributes)), None)
    if largest and (array := group.at(largest)) and array.is_array:
        return {posixpath.join("/", name, largest): array}
    found: dict[str, Node] = {}
    for own, node in group.members():
        inner = posixpath.join("/", name, own)
        found |= {inner: node} if node.is_array else _arrays(node, inner)
    return found


def _level(root: Node, name: str, dtype: DType) -> ome_levels.Level | None:
    """Asks the groups above an array, from the nearest, whether it is one of their scales."""
    names = name.split("/")
    for depth in reversed(range(len(names))):
        group = root.at("/".join(names[:depth]))
        if group and (level := ome_levels.level_of(group.attributes, "/".join(names[depth:]), dtype)):
            has_labels = group.at("labels") is not None
            lost = (*level.metadata.uncarried, *(["label images in labels/"] if has_labels else []))
            # An image in labels/ need not say what it is.
            has_classes = level.metadata.has_classes or "labels" in names[:depth]
            return level._replace(metadata=level.metadata._replace(uncarried=lost, has_classes=has_classes))
    return None
