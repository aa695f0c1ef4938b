"""Colour as luma and two chromas, which are nearly independent where red, green and blue are not."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vbdeblur.core.arrays import Array

# Orthogonal, and scaled so that the luma of a grey pixel is its value.
LUMA_CHROMA = np.array([[1, 1, 1], [1.5**0.5, 0, -(1.5**0.5)], [0.5**0.5, -(2**0.5), 0.5**0.5]], np.float32) / 3


def mix(matrix: Array, channels: Array | Sequence[Array]) -> Array:
    return np.tensordot(matrix, np.asarray(channels), 1)


def to_luma_chroma(values: Array, weights: Array, typical: Array) -> tuple[Array, Array]:
    """Values and weights, from those of each colour and its `typical` variance. A pixel that lacks one lacks all."""
    if weights.min() == 1 == weights.max():
        return mix(LUMA_CHROMA, values), weights
    noisiness = mix(LUMA_CHROMA**2 * typical / (LUMA_CHROMA**2 @ typical)[:, None], 1 / weights.clip(1e-9, np.inf))
    noisiness[abs(noisiness - 1) < 1e-5] = 1
    return mix(LUMA_CHROMA, values), np.divide((weights > 0).all(0), noisiness, out=noisiness)
