"""Lengths and times, with the names that formats give their units."""

from typing import NamedTuple

MICROMETRE = "\N{MICRO SIGN}m"
ANGSTROM = "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}"


class _Unit(NamedTuple):
    metres: float
    """Its length, or 0 if it is a time."""
    name: str
    """Its name in full, as OME-Zarr writes it."""
    others: tuple[str, ...] = ()
    """The first is in ASCII."""


# By their symbols in OME-TIFF.
_UNITS = {
    "m": _Unit(1, "meter"),
    "cm": _Unit(1e-2, "centimeter"),
    "mm": _Unit(1e-3, "millimeter"),
    MICROMETRE: _Unit(1e-6, "micrometer", ("um", "micron", "\N{GREEK SMALL LETTER MU}m")),
    "nm": _Unit(1e-9, "nanometer"),
    ANGSTROM: _Unit(1e-10, "angstrom", ("angstrom",)),
    "pm": _Unit(1e-12, "picometer"),
    "in": _Unit(0.0254, "inch"),
    "h": _Unit(0, "hour"),
    "min": _Unit(0, "minute"),
    "s": _Unit(0, "second", ("sec",)),
    "ms": _Unit(0, "millisecond", ("msec",)),
}


class Spacing(NamedTuple):
    """From one pixel or frame to the next. The `unit` is any text that a file gave."""

    size: float
    unit: str

    @property
    def symbol(self) -> str | None:
        """The unit as OME-TIFF writes it, if it is a known one."""
        if self.unit in _UNITS:
            return self.unit
        singular = self.unit.lower().rstrip("s")
        return next((symbol for symbol, unit in _UNITS.items() if singular in (unit.name, *unit.others)), None)

    @property
    def unit_name(self) -> str | None:
        """The unit as OME-Zarr writes it, if it is a known one."""
        return _UNITS[self.symbol].name if self.symbol else None

    @property
    def plain_unit(self) -> str:
        """The unit in ASCII, if it is a known one."""
        return self.unit if self.unit.isascii() or not self.symbol else _UNITS[self.symbol].others[0]

    def length_in(self, symbol: str) -> float:
        """The size in another unit, or 0 if it is no length in a known one."""
        return self.size * _UNITS[self.symbol].metres / _UNITS[symbol].metres if self.symbol else 0
