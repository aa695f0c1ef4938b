"""What every kind of inference needs from an engine: the Gaussian with precision Q = ν Aᵀ W A + Lᵀ Λ L."""

from __future__ import annotations

from typing import NamedTuple, Protocol, TypeAlias

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.linalg.cg import Solution

PriorPrecision: TypeAlias = Array | float  # Λ: one for each pixel of the scene, or one for all


class Perturbation(NamedTuple):
    """Standard normal noise."""

    data: Array  # in their shape
    prior: Array  # an image of x's shape for each component of L x


class Covariance(Protocol):
    """Parts of Q⁻¹."""

    @property
    def variance(self) -> Array:
        """Of each pixel of the scene."""

    @property
    def penalty_variance(self) -> Array:
        """Of L x at each pixel, summed over its components."""

    @property
    def degrees_of_freedom(self) -> float:
        """tr ν W A Q⁻¹ Aᵀ: how many parameters the data determine."""

    @property
    def log_determinant(self) -> float:
        """ln |Q|, less the logarithms of the non-zero eigenvalues of LᵀL."""


class Engine(Protocol):
    """One region's problem. The unknown x is the scene less the prior's centre."""

    exact: bool
    frame: Region  # the part of x that the image shows
    shape: Shape  # of x
    size: int

    def solve(
        self,
        precision: float,
        prior_precision: PriorPrecision,
        start: Array | None = None,
        steps: int = ...,
        tolerance: float = ...,
        noise: Perturbation | None = None,
    ) -> Solution:
        """The mean for noise precision ν and prior precision Λ; or, given `noise`, a draw.

        `tolerance` is the mean squared error to allow, in posterior variances.
        """

    def covariance(self, precision: float, prior_precision: PriorPrecision) -> Covariance: ...

    def misfit(self, x: Array) -> float:
        """(y − A x)ᵀ W (y − A x)."""

    def squares(self, x: Array) -> Array:
        """The squared length of L x at each pixel."""
