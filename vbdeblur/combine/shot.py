"""One shot, opened and read as light with its noise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from vbdeblur.combine.pattern import FixedPattern
from vbdeblur.core.arrays import Array, Region, Shape, relative, shape_of
from vbdeblur.core.settings import Settings
from vbdeblur.linalg.stencils import dilated
from vbdeblur.model.camera import Camera
from vbdeblur.model.clipping import is_full_scale
from vbdeblur.model.sample import choose_sample
from vbdeblur.model.sensor import RIPPLE
from vbdeblur.model.source import Block
from vbdeblur.model.units import thinned
from vbdeblur.operators.convolution import Convolution
from vbdeblur.pipeline.parts import Image, Part, split

POINT = np.ones((1, 1))
SHARPEST_UNKNOWN = np.outer([1, 4, 1], [1, 4, 1]) / 36  # stands for a PSF that is still to be estimated
AT_CEILING = 2
NEAR_WHITE = 0.98  # of the ceiling: a colour matrix and demosaicing scatter clipped values this far below it
PLAIN = 5.0  # deviations of the noise: the most that a pixel on a plain area lies above its neighbours
SAME_CAMERA = 0.12  # two shots whose levels and noise differ by less than this share have one noise model
INTERPOLATED = 100  # times a recorded row's variance: a row between them counts only where no shot has it
PROBE = 256  # pixels on a side of the crop in which those are compared


class World(Protocol):
    """World coordinates, such as astropy's `WCS`."""

    def pixel_to_world(self, x: Array, y: Array, /) -> object: ...

    def world_to_pixel(self, place: object, /) -> tuple[Array, Array]: ...


@dataclass(frozen=True)
class Shot:
    """One of the images to combine. It is opened when its turn comes, and let go afterwards."""

    name: str  # for messages
    open: Callable[[], Image]
    world: Callable[[], World | None] = lambda: None
    bottom_up: bool = False  # displayed with the first row at the bottom
    field: int | None = None  # of an interlaced video: the parity of the rows that were recorded, and not interpolated


@dataclass(frozen=True)
class Pixels:
    """A region of a shot, channels first, in the units of its `Camera`."""

    values: Array  # float32 and finite: a missing pixel holds a smooth guess
    variance: Array
    present: Array
    clipped: Array  # 1 near the ceiling, and `AT_CEILING` on it

    def map(self, function: Callable[[Array], Array]) -> Pixels:
        return Pixels(*map(function, vars(self).values()))


class Observation(Protocol):
    """What can be merged, or matched against: a shot, or several that are merged already."""

    @property
    def kernel(self) -> Array: ...

    @property
    def variances(self) -> Array:
        """Of a typical pixel, for each plane and channel."""

    def read(self, plane: int, region: Region) -> Pixels:
        """The region may reach past the frame."""


@dataclass(frozen=True)
class Recording:
    """How one plane of a shot was recorded."""

    camera: Camera
    ceiling: float  # stored values from here up are clipped
    near_ceiling: float  # and from here up, they may be
    variances: Array  # of a typical pixel, in each channel
    statistics: Array  # see `_statistics`

    @classmethod
    def of(cls, part: Part, kernel: Array, settings: Settings, known: Recording | None) -> Recording:
        """One that is `known` already serves, if this shot looks as that one did."""
        statistics = _statistics(part)
        if known and part.image.noise is None:
            low, high, noise = known.statistics
            if (abs(statistics - known.statistics) <= SAME_CAMERA * np.array([high - low, high - low, noise])).all():
                return known
        blocks = choose_sample(part, (1, 1))
        if part.channels > 1 and is_full_scale(white := max(block.values.max() for block in blocks)):
            # Or what was clipped would pass for an area without noise.
            blocks = [replace(b, values=np.where(b.values < NEAR_WHITE * white, b.values, white)) for b in blocks]
        camera = Camera.fit(blocks, part.dtype, kernel, 0.0, settings)
        ceiling = camera.sensor.ceilings[0] - RIPPLE * camera.sensor.quantisation**0.5  # JPEG scatters it
        ceiling = ceiling if settings.saturation is None else min(ceiling, settings.saturation)
        limits = ceiling, ceiling * (NEAR_WHITE if part.channels > 1 else 1)
        # What is clipped may be known from another shot, so glare is left for the merged frame, as stripes are.
        camera = replace(camera, subtracts_lights=False, subtracts_stripes=False)
        unknown = cls(camera, *limits, np.zeros(0), statistics)
        variances = [list(map(thinned, unknown.observe(block).variance)) for block in blocks[::3]]
        return replace(unknown, variances=np.median(variances, (0, 2)))

    def observe(self, block: Block) -> Pixels:
        views = self.camera.observe(block, Convolution(POINT, block.values.shape[1:]))
        values, present = np.stack([view.values for view in views]), np.stack([view.trust > 0 for view in views])
        variance = np.stack([np.broadcast_to(view.variance, view.values.shape) for view in views])
        clipped = (present & (block.values >= self.near_ceiling)).view(np.uint8)
        for channel, (own, view) in enumerate(zip(clipped, views, strict=True)):
            if view.saturated is not None:  # which may be a star's flat top, under no one ceiling
                own[view.saturated] = AT_CEILING
            if own.any():
                own[present[channel] & (block.values[channel] >= self.ceiling)] = AT_CEILING
                own *= _is_bright(own > 0, values[channel], variance[channel])
        np.maximum(clipped, clipped.any(0), out=clipped)  # a camera mixes each colour into the others
        return Pixels(values, variance, present, clipped)


class Exposure:
    """A shot that has been opened. Without a `kernel`, its blur is still to be estimated."""

    def __init__(self, shot: Shot, kernel: Array | None, settings: Settings, first: Exposure | None = None) -> None:
        self.image, self.world, self.field = shot.open(), shot.world(), shot.field
        self.kernel, self.is_blind = POINT if kernel is None else kernel, kernel is None
        self.parts = parts = split(self.image, [2])
        self.shape = parts[0].shape
        like = (
            first if first and (first.image.shape, first.parts[0].dtype) == (self.image.shape, parts[0].dtype) else None
        )
        self.patterns: list[FixedPattern] = like.patterns if like else [FixedPattern()] * len(parts)
        self.recordings: list[Recording] = [
            Recording.of(
                part, SHARPEST_UNKNOWN if kernel is None else kernel, settings, like.recordings[n] if like else None
            )
            for n, part in enumerate(parts)
        ]
        self.variances = np.array([each.variances for each in self.recordings])

    def read(self, plane: int, region: Region) -> Pixels:
        pixels = padded(
            self.recordings[plane].observe(self._block(plane, inside(region, self.shape))), region, self.shape
        )
        if self.field is not None:
            pixels.variance[:, (self.field + 1 - region[0].start) % 2 :: 2] *= INTERPOLATED
        return pixels

    def light(self, plane: int, region: Region) -> tuple[Array, Array]:
        """Quicker than `read`: the values, which may not be finite, and where they are clipped."""
        recording, stored = self.recordings[plane], self._block(plane, region).values
        values = recording.camera.units.decode(stored).astype(np.float32, copy=False)
        clipped = stored >= recording.near_ceiling
        for channel in np.flatnonzero(clipped.any((1, 2))):
            clipped[channel] &= _is_bright(clipped[channel], values[channel], recording.variances[channel])
        return values, clipped

    def _block(self, plane: int, region: Region) -> Block:
        return self.patterns[plane].removed(self.parts[plane], region, self.recordings[plane].ceiling)


def _is_bright(clipped: Array, values: Array, variance: Array) -> Array:
    """False on and beside a plain area just under the ceiling, such as paper, where it is only noise that clips.

    To leave those pixels out would darken the rest.
    """
    solid, plain = ~dilated(~clipped), np.zeros_like(clipped)
    rows, columns = np.nonzero(clipped & ~solid)
    down, across = (at + by for at, by in zip((rows, columns), np.mgrid[-1:2, -1:2].reshape(2, 9, 1), strict=True))
    darkest = values[down.clip(0, len(values) - 1), across.clip(0, values.shape[1] - 1)].min(0)
    noise = np.broadcast_to(variance, values.shape)[rows, columns]
    plain[rows, columns] = (values[rows, columns] - darkest) ** 2 < PLAIN**2 * noise
    return ~dilated(plain, 3) | dilated(solid)


def _statistics(part: Part) -> Array:
    """Of each channel's middle: a dark and a bright level, and the size of its finest detail, which is mostly noise."""
    middle = tuple(slice(max(0, (n - PROBE) // 2), (n + PROBE) // 2) for n in part.shape)
    rows = part.read(middle).values[:, ::8].astype(float)
    rows = np.where(np.isfinite(rows), rows, 0)
    finest = np.sort(abs(np.diff(rows, min(4, rows.shape[-1] - 1))).reshape(len(rows), -1))
    return np.vstack([np.quantile(rows, [0.05, 0.99], (1, 2)), finest[:, : 1 + 3 * finest.shape[1] // 4].mean(1)])


def inside(region: Region, shape: Shape) -> Region:
    """The part of `region` that is in the frame; failing that, the nearest pixel."""
    starts = [min(max(span.start, 0), n - 1) for span, n in zip(region, shape, strict=True)]
    return tuple(slice(at, max(at + 1, min(s.stop, n))) for at, s, n in zip(starts, region, shape, strict=True))


def padded(pixels: Pixels, region: Region, shape: Shape) -> Pixels:
    """Extend what was read `inside` a region to all of it, with absent pixels."""
    place, sides = relative(inside(region, shape), region), shape_of(region)
    if shape_of(place) == sides:
        return pixels

    def extended(planes: Array) -> Array:
        larger = np.zeros((len(planes), *sides), planes.dtype)
        if all(0 <= span.start < n for span, n in zip(place, sides, strict=True)):
            larger[:, *place] = planes
        return larger

    return pixels.map(extended)
