"""Finds the files that GIS programs keep beside a picture: .aux.xml, a world file with its .prj, and .msk."""

import contextlib
import functools
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

# How the name of any such file ends, in lower case. A .prj counts only with a world file.
_ENDS = ("w", ".wld", ".aux.xml", ".msk")
# Listing this many names takes about as long as looking beside one picture.
_NAMES_A_PICTURE = 16

_bare_folders = ContextVar("bare folders", default=frozenset[str]())


class Beside(NamedTuple):
    """Holds the path of each file that lies beside a picture, or None for one that is not there."""

    auxiliary: str | None = None
    world: str | None = None
    projection: str | None = None
    mask: str | None = None

    @classmethod
    def of(cls, path: str) -> "Beside":
        """Looks for the files beside the picture at `path`."""
        if os.path.dirname(path) in _bare_folders.get():
            return cls()
        stem, ext = os.path.splitext(path)
        world = _first(stem, _world_extensions(ext))
        projection = world and _first(stem, (".prj", ".PRJ"))
        return cls(_first(path, (".aux.xml",)), world, projection, _first(path, (".msk",)))


@contextlib.contextmanager
def listed_once(paths: Iterable[str]) -> Iterator[None]:
    """Lists the folders of these pictures, and meanwhile looks beside none whose folder has no such files at all."""
    counts = Counter(map(os.path.dirname, paths))
    token = _bare_folders.set(frozenset(each for each in counts if _is_bare(each, _NAMES_A_PICTURE * counts[each])))
    try:
        yield
    finally:
        _bare_folders.reset(token)


def _is_bare(folder: str, most_names: int) -> bool:
    """Tells whether a folder can be seen to have none of these files, within so many names."""
    with contextlib.suppress(OSError), os.scandir(folder or ".") as entries:
        names = [entry.name.lower() for entry in itertools.islice(entries, most_names)]
        return len(names) < most_names and not any(name.endswith(_ENDS) for name in names)
    return False


@functools.lru_cache(maxsize=64)
def _world_extensions(ext: str) -> tuple[str, ...]:
    """Gives the extensions that a picture's world file may have: for .png, .pgw, .pngw and .wld in either case."""
    ends = [f"{ext[:2]}{ext[-1:]}w", f"{ext}w", ".wld"]
    return tuple(case for end in ends for case in (end.lower(), end.upper()))


def _first(start: str, ends: tuple[str, ...]) -> str | None:
    """Finds the first file whose path is `start` and one of the `ends`.

    They are almost never there, and `access` says so without an exception.
    """
    for end in ends:
        if os.access(start + end, os.F_OK) and os.path.isfile(start + end):
            return start + end
    return None


def files_beside(path: str) -> list[str]:
    return [each for each in Beside.of(path) if each]


def world_files(path: str) -> list[str]:
    """Lists all world files that may be read with a picture at `path`."""
    stem, ext = os.path.splitext(path)
    return [found for end in _world_extensions(ext) if (found := _first(stem, (end,)))]


def sharing(world: str, path: str) -> str | None:
    """Finds a file other than `path` that a world file may describe. A .wld serves any picture of its stem."""
    (folder, own), (stem, end) = os.path.split(path), os.path.splitext(os.path.basename(world))
    for name in os.listdir(folder or "."):
        if name.startswith(stem) and name != own:
            its_stem, ext = os.path.splitext(name)
            if its_stem == stem and end in _world_extensions(ext) and not _is_description(ext.lower()):
                return os.path.join(folder, name)
    return None


def _is_description(ext: str) -> bool:
    """Tells whether an extension is that of a world file or its .prj. ECW is a format of pictures."""
    return ext in (".wld", ".prj") or (ext.endswith("w") and ext != ".ecw")
