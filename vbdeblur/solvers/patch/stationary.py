"""The Gaussian model of a region, far from any rim."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood


@dataclass(frozen=True)
class Stationary:
    """Spectra on a small grid."""

    grid: Grid
    scene: Array
    passed: Array  # |H|²
    noise: Array

    @classmethod
    def of(cls, data: Likelihood) -> Stationary:
        grid, spectra = Grid((64, 64), data.kernel.shape), data.spectra
        passed = power(grid.transfer(data.kernel))
        return cls(grid, spectra.scene(grid.laplacian), passed, spectra.noise(grid.laplacian))

    @property
    def error(self) -> Array:
        """The spectrum of the Wiener filter's error."""
        return 1 / (self.passed / self.noise + 1 / self.scene)

    @cached_property
    def mean_error(self) -> float:
        return self.grid.mean(self.error)
