"""Linear corrections to the network's mean, from what it leaves of the data."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.binning import binned, enlarged
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.solvers.patch.cells import BLOCK
from vbdeblur.solvers.patch.rounds import Problem

LONGEST_WAVES = 30  # their share falls as exp(−LONGEST_WAVES × L)
EXPLAINED = 2.0  # times the noise: a residual with more power than this is the network's own error
FAINT_TRUST = 0.1  # a pixel with less has had glare taken out, or is missing
SPARE = 32  # pixels, for the filters' tails


def held_to_data(data: Likelihood, problem: Problem, grid: Grid, tones: Array) -> tuple[Array, Array]:
    """The light, and its blur, after a step towards the data where they know better than the network.

    They fix the longest waves, and so the light in any large area. And beside a strong edge in clean data, they are
    finer than its 8 bits.
    """
    blurred, longest = problem.blurred(tones, grid), np.exp(-LONGEST_WAVES * grid.laplacian)
    left, allowed = problem.left(blurred), EXPLAINED * data.spectra.variance
    # Under shot noise a bright pixel weighs less, so a weighted mean would lose light.
    step = grid.forward(left if data.uniform else left / problem.trust.clip(FAINT_TRUST)) * longest
    found = ndimage.uniform_filter(binned(left * left * grid.embed(data.weights), BLOCK), 3)
    if (excess := 1 - allowed / found.clip(allowed)).any():
        step += grid.forward(left * enlarged(excess, BLOCK, grid.shape)) * (1 - longest)
    step *= problem.transfer.conj()
    return problem.light(tones) + grid.inverse(step), blurred + grid.inverse(step, problem.transfer)


def with_misfit(data: Likelihood, mean: Array, residual: Array) -> tuple[Array, Array]:
    """With the detail that the PSF could not have let through, which must not be taken for noise."""
    grid = Grid(mean.shape, data.kernel.shape, SPARE)
    share = 1 - replace(data.spectra, psf_error=0).noise(grid.laplacian) / data.spectra.noise(grid.laplacian)
    detail = grid.forward(grid.embed(residual * data.weights.clip(0, 1))) * share
    added, its_blur = (grid.inverse(detail, response)[grid.frame] for response in (1, grid.transfer(data.kernel)))
    return mean + added, residual - its_blur


def tempering(data: Likelihood, mean: Array, residual: Array, strength: float) -> Array:
    """What `strength` times the data's precision would add to the mean, were the posterior Gaussian.

    The network can't be told so: it sees the noise for itself.
    """
    grid = Grid(mean.shape, data.kernel.shape, SPARE)
    transfer = grid.transfer(data.kernel)
    pull = data.spectra.noise(grid.laplacian) / data.spectra.scene(grid.laplacian)
    gain = (1 - 1 / strength) / (power(transfer) + pull / strength)
    if strength < 1:  # the two forms are equal for a Gaussian, but only this one can't add noise
        return grid.filter(grid.extend(mean), gain * pull)[grid.frame]
    return grid.filter(grid.embed(residual * data.weights.clip(0, 1)), gain * transfer.conj())[grid.frame]
