"""The parts of an image that say most about its blur."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vbdeblur.arrays import Array, Region, Shape
from vbdeblur.model.source import Source

CROP_SIDE = 512  # five times the widest kernel
MOST_PLACES = 6  # crops looked at along each axis
PIXELS_PER_CROP = 1_500_000  # a larger image earns more crops
MOST_CROPS = 2
LUMA = (0.299, 0.587, 0.114)  # JPEG's, since its chroma is stored coarsely


@dataclass(frozen=True)
class Crop:
    """Grey pixels in float32, with no mean and a standard deviation of about 1."""

    values: Array  # finite: a missing pixel holds its nearest neighbour
    usable: Array  # False on and beside missing and clipped pixels

    def gradients(self) -> tuple[Array, Array]:
        """Differences down and across, stacked, and where both can be used."""
        corner = self.values[:-1, :-1]
        usable = self.usable[:-1, :-1] & self.usable[1:, :-1] & self.usable[:-1, 1:]
        return np.stack([self.values[1:, :-1] - corner, self.values[:-1, 1:] - corner]) * usable, usable


def survey(source: Source) -> list[Crop]:
    """Equal crops from all over the frame, the most informative first. Flat ones are left out."""
    blocks = [source.read(region).values for region in _places(source.shape)]
    ceiling = max(float(np.max(block[np.isfinite(block)], initial=block.dtype.type(0))) for block in blocks)
    greys = [_grey(block, ceiling) for block in blocks]
    greys = [(grey, usable) for grey, usable in greys if usable.any() and np.ptp(grey[usable]) > 0]
    scale = max((grey[usable].std() for grey, usable in greys), default=1.0)
    crops = [Crop(((grey - grey[usable].mean()) / scale).astype(np.float32), usable) for grey, usable in greys]
    return sorted(crops, key=_information, reverse=True)


def crop_count(shape: Shape) -> int:
    """How many crops to estimate from."""
    return min(MOST_CROPS, math.ceil(math.prod(shape) / PIXELS_PER_CROP))


def _places(shape: Shape) -> list[Region]:
    def along(length: int) -> list[slice]:
        side = min(length, CROP_SIDE)
        count = min(MOST_PLACES, 1 + math.ceil(3 * (length - side) / side))
        return [slice(start, start + side) for start in np.linspace(0, length - side, count).astype(int).tolist()]

    return list(itertools.product(*map(along, shape)))


def _grey(block: Array, ceiling: float) -> tuple[Array, Array]:
    values = block.astype(float)
    present = np.isfinite(values).all(0)
    grey = np.average(np.where(present, values, 0), 0, LUMA if len(values) == 3 else None)
    if present.any() and not present.all():
        grey = grey[tuple(ndimage.distance_transform_edt(~present, return_distances=False, return_indices=True))]
    clipped = (values >= ceiling).any(0)
    return grey, present & ~ndimage.maximum_filter(clipped, 5)


def _information(crop: Crop) -> float:
    """Edge energy in the direction that has least, on a scale too coarse for noise to count."""
    edges = ndimage.uniform_filter(crop.gradients()[0], (1, 5, 5))[:, ::3, ::3].reshape(2, -1)
    return float(np.linalg.eigvalsh(edges @ edges.T)[0])
