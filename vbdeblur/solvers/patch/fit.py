"""`vb:patch`: alternate a Gaussian solve with the patch mixture, then let a small network correct the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.errors import UsageError
from vbdeblur.linalg.grid import Grid
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.patch import PatchPrior, patch_prior
from vbdeblur.solvers.base import Findings, Posterior
from vbdeblur.solvers.patch.adaptation import adapt
from vbdeblur.solvers.patch.network import Draft, correct, trained_weights
from vbdeblur.solvers.patch.stand_in import StandIn, hole_variance
from vbdeblur.solvers.patch.step import PatchStep, Stationary

STEPS = (24, 6, 4, 4)  # at most, of conjugate gradients: before each pass of the mixture, then before the network
OFFSETS = ((0, 0), (2, 2), (3, 1))  # of each pass's patches
OUTSIDE = 0.03  # of the first stand-in's precision: an edge just past the frame must not ripple within it
CAUTION = 1.1  # photographs outside the training set have this much more squared error than predicted
KEEP = 0.3  # of the pass before, whose patches lay elsewhere
TEMPER = 1.2  # overlapping patches each apply the prior, so the data count for a little more
BOLD, CAUTIOUS = 2.0, 0.25  # variances of the stand-in priors, over the Wiener filter's squared error


@dataclass(frozen=True)
class PatchFit:
    findings: Findings
    strength: float
    linear_error: float  # the Wiener filter's mean squared error
    passes: tuple[tuple[float, PatchStep], ...]  # each with the cap on its stand-in's spectrum

    @classmethod
    def of(cls, data: Likelihood, prior: PatchPrior, settings: Settings) -> PatchFit:
        strength = TEMPER * settings.strength
        model = Stationary.of(data, strength)
        caps = np.inf, BOLD * model.linear_error
        first, later = thread_map(lambda cap: (cap, PatchStep.prepare(model, cap, prior)), caps)
        findings = Findings("vb:patch", data.spectra.variance, {"contrast": model.unit**0.5})
        return cls(findings, strength, model.linear_error, (first, later, later))

    def solve(self, data: Likelihood) -> Posterior:
        grid, mean, draft = self.draft(data)
        change, variance = correct(grid, draft, trained_weights())
        return Posterior((mean + change)[grid.frame], CAUTION * variance[grid.frame] + hole_variance(data))

    def draft(self, data: Likelihood) -> tuple[Grid, Array, Draft]:
        """The mixture's own mean, and what the network needs to correct it."""
        stand_in = StandIn(data, self.strength)
        grid, bold = stand_in.grid, BOLD * self.linear_error
        noisiness, missing = stand_in.reach(bold)
        precision = None if data.uniform else 1 / noisiness
        mean, centre = np.full(grid.shape, data.values.mean(), np.float32), np.zeros_like(stand_in.transfer)
        centre[0, 0] = grid.size * mean[0, 0]
        for turn, (cap, step) in enumerate(self.passes):
            prior = np.minimum(stand_in.scene, cap)
            residual = stand_in.residual(centre, prior, STEPS[turn], 1 if turn else OUTSIDE)
            solved = mean + grid.inverse(residual, stand_in.gain(prior))
            anchor = tuple(np.array([part.start for part in grid.frame]) - data.origin + OFFSETS[turn])
            last = turn == len(self.passes) - 1
            new, *variance = step.apply(solved, mean, precision, anchor, 1 + last)
            trend = new - mean
            mean = new - KEEP * trend if turn else new
            centre = grid.forward(mean)

        residual = stand_in.residual(centre, np.minimum(stand_in.scene, bold), STEPS[-1])
        gains = np.stack([stand_in.gain(bold), stand_in.gain(CAUTIOUS * self.linear_error)])
        amplified = stand_in.passed * gains[0] ** 2
        noise, white = (grid.mean(amplified * n) for n in (stand_in.noise, data.spectra.white / self.strength))
        gains *= np.array([[[3]], [[12]]], np.float32)  # so that the network's inputs are of similar sizes
        hints = noise * noisiness, self.linear_error * missing, np.full_like(missing, max(noise - white, 0))
        draft = Draft(
            detail=grid.inverse(centre, 0.5 * grid.laplacian / (grid.laplacian + 0.1)),
            trend=3 * trend,
            residuals=np.stack([grid.inverse(residual, gain) for gain in gains]),
            responses=gains * stand_in.passed,
            deviation=np.sqrt(variance[0]),
            hints=np.sqrt(hints),
        )
        return grid, mean, draft


def estimate(sample: Sequence[Likelihood], settings: Settings) -> PatchFit:
    if sample[0].kernel.ndim != 2:
        raise UsageError("vb:patch restores flat images only: for a 3-D PSF, use vb, vb:emission or vb:tv")
    if settings.engine == "sparse":
        raise UsageError("vb:patch is matrix-free only: for --engine sparse, use smooth, vb:gaussian or vb:tv")
    return PatchFit.of(sample[0], adapt(patch_prior(), sample), settings)
