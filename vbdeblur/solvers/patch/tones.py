"""Blur adds light, but the prior is over tones: detail holds far less light in a shadow than in a highlight."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.model.likelihood import Likelihood

TOE = 0.1  # the slope at black, for light and tones that reach about 1 at white. It is close to the sRGB curve's.
FLARE = 0.6  # of the median light. A camera's curve adds contrast, so what it implies may be this far below black.


@dataclass(frozen=True)
class Tones:
    """light = black + t (toe + bend |t|). Values that are not a photograph's light are their own tones."""

    black: float = 0.0
    toe: float = 1.0
    bend: float = 0.0

    @classmethod
    def of(cls, data: Likelihood) -> Tones:
        if data.shades is None:
            return cls()
        _, black, white = data.shades
        return cls(black * (1 + FLARE), TOE * (white - black) ** 0.5, 1.0)

    def of_light(self, light: Array) -> Array:
        """Nothing is darker than black."""
        if not self.bend:
            return light
        return np.sqrt(self.toe**2 / 4 + (light - self.black).clip(0)) - self.toe / 2

    def slope(self, tones: Array) -> Array:
        return self.toe + 2 * abs(tones) if self.bend else np.ones((), np.float32)


def black_of(data: Likelihood) -> float:
    """The value of a tone of 0, in this channel."""
    return data.shades[0] * (1 + FLARE) if data.shades else 0.0
