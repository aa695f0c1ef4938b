"""Fit the patch mixture by stochastic EM."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

from vbdeblur.core.arrays import Array
from vbdeblur.priors.patch import SCALES, SIDE, PatchPrior

SHAPES = 24
GRAIN = (1.5 / 255) ** 2  # texture too fine to be worth a shape


def fit_mixture(scenes: Array, rng: np.random.Generator, rounds: int = 60, batch: int = 40_000) -> PatchPrior:
    windows = sliding_window_view(scenes, (SIDE, SIDE), (1, 2))
    scales = SCALES.astype(np.float32)

    def draw(count: int) -> Array:
        patches = windows[tuple(rng.integers(n, size=count) for n in windows.shape[:3])].reshape(count, -1)
        return patches - patches.mean(1, keepdims=True)

    patches = draw(batch)
    directions = patches[patches.std(1) > 0.03]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    nearest = abs(directions @ directions[:SHAPES].T).argmax(1)
    covariances = np.stack([0.6 * np.cov(directions[nearest == k].T, bias=True) for k in range(SHAPES)])
    weights = np.full((SHAPES, len(SCALES)), 1 / (SHAPES * len(SCALES)))
    for step in range(rounds):
        patches = draw(batch if step < rounds - 8 else 4 * batch)
        values, vectors = np.linalg.eigh(covariances.astype(np.float32))
        variances = values.clip(0)[..., None] * scales + np.float32(GRAIN)
        misfit = np.stack(
            [(patches @ v) ** 2 @ (1 / s) + np.log(s).sum(0) for v, s in zip(vectors, variances, strict=True)], 1
        )
        shares = softmax(np.log(weights, dtype=np.float32) - misfit / 2, axis=(1, 2))
        weights = (shares.sum(0) + 1) / (len(patches) + weights.size)
        trust = scales / (scales + scales[2]) ** 2  # faint patches are mostly grain, and say little of the shape
        for k in range(SHAPES):
            pull = shares[:, k] @ trust
            mine = pull > 1e-3
            total = float((shares[mine, k] @ (trust * scales)).sum())
            covariances[k] = ((patches[mine].T * pull[mine]) @ patches[mine] + 30 * covariances[k]) / (total + 30)
    values, vectors = np.linalg.eigh(covariances)
    return PatchPrior(vectors * np.sqrt(values.clip(1e-9))[:, None], weights / weights.sum())
