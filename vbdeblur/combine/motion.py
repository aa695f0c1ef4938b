"""Refine a warp by robust Gauss-Newton steps (Lucas and Kanade 1981), with no more freedom than the data ask for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from vbdeblur.combine.pair import CELL, MISFIT, Residuals
from vbdeblur.combine.warp import Flow, Warp, affine, middle, transform
from vbdeblur.core.arrays import Array, Shape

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
STEPS, FLOW_STEPS = 30, 4
SETTLED, FLOW_SETTLED = 0.01, 0.1  # of the thumbnail's pixels
WORTH = 60  # the fall in χ² that a parameter must earn; neighbouring points share their noise
TURN_WORTH = 20  # likewise, for a turn, which a hand seldom fails to give
WIDTHS = (8, 4, 2, 1)  # in cells: the Gaussian windows over which a flow is averaged
SHRINKAGE = 8.0  # the precision, per squared pixel, with which each window's flow is drawn to the next wider one's
FLOW_WORTH = 0.06  # of χ²: what a flow must explain in cells that were left out of its fit


class Alignment:
    """One level's windows, and how far each of their cells has been moved since they were paired under `warp`."""

    def __init__(self, windows: Sequence[Residuals], factor: int, warp: Warp, shape: Shape) -> None:
        self.windows, self.factor, self.warp, self.shape = windows, factor, warp, shape
        self.places = np.concatenate([window.places for window in windows], 1)
        self.slopes = np.concatenate([window.slopes for window in windows], 1)
        self._wanted, self._energy, self._weights, real = (
            np.concatenate([getattr(window, name) for window in windows])
            for name in ("wanted", "energy", "weights", "real")
        )
        self._gains = [window.gain or 1.0 for window in windows]
        noises = [
            own + other / gain**2 for (own, other), gain in zip((w.noises for w in windows), self._gains, strict=True)
        ]
        self._noise = np.repeat(np.array(noises, np.float32), [len(window.energy) for window in windows])
        self._tensor = np.einsum("inp,jnp->ijn", self.slopes, self.slopes) * (
            0.6 + 0.4 * real
        )  # less the noise's slopes
        self.moves = np.zeros(self.places.shape, np.float32)

    def fit_homography(self, freedom: int) -> int:
        """Returns how many parameters it took: at least `freedom`."""
        if not self._weights.any():
            return freedom
        radius, points = math.hypot(*self.shape) / 2, (self.places + 0.5) * CELL * self.factor - 0.5
        to_pixels = affine(radius * np.eye(2), target=middle(self.shape))
        from_pixels = np.linalg.inv(to_pixels)
        unit = transform(from_pixels, points)
        moved = GENERATORS @ np.vstack([unit, np.ones(unit.shape[1])])
        design = (moved[:, :2] - unit * moved[:, 2:]) / self.factor  # per pixel moved at the corners
        through = np.einsum("kin,ijn->kjn", design, self._tensor)
        ridge = np.eye(len(design)) / (0.05 * radius) ** 2  # what no feature shows stays as it is

        def motion(step: Array) -> Array:
            change = np.tensordot(step / radius, GENERATORS[: len(step)], 1)
            return to_pixels @ (np.eye(3) + change + change @ change / 2) @ from_pixels

        matrix = np.eye(3)
        for _ in range(STEPS):
            weights, gradient, _ = self._linearised()
            curvature = (through * weights).reshape(len(design), -1) @ design.reshape(len(design), -1).T + ridge
            downhill = design.reshape(len(design), -1) @ (weights * gradient).ravel()
            steps = {n: np.linalg.solve(curvature[:n, :n], downhill[:n]) for n in MODELS if n >= freedom}
            if abs(steps[freedom]).max() < 0.1 * self.factor:
                freedom = max(steps, key=lambda n: steps[n] @ downhill[:n] - WORTH * n)
            matrix = matrix @ motion(steps[freedom])
            self.moves = ((transform(matrix, points) - points) / self.factor).astype(np.float32)
            # A step that the noise could have made is not worth another.
            if abs(steps[freedom]).max() < SETTLED * self.factor or steps[freedom] @ downhill[:freedom] < freedom:
                break
        self.warp = self.warp.after(matrix)
        if freedom == MODELS[0]:  # a turn that may be chance is undone, which spares the shot being resampled
            back = -radius * np.arctan2(self.warp.matrix[1, 0], self.warp.matrix[0, 0])
            step = back * np.append(-np.linalg.solve(curvature[:2, :2], curvature[:2, 2]), 1)
            if step @ curvature[:3, :3] @ step < TURN_WORTH:
                self.warp = self.warp.after(motion(step))
        return freedom

    def fit_flow(self) -> None:
        """The warp gets one only if it predicts cells that were left out. That also chooses how smooth it is."""
        if not self._weights.any():
            return
        side = CELL * self.factor
        lines = [(np.arange(max(n // side, 1)) + 0.5) * side - 0.5 for n in self.shape]
        flow = np.zeros((2, *map(len, lines)), np.float32)
        flow += self.warp.flow.over(lines) / self.factor if self.warp.flow else 0
        for step in range(FLOW_STEPS):
            weights, gradient, misfit = self._linearised()
            before = flow[:, *self.places]
            tensor, terms = self._tensor * weights, np.zeros((5, *flow.shape[1:]), np.float32)
            terms[:3, *self.places] = tensor[0, 0], tensor[0, 1], tensor[1, 1]
            terms[3:, *self.places] = weights * gradient + (tensor * before).sum(1)
            flow, explained = _smoothed(terms)
            if not step and not self.warp.flow and explained < FLOW_WORTH * misfit + WORTH:
                return
            change = flow[:, *self.places] - before
            self.moves += change
            if np.average((change**2).sum(0), weights=np.trace(tensor) + 1e-30) < FLOW_SETTLED**2:
                break
        self.warp = replace(self.warp, flow=Flow(flow * self.factor, side))

    def _linearised(self) -> tuple[Array, Array, float]:
        """Each cell's weight, and its residual along its slopes; and χ², which is 1 a point."""
        ends = np.cumsum([len(window.energy) for window in self.windows])
        parts = zip(self.windows, np.split(self.moves, ends[:-1], 1), self._gains, strict=True)
        residual = self._wanted - np.concatenate([window.read(moves) / gain for window, moves, gain in parts])
        squares = np.einsum("np,np->n", residual, residual) / residual.shape[1]
        # A cell that differs by as much as it holds shows something else, such as a passer-by.
        excess = (squares - self._noise).clip(0)
        weights = self._weights / (self._noise + MISFIT**2 * self._energy + excess) / (1 + (excess / self._energy) ** 2)
        weights /= float(weights @ squares) / float(self._weights.sum()) + 1e-9
        return weights, np.einsum("inp,np->in", self.slopes, residual), float(self._weights.sum()) * residual.shape[1]


def _smoothed(terms: Array) -> tuple[Array, float]:
    """From each cell's normal equations: the flow, and the fall in χ² when each is predicted from the others."""

    def solve(sums: Array, wider: Array) -> Array:
        down, both, across = sums[0] + SHRINKAGE, sums[1], sums[2] + SHRINKAGE
        first, second = sums[3:] + SHRINKAGE * wider
        return np.array([across * first - both * second, down * second - both * first]) / (down * across - both**2)

    flow = held_out = np.zeros_like(terms[3:])
    found = []
    for width in WIDTHS:
        profile = np.exp(-0.5 * (np.arange(-3 * width, 3 * width + 1) / width) ** 2)
        sums = ndimage.correlate1d(ndimage.correlate1d(terms, profile, 1, mode="constant"), profile, 2, mode="constant")
        flow, held_out = solve(sums, flow), solve(sums - terms, held_out)
        down, across = held_out
        fall = 2 * (held_out * terms[3:]).sum(0) - (
            terms[0] * down**2 + 2 * terms[1] * down * across + terms[2] * across**2
        )
        found.append((flow, float(fall.sum())))
    return max(found, key=lambda each: each[1])
