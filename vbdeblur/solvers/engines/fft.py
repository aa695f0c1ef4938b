"""The matrix-free engine: conjugate gradients in float32, on the spectrum of a periodic grid."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.cg import Operator, Solution, conjugate_gradients
from vbdeblur.linalg.differences import differences, differences_adjoint
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.linalg.local_variance import LocalCovariance, Medium, typical_value
from vbdeblur.linalg.margins import MarginInverse
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.missing import holes_in
from vbdeblur.solvers.engines.base import Covariance, PriorPrecision

SPARE = 8  # pixels between opposite edges of the scene, which the periodic prior would otherwise tie together
MOST_STEPS = 500
TOLERANCE = 1e-3
LEAST_PROGRESS = 0.2  # the most of its squared error that a warm start may keep
CROWDING = 0.3  # the data hold a loose pixel less firmly than if it were alone, since its neighbours are loose too
HOLE_CAUTION = 1e-3  # the preconditioner knows nothing of holes, so it underrates the error in them


class FftEngine:
    exact = False

    def __init__(self, data: Likelihood, order: int, centre: float, kernel: Array) -> None:
        self.grid = grid = Grid(data.values.shape, data.kernel.shape, SPARE)
        self.frame, self.shape, self.size = grid.frame, grid.shape, grid.size
        self.kernel, self.order = kernel, order
        self.values = grid.extend(data.values - np.float32(centre))
        self.seen = grid.embed(data.weights)
        self.transfer = grid.transfer(kernel)
        self.back, self.gain, self.penalty = self.transfer.conj(), power(self.transfer), grid.laplacian**order
        count = int(np.count_nonzero(data.weights))
        self.typical_weight = float(data.weights.sum(dtype=float)) / count
        self.allowance = count * (HOLE_CAUTION if holes_in(data.weights).any() else 1)

    def solve(
        self,
        precision: float,
        prior_precision: PriorPrecision,
        start: Array | None = None,
        steps: int = MOST_STEPS,
        tolerance: float = TOLERANCE,
        noise: Array | None = None,
    ) -> Solution:
        grid, data_precision, usual = self.grid, self.seen * precision, typical_value(prior_precision)
        periodic_inverse = 1 / (self.gain * (precision * self.typical_weight) + self.penalty * usual)
        apply_prior = self._prior_operator(prior_precision)

        def apply(spectrum: Array) -> Array:
            blurred = self.blurred(spectrum)
            blurred *= data_precision
            result = self.pulled_back(blurred)
            result += apply_prior(spectrum)
            return result

        guess = self._first_guess(periodic_inverse, precision) if start is None else grid.forward(start)
        pull = self.seen * (self.values - self.blurred(guess))
        residual = -apply_prior(guess)
        if noise is not None:  # perturbing the data and the prior turns the mean into a draw
            pull += np.sqrt(self.seen / precision) * noise[0]
            residual += grid.forward(differences_adjoint(prior_precision**0.5 * noise[1:], self.order))
        residual += self.pulled_back(precision * pull)
        precondition = self._preconditioner(periodic_inverse, precision, prior_precision, usual)
        tolerance *= self.allowance
        if start is not None:  # an outer iteration would take a scene that stood still for one that had settled
            wanted = LEAST_PROGRESS * grid.dot(residual, periodic_inverse * residual)
            tolerance = min(tolerance, max(wanted, 1e-4 * tolerance))
        found = conjugate_gradients(apply, precondition, guess, residual, steps, tolerance, grid.dot)
        return Solution(grid.inverse(found.x), found.steps, found.converged)

    def blurred(self, spectrum: Array) -> Array:
        """A x, from the spectrum of x."""
        return self.grid.inverse(spectrum, self.transfer)

    def pulled_back(self, image: Array) -> Array:
        """The spectrum of Aᵀ `image`."""
        result = self.grid.forward(image)
        result *= self.back
        return result

    def covariance(self, precision: float, prior_precision: PriorPrecision) -> Covariance:
        return LocalCovariance(self._medium, self.seen * precision, precision * self.typical_weight, prior_precision)

    def misfit(self, x: Array) -> float:
        return float((self.seen * (self.values - self.blurred(self.grid.forward(x))) ** 2).sum(dtype=float))

    def squares(self, x: Array) -> Array:
        return (differences(x, self.order) ** 2).sum(0)

    @cached_property
    def _medium(self) -> Medium:
        return Medium(self.grid, self.kernel, self.order)

    def _prior_operator(self, prior_precision: PriorPrecision) -> Operator:
        """Lᵀ Λ L, on spectra."""
        if not isinstance(prior_precision, np.ndarray):
            return (self.penalty * prior_precision).__mul__
        grid, order = self.grid, self.order
        return lambda spectrum: grid.forward(
            differences_adjoint(prior_precision * differences(grid.inverse(spectrum), order), order)
        )

    def _first_guess(self, periodic_inverse: Array, precision: float) -> Array:
        return self.grid.forward(self.values) * self.back * (periodic_inverse * (precision * self.typical_weight))

    def _stationary_inverse(self, periodic_inverse: Array, precision: float, usual: float) -> Operator:
        """The inverse of Q with constant W and Λ."""
        grid, from_data = self.grid, precision * self.typical_weight
        margin = MarginInverse(grid, self.penalty * usual * periodic_inverse)
        blur = self.transfer * (periodic_inverse * from_data**0.5)
        back = blur.conj()

        def stationary(spectrum: Array) -> Array:
            result = grid.forward(margin(grid.inverse(blur * spectrum)))
            result *= back
            result += periodic_inverse * spectrum
            return result

        return stationary

    def _preconditioner(
        self, periodic_inverse: Array, precision: float, prior_precision: PriorPrecision, usual: float
    ) -> Operator:
        """Where Λ varies and acts on single pixels, the fine detail that the blur hides gets Λ⁻¹."""
        grid, stationary = self.grid, self._stationary_inverse(periodic_inverse, precision, usual)
        if self.order or not isinstance(prior_precision, np.ndarray):
            return stationary
        fitted = 1 - usual * grid.mean(periodic_inverse)  # however small a pixel's Λ, the data still hold it
        slack = (usual - prior_precision) / (prior_precision / usual + CROWDING * fitted)

        def corrected(spectrum: Array) -> Array:
            result = grid.forward(slack * grid.inverse(periodic_inverse * spectrum))
            result *= periodic_inverse
            result += stationary(spectrum)
            return result

        return corrected
