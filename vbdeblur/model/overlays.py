"""Pixels that never went through the blur: padding, bars, burnt-in labels and no-data values.

They are areas of one exact value, with edges that are sharper than the PSF could have made them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.stencils import neighbour_sum

SIGNIFICANT = 6.0  # deviations of the noise
HARMLESS = 0.04  # of the range: a lower step does no harm
NOISY = 0.003  # of the range
STEEPER = 3.0  # than the next step outwards: a blurred edge goes on
FEWEST_STEPS, MOST_VALUES = 8, 8
SHARP_SHARE, BAR_SHARE = 0.3, 0.05  # of an area's outline, and of a bar's
FILLED, BAR = 0.97, 60  # a bar fills this much of its box, and has an outline of more pixels than this
STROKE = 3  # pixels: half the widest stroke of lettering
RINGING = 8  # pixels: how far JPEG's ripples reach into a bar


@dataclass(frozen=True)
class Overlays:
    steps: tuple[float, float]  # down and across: the highest first step of a blurred edge, with the noise
    ridges: tuple[float, float]  # the least that a blurred line keeps of its height, STROKE pixels away
    has_rim: bool  # as a disk or a trail does, so that the picture of a point is itself flat and sharp-edged
    noisy: bool  # then nothing that came through the blur is flat, unless it is clipped
    ripple: float  # how far JPEG strays from a flat value

    @classmethod
    def under(cls, kernel: Array, span: float, deviation: float, ripple: float) -> Overlays:
        """For an image whose values cover `span`."""
        plane = kernel.reshape(-1, *kernel.shape[-2:]).sum(0)
        leading = [max(side[side.cumsum() > 0.02][0] for side in (p, p[::-1])) for p in (plane.sum(1), plane.sum(0))]
        down, across = (float((share + HARMLESS) * span + SIGNIFICANT * deviation) for share in leading)
        padded = np.pad(plane, STROKE)
        bright = padded > 0.5 * plane.max()
        kept = [
            np.maximum(np.roll(padded, STROKE, a), np.roll(padded, -STROKE, a))[bright] / padded[bright] for a in (0, 1)
        ]
        has_rim = np.mean(plane[plane > 0.01 * plane.max()]) > 0.33 * plane.max()
        return cls(
            (down, across),
            (float(kept[0].min()), float(kept[1].min())),
            bool(has_rim),
            deviation > NOISY * span,
            ripple,
        )

    def find(self, values: Array, ceilings: tuple[float, ...]) -> Array:
        """In each plane, in its stored units."""
        if min(values.shape[-2:]) <= 2 * STROKE:
            return np.zeros(values.shape, bool)
        planes = values.astype(np.float32 if values.itemsize <= 2 else float, "C").reshape(-1, *values.shape[-2:])
        found = np.zeros(planes.shape, bool)
        for plane, sharp, mask in zip(planes, self._sharp_edges(planes), found, strict=True):
            if np.count_nonzero(sharp) < FEWEST_STEPS:
                continue
            levels, counts = np.unique(plane[sharp], return_counts=True)
            for index in np.argsort(-counts)[:MOST_VALUES]:
                if counts[index] >= FEWEST_STEPS:
                    mask |= self._areas(plane, levels[index], sharp, float(levels[index]) in ceilings)
        return found.reshape(values.shape)

    def _sharp_edges(self, planes: Array) -> Array:
        """The last pixel of a flat run, where a step follows that stops short. It may be shared with one more pixel."""
        flat, sharp = planes.reshape(-1), np.zeros(planes.size, bool)
        for least, length, stride in zip(self.steps, planes.shape[1:], (planes.shape[2], 1), strict=True):
            steps = flat[stride:] - flat[:-stride]
            places = np.flatnonzero(np.abs(steps, out=steps) > least)
            places = places[places // stride % length < length - 1]
            if not len(places):
                continue
            for way, at in ((1, places), (-1, places + stride)):
                line = at // stride % length
                run = (line + way * np.arange(-1, 5)[:, None]).clip(0, length - 1) - line
                before, inside, first, second, third, fourth = flat[at + run * stride]
                whole = abs(first - inside) > least + STEEPER * abs(second - first)
                shared = abs(second - inside) > 3 * least + STEEPER * abs(fourth - second)
                kept = (abs(inside - before) <= self.ripple) & (whole | shared) & (run[0] != 0)
                kept &= (second != third) | (third != fourth) | (not self.has_rim)
                sharp[at[kept]] = True
        return sharp.reshape(planes.shape)

    def _areas(self, plane: Array, level: float, sharp: Array, clipped: bool) -> Array:
        same = plane == level
        if self.ripple:
            cores = ndimage.maximum_filter(ndimage.minimum_filter(same, 5), 5 + 2 * RINGING)
            same = cores & (abs(plane - level) <= self.ripple)
        labels, count = ndimage.label(same, np.ones((3, 3)))

        def tally(marked: Array) -> Array:
            return np.bincount(labels[marked], minlength=count + 1)

        outline, edges = tally(same & (_neighbours(same) < 4)), tally(sharp)
        bars, sizes = outline > BAR, tally(same)  # so straight an edge is no chance, even beside shadows
        boxes = ndimage.find_objects((np.cumsum(bars) * bars).astype(labels.dtype).take(labels), bars.sum())
        bars[bars] = sizes[bars] > [FILLED * same[box].size for box in boxes]
        foreign = (edges >= FEWEST_STEPS / 2) & (edges > np.where(bars, BAR_SHARE, SHARP_SHARE) * outline)
        foreign[0] = False
        rim = np.pad(np.zeros(np.subtract(plane.shape, 2), bool), 1, constant_values=True)
        # A blurred point can be flat and sharp-edged too, but it is never thinner than the PSF.
        if clipped or (self.has_rim and not self.noisy):
            lettering = clipped and tally(self._thin(plane)) @ foreign > SHARP_SHARE * outline @ foreign
            foreign &= (tally(rim) > 4 * STROKE) | lettering
        # Beside a smoothed edge lies a pixel that is partly of it.
        found = foreign.take(labels)
        return found | (_neighbours(found) > 0)

    def _thin(self, plane: Array) -> Array:
        height = plane - ndimage.minimum_filter(plane, 4 * STROKE + 1)
        sides = (np.maximum(np.roll(height, STROKE, axis), np.roll(height, -STROKE, axis)) for axis in (0, 1))
        return np.any([side < 0.7 * kept * height for side, kept in zip(sides, self.ridges, strict=True)], 0)


def _neighbours(marked: Array) -> Array:
    """How many of each pixel's four are marked."""
    return neighbour_sum(marked.view(np.uint8), 0) + neighbour_sum(marked.view(np.uint8), 1)
