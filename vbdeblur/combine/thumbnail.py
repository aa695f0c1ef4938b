"""Binned regions of shots, which is what registration compares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vbdeblur.combine.shot import Exposure, Observation, inside
from vbdeblur.combine.warp import Resampler
from vbdeblur.core.arrays import Array, Region, Shape, scaled
from vbdeblur.linalg.binning import binned
from vbdeblur.linalg.grid import Grid
from vbdeblur.model.missing import fill_missing
from vbdeblur.operators.kernels import on_coarser_grid, transformed

STRIP = 2**20  # pixels that are read at once
SPARE = 16  # pixels of room for filtering


@dataclass(frozen=True)
class Thumbnail:
    """A region of a shot, shrunk by averaging blocks of `factor` pixels on a side."""

    values: Array  # the channels of every plane
    noise: Array  # variance, per channel
    present: Array  # one plane
    clipped: Array
    region: Region  # in the shrunk frame
    factor: int
    kernel: Array  # at full size

    @classmethod
    def of(cls, shot: Observation, factor: int, region: Region) -> Thumbnail:
        """Without what never went through the blur, such as a border or a caption."""

        def read(plane: int, strip: Region) -> tuple[Array, Array]:
            pixels = shot.read(plane, strip)
            return np.where(pixels.present, pixels.values, np.float32("nan")), pixels.clipped

        return cls._of(shot, read, factor, region)

    @classmethod
    def quick(cls, shot: Exposure, factor: int, region: Region) -> Thumbnail:
        return cls._of(shot, lambda plane, strip: shot.light(plane, inside(strip, shot.shape)), factor, region)

    @classmethod
    def _of(
        cls, shot: Observation, read: Callable[[int, Region], tuple[Array, Array]], factor: int, region: Region
    ) -> Thumbnail:
        def shrink(strip: Region) -> tuple[Array, Array, Array]:
            planes = (read(plane, scaled(strip, factor)) for plane in range(len(shot.variances)))
            values, clipped = (np.concatenate(each) for each in zip(*planes, strict=True))
            means = binned(values, factor)
            seen = np.ones(means.shape[1:], bool)
            if not np.isfinite(means).all():
                shares = binned(finite := np.isfinite(values), factor)
                means, seen = binned(np.where(finite, values, 0), factor) / shares.clip(1e-6), shares.min(0) > 0.5
            return means, seen, binned(clipped.max(0), factor) > 0 if clipped.any() else np.zeros_like(seen)

        rows, columns = region
        step = max(1, STRIP // (factor**2 * (columns.stop - columns.start)))
        strips = [(slice(top, min(top + step, rows.stop)), columns) for top in range(rows.start, rows.stop, step)]
        values, present, clipped = (np.concatenate(parts, -2) for parts in zip(*map(shrink, strips), strict=True))
        values = np.stack([fill_missing(plane, present) for plane in values])
        return cls(values, shot.variances.ravel() / factor**2, present, clipped, region, factor, shot.kernel)

    @property
    def shape(self) -> Shape:
        return self.present.shape

    @cached_property
    def grey(self) -> Thumbnail:
        """The channels' noise is taken to be the same noise, as it largely is in a photograph."""
        return replace(self, values=self.values.mean(0, keepdims=True), noise=self.noise.mean(keepdims=True))

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.shape, (1, 1), SPARE + max(self.kernel.shape) // self.factor // 2)

    def spectra(self, grid: Grid) -> list[Array]:
        return [grid.forward(grid.extend(plane)) for plane in self.values]

    def transfer(self, grid: Grid) -> Array:
        """Of the kernel, at this scale."""
        return grid.transfer(on_coarser_grid(self.kernel, self.factor) if self.factor > 1 else self.kernel)

    def cropped(self, region: Region) -> Thumbnail:
        """Another region of the same frame, with the edges continued where this one doesn't reach."""
        lines = [np.arange(span.start, span.stop) - own.start for span, own in zip(region, self.region, strict=True)]
        there = np.outer(*((line >= 0) & (line < n) for line, n in zip(lines, self.shape, strict=True)))

        def crop(planes: Array) -> Array:
            return planes.take(lines[0], -2, mode="clip").take(lines[1], -1, mode="clip")

        present, clipped = crop(self.present) & there, crop(self.clipped) & there
        return replace(self, values=crop(self.values), present=present, clipped=clipped, region=region)

    def resampled(self, points: Array, jacobian: Array) -> Thumbnail:
        """At those points of the shrunk frame, whose axes are turned and stretched by `jacobian`."""
        sampler = Resampler(points, self.region)
        present, clipped = sampler.pick(self.present), sampler.pick(self.clipped)
        return replace(
            self,
            values=sampler.smooth(self.values),
            kernel=transformed(self.kernel, jacobian),
            present=present,
            clipped=clipped,
        )


def shrunk(shape: Shape, factor: int) -> Shape:
    return tuple(max(1, n // factor) for n in shape)
