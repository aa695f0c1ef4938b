"""One shot's kernel, by regression on a frame that is merged already. The problem is convex, and small."""

from __future__ import annotations

import numpy as np
from scipy import fft

from vbdeblur.combine.joint import SMOOTHNESS, Crops, CropSpectra, local_mean, sparsity_price, tidied
from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power

ROUNDS, STEPS = 2, 30  # of reweighting, and of descent within each


class KernelRegression:
    """`merged` is one crop, under that `kernel`. Where data say little, a shot's is drawn to the `usual` one."""

    def __init__(self, merged: Crops, kernel: Array, usual: Array, noise: float) -> None:
        """`noise` is the variance of a shot's."""
        self.spectra = spectra = CropSpectra(merged)
        grid, self.usual = spectra.grid, usual.astype(np.float32)
        seen = grid.transfer(kernel) * spectra.weights[0]
        variance = 1 / (power(seen) + local_mean(power(seen)) / spectra.signal)
        scene, weights = seen.conj() * spectra.data[0] * variance, spectra.weights_at(noise) ** 2
        self._regressor = scene.conj() * weights
        self._small = small = Grid(usual.shape, usual.shape)
        lags = grid.lags((power(scene) + variance) * weights, tuple(2 * n - 1 for n in usual.shape))
        self._curvature = small.transfer(lags).real + np.float32(SMOOTHNESS) * small.laplacian
        self._prior = self._filtered(self.usual, np.float32(SMOOTHNESS) * small.laplacian)

    def kernel(self, plane: Array, offset: Array) -> Array:
        """Of a shot's crop, which is read `offset` past where it should be."""
        grid, shape = self.spectra.grid, self.usual.shape
        target = grid.lags(self.spectra.of(plane, offset) * self._regressor, shape) + self._prior
        kernel, step = self.usual, 1 / float(self._curvature.max())
        for _ in range(ROUNDS):  # of accelerated projected gradients
            slope, ahead = sparsity_price(kernel[None], grid.size)[0] / 2 - target, kernel
            for count in range(STEPS):
                found = _on_simplex(ahead - step * (self._filtered(ahead, self._curvature) + slope))
                kernel, ahead = found, found + count / (count + 3) * (found - kernel)
        return tidied(kernel)

    def _filtered(self, kernel: Array, response: Array) -> Array:
        shape = self._small.shape
        return fft.irfft2(fft.rfft2(kernel, shape) * response, shape)[*map(slice, kernel.shape)]


def _on_simplex(values: Array) -> Array:
    """The nearest that are not negative and sum to 1."""
    ordered = np.sort(values, None)[::-1]
    return np.maximum(values - ((ordered.cumsum() - 1) / np.arange(1, values.size + 1, dtype=values.dtype)).max(), 0)
