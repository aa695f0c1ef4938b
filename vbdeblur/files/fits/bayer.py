"""A colour camera's mosaic of red, green and blue pixels, as a cube of the three colours."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.errors import DeblurError
from vbdeblur.files.demosaic import demosaiced, pattern_of
from vbdeblur.files.picture import Deferred, Picture

PATTERNS = ("RGGB", "BGGR", "GRBG", "GBRG")
KEYWORDS = ("BAYERPAT", "COLORTYP", "XBAYROFF", "YBAYROFF", "BAYOFFX", "BAYOFFY")


def in_colour(picture: Picture) -> Picture:
    """Itself, if it is no mosaic."""
    header, mosaic = picture.native["fits"], picture.pixels
    name = str(header.get("BAYERPAT", header.get("COLORTYP", ""))).strip().upper()
    if picture.axes != "YX" or min(mosaic.shape) < 2 or not (set(name) == set("RGB") and len(name) > 3):
        return picture
    if name not in PATTERNS:
        raise DeblurError(f"its colour mosaic, {name}, is not a Bayer pattern: debayer it first, with Siril")
    offsets = [int(header.get(f"{axis}BAYROFF", header.get(f"BAYOFF{axis}", 0))) for axis in "YX"]
    pattern = np.roll(pattern_of(name), offsets, (0, 1))
    order = header.get("ROWORDER")
    for key in KEYWORDS:
        header.remove(key, ignore_missing=True)

    def load() -> Array:
        values = mosaic[...]
        return demosaiced(values, _as_stored(pattern, values, order))

    return replace(picture, pixels=Deferred((3, *mosaic.shape), mosaic.dtype, load), axes="SYX", colour="rgb")


def _as_stored(pattern: Array, values: Array, order: Any) -> Array:
    """The pattern starts at the top of the picture. Where the header doesn't say which row that is, the greens do."""
    upside_down = np.roll(pattern, 1 - len(values) % 2, 0)
    if order in ("TOP-DOWN", "BOTTOM-UP"):
        return pattern if order == "TOP-DOWN" else upside_down
    levels = np.array([[np.nanmedian(values[y::2, x::2]) for x in (0, 1)] for y in (0, 1)])
    return min(pattern, upside_down, key=lambda each: np.ptp(levels[each == 1]))
