"""Small bounded least-squares problems. Importing `scipy.optimize` takes longer than restoring a small image."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from vbdeblur.core.arrays import Array

NUDGE = 1e-5
DAMPINGS = np.array([1e-4, 1e-2, 0.3, 3, 30, 1e3])
MOST_STEPS = 40


def least_squares(
    residuals: Callable[[Array], Array], start: Array, low: Array, high: Array, tolerance: float
) -> tuple[Array, float]:
    """Levenberg and Marquardt's method: the parameters, and their sum of squares.

    `residuals` takes sets of parameters in rows, and returns a row for each.
    It ends once a step gains under `tolerance`.
    """
    best = np.clip(start, low, high)
    for _ in range(MOST_STEPS):
        values = residuals(best + NUDGE * np.eye(len(best) + 1, len(best), -1))
        cost, slopes = float(values[0] @ values[0]), (values[1:] - values[0]) / NUDGE
        descent = -slopes @ values[0]
        free = np.where(descent > 0, best < high, best > low)
        curvature = (slopes @ slopes.T) * np.outer(free, free)
        damped = curvature + DAMPINGS[:, None, None] * np.diag(curvature.diagonal() / 10 + 1)
        trials = np.clip(best + np.linalg.solve(damped, descent * free), low, high)
        costs = np.square(residuals(trials)).sum(1)
        if costs.min() < cost:
            best = trials[costs.argmin()]
        if not costs.min() < cost - tolerance:
            break
    return best, min(cost, float(costs.min()))
