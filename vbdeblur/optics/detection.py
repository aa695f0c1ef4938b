"""Tell the light of a recorded PSF from its noise and its hot pixels."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vbdeblur.core.arrays import Array
from vbdeblur.errors import UsageError

MIN_WIDTH = 9  # anything narrower has too few outer pixels to show a background
SIGNIFICANT, CERTAIN = 4, 6  # standard deviations: beside other light, and anywhere in a large stack
BLACK = 0.03  # share of empty windows from which a picture is computed; noise leaves a fifteenth of that
LONE_PHOTONS = 5  # lit pixels with no lit neighbour, from which a black ground may be a dark frame
SMOOTH = 0.3  # correlation in sign of neighbouring second differences; white noise has −0.46, and a formula near 1
SHOULDER = 0.1  # of its peak: even an undersampled spot gives a neighbouring pixel so much
WINDOWS = (1, 3, 5, 9, 17)  # widths over which faint light is pooled
RINGS = 1.25  # ratio of a ring's outer radius to its inner one
SCALES = (1, 2, 4)  # the matched filters' standard deviations, in pixels
ELONGATION = 1.5  # of a focus along the axis, in voxels
CLEAR = 30  # standard deviations at which a filter needs no wider one
FAINTEST = 20  # signal-to-noise ratio of a whole PSF, below which restoring with it does harm
SAMPLE = 2**20  # values that the noise is measured on


class PixelNoise(NamedTuple):
    deviation: float
    quantum: float  # third cumulant over variance: one photon's value if the noise is Poisson, and 0 if Gaussian

    def limit(self, sigmas: float, count: Array | float = 1) -> Array:
        """What a sum of `count` pixels exceeds as seldom as a Gaussian does `sigmas` (Cornish and Fisher)."""
        return np.asarray(sigmas * self.deviation * np.sqrt(count) + self.quantum * (sigmas**2 - 1) / 6)


def noise_of(values: Array) -> PixelNoise | None:
    """None for a picture that was computed or cleaned: it is symmetric, smooth, speckled or black in places."""
    if min(values.shape[-2:]) < MIN_WIDTH or _is_symmetric(values):
        return None
    planes = values.reshape(-1, *values.shape[-2:])
    planes = planes[:: math.ceil(values.size / SAMPLE)]
    bumps = planes[:, 1:-1, 1:-1] - (planes[:, 1:-1, :-2] + planes[:, 1:-1, 2:]) / 2
    beside = planes[:, :-2, 1:-1] + planes[:, 2:, 1:-1]
    dark = beside <= np.quantile(beside, 0.15)  # by other rows, whose noise is not the bumps'
    signs = np.sign(bumps[..., 1:] * bumps[..., :-1])[dark[..., 1:]]
    if signs.sum() >= SMOOTH * np.count_nonzero(signs) or _has_black_patches(planes):
        return None
    usual = bumps[dark][is_usual(bumps[dark])].astype(float)
    variance = np.mean(usual**2) / 1.5  # the sums of the squares and cubes of 1, −½, −½
    darkest = planes[:, 1:-1, 1:-1][dark]
    # Fringes and speckle fall to 0, but unlike noise they neither cross it nor come in steps.
    if not variance or (0 < planes.min() < math.sqrt(variance) / 3 and not _is_in_steps(darkest)):
        return None
    error = math.sqrt(variance * 90 / usual.size)  # of the quantum, were the noise Gaussian
    return PixelNoise(math.sqrt(variance), max(float(np.mean(usual**3) / 0.75 / variance) - 2 * error, 0))


def is_usual(residuals: Array) -> Array:
    """Which are not outliers. Zeros don't set the scale, since most pixels of a dark frame may count no photon."""
    sizes = abs(residuals)
    return sizes <= 6 * np.median(sizes[sizes > 0]) if sizes.any() else sizes == 0


def without_hot_pixels(values: Array, noise: PixelNoise) -> Array:
    """Spikes with no shoulders, up or down, become the median around them. The middle may be a very sharp PSF."""
    planes = values.reshape(-1, *values.shape[-2:]).copy()
    for plane in planes:
        padded = np.pad(plane, 2, "reflect")
        sides = np.array([padded[1:-3, 2:-2], padded[3:-1, 2:-2], padded[2:-2, 1:-3], padded[2:-2, 3:-1]])
        for sign, nearest in ((1, sides.max(0)), (-1, sides.min(0))):
            places = np.argwhere(sign * (plane - nearest) > noise.limit(SIGNIFICANT))
            rows, columns = places[abs(places - np.array(plane.shape) // 2).max(1) > 1].T
            around = sliding_window_view(padded, (5, 5))[rows, columns].reshape(-1, 25)
            level = np.median(around, 1)
            spread = np.maximum(1.5 * np.median(abs(around - level[:, None]), 1), noise.deviation)
            spike, shoulder = (sign * (each[rows, columns] - level) for each in (plane, nearest))
            is_hot = (spike > np.maximum(CERTAIN * spread, noise.limit(CERTAIN))) & (
                shoulder - 2 * spread < SHOULDER * spike
            )
            plane[rows[is_hot], columns[is_hot]] = level[is_hot]
    return planes.reshape(values.shape)


class Matched(NamedTuple):
    """Light through a Gaussian filter about as wide as its spots."""

    response: Array
    noise: PixelNoise  # of the response
    scale: float


def matched_filter(light: Array, noise: PixelNoise) -> Matched:
    """Of planes with no background. The narrowest filter that shows a spot clearly, or else the one that does best."""
    from scipy.ndimage import gaussian_filter

    tried = []
    for scale in SCALES:
        sigmas = np.array([ELONGATION * scale * (len(light) > 1), scale, scale])
        response = gaussian_filter(light, sigmas, mode="constant", truncate=3)
        averaged = np.prod(2 * math.sqrt(math.pi) * sigmas[sigmas > 0])  # the number of pixels, in effect
        sample = response[:, ::scale, ::scale].ravel()[:: math.ceil(light.size / SAMPLE)]
        measured = 1.48 * np.median(abs(sample - np.median(sample)))  # with any smear, and any lumps in the background
        deviation = max(float(measured), noise.deviation / math.sqrt(averaged))
        tried.append(Matched(response, PixelNoise(deviation, 2 * noise.quantum / averaged), scale))
        if response.max() > tried[-1].noise.limit(CLEAR):
            return tried[-1]
    return max(tried, key=lambda each: float(each.response.max() / each.noise.limit(CERTAIN)))


def window_noise(residuals: Array, used: Array, noise: PixelNoise) -> list[PixelNoise]:
    """For each of `WINDOWS`, the white noise that would make its sums scatter as those of the `used` residuals do."""
    deviations = [noise.deviation]
    for width in WINDOWS:
        total, count = (_window_sums(part, width)[used] for part in (residuals * used, 1.0 * used))
        scores = total / np.sqrt(count)
        deviations.append(max(deviations[-1], math.sqrt(np.mean(scores[is_usual(scores)] ** 2))))
    return [PixelNoise(deviation, noise.quantum) for deviation in deviations[1:]]


def light_above_noise(values: Array, noises: list[PixelNoise], radius: Array, weights: Array | float = 1.0) -> Array:
    """The best guess at the light in values that have no background. A pixel's variance is the noise's over its weight.

    Each pixel gets the mean of the smallest window in which it stands out from the noise, or else of such a ring about
    the axis, from which `radius` is the distance. Setting negative pixels to 0 would instead leave a new pedestal.
    """
    from scipy.ndimage import binary_propagation

    light, certain = np.zeros_like(values), np.zeros(values.shape, bool)
    for width, noise in zip(WINDOWS, noises, strict=True):
        limit = noise.limit(CERTAIN, _window_sums(np.broadcast_to(weights, values.shape), width).clip(1))
        certain |= _window_sums(values * weights, width) > limit
    pools = [
        (partial(_window_sums, width=width), noise, SIGNIFICANT) for width, noise in zip(WINDOWS, noises, strict=True)
    ]
    pools[3:3] = [(partial(ring_sums, radius=radius, planes=n), noises[-2], SIGNIFICANT - 1) for n in (1, 3, 9)]
    for sums, noise, sigmas in pools:
        faint = (light == 0) * weights
        total, count = sums(values * faint), sums(faint).clip(1e-6)
        light = np.where((faint > 0) & (total > noise.limit(sigmas, count)), total / count, light)
    return light * binary_propagation(certain & (light > 0), mask=light > 0)


def ring_sums(values: Array, radius: Array, planes: int = 1) -> Array:
    """Over each pixel's ring, in so many planes."""
    from scipy.ndimage import uniform_filter1d

    rings = (np.log(radius.clip(1)) // math.log(RINGS)).astype(int)
    sums = np.array([np.bincount(rings.ravel(), plane) for plane in values.reshape(-1, rings.size)])
    return (planes * uniform_filter1d(sums, planes, 0, mode="constant"))[:, rings].reshape(values.shape)


def check_brightness(light: Array, noise: PixelNoise, name: str, weights: Array | float = 1.0) -> None:
    """Refuse light whose total, through its own matched filter, is too uncertain."""
    power = weights * light.astype(float) ** 2
    variance = np.sum(power * (noise.deviation**2 + noise.quantum * light))
    if (ratio := power.sum() / math.sqrt(variance or 1)) < FAINTEST:
        found = f"{name} has a signal-to-noise ratio of {int(ratio)}, and needs {FAINTEST}"
        raise UsageError(
            f"it is too dim: {found if ratio else 'no bead or spot stands out from its noise'}. "
            "Record brighter beads or more of them, or give a formula"
        )


def _window_sums(values: Array, width: int) -> Array:
    from scipy.ndimage import uniform_filter

    return np.asarray(uniform_filter(values, width, mode="constant") * width**values.ndim)


def _has_black_patches(planes: Array) -> bool:
    """Whether the exact zeros lie together, in windows that noise with as many zeros would seldom leave empty."""
    from scipy.ndimage import maximum_filter, uniform_filter

    empty = (planes == 0) | (planes == planes.max())  # or white, under a dark spot
    lit_around = uniform_filter((~empty).astype(float), (1, 3, 3)) * 9
    if np.mean(lit_around < 0.5) > BLACK and np.sum(~empty & (lit_around < 1.5)) < LONE_PHOTONS:
        return True
    beside = empty[:, 1:, :-1] & empty[:, :-1, 1:] & empty[:, :-1, :-1]
    # Their share away from the light, or overall where few pixels show that.
    zeros = float((np.sum(empty[:, 1:, 1:] & beside) + 20 * empty.mean()) / (beside.sum() + 20))
    count = math.log(BLACK / 15) / math.log(min(max(zeros, 1e-9), 1 - 1e-9))
    side = int(np.clip(math.ceil(math.sqrt(count)), 3, max(3, min(planes.shape[1:]) // 3)))
    depth = math.ceil(count / side**2)
    return depth > len(planes) or bool(np.mean(~maximum_filter(~empty, (depth, side, side), mode="wrap")) > BLACK)


def _is_in_steps(values: Array) -> bool:
    """A computed kernel repeats a value only by its symmetries."""
    return bool(np.unique(values, return_counts=True)[1].max() > max(16, values.size / 20))


def _is_symmetric(values: Array) -> bool:
    """Noise never is."""
    turned = [values[..., ::-1, ::-1], values.swapaxes(-1, -2)]
    return any(other.shape == values.shape and abs(other - values).max() <= 1e-6 * np.ptp(values) for other in turned)
