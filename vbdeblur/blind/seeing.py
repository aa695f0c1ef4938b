"""The PSF of a telescope: a Moffat profile whose shape may vary across the frame, plus a table of what it misses.

The profile is fitted to each star where it lies between the pixels, so it needs no interpolation of an undersampled
core, and it carries the wings on below the noise.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from vbdeblur.blind.spots import JUDGED, MOST, Spot, shifted, weighted_median
from vbdeblur.core.arrays import Array, Shape

PEAK, LEVEL, DOWN, RIGHT, WINGS = 0, 1, 4, 5, 9  # columns of a star's parameters; 2 and 3 are the sky's slopes
FORM = slice(6, 9)  # the logarithm of the half width at half maximum, and two of ellipticity
MISFIT = 0.04  # of the profile's height: what a real star may differ by
UNLIKE = 0.2  # a PSF that differs by more from every Moffat profile is a ring, a trail or a streak
VARIES = 0.02  # RMS of the form across the frame, under which one kernel will do
NODES = 5
QUORUM = 4  # no star outweighs the one that is this far down in brightness
FEWEST = 5  # stars to each term of a polynomial


class Fitted(NamedTuple):
    parameters: Array
    variances: Array  # of those that were free
    residuals: Array


def refine(kernel: Array, spots: Sequence[Spot], frame: Shape, widest: int) -> Array | None:
    """A kernel or a field, from a first average of the stars. None if no Moffat profile is near it."""
    half = len(kernel) // 2
    start = np.zeros((1, 10))
    start[0, [PEAK, FORM.start, WINGS]] = 1, np.log(np.count_nonzero(kernel > kernel.max() / 2) / np.pi) / 2, 0.3
    typical = _fit(kernel[None] / kernel.max(), np.ones((1, *kernel.shape), bool), np.full(1, 0.02), start, 10)
    if np.linalg.norm(typical.residuals) * kernel.max() > UNLIKE * np.linalg.norm(kernel):
        return None
    spots = [spot for spot in spots if spot.whole][:MOST]
    stamps, usable = _stamps(spots, half)
    noise, start = np.array([spot.sky.noise for spot in spots]), typical.parameters.repeat(len(spots), 0)
    start[:, PEAK], start[:, LEVEL:DOWN] = stamps[:, half, half], 0
    start[:, [DOWN, RIGHT]] = [spot.middle - spot.middle.round() for spot in spots]
    brightest = _fit(stamps[:JUDGED], usable[:JUDGED], noise[:JUDGED], start[:JUDGED], 10)
    trust = 1 / (
        brightest.variances[:, WINGS] + 0.02**2 + ((brightest.parameters - start[:JUDGED])[:, FORM] ** 2).sum(1) / 10
    )
    start[:, WINGS] = weighted_median(brightest.parameters[:, WINGS], trust)
    stars = _fit(stamps, usable, noise, start, WINGS)
    places = 2 * np.array([spot.middle + spot.sky.origin for spot in spots]) / np.subtract(frame, 1) - 1
    polynomial, locus = _locus(stars, places, typical.parameters[0, FORM])
    if len(locus) < 3:
        return None
    start = stars.parameters[locus]
    start[:, FORM] = _terms(places[locus])[:, : len(polynomial)] @ polynomial
    final = _fit(stamps[locus], usable[locus], noise[locus], start, FORM.start).parameters
    wings = np.exp(final[:, FORM.start].max()) * (4 + 20 * final[0, WINGS])
    half = min(widest // 2, max(2 * half, round(wings)))
    return _kernels(polynomial, final, _table([spots[index] for index in locus[:JUDGED]], final[:JUDGED], half))


def _profiles(parameters: Array, half: int) -> Array:
    """Each star's picture on its sloping sky. WINGS is 1 / β, which is 0 for a Gaussian."""
    peak, level, tilt, lean, down, right, size, plus, cross, wings = parameters.T[..., None, None]
    rows, columns = np.arange(-half, half + 1)[:, None], np.arange(-half, half + 1)
    y, x = rows - down, columns - right
    squares = ((y * y + x * x) * np.sqrt(1 + plus**2 + cross**2) + plus * (y * y - x * x) + 2 * cross * y * x) / np.exp(
        2 * size
    )
    return peak * (1 + (2**wings - 1) * squares) ** (-1 / wings) + level + tilt * rows + lean * columns


def _fit(stamps: Array, usable: Array, noise: Array, start: Array, free: int) -> Fitted:
    """Gauss-Newton on the first `free` parameters of every star at once. Neighbours get Cauchy's weights."""
    parameters, half, count = start.copy(), stamps.shape[1] // 2, len(stamps)
    longest = np.full(free, 0.4)
    longest[:DOWN] = np.inf
    for _ in range(10):
        model = _profiles(parameters, half)
        rough = np.maximum(noise, 1.5 * np.median(abs(stamps - model), (1, 2)))  # a nebula's texture counts as noise
        variance = rough[:, None, None] ** 2 + (MISFIT * (model - parameters[:, LEVEL, None, None])) ** 2
        weights = (usable / (variance + (stamps - model) ** 2 / 5)).reshape(count, 1, -1)
        slopes = np.stack([(_profiles(parameters + 1e-4 * unit, half) - model) / 1e-4 for unit in np.eye(10)[:free]], 1)
        slopes = slopes.reshape(count, free, -1)
        curvature = (weights * slopes) @ slopes.swapaxes(1, 2)
        covariance = np.linalg.inv(curvature * (1 + 1e-3 * np.eye(free)) + 1e-12 * np.eye(free))
        step = covariance @ (weights * slopes) @ (stamps - model).reshape(count, -1, 1)
        parameters[:, :free] += step[..., 0].clip(-longest, longest)
        parameters[:, WINGS] = parameters[:, WINGS].clip(0.01, 0.7)
    variances = abs(covariance.diagonal(axis1=1, axis2=2))
    return Fitted(parameters, variances, (stamps - _profiles(parameters, half)) * usable)


def _terms(places: Array) -> Array:
    y, x = places.T
    return np.stack([np.ones_like(y), y, x, y * y, y * x, x * x], 1)


def _locus(stars: Fitted, places: Array, typical: Array) -> tuple[Array, Array]:
    """The form as a polynomial in position, of the order that the stars call for, and which of them follow it."""
    forms, variance = stars.parameters[:, FORM], stars.variances[:, FORM.start] + 0.02**2
    predicted, fits = typical, []
    for terms in (_terms(places)[:, :count] for count in (1, 3, 6)):
        for scale in (25, 9, 4, 2, 2):  # galaxies and pairs fall away as the fit closes in
            weights = 1 / (variance + ((forms - predicted) ** 2).mean(1) / scale) ** 2 * variance
            root = np.sqrt(weights)[:, None]
            polynomial = np.linalg.lstsq(root * terms, root * forms)[0]
            predicted = terms @ polynomial
        misfit = ((forms - predicted) ** 2).sum(1) / variance
        locus = np.flatnonzero((misfit < 16) & (stars.parameters[:, PEAK] > 0))
        spread = (_terms(_nodes())[:, : len(polynomial)] @ polynomial).std(0).max()
        if len(polynomial) == 1 or (len(locus) >= FEWEST * len(polynomial) and spread > VARIES):
            # Knots in a galaxy can mimic a trend, so it must explain much, and not merely be significant.
            fits.append((np.log1p(misfit / 4).sum() * len(polynomial) ** 0.25 + 2 * polynomial.size, polynomial, locus))
    return min(fits, key=lambda fit: fit[0])[1:]


def _nodes() -> Array:
    return np.indices((NODES, NODES)).reshape(2, -1).T * 2 / (NODES - 1) - 1


def _kernels(polynomial: Array, stars: Array, table: Array) -> Array:
    forms = polynomial if len(polynomial) == 1 else _terms(_nodes())[:, : len(polynomial)] @ polynomial
    parameters = np.zeros((len(forms), 10))
    parameters[:, FORM] = forms.clip(stars[:, FORM].min(0) - 0.1, stars[:, FORM].max(0) + 0.1)  # corners have no stars
    parameters[:, PEAK], parameters[:, WINGS] = 1, stars[0, WINGS]
    kernels = (_profiles(parameters, len(table) // 2) + table).clip(0)
    kernels /= kernels.sum((1, 2), keepdims=True)
    return kernels[0] if len(forms) == 1 else kernels.reshape(NODES, NODES, *table.shape)


def _table(spots: Sequence[Spot], stars: Array, half: int) -> Array:
    """What the stars agree that their profiles miss, such as rings, spikes and a halo, over the peak."""
    stamps, usable = _stamps(spots, half)
    bare = stars.copy()
    bare[:, LEVEL:DOWN] = 0
    profiles, peaks = _profiles(bare, half), stars[:, PEAK, None, None]
    residuals, outer = stamps - profiles, np.hypot(*np.indices(stamps.shape[1:]) - half) > 0.8 * half
    residuals -= np.median(residuals[:, outer], 1)[:, None, None]
    noise = np.maximum([spot.sky.noise for spot in spots], 1.5 * np.median(abs(residuals[:, outer]), 1))
    shapes = np.array(list(map(shifted, residuals * usable, stars[:, [DOWN, RIGHT]]))) / peaks
    weights = usable * peaks**2 / (noise[:, None, None] ** 2 + (MISFIT * profiles) ** 2) + 1e-12
    weights = np.minimum(weights, np.sort(weights, 0)[-min(QUORUM, len(spots))])
    table = weighted_median(shapes, weights)
    # The median's variance, from the noise or from how the stars differ.
    scatter = 3.5 * weighted_median(abs(shapes - table), weights) ** 2 * (weights**2).sum(0) / weights.sum(0) ** 2
    power = ndimage.uniform_filter(table**2 / np.maximum(scatter, 1.6 / weights.sum(0)), 3)
    return table * np.maximum(1 - 2.5 / power.clip(1e-9), 0) * ~outer


def _stamps(spots: Sequence[Spot], half: int) -> tuple[Array, Array]:
    stamps, usable = zip(*(spot.stamp((half, half)) for spot in spots), strict=True)
    return np.array(stamps), np.array(usable)
