"""Makes sure that no world file, such as a .tfw, puts an output's pixels in the place of another picture's."""

from collections.abc import Iterator

from imgpipe.formats.shared import beside
from imgpipe.graph.provenance import Keeps
from imgpipe.jobs.preparing import Prepared
from imgpipe.messages.errors import DataError


def outdated(path: str, prepared: Prepared) -> Iterator[str]:
    """Yields the world files that go with a replaced file: those that are its alone, and not true of the result."""
    return (world for world in _untrue(path, prepared) if not beside.sharing(world, path))


def refuse_misplacing(prepared: Prepared) -> None:
    """Refuses an output that would be placed by a world file which has to stay for another picture."""
    chosen, each = prepared.destination.format, prepared.destination.each
    if each.metadata.geo and "geo" in (chosen.carries or ()):  # its own tags count first
        return
    for path in prepared.destination.paths:
        for world in _untrue(path, prepared):
            if other := beside.sharing(world, path):
                raise DataError(f"{world} belongs to {other}, and would misplace {path}; choose another -o or --name")


def _untrue(path: str, prepared: Prepared) -> list[str]:
    """Lists the world files of a picture at `path` that are not known to be true of the result."""
    found = beside.world_files(path) if prepared.destination.format.picture else []
    return [world for world in found if path not in prepared.destination.paths or not _is_true(world, prepared)]


def _is_true(world: str, prepared: Prepared) -> bool:
    """Tells whether a world file states the grid on which the result lies."""
    from imgpipe.formats.shared.auxiliary import place_by_world_file
    from imgpipe.formats.tiff import geo

    grid, provenance = prepared.source.metadata.grid, prepared.composed.provenance.of_frames()
    if grid is None or Keeps.PLACES not in provenance.kept:
        return False
    tags: geo.Tags = {}
    try:
        place_by_world_file(tags, world)
    except (DataError, OSError):
        return False
    stated, size = geo.grid_of(tags), provenance.after
    return stated is not None and grid.after(provenance.placement).matches(stated, size.width, size.height)
