"""Take a picture of a known scene, through one kernel or a field."""

from __future__ import annotations

import math

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.errors import UsageError
from vbdeblur.linalg.grid import reach_of
from vbdeblur.optics.blur import Blur


def check_noise(noise: float) -> None:
    if not 0 <= noise < math.inf:
        raise UsageError(f"noise must be 0 or a positive number, not {noise}")


def observe(scene: Array, kernel: Array, noise: float, rng: np.random.Generator) -> Array:
    """The valid convolution of one plane or volume, plus Gaussian noise of that standard deviation.

    Values that are not finite give no light, and the others make up for them.
    """
    blur = Blur(kernel, tuple(n - k + 1 for n, k in zip(scene.shape, kernel.shape[-scene.ndim :], strict=True)))
    known = np.isfinite(scene)
    frame = blur.apply(np.where(known, scene, 0).astype(float))
    if not known.all():
        share = blur.apply(known.astype(float)) / blur.apply(np.ones(scene.shape))
        frame = np.where(known[blur.frame], frame / share.clip(1e-9), np.nan)
    return frame + rng.normal(0, noise, frame.shape)


def observe_mirrored(image: Array, kernel: Array, noise: float, rng: np.random.Generator) -> Array:
    """The same for a frame of the image's own size, past which the scene is its mirror image."""
    return observe(np.pad(image, reach_of(kernel.shape[-image.ndim :]), "symmetric"), kernel, noise, rng)


def under_frame(scene: Array, kernel: Array) -> Array:
    """The part of a flat scene, perhaps with colours last, that `observe` shows."""
    return scene[*(slice(before, -after or None) for before, after in reach_of(kernel.shape[-2:]))]
