"""The power spectra of the scene and the noise, fitted to the data by maximum evidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import optimize, special

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.grid import Grid, power

QUIETEST = 1e-7  # noise variance, for an image that spans 1: float32 solves can't use cleaner data
LEAST_PSF_ERROR = 1e-4  # no PSF is exact, and trusting one fully ruins a low-noise image
GRAIN = 3e-5  # every scene has this much white texture
LOWEST = 0.003  # of the Laplacian's spectrum; coarser structure follows no law
COARSE = 0.07  # a PSF sums to 1, so its error stops growing below this


@dataclass(frozen=True)
class Spectra:
    """The data's power is S (|H|² + psf_error) + smeared · exp(−smear · L) + white.

    L is `Grid.laplacian`, and the scene's power is S = amplitude · L^−slope · exp(−rolloff · L).
    Smeared noise is what demosaicing, resampling and compression leave.
    """

    amplitude: float
    slope: float
    rolloff: float
    psf_error: float
    white: float
    smeared: float = 0.0
    smear: float = 0.0
    glare_error: float = 0.0  # further error of the PSF, that lights make felt at coarse scales too

    def scene(self, laplacian: Array) -> Array:
        log = np.log(np.maximum(laplacian, 1e-6))
        return np.clip(self.amplitude * np.exp(-self.slope * log - self.rolloff * laplacian), GRAIN, 10)

    @property
    def variance(self) -> float:
        """Of the noise proper, in one pixel of a plane."""
        return self.white + self.smeared * float(special.i0e(2 * self.smear)) ** 2

    @property
    def strained(self) -> bool:
        """Whether the fit is unlike a photograph's, as it is under a PSF of the wrong width."""
        too_crisp, too_soft = self.slope < 1.15 and self.rolloff < 0.2, self.slope > 1.6 and self.rolloff > 0.9
        return self.misshapen or too_crisp or too_soft or self.smeared > 3 * self.white

    @property
    def misshapen(self) -> bool:
        """Whether the data have power where the PSF has none, as they do if its shape is wrong."""
        return self.psf_error > 1e-3 or (self.slope > 1.7 and self.smeared > 3 * self.white)

    def random(self, laplacian: Array) -> Array:
        """The noise proper."""
        return self.white + self.smeared * np.exp(-self.smear * laplacian)

    def noise(self, laplacian: Array) -> Array:
        """All that is not signal, with the PSF's error, which acts as coloured noise."""
        error = max(self.psf_error, LEAST_PSF_ERROR) * self.scene(np.maximum(laplacian, COARSE))
        return error + self.random(laplacian)


def is_slight(kernel: Array) -> bool:
    """From about gauss:0.9 down, so much fine texture gets through that a spectrum can't tell it from noise."""
    return bool((kernel**2).sum() > 0.09)


def taper(shape: Shape) -> Array:
    """A Tukey window, which stops the frame's edges from looking like fine detail."""
    edges = (np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1)) / (0.15 * (n + 1)) for n in shape)
    return reduce(np.multiply.outer, [np.sin(np.pi / 2 * edge.clip(0, 1)).astype(np.float32) ** 2 for edge in edges])


@dataclass(frozen=True)
class Periodogram:
    """The data's power, averaged over cells of frequencies with about the same L and |H|²."""

    power: Array
    laplacian: Array
    passed: Array  # |H|²
    count: Array

    @classmethod
    def of(cls, crops: Sequence[Array], kernel: Array) -> Periodogram:
        grid, window = Grid(crops[0].shape, (1,) * kernel.ndim), taper(crops[0].shape)
        total = sum(power(grid.forward(grid.embed((crop - crop.mean()) * window))) for crop in crops)
        use = grid.laplacian > LOWEST
        data = np.asarray(total)[use] / (len(crops) * (window**2).sum())
        laplacian, passed = grid.laplacian[use], power(grid.transfer(kernel))[use]
        ring = (5 * np.log(laplacian / LOWEST)).astype(np.int32)
        cell = 40 * ring + (-2 * np.log(passed.clip(1e-8, 1))).astype(np.int32)
        count = np.bincount(cell)
        full = count > 0
        data, laplacian, passed = (np.bincount(cell, a)[full] / count[full] for a in (data, laplacian, passed))
        return cls(data, laplacian, passed, count[full])


def finest(grid: Grid) -> Array:
    """A filter for each plane's finest detail, which a microscope can't pass."""
    return (np.sin(np.pi * grid.frequencies[-1]) * np.sin(np.pi * grid.frequencies[-2])) ** 4 + 0 * grid.laplacian


def _finest_power(crops: Sequence[Array]) -> float:
    """A volume's noise. Its haze leaks into the frequencies that the PSF misses, and spoils any fit to them all."""
    grid = Grid(crops[0].shape, (1,) * crops[0].ndim, 16)
    response = finest(grid)
    details = [grid.filter(np.pad(crop, grid.margins, "symmetric"), response)[grid.frame] for crop in crops]
    return float(np.mean(np.square(details))) / grid.mean(response**2)


def fit_spectra(crops: Sequence[Array], kernel: Array, known: float | None, present: float = 1.0) -> Spectra:
    """Maximise Whittle's likelihood.

    `known` is the noise's variance, if the user gave it. Only the share `present` of the pixels holds any noise.
    """
    if kernel.ndim > 2 and not known:
        known = max(_finest_power(crops) / max(present, 0.05), QUIETEST)
    cells = Periodogram.of(crops, kernel)
    if cells.count.sum() < 12:
        return Spectra(1e-3, 1.2, 0, 0, known or 1e-4)
    share, laplacian, data = cells.count / cells.count.sum(), cells.laplacian, cells.power / max(present, 0.05)
    log = np.log(laplacian)

    def cost(t: Array) -> tuple[float, Array]:
        scene = np.exp(t[0] - t[1] * log - t[2] * laplacian)
        error, white, smeared = scene * np.exp(t[3]), np.full_like(scene, np.exp(t[4])), np.exp(t[5] - t[6] * laplacian)
        signal = scene * cells.passed + error
        total = signal + white + smeared
        pull = share * (1 - data / total) / total
        slopes = np.array([signal, -signal * log, -signal * laplacian, error, white, smeared, -smeared * laplacian])
        return share @ (np.log(total) + data / total), slopes @ pull

    def best(start: list[float], inexact: bool, smeared: bool) -> optimize.OptimizeResult:
        white = (np.log(known),) * 2 if known else (np.log(QUIETEST), 0)
        bounds = [(-20, 5), (0.5, 2.5), (0, 1), (-20, 0) if inexact else (-30, -30), white]
        bounds += [(-20, 0), (0.2, 1.5)] if smeared else [(-40, -40), (1, 1)]
        return optimize.minimize(cost, start, jac=True, bounds=bounds)

    fit = best([-6, 1.2, 0, -6, -10, 0, 0], False, False)
    if not known:
        worth = 25 / min(cells.count.sum(), 20_000)
        start = [*fit.x[:3], -7, fit.x[4] - 0.5, fit.x[4] + 1, 0.7]
        for faults in () if is_slight(kernel) else ((False, True), (True, True)):
            other = best(start, *faults)
            if other.fun < fit.fun - worth:
                fit = other
    t, sizes = fit.x.tolist(), np.exp(fit.x).tolist()
    return Spectra(sizes[0], t[1], t[2], sizes[3], known or sizes[4], sizes[5] if t[5] > -30 else 0, t[6])
