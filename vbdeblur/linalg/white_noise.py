"""White noise that is fixed to the image, so that overlapping tiles draw the same numbers where they overlap."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from scipy import special

from vbdeblur.core.arrays import Array, Shape

CELL = {1: 4096, 2: 256, 3: 32}  # pixels a side that one generator fills, by number of axes


@dataclass(frozen=True)
class WhiteNoise:
    """An endless image of independent standard normal numbers. Each `key` gives another."""

    key: tuple[int, ...]

    def stream(self, *key: int) -> WhiteNoise:
        """Noise that is independent of this."""
        return WhiteNoise((*self.key, *key))

    def read(self, corner: Shape, shape: Shape) -> Array:
        """As float32. The corner may lie outside the image."""
        side, axes, noise = CELL[len(shape)], len(shape), np.empty(shape, np.float32)
        for spans in product(*map(_spans, corner, shape, [side] * axes)):
            cell, source, target = zip(*spans, strict=True)
            words = np.random.SFC64([len(self.key), *self.key, *cell]).random_raw(side**axes // 4)
            noise[target] = _quantiles().take(words.view("<u2").reshape((side,) * axes)[source], mode="wrap")
        return noise


def _spans(start: int, length: int, side: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis: each cell's number, the part of it that is read, and where that goes."""
    for cell in range(start // side, (start + length - 1) // side + 1):
        first, stop = max(cell * side, start), min((cell + 1) * side, start + length)
        yield cell % 2**32, slice(first - cell * side, stop - cell * side), slice(first - start, stop - start)


@cache
def _quantiles() -> Array:
    """Looking up 16 random bits is four times as fast as `standard_normal`, and reaches 4.3 standard deviations."""
    return special.ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)
