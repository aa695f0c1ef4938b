"""Light above a smooth background: x = b + s³, with a Gaussian scale mixture on s.

The cube root makes a skewed, positive light nearly Gaussian. For the Laplacian L, the precision of s is
3 (level + slope × L + curvature × L²). Each of the three is a power law in the local signal-to-noise ratio and the
local roughness, so an edge or a star is free to be sharp, and a haze of any brightness stays smooth. The constants
were fitted to simulated stars, galaxies, fibres and cells.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.stencils import free_laplacian, neighbour_mean


class Constants(NamedTuple):
    level: float
    slope: float
    curvature: float
    width: float  # of the background's smoothing, over the PSF's mean reach
    clear: float  # the signal-to-noise ratio from which the prior is nearly the same at any brightness
    smooth: float  # the squared relative slope under which light counts as smooth


# By number of axes, for bodies and for points. `training.emission` fits those of a plane.
FITTED = {
    2: (Constants(1.08, 2.3, 2.06, 8, 0.7, 0.007), Constants(1.2, 0.55, 2.8, 3.5, 0.7, 0.007)),
    3: (Constants(0.6, 6, 1.8, 8, 0.7, 0.016), Constants(1.2, 1.3, 0.35, 3.5, 0.7, 0.016)),
}


class Precision(NamedTuple):
    level: Array
    slope: Array
    curvature: Array

    def times(self, roots: Array) -> Array:
        """Taking the precisions to vary slowly."""
        rough = free_laplacian(roots)
        result = free_laplacian(self.curvature * rough)
        rough *= self.slope
        result += rough
        result += np.multiply(self.level, roots, out=rough)
        return result

    def response(self, laplacian: float) -> Array:
        """The precision at that value of the Laplacian's spectrum, were it everywhere as it is at each pixel."""
        return self.level + laplacian * (self.slope + laplacian * self.curvature)


class Prior(NamedTuple):
    strength: float
    pointedness: float  # 1 for a field of points, whose light is sparser and sharper; 0 for fibres or bodies
    constants: Constants

    @classmethod
    def of(cls, strength: float, pointedness: float, axes: int) -> Prior:
        between = np.average(FITTED[axes], 0, [1 - pointedness, pointedness])
        return cls(strength, pointedness, Constants(*between.tolist()))

    def background_width(self, reach: float) -> float:
        """The standard deviation of b's smoothing, along an axis on which the PSF has that mean reach."""
        return self.constants.width * max(reach, 0.75)

    def precision(self, roots: Array, limit: Array, sharpness: float, doubt: float) -> Precision:
        """`sharpness` is the PSF's Σ h². `limit` is the light that a lone pixel needs to be seen at 1 deviation.

        `doubt` is how many times less the data are trusted than their weights say.
        """
        squares = roots * roots
        size = neighbour_mean(squares)
        steps = abs(2 * roots * free_laplacian(roots) - free_laplacian(squares))  # Σ (neighbour − s)²
        # Of the light, whose relative slope is 3 times s's.
        roughness = self.constants.smooth + 4.5 * neighbour_mean(steps) / size
        signal, bend = size * np.sqrt(size) / limit, np.sqrt(np.sqrt(roughness))
        common = doubt * self.strength * sharpness**0.25 * np.sqrt(signal / (self.constants.clear + signal)) / size
        return Precision(
            self.constants.level * common * bend,
            self.constants.slope * common * np.sqrt(np.sqrt(signal)) / roughness,
            self.constants.curvature * common / bend,
        )
