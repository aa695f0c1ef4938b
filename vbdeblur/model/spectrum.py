"""The power spectra of the scene and the noise, fitted to the data by maximum evidence."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from vbdeblur.arrays import Array
from vbdeblur.linalg.grid import Grid, power


@dataclass(frozen=True)
class Spectra:
    """The data's power is S (|H|² + psf_error) + white, with S = amplitude · L^−slope · exp(−rolloff · L).

    L is `Grid.laplacian`.
    """

    amplitude: float
    slope: float
    rolloff: float
    psf_error: float
    white: float

    def scene(self, laplacian: Array) -> Array:
        log = np.log(np.maximum(laplacian, 1e-6))
        return np.clip(self.amplitude * np.exp(-self.slope * log - self.rolloff * laplacian), 3e-5, 10)

    def noise(self, laplacian: Array) -> Array:
        """White noise, and the PSF's error, which acts as coloured noise."""
        scene = np.minimum(self.scene(laplacian), self.scene(np.float32([0.07])))
        return self.white + max(self.psf_error, 2e-4) * scene


def fit_spectra(crops: list[Array], kernel: Array, known: float | None) -> Spectra:
    from scipy.signal.windows import tukey

    grid = Grid(crops[0].shape, (1,) * kernel.ndim)
    taper = np.ones((), np.float32)
    for n in crops[0].shape:
        taper = taper[..., None] * tukey(n + 2, 0.3)[1:-1].astype(np.float32)
    data = sum(power(grid.forward(grid.embed((y - y.mean()) * taper))) for y in crops) / (taper**2).sum() / len(crops)
    use = np.flatnonzero(grid.laplacian > 0.003)
    if len(use) < 4:
        return Spectra(1e-3, 1.2, 0, 0, known or 1e-4)
    use = use[:: len(use) // 20000 | 1]
    data, H2, L = (a.ravel()[use].astype(float) for a in (data, power(grid.transfer(kernel)), grid.laplacian))

    def cost(t: Array) -> tuple[float, Array]:
        S = np.exp(t[0] - t[1] * np.log(L) - t[2] * L)
        blur, error, white = S * H2, S * np.exp(t[3]), np.exp(t[4])
        v = blur + error + white
        g = (1 - data / v) / v
        parts = [blur + error, -(blur + error) * np.log(L), -(blur + error) * L, error, white]
        return np.mean(np.log(v) + data / v), np.array([np.mean(g * p) for p in parts])

    def best(psf_error: tuple[float, float]) -> optimize.OptimizeResult:
        white = (np.log(known),) * 2 if known else (np.log(1e-6), 0)
        return optimize.minimize(cost, [-6, 1.2, 0, -6, -10], jac=True, bounds=[(-20, 5), (0.5, 2.5), (0, 1), psf_error, white])

    exact, inexact = best((-30, -30)), best((-20, 0))
    t = (inexact.x if (exact.fun - inexact.fun) * len(data) > 15 else exact.x).tolist()
    return Spectra(float(np.exp(t[0])), t[1], t[2], float(np.exp(t[3])), float(np.exp(t[4])))
