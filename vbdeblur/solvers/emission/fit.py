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
        noise, steps = data.spectra.variance, STEPS[data.kernel.ndim]
        start = Descent(data.values / np.float32(noise**0.5), data.weights, data.operator, self.prior)
        descent = iterate(Descent.step, start, steps).state
        mean, residual = (np.float32(noise**0.5) * part for part in posterior_mean(descent))
        posterior = Posterior(mean, None, diagnostics={"steps": steps}, residual=residual)
        if not self.variance:
            return posterior
        flux, shape = (np.float32(noise) * part for part in variances(descent))
        errors = EmissionErrors(flux, shape, data.operator.rms_kernel, data.output_origin)
        return replace(posterior, variance=flux + shape, errors=errors)


def estimate(sample: Sequence[Likelihood], settings: Settings) -> EmissionFit:
    prior = Prior(1 / settings.strength, pointedness(sample))
    findings = Findings("vb:emission", sample[0].spectra.variance, {"pointedness": prior.pointedness})
    return EmissionFit(findings, prior, settings.variance)
