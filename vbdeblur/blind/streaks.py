"""At night, each small lamp draws the shake itself. Lamps mislead the search, so they are read directly."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from vbdeblur.blind import kernels
from vbdeblur.blind.evidence import KernelEvidence
from vbdeblur.blind.forms import FreeForm, KernelModel, rated
from vbdeblur.blind.pyramid import Crop, Pyramid
from vbdeblur.blind.search import FOUND, SIDES, Ranking
from vbdeblur.core.arrays import Array

PEAKS = 40  # the brightest that are followed
THICKEST = 9  # pixels across a streak
OUTLINE, FOOT = 0.22, 0.1  # of a streak's peak: where it is followed, and what is taken for its background
SHORTEST = 7  # pixels
ALIKE = 0.7, 0.9  # correlations: from where a streak starts to count as a witness, to where it counts in full
FEWEST, MOST = 2, 7  # other streaks of one shape that count: fewer could be any thin objects
WITNESS = 0.35  # what each is worth beside the spectrum, in units of chance
TELLING = 25  # pixels: shorter shapes are alike by accident too
COARSE = 0.3, 0.45
ACROSS = 900  # pixels on the frame's shorter side, at most


def find_streak(pyramid: Pyramid, ranking: Ranking, rival: KernelModel) -> Ranking | None:
    """In a night scene with clipped lights, the streak that others resemble and that best explains the spectrum.

    It must do so better than `rival`, since any soft picture has thin shapes that are alike.
    """
    if not pyramid.is_night or ranking.best.score > FOUND:
        return None
    scale = min(1, ACROSS / min(pyramid.shape))
    crop = pyramid.crop(scale, ACROSS, False)
    streaks = _thin_shapes(crop, min(crop.values.shape) // 4) if crop.clipped.any() else []
    witnessed = []
    for one in streaks:
        alike = np.array([kernels.likeness(one, other) for other in streaks if other is not one])
        if np.count_nonzero(alike > np.mean(ALIKE)) >= FEWEST:
            count = np.sort(np.interp(alike, ALIKE, (0, 1)))[-MOST:].sum()
            witnessed.append((FreeForm.of(one), WITNESS * (1 + count) * min(kernels.extent(one) / TELLING, 1)))
    if not witnessed:
        return None
    # A camera's processing of so dark a picture spoils the spectrum at the finer scales.
    coarse = {
        factor: KernelEvidence([pyramid.crop(scale * factor, SIDES[1], False)], at_night=True) for factor in COARSE
    }

    def fit(form: KernelModel) -> float:
        return float(np.mean([rated(form.enlarged(f), each).by_crop.sum() / each.unit for f, each in coarse.items()]))

    least = max(WITNESS, fit(rival.enlarged(scale / ranking.scale)))
    gains = {form: gain + bonus for form, bonus in witnessed if (gain := fit(form)) > least}
    if not gains or max(gains.values()) < ranking.best.score:
        return None
    best, evidence = max(gains, key=gains.__getitem__), KernelEvidence([pyramid.crop(scale, SIDES[2], ranking.linear)])
    return Ranking(scale, ranking.linear, evidence, [replace(rated(best, evidence), score=gains[best])])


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
