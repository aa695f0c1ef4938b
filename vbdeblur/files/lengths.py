"""Lengths and other sizes, as files write them."""

from __future__ import annotations

import math
from typing import Any

_SPELLINGS = {
    0.001: "pm picometer",
    0.1: "Å \\u00C5 angstrom",
    1: "nm nanometer",
    1e3: "µm μm \\u00B5m um micron microns micrometer",
    1e6: "mm millimeter",
    1e7: "cm centimeter",
    1e9: "m meter",
}
NANOMETRES = {unit: size for size, units in _SPELLINGS.items() for unit in units.split()}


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
