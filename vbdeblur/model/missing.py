"""A first guess for missing pixels."""

from __future__ import annotations

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.stencils import neighbour_mean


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
