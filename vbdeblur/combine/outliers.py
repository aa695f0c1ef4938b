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
        smooth = np.stack([grid.inverse(spectrum, blur) for spectrum in spectra])
        errors = abs(smooth - _median(smooth, present, dark_sky)) * present
        contrast = grid.filter(grid.inverse(scene, blur - wider) ** 2, wider).clip(0)
        for error, variance, there, found in zip(errors, variances, present, outliers, strict=True):
            some = error[::5, ::5][error[::5, ::5] > 0]
            noise = np.maximum(grid.mean(blur**2) * 1.5 * variance, 2.2 * np.median(some) ** 2 if some.size else 0)
            wrong = error**2 > SIGNIFICANT**2 * noise + MISFIT**2 * contrast
            if wrong.any():  # with its blurred fringe
                found |= there & (grid.filter(wrong.astype(np.float32), wider) > 0.02)
    # Fringes may meet, but some shot must speak for every pixel: the nearest to the median.
    rows, columns = np.nonzero(outliers.any(0) & (outliers == present).all(0))
    outliers[np.where(present, errors, np.inf)[:, rows, columns].argmin(0), rows, columns] = False
    return outliers


def _median(values: Array, present: Array, dark_sky: bool) -> Array:
    """Between two middle values, the darker on a dark sky, where intruders add light; otherwise the first shot's."""
    ordered, count = np.sort(np.where(present, values, np.inf), 0), present.sum(0, np.int16)[None]
    low, high = (np.take_along_axis(ordered, rank.clip(0), 0)[0] for rank in ((count - 1) // 2, count // 2))
    return np.where(count[0] > 0, low if dark_sky else values[0].clip(low, high), 0)
