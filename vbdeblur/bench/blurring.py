"""Blur an image with any axes, keeping its size."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from vbdeblur.core.arrays import Array, whole
from vbdeblur.errors import DeblurError
from vbdeblur.optics.psf import PSF
from vbdeblur.optics.simulate import observe_mirrored
from vbdeblur.pipeline.parts import Image, split
from vbdeblur.pipeline.workers import free_memory

BYTES_PER_VALUE = 48  # a few float64 copies and their spectra


def blur_image(image: Image, psfs: Sequence[PSF], noise: float, seed: int) -> Array:
    """Alpha and missing pixels stay as they are."""
    if BYTES_PER_VALUE * math.prod(image.pixels.shape) > free_memory():
        raise DeblurError("it is too large to blur in the memory that is free: crop it first")
    blurred, rng = image.pixels[...].astype(float), np.random.default_rng(seed)
    for part in split(image, [psf.ndim for psf in psfs]):
        planes = part.read(whole(part.shape)).values
        values = part.to_image(
            np.stack([observe_mirrored(plane, psfs[part.psf].kernel, noise, rng) for plane in planes])
        )
        np.copyto(blurred[part.extent], values, where=np.isfinite(values))
    return blurred
