"""Take a picture of a known scene."""

from __future__ import annotations

import math

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.errors import UsageError
from vbdeblur.optics.blur import Blur


def check_noise(noise: float) -> None:
    if not 0 <= noise < math.inf:
        raise UsageError(f"noise must be 0 or a positive number, not {noise}")


def observe(scene: Array, kernel: Array, noise: float, rng: np.random.Generator) -> Array:
    """The valid convolution of one plane or volume, plus Gaussian noise of that standard deviation.

    Values that are not finite give no light, and the others make up for them.
    """
    blur = Blur(kernel, tuple(n - k + 1 for n, k in zip(scene.shape, kernel.shape, strict=True)))
    known = np.isfinite(scene)
    frame = blur.apply(np.where(known, scene, 0).astype(float))
    if not known.all():
        frame = np.where(known[blur.frame], frame / blur.apply(known.astype(float)).clip(1e-9), np.nan)
    return frame + rng.normal(0, noise, frame.shape)


def observe_mirrored(image: Array, kernel: Array, noise: float, rng: np.random.Generator) -> Array:
    """The same for a frame of the image's own size, past which the scene is its mirror image."""
    return observe(np.pad(image, margins(kernel), "symmetric"), kernel, noise, rng)


def margins(kernel: Array) -> list[tuple[int, int]]:
    """How far the scene goes on before and after the frame, on each axis."""
    return [((k - 1) // 2, k // 2) for k in kernel.shape]
