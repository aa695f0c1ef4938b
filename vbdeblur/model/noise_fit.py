"""Measure the noise in blocks of cosines, apart from the scene that is in them too.

Blocks are grouped by their level and by their coarse detail. The mean power of group g in band k is

    (dark + gain × level_g) × correlation_k + Σ_m scene_gm × blurred_mk

The noise is the same in plain groups as in busy ones, and reaches frequencies that the PSF blocks. The scene is any
mixture of a few spectra. A model with Poisson or smoothed noise is believed only if it fits clearly better.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array
from vbdeblur.model import patches
from vbdeblur.model.blocks import LINE_COSINES, SIDE, cosines

LEVELS = (0, 0.12, 0.35, 0.65, 0.88, 0.97, 1)  # quantiles between groups: few blocks are bright, and they show the gain
DETAILS = (0, 0.3, 0.6)  # likewise within a level. The busiest blocks only show what the scene is like.
GROUP = 8  # blocks, at least
SMOOTHING, SMOOTHING_SCATTER = 0.6, 0.3  # the usual deviation of a Gaussian that smoothed it; that of its logarithm
PSF_ERROR = 1e-3  # the power that a PSF may pass where it should pass none
SCENE_SCATTER, NOISE_SCATTER = 0.4, 0.04  # how far, relatively, each strays from its model
TAILS, DAMPING = 8, 1
STEPS = 14

_DOWN, _RIGHT = np.divmod(np.arange(SIDE**2), SIDE)
# These sort the blocks, which biases them, so they aren't fitted.
_COARSE = (_DOWN + _RIGHT > 0) & (_DOWN + _RIGHT <= 2)
_POOLED = np.array([0, 1, 2, 3, 4, 4, 5, 5])
_LABELS = np.where(_DOWN + _RIGHT > 2, SIDE * _POOLED[_DOWN] + _POOLED[_RIGHT], 0)
_MEMBERS = np.unique(_LABELS)[1:, None] == _LABELS
_SIZES = _MEMBERS.sum(1)
_RESPONSES = abs(fft.fft(LINE_COSINES, patches.SIDE, 0).T) ** 2 / patches.SIDE


class Correlation(NamedTuple):
    """A spectrum that is 1 at the lowest frequencies: part white, and part smoothed by a Gaussian."""

    white: float = 1.0
    smoothing: float = 0.0  # its standard deviation


class NoiseFit(NamedTuple):
    """At the lowest frequencies, the power is `dark` + `gain` × (level − `darkest`)."""

    dark: float
    gain: float
    darkest: float
    span: float  # of the levels
    typical: float  # at the median level
    correlation: Correlation
    doubt: float  # the standard deviation of its logarithm


def smoothing_spectrum(width: float, frequencies: Array) -> Array:
    """Along one axis, of a Gaussian that is sampled on the pixels."""
    places = np.arange(-int(4 * width) - 1, int(4 * width) + 2)
    line = np.exp(-0.5 * (places / width) ** 2)
    return (np.cos(2 * np.pi * np.multiply.outer(frequencies, places)) @ line / line.sum()) ** 2


def in_bands(spectra: Array) -> Array:
    """The power that blocks show, of stationary images with those spectra."""
    return (_RESPONSES @ spectra @ _RESPONSES.T).reshape(*spectra.shape[:-2], -1) @ _MEMBERS.T / _SIZES


def _smoothed(width: float) -> Array:
    line = smoothing_spectrum(width, fft.fftfreq(patches.SIDE))
    return np.outer(line, line)


_LOG_WIDTHS = np.linspace(np.log(0.3), np.log(2), 41)
_LOG_CORRELATIONS = np.log(in_bands(np.array([_smoothed(width) for width in np.exp(_LOG_WIDTHS)])))


def fit_noise(blocks: Array, mtf2: Array, hidden: Array, for_gain: float, for_smoothing: float) -> NoiseFit | None:
    """None if no block shows any. `hidden` is a spectrum under which nothing can be told, such as JPEG's rounding.

    A gain and a smoothing each need so many nats of evidence.
    """
    blocks = blocks[np.isfinite(blocks).all(1) & (blocks != blocks[:, :1]).any(1)]
    if not len(blocks):
        return None
    waves = cosines(blocks)
    unit = float(np.median(abs(waves[:, 1:]).mean(1))) or 1.0
    levels, powers = waves[:, 0] / SIDE, np.square(waves / unit)
    darkest, median = np.quantile(levels, [0.02, 0.5])
    (groups, contrasts), bands = _groups(levels, powers[:, _COARSE].sum(1)), powers @ _MEMBERS.T / _SIZES
    table = groups @ bands / groups.sum(1, keepdims=True)
    # What busy blocks have over plain ones is the scene's own spectrum, even if the PSF is wrong.
    more = contrasts @ bands / (abs(contrasts) @ bands).sum(1, keepdims=True)
    heights = (groups @ levels / groups.sum(1) - darkest).clip(0)
    scale = float(heights.max()) or 1.0
    floor = in_bands(hidden * patches.POINTS) / unit**2 + 1e-3 * np.median(table)
    passed = mtf2 + PSF_ERROR
    scenes = in_bands(
        np.array(
            [patches.SLOPES * passed, patches.EDGES * passed, mtf2 + 1e-6, np.exp(-0.7 * patches.LAPLACIAN) * passed]
        )
    )
    scenes = np.vstack([scenes, np.maximum(more.mean(0), 1e-3 * scenes[1] / scenes[1].sum())])
    counts = groups.sum(1)[:, None] * _SIZES / 2
    costs, found, doubts = _most_probable(table + floor, counts, heights / scale, scenes, floor)
    costs[1::2] += for_gain
    # What smoothed the noise smoothed the scene too, so it is unlikely where the PSF is sharper.
    correlations = (found[2:, 2:3] + _correlation(np.log(found[2:, 3]))[0]) / (1 + found[2:, 2:3])
    sharper = np.log(in_bands(mtf2) / correlations).clip(0).mean(1)
    costs[2:] += for_smoothing * (1 + 4 * sharper**2)
    dark, gain, white, width = found[best := costs.argmin()].tolist()
    dark, gain = unit**2 * (1 + white) * dark, unit**2 * (1 + white) * gain / scale
    correlation = Correlation(white / (1 + white), width) if best > 1 else Correlation()
    return NoiseFit(
        dark, gain, float(darkest), scale, float(dark + gain * (median - darkest)), correlation, float(doubts[best])
    )


def _groups(levels: Array, details: Array) -> tuple[Array, Array]:
    """Which blocks (columns) are in each group (rows); and for each level, its busier half less its plainer one."""
    edges = np.unique((np.array(LEVELS) * len(levels) // (2 * GROUP)).astype(int)) * 2 * GROUP
    groups, contrasts, blocks = [], [], np.arange(len(levels))
    for members in np.split(np.argsort(levels), edges[1:-1]):
        ranks = np.full(len(levels), -1)
        ranks[members[np.argsort(details[members])]] = blocks[: len(members)]
        cuts = np.unique(np.ceil(np.array(DETAILS) * len(members) / GROUP) * GROUP)
        groups += [(low <= ranks) & (ranks < high) for low, high in pairwise(cuts) if low < len(members)]
        contrasts.append((ranks >= 0) * np.where(2 * ranks < len(members) - 1, -1.0, 1.0))
    return np.array(groups, float), np.array(contrasts)


def _most_probable(table: Array, counts: Array, heights: Array, scenes: Array, floor: Array) -> tuple[Array, ...]:
    """The cost in nats; the dark noise, gain, white part and smoothing; and the noise's relative error.

    There are four models: white noise without and with a gain, and then smoothed noise. Gauss and Newton's method
    works on the logarithms, so all stay positive.
    """
    groups, has_gain, is_smoothed = len(table), np.array([0, 1, 0, 1.0])[:, None], np.array([0, 0, 1, 1.0])[:, None]
    logs = np.zeros((4, 4 + groups * len(scenes)))
    logs[:, 2:4] = np.log([0.05, SMOOTHING])
    quietest = (table[:, None] / (is_smoothed * _correlation(logs[:, 3])[0] + 1 - is_smoothed)).min(2)
    logs[:, 0] = np.log(quietest.min(0))
    logs[:, 1] = np.log(quietest[heights.argmax()] - 0.9 * quietest.min(0))
    logs[:, 4:] = np.log((table[:, None] / scenes).min(2) / len(scenes)).ravel()
    slopes, own = np.zeros((4, *table.shape, logs.shape[1])), np.arange(groups)
    for step in range(STEPS + 1):
        values, (smooth, rate) = np.exp(logs), _correlation(logs[:, 3])
        dark, lit = values[:, :1, None], (has_gain * values[:, 1:2] * heights)[..., None]
        white, smooth = (is_smoothed * values[:, 2:3])[..., None], (is_smoothed * smooth + 1 - is_smoothed)[:, None]
        parts = values[:, 4:].reshape(4, groups, -1, 1) * scenes
        scene = parts.sum(2)
        expected = (dark + lit) * (white + smooth) + scene + floor
        weights = 1 / (1 / counts + (NOISE_SCATTER + SCENE_SCATTER * (scene / expected).max(0)) ** 2)
        errors, surprise = np.log(table / expected), is_smoothed[:, 0] * (logs[:, 3] - np.log(SMOOTHING))
        if step == STEPS:
            break
        for index, slope in enumerate((dark * (white + smooth), lit * (white + smooth), (dark + lit) * white)):
            slopes[..., index] = slope
        slopes[..., 3] = (dark + lit) * smooth * (is_smoothed * rate)[:, None]
        slopes[..., 4:].reshape(4, groups, -1, groups, len(scenes))[:, own, :, own] = parts.mT.swapaxes(0, 1)
        robust = np.sqrt(weights / (1 + weights * errors**2 / TAILS))
        design = (slopes * (robust / expected)[..., None]).reshape(4, table.size, -1)
        curvature, gradient = design.mT @ design, design.mT @ (robust * errors).reshape(4, -1, 1)
        curvature += DAMPING * np.eye(logs.shape[1])
        curvature[:, 3, 3] += SMOOTHING_SCATTER**-2
        gradient[:, 3, 0] -= surprise / SMOOTHING_SCATTER**2
        change = np.linalg.solve(curvature, gradient)[..., 0]
        logs += change / np.maximum(abs(change).max(1, keepdims=True) / 2, 1)
    costs = TAILS * np.log1p(weights * errors**2 / TAILS).sum((1, 2)) + (surprise / SMOOTHING_SCATTER) ** 2
    both = np.zeros((4, logs.shape[1], 1))
    both[:, :2, 0] = np.hstack([values[:, :1], has_gain * values[:, 1:2] * np.median(heights)])
    both /= both.sum(1, keepdims=True)
    damped = (both * np.linalg.solve(curvature, both)).sum((1, 2))
    doubts = np.sqrt(damped / (1 - DAMPING * damped).clip(1e-4))  # the damping is no knowledge
    return costs / 2, values[:, :4] * np.hstack([has_gain * 0 + 1, has_gain, is_smoothed, is_smoothed]), doubts


def _correlation(log_widths: Array) -> tuple[Array, Array]:
    """In each band, with the derivative of its logarithm."""
    spacing = _LOG_WIDTHS[1] - _LOG_WIDTHS[0]
    places = ((log_widths - _LOG_WIDTHS[0]) / spacing).clip(0, len(_LOG_WIDTHS) - 1.001)
    below, above = _LOG_CORRELATIONS[places.astype(int)], _LOG_CORRELATIONS[places.astype(int) + 1]
    return np.exp(below + (places % 1)[:, None] * (above - below)), (above - below) / spacing
