"""The Laplace prior: on pixels above the background (Lasso), or on gradient lengths (total variation)."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from vbdeblur.core.arrays import Array

SHORTEST = 1e-12  # keeps Λ finite where L x is exactly zero
STIFFEST_DRAW = 30  # Λ / θ². Rarer, stiffer draws would pin L x only a little nearer zero, and stall the solver.


@dataclass(frozen=True)
class Laplace:
    order: int
    strength_factor: float = 1.0
    power = 1

    def centre(self, values: Array) -> float:
        """The background: the middle of the narrowest range that holds a quarter of the values."""
        ranked, count = np.sort(values), len(values) // 4
        start = int(np.argmin(ranked[count:] - ranked[: len(ranked) - count]))
        return float(ranked[start : start + count + 1].mean(dtype=float))

    def energy(self, squares: Array) -> float:
        return float(np.sqrt(squares).sum(dtype=float))

    def mean_precision(self, strength: float, squares: Array) -> Array:
        return strength / np.maximum(np.sqrt(squares), SHORTEST)

    def settled_precision(self, strength: float, squares: Array, shares: Array) -> Array:
        half = shares / (2 * strength)
        return strength / np.maximum(half + np.sqrt(half**2 + squares), SHORTEST)

    def draw_precision(self, strength: float, squares: Array, rng: np.random.Generator) -> Array:
        means = np.minimum(self.mean_precision(strength, squares) / strength**2, 1e6)
        return (strength**2 * rng.wald(means, 1).clip(SHORTEST, STIFFEST_DRAW)).astype(squares.dtype)

    def bound(self, strength: float, prior_precision: Array | float, rank: int) -> float:
        """Exact for the Lasso. Total variation's normaliser is known only up to a constant factor."""
        return -rank * math.log(2) - strength**2 / 2 * float(np.sum(1 / prior_precision, dtype=float))


LASSO = Laplace(order=0)
# The data show θ only at coarse scales. At the fine ones, which blur hides, real scenes are smoother than total
# variation expects, so that θ lets noise through and overstates the variance.
TOTAL_VARIATION = Laplace(order=1, strength_factor=1.5)
