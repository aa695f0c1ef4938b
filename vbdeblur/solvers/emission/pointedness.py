"""Whether a scene is made of points. Theirs is the only spectrum that is as flat as the PSF allows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import taper
from vbdeblur.optics.measured import mean_reach

BANDS = (0.1, 0.4, 0.85)  # the edges of a coarse and a fine one, as shares of the power that the PSF passes
GLARE = 4  # times the PSF's mean reach, round a flat top
FIBRES, POINTS = 0.45, 0.7  # of `fineness`


def pointedness(sample: Sequence[Likelihood]) -> float:
    """From 0 to 1."""
    return float(np.interp(fineness(sample), (FIBRES, POINTS), (0, 1)))


def fineness(sample: Sequence[Likelihood]) -> float:
    """The scene's power in the fine band, over that in the coarse: 1 for points."""
    shape = sample[0].operator.output_shape
    grid, tapered = Grid(shape, (1,) * len(shape)), taper(shape)

    def found(data: Likelihood) -> Array:
        values, weights = map(data.operator.lift, (data.values, data.weights * data.operator.density))
        window = tapered * _clear_of_flat_tops(data)
        window /= np.linalg.norm(window) + 1e-30
        noise = np.vdot((weights > 1e-6) / weights.clip(1e-6), window**2) * data.spectra.variance
        return power(grid.forward((values - np.vdot(values, window**2)) * window, grid.frame)) - noise

    def passed(kernel: Array) -> Array:
        sides = zip(kernel.shape, grid.shape, strict=True)
        return power(grid.transfer(kernel[*(slice(max(k // 2 - n // 2, 0), k // 2 + (n + 1) // 2) for k, n in sides)]))

    kernels = {id(data.kernel): data.kernel for data in sample}.values()  # they differ only under a field
    rings = (64 * np.sqrt(grid.laplacian)).astype(np.intp).ravel()
    spectra = sum(map(passed, kernels)), sum(map(found, sample))
    of_psf, of_data = (np.bincount(rings, np.ravel(spectrum)).cumsum() for spectrum in spectra)
    coarse, fine = np.diff(np.interp(np.multiply(BANDS, of_psf[-1]), of_psf, of_data)) / np.diff(BANDS)
    return float(fine / coarse) if coarse > 0 else 0.0


def _clear_of_flat_tops(data: Likelihood) -> Array | float:
    """A saturated star looks like a body, and would outweigh all the others."""
    if data.saturated is None:
        return 1.0
    reach = np.array(mean_reach(data.kernel))
    near = ndimage.maximum_filter(data.operator.lift(data.saturated), 1 + 2 * (GLARE * reach).astype(int))
    return (1 - ndimage.gaussian_filter(near, reach)) ** 2
