"""Planes as square bins, which start at their corner. The last on each axis may be smaller."""

from __future__ import annotations

import numpy as np

from vbdeblur.core.arrays import Array, Shape


def binned(planes: Array, side: int) -> Array:
    """The mean in each bin. Adding strided slices is several times as fast as any of NumPy's reductions."""
    for axis in (-2, -1):
        lines = planes.swapaxes(axis, -1)
        total = lines[..., ::side].astype(np.result_type(planes, np.float32))
        for first in range(1, min(side, lines.shape[-1])):
            part = lines[..., first::side]
            total[..., : part.shape[-1]] += part
        total /= np.minimum(side, np.arange(lines.shape[-1], 0, -side, dtype=total.dtype))
        planes = total.swapaxes(axis, -1)
    return planes


def enlarged(bins: Array, side: int, shape: Shape) -> Array:
    """Each bin's value in all of its pixels, for planes of that shape."""
    return bins.repeat(side, -1).repeat(side, -2)[..., : shape[-2], : shape[-1]]
