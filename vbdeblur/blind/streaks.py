"""At night, each small lamp draws the shake itself. Lamps also mislead the search by edges, so start from them."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from vbdeblur.blind import kernels
from vbdeblur.blind.evidence import Periodogram
from vbdeblur.blind.regions import Crop
from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid

PEAKS = 60  # the brightest that are followed
THICKEST = 9  # pixels across a streak
OUTLINE, FOOT = 0.22, 0.1  # of a streak's peak: where it is followed, and what is taken for its background
SHORTEST = 7  # pixels
ALIKE = 0.8  # correlation
WITNESSES = 3  # streaks of one shape: fewer could be any thin objects


def find_streak(crop: Crop, periodogram: Periodogram, widest: int) -> Array | None:
    """The streak that best explains the spectrum, if the crop has clipped lights and others look the same."""
    if crop.usable.all():
        return None
    streaks = _thin_shapes(crop, widest)
    if len(streaks) < WITNESSES:
        return None
    best = max(streaks, key=lambda streak: periodogram.score(streak, steps=6).nats)
    grid = Grid((widest, widest), (widest, widest))
    own, *spectra = (grid.transfer(streak / np.linalg.norm(streak)) for streak in (best, *streaks))
    alike = sum(grid.inverse(own * other.conj()).max() > ALIKE for other in spectra)
    return best if alike >= WITNESSES else None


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
