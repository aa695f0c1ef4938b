"""Blur adds light, but the prior is over gamma-encoded values: detail holds far less light in a shadow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.model.likelihood import Levels

TOE = 0.1  # the slope at black, for light that reaches about 1 at white. It is close to the sRGB curve's.
FLARE = 0.6  # of the median light. A camera's curve adds contrast, so what it implies may be this far below black.


@dataclass(frozen=True)
class Encoding:
    """light = black + t (toe + gamma |t|). Values that are not a photograph's light are left as they are."""

    black: float = 0.0  # of this channel
    luma_black: float = 0.0
    toe: float = 1.0
    gamma: float = 0.0

    @classmethod
    def of(cls, levels: Levels | None) -> Encoding:
        if levels is None:
            return cls()
        toe = TOE * (levels.luma_white - levels.luma_black) ** 0.5
        return cls(levels.black * (1 + FLARE), levels.luma_black * (1 + FLARE), toe, 1.0)

    def encode(self, luma: Array) -> Array:
        """Nothing is darker than black."""
        if not self.gamma:
            return luma
        return np.sqrt(self.toe**2 / 4 + (luma - self.luma_black).clip(0)) - self.toe / 2

    def slope(self, encoded: Array) -> Array:
        return self.toe + 2 * abs(encoded) if self.gamma else np.ones((), np.float32)
