"""Finds the files that GIS programs keep beside a picture: .aux.xml, a world file with its .prj, and .msk."""

import os
from typing import NamedTuple


class Beside(NamedTuple):
    """The paths of those files that are there."""

    auxiliary: str | None = None
    world: str | None = None
    projection: str | None = None
    mask: str | None = None

    @classmethod
    def of(cls, path: str) -> "Beside":
        stem, ext = os.path.splitext(path)
        short = f"{ext[:2]}{ext[-1:]}"
        ends = [f"{short}w", f"{ext}w", ".wld"]
        world = _first(*(stem + case for end in ends for case in (end.lower(), end.upper())))
        projection = world and _first(f"{stem}.prj", f"{stem}.PRJ")
        return cls(_first(f"{path}.aux.xml"), world, projection, _first(f"{path}.msk"))


def _first(*paths: str) -> str | None:
    """They are almost never there, and `access` says so without raising an exception."""
    return next((path for path in paths if os.access(path, os.F_OK) and os.path.isfile(path)), None)


def files_beside(path: str) -> list[str]:
    return [each for each in Beside.of(path) if each]
