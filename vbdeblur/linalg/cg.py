"""Preconditioned conjugate gradients on arrays of any shape and precision."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vbdeblur.core.arrays import Array

LinearMap = Callable[[Array], Array]


class Solution(NamedTuple):
    x: Array
    steps: int
    converged: bool
    residual: Array | float = 0.0  # b − Q x, where the solver kept it


def real_dot(a: Array, b: Array) -> float:
    return float(np.vdot(a, b).real)


def conjugate_gradients(
    apply: LinearMap,
    precondition: LinearMap,
    start: Array,
    residual: Array,
    steps: int,
    tolerance: float,
    dot: Callable[[Array, Array], float] = real_dot,
) -> Solution:
    """Solve Q x = b from `start`, given the `residual` b − Q start.

    Stops once rᵀM⁻¹r ≤ `tolerance`. When Q is a posterior precision and M is close to it, that is the
    squared error in posterior standard deviations, summed over unknowns, so it has no units.
    """
    x, residual = start.copy(), residual.copy()
    direction = np.array(precondition(residual))
    size = dot(residual, direction)
    for step in range(steps):
        if size <= tolerance:
            return Solution(x, step, True, residual)
        image = apply(direction)
        curvature = dot(direction, image)
        if not curvature > 0:
            return Solution(x, step, False, residual)
        x += size / curvature * direction
        residual -= size / curvature * image
        search = precondition(residual)
        size, last = dot(residual, search), size
        direction *= size / last
        direction += search
    return Solution(x, steps, size <= tolerance, residual)
