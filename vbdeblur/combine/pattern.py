"""What is fixed to the sensor, and so stays put while the scene moves: hot pixels, and the offsets of columns and rows.

They are read from the shots' plain mean, where they are as strong as in one shot and the noise is not.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vbdeblur.core.arrays import Array, Region, grown, relative, whole
from vbdeblur.model.blocks import as_blocks
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.outliers import Outliers, rough_deviation
from vbdeblur.model.source import Block, Source
from vbdeblur.model.stripes import without_stripes
from vbdeblur.pipeline.tiles import cut

CROSS = np.array([[0, 0, 1, -1], [1, -1, 0, 0]])


@dataclass(frozen=True)
class FixedPattern:
    hot: Array | None = None  # their channels, rows and columns
    offsets: tuple[Array, Array] | None = None  # of each channel's rows, and of its columns

    def removed(self, source: Source, region: Region, ceiling: float) -> Block:
        """A region of a shot, with the offsets taken out and the hot pixels interpolated."""
        if self.hot is None and self.offsets is None:
            return source.read(region)
        wider = grown(region, 2, source.shape)
        block, kept = source.read(wider), (slice(None), *relative(region, wider))
        values = block.values.astype(np.result_type(block.values, np.float32))
        if self.offsets:
            recorded = (values < ceiling) & (values != 0)
            values -= recorded * (self.offsets[0][:, wider[0], None] + self.offsets[1][:, None, wider[1]])
        if self.hot is not None:
            places = self.hot - np.array([0, *block.origin])[:, None]
            places = places[:, ((places >= 0) & (places < np.array(values.shape)[:, None])).all(0)]
            near, far = (np.median(_ring(values, places, radius), 1) for radius in (1, 2))
            values[*places] = np.minimum(near + (near - far) / 3, ceiling - 1e-3)
        noise = None if block.noise is None else block.noise[kept]
        return Block(values[kept], tuple(span.start for span in region), noise)


def _ring(planes: Array, places: Array, radius: int) -> Array:
    """For each place, its four neighbours at that distance, mirrored at the edges."""
    lines = (abs(at[:, None] + radius * by) for at, by in zip(places[1:], CROSS, strict=True))
    inside = ((n - 1 - abs(n - 1 - line)).clip(0) for line, n in zip(lines, planes.shape[1:], strict=True))
    return planes[places[0][:, None], *inside]


def find_pattern(shots: Sequence[Source], kernel: Array, keep_hot_pixels: bool) -> FixedPattern:
    """Of shots from one sensor, whose scene is at least as blurred as by that `kernel`."""
    shape, channels, found = shots[0].shape, shots[0].channels, [np.zeros((3, 0), int)]
    offsets = np.zeros((channels, shape[0]), np.float32), np.zeros((channels, shape[1]), np.float32)
    for tile in cut(whole(shape), shape, (4, 4)):
        mean = np.asarray(sum(shot.read(tile.block).values.astype(float) for shot in shots)) / len(shots)
        hot, deviation = np.zeros(mean.shape, bool), rough_deviation(as_blocks([mean]))[0]
        if deviation and not keep_hot_pixels:
            hot = np.array(list(map(Outliers.of(list(mean), kernel, deviation).find, mean)))
        found.append(np.argwhere(hot).T + np.array([0, *(span.start for span in tile.block)])[:, None])
        mean = np.array(list(map(fill_missing, mean, np.isfinite(mean) & ~hot)))
        stripes = (mean - without_stripes(mean, kernel)[0])[:, *relative(tile.core, tile.block)]
        for axis, span in enumerate(tile.core):
            offsets[axis][:, span] += stripes.sum(2 - axis) / shape[1 - axis]
    hot = np.concatenate(found, 1)
    return FixedPattern(hot if hot.size else None, offsets if any(map(np.any, offsets)) else None)
