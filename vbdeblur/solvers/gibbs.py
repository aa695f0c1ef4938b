"""Gibbs sampling of the models that VB approximates. It starts from VB's answer, which shortens the burn-in."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.iteration import iterate
from vbdeblur.core.settings import Settings
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.gamma import Gamma
from vbdeblur.priors.gaussian import SMOOTHNESS
from vbdeblur.priors.laplace import LASSO, TOTAL_VARIATION
from vbdeblur.priors.mixture import ScaleMixture
from vbdeblur.solvers.base import Posterior
from vbdeblur.solvers.engines.base import Engine, PriorPrecision
from vbdeblur.solvers.frozen import Model, ModelFit
from vbdeblur.solvers.hierarchy import Hyperpriors, findings, pixels_seen
from vbdeblur.solvers.moments import RunningMoments
from vbdeblur.solvers.perturbation import TOLERANCE, perturbation
from vbdeblur.solvers.variational import MeanField, learn

BURN_IN = 20
PARAMETER_DRAWS = 60
DRAWS = 196  # unless the user says
SPACING = 3  # sweeps between the draws that a user gets. Under a Gaussian prior each sweep is independent.
FEWEST_EFFECTIVE_DRAWS = 20  # at the median pixel, for the chain to count as converged


class Link(NamedTuple):
    """One state of a chain: ν and θ, and each region's x and Λ."""

    model: Model
    scenes: list[Array]
    prior_precision: list[PriorPrecision]
    solved: bool = True  # every solve so far has converged

    @classmethod
    def at(cls, start: MeanField) -> Link:
        factors = start.state.factors
        return cls(start.state.model, [f.solution.x for f in factors], [f.prior_precision for f in factors])


@dataclass(frozen=True)
class Chain:
    """A chain over x and Λ in each region, and over whichever of ν and θ has a hyperprior."""

    sample: Sequence[Likelihood]
    engines: Sequence[Engine]
    hyperpriors: Hyperpriors
    rng: np.random.Generator

    @classmethod
    def after(cls, start: MeanField, seed: int) -> Chain:
        engines = [factor.engine for factor in start.state.factors]
        return cls(start.sample, engines, start.hyperpriors, np.random.default_rng([seed, *start.sample[0].origin]))

    def sweep(self, link: Link, noise: WhiteNoise | None = None) -> Link:
        """Draw x, from `noise` if there is one; then ν; then θ and Λ together, θ with Λ integrated out."""
        model, priors, prior = link.model, self.hyperpriors, link.model.prior
        noise = noise or WhiteNoise((int(self.rng.integers(2**63)),))
        draws = [
            engine.solve(
                model.precision,
                prior_precision,
                x,
                tolerance=TOLERANCE,
                noise=perturbation(engine, prior.order, data, noise.stream(i)),
            )
            for i, (engine, data, prior_precision, x) in enumerate(
                zip(self.engines, self.sample, link.prior_precision, link.scenes, strict=True)
            )
        ]
        squares = [engine.squares(draw.x) for engine, draw in zip(self.engines, draws, strict=True)]
        if priors.precision:
            misfit = sum(engine.misfit(draw.x) for engine, draw in zip(self.engines, draws, strict=True))
            precision = self._draw(priors.precision.observe(pixels_seen(self.sample) / 2, misfit / 2))
            if precision <= priors.highest_precision:  # Metropolis's rule, for the truncated hyperprior
                model = replace(model, precision=precision)
        if priors.strength:
            rank, energy = (
                sum(engine.size - (prior.order > 0) for engine in self.engines),
                sum(map(prior.energy, squares)),
            )
            model = replace(model, strength=self._draw(priors.strength.observe(rank / prior.power, energy)))
        prior_precision = [prior.draw_precision(model.strength, part, self.rng) for part in squares]
        return Link(
            model, [draw.x for draw in draws], prior_precision, link.solved and all(draw.converged for draw in draws)
        )

    def _draw(self, distribution: Gamma) -> float:
        return float(self.rng.gamma(distribution.shape, 1 / distribution.rate))


@dataclass(frozen=True)
class ChainErrors:
    """The chain goes on from where it stopped, so its draws keep the posterior's own shape."""

    data: Likelihood
    settings: Settings
    last: Link
    mean: Array  # of x
    spacing: int  # sweeps between draws

    def draws(self, noises: Sequence[WhiteNoise]) -> Iterator[Array]:
        link, engine = self.last, self.last.model.engine(self.data, self.settings)
        for noise in noises:
            chain = Chain([self.data], [engine], Hyperpriors(), np.random.default_rng([*noise.key, *self.data.origin]))
            for sweep in range(self.spacing):
                link = chain.sweep(link, noise.stream(sweep))
            yield (link.scenes[0] - self.mean)[engine.frame]


def estimate(method: str, prior: ScaleMixture, sample: Sequence[Likelihood], settings: Settings) -> ModelFit:
    """Sample ν and θ along with the scene, and keep their posterior means."""
    start = learn(prior, sample, settings)
    chain = Chain.after(start, settings.seed)
    history: dict[str, list[float]] = {"noise_precision": [], "strength": []}

    def step(link: Link, sweep: int) -> Link:
        link = chain.sweep(link)
        history["noise_precision"].append(link.model.precision)
        history["strength"].append(link.model.strength)
        return link

    last = iterate(step, Link.at(start), BURN_IN + PARAMETER_DRAWS).state
    kept = {name: np.array(trace[BURN_IN:]) for name, trace in history.items()}
    posteriors = {
        name: Gamma.from_moments(float(kept[name].mean()), float(kept[name].var())) if np.ptp(kept[name]) else guess
        for name, guess in start.posteriors().items()
    }
    precision = posteriors["noise_precision"].mean if "noise_precision" in posteriors else last.model.precision
    model = replace(last.model, precision=precision, strength=posteriors["strength"].mean)
    found = findings(method, model, sample[0], posteriors, history, last.solved)
    return ModelFit(found, model, settings, infer)


def infer(model: Model, data: Likelihood, settings: Settings) -> Posterior:
    """Sample the scene, with ν and θ fixed."""
    start = MeanField(model, Hyperpriors(), [data], settings).run()
    chain = Chain.after(start, settings.seed)
    sweeps = settings.sweeps or DRAWS
    moments, engine = RunningMoments(batch=math.isqrt(sweeps)), chain.engines[0]

    def step(link: Link, sweep: int) -> Link:
        link = chain.sweep(link)
        if sweep >= BURN_IN:
            moments.add(link.scenes[0])
        return link

    last = iterate(step, Link.at(start), BURN_IN + sweeps).state
    low, median = np.quantile(moments.effective_size[engine.frame], [0.05, 0.5]).clip(max=sweeps).tolist()
    converged = last.solved and median >= FEWEST_EFFECTIVE_DRAWS
    errors = ChainErrors(data, settings, last, moments.mean, SPACING if model.prior.power != 2 else 1)
    posterior = model.posterior(engine, moments.mean, moments.variance, converged, errors)
    return replace(posterior, diagnostics={"draws": sweeps, "ess": median, "ess_5th_percentile": low})


gaussian = partial(estimate, "gibbs:gaussian", SMOOTHNESS)
tv = partial(estimate, "gibbs:tv", TOTAL_VARIATION)
lasso = partial(estimate, "gibbs:lasso", LASSO)
