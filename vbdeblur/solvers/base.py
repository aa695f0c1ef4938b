"""The interface of a solver: estimate global parameters from a sample, then solve any region with them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import cores, thread_map
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.model.likelihood import Likelihood


class Errors(Protocol):
    """A posterior's way to draw. It is kept with the result and pickled, so it should be plain, small data."""

    def draws(self, noises: Sequence[WhiteNoise]) -> Iterator[Array]:
        """For each noise, a draw less the mean, in the frame's shape.

        Take random numbers from `noise.read(corner, shape)`, at their place in the image, so that tiles agree.
        """


@runtime_checkable
class Covariant(Protocol):
    """`Errors` that can also multiply by their covariance, which gives a sum's variance without draws."""

    def covariance(self) -> Callable[[Array], Array]: ...


def draw_each(draw: Callable[[WhiteNoise], Array], noises: Sequence[WhiteNoise]) -> Iterator[Array]:
    """`map` on the budget of cores, with only a few draws held at once."""
    batch = cores()
    for start in range(0, len(noises), batch):
        yield from thread_map(draw, noises[start : start + batch])


@dataclass(frozen=True)
class Posterior:
    """One region's result, on the scene's grid, in the likelihood's units."""

    mean: Array
    variance: Array | None  # may be None if `Settings.variance` is false
    converged: bool = True
    diagnostics: dict[str, float] = field(default_factory=dict)
    errors: Errors | None = None  # if None, draws get the correlations of a stationary Gaussian posterior
    residual: Array | None = None  # the data less the blurred mean, if the solver has it to hand

    @classmethod
    def unseen(cls, data: Likelihood) -> Posterior:
        """For a region with no data: anything in the image's range is possible."""
        return cls(mean := data.operator.lift(data.values), np.ones_like(mean))


def residual_of(data: Likelihood, posterior: Posterior) -> Array:
    """The solver's own, or else that of the mean with its edges continued."""
    if posterior.residual is not None:
        return posterior.residual
    return data.values - data.operator.padded(0).apply(np.pad(posterior.mean, data.operator.reach, "edge"))


@dataclass(frozen=True)
class Findings:
    """What a solver learnt from the sample, in the likelihood's units."""

    method: str
    noise: float  # variance of a pixel of weight 1
    parameters: dict[str, Any] = field(default_factory=dict)  # numbers, or posteriors over them
    history: dict[str, list[float]] = field(default_factory=dict)  # a value per iteration, such as "elbo"
    converged: bool = True


class Fit(Protocol):
    """Frozen parameters. A fit is pickled to reach workers, and shared between threads."""

    @property
    def findings(self) -> Findings: ...

    def solve(self, data: Likelihood) -> Posterior: ...


# The sample is the whole image if that is small, and otherwise equal crops from all over it.
Solver = Callable[[Sequence[Likelihood], Settings], Fit]
