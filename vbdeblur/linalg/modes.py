"""A quadratic problem in the basis that makes it diagonal, with like modes pooled."""

from __future__ import annotations

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid

BINS_PER_E_FOLD = 8
FAINTEST_GAIN = 1e-14  # what float32 leaves of a zero in |H|²


def penalty_spectrum(grid: Grid, order: int) -> Array:
    """The spectrum of LᵀL, with the constant, which L may miss, counted as the slowest wave."""
    return np.maximum(grid.laplacian, (2 * np.pi / (max(grid.shape) + 2)) ** 2 / 2) ** order


def pool_modes(grid: Grid, gains: Array, values: Array) -> tuple[Array, Array, Array]:
    """Pool the grid's frequencies by their `gains`, |H|² / |L|².

    Returns each pool's mean gain, its number of frequencies, and its sum of the spectrum `values`.
    """
    gains = np.maximum(gains, FAINTEST_GAIN)
    pools = (np.log(gains / FAINTEST_GAIN) * BINS_PER_E_FOLD).astype(np.intp).ravel()
    mirrored = np.where(grid.frequencies[-1] % 0.5 == 0, 1.0, 2.0)  # a half spectrum stands for the whole
    counts, gains, sums = (np.bincount(pools, (mirrored * v).ravel()) for v in (np.ones_like(gains), gains, values))
    used = counts > 0
    return gains[used] / counts[used], counts[used], sums[used]
