"""`vb:patch`: alternate a Gaussian solve with the patch mixture, then let a small network correct the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vbdeblur.arrays import Array
from vbdeblur.errors import UsageError
from vbdeblur.linalg.cg import conjugate_gradients
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.settings import Settings
from vbdeblur.solvers.base import Findings, Posterior
from vbdeblur.solvers.patch_network import Draft, correct
from vbdeblur.solvers.patch_step import PatchStep

TYPICAL = (0.3, 0.03)  # a photograph that spans 1 has this much power at this value of the Laplacian
STEPS = (10, 3, 3)  # of conjugate gradients: before each pass of the mixture, then before the network
BOLD, CAUTIOUS = 2.0, 0.25  # variances of the stand-in priors, over the Wiener filter's squared error


class StandIn:
    """The posterior under a stationary Gaussian prior. It also guesses what the camera did not record."""

    def __init__(self, data: Likelihood, strength: float) -> None:
        self.grid = grid = Grid(data.values.shape, data.kernel.shape, spare=8, even=True)
        self.transfer = grid.transfer(data.kernel)
        self.passed = power(self.transfer)
        self.scene, self.noise = data.spectra.scene(grid.laplacian), data.spectra.noise(grid.laplacian) / strength
        self.values = grid.extend(data.values)
        # Slow changes in the noise are left to the mixture; the solve weighs only what stands out from them.
        self.level = None if data.uniform else _local_weight(data.weights)
        self.trust = grid.embed(data.weights if self.level is None else np.minimum(data.weights / self.level, 1))
        # Conjugate gradients needs white noise: take its level where the data and the prior compete.
        contest = self.passed * self.noise * self.scene / (self.passed * self.scene + self.noise) ** 2
        self._white = grid.mean(contest * self.noise) / grid.mean(contest)
        self._mean = grid.forward(self.values) * self.filter(self.scene / 10)

    def filter(self, prior: Array | float) -> Array:
        """From the spectrum of the data's residual to the change in the mean."""
        return self.transfer.conj() / (self.passed + self.noise / prior)

    def residual(self, centre: Array, prior: Array, steps: int) -> Array:
        """The spectrum of y − A `centre`, with y completed by the posterior where it is missing."""
        grid, blur, back = self.grid, self.transfer, self.transfer.conj()
        pull = self._white / prior
        inverse = 1 / (self.passed + pull)
        misfit = self.trust * (self.values - grid.inverse(blur * self._mean))
        self._mean = conjugate_gradients(
            lambda x: back * grid.forward(self.trust * grid.inverse(blur * x)) + pull * x,
            lambda r: inverse * r,
            self._mean,
            back * grid.forward(misfit) + pull * (centre - self._mean),
            steps,
            1e-8 * self._white,
            grid.dot,
        ).x
        misfit = self.trust * (self.values - grid.inverse(blur * self._mean))
        return grid.forward(misfit) + blur * (self._mean - centre)

    def reach(self, prior: float) -> tuple[Array, Array]:
        """Per pixel of the scene: the relative noise of the data that it draws on, and the share that is missing."""
        grid = self.grid
        draws = grid.inverse(self.filter(prior)) ** 2
        spread = grid.forward(draws / draws.sum())
        missing = grid.filter(1 - self.trust, spread).clip(0, 1)
        if self.level is None:
            return np.ones_like(missing), missing
        return grid.filter(grid.extend(1 / self.level), spread).clip(1 / 64), missing


def _local_weight(weights: Array) -> Array:
    total, squares = (ndimage.uniform_filter(w, 9, mode="nearest") for w in (weights, weights**2))
    return ((squares + 1e-4) / (total + 1e-4)).clip(1 / 16, 64)


@dataclass(frozen=True)
class PatchFit:
    findings: Findings
    strength: float
    linear_error: float  # the Wiener filter's mean squared error
    passes: tuple[tuple[float, PatchStep], ...]  # each with the cap on its stand-in's spectrum

    def solve(self, data: Likelihood) -> Posterior:
        grid, mean, draft = self.draft(data)
        change, variance = correct(grid, draft) if NET else (0, draft.deviation**2)
        return Posterior((mean + change)[grid.frame], variance[grid.frame])

    def draft(self, data: Likelihood) -> tuple[Grid, Array, Draft]:
        """The mixture's own mean, and what the network needs to correct it."""
        stand_in = StandIn(data, self.strength)
        grid, bold = stand_in.grid, BOLD * self.linear_error
        noisiness, missing = stand_in.reach(bold)
        precision = None if data.uniform else 1 / noisiness
        mean = np.full(grid.shape, data.values.mean(), np.float32)
        for turn, (cap, step) in enumerate(self.passes):
            prior = np.minimum(stand_in.scene, cap)
            change = stand_in.filter(prior) * stand_in.residual(grid.forward(mean), prior, STEPS[turn])
            anchor = tuple(part.start - start + 2 * turn for part, start in zip(grid.frame, data.origin, strict=True))
            mean, variance = step.apply(mean + grid.inverse(change), mean, precision, anchor)

        centre = grid.forward(mean)
        residual = stand_in.residual(centre, np.minimum(stand_in.scene, bold), STEPS[-1])
        filters = np.stack([stand_in.filter(bold), stand_in.filter(CAUTIOUS * self.linear_error)])
        noise, white = (grid.mean(power(filters[0]) * n) for n in (stand_in.noise, data.spectra.white / self.strength))
        filters *= np.float32([[[3]], [[12]]])  # so that the network's inputs are of similar sizes
        hints = noise * noisiness, self.linear_error * missing, np.full_like(missing, max(noise - white, 0))
        return grid, mean, Draft(
            detail=grid.inverse(centre * (grid.laplacian / (grid.laplacian + 0.1))),
            residuals=np.stack([grid.inverse(residual * f) for f in filters]),
            responses=(filters * stand_in.transfer).real,
            deviation=np.sqrt(variance),
            hints=np.sqrt(hints),
        )
NET=True

def estimate(sample: Sequence[Likelihood], settings: Settings) -> PatchFit:
    kernel, spectra = sample[0].kernel, sample[0].spectra
    if kernel.ndim != 2:
        raise UsageError("vb:patch restores flat images only: for a 3-D PSF, use vb, vb:emission or vb:tv")
    if settings.engine == "sparse":
        raise UsageError("vb:patch is matrix-free only: for --engine sparse, use smooth, vb:gaussian or vb:tv")
    grid = Grid((64, 64), kernel.shape)
    scene = spectra.scene(grid.laplacian)
    seen = settings.strength * power(grid.transfer(kernel)) / spectra.noise(grid.laplacian)
    linear_error = grid.mean(1 / (seen + 1 / scene))
    unit = float(spectra.scene(np.array(TYPICAL[0]))) / TYPICAL[1]

    def prepare(cap: float) -> tuple[float, PatchStep]:
        prior = np.minimum(scene, cap)
        return cap, PatchStep.prepare(grid, 1 / (seen + 1 / prior), prior, unit)

    findings = Findings("vb:patch", spectra.variance, {"contrast": unit**0.5})
    return PatchFit(findings, settings.strength, linear_error, (prepare(np.inf), prepare(BOLD * linear_error)))
