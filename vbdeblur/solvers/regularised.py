"""`tikhonov` and `smooth`: minimise ‖A x − y‖² + δ ‖L (x − ȳ)‖², with variance σ² diag (AᵀA + δ LᵀL)⁻¹."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from vbdeblur.core.settings import Settings
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.gaussian import Gaussian
from vbdeblur.solvers.base import Findings, Posterior
from vbdeblur.solvers.frozen import Model, ModelFit, first_model, informative


def estimate(method: str, prior: Gaussian, sample: Sequence[Likelihood], settings: Settings) -> ModelFit:
    model = first_model(informative(sample, prior.order), prior, settings.weight, settings.engine)
    parameters = {"weight": model.strength / model.precision, "noise_precision": model.precision}
    return ModelFit(Findings(method, sample[0].spectra.variance, parameters), model, settings, infer)


def infer(model: Model, data: Likelihood, settings: Settings) -> Posterior:
    engine = model.engine(data, settings)
    solution = engine.solve(model.precision, model.strength)
    variance = engine.covariance(model.precision, model.strength).variance if settings.variance else None
    return model.posterior(
        engine, solution.x, variance, solution.converged, model.errors(data, settings, model.strength)
    )


tikhonov = partial(estimate, "tikhonov", Gaussian(order=0))
smooth = partial(estimate, "smooth", Gaussian(order=1))
laplacian = partial(estimate, "smooth:laplacian", Gaussian(order=2))
