"""The matrix-free engine: conjugate gradients in float32, on the spectrum of a periodic grid."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from vbdeblur.core.arrays import Array, shape_of
from vbdeblur.linalg.cg import LinearMap, Solution, conjugate_gradients
from vbdeblur.linalg.differences import differences, differences_adjoint
from vbdeblur.linalg.grid import Grid
from vbdeblur.linalg.local_variance import LocalCovariance, Medium, typical_value
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.missing import holes_in
from vbdeblur.operators.windows import Window, blend, windows
from vbdeblur.solvers.engines.base import Covariance, Perturbation, PriorPrecision

SPARE = 8  # pixels between opposite edges of the scene, which the periodic prior would otherwise tie together
MOST_STEPS = 500
TOLERANCE = 1e-3
LEAST_PROGRESS = 0.2  # the most of its squared error that a warm start may keep
CROWDING = 0.3  # the data hold a loose pixel less firmly than if it were alone, since its neighbours are loose too
# A preconditioner knows nothing of holes, nor a field's of the margins, so it underrates the error there.
HOLE_CAUTION, MARGIN_CAUTION = 1e-3, 0.15
SMALLEST_WINDOW = 24  # pixels a side, within which the variance is that of one kernel


class FftEngine:
    """The mean is exact. The variance is the effective medium's, under the local kernel."""

    exact = False

    def __init__(self, data: Likelihood, order: int, centre: float) -> None:
        self.operator = operator = data.operator.padded(SPARE)
        self.grid = grid = operator.grid
        self.spectra = data.spectra
        self.frame, self.shape, self.size, self.order = grid.frame, grid.shape, grid.size, order
        self.values, self.weights = (data.values - centre * operator.flat_field).astype(np.float32), data.weights
        self.mtf2, self.penalty = operator.mtf2(grid), grid.laplacian**order
        count = int(np.count_nonzero(data.weights))
        self.typical_weight = float(data.weights.sum(dtype=float)) / count
        caution = HOLE_CAUTION if holes_in(data.weights).any() else MARGIN_CAUTION if operator.field else 1
        self.allowance = caution * count / operator.density
        # It is dear to build, and every draw needs the same one.
        self._stationary = lru_cache(1)(lambda weight: operator.preconditioner(lambda lap: lap**order * weight))

    def solve(
        self,
        precision: float,
        prior_precision: PriorPrecision,
        start: Array | None = None,
        steps: int = MOST_STEPS,
        tolerance: float = TOLERANCE,
        noise: Perturbation | None = None,
    ) -> Solution:
        grid, operator, usual = self.grid, self.operator, typical_value(prior_precision)
        data_precision, typical = self.weights * precision, precision * self.typical_weight
        periodic_inverse = 1 / (self.mtf2 * typical + self.penalty * usual)
        apply_prior = self._prior(prior_precision)

        def apply(spectrum: Array) -> Array:
            result = operator.gather(data_precision * operator.predict(spectrum))
            result += apply_prior(spectrum)
            return result

        def penalty(laplacian: Array) -> Array:
            return laplacian**self.order * (usual / typical)

        if start is None:
            guess = operator.least_squares(self.values, self.weights > 0, penalty, 0, 0)
        else:
            guess = grid.forward(start)
        gradient, residual = data_precision * (self.values - operator.predict(guess)), -apply_prior(guess)
        if noise is not None:  # perturbing the data and the prior turns the mean into a draw
            gradient += np.sqrt(data_precision) * noise.data
            residual += grid.forward(differences_adjoint(prior_precision**0.5 * noise.prior, self.order))
        residual += operator.gather(gradient)
        stationary = self._stationary(usual / typical)
        precondition = self._preconditioner(lambda r: stationary(r / typical), periodic_inverse, prior_precision, usual)
        tolerance *= self.allowance
        if start is not None:  # an outer iteration would take a scene that stood still for one that had settled
            wanted = LEAST_PROGRESS * grid.dot(residual, periodic_inverse * residual)
            tolerance = min(tolerance, max(wanted, 1e-4 * tolerance))
        found = conjugate_gradients(apply, precondition, guess, residual, steps, tolerance, grid.dot)
        return Solution(grid.inverse(found.x), found.steps, found.converged)

    def covariance(self, precision: float, prior_precision: PriorPrecision) -> Covariance:
        precision *= self.operator.density
        seen, typical = precision * self.grid.embed(self.operator.lift(self.weights)), precision * self.typical_weight
        if not self.operator.field:
            return LocalCovariance(self._medium, seen, typical, prior_precision)

        def local(window: Window, medium: Medium) -> LocalCovariance:
            def near(values: Array) -> Array:
                return np.pad(values[window.region], medium.grid.margins, "symmetric")

            prior = near(prior_precision) if isinstance(prior_precision, np.ndarray) else prior_precision
            return LocalCovariance(medium, near(seen), typical, prior)

        return BlendedCovariance(self.grid, [(window, local(window, medium)) for window, medium in self._media])

    def misfit(self, x: Array) -> float:
        return float((self.weights * (self.values - self.operator.apply(x[self.grid.scene])) ** 2).sum(dtype=float))

    def squares(self, x: Array) -> Array:
        return (differences(x, self.order) ** 2).sum(0)

    @cached_property
    def _medium(self) -> Medium:
        return Medium(self.grid, self.operator.unaliased_kernel(self.spectra.penalty), self.order)

    @cached_property
    def _media(self) -> list[tuple[Window, Medium]]:
        assert self.operator.field
        parts = windows(self.operator.field.over(self.grid), SMALLEST_WINDOW)
        grids = (Grid(shape_of(part.region), part.kernel.shape) for part in parts)
        return [(part, Medium(grid, part.kernel, self.order)) for part, grid in zip(parts, grids, strict=True)]

    def _prior(self, prior_precision: PriorPrecision) -> LinearMap:
        """Lᵀ Λ L, on spectra."""
        if not isinstance(prior_precision, np.ndarray):
            return (self.penalty * prior_precision).__mul__
        grid, order = self.grid, self.order
        return lambda spectrum: grid.forward(
            differences_adjoint(prior_precision * differences(grid.inverse(spectrum), order), order)
        )

    def _preconditioner(
        self, stationary: LinearMap, periodic_inverse: Array, prior_precision: PriorPrecision, usual: float
    ) -> LinearMap:
        """Where Λ varies and acts on single pixels, the fine detail that the blur hides gets Λ⁻¹."""
        if self.order or not isinstance(prior_precision, np.ndarray):
            return stationary
        grid = self.grid
        fitted = 1 - usual * grid.mean(periodic_inverse)  # however small a pixel's Λ, the data still hold it
        slack = (usual - prior_precision) / (prior_precision / usual + CROWDING * fitted)

        def corrected(spectrum: Array) -> Array:
            result = grid.forward(slack * grid.inverse(periodic_inverse * spectrum))
            result *= periodic_inverse
            result += stationary(spectrum)
            return result

        return corrected


class BlendedCovariance:
    def __init__(self, grid: Grid, parts: list[tuple[Window, LocalCovariance]]) -> None:
        self.grid, self.parts = grid, parts

    @cached_property
    def variance(self) -> Array:
        return self._blend(lambda covariance: covariance.variance)

    @cached_property
    def penalty_variance(self) -> Array:
        return self._blend(lambda covariance: covariance.penalty_variance)

    @cached_property
    def degrees_of_freedom(self) -> float:
        return float(self._blend(lambda covariance: covariance.leverages).sum(dtype=float))

    @cached_property
    def log_determinant(self) -> float:
        return float(self._blend(lambda covariance: covariance.log_pivots).sum(dtype=float))

    def _blend(self, read: Callable[[LocalCovariance], Array]) -> Array:
        maps = (read(covariance)[covariance.medium.grid.frame] for _, covariance in self.parts)
        return blend(self.grid.shape, [window for window, _ in self.parts], maps)
