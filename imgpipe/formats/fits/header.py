"""Works out the axes of a FITS output, and which cards of the input's header are still true of it."""

import functools
import math
import re
from typing import Any

from imgpipe.formats.fits import coordinates
from imgpipe.formats.fits.coordinates import remove
from imgpipe.formats.shared.arrays import library
from imgpipe.formats.shared.base import Output, listed
from imgpipe.graph import layout as layouts
from imgpipe.graph.provenance import Keeps, Provenance
from imgpipe.messages.notes import note

_STORAGE = r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|[PG]COUNT|BZERO|BSCALE|BLANK|CHECKSUM|DATASUM|DATAM(IN|AX)|INHERIT"
# Cards that count in the input's pixels, other than coordinates.
_PIXEL_PLACES = (
    r"(DATA|TRIM|BIAS|CCD|DET|AMP|PRE|POST|OVER|[ABCDT])SEC[A-D\d]{0,2}"
    r"|LTV\d|LTM\d_\d|[XY]ORGSUBF|IMAGE[WH]|SIZAXIS\d|SUBSTRT\d|SUBSIZE\d|CENTERA\d|[XY]_?REF"
)
_PIXEL_SIZES = (
    r"[XY]BINNING|[XY]BIN|BINNING|BIN(AXIS)?[XY12]|CCD[XY]BIN|CCDBIN\d|CCDSUM|[XY]PIXSZ|[XY]?PIXELSZ"
    r"|PIX_?SIZE\d?|PIXSCAL[E\d]?|SECPIX\d?|SCALE|PLTSCALE|PIXAR_(SR|A2)|FWHM"
)
_MOSAIC = r"BAYERPAT|[XY]BAYROFF|BAYOFF[XY]|COLORTYP"
_BEAM = r"BMAJ|BMIN|BPA"
_VALUE_UNIT = r"BUNIT|BTYPE|E?GAIN|CCDGAIN|PHOT(FLAM|FNU|MJSR|UJA2)|MAGZ(ERO|PT?)|PHOTZP|ZEROPT|ZPT|FLUXMAG0"
_VALUE_LEVELS = r"SATURATE|SATLEVEL|PEDESTAL|BLKLEVEL|CBLACK|CWHITE"


def with_inherited(own: Any, primary: Any) -> tuple[Any, tuple[str, ...]]:
    """Gives an extension's header with the cards of the primary one that also describe it, and in words any loss.

    Coordinates come from one of the two alone. Without INHERIT, an extension that has its own stands by itself.
    """
    has_coordinates = any(re.fullmatch(coordinates.ALL, name) for name in own)
    cards, common = own.copy(), primary.copy()
    if has_coordinates or primary.get("NAXIS"):
        remove(common, f"{coordinates.ALL}|{coordinates.FRAMES}")
    if primary.get("NAXIS"):  # these are about its own pixels
        remove(common, f"BUNIT|BTYPE|{_PIXEL_PLACES}")
    remove(common, f"{_STORAGE}|EXTNAME|EXTVER|EXTLEVEL|NEXTEND")
    if own.get("INHERIT", not has_coordinates) in (True, "T"):
        cards.extend(common, unique=True)
        return cards, ()
    is_missed = "INHERIT" not in own and set(common) - {*own, "COMMENT", ""}
    return cards, ("primary header, which this extension does not INHERIT,",) if is_missed else ()


def axes_of(output: Output) -> dict[int, tuple[str, int]]:
    """Gives our letter and the length of each axis, by its number from 1. A FITS input's axes keep their numbers."""
    shape, metadata = output.shape, output.metadata
    sizes = {"W": shape.width, "H": shape.height, "C": shape.channels, "N": shape.frames, "": 1} | dict(metadata.axes)
    # An axis that was projected away stays, with one place, so that the others keep their numbers.
    sizes = dict.fromkeys(metadata.fits_axes, 1) | sizes
    in_frames = [sizes[letter] for letter in metadata.fits_axes if letter not in ("W", "H", "C", "")]
    if is_in_order(metadata.fits_axes) and (not in_frames or math.prod(in_frames) == shape.frames):
        letters = list(metadata.fits_axes)
    else:
        own = layouts.result_layout(output.layout, shape).upper()
        frames = [name for name, _ in reversed(metadata.axes)] or ["N"]
        letters = [letter for letter in "WH" if letter in own] + (frames if "N" in own else [])
    if "H" not in letters and shape.size > shape.width:
        letters.insert(1, "H")
    if "C" not in letters and shape.channels > 1:
        letters.insert(2, "C")
    if shape.frames > 1 and set(letters) <= {"W", "H", "C", ""}:
        letters.append("N")
    return {number: (letter, sizes[letter]) for number, letter in enumerate(letters, 1)}


def is_in_order(letters: tuple[str, ...]) -> bool:
    """Tells whether these axes start with columns and rows, with any channels next, as those of outputs do."""
    return letters[:2] in (("W",), ("W", "H")) and "C" not in letters[3:]


def carried(output: Output) -> Any:
    """Gives a header of the input's cards that are still true of an output, and notes those that are left out."""
    metadata = output.metadata
    new_axes = tuple(letter for letter, _ in axes_of(output).values())
    provenance = metadata.provenance
    if provenance.channels is not None:
        provenance = provenance._replace(channels=tuple(provenance.channels))
    text, lost = _true_cards(metadata.fits, provenance, metadata.fits_axes, new_axes, metadata.is_stack_of_files)
    if lost:
        note("lost cards", f"left out the cards {listed(lost)}, which may not be true of the result; set them anew")
    return library("astropy.io.fits", "FITS").Header.fromstring(text)


# A job asks once for its notes and once to write, and checking coordinates takes a while.
@functools.lru_cache(maxsize=4)
def _true_cards(
    text: str, provenance: Provenance, old_axes: tuple[str, ...], new_axes: tuple[str, ...], is_stack_of_files: bool
) -> tuple[str, list[str]]:
    """Gives the text of the cards that are still true, and the names of those that were left out."""
    header = library("astropy.io.fits", "FITS").Header.fromstring(text)
    if not text:
        return "", []
    remove(header, _STORAGE)
    lost = [name for pattern in _outdated(provenance) for name in remove(header, pattern)]
    lost += coordinates.follow(header, provenance, old_axes, new_axes, is_stack_of_files=is_stack_of_files)
    return "".join(card.image for card in header.cards), lost


def _outdated(provenance: Provenance) -> list[str]:
    """Gives the patterns of the cards, other than coordinates, that the stages may have made untrue."""
    kept, (across, _, left, _, down, top) = provenance.kept, provenance.placement.affine
    is_whole = all(abs(each) in (0, 1) for each in provenance.placement.matrix[:2, :2].flat)
    keeps_size = (
        Keeps.SPACING in kept and is_whole and provenance.placement.is_aligned and not provenance.placement.resliced
    )
    # Programs count a mosaic's rows from either end.
    shifts = left, top, provenance.before.height - provenance.after.height
    keeps_mosaic = (
        Keeps.DETAIL | Keeps.PLACES in kept
        and keeps_size
        and across == down == 1
        and not any(each % 2 for each in shifts)
    )
    is_true = {
        _PIXEL_PLACES: provenance.pixels_stay,
        _PIXEL_SIZES: keeps_size,
        _MOSAIC: keeps_mosaic,
        _BEAM: Keeps.DETAIL in kept,
        _VALUE_UNIT: Keeps.UNIT in kept,
        _VALUE_LEVELS: Keeps.SCALE in kept,
    }
    return [pattern for pattern, holds in is_true.items() if not holds]
