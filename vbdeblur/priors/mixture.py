"""What VB, EM and Gibbs need to know of a prior."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from vbdeblur.core.arrays import Array


class ScaleMixture(Protocol):
    """p(x | θ) ∝ θ^(rank L / power) exp(−θ Σᵢ |L x|ᵢ^power / power), for a strength θ.

    Given a latent precision Λᵢ for each pixel it is Gaussian, with precision Lᵀ Λ L. `squares` is |L x|².
    """

    @property
    def order(self) -> int:
        """Of the differences that L takes."""

    @property
    def power(self) -> int: ...

    @property
    def strength_factor(self) -> float:
        """The θ to restore with, as a multiple of the θ that explains the data best."""

    def centre(self, values: Array) -> float:
        """The level that x is measured from, given the pixels that were seen."""

    def energy(self, squares: Array) -> float:
        """What θ multiplies in the exponent."""

    def mean_precision(self, strength: float, squares: Array) -> Array | float:
        """The mean of Λ."""

    def settled_precision(self, strength: float, squares: Array, shares: Array) -> Array | float:
        """The Λ that equals `mean_precision(strength, squares + shares / Λ)`."""

    def draw_precision(self, strength: float, squares: Array, rng: np.random.Generator) -> Array | float: ...

    def bound(self, strength: float, prior_precision: Array | float, rank: int) -> float:
        """The constant c in ln p(x | θ) ≥ c + (rank / power) ln θ − ½ Σ Λ |L x|² + ½ ln |LᵀL|."""
