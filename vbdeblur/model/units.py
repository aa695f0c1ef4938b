"""Between a file's values and the solvers': light, less its mean, over its range."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vbdeblur.core.arrays import Array

TOE, TOE_SLOPE = 0.04045, 12.92  # the straight start of the sRGB curve


@dataclass(frozen=True)
class Units:
    offset: Array  # per channel, shaped to broadcast over a block
    scale: float
    white: float | None = None  # the stored value of white, if the sRGB curve is to be undone

    @classmethod
    def of(cls, channels: Sequence[Array], dtype: np.dtype, axes: int, linear_light: bool) -> Units:
        """From a sample of each channel's finite values."""
        white = _white(np.concatenate(channels), dtype) if linear_light else None
        lights = [cls(np.zeros(()), 1.0, white).decode(values if len(values) else [0]) for values in channels]
        offset = np.array([light.mean() for light in lights]).reshape(-1, *(1,) * axes)
        return cls(offset, max(map(_range, lights)) or float(abs(offset).max()) or 1.0, white)

    def decode(self, stored: ArrayLike) -> Array:
        light = np.asarray(stored, float)
        if self.white:
            light = light / self.white
            light = np.where(light < TOE, light / TOE_SLOPE, ((np.maximum(light, TOE) + 0.055) / 1.055) ** 2.4)
        return (light - self.offset) / self.scale

    def encode(self, values: Array) -> Array:
        light = values * np.float64(self.scale) + self.offset
        if not self.white:
            return light
        light = np.maximum(light, 0)
        return self.white * np.where(light < TOE / TOE_SLOPE, light * TOE_SLOPE, 1.055 * light ** (1 / 2.4) - 0.055)

    def decode_deviation(self, stored: Array, deviation: Array | float) -> Array:
        if not self.white:
            return np.asarray(deviation) / self.scale
        return (
            self.decode(np.add(stored, deviation, dtype=float))
            - self.decode(np.subtract(stored, deviation, dtype=float))
        ) / 2

    def encode_variance(self, mean: Array, variance: Array) -> Array:
        if not self.white:
            return variance * np.float64(self.scale**2)
        # The curve is too steep near black for its slope to stand for it.
        mean, deviation = np.maximum(mean, self.decode(0.0)), np.sqrt(variance)
        return ((self.encode(mean + deviation) - self.encode(mean - deviation)) / 2) ** 2


def _range(light: Array) -> float:
    """A few stars must not shrink all else below the solvers' floors, nor overflow float32."""
    low, high = np.quantile(light[:: len(light) // 20_000 | 1], [0.001, 0.999])
    return float(max(high - low, 1e-3 * np.ptp(light)))


def _white(values: Array, dtype: np.dtype) -> float:
    """The curve is nearly a pure power, so for floats the nearest usual range will do."""
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        return float(np.iinfo(dtype).max)
    top = float(values.max())
    return next((white for white in (1.0, 255.0, 65535.0) if top <= 2 * white), top)
