"""The width of the blur from a planet's or the Moon's limb, which is a knife edge against an even sky."""

from __future__ import annotations

import numpy as np
from scipy import ndimage, optimize

from vbdeblur.core.arrays import Array

LIMB = 0.3  # of the body's light: its outline is where the light falls to this
DARK = 0.1  # of the body's light: most of the sky lies under this
ROUND = 0.03  # of its radius: a limb's scatter about a circle, at most. Jupiter's flattening gives 0.023.
STEP = 0.25  # pixels, along a profile across the limb
INSIDE = 0.7  # of the limb's width: deeper than this, the surface's own markings would pass for blur


def limb_width(plane: Array) -> float | None:
    """The deviation of the Gaussian that blurred the limb. None unless the plane shows a round body on a dark sky."""
    soft = ndimage.gaussian_filter(plane, 1.5)
    sky, bright = np.quantile(soft, [0.02, 0.995])
    labels = ndimage.label(ndimage.binary_fill_holes(soft > sky + LIMB * (bright - sky)))[0]
    body = labels == 1 + np.bincount(labels.ravel(), minlength=2)[1:].argmax()
    points = np.argwhere(body & ~ndimage.binary_erosion(body, border_value=1)).T
    if points.shape[1] < 100 or np.quantile(soft[~body], 0.75) > sky + DARK * (bright - sky):
        return None
    slopes = np.hypot(*np.gradient(soft))[*points]
    points = points[:, slopes >= np.median(slopes)]  # which leaves out a terminator
    centre = np.linalg.lstsq(np.vstack([2 * points, np.ones(points.shape[1])]).T, (points**2).sum(0))[0][:2, None]
    radii, reach = np.hypot(*(points - centre)), (bright - sky) / np.median(slopes)
    if radii.std() > ROUND * radii.mean() or reach > min(radii.mean(), len(radii)):
        return None
    depths = np.arange(-reach, INSIDE * reach, STEP)

    def profiles(image: Array, offsets: Array) -> Array:
        places = points[..., None] - ((points - centre) / radii)[..., None] * (depths + offsets[:, None])
        return ndimage.map_coordinates(image, places, mode="nearest")

    steepest = depths[np.gradient(profiles(soft, 0 * radii), axis=1).argmax(1)]
    angles = np.arange(5)[:, None] * np.arctan2(*(points - centre))
    harmonics = np.vstack([np.cos(angles), np.sin(angles)]).T
    outline = harmonics @ np.linalg.lstsq(harmonics, radii - steepest)[0]
    # An error in the limb's place only widens it. Markings upset the first of these, and the air bends the second.
    return min(_edge_width(depths, profiles(plane, offsets).mean(0)) for offsets in (steepest, radii - outline))


def _edge_width(depths: Array, profile: Array) -> float:
    """Inside the limb the light goes on rising, as the root of the depth and as the depth: that is not blur."""
    fine = np.arange(2 * depths[0], -2 * depths[0], STEP / 4)

    def misfit(guess: Array) -> Array:
        inside = (fine - guess[0]).clip(0)
        blur = np.exp(-0.5 * ((depths[:, None] - fine) / guess[1]) ** 2)
        shapes = blur @ np.array([(4 * inside / STEP).clip(0, 1), inside**0.5, inside]).T
        design = np.column_stack([shapes / blur.sum(1, keepdims=True), np.ones(len(depths))])
        return design @ np.linalg.lstsq(design, profile)[0] - profile

    width = optimize.least_squares(misfit, [0, -depths[0] / 4], bounds=([-np.inf, STEP], np.inf), diff_step=0.01).x[1]
    return float(max(width**2 - 1 / 12, 0) ** 0.5)  # a pixel's own width stays in the result
