"""Gibbs sampling of the models that VB approximates. It starts from VB's answer, which shortens the burn-in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.gamma import Gamma
from vbdeblur.priors.gaussian import SMOOTHNESS
from vbdeblur.priors.laplace import LASSO, TOTAL_VARIATION
from vbdeblur.priors.mixture import ScaleMixture
from vbdeblur.settings import Settings
from vbdeblur.solvers.base import Posterior
from vbdeblur.solvers.frozen import Model, ModelFit
from vbdeblur.solvers.hierarchy import Hyperpriors, findings
from vbdeblur.solvers.moments import RunningMoments
from vbdeblur.solvers.variational import MeanField, learn

BURN_IN = 40
DRAWS = 200
TOLERANCE = 1e-3  # mean squared error of a draw, in posterior variances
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

    def run(self, draws: int = DRAWS) -> Posterior:
        """The moments of the first region."""
        for _ in range(BURN_IN):
            self.sweep()
        moments = RunningMoments(batch=round(draws**0.5))
        for _ in range(draws):
            self.sweep()
            moments.add(self.scenes[0])
        low, median = np.quantile(moments.effective_size[self.engines[0].frame], [0.05, 0.5]).clip(max=draws).tolist()
        converged = self.solved and median >= FEWEST_EFFECTIVE_DRAWS
        posterior = self.model.posterior(self.engines[0], moments.mean, moments.variance, converged)
        return replace(posterior, diagnostics={"draws": draws, "ess": median, "ess_5th_percentile": low})

    def _draw(self, distribution: Gamma) -> float:
        return float(self.rng.gamma(distribution.shape, 1 / distribution.rate))


def estimate(method: str, prior: ScaleMixture, sample: Sequence[Likelihood], settings: Settings) -> ModelFit:
    chain = Chain(learn(prior, sample, settings), settings.seed)
    posterior = chain.run()
    kept = {name: np.array(trace[BURN_IN:]) for name, trace in chain.history.items()}
    model = replace(chain.model, precision=float(kept["noise_precision"].mean()), strength=float(kept["strength"].mean()))
    summaries = {
        name: Gamma.from_moments(float(trace.mean()), float(trace.var())) for name, trace in kept.items() if np.ptp(trace)
    }
    found = findings(method, model, summaries, chain.history, posterior.converged)
    return ModelFit(found, model, settings, infer).remembering(sample, posterior)


def infer(model: Model, data: Likelihood, settings: Settings) -> Posterior:
    return Chain(MeanField(model, Hyperpriors(), [data], settings).run(), settings.seed).run()


gaussian = partial(estimate, "gibbs:gaussian", SMOOTHNESS)
tv = partial(estimate, "gibbs:tv", TOTAL_VARIATION)
lasso = partial(estimate, "gibbs:lasso", LASSO)
