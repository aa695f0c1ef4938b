"""The best Gaussian, disk or straight motion for a periodogram."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage, optimize

from vbdeblur.blind.evidence import LENS, NO_SOFTNESS, Candidate, Periodogram, Score
from vbdeblur.core.arrays import Array
from vbdeblur.optics import families

FAMILIES = ("gauss", "disk", "motion")
Numbers = tuple[float, ...]


def fit_family(family: str, periodogram: Periodogram, widest: int) -> Candidate:
    """Scan for the right basin, since zeros in a spectrum make many, and then descend it."""
    build = getattr(families, family)

    def score(numbers: Sequence[float], start: Score, steps: int) -> Score:
        return periodogram.score(build(*numbers), start, steps, NO_SOFTNESS if family == "gauss" else LENS)

    scanned = {numbers: score(numbers, periodogram.unblurred, 5) for numbers in _starts(family, periodogram, widest)}
    best = max(scanned, key=lambda numbers: scanned[numbers].nats)
    start, settled = np.array(best), score(best, scanned[best], 30)
    strides = np.array([0.7, 40 / start[0]] if family == "motion" else [0.06 * start[0]])
    largest = {"gauss": widest / 8, "disk": widest / 2, "motion": widest}[family]

    def numbers_at(point: Array) -> list[float]:
        size, *angle = (start + strides * point).tolist()
        return [round(min(abs(size), largest), 2), *(round(degrees % 180, 1) for degrees in angle)]

    simplex = np.vstack([np.zeros(len(start)), np.eye(len(start))])
    options = {"initial_simplex": simplex, "xatol": 0.1, "fatol": 0.5, "maxfev": 40}
    found = optimize.minimize(
        lambda x: -score(numbers_at(x), settled, 4).nats, simplex[0], method="Nelder-Mead", options=options
    )
    numbers = numbers_at(found.x)
    spec = f"{family}:{','.join(f'{number:g}' for number in numbers)}"
    return Candidate(build(*numbers), spec, score(numbers, settled, 30).nats)


def _starts(family: str, periodogram: Periodogram, widest: int) -> list[Numbers]:
    if family == "gauss":
        return [(sigma,) for sigma in _ladder(0.4, widest / 8, 1.3)]
    if family == "disk":
        return [(radius,) for radius in _ladder(1, widest / 2, 1.09)]
    return [(3.0, angle) for angle in (0, 45, 90, 135)] + likely_motions(periodogram, widest, 8)


def _ladder(low: float, high: float, ratio: float) -> list[float]:
    return np.geomspace(low, high, 2 + int(math.log(high / low, ratio))).tolist()


def likely_motions(periodogram: Periodogram, widest: int, count: int) -> list[Numbers]:
    """Lengths and angles. Straight motion leaves a dip in the cepstrum at the offset between its two ends."""
    offsets = np.arange(-widest, widest + 1)
    cepstrum = periodogram.cepstrum().take(offsets, 0, mode="wrap").take(offsets, 1, mode="wrap")
    up, right = np.meshgrid(-offsets, offsets, indexing="ij")
    length = np.hypot(up, right)
    dips = (cepstrum == ndimage.minimum_filter(cepstrum, 3)) & (up >= 0) & (length >= 3) & (length <= widest)
    order = np.argsort((cepstrum * np.sqrt(length))[dips])[:count]
    return list(zip(length[dips][order].tolist(), np.degrees(np.arctan2(up, right))[dips][order].tolist(), strict=True))
