"""Turns the inputs that a user names into a list of files."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from imgpipe.errors import DataError, UsageError
from imgpipe.io import formats, raw
from imgpipe.io.destination import Item
from imgpipe.io.inputs import STDIN

_NOT_PIXELS = ("json", "jsonl", "md", "log", "xml", "yaml", "yml", "ini", "sh", "py")


class Listing(NamedTuple):
    items: list[Item]
    batch: bool
    """Whether outputs are named as those of several inputs, however many were found."""
    passed_over: int


def list_inputs(paths: Sequence[str], files_from: str | None, recursive: bool, sized: bool, out: str | None) -> Listing:
    """With `sized`, files of unknown kinds in a folder count as raw. The output folder is never searched."""
    named = list(paths)
    if files_from is not None:
        named += _listed(files_from)
    elif not named:
        named = [STDIN]
    if named.count(STDIN) + (files_from == STDIN) > 1:
        raise UsageError("stdin can be read only once; name it as - at most once")
    items: list[Item] = []
    batch, passed_over = files_from is not None or len(named) > 1, 0
    for path in named:
        if path == STDIN or not os.path.isdir(path):
            items.append(Item(path))
            continue
        batch, found = True, list(_walk(path, "", recursive, os.path.realpath(out) if out else None))
        taken = [item for item in found if _is_image(item.path, sized)]
        taken = taken or [item for item in found if formats.extension(item.path) in ("txt", "tsv", "csv")]
        if not taken:
            raise DataError(f"{path} has no images; for raw files give --size, and for subfolders --recursive")
        passed_over += sum(not item.path.endswith(".json") for item in found) - len(taken)
        items += taken
    return Listing(items, batch, passed_over)


def _listed(path: str) -> list[str]:
    """One name a line, or NUL after each as from find -print0."""
    with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as file:
        data = file.read().removeprefix(b"\xef\xbb\xbf")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise DataError(f"{path} is UTF-16; save it as UTF-8")
    if b"\0" in data:
        return [os.fsdecode(name) for name in data.split(b"\0") if name]
    lines = (os.fsdecode(line) for line in data.splitlines() if line.strip())
    tidied = (line if os.path.lexists(line) else line.strip().strip('"') for line in lines)
    return [name for name in tidied if not name.startswith("#") or os.path.lexists(name)]


def _walk(folder: str, below: str, recursive: bool, skipped: str | None) -> Iterator[Item]:
    with os.scandir(folder) as entries:
        visible = sorted((entry.path, entry.is_dir()) for entry in entries if not entry.name.startswith("."))
    for path, is_folder in visible:
        if not is_folder:
            yield Item(path, below)
        elif recursive and not os.path.islink(path) and os.path.realpath(path) != skipped:
            yield from _walk(path, os.path.join(below, os.path.basename(path)), recursive, skipped)


def _is_image(path: str, sized: bool) -> bool:
    ext = formats.extension(path)
    named = formats.BY_NAME.get(ext)
    if sized:
        return named is formats.RAW or (named is None and ext not in _NOT_PIXELS)
    return (named is not None and named.signature is not None) or raw.has_sidecar(path)


def shard(items: list[Item], index: int, count: int) -> list[Item]:
    """An input's shard follows from its name alone: not from its place in the list, nor where the folder is mounted."""
    from hashlib import blake2b

    def number(item: Item) -> int:
        name = os.path.join(item.subfolder, os.path.basename(item.path))
        return int.from_bytes(blake2b(os.fsencode(name), digest_size=8).digest())

    return [item for item in items if number(item) % count == index]
