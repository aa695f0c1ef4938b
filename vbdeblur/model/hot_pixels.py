"""Find spikes that are narrower than the PSF allows: hot and dead pixels."""

from __future__ import annotations

from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.stencils import neighbour_sum

REACH = 3  # of the window in which the background is the darkest pixel
SIGNIFICANT = 6.0  # standard deviations of the noise
MARGIN = 1.5  # times the sharpest that the PSF can make a point
SHOULDER = 0.12  # of a spike's height: more than this in its neighbours makes it a star, whatever the PSF says


def _heights(windows: Array) -> tuple[Array, Array]:
    """Of each window's centre, and of the mean of its eight neighbours, above its background."""
    centre, background = windows[:, REACH, REACH], windows.min((1, 2))
    around = (windows[:, REACH - 1 : REACH + 2, REACH - 1 : REACH + 2].sum((1, 2)) - centre) / 8
    return centre - background, around - background


def _windows(padded: Array, places: tuple[Array, ...]) -> Array:
    return sliding_window_view(padded, (2 * REACH + 1,) * 2, (-2, -1))[places]


def _padded(values: Array, mode: Literal["constant", "reflect"]) -> Array:
    return np.pad(values, [(0, 0)] * (values.ndim - 2) + [(REACH, REACH)] * 2, mode)


def sharpest(kernel: Array) -> float:
    """The most that a pixel can exceed its neighbours by, as a ratio, in any scene seen through this kernel."""
    centre, around = _heights(_windows(_padded(kernel, "constant"), np.nonzero(kernel > 0.3 * kernel.max())))
    return float(np.max(centre / np.maximum(around, 1e-9 * kernel.max()), initial=1))


def find_spikes(values: Array, deviation: Array | float, ratio: float) -> Array:
    """Spikes in each plane, given the noise's `deviation` and the kernel's `sharpest` ratio."""
    spikes = np.zeros(values.shape, bool)
    if min(values.shape[-2:]) <= REACH:
        return spikes
    padded = _padded(values, "reflect")
    excess = neighbour_sum(padded, values.ndim - 2)
    excess += neighbour_sum(padded, values.ndim - 1)
    excess *= -0.25
    excess += padded
    excess = excess[..., REACH:-REACH, REACH:-REACH]
    suspects = np.unravel_index(np.flatnonzero(abs(excess) > SIGNIFICANT * deviation), values.shape)
    if len(suspects[0]):
        windows = _windows(padded, suspects) * np.sign(excess[suspects])[:, None, None]
        centre, around = _heights(windows)
        narrow = centre - MARGIN * ratio * around > SIGNIFICANT * np.broadcast_to(deviation, values.shape)[suspects]
        rows, cols = np.array([[0, 0, 1, -1], [1, -1, 0, 0]])
        near, far = (np.median(windows[:, REACH + d * rows, REACH + d * cols], 1) for d in (1, 2))
        spikes[suspects] = narrow & (near - far < SHOULDER * (windows[:, REACH, REACH] - near))
    return spikes
