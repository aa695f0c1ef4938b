"""Refine a warp by robust Gauss-Newton steps, with no more freedom than the data ask for."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import linalg, ndimage

from vbdeblur.combine.sketch import Comparison, Pair, gaussian
from vbdeblur.combine.warp import Warp, middle, rigid, transform
from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.grid import power

# Of the homographies: two shifts, a turn, a zoom, two shears and two tilts. The models are the first 3, 4 and 8.
GENERATORS = np.array(
    [
        [[0, 0, 1], [0, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 1], [0, 0, 0]],
        [[0, -1, 0], [1, 0, 0], [0, 0, 0]],
        [[1, 0, 0], [0, 1, 0], [0, 0, 0]],
        [[1, 0, 0], [0, -1, 0], [0, 0, 0]],
        [[0, 1, 0], [1, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [1, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [0, 1, 0]],
    ],
    float,
)
MODELS = (3, 4, 8)
POINTS = 12_000  # the steepest pixels, which are all that is compared
STEPS = 30
SETTLED = 0.003  # pixels
MISFIT = 0.1  # of a feature's contrast, under the right warp: no one feature may outweigh the rest
NOISE_MARGIN = 1.8
WORTH = 120  # the fall in χ² that a parameter must earn; neighbouring points share their noise


def refine(pairs: Sequence[Pair], warp: Warp, shape: Shape, freedom: int) -> tuple[Warp, int]:
    """Improve the `warp` that the pairs were made with. Returns too how many parameters it took: at least `freedom`."""
    windows = [_Window(pair, POINTS // len(pairs)) for pair in pairs]
    points, slopes, wanted, scatter = (
        np.concatenate([getattr(window, name) for window in windows], -1)
        for name in ("points", "slopes", "wanted", "scatter")
    )
    if len(wanted) < 20:
        return warp, freedom
    radius = math.hypot(*shape) / 2
    to_pixels = rigid(target=middle(shape)) @ np.diag([radius, radius, 1])
    from_pixels = np.linalg.inv(to_pixels)
    unit = transform(from_pixels, points)
    moves = GENERATORS @ np.vstack([unit, np.ones(len(wanted))])
    design = np.einsum("kin,in->kn", moves[:, :2] - unit * moves[:, 2:], slopes)  # per pixel moved, at the corners
    ridge = np.eye(len(design)) / (0.05 * radius) ** 2  # what no feature shows stays as it is

    def motion(step: Array) -> Array:
        return to_pixels @ linalg.expm(np.tensordot(step / radius, GENERATORS[: len(step)], 1)) @ from_pixels

    matrix, pixel = np.eye(3), pairs[0].sketches[0].factor
    for _ in range(STEPS):
        seen = np.concatenate([window.other_at(matrix) for window in windows])
        residual = wanted - seen
        weights = 1 / (scatter + residual**2 / 4)
        weighted = design * weights / (np.mean(weights * residual**2) + 1e-9)
        curvature, downhill = weighted @ design.T + ridge, weighted @ residual
        steps = {n: np.linalg.solve(curvature[:n, :n], downhill[:n]) for n in MODELS if n >= freedom}
        if abs(steps[freedom]).max() < 0.1 * pixel:
            freedom = max(steps, key=lambda n: steps[n] @ downhill[:n] - WORTH * n)
        matrix = matrix @ motion(steps[freedom])
        if abs(steps[freedom]).max() < SETTLED * pixel:
            break
    warp = warp.after(matrix)
    if freedom == MODELS[0]:  # a turn that may be chance is undone, which spares the shot being resampled
        back = -radius * np.arctan2(warp.matrix[1, 0], warp.matrix[0, 0])
        step = back * np.append(-np.linalg.solve(curvature[:2, :2], curvature[:2, 2]), 1)
        if step @ curvature[:3, :3] @ step < WORTH:
            warp = warp.after(motion(step))
    return warp, freedom


class _Window:
    """A pair's steepest points, in the first shot's own pixels."""

    def __init__(self, pair: Pair, count: int) -> None:
        first, response = pair.sketches[0], _matched_filter(pair)
        both = Comparison(pair, response)
        fixed, moving = both.planes[0], both.planes[1] / (both.gain() or 1)
        self._spline = ndimage.spline_filter(moving, output=np.float32, mode="mirror")
        slopes = np.array([pair.filtered(response * 2j * np.pi * f)[0] for f in pair.grid.frequencies])
        real = both.detail(0, NOISE_MARGIN)  # the slopes of pure noise would pass for detail
        steepness, usable = real * (slopes**2).sum(0), np.flatnonzero(real)
        chosen = usable[np.argpartition(-steepness.ravel()[usable], min(count, len(usable)) - 1)[:count]]
        self._corner = np.array([[span.start * first.factor + (first.factor - 1) / 2] for span in first.region])
        self._factor = first.factor
        self.points = np.array(np.unravel_index(chosen, first.shape)) * first.factor + self._corner
        self.slopes, self.wanted = slopes.reshape(2, -1)[:, chosen] / first.factor, fixed.ravel()[chosen]
        moved = pair.smooth((fixed - moving) ** 2, 3).clip(0)  # large where they differ all around
        self.scatter = (both.noises[0] + MISFIT**2 * both.energies[0] + moved).ravel()[chosen] / real.ravel()[chosen]

    def other_at(self, matrix: Array) -> Array:
        places = (transform(matrix, self.points) - self._corner) / self._factor
        return ndimage.map_coordinates(self._spline, places, prefilter=False, mode="mirror")


def _matched_filter(pair: Pair) -> Array:
    """Whitens the frequencies where the scene outweighs the noise, and drops the others (Knapp and Carter 1976)."""
    grid, noise = pair.grid, float(pair.sketches[0].noise[0])
    rings = (2 * np.log1p(grid.laplacian / 0.01)).astype(np.intp).ravel()
    data = power(pair.spectra[0][0]).ravel() / np.prod(pair.sketches[0].shape)
    counts = np.bincount(rings).clip(1)
    ratios = (np.bincount(rings, data) / counts / noise - 1).clip(0.02)
    centres = np.bincount(rings, grid.laplacian.ravel()) / counts
    weights = np.sqrt(ratios / (1 + 2 * ratios + MISFIT**2 * ratios**2))
    response = np.interp(grid.laplacian, centres[centres > 0], weights[centres > 0]).astype(np.float32)
    return response * (gaussian(grid, 1) - gaussian(grid, 8))
