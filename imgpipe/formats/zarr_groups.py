"""Finds the array that a user means in a tree of Zarr groups, with what OME-Zarr says of it."""

import posixpath
from typing import Any, NamedTuple

from imgpipe.errors import UsageError
from imgpipe.formats import ome_zarr
from imgpipe.formats.arrays import only_image
from imgpipe.formats.base import listed
from imgpipe.graph.types import DType


class Chosen(NamedTuple):
    """An array, with its path in the file and, if it is a scale of an OME-Zarr image, its level."""

    name: str
    array: Any
    level: ome_zarr.Level | None


def chosen(root: Any, member: str, path: str) -> Chosen:
    """Gives the array that `member` names. If that is a group, it gives its largest scale or its only image."""
    name = "/".join(filter(None, member.split("/")))
    if (node := node_at(root, name)) is None:
        raise UsageError(f"has no array {member}; choose from {listed(sorted(_arrays(root, '')))}")
    if not _is_array(node):
        found = _arrays(node, name)
        name = only_image({name: (each.shape, each.dtype) for name, each in sorted(found.items())}, path)
        node = found[name]
    return Chosen(name, node, _level(root, name.strip("/"), node.dtype))


def node_at(root: Any, name: str) -> Any:
    """Gives the array or group at a path, or None if there is none."""
    for part in filter(None, name.split("/")):
        if root is None or _is_array(root) or part in (".", ".."):
            return None
        root = root.get(part)
    return root


def _is_array(node: Any) -> bool:
    return hasattr(node, "shape")


def _arrays(group: Any, name: str) -> dict[str, Any]:
    """Lists the arrays under a group by their paths. An OME-Zarr image counts as one: its largest scale."""
    largest = ome_zarr.largest_scale(dict(group.attrs))
    if largest and _is_array(array := node_at(group, largest)):
        return {posixpath.join("/", name, largest): array}
    found: dict[str, Any] = {}
    for own, node in group.members():
        inner = posixpath.join("/", name, own)
        found |= {inner: node} if _is_array(node) else _arrays(node, inner)
    return found


def _level(root: Any, name: str, dtype: DType) -> ome_zarr.Level | None:
    """Asks the groups above an array, from the nearest, whether it is one of their scales."""
    parts = name.split("/")
    for depth in reversed(range(len(parts))):
        group = node_at(root, "/".join(parts[:depth]))
        if level := ome_zarr.level_of(dict(group.attrs), "/".join(parts[depth:]), dtype):
            has_labels = node_at(group, "labels") is not None
            lost = (*level.metadata.uncarried, *(["label images in labels/"] if has_labels else []))
            # An image in labels/ need not say what it is.
            has_classes = level.metadata.has_classes or "labels" in parts[:depth]
            return level._replace(metadata=level.metadata._replace(uncarried=lost, has_classes=has_classes))
    return None
