"""The Wiener posterior: that of a Gaussian scene with the fitted spectrum. It starts the network, is the check's
rival, and gives the draws their correlations.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import Spectra
from vbdeblur.operators.base import Operator
from vbdeblur.operators.field import hats

SIDE = 64  # pixels: enough frequencies for a mean over them
PROBES = 9  # along each axis of a field, at most: its nodes, and the blends halfway between them
STEPS, TOLERANCE = 12, 0.01  # of the mean's solve: at most; and its squared error, in posterior variances


@dataclass(frozen=True)
class Wiener:
    """Its spectra on a grid, far from any rim."""

    grid: Grid
    mtf2: Array
    scene: Array
    noise: Array

    @classmethod
    def of(cls, operator: Operator, spectra: Spectra, grid: Grid | None = None) -> Wiener:
        shape = operator.output_shape
        grid = grid or Grid(
            (SIDE, SIDE) if len(shape) == 2 else np.minimum(shape, SIDE // 2).tolist(), operator.kernel_shape
        )
        mtf2 = operator.mtf2(grid) * operator.unaliased(grid, spectra.penalty)
        return cls(grid, mtf2, spectra.scene(grid.laplacian), spectra.noise(grid.laplacian))

    @cached_property
    def error(self) -> Array:
        """The spectrum of its covariance."""
        return 1 / (self.mtf2 / self.noise + 1 / self.scene)

    @cached_property
    def variance(self) -> float:
        return self.grid.mean(self.error)


def wiener_mean(data: Likelihood, operator: Operator, seen: Array | None = None, steps: int = STEPS) -> Array:
    """On the grid of `operator`, which is the data's own with any padding. By default all that has weight is `seen`."""
    level, seen = data.values.mean(), data.weights > 0 if seen is None else seen
    values = (data.values - level * operator.flat_field).astype(np.float32, copy=False)
    spectrum = operator.least_squares(values, seen, data.spectra.penalty, steps, TOLERANCE * data.spectra.variance)
    return operator.grid.inverse(spectrum) + level


def local_variance(operator: Operator, spectra: Spectra) -> Array | float:
    """The Wiener variance under each pixel's own kernel, over that under the mean spectrum."""
    if not (field := operator.field) or len(field.nodes) != 2:
        return 1.0
    mean = Wiener.of(operator, spectra)
    probes = [
        np.linspace(0, n - 1, min(2 * len(at) - 1, PROBES))
        for n, at in zip(field.frame_shape, field.nodes, strict=True)
    ]
    density = operator.density * operator.unaliased(mean.grid, spectra.penalty)
    kernels = (field.kernel_at(place) for place in product(*probes))
    found = [replace(mean, mtf2=density * power(mean.grid.transfer(kernel))).variance for kernel in kernels]
    down, across = map(hats, probes, map(np.arange, field.frame_shape))
    return (down.T @ np.reshape(found, (len(down), -1)) @ across / mean.variance).astype(np.float32)
