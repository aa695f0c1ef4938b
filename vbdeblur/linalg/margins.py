"""A preconditioner's correction for the unobserved margin of a periodic grid.

Let P be the precision that Q would be, were the margin observed too, and R = I − ν A P⁻¹ Aᵀ. By Woodbury's identity
Q⁻¹ = P⁻¹ + ν P⁻¹ Aᵀ (R on the margin)⁻¹ A P⁻¹. The margin is one slab for each axis. Along a slab R is periodic, and
across it Toeplitz, so each slab can be inverted exactly. The sum of those inverses errs only at the corners.
"""

from __future__ import annotations

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid

RIDGE = 1e-5  # keeps R positive definite in float32


class ToeplitzInverse:
    """The inverses of many Hermitian Toeplitz matrices, given their first columns along axis 0."""

    def __init__(self, columns: Array) -> None:
        self.size = size = len(columns)
        columns = columns.astype(complex)
        predictor, error = np.zeros_like(columns), columns[0].real.copy()
        predictor[0] = 1
        for n in range(1, size):  # Levinson and Durbin's recurrence; SciPy's takes one matrix at a time
            reflection = -np.einsum("i...,i...", predictor[:n], columns[n:0:-1]) / error
            predictor[1 : n + 1] += reflection * predictor[n - 1 :: -1].conj()
            error *= 1 - abs(reflection) ** 2
        backward = np.concatenate([np.zeros_like(predictor[:1]), predictor[:0:-1].conj()])
        self.length = fft.next_fast_len(2 * size - 1)
        self.factors = fft.fft((np.stack([predictor, backward]) / np.sqrt(error)).astype(np.complex64), self.length, 1)

    def __call__(self, right: Array) -> Array:
        """Gohberg and Semencul's formula, U Uᴴ − V Vᴴ for triangular Toeplitz U and V."""
        halfway = fft.ifft(self.factors.conj() * fft.fft(right, self.length, 0), axis=1)[:, : self.size]
        first, second = self.factors * fft.fft(halfway, self.length, 1)
        return fft.ifft(first - second, axis=0)[: self.size]


class MarginInverse:
    """Approximates (R on the margin)⁻¹, for the periodic R with this `spectrum`."""

    def __init__(self, grid: Grid, spectrum: Array) -> None:
        response = grid.inverse(spectrum + np.float32(RIDGE))
        self.slabs = []
        for axis, (before, after) in enumerate(grid.margins):
            columns = _along(np.moveaxis(response, axis, 0)[: before + after])
            self.slabs.append((np.arange(-after, before), ToeplitzInverse(columns)))

    def __call__(self, image: Array) -> Array:
        result = np.zeros_like(image)
        for axis, (rows, inverse) in enumerate(self.slabs):
            slab = np.moveaxis(image, axis, 0)[rows]
            solved = inverse(_along(slab))
            solved = fft.irfftn(solved, slab.shape[1:], range(1, slab.ndim)) if slab.ndim > 1 else solved.real
            np.moveaxis(result, axis, 0)[rows] += solved
        return result


def _along(slab: Array) -> Array:
    """The spectrum along every axis but the first."""
    return fft.rfftn(slab, axes=range(1, slab.ndim)) if slab.ndim > 1 else slab
