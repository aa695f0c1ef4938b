"""The background and noise of a photographed PSF, told apart from its wings."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vbdeblur.core.arrays import Array

MIN_WIDTH = 9  # anything narrower has too few outer pixels to show a background
WING_POWER = 3  # diffraction's wings fall as r⁻³, and those of seeing faster
SIGNIFICANT = 4  # standard deviations
BLACK = 0.03  # of the outskirts: noise that was clipped at 0 leaves 0.2% of them black


class Background(NamedTuple):
    level: float  # 0 if the outskirts hold only wings
    noise: float


def find_background(kernel: Array) -> Background | None:
    """Fit level + wing · r⁻³ + noise to the outskirts. None unless they look like that, around a clear spot."""
    planes = _in_focus(kernel)
    if min(planes.shape[1:]) < MIN_WIDTH or _is_symmetric(planes):
        return None
    radius = _radius(planes)
    outer = radius > np.quantile(radius, 0.4)
    values = planes[:, outer]
    scatter = abs(values - np.median(values))
    if _is_black(planes)[:, outer].mean() > BLACK:
        return None
    usual = scatter <= 5 * np.quantile(scatter[scatter > 0], 0.5) if scatter.any() else scatter == 0
    wing = np.broadcast_to((radius[outer] / radius.max()) ** -WING_POWER, values.shape)[usual]
    slope, level = np.polyfit(wing, values[usual], 1)
    residual = np.full(values.shape, np.nan)
    residual[usual] = values[usual] - level - slope * wing
    noise = float(np.nanstd(residual))
    # Neighbours in noise differ by about its own size; in a smooth pattern, by much less.
    is_noise = np.nanstd(np.diff(residual)) > 0.5 * noise
    if not is_noise or planes.max() - values[usual].mean() < 2 * SIGNIFICANT * noise:
        return None
    if slope * wing.std() < 2 * noise / np.sqrt(wing.size):
        level, slope = values[usual].mean(), 0
    uncertainty = noise / np.sqrt(wing.size) * (np.hypot(1, wing.mean() / wing.std()) if slope else 1)
    is_pedestal = abs(level) > SIGNIFICANT * uncertainty and (level > slope or level < -slope * wing.mean())
    return Background(float(level) if is_pedestal else 0.0, noise)


def light_above_noise(values: Array, noise: float) -> Array:
    """Each pixel's mean over the smallest window in which it stands out from the noise, or 0.

    Faint wings survive in wide windows. Setting negative pixels to 0 would instead leave a new pedestal.
    """
    from scipy.ndimage import uniform_filter

    light = np.where(values > SIGNIFICANT * noise, values, 0)
    for width in (3, 5, 9, 17):
        faint = light == 0
        total, count = (
            uniform_filter(part, width, mode="constant") * width**values.ndim for part in (values * faint, 1.0 * faint)
        )
        count = np.maximum(count, 1)
        light = np.where(faint & (total > SIGNIFICANT * noise * np.sqrt(count)), total / count, light)
    return light


def _in_focus(kernel: Array) -> Array:
    """The brightest plane and its neighbours: in the others, defocused light fills the outskirts."""
    planes = kernel.reshape(-1, *kernel.shape[-2:])
    focus = int(planes.max(axis=(1, 2)).argmax())
    return planes[max(focus - 1, 0) : focus + 2]


def _is_black(planes: Array) -> Array:
    """Where a pixel and its eight neighbours are all exactly 0, so that there is neither pedestal nor noise."""
    lit = np.pad(planes != 0, [(0, 0), (1, 1), (1, 1)], "reflect")
    return np.asarray(~sliding_window_view(lit, (3, 3), (1, 2)).any(axis=(3, 4)))


def _is_symmetric(planes: Array) -> bool:
    """Noise never is, so a symmetric kernel was computed or has been cleaned already."""
    turned = [planes[:, ::-1, ::-1], planes.swapaxes(1, 2)]
    return any(other.shape == planes.shape and np.allclose(other, planes, 0, 1e-9 * np.ptp(planes)) for other in turned)


def _radius(planes: Array) -> Array:
    """Each pixel's distance from the middle of the spot."""
    image = planes.sum(axis=0)
    middle = np.argwhere(image >= (image.max() + np.median(image)) / 2).mean(axis=0)
    rows, columns = np.indices(image.shape, sparse=True)
    return np.hypot(rows - middle[0], columns - middle[1])
