"""Swap a Gaussian stand-in prior for the patch mixture, patch by patch (expectation propagation)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.patch import SCALES, SIDE, PatchPrior

STRIDE = SIDE // 2
CHUNK = 256  # patches at a time, so that the work stays in cache
INFORMED = 0.45  # a direction with less signal than this, over its noise, is left to the prior
TYPICAL = (0.3, 0.03)  # at this value of the Laplacian, a photograph that spans 1 has this much power
RISE = np.sin(np.pi * (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE) ** 2  # overlapping halves sum to 1
WINDOW = np.outer(RISE, RISE).reshape(-1, 1)


def _patch_covariance(grid: Grid, spectrum: Array) -> Array:
    rows, cols = np.divmod(np.arange(SIDE**2), SIDE)
    return grid.inverse(spectrum.astype(float))[rows[:, None] - rows, cols[:, None] - cols]


@dataclass(frozen=True)
class Stationary:
    """Spectra on a small grid, far from any rim: the scene's power, and the data's precision."""

    grid: Grid
    scene: Array
    seen: Array
    unit: float  # scales the mixture's variances

    @classmethod
    def of(cls, data: Likelihood, strength: float) -> Stationary:
        grid, spectra = Grid((64, 64), data.kernel.shape), data.spectra
        seen = strength * power(grid.transfer(data.kernel)) / spectra.noise(grid.laplacian)
        return cls(grid, spectra.scene(grid.laplacian), seen, float(spectra.scene(np.array(TYPICAL[0]))) / TYPICAL[1])

    @property
    def linear_error(self) -> float:
        """The Wiener filter's mean squared error."""
        return self.grid.mean(1 / (self.seen + 1 / self.scene))


@dataclass(frozen=True)
class PatchStep:
    """What is left of a patch's posterior, once the stand-in is divided out, is exp(hᵀx − xᵀDx / 2).

    D is the same for all patches, up to the local noise level. Each shape has a basis in which both D and its
    own covariance are diagonal, so every component's posterior is a product of scalars.
    """

    evidence: Array  # (65, 64): a patch of the mean to h and to the patch's level
    into: Array  # (shapes × rank, 64)
    back: Array  # (64, shapes × rank)
    signal: Array  # (shapes, rank): D's eigenvalues
    unseen: Array  # (shapes, 64): prior variance in the directions left out
    level_variance: float
    weights: Array  # (shapes, scales)

    @classmethod
    def prepare(cls, model: Stationary, prior: PatchPrior, informed: float = INFORMED) -> PatchStep:
        grid, stand_in = model.grid, model.scene
        posterior = 1 / (model.seen + 1 / stand_in)
        removed = np.linalg.inv(_patch_covariance(grid, stand_in))
        values, vectors = np.linalg.eigh(np.linalg.inv(_patch_covariance(grid, posterior)) - removed)
        data = (vectors * values.clip(1e-6 * abs(values).max())) @ vectors.T
        # A patch's level has a flat prior, and is integrated out.
        along = data.sum(1) / data.sum()
        centred = np.eye(SIDE**2) - along[:, None]
        evidence = np.vstack([centred @ (data + removed), along + removed.sum(0) / data.sum()])
        roots = prior.roots * model.unit**0.5
        signal, vectors = np.linalg.eigh(roots.mT @ centred @ data @ roots)
        rank = max(4, round(prior.weights.sum(1) @ (signal > informed).sum(1)))
        basis = (roots @ vectors).mT
        back = basis @ centred
        arrays = (
            evidence,
            basis[:, -rank:].reshape(-1, SIDE**2),
            back[:, -rank:].reshape(-1, SIDE**2).T,
            signal[:, -rank:].clip(0),
            (back[:, :-rank] ** 2).sum(1),
        )
        evidence, into, back, signal, unseen = (np.ascontiguousarray(a, np.float32) for a in arrays)
        return cls(evidence, into, back, signal, unseen, float(1 / data.sum()), prior.weights)

    def apply(self, mean: Array, centre: float, precision: Array | None, anchor: Shape) -> Array:
        """The mixture's mean and variance, from the `mean` under a stand-in centred on `centre`.

        `precision` is the data's local precision, if it varies. A patch starts at index `anchor`.
        """
        before = [STRIDE + -a % STRIDE for a in anchor]
        padding = [(b, STRIDE + -(n + b) % STRIDE) for b, n in zip(before, mean.shape, strict=True)]
        padded = np.pad(mean - centre, padding, "wrap")
        patches = sliding_window_view(padded, (SIDE, SIDE))[::STRIDE, ::STRIDE].transpose(2, 3, 0, 1)
        rows, cols = patches.shape[2:]
        octaves = np.zeros((rows, cols), int)
        if precision is not None:
            middles = np.pad(precision, padding, "wrap")[STRIDE::STRIDE, STRIDE::STRIDE]
            octaves = np.log2(middles[:rows, :cols]).round().astype(int)
        tables = {octave: self._tables(2.0**octave) for octave in np.unique(octaves).tolist()}

        def band(top: int) -> Array:
            part = np.s_[top : top + height]
            columns, levels = patches[..., part, :].reshape(SIDE**2, -1), octaves[part].ravel()
            out = np.empty((2, SIDE**2, len(levels)), np.float32)
            for octave, table in tables.items():
                mine = np.flatnonzero(levels == octave) if len(tables) > 1 else slice(None)
                for plane, values in zip(out, self._posterior(columns[:, mine], *table), strict=True):
                    plane[:, mine] = values
            out *= WINDOW
            return _overlap_add(out.reshape(2, SIDE, SIDE, -1, cols))

        height = -(-CHUNK // cols)
        tops, sums = range(0, rows, height), np.zeros((2, *padded.shape), np.float32)
        for top, part in zip(tops, thread_map(band, tops), strict=True):
            sums[:, top * STRIDE : top * STRIDE + part.shape[1]] += part
        sums[0] += centre
        return sums[:, *(slice(b, b + n) for b, n in zip(before, mean.shape, strict=True))]

    def _tables(self, precision: float) -> tuple[Array, ...]:
        """Per component: each direction's gain, its part in the log odds, their constant, and the variance."""
        shapes, rank = self.signal.shape
        damping = 1 / (1 + precision * self.signal[..., None] * SCALES)
        gain = precision * SCALES * damping
        constant = np.log(self.weights) + np.log(damping).sum(1) / 2
        seen = self.back.T.reshape(shapes, rank, -1).mT ** 2 @ damping
        variance = (seen + self.unseen[..., None]) * SCALES + self.level_variance / precision
        tables = gain, precision / 2 * gain.mT, constant[..., None], variance.transpose(1, 0, 2).reshape(SIDE**2, -1)
        return tuple(np.ascontiguousarray(table, np.float32) for table in tables)

    def _posterior(
        self, patches: Array, gain: Array, odds: Array, constant: Array, variances: Array
    ) -> Iterator[Array]:
        """For patches in columns: each pixel's mean, and then its variance."""
        count = patches.shape[1]
        evidence = self.evidence @ patches
        seen = (self.into @ evidence[:-1]).reshape(*self.signal.shape, -1)
        shares = odds @ seen**2
        shares += constant
        shares -= shares.max((0, 1))
        np.exp(np.maximum(shares, -25, out=shares), out=shares)
        shares *= 1 / shares.sum((0, 1))
        seen *= gain @ shares
        yield self.back @ seen.reshape(len(self.into), count) + evidence[-1]
        yield variances @ shares.reshape(variances.shape[1], count)


def _overlap_add(patches: Array) -> Array:
    """(maps, SIDE, SIDE, rows, cols) to maps: each cell of STRIDE × STRIDE lies in four patches."""
    maps, _, _, rows, cols = patches.shape
    cells = np.zeros((maps, STRIDE, STRIDE, rows + 1, cols + 1), np.float32)
    quarters = patches.reshape(maps, 2, STRIDE, 2, STRIDE, rows, cols)
    for down, right in np.ndindex(2, 2):
        cells[..., down : down + rows, right : right + cols] += quarters[:, down, :, right]
    return cells.transpose(0, 3, 1, 4, 2).reshape(maps, (rows + 1) * STRIDE, -1)
