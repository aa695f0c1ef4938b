"""Check a result against its data, cell by cell.

Blurred again, it must match the data; and it must lie within the range that the plain Gaussian posterior allows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, profiles
from vbdeblur.linalg.binning import binned, enlarged
from vbdeblur.linalg.grid import Grid
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.wiener import Wiener, wiener_mean
from vbdeblur.solvers.base import Posterior, residual_of

CELL = 16  # pixels
NOISE_MARGIN, SIGNAL_MARGIN = 4.0, 0.04  # a residual's power may be these multiples of the noise's and the signal's
HOPELESS = 5.0  # times those margins
HARMLESS = 0.004  # of the image's range: a residual that no one would see
ORDINARY_RANGE = 3.0  # times the data's: a result within it is not compared with the Gaussian posterior
FURTHEST = 4.0  # from the Gaussian posterior's mean, in its deviation and its local contrast together
SEEN = 0.99  # of a pixel's light must come from within the frame, for its residual to be known


@dataclass(frozen=True)
class Failure:
    pixels: Array  # where the check failed
    fallback: Posterior  # with those parts replaced, and their variance widened


def check(data: Likelihood, result: Posterior, strength: float, peaked: bool) -> Failure | None:
    """A `peaked` prior gathers light into points, which lie far outside the Gaussian posterior's range."""
    judge, finite, judged = _Judge(data, strength), np.isfinite(result.mean), result
    lift, scale = data.operator.lift, data.operator.scale
    if not finite.all():
        judged = Posterior(np.where(finite, result.mean, lift(data.values) + FURTHEST * np.ptp(data.values)), None)
    mean, misfit = judged.mean, judge.misfit(judged)
    flagged = judge.unexplained(misfit)
    wild = not peaked and np.ptp(mean) > ORDINARY_RANGE * np.ptp(data.values) + data.spectra.variance**0.5
    if not (flagged.any() or wild):
        return None
    plain, error = _gaussian_posterior(data)
    beyond_plain = judge.unexplained(judge.misfit(Posterior(plain, None)))
    if peaked:  # it is gentler by itself where the PSF fits badly, and the Gaussian posterior would ring there
        failed = judge.unexplained(misfit / HOPELESS) & ~beyond_plain
    else:
        strays = _cells((mean - plain) ** 2, scale) > FURTHEST**2 * (error + _contrast(plain, scale=scale))
        strays &= ~judge.blown | (_cells(~finite, scale) > 0)
        failed, flagged = judge.unexplained(misfit / HOPELESS) | strays, flagged | strays
    if not failed.any():
        return Failure(_enlarged(flagged, data), result) if flagged.any() else None
    # Where no blurred scene explains the data, they are best left as they are.
    hopeless, share = (lift(_spread(cells, data)) for cells in (failed & beyond_plain, failed))
    safe = plain + hopeless * (lift(data.values) - plain)
    variance = result.variance
    if variance is not None:
        doubt = np.maximum(error, lift(_enlarged(_contrast(safe, scale=scale), data)) / 4)
        variance = np.nan_to_num(variance) * (1 - share) + share * doubt
    mean = np.where(share < 1, mean + share * (safe - mean), safe)
    return Failure(_enlarged(flagged, data), replace(result, mean=mean, variance=variance, residual=None))


class _Judge:
    def __init__(self, data: Likelihood, strength: float) -> None:
        self.data, self.weights = data, data.weights * _seen(data)
        grid = Grid((32,) * data.values.ndim, (1,) * data.values.ndim)
        # Beside clipped pixels the scene may well be out of range, and the Gaussian posterior knows no better.
        self.blown = np.zeros((), bool)
        if data.saturated is not None:
            reach = max(data.kernel.shape) // (CELL * data.operator.scale)
            self.blown = ndimage.maximum_filter(_cells(data.saturated) > 0, 3 + reach)
        self.noise = NOISE_MARGIN * grid.mean(data.spectra.noise(grid.laplacian)) / min(strength, 1) + HARMLESS**2

    def misfit(self, result: Posterior) -> Array:
        """The residual's power in each cell."""
        return _cells(self.weights * residual_of(self.data, result) ** 2 if self.weights.any() else self.weights)

    def unexplained(self, misfit: Array) -> Array:
        """The cells in which that is too large."""
        if (misfit <= self.noise).all():
            return misfit > self.noise
        allowed = self.noise + SIGNAL_MARGIN * _contrast(self.data.values, self.data.weights)
        return ~(misfit <= allowed * np.where(self.blown, HOPELESS, 1))


def _seen(data: Likelihood) -> Array:
    lines = []
    for size, profile in zip(data.operator.output_shape, profiles(abs(data.operator.rms_kernel)), strict=True):
        inside = np.convolve(np.ones(size), profile / profile.sum())[len(profile) // 2 :][:size]
        lines.append(inside > SEEN)
    return reduce(np.multiply.outer, lines)[..., :: data.operator.scale, :: data.operator.scale]


def _gaussian_posterior(data: Likelihood) -> tuple[Array, float]:
    """Its mean, and its variance far from the rim."""
    operator = data.operator.padded(16)
    return wiener_mean(data, operator)[operator.grid.frame], Wiener.of(operator, data.spectra).variance


def _cells(values: Array, scale: int = 1) -> Array:
    """The mean over each, on a grid that is `scale` times as fine as the data's."""
    return binned(values, CELL * scale)


def _contrast(values: Array, weights: Array | None = None, scale: int = 1) -> Array:
    """The greatest weighted variance in each cell and its neighbours."""
    weights = np.ones(values.shape) if weights is None else weights.astype(float)
    total, first, second = (_cells(each, scale) for each in (weights, weights * values, weights * values * values))
    spread = second - first**2 / (total + 1e-30)
    return ndimage.maximum_filter(spread.clip(0), 3)


def _enlarged(cells: Array, data: Likelihood) -> Array:
    return enlarged(cells, CELL, data.values.shape)


def _spread(cells: Array, data: Likelihood) -> Array:
    """1 in those cells, fading to 0 a cell away."""
    wider = ndimage.maximum_filter(_enlarged(cells, data).astype(np.float32), CELL + 1, axes=(-2, -1))
    return ndimage.uniform_filter(wider, CELL + 1, axes=(-2, -1)).round(4)
