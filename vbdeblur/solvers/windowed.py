"""Give a field of kernels to a plug-in that knows only one kernel.

Each window is solved with the kernel H at its middle, on the data y + (H − A) x̂, where A is the exact operator and x̂
the Wiener mean. What is left of the field's variation is (A − H)(x − x̂), a product of two small terms.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.wiener import wiener_mean
from vbdeblur.operators.convolution import Convolution
from vbdeblur.operators.kernels import trimmed
from vbdeblur.operators.windows import Window, blend, counts, windows
from vbdeblur.solvers import abilities, load_solver
from vbdeblur.solvers.base import Errors, Findings, Fit, Posterior, Solver
from vbdeblur.solvers.split_spectrum import errors_of

SMALLEST = 160  # pixels a side: smaller windows would be mostly overlap


def fit_in_windows(method: str, sample: Sequence[Likelihood], settings: Settings) -> Fit:
    """The solver learns from equal crops of the sample, each taken to be under the kernel at its middle."""
    needed = [counts(data.operator.field, _smallest(data)) for data in sample if data.operator.field]
    per_axis = np.max(needed, 0).tolist()
    sides = zip(sample[0].values.shape, per_axis, strict=True)
    regions = list(product(*([slice(i * n // c, i * n // c + n // c) for i in range(c)] for n, c in sides)))
    crops = (data.crop(region) for data in sample for region in regions)
    stationary = [
        replace(crop, operator=Convolution(trimmed(crop.kernel), crop.values.shape))
        for crop in crops
        if crop.weights.any()
    ]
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
        if not (data.operator.field and data.weights.any()):
            return self._solve(data)
        parts, operator = windows(data.operator.field, _smallest(data)), data.operator.padded(8)
        scene = wiener_mean(data, operator)[operator.grid.scene]
        residual = (data.weights > 0) * (data.values - operator.apply(scene))
        solved = thread_map(lambda window: self._solve(_under_one_kernel(data, window, scene, residual)), parts)
        shape, converged = data.values.shape, all(part.converged for part in solved)
        mean = blend(shape, parts, (part.mean for part in solved))
        if not (variances := [part.variance for part in solved if part.variance is not None]):
            return Posterior(mean, None, converged, solved[0].diagnostics)
        errors = WindowedErrors(shape, parts, [part.errors for part in solved if part.errors])
        return Posterior(mean, blend(shape, parts, variances), converged, solved[0].diagnostics, errors)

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


def _under_one_kernel(data: Likelihood, window: Window, scene: Array, residual: Array) -> Likelihood:
    part = data.crop(window.region)
    local = Convolution(window.kernel, part.values.shape)
    sides = zip(window.region, data.operator.reach, local.reach, strict=True)
    seen = (slice(span.start + wide - before, span.stop + wide + after) for span, (wide, _), (before, after) in sides)
    return replace(part, values=residual[window.region] + local.apply(scene[*seen]), operator=local)
