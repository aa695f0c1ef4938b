"""Find what is in one shot and not in the others: passers-by, satellites and cosmic rays."""

from __future__ import annotations

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.binning import binned, enlarged
from vbdeblur.linalg.grid import Grid
from vbdeblur.linalg.stencils import neighbour_mean

BINS = (1, 3)  # pixels a side: one for specks and thin trails, and one for what is large but faint
OWN = 3  # each bin is smoothed with its neighbours, in the ratio 1 : OWN : 1
SIGNIFICANT = 5.0  # standard deviations
MISFIT = 1.0  # of the scene's local contrast: what slight errors of the PSF and the motion may explain


def find_outliers(grid: Grid, residuals: Array, variances: Array, present: Array, mean: Array, dark_sky: bool) -> Array:
    """Where each shot's residual is far from the median one. An intruder's ghost in the fit cancels in that.

    `mean` is that of the shots, and `grid` is for filtering it.
    """
    shown, outliers = residuals * present, np.zeros_like(present)
    scene = grid.forward(grid.extend(mean))
    for side in BINS:
        scale = 0.8 * side - 0.2  # pixels: about the deviation of that smoothing
        blur, wider = grid.gaussian(scale), grid.gaussian(scale + 1.5)
        contrast = grid.filter(grid.inverse(scene, blur - wider) ** 2, wider)[grid.frame].clip(0)
        maps = (each if side == 1 else binned(each, side) for each in (shown, variances, present, contrast))
        for wrong, found in zip(_far_from_median(side, dark_sky, *maps), outliers, strict=True):
            if wrong.any():  # with its blurred fringe
                found |= grid.filter_frame(enlarged(wrong, side, mean.shape).astype(np.float32), wider) > 0.02
    outliers &= present
    if not outliers.any():
        return outliers
    # Fringes may meet, but some shot must speak for every pixel: the nearest to the median.
    rows, columns = np.nonzero(outliers.any(0) & (outliers == present).all(0))
    around = np.mgrid[-2:3, -2:3].reshape(2, -1, 1)
    down, across = ((at + by).clip(0, n - 1) for at, by, n in zip((rows, columns), around, mean.shape, strict=True))
    values, there = shown[:, down, across].mean(1), present[:, rows, columns]
    outliers[np.where(there, abs(values - _median(values, there, dark_sky)), np.inf).argmin(0), rows, columns] = False
    return outliers


def _far_from_median(
    side: int, dark_sky: bool, residuals: Array, variances: Array, present: Array, contrast: Array
) -> Array:
    """All in bins of that `side`. The `variances` are of single pixels."""
    passed = 1.5 * ((2 + OWN**2) / (2 + OWN) ** 2 / side) ** 2  # of the noise, with the median's own
    smooth, present = [neighbour_mean(plane, OWN) for plane in residuals], present > 0.5
    misfit = (MISFIT / SIGNIFICANT) ** 2 * contrast
    expected = [
        (passed * variance).clip(_usual(plane, there), np.inf) + misfit
        for plane, variance, there in zip(smooth, variances, present, strict=True)
    ]
    # Sorting is slow, and two residuals can be far apart only if one is at least half as far from zero.
    suspect = np.any([(3 / SIGNIFICANT**2) * a * a > b for a, b in zip(smooth, expected, strict=True)], 0).nonzero()
    values, limits, there = (np.array([plane[suspect] for plane in each]) for each in (smooth, expected, present))
    wrong = np.zeros_like(present)
    wrong[:, *suspect] = there & ((values - _median(values, there, dark_sky)) ** 2 > SIGNIFICANT**2 * limits)
    return wrong


def _usual(residual: Array, present: Array) -> float:
    """The variance of a difference from the median, as measured: it includes what the noise model misses."""
    some = residual[::7, ::7][present[::7, ::7]]
    return 4 * float(np.median(some**2)) if some.size else 0.0


def _median(values: Array, present: Array, dark_sky: bool) -> Array:
    """Between two middle values, the darker on a dark sky, where intruders add light; otherwise the first shot's."""
    ordered, count = np.sort(np.where(present, values, np.inf), 0), present.sum(0)[None]
    low, high = (np.take_along_axis(ordered, rank.clip(0), 0)[0] for rank in ((count - 1) // 2, count // 2))
    return np.where(count[0] > 0, low if dark_sky else values[0].clip(low, high), 0)
