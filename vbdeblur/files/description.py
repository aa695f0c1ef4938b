"""Channels, lengths and times, in the one form that every format is read into and written from."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal


def _spelt(spellings: dict[float, str]) -> dict[str, float]:
    return {unit: size for size, units in spellings.items() for unit in units.split()}


# The units of OME-XML, OME-NGFF, ImageJ and FITS.
NANOMETRES = _spelt(
    {
        0.001: "pm picometer",
        0.1: "Å \\u00C5 angstrom Angstrom",
        1: "nm nanometer",
        1e3: "µm μm \\u00B5m um micron microns micrometer",
        1e6: "mm millimeter",
        1e7: "cm centimeter",
        1e8: "dm decimeter",
        1e9: "m meter",
    }
)
SECONDS = _spelt(
    {
        1e-12: "ps picosecond",
        1e-9: "ns nanosecond",
        1e-6: "µs μs \\u00B5s us usec microsecond",
        1e-3: "ms msec millisecond milliseconds",
        1e-2: "cs centisecond",
        1e-1: "ds decisecond",
        1: "s sec second seconds",
        60: "min minute minutes",
        3600: "h hr hour hours",
        86400: "d day days",
    }
)


@dataclass(frozen=True)
class Channel:
    """Whatever the file leaves out is None."""

    name: str | None = None
    microscope: Literal["widefield", "confocal", "transmitted"] | None = None
    na: float | None = None
    index: float | None = None  # of the immersion medium
    wavelength: float | None = None  # of the emission, in nanometres
    excitation: float | None = None  # nanometres
    pinhole: float | None = None  # Airy units
    colour: str | None = None  # in which it is displayed, as RRGGBB

    def updated(self, other: Channel) -> Channel:
        """With whatever `other` knows."""
        return replace(self, **{name: value for name, value in asdict(other).items() if value is not None})


def positive(value: Any, unit: float = 1) -> float | None:
    """`value` times `unit`. Files say that they don't know with nothing, zero, a negative number or text."""
    try:
        number = float(f"{float(value) * unit:.12g}")
    except (TypeError, ValueError):
        return None
    return number if 0 < number < math.inf else None


def voxel(z: float | None, y: float | None, x: float | None) -> tuple[float, ...] | None:
    """As a `Picture` holds it."""
    return ((z, y, x) if z else (y, x)) if y and x else None


def mean_step(places: Sequence[Any], unit: float = 1) -> float | None:
    """Between the times or positions along an axis."""
    return positive(abs(float(places[-1]) - float(places[0])) / (len(places) - 1), unit) if len(places) > 1 else None


def hex_colour(colour: Any) -> str | None:
    """From text that ends in RRGGBB, or from red, green and blue out of 255. Black is no colour."""
    text = str(colour) if isinstance(colour, str | None) else bytes(map(int, colour[:3])).hex()
    return text[-6:].upper() if re.search("(?!0{6})[0-9A-Fa-f]{6}$", text) else None
