"""A convolutional layer as matrix products that fit in cache."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.threads import thread_map

ROWS = 96  # per product: BLAS multiplies matrices this small without repacking them
BATCH = 6  # products per call
TASK = 12 * BATCH  # products per thread's task


def aligned_zeros(shape: Shape) -> Array:
    """Starting on a cache line, which makes small matrix products a quarter faster."""
    size = math.prod(shape)
    spare = np.zeros(size + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:size].reshape(shape)


def aligned(values: Array) -> Array:
    result = aligned_zeros(values.shape)
    result[...] = values
    return result


class FeatureMap:
    """(height, width, channels), stored flat with zeros at both ends. Each row runs on into the next."""

    def __init__(self, height: int, width: int, channels: int, reach: int) -> None:
        self.width, self._products, self._lead = width, -(-height * width // ROWS), reach * (width + 1)
        self._flat = aligned_zeros((self._products * ROWS + 2 * self._lead, channels))
        self._body = self._flat[self._lead : -self._lead].reshape(self._products, ROWS, channels)
        self.values = self._flat[self._lead : self._lead + height * width].reshape(height, width, channels)

    def convolve(
        self,
        weights: Array,
        base: FeatureMap,
        out: FeatureMap,
        dilation: int = 1,
        then: Callable[[Array], Array] = np.asarray,
    ) -> None:
        """out = base + then(this map ∗ weights), for 3 × 3 `weights` of shape (..., 9 × channels, outputs)."""
        step, item = self._flat.strides
        windows = as_strided(
            self._flat[self._lead - dilation * (self.width + 1) :],
            (self._products, ROWS, 3, 3, self._flat.shape[1]),
            (ROWS * step, step, dilation * self.width * step, dilation * step, item),
            writeable=False,
        )

        def task(first: int) -> None:
            for start in range(first, min(first + TASK, self._products), BATCH):
                part = np.s_[start : start + BATCH]
                product = windows[part].reshape(-1, ROWS, weights.shape[-2]) @ weights
                np.add(base._body[part], then(product), out=out._body[part])

        thread_map(task, range(0, self._products, TASK))
