"""A first guess for missing pixels."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.stencils import neighbour_mean

DENSE = 0.7  # of the pixels: with fewer, a smooth guess can't stand in for the rest
AROUND = 9  # pixels a side


def local_coverage(weights: Array) -> Array:
    """The share of the pixels around each that are present."""
    return ndimage.uniform_filter((weights > 0).astype(np.float32), AROUND, axes=(-2, -1))


def coverage_of(weights: Array) -> float:
    """The same, about a typical pixel that is present. Holes hardly lower it."""
    present = weights > 0
    return 1.0 if present.all() or not present.any() else float(np.median(local_coverage(weights)[present]))


def holes_in(weights: Array) -> Array:
    """Missing pixels that fill a block, two on a side. The neighbours of a lone one make up for it."""
    missing = weights == 0
    for axis in range(missing.ndim):
        missing = missing & np.roll(missing, 1, axis)
    return missing


def fill_missing(values: Array, present: Array) -> Array:
    """Interpolate smoothly over the pixels that are not `present`, from ever coarser copies of the image."""
    if present.all():
        return values
    known = np.where(present, values, 0)
    if not present.any():
        return known
    inner = (slice(1, -1),) * values.ndim
    total, share = (neighbour_mean(np.pad(a, 1), 1)[inner] for a in (known, present.astype(values.dtype)))
    near = share > 0.5 / 3**values.ndim
    filled = np.where(present, known, total / np.where(near, share, 1))
    if not near.all():
        every_other = (slice(None, None, 2),) * values.ndim
        coarse = fill_missing(filled[every_other], near[every_other])
        for axis, n in enumerate(values.shape):
            coarse = coarse.take(np.arange(n) // 2, axis)
        filled = np.where(near, filled, neighbour_mean(coarse, 1))
    return filled
