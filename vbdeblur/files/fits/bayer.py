"""A colour camera's mosaic of red, green and blue pixels, as a cube of the three colours."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.errors import DeblurError
from vbdeblur.files.picture import Deferred, Picture

PATTERNS = ("RGGB", "BGGR", "GRBG", "GBRG")
KNEE = 10  # in steps of the noise: below it the interpolation is linear, so that the sky keeps its level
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
    pattern = np.roll(np.reshape(["RGB".index(letter) for letter in name], (2, 2)), offsets, (0, 1))
    order = header.get("ROWORDER")
    for key in KEYWORDS:
        header.remove(key, ignore_missing=True)

    def load() -> Array:
        values = mosaic[...]
        return _separated(values, _as_stored(pattern, values, order))

    return replace(picture, pixels=Deferred((3, *mosaic.shape), mosaic.dtype, load), axes="SYX", colour="rgb")


def _as_stored(pattern: Array, values: Array, order: Any) -> Array:
    """The pattern starts at the top of the picture. Where the header doesn't say which row that is, the greens do."""
    upside_down = np.roll(pattern, 1 - len(values) % 2, 0)
    if order in ("TOP-DOWN", "BOTTOM-UP"):
        return pattern if order == "TOP-DOWN" else upside_down
    levels = np.array([[np.nanmedian(values[y::2, x::2]) for x in (0, 1)] for y in (0, 1)])
    return min(pattern, upside_down, key=lambda each: np.ptp(levels[each == 1]))


def _separated(values: Array, pattern: Array) -> Array:
    """Each colour is interpolated by itself, by cubics, which add next to no blur of their own.

    They are fitted to the logarithm of the light above the sky, in which a narrow star is smooth and gets no dark ring.
    """
    from scipy.ndimage import correlate

    sites = np.tile(pattern.astype(np.uint8), [-(-size // 2) for size in values.shape])[*map(slice, values.shape)]
    cube = np.empty((3, *values.shape), values.dtype)
    for colour in range(3):
        own = sites == colour
        samples = values[own].astype(np.float32)
        sky = np.nanmedian(samples)
        knee = KNEE * np.nanmedian(abs(np.diff(samples, append=sky))) or np.nanstd(samples) or 1
        plane = np.zeros(values.shape, np.float32)
        plane[own] = np.arcsinh((samples - sky) / knee)
        plane = sky + knee * np.sinh(correlate(plane, _cubic(diagonal=colour == 1), mode="mirror"))
        if values.dtype.kind != "f":
            plane = np.rint(plane, dtype=float).clip(np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
        cube[colour] = np.where(own, values, plane)
    return cube


def _cubic(diagonal: bool) -> Array:
    """The weights that fill in every other row and column; or, for green, every other diagonal."""
    halfway = np.array([-1, 9, 9, -1]) / 16
    if not diagonal:
        line = np.insert(halfway, [1, 2, 3], [0, 1, 0])
        return np.outer(line, line)
    weights, (down, across) = np.zeros((7, 7)), np.indices((4, 4))
    weights[down + across, 3 + down - across] = np.outer(halfway, halfway)
    return weights
