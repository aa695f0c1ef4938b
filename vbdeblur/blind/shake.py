"""A free-form kernel, coarse to fine: at each scale, fit a cartoon to the kernel and the kernel to the cartoon."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from vbdeblur.blind import kernels
from vbdeblur.blind.cartoon import Cartoon
from vbdeblur.blind.evidence import Candidate, Periodogram
from vbdeblur.blind.regions import Crop
from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.grid import Grid, power

RATIO = math.sqrt(2)  # between scales
SEED = np.pad(np.outer([1, 2, 1], [1, 2, 1]) / 16, 2)
MARGIN = 4  # pixels that a kernel may grow by, on each side, at each scale
OUTLINE_ROUNDS, REFINING_ROUNDS = 7, 10
MOMENTUM = 0.5
# At the coarsest and the finest scale: the cost of an edge, and the share of a kernel's peak that is kept.
EDGE_COSTS, FAINTEST = (0.1, 0.015), (0.015, 0.04)
NOISE_COST = 3  # an edge costs at least this many times the noise's variance, or noise would pass for edges


def fit_shake(
    crops: Sequence[Crop], periodogram: Periodogram, widest: int, advance: Callable[[float], None]
) -> Candidate:
    """`advance` is told each further share of this work that is done."""
    noise = periodogram.unblurred.noise
    fewest = max(1, math.ceil(math.log(widest / len(SEED), RATIO)))
    # A large kernel can settle in a wrong shape at the coarsest scales, but seldom from both of two starts.
    traced = []
    for count in (fewest, fewest + 1):
        traced.append(_trace(crops, widest, count, noise))
        advance(0.25)
    kernel = max(traced, key=lambda each: _evidence(each, periodogram))
    kernel = polish(kernel, crops, periodogram, widest)
    advance(0.5)
    return Candidate(kernel, None, _evidence(kernel, periodogram))


def polish(kernel: Array, crops: Sequence[Crop], periodogram: Periodogram, widest: int) -> Array:
    """Fit a kernel of about the right shape to the image's edges, at full resolution."""
    kernel = _outline(kernel, crops, max(EDGE_COSTS[1], NOISE_COST * periodogram.unblurred.noise), FAINTEST[1], 3)
    kernel = _refine(kernels.reframe(kernel, 3, widest), crops, periodogram.score(kernel).noise)
    return kernels.centre(kernels.thin(kernel))


def _evidence(kernel: Array, periodogram: Periodogram) -> float:
    """Free values also fit the scene's own patterns. Shake is one thin trail, so area and stray pieces cost."""
    area = 1 / float((kernel**2).sum())
    freedom = 0.25 + max(0, area - 40) / 65 + 6 * kernels.stray_light(kernel)
    return periodogram.score(kernel).nats - freedom * periodogram.chance


def _trace(crops: Sequence[Crop], widest: int, count: int, noise: float) -> Array:
    """Grow the kernel through `count` scales, up to the image's own."""
    kernel = SEED
    schedule = np.geomspace([EDGE_COSTS[0], FAINTEST[0]], [EDGE_COSTS[1], FAINTEST[1]], count, endpoint=False)
    for level, (edge_cost, faint) in enumerate(schedule.tolist(), -count):
        scale = RATIO**level
        shrunk = [crop.shrunk(scale) for crop in crops]
        kernel = _outline(kernel, shrunk, max(edge_cost, NOISE_COST * noise * scale**2), faint, OUTLINE_ROUNDS)
        kernel = kernels.reframe(kernels.enlarge(kernel, RATIO), MARGIN, max(len(SEED), round(widest * scale * RATIO)))
    return kernel


def _outline(kernel: Array, crops: Sequence[Crop], edge_cost: float, faint: float, rounds: int) -> Array:
    """The kernel's rough shape, from strong edges alone."""
    cartoons = [Cartoon(crop, kernel.shape) for crop in crops]
    grid, ahead = cartoons[0].grid, kernel
    for _ in range(rounds):
        transfer = grid.transfer(ahead)
        curvature, downhill = _normal_equations(cartoons, transfer, edge_cost)
        penalty = grid.mean(curvature) * (0.1 + 0.05 * grid.laplacian + 0.1 * _doubt(grid, transfer))
        better = kernels.descend(ahead, grid, curvature + penalty, downhill - penalty * transfer, 20)
        last, kernel = kernel, kernels.despeckle(better, faint)
        ahead = (kernel + MOMENTUM * (kernel - last)).clip(0)
        ahead /= ahead.sum()
    return kernel


def _refine(kernel: Array, crops: Sequence[Crop], noise: float) -> Array:
    """Let ever fainter edges have their say, down to what the `noise` variance allows."""
    cartoons = [Cartoon(crop, kernel.shape) for crop in crops]
    grid = cartoons[0].grid
    laplacian = grid.laplacian
    rings, tilt = (5 * np.sqrt(laplacian)).astype(int), (laplacian + 0.05) ** -0.1
    for edge_cost in (max(0.002, NOISE_COST * noise) * np.geomspace(4, 1, REFINING_ROUNDS)).tolist():
        transfer = grid.transfer(kernel)
        curvature, downhill = _normal_equations(cartoons, transfer, edge_cost)
        # What the cartoon leaves out is texture, blurred by the same kernel. So the misfit says most near its zeros.
        scatter = power(transfer) + 0.01 + 5 * noise * laplacian
        typical = np.bincount(rings.ravel(), scatter.ravel()) / np.bincount(rings.ravel()).clip(1)
        weight = tilt * typical.astype(np.float32)[rings] / scatter
        penalty = tilt * grid.mean(curvature) * (0.01 * laplacian**2 + 0.05 * _doubt(grid, transfer))
        kernel = kernels.descend(kernel, grid, weight * curvature + penalty, weight * downhill - penalty * transfer, 30)
        kernel = kernels.despeckle(kernel, FAINTEST[1])
    return kernel


def _normal_equations(cartoons: Sequence[Cartoon], transfer: Array, edge_cost: float) -> tuple[Array, Array]:
    curvature, downhill = zip(*thread_map(lambda c: c.normal_equations(transfer, edge_cost), cartoons), strict=True)
    return np.sum(curvature, 0), np.sum(downhill, 0)


def _doubt(grid: Grid, transfer: Array) -> Array:
    """The shape of the edges' posterior variance. Without that term, no blur at all fits best."""
    return grid.laplacian / (20 * power(transfer) + grid.laplacian)
