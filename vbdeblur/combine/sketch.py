"""Small copies of two shots, made comparable: in one view, and equally blurred."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vbdeblur.combine.shot import Exposure
from vbdeblur.combine.warp import Sampler, Warp, footprint, map_kernel
from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.linalg.binning import binned
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.pipeline.parts import whole

STRIP = 2**20  # pixels that are read at once
NEARBY = 3.0  # pixels
UNKNOWN_BLUR = 4.0  # pixels by which shots are smoothed, so that PSFs which are still unknown matter less


@dataclass(frozen=True)
class Sketch:
    """A region of a shot, shrunk by averaging blocks of `factor` pixels on a side."""

    values: Array  # channels first
    noise: Array  # variance, per channel
    present: Array  # one plane
    clipped: Array
    region: Region  # in the shrunk frame
    factor: int
    kernel: Array | None  # at full size

    @classmethod
    def of(cls, shot: Exposure, factor: int, region: Region | None = None) -> Sketch:
        rows, columns = region or whole(shrunk(shot.shape, factor))
        step = max(1, STRIP // (factor**2 * (columns.stop - columns.start)))
        strips = [(slice(top, min(top + step, rows.stop)), columns) for top in range(rows.start, rows.stop, step)]
        values, present, clipped = (
            np.concatenate(parts, -2) for parts in zip(*(_shrink(shot, s, factor) for s in strips), strict=True)
        )
        noise = shot.variances / factor**2
        return cls(values, noise, present, clipped, (rows, columns), factor, shot.kernel)

    @property
    def shape(self) -> Shape:
        return self.present.shape

    @property
    def spare(self) -> int:
        """Room for filtering."""
        return 24 + (0 if self.kernel is None else max(self.kernel.shape) // self.factor)

    def grey(self) -> Sketch:
        return replace(self, values=self.values.mean(0, keepdims=True), noise=self.noise.mean(keepdims=True))

    def seen_from(self, warp: Warp, region: Region) -> Sketch:
        """Resampled onto a region of the first shot."""
        sampler = Sampler(warp.over(region, self.factor), self.region)
        centre = np.array([span.start + span.stop for span in region]) * self.factor / 2
        return replace(
            self,
            values=np.stack([sampler.smooth(plane) for plane in self.values]),
            present=sampler.pick(self.present),
            clipped=sampler.pick(self.clipped),
            region=region,
            kernel=None if self.kernel is None else map_kernel(self.kernel, warp.jacobian(centre)),
        )

    def transfer(self, grid: Grid) -> Array:
        """Of the kernel, at this sketch's scale."""
        if self.kernel is None:
            return np.ones_like(grid.laplacian)
        return grid.transfer(map_kernel(self.kernel, self.factor * np.eye(2)))


def shrunk(shape: Shape, factor: int) -> Shape:
    return tuple(max(1, n // factor) for n in shape)


def sketch_under(shot: Exposure, warp: Warp, window: Sketch) -> Sketch:
    """What `shot` shows of a window of the first."""
    region = footprint(warp.over(window.region, window.factor), shrunk(shot.shape, window.factor))
    return Sketch.of(shot, window.factor, region).grey().seen_from(warp, window.region)


def _shrink(shot: Exposure, region: Region, factor: int) -> tuple[Array, Array, Array]:
    full = tuple(slice(s.start * factor, min(s.stop * factor, n)) for s, n in zip(region, shot.shape, strict=True))
    frames = (plane.read(full, quick=True) for plane in shot.planes)
    maps = zip(*([binned(each, factor) for each in (f.values, f.present, f.clipped)] for f in frames), strict=True)
    values, present, clipped = map(np.concatenate, maps)
    return values, present.mean(0) > 0.5, clipped.max(0) > 0


class Pair:
    """Two sketches of one region. Each is blurred by the other's kernel, after which they differ only by noise."""

    def __init__(self, first: Sketch, other: Sketch) -> None:
        self.sketches = first, other
        self.grid = grid = Grid(first.shape, (1, 1), max(first.spare, other.spare))
        self.transfers = first.transfer(grid), other.transfer(grid)
        # Dividing by this keeps the noise of their difference white, so that the finer detail is not blurred away.
        together = np.sqrt((power(self.transfers[0]) + power(self.transfers[1])) / 2 + 0.01)
        self.unknown_blur = (UNKNOWN_BLUR / first.factor) * (first.kernel is None or other.kernel is None)
        self._filters = [t * gaussian(grid, self.unknown_blur) / together for t in self.transfers[::-1]]
        self.spectra = [[grid.forward(grid.extend(plane)) for plane in sketch.values] for sketch in self.sketches]

    def filtered(self, response: Array, channel: int = 0) -> list[Array]:
        pairs = zip(self.spectra, self._filters, strict=True)
        return [self.grid.inverse(spectra[channel], own * response)[self.grid.frame] for spectra, own in pairs]

    def noise(self, response: Array, channel: int = 0) -> list[float]:
        """The variance of the noise in what `filtered` returns."""
        pairs = zip(self.sketches, self._filters, strict=True)
        return [float(sketch.noise[channel]) * self.grid.mean(power(own * response)) for sketch, own in pairs]

    def smooth(self, plane: Array, deviation: float) -> Array:
        embedded = self.grid.embed(plane.astype(np.float32))
        return self.grid.filter(embedded, gaussian(self.grid, deviation))[self.grid.frame]

    @cached_property
    def shared(self) -> Array:
        """Where both are made of pixels that were seen."""
        return self._clear_of([~self.grid.embed(sketch.present) for sketch in self.sketches], 0.1)

    @cached_property
    def unclipped(self) -> Array:
        return self._clear_of([self.grid.embed(sketch.clipped) for sketch in self.sketches], 0.03)

    def _clear_of(self, faults: list[Array], most: float) -> Array:
        spread = [own * gaussian(self.grid, 2) for own in self._filters]
        reached = np.zeros(self.grid.shape, np.float32)
        for fault, response in zip(faults, spread, strict=True):
            if fault.any():
                reached += abs(self.grid.filter(fault.astype(np.float32), response))
        return reached[self.grid.frame] < most


class Comparison:
    """One band of a pair, compared around each pixel."""

    def __init__(self, pair: Pair, response: Array, channel: int = 0) -> None:
        self.planes = [plane * pair.shared for plane in pair.filtered(response, channel)]
        self.noises = pair.noise(response, channel)
        self.energies = [pair.smooth(plane**2, NEARBY).clip(1e-15) for plane in self.planes]
        product = pair.smooth(self.planes[0] * self.planes[1], NEARBY)
        self.correlation = product / np.sqrt(self.energies[0] * self.energies[1])
        self.weights = pair.shared * np.where(pair.unclipped, 1, np.float32(0.02))

    def detail(self, which: int, margin: float) -> Array:
        """The share of the energy that is beyond `margin` times the noise's. Rounding errors count as noise."""
        energy = self.energies[which]
        return (1 - (margin * self.noises[which] + 1e-5 * energy.max()) / energy).clip(0) * self.weights

    def gain(self) -> float | None:
        """The other's contrast over the first's, where they are most alike. None if there is only noise."""
        weights = (self.detail(0, 3) * self.detail(1, 3) * self.correlation.clip(0, 1) ** 8)[::2, ::2]
        if not (some := weights > 1e-6).any():
            return None
        ratios = (self.energies[1] / self.energies[0])[::2, ::2][some]
        return float(np.quantile(ratios, 0.5, weights=weights[some], method="inverted_cdf")) ** 0.5


def gaussian(grid: Grid, deviation: float) -> Array:
    """The transfer function of a Gaussian blur."""
    down, across = (np.exp(-2 * (np.float32(np.pi * deviation) * f) ** 2) for f in grid.frequencies)
    return down * across
