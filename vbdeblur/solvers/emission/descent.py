"""The mode of the posterior under `priors.emission`, and the Laplace approximation there."""

from __future__ import annotations

import math

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors import emission

STEPS = 5  # between updates of the step sizes and of the prior's local precision
BACKGROUND_WAVE = 96  # pixels: the background holds no shorter wave
ENVELOPE = 61  # pixels: nothing narrower is taken for background
CONTRASTS = np.geomspace(1e-3, 1e8, 48)  # of the data's precision over the prior's
SHAPE_ERROR = 0.05  # variance, over the light's square: the prior is too smooth for the sharpest structure
BACKGROUND_ERROR = 0.05  # of how far it moved: haze and background are hard to tell apart
COMPANIONS = 0.05  # variance, over the light nearby: fainter structure goes unseen beside bright


class Descent:
    """Accelerated descent to the posterior's mode, scaled as in Richardson-Lucy. Values are in units of the noise."""

    def __init__(self, data: Likelihood) -> None:
        # Opposite edges share one margin: so wide a PSF as a microscope's would otherwise fill the grid.
        self.grid = grid = Grid(data.values.shape, tuple(k // 2 + 1 for k in data.kernel.shape), spare=4)
        self.deviation = data.spectra.variance**0.5
        self.blur = grid.transfer(data.kernel)
        self.back = self.blur.conj()
        self.floor = _lower_envelope(data)
        self.values, self.weights = grid.extend(data.values - self.floor) / self.deviation, grid.embed(data.weights)
        self._brightest = (2 * (abs(self.values).max() + 10) / float(data.kernel.max())) ** 0.5  # that any s can be
        self._own = 4 * float((data.kernel**2).sum()) * self.weights  # curvature per unit of a pixel's own light
        self._missing = _average((data.weights == 0).astype(np.float32), 3) ** 2
        slow = np.maximum(1 - grid.laplacian * (BACKGROUND_WAVE / (2 * math.pi)) ** 2, 0) ** 2
        self._slow = np.nonzero(slow)
        self._slow_step = 0.2 * slow[self._slow] / max(float(grid.filter(self.weights, slow).max()), 1e-3)
        roots = np.sqrt(np.maximum(grid.filter(self.values, self.back), 1 / 3))
        self._now = self._before = roots, np.zeros(len(self._slow_step), np.complex64)
        self._count, self._misfit = 0, self.values
        some = np.s_[:: grid.laplacian.size // 2000 | 1]
        prior = emission.response(grid.laplacian.ravel()[some])
        inverse = 1 / (CONTRASTS[:, None] * power(self.blur).ravel()[some] + prior)
        self._spreads, self._shares = inverse.mean(1), ((1 / prior - inverse) * (prior - emission.SPARSITY)).mean(1)

    def advance(self, strength: float) -> None:
        grid, roots = self.grid, self._now[0]
        self._prior = emission.Precision.around(roots, strength)
        self._data = 4 * grid.filter(self.weights * grid.filter(roots**2, self.blur), self.back).clip(0)
        misfit = self._squared_misfit()
        stiffness, first = self._prior.bound(), roots**2
        for _ in range(STEPS):
            momentum = self._count / (self._count + 3)
            roots, background = (a + momentum * (a - b) for a, b in zip(self._now, self._before, strict=True))
            light = roots**2
            seen = self.blur * grid.forward(light)
            seen[self._slow] += background
            self._misfit = self.values - grid.inverse(seen)
            residual = grid.forward(self.weights * self._misfit)
            excess = -2 * grid.inverse(residual, self.back)
            curvature = self._data + self._own * (light - first).clip(0) + stiffness + abs(excess)
            roots -= (excess * roots + self._prior.times(roots)) / curvature
            background += self._slow_step * residual[self._slow]
            self._before, self._now = self._now, (np.minimum(abs(roots), self._brightest), background)
            self._count += 1
        if self._squared_misfit() > 2 * misfit:  # the momentum overshot
            self._count = 0

    def residuals(self) -> tuple[float, float, float]:
        """Mean squares: of the residuals over their noise, of what exceeds the noise, and of the data."""
        seen = self.weights > 0.01
        squares, weights, count = self._misfit[seen] ** 2, self.weights[seen], max(np.count_nonzero(seen), 1)
        sums = squares @ weights, (squares - 1 / weights).sum(), (self.values[seen] ** 2).sum()
        return sums[0] / count, sums[1] / count, sums[2] / count

    def _squared_misfit(self) -> float:
        return float(np.vdot(self.weights * self._misfit, self._misfit))

    @property
    def light(self) -> Array:
        return self._now[0][self.grid.frame] ** 2

    def background(self) -> Array:
        spectrum = np.zeros_like(self.blur)
        spectrum[self._slow] = self._now[1]
        return self.grid.inverse(spectrum)[self.grid.frame]

    def evidence(self) -> tuple[float, float]:
        """How many parameters the data determine, and the prior's energy: equal at the evidence's best strength."""
        roots = self._now[0]
        energy = roots * (self._prior.times(roots) - self._prior.sparsity * roots)
        return float(self._locally(self._shares).sum()), float(energy[self.grid.frame].sum())

    def variance(self) -> Array:
        """Laplace's, narrowed since the prior tightens round the light that is found, plus what the mode misses.

        The sizes of the terms were fitted to simulated stars, fibres and volumes.
        """
        frame, light = self.grid.frame, self.light
        spread = self._locally(self._spreads) / self._prior.smoothness[frame]
        near = (light + _average(light, 3)) / 2  # a pixel may hold some of its neighbour's light
        laplace = near**2 * spread / (near + 3 * spread)
        unexplained = ndimage.uniform_filter((self._misfit * (self.weights > 0))[frame], 5) ** 2
        unseen = self._missing * (1 + _average(light**2, 15))
        missed = SHAPE_ERROR * light**2 + COMPANIONS * _average(light, 15) + _average(unexplained, 9)
        return laplace + missed + unseen + (BACKGROUND_ERROR * self.background()) ** 2 + 1e-6

    def _locally(self, table: Array) -> Array:
        """Look up what would hold if the precisions were everywhere as they are at each pixel."""
        contrast = np.log((self._data / self._prior.smoothness)[self.grid.frame] + 1e-9)
        return np.interp(contrast, np.log(CONTRASTS), table).astype(np.float32)


def _lower_envelope(data: Likelihood) -> Array:
    """Where the background starts from: under everything that is less than twice as wide as the PSF."""
    window = [
        min(max(ENVELOPE, 2 * k + 1), 2 * n + 1) for k, n in zip(data.kernel.shape, data.values.shape, strict=True)
    ]
    level = np.minimum(ndimage.uniform_filter(data.values, 5), data.values + 4 * data.spectra.variance**0.5)
    opened = ndimage.grey_opening(np.pad(level, [(w // 2,) * 2 for w in window], "edge"), window)
    return ndimage.uniform_filter(opened, ENVELOPE // 2)[*(slice(w // 2, -(w // 2)) for w in window)]


def _average(sizes: Array, side: int) -> Array:
    """Running sums can leave a value just under zero."""
    return ndimage.uniform_filter(sizes, side).clip(0)
