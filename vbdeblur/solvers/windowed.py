"""Give a field of kernels to a solver that knows only one kernel.

Each window is solved with the kernel H at its middle, on the data y − (A − H) x̂, where A is the exact operator and x̂
a linear estimate of the scene. What is left of the field's variation is (A − H)(x − x̂), which is of second order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.cg import conjugate_gradients
from vbdeblur.linalg.grid import Grid
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.optics.blur import Blur
from vbdeblur.optics.field import trimmed
from vbdeblur.optics.gridded import GriddedBlur
from vbdeblur.optics.windows import Window, blend, counts, windows
from vbdeblur.solvers.base import Errors, Findings, Fit, Posterior, Solver
from vbdeblur.solvers.split_spectrum import errors_of

STEPS, TOLERANCE = 10, 0.003  # of the linear estimate: at most; and its mean squared error, in posterior variances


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
        parts = windows(data.blur)
        linear = _LinearEstimate.of(data)
        solved = thread_map(lambda window: self._solve(linear.stationary(window.region, window.kernel)), parts)
        variances = [part.variance for part in solved if part.variance is not None]
        errors = [part.errors for part in solved if part.errors]
        return Posterior(
            blend(data.values.shape, parts, (part.mean for part in solved)),
            blend(data.values.shape, parts, variances) if variances else None,
            all(part.converged for part in solved),
            solved[0].diagnostics,
            WindowedErrors(data.values.shape, parts, errors) if len(errors) == len(parts) else None,
        )

    def _solve(self, data: Likelihood) -> Posterior:
        if not data.weights.any():
            posterior = Posterior.unseen(data)
        else:
            posterior = (self.replan([data], self.settings) if self.replan else self.fit).solve(data)
        return replace(posterior, errors=errors_of(data, posterior))


@dataclass(frozen=True)
class WindowedErrors:
    """Neighbouring windows filter the same noise nearly alike, so blending their draws keeps the variance."""

    shape: Shape
    parts: Sequence[Window]
    errors: Sequence[Errors]

    def draws(self, noises: Sequence[WhiteNoise]) -> Iterator[Array]:
        for draws in zip(*(errors.draws(noises) for errors in self.errors), strict=True):
            yield blend(self.shape, self.parts, draws)


def stationary_sample(sample: Sequence[Likelihood]) -> list[Likelihood]:
    """Equal crops of the sample, each under one kernel."""
    per_axis = np.max([counts(data.blur) for data in sample], 0)
    shape = sample[0].values.shape
    spans = [
        [slice(i * n // c, i * n // c + n // c) for i in range(c)]
        for n, c in zip(shape, per_axis.tolist(), strict=True)
    ]
    crops = []
    for data in (data for data in sample if data.weights.any()):
        linear = _LinearEstimate.of(data)
        for region in product(*spans):
            kernel = data.blur.kernel_at([(part.start + part.stop - 1) / 2 for part in region])
            crops.append(linear.stationary(region, trimmed(kernel)))
    return [crop for crop in crops if crop.weights.any()]


@dataclass(frozen=True)
class _LinearEstimate:
    data: Likelihood
    scene: Array
    residual: Array  # y − A x̂

    @classmethod
    def of(cls, data: Likelihood) -> _LinearEstimate:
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
        return cls(data, solution.x[grid.scene], data.values - blur.apply(solution.x)[grid.frame])

    def stationary(self, region: Region, kernel: Array) -> Likelihood:
        """That part of the data, as if `kernel` alone had blurred it."""
        data = self.data.crop(region)
        local = Blur(kernel.astype(np.float32), data.values.shape)
        under = zip(region, self.data.blur.reach, local.reach, strict=True)
        seen = (
            slice(part.start + wide - before, part.stop + wide + after) for part, (wide, _), (before, after) in under
        )
        values = self.residual[region] + local.apply(self.scene[*seen])
        return replace(data, values=values, kernel=kernel, field=None)
