"""Random blurs and cameras for the training scenes, faults included."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from vbdeblur.arrays import Array
from vbdeblur.model import families


def shake(rng: np.random.Generator, reach: float) -> Array:
    """The trail of a point that wanders with some momentum, within `reach` pixels of its mean."""
    path = ndimage.gaussian_filter1d(rng.normal(size=(2, 600)), rng.uniform(15, 80), axis=1).cumsum(1)
    path -= path.mean(1, keepdims=True)
    path *= reach / abs(path).max()
    pixels = np.arange(-np.ceil(reach) - 1, np.ceil(reach) + 2)[:, None]
    rows, cols = (np.maximum(0, 1 - abs(pixels - line)) for line in path)
    kernel = ndimage.gaussian_filter(rows @ cols.T, rng.uniform(0, 0.65))
    return kernel / kernel.sum()
