"""What the data say about the scene, in the one form that every solver reads."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.model.spectrum import Spectra

if TYPE_CHECKING:
    from vbdeblur.optics.blur import Blur


@dataclass(frozen=True)
class Likelihood:
    """values = A x + noise, for one channel of one region, scaled so that the image spans about 1.

    A is `blur`. Pixel i has noise variance `spectra.variance / weights[i]`.
    Shot noise, hot pixels and clipping are already expressed in these terms.
    """

    values: Array  # float32 and finite: a missing pixel holds a smooth guess
    weights: Array  # float32, relative: 1 is typical, 0 is missing
    kernel: Array  # sums to 1; its origin is index n // 2. Of a field, the one at the middle
    spectra: Spectra  # fitted once to the whole image
    noise_known: bool  # the user gave the noise, so `spectra.white` must not be estimated again
    origin: Shape  # where the region starts in the image
    guide: Array | None = None  # for a chroma: the restored luma, whose edges it shares
    field: Blur | None = None  # the region's operator, where the kernel varies across it
    bounded: Array | None = None  # from 0 to 1: how far each value is only a lower bound, since it was clipped
    shades: tuple[float, float, float] | None = None  # in linear light: this channel's black; luma's black and white

    @property
    def blur(self) -> Blur:
        """The operator A, whether the kernel varies or not."""
        from vbdeblur.optics.blur import Blur  # SciPy's sparse arrays are slow to import

        return self.field or Blur(self.kernel, self.values.shape)

    @property
    def rms_kernel(self) -> Array:
        """A kernel that passes what the region passes on average."""
        return self.field.rms_kernel() if self.field else self.kernel

    def crop(self, region: Region) -> Likelihood:
        origin = tuple(start + (part.start or 0) for start, part in zip(self.origin, region, strict=True))
        planes = {name: getattr(self, name) for name in ("values", "weights", "guide", "bounded")}
        parts = {name: plane[region] for name, plane in planes.items() if plane is not None}
        cropped = replace(self, origin=origin, field=None, **parts)
        return cropped.under(self.field and self.field.crop(region))

    def under(self, field: Blur | None) -> Likelihood:
        """The same data under that operator, if there is one."""
        return replace(self, kernel=field.kernel, field=field if field.varies else None) if field else self

    @property
    def uniform(self) -> bool:
        """Whether every pixel is present and equally noisy."""
        return bool(self.weights.min() == 1 == self.weights.max())
