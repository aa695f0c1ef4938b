"""The stacked operator: one scene, seen through several kernels."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.grid import Grid
from vbdeblur.optics.blur import Blur


class Stack(LinearOperator):
    """frames = [A₁; A₂; …] scene, where Aᵢ is `Blur(kernels[i], frame_shape)`. All share the scene's spectrum."""

    def __init__(self, kernels: Array, frame_shape: Shape) -> None:
        self.kernels, self.frame_shape = kernels, frame_shape
        self.grid = Grid(frame_shape, kernels.shape[1:])
        self.scene_shape = tuple(span.stop - span.start for span in self.grid.scene)
        self.transfers = [self.grid.transfer(kernel) for kernel in kernels]
        self._backs = [transfer.conj() for transfer in self.transfers]
        super().__init__(np.float32, (len(kernels) * math.prod(frame_shape), math.prod(self.scene_shape)))

    def predict(self, spectrum: Array) -> Array:
        """A x from the spectrum of x, with each frame going on to the edges of the grid."""
        return np.stack([self.grid.inverse(spectrum, transfer) for transfer in self.transfers])

    def gather(self, frames: Iterable[Array]) -> Array:
        """The adjoint of `predict`. Frames that are made one at a time stay in the cache."""
        total = np.zeros_like(self.transfers[0])
        for frame, back in zip(frames, self._backs, strict=True):
            spectrum = self.grid.forward(frame)
            spectrum *= back
            total += spectrum
        return total

    def normal(self, spectrum: Array, weights: Array) -> Array:
        """Aᵀ W A x, from spectrum to spectrum."""
        pairs = zip(weights, self.transfers, strict=True)
        return self.gather(weight * self.grid.inverse(spectrum, transfer) for weight, transfer in pairs)

    def apply(self, scene: Array) -> Array:
        padded = np.pad(scene, [(0, n - m) for n, m in zip(self.grid.shape, scene.shape, strict=True)])
        return self.predict(self.grid.forward(padded))[:, *self.grid.frame]

    def apply_adjoint(self, frames: Array) -> Array:
        return self.grid.inverse(self.gather(np.pad(frames, [(0, 0), *self.grid.margins])))[self.grid.scene]

    def tosparse(self) -> sparse.csr_array:
        return sparse.vstack([Blur(kernel, self.frame_shape).tosparse() for kernel in self.kernels], "csr")

    def _matvec(self, scene: Array) -> Array:
        return self.apply(np.reshape(scene, self.scene_shape)).ravel()

    def _rmatvec(self, frames: Array) -> Array:
        return self.apply_adjoint(np.reshape(frames, (-1, *self.frame_shape))).ravel()
