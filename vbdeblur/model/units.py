"""Between a file's values and the solvers': light, less its median, over its range."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vbdeblur.core.arrays import Array

TOE, TOE_SLOPE = 0.04045, 12.92  # the straight start of the sRGB curve
WILDEST = 1e12  # times the range: the square of a wild value must not overflow float32
THINNED = 20_000  # values are enough for a quantile


@dataclass(frozen=True)
class Units:
    offset: Array  # per channel, shaped to broadcast over a block
    scale: float
    white: float | None = None  # the stored value of white, if the sRGB curve is to be undone
    precision: type[np.floating] = np.float64  # that the stored values need

    @classmethod
    def of(cls, channels: Sequence[Array], dtype: np.dtype, axes: int, linear_light: bool) -> Units:
        """From a sample of each channel's finite values."""
        some = [thinned(values).astype(float) if len(values) else np.zeros(1) for values in channels]
        white = _white(np.concatenate(some), dtype) if linear_light else None
        lights = [_linear(values, white) for values in some]
        offset = np.array([np.median(light) for light in lights]).reshape(-1, *(1,) * axes)
        scale = max(map(span, lights)) or max(
            float(np.ptp(_linear(v.astype(float), white))) for v in channels if len(v)
        )
        narrow = dtype.kind in "iu" and dtype.itemsize <= 2
        return cls(offset, scale or float(abs(offset).max()) or 1.0, white, np.float32 if narrow else np.float64)

    def decode(self, stored: ArrayLike) -> Array:
        stored = np.asarray(stored)
        if self.precision is np.float32 and stored.itemsize <= 4:
            light = _linear(stored.astype(np.float32), self.white) if self.white else stored
            decoded = light - self.offset.astype(np.float32)
            decoded /= self.scale
            return decoded
        decoded = np.asarray(_linear(stored.astype(float), self.white) - self.offset)
        decoded /= self.scale
        return decoded.clip(-WILDEST, WILDEST, out=decoded, where=np.isfinite(stored))

    def encode(self, values: Array) -> Array:
        light = np.asarray(values * self.precision(self.scale) + self.offset.astype(self.precision))
        if not self.white:
            return light
        # The line up to the toe, plus the power's rise from there: clipping is much faster than `where`.
        light, toe = light.astype(np.float32, copy=False), TOE / TOE_SLOPE
        curved = light.clip(toe, np.inf)
        curved **= 1 / 2.4
        curved += light.clip(0, toe, out=light) * (TOE_SLOPE / 1.055)
        curved -= toe ** (1 / 2.4)
        return self.precision(1.055 * self.white) * curved

    def decode_deviation(self, stored: Array, deviation: Array | float) -> Array:
        if not self.white:
            return np.asarray(deviation) / self.scale
        # The curve is so flat near black that its slope is taken a little higher up.
        level = ((stored + deviation) / self.white).clip(TOE, np.inf).astype(np.float32, copy=False)
        return deviation * (2.4 / 1.055 / self.white / self.scale) * ((level + 0.055) / 1.055) ** 1.4

    def encode_variance(self, mean: Array, variance: Array) -> Array:
        if not self.white:
            return variance * self.precision(self.scale**2)
        # The curve is too steep near black for its slope to stand for it.
        mean, deviation = np.maximum(mean, self.decode(0.0).astype(mean.dtype)), np.sqrt(variance)
        return ((self.encode(mean + deviation) - self.encode(mean - deviation)) / 2) ** 2


def thinned(values: Array) -> Array:
    return values.ravel()[:: values.size // THINNED | 1]


def span(values: Array) -> float:
    """The range of nearly all the values. A bright star must not shrink all else below the solvers' floors."""
    lowest, low, high, highest = np.quantile(values, [0.001, 0.02, 0.98, 0.999])
    return float(min(highest - lowest, 10 * (high - low) or np.inf))


def _linear(stored: Array, white: float | None) -> Array:
    if not white:
        return stored
    level = stored / white
    return ((level.clip(TOE, np.inf) + 0.055) / 1.055) ** 2.4 + (level.clip(-np.inf, TOE) - TOE) / TOE_SLOPE


def _white(values: Array, dtype: np.dtype) -> float:
    """The curve is nearly a pure power, so for floats the nearest usual range will do."""
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        return float(np.iinfo(dtype).max)
    top = float(np.quantile(values, 0.999))
    return next((white for white in (1.0, 255.0, 65535.0) if top <= 2 * white), top)
