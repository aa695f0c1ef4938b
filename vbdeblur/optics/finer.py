"""A PSF for a scene whose grid is finer than the image's. It stays the picture of a point, pixel's aperture and all."""

from __future__ import annotations

import numpy as np

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.errors import UsageError
from vbdeblur.operators.base import Operator
from vbdeblur.operators.field import blur_operator
from vbdeblur.operators.kernels import on_finer_grid
from vbdeblur.operators.sampled import Sampled, half_pixel
from vbdeblur.optics import families
from vbdeblur.optics.limits import MAX_PSF_WIDTH
from vbdeblur.optics.psf import PSF

UNITLESS = ("angle", "beta")  # a formula's other parameters are lengths
OVER_PIXELS = ("disk", "motion")  # these are light that a pixel then gathers; the rest are the picture itself


def sampled_operator(psf: PSF, frame_shape: Shape, scale: int) -> Operator:
    """From a scene with `scale` times as many rows and columns to a frame of that shape."""
    if psf.matrix:
        raise UsageError("a matrix fixes the scene's grid, so it can't be restored at another scale")
    *others, rows, columns = frame_shape
    field = psf.operator(frame_shape).field
    nodes = [(at + 0.5) * scale - 0.5 for at in field.nodes] if field else None
    kernel = fine_kernel(psf, scale, half_pixel(scale))
    return Sampled(blur_operator(kernel, (*others, scale * rows, scale * columns), nodes), scale)


def fine_kernel(psf: PSF, scale: int, offset: Array | float = 0.0) -> Array:
    """k(u + `offset`), for u in fine pixels. A kernel that is given only on the image's pixels is interpolated."""
    kernel, fineness = psf.oversampled or (psf.kernel, 1.0)
    if psf.formula and psf.formula.family != "box" and scale * max(psf.kernel.shape) < MAX_PSF_WIDTH:
        family, parameters = psf.formula.family, psf.formula.parameters
        lengths = {name: scale * value for name, value in parameters.items() if name not in UNITLESS}
        kernel, fineness = getattr(families, family)(**parameters | lengths), scale
        kernel = through_pixel(kernel, scale) if family in OVER_PIXELS else kernel
    return on_finer_grid(kernel, scale / fineness, offset)


def through_pixel(kernels: Array, width: float) -> Array:
    """Light on a fine grid, as it is gathered by a pixel that is `width` of those wide."""

    def shares(size: int) -> Array:
        reach = size // 2 + int(width / 2) + 1
        apart = np.arange(-reach, reach + 1)[:, None] - (np.arange(size) - size // 2)
        return ((width + 1) / 2 - abs(apart)).clip(0, 1) / width

    return shares(kernels.shape[-2]) @ kernels @ shares(kernels.shape[-1]).T
