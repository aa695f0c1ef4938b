"""Exact draws from a Gaussian posterior: perturb the data and the prior by their own noise, and solve."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.differences import components
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.solvers.base import draw_each
from vbdeblur.solvers.engines import make_engine
from vbdeblur.solvers.engines.base import Engine, Perturbation, PriorPrecision

TOLERANCE = 1e-2  # mean squared error of a draw, in posterior variances


@dataclass(frozen=True)
class GaussianErrors:
    """Of the Gaussian with precision Q = ν Aᵀ W A + Lᵀ Λ L."""

    data: Likelihood  # its values are zero, so a draw is its own error
    order: int
    engine: str
    precision: float
    prior_precision: PriorPrecision

    @classmethod
    def of(
        cls, data: Likelihood, order: int, engine: str, precision: float, prior_precision: PriorPrecision
    ) -> GaussianErrors:
        zero = np.broadcast_to(np.float32(0), data.values.shape)
        return cls(replace(data, values=zero), order, engine, precision, prior_precision)

    def draws(self, noises: Sequence[WhiteNoise]) -> Iterator[Array]:
        engine = make_engine(self.data, self.order, 0.0, self.engine)
        engine.solve(self.precision, self.prior_precision)  # so that what it keeps is made before threads share it

        def draw(noise: WhiteNoise) -> Array:
            kicks = perturbation(engine, self.order, self.data, noise)
            return engine.solve(self.precision, self.prior_precision, tolerance=TOLERANCE, noise=kicks).x[engine.frame]

        return draw_each(draw, noises)


def perturbation(engine: Engine, order: int, data: Likelihood, noise: WhiteNoise) -> Perturbation:
    corner = tuple(at - part.start for at, part in zip(data.output_origin, engine.frame, strict=True))
    prior = [noise.stream(1 + i).read(corner, engine.shape) for i in range(components(order, len(corner)))]
    shots = (0,) * (data.values.ndim - len(corner))
    return Perturbation(noise.stream(0).read((*shots, *data.origin), data.values.shape), np.array(prior))
