"""Several shots of one scene: frames = [A₁; A₂; …] scene."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from vbdeblur.core.arrays import Array, Region
from vbdeblur.errors import UsageError
from vbdeblur.linalg.grid import Grid
from vbdeblur.operators.base import Operator, Penalty
from vbdeblur.operators.kernels import root_mean_square
from vbdeblur.operators.sampled import unaliased_share

if TYPE_CHECKING:
    from scipy import sparse


class Stack(Operator):
    """The data's first axis runs over the shots. All share the scene's spectrum, so their kernels have one shape.

    `shares` are the typical weights of the shots' values, where those differ. The spectra and the solves assume them.
    """

    def __init__(self, shots: Sequence[Operator], shares: Sequence[float] | None = None) -> None:
        first = shots[0]
        if len({(shot.frame_shape, shot.scene_shape, shot.kernel_shape) for shot in shots}) > 1:
            raise UsageError("the shots' operators must all have the same shapes")
        super().__init__((len(shots), *first.frame_shape), first.output_shape, first.kernel_shape, first.reach)
        self.shots, self.shares = list(shots), [1.0] * len(shots) if shares is None else list(shares)
        self.scale, self.density = first.scale, sum(self.shares) * first.density
        self.kernel = root_mean_square((shot.rms_kernel for shot in shots), self.shares, first.kernel_shape)
        self._padding = first._padding

    def apply(self, scene: Array) -> Array:
        return np.stack([shot.apply(scene) for shot in self.shots])

    def apply_adjoint(self, frame: Array) -> Array:
        return self._total(lambda shot, own: shot.apply_adjoint(own), frame)

    def predict(self, spectrum: Array) -> Array:
        return np.stack([shot.predict(spectrum) for shot in self.shots])

    def gather(self, frame: Array) -> Array:
        return self._total(lambda shot, own: shot.gather(own), frame)

    def lift(self, values: Array) -> Array:
        return self._total(lambda shot, own: shot.lift(own) / np.float32(len(self.shots)), values)

    def crop(self, region: Region) -> Stack:
        return Stack([shot.crop(region) for shot in self.shots], self.shares)

    def tosparse(self) -> sparse.csr_array:
        from scipy import sparse  # slow to import

        return sparse.vstack([shot.tosparse() for shot in self.shots], "csr")

    def mtf2(self, grid: Grid) -> Array:
        return np.asarray(sum(share * shot.mtf2(grid) for share, shot in zip(self.shares, self.shots, strict=True)))

    def unaliased(self, grid: Grid, penalty: Penalty) -> Array | float:
        if self.scale == 1:
            return 1.0
        kernels = [share**0.5 * shot.rms_kernel for share, shot in zip(self.shares, self.shots, strict=True)]
        return unaliased_share(kernels, self.scale, grid, penalty)

    def padded(self, spare: int, multiple: int = 1) -> Self:
        other = super().padded(spare, math.lcm(multiple, self.scale))
        other.shots = [shot.padded(spare, multiple) for shot in self.shots]
        return other

    def solver(self, penalties: Sequence[Penalty]) -> Callable[[Array], list[Array]]:
        """A sum of convolutions' AᵀA is a convolution too, for which the preconditioner is exact."""
        if self.scale > 1 or any(shot.field for shot in self.shots):
            return super().solver(penalties)
        inverses = [self.preconditioner(penalty) for penalty in penalties]
        return lambda gradient: [self.grid.inverse(inverse(gradient)) for inverse in inverses]

    def first_guess(self, values: Array, weights: Array, mean: Array, penalty: Penalty) -> Array:
        """The spectrum of the least-squares scene, were the shots' gaps filled with `mean`, and did they go on as it.

        Under aliasing it is only that mean, deconvolved.
        """
        spectrum = self.grid.forward(self.grid.extend(self.shots[0].lift(mean))) * self.mean_adjoint
        if self.scale == 1:
            spectrum += self.gather(weights * (values - mean))
        return self.preconditioner(penalty)(spectrum)

    @property
    def mean_adjoint(self) -> Array:
        """The spectrum of Aᵀ, for shots that all hold the same values, weighted by their shares."""

        def adjoint() -> Array:
            kernel = np.tensordot(self.shares, [shot.density * shot.kernel for shot in self.shots], 1)
            return self.grid.transfer(kernel).conj()

        return self._kept("mean adjoint", adjoint)

    def _total(self, of: Callable[[Operator, Array], Array], frames: Array) -> Array:
        """Summed as they are made, so that they stay in the cache."""
        total = of(self.shots[0], frames[0])
        for shot, frame in zip(self.shots[1:], frames[1:], strict=True):
            total += of(shot, frame)
        return total
