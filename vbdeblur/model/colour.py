"""Colour as luma and two chromas, which are nearly independent where red, green and blue are not."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.model.camera import Camera, Observation

# Orthogonal, and scaled so that the luma of a grey pixel is its value.
LUMA_CHROMA = np.array([[1, 1, 1], [1.5**0.5, 0, -(1.5**0.5)], [0.5**0.5, -(2**0.5), 0.5**0.5]], np.float32) / 3


def mix(matrix: Array, channels: Array | Sequence[Array]) -> Array:
    return np.tensordot(matrix, np.asarray(channels), 1)


def to_luma_chroma(views: Sequence[Observation], cameras: Sequence[Camera]) -> list[tuple[Array, Array]]:
    """Values and weights. A pixel that lacks one colour is missing in all three."""
    typical = np.array([camera.spectra.variance for camera in cameras], np.float32)
    shares = LUMA_CHROMA**2 * typical
    noisiness = mix(shares / shares.sum(1, keepdims=True), [1 / np.maximum(view.weights, 1e-9) for view in views])
    weights = np.where(abs(noisiness - 1) < 1e-5, 1, 1 / noisiness) * np.all([view.weights > 0 for view in views], 0)
    return list(zip(mix(LUMA_CHROMA, [view.values for view in views]), weights, strict=True))
