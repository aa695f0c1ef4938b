"""Outliers that lie together: padding, bars, burnt-in captions and no-data values. They are handed back as they were.

Pixels of one exact value that touch are all overlay or all scene, so they pool their evidence: an edge that went
through the blur goes on falling, and an overlay's stops short.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, profiles
from vbdeblur.linalg.stencils import excess_over_neighbours
from vbdeblur.model import patches
from vbdeblur.operators.kernels import focal_plane

STRONG, HARMLESS = 3.0, 0.01  # an edge counts if it stands out by so many deviations, and by this share of the range
ABRUPT = 4.0  # a step stops short if it is so many times the next
FEWEST, COMMON = 6, 0.1  # of an overlay's value: its abrupt pixels, and their share among those of any value
MOSTLY, PARTLY = 0.3, 0.05  # of an area's strong edges, and of its whole outline, must be abrupt
CHANCE = 9  # pixels: so many photon counts that touch may be equal by chance
FILLED = 0.97  # of its box, by a bar
# A blurred edge is never abrupt if the PSF has less than the first share of its light in one line of pixels, and not
# even over the three pixels of a smoothed edge if it has less than the second in three.
SPREAD = 0.41, 0.75
LETTER = 21  # pixels a side: a caption's smoothed strokes lie this near to some of its solid ones
RINGING = 8  # pixels: how far JPEG's ripples reach into a bar


@dataclass(frozen=True, eq=False)
class Overlays:
    deviation: float  # of the noise
    least: float  # the weakest edge that counts
    ripple: float  # how far JPEG strays from a flat value
    flat_points: bool  # without noise, a point's picture may be a flat area too, and so is the ground between points
    pointed: float  # by what share of its height a point's picture exceeds its neighbours: no scene's does by more
    spread: Array  # for a step and for a smoothed one, in each direction: whether the PSF rules it out
    has_rim: bool  # as a disk or a trail does, so that a point's picture is itself flat and abrupt
    core: int  # the side of the largest square in that picture

    @classmethod
    def under(cls, kernel: Array, span: float, deviation: float, ripple: float, noiseless: bool) -> Overlays:
        """For an image whose values cover `span`."""
        point = np.pad(focal_plane(kernel) / kernel.max(), 2)
        shares = [[np.convolve(line, np.ones(n)).max() / line.sum() for n in (1, 3)] for line in profiles(point)]
        spread = np.repeat(np.less(shares, SPREAD), 2, 0).T
        has_rim = bool(np.mean(point[point > 0.01]) > 1 / 3)
        core = 2 * int(ndimage.distance_transform_cdt(point > 0.5).max()) - 1
        least = STRONG * deviation + HARMLESS * span
        pointed = float(abs(excess_over_neighbours(point)).max())
        return cls(
            deviation, least, ripple, noiseless and (has_rim or not spread[0].all()), pointed, spread, has_rim, core
        )

    def find(self, values: Array, ceilings: tuple[float, ...]) -> Array:
        """In each plane, in its stored units."""
        found, dtype = np.zeros(values.shape, bool), np.float32 if values.itemsize <= 2 else float
        for index in np.ndindex(values.shape[:-2]) if min(values.shape[-2:]) > 4 else ():
            found[index] = self._in_plane(values[index].astype(dtype, "C"), ceilings)
        return found

    def _in_plane(self, plane: Array, ceilings: tuple[float, ...]) -> Array:
        excess, found = abs(excess_over_neighbours(plane)), np.zeros(plane.shape, bool)
        edges = np.unravel_index(np.flatnonzero(excess > self.least / 2), plane.shape)
        twinned = (abs(np.diff(patches.lines_from(plane, edges, 2), axis=1)) <= self.ripple).any((0, 1))
        edges = tuple(at[twinned] for at in edges)
        lines = patches.lines_from(plane, edges, 5)
        abrupt, unblurred = (tuple(at[found] for at in edges) for found in self._stops_short(lines))
        levels, counts = np.unique(plane[abrupt], return_counts=True)
        for level in levels[counts >= max(FEWEST, COMMON * counts.sum())]:
            found |= self._areas(plane, level, (edges, abrupt, unblurred), float(level) in ceilings)
        if not self.flat_points:
            found |= self._padding(plane, ceilings)
        if not found.any():
            return found
        near = np.nonzero((excess > self.least) & ndimage.maximum_filter(found, LETTER))
        found[near] |= excess[near] > self.least + self.pointed * np.ptp(patches.around(plane, near, 5), 1)
        return ndimage.binary_dilation(found)  # beside a smoothed edge lies a pixel that is partly of it

    def _padding(self, plane: Array, ceilings: tuple[float, ...]) -> Array:
        """Along the frame's edge. Its whole outline is pooled, since each pixel's step may be lost in the noise."""
        found = np.zeros(plane.shape, bool)
        for side in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]):
            level = np.sort(plane[side])[len(plane[side]) // 2]
            if float(level) in ceilings or np.mean((plane[side] == level) & ~found[side]) < 1 / 2:
                continue
            labels = ndimage.label(plane == level)[0]
            area = labels == np.bincount(labels[side], labels[side] > 0).argmax()
            near = ndimage.binary_dilation(area)
            if (further := ndimage.binary_dilation(near) & ~near).any():
                first, second = np.median(plane[near & ~area]), np.median(plane[further])
                found |= area & (abs(first - level) > STRONG * self.deviation + ABRUPT * abs(second - first))
        return found

    def _stops_short(self, lines: Array) -> tuple[Array, Array]:
        """In any direction; and in one in which the PSF could not have done that. One more pixel may share the step."""
        inside, first, second, _, fourth = lines.swapaxes(0, 1)
        whole = abs(first - inside) > 2 * self.least + ABRUPT * abs(second - first)
        shared = abs(second - inside) > 6 * self.least + ABRUPT * abs(fourth - second)
        unblurred = np.any(np.array([whole, shared]) & self.spread[..., None], (0, 1))
        return whole.any(0) | unblurred, unblurred

    def _areas(self, plane: Array, level: float, places: Sequence[tuple[Array, ...]], clipped: bool) -> Array:
        same = abs(plane - level) <= self.ripple
        if self.ripple and not clipped:
            same &= ndimage.maximum_filter(ndimage.minimum_filter(plane == level, 5), 5 + 2 * RINGING)
        labels, count = ndimage.label(same, np.ones((3, 3)))

        def tally(where: Array | tuple[Array, ...]) -> Array:
            return np.bincount(labels[where], minlength=count + 1)

        sizes, outline = tally(same), tally(same & ~ndimage.binary_erosion(same, border_value=1))
        edges, *found = map(tally, places)
        foreign, surely = (each > np.maximum(MOSTLY * edges, PARTLY * outline) for each in found)
        foreign[0] = False
        bars = foreign & (outline > 10 * FEWEST)
        boxes = ndimage.find_objects((np.cumsum(bars) * bars).astype(labels.dtype).take(labels), bars.sum())
        bars[bars] = sizes[bars] > [FILLED * same[box].size for box in boxes]
        rim = (*labels[[0, -1]], *labels.T[[0, -1]])
        borders = np.any([np.bincount(side, minlength=count + 1) > len(side) / 3 for side in rim], 0)
        if self.flat_points:
            return (foreign & borders & (sizes < plane.size / 4)).take(labels)
        foreign &= surely | bars | borders  # the strokes of print are abrupt wherever the PSF is narrow
        if sizes[foreign & (sizes > CHANCE)].sum() < sizes[foreign].sum() / 2:
            return np.zeros(plane.shape, bool)
        if clipped:  # so is a lamp's picture, but that is neither thinner than the PSF nor as straight as a bar
            thick = tally(ndimage.minimum_filter(same, self.core if self.has_rim else 2 * self.core + 1)) > 0
            foreign &= bars | borders | (~thick & (self.core > 3 or not self.has_rim))
        return foreign.take(labels)
