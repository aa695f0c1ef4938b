"""The smooth layer under the light: sky, nebula, a camera's offset. It is far wider than the PSF."""

from __future__ import annotations

import math

import numpy as np
from scipy import fft, ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid

STEP = 0.22  # of the way to the data's own level, since the light moves too
LOWER = 0.3  # of the typical light: wings and haze can cover even the darkest place
NEAR = 13  # cells: it may fall to the lowest level in a square this wide


class Background:
    """Levels on a coarse grid, interpolated and smoothed in the lowest frequencies of the scene's spectrum."""

    def __init__(self, grid: Grid, widths: list[float], smoothed: Array, weights: Array, trust: Array) -> None:
        """It starts under the `smoothed` data, and moves slowly where `trust` is low. Those are on the scene."""
        tops = [int(n / width / 2) for n, width in zip(grid.shape, widths, strict=True)]
        self._grid, self._shape = grid, tuple(2 * top + 1 for top in tops)
        waves = np.ix_(*(np.r_[0 : top + 1, -top:0] for top in tops[:-1]), np.arange(tops[-1] + 1))
        turns = sum((wave * width / n) ** 2 for wave, width, n in zip(waves, widths, grid.shape, strict=True))
        self._waves, self._taper = waves, np.exp(-2 * math.pi**2 * turns, dtype=np.float32)
        self._thinning = math.prod(self._shape) / grid.size
        envelope, curvature = self._lowest(smoothed), -self._lowest(-weights)
        curvature = ndimage.gaussian_filter(curvature, 1.2, mode="wrap")
        lowest = ndimage.minimum_filter(envelope, NEAR, mode="nearest")
        self.levels = self._last = _eroded(envelope, lowest - curvature**-0.5)
        self._floor = lowest - LOWER * max(np.median(smoothed[..., ::5]) - np.median(self.levels), 0)
        self._step = STEP * self._lowest(trust) / curvature

    def _lowest(self, values: Array) -> Array:
        """In the cell to either side of each level."""
        for axis, (cells, n) in enumerate(zip(self._shape, self._grid.shape, strict=True)):
            starts = np.minimum(np.arange(cells) * n // cells, values.shape[axis] - 1)
            ends = np.maximum(np.append(starts[1:], values.shape[axis]) - 1, starts)
            places = np.minimum(starts + np.arange((ends - starts).max() + 1)[:, None], ends)
            values = values.take(places, axis).min(axis)  # several times as fast as `reduceat`
        return ndimage.minimum_filter(values, 2, mode="wrap")

    def added_to(self, spectrum: Array) -> Array:
        """In place."""
        spectrum[self._waves] += fft.rfftn(self.levels) * (self._taper / self._thinning)
        return spectrum

    def values(self) -> Array:
        """On the scene."""
        return self._grid.inverse(
            self.added_to(np.zeros(self._grid.laplacian.shape, np.complex64)), 1, self._grid.scene
        )

    def descend(self, pull: Array, momentum: float, further: float) -> None:
        """`pull` is the spectrum of the log likelihood's gradient. It goes `further` steps past what is remembered."""
        step = self._step * fft.irfftn(pull[self._waves] * (self._taper * self._thinning), self._shape)
        moved = self.levels + step
        self.levels = np.maximum(moved + further * step + momentum * (moved - self._last), self._floor)
        self._last = moved


def _eroded(envelope: Array, base: Array) -> Array:
    """Levels whose Gaussian tails stay under the envelope, so that a bright body's don't leak into the dark."""
    heights = np.log(np.maximum(envelope - base, 1e-6))
    for axis in range(heights.ndim):
        tail = np.moveaxis(np.arange(-4, 5).reshape(-1, *(1,) * (heights.ndim - 1)), 0, axis) ** 2 / -2
        heights = ndimage.grey_erosion(heights, structure=tail, mode="wrap")
    return base + np.exp(heights)
