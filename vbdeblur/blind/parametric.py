"""The best Gaussian, disk or straight motion for a periodogram."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize

from vbdeblur.arrays import Array
from vbdeblur.blind.evidence import Periodogram, Score
from vbdeblur.model import families

FAMILIES = ("gauss", "disk", "motion")
Numbers = tuple[float, ...]


@dataclass(frozen=True)
class Candidate:
    kernel: Array
    spec: str | None
    nats: float


def fit_family(family: str, periodogram: Periodogram, widest: int) -> Candidate:
    """Scan for the right basin, since zeros in a spectrum make many, and then descend it."""
    latest: Score | None = None

    def nats(numbers: Sequence[float], steps: int) -> float:
        nonlocal latest
        latest = periodogram.score(getattr(families, family)(*numbers), latest and latest.parameters, steps)
        return latest.nats

    starts = _starts(family, periodogram, widest)
    start = np.array(max(starts, key=lambda numbers: nats(numbers, 4)))
    latest = None
    nats(start.tolist(), 20)
    strides = np.array([0.7, 40 / start[0]] if family == "motion" else [0.06 * start[0]])
    largest = {"gauss": widest / 8, "disk": widest / 2, "motion": widest}[family]

    def numbers_at(point: Array) -> list[float]:
        size, *angle = (start + strides * point).tolist()
        return [round(min(abs(size), largest), 2), *(round(degrees % 180, 1) for degrees in angle)]

    simplex = np.vstack([np.zeros(len(start)), np.eye(len(start))])
    options = {"initial_simplex": simplex, "xatol": 0.1, "fatol": 1.0, "maxfev": 40}
    found = optimize.minimize(lambda x: -nats(numbers_at(x), 2), simplex[0], method="Nelder-Mead", options=options)
    numbers = numbers_at(found.x)
    spec = f"{family}:{','.join(f'{number:g}' for number in numbers)}"
    return Candidate(getattr(families, family)(*numbers), spec, nats(numbers, 20))


def _starts(family: str, periodogram: Periodogram, widest: int) -> list[Numbers]:
    if family == "gauss":
        return [(sigma,) for sigma in _ladder(0.4, widest / 8, 1.3)]
    if family == "disk":
        return [(radius,) for radius in _ladder(1, widest / 2, 1.09)]
    return [(3.0, angle) for angle in (0, 45, 90, 135)] + _cepstral_dips(periodogram, widest)


def _ladder(low: float, high: float, ratio: float) -> list[float]:
    return np.geomspace(low, high, 2 + int(math.log(high / low, ratio))).tolist()


def _cepstral_dips(periodogram: Periodogram, widest: int, count: int = 8) -> list[Numbers]:
    """Straight motion leaves a dip in the cepstrum at the offset between its two ends."""
    offsets = np.arange(-widest, widest + 1)
    cepstrum = periodogram.cepstrum().take(offsets, 0, mode="wrap").take(offsets, 1, mode="wrap")
    up, right = np.meshgrid(-offsets, offsets, indexing="ij")
    length = np.hypot(up, right)
    dips = (cepstrum == ndimage.minimum_filter(cepstrum, 3)) & (up >= 0) & (length >= 3) & (length <= widest)
    order = np.argsort((cepstrum * np.sqrt(length))[dips])[:count]
    return list(zip(length[dips][order].tolist(), np.degrees(np.arctan2(up, right))[dips][order].tolist(), strict=True))
