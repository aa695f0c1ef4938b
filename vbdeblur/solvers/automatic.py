"""`vb`: choose the prior that predicts the image best."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.solvers import load_solver
from vbdeblur.solvers.base import Fit, residual_of
from vbdeblur.solvers.emission.pointedness import pointedness

RIVALS = "vb:patch", "vb:emission"
SKEWS = 1.0, 4.0  # light on a dark ground is more skewed than the first, and photographs seldom reach the second
UNCOUNTED = 2.5  # the least, where no shot noise says that the values count light: white print is skewed too
CONTEST_SIDE = 112
# The lead that the patch prior needs, in the noise's variance: at those two skews, and what points add, and counts
# on a dark ground.
# Erasing faint stars predicts a little better, and loses their flux.
HANDICAPS, FOR_POINTS, FOR_COUNTS = (-0.03, 0.01), 0.1, 0.15
SPLIT = 0.5  # the noise that the contest adds, over the image's own


def estimate(sample: Sequence[Likelihood], settings: Settings) -> Fit:
    return load_solver(choose(sample, settings))(sample, settings)


def choose(sample: Sequence[Likelihood], settings: Settings, is_photograph: bool = False) -> str:
    if settings.engine == "sparse":
        return "vb:tv"
    flat = sample[0].values.ndim == 2
    values = np.array([_binned(data.values) for data in sample])
    noise = sample[0].spectra.variance / 4
    skew = min(_skewness(values, noise), _skewness(_detail(values), noise))
    spectra = sample[0].spectra
    counted = spectra.noisiness > 1 or sample[0].weights.max() > 1  # shot noise says that the values count light
    faint = values.var() < 4 * noise  # such light shows no shot noise, or little else
    if skew < SKEWS[0] * flat / spectra.noisiness:
        return "vb:patch" if flat else "vb:tv"
    points = pointedness(sample) if flat else 0.0
    if not flat or (points == 1 and skew > SKEWS[1]):  # in a contest, one star that the PSF misfits would decide
        return "vb:emission"
    if skew < UNCOUNTED and not (counted or (faint and points == 1)):
        return "vb:patch"
    if settings.linear_light or is_photograph:  # a photograph at night is as skewed in its light as a specimen is
        return "vb:patch"
    if spectra.quantisation or spectra.smeared > spectra.white:  # a contest would reward fitting such noise
        return "vb:emission" if skew > SKEWS[1] else "vb:patch"
    crop = _busy_crop(sample[0])
    patch, emission = thread_map(lambda method: _prediction_error(method, crop), RIVALS)
    dark = counted and max(skew, spectra.noisiness) > UNCOUNTED and not faint
    lead = (emission - patch) / (crop.spectra.variance * crop.values.size)
    return (
        "vb:patch"
        if lead > np.interp(skew, SKEWS, HANDICAPS) + FOR_POINTS * points + FOR_COUNTS * dark
        else "vb:emission"
    )


def _binned(values: Array) -> Array:
    padded = np.pad(values, [(0, 0)] * (values.ndim - 2) + [(1, 0)] * 2, "edge")
    rows = padded[..., :-1:2, :] + padded[..., 1::2, :]
    return (rows[..., :-1:2] + rows[..., 1::2]) / 4


def _detail(values: Array) -> Array:
    return values - ndimage.uniform_filter(values, 8, axes=(-2, -1))


def _skewness(values: Array, noise: float) -> float:
    """Of the scene, whose faint stars the noise would hide; less what chance could give."""
    values = values.ravel() - values.mean(dtype=float)
    variance = np.mean(values**2)
    third = np.mean(values * values**2) - 3 * np.sqrt(6 * min(noise, variance) ** 3 / values.size)
    return float(third / (max(variance - noise, 0.05 * noise) ** 1.5 + 1e-30))


def _busy_crop(data: Likelihood) -> Likelihood:
    """Where most pixels stand out from the noise: one bright thing must not speak for the whole image."""
    detail = abs(_detail(_binned(data.values))) * np.sqrt(4 * data.weights[::2, ::2] / data.spectra.variance)
    activity = ndimage.uniform_filter(np.log1p(detail**2), CONTEST_SIDE // 2, mode="constant")
    centre = 2 * np.array(np.unravel_index(activity.argmax(), activity.shape))
    starts = np.minimum(centre - CONTEST_SIDE // 2, np.subtract(data.values.shape, CONTEST_SIDE)).clip(0).tolist()
    return data.crop(tuple(slice(start, start + CONTEST_SIDE) for start in starts))


def _prediction_error(method: str, data: Likelihood) -> float:
    """y + a·z and y − z / a have independent noise, if z is like y's own. Restore the one, and predict the other."""
    spectra = data.spectra
    deviation = np.sqrt(spectra.variance / data.weights.clip(1e-3))
    noise = deviation * np.random.default_rng(0).standard_normal(deviation.shape, np.float32)
    noisier = replace(spectra, white=spectra.white + SPLIT**2 * spectra.variance)
    given = replace(data, values=data.values + SPLIT * noise, spectra=noisier)
    predicted = given.values - residual_of(given, load_solver(method)([given], Settings()).solve(given))
    margins = (min(k // 3, n // 4) for k, n in zip(data.kernel.shape, predicted.shape, strict=True))
    inside = tuple(slice(margin, -margin or None) for margin in margins)
    return float((data.weights * (predicted - data.values + noise / SPLIT) ** 2)[inside].sum(dtype=float))
