"""Merge registered shots into their equivalent frame, a tile at a time.

The closed form holds only where every shot saw every pixel. So a scene x is first fitted through the stacked operator,
under a plain Gaussian prior, and the frame is G x + Σ Fᵢ (Mᵢ rᵢ) / c: for masks Mᵢ, residuals rᵢ and coverage c.
Where nothing is masked x cancels, and the prior leaves no trace.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vbdeblur.combine.equivalent import Equivalent
from vbdeblur.combine.outliers import find_outliers
from vbdeblur.combine.shot import Frame
from vbdeblur.combine.sketch import gaussian
from vbdeblur.combine.stack import Stack
from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.cg import conjugate_gradients
from vbdeblur.linalg.grid import power
from vbdeblur.model.missing import fill_missing

STEPS = 12  # of conjugate gradients, at most
DAMPING = 0.003  # of the data's weight, towards the first guess: noise is not amplified without bound to fill a gap
ROUNDS = 3  # of looking for outliers, at most
TOLERANCE = 1e-3  # the squared error of the fit that is left, per pixel, in posterior variances
UNSEEN = 0.3  # the share of the difference between blurs that the fit gets wrong, where shots are missing
STIFFNESS = 2e-4  # the prior's weight: so slight that no star or edge is held back, and then taken for an outlier
NOISIER = 4  # a pixel this much noisier than the other shots', beyond what is usual, is given less weight
SCATTER_SCALES = 1.0, 6.0  # pixels: the detail at which the shots' scatter is measured, and the area over which


class Merger:
    """For tiles of one shape."""

    def __init__(self, equivalent: Equivalent, shape: Shape) -> None:
        self.stack = Stack(equivalent.kernels, shape)
        self.grid = grid = self.stack.grid
        self.shares, self.transfer = equivalent.shares, grid.transfer(equivalent.kernel)
        self.filters = equivalent.filters(grid, self.stack.transfers)
        self.passed = sum(share * power(t) for share, t in zip(self.shares, self.stack.transfers, strict=True))
        pairs = zip(self.filters, self.shares, strict=True)
        self.spread = grid.forward(np.sum([grid.inverse(own) ** 2 / share for own, share in pairs], 0))

    def merge(self, shots: Frame, typical: Array, dark_sky: bool) -> Frame:
        """One channel. `shots` has a plane for each shot, and `typical` is the variance of each one's usual pixel."""
        grid, margins = self.grid, [(0, 0), *self.grid.margins]
        values, variances, present, clipped = (np.pad(each, margins) for each in vars(shots).values())
        variances = np.where(present, variances, typical[:, None, None].astype(np.float32))
        present &= ~clipped
        trust = _trust(variances / typical[:, None, None].astype(np.float32), present)

        kept = present
        for turn in range(ROUNDS + 1):
            fit = self._fit(values, trust * kept, float(self.shares**2 @ typical))
            residuals = values - self.stack.predict(fit)
            if turn == ROUNDS or len(values) == 1:
                break
            agreeing = present & ~find_outliers(grid, residuals, variances, present, fit * self.transfer, dark_sky)
            if np.array_equal(agreeing, kept):
                break
            kept = agreeing

        masks = trust * kept
        spectra = [grid.forward(residual) for residual in residuals * masks]
        coverage = grid.filter(np.tensordot(self.shares, masks, 1), self.spread)
        seen = coverage > max(0.2 * float(self.shares.min()), 1e-5)
        coverage = np.where(seen, coverage, 1)
        news = grid.inverse(np.asarray(sum(map(np.multiply, spectra, self.filters))))
        variance = grid.filter(np.tensordot(self.shares**2, masks**2 * variances, 1), self.spread) / coverage**2
        variance = np.maximum(variance, 1e-3 * self.shares**2 @ typical) * self._scatter(spectra, masks, variances)
        blurred = grid.inverse(fit, self.transfer)
        unlike = np.tensordot(self.shares, present * (values - residuals - blurred) ** 2, 1)
        variance += UNSEEN * (1 - coverage).clip(0) ** 2 / coverage * grid.filter(unlike, gaussian(grid, 6)).clip(0)
        merged = blurred + news / coverage
        return Frame(*(plane[grid.frame] for plane in (merged, variance, seen, np.zeros_like(seen))))

    def _fit(self, values: Array, masks: Array, noise: float) -> Array:
        """The spectrum of the scene. It starts from the closed form, with each shot's gaps filled by the others."""
        grid, weights = self.grid, self.shares[:, None, None] * masks
        total = weights.sum(0)[grid.frame]
        mean = (weights * values).sum(0)[grid.frame] / np.where(total > 0, total, 1)
        guess = grid.extend(fill_missing(mean, total > 0))
        prior = np.float32(STIFFNESS) * grid.laplacian
        inverse = 1 / (self.passed + prior)
        start = inverse * self.stack.gather(self.shares[:, None, None] * guess + weights * (values - guess))

        damped = prior + np.float32(DAMPING) * self.passed

        def precision(spectrum: Array) -> Array:
            return self.stack.normal(spectrum, weights) + damped * spectrum

        residual = self.stack.gather(weights * (values - self.stack.predict(start))) - prior * start
        tolerance = TOLERANCE * grid.size * noise
        return conjugate_gradients(precision, inverse.__mul__, start, residual, STEPS, tolerance, grid.dot).x

    def _scatter(self, spectra: Sequence[Array], masks: Array, variances: Array) -> Array:
        """By how much more than their noise the shots differ nearby: smeared noise, or errors of PSF and motion."""
        grid, (fine, wide) = self.grid, SCATTER_SCALES
        blur, around = gaussian(grid, fine), gaussian(grid, wide)
        smooth, weights = np.stack([grid.inverse(spectrum, blur) for spectrum in spectra]), masks / variances
        smooth -= (weights * smooth).sum(0) / (weights.sum(0) + 1e-30)
        squares = grid.filter((weights * smooth**2).sum(0), around) / grid.mean(blur**2)
        freedom = grid.filter((masks.sum(0) - 1).clip(0), around).clip(0.1)
        chance = np.sqrt(2 / freedom) * fine / wide
        return np.maximum(squares / freedom - 2 * chance, 1)


def _trust(noisiness: Array, present: Array) -> Array:
    """Weights that followed the noise closely would follow the light too, and bias the flux."""
    least = noisiness.min(0, where=present, initial=1e30)
    return np.minimum(NOISIER * least / noisiness, 1)
