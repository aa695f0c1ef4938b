"""The choices that a user can make about a restoration."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from numbers import Integral, Real

from vbdeblur.errors import UsageError

ENGINES = ("auto", "sparse", "fft")
WEIGHT_RULES = ("auto", "risk", "evidence", "gcv", "lcurve", "discrepancy")
STRENGTHS = 1e-6, 1e6  # float32 solves overflow beyond these
WEIGHTS = 1e-12, 1e12
LEAST_MEMORY = 2**20
MAX_SCALE = 4
FEWEST_SWEEPS = 4  # two batches of two show how correlated they are


@dataclass(frozen=True)
class Settings:
    method: str = "vb"
    weight: float | str = "auto"  # δ of `tikhonov` and `smooth`, or the rule that chooses it
    engine: str = "auto"
    noise: float | None = None  # standard deviation in the input's units, if known
    saturation: float | None = None  # values from here up are only lower bounds
    noise_is_rough: bool = False  # the image's noise map is itself an estimate, whose level and colour are fitted
    was_eight_bit: bool = False  # the image is floats, merged from 8-bit pictures
    strength: float = 1.0
    linear_light: bool | None = None  # None leaves it to the file and the data
    keep_hot_pixels: bool = False
    variance: bool = True
    seed: int = 0
    sweeps: int | None = None  # that a Gibbs chain keeps after its burn-in; None for the sampler's own number
    scale: int = 1  # pixels of the result to each of the input's, along a side

    def __post_init__(self) -> None:
        if not isinstance(self.method, str):
            raise UsageError(f"method must be a name such as 'vb', not {self.method!r}")
        if not isinstance(self.engine, str) or self.engine not in ENGINES:
            raise UsageError(f"unknown engine '{self.engine}': choose from {', '.join(ENGINES)}")
        if isinstance(self.weight, str) and self.weight not in WEIGHT_RULES:
            raise UsageError(f"unknown weight '{self.weight}': give a number or one of {', '.join(WEIGHT_RULES)}")
        # NumPy's own numbers would turn float32 arrays into float64.
        checked = {
            "weight": self.weight if isinstance(self.weight, str) else positive("weight", self.weight, WEIGHTS),
            "noise": None if self.noise is None else positive("noise", self.noise),
            "saturation": None if self.saturation is None else positive("saturation", self.saturation),
            "strength": positive("strength", self.strength, STRENGTHS),
            "seed": whole_number("seed", self.seed, 0),
            "sweeps": None if self.sweeps is None else whole_number("sweeps", self.sweeps, FEWEST_SWEEPS),
            "scale": whole_number("scale", self.scale, 1),
        }
        if self.scale > MAX_SCALE:
            raise UsageError(f"scale must be from 1 to {MAX_SCALE}, not {self.scale}")
        vars(self).update(checked)


@dataclass(frozen=True)
class Keep:
    """How many shots the user asked for: a number, or a share of them."""

    amount: float
    is_share: bool

    @classmethod
    def parse(cls, given: object) -> Keep:
        text = str(given).strip()
        try:
            amount, is_share = float(text.removesuffix("%")), text.endswith("%")
        except ValueError:
            amount, is_share = math.nan, False
        if not (0 < amount <= 100 if is_share else amount >= 1 and amount.is_integer()):
            raise UsageError(f"keep must be a number of shots, such as 50, or a share, such as 10%, not {given!r}")
        return cls(amount, is_share)

    def of(self, count: int) -> int:
        return max(1, round(self.amount / 100 * count)) if self.is_share else min(int(self.amount), count)


def positive(name: str, value: object, limits: tuple[float, float] = (0, math.inf)) -> float:
    if not isinstance(value, Real) or not 0 < value < math.inf:  # type: ignore[operator]
        raise UsageError(f"{name} must be a positive number, not {_shown(value)}")
    if not limits[0] <= value <= limits[1]:  # type: ignore[operator]
        raise UsageError(f"{name} must be from {limits[0]:g} to {limits[1]:g}, not {value}")
    return float(value)


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, Real) or value % 1 != 0:
        raise UsageError(f"{name} must be a whole number, not {_shown(value)}")
    if value < least:
        raise UsageError(
            f"{name} must be at least {least}, not {value}" if least else f"{name} must not be negative, but is {value}"
        )
    return int(value)  # type: ignore[call-overload]


def parse_frames(frames: object) -> slice:
    """From a slice, or its text such as 100:200."""
    if isinstance(frames, str) and re.fullmatch(r"(-?\d{1,18})?(:(-?\d{1,18})?){1,2}", frames.strip()):
        frames = slice(*(int(word) if word else None for word in frames.strip().split(":")))
    if not isinstance(frames, slice) or not all(isinstance(n, Integral | None) for n in (frames.start, frames.stop)):
        raise UsageError(f"frames must be a slice, such as 100:200 or ::2, not {frames!r}")
    return slice(
        frames.start, frames.stop, whole_number("the frames' step", 1 if frames.step is None else frames.step, 1)
    )


def parse_bytes(text: str) -> int:
    """From text such as 500M or 2GiB."""
    match = re.fullmatch(r"(\d{1,30}(?:\.\d*)?|\.\d+) ?([KMGT]?)(?:I?B)?", text.strip().upper())
    size = float(match[1]) * 1024 ** " KMGT".index(match[2] or " ") if match else 0
    if size < LEAST_MEMORY:
        raise UsageError(f"'{text}' is not an amount of memory, such as 500M or 2G")
    return int(size)


def _shown(value: object) -> str:
    return str(value) if isinstance(value, Real) else repr(value)
