"""The diagonal of Q⁻¹ for Q = Aᵀ W A + Lᵀ Λ L, without a solve.

Were W and Λ constant, Q would be periodic and its inverse known. So each pixel is given the answer for
constants W̄ and Λ̄, which average W and Λ over the pixels that influence it. The averages are those of
effective-medium theory: exact for constants, and to first order for any small or isolated change.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.differences import components, differences
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.linalg.modes import penalty_spectrum, pool_modes

CLUSTERING = 0.75  # missing pixels come in groups, so each matters more than it would alone
REFERENCE_FRAME = 64  # pixels a side: wide enough to hold a pixel's influence
LOG_RATIO_LIMIT = 30  # the tables cover |ln W̄/Λ̄| up to this
KNOTS_PER_E_FOLD, ENTRIES_PER_E_FOLD = 4, 128


class Medium:
    """The periodic problem's answers, tabulated against the ratio W̄/Λ̄."""

    def __init__(self, grid: Grid, kernel: Array, order: int) -> None:
        self.grid, self.order = grid, order
        self.components = components(order, kernel.ndim)
        sides = tuple(min(part.stop - part.start, REFERENCE_FRAME) for part in grid.frame)
        self.reference = Grid(sides, kernel.shape, 8)
        self.transfer, self.penalty = self.reference.transfer(kernel), penalty_spectrum(self.reference, order)
        gains, counts, prior_variances = pool_modes(
            self.reference, power(self.transfer) / self.penalty, 1 / self.penalty
        )
        self._signal, self._counts = np.exp(_log_ratios(KNOTS_PER_E_FOLD))[:, None] * gains, counts
        left = 1 / (1 + self._signal)
        self.variance = self._table(left @ prior_variances)  # Λ̄ diag Q⁻¹
        self.data_share = self._table(self._signal * left @ counts)  # W̄ diag A Q⁻¹ Aᵀ
        self.prior_share = self._table(left @ counts)  # 1 − that, without the cancellation

    @cached_property
    def information(self) -> Array:
        """ln |Q| − ln |Λ̄ LᵀL|, per pixel."""
        return self._table(np.log1p(self._signal) @ self._counts)

    def _table(self, sums: Array) -> Array:
        logs, between = np.log(sums / self.reference.size).astype(np.float32), ENTRIES_PER_E_FOLD // KNOTS_PER_E_FOLD
        steps = np.diff(logs)[:, None] * (np.arange(between, dtype=np.float32) / between)
        return np.exp(np.append(logs[:-1, None] + steps, logs[-1]))

    def average(self, values: Array, influence: Array, cavity: float) -> Array:
        """The constant that would act like `values`, each of which is in parallel with a precision `cavity`."""
        if values.min() == values.max() > 0:
            return values
        influence = np.fft.fftshift(influence + np.float32(1e-30))
        response = self.grid.transfer(influence / influence.sum())
        pivot = np.float32(max(cavity, 1e-3 * float(values.mean())))  # float32 could not resolve a smaller one
        share = self.grid.filter(values / (values + pivot), response)
        np.clip(share, 1e-12, 1 - 1e-6, out=share)
        return pivot * share / (1 - share)


class LocalCovariance:
    """Estimates from Q⁻¹, each computed when first asked for. `data` is W, typically `typical`; `prior` is Λ."""

    def __init__(self, medium: Medium, data: Array, typical: float, prior: Array | float) -> None:
        self.medium, self.data, self.prior = medium, data, prior
        reference, usual = medium.reference, typical_value(prior)
        covariance = 1 / (power(medium.transfer) * (typical / usual) + medium.penalty)
        place = _places(np.float32(typical / usual))
        data_share, prior_share = float(medium.data_share[place]), float(medium.prior_share[place])

        influence = reference.inverse(covariance * medium.transfer.conj()) ** 2
        self.local_data = medium.average(data, influence, CLUSTERING * typical * prior_share / data_share)
        self.local_prior: Array | float = prior
        if isinstance(prior, np.ndarray):
            influence = _mirrored((differences(reference.inverse(covariance), medium.order) ** 2).sum(0))
            if medium.order == 0:
                influence.flat[0] = 0  # a pixel's own Λ is accounted for exactly, in `penalty_variance`
            cavity = usual * (medium.components - 1 + data_share) / prior_share
            self.local_prior = medium.average(prior, influence, cavity)
        self.places = _places(self.local_data / self.local_prior)

    @cached_property
    def variance(self) -> Array:
        if self.medium.order == 0:
            return self.penalty_variance
        return self.medium.variance.take(self.places) / self.local_prior

    @cached_property
    def penalty_variance(self) -> Array:
        return self.medium.components / (self.prior + self._prior_cavity)

    @cached_property
    def degrees_of_freedom(self) -> float:
        return float(self.leverages.sum(dtype=float))

    @cached_property
    def log_determinant(self) -> float:
        return float(self.log_pivots.sum(dtype=float))

    @property
    def leverages(self) -> Array:
        """The diagonal of W A Q⁻¹ Aᵀ."""
        return self.data / (self.data + self._data_cavity)

    @property
    def log_pivots(self) -> Array:
        """Each pixel's term of `log_determinant`."""
        logs = self.medium.information.take(self.places) + np.log(self.local_prior, dtype=np.float32)
        logs += np.log((self.data + self._data_cavity) / (self.local_data + self._data_cavity))
        logs -= self.medium.components * np.log(
            (self.local_prior + self._prior_cavity) / (self.prior + self._prior_cavity)
        )
        return logs

    @cached_property
    def _odds(self) -> Array:
        return (self.medium.data_share / self.medium.prior_share).take(self.places)

    @cached_property
    def _prior_cavity(self) -> Array:
        """The precision that one component of L x has from everything but its own Λ."""
        return self.local_prior * (self.medium.components * self._odds + (self.medium.components - 1))

    @cached_property
    def _data_cavity(self) -> Array:
        """The precision that one pixel of A x has from everything but its own W."""
        return self.local_data / self._odds


def typical_value(values: Array | float) -> float:
    """The geometric mean, of a subsample since that is enough."""
    return float(np.exp(np.log(np.ravel(values)[:: np.size(values) // 5000 | 1]).mean()))


def _mirrored(image: Array) -> Array:
    """image[−i], on a periodic grid."""
    return np.roll(np.flip(image), 1, tuple(range(image.ndim)))


def _log_ratios(per_e_fold: int) -> Array:
    return np.linspace(-LOG_RATIO_LIMIT, LOG_RATIO_LIMIT, 2 * LOG_RATIO_LIMIT * per_e_fold + 1)


def _places(ratios: Array | np.floating) -> Array:
    logs = np.clip(np.log(ratios), -LOG_RATIO_LIMIT, LOG_RATIO_LIMIT)
    return np.asarray(logs * ENTRIES_PER_E_FOLD + (LOG_RATIO_LIMIT * ENTRIES_PER_E_FOLD + 0.5)).astype(np.intp)
