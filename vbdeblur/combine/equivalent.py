"""The one frame that holds all that registered shots say (Zackay and Ofek 2017).

With shares aᵢ ∝ 1 / σᵢ² that sum to 1, its transfer function has |G|² = Σ aᵢ |Hᵢ|², and any phase. Its spectrum is
Σ Fᵢ Yᵢ, with Fᵢ = aᵢ G H̄ᵢ / |G|², and its noise is white. On a finer grid, |G|² is only what aliasing leaves of that.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.operators.base import Operator, Penalty
from vbdeblur.operators.convolution import Convolution
from vbdeblur.operators.kernels import centroid, same_size, shifted, trimmed
from vbdeblur.operators.sampled import Jittered, Sampled, half_pixel
from vbdeblur.operators.stack import Stack

FAINT = 3e-3  # where the kernels pass less than this their phases mean nothing, and the shots are just averaged
SPARE = 3  # of the shots' pixels, by which the equivalent kernel may outgrow theirs


def stacked(
    kernels: Array, shares: Array, shape: Shape, scale: int, offsets: Sequence[Array | None] | None = None
) -> Stack:
    """The operator of shots with that `shape`, whose kernels are on a grid `scale` times as fine."""

    def operator(kernel: Array, own: Array | None) -> Operator:
        blur = Convolution(kernel, tuple(scale * n for n in shape))
        return blur if scale == 1 else Sampled(blur, scale) if own is None else Jittered(blur, scale, own)

    return Stack(list(map(operator, kernels, offsets or [None] * len(kernels))), shares.tolist())


@dataclass(frozen=True)
class Equivalent:
    kernels: Array  # the shots', stacked
    shares: Array
    kernel: Array  # G
    unaliased: Array  # the share of |G|² that aliasing leaves, as a kernel
    spread: Array  # Σ Fᵢ² / aᵢ: how much a pixel draws on the shots' at each offset
    unlikeness: float  # the share of the kernels' power that their mean lacks

    @classmethod
    def of(
        cls, kernels: Sequence[Array], variances: Array, scale: int, penalty: Penalty, offsets: Sequence[Array] = ()
    ) -> Equivalent:
        """Where the shots are warped, each of `offsets` has theirs at one place in the frame."""
        each, shares = same_size(kernels, SPARE * scale), 1 / variances / (1 / variances).sum()
        shape = each.shape[1:]
        grid = Grid(shape, shape, 0, scale)
        transfers = np.array([grid.transfer(kernel) for kernel in each])
        mtf2, unaliased = np.tensordot(shares, power(transfers), 1), np.ones_like(grid.laplacian)
        if scale > 1:
            places = [same_size(list(map(shifted, each, own))) for own in offsets] or [each]
            unaliased = np.array([stacked(own, shares, (1, 1), scale).unaliased(grid, penalty) for own in places]).mean(
                0
            )
        mtf, centre = np.sqrt(mtf2 * unaliased), centroid(each[0]) + half_pixel(scale)
        centred = [own * grid.delay(centre - centroid(kernel)) for own, kernel in zip(transfers, each, strict=True)]

        def misfit(kernel: Array) -> float:
            return grid.mean((abs(grid.transfer(kernel)) - mtf) ** 2 / (mtf**2 + 0.02**2))

        # Whichever phase gives the more compact kernel: the mean kernel's suits like blurs, and none suits unlike ones.
        phases = np.exp(1j * np.angle(np.tensordot(shares, centred, 1))), np.ones((), complex)
        kernel = min((trimmed(grid.lags(mtf * phase, shape).astype(float)) for phase in phases), key=misfit)
        filters = (grid.transfer(kernel) * transfers.conj() + FAINT**2) / (mtf2 + FAINT**2)
        spread = np.tensordot(shares, [grid.lags(own, shape) ** 2 for own in filters], 1)
        unlikeness = 1 - grid.mean(power(np.tensordot(shares, transfers, 1))) / grid.mean(mtf2)
        return cls(
            each, shares.astype(np.float32), kernel, grid.lags(unaliased, shape), spread / spread.sum(), unlikeness
        )

    def filters(self, stack: Stack) -> tuple[Array, Array]:
        """The frame's spectrum is the first times that of Aᵀ a y, plus the second times that of Σ aᵢ yᵢ."""
        grid, floor = stack.grid, np.float32(FAINT**2)
        own, unaliased = grid.transfer(self.kernel), grid.transfer(self.unaliased).real.clip(0, 1) / stack.density
        squares = unaliased * (power(own) * stack.mtf2(grid) + 2 * floor * (own * stack.mean_adjoint).real) + floor**2
        gain = 1 / stack.density / np.sqrt(squares.clip(0.01 * floor**2))
        return own * gain, floor * gain
