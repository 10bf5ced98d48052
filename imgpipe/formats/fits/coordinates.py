"""Moves a FITS header's coordinates with the pixels. astropy then has to agree, or they are left out."""

import math
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgpipe.formats.shared.arrays import library
from imgpipe.formats.shared.logs import silenced
from imgpipe.graph.placement import Spaced
from imgpipe.graph.provenance import Keeps, Provenance
from imgpipe.graph.types import Array

_OF_AXIS = (
    r"(CRPIX|CRVAL|CDELT|CTYPE|CUNIT|CROTA|CNAME|CRDER|CSYER){0}[A-Z]?"
    r"|(CD|PC)({0}_\d+|\d+_{0})[A-Z]?|P[VS]{0}_\d+[A-Z]?"
)
_POLYNOMIAL = r"[AB]P?_(ORDER|\d+_\d+|DMAX)|WAT\d_\d+"
_PLATE = r"CNPIX\d|PPO\d|AMD[XY]\d+|AMDRE[XY]\d+|PLTRA[HMS]|PLTDEC(SN|[DMS])|[XY]PIXELSZ?"
ALL = "|".join([_OF_AXIS.format(r"\d+"), _POLYNOMIAL, _PLATE, r"(WCSAXES|LONPOLE|LATPOLE)[A-Z]?|(CD|PC)\d{6}"])
# These say in which frame of reference coordinates are given.
FRAMES = r"(WCSNAME|RADESYS|EQUINOX|SPECSYS|SSYSOBS|RESTFRQ|RESTWAV)[A-Z]?|RADECSYS|EPOCH|RESTFREQ|VELREF"
# These name tables of corrections in other units of the file, which an output does not have.
_IN_OTHER_UNITS = r"D2IM\w*(\..*)?|AXISCORR|(CPDIS|CQDIS|CPERR|CQERR|DP|DQ)\d[A-Z]?(\..*)?|NPOLEXT"
_NUMERIC = r"(CRPIX|CRVAL|CDELT|CROTA|CNPIX)\d+[A-Z]?|(CD|PC)\d+_\d+[A-Z]?"
_OLD_CELL = r"(CD|PC)(?:0(\d\d)0(\d\d)|(0\d)_(0\d))"
# How far the moved coordinates may be off, in pixels.
_TOLERANCE = 1e-3


def remove(header: Any, pattern: str) -> list[str]:
    """Removes the cards whose names match a pattern from the header, and gives those names."""
    found = [(index, card.keyword) for index, card in enumerate(header.cards) if re.fullmatch(pattern, card.keyword)]
    for index, _ in reversed(found):
        del header[index]
    return list(dict.fromkeys(name for _, name in found))


def follow(
    header: Any, provenance: Provenance, old_axes: Sequence[str], new_axes: Sequence[str], *, is_stack_of_files: bool
) -> list[str]:
    """Moves the header's coordinates as the pixels have moved, and gives the names of cards that it had to remove."""
    lost = remove(header, _IN_OTHER_UNITS)
    if not any(re.fullmatch(ALL, name) for name in header):
        return lost
    names_a_table = any(name.startswith("CTYPE") and str(header[name]).endswith("-TAB") for name in header)
    if Keeps.PLACES not in provenance.kept or tuple(new_axes[:2]) != tuple(old_axes[:2]) or names_a_table:
        return lost + remove(header, ALL)
    move, unknown = _pixel_move(provenance, old_axes, new_axes, is_stack_of_files)
    before = header.copy()
    for axis in unknown:
        lost += remove(header, _OF_AXIS.format(axis + 1))
    if np.array_equal(move, np.eye(len(move))):
        return lost
    try:
        _tidy(header)
        _tidy(before)
        for system in _systems(header):
            _move(header, system, move)
        _move_plate(header, move)
        systems = _systems(before) or [""]
        is_right = all(_agree(before, header, system, move, provenance, unknown) for system in systems)
    except Exception:  # odd cards raise errors of every kind
        is_right = False
    return lost if is_right else lost + remove(header, ALL)


def _pixel_move(
    provenance: Provenance, old_axes: Sequence[str], new_axes: Sequence[str], is_stack_of_files: bool
) -> tuple[Array, list[int]]:
    """Gives the matrix from the result's pixel numbers, with a last 1, to the input's.

    It also gives the axes along which no matrix can say where a pixel came from.
    """
    count, picks = max(len(new_axes), 2), dict(provenance.placement.picks)
    move, unknown = np.eye(count + 1), []
    # FITS counts from 1 at a pixel's centre, and a placement from 0 at its corner.
    to_corner = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
    plane = np.linalg.inv(to_corner) @ provenance.placement.matrix @ to_corner
    move[np.ix_((0, 1, count), (0, 1, count))] = plane
    for axis, letter in list(enumerate(new_axes))[2:]:
        if axis >= len(old_axes) or old_axes[axis] != letter or (is_stack_of_files and letter not in ("C", "")):
            unknown.append(axis)
            continue
        taken = provenance.channels if letter == "C" else picks.get("" if letter == "N" else letter or "none", range(1))
        if (run := _as_range(taken)) is None:
            unknown.append(axis)
        else:
            move[axis, axis], move[axis, count] = run.step, run.start + 1 - run.step
    return move, unknown


def _as_range(numbers: Sequence[int] | Spaced | None) -> range | Spaced | None:
    """Gives numbers as a range, or None if they are not evenly spaced."""
    if numbers is None or isinstance(numbers, range | Spaced):
        return numbers
    stride = numbers[1] - numbers[0] if len(numbers) > 1 else 1
    run = range(numbers[0], numbers[-1] + stride, stride) if stride else None
    return run if run and tuple(run) == tuple(numbers) else None


def _tidy(header: Any) -> None:
    """Brings old cards into today's form: PC001002 or PC01_02 becomes PC1_2, and a number in quotes a number."""
    for name in list(header):
        if found := re.fullmatch(_OLD_CELL, name):
            row, column = (int(digits) for digits in found.groups()[1:] if digits)
            header.setdefault(f"{found[1]}{row}_{column}", header.pop(name))
    for name in list(header):
        if re.fullmatch(_NUMERIC, name) and isinstance(header[name], str):
            header[name] = float(header[name])


def _systems(header: Any) -> list[str]:
    """Gives the letter of each set of coordinates. The main one has none."""
    found = (re.fullmatch(r"(?:(?:CRPIX|CRVAL|CDELT|CTYPE)\d+|(?:CD|PC)\d+_\d+)([A-Z]?)", name) for name in header)
    return sorted({each[1] for each in found if each})


def _move(header: Any, system: str, move: Array) -> None:
    """Changes the reference pixel and the spacing of one set of coordinates by a matrix from `_pixel_move`."""
    count, linear = len(move) - 1, move[:-1, :-1]
    axes = [axis for axis in range(count) if not np.array_equal(move[axis], np.eye(count + 1)[axis])]
    described = [axis for axis in axes if any(re.fullmatch(_OF_AXIS.format(axis + 1), name) for name in header)]
    reference = [header.get(f"CRPIX{axis + 1}{system}", 0) for axis in range(count)]
    moved = np.linalg.solve(move, [*reference, 1]).tolist()
    header.update({f"CRPIX{axis + 1}{system}": moved[axis] for axis in described})
    if not np.array_equal(linear, np.eye(count)):
        _move_spacing(header, system, linear, described)


def _move_spacing(header: Any, system: str, linear: Array, axes: list[int]) -> None:
    """Scales, flips or turns the spacing of these axes: in CDELT if the header has no more, or else in its matrix."""
    count = len(linear)
    cells = [(row, column) for row in range(count) for column in range(count)]
    kinds = [kind for kind in ("PC", "CD") if any(f"{kind}{i + 1}_{j + 1}{system}" in header for i, j in cells)]
    angle = math.radians(header.get("CROTA2", 0)) if not system else 0
    if not kinds and not angle and not (linear[0, 1] or linear[1, 0]):
        for axis in axes:
            header[f"CDELT{axis + 1}{system}"] = header.get(f"CDELT{axis + 1}{system}", 1) * float(linear[axis, axis])
        return
    for kind in kinds or ["PC"]:
        old = _matrix(header, kind, system, count) if kinds else _turned(header, angle, count)
        _set_columns(header, kind, system, old @ linear, axes)
    if not system:
        remove(header, "CROTA[12]")


def _set_columns(header: Any, kind: str, system: str, matrix: Array, columns: list[int]) -> None:
    """Writes some columns of a PC or CD matrix as cards. A cell with its default value gets no new card."""
    usual = np.eye(len(matrix)) if kind == "PC" else np.zeros(matrix.shape)
    for i, j in np.ndindex(matrix.shape):
        name = f"{kind}{i + 1}_{j + 1}{system}"
        if j in columns and (name in header or matrix[i, j] != usual[i, j]):
            header[name] = float(matrix[i, j])


def _matrix(header: Any, kind: str, system: str, count: int) -> Array:
    """Reads the PC or CD matrix of one set of coordinates, with defaults for the cells that have no card."""
    matrix = np.eye(count) if kind == "PC" else np.zeros((count, count))
    for i, j in np.ndindex(count, count):
        matrix[i, j] = header.get(f"{kind}{i + 1}_{j + 1}{system}", matrix[i, j])
    for axis in range(count):  # an axis that CD does not mention has a spacing of 1
        if not matrix[axis].any() and not matrix[:, axis].any():
            matrix[axis, axis] = 1
    return matrix


def _turned(header: Any, angle: float, count: int) -> Array:
    """Gives the PC matrix that the angle in CROTA2 stands for."""
    matrix, ratio = np.eye(count), header.get("CDELT2", 1) / header.get("CDELT1", 1)
    matrix[:2, :2] = [[math.cos(angle), -math.sin(angle) * ratio], [math.sin(angle) / ratio, math.cos(angle)]]
    return matrix


def _move_plate(header: Any, move: Array) -> None:
    """Moves the image's corner on the plate, if the header has a plate solution. That can follow only a shift."""
    for axis in (0, 1) if "PLTRAH" in header else ():
        header[f"CNPIX{axis + 1}"] = header.get(f"CNPIX{axis + 1}", 0) + round(move[axis, -1])


def _agree(before: Any, after: Any, system: str, move: Array, provenance: Provenance, unknown: list[int]) -> bool:
    """Tells whether astropy finds the same coordinates at the corners of the result, on its first two planes."""
    old, new = (_solution(header, system) for header in (before, after))
    count, shape = len(move) - 1, provenance.after
    corners = [(x, y, *[z] * (count - 2), 1) for x in (1, shape.width) for y in (1, shape.height) for z in (1, 2)]
    points = np.array(corners, float)

    def world(solution: Any, pixels: Array) -> Array:
        full = np.ones((len(pixels), max(solution.naxis, count)))
        full[:, :count] = pixels[:, :count]
        return np.asarray(solution.all_pix2world(full[:, : solution.naxis], 1))

    known = [axis for axis in range(min(old.naxis, new.naxis)) if axis not in unknown]
    expected, found = world(old, points @ move.T)[:, known], world(new, points)[:, known]
    one_pixel = sum(
        np.abs(world(old, points @ move.T + offset)[:, known] - expected) for offset in np.eye(count + 1)[:-1]
    )
    is_near = np.abs(found - expected) <= _TOLERANCE * np.nan_to_num(one_pixel) + 1e-12 * np.abs(expected)
    return bool((is_near | (np.isnan(found) & np.isnan(expected))).all())


def _solution(header: Any, system: str) -> Any:
    """Gives astropy's `WCS` for one set of coordinates of a header."""
    wcs = library("astropy.wcs", "FITS")
    warnings.filterwarnings("ignore", category=wcs.FITSFixedWarning)
    has_polynomial = "A_ORDER" in header  # astropy takes that on two axes only
    with silenced("astropy"):  # it remarks on stdout, where our data may go
        return wcs.WCS(header.copy(), key=system or " ", naxis=2 if has_polynomial else None)
