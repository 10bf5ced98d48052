"""Applies the one rule for metadata: a claim goes into an output only while it is known to be true of the result.

A claim is anything that a file says of its pixels, such as their size. Stages say what they keep, and `Provenance` adds
that up. Each function here holds one kind of claim against it.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from imgpipe.formats.shared.metadata import BandItem, Metadata
from imgpipe.formats.shared.units import Spacing
from imgpipe.graph.placement import IN_PLACE, Placement, Spaced
from imgpipe.graph.provenance import Keeps, Provenance
from imgpipe.graph.types import Array

_Entry = TypeVar("_Entry")

# ffmpeg reads the two numbers of a pixel's aspect as 32-bit integers.
_LARGEST_ASPECT_TERM = 1 << 20
_LARGEST_RATE_TERM = 1 << 12
_SAME_FOR_ALL_FRAMES = ("icc", "colour_chunks", "palette", "maximum", "nodata", "dpi", "exif", "xmp", "iptc", "texts")


def still_true(metadata: Metadata, provenance: Provenance, axes: tuple[tuple[str, int], ...]) -> Metadata:
    """Gives the metadata that is true of a result whose frames run along `axes`. `outdated` names what is left out."""
    provenance = provenance.of_frames() if provenance.placement.tiles else provenance
    metadata = metadata._replace(provenance=provenance, axes=axes, has_classes=provenance.has_classes)
    if provenance.is_untouched:
        return metadata
    for hold in (_positions, _times, _channels, _palette, _scaling, _band_items, _attributes):
        metadata = hold(metadata, provenance)
    return metadata


def may_differ_by_frame(metadata: Metadata, carried: Sequence[str]) -> bool:
    """Tells whether files that carry these fields of one frame's metadata might say something else of another."""
    return any(getattr(metadata, name) for name in carried if name not in _SAME_FOR_ALL_FRAMES)


def _without(metadata: Metadata, *fields: str) -> Metadata:
    """Blanks these fields, and adds to `outdated` those that a user would miss."""
    words = tuple(words for name, words in metadata.described().items() if name in fields)
    blank = {name: Metadata._field_defaults[name] for name in fields}
    return metadata._replace(**blank, outdated=metadata.outdated + words)


def _positions(metadata: Metadata, provenance: Provenance) -> Metadata:
    """Updates the pixel size, resolution, origin and place on the map, or drops those that the stages do not keep."""
    placement = provenance.placement
    if Keeps.SPACING not in provenance.kept:
        return _without(metadata, "spacings", "origin", "dpi", "geo")
    if Keeps.PLACES not in provenance.kept:
        metadata = _without(metadata, "origin", "geo")._replace(states_origin=False)
    moved = metadata if placement == Placement() else _moved(metadata, placement)
    return moved if Keeps.PLACES in provenance.kept else moved._replace(origin=())


def _moved(metadata: Metadata, placement: Placement) -> Metadata:
    """Updates the pixel size, resolution and origin for pixels that have moved as `placement` says."""
    if (reslicing := placement.resliced) is not None:
        metadata = _without(_moved(metadata, reslicing.before), "dpi")._replace(dimensions=())
        metadata = _slanted(metadata, ("x", "y", reslicing.axis or "z"), np.reshape(reslicing.linear, (3, 3)))
    if not placement.is_aligned:
        metadata = _slanted(metadata, ("x", "y"), placement.matrix[:2, :2])
        placement = placement._replace(affine=IN_PLACE)
        return _aligned(metadata, placement)._replace(origin=())
    return _aligned(metadata, placement)


def _slanted(metadata: Metadata, axes: tuple[str, ...], linear: Array) -> Metadata:
    """Updates the pixel size and the resolution after a move that mixes these axes, such as a rotation.

    The matrix `linear` takes a move of one new pixel along each axis to the move in old pixels. The origin is dropped.
    """
    old, spacings = dict(metadata.spacings), {axis: step for axis, step in metadata.spacings if axis not in axes}
    # Lengths in other units, and times, cannot be added up.
    kinds = [(old[axis].unit, axis == "t") if axis in old else None for axis in axes]
    lengths = _lengths(linear, [old[axis].size if axis in old else 1 for axis in axes])
    for axis, column, length in zip(axes, linear.T, lengths, strict=True):
        kind, *others = {kinds[row] for row in np.flatnonzero(column)}
        if length and kind and not others and kind[1] == (axis == "t"):
            spacings[axis] = Spacing(length, kind[0])
    outdated = ["pixel size"] if len(spacings) < len(old) else []
    if metadata.dpi:
        across, down = _lengths(linear, [1 / each for each in metadata.dpi]) if all(metadata.dpi) else (0, 0)
        metadata = metadata._replace(dpi=(1 / across, 1 / down) if across and down else None)
    metadata = _without(metadata, "origin")
    return metadata._replace(
        spacings=tuple(spacings.items()), states_origin=False, outdated=metadata.outdated + tuple(outdated)
    )


def _lengths(linear: Array, sizes: list[float]) -> list[float]:
    """Gives the new pixels' size along each axis, from the old `sizes` and the matrix of the move.

    All are 0 unless the new axes are at right angles, which a list of sizes would claim.
    """
    columns = np.array(sizes)[:, None] * linear
    lengths = np.linalg.norm(columns, axis=0)
    is_square = lengths.all() and np.allclose(
        (columns / lengths).T @ (columns / lengths), np.eye(len(sizes)), atol=1e-6
    )
    return [float(f"{length:.12g}") if is_square else 0 for length in lengths]


def _aligned(metadata: Metadata, placement: Placement) -> Metadata:
    """Updates the pixel size, resolution, origin and names of axes after a move that keeps to the axes."""
    moves, old_spacings, old_origin = _moves(placement), dict(metadata.spacings), dict(metadata.origin)
    spacings, origin = {}, {}
    for axis, (old_axis, factor, shift) in moves.items():
        if (old := old_spacings.get(old_axis)) is not None:
            spacings[axis] = Spacing(old.size * abs(factor), old.unit)
            if factor > 0 and axis == old_axis:  # a list of sizes and origins cannot say mirrored or turned
                origin[axis] = old_origin.get(axis, 0) + shift * old.size
    outdated = [f"step along {axis.upper()}" for axis in old_spacings if _is_uneven(placement, axis)]
    if any(axis not in origin for axis in spacings):
        origin = {}
        outdated += ["position"] if metadata.states_origin else []
    old_dpi = dict(zip("xy", metadata.dpi or (0, 0), strict=True))
    across, down = (old_dpi[moves[axis][0]] / abs(moves[axis][1]) for axis in "xy")
    turned = {"H": "W", "W": "H"} if placement.is_turned else {}
    return metadata._replace(
        spacings=tuple(spacings.items()),
        origin=tuple(origin.items()),
        dpi=metadata.dpi and (across, down),
        dimensions=tuple((turned.get(axis, axis), name) for axis, name in metadata.dimensions),
        outdated=metadata.outdated + tuple(outdated),
    )


def _moves(placement: Placement) -> dict[str, tuple[str, float, float]]:
    """Says how each evenly spaced axis of the result lies in the input.

    Each gets the input's axis that it runs along, its stride there, and the place of its first pixel.
    """
    moves = {}
    for column, axis in enumerate("xy"):
        row = 1 - column if placement.is_turned else column
        factor, corner = placement.affine[3 * row + column], placement.affine[3 * row + 2]
        moves[axis] = "xy"[row], factor, corner + (factor - 1) / 2
    for axis in "zt":
        if isinstance(frames := _frames_along(placement, axis), range | Spaced):
            moves[axis] = axis, frames.step, frames.start
    return moves


def _frames_along(placement: Placement, axis: str) -> Sequence[int] | Spaced | None:
    """Gives the input's frames that the result has along an axis. "" stands for frames with no named axis."""
    picks = dict(placement.picks)
    return picks.get(axis, picks.get("", range(1)))


def _is_uneven(placement: Placement, axis: str) -> bool:
    return axis in ("z", "t") and isinstance(_frames_along(placement, axis), tuple)


def _times(metadata: Metadata, provenance: Provenance) -> Metadata:
    """Updates the durations of an animation's frames, and the tags of a video."""
    if not (metadata.durations or metadata.video):
        return metadata
    placement = provenance.placement
    frames = dict(placement.picks).get("", range(len(metadata.durations)))
    video = tuple(_video_tag(tag, placement) for tag in metadata.video)
    if metadata.durations and isinstance(frames, range | Spaced) and _changes_pace(frames):
        from imgpipe.formats.shared.timing import respaced

        return metadata._replace(durations=respaced(metadata.durations, frames, provenance.after.frames), video=video)
    return metadata._replace(durations=_picked(metadata.durations, frames), video=video)


def _changes_pace(frames: range | Spaced) -> bool:
    """Tells whether frames are skipped or blended at even distances. Two that are only swapped keep their times."""
    return isinstance(frames, Spaced) or frames.step > 1 or (frames.step < -1 and len(frames) > 2)


def _video_tag(tag: str, placement: Placement) -> str:
    """Updates one tag of a Y4M header.

    The pixel aspect follows the size, and the rate follows the frames. Interlaced fields change places when odd rows
    become even ones, and have no order once they are no longer rows.
    """
    from fractions import Fraction

    top, _, bottom = tag[1:].partition(":")
    is_ratio = top.isdecimal() and bottom.isdecimal() and int(top) > 0 and int(bottom) > 0
    if tag[0] == "A" and is_ratio:
        if not placement.is_aligned or placement.resliced:
            across, down = _lengths(placement.matrix[:2, :2], [int(top), int(bottom)])
            return "A1:1" if across == down != 0 and not placement.resliced else "A0:0"
        aspect = Fraction(int(bottom), int(top)) if placement.is_turned else Fraction(int(top), int(bottom))
        across, down = (abs(_moves(placement)[axis][1]) for axis in "xy")
        aspect = (aspect * Fraction(across / down)).limit_denominator(_LARGEST_ASPECT_TERM)
        return f"A{aspect.numerator}:{aspect.denominator}"
    if tag[0] == "F" and is_ratio and isinstance(frames := _frames_along(placement, ""), range | Spaced):
        stride = Fraction(abs(frames.step)).limit_denominator(_LARGEST_RATE_TERM)
        return f"F{int(top) * stride.denominator}:{int(bottom) * stride.numerator}"
    if tag not in ("It", "Ib"):
        return tag
    if placement.first_row is None:
        return "I?"
    return {"It": "Ib", "Ib": "It"}[tag] if placement.first_row % 2 else tag


def _channels(metadata: Metadata, provenance: Provenance) -> Metadata:
    """Updates the names, colours and display windows of the channels.

    They are those of a stack's C axis, or else of the channels that its pixels hold.
    """
    if metadata.channel_windows and Keeps.SCALE not in provenance.kept:
        metadata = _without(metadata, "channel_windows")
    fields = [name for name in ("channel_names", "channel_colours", "channel_windows") if getattr(metadata, name)]
    if not fields:
        return metadata
    picks = dict(provenance.placement.picks)
    are_new = provenance.channels is None and dict(metadata.axes).get("c", 1) == 1
    if are_new or picks.get("c", ()) is None:
        return _without(metadata, *fields)
    if "c" not in picks:
        return metadata
    picked: dict[str, Any] = {name: _picked(getattr(metadata, name), picks["c"]) for name in fields}
    return metadata._replace(**picked)


def _picked(entries: tuple[_Entry, ...], picks: Sequence[int] | Spaced | None) -> tuple[_Entry, ...]:
    """Gives the entries at the picked places, or none unless each of those has an entry."""
    if isinstance(picks, Spaced):
        return ()
    return tuple(entries[index] for index in picks) if entries and picks and max(picks) < len(entries) else ()


def _palette(metadata: Metadata, provenance: Provenance) -> Metadata:
    """Drops the palette unless the stages keep the values as they were."""
    return metadata if not metadata.palette or Keeps.VALUES in provenance.kept else _without(metadata, "palette")


def _scaling(metadata: Metadata, provenance: Provenance) -> Metadata:
    """Moves each band's scale and offset with the band, or drops them if they no longer apply to its values."""
    if Keeps.SCALE not in provenance.kept or provenance.channels is None:
        return metadata._replace(scaling=())
    return (
        metadata._replace(scaling=_picked(metadata.scaling, provenance.channels))
        if len(metadata.scaling) > 1
        else metadata
    )


def _band_items(metadata: Metadata, provenance: Provenance) -> Metadata:
    """Moves each of GDAL's items with its band, and drops those that may no longer be true."""
    if not metadata.band_items:
        return metadata
    from imgpipe.formats.shared.vocabulary import is_spent, is_true

    is_scaled = any(dict(item.marks).get("role") in ("scale", "offset") for item in metadata.band_items)
    places: dict[int | None, list[int | None]] = {None: [None]}
    for place, band in enumerate(provenance.channels or ()):
        places.setdefault(band, []).append(place)
    kept: list[BandItem] = []
    outdated: dict[str, None] = {}
    for item in metadata.band_items:
        marks = dict(item.marks)
        name = _NAMES_OF_ROLES.get(marks.get("role", ""), marks.get("name", ""))
        if item.band not in places and provenance.channels is not None:
            continue  # it went with its band
        if is_spent(name, provenance):
            continue
        if item.band in places and is_true(name, item.text, provenance, is_scaled=is_scaled):
            kept += [item._replace(band=place) for place in places[item.band]]
        elif marks.get("role") != "colorinterp":
            outdated[f"GDAL item {marks.get('name', '')}"] = None
    return metadata._replace(band_items=tuple(kept), outdated=metadata.outdated + tuple(outdated))


_NAMES_OF_ROLES = {"scale": "scale_factor", "offset": "add_offset", "unittype": "units"}


def _attributes(metadata: Metadata, provenance: Provenance) -> Metadata:
    """Drops the attributes of an HDF5 or Zarr array that may no longer be true."""
    if not metadata.attributes:
        return metadata
    from imgpipe.formats.shared.vocabulary import is_scaling, is_spent, is_true

    is_scaled = any(is_scaling(name) for name, _ in metadata.attributes)
    kept = {name: value for name, value in metadata.attributes if is_true(name, value, provenance, is_scaled=is_scaled)}
    lost = (name for name, _ in metadata.attributes if name not in kept and not is_spent(name, provenance))
    outdated = tuple(f"attribute {name}" for name in lost)
    return metadata._replace(attributes=tuple(kept.items()), outdated=metadata.outdated + outdated)
