"""The PSF as the average of the stars or beads in an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from vbdeblur.blind.regions import Crop
from vbdeblur.core.arrays import Array
from vbdeblur.optics.pedestal import light_above_noise

FEWEST = 3  # spots that must look alike
MOST = 60  # the brightest spots that are compared
BRIGHT = 12  # standard deviations of the noise, at a spot's peak
CROWDED = 0.3  # with more of the frame above the sky, it is no field of points
ALIKE = 0.12  # relative RMS difference between a spot and the PSF, beyond what noise explains
SKY_CELL = 64


class Field(NamedTuple):
    light: Array  # above the sky
    noise: float
    owners: Array  # the label of the spot that each pixel belongs to, or 0; −1 where it can't be used


class Spot(NamedTuple):
    field: Field
    label: int
    middle: Array
    peak: float
    reach: float  # from the middle to the furthest pixel that has a fifth of the peak


def is_sparse(crop: Crop) -> bool:
    """Whether this is mostly empty sky."""
    light, noise = _above_sky(crop.values)
    smooth = ndimage.gaussian_filter(light, 1)
    low, high = np.quantile(smooth, [0.02, 1])
    return bool(-low < 2 * noise + 0.005 * high and np.mean(smooth > 2 * noise + 0.01 * high) < CROWDED)


def measure_stars(crops: Sequence[Crop], widest: int) -> Array | None:
    """None unless several spots have one shape, and are a fair share of all the spots."""
    spots = sorted((spot for crop in crops for spot in _spots(crop)), key=lambda spot: -spot.peak)[:MOST]
    if len(spots) < FEWEST:
        return None
    # Nothing is narrower than the PSF, whereas galaxies and clumps are wider.
    core = float(np.quantile([spot.reach for spot in spots], 0.25))
    if core > widest / 2:
        return None
    reach = min(widest // 2, round(core + min(2 * core + 2, 12)))
    stamps, weights = (np.array(part) for part in zip(*(_stamp(spot, reach) for spot in spots), strict=True))
    near = np.hypot(*np.indices(stamps.shape[1:]) - reach) <= core + 2
    whole = weights[:, near].all(1)
    stamps, weights = stamps[whole], weights[whole]
    if len(stamps) < FEWEST:
        return None
    sizes = np.linalg.norm(stamps[:, near], axis=1)
    shapes = stamps[:, near] / sizes[:, None]
    scatter = near.sum() / weights.max((1, 2)) / sizes**2
    alike = 2 - 2 * shapes @ shapes.T < 2 * ALIKE**2 + 1.5 * (scatter + scatter[:, None])
    chosen = alike[(alike @ (1 / (scatter + ALIKE**2)) / (scatter + ALIKE**2)).argmax()]
    if chosen.sum() < max(FEWEST, len(spots) / 5):
        return None
    return _average(stamps[chosen], weights[chosen], sizes[chosen])


def _above_sky(values: Array) -> tuple[Array, float]:
    """The image less a smooth sky, and the standard deviation of its noise."""
    counts = [max(1, length // SKY_CELL) for length in values.shape]
    cells = [[np.median(c) for c in np.array_split(band, counts[1], 1)] for band in np.array_split(values, counts[0])]
    sky = ndimage.zoom(cells, np.divide(values.shape, counts), order=1, mode="nearest", grid_mode=True)
    # Pixels two apart, since cameras smear noise between neighbours.
    noise = 1.05 * float(np.median(abs(values[2:] - values[:-2])))
    return values - sky, max(noise, 1e-3 * float(np.ptp(values)))


def _spots(crop: Crop) -> list[Spot]:
    light, noise = _above_sky(crop.values)
    smooth = ndimage.gaussian_filter(light, 0.8)
    labels, _ = ndimage.label(smooth > 2 * noise, np.ones((3, 3)))
    field = Field(light, noise, np.where(crop.usable, ndimage.grey_dilation(labels, 3), -1))
    spots = []
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        mine = labels[box] == label
        peak = float(smooth[box][mine].max())
        is_hot_pixel = light[box][mine].max() > 3 * peak
        if light[box][mine].max() < BRIGHT * noise or is_hot_pixel or not crop.usable[box][mine].all():
            continue
        top = (smooth[box] * mine - peak / 5).clip(0)
        middle = np.array(ndimage.center_of_mass(top))
        reach = float(np.hypot(*(np.argwhere(top) - middle).T).max())
        spots.append(Spot(field, label, middle + [part.start for part in box], peak, reach))
    return spots


def _stamp(spot: Spot, reach: int) -> tuple[Array, Array]:
    """The spot, centred to a fraction of a pixel, and its pixels' precisions: 0 on its neighbours."""
    light, noise, owners = spot.field
    places = np.indices((2 * reach + 1,) * 2) - reach + spot.middle[:, None, None]
    owner = ndimage.map_coordinates(owners, places, order=0, cval=-1)
    corner = np.maximum(spot.middle.astype(int) - reach - 4, 0)
    around = light[*(slice(start, start + 2 * reach + 10) for start in corner)]
    stamp = ndimage.map_coordinates(around, places - corner[:, None, None], order=5, mode="nearest")
    return stamp, np.isin(owner, (0, spot.label)) / noise**2


def _average(stamps: Array, weights: Array, sizes: Array) -> Array:
    """Least squares for one shape. No spot counts for much more than the typical one, in case it is odd."""
    sizes = sizes[:, None, None]
    shapes, trust = stamps / sizes, np.minimum(sizes, 2 * np.median(sizes)) ** 2 * weights
    # Neighbours that touch a spot were labelled with it, but each is in a different place.
    usual = np.quantile(shapes, 0.5, axis=0, weights=np.sqrt(trust) + 1e-20, method="inverted_cdf")
    trust *= (abs(shapes - usual) - 0.3 * abs(usual)) * sizes * np.sqrt(weights) < 3.5
    total = trust.sum(0)
    shape = (trust * shapes).sum(0) / total.clip(1e-20)
    kernel = light_above_noise(shape, float(np.median(total)) ** -0.5)
    return kernel / kernel.sum()
