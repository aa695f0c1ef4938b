"""From a Bayer mosaic to three colours."""

from __future__ import annotations

import numpy as np

from vbdeblur.core.arrays import Array

KNEE = 10  # in steps of the noise: below it the interpolation is linear, so that the sky keeps its level


def pattern_of(name: str) -> Array:
    """The colours' numbers in a cell of 2 × 2, from a name such as RGGB."""
    return np.reshape(["RGB".index(letter) for letter in name], (2, 2))


def demosaiced(values: Array, pattern: Array) -> Array:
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
