"""Hot, dead and wild pixels, as a component of a Bayesian mixture.

The patch round a pixel is a blurred scene plus noise. Its middle may hold something more: a point of the scene, seen
through the PSF, or an outlier, which is not. Each component is a Gaussian whose scale is integrated out, so the
noise need not be known. The components' weights have a Dirichlet posterior, which is fitted to crops by stochastic
variational inference (Hoffman, Blei, Wang and Paisley 2013) and then frozen for the tiles.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, special

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.stencils import excess_over_neighbours
from vbdeblur.model import patches
from vbdeblur.model.missing import fill_missing
from vbdeblur.operators.kernels import focal_plane

SIDE = 5  # of a patch
CONTRASTS = 10.0 ** np.arange(-1, 7)  # the scene's power over the noise's, all equally likely
SIZES = 10.0 ** np.arange(1.5, 14, 2)  # likewise of a point, or of an outlier: the weights learn which occur
NARROWEST_STAR = 0.6  # pixels: a Gaussian so wide is a star, even if the PSF that was given is wider
# Of the Dirichlet prior, for each size: points are expected, and outliers must prove themselves.
POINT_COUNT, OUTLIER_COUNT = 3.0, 0.3
SUSPECT = 5.0  # deviations of the noise: a pixel that stands out less is taken as ordinary unseen
OTHERS = 3  # further outliers in one patch, at most
ROUNDS = 8  # at most: one outlier hides another, until it is filled in
EPOCHS, FORGETTING = 8, 0.6  # of the natural-gradient steps, whose size falls as their number to this power
WILDEST = 1e9  # deviations: float32 can hold the square


@dataclass(frozen=True)
class Mixture:
    """Its components are the ordinary pixel, points of each size, and outliers of each size."""

    basis: Array  # in which the blurred scene is diagonal, without the patch's mean
    precisions: Array  # there, for each contrast
    shapes: Array  # there: a point, the narrowest star and an outlier
    counts: Array  # of the Dirichlet posterior

    @classmethod
    def under(cls, kernel: Array) -> Mixture:
        """The prior."""
        covariance = patches.patch_covariance(patches.EDGES * patches.plane_mtf2(kernel), SIDE)
        spreads, basis = patches.without_mean(covariance)
        plane = np.pad(focal_plane(kernel), SIDE)
        top, left = np.subtract(np.unravel_index(plane.argmax(), plane.shape), SIDE // 2)
        spike = np.pad(np.ones((1, 1)), SIDE // 2)
        pictures = plane[top : top + SIDE, left : left + SIDE], ndimage.gaussian_filter(spike, NARROWEST_STAR), spike
        shapes = np.array([picture.ravel() / picture.max() for picture in pictures]) @ basis
        return cls(basis, 1 / (1 + CONTRASTS[:, None] * spreads), shapes, PRIOR)

    def log_likelihoods(self, values: Array) -> Array:
        """Of each component (columns) for each patch (rows), which is in units of the least noise that it may have."""
        waves = (values - values.mean(1, keepdims=True)) @ self.basis
        energies = waves**2 @ self.precisions.T
        matched = np.stack([waves @ (shape * self.precisions).T for shape in self.shapes], 1)
        gains = 1 + SIZES[:, None, None] * (self.shapes**2 @ self.precisions.T)
        left = energies[:, None, None] - SIZES[:, None, None] * matched[:, None] ** 2 / gains
        volumes, count = np.log(self.precisions).sum(1) / 2, self.basis.shape[1]

        def marginal(energy: Array, volume: Array) -> Array:
            """The noise's variance is the likeliest that is at least 1."""
            variance = np.maximum(energy / count, 1)
            return volume - (count * np.log(variance) + energy / variance) / 2

        plain, more = marginal(energies, volumes), marginal(left, volumes - np.log(gains) / 2)
        points = _log_mean(more[:, :, :2].reshape(len(values), len(SIZES), 2 * len(CONTRASTS)))
        return np.column_stack([_log_mean(plain), points, _log_mean(more[:, :, 2])])

    def among_others(self, values: Array) -> Array:
        """The same, summed over the likeliest ways in which other pixels of the patch may be outliers too."""
        outliers = float((self.counts - PRIOR)[-len(SIZES) :].sum())
        total, cost, rows = self.log_likelihoods(values), 0.0, np.arange(len(values))
        values, others = values.copy(), np.delete(np.arange(SIDE**2), SIDE**2 // 2)
        for _ in range(OTHERS * (outliers > 1)):
            worst = rows, others[abs(values[:, others]).argmax(1)]
            # Its size is about evenly spread on a logarithmic scale, over a few e-folds.
            cost += np.log(outliers / self.counts.sum() / (3 * abs(values[worst]) + SUSPECT))[:, None]
            values[worst] = 0
            total = np.logaddexp(total, self.log_likelihoods(values) + cost)
        return total

    def responsibilities(self, log_likelihoods: Array) -> Array:
        return special.softmax(log_likelihoods + self._log_weights, 1)

    def elbo(self, log_likelihoods: Array, ordinary: int) -> float:
        """With the best responsibilities, and so many more pixels that are `ordinary`."""
        data = special.logsumexp(log_likelihoods + self._log_weights, 1).sum() + ordinary * self._log_weights[0]
        own, prior = (special.gammaln(counts).sum() - special.gammaln(counts.sum()) for counts in (self.counts, PRIOR))
        return float(data + (PRIOR - self.counts) @ self._log_weights + own - prior)

    def fitted(self, crops: Sequence[tuple[Array, int]], pixels: int, epochs: int = EPOCHS) -> Mixture:
        """Each crop is its suspects' log likelihoods, with its number of pixels. The whole image has `pixels`."""
        mixture, order = self, np.random.default_rng(0)
        for step, index in enumerate(np.concatenate([order.permutation(len(crops)) for _ in range(epochs)])):
            log_likelihoods, size = crops[index]
            found = mixture.responsibilities(log_likelihoods).sum(0)
            found[0] += size - len(log_likelihoods)
            # Were the whole image like this crop, that would be the posterior: the natural gradient points to it.
            rate = 1.0 if len(crops) == 1 else (step + 1) ** -FORGETTING
            mixture = replace(mixture, counts=mixture.counts + rate * (PRIOR + found * pixels / size - mixture.counts))
        return mixture

    @property
    def _log_weights(self) -> Array:
        return special.digamma(self.counts) - special.digamma(self.counts.sum())


PRIOR = np.concatenate([[1e3], np.full(len(SIZES), POINT_COUNT), np.full(len(SIZES), OUTLIER_COUNT)])


@dataclass(frozen=True, eq=False)
class Outliers:
    mixture: Mixture
    deviation: float  # of the noise, roughly

    @classmethod
    def of(cls, crops: Sequence[Array], kernel: Array, deviation: float) -> Outliers:
        """From crops that are NaN where they are missing."""
        prior, found = cls(Mixture.under(kernel), deviation), []
        for crop in crops:
            present = np.isfinite(crop)
            values = prior._suspects(fill_missing(crop.astype(np.result_type(crop, np.float32)), present), present)[1]
            found.append((prior.mixture.log_likelihoods(values), max(int(np.count_nonzero(present)), 1)))
        return replace(prior, mixture=prior.mixture.fitted(found, sum(size for _, size in found)))

    def find(self, stored: Array) -> Array:
        """Where an outlier is likelier than not, in each plane."""
        present, found = np.isfinite(stored), np.zeros(stored.shape, bool)
        values, eligible = fill_missing(stored.astype(np.result_type(stored, np.float32)), present), present
        for _ in range(ROUNDS):
            places, around = self._suspects(values, eligible)
            shares = self.mixture.responsibilities(self.mixture.among_others(around))
            if not (wild := shares[:, -len(SIZES) :].sum(1) > 0.5).any():
                break
            fresh = np.zeros_like(found)
            fresh[tuple(at[wild] for at in places)] = True
            found |= fresh
            values = fill_missing(values, present & ~found)
            eligible = present & ~found & ndimage.maximum_filter(fresh, SIDE + 2, axes=(-2, -1))
        return found

    def _suspects(self, values: Array, eligible: Array) -> tuple[tuple[Array, ...], Array]:
        """The pixels that stand out most from their neighbours, with their patches."""
        if min(values.shape[-2:]) < SIDE:
            return (np.zeros(0, int),) * values.ndim, np.zeros((0, SIDE**2))
        excess = abs(excess_over_neighbours(values))
        places = np.unravel_index(np.flatnonzero((excess > SUSPECT * self.deviation) & eligible), values.shape)
        nearby = patches.around(excess, places, 3)
        places = tuple(at[nearby[:, 4] >= nearby.max(1)] for at in places)
        found = patches.around(values, places, SIDE).astype(float)
        return places, ((found - np.median(found, 1, keepdims=True)) / self.deviation).clip(-WILDEST, WILDEST)


def rough_deviation(blocks: Array) -> tuple[float, float]:
    """Of the noise, from the median of the finest differences, which outliers can't move; and the share that are zero.

    Those are left out, since one photon among zeros is noise too.
    """
    squares = blocks.reshape(-1, 4, 2, 4, 2).astype(float)
    with np.errstate(invalid="ignore"):
        finest = abs(squares[:, :, 0, :, 0] - squares[:, :, 0, :, 1] - squares[:, :, 1, :, 0] + squares[:, :, 1, :, 1])
    finest = finest[np.isfinite(finest)]
    if not finest.any():
        return 0.0, 1.0
    return float(np.median(finest[finest > 0])) / (2 * special.ndtri(0.75)), float(np.mean(finest == 0))


def _log_mean(logs: Array) -> Array:
    top = logs.max(-1, keepdims=True)
    return top[..., 0] + np.log(np.exp(logs - top).mean(-1))
