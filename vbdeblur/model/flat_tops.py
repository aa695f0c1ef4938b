"""After a flat field, saturation is no longer one value. It shows as a flat top where the PSF demands a peak."""

from __future__ import annotations

from itertools import chain

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.stencils import dilated
from vbdeblur.operators.kernels import trimmed

FLAT = 0.88  # of the brightest: a flat field leaves no full pixel under this
BRIGHT = 10  # deviations above the median, at least, of a full well
RARE = 0.03  # of the pixels, at most, are half full
MOST = 6  # tops that are tried
RADIUS = 12  # pixels round a top, at most
OVERFLOWS = np.geomspace(1.3, 3000, 40)  # of a star's peak, over the well
WIDTHS = np.geomspace(0.3, 8, 16)  # of the bodies that are its rivals
PSF_ERROR = 0.1  # relative, at each pixel
EVIDENCE = 3  # by which the clipped point must fit better than any body
FAIR = 1.2  # the most misfit in a pixel: noise alone gives about half


def full_wells(values: Array, deviation: float, kernel: Array) -> Array | None:
    """The pixels that are only lower bounds, if a clipped point explains one of the tops far better than any body."""
    if values.ndim != 2:
        return None
    ground = np.median(values[::4, ::4])
    if (height := values.max() - ground) < BRIGHT * deviation:
        return None
    if np.mean(values[::4, ::4] > ground + height / 2) > RARE:
        return None
    kernel, full = trimmed(kernel), ground + FLAT * height
    tops = ~dilated(~dilated(values > full - 3 * deviation))
    for box in ndimage.find_objects(ndimage.label(tops, np.ones((3, 3)))[0])[:MOST]:
        radius = min(max(kernel.shape) // 2 + 1, RADIUS + max(part.stop - part.start for part in box) // 2)
        middle = [(part.start + part.stop) // 2 for part in box]
        near = values[*(slice(max(at - radius, 0), at + radius + 1) for at in middle)]
        if _is_clipped((near - np.quantile(near, 0.1)) / height, deviation / height, kernel):
            return tops
    return None


def _is_clipped(star: Array, deviation: float, kernel: Array) -> bool:
    regions = ndimage.label(star > 0.3 * star.max())[0]
    centre = ndimage.center_of_mass((star - 0.3 * star.max()) * (regions == regions.flat[star.argmax()]))
    places = np.indices(star.shape) + (np.array(kernel.shape) // 2 - np.array(centre))[:, None, None]
    # Its logarithm is smooth enough to interpolate, even where it is undersampled.
    point = np.exp(ndimage.map_coordinates(np.log(kernel.clip(1e-7 * kernel.max())), places, mode="nearest"))
    distances = np.hypot(*(np.indices(star.shape) - np.array(star.shape)[:, None, None] // 2))
    star, well = star.ravel(), float(np.median(star[star > FLAT * star.max() - 3 * deviation]))
    weights = 1 / (deviation**2 + (PSF_ERROR * star) ** 2 + 1e-4)

    def cost(models: Array) -> float:
        return float(np.log1p(weights * (models - star) ** 2).sum(-1).min())

    clipped = cost(np.minimum(np.outer(OVERFLOWS, point.ravel() / point.max()), 1) * well)
    blurs = (ndimage.gaussian_filter(point, width) for width in WIDTHS)
    discs = (_convolved(point, (width + 0.5 - distances).clip(0, 1)) for width in WIDTHS)
    bodies = map(np.ravel, chain([point], blurs, discs))  # lazily, since the first mostly wins
    fitted = (body * ((body * weights) @ star / (body**2 @ weights)) for body in bodies)
    return clipped < FAIR * star.size and all(clipped + EVIDENCE < cost(body) for body in fitted)


def _convolved(image: Array, kernel: Array) -> Array:
    return np.fft.irfft2(np.fft.rfft2(image) * np.fft.rfft2(np.fft.ifftshift(kernel)), image.shape)
