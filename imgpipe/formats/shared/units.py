"""Knows the units of length and time, and the names that formats give them."""

import functools
from typing import NamedTuple

MICROMETRE = "\N{MICRO SIGN}m"
ANGSTROM = "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}"


class _Unit(NamedTuple):
    """Describes one unit of length or time."""

    name: str | None
    """Its name in full, if OME-Zarr has one for it."""
    metres: float = 0
    """Its length, or 0 if it has no fixed one."""
    is_time: bool = False


# The symbol, name and power of ten of each metric prefix.
_PREFIXES = (
    *zip("YZEPTGMk", ("yotta", "zetta", "exa", "peta", "tera", "giga", "mega", "kilo"), range(24, 0, -3), strict=True),
    *(("h", "hecto", 2), ("", "", 0), ("d", "deci", -1), ("c", "centi", -2), ("m", "milli", -3)),
    ("\N{MICRO SIGN}", "micro", -6),
    *zip("npfazy", ("nano", "pico", "femto", "atto", "zepto", "yocto"), range(-9, -27, -3), strict=True),
)
# By their symbols in OME-TIFF.
_UNITS = {
    **{f"{symbol}m": _Unit(f"{name}meter", 10.0**power) for symbol, name, power in _PREFIXES},
    **{f"{symbol}s": _Unit(f"{name}second", is_time=True) for symbol, name, _ in _PREFIXES},
    ANGSTROM: _Unit("angstrom", 1e-10),
    "in": _Unit("inch", 0.0254),
    "ft": _Unit("foot", 0.3048),
    "yd": _Unit("yard", 0.9144),
    "mi": _Unit("mile", 1609.344),
    "pc": _Unit("parsec", 3.0856775814913673e16),
    **dict.fromkeys(("dam", "thou", "li", "ua", "ly", "pt", "pixel", "reference frame"), _Unit(None)),
    "das": _Unit(None, is_time=True),
    "min": _Unit("minute", is_time=True),
    "h": _Unit("hour", is_time=True),
    "d": _Unit("day", is_time=True),
}
_IN_ASCII = {MICROMETRE: "um", "\N{MICRO SIGN}s": "us", ANGSTROM: "angstrom"}
# What else people and programs write.
_OTHER_NAMES = {
    MICROMETRE: ("micron",),
    ANGSTROM: (ANGSTROM, "\xe5ngstr\xf6m"),
    "in": ("inches",),
    "ft": ("feet",),
    "pixel": ("pixel", "px"),
    "h": ("hr",),
    "min": ("min",),
    "s": ("sec",),
    "ms": ("msec",),
    "\N{MICRO SIGN}s": ("usec", "\N{MICRO SIGN}sec"),
    "ns": ("nsec",),
    "ps": ("psec",),
}


@functools.cache
def _symbols_by_name() -> dict[str, str]:
    """Gives the symbol for each spelling, in folded case. That makes the Greek mu and the micro sign one."""
    names = {name: symbol for symbol, others in _OTHER_NAMES.items() for name in others}
    names |= {unit.name: symbol for symbol, unit in _UNITS.items() if unit.name}
    names |= {name.replace("meter", "metre"): symbol for name, symbol in names.items()}
    names |= {name: symbol for symbol, plain in _IN_ASCII.items() for name in (symbol, plain)}
    return {name.casefold() + plural: symbol for name, symbol in names.items() for plural in ("", "s")}


class Spacing(NamedTuple):
    """Holds the distance or time from one pixel or frame to the next. The `unit` is any text that a file gave."""

    size: float
    unit: str

    @property
    def symbol(self) -> str | None:
        """Gives the unit as OME-TIFF writes it, if it is a known one."""
        return self.unit if self.unit in _UNITS else _symbols_by_name().get(self.unit.casefold())

    @property
    def unit_name(self) -> str | None:
        """Gives the unit as OME-Zarr writes it, if it is a known one."""
        return _UNITS[self.symbol].name if self.symbol else None

    @property
    def plain_unit(self) -> str:
        """Gives the unit in ASCII, if it is a known one."""
        return self.unit if self.unit.isascii() or not self.symbol else _IN_ASCII[self.symbol]

    def suits(self, axis: str) -> bool:
        """Says whether the unit is a known one of the axis's kind: a time along t, and a length along the others."""
        return self.symbol is not None and _UNITS[self.symbol].is_time == (axis == "t")

    def length_in(self, symbol: str) -> float:
        """Gives the size in another unit, or 0 if it is no length in a known one."""
        return self.size * _UNITS[self.symbol].metres / _UNITS[symbol].metres if self.symbol else 0
