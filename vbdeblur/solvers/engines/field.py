"""The matrix-free engine under a field of kernels. The mean is exact, and the variance follows the local kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.cg import Operator
from vbdeblur.linalg.grid import Grid
from vbdeblur.linalg.local_variance import LocalCovariance, Medium
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.optics.gridded import GriddedBlur
from vbdeblur.optics.windows import Window, blend, windows
from vbdeblur.solvers.engines.base import PriorPrecision
from vbdeblur.solvers.engines.fft import FftEngine

SMALLEST_WINDOW = 24  # pixels a side
MARGIN_CAUTION = 0.15  # the preconditioner takes the margins to be seen, so it underrates the error there


class FieldEngine(FftEngine):
    def __init__(self, data: Likelihood, order: int, centre: float) -> None:
        centred = (data.values - centre * data.blur.flat_field).astype(np.float32)
        super().__init__(replace(data, values=centred), order, 0.0, data.rms_kernel)
        self.blur = GriddedBlur(data.blur, self.grid)
        self.allowance = min(self.allowance, MARGIN_CAUTION * data.values.size)

    def blurred(self, spectrum: Array) -> Array:
        return self.blur.apply(self.grid.inverse(spectrum))

    def pulled_back(self, image: Array) -> Array:
        return self.grid.forward(self.blur.apply_adjoint(image))

    def covariance(self, precision: float, prior_precision: PriorPrecision) -> BlendedCovariance:
        def local(window: Window, medium: Medium) -> LocalCovariance:
            def near(values: Array) -> Array:
                return np.pad(values[window.region], medium.grid.margins, "symmetric")

            prior = near(prior_precision) if isinstance(prior_precision, np.ndarray) else prior_precision
            return LocalCovariance(medium, near(self.seen) * precision, precision * self.typical_weight, prior)

        return BlendedCovariance(self.grid, [(window, local(window, medium)) for window, medium in self._media])

    def _first_guess(self, periodic_inverse: Array, precision: float) -> Array:
        return self.grid.forward(self.values)

    def _stationary_inverse(self, periodic_inverse: Array, precision: float, usual: float) -> Operator:
        inverse = self.blur.preconditioner(precision * self.typical_weight, lambda waves: usual * waves**self.order)
        return lambda spectrum: self.grid.forward(inverse(self.grid.inverse(spectrum)))

    @cached_property
    def _media(self) -> list[tuple[Window, Medium]]:
        parts = windows(self.blur.everywhere, SMALLEST_WINDOW)
        return [(part, Medium(Grid(part.share.shape, part.kernel.shape), part.kernel, self.order)) for part in parts]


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
