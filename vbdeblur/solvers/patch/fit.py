"""`vb:patch`: on the grid that the data inform, take the posterior under the patch mixture and refine it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.linalg.grid import Grid
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import Spectra
from vbdeblur.priors.patch import patch_prior
from vbdeblur.solvers.base import Findings, Posterior
from vbdeblur.solvers.patch.coarse import Coarsening
from vbdeblur.solvers.patch.draft import Draft
from vbdeblur.solvers.patch.network import refine
from vbdeblur.solvers.patch.stand_in import hole_variance
from vbdeblur.solvers.patch.step import Stationary

SLOPES, FLAT_CAUTION = (0.8, 1.15), 4.2  # of a flat spectrum and a photograph's; the further factor for the first
# The share of the waves that are longer than a patch falls as exp(−LONG_WAVES × L). The rim adds as much again.
LONG_WAVES, RIPPLES = 10, 2.0
COARSE_WAVES = 30  # their share falls as exp(−COARSE_WAVES × L)
CAUTION = 1.15  # photographs outside the training set have this much more squared error than predicted


@dataclass(frozen=True)
class PatchFit:
    findings: Findings
    coarsening: Coarsening
    strength: float
    caution: float  # multiplies the variance

    def solve(self, data: Likelihood) -> Posterior:
        data, coarsening, shape = _at_mean_noise(data), self.coarsening, data.values.shape
        coarse = coarsening.of(data)
        draft = Draft.of(coarse, patch_prior(), self.strength)
        mean, variance = (part[draft.grid.frame] for part in refine(draft, coarsening.ratio))
        variance = (
            self.caution * coarsening.interpolate(variance, shape) + hole_variance(data) + _ripple_variance(coarse)
        )
        mean = coarsening.enlarge(mean, shape)
        return Posterior(mean + _left_in_residuals(data, mean), variance)


def _at_mean_noise(data: Likelihood) -> Likelihood:
    """The same data, with a weight of 1 for the mean noise: that is what a stationary filter meets."""
    if (factor := data.spectra.noisiness) == 1:
        return data
    scaled = {name: factor * getattr(data.spectra, name) for name in ("white", "smeared", "quantisation")}
    return replace(data, weights=data.weights * factor, spectra=replace(data.spectra, noisiness=1.0, **scaled))


def _ripple_variance(data: Likelihood) -> float:
    """Of waves longer than a patch. A long trail erases some, and only the Gaussian prior speaks of them."""
    model = Stationary.of(data, 1.0)
    return RIPPLES * model.grid.mean(np.exp(-LONG_WAVES * model.grid.laplacian) / (model.seen + 1 / model.scene))


def _left_in_residuals(data: Likelihood, mean: Array) -> Array:
    """What the prior must not take: the coarsest waves, which the data fix, and detail that the PSF misfits."""
    grid = Grid(mean.shape, data.kernel.shape, 32)
    transfer = grid.transfer(data.kernel)
    residual = data.values - grid.filter(np.pad(mean, grid.margins, "edge"), transfer)[grid.frame]
    share = transfer.conj() * np.exp(-COARSE_WAVES * grid.laplacian)
    if data.spectra.psf_error:
        share += (1 - share * transfer) * (
            1 - replace(data.spectra, psf_error=0).noise(grid.laplacian) / data.spectra.noise(grid.laplacian)
        )
    return grid.filter(grid.embed(residual * data.weights.clip(0, 1)), share)[grid.frame]


def _caution(spectra: Spectra, coarsening: Coarsening) -> float:
    """A spectrum that is still flat where a wide blur cuts it off, as small print's is, goes on unseen."""
    last, before = spectra.scene(np.array([1.5, 0.55]) / coarsening.ratio**2)
    slope = np.log(before / last) - spectra.peak_error  # print can pass for a misfit
    return CAUTION * float(np.interp(slope, SLOPES, (FLAT_CAUTION, 1))) ** min(np.log2(coarsening.ratio), 1)


def estimate(sample: Sequence[Likelihood], settings: Settings) -> PatchFit:
    coarsening = Coarsening.suiting(_at_mean_noise(sample[0]))
    findings = Findings("vb:patch", sample[0].spectra.variance, {"coarsening": coarsening.ratio})
    return PatchFit(findings, coarsening, settings.strength, _caution(sample[0].spectra, coarsening))
