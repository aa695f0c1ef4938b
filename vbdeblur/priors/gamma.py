"""The Gamma distribution, as hyperprior and posterior of a precision."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Gamma:
    shape: float
    rate: float

    @classmethod
    def from_moments(cls, mean: float, variance: float) -> Gamma:
        return cls(mean**2 / variance, mean / variance)

    @property
    def mean(self) -> float:
        return self.shape / self.rate

    @property
    def std(self) -> float:
        return self.shape**0.5 / self.rate

    @property
    def mean_log(self) -> float:
        from scipy.special import digamma

        return float(digamma(self.shape)) - math.log(self.rate)

    def observe(self, count: float, energy: float) -> Gamma:
        """The posterior of θ after a likelihood θ^count exp(−θ energy)."""
        return Gamma(self.shape + count, self.rate + energy)

    def divergence_from(self, prior: Gamma) -> float:
        """KL(self ‖ prior)."""
        return self._mean_log_density(self) - self._mean_log_density(prior)

    def _mean_log_density(self, of: Gamma) -> float:
        normaliser = of.shape * math.log(of.rate) - math.lgamma(of.shape)
        return normaliser + (of.shape - 1) * self.mean_log - of.rate * self.mean
