"""Gibbs sampling of the models that VB approximates. It starts from VB's answer, which shortens the burn-in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from vbdeblur.core.settings import Settings
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.gamma import Gamma
from vbdeblur.priors.gaussian import SMOOTHNESS
from vbdeblur.priors.laplace import LASSO, TOTAL_VARIATION
from vbdeblur.priors.mixture import ScaleMixture
from vbdeblur.solvers.base import Posterior
from vbdeblur.solvers.frozen import Model, ModelFit
from vbdeblur.solvers.hierarchy import Hyperpriors, findings
from vbdeblur.solvers.moments import RunningMoments
from vbdeblur.solvers.variational import MeanField, learn

BURN_IN = 20
PARAMETER_DRAWS = 60
DRAWS = 196
TOLERANCE = 1e-2  # mean squared error of a draw, in posterior variances
FEWEST_EFFECTIVE_DRAWS = 20  # at the median pixel, for the chain to count as converged


class Chain:
    """A chain over x and Λ in each region of `start`, and over whichever of ν and θ it inferred."""

    def __init__(self, start: MeanField, seed: int) -> None:
        self.start, self.model = start, start.state.model
        self.rng = np.random.default_rng([seed, *start.sample[0].origin])
        self.engines = [factor.engine for factor in start.state.factors]
        self.weights = [factor.weights for factor in start.state.factors]
        self.scenes = [factor.solution.x for factor in start.state.factors]
        self.solved = True
        self.history: dict[str, list[float]] = {"noise_precision": [], "strength": []}

    def sweep(self) -> None:
        """Draw x; then ν; then θ and Λ together, θ with Λ integrated out."""
        model, priors, prior = self.model, self.start.hyperpriors, self.model.prior
        for i, engine in enumerate(self.engines):
            draw = engine.solve(model.precision, self.weights[i], self.scenes[i], tolerance=TOLERANCE, rng=self.rng)
            self.scenes[i], self.solved = draw.x, self.solved and draw.converged
        squares = [engine.squares(x) for engine, x in zip(self.engines, self.scenes, strict=True)]
        if priors.precision:
            misfit = sum(engine.misfit(x) for engine, x in zip(self.engines, self.scenes, strict=True))
            precision = self._draw(priors.precision.observe(self.start.seen / 2, misfit / 2))
            if precision <= priors.highest_precision:  # Metropolis's rule, for the truncated hyperprior
                model = replace(model, precision=precision)
        if priors.strength:
            energy = sum(map(prior.energy, squares))
            model = replace(model, strength=self._draw(priors.strength.observe(self.start.rank / prior.power, energy)))
        self.weights = [prior.draw_weights(model.strength, part, self.rng) for part in squares]
        self.model = model
        self.history["noise_precision"].append(model.precision)
        self.history["strength"].append(model.strength)

    def _draw(self, distribution: Gamma) -> float:
        return float(self.rng.gamma(distribution.shape, 1 / distribution.rate))


def estimate(method: str, prior: ScaleMixture, sample: Sequence[Likelihood], settings: Settings) -> ModelFit:
    """Sample ν and θ along with the scene, and keep their posterior means."""
    start = learn(prior, sample, settings)
    chain = Chain(start, settings.seed)
    for _ in range(BURN_IN + PARAMETER_DRAWS):
        chain.sweep()
    kept = {name: np.array(trace[BURN_IN:]) for name, trace in chain.history.items()}
    posteriors = {
        name: Gamma.from_moments(float(kept[name].mean()), float(kept[name].var())) if np.ptp(kept[name]) else guess
        for name, guess in start.posteriors().items()
    }
    precision = posteriors["noise_precision"].mean if "noise_precision" in posteriors else chain.model.precision
    model = replace(chain.model, precision=precision, strength=posteriors["strength"].mean)
    found = findings(method, model, sample[0], posteriors, chain.history, chain.solved)
    return ModelFit(found, model, settings, infer)


def infer(model: Model, data: Likelihood, settings: Settings) -> Posterior:
    """Sample the scene, with ν and θ fixed."""
    chain = Chain(MeanField(model, Hyperpriors(), [data], settings).run(), settings.seed)
    moments, engine = RunningMoments(batch=round(DRAWS**0.5)), chain.engines[0]
    for sweep in range(BURN_IN + DRAWS):
        chain.sweep()
        if sweep >= BURN_IN:
            moments.add(chain.scenes[0])
    low, median = np.quantile(moments.effective_size[engine.frame], [0.05, 0.5]).clip(max=DRAWS).tolist()
    converged = chain.solved and median >= FEWEST_EFFECTIVE_DRAWS
    posterior = model.posterior(engine, moments.mean, moments.variance, converged)
    return replace(posterior, diagnostics={"draws": DRAWS, "ess": median, "ess_5th_percentile": low})


gaussian = partial(estimate, "gibbs:gaussian", SMOOTHNESS)
tv = partial(estimate, "gibbs:tv", TOTAL_VARIATION)
lasso = partial(estimate, "gibbs:lasso", LASSO)
