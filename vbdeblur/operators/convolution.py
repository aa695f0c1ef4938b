"""One kernel for the whole frame. The FFT makes its product a multiplication, and its regularised solve a division."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from vbdeblur.core.arrays import Array, Region, Shape, resolved, shape_of
from vbdeblur.linalg.cg import LinearMap, conjugate_gradients
from vbdeblur.linalg.grid import Grid, Reach, power, reach_of
from vbdeblur.linalg.margins import MarginInverse
from vbdeblur.operators.base import Operator, Penalty, precision_of
from vbdeblur.operators.kernels import on_coarser_grid

if TYPE_CHECKING:
    from scipy import sparse


class Convolution(Operator):
    coarsens = True

    def __init__(self, kernel: Array, frame_shape: Shape, reach: Reach | None = None) -> None:
        super().__init__(frame_shape, frame_shape, kernel.shape, reach)
        self.kernel, self.flat_field = kernel, float(kernel.sum(dtype=float))

    def apply(self, scene: Array) -> Array:
        grid, dtype = self.grid, precision_of(scene)
        return grid.inverse(
            grid.forward(scene.astype(dtype, copy=False), grid.scene), self._transfer(dtype), grid.frame
        )

    def apply_adjoint(self, frame: Array) -> Array:
        grid, dtype = self.grid, precision_of(frame)
        return grid.inverse(grid.forward(frame.astype(dtype, copy=False), grid.frame), self._adjoint(dtype), grid.scene)

    def predict(self, spectrum: Array) -> Array:
        return self.grid.inverse(spectrum, self._transfer(), self.grid.frame)

    def gather(self, frame: Array) -> Array:
        spectrum = self.grid.forward(frame, self.grid.frame)
        spectrum *= self._adjoint()
        return spectrum

    def crop(self, region: Region) -> Convolution:
        return Convolution(self.kernel, shape_of(resolved(region, self.frame_shape)), self.reach)

    def coarsened(self, ratio: float, shape: Shape) -> Convolution:
        return Convolution(on_coarser_grid(self.kernel, ratio), shape)

    def confined(self, margins: Sequence[int]) -> Convolution:
        """A microscope's PSF is as large as its stack, so a whole scene would be eight times the size."""
        reach = [(min(m, before), min(m, after)) for m, (before, after) in zip(margins, self.reach, strict=True)]
        felt = (
            slice(max(0, k // 2 - n - max(own) + 1), k // 2 + n + max(own))
            for k, n, own in zip(self.kernel_shape, self.frame_shape, reach, strict=True)
        )
        return Convolution(self.kernel[*felt], self.frame_shape, reach)

    def tosparse(self) -> sparse.csr_array:
        from vbdeblur.operators.field import Field

        whole = Field(self.kernel.reshape((1,) * self.kernel.ndim + self.kernel_shape), self.frame_shape)
        if self.reach == reach_of(self.kernel_shape):
            return whole.tosparse()
        kept = (
            slice(a.start - b.start, a.stop + n - b.stop)
            for a, b, n in zip(whole.frame, self.frame, self.scene_shape, strict=True)
        )
        return whole.tosparse()[:, np.arange(np.prod(whole.scene_shape)).reshape(whole.scene_shape)[*kept].ravel()]

    def mtf2(self, grid: Grid) -> Array:
        return power(self._transfer()) if grid.shape == self.grid.shape else super().mtf2(grid)

    def preconditioner(self, penalty: Penalty) -> LinearMap:
        """Exact but for the grid's corners: see `linalg.margins`."""
        grid, stiffness = self.grid, penalty(self.grid.laplacian)
        periodic = 1 / (power(self._transfer()) + stiffness)
        margin, there = MarginInverse(grid, stiffness * periodic), self._transfer() * periodic
        back = there.conj()

        def inverse(spectrum: Array) -> Array:
            result = grid.forward(margin(grid.inverse(spectrum, there)))
            result *= back
            result += periodic * spectrum
            return result

        return inverse

    def solver(self, penalties: Sequence[Penalty]) -> Callable[[Array], list[Array]]:
        mtf2 = power(self._transfer())
        inverses = [1 / (mtf2 + penalty(self.grid.laplacian)) for penalty in penalties]
        return lambda gradient: [self.grid.inverse(gradient, inverse) for inverse in inverses]

    def least_squares(self, values: Array, seen: Array, penalty: Penalty, steps: int, tolerance: float) -> Array:
        """Solve for the data that were not seen, past the frame too. With those, it is a division."""
        grid, stiffness = self.grid, penalty(self.grid.laplacian)
        periodic, unseen = 1 / (power(self._transfer()) + stiffness), 1 - grid.embed(seen.astype(np.float32))
        precision, guess = stiffness * periodic, grid.extend(values)
        if not steps:
            return grid.forward(guess) * self._adjoint() * periodic
        in_margin, in_frame = MarginInverse(grid, precision), grid.embed(unseen[grid.frame] / grid.mean(precision))
        completed = conjugate_gradients(
            lambda x: unseen * grid.filter(x, precision),
            lambda r: in_margin(r) + in_frame * r,
            guess,
            -unseen * grid.filter(guess, precision),
            steps,
            tolerance * float(unseen.sum()),
        )
        return grid.forward(completed.x) * self._adjoint() * periodic

    def _transfer(self, dtype: DTypeLike = np.float32) -> Array:
        return self._kept(("transfer", np.dtype(dtype)), lambda: self.grid.transfer(self.kernel, dtype))

    def _adjoint(self, dtype: DTypeLike = np.float32) -> Array:
        return self._kept(("adjoint", np.dtype(dtype)), lambda: self._transfer(dtype).conj())
