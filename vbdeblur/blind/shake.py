"""A free-form kernel, coarse to fine: at each scale, fit a cartoon to the kernel and the kernel to the cartoon."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from vbdeblur.arrays import Array
from vbdeblur.blind import kernels
from vbdeblur.blind.cartoon import Cartoon
from vbdeblur.blind.regions import Crop
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.threads import thread_map

RATIO = math.sqrt(2)  # between scales
SEED = np.pad(np.outer([1, 2, 1], [1, 2, 1]) / 16, 2)
MARGIN = 4  # pixels that a kernel may grow by, on each side, at each scale
ROUNDS = 10
EDGE_COSTS = (0.1, 0.015)  # at the coarsest and the finest scale
NOISE_COST = 3  # an edge costs at least this many times the noise's variance, or noise would pass for edges


def trace(crops: Sequence[Crop], widest: int, noise: float, advance: Callable[[float], None]) -> Array:
    """The kernel's outline, from strong edges alone. `advance` is told each further share of this work."""
    count = max(1, math.ceil(math.log(widest / len(SEED), RATIO)))
    scales = (RATIO ** np.arange(-count, 0.0)).tolist()
    kernel = SEED
    for scale, edge_cost in zip(scales, np.geomspace(*EDGE_COSTS, count + 1).tolist(), strict=False):
        cartoons = [Cartoon(crop.shrunk(scale), kernel.shape) for crop in crops]
        for _ in range(ROUNDS):
            kernel = _outline(kernel, cartoons, max(edge_cost, NOISE_COST * noise * scale**2))
        limit = max(len(SEED), round(widest * scale * RATIO))
        kernel = kernels.reframe(kernels.enlarge(kernel, RATIO), MARGIN, limit)
        advance(scale**2 / sum(s**2 for s in scales))
    cartoons = [Cartoon(crop, kernel.shape) for crop in crops]
    for _ in range(4):
        kernel = _outline(kernel, cartoons, max(EDGE_COSTS[1], NOISE_COST * noise))
    return kernels.reframe(kernel, 3, widest)


def refine(kernel: Array, crops: Sequence[Crop], noise: float, advance: Callable[[float], None]) -> Array:
    """Let ever fainter edges have their say, down to what the `noise` variance allows."""
    cartoons = [Cartoon(crop, kernel.shape) for crop in crops]
    grid = cartoons[0].grid
    laplacian = grid.laplacian
    rings = (5 * np.sqrt(laplacian)).astype(int)
    for edge_cost in (max(0.002, NOISE_COST * noise) * np.geomspace(4, 1, ROUNDS)).tolist():
        transfer = grid.transfer(kernel)
        curvature, downhill = _normal_equations(cartoons, transfer, edge_cost)
        # What the cartoon leaves out is texture, blurred by the same kernel. So the misfit says most near its zeros.
        scatter = power(transfer) + 0.01 + 5 * noise * laplacian
        typical = (np.bincount(rings.ravel(), scatter.ravel()) / np.bincount(rings.ravel()).clip(1)).astype(np.float32)
        tilt = (laplacian + 0.05) ** -0.1
        weight = tilt * typical[rings] / scatter
        penalty = tilt * grid.mean(curvature) * (0.01 * laplacian**2 + 0.05 * _doubt(grid, transfer))
        kernel = kernels.descend(kernel, grid, weight * curvature + penalty, weight * downhill - penalty * transfer)
        kernel = kernels.despeckle(kernel, 0.035)
        advance(1 / ROUNDS)
    return kernel


def _outline(kernel: Array, cartoons: Sequence[Cartoon], edge_cost: float) -> Array:
    grid = cartoons[0].grid
    transfer = grid.transfer(kernel)
    curvature, downhill = _normal_equations(cartoons, transfer, edge_cost)
    penalty = grid.mean(curvature) * (0.1 + 0.05 * grid.laplacian + 0.1 * _doubt(grid, transfer))
    return kernels.despeckle(kernels.descend(kernel, grid, curvature + penalty, downhill - penalty * transfer))


def _normal_equations(cartoons: Sequence[Cartoon], transfer: Array, edge_cost: float) -> tuple[Array, Array]:
    curvature, downhill = zip(*thread_map(lambda c: c.normal_equations(transfer, edge_cost), cartoons), strict=True)
    return sum(curvature), sum(downhill)


def _doubt(grid: Grid, transfer: Array) -> Array:
    """The shape of the edges' posterior variance. Without that term, no blur at all fits best."""
    return grid.laplacian / (20 * power(transfer) + grid.laplacian)
