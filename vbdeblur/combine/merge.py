"""Merge registered shots into their equivalent frame, a tile at a time.

The closed form holds only where every shot saw every pixel. So a scene x is first fitted through the stacked operator,
under a Gaussian prior, and the frame is G x + Σ Fᵢ (Mᵢ rᵢ) / c: for masks Mᵢ, residuals rᵢ and coverage c.
Where nothing is masked x cancels, and the prior leaves no trace.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Protocol

import numpy as np
from scipy import ndimage

from vbdeblur.combine.equivalent import Equivalent, stacked
from vbdeblur.combine.outliers import find_outliers
from vbdeblur.combine.shot import AT_CEILING, Observation, Pixels, inside, padded
from vbdeblur.core.arrays import Array, Region, Shape, relative, scaled, shape_of
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.binning import binned, enlarged
from vbdeblur.linalg.cg import conjugate_gradients
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.linalg.stencils import dilated
from vbdeblur.model.missing import fill_missing
from vbdeblur.operators.kernels import centroid, shifted
from vbdeblur.optics.measured import mean_reach
from vbdeblur.pipeline.rasters import scratch
from vbdeblur.pipeline.tiles import cut

HEAVIER = 2.0  # a merge needs the memory of a restoration at this scale
STEPS, FINE_STEPS = 12, 40  # of conjugate gradients, at most: on the shots' grid, and on a finer one
DAMPING = 0.003  # of the data's weight, towards the first guess: noise is not amplified without bound to fill a gap
ROUNDS, MUCH = 3, 0.02  # of looking for outliers, at most; it goes on while this share of the pixels changes
GHOST = 5.0  # deviations of the merged noise: a fainter one in the fit cancels well enough without fitting again
TOLERANCE = 3e-3  # the squared error that the fit may leave in the frame, per pixel, in posterior variances
UNSEEN = 0.3  # the share of the difference between blurs that the fit gets wrong, where shots are missing
STIFFNESS = 2e-4  # the prior's weight: so slight that no star or edge is held back, and then taken for an outlier
RESOLVED = 0.97  # of the error: shifts that lessen it by less are not worth a merge on the finer grid
UNLIKE = 0.2  # see `Equivalent.unlikeness`: shifts and changes of seeing alone leave it under this
NOISIER = 4  # a pixel this much noisier than the other shots', beyond what is usual, is given less weight
SCATTER_BIN, SCATTER_WIDTH = 3, 6.0  # pixels: the detail at which the shots' scatter is measured, and the area


class Mergeable(Observation, Protocol):
    @property
    def unclipped(self) -> float: ...

    def offsets(self, region: Region) -> Array | None:
        """See `Jittered`."""


@dataclass(frozen=True)
class Target:
    """What is to be merged, on the shots' grid, and what is known of it beforehand."""

    window: Region
    dark_skies: Array  # for each plane and channel
    scale: int = 1  # of the merged frame, over the shots
    gradients: float = 0.0  # at a scale, the variance of the prior's


class Merged:
    """The equivalent frame of some shots, which can itself be merged like one."""

    unclipped = 1.0

    def __init__(self, shots: Sequence[Mergeable], target: Target) -> None:
        typical, scale = np.array([shot.variances for shot in shots]), target.scale
        offsets = _some_offsets(shots, target.window) if scale > 1 else []
        equivalent, stiffness = _equivalent(shots, [shot.kernel for shot in shots], target, offsets)
        self.kernel, self.variances = equivalent.kernel, scale**2 * np.tensordot(equivalent.shares**2, typical, 1)
        self.window = scaled(target.window, scale)
        # Shots under unlike kernels would not have matched, were those wrong.
        earlier = (shot.is_confirmed for shot in shots if isinstance(shot, Merged))
        self.is_confirmed: bool = equivalent.unlikeness > UNLIKE or any(earlier)
        size = (*self.variances.shape, *shape_of(self.window))
        # A pixel that no shot saw has a variance of zero.
        self._values, self._variance = scratch(size, np.float32), scratch(size, np.float32)
        reach = max(max(mean_reach(abs(kernel))) for kernel in equivalent.kernels) / scale
        halo = 8 + round(
            min(4 * reach / max(1 - equivalent.unlikeness, 0.5), 0.75 * max(equivalent.kernels.shape[1:]) / scale)
        )
        cores = [tile.core for tile in cut(target.window, (2**31, 2**31), (halo, halo), HEAVIER * scale)]
        sides = tuple((np.max([shape_of(core) for core in cores], 0) + 2 * halo).tolist())
        shared = None if offsets else _Merger(equivalent, sides, scale, stiffness)

        def merge(task: tuple[int, Region]) -> None:
            plane, core = task
            block = tuple(slice(s.start - halo, s.start - halo + n) for s, n in zip(core, sides, strict=True))
            merger = shared or _Merger(equivalent, sides, scale, stiffness, [shot.offsets(block) for shot in shots])
            kept, place = scaled(relative(core, block), scale), scaled(relative(core, target.window), scale)
            read = [vars(shot.read(plane, block)).values() for shot in shots]
            for channel in range(size[1]):
                pixels = Pixels(*(np.stack([each[channel] for each in maps]) for maps in zip(*read, strict=True)))
                values, variance = merger.merge(pixels, typical[:, plane, channel], target.dark_skies[plane, channel])
                where = slice(plane, plane + 1), slice(channel, channel + 1), *place
                self._values[where], self._variance[where] = values[kept], variance[kept]

        thread_map(merge, product(range(size[0]), cores))

    def read(self, plane: int, region: Region) -> Pixels:
        region, shape = relative(region, self.window), shape_of(self.window)
        place = (slice(plane, plane + 1), slice(None), *inside(region, shape))
        values, variance = self._values[place][0], self._variance[place][0]
        return padded(Pixels(values, variance, variance > 0, np.zeros(variance.shape, bool)), region, shape)

    def offsets(self, region: Region) -> None:
        return None


def resolves_aliases(shots: Sequence[Mergeable], target: Target) -> bool:
    """Whether their shifts lessen the Wiener error on a finer grid, beside the same shots from a tripod."""

    def error(kernels: list[Array], offsets: list[Array]) -> float:
        equivalent, stiffness = _equivalent(shots, kernels, target, offsets)
        grid = Grid((64, 64), equivalent.kernel.shape)
        return grid.mean(1 / (power(grid.transfer(equivalent.kernel)) / target.scale**2 + stiffness * grid.laplacian))

    kernels = [shot.kernel for shot in shots]
    still = [shifted(kernel, centroid(kernel) - centroid(kernels[0])) for kernel in kernels]
    return error(kernels, _some_offsets(shots, target.window)) < RESOLVED * error(still, [])


def _equivalent(
    shots: Sequence[Mergeable], kernels: Sequence[Array], target: Target, offsets: Sequence[Array]
) -> tuple[Equivalent, float]:
    """With the prior's weight."""
    typical = np.array([shot.variances for shot in shots])
    noises = (typical / typical[0]).mean((1, 2)) * typical[0].mean()
    # A long exposure is quiet, but where it clipped the detail it counts for no more than the first shot.
    noises = np.maximum(noises, np.minimum(noises / [shot.unclipped + 1e-6 for shot in shots], noises[0]))
    stiffness = float(1 / (1 / noises).sum() / target.gradients) if target.scale > 1 else STIFFNESS
    return Equivalent.of(
        kernels, noises, target.scale, lambda laplacian: stiffness * laplacian + 1e-9, offsets
    ), stiffness


def _some_offsets(shots: Sequence[Mergeable], window: Region) -> list[Array]:
    """The shots' at a few places, if any has them."""
    places = product(*(np.linspace(span.start, span.stop, 5, dtype=int)[1:-1].tolist() for span in window))
    found = [[shot.offsets(tuple(slice(at, at + 1) for at in place)) for shot in shots] for place in places]
    if all(own is None for own in found[0]):
        return []
    return [np.array([np.zeros(2) if own is None else own.ravel() for own in each]) for each in found]


class _Merger:
    """For tiles of one shape."""

    def __init__(
        self, equivalent: Equivalent, shape: Shape, scale: int, stiffness: float, offsets: Sequence[Array | None] = ()
    ) -> None:
        self.stack = stack = stacked(equivalent.kernels, equivalent.shares, shape, scale, offsets)
        self.equivalent, self.shares, self.stiffness = equivalent, equivalent.shares, np.float32(stiffness)
        self.transfer, self.spread = map(stack.grid.transfer, (equivalent.kernel, equivalent.spread))
        self.filters, self.mtf2 = equivalent.filters(stack), stack.mtf2(stack.grid)
        self.coarse = Grid(shape, (1, 1), 16)

    def merge(self, shots: Pixels, typical: Array, dark_sky: bool) -> tuple[Array, Array]:
        """One channel, and its variance. `shots` has a plane for each, and `typical` their usual variances."""
        stack, grid, values, variances = self.stack, self.stack.grid, shots.values, shots.variance
        usual, noise = typical[:, None, None].astype(np.float32), float(self.shares**2 @ typical)
        present = kept = _unclipped(shots)
        np.copyto(variances, usual, where=~present)
        trust = _trust(variances, usual, present) * self.shares[:, None, None]
        fit = self._fit(values, trust * kept, noise)
        for _ in range(ROUNDS * (len(values) > 1)):
            agreeing = present & ~find_outliers(self.coarse, fit.residuals, variances, present, fit.mean, dark_sky)
            changed, kept = np.unravel_index(np.flatnonzero(agreeing != kept), kept.shape), agreeing
            if not len(changed[0]):
                break
            is_ghost = (self.shares[changed[0]] * abs(fit.residuals[changed]) > GHOST * noise**0.5).any()
            fit = self._fit(values, trust * kept, noise, None if is_ghost or stack.scale > 1 else fit)
            if not is_ghost or len(changed[0]) < MUCH * kept[0].size:
                break

        def drawn_on(plane: Array) -> Array:
            return grid.filter_frame(stack.shots[0].lift(plane), self.spread)

        weights, shown = fit.weights, fit.weights * fit.residuals
        coverage = drawn_on(weights.sum(0))
        seen = coverage > max(0.2 * float(self.shares.min()), 1e-5)
        coverage = np.where(seen, coverage, 1)
        news = grid.inverse(self.filters[0] * fit.gradient + self.filters[1] * self._plain_sum(shown), 1, grid.frame)
        excess = _scatter(shown, weights, variances, self.shares)
        variance = drawn_on(np.einsum("kij,kij,kij->ij", weights, weights, variances + excess))
        variance = (stack.scale**2 * variance / coverage**2).clip(1e-3 * noise)
        some = np.s_[:, ::SCATTER_BIN, ::SCATTER_BIN]
        predicted = values[some] - fit.residuals[some]
        unlike = np.tensordot(
            self.shares, present[some] * (predicted - np.tensordot(self.shares, predicted, 1)) ** 2, 1
        )
        unlike = enlarged(
            ndimage.gaussian_filter(unlike, SCATTER_WIDTH / SCATTER_BIN), SCATTER_BIN * stack.scale, seen.shape
        )
        variance += UNSEEN * (1 - coverage).clip(0) ** 2 / coverage * unlike
        return grid.inverse(fit.scene, self.transfer, grid.frame) + news / coverage, variance * seen

    def _fit(self, values: Array, weights: Array, noise: float, known: _SceneFit | None = None) -> _SceneFit:
        """It starts from the closed form, with gaps filled by other shots. A `known` scene is only weighted anew."""
        stack, grid = self.stack, self.stack.grid
        if known:
            return _SceneFit(known.scene, known.mean, known.residuals, weights, stack.gather(weights * known.residuals))
        total = weights.sum(0)
        mean = fill_missing(np.einsum("kij,kij->ij", weights, values) / np.where(total > 0, total, 1), total > 0)
        prior = self.stiffness * grid.laplacian
        scene = stack.first_guess(values, weights, mean, lambda laplacian: prior)
        residuals = values - stack.predict(scene)
        gradient, is_fine = stack.gather(weights * residuals), stack.scale > 1
        damping = np.float32(0 if is_fine else DAMPING) * self.mtf2

        def precision(spectrum: Array) -> Array:
            return stack.gather(weights * stack.predict(spectrum)) + (prior + damping) * spectrum

        # Under one kernel, any error in the scene would cancel.
        tolerance = TOLERANCE * grid.size * noise / (1 if is_fine else self.equivalent.unlikeness + 1e-6)
        inverse, steps = 1 / (self.mtf2 + prior), FINE_STEPS if is_fine else STEPS
        found = conjugate_gradients(
            precision, inverse.__mul__, scene, gradient - prior * scene, steps, tolerance, grid.dot
        )
        if found.steps:
            residuals, gradient = (
                values - stack.predict(found.x),
                found.residual + prior * found.x + damping * (found.x - scene),
            )
        return _SceneFit(found.x, mean, residuals, weights, gradient)

    def _plain_sum(self, frames: Array) -> Array:
        """Its spectrum. On a finer grid, each shot's pixels go to the nearest of its."""
        grid, scale = self.stack.grid, self.stack.scale
        total = np.zeros(self.stack.output_shape, np.float32)
        for frame, kernel in zip(frames, self.equivalent.kernels, strict=True):
            row, column = np.rint((scale - 1) // 2 - centroid(kernel)).astype(int) % scale
            total[row::scale, column::scale] += frame
        return grid.forward(total, grid.frame)


@dataclass(frozen=True)
class _SceneFit:
    scene: Array  # its spectrum
    mean: Array  # of the shots
    residuals: Array
    weights: Array
    gradient: Array  # the spectrum of Aᵀ W r


def _unclipped(shots: Pixels) -> Array:
    """Pixels near the ceiling, or beside such, may have been clipped before demosaicing. They serve if no others do."""
    if not shots.clipped.any():
        return shots.present
    clear = shots.present & ~dilated(shots.clipped > 0)
    return np.where(clear.any(0), clear, shots.present & (shots.clipped < AT_CEILING))


def _scatter(shown: Array, weights: Array, variances: Array, shares: Array) -> Array:
    """The variance by which the shots differ nearby, beyond their noise: smeared noise, or errors of PSF and motion."""
    side, width = SCATTER_BIN, SCATTER_WIDTH / SCATTER_BIN
    apart = shown - weights * (shown.sum(0) / (weights.sum(0) + 1e-30))
    smooth, seen = (binned(each, side) / shares[:, None, None] for each in (apart, weights))
    local = variances[:, ::side, ::side]
    precision = side**2 / seen.clip(1e-3) / local
    smooth -= seen * (precision * seen * smooth).sum(0) / ((precision * seen**2).sum(0) + 1e-30)
    squares = ndimage.gaussian_filter((precision * smooth**2).sum(0), width)
    freedom = ndimage.gaussian_filter((seen.sum(0) - 1).clip(0), width).clip(0.1)
    chance = np.sqrt(2 / (freedom * 4 * np.pi * width**2))
    noise = ndimage.gaussian_filter(seen.sum(0), width) / (
        ndimage.gaussian_filter((seen / local).sum(0), width) + 1e-30
    )
    return enlarged(noise * (squares / freedom - 2 * chance - 1).clip(0), side, shown.shape)


def _trust(variances: Array, usual: Array, present: Array) -> Array:
    """Weights that followed the noise closely would follow the light too, and bias the flux.

    No pixel counts for more than is usual: under dark detail, a shot's noise is only extrapolated.
    """
    if (variances.max((1, 2)) <= NOISIER * usual.ravel()).all():
        return np.ones((), np.float32)
    noisiness = np.maximum(variances / usual, 1)
    return (NOISIER * np.where(present, noisiness, np.float32(1e30)).min(0) / noisiness).clip(0, 1)
