"""Find the stars or beads in a plane or a volume, and average those that look alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.model.source import Source

FEWEST = 3  # spots that must look alike, in an image that may be of anything
MOST = 200  # the brightest spots that are compared
JUDGED = 40  # the brightest of those decide which shape is the PSF's
BRIGHT = 10  # standard deviations of the noise, at a spot's peak
ALONE = 11  # pixels: the side of the square in which a spot is the brightest thing
ALIKE = 0.12  # relative RMS difference between a spot and the PSF, beyond what noise explains
DARK = 0.25  # in a field of points, the darkest detail is at most this share of the brightest
SKY_CELL = 32


@dataclass(frozen=True, eq=False)
class Sky:
    """A region's light above its smooth background."""

    light: Array  # 0 where it can't be used
    usable: Array
    noise: float
    origin: Shape

    @classmethod
    def of(cls, values: Array, origin: Shape) -> Sky:
        usable = np.isfinite(values)
        if not usable.all():
            values = np.where(usable, values, np.median(values[usable]) if usable.any() else 0)
        top = values == values.max()
        if np.count_nonzero(top) > 3:  # saturated
            usable &= ~top
        # Pixels two apart, since cameras smear noise between neighbours.
        steps = abs(values[..., 2::3, :] - values[..., :-2:3, :])
        noise = max(1.05 * float(np.median(steps)), 0.3 * float(np.quantile(steps, 0.9)), 1e-6 * float(np.ptp(values)))
        return cls((values - _background(values)) * usable, usable, noise, origin)

    @classmethod
    def read(cls, source: Source, region: Region) -> Sky:
        """Those rows and columns of every plane, in grey."""
        block = source.read((*(slice(0, n) for n in source.shape[:-2]), *region))
        return cls.of(block.values.mean(0, np.float32), block.origin)

    @classmethod
    def in_middle(cls, source: Source, side: int) -> Sky:
        return cls.read(source, tuple(slice(max(n - side, 0) // 2, min((n + side) // 2, n)) for n in source.shape[-2:]))


def is_points(skies: Sequence[Sky]) -> bool:
    """Whether what stands out from the background is bright and never dark, or nothing does."""
    darkest = np.median([-np.quantile(sky.light[..., ::2, ::2], 0.01) - 4 * sky.noise for sky in skies])
    return bool(darkest <= DARK * max(np.quantile(sky.light[..., ::2, ::2], 0.9995) for sky in skies))


def _background(values: Array) -> Array:
    """Medians in cells, interpolated. It is the same in all the planes of a volume, whose haze is the spots' own."""
    sides = [min(SKY_CELL, n) for n in values.shape[-2:]]
    rows, columns = (n // side for n, side in zip(values.shape[-2:], sides, strict=True))
    cells = values[..., : rows * sides[0], : columns * sides[1]].reshape(-1, rows, sides[0], columns, sides[1])
    levels = np.median(cells[:, :, ::2, :, ::2], (0, 2, 4))
    down, right = (
        np.maximum(1 - abs(((np.arange(n) + 0.5) / side - 0.5).clip(0, count - 1)[:, None] - np.arange(count)), 0)
        for n, side, count in zip(values.shape[-2:], sides, levels.shape, strict=True)
    )
    return np.asarray(down @ levels @ right.T, np.float32)


class Spot(NamedTuple):
    sky: Sky
    middle: Array
    peak: float
    reach: Array  # on each axis, from the middle to half the peak
    whole: bool  # neither cut off, saturated nor masked

    def stamp(self, halves: Iterable[int]) -> tuple[Array, Array]:
        """The pixels around it as they are, and which of them can be used."""
        lines = [round(at) + np.arange(-half, half + 1) for at, half in zip(self.middle, halves, strict=True)]
        inside = [line.clip(0, n - 1) for line, n in zip(lines, self.sky.light.shape, strict=True)]
        usable = self.sky.usable[np.ix_(*inside)]
        for same in np.meshgrid(*map(np.equal, lines, inside), indexing="ij", sparse=True):
            usable = usable & same
        return self.sky.light[np.ix_(*inside)], usable


def find_spots(skies: Sequence[Sky]) -> list[Spot]:
    """Brightest first."""
    return sorted((spot for sky in skies for spot in _spots(sky)), key=lambda spot: -spot.peak)


def _spots(sky: Sky) -> list[Spot]:
    """Each is a region above half of the highest value nearby, so it may be a ring or a trail."""
    smooth = ndimage.gaussian_filter(sky.light, 0.7)
    highest = ndimage.maximum_filter(smooth, ALONE)
    labels, _ = ndimage.label((smooth > highest / 2) & (highest > BRIGHT / 2 * sky.noise), np.ones((3,) * smooth.ndim))
    boxes, spots = ndimage.find_objects(labels), []
    tops = np.nonzero((smooth == highest) & (labels > 0) & (sky.light > BRIGHT * sky.noise))
    for label in list(dict.fromkeys(labels[tops][np.argsort(-smooth[tops])]))[: 2 * MOST]:
        box = boxes[label - 1]
        mine = np.where(labels[box] == label, smooth[box], 0)
        places, peak = np.argwhere(mine > mine.max() / 2), float(mine.max())
        heights = mine[*places.T] - peak / 2
        middle = heights @ places / heights.sum()
        around = tuple(slice(max(part.start - 1, 0), part.stop + 1) for part in box)
        inside = all(part.start > 0 and part.stop < n for part, n in zip(box, smooth.shape, strict=True))
        corner = [part.start for part in box]
        spot = Spot(
            sky, middle + corner, peak, abs(places - middle).max(0) + 0.5, inside & sky.usable[around].all().item()
        )
        if not _is_hot_pixel(sky.light[around]):
            spots.append(spot)
    return spots


def _is_hot_pixel(light: Array) -> bool:
    """Even an undersampled star gives its neighbours a share."""
    second, first = np.sort(light, None)[-2:]
    return bool(second < 0.1 * first)


class Average(NamedTuple):
    values: Array  # with some of the background and noise left in
    spots: list[Spot]  # that went into it


def average(spots: Sequence[Spot], widest: int, fewest: int) -> Average | None:
    """None unless several spots have one shape, and are a fair share of all the spots."""
    chosen = [spot for spot in spots if spot.whole][:MOST]
    if len(chosen) < fewest:
        return None
    # Nothing is narrower than the PSF, whereas galaxies and clumps are wider.
    reaches = np.array([spot.reach for spot in chosen])
    core = np.quantile(reaches[:JUDGED], 0.3, 0)
    if core[-2:].max() > widest / 4:
        return None
    cores = np.array([_centred(spot, np.ceil(1.5 * core + 1).astype(int))[0].ravel() for spot in chosen])
    cores -= np.quantile(cores, 0.1, 1, keepdims=True)
    sizes = np.linalg.norm(cores, axis=1)
    scatter = cores.shape[1] * (np.array([spot.sky.noise for spot in chosen]) / sizes) ** 2
    shapes = cores / sizes[:, None]
    alike = 2 - 2 * shapes @ shapes.T < 2 * ALIKE**2 + 1.5 * (scatter + scatter[:, None])
    clear = (scatter < 2 * ALIKE**2) & (np.arange(len(chosen)) < JUDGED)
    narrow = reaches.prod(1) <= 1.5 * core.prod()
    members = np.flatnonzero(alike[(narrow * (alike @ (clear / (scatter + ALIKE**2))) / (scatter + ALIKE**2)).argmax()])
    if clear[members].sum() < max(fewest, clear.sum() / 5):
        return None
    halves = _halves(core, chosen[0].sky.light.shape, widest)
    members = members[: max(fewest, 2**24 // int(np.prod(2 * halves + 1)))]
    used = [chosen[index] for index in members]
    stamps, usable = (np.array(part) for part in zip(*(_centred(spot, halves) for spot in used), strict=True))
    for spot, mask in zip(used, usable, strict=True):
        mask &= _nearest_to(spot, spots, halves)
    noise = np.array([spot.sky.noise for spot in used])
    return Average(_robust_mean(stamps, usable, sizes[members], noise), used)


def _halves(core: Array, shape: Shape, widest: int) -> Array:
    """A volume's reach as far as its planes and the cone of light between them."""
    if len(core) == 2:
        return np.full(2, min(widest // 2, round(core.max() + min(4 * core.max() + 2, 14))))
    return np.array([shape[0] // 2, *[min(widest // 2, round(10 * core[1:].max()), min(shape[1:]) // 2)] * 2])


def _centred(spot: Spot, halves: Array) -> tuple[Array, Array]:
    """Its stamp, moved by the fraction of a pixel that it lies off the middle."""
    stamp, usable = spot.stamp(halves + 3)
    inner = (slice(3, -3),) * stamp.ndim
    return shifted(stamp, spot.middle - spot.middle.round())[inner], usable[inner]


def shifted(values: Array, offsets: Array) -> Array:
    """The values at those offsets from each pixel, by Lanczos's windowed sinc."""
    for axis, offset in enumerate(offsets):
        distances = np.arange(-4, 5) - offset
        taps = np.sinc(distances) * np.sinc(distances / 4.5)
        values = ndimage.correlate1d(values, taps / taps.sum(), axis, mode="nearest")
    return values


def _nearest_to(spot: Spot, spots: Sequence[Spot], halves: Array) -> Array:
    """The columns of its stamp that no other spot is nearer to."""
    others = np.array([other.middle[-2:] for other in spots if other.sky is spot.sky]) - spot.middle[-2:]
    others = others[np.hypot(*others.T) < 3 * halves[-1]]
    places = np.moveaxis(np.indices(2 * halves[-2:] + 1), 0, -1) - halves[-2:]
    return np.asarray((2 * places @ others.T <= (others**2).sum(1)).all(-1))


def _robust_mean(stamps: Array, usable: Array, sizes: Array, noise: Array) -> Array:
    """Least squares for the one shape that `sizes` scale. Neighbours are outliers, each elsewhere.

    No spot counts for much more than the typical one, in case it is odd.
    """
    sizes, noise = (each.reshape(-1, *(1,) * (stamps.ndim - 1)).astype(np.float32) for each in (sizes, noise))
    shapes, trust = stamps / sizes, usable * (np.minimum(sizes, 2 * np.median(sizes)) / noise) ** 2
    usual = weighted_median(shapes, np.sqrt(trust) + 1e-20)
    trust *= (abs(shapes - usual) - 0.3 * abs(usual)) * sizes < 3.5 * noise
    return (trust * shapes).sum(0) / trust.sum(0).clip(1e-20)


def weighted_median(values: Array, weights: Array) -> Array:
    """Along the first axis."""
    return np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf")
