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


def still_true(known: Metadata, provenance: Provenance, axes: tuple[tuple[str, int], ...]) -> Metadata:
    """Gives the metadata that is true of a result whose frames run along `axes`. `outdated` names what is left out."""
    provenance = provenance.of_frames() if provenance.placement.tiles else provenance
    known = known._replace(provenance=provenance, axes=axes, has_classes=provenance.has_classes)
    if provenance.is_untouched:
        return known
    for hold in (_positions, _times, _channels, _palette, _scaling, _band_items, _attributes):
        known = hold(known, provenance)
    return known


def may_differ_by_frame(known: Metadata, carried: Sequence[str]) -> bool:
    """Tells whether files that carry these fields of one frame's metadata might say something else of another."""
    return any(getattr(known, name) for name in carried if name not in _SAME_FOR_ALL_FRAMES)


def _without(known: Metadata, *fields: str) -> Metadata:
    """Blanks these fields, and adds to `outdated` those that a user would miss."""
    words = tuple(words for name, words in known.described().items() if name in fields)
    blank = {name: Metadata._field_defaults[name] for name in fields}
    return known._replace(**blank, outdated=known.outdated + words)


def _positions(known: Metadata, provenance: Provenance) -> Metadata:
    """Updates the pixel size, resolution, origin and place on the map, or drops those that the stages do not keep."""
    placement = provenance.placement
    if Keeps.STEPS not in provenance.kept:
        return _without(known, "steps", "origin", "dpi", "geo")
    if Keeps.PLACES not in provenance.kept:
        known = _without(known, "origin", "geo")._replace(states_origin=False)
    moved = known if placement == Placement() else _moved(known, placement)
    return moved if Keeps.PLACES in provenance.kept else moved._replace(origin=())


def _moved(known: Metadata, placement: Placement) -> Metadata:
    """Updates the pixel size, resolution and origin for pixels that have moved as `placement` says."""
    if (reslicing := placement.resliced) is not None:
        known = _without(_moved(known, reslicing.before), "dpi")._replace(dimensions=())
        known = _slanted(known, ("x", "y", reslicing.axis or "z"), np.reshape(reslicing.linear, (3, 3)))
    if not placement.is_aligned:
        known = _slanted(known, ("x", "y"), placement.matrix[:2, :2])
        placement = placement._replace(affine=IN_PLACE)
        return _aligned(known, placement)._replace(origin=())
    return _aligned(known, placement)


def _slanted(known: Metadata, axes: tuple[str, ...], linear: Array) -> Metadata:
    """Updates the pixel size and the resolution after a move that mixes these axes, such as a rotation.

    The matrix `linear` takes a move of one new pixel along each axis to the move in old pixels. The origin is dropped.
    """
    old, spacings = dict(known.steps), {axis: step for axis, step in known.steps if axis not in axes}
    # Lengths in other units, and times, cannot be added up.
    kinds = [(old[axis].unit, axis == "t") if axis in old else None for axis in axes]
    lengths = _lengths(linear, [old[axis].size if axis in old else 1 for axis in axes])
    for axis, column, length in zip(axes, linear.T, lengths, strict=True):
        kind, *others = {kinds[row] for row in np.flatnonzero(column)}
        if length and kind and not others and kind[1] == (axis == "t"):
            spacings[axis] = Spacing(length, kind[0])
    outdated = ["pixel size"] if len(spacings) < len(old) else []
    if known.dpi:
        across, down = _lengths(linear, [1 / each for each in known.dpi]) if all(known.dpi) else (0, 0)
        known = known._replace(dpi=(1 / across, 1 / down) if across and down else None)
    known = _without(known, "origin")
    return known._replace(steps=tuple(spacings.items()), states_origin=False, outdated=known.outdated + tuple(outdated))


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


def _aligned(known: Metadata, placement: Placement) -> Metadata:
    """Updates the pixel size, resolution, origin and names of axes after a move that keeps to the axes."""
    moves, old_spacings, old_origin = _moves(placement), dict(known.steps), dict(known.origin)
    spacings, origin = {}, {}
    for axis, (old_axis, factor, shift) in moves.items():
        if (old := old_spacings.get(old_axis)) is not None:
            spacings[axis] = Spacing(old.size * abs(factor), old.unit)
            if factor > 0 and axis == old_axis:  # a list of sizes and origins cannot say mirrored or turned
                origin[axis] = old_origin.get(axis, 0) + shift * old.size
    outdated = [f"step along {axis.upper()}" for axis in old_spacings if _is_uneven(placement, axis)]
    if any(axis not in origin for axis in spacings):
        origin = {}
        outdated += ["position"] if known.states_origin else []
    old_dpi = dict(zip("xy", known.dpi or (0, 0), strict=True))
    across, down = (old_dpi[moves[axis][0]] / abs(moves[axis][1]) for axis in "xy")
    turned = {"H": "W", "W": "H"} if placement.is_turned else {}
    return known._replace(
        steps=tuple(spacings.items()),
        origin=tuple(origin.items()),
        dpi=known.dpi and (across, down),
        dimensions=tuple((turned.get(axis, axis), name) for axis, name in known.dimensions),
        outdated=known.outdated + tuple(outdated),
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


def _times(known: Metadata, provenance: Provenance) -> Metadata:
    """Updates the durations of an animation's frames, and the tags of a video."""
    if not (known.durations or known.video):
        return known
    placement = provenance.placement
    frames = dict(placement.picks).get("", range(len(known.durations)))
    video = tuple(_video_tag(tag, placement) for tag in known.video)
    if known.durations and isinstance(frames, range | Spaced) and _changes_pace(frames):
        from imgpipe.formats.shared.timing import respaced

        return known._replace(durations=respaced(known.durations, frames, provenance.after.frames), video=video)
    return known._replace(durations=_picked(known.durations, frames), video=video)


def _changes_pace(frames: range | Spaced) -> bool:
    """Tells whether frames are skipped or blended at even distances. Two that are only swapped keep their times."""
    return isinstance(frames, Spaced) or frames.step > 1 or (frames.step < -1 and len(frames) > 2)


def _video_tag(tag: str, placement: Placement) -> str:
    """Updates one tag of a Y4M header.

    The pixel aspect follows the size, and the rate follows the frames. Once rows have moved, the order of interlaced
    fields is unknown.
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
    keeps_fields = placement.is_aligned and placement.affine[4] == 1 and placement.affine[5] % 2 == 0
    return "I?" if tag in ("It", "Ib") and not keeps_fields else tag


def _channels(known: Metadata, provenance: Provenance) -> Metadata:
    """Updates the names, colours and display windows of the channels.

    They are those of a stack's C axis, or else of the channels that its pixels hold.
    """
    if known.channel_windows and Keeps.SCALE not in provenance.kept:
        known = _without(known, "channel_windows")
    fields = [name for name in ("channel_names", "channel_colours", "channel_windows") if getattr(known, name)]
    if not fields:
        return known
    picks = dict(provenance.placement.picks)
    are_new = provenance.channels is None and dict(known.axes).get("c", 1) == 1
    if are_new or picks.get("c", ()) is None:
        return _without(known, *fields)
    if "c" not in picks:
        return known
    picked: dict[str, Any] = {name: _picked(getattr(known, name), picks["c"]) for name in fields}
    return known._replace(**picked)


def _picked(entries: tuple[_Entry, ...], picks: Sequence[int] | Spaced | None) -> tuple[_Entry, ...]:
    """Gives the entries at the picked places, or none unless each of those has an entry."""
    if isinstance(picks, Spaced):
        return ()
    return tuple(entries[index] for index in picks) if entries and picks and max(picks) < len(entries) else ()


def _palette(known: Metadata, provenance: Provenance) -> Metadata:
    """Drops the palette unless the stages keep the values as they were."""
    return known if not known.palette or Keeps.VALUES in provenance.kept else _without(known, "palette")


def _scaling(known: Metadata, provenance: Provenance) -> Metadata:
    """Moves each band's scale and offset with the band, or drops them if they no longer apply to its values."""
    if Keeps.SCALE not in provenance.kept or provenance.channels is None:
        return known._replace(scaling=())
    return known._replace(scaling=_picked(known.scaling, provenance.channels)) if len(known.scaling) > 1 else known


def _band_items(known: Metadata, provenance: Provenance) -> Metadata:
    """Moves each of GDAL's items with its band, and drops those that may no longer be true."""
    if not known.band_items:
        return known
    from imgpipe.formats.shared.vocabulary import is_spent, is_true

    is_scaled = any(dict(item.marks).get("role") in ("scale", "offset") for item in known.band_items)
    places: dict[int | None, list[int | None]] = {None: [None]}
    for place, band in enumerate(provenance.channels or ()):
        places.setdefault(band, []).append(place)
    kept: list[BandItem] = []
    outdated: dict[str, None] = {}
    for item in known.band_items:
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
    return known._replace(band_items=tuple(kept), outdated=known.outdated + tuple(outdated))


_NAMES_OF_ROLES = {"scale": "scale_factor", "offset": "add_offset", "unittype": "units"}


def _attributes(known: Metadata, provenance: Provenance) -> Metadata:
    """Drops the attributes of an HDF5 or Zarr array that may no longer be true."""
    if not known.attributes:
        return known
    from imgpipe.formats.shared.vocabulary import is_scaling, is_spent, is_true

    is_scaled = any(is_scaling(name) for name, _ in known.attributes)
    kept = {name: value for name, value in known.attributes if is_true(name, value, provenance, is_scaled=is_scaled)}
    lost = (name for name, _ in known.attributes if name not in kept and not is_spent(name, provenance))
    outdated = tuple(f"attribute {name}" for name in lost)
    return known._replace(attributes=tuple(kept.items()), outdated=known.outdated + outdated)
