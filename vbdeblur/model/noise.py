"""Noise that grows with the signal: variance = gain × value + floor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.spectrum import Spectra, finest

POINTS = 40_000  # pixels in the fit
BLOCK = 12  # pixels on a side of a plain area
NOTABLE = 0.012  # nats per pixel by which shot noise must beat constant noise, so that texture is not taken for it


class Smoother:
    """Splits data into the blurred scene and noise, as the Gaussian prior does."""

    def __init__(self, shape: tuple[int, ...], kernel: Array, spectra: Spectra) -> None:
        self.grid = grid = Grid(shape, (1,) * len(shape), 16)
        self._noise = spectra.noise(grid.laplacian)
        self._signal = spectra.scene(grid.laplacian) * power(grid.transfer(kernel))
        self._random = spectra.random(grid.laplacian)

    def expected(self, values: Array) -> Array:
        """Each pixel's noise-free value, from the others alone: weights that knew its own noise would bias the flux."""
        response = np.exp(-0.3 * self.grid.laplacian)
        if values.ndim == 2:  # a volume's spectrum is too poorly known
            response = np.minimum(self._signal / (self._signal + self._noise), response)
        response[(0,) * response.ndim] = 1
        own = self.grid.mean(response)
        return self._filter(values, (response - own) / (1 - own))

    def noise(self, values: Array) -> Array:
        """The frequencies that hold the least of the scene, scaled to the noise's own variance."""
        share = self._noise / (self._signal + self._noise)
        response = (share / share.max()) ** 3 if values.ndim == 2 else finest(self.grid)
        scale = self.grid.mean(self._random) / self.grid.mean(response**2 * self._random)
        return self._filter(values, response * scale**0.5)

    def _filter(self, values: Array, response: Array) -> Array:
        return self.grid.filter(np.pad(values, self.grid.margins, "symmetric"), response)[self.grid.frame]


@dataclass(frozen=True)
class ShotNoise:
    gain: float
    floor: float
    least: float  # the variance of the darkest pixels

    def variance(self, expected: Array) -> Array:
        return np.maximum(self.gain * expected + self.floor, self.least)

    def times(self, factor: float) -> ShotNoise:
        return ShotNoise(factor * self.gain, factor * self.floor, factor * self.least)


def plain_share(crops: Sequence[Array], usable: Sequence[Array], variances: Sequence[Array]) -> float:
    """The noise in the plainer areas, over these `variances`, which may have taken texture for noise."""
    levels, smooth = [], []
    for crop, use, variance in zip(crops, usable, variances, strict=True):
        some = (slice(None, None, BLOCK // 2),) * crop.ndim
        finest = ndimage.correlate1d(ndimage.correlate1d(crop, [1, -2, 1], -1), [1, -2, 1], -2) / 6
        exact = abs(finest) < 1e-6
        squares, used, blank = (
            ndimage.uniform_filter(a, BLOCK, float)[some] for a in (finest**2 / variance, use, exact)
        )
        levels.append(squares[(used > 0.99) & (blank < 0.6)])
        smooth.append(exact.mean())
    if np.mean(smooth) > 0.6:
        return 0.0  # a drawing
    pooled = np.concatenate(levels)
    return 1.4 * float(np.quantile(pooled, 0.15)) if len(pooled) > 3 else np.inf  # the factor undoes the choice's bias


def fit_shot_noise(
    crops: Sequence[Array], usable: Sequence[Array], smoother: Smoother, typical: float
) -> ShotNoise | None:
    """By maximum likelihood, with outliers capped. None if constant noise explains the data as well.

    None too if its mean is far from the spectrum's `typical` variance, since it is then texture.
    """
    level, squares = (
        np.concatenate([measure(crop)[use] for crop, use in zip(crops, usable, strict=True)])
        for measure in (smoother.expected, lambda crop: smoother.noise(crop) ** 2)
    )
    if len(level) < 400 or not squares.any():
        return None
    every = len(level) // POINTS | 1
    level, squares = level[::every].astype(float), squares[::every].astype(float)
    darkest = float(np.quantile(level, 0.02))
    design = np.stack([np.maximum(level - darkest, 0), np.ones_like(level)])
    variance = np.full_like(level, squares.mean())
    for _ in range(8):
        weighted = design / variance**2
        gain, least = np.linalg.lstsq(weighted @ design.T, weighted @ np.minimum(squares, 12 * variance))[0].tolist()
        if gain <= 0:
            return None
        least = max(least, 0.02 * float(np.median(variance)))
        variance = gain * design[0] + least

    def surprise(model: Array | float) -> float:
        return float(np.mean(np.log(model) / 2 + 15 * np.log1p(squares / model / 29)))

    if not typical / 4 < variance.mean() < 4 * typical:
        return None
    if surprise(float(np.minimum(squares, 12 * variance).mean())) - surprise(variance) < NOTABLE:
        return None
    return ShotNoise(gain, least - gain * darkest, least)
