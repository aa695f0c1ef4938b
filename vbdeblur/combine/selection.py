"""Lucky imaging: rank shots by their sharpness, and keep those that add to the result."""

from __future__ import annotations

import numpy as np
from scipy import fft, ndimage

from vbdeblur.combine.shot import Exposure, inside
from vbdeblur.core.arrays import Array, Region
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.spectrum import taper

RINGS = 0.5 * 2 ** -np.arange(5, -0.5, -0.5)  # their edges, in cycles per pixel: half an octave apart
CLEAR = 1.0  # the least ratio of signal to noise in a ring that shots are ranked by
RANKED = 2  # rings
DIMMEST = 0.5  # of the usual shot's coarse power: a shot with less is behind a cloud, and ranks lower for it
WORTH = 0.001  # dB: a shot that adds less is not worth its time


class RingSpectra:
    """Measures the power of one region of any shot, in rings of frequency. That needs no registration."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self._known: dict[tuple[int, ...], tuple[Grid, Array, Array]] = {}

    def of(self, shot: Exposure) -> Array:
        """The signal over the noise in each ring."""
        plane = len(shot.parts) // 2
        values = shot.light(plane, inside(self.region, shot.shape))[0].mean(0)
        values = fill_missing(values, np.isfinite(values))
        if values.shape not in self._known:
            grid, window = Grid(values.shape, (1, 1)), taper(values.shape)
            rings = np.searchsorted(RINGS, np.hypot(*grid.frequencies)).ravel()
            self._known[values.shape] = grid, rings, window / np.linalg.norm(window)
        grid, rings, window = self._known[values.shape]
        found = power(fft.rfft2((values - values.mean()) * window, grid.shape)).ravel()
        means = np.bincount(rings, found, len(RINGS) + 1) / np.bincount(rings, None, len(RINGS) + 1).clip(1)
        noise = max(float(shot.variances[plane].mean()) / shot.variances.shape[1], means[-1])
        return ((means[1:-1] - means[-1]) / noise).astype(np.float32)  # the corners hold little but noise


def ranked(ratios: Array) -> Array:
    """The shots in order of the finest detail that most of them show clearly, over their coarsest."""
    usual = np.median(ratios, 0).clip(1e-9)
    finest = max(np.flatnonzero(usual > CLEAR).max(initial=0), 2 * RANKED - 1)
    fine, coarse = (
        (ratios / usual)[:, rings].mean(1) for rings in (np.s_[finest + 1 - RANKED : finest + 1], np.s_[:2])
    )
    return np.argsort(-fine / coarse.clip(DIMMEST), kind="stable")


def worth_keeping(ratios: Array) -> int:
    """How many of the ranked shots give their mean the least Wiener error, if all octaves have equal power."""
    counts = np.arange(1, len(ratios) + 1)
    amplitudes = np.sqrt(ndimage.uniform_filter1d(ratios, 1 + len(ratios) // 10, 0).clip(0))  # one shot's is too noisy
    errors = (1 / (1 + amplitudes.cumsum(0) ** 2 / counts[:, None])).sum(1) + 1
    return int((10 * np.log10(errors) + WORTH * counts).argmin()) + 1
