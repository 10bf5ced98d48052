"""The cards of a FITS header that are still true of a result."""

import math
import re
from typing import Any

import numpy as np

from imgpipe.formats.arrays import library, listed
from imgpipe.formats.base import Output
from imgpipe.graph.placement import IN_PLACE, Placement
from imgpipe.notes import note

_STORAGE = r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|[PG]COUNT|BZERO|BSCALE|BLANK|CHECKSUM|DATASUM|DATAM(IN|AX)|INHERIT"
_COORDINATES = r"(CRPIX|CRVAL|CDELT|CTYPE|CUNIT|CROTA){0}[A-Z]?|(CD|PC|PV)({0}_\d+|\d+_{0})[A-Z]?"
_DISTORTION = r"[AB]P?_(ORDER|\d+_\d+|DMAX)"
# Sections and offsets of the detector, in the input's pixels.
_PIXEL_PLACES = r"(DATA|TRIM|BIAS|CCD)SEC|LTV\d|LTM\d_\d"


def _remove(header: Any, pattern: str) -> list[str]:
    found = [name for name in dict.fromkeys(header) if re.fullmatch(pattern, name)]
    for name in found:
        header.remove(name, remove_all=True)
    return found


def carried(output: Output) -> Any:
    header = library("astropy.io.fits", "FITS").Header.fromstring(output.metadata.fits)
    placement = output.metadata.placement
    _remove(header, _STORAGE)
    lost = _remove(header, _PIXEL_PLACES) if placement.affine != IN_PLACE else []
    if "A_ORDER" in header and not np.array_equal(placement.matrix[:2, :2], np.eye(2)):
        lost += _remove(header, f"{_DISTORTION}|{_COORDINATES.format('[12]')}")
    for system in [name[6:] for name in header if re.fullmatch("CRPIX1[A-Z]?", name) and placement.affine != IN_PLACE]:
        _move(header, system, placement)
    if (picks := dict(placement.picks).get("", range(0))) and isinstance(picks, range):
        _pick(header, picks)
    elif picks != range(0):
        lost += _remove(header, _COORDINATES.format("3") + "|WCSAXES")
    if lost:
        note(
            "lost cards",
            f"left out the cards {listed(lost)}, which are no longer true; set them anew",
        )
    return header


def _move(header: Any, system: str, placement: Placement) -> None:
    """FITS counts from 1, at a pixel's centre."""
    corner = [header.get(f"CRPIX{axis}{system}", 0) - 0.5 for axis in (1, 2)]
    for axis, place in enumerate(np.linalg.solve(placement.matrix, [*corner, 1])[:2].tolist(), 1):
        header[f"CRPIX{axis}{system}"] = place + 0.5
    linear, cells = placement.matrix[:2, :2], [(1, 1), (1, 2), (2, 1), (2, 2)]
    kind = next((kind for kind in ("CD", "PC") if any(f"{kind}{i}_{j}{system}" in header for i, j in cells)), None)
    steps = [header.get(f"CDELT{axis}{system}", 1) for axis in (1, 2)]
    angle = math.radians(header.get("CROTA2", 0))
    if kind is None and not angle and not placement.is_turned:
        header.update({f"CDELT{axis + 1}{system}": steps[axis] * float(linear[axis, axis]) for axis in (0, 1)})
    elif not np.array_equal(linear, np.eye(2)):
        sine, ratio = math.sin(angle), steps[1] / steps[0]
        usual = (
            [math.cos(angle), -sine * ratio, sine / ratio, math.cos(angle)]
            if kind is None
            else [kind == "PC", 0, 0, kind == "PC"]
        )
        names = [f"{kind or 'PC'}{i}_{j}{system}" for i, j in cells]
        old = np.reshape([header.get(name, own) for name, own in zip(names, usual, strict=True)], (2, 2))
        header.update(zip(names, (old @ linear).ravel().tolist(), strict=True))
        _remove(header, "CROTA[12]")


def _pick(header: Any, frames: range) -> None:
    if "CRPIX3" in header:
        header["CRPIX3"] = (header["CRPIX3"] - 1 - frames.start) / frames.step + 1
        name = "CD3_3" if "CD3_3" in header else "CDELT3"
        header[name] = header.get(name, 1) * frames.step
