"""Errors for a solver that gives only a variance map, with the correlations of the Gaussian posterior.

That posterior's error spectrum is P = 1 / (|H|² / N + 1 / S). Its coarse part is noise that the data pass on whatever
the prior, so it follows the noise. The rest is detail that the prior had to guess, so it follows the variance map.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.grid import Grid
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import Spectra
from vbdeblur.model.wiener import Wiener
from vbdeblur.operators.base import Operator
from vbdeblur.solvers.base import Errors, Posterior, draw_each

COARSE = 3.0  # the coarse part's amplitude falls as exp(−COARSE · L), for the Laplacian's spectrum L
LEAKAGE = 0.3  # a prior that adapts to edges errs in coarse waves too: this much, over the RMS amplitude
MOST_COARSE = 0.8  # of a pixel's variance
NEARBY = 9  # pixels a side, over which the noise is averaged


def errors_of(data: Likelihood, posterior: Posterior) -> Errors | None:
    """The solver's own, or else those that its variance map implies."""
    if posterior.errors or posterior.variance is None:
        return posterior.errors
    weights = None if data.uniform else data.operator.lift(data.weights)
    return SplitSpectrum(posterior.variance, weights, data.operator, data.spectra, data.output_origin)


@dataclass(frozen=True)
class SplitSpectrum:
    variance: Array
    weights: Array | None  # None where all are 1
    operator: Operator
    spectra: Spectra
    origin: Shape

    def draws(self, noises: Sequence[WhiteNoise]) -> Iterator[Array]:
        grid, parts = self._parts()
        corner = tuple(at - part.start for at, part in zip(self.origin, grid.frame, strict=True))
        return draw_each(lambda noise: _coloured(grid, parts, grid.forward(noise.read(corner, grid.shape))), noises)

    def covariance(self) -> Callable[[Array], Array]:
        grid, parts = self._parts()

        def times(image: Array) -> Array:
            coarse, fine = (response * grid.forward(scale * image, grid.frame) for scale, response in parts)
            return _coloured(grid, parts, coarse + fine)

        return times

    def _parts(self) -> tuple[Grid, list[tuple[Array, Array]]]:
        """For the coarse part and the fine one, each pixel's scale and the filter."""
        grid = Grid(self.variance.shape, self.operator.kernel_shape, 8)
        whole = np.sqrt(Wiener.of(self.operator, self.spectra, grid).error, dtype=np.float32)
        share = np.exp(-COARSE * grid.laplacian)
        coarse, fine = share * whole, (1 - share) * whole + share * LEAKAGE * grid.mean(whole**2) ** 0.5
        # Both filters act on one noise, so a pixel's variance is a quadratic in the two scales.
        own, shared, rest = grid.mean(coarse**2), grid.mean(coarse * fine), grid.mean(fine**2)
        by_coarse = np.sqrt(np.minimum(self._noisiness(), MOST_COARSE / own * self.variance), dtype=np.float32)
        left = (self.variance - own * by_coarse**2) / rest
        by_fine = np.sqrt(left + (shared / rest * by_coarse) ** 2, dtype=np.float32) - shared / rest * by_coarse
        return grid, [(by_coarse, coarse), (by_fine, fine)]

    def _noisiness(self) -> Array | float:
        """The variance of a local mean of the data, over that of typical pixels."""
        if self.weights is None:
            return 1.0
        seen = self.weights > 1e-3
        total, share = (ndimage.uniform_filter(a, NEARBY) for a in (seen / self.weights.clip(1e-3), 1.0 * seen))
        return (abs(total) + 1e-6) / (share**2 + 1e-12)


def _coloured(grid: Grid, parts: list[tuple[Array, Array]], spectrum: Array) -> Array:
    coarse, fine = (scale * grid.inverse(spectrum, response, grid.frame) for scale, response in parts)
    return coarse + fine
