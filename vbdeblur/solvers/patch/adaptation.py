"""Adapt the patch mixture to one image by EM, so that a texture that it has never seen gets a shape of its own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.patch import SIDE, PatchPrior
from vbdeblur.solvers.patch.stand_in import noise_spectrum
from vbdeblur.solvers.patch.step import CHUNK, TELLING, PatchStep, Stationary

PATCHES = 4096
ROUNDS = 2
LOYALTY = 40  # patches' worth of trust in each trained shape
HASTE = 2  # EM is slow where the data are weak, so its step is raised to this power
NARROWEST = 0.7  # a variance shrinks by no more than this in a round
NEW_TEXTURE = 3.0  # unless a variance grew by this much, another round is not worth its time
OWN_WEIGHTS = 0.3  # the image's say in how common each component is


def adapt(prior: PatchPrior, sample: Sequence[Likelihood]) -> PatchPrior:
    rng = np.random.default_rng(0)
    patches = np.hstack([_wiener_patches(data, PATCHES // len(sample), rng) for data in sample])
    if patches.shape[1] < CHUNK:
        return prior
    model, chunks = Stationary.of(sample[0], 1.0), np.array_split(patches, patches.shape[1] // CHUNK, 1)
    for _ in range(ROUNDS):
        step = PatchStep.prepare(model, np.inf, prior)
        counts, moments = (np.sum(parts, 0) for parts in zip(*thread_map(step.moments, chunks), strict=True))
        moments = (moments + LOYALTY * np.eye(len(moments[0]))) / (counts @ TELLING + LOYALTY)[:, None, None]
        values, vectors = np.linalg.eigh(moments)
        stretch = (vectors * (values.clip(NARROWEST) ** (HASTE / 2) - 1)[:, None]) @ vectors.mT
        roots = step.roots.copy()
        roots[..., -len(moments[0]) :] += roots[..., -len(moments[0]) :] @ stretch
        prior = PatchPrior(roots, (1 - OWN_WEIGHTS) * prior.weights + OWN_WEIGHTS * counts / counts.sum())
        if values.max() < NEW_TEXTURE:
            break
    return prior


def _wiener_patches(data: Likelihood, count: int, rng: np.random.Generator) -> Array:
    """In columns, as `PatchStep` takes them. They avoid the rim, and pixels that are missing or unusually noisy."""
    margins = [k // 2 for k in data.kernel.shape]
    room = np.subtract(data.values.shape, margins) - SIDE
    if (room <= margins).any():
        return np.empty((2 * SIDE**2, 0), np.float32)
    grid = Grid(data.values.shape, data.kernel.shape)
    blur, ratio = (
        grid.transfer(data.kernel),
        noise_spectrum(data, grid) / data.spectra.scene(grid.laplacian),
    )
    mean = grid.filter(grid.extend(data.values), blur.conj() * (1 / (power(blur) + ratio)))[grid.frame]
    corners = tuple(rng.integers(margins, room, (min(count, data.values.size // 16), 2)).T)
    patches, weights = (
        sliding_window_view(a, (SIDE, SIDE))[corners].reshape(-1, SIDE**2) for a in (mean, data.weights)
    )
    return np.tile(patches[weights.min(1) > 0.6].T, (2, 1))
