"""Makes sure that no world file, such as a .tfw, puts an output's pixels in the place of another picture's."""

import os
from collections.abc import Iterator

from imgpipe.formats.shared import beside
from imgpipe.graph.placement import Grid
from imgpipe.graph.provenance import Keeps
from imgpipe.jobs.preparing import Prepared
from imgpipe.messages.errors import DataError


def outdated(path: str, prepared: Prepared) -> Iterator[str]:
    """Yields the world files that go with a replaced file: those that are its alone, and not true of the result."""
    return (world for world in _untrue(path, prepared) if not beside.sharing(world, path))


def refuse_misplacing(prepared: Prepared) -> None:
    """Refuses an output that would be placed by a world file which is not that of a file that it replaces."""
    chosen, each = prepared.destination.format, prepared.destination.each
    if each.metadata.geo and "geo" in (chosen.carries or ()):  # its own tags count first
        return
    for path in prepared.destination.paths:
        for world in _untrue(path, prepared):
            if other := beside.sharing(world, path):
                raise DataError(f"{world} belongs to {other}, and would misplace {path}; choose another -o or --name")
            if not os.path.lexists(path):
                raise DataError(f"{world} would misplace {path}; remove it, or choose another -o or --name")


def _untrue(path: str, prepared: Prepared) -> list[str]:
    """Lists the world files of a picture at `path` that are not known to be true of the result.

    A file that only has such a name, and states no grid, is none of them.
    """
    found = beside.world_files(path) if prepared.destination.format.picture else []
    return [
        world
        for world in found
        if (stated := _grid_in(world)) and not (path in prepared.destination.paths and _is_true(stated, prepared))
    ]


def _grid_in(world: str) -> Grid | None:
    """Gives the grid that a world file states, or None if it cannot be read as one."""
    from imgpipe.formats.shared.auxiliary import place_by_world_file
    from imgpipe.formats.tiff import geo

    tags: geo.Tags = {}
    try:
        place_by_world_file(tags, world)
    except (DataError, OSError):
        return None
    return geo.grid_of(tags)


def _is_true(stated: Grid, prepared: Prepared) -> bool:
    """Tells whether the result lies on this grid."""
    grid, provenance = prepared.source.metadata.grid, prepared.composed.provenance.of_frames()
    if grid is None or Keeps.PLACES not in provenance.kept:
        return False
    return grid.after(provenance.placement).matches(stated, provenance.after.width, provenance.after.height)
