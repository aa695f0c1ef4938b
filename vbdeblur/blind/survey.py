"""A first look at the blur, by the fusion network alone: how wide it is in each cell, and along which direction.

A spectrum can't tell a soft lens from a smooth scene, nor a pattern from a shake. The survey says at which scales to
search, for what size of kernel, and how much evidence it takes to call the picture blurred.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from vbdeblur.blind.fusion import fuse
from vbdeblur.blind.pyramid import Crop, Pyramid
from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.binning import binned
from vbdeblur.model.source import Altered, Block, Source

CELL = 16  # pixels
COARSEST = 128  # pixels on the frame's shorter side, at least
WHOLE, TILE, TILES = 300_000, 128, 3  # pixels that are seen at once; past that, so many tiles of this side each way
WELL_SEEN = 3  # pixels of standard deviation: a narrower blur is read again at twice the scale, and may be less there
NEVER_SHARP = 1.8  # likewise, however much wider the blur is elsewhere
BLURRED = 0.7  # likewise: what is in focus is read as up to this much softer than it is
SOME = 0.15  # of the detail: less than this doesn't count as a part of the picture
MAPPED, SHARPER = 600_000, 0.45  # pixels in a map of the sharp places; and their blur over the blurred places', at most
FINEST = 2000  # pixels on the frame's shorter side: a blur that doesn't show at this size is the camera's own


@dataclass(frozen=True, eq=False)
class Survey:
    """Of cells all over the frame. Lengths are in the frame's pixels."""

    scale: float  # that it was read at
    roots: Array  # each cell's blur, as `Fused.blur` has it
    weights: Array  # its share of the frame's detail
    places: Array  # its offset down and right from the frame's middle

    @classmethod
    def of(cls, pyramid: Pyramid) -> Survey:
        """From coarse scales to fine, since the network reads a blur of a few pixels best."""
        side = min(pyramid.shape)
        for octave in range(max(0, int(math.log2(side / COARSEST))), -1, -1):
            survey = cls.at(pyramid, 0.5**octave)
            if survey.quantile(0.5) * survey.scale > WELL_SEEN or 2 * side * survey.scale > FINEST:
                break
        return survey

    @classmethod
    def at(cls, pyramid: Pyramid, scale: float) -> Survey:
        if math.prod(pyramid.shape) * scale**2 <= WHOLE:
            crops = [pyramid.crop(scale, max(pyramid.shape), False)]
        else:
            crops = pyramid.tiles(scale, TILE, [min(TILES, math.ceil(n * scale / TILE)) for n in pyramid.shape], False)
        roots, edges, places = (np.concatenate(part, -1) for part in zip(*thread_map(_cells, crops), strict=True))
        weights = np.minimum(edges, np.quantile(edges[edges >= edges.mean()], 0.7)) + 1e-12  # no few edges rule
        return cls(scale, roots / scale, weights / weights.sum(), places.T / scale)

    @cached_property
    def spreads(self) -> Array:
        """Each cell's standard deviation along its longest axis."""
        return np.asarray(self.roots[0] + np.hypot(*self.roots[1:]))

    def quantile(self, share: float) -> float:
        return float(np.quantile(self.spreads, share, weights=self.weights, method="inverted_cdf"))

    @property
    def softness(self) -> float:
        """The blur of the softer places, in the pixels that it was read at."""
        return self.quantile(1 - SOME) * self.scale

    @property
    def is_uneven(self) -> bool:
        return self.quantile(SOME) < SHARPER * self.quantile(1 - SOME)

    def follows(self, spreads: Array) -> float:
        """The correlation of the blur's width with those, one for each cell."""
        (a, both), (_, b) = np.cov(np.log1p([spreads, self.spreads]), aweights=self.weights)
        return float(both / (math.sqrt(a * b) + 1e-12))

    @cached_property
    def root(self) -> Array:
        """The typical blur of the blurred cells: the square root of its covariance, whose axes are right and up."""
        weights = self.weights * (self.spreads * self.scale > BLURRED) + 1e-6 * self.weights
        size, plus, cross = np.quantile(self.roots, 0.5, 1, weights=weights, method="inverted_cdf")
        return np.array([[size + plus, cross], [cross, size - plus]])

    @property
    def axes(self) -> tuple[float, float, float]:
        """Its standard deviations along its longest and its shortest axis, and the first one's angle."""
        widths, directions = np.linalg.eigh(self.root)
        short, long = widths.clip(0.1).tolist()
        return long, short, math.degrees(math.atan2(directions[1, 1], directions[0, 1])) % 180

    @property
    def spread(self) -> float:
        return self.axes[0]


def _edge_energy(crop: Crop) -> Array:
    """On a scale that mild blur leaves alone."""
    return np.asarray(np.square(np.gradient(ndimage.gaussian_filter(crop.shown, 2))).sum(0) * crop.seen + 1e-12)


def _cells(crop: Crop) -> tuple[Array, Array, Array]:
    """Each cell's blur, the strength of its edges, and its place."""
    energy = _edge_energy(crop)
    total = binned(energy, CELL)
    roots = binned(fuse(crop.shown[None]).blur * energy, CELL) / total
    corner = crop.place - np.divide(crop.shown.shape, 2)
    return (
        roots.reshape(3, -1),
        np.sqrt(total).ravel(),
        CELL * (np.indices(total.shape).reshape(2, -1) + 0.5) + corner[:, None],
    )


@dataclass(frozen=True, eq=False)
class WithoutSharp(Altered):
    """A `Source` whose sharp places are missing. They would mislead the search, and ring under the PSF."""

    sharp: Array  # over the whole frame, at a reduced size
    share: float  # of the frame's detail

    @classmethod
    def of(cls, source: Source) -> WithoutSharp:
        """Nothing counts as sharp unless other places are plainly blurred."""
        scale = min(1, math.sqrt(MAPPED / math.prod(source.shape)))
        crop = Pyramid(source).crop(scale, max(source.shape), False)
        spread, edges = ndimage.gaussian_filter(fuse(crop.shown[None]).spread, 3), np.sqrt(_edge_energy(crop))
        blurred = np.quantile(spread[::4, ::4], 1 - 2 * SOME, weights=edges[::4, ::4], method="inverted_cdf")
        sharp = (spread < min(SHARPER * blurred, NEVER_SHARP)) & (blurred > 2 * BLURRED)
        return cls(source, ndimage.maximum_filter(sharp, 7), float(np.average(sharp, weights=edges)))

    def read(self, region: Region) -> Block:
        block = self.source.read(region)
        return replace(
            block, values=np.where(in_region(self.sharp, self.shape, block.region), np.float32("nan"), block.values)
        )


def in_region(reduced: Array, shape: Shape, region: Region) -> Array:
    """From a map over a frame of that shape."""
    lines = zip(region, reduced.shape, shape, strict=True)
    return reduced[np.ix_(*(np.arange(span.start, span.stop) * n // length for span, n, length in lines))]
