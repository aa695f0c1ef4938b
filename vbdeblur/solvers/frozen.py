"""The parameters that the textbook solvers estimate, and the `Fit` that restores any region with them."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.errors import DeblurError
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.wiener import Wiener
from vbdeblur.priors.mixture import ScaleMixture
from vbdeblur.solvers.base import Errors, Findings, Posterior
from vbdeblur.solvers.engines import make_engine
from vbdeblur.solvers.engines.base import Engine, PriorPrecision
from vbdeblur.solvers.perturbation import GaussianErrors
from vbdeblur.solvers.weight_rules import choose_weight


@dataclass(frozen=True)
class Model:
    prior: ScaleMixture
    centre: float
    precision: float  # ν, of the noise
    strength: float  # θ, of the prior
    first_prior_precision: float  # a constant Λ for iterations to start from

    def engine(self, data: Likelihood, settings: Settings) -> Engine:
        return make_engine(data, self.prior.order, self.centre, settings.engine)

    def for_restoring(self, settings: Settings) -> Model:
        return replace(self, strength=self.strength * (self.prior.strength_factor / settings.strength))

    def errors(self, data: Likelihood, settings: Settings, prior_precision: PriorPrecision) -> GaussianErrors:
        """Of the Gaussian posterior under that Λ."""
        return GaussianErrors.of(data, self.prior.order, settings.engine, self.precision, prior_precision)

    def posterior(
        self, engine: Engine, mean: Array, variance: Array | None, converged: bool, errors: Errors | None
    ) -> Posterior:
        """The frame's part of a solution."""
        framed = None if variance is None else variance[engine.frame].astype(np.float32)
        return Posterior((mean[engine.frame] + self.centre).astype(np.float32), framed, converged, errors=errors)


Inference = Callable[[Model, Likelihood, Settings], Posterior]


@dataclass(frozen=True)
class ModelFit:
    findings: Findings
    model: Model
    settings: Settings
    infer: Inference
    solved: tuple[bytes, Posterior] | None = None

    def solve(self, data: Likelihood) -> Posterior:
        if not data.weights.any():
            return Posterior.unseen(data)
        if self.solved and self.solved[0] == _fingerprint(data):
            return self.solved[1]
        return self.infer(self.model.for_restoring(self.settings), data, self.settings)

    def remembering(self, data: Likelihood, posterior: Posterior) -> ModelFit:
        """A small image is its own sample, so estimating may already have restored it."""
        return replace(self, solved=(_fingerprint(data), posterior))


def informative(sample: Sequence[Likelihood], order: int) -> list[Likelihood]:
    """The crops that hold data. Refuses a problem whose blur and penalty both miss the constant."""
    crops = [data for data in sample if data.weights.any()]
    if not crops:
        raise DeblurError("the problem has no unique solution: every pixel is missing")
    kernel = crops[0].kernel
    if order and abs(kernel.sum(dtype=float)) <= 1e-6 * abs(kernel).sum():
        raise DeblurError(
            "the problem has no unique solution: the PSF sums to zero, so it and the prior share a null vector, "
            "the constant image; try --method tikhonov"
        )
    return crops


def first_model(sample: Sequence[Likelihood], prior: ScaleMixture, weight: float | str, engine: str) -> Model:
    """The model under a Gaussian prior with that δ, or rule for δ; or the nearest one under `prior`."""
    centre = prior.centre(np.concatenate([data.values[data.weights > 0] for data in sample]))
    noise = flat_noise(sample[0])
    if isinstance(weight, str):
        weight = choose_weight(sample, prior.order, centre, noise, weight, engine)
    return Model(prior, centre, 1 / noise, (weight / noise) ** (prior.power / 2), weight / noise)


def flat_noise(data: Likelihood) -> float:
    """The white noise that does the same harm as the real noise together with the PSF's error.

    Each frequency counts by how much its restoration depends on the noise level. The PSF's error is averaged as a
    logarithm: it is huge at coarse scales, and would otherwise smooth away more than the blur did. That
    understates an error that is gross at some frequencies.
    """
    if data.noise_known:
        return data.spectra.variance
    model = Wiener.of(data.operator, data.spectra)
    grid, noise, signal = model.grid, model.noise, model.mtf2 * model.scene
    random = data.spectra.random(grid.laplacian)
    sensitivity = signal * noise / (signal + noise) ** 2
    sensitivity /= grid.mean(sensitivity)
    harm = math.exp(grid.mean(sensitivity * np.log(noise / random))) * (1 + data.spectra.psf_error.peak)
    return grid.mean(sensitivity * random) * harm


def _fingerprint(data: Likelihood) -> bytes:
    digest = hashlib.sha256(repr((data.values.shape, data.kernel.shape, data.origin)).encode())
    for array in (data.values, data.weights, data.kernel):
        digest.update(array.tobytes())
    return digest.digest()
