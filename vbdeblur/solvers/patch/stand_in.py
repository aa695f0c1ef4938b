"""The posterior under a stationary Gaussian prior, which stands in for the patch mixture in the linear solve."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.cg import conjugate_gradients
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.missing import holes_in

CELL = 8  # pixels: the network's coarsest cells must tile the grid
SETTLED = 3e-4  # squared error of the solve, in posterior variances, per pixel that the camera did not record


class StandIn:
    """It also guesses what the camera did not record. `strength` multiplies the data's precision."""

    def __init__(self, data: Likelihood, strength: float) -> None:
        self.grid = grid = Grid(data.values.shape, data.kernel.shape, spare=16, multiple=CELL)
        self.transfer = grid.transfer(data.kernel)
        self.passed = power(self.transfer)
        self.scene, self.noise = (
            data.spectra.scene(grid.laplacian),
            data.spectra.noise(grid.laplacian) / strength,
        )
        self.values = grid.extend(data.values)
        # Slow changes in the noise are left to the mixture; the solve weighs only what stands out from them.
        self.level = None if data.uniform else _local_weight(data.weights)
        self.trust = grid.embed(data.weights if self.level is None else np.minimum(data.weights / self.level, 1))
        # Conjugate gradients needs white noise: take its level where the data and the prior compete.
        contest = self.passed * self.noise * self.scene / (self.passed * self.scene + self.noise) ** 2
        self._white = grid.mean(contest * self.noise) / grid.mean(contest)
        self._back, self._unseen = self.transfer.conj(), float((1 - self.trust).sum())
        self._mean = grid.forward(self.values) * self._back * self.gain(self.scene / 10)
        self._tug = self._back * grid.forward(self.trust * (self.values - grid.inverse(self._mean, self.transfer)))

    def gain(self, prior: Array | float) -> Array:
        """From the spectrum of Aᵀ times the data's residual, to the change in the mean."""
        return 1 / (self.passed + self.noise / prior)

    def residual(self, centre: Array, prior: Array, steps: int, outside: float = 1.0) -> Array:
        """The spectrum of Aᵀ(y − A `centre`), with y completed by the posterior where it is missing.

        The prior's precision past the frame is `outside` times that within.
        """
        grid, pull = self.grid, self._white / prior
        inverse, root = 1 / (self.passed + pull), np.sqrt(pull)
        hold = np.full(grid.shape, outside, np.float32)
        hold[grid.frame] = 1

        def penalty(x: Array) -> Array:
            return pull * x if outside == 1 else root * grid.forward(hold * grid.inverse(x, root))

        solution = conjugate_gradients(
            lambda x: self._back * grid.forward(self.trust * grid.inverse(x, self.transfer)) + penalty(x),
            lambda r: inverse * r,
            self._mean,
            self._tug + penalty(centre - self._mean),
            steps,
            SETTLED * self._white * self._unseen,
            grid.dot,
        )
        self._mean, shift = solution.x, solution.x - centre
        self._tug = solution.residual + penalty(shift)  # Aᵀ times what the mean leaves of the recorded data
        return self._tug + self.passed * shift

    def reach(self, prior: float) -> tuple[Array, Array]:
        """Per pixel of the scene: the relative noise of the data that it draws on, and the share that is missing."""
        grid = self.grid
        draws = grid.inverse(self._back, self.gain(prior)) ** 2
        spread = grid.forward(draws / draws.sum())
        missing = grid.filter(1 - self.trust, spread).clip(0, 1)
        if self.level is None:
            return np.ones_like(missing), missing
        return grid.filter(grid.extend(1 / self.level), spread).clip(1 / 64), missing


def hole_variance(data: Likelihood) -> Array | float:
    """Deep in a hole, the scene's waves that are shorter than the distance to any data are unknown.

    A patch can't see that far, so this comes on top of its own variance.
    """
    if not holes_in(data.weights).any():
        return 0.0
    grid, depths = Grid((128, 128), (1, 1)), np.array([2, 4, 8, 16, 32, 64])
    scene = data.spectra.scene(grid.laplacian) * (grid.laplacian > 0)
    unknown = np.array([grid.mean(scene * np.expm1(-grid.laplacian * depth**2 / 2) ** 2) for depth in depths])
    depth = ndimage.distance_transform_edt(data.weights == 0)
    return np.interp(depth, depths, unknown - unknown[0]).astype(np.float32)


def _local_weight(weights: Array) -> Array:
    total, squares = (ndimage.uniform_filter(w, 9, mode="nearest") for w in (weights, weights**2))
    return ((squares + 1e-4) / (total + 1e-4)).clip(1 / 16, 64)
