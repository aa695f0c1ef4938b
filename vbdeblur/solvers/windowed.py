"""Give a field of kernels to a solver that knows only one kernel.

Each window is solved with the kernel H at its middle, on the data H x̂ + U (y − A x̂), where A is the exact operator
and x̂ a linear estimate of the scene. U is an all-pass filter from the local kernel's phase to H's, so the noise keeps
its spectrum. What is left of the field's variation is (|A| − |H|)(x − x̂), which is of second order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import fft, ndimage

from vbdeblur.core.arrays import Array, Region
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.cg import conjugate_gradients
from vbdeblur.linalg.grid import Grid
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.optics.blur import Blur, hats
from vbdeblur.optics.field import trimmed
from vbdeblur.optics.gridded import GriddedBlur
from vbdeblur.optics.windows import Window, blend, counts, windows
from vbdeblur.solvers import abilities, load_solver
from vbdeblur.solvers.base import Errors, Findings, Fit, Posterior, Solver
from vbdeblur.solvers.split_spectrum import errors_of

SMALLEST = 160  # pixels a side: smaller windows would be mostly overlap
SMALLEST_FOR_PHASE = 48
PROBES = 5  # along each axis of a window, for the variance
NEARBY = 9  # pixels a side, over which the harm spreads
FAINT = 1e-3  # of a transfer function: below this its phase is rounding error
STEPS, TOLERANCE = 10, 0.003  # of the linear estimate: at most; and its mean squared error, in posterior variances


def fit_in_windows(method: str, sample: Sequence[Likelihood], settings: Settings) -> Fit:
    """The solver learns from equal crops of the sample, each taken to be under the kernel at its middle."""
    per_axis = np.max([counts(data.blur, _smallest(data)) for data in sample], 0).tolist()
    sides = zip(sample[0].values.shape, per_axis, strict=True)
    regions = list(product(*([slice(i * n // c, i * n // c + n // c) for i in range(c)] for n, c in sides)))
    crops = (data.crop(region) for data in sample for region in regions)
    stationary = [replace(crop, kernel=trimmed(crop.kernel), field=None) for crop in crops if crop.weights.any()]
    replan = load_solver(method) if abilities(method).fields == "replan" else None
    return WindowedFit(load_solver(method)(stationary, settings), settings, replan)


def _smallest(data: Likelihood) -> int:
    return max(SMALLEST, 3 * max(data.kernel.shape))


@dataclass(frozen=True)
class WindowedFit:
    fit: Fit
    settings: Settings
    replan: Solver | None  # for a fit that holds for the kernel that it was made with, and no other

    @property
    def findings(self) -> Findings:
        return self.fit.findings

    def solve(self, data: Likelihood) -> Posterior:
        if not (data.field and data.weights.any()):
            return self._solve(data)
        parts, linear = windows(data.blur, _smallest(data)), LinearEstimate.of(data)
        solved = thread_map(lambda window: self._solve(linear.stationary(window.region, window.kernel)), parts)
        shape, converged = data.values.shape, all(part.converged for part in solved)
        mean = blend(shape, parts, (part.mean for part in solved))
        variances = [part.variance for part in solved if part.variance is not None]
        if not variances:
            return Posterior(mean, None, converged, solved[0].diagnostics)
        factors = thread_map(lambda window: _variance_factors(data.crop(window.region), window.kernel), parts)
        local, harm = (blend(shape, parts, each) for each in zip(*factors, strict=True))
        own, gained = blend(shape, parts, variances), mean - linear.scene[data.blur.frame]
        # A sharper kernel than the window's gains nothing, since the solver did not know of it.
        variance = local.clip(1) * own + harm * (own + ndimage.uniform_filter(gained**2, NEARBY).clip(0))
        scale = np.sqrt(variance / own.clip(1e-20))
        errors = WindowedErrors(parts, [part.errors for part in solved if part.errors], scale)
        return Posterior(mean, variance, converged, solved[0].diagnostics, errors)

    def _solve(self, data: Likelihood) -> Posterior:
        if not data.weights.any():
            posterior = Posterior.unseen(data)
        else:
            posterior = (self.replan([data], self.settings) if self.replan else self.fit).solve(data)
        return replace(posterior, errors=errors_of(data, posterior))


@dataclass(frozen=True)
class WindowedErrors:
    """Neighbouring windows filter the same noise nearly alike, so blending their draws keeps the variance."""

    parts: Sequence[Window]
    errors: Sequence[Errors]
    scale: Array

    def draws(self, noises: Sequence[WhiteNoise]) -> Iterator[Array]:
        for draws in zip(*(errors.draws(noises) for errors in self.errors), strict=True):
            yield self.scale * blend(self.scale.shape, self.parts, draws)


@dataclass(frozen=True)
class LinearEstimate:
    data: Likelihood
    scene: Array
    residual: Array  # y − A x̂, less the phase of the local kernel

    @classmethod
    def of(cls, data: Likelihood) -> LinearEstimate:
        """The mean under a Gaussian prior with the scene's spectrum."""
        grid, spectra = Grid(data.values.shape, data.blur.kernel_shape, 8), data.spectra
        blur, weights, start = GriddedBlur(data.blur, grid), grid.embed(data.weights), grid.extend(data.values)

        def prior(laplacian: Array) -> Array:
            return (spectra.noise(laplacian) / spectra.scene(laplacian)).astype(np.float32)

        penalty = prior(grid.laplacian)
        solution = conjugate_gradients(
            lambda x: blur.apply_adjoint(weights * blur.apply(x)) + grid.filter(x, penalty),
            blur.preconditioner(float(data.weights.mean()), prior),
            start,
            blur.apply_adjoint(weights * (start - blur.apply(start))) - grid.filter(start, penalty),
            STEPS,
            TOLERANCE * spectra.variance * data.values.size,
        )
        residual = (data.weights > 0) * (data.values - blur.apply(solution.x)[grid.frame])
        parts = windows(data.blur, SMALLEST_FOR_PHASE)
        unturned = thread_map(lambda window: _all_pass(residual[window.region], window.kernel, -1), parts)
        return cls(data, solution.x[grid.scene], blend(residual.shape, parts, unturned))

    def stationary(self, region: Region, kernel: Array) -> Likelihood:
        """That part of the data, as if `kernel` alone had blurred it."""
        data = self.data.crop(region)
        local = Blur(kernel.astype(np.float32), data.values.shape)
        under = zip(region, self.data.blur.reach, local.reach, strict=True)
        seen = (
            slice(part.start + wide - before, part.stop + wide + after) for part, (wide, _), (before, after) in under
        )
        values = _all_pass(self.residual[region], kernel, 1) + local.apply(self.scene[*seen])
        return replace(data, values=values, kernel=kernel, field=None)


def _all_pass(image: Array, kernel: Array, sign: int) -> Array:
    """Add the kernel's phase, or take it away."""
    grid = Grid(image.shape, kernel.shape)
    phase = np.sign(grid.transfer(kernel) + np.float32(FAINT))
    return grid.filter(grid.embed(image), phase if sign > 0 else phase.conj())[grid.frame]


def _variance_factors(data: Likelihood, kernel: Array) -> list[Array]:
    """At each pixel of a window that is solved with `kernel`, under a Gaussian prior, over the variance expected.

    They are the local kernel's posterior variance, and the harm of assuming another, which grows with (x − x̂)².
    """
    blur, shape = data.blur, data.values.shape
    grid = Grid(tuple(max(48, k) for k in blur.kernel_shape), (1, 1))
    scene, noise = data.spectra.scene(grid.laplacian), data.spectra.noise(grid.laplacian)
    assumed = abs(grid.transfer(kernel))
    expected = 1 / (assumed**2 / noise + 1 / scene)
    probes = [np.linspace(0, n - 1, PROBES) for n in shape]
    down, across = map(hats, blur.nodes, probes)
    kernels = np.einsum("ja,jbyx->abyx", down, np.einsum("kb,jkyx->jbyx", across, blur.kernels))
    local = abs(fft.rfft2(kernels.astype(np.float32), grid.shape))
    errors = np.array([scene * noise / (seen := local**2 * scene + noise), (expected * (assumed - local)) ** 2 / seen])
    ratios = np.reshape([grid.mean(error) for error in errors.reshape(-1, *scene.shape)], (2, PROBES, PROBES))
    rows, columns = map(hats, probes, map(np.arange, shape))
    return list((rows.T @ ratios @ columns / grid.mean(expected)).astype(np.float32))
