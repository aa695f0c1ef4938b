"""A sensor whose pixels are coarser than the scene's: blur on the fine grid, then keep one value in each pixel."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Self

import numpy as np

from vbdeblur.core.arrays import Array, Region, resolved, scaled, whole
from vbdeblur.operators.base import Operator

if TYPE_CHECKING:
    from scipy import sparse


class Sampled(Operator):
    """Pixel j is the value of `blur` at `scale` × j + (`scale` − 1) // 2, along the last two axes.

    That is the pixel's centre if the scale is odd. If it is even, a symmetric kernel of even size makes up the half.
    """

    def __init__(self, blur: Operator, scale: int) -> None:
        *others, rows, columns = blur.frame_shape
        super().__init__((*others, rows // scale, columns // scale), blur.output_shape, blur.kernel_shape, blur.reach)
        self.blur, self.scale, self.density = blur, scale, blur.density / scale**2
        self.kernel, self.field = blur.kernel, blur.field
        self._kept_places = (*whole(tuple(others)), *[slice((scale - 1) // 2, None, scale)] * 2)

    def apply(self, scene: Array) -> Array:
        return self.blur.apply(scene)[self._kept_places]

    def apply_adjoint(self, frame: Array) -> Array:
        return self.blur.apply_adjoint(self._among_zeros(frame))

    def predict(self, spectrum: Array) -> Array:
        return self.blur.predict(spectrum)[self._kept_places]

    def gather(self, frame: Array) -> Array:
        return self.blur.gather(self._among_zeros(frame))

    def lift(self, values: Array) -> Array:
        return self.blur.lift(values.repeat(self.scale, -1).repeat(self.scale, -2))

    def crop(self, region: Region) -> Sampled:
        *others, rows, columns = resolved(region, self.frame_shape[-len(region) :])
        return Sampled(self.blur.crop((*others, *scaled((rows, columns), self.scale))), self.scale)

    def tosparse(self) -> sparse.csr_array:
        rows = np.arange(math.prod(self.blur.frame_shape)).reshape(self.blur.frame_shape)
        return self.blur.tosparse()[rows[self._kept_places].ravel()]

    def padded(self, spare: int, multiple: int = 1) -> Self:
        other = super().padded(spare, multiple)
        other.blur = self.blur.padded(spare, multiple)
        return other

    def _among_zeros(self, frame: Array) -> Array:
        fine = np.zeros(self.blur.frame_shape, frame.dtype)
        fine[self._kept_places] = frame
        return fine
