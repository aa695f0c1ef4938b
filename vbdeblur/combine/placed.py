"""A registered shot, read in the first one's view and units."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vbdeblur.combine.shot import Exposure, Pixels
from vbdeblur.combine.tone import Tone
from vbdeblur.combine.warp import Resampler, Warp, centres, footprint, middle
from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.operators.kernels import shifted, transformed
from vbdeblur.operators.sampled import half_pixel


@dataclass(frozen=True, eq=False)
class Placed:
    """A shot that only shifted is not resampled: the fraction of a pixel goes into its kernel.

    Nor is any at a `scale`, since that would mix its aliases. Its nearest pixels are read, with their `offsets`.
    """

    shot: Exposure
    own_kernel: Array  # in the shot's axes, on a grid that is `scale` times as fine
    warp: Warp
    tones: tuple[Tone, ...]  # for the channels of every plane
    view: Shape
    fingerprint: int = 0  # equal for copies
    unclipped: float = 1.0  # see `Pair.unclipped`
    scale: int = 1

    @cached_property
    def jacobian(self) -> Array:
        return self.warp.jacobian(middle(self.view))

    @cached_property
    def fraction(self) -> Array:
        """Of a pixel, by which what is read lies past where it should."""
        return np.zeros(2) if self._shift is None else np.rint(self._shift) - self._shift

    @cached_property
    def kernel(self) -> Array:
        return shifted(transformed(self.own_kernel, self.jacobian), self.scale * self.fraction + half_pixel(self.scale))

    @cached_property
    def variances(self) -> Array:
        return self._noisiness * self.shot.variances

    def read(self, plane: int, region: Region) -> Pixels:
        if self._shift is None:
            pixels = self._warped(plane, region)
        else:
            moves = np.rint(self._shift).astype(int).tolist()
            pixels = self.shot.read(
                plane, tuple(slice(s.start + by, s.stop + by) for s, by in zip(region, moves, strict=True))
            )
        for tone, values in zip(self.tones[plane * len(pixels.values) :], pixels.values, strict=False):
            tone.undo(values, region)
        np.multiply(pixels.variance, self._noisiness[plane, :, None, None], out=pixels.variance)
        return pixels

    def offsets(self, region: Region) -> Array | None:
        """For `Jittered`, if the shot needs that."""
        if self._shift is not None or self.scale == 1:
            return None
        points = self.warp.over(centres(region))
        return np.tensordot(self.scale * np.linalg.inv(self.jacobian), np.rint(points) - points, 1)

    @cached_property
    def _shift(self) -> Array | None:
        return self.warp.shift(self.view)

    @cached_property
    def _noisiness(self) -> Array:
        """Where a coarser shot is enlarged, several pixels share the noise of one."""
        shared = max(1, 1 / abs(np.linalg.det(self.jacobian))) if self.scale == 1 else 1
        return (shared / np.reshape([tone.gain for tone in self.tones], self.shot.variances.shape) ** 2).astype(
            np.float32
        )

    def _warped(self, plane: int, region: Region) -> Pixels:
        points = self.warp.over(centres(region))
        under = footprint(points, self.shot.shape)
        pixels, sampler = self.shot.read(plane, under), Resampler(points, under)
        if self.scale == 1:
            maps = map(sampler.pick, (pixels.variance, pixels.present, pixels.clipped))
            return Pixels(sampler.smooth(pixels.values), *maps)
        pixels, nearest = pixels.map(sampler.pick), sampler.nearest
        repeated = (nearest == np.roll(nearest, 1, 1)).all(0) | (nearest == np.roll(nearest, 1, 2)).all(0)
        return replace(pixels, present=pixels.present & ~repeated)
