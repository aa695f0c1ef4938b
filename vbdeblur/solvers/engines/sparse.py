"""The exact engine: A and L as sparse matrices, and a banded Cholesky factorisation of Q, in float64."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from vbdeblur.core.arrays import Array
from vbdeblur.errors import DeblurError
from vbdeblur.linalg.banded import BandedCholesky
from vbdeblur.linalg.cg import Solution
from vbdeblur.linalg.differences import cosine_eigenvalues, difference_matrix
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.solvers.engines.base import Perturbation, PriorPrecision


@dataclass(frozen=True)
class ExactCovariance:
    variance: Array
    penalty_variance: Array
    degrees_of_freedom: float
    log_determinant: float


class SparseEngine:
    exact = True

    def __init__(self, data: Likelihood, order: int, centre: float) -> None:
        blur = data.operator
        self.shape, self.frame, self.size = blur.scene_shape, blur.frame, math.prod(blur.scene_shape)
        longest_first = np.argsort(np.negative(self.shape), kind="stable")  # which makes the band narrowest
        self._pixels = np.arange(self.size).reshape(self.shape).transpose(longest_first).ravel()
        self._unknowns = np.argsort(self._pixels).reshape(self.shape)

        roots = np.sqrt(data.weights.astype(float)).ravel()
        self.values = roots * (data.values.astype(float) - centre * blur.flat_field).ravel()
        self.blur = (sparse.diags_array(roots) @ blur.tosparse())[:, self._pixels]
        self.penalty = difference_matrix(self.shape, order)[:, self._pixels]
        self._gram = sparse.tril(self.blur.T @ self.blur, format="coo")
        self._pairs, self._rows, self._columns = _lower_products(self.penalty, self.size)
        eigenvalues = cosine_eigenvalues(self.shape, order)
        self._log_penalty = float(np.log(eigenvalues[eigenvalues > 0]).sum())
        self._last: tuple[float, PriorPrecision, BandedCholesky] | None = None

    def solve(
        self,
        precision: float,
        prior_precision: PriorPrecision,
        start: Array | None = None,
        steps: int = 1,
        tolerance: float = 0.0,
        noise: Perturbation | None = None,
    ) -> Solution:
        right = self.blur.T @ (precision * self.values)
        if noise is not None:  # perturbing the data and the prior turns the mean into a draw
            right += self.blur.T @ (precision**0.5 * noise.data).ravel()
            right += self.penalty.T @ (prior_precision**0.5 * noise.prior).ravel()
        return Solution(self._factorise(precision, prior_precision).solve(right)[self._unknowns], 1, True)

    def covariance(self, precision: float, prior_precision: PriorPrecision) -> ExactCovariance:
        factor = self._factorise(precision, prior_precision)
        covariance = factor.inverse_diagonals(np.union1d(self._rows - self._columns, 0).tolist())
        penalty_variance = self._per_pixel((self.penalty @ covariance * self.penalty).sum(1)).clip(0)
        return ExactCovariance(
            covariance.diagonal()[self._unknowns],
            penalty_variance,
            self.size - float((prior_precision * penalty_variance).sum()),
            factor.log_determinant() - self._log_penalty,
        )

    def misfit(self, x: Array) -> float:
        return float(((self.values - self.blur @ x.ravel()[self._pixels]) ** 2).sum())

    def squares(self, x: Array) -> Array:
        return self._per_pixel((self.penalty @ x.ravel()[self._pixels]) ** 2)

    def _per_pixel(self, values: Array) -> Array:
        return values.reshape(-1, *self.shape).sum(0)

    def _factorise(self, precision: float, prior_precision: PriorPrecision) -> BandedCholesky:
        if self._last and self._last[0] == precision and self._last[1] is prior_precision:
            return self._last[2]
        self._last = None  # free one band before making the next
        data_offsets, prior_offsets = self._gram.row - self._gram.col, self._rows - self._columns
        band = np.zeros((1 + max(data_offsets.max(initial=0), prior_offsets.max(initial=0)), self.size), order="F")
        band[data_offsets, self._gram.col] = precision * self._gram.data
        band[prior_offsets, self._columns] += self._pairs @ np.broadcast_to(prior_precision, self.shape).ravel()
        try:
            self._last = precision, prior_precision, BandedCholesky(band)
        except np.linalg.LinAlgError:
            raise DeblurError(
                "the problem has no unique solution to working precision: try a --weight or --strength nearer 1"
            ) from None
        return self._last[2]


def _lower_products(penalty: sparse.csr_array, size: int) -> tuple[sparse.csr_array, Array, Array]:
    """The matrix that takes Λ to the lower triangle of Lᵀ Λ L, and the row and column of each entry."""
    pattern = sparse.tril(abs(penalty).T @ abs(penalty), format="coo")
    by_unknown = penalty.T.tocsr()
    sum_components = sparse.vstack([sparse.eye_array(size)] * (penalty.shape[0] // size))
    return (by_unknown[pattern.row] * by_unknown[pattern.col]) @ sum_components, pattern.row, pattern.col
