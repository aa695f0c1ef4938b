"""`vb`: choose the prior that suits the image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.linalg.grid import Grid
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.solvers import load_solver
from vbdeblur.solvers.base import Fit

# Light on a dark ground is skewed, in its values and in its detail. Between these two levels, the priors compete.
MAYBE_SPARSE, SURELY_SPARSE = 0.7, 4.0
CONTEST_SIDE = 160
TIE = 0.02  # of the noise's variance: a smaller lead is chance, and only the emission prior rules out dark rings
SPLIT = 0.5  # the noise that the contest adds, over the image's own


def estimate(sample: Sequence[Likelihood], settings: Settings) -> Fit:
    return load_solver(choose(sample, settings))(sample, settings)


def choose(sample: Sequence[Likelihood], settings: Settings) -> str:
    if settings.engine == "sparse":
        return "vb:tv"
    details = [_detail(data.values) for data in sample]
    skew = min(_skewness([data.values for data in sample]), _skewness(details))
    if sample[0].values.ndim > 2:
        return "vb:emission" if skew > 0 else "vb:tv"
    if skew < MAYBE_SPARSE:
        return "vb:patch"
    if skew > SURELY_SPARSE:
        return "vb:emission"
    spectra = sample[0].spectra
    if spectra.misshapen or spectra.smeared > spectra.white:  # the contest would reward fitting those faults
        return "vb:patch"
    crop = _busiest(sample[0], details[0])
    lead = _prediction_error("vb:emission", crop) - _prediction_error("vb:patch", crop)
    return "vb:patch" if lead > TIE * spectra.variance * crop.values.size else "vb:emission"


def _detail(values: Array) -> Array:
    return ndimage.uniform_filter(values, 4) - ndimage.uniform_filter(values, 16)


def _skewness(crops: Sequence[Array]) -> float:
    values = np.ravel(crops)[::3].astype(float)
    values -= values.mean()
    return float(np.mean(values * values**2) / (np.mean(values**2) ** 1.5 + 1e-30))


def _busiest(data: Likelihood, detail: Array) -> Likelihood:
    activity = ndimage.uniform_filter(abs(detail) * (data.weights > 0), CONTEST_SIDE, mode="constant")
    centre = np.unravel_index(activity.argmax(), activity.shape)
    starts = (max(0, min(c - CONTEST_SIDE // 2, n - CONTEST_SIDE)) for c, n in zip(centre, detail.shape, strict=True))
    window = tuple(slice(start, start + CONTEST_SIDE) for start in starts)
    return replace(data, values=data.values[window], weights=data.weights[window])


def _prediction_error(method: str, data: Likelihood) -> float:
    """y + a·z and y − z / a have independent noise, if z is like y's own. Restore the one, and predict the other."""
    spectra, inflation = data.spectra, 1 + SPLIT**2
    deviation = np.sqrt(spectra.variance / data.weights.clip(1e-3))
    noise = deviation * np.random.default_rng(0).standard_normal(deviation.shape, np.float32)
    noisier = replace(spectra, white=spectra.white + (inflation - 1) * spectra.variance)
    given = replace(data, values=data.values + SPLIT * noise, spectra=noisier)
    mean = load_solver(method)([given], Settings()).solve(given).mean
    grid = Grid(mean.shape, data.kernel.shape)
    predicted = grid.filter(np.pad(mean, grid.margins, "edge"), grid.transfer(data.kernel))[grid.frame]
    inside = tuple(slice(k // 3, -(k // 3) or None) for k in data.kernel.shape)
    return float((data.weights * (predicted - data.values + noise / SPLIT) ** 2)[inside].sum(dtype=float))
