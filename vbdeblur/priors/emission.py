"""Light above a background: x = b + s², with a Gaussian prior on s that loosens where there is structure.

For the Laplacian L, its precision is sparsity + smoothness × (L + CURVATURE × L²).
The first term is a Lasso on the light, and the second is Good's roughness.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.differences import periodic_laplacian

SPARSITY, CURVATURE = 0.35, 0.7  # over the smoothness, in the dark
FAINT = 0.3  # in deviations of the noise: structure below this is all held equally tightly
LOOSENING = 0.75  # at 1, a star would cost the same however bright it was
SLOPE = 12.0  # light counts as structure up to this times its root's squared slope, so a bright haze stays smooth


@dataclass(frozen=True)
class Precision:
    sparsity: Array
    smoothness: Array

    @classmethod
    def around(cls, roots: Array, strength: float) -> Precision:
        """For s² in deviations of the noise."""
        slopes = sum((np.roll(roots, 1, axis) - np.roll(roots, -1, axis)) ** 2 for axis in range(roots.ndim)) / 4
        light, slopes = (ndimage.uniform_filter(a, 3, mode="wrap").clip(0) for a in (roots**2, slopes))
        sparsity, smoothness = (
            strength * (1 + a / FAINT) ** -LOOSENING for a in (light, np.minimum(light, SLOPE * slopes))
        )
        return cls(SPARSITY * sparsity**2 / smoothness, smoothness)

    def times(self, roots: Array) -> Array:
        """Taking the precisions to vary slowly."""
        rough = self.smoothness * periodic_laplacian(roots)
        return self.sparsity * roots + rough + CURVATURE * periodic_laplacian(rough)

    def bound(self) -> Array:
        """Each row's absolute sum, which makes a safe step size."""
        width = 4 * self.smoothness.ndim
        return self.sparsity + width * (
            (1 + CURVATURE * width) * self.smoothness - CURVATURE * periodic_laplacian(self.smoothness)
        )


def response(laplacian: Array) -> Array:
    """The precision over the smoothness, at these values of the Laplacian's spectrum."""
    return SPARSITY + laplacian + CURVATURE * laplacian**2
