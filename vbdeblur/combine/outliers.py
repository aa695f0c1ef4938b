"""Find what is in one shot and not in the others: passers-by, satellites and cosmic rays."""

from __future__ import annotations

import numpy as np

from vbdeblur.combine.sketch import gaussian
from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid

SCALES = (0.6, 2.5)  # pixels: one for specks and thin trails, and one for what is large but faint
SIGNIFICANT = 5.0  # standard deviations
MISFIT = 1.0  # of the scene's local contrast: what slight errors of the PSF and the motion may explain


def find_outliers(
    grid: Grid, residuals: Array, variances: Array, present: Array, scene: Array, dark_sky: bool
) -> Array:
    """Where each shot's residual is far from the median one. An intruder's ghost in the fit cancels in that.

    `scene` is the spectrum of the fit, about as blurred as the shots.
    """
    spectra = [grid.forward(residual) for residual in residuals * present]
    outliers = np.zeros_like(present)
    for scale in SCALES:
        blur, wider = gaussian(grid, scale), gaussian(grid, scale + 1.5)
        smooth = [grid.inverse(spectrum, blur) for spectrum in spectra]
        misfit = MISFIT**2 * grid.filter(grid.inverse(scene, blur - wider) ** 2, wider).clip(0)
        passed = 1.5 * grid.mean(blur**2)  # of the noise, with the median's own
        limits = [
            SIGNIFICANT**2 * np.maximum(passed * variance, _usual(plane, there)) + misfit
            for plane, variance, there in zip(smooth, variances, present, strict=True)
        ]
        # Sorting is slow, and two residuals can be far apart only if one is at least half as far from zero.
        suspect = np.any([plane**2 > limit / 3 for plane, limit in zip(smooth, limits, strict=True)], 0).nonzero()
        values, there = np.array([plane[suspect] for plane in smooth]), present[:, *suspect]
        errors = (values - _median(values, there, dark_sky)) * there
        for error, limit, found in zip(errors, limits, outliers, strict=True):
            if (wrong := error**2 > limit[suspect]).any():
                marks = np.zeros(grid.shape, np.float32)
                marks[suspect] = wrong
                found |= grid.filter(marks, wider) > 0.02  # with its blurred fringe
    outliers &= present
    # Fringes may meet, but some shot must speak for every pixel: the nearest to the median.
    rows, columns = np.nonzero(outliers.any(0) & (outliers == present).all(0))
    values, there = np.array([plane[rows, columns] for plane in smooth]), present[:, rows, columns]
    outliers[np.where(there, abs(values - _median(values, there, dark_sky)), np.inf).argmin(0), rows, columns] = False
    return outliers


def _usual(residual: Array, present: Array) -> float:
    """The variance of a difference from the median, as measured: it includes what the noise model misses."""
    some = residual[::7, ::7][present[::7, ::7]]
    return 4 * float(np.median(some**2)) if some.size else 0.0


def _median(values: Array, present: Array, dark_sky: bool) -> Array:
    """Between two middle values, the darker on a dark sky, where intruders add light; otherwise the first shot's."""
    ordered, count = np.sort(np.where(present, values, np.inf), 0), present.sum(0)[None]
    low, high = (np.take_along_axis(ordered, rank.clip(0), 0)[0] for rank in ((count - 1) // 2, count // 2))
    return np.where(count[0] > 0, low if dark_sky else values[0].clip(low, high), 0)
