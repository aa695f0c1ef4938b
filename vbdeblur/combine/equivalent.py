"""The one frame that holds all that registered shots say (Zackay and Ofek 2017).

With shares aᵢ ∝ 1 / σᵢ² that sum to 1, its transfer function has |G|² = Σ aᵢ |Hᵢ|², and any phase.
Its spectrum is Σ Fᵢ Yᵢ, with Fᵢ = aᵢ G H̄ᵢ / |G|², and its noise is white.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vbdeblur.combine.warp import centroid, same_size, trim
from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power

FAINT = 3e-3  # where the kernels pass less than this their phases mean nothing, and the shots are just averaged
SPARE = 3  # pixels by which the equivalent kernel may outgrow the shots'


@dataclass(frozen=True)
class Equivalent:
    kernels: Array  # the shots', stacked
    shares: Array
    kernel: Array

    @classmethod
    def of(cls, kernels: list[Array], variances: Array) -> Equivalent:
        """Whichever phase gives the better PSF: the mean kernel's suits like blurs, and none suits unlike ones."""
        stacked, shares = same_size(kernels, SPARE), 1 / variances / (1 / variances).sum()
        shape = stacked.shape[1:]
        grid = Grid(shape, shape, 16)
        transfers = np.array([grid.transfer(kernel) for kernel in stacked])
        size = np.sqrt(np.tensordot(shares, power(transfers), 1))
        centred = [
            t * _shift(grid, centroid(stacked[0]) - centroid(k)) for t, k in zip(transfers, stacked, strict=True)
        ]

        def with_phase(phase: Array) -> Array:
            kernel = grid.inverse(size, phase)[np.ix_(*(np.arange(n) - n // 2 for n in shape))].astype(float)
            return trim(kernel * (abs(kernel) > 1e-5 * kernel.max()))

        def misfit(kernel: Array) -> float:
            return grid.mean((abs(grid.transfer(kernel)) - size) ** 2 / (size**2 + 0.02**2))

        phases = np.exp(1j * np.angle(np.tensordot(shares, centred, 1))), np.ones((), complex)
        return cls(stacked.astype(np.float32), shares.astype(np.float32), min(map(with_phase, phases), key=misfit))

    def filters(self, grid: Grid, transfers: list[Array]) -> list[Array]:
        """The Fᵢ, from the shots' `transfers` on `grid`."""
        own, centre = grid.transfer(self.kernel), centroid(self.kernel)
        turns = [
            own * transfer.conj() + FAINT**2 * _shift(grid, centre - centroid(kernel))
            for transfer, kernel in zip(transfers, self.kernels, strict=True)
        ]
        size = np.sqrt(sum(share * power(turn) for share, turn in zip(self.shares, turns, strict=True)) + 1e-20)
        return [turn * (share / size) for share, turn in zip(self.shares, turns, strict=True)]


def _shift(grid: Grid, offset: Array) -> Array:
    down, across = (np.exp(-2j * np.pi * by * f) for by, f in zip(offset.tolist(), grid.frequencies, strict=True))
    return down * across
