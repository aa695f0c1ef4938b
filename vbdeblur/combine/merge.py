"""Merge registered shots into their equivalent frame, a tile at a time.

The closed form holds only where every shot saw every pixel. So a scene x is first fitted through the stacked operator,
under a plain Gaussian prior, and the frame is G x + Σ Fᵢ (Mᵢ rᵢ) / c: for masks Mᵢ, residuals rᵢ and coverage c.
Where nothing is masked x cancels, and the prior leaves no trace.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from vbdeblur.combine.equivalent import Equivalent
from vbdeblur.combine.outliers import find_outliers
from vbdeblur.combine.shot import Frame
from vbdeblur.combine.sketch import gaussian
from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.binning import binned, enlarged
from vbdeblur.linalg.cg import conjugate_gradients
from vbdeblur.linalg.grid import power
from vbdeblur.model.missing import fill_missing
from vbdeblur.operators.convolution import Convolution
from vbdeblur.operators.stack import Stack

STEPS = 12  # of conjugate gradients, at most
DAMPING = 0.003  # of the data's weight, towards the first guess: noise is not amplified without bound to fill a gap
ROUNDS, MUCH = 3, 0.02  # of looking for outliers, at most; it goes on while this share of the pixels changes
GHOST = 5.0  # deviations of the merged noise: a fainter one in the fit cancels well enough without fitting again
TOLERANCE = 4e-3  # the squared error of the fit that is left, per pixel, in posterior variances
UNSEEN = 0.3  # the share of the difference between blurs that the fit gets wrong, where shots are missing
STIFFNESS = 2e-4  # the prior's weight: so slight that no star or edge is held back, and then taken for an outlier
NOISIER = 4  # a pixel this much noisier than the other shots', beyond what is usual, is given less weight
SCATTER_BIN, SCATTER_WIDTH = 3, 6.0  # pixels: the detail at which the shots' scatter is measured, and the area


class Merger:
    """For tiles of one shape."""

    def __init__(self, equivalent: Equivalent, shape: Shape) -> None:
        self.stack = Stack([Convolution(kernel, shape) for kernel in equivalent.kernels])
        self.grid = grid = self.stack.grid
        transfers = [grid.transfer(kernel) for kernel in equivalent.kernels]
        self.shares, self.transfer = equivalent.shares, grid.transfer(equivalent.kernel)
        self.filters = equivalent.filters(grid, transfers)
        self.passed = sum(share * power(t) for share, t in zip(self.shares, transfers, strict=True))
        self.back = sum(share * t.conj() for share, t in zip(self.shares, transfers, strict=True))
        pairs = zip(self.filters, self.shares, strict=True)
        self.spread = grid.forward(np.sum([grid.inverse(own) ** 2 / share for own, share in pairs], 0))

    def merge(self, shots: Frame, typical: Array, dark_sky: bool) -> Frame:
        """One channel. `shots` has a plane for each shot, and `typical` is the variance of each one's usual pixel."""
        grid, margins = self.grid, [(0, 0), *self.grid.margins]
        values, variances, present, clipped = (np.pad(each, margins) for each in vars(shots).values())
        usual = typical[:, None, None].astype(np.float32)
        np.copyto(variances, usual, where=~present)
        present &= ~clipped
        trust, noise = _trust(variances / usual, present), float(self.shares**2 @ typical)

        kept = present
        fit, residuals = self._fit(values, trust * kept, noise)
        for _ in range(ROUNDS * (len(values) > 1)):
            agreeing = present & ~find_outliers(grid, residuals, variances, present, fit * self.transfer, dark_sky)
            changed, kept = np.unravel_index(np.flatnonzero(agreeing != kept), kept.shape), agreeing
            if not (self.shares[changed[0]] * abs(residuals[changed]) > GHOST * noise**0.5).any():
                break
            fit, residuals = self._fit(values, trust * kept, noise)
            if len(changed[0]) < MUCH * grid.size:
                break

        masks = trust * kept
        shown = residuals * masks
        coverage = grid.filter(_total(self.shares, masks), self.spread)
        seen = coverage > max(0.2 * float(self.shares.min()), 1e-5)
        coverage = np.where(seen, coverage, 1)
        news = grid.inverse(np.asarray(sum(map(np.multiply, map(grid.forward, shown), self.filters))))
        variance = grid.filter(_total(self.shares**2, masks, masks, variances), self.spread) / coverage**2
        variance = np.maximum(variance, 1e-3 * noise) * _scatter(shown, masks, variances)
        blurred = grid.inverse(fit, self.transfer)
        unlike = _total(
            self.shares,
            (present * (a - b - blurred) ** 2 for a, b, present in zip(values, residuals, present, strict=True)),
        )
        variance += UNSEEN * (1 - coverage).clip(0) ** 2 / coverage * grid.filter(unlike, gaussian(grid, 6)).clip(0)
        merged = blurred + news / coverage
        return Frame(*(plane[grid.frame] for plane in (merged, variance, seen, np.zeros_like(seen))))

    def _fit(self, values: Array, masks: Array, noise: float) -> tuple[Array, Array]:
        """The scene's spectrum, and the residuals. It starts from the closed form, with gaps filled by other shots."""
        grid, stack = self.grid, self.stack
        values, weights = values[:, *grid.frame], self.shares[:, None, None] * masks[:, *grid.frame]
        total = weights.sum(0)
        guess = fill_missing(np.einsum("kij,kij->ij", weights, values) / np.where(total > 0, total, 1), total > 0)
        prior = np.float32(STIFFNESS) * grid.laplacian
        inverse = 1 / (self.passed + prior)
        start = inverse * (self.back * grid.forward(grid.extend(guess)) + stack.gather(weights * (values - guess)))
        damped = prior + np.float32(DAMPING) * self.passed

        def precision(spectrum: Array) -> Array:
            return stack.gather(weights * stack.predict(spectrum)) + damped * spectrum

        residuals = values - stack.predict(start)
        pull = stack.gather(weights * residuals) - prior * start
        found = conjugate_gradients(
            precision, inverse.__mul__, start, pull, STEPS, TOLERANCE * grid.size * noise, grid.dot
        )
        residuals = values - stack.predict(found.x) if found.steps else residuals
        return found.x, np.pad(residuals, [(0, 0), *grid.margins])


def _total(shares: Array, *factors: Iterable[Array]) -> Array:
    """Over the shots, of each one's share times its planes."""
    return np.asarray(sum(map(math.prod, zip(shares, *factors, strict=True))))


def _scatter(residuals: Array, masks: Array, variances: Array) -> Array:
    """By how much more than their noise the shots differ nearby: smeared noise, or errors of PSF and motion."""
    smooth, seen, noise = (binned(each, SCATTER_BIN) for each in (residuals, masks, variances))
    weights, width = seen * SCATTER_BIN**2 / noise, SCATTER_WIDTH / SCATTER_BIN
    smooth -= (weights * smooth).sum(0) / (weights.sum(0) + 1e-30)
    squares = ndimage.gaussian_filter((weights * smooth**2).sum(0), width)
    freedom = ndimage.gaussian_filter((seen.sum(0) - 1).clip(0), width).clip(0.1)
    chance = np.sqrt(2 / (freedom * 4 * np.pi * width**2))
    return enlarged(np.maximum(squares / freedom - 2 * chance, 1), SCATTER_BIN, residuals.shape)


def _trust(noisiness: Array, present: Array) -> Array:
    """Weights that followed the noise closely would follow the light too, and bias the flux."""
    least = np.where(present, noisiness, np.float32(1e30)).min(0)
    return (NOISIER * least / noisiness).clip(0, 1)
