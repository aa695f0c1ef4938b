"""`vb:patch`: on the grid that the data inform, take the posterior under the patch mixture and refine it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vbdeblur.core.settings import Settings
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.patch import patch_prior
from vbdeblur.solvers.base import Findings, Posterior
from vbdeblur.solvers.patch.coarse import Coarsening
from vbdeblur.solvers.patch.draft import Draft
from vbdeblur.solvers.patch.network import refine
from vbdeblur.solvers.patch.stand_in import hole_variance

CAUTION = 1.1  # photographs outside the training set have this much more squared error than predicted


@dataclass(frozen=True)
class PatchFit:
    findings: Findings
    coarsening: Coarsening
    strength: float

    def solve(self, data: Likelihood) -> Posterior:
        coarsening, shape = self.coarsening, data.values.shape
        draft = Draft.of(coarsening.of(data), patch_prior(), self.strength)
        mean, variance = (part[draft.grid.frame] for part in refine(draft, coarsening.ratio))
        variance = CAUTION * coarsening.interpolate(variance, shape) + hole_variance(data)
        return Posterior(coarsening.enlarge(mean, shape), variance)


def estimate(sample: Sequence[Likelihood], settings: Settings) -> PatchFit:
    coarsening = Coarsening.suiting(sample[0])
    findings = Findings("vb:patch", sample[0].spectra.variance, {"coarsening": coarsening.ratio})
    return PatchFit(findings, coarsening, settings.strength)
