"""Reads and sets where an MRC's voxels lie: its cell, the samples that divide it, and its origin.

The cell, its samples and the origin in lengths go along the map's X, Y and Z. The sizes and the origin in samples go
along the file's columns, rows and sections, which may be those axes in any order.
"""

from typing import Any

from imgpipe.formats.shared.metadata import Metadata
from imgpipe.formats.shared.units import ANGSTROM, Spacing
from imgpipe.graph.placement import Spaced
from imgpipe.graph.provenance import Keeps, Provenance
from imgpipe.messages.notes import note

# The space group of one or more pictures, and what a stack of volumes adds to theirs. A volume with no symmetry has 1.
PICTURES, VOLUME_STACK = 0, 400
_RIGHT_ANGLE = 90


def _map_axes(header: Any) -> dict[str, str]:
    """Gives the map's axis along which each of the file's columns (x), rows (y) and sections (z) run."""
    numbers = [int(header.mapc), int(header.mapr), int(header.maps)]
    return dict(zip("xyz", ("xyz"[n - 1] for n in numbers) if sorted(numbers) == [1, 2, 3] else "xyz", strict=True))


def spacings_of(header: Any) -> tuple[tuple[str, Spacing], ...]:
    """Gives the size of a voxel along each axis for which the header states one."""
    cells = {axis: (float(header.cella[own]), int(header[f"m{own}"])) for axis, own in _map_axes(header).items()}
    return tuple(
        (axis, Spacing(length / count, ANGSTROM)) for axis, (length, count) in cells.items() if min(length, count) > 0
    )


def is_crystal(header: Any) -> bool:
    """Tells whether the space group gives the map a crystal's symmetry."""
    return bool(1 < header.ispg < VOLUME_STACK)


def is_mirrored_or_turned(provenance: Provenance) -> bool:
    """Tells whether some axis no longer runs the input's way, or has moved in a way that is not known."""
    return any(scale <= 0 for scale, _ in _moves(provenance).values())


def _moves(provenance: Provenance) -> dict[str, tuple[float, float]]:
    """Gives for each axis how many of the input's voxels a new one spans, and where the first lies.

    The span is 0 where that is not known.
    """
    (across, _, left, _, down, top), picks = provenance.placement.affine, dict(provenance.placement.picks)
    if Keeps.PLACES not in provenance.kept or not provenance.placement.is_aligned:
        across = down = 0
    frames = picks.get("z", picks.get("", range(1)))
    return {
        "x": (across, left + (across - 1) / 2),
        "y": (down, top + (down - 1) / 2),
        "z": (frames.step, frames.start)
        if isinstance(frames, range | Spaced) and Keeps.PLACES in provenance.kept
        else (0, 0),
    }


def place(header: Any, old: Any, metadata: Metadata) -> None:
    """Sets the cell and origin of a `header` that has its sizes, and is otherwise a copy of any `old` one."""
    spacings = dict(metadata.spacings)
    depth = dict(metadata.axes).get("z", int(header.nz)) if header.ispg else 1
    for (axis, own), count in zip(_map_axes(header).items(), (int(header.nx), int(header.ny), depth), strict=True):
        spacing = spacings.get(axis, spacings.get("x") if axis == "z" and old is not None else None)
        size = spacing.length_in(ANGSTROM) if spacing else 0
        if old is not None and _has_own_cell(old) and size and (header.ispg or axis != "z"):
            count = max(round(float(old.cella[own]) / size), 1)
            if abs(count * size - old.cella[own]) <= 1e-5 * old.cella[own]:
                header[f"m{own}"] = count
                continue
            note("lost cell", "the MRC's cell is no whole number of the new voxels, so it has changed; set it anew")
        header[f"m{own}"], header.cella[own] = count, count * size
    if old is not None:
        _move_origin(header, old, metadata.provenance)
        _drop_symmetry(header, metadata.provenance)


def _has_own_cell(header: Any) -> bool:
    """Tells whether the cell is a crystal's, or any other than just the box of its voxels."""
    if not 0 < header.ispg < VOLUME_STACK:
        return False
    return is_crystal(header) or any(header[f"m{own}"] != header[f"n{axis}"] for axis, own in _map_axes(header).items())


def _is_slanted(header: Any) -> bool:
    return any(angle not in (0, _RIGHT_ANGLE) for angle in header.cellb.item())


def _move_origin(header: Any, old: Any, provenance: Provenance) -> None:
    """Moves the origin with the voxels, and notes if it may be wrong.

    The origin is the place of the first voxel's centre: a length, or where that is 0 a count of voxels.
    """
    moves, sizes = _moves(provenance), {axis: spacing.size for axis, spacing in spacings_of(old)}
    starts = {axis: (int(old[f"n{axis}start"]) + shift) / scale for axis, (scale, shift) in moves.items() if scale > 0}
    is_counted = not any(old.origin.item())
    are_whole = all(abs(start - round(start)) < 1e-6 for start in starts.values())
    is_true = True
    for axis, own in _map_axes(old).items():
        start, size = int(old[f"n{axis}start"]), sizes.get(axis, 0)
        header[f"n{axis}start"] = round(starts.get(axis, 0)) if are_whole else 0
        if axis not in starts:
            is_true &= not (start or old.origin[own])
            header.origin[own] = 0
        elif not (is_counted and are_whole):
            header.origin[own] += (start * size if is_counted else 0) + moves[axis][1] * size
    if not is_true or (_is_slanted(old) and any(header.origin.item()) and not provenance.pixels_stay):
        note("lost origin", "the MRC's origin may not be true of the result, after this move; set it anew")


def _drop_symmetry(header: Any, provenance: Provenance) -> None:
    """Takes out a crystal's space group and a cell's slant, with a note, if the voxels were mirrored or turned."""
    if is_mirrored_or_turned(provenance) and (is_crystal(header) or _is_slanted(header)):
        note("lost symmetry", "left out the MRC's space group and angles, which are not true after this move")
        header.ispg = 1 if is_crystal(header) else header.ispg
        header.cellb = (_RIGHT_ANGLE,) * 3
