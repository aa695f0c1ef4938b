"""One exposure, read as light with its noise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.settings import Settings
from vbdeblur.model.clipping import find_limits
from vbdeblur.model.hot_pixels import find_spikes, sharpest
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.sample import choose_sample
from vbdeblur.model.units import Units
from vbdeblur.pipeline.parts import Image, Part, split

SHARPEST_UNKNOWN = np.outer([1, 4, 1], [1, 4, 1]) / 36  # stands for a PSF that is still to be estimated
QUIETEST = 1e-7  # noise variance, for an image that spans 1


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


@dataclass(frozen=True)
class Frame:
    """A region of a shot, channels first, in float32."""

    values: Array  # finite: a missing pixel holds a smooth guess
    variance: Array
    present: Array
    clipped: Array


@dataclass(frozen=True)
class Sensor:
    """How one plane, grey or colour, was recorded."""

    part: Part
    units: Units
    ceiling: float  # the stored value that light is clipped to
    variances: Array  # of a typical pixel, per channel
    settings: Settings

    @classmethod
    def of(cls, part: Part, settings: Settings) -> Sensor:
        blocks = choose_sample(part, (1, 1))
        stored = np.stack([block.values for block in blocks], 1)
        finite = [channel[np.isfinite(channel)] for channel in stored]
        units = Units.of(finite, part.dtype, 2, bool(settings.linear_light))
        given = [_given_variance(b.values, b.noise, units, settings) for b in blocks]
        if given[0] is None:
            variances = np.array([_noise(c) for c in np.stack([units.decode(b.values) for b in blocks], 1)])
        else:
            variances = np.median(np.array(given), (0, 2, 3))
        ceiling = find_limits(np.concatenate(finite), part.dtype)[1]
        return cls(part, units, ceiling, variances.clip(QUIETEST).astype(np.float32), settings)

    def read(self, region: Region, spike_ratio: float | None) -> Frame:
        block = self.part.read(region)
        values = self.units.decode(block.values).astype(np.float32)
        present = np.isfinite(values)
        values = _filled(values, present)
        variance = _given_variance(block.values, block.noise, self.units, self.settings)
        if variance is None:
            variance = np.broadcast_to(self.variances[:, None, None], values.shape)
        if spike_ratio and (hot := find_spikes(values, np.sqrt(variance), spike_ratio)).any():
            present &= ~hot
            values = _filled(values, present)
        return Frame(values, variance, present, present & (block.values >= self.ceiling))


class Exposure:
    """A shot that has been opened."""

    def __init__(self, shot: Shot, kernel: Array | None, settings: Settings) -> None:
        self.image, self.world, self.kernel, self.settings = shot.open(), shot.world(), kernel, settings
        self.sensors = [Sensor.of(part, settings) for part in split(self.image, [2])]

    @property
    def shape(self) -> Shape:
        return self.sensors[0].part.shape

    @cached_property
    def spike_ratio(self) -> float | None:
        kernel = SHARPEST_UNKNOWN if self.kernel is None else self.kernel
        return None if self.settings.keep_hot_pixels or kernel.max() > 0.9 else sharpest(kernel)

    def read(self, plane: int, region: Region) -> Frame:
        return self.sensors[plane].read(region, self.spike_ratio)


def _given_variance(stored: Array, deviations: Array | None, units: Units, settings: Settings) -> Array | None:
    deviation = settings.noise if deviations is None else deviations
    if deviation is None:
        return None
    variance = (units.decode_deviation(np.nan_to_num(stored), deviation) ** 2).astype(np.float32).clip(1e-20)
    return np.broadcast_to(variance, stored.shape)


def _filled(values: Array, present: Array) -> Array:
    return values if present.all() else np.stack(list(map(fill_missing, values, present)))


def _noise(crops: Array) -> float:
    fine = np.diff(np.diff(np.where(np.isfinite(crops), crops, np.nan), 2, -1), 2, -2) ** 2 / 36
    h, w = (n // 8 for n in fine.shape[1:])
    blocks = fine[:, : 8 * h, : 8 * w].reshape(len(fine), h, 8, w, 8).mean((2, 4))
    blocks = blocks[blocks > 0]
    return 1.04 * float(np.median(blocks)) if blocks.size else 0.0
