"""Take a lens's colour fringes out of the data, so that one PSF holds for red, green and blue."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.source import Altered, Block, Source
from vbdeblur.optics.fringes import Fringe, Fringes

LOBES = 3  # of Lanczos's window
NEIGHBOURHOOD = 9  # pixels within which the colours' detail is in proportion


@dataclass(frozen=True)
class Defringer:
    fringes: Fringes
    frame: Shape

    @classmethod
    def of(cls, source: Source, fringes: Fringes | None) -> Defringer | None:
        return cls(fringes, source.shape) if fringes and source.channels == 3 else None

    def __call__(self, block: Block) -> Block:
        """Lay red and blue over green, then lend the sharpest colour's detail to the others."""
        colours, present = (self.fringes.red, Fringe(), self.fringes.blue), np.isfinite(block.values)
        values = block.values.astype(np.result_type(block.values, np.float32))
        planes = [
            self._registered(fill_missing(plane, seen), fringe, block.origin)
            for plane, seen, fringe in zip(values, present, colours, strict=True)
        ]
        least, sharpest = min(zip((fringe.softness for fringe in colours), range(3), strict=True))
        for plane, fringe in zip(planes, colours, strict=True):
            if fringe.softness > least:
                plane += _lent_detail(planes[sharpest], plane, math.sqrt(fringe.softness - least))
        # Clipped areas must keep their exact value, by which they are known.
        limits = values.min(where=present, initial=np.inf), values.max(where=present, initial=-np.inf)
        result = np.clip(planes, *limits)
        if block.values.dtype.kind != "f":
            return replace(block, values=result.round().astype(block.values.dtype))
        return replace(block, values=np.where(present & ~np.isclose(result, values, 1e-6, 0), result, values))

    def _registered(self, plane: Array, fringe: Fringe, origin: Shape) -> Array:
        """Magnification is separable, so each axis is resampled by itself."""
        growth = fringe.outward / (math.hypot(*self.frame) / 2)
        for shift, start, length in zip((fringe.down, fringe.right), origin, self.frame, strict=True):
            pixels = np.arange(len(plane))
            plane = _sampled(plane, pixels + shift + growth * (start + pixels - (length - 1) / 2)).T
        return plane


@dataclass(frozen=True)
class Defringed(Altered):
    """A `Source`, as it is without its fringes."""

    defringer: Defringer

    def read(self, region: Region) -> Block:
        return self.defringer(self.source.read(region))


def _sampled(plane: Array, rows: Array) -> Array:
    from scipy import sparse  # slow to import

    taps = np.floor(rows).astype(int)[:, None] + np.arange(1 - LOBES, LOBES + 1)
    weights = np.sinc(taps - rows[:, None]) * np.sinc((taps - rows[:, None]) / LOBES)
    weights = (weights / weights.sum(1, keepdims=True)).astype(plane.dtype)
    starts = np.arange(0, taps.size + 1, 2 * LOBES)
    return sparse.csr_array((weights.ravel(), taps.clip(0, len(plane) - 1).ravel(), starts), (len(plane),) * 2) @ plane


def _lent_detail(sharp: Array, soft: Array, width: float) -> Array:
    """What a Gaussian of this width takes from `sharp`, times the local slope of `soft` on it.

    Unlike undoing that Gaussian, this magnifies no noise. Where the two colours don't go together, nothing is lent.
    """
    softened = ndimage.gaussian_filter(sharp, width)
    guide, own = (plane - ndimage.uniform_filter(plane, NEIGHBOURHOOD) for plane in (softened, soft))
    scale = max(float(abs(guide).max()), float(abs(own).max())) or 1.0
    guide, own = guide / scale, own / scale
    shared, guide_power, own_power = (
        ndimage.gaussian_filter(product, NEIGHBOURHOOD / 3) for product in (guide * own, guide**2, own**2)
    )
    slope, back = shared / (guide_power + 1e-8), shared / (own_power + 1e-8)
    return (slope * slope * back).clip(-2, 2) * (sharp - softened)
