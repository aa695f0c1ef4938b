"""The posterior under the patch mixture, with what the network needs to refine it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.patch import PatchPrior
from vbdeblur.solvers.patch.stand_in import StandIn
from vbdeblur.solvers.patch.step import PatchStep, Stationary

STEPS = (24, 5)  # at most, of conjugate gradients: before the mixture, and after it
OUTSIDE = 0.03  # of the first stand-in's precision: an edge just past the frame must not ripple within it
TEMPER = 1.2  # overlapping patches each apply the prior, so the data count for a little more
BOLD, CAUTIOUS = 2.0, 0.25  # variances of the priors behind the two residuals, over the Wiener filter's squared error


@dataclass(frozen=True)
class Draft:
    """On the whole grid."""

    grid: Grid
    mean: Array
    wiener: Array  # the mean under the Gaussian stand-in
    variance: Array
    detail: Array  # the mean, less its local average
    residuals: Array  # (2, ...): what the data say should be added to the mean, through a bold and a cautious filter
    responses: Array  # (2, ...): spectra of how much of a change those filters would see
    hints: Array  # (3, ...) per cell: the sizes of the residuals' noise, of the error from missing data, of model error
    borrowed: Array | None  # (2, ...), for a chroma: the detail that luma suggests, and luma's edges

    @classmethod
    def of(cls, data: Likelihood, prior: PatchPrior, strength: float = 1.0) -> Draft:
        """Solve under a Gaussian stand-in, then swap that for the mixture."""
        model, stand_in = Stationary.of(data, TEMPER * strength), StandIn(data, TEMPER * strength)
        grid, scene, error = stand_in.grid, stand_in.scene, model.linear_error
        noisiness, missing = stand_in.reach(BOLD * error)
        level, centre = float(data.values.mean()), np.zeros_like(stand_in.transfer)
        centre[0, 0] = grid.size * level
        residual = stand_in.residual(centre, scene, STEPS[0], OUTSIDE)
        wiener = level + grid.inverse(residual, stand_in.gain(scene))
        anchor = tuple(part.start - start for part, start in zip(grid.frame, data.origin, strict=True))
        precision = None if data.uniform else 1 / noisiness
        mean, variance = PatchStep.prepare(model, prior).apply(wiener, level, precision, anchor)

        centre, high_pass = grid.forward(mean), grid.laplacian / (grid.laplacian + 0.1)
        residual = stand_in.residual(centre, np.minimum(scene, BOLD * error), STEPS[1])
        gains = np.stack([stand_in.gain(BOLD * error), stand_in.gain(CAUTIOUS * error)])
        amplified = stand_in.passed * gains[0] ** 2
        noise, white = (grid.mean(amplified * n) for n in (stand_in.noise, data.spectra.variance / TEMPER / strength))
        hints = noise * noisiness[::2, ::2], error * missing[::2, ::2], np.float32(max(noise - white, 0))
        borrowed = None
        if data.guide is not None:
            seen = stand_in.passed * stand_in.gain(scene)
            borrowed = _borrow(
                grid, grid.forward(grid.extend(data.guide)) * high_pass, seen, grid.filter(wiener, high_pass)
            )
        return cls(
            grid,
            mean,
            wiener,
            variance,
            grid.inverse(centre, high_pass),
            np.stack([grid.inverse(residual, gain) for gain in gains]),
            gains * stand_in.passed,
            np.sqrt(np.broadcast_arrays(*hints)),
            borrowed,
        )


def _borrow(grid: Grid, luma: Array, seen: Array, chroma: Array) -> Array:
    """Regress the chroma's detail on as much of luma's as the blur would pass, and apply that slope to the rest."""
    whole, passed = grid.inverse(luma), grid.inverse(luma, seen)
    window = np.exp(-3 * grid.laplacian)
    shared, power, contrast = (grid.filter(product, window) for product in (chroma * passed, passed**2, whole**2))
    least = 0.02 * float(power.mean()) + 1e-12
    return np.stack([shared / (abs(power) + least) * (whole - passed), whole / np.sqrt(abs(contrast) + least)])
