"""What is merged: a shot, or shots that are merged already, in the first one's view and units."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from vbdeblur.combine.shot import Exposure, Frame
from vbdeblur.combine.tone import Tone
from vbdeblur.combine.warp import Sampler, Warp, footprint, map_kernel, middle, trim
from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.pipeline.parts import relative, shape_of


class Layer(Protocol):
    kernel: Array  # with odd sides
    variances: Array  # of a typical pixel, per channel

    def read(self, plane: int, region: Region) -> Frame:
        """The region may reach past the frame."""


class Placed:
    """A shot that only shifted is not resampled: the fraction of a pixel goes into its kernel."""

    def __init__(self, shot: Exposure, warp: Warp, tones: Sequence[Tone], view: Shape, thumbnail: Array) -> None:
        self.shot, self.warp, self.tones, self.fingerprint = shot, warp, tones, hash(thumbnail.tobytes())
        self.jacobian = warp.jacobian(middle(view))
        shift = warp.shift(view)
        self._shift = None if shift is None else np.rint(shift).astype(int)
        self.fraction = np.zeros(2) if shift is None else self._shift - shift
        kernel = np.ones((1, 1)) if shot.kernel is None else shot.kernel
        self.kernel = trim(map_kernel(kernel, self.jacobian, self.fraction))
        # Where a coarser shot is enlarged, several pixels share the noise of one.
        self._noisiness = max(1, 1 / abs(np.linalg.det(self.jacobian))) / np.array([tone.gain for tone in tones]) ** 2
        self.variances = self._noisiness * shot.variances

    def read(self, plane: int, region: Region) -> Frame:
        if self._shift is None:
            frame = self._resampled(plane, region)
        else:
            moved = tuple(slice(span.start + by, span.stop + by) for span, by in zip(region, self._shift, strict=True))
            frame = padded(self.shot.planes[plane].read(inside(moved, self.shot.shape)), moved, self.shot.shape)
        channels = slice(plane * len(frame.values), (plane + 1) * len(frame.values))
        values = np.stack([tone.undo(v, region) for tone, v in zip(self.tones[channels], frame.values, strict=True)])
        variance = frame.variance * self._noisiness[channels, None, None].astype(np.float32)
        return Frame(values, variance, frame.present, frame.clipped)

    def _resampled(self, plane: int, region: Region) -> Frame:
        points = self.warp.over(region)
        under = footprint(points, self.shot.shape)
        frame, sampler = self.shot.planes[plane].read(under), Sampler(points, under)
        picked = (np.stack(list(map(sampler.pick, maps))) for maps in (frame.variance, frame.present, frame.clipped))
        return Frame(np.stack(list(map(sampler.smooth, frame.values))), *picked)


def inside(region: Region, shape: Shape) -> Region:
    """The part of `region` that is in the frame; failing that, the nearest pixel."""
    starts = [min(max(span.start, 0), n - 1) for span, n in zip(region, shape, strict=True)]
    return tuple(slice(at, max(at + 1, min(s.stop, n))) for at, s, n in zip(starts, region, shape, strict=True))


def padded(frame: Frame, region: Region, shape: Shape) -> Frame:
    """Extend what was read `inside` a region to all of it."""
    place = relative(inside(region, shape), region)
    margins = [(0, 0), *((span.start, n - span.stop) for span, n in zip(place, shape_of(region), strict=True))]
    planes = frame.values, frame.variance, frame.present, frame.clipped
    if np.min(margins) < 0:
        return Frame(*(np.zeros((len(each), *shape_of(region)), each.dtype) for each in planes))
    return Frame(*(np.pad(each, margins) for each in planes))
