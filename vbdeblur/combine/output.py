"""The merged frame as an image like the first shot, in its units."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from vbdeblur.combine.merge import HEAVIER, Merged
from vbdeblur.combine.shot import Exposure, Pixels
from vbdeblur.combine.warp import Flow, Resampler, Warp, centres, footprint, middle
from vbdeblur.core.arrays import Region, Shape, relative, scaled, shape_of, whole
from vbdeblur.linalg.binning import enlarged
from vbdeblur.model.missing import fill_missing
from vbdeblur.pipeline.finer import on_fine_grid
from vbdeblur.pipeline.parts import Image
from vbdeblur.pipeline.rasters import scratch
from vbdeblur.pipeline.tiles import cut

BLOWN = 0.3  # the standard deviation of what every shot clipped, over its height above the usual level
NODES = 64  # along the longer side of the frame, at which its distortion is kept
SHIMMER = 0.06  # the most that the air stretches a whole frame by. More is the camera's own turn or zoom.


class MeanDistortion:
    """The air bends each frame, the first too. Over many it averages out, so the mean flow undoes the first's."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.cell = shape, max(4, max(shape) // NODES)
        self.lines = centres(whole(tuple(-(-n // self.cell) for n in shape)), self.cell)
        self.points = np.array(np.meshgrid(*self.lines, indexing="ij"))
        self.total, self.count, self.flowing = np.zeros(self.points.shape), 0, 0

    def add(self, warp: Warp) -> None:
        self.count += 1
        if warp.flow:
            self.total += warp.flow.over(self.lines)
            self.flowing += 1
        centre = middle(self.shape)
        if abs(warp.jacobian(centre) - np.eye(2)).max() < SHIMMER:
            self.total += warp(self.points) - self.points - (warp(centre) - centre)[:, None, None]

    def flow(self) -> Flow | None:
        """From the mean geometry to the first shot's, if most shots had a flow."""
        return Flow(-self.total / self.count, self.cell) if 2 * self.flowing > self.count else None


def as_image(merged: Merged, first: Exposure, scale: int = 1, flow: Flow | None = None) -> Image:
    """Where no shot saw the scene, the first's own pixel stands: a bar or a caption is then treated as in one shot.

    If that is clipped, it is only a lower bound. Outside what was merged, the pixels are missing.
    """
    axes, dtype = first.image.axes, np.result_type(first.image.pixels.dtype, np.float32)
    shape = shape_of(on_fine_grid(whole(first.image.shape), axes, scale))
    pixels, noise = scratch(shape, dtype), scratch(shape, dtype)
    warp = flow and Warp(flow=Flow(scale * flow.moves, scale * flow.cell))
    for number, (part, recording) in enumerate(zip(first.parts, first.recordings, strict=True)):
        units = recording.camera.units
        for tile in cut(whole(first.shape), first.shape, (0, 0), HEAVIER * scale):
            region = scaled(tile.core, scale)
            frame = _unbent(merged, number, region, warp) if warp else merged.read(number, region)
            values, variance, stored = frame.values, frame.variance, units.encode(frame.values)
            if not frame.present.all():
                own = enlarged(part.read(tile.core).values, scale, shape_of(region))
                blown = ~frame.present & (own >= recording.near_ceiling)
                dome = 1 + BLOWN * ndimage.gaussian_filter(blown, 1, output=np.float32, axes=(1, 2))  # or it is a bar
                values = np.where(blown, dome * np.maximum(values, units.decode(own)), values)
                alone = scale**2 * recording.variances[:, None, None] + blown * (BLOWN * values) ** 2
                variance, stored = (
                    np.where(frame.present, variance, alone),
                    np.where(frame.present | blown, units.encode(values), own),
                )
                inside = np.zeros(shape_of(region), bool)
                inside[*(slice(max(0, span.start), max(0, span.stop)) for span in relative(merged.window, region))] = (
                    True
                )
                stored[:, ~inside] = np.nan
            deviation = np.sqrt(units.encode_variance(values, variance)).clip(1e-6 * units.scale)
            place = on_fine_grid(part.locate(tile.core), axes, scale)
            pixels[place], noise[place] = part.to_image(stored), part.to_image(deviation)
    return Image(pixels, axes, noise=noise)


def _unbent(merged: Merged, plane: int, region: Region, warp: Warp) -> Pixels:
    bounds = np.array([(span.start, span.stop - 1) for span in merged.window]).T[..., None, None]
    points = warp.over(centres(region))
    near = (abs(points - points.clip(*bounds)) <= abs(warp.flow.moves).max() + 1).all(0) if warp.flow else True
    points = points.clip(*bounds)
    under = footprint(points, tuple(span.stop for span in merged.window))
    pixels, sampler = merged.read(plane, under), Resampler(points, under)
    values = sampler.smooth(np.array(list(map(fill_missing, pixels.values, pixels.present))), 5)
    return Pixels(
        values, sampler.pick(pixels.variance), sampler.pick(pixels.present) & near, sampler.pick(pixels.clipped)
    )
