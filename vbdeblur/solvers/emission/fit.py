"""`vb:emission`: stars, beads and fluorescence, under `priors.emission`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vbdeblur.core.iteration import iterate
from vbdeblur.core.settings import Settings
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.emission import Prior
from vbdeblur.solvers.base import Findings, Posterior
from vbdeblur.solvers.emission.descent import Descent
from vbdeblur.solvers.emission.pointedness import pointedness
from vbdeblur.solvers.emission.uncertainty import EmissionErrors, posterior_mean, variances

STEPS = {2: 26, 3: 64}  # by number of axes


@dataclass(frozen=True)
class EmissionFit:
    findings: Findings
    prior: Prior
    variance: bool

    def solve(self, data: Likelihood) -> Posterior:
        noise, descent = data.spectra.variance, descended(data, self.prior)
        mean, residual = (np.float32(noise**0.5) * part for part in posterior_mean(descent))
        posterior = Posterior(mean, None, diagnostics={"steps": STEPS[data.kernel.ndim]}, residual=residual)
        if not self.variance:
            return posterior
        flux, shape = (np.float32(noise) * part for part in variances(descent))
        errors = EmissionErrors(flux, shape, data.operator.rms_kernel, data.output_origin)
        return replace(posterior, variance=flux + shape, errors=errors)


def descended(data: Likelihood, prior: Prior) -> Descent:
    values = data.values / np.float32(data.spectra.variance**0.5)
    start = Descent(values, data.weights, data.saturated, data.operator, prior)
    return iterate(Descent.step, start, STEPS[data.kernel.ndim]).state


def estimate(sample: Sequence[Likelihood], settings: Settings) -> EmissionFit:
    prior = Prior.of(1 / settings.strength, pointedness(sample), sample[0].kernel.ndim)
    findings = Findings("vb:emission", sample[0].spectra.variance, {"pointedness": prior.pointedness})
    return EmissionFit(findings, prior, settings.variance)
