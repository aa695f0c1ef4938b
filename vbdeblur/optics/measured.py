"""Turn a measured or typed picture of a point into a kernel, and say what that took."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from vbdeblur.core.arrays import Array, Region, profiles
from vbdeblur.core.notices import Notice
from vbdeblur.errors import UsageError
from vbdeblur.optics.detection import MIN_WIDTH, check_brightness, light_above_noise, noise_of, without_hot_pixels
from vbdeblur.optics.limits import check_psf_shape
from vbdeblur.optics.pedestal import find_background

Repair = tuple[Array, str] | None  # the new values and a sentence about them, or None if all was well

EMPTY = 1e-9  # of the peak: rounding error, not light
MAX_MARGIN = 8  # narrower empty margins cost little, and keeping them keeps the shape of the blur matrix
FIELD_WIDTH = 48  # pixels: anything narrower is a crop of one bead
NEGLIGIBLE = 0.005  # of the light
ROUNDING = 1e-4  # of the light: negative values that are not worth a word
MAX_NEGATIVE = 0.1  # of the light


def as_kernel(values: Array, repair: bool = True) -> tuple[Array, list[Notice]]:
    """A 2-D or 3-D kernel that sums to 1, and a sentence for each repair. A clean one is only scaled."""
    kernel = values.astype(float)
    if bad := np.count_nonzero(~np.isfinite(kernel)):
        raise UsageError(f"{bad} of its values are NaN or infinite: set them to the background's level")
    if not kernel.any():
        raise UsageError("it has no light in it: every value is 0")
    if not 1e-100 < abs(kernel).max() < 1e100:  # squares must neither overflow nor vanish
        kernel /= abs(kernel).max()
    notes = []
    steps = (_despike, _invert, _unwrap, _remove_background, _remove_flat_floor, _clip_negatives, _recentre, _doubt)
    for step in steps if repair else (_clip_negatives,):
        if repaired := step(kernel):
            notes.append(Notice("psf-doubtful" if repaired[0] is kernel else "psf-repaired", repaired[1]))
            kernel = repaired[0]
    kernel = _trim(np.maximum(kernel, 0))
    check_psf_shape(kernel.shape)
    return kernel / kernel.sum(), notes


def may_hold_many(values: Array) -> bool:
    """Whether this could be a recorded field of beads: it is large, and has a background or noise."""
    if min(values.shape[-2:]) < FIELD_WIDTH or not np.isfinite(values).all():
        return False
    plane = values.reshape(-1, *values.shape[-2:]).max(0).astype(float)
    plane /= abs(plane).max() or 1  # its cube must not overflow
    return bool(np.mean(plane != 0) > 0.3 or noise_of(plane)) and not np.allclose(plane, np.flip(plane), 1e-6, 0)


def resample(kernel: Array, zooms: Sequence[float]) -> Array:
    """The same light on pixels that are `zooms` times smaller, by interpolating its running total."""
    from scipy.interpolate import PchipInterpolator

    halves = [math.ceil((n // 2 + 0.5) * zoom - 0.5) for n, zoom in zip(kernel.shape, zooms, strict=True)]
    check_psf_shape([2 * half + 1 for half in halves])
    for axis in np.argsort(zooms):  # shrinking first keeps the arrays small
        n, half = kernel.shape[axis], halves[axis]
        edges = np.arange(n + 1) - n // 2 - 0.5
        new_edges = np.clip(np.arange(-half - 0.5, half + 1) / zooms[axis], edges[0], edges[-1])
        total = np.insert(kernel.cumsum(axis), 0, 0, axis)
        kernel = np.diff(PchipInterpolator(edges, total, axis)(new_edges), axis=axis).clip(0)
    return kernel / kernel.sum()


def centre_and_spread(kernel: Array) -> tuple[list[float], list[float]]:
    """The centroid, counted from the origin, and the standard deviation, on each axis."""
    axes = [(profile, np.arange(len(profile)) - len(profile) // 2) for profile in profiles(kernel)]
    centre = [float(profile @ places) for profile, places in axes]
    variances = (float(profile @ (places - at) ** 2) for (profile, places), at in zip(axes, centre, strict=True))
    return centre, [math.sqrt(max(variance, 0)) for variance in variances]  # a merged frame's kernel has negative lobes


def mean_reach(kernel: Array) -> list[float]:
    """The mean distance of its weight from the origin, on each axis."""
    return [float(np.average(abs(np.arange(len(each)) - len(each) // 2), weights=each)) for each in profiles(kernel)]


def _despike(kernel: Array) -> Repair:
    noise = noise_of(kernel)
    mended = without_hot_pixels(kernel, noise) if noise else kernel
    if abs(mended - kernel).sum() <= 2 * NEGLIGIBLE * np.ptp(mended):
        return None
    count = np.count_nonzero((mended != kernel).reshape(-1, *kernel.shape[-2:]).any(0))
    return mended, f"Hot or dead pixels, {count} in all, were removed from the PSF."


def _invert(kernel: Array) -> Repair:
    if min(kernel.shape[-2:]) < MIN_WIDTH or np.ptp(kernel) == 0:
        return None
    rim = np.ones(kernel.shape, bool)
    rows, columns = (n // 8 for n in kernel.shape[-2:])
    rim[..., rows:-rows, columns:-columns] = False
    paper = np.median(kernel[rim])
    ink = paper - kernel.min()
    if kernel.max() - paper > 0.3 * ink or paper - np.quantile(kernel[rim], 0.05) > 0.2 * ink:
        return None
    return kernel.max() - kernel, "The PSF was dark on a bright background, so it was inverted."


def _unwrap(kernel: Array) -> Repair:
    """Undo `ifftshift`, which leaves a quarter of the spot in each corner."""
    if min(kernel.shape[-2:]) < 4 or np.allclose(kernel, np.flip(kernel), 1e-6, 0):
        return None
    light = (kernel - np.quantile(kernel, 0.1)).clip(0)
    if not light.any() or not _wraps_round(light.reshape(-1, *light.shape[-2:]).max(axis=0) / light.max()):
        return None
    axes = [-2, -1]
    if kernel.ndim == 3 and _at_ends(profiles(_spot(light))[0]) > 0.1:
        axes.append(0)
    return np.fft.fftshift(kernel, axes), "The PSF's origin was in its corner, so it was moved to the middle."


def _wraps_round(light: Array) -> bool:
    """Whether a plane that peaks at 1 is dark in the middle, and holds one spot that crosses its edges."""
    row, column = (n // 2 for n in light.shape)
    if light[row, column] > 0.25:
        return False
    peaks_in_corners = light[0, 0] > 0.9 and light[[0, -1, -1], [-1, 0, -1]].min() > 0.1
    crosses_edge = max(np.minimum(light[0], light[-1]).max(), np.minimum(light[:, 0], light[:, -1]).max()) > 0.02
    is_quartered = crosses_edge and max(light[row].max(), light[:, column].max()) < 0.02
    return peaks_in_corners or is_quartered or min(map(_at_ends, profiles(_spot(light)))) > 0.7


def _at_ends(profile: Array) -> float:
    """1 if all the light is at the ends of an axis, and −1 if it is all in the middle."""
    return float(profile @ np.cos(np.linspace(0, 2 * np.pi, len(profile), endpoint=False)))


def _remove_background(kernel: Array) -> Repair:
    measured = _bounds(kernel != 0)  # a crop may have been padded with zeros
    values = kernel[measured]
    if (noise := noise_of(values)) is None or _is_mask(values):
        return None
    background, radius, noises = find_background(values, noise)
    light = np.zeros_like(kernel)
    light[measured] = light_above_noise(values - background, noises, radius)
    check_brightness(light, noises[0], "its spot")
    if abs(background).sum() < NEGLIGIBLE * kernel.sum() and -kernel[kernel < 0].sum() < ROUNDING * kernel.sum():
        return None
    low, high, deviation = background.min(), background.max(), noises[0].deviation
    level = f"{low:.4g} to {high:.4g}" if high - low > deviation / 4 else f"{background.mean():.4g}"
    if not background.any():
        return light, f"Background noise of {deviation:.2g} was removed from the PSF."
    return light, f"A pedestal of {level} and noise of {deviation:.2g} were removed from the PSF."


def _is_mask(values: Array) -> bool:
    """A coded aperture looks like noise, but has no pedestal under it and no tail above it."""
    return bool(0 <= values.min() < 0.1 * values.max() and values.max() < values.mean() + 2.5 * values.std())


def _remove_flat_floor(kernel: Array) -> Repair:
    """A floor without noise may be meant, as glare, unless it outweighs the spot."""
    floor = kernel.min()
    if floor == 0 or min(kernel.shape[-2:]) < MIN_WIDTH:
        return None
    if np.ptp(kernel) == 0 or np.median(kernel) - floor > 1e-3 * abs(floor):
        return None
    share = floor * kernel.size / abs(kernel).sum()
    if floor < 0 or share > 0.5:
        return kernel - floor, f"A flat pedestal of {floor:.4g} was removed from the PSF."
    if share > 0.05:
        return (
            kernel,
            f"A flat floor holds {share:.0%} of the PSF's light, and was kept: subtract it if it isn't glare.",
        )
    return None


def _clip_negatives(kernel: Array) -> Repair:
    positive, negative = float(kernel[kernel > 0].sum()), float(-kernel[kernel < 0].sum())
    if positive <= EMPTY * negative:
        raise UsageError("it has no light in it: no value is above 0")
    if negative > MAX_NEGATIVE * positive:
        raise UsageError(
            f"its negative values weigh {negative / positive:.0%} as much as its light: "
            "give the picture of a blurred point, not a sharpening filter"
        )
    if negative < ROUNDING * positive:
        return None
    return kernel.clip(0), f"The PSF's negative values, {negative / positive:.2%} of its light, were set to 0."


def _recentre(kernel: Array) -> Repair:
    """A trail of camera shake may lie anywhere around the origin. A spot that misses it was cropped carelessly."""
    offsets, spreads = centre_and_spread(_spot(kernel))
    distance, radius = math.hypot(*offsets), math.hypot(*spreads)
    centroid, _ = centre_and_spread(abs(kernel) / abs(kernel).sum())
    if distance < max(1.25 * radius, 1) or math.hypot(*centroid) < 0.5:
        return None
    where = f"The PSF's light is {distance:.1f} pixels from its middle"
    if distance <= 2 * max(radius, 1):
        return kernel, f"{where}, so the restored image moves by as much."
    lit = _bounds(kernel > EMPTY * kernel.max())
    origins = [n // 2 + round(at) for n, at in zip(kernel.shape, offsets, strict=True)]
    ends = [(at - part.start, part.stop - 1 - at) for part, at in zip(lit, origins, strict=True)]
    check_psf_shape([2 * max(pair) + 1 for pair in ends])
    padding = [(max(pair) - pair[0], max(pair) - pair[1]) for pair in ends]
    return np.pad(kernel[lit], padding), f"{where}, so it was centred."


def _doubt(kernel: Array) -> Repair:
    """Nothing can mend a PSF that was cropped inside its light, or a picture of something else."""
    if min(kernel.shape[-2:]) < 2 * MIN_WIDTH or np.ptp(kernel) == 0:
        return None
    rim = np.concatenate([kernel[..., [0, -1], :], kernel[..., [0, -1]]], axis=None)
    if (share := np.median(rim) / kernel.max()) < 0.03:
        return None
    return kernel, f"The PSF's edges are {share:.0%} as bright as its peak: it should be one whole point on black."


def _trim(kernel: Array) -> Array:
    """Cut wide empty margins equally from both sides of the origin, so that it stays at n // 2."""
    kept = []
    for n, part in zip(kernel.shape, _bounds(kernel > EMPTY * kernel.max()), strict=True):
        half = max(n // 2 - part.start, part.stop - 1 - n // 2)
        kept.append(slice(n // 2 - half, n // 2 + half + 1) if n // 2 - half > MAX_MARGIN else slice(None))
    return kernel[*kept]


def _spot(kernel: Array) -> Array:
    """The bright part, summing to 1."""
    bright = np.where(kernel > 0.05 * kernel.max(), kernel, 0)
    return bright / bright.sum()


def _bounds(lit: Array) -> Region:
    return tuple(slice(int(places[0]), int(places[-1]) + 1) for places in map(np.flatnonzero, profiles(lit)))
