"""Mean-field variational Bayes: q(x) q(ν) q(θ) q(Λ), each set in turn to raise the ELBO.

The textbook updates creep, because Q⁻¹ shrinks as ν, θ and Λ grow, and they hold it fixed. MacKay's update
holds the products ν tr AQ⁻¹Aᵀ and Λ Var(L x) fixed instead, and has the same fixed point.
With the exact engine, one that would lower the ELBO gives way to the textbook update, which cannot.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.iteration import iterate
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.cg import Solution
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.gamma import Gamma
from vbdeblur.priors.gaussian import SMOOTHNESS
from vbdeblur.priors.laplace import LASSO, TOTAL_VARIATION
from vbdeblur.priors.mixture import ScaleMixture
from vbdeblur.solvers.base import Posterior
from vbdeblur.solvers.engines.base import Covariance, Engine, PriorPrecision
from vbdeblur.solvers.frozen import Model, ModelFit, first_model, informative
from vbdeblur.solvers.hierarchy import Hyperpriors, findings, pixels_seen

MOST_ITERATIONS = 100
STEPS = 60  # of conjugate gradients in an iteration; what is left over, the next one takes up
TOLERANCE = 5e-3  # mean squared error or movement of x, in posterior variances
PARAMETER_TOLERANCE = 0.01  # relative
MOST_MOMENTUM = 0.7
LONGEST_STEP = 4.0  # as a factor


@dataclass(frozen=True)
class Factor:
    """q(x) for one region, and the mean Λ that it was solved with."""

    engine: Engine
    prior_precision: PriorPrecision
    solution: Solution
    covariance: Covariance
    velocity: Array | float = 0.0  # how far the mean moved in this update

    @classmethod
    def first(cls, engine: Engine, precision: float, weight: float) -> Factor:
        solution = engine.solve(precision, weight, None, STEPS, TOLERANCE)
        return cls(engine, weight, solution, engine.covariance(precision, weight))

    def updated(self, precision: float, prior_precision: PriorPrecision, start: Array) -> Factor:
        solution = self.engine.solve(precision, prior_precision, start, STEPS, TOLERANCE)
        covariance = self.engine.covariance(precision, prior_precision)
        return Factor(self.engine, prior_precision, solution, covariance, solution.x - self.solution.x)

    @cached_property
    def squares(self) -> Array:
        return self.engine.squares(self.solution.x)

    @cached_property
    def misfit(self) -> float:
        return self.engine.misfit(self.solution.x)

    @cached_property
    def penalty(self) -> float:
        return float((self.prior_precision * self.squares).sum(dtype=float))

    def has_settled(self) -> bool:
        """Judged by the fourth power of the movement, so that a few stars on an empty sky still count."""
        moved = (self.velocity**2 / self.covariance.variance)[self.engine.frame]
        return self.solution.converged and float(np.square(moved, dtype=float).mean()) ** 0.5 < TOLERANCE


@dataclass(frozen=True)
class State:
    model: Model  # holds the means of ν and θ
    factors: list[Factor]


class MeanField:
    """VB on regions that share ν and θ."""

    def __init__(
        self, model: Model, hyperpriors: Hyperpriors, sample: Sequence[Likelihood], settings: Settings
    ) -> None:
        self.hyperpriors, self.prior, self.sample, self.settings = hyperpriors, model.prior, sample, settings
        engines = [model.engine(data, settings) for data in sample]
        self.exact = all(engine.exact for engine in engines)
        self.seen, self.free = pixels_seen(sample), len(sample) * (model.prior.order > 0)
        self.rank = sum(engine.size for engine in engines) - self.free
        self.state = State(
            model, thread_map(lambda e: Factor.first(e, model.precision, model.first_prior_precision), engines)
        )
        self.history: dict[str, list[float]] = {"elbo": [], "noise_precision": [], "strength": []}
        self.converged = False

    def run(self) -> MeanField:
        run = iterate(self._advance, self.state, MOST_ITERATIONS, self._has_settled)
        self.converged = run.converged
        return self

    def _advance(self, before: State, iteration: int) -> State:
        state = self.step(before, mackay=True, momentum=_momentum(iteration))
        if self.exact and self.elbo(state) < self.elbo(before):
            state = self.step(before, mackay=False)
        if self.hyperpriors != Hyperpriors():
            record = self.elbo(state), state.model.precision, state.model.strength
            for trace, value in zip(self.history.values(), record, strict=True):
                trace.append(value)
        self.state = state
        return state

    def step(self, state: State, mackay: bool, momentum: float = 0.0) -> State:
        """Update q(ν), q(θ) and q(Λ), then q(x)."""
        model = replace(state.model, precision=self._precision(state, mackay), strength=self._strength(state, mackay))

        def update(old: Factor) -> Factor:
            ahead = old.solution.x + momentum * old.velocity
            if mackay:
                shares = old.prior_precision * old.covariance.penalty_variance
                prior_precision = self.prior.settled_precision(model.strength, old.engine.squares(ahead), shares)
            else:
                prior_precision = self.prior.mean_precision(
                    model.strength, old.squares + old.covariance.penalty_variance
                )
            return old.updated(model.precision, prior_precision, ahead)

        return State(model, thread_map(update, state.factors))

    def elbo(self, state: State) -> float:
        """The traces of Q⁻¹ cancel against q(x)'s entropy, since q(x) is optimal for the other factors."""
        model, total = state.model, 0.0
        for factor, data in zip(state.factors, self.sample, strict=True):
            rank = factor.engine.size - (self.prior.order > 0)
            total += self.prior.bound(
                model.strength, np.broadcast_to(factor.prior_precision, factor.squares.shape), rank
            )
            total -= (model.precision * factor.misfit + factor.penalty + factor.covariance.log_determinant) / 2
            total += float(np.log(data.weights[data.weights > 0]).sum(dtype=float)) / 2
        total += (self.rank + self.free - self.seen) / 2 * math.log(2 * math.pi)
        total += _evidence_terms(self.hyperpriors.precision, self.seen / 2, model.precision)
        return total + _evidence_terms(self.hyperpriors.strength, self.rank / self.prior.power, model.strength)

    def posteriors(self) -> dict[str, Gamma]:
        """q(ν) and q(θ), for those that were not held fixed."""
        parts = {
            "noise_precision": (self.hyperpriors.precision, self.seen / 2, self.state.model.precision),
            "strength": (self.hyperpriors.strength, self.rank / self.prior.power, self.state.model.strength),
        }
        return {name: _posterior(prior, count, mean) for name, (prior, count, mean) in parts.items() if prior}

    def posterior(self) -> Posterior:
        """For the first region."""
        model, factor = self.state.model, self.state.factors[0]
        errors = model.errors(self.sample[0], self.settings, factor.prior_precision)
        return model.posterior(factor.engine, factor.solution.x, factor.covariance.variance, self.converged, errors)

    def _precision(self, state: State, mackay: bool) -> float:
        prior, old = self.hyperpriors.precision, state.model.precision
        if prior is None:
            return old
        misfit, fitted = (
            sum(f.misfit for f in state.factors),
            sum(f.covariance.degrees_of_freedom for f in state.factors),
        )
        if mackay:
            new = _bounded(prior.observe((self.seen - fitted) / 2, misfit / 2).mean, old)
        else:
            new = prior.observe(self.seen / 2, (misfit + fitted / old) / 2).mean
        return min(new, self.hyperpriors.highest_precision)

    def _strength(self, state: State, mackay: bool) -> float:
        prior, old, power = self.hyperpriors.strength, state.model.strength, self.prior.power
        if prior is None:
            return old
        if mackay:
            penalty, fitted = (
                sum(f.penalty for f in state.factors),
                sum(f.covariance.degrees_of_freedom for f in state.factors),
            )
            new = _bounded(prior.observe((fitted - self.free) / power, penalty / old / power).mean, old)
            # Under a Laplace prior Λ grows as θ or θ², not as θ alone, so a whole step would overshoot.
            return new if power == 2 else old * (new / old) ** (2 / 3)
        energy = sum(self.prior.energy(f.squares + f.covariance.penalty_variance) for f in state.factors)
        return prior.observe(self.rank / power, energy).mean

    def _has_settled(self, before: State, after: State) -> bool:
        old, new = before.model, after.model
        change = max(abs(new.precision / old.precision - 1), abs(new.strength / old.strength - 1))
        only_parameters = len(self.sample) > 1  # crops of a larger image are solved again, as part of its tiles
        return change < PARAMETER_TOLERANCE and (only_parameters or after.factors[0].has_settled())


def _momentum(iteration: int) -> float:
    """None at first, since a photograph settles at once; then Nesterov's, for points that sharpen slowly."""
    return min(max(iteration - 1, 0) / (iteration + 1), MOST_MOMENTUM)


def _bounded(new: float, old: float) -> float:
    return min(max(new, old / LONGEST_STEP), old * LONGEST_STEP)


def _posterior(prior: Gamma, count: float, mean: float) -> Gamma:
    return Gamma(prior.shape + count, (prior.shape + count) / mean)


def _evidence_terms(prior: Gamma | None, count: float, mean: float) -> float:
    """count E[ln θ] − KL(q(θ) ‖ p(θ)), for either precision θ."""
    if prior is None:
        return count * math.log(mean)
    posterior = _posterior(prior, count, mean)
    return count * posterior.mean_log - posterior.divergence_from(prior)


def learn(prior: ScaleMixture, sample: Sequence[Likelihood], settings: Settings) -> MeanField:
    """Infer ν and θ from a sample."""
    sample = informative(sample, prior.order)
    model = first_model(sample, prior, "evidence", settings.engine)
    return MeanField(model, Hyperpriors.vague(model, sample[0]), sample, settings).run()


def estimate(method: str, prior: ScaleMixture, sample: Sequence[Likelihood], settings: Settings) -> ModelFit:
    run = learn(prior, sample, settings)
    model = run.state.model
    found = findings(method, model, sample[0], run.posteriors(), run.history, run.converged)
    fit = ModelFit(found, model, settings, infer)
    restored = len(sample) == 1 and model.for_restoring(settings) == model
    return fit.remembering(sample[0], run.posterior()) if restored else fit


def infer(model: Model, data: Likelihood, settings: Settings) -> Posterior:
    return MeanField(model, Hyperpriors(), [data], settings).run().posterior()


gaussian = partial(estimate, "vb:gaussian", SMOOTHNESS)
tv = partial(estimate, "vb:tv", TOTAL_VARIATION)
lasso = partial(estimate, "vb:lasso", LASSO)
