"""The parts of an image that say most about its blur."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.threads import thread_map
from vbdeblur.model.clipping import find_limits
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.source import Source

CROP_SIDE = 512  # five times the widest kernel
PIXELS_PER_CROP = 1_500_000  # a larger image earns more crops
MOST_CROPS = 2
ANTIALIAS = 0.6  # in pixels of the smaller image; it keeps fine texture from passing for sharp edges
LUMA = (0.299, 0.587, 0.114)  # JPEG's, since its chroma is stored coarsely
GLARE = (11, 2)  # pixels left out around clipped ones: the first reach that leaves half of the crop
NEARLY_CLIPPED = 0.02  # of the range: compression scatters values below the ceiling


@dataclass(frozen=True)
class Crop:
    """Grey pixels in float32, with no mean and a standard deviation of about 1."""

    values: Array  # finite: where they can't be used, a smooth guess
    usable: Array  # False in missing areas, and on and beside clipped ones

    @cached_property
    def weights(self) -> Array:
        """Fades out towards what can't be used, since a hard mask would look like fine detail."""
        if self.usable.all():
            return np.ones_like(self.values)
        return (2 * ndimage.gaussian_filter(self.usable.astype(np.float32), 3) - 1).clip(0) ** 2

    @cached_property
    def information(self) -> float:
        """Edge energy in the direction that has least, on a scale too coarse for noise to count.

        It is 0 if all edges run one way, as they then say nothing of blur along them.
        """
        edges = ndimage.uniform_filter(self.gradients(), (1, 5, 5))[:, ::3, ::3].reshape(2, -1)
        least, most = np.linalg.eigvalsh(edges @ edges.T).tolist()
        return least if least > 1e-3 * most else 0.0

    def gradients(self) -> Array:
        """Weighted differences down and across, stacked. They have one row and one column fewer."""
        corner = self.values[:-1, :-1]
        return np.stack([self.values[1:, :-1] - corner, self.values[:-1, 1:] - corner]) * self.weights[:-1, :-1]

    def shrunk(self, scale: float) -> Crop:
        smooth = ndimage.gaussian_filter(self.values, ANTIALIAS * math.sqrt(scale**-2 - 1))
        values, usable = (
            ndimage.zoom(image, scale, order=1, mode="nearest", grid_mode=True)
            for image in (smooth, self.usable.astype(np.float32))
        )
        return Crop(values, usable > 0.5)


def best_crops(source: Source) -> list[Crop]:
    """The crops to estimate from. There are none if the image has no detail."""
    sides = tuple(min(length, CROP_SIDE) for length in source.shape)
    counts = [min(6, 1 + math.ceil(3 * (n - side) / side)) for n, side in zip(source.shape, sides, strict=True)]
    wanted = min(MOST_CROPS, math.ceil(math.prod(source.shape) / PIXELS_PER_CROP))
    return _survey(source, sides, tuple(counts))[:wanted]


def tiles(source: Source, side: int, most: int) -> list[Crop]:
    """Crops that don't overlap, about `side` wide and up to `most` along each axis, the most informative first."""
    counts = tuple(min(most, max(1, round(length / side))) for length in source.shape)
    sides = tuple(min(length // count, side * 3 // 2) for length, count in zip(source.shape, counts, strict=True))
    return _survey(source, sides, counts)


def _survey(source: Source, sides: Shape, counts: Shape) -> list[Crop]:
    """Equal crops from all over the frame, on one scale of brightness. Flat ones are left out."""
    blocks = [source.read(region).values for region in _places(source.shape, sides, counts)]
    finite = np.concatenate([block[np.isfinite(block)] for block in blocks])
    if not finite.size:
        return []
    ceiling = find_limits(finite, source.dtype)[1] - NEARLY_CLIPPED * (float(finite.max()) - float(finite.min()))
    greys = [pair for pair in thread_map(lambda block: _grey(block, ceiling), blocks) if pair]
    scale = max(thread_map(lambda pair: _contrast(*pair), greys), default=1.0)
    crops = [Crop((grey / scale).astype(np.float32), usable) for grey, usable in greys]
    return sorted((crop for crop in crops if crop.information), key=lambda crop: -crop.information)


def _places(shape: Shape, sides: Shape, counts: Shape) -> list[Region]:
    def along(length: int, side: int, count: int) -> list[slice]:
        return [slice(start, start + side) for start in np.linspace(0, length - side, count).astype(int).tolist()]

    return list(itertools.product(*map(along, shape, sides, counts)))


def _grey(block: Array, ceiling: float) -> tuple[Array, Array] | None:
    """Values less their mean, and where they can be used; None if those are all alike."""
    clipped = np.asarray((block >= ceiling).any(0))
    present = np.isfinite(block).all(0)
    grey = np.average(np.where(present, block, 0).astype(float), 0, LUMA if len(block) == 3 else None)
    # A lone clipped pixel is hot, or noise, rather than a light. Such small gaps are filled well enough to be used.
    lone = clipped & (_share_nearby(clipped) < 0.25)
    present &= ~lone
    usable = ~_glare(clipped & ~lone) & (_share_nearby(present) > 0.5)
    known = grey[usable & present]
    if not known.size or np.ptp(known) == 0:
        return None
    return fill_missing(grey - known.mean(), usable & present), usable


def _share_nearby(mask: Array) -> Array:
    return ndimage.uniform_filter(mask.astype(np.float32), 3)


def _glare(clipped: Array) -> Array:
    """What clipped lights may have reached. The sensor gives them sharp edges that the kernel never blurred."""
    for reach in GLARE if clipped.any() else ():
        glare = ndimage.maximum_filter(clipped, 2 * reach + 1)
        if glare.mean() < 0.5:
            return glare
    return np.zeros_like(clipped)  # mostly white is a page, whose paper is about as bright as it looks


def _contrast(grey: Array, usable: Array) -> float:
    """Like the standard deviation of a photograph, but blind to shading across the frame."""
    return 1.5 * float((grey - ndimage.uniform_filter(grey, 65))[usable].std())
