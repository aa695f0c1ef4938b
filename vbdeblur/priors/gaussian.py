"""The Gaussian prior on pixels or their differences: the scale mixture whose precisions are all θ."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from vbdeblur.core.arrays import Array


@dataclass(frozen=True)
class Gaussian:
    order: int
    strength_factor: float = 1.0
    power = 2

    def centre(self, values: Array) -> float:
        return float(values.mean(dtype=float))

    def energy(self, squares: Array) -> float:
        return float(squares.sum(dtype=float)) / 2

    def mean_precision(self, strength: float, squares: Array) -> float:
        return strength

    def settled_precision(self, strength: float, squares: Array, shares: Array) -> float:
        return strength

    def draw_precision(self, strength: float, squares: Array, rng: np.random.Generator) -> float:
        return strength

    def bound(self, strength: float, prior_precision: Array | float, rank: int) -> float:
        return -rank / 2 * math.log(2 * math.pi)


SMOOTHNESS = Gaussian(order=1)
