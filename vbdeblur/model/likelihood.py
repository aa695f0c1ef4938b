"""What the data say about the scene, in the one form that every solver reads."""

from __future__ import annotations

from dataclasses import dataclass

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.model.spectrum import Spectra


@dataclass(frozen=True)
class Likelihood:
    """values = A x + noise, for one channel of one region, scaled so that the image spans about 1.

    A is the valid convolution with `kernel`. Pixel i has noise variance `spectra.variance / weights[i]`.
    Shot noise, hot pixels and clipping are already expressed in these terms.
    """

    values: Array  # float32 and finite: a missing pixel holds a smooth guess
    weights: Array  # float32, relative: 1 is typical, 0 is missing
    kernel: Array  # sums to 1; its origin is index n // 2
    spectra: Spectra  # fitted once to the whole image
    noise_known: bool  # the user gave the noise, so `spectra.white` must not be estimated again
    origin: Shape  # where the region starts in the image

    @property
    def uniform(self) -> bool:
        """Whether every pixel is present and equally noisy."""
        return bool(self.weights.min() == 1 == self.weights.max())
