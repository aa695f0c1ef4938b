"""At night, each small lamp draws the shake itself. Lamps also mislead the search by edges, so start from them."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from vbdeblur.blind import kernels
from vbdeblur.blind.evidence import Evidence
from vbdeblur.blind.frame import Crop
from vbdeblur.core.arrays import Array

PEAKS = 20  # the brightest that are followed
THICKEST = 9  # pixels across a streak
OUTLINE, FOOT = 0.22, 0.1  # of a streak's peak: where it is followed, and what is taken for its background
SHORTEST = 7  # pixels


def find_streak(evidence: Evidence, widest: int) -> Array | None:
    """The streak that best explains the spectrum, if the crop has clipped lights."""
    crop = evidence.crops[0]
    streaks = _thin_shapes(crop, widest) if crop.clipped.any() else []
    return max(streaks, key=lambda streak: evidence.fit(streak, evidence.unblurred[1], 2).nats.sum(), default=None)


def _thin_shapes(crop: Crop, widest: int) -> list[Array]:
    """Bright, thin, unclipped shapes that stand alone, as kernels."""
    background = ndimage.grey_opening(ndimage.uniform_filter(crop.values, 3), THICKEST)
    thin = ndimage.gaussian_filter(crop.values - background, 0.5)
    left, shapes = thin * crop.usable, []
    for _ in range(PEAKS):
        place = np.unravel_index(left.argmax(), left.shape)
        if (peak := left[place]) <= 0:
            break
        window = tuple(slice(max(0, int(at) - widest // 2), at + widest // 2 + 1) for at in place)
        pieces = ndimage.label(thin[window] > OUTLINE * peak, np.ones((3, 3)))[0]
        shape = pieces == pieces[tuple(at - side.start for at, side in zip(place, window, strict=True))]
        left[window][ndimage.binary_dilation(shape, iterations=3)] = 0
        whole = shape[1:-1, 1:-1].sum() == shape.sum() and crop.usable[window][shape].all()
        if whole and thin[window][shape].max() <= peak and np.ptp(np.argwhere(shape), 0).max() >= SHORTEST:
            shapes.append(kernels.centre((thin[window] - FOOT * peak).clip(0) * ndimage.binary_dilation(shape)))
    return shapes
