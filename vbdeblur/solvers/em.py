"""The MAP estimate by EM: average over the latent precisions Λ, and maximise over x.

ν and θ come from VB and stay fixed, since their joint mode with x is degenerate.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from vbdeblur.core.arrays import Array
from vbdeblur.core.iteration import iterate
from vbdeblur.core.settings import Settings
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.laplace import LASSO, TOTAL_VARIATION, Laplace
from vbdeblur.solvers import variational
from vbdeblur.solvers.base import Posterior
from vbdeblur.solvers.engines.base import Engine, PriorPrecision
from vbdeblur.solvers.frozen import Model, ModelFit
from vbdeblur.solvers.hierarchy import findings

MOST_ITERATIONS = 200
STEPS = 60  # of conjugate gradients; any number of them lowers the objective
TOLERANCE = 2e-5  # fall of the objective per unknown
VARIANCE_ITERATIONS = 3
ROUNDING = 0.05  # of the prior's cusp, in units of 1 / θ. At the cusp itself, Λ is infinite.


class _State(NamedTuple):
    prior_precision: PriorPrecision
    x: Array | None = None
    objective: float = math.inf
    solved: bool = False


def find_mode(model: Model, data: Likelihood, settings: Settings) -> tuple[Posterior, list[float]]:
    """The mode, with a Gaussian's variance around it, and minus the log posterior after each iteration."""
    engine, precision, strength = model.engine(data, settings), model.precision, model.strength
    objective: list[float] = []

    def step(state: _State, iteration: int) -> _State:
        x, _, solved, _ = engine.solve(precision, state.prior_precision, state.x, STEPS, TOLERANCE)
        squares = engine.squares(x) + (ROUNDING / strength) ** 2
        objective.append(precision * engine.misfit(x) / 2 + strength * model.prior.energy(squares))
        return _State(model.prior.mean_precision(strength, squares), x, objective[-1], solved)

    def settled(before: _State, after: _State) -> bool:
        return after.solved and before.objective - after.objective < TOLERANCE * engine.size

    run = iterate(step, _State(model.first_prior_precision), MOST_ITERATIONS, settled)
    assert run.state.x is not None
    if not settings.variance:
        return model.posterior(engine, run.state.x, None, run.converged, None), objective
    prior_precision = _precision_around(run.state.x, model, engine)
    variance, errors = (
        engine.covariance(precision, prior_precision).variance,
        model.errors(data, settings, prior_precision),
    )
    return model.posterior(engine, run.state.x, variance, run.converged, errors), objective


def _precision_around(mode: Array, model: Model, engine: Engine) -> PriorPrecision:
    """Λ of the Gaussian centred there that best fits the posterior. The curvature at a cusp would be infinite."""
    squares = engine.squares(mode)
    prior_precision = model.prior.mean_precision(model.strength, squares + model.strength**-2)
    for _ in range(VARIANCE_ITERATIONS):
        shares = prior_precision * engine.covariance(model.precision, prior_precision).penalty_variance
        prior_precision = model.prior.settled_precision(model.strength, squares, shares)
    return prior_precision


def estimate(method: str, prior: Laplace, sample: Sequence[Likelihood], settings: Settings) -> ModelFit:
    run = variational.learn(prior, sample, settings)
    model, data = run.state.model, run.sample[0]
    posterior, objective = find_mode(model.for_restoring(settings), data, settings)
    found = findings(method, model, data, run.posteriors(), run.history | {"objective": objective}, run.converged)
    fit = ModelFit(found, model, settings, infer)
    return fit.remembering(sample[0], posterior) if len(sample) == 1 else fit


def infer(model: Model, data: Likelihood, settings: Settings) -> Posterior:
    return find_mode(model, data, settings)[0]


tv = partial(estimate, "em:tv", TOTAL_VARIATION)
lasso = partial(estimate, "em:lasso", LASSO)
