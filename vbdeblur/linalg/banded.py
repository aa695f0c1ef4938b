"""Cholesky factorisation of a banded precision matrix, and the near-diagonal part of its inverse."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from vbdeblur.core.arrays import Array

SMALLEST_BLOCK = 32  # smaller blocks spend their time in Python


class BandedCholesky:
    """Q = C Cᵀ, from LAPACK's lower band storage: `band[d, j]` is Q[j + d, j]. The band is overwritten."""

    def __init__(self, band: Array) -> None:
        self.factor = linalg.cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)

    def solve(self, right: Array) -> Array:
        return linalg.cho_solve_banded((self.factor, True), right, check_finite=False)

    def log_determinant(self) -> float:
        return 2 * float(np.log(self.factor[0]).sum())

    def inverse_diagonals(self, offsets: Sequence[int]) -> sparse.csr_array:
        """Q⁻¹ on the diagonals ±`offsets`, which must lie within the band, by Takahashi's recurrence on blocks."""
        width, size = self.factor.shape
        step = max(width - 1, SMALLEST_BLOCK)
        diagonals = np.zeros((len(offsets), size))
        later = np.zeros((0, 0))  # the diagonal block of Q⁻¹ that follows this one
        for start in reversed(range(0, size, step)):
            count = min(step, size - start)
            columns = self._columns(start, count)
            root = linalg.lapack.dtrtri(columns[:count], lower=True)[0]
            coupling = columns[count : count + len(later)] @ root
            below = -later @ coupling
            later = root.T @ root - coupling.T @ below
            strip = np.vstack([later, below])
            for diagonal, offset in zip(diagonals, offsets, strict=True):
                values = strip.diagonal(-offset)
                diagonal[start : start + len(values)] = values
        lower = sparse.dia_array((diagonals, np.negative(offsets)), shape=(size, size)).tocsr()
        return lower + sparse.tril(lower, -1).T

    def _columns(self, start: int, count: int) -> Array:
        """Dense columns of C, from row `start` down."""
        width = len(self.factor)
        height = count + max(width, SMALLEST_BLOCK)
        # Reading rows that are one longer than they were written shears the band into place.
        sheared = np.zeros((count, height + 1))
        sheared[:, :width] = self.factor[:, start : start + count].T
        return sheared.ravel()[: count * height].reshape(count, height).T
