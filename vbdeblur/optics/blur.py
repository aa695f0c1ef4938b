"""The blur as a linear operator: the valid convolution from the scene to the frame."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.errors import UsageError
from vbdeblur.linalg.grid import Grid

MAX_MATRIX_ENTRIES = 200_000_000  # 2.4 GB as a CSR array


class Blur(LinearOperator):
    """frame = A scene, with both flattened in row-major order.

    The scene goes on past the frame: it is longer by the kernel's length less one, on each axis.
    """

    def __init__(self, kernel: Array, frame_shape: Shape) -> None:
        kernel = np.asarray(kernel)
        if kernel.ndim != len(frame_shape) or min((*kernel.shape, *frame_shape), default=0) < 1:
            raise UsageError(f"a PSF of shape {kernel.shape} can't blur a frame of shape {tuple(frame_shape)}")
        self.kernel = kernel if kernel.dtype == np.float32 else kernel.astype(float)
        self.frame_shape = tuple(int(n) for n in frame_shape)
        self.scene_shape = tuple(n + k - 1 for n, k in zip(self.frame_shape, kernel.shape, strict=True))
        super().__init__(self.kernel.dtype, (math.prod(self.frame_shape), math.prod(self.scene_shape)))

    @property
    def frame(self) -> Region:
        """The part of the scene that lies under the frame."""
        return self._grid.frame

    def apply(self, scene: Array) -> Array:
        """A scene, for images that are not flattened."""
        return self._grid.filter(self._on_grid(scene), self._transfer)[self.frame]

    def apply_adjoint(self, frame: Array) -> Array:
        """Aᵀ frame, for images that are not flattened."""
        return self._grid.filter(self._grid.embed(frame), self._transfer.conj())[self._grid.scene]

    def tosparse(self) -> sparse.csr_array:
        """The same operator as an explicit matrix, with one entry per frame pixel and non-zero kernel value."""
        flipped = np.flip(self.kernel)
        entries = self.shape[0] * int(np.count_nonzero(flipped))
        if max(entries, self.shape[1]) > MAX_MATRIX_ENTRIES:
            raise UsageError(
                f"the blur matrix would be {self.shape[0]:,} × {self.shape[1]:,} with {entries:,} entries, "
                f"above the limit of {MAX_MATRIX_ENTRIES:,}: use a smaller frame or PSF"
            )
        places = np.arange(self.shape[1], dtype=np.int32).reshape(self.scene_shape)
        corners = places[*map(slice, self.frame_shape)].ravel()
        offsets = places[np.nonzero(flipped)]
        starts = np.arange(len(corners) + 1, dtype=np.int32) * len(offsets)
        values = np.tile(flipped[flipped != 0], len(corners))
        return sparse.csr_array((values, np.add.outer(corners, offsets).ravel(), starts), shape=self.shape)

    def _matvec(self, scene: Array) -> Array:
        return self.apply(np.asarray(scene).reshape(self.scene_shape)).ravel()

    def _rmatvec(self, frame: Array) -> Array:
        return self.apply_adjoint(np.asarray(frame).reshape(self.frame_shape)).ravel()

    @cached_property
    def _grid(self) -> Grid:
        return Grid(self.frame_shape, self.kernel.shape)

    @cached_property
    def _transfer(self) -> Array:
        """`Grid.transfer` is always float32; this keeps the kernel's precision."""
        shifts = [-(k // 2) for k in self.kernel.shape]
        return self._grid.forward(np.roll(self._on_grid(self.kernel), shifts, range(self.kernel.ndim)))

    def _on_grid(self, image: Array) -> Array:
        return np.pad(image, [(0, n - m) for n, m in zip(self._grid.shape, image.shape, strict=True)])
