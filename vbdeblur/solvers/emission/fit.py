"""`vb:emission`: stars, beads and fluorescence, by the Laplace approximation under `priors.emission`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.errors import UsageError
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.solvers.base import Findings, Posterior
from vbdeblur.solvers.emission.descent import STEPS, Descent

LEARNING_ROUNDS, SOLVING_ROUNDS, MOST_ROUNDS = 12, 16, 48
SETTLED = 0.01  # mean squared movement in a round, in posterior variances, weighted by the light
FIRST_STRENGTH = 0.6
VOLUME_FIRMNESS = 2.2  # over the evidence's strength, which leaves simulated volumes too rough
FAIR_MISFIT = 1.25  # noise alone leaves 1
CORRELATED = 4  # the PSF's error counts as this many times its variance in white noise


@dataclass(frozen=True)
class EmissionFit:
    findings: Findings
    strength: float
    model_error: float  # a variance, beside the noise's

    def solve(self, data: Likelihood) -> Posterior:
        descent = Descent(_noisier(data, self.model_error))
        for turn in range(1, MOST_ROUNDS + 1):
            before = descent.light
            descent.advance(self.strength)
            if turn >= SOLVING_ROUNDS and turn % 4 == 0:
                light, variance = descent.light, descent.variance()
                if settled := float((light * (light - before) ** 2 / variance).sum()) <= SETTLED * float(light.sum()):
                    break
        mean = descent.floor + descent.deviation * (light + descent.background())
        return Posterior(mean, descent.deviation**2 * variance, settled, {"steps": STEPS * turn})


def _noisier(data: Likelihood, variance: float) -> Likelihood:
    typical = data.spectra.variance
    weights = data.weights * (typical + variance) / (typical + variance * data.weights)
    return replace(data, weights=weights, spectra=replace(data.spectra, white=data.spectra.white + variance))


def _learn(sample: Sequence[Likelihood]) -> tuple[list[float], Array]:
    """The strength after each round, and the last `Descent.residuals`."""
    descents, history = [Descent(data) for data in sample], [FIRST_STRENGTH]

    def advance(descent: Descent) -> tuple[float, float]:
        descent.advance(history[-1])
        return descent.evidence()

    for turn in range(LEARNING_ROUNDS):
        determined, energy = np.sum(thread_map(advance, descents), 0)
        change = float(np.clip(determined / (energy + 1e-9), 0.5, 2)) if turn > 1 else 1
        history.append(history[-1] * change)
    return history, np.mean([descent.residuals() for descent in descents], 0)


def estimate(sample: Sequence[Likelihood], settings: Settings) -> EmissionFit:
    if settings.engine == "sparse":
        raise UsageError("vb:emission is matrix-free only: for --engine sparse, use vb:lasso or vb:tv")
    history, (misfit, excess, total) = _learn(sample)
    noise, model_error, psf_error = sample[0].spectra.variance, 0.0, 0.0
    if misfit > FAIR_MISFIT and excess > 0:  # fitting what the PSF can't explain would break the light into specks
        model_error, psf_error = float(CORRELATED * excess * noise), float(excess / total) ** 0.5
        history, _ = _learn([_noisier(data, model_error) for data in sample])
    findings = Findings("vb:emission", noise, {"strength": history[-1], "psf_error": psf_error}, {"strength": history})
    firmness = VOLUME_FIRMNESS if sample[0].kernel.ndim > 2 else 1
    return EmissionFit(findings, firmness * history[-1] / settings.strength, model_error)
