"""Linear corrections to the network's mean, from the residual that it leaves."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.binning import binned, enlarged
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.operators.base import Operator
from vbdeblur.solvers.unrolled.conditioning import BLOCK
from vbdeblur.solvers.unrolled.stages import Problem

LONGEST_WAVES = 30  # their share falls as exp(−LONGEST_WAVES × L)
EXPLAINED = 2.0  # times the noise: a residual with more power than this is the network's own error
FAINT_WEIGHT = 0.1  # a pixel with less has had glare taken out, or is missing
SPARE = 32  # pixels, for the filters' tails


def held_to_data(data: Likelihood, operator: Operator, problem: Problem, encoded: Array) -> tuple[Array, Array]:
    """The light in the frame, and its blur, after a gradient step where the data know better than the network.

    They fix the longest waves, and so the light in any large area. And beside a strong edge in clean data, they are
    finer than its 8 bits.
    """
    grid = operator.grid
    spectrum, longest = grid.forward(problem.light(encoded)), np.exp(-LONGEST_WAVES * grid.laplacian)
    residual, allowed = problem.residual(operator.predict(spectrum)), EXPLAINED * data.spectra.variance
    # Under Poisson noise a bright pixel weighs less, so a weighted mean would lose light.
    step = operator.gather(residual if data.uniform else residual / problem.weights.clip(FAINT_WEIGHT)) * longest
    found = ndimage.uniform_filter(binned(residual * residual * data.weights, BLOCK), 3, axes=(-2, -1))
    if (excess := 1 - allowed / found.clip(allowed)).any():
        step += operator.gather(residual * enlarged(excess, BLOCK, residual.shape)) * (1 - longest)
    spectrum += step / np.float32(operator.density)
    return grid.inverse(spectrum, 1, grid.frame), operator.predict(spectrum)


def with_misfit(data: Likelihood, mean: Array, residual: Array) -> tuple[Array, Array]:
    """With the detail that the PSF could not have let through, which must not be taken for noise."""
    operator = data.operator.padded(SPARE)
    grid, exact = operator.grid, replace(data.spectra, psf_error=replace(data.spectra.psf_error, found=0))
    share = 1 - exact.noise(grid.laplacian) / data.spectra.noise(grid.laplacian)
    detail = grid.forward(operator.lift(residual * data.weights.clip(0, 1)), grid.frame) * share
    return mean + grid.inverse(detail, 1, grid.frame), residual - operator.predict(detail)


def tempering(data: Likelihood, mean: Array, residual: Array, strength: float) -> Array:
    """What `strength` times the data's precision would add to the mean, were the posterior Gaussian.

    The network can't be told so: it sees the noise for itself.
    """
    operator = data.operator.padded(SPARE)
    grid = operator.grid
    if strength < 1:  # the two gradients are equal for a Gaussian, but only the prior's can't add noise
        gradient = grid.forward(grid.extend(mean)) * data.spectra.penalty(grid.laplacian)
    else:
        gradient = operator.gather(residual * data.weights.clip(0, 1))
    (step,) = operator.solver([lambda laplacian: data.spectra.penalty(laplacian) / strength])(gradient)
    return (1 - 1 / strength) * step[grid.frame]
