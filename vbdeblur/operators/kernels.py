"""Arithmetic on kernels, whose origin is index n // 2."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import fft, ndimage

from vbdeblur.core.arrays import Array, Shape, profiles
from vbdeblur.linalg.binning import binned
from vbdeblur.linalg.grid import power

FAINT = 1e-4  # the share of a kernel's light that `trimmed` may cut from each axis
LOBES = 6  # of the windowed sinc that resamples a kernel
UNMOVED = 0.1  # pixels across a kernel: a slighter turn or zoom is ignored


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


def centroid(kernel: Array) -> Array:
    """From the origin."""
    return np.array([line @ (np.arange(len(line)) - len(line) // 2) / line.sum() for line in profiles(kernel)])


def same_size(kernels: Sequence[Array], spare: int = 0) -> Array:
    """The kernels, padded to the same odd sides and stacked."""
    reach = np.max([kernel.shape for kernel in kernels], 0) // 2 + spare
    stacked = np.zeros((len(kernels), *(2 * reach + 1)), kernels[0].dtype)
    for plane, kernel in zip(stacked, kernels, strict=True):
        plane[*(slice(r - n // 2, r - n // 2 + n) for r, n in zip(reach, kernel.shape, strict=True))] = kernel
    return stacked


def convolved(first: Array, second: Array) -> Array:
    """One blur after the other. Their sides are odd."""
    shape = tuple(np.add(first.shape, second.shape) - 1)
    return trimmed(fft.irfftn(fft.rfftn(first, shape) * fft.rfftn(second, shape), shape))


def shifted(kernel: Array, offset: Array) -> Array:
    """k(u + `offset`), by a windowed sinc."""
    return trimmed(on_coarser_grid(kernel, 1, offset)) if abs(offset).max() > 1e-3 else kernel


def transformed(kernel: Array, matrix: Array) -> Array:
    """k(`matrix` u): a plane as it looks in other axes."""
    if abs(matrix - np.eye(2)).max() * max(kernel.shape) < UNMOVED:
        return kernel
    origin = np.array(kernel.shape) // 2
    reach = np.ceil(abs(np.linalg.solve(matrix, np.argwhere(kernel).T - origin[:, None])).max(1)).astype(int) + 3
    # A kernel that is shrunk is sampled more finely and then averaged, or a thin trail would break up.
    fine = max(1, round(abs(np.linalg.det(matrix)) ** 0.5))
    places = (np.indices(fine * (2 * reach + 1)).T + 0.5) / fine - 0.5 - reach
    mapped = ndimage.map_coordinates(kernel, (places @ matrix.T + origin).T, float, order=5, mode="grid-constant")
    return trimmed(binned(mapped, fine))


def root_mean_square(kernels: Iterable[Array], shares: Iterable[float], shape: Shape) -> Array:
    """The symmetric kernel whose power spectrum is the weighted mean of theirs."""
    padded = [2 * k for k in shape]
    mtf2 = sum(share * power(fft.rfftn(kernel, padded)) for kernel, share in zip(kernels, shares, strict=True) if share)
    kernel = fft.fftshift(fft.irfftn(np.sqrt(mtf2), padded))[*(slice(k - k // 2, 2 * k - k // 2) for k in shape)]
    return kernel / kernel.sum()


def on_coarser_grid(kernels: Array, ratio: float, offset: Array | float = 0.0) -> Array:
    """Planes, on their last two axes, as k(u + `offset`), for u in pixels that are `ratio` times as wide."""

    def shares(size: int, by: float) -> Array:
        reach = int(size / 2 / ratio + abs(by)) + LOBES // 2 + 1
        offsets = np.arange(-reach, reach + 1)[:, None] + by - (np.arange(size) - size // 2) / ratio
        weights = np.sinc(offsets) * np.sinc(offsets.clip(-LOBES, LOBES) / LOBES) ** 2
        return weights / weights.sum(0)

    down, across = map(shares, kernels.shape[-2:], np.broadcast_to(offset, 2))
    return down @ kernels @ across.T


def on_finer_grid(kernels: Array, ratio: float, offset: Array | float = 0.0) -> Array:
    """k(u + `offset`), for u in pixels that are `ratio` times as narrow. A cubic spline rings less than a sinc."""

    def shares(size: int, by: float) -> Array:
        reach = math.ceil((size // 2 + 1) * ratio + abs(by))
        apart = (np.arange(-reach, reach + 1)[:, None] + by) / ratio - (np.arange(size) - size // 2)
        return ndimage.map_coordinates(np.pad([1.0], LOBES), [apart + LOBES], mode="grid-constant")

    down, across = map(shares, kernels.shape[-2:], np.broadcast_to(offset, 2))
    finer = (down @ kernels @ across.T).clip(0)
    return finer * (kernels.sum((-2, -1), keepdims=True) / finer.sum((-2, -1), keepdims=True).clip(1e-300))
