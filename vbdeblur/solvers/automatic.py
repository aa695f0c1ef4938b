"""`vb`: choose between the prior for photographs and that for light on a dark ground.

The log odds on `vb:emission` are a weighted sum of what the sample looks like, and of how much better that prior
predicts data that it was not given. The last term is bounded, so it is measured only where it could decide.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.binning import binned
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.sample import spread_crops
from vbdeblur.optics.measured import mean_reach
from vbdeblur.solvers import load_solver
from vbdeblur.solvers.base import Fit, residual_of
from vbdeblur.solvers.emission.pointedness import pointedness


class Looks(NamedTuple):
    """What a sample looks like; or the weight of each in the log odds."""

    constant: float
    skew: float  # of its values
    detail_skew: float  # of its detail at the PSF's scale: points of light stand up from their ground
    pointed_skew: float  # that, times the pointedness
    photograph: float  # 1 if it has 8 bits


# `training.choice` fits these.
WEIGHTS, LEAD_WEIGHT = Looks(constant=-3.21, skew=1.81, detail_skew=0.22, pointed_skew=0.26, photograph=-1.79), 1.76
RIVALS = "vb:patch", "vb:emission"
CROPS, SIDE = 3, 96  # that the test restores
SPLIT = 0.5  # the noise that the test adds, over the image's own
CLEAR_LEAD = 0.05  # of the noise's variance
CHANCE = 3  # standard errors of a skew


def estimate(sample: Sequence[Likelihood], settings: Settings) -> Fit:
    return load_solver(choose(sample, settings))(sample, settings)


def choose(sample: Sequence[Likelihood], settings: Settings, eight_bits: bool = False) -> str:
    if settings.engine == "sparse":
        return "vb:tv"
    if sample[0].kernel.ndim > 2:  # the network takes only planes
        return "vb:emission" if min(_skews(sample, -CHANCE)) > 0 else "vb:tv"  # that is, unless it is dark on bright
    if settings.linear_light:  # only a photograph's curve is undone
        return "vb:patch"
    log_odds = float(np.dot(WEIGHTS, looks_of(sample, eight_bits)))
    if abs(log_odds) < LEAD_WEIGHT:
        log_odds += LEAD_WEIGHT * lead_of_emission(sample)
    return RIVALS[log_odds > 0]


def looks_of(sample: Sequence[Likelihood], eight_bits: bool) -> Looks:
    skew, detail_skew = np.arcsinh(_skews(sample)).clip(0).tolist()
    pointed = pointedness(sample) * detail_skew if detail_skew > 0.5 else 0.0
    return Looks(1, skew, detail_skew, pointed, float(eight_bits))


def lead_of_emission(sample: Sequence[Likelihood]) -> float:
    """From −1 to 1."""
    crops = [
        sample[index].crop(region) for index, region in spread_crops([data.values for data in sample], SIDE, CROPS)
    ]
    errors = thread_map(lambda pair: _prediction_error(*pair), [(rival, crop) for rival in RIVALS for crop in crops])
    patch, emission = np.reshape(errors, (2, -1))
    return float(np.clip(2 * np.mean(np.tanh((patch - emission) / CLEAR_LEAD)), -1, 1))


def _skews(sample: Sequence[Likelihood], chance: float = CHANCE) -> tuple[float, float]:
    """In bins about as wide as the PSF, which faint stars stand out in."""
    side = int(np.clip(2 * np.mean(mean_reach(sample[0].kernel ** 2)[-2:]) + 1, 2, 6))
    values = np.array([binned(data.values, side) for data in sample])
    noise = sample[0].spectra.variance * sample[0].spectra.noisiness / side**2
    detail = values - ndimage.uniform_filter(values, 5, axes=(-2, -1))
    return _skewness(values, noise, chance), _skewness(detail, noise, chance)


def _skewness(values: Array, noise: float, chance: float) -> float:
    """Of the scene, whose faint stars the noise would hide; less so many standard errors."""
    values = values.ravel() - values.mean(dtype=float)
    variance = np.mean(values**2)
    third = np.mean(values * values**2) - chance * np.sqrt(6 * min(noise, variance) ** 3 / values.size)
    return float(third / (max(variance - noise, 0.05 * noise) ** 1.5 + 1e-30))


def _prediction_error(method: str, data: Likelihood) -> float:
    """y + a·z and y − z / a have independent noise, if z is like y's own. Restore the one, and predict the other."""
    spectra = data.spectra
    deviation = np.sqrt(spectra.variance / data.weights.clip(1e-3))
    noise = deviation * np.random.default_rng(0).standard_normal(deviation.shape, np.float32)
    noisier = replace(spectra, white=spectra.white + SPLIT**2 * spectra.variance)
    given = replace(data, values=data.values + SPLIT * noise, spectra=noisier)
    solver = load_solver(method)([given], Settings(variance=False))
    predicted = given.values - residual_of(given, solver.solve(given))
    margins = (min(k // 3, n // 4) for k, n in zip(data.kernel.shape, predicted.shape, strict=True))
    inside = tuple(slice(margin, -margin or None) for margin in margins)
    return (
        float((data.weights * (predicted - data.values + noise / SPLIT) ** 2)[inside].mean(dtype=float))
        / spectra.variance
    )
