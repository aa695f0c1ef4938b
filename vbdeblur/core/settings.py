"""The choices that a user can make about a restoration."""

from __future__ import annotations

import math
from dataclasses import dataclass

from vbdeblur.errors import UsageError

ENGINES = ("auto", "sparse", "fft")
WEIGHT_RULES = ("evidence", "gcv", "lcurve", "discrepancy")


@dataclass(frozen=True)
class Settings:
    method: str = "vb"
    weight: float | str = "evidence"  # δ of `tikhonov` and `smooth`, or the rule that chooses it
    engine: str = "auto"
    noise: float | None = None  # standard deviation in the input's units, if known
    strength: float = 1.0
    linear_light: bool | None = None  # None leaves it to the file and the data
    keep_hot_pixels: bool = False
    variance: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise UsageError(f"unknown engine '{self.engine}': choose from {', '.join(ENGINES)}")
        if isinstance(self.weight, str) and self.weight not in WEIGHT_RULES:
            raise UsageError(f"unknown weight '{self.weight}': give a number or one of {', '.join(WEIGHT_RULES)}")
        for name in ("weight", "noise", "strength"):
            value = getattr(self, name)
            if value is not None and not isinstance(value, str) and not 0 < value < math.inf:
                raise UsageError(f"{name} must be a positive number, not {value}")
        if self.seed < 0:
            raise UsageError(f"seed must not be negative, but is {self.seed}")
