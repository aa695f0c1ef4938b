"""Arithmetic on kernels, whose origin is index n // 2."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from scipy import fft, ndimage

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.grid import power

FAINT = 1e-4  # the share of a kernel's light that `trimmed` may cut from each axis
LOBES = 6  # of the windowed sinc that resamples a kernel


def profiles(kernel: Array) -> list[Array]:
    """Its sums over all the axes but one."""
    return [np.moveaxis(kernel, axis, 0).reshape(n, -1).sum(1) for axis, n in enumerate(kernel.shape)]


def focal_plane(kernel: Array) -> Array:
    """The plane that holds its peak."""
    return kernel[np.unravel_index(kernel.argmax(), kernel.shape)[:-2]]


def trimmed(kernel: Array) -> Array:
    """Without its dark margins, about the same origin."""
    kept = []
    for profile in profiles(abs(kernel)):
        middle = len(profile) // 2
        within = np.bincount(abs(np.arange(len(profile)) - middle), profile).cumsum()
        radius = int(np.searchsorted(within, (1 - FAINT) * profile.sum()))
        kept.append(slice(max(0, middle - radius), middle + radius + 1))
    return kernel[*kept] / kernel[*kept].sum()


def root_mean_square(kernels: Iterable[Array], shares: Iterable[float], shape: Shape) -> Array:
    """The symmetric kernel whose power spectrum is the weighted mean of theirs."""
    padded = [2 * k for k in shape]
    mtf2 = sum(share * power(fft.rfftn(kernel, padded)) for kernel, share in zip(kernels, shares, strict=True) if share)
    kernel = fft.fftshift(fft.irfftn(np.sqrt(mtf2), padded))[*(slice(k - k // 2, 2 * k - k // 2) for k in shape)]
    return kernel / kernel.sum()


def on_coarser_grid(kernels: Array, ratio: float) -> Array:
    """Planes, on their last two axes, for pixels that are `ratio` times as wide."""

    def shares(size: int) -> Array:
        reach = int(size / 2 / ratio) + LOBES // 2 + 1
        offsets = np.arange(-reach, reach + 1)[:, None] - (np.arange(size) - size // 2) / ratio
        weights = np.sinc(offsets) * np.sinc(offsets.clip(-LOBES, LOBES) / LOBES) ** 2
        return weights / weights.sum(0)

    return shares(kernels.shape[-2]) @ kernels @ shares(kernels.shape[-1]).T


def on_finer_grid(kernels: Array, ratio: float, offset: Array | float = 0.0) -> Array:
    """k(u + `offset`), for u in pixels that are `ratio` times as narrow. A cubic spline rings less than a sinc."""

    def shares(size: int, by: float) -> Array:
        reach = math.ceil((size // 2 + 1) * ratio + abs(by))
        apart = (np.arange(-reach, reach + 1)[:, None] + by) / ratio - (np.arange(size) - size // 2)
        return ndimage.map_coordinates(np.pad([1.0], LOBES), [apart + LOBES], mode="grid-constant")

    down, across = map(shares, kernels.shape[-2:], np.broadcast_to(offset, 2))
    finer = (down @ kernels @ across.T).clip(0)
    return finer * (kernels.sum((-2, -1), keepdims=True) / finer.sum((-2, -1), keepdims=True).clip(1e-300))
