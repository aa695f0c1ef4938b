"""`vb:patch`: on the grid that the data inform, refine the Wiener filter's estimate into the posterior's moments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.linalg.grid import Grid
from vbdeblur.model.camera import IGNORED
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.missing import AROUND, DENSE, coverage_of, holes_in, local_coverage
from vbdeblur.model.wiener import local_variance, wiener_mean
from vbdeblur.solvers.base import Findings, Posterior
from vbdeblur.solvers.unrolled.coarse import Coarsening
from vbdeblur.solvers.unrolled.corrections import held_to_data, tempering, with_misfit
from vbdeblur.solvers.unrolled.encoding import Encoding
from vbdeblur.solvers.unrolled.network import TILE, refine
from vbdeblur.solvers.unrolled.start import SPARE, physics_of, pose

# The network is told of a field's mean blur, and takes what is blurred more for a plainer scene. So the ratio of the
# local Wiener variance to the mean one counts nearly twice: this power of it fits lenses and rolled cameras best.
LOCAL_BLUR = 1.7
SCATTERED_STEPS = 100  # at most, of conjugate gradients


class Calibration(NamedTuple):
    """From the network's variance v to the one that is reported: v (factor + more × v / (v + knee)).

    A large error is of detail that the blur erased, such as print. That is all ink or all paper, so its tails are far
    longer than a Gaussian's.
    """

    factor: float
    more: float
    knee: float  # for an image that spans 1

    def __call__(self, variance: Array) -> Array:
        return variance * (self.factor + self.more * variance / (variance + self.knee))


CALIBRATION = Calibration(factor=1.18, more=2.2, knee=0.03)  # `training.calibration` fits it


@dataclass(frozen=True)
class NetworkFit:
    findings: Findings
    coarsening: Coarsening
    strength: float
    calibration: Calibration = CALIBRATION

    def solve(self, data: Likelihood) -> Posterior:
        recorded, coarsening, shape = data.values, self.coarsening, data.operator.output_shape
        data = at_mean_noise(densified(data))
        coarse, black = coarsening.of(data), Encoding.of(data.levels).black
        operator = coarse.operator.padded(SPARE, TILE)
        problem = pose(coarse, operator, coarsening.ratio)
        encoded, variance = refine(problem, physics_of(operator, coarse.spectra), operator.grid)
        light, predicted = held_to_data(coarse, operator, problem, encoded)
        mean = coarsening.enlarge(light + black, shape)
        residual = recorded - coarsening.enlarge(predicted + black * operator.flat_field, data.values.shape)
        variance = self.calibration(variance * local_variance(operator, coarse.spectra) ** LOCAL_BLUR)
        variance *= operator.scale  # it has never met aliasing, and is too sure by about this much
        if problem.gamma is not None:
            variance *= (problem.linear + 2 * problem.gamma * abs(encoded))[operator.grid.frame] ** 2
        variance = coarsening.interpolate(variance, shape) + _hole_variance(data)
        if not np.ptp(data.values):  # no photograph is without noise, so this would show the network's biases
            mean, residual = operator.lift(data.values).copy(), np.zeros_like(residual)
        if data.saturated is not None:
            residual -= data.saturated * residual.clip(max=0)
            # Any brighter scene would fit as well, and the network was never asked how much brighter.
            bound, values = map(data.operator.lift, (data.saturated * (data.weights > IGNORED), data.values))
            mean -= bound * (mean - values).clip(0)
        if data.spectra.psf_error.found:
            mean, residual = with_misfit(data, mean, residual)
        if self.strength != 1:  # the check is left to judge the posterior mean
            change = tempering(data, mean, residual, self.strength)
            mean, variance = mean + change, variance + ndimage.uniform_filter(change**2, 3).clip(0)
        return Posterior(mean, variance, residual=residual)


def estimate(sample: Sequence[Likelihood], settings: Settings) -> NetworkFit:
    coarsening = Coarsening.suiting(at_mean_noise(densified(sample[0])))
    findings = Findings("vb:patch", sample[0].spectra.variance, {"coarsening": coarsening.ratio})
    return NetworkFit(findings, coarsening, settings.strength)


def densified(data: Likelihood) -> Likelihood:
    """Scattered pixels, as noisier ones everywhere: the network was trained on those.

    Each value is the Wiener prediction, plus the residual over the share of the pixels that have one.
    """
    if (typical := coverage_of(data.weights)) > DENSE:
        return data
    operator, present = data.operator.padded(SPARE), data.weights > 0
    predicted = operator.apply(wiener_mean(data, operator, steps=SCATTERED_STEPS)[operator.grid.scene])
    shares = local_coverage(data.weights)
    values = predicted + present * (data.values - predicted) / shares.clip(typical / 2)
    weights = ndimage.uniform_filter(data.weights, AROUND, axes=(-2, -1)) * (shares > typical / 4)
    spectra = replace(data.spectra, noisiness=data.spectra.noisiness / typical)
    return replace(data, values=values, weights=weights, spectra=spectra)


def at_mean_noise(data: Likelihood) -> Likelihood:
    """The same data, with a weight of 1 for the mean noise: that is what a stationary filter meets."""
    if (factor := data.spectra.noisiness) == 1:
        return data
    scaled = {name: factor * getattr(data.spectra, name) for name in ("white", "smeared", "quantisation")}
    return replace(data, weights=data.weights * factor, spectra=replace(data.spectra, noisiness=1.0, **scaled))


def _hole_variance(data: Likelihood) -> Array | float:
    """Deep in a hole, the scene's waves that are shorter than the distance to any data are unknown.

    The network can't see that far, so this comes on top of its own variance.
    """
    if not holes_in(weights := data.operator.lift(data.weights)).any():
        return 0.0
    grid, depths = Grid((128, 128), (1, 1)), np.array([2, 4, 8, 16, 32, 64])
    scene = data.spectra.scene(grid.laplacian) * (grid.laplacian > 0)
    unknown = np.array([grid.mean(scene * np.expm1(-grid.laplacian * depth**2 / 2) ** 2) for depth in depths])
    depth = ndimage.distance_transform_edt(weights == 0)
    return np.interp(depth, depths, unknown - unknown[0]).astype(np.float32)
