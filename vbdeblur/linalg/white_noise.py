"""White noise that is fixed to the image, so that overlapping tiles draw the same numbers where they overlap."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from scipy import special

from vbdeblur.core.arrays import Array, Shape

CELL = {1: 4096, 2: 128, 3: 32}  # pixels a side that one generator fills, by number of axes


@dataclass(frozen=True)
class WhiteNoise:
    """An endless image of independent standard normal numbers. Each `key` gives another."""

    key: tuple[int, ...]

    def stream(self, *key: int) -> WhiteNoise:
        """Noise that is independent of this."""
        return WhiteNoise((*self.key, *key))

    def read(self, corner: Shape, shape: Shape) -> Array:
        """As float32. The corner may lie outside the image."""
        side, axes = CELL[len(shape)], len(shape)
        firsts = [start // side for start in corner]
        counts = [(start + n - 1) // side + 1 - first for start, n, first in zip(corner, shape, firsts, strict=True)]
        bits = np.empty([side * count for count in counts], np.uint16)
        for cell in product(*map(range, counts)):
            place = [(first + index) % 2**32 for first, index in zip(firsts, cell, strict=True)]
            words = np.random.SFC64([len(self.key), *self.key, *place]).random_raw(side**axes // 4)
            bits[*(slice(side * i, side * (i + 1)) for i in cell)] = words.view("<u2").reshape((side,) * axes)
        return _quantiles().take(bits[*(slice(at % side, at % side + n) for at, n in zip(corner, shape, strict=True))])


@cache
def _quantiles() -> Array:
    """Looking up 16 random bits is four times as fast as `standard_normal`, and reaches 4.3 standard deviations."""
    return special.ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)
