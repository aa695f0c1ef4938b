"""A Bayesian mixture of Gaussians, by stochastic variational inference (Hoffman, Blei, Wang and Paisley 2013).

π ~ Dirichlet(1), Λₖ ~ Wishart, (k, s) ~ π, z ~ N(0, s Λₖ⁻¹) for the scales s of `priors.patch`, and x = z + grain.
The model is conjugate, so a natural-gradient step is an average of the natural parameters with a minibatch's optimum.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, special

from vbdeblur.core.arrays import Array
from vbdeblur.priors.patch import SCALES, SIDE, PatchPrior

SHAPES, AIMLESS = 24, 6  # in all, and how many of them start with no direction
BOLDEST = 2.0  # the length of a patch at scale 1, at the start
GRAIN = (1.5 / 255) ** 2  # the variance of texture too fine to be worth a shape
PLAIN = 0.025  # patches with less contrast show no direction to start from
DELAY, FORGETTING = 40, 0.6  # step t has size (1 + t / DELAY)^−FORGETTING


@dataclass(frozen=True)
class Beliefs:
    """The natural parameters of q(π) q(Λ), or of the prior."""

    counts: Array  # (shapes, scales): the Dirichlet's
    freedom: Array  # (shapes,): the Wisharts' degrees of freedom
    scatter: Array  # (shapes, d, d): the inverses of their scale matrices

    @classmethod
    def vague(cls, shapes: int, dimensions: int, variance: float) -> Beliefs:
        scatter = np.tile(dimensions * variance * np.eye(dimensions), (shapes, 1, 1))
        return cls(np.ones((shapes, len(SCALES))), np.full(shapes, dimensions + 2.0), scatter)

    def log_joint(self, points: Array) -> Array:
        """ln ∫ exp E ln p(x, z, k, s) dz, as (points, shapes, scales)."""
        values, vectors = self._spectra
        totals = values[..., None] * SCALES + GRAIN
        distances = [(points @ v.astype(points.dtype)) ** 2 @ (1 / t) for v, t in zip(vectors, totals, strict=True)]
        doubt = self._log_determinants + np.log(values).sum(1)
        constant = self._log_weights + (doubt[:, None] - np.log(2 * np.pi * totals).sum(1)) / 2
        return constant - np.stack(distances, 1) / 2

    def updated(self, prior: Beliefs, points: Array, copies: float) -> Beliefs:
        """The optimum, had each point been seen `copies` times, for q(z, k, s) at its optimum under these beliefs."""
        shares, scatter = special.softmax(self.log_joint(points), (1, 2)), np.zeros_like(self.scatter)
        for shape, (values, vectors) in enumerate(zip(*self._spectra, strict=True)):
            for scale, share in zip(SCALES, shares[:, shape].T, strict=True):
                gain, mine = scale * values / (scale * values + GRAIN), share > 1e-6
                means = points[mine] @ vectors * gain
                moments = means.T * share[mine] @ means + np.diag(GRAIN * gain * share.sum())
                scatter[shape] += vectors @ moments @ vectors.T / scale
        return prior.plus(copies * shares.sum(0), copies * scatter)

    def plus(self, counts: Array, scatter: Array) -> Beliefs:
        return Beliefs(self.counts + counts, self.freedom + counts.sum(1), self.scatter + scatter)

    @property
    def _spectra(self) -> tuple[Array, Array]:
        """Of each shape's covariance, the inverse of E Λ."""
        return np.linalg.eigh(self.scatter / self.freedom[:, None, None])

    def towards(self, other: Beliefs, step: float) -> Beliefs:
        return Beliefs(*(a + step * (b - a) for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def elbo(self, points: Array, prior: Beliefs) -> float:
        """With the responsibilities at their optimum."""
        evidence = special.logsumexp(self.log_joint(points), (1, 2)).sum()
        return float(evidence + self._mean_log_density(prior) - self._mean_log_density(self))

    def _mean_log_density(self, of: Beliefs) -> float:
        dimensions = self.scatter.shape[1]
        dirichlet = ((of.counts - 1) * self._log_weights - special.gammaln(of.counts)).sum()
        wisharts = (
            (of.freedom - dimensions - 1) * self._log_determinants
            - self.freedom * np.trace(np.linalg.solve(self.scatter, of.scatter), axis1=1, axis2=2)
            + of.freedom * np.linalg.slogdet(of.scatter / 2).logabsdet
        ) / 2 - special.multigammaln(of.freedom / 2, dimensions)
        return float(dirichlet + special.gammaln(of.counts.sum()) + wisharts.sum())

    @property
    def _log_weights(self) -> Array:
        return special.digamma(self.counts) - special.digamma(self.counts.sum())

    @property
    def _log_determinants(self) -> Array:
        halves = (self.freedom[:, None] - np.arange(self.scatter.shape[1])) / 2
        return special.digamma(halves).sum(1) - np.linalg.slogdet(self.scatter / 2).logabsdet


def infer(prior: Beliefs, start: Beliefs, draw: Callable[[], Array], total: int, steps: int) -> Beliefs:
    """`draw` gives a minibatch, out of `total` points."""
    beliefs = start
    for step in range(steps):
        points = draw()
        best = beliefs.updated(prior, points, total / len(points))
        beliefs = beliefs.towards(best, (1 + step / DELAY) ** -FORGETTING)
    return beliefs


def _first_shapes(patches: Array) -> Array:
    """Equal groups, so that none starves: by the direction of the edges, but for the patches that have little."""
    down, right = np.gradient(patches, axis=(1, 2))
    doubled = ((right + 1j * down) ** 2).sum((1, 2))
    energy = (down**2 + right**2).sum((1, 2))
    aimless = abs(doubled) / energy < np.quantile(abs(doubled) / energy, AIMLESS / SHAPES)
    order = np.lexsort([np.where(aimless, energy, np.angle(doubled)), aimless])
    return np.argsort(order) * SHAPES // len(patches)


def fit_mixture(scenes: Array, rng: np.random.Generator, steps: int = 60, batch: int = 24_000) -> PatchPrior:
    windows = sliding_window_view(scenes, (SIDE, SIDE), (1, 2))
    basis = linalg.null_space(np.ones((1, SIDE**2))).astype(np.float32)  # of patches less their means

    def draw() -> Array:
        return windows[tuple(rng.integers(n, size=batch) for n in windows.shape[:3])].reshape(batch, -1) @ basis

    prior, total = Beliefs.vague(SHAPES, basis.shape[1], GRAIN), scenes.size // SIDE**2
    points = np.concatenate([draw() for _ in range(6)])
    points = points[points.std(1) > PLAIN]
    points *= np.float32(BOLDEST) / np.linalg.norm(points, axis=1, keepdims=True)
    groups, each = _first_shapes((points @ basis.T).reshape(-1, SIDE, SIDE)), total / SHAPES
    scatter = np.stack([each * np.cov(points[groups == shape].T) for shape in range(SHAPES)])
    beliefs = infer(prior, prior.plus(np.full_like(prior.counts, each / len(SCALES)), scatter), draw, total, steps)
    roots = basis @ np.linalg.cholesky(beliefs.scatter / beliefs.freedom[:, None, None])
    return PatchPrior(roots, beliefs.counts / beliefs.counts.sum())
