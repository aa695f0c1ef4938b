"""Whether a scene is made of points. Theirs is the only spectrum that is as flat as the PSF allows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import taper

BANDS = (0.1, 0.4, 0.85)  # the edges of a coarse and a fine one, as shares of the power that the PSF passes
FIBRES, POINTS = 0.45, 0.7  # of `fineness`


def pointedness(sample: Sequence[Likelihood]) -> float:
    """From 0 to 1."""
    return float(np.interp(fineness(sample), (FIBRES, POINTS), (0, 1)))


def fineness(sample: Sequence[Likelihood]) -> float:
    """The scene's power in the fine band, over that in the coarse: 1 for points."""
    coarse, fine = np.sum([_scene_power(data) for data in sample], 0)
    return float(fine / coarse) if coarse > 0 else 0.0


def _scene_power(data: Likelihood) -> Array:
    grid, window = Grid(data.values.shape, (1,) * data.values.ndim), taper(data.values.shape)
    seen = power(grid.forward(grid.embed((data.values - data.values.mean()) * window))) / np.vdot(window, window)
    noise = np.average((data.weights > 1e-6) / data.weights.clip(1e-6), weights=window**2) * data.spectra.variance
    near = (
        slice(max(k // 2 - n // 2, 0), k // 2 + (n + 1) // 2)
        for k, n in zip(data.kernel.shape, grid.shape, strict=True)
    )
    rings = (64 * np.sqrt(grid.laplacian)).astype(np.intp).ravel()
    passed, found = (
        np.bincount(rings, a.ravel()).cumsum() for a in (power(grid.transfer(data.kernel[*near])), seen - noise)
    )
    return np.diff(np.interp(np.multiply(BANDS, passed[-1]), passed, found)) / np.diff(BANDS) / passed[-1]
