"""What the data say about the scene, in the one form that every solver reads."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from vbdeblur.core.arrays import Array, Region, Shape, resolved, scaled, whole
from vbdeblur.model.spectrum import Spectra
from vbdeblur.operators.base import Operator

if TYPE_CHECKING:
    from vbdeblur.optics.blur import Blur


class Levels(NamedTuple):
    """Of a photograph in linear light, in the likelihood's units."""

    black: float  # of this channel
    luma_black: float
    luma_white: float


@dataclass(frozen=True)
class Likelihood:
    """values = A x + noise, for one channel of one region, scaled so that the image spans about 1.

    A is `operator`. Value i has noise variance `spectra.variance / weights[i]`.
    Poisson noise, outliers and clipping are already expressed in these terms.
    """

    values: Array  # float32 and finite: a missing pixel holds a smooth guess
    weights: Array  # float32, relative: 1 is typical, 0 is missing
    operator: Operator
    spectra: Spectra  # fitted once to the whole image, in the scene's frequencies
    noise_known: bool  # the user gave the noise, so `spectra.white` must not be estimated again
    origin: Shape  # where the region starts in the image, in the data's pixels
    guide: Array | None = None  # for a chroma: the restored luma, whose edges it shares
    saturated: Array | None = None  # from 0 to 1: how far each value is only a lower bound
    levels: Levels | None = None

    @property
    def kernel(self) -> Array:
        """The PSF at the middle of the region. It sums to 1, and its origin is index n // 2."""
        return self.operator.kernel

    @property
    def blur(self) -> Blur:
        """The operator, as SciPy's `LinearOperator`."""
        from vbdeblur.optics.blur import Blur  # slow to import

        return Blur(self.operator, self.values.shape)

    @property
    def output_origin(self) -> Shape:
        """Where the region's result starts in the whole result."""
        return tuple(self.operator.scale * start for start in self.origin)

    @property
    def uniform(self) -> bool:
        """Whether every pixel is present and equally noisy."""
        return bool(self.weights.min() == 1 == self.weights.max())

    def crop(self, region: Region) -> Likelihood:
        region = resolved(region, self.values.shape[-len(region) :])
        within = (*whole(self.values.shape[: -len(region)]), *region)  # all the shots
        return replace(
            self,
            values=self.values[within],
            weights=self.weights[within],
            operator=self.operator.crop(region),
            origin=tuple(start + part.start for start, part in zip(self.origin, region, strict=True)),
            guide=None if self.guide is None else self.guide[scaled(region, self.operator.scale)],
            saturated=None if self.saturated is None else self.saturated[within],
        )
