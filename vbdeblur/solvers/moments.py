"""The mean, variance and effective sample size of a Markov chain, without storing its draws."""

from __future__ import annotations

import numpy as np

from vbdeblur.core.arrays import Array


class _Welford:
    def __init__(self) -> None:
        self.count, self.mean, self.squares = 0, np.zeros(()), np.zeros(())

    def add(self, value: Array) -> None:
        self.count += 1
        change = value - self.mean
        self.mean = self.mean + change / self.count
        self.squares = self.squares + change * (value - self.mean)


class RunningMoments:
    """The spread between the means of consecutive batches of draws shows how correlated the draws are."""

    def __init__(self, batch: int) -> None:
        self.batch = batch
        self._draws, self._batches, self._current = _Welford(), _Welford(), _Welford()

    def add(self, draw: Array) -> None:
        self._draws.add(draw)
        self._current.add(draw)
        if self._current.count == self.batch:
            self._batches.add(self._current.mean)
            self._current = _Welford()

    @property
    def mean(self) -> Array:
        return self._draws.mean

    @property
    def variance(self) -> Array:
        """Draws spread less about their own mean than about the true one, by the variance of that mean."""
        return self._draws.squares / self._draws.count + self._error_of_mean

    @property
    def effective_size(self) -> Array:
        return self.variance / np.maximum(self._error_of_mean, np.finfo(float).tiny)

    @property
    def _error_of_mean(self) -> Array:
        return self._batches.squares / (self._batches.count * (self._batches.count - 1))
