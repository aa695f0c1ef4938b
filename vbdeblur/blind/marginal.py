"""Climb a kernel's marginal likelihood under the default method's prior, which is empirical Bayes.

The gradient is the posterior mean of x ⋆ (y − k ∗ x) (Levin et al. 2011). That is the mean's own term, less one of the
posterior's covariance, without which no blur at all fits best. The covariance times the blur is the noise's variance
times the mean's Jacobian, so a second restoration with a little more noise measures it.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from vbdeblur.blind import kernels
from vbdeblur.blind.pyramid import Crop
from vbdeblur.blind.trial import Trial
from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.differences import differences
from vbdeblur.linalg.grid import Grid, power

NOISES = np.geomspace(0.025, 0.005, 4)  # at least, in each round: under less, a restoration hides the kernel's error
PROBE = 0.7  # of the noise's standard deviation: the solver's rounding would drown much less
SOFTNESS = 0.4  # to start with, as a variance in pixels: the scene's own, which is fitted beside the kernel
UNKNOWN = 0.1  # the share of a wave's power that the prior can't predict from the other waves
MOMENTUM, FAINT = 0.5, 0.02


def likeliest(kernel: Array, crop: Crop) -> Array:
    """From a `kernel` that is roughly right."""
    kernel = ahead = kernels.reframe(kernel, 3).astype(np.float32)
    trial, grid, softness = Trial(crop, kernel), Grid(crop.values.shape, kernel.shape, 8), SOFTNESS
    spectra, laplacian, rng = trial.spectra(kernel), grid.laplacian, np.random.default_rng(0)
    rim, unknown = max(kernel.shape) // 4 + 1, UNKNOWN * spectra.scene(laplacian)
    weights = grid.embed(np.pad(trial.weights[rim:-rim, rim:-rim], rim))
    deviation = np.divide(1, np.sqrt(trial.weights), out=0 * trial.weights, where=trial.weights > 0)
    tilt = (laplacian + 0.05) ** -0.5  # so that no band's curvature dwarfs the others'

    def edges(image: Array, times: Array | float = 1) -> Array:
        return np.array([grid.forward(times * each) for each in differences(grid.extend(image), 1)])

    for noise in np.maximum(NOISES**2, trial.noise).tolist():
        transfer = grid.transfer(ahead) * (soft := np.exp(-softness / 2 * laplacian))
        probe = PROBE * noise**0.5 * deviation * rng.standard_normal(deviation.shape, np.float32)
        restore = partial(trial.restored, grid.lags(transfer, kernel.shape), replace(spectra, white=noise, smeared=0))
        (mean, residual), (probed, _) = thread_map(restore, [0 * probe, probe])
        spread = (edges(probed - mean).conj() * edges(probe, weights)).sum(0) / PROBE**2
        downhill = tilt * ((edges(mean).conj() * edges(residual, weights)).sum(0) - spread)
        # Where the data decide the scene, it follows the kernel, so a step can be longer than it would be in EM.
        free = noise / (unknown * power(transfer) + noise)
        curvature = power(edges(mean, np.sqrt(weights))).sum(0) * np.sqrt(free.clip(0.1))
        curvature = tilt * (curvature + laplacian * float(weights.sum()) * unknown * free)
        softer = -laplacian / 2 * transfer
        step = max(grid.dot(softer, downhill) / (grid.dot(softer, curvature * softer) + 1e-20), -softness)
        softness = max(softness + (1 + MOMENTUM) * step, 0)
        better = kernels.descend(ahead, grid, soft**2 * curvature, soft * (downhill - step * curvature * softer), 30)
        last, kernel = kernel, kernels.despeckle(better, FAINT)
        ahead = (kernel + MOMENTUM * (kernel - last)).clip(0)
        ahead /= ahead.sum()
    return kernel
