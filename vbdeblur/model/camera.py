"""An image's faults, estimated once and then expressed as values and weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.stencils import neighbour_mean
from vbdeblur.model.clipping import is_full_scale, past_limits
from vbdeblur.model.hot_pixels import find_spikes, sharpest
from vbdeblur.model.lights import Lights, find_lights
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.noise import Noise
from vbdeblur.model.sensor import Sensor
from vbdeblur.model.source import Block
from vbdeblur.model.spectrum import QUIETEST
from vbdeblur.model.units import Units, thinned
from vbdeblur.operators.base import Operator

UNBLURRED = 0.9  # a PSF with this much of its light in one pixel allows any spike but a wild one
WILD = 1e4  # times the image's range
DEVIATIONS = 1e-10, 1e4  # of given noise, over the image's range: beyond them nothing changes, and float32 overflows
IGNORED = 0.01  # a pixel with less weight than this holds a guess


@dataclass(frozen=True)
class View:
    """One channel of a block, in `Camera.units`."""

    values: Array
    variance: Array  # of the noise: one for all the pixels, or one each
    trust: Array  # 0 where a pixel is missing, and under 1 where a light's glare was taken out of it
    flags: dict[str, Array]  # "missing", "hot", "clipped" and "unblurred"
    lights: Lights | None = None  # taken out of `values`, and to be put back into the result
    blown: Array | None = None  # pixels at the ceiling, if any: the light there may have been any brighter

    def weights(self, typical: float) -> Array:
        return (self.trust * (np.float32(typical) / self.variance)).astype(np.float32, copy=False)


@dataclass(frozen=True)
class Camera:
    sensor: Sensor
    levels: Units  # the noise is measured on the stored values, before any tone curve is undone
    units: Units
    noises: tuple[Noise, ...]  # per channel, in `levels`
    given: float | None  # the user's standard deviation
    spike_ratio: float | None  # None keeps hot pixels
    keeps_spikes: bool
    psf_doubt: float

    @classmethod
    def fit(
        cls, sample: Sequence[Block], dtype: np.dtype, kernel: Array, psf_doubt: float, settings: Settings
    ) -> Camera:
        sensor = Sensor.of(sample, dtype, kernel)
        kept = [np.isfinite(block.values) & ~sensor.overlaid(block) for block in sample]
        channels = [
            np.concatenate([block.values[channel][use[channel]] for block, use in zip(sample, kept, strict=True)])
            for channel in range(len(sample[0].values))
        ]
        if not any(map(len, channels)):
            channels = [np.nan_to_num(channel).ravel() for channel in sample[0].values]
        levels = Units.of(channels, dtype, kernel.ndim, False)
        units = Units.of(channels, dtype, kernel.ndim, True) if settings.linear_light else levels
        scaled = (n.rescaled(offset, levels.scale) for n, offset in zip(sensor.noises, levels.offset.flat, strict=True))
        noises = tuple(noise if noise.typical > QUIETEST else Noise(QUIETEST) for noise in scaled)
        ratio = None if kernel.max() > UNBLURRED else sharpest(kernel)
        return cls(sensor, levels, units, noises, settings.noise, ratio, settings.keep_hot_pixels, psf_doubt)

    def observe(self, block: Block, operator: Operator) -> list[View]:
        """Each channel, given the block's own operator."""
        overlaid, levels = self.sensor.overlaid(block), self.levels.decode(block.values).astype(np.float32, copy=False)
        deviations = self.given if block.noise is None else block.noise

        def observe(channel: int) -> View:
            given = None
            if deviations is not None:
                own = deviations[channel] if isinstance(deviations, np.ndarray) else deviations
                given = (np.clip(own / self.levels.scale, *DEVIATIONS) ** 2).astype(np.float32)
            view = self._without_faults(levels[channel], overlaid, self.noises[channel], given)
            view = self._in_light(view, channel) if self.units.white else view
            return self._unclipped(view, block.values[channel], operator)

        return thread_map(observe, range(len(levels)))

    def _without_faults(self, values: Array, overlaid: Array, noise: Noise, given: Array | None) -> View:
        missing = ~np.isfinite(values)
        present, hot = ~(missing | overlaid), np.zeros_like(missing)
        values = fill_missing(values, present)
        variance = noise.variance(values) if given is None else given
        if not self.keeps_spikes:
            # A few photons have a long tail, and so has JPEG's rounding.
            tail = 1.5 * noise.gain + 3 * self.sensor.quantisation**0.5 / self.levels.scale
            deviation = np.sqrt(variance) + np.float32(tail)
            hot = find_spikes(values, deviation, self.spike_ratio) if self.spike_ratio else abs(values) > WILD
            hot &= present
        if hot.any():
            values = fill_missing(values, present & ~hot)
            variance = noise.variance(values) if given is None else given
        flags = {"missing": missing, "hot": hot, "unblurred": overlaid & ~missing}
        return View(values, variance, (present & ~hot).astype(np.float32), flags)

    def _in_light(self, view: View, channel: int) -> View:
        """Undo the tone curve, which stretches the noise too."""
        units = replace(self.units, offset=self.units.offset[channel])
        stored = view.values * np.float32(self.levels.scale) + self.levels.offset[channel].astype(np.float32)
        deviation = np.sqrt(view.variance) * np.float32(self.levels.scale)
        variance = units.decode_deviation(neighbour_mean(stored, 1), deviation) ** 2
        return replace(view, values=units.decode(stored).astype(np.float32), variance=variance.astype(np.float32))

    def _unclipped(self, view: View, stored: Array, operator: Operator) -> View:
        """Pixels at the sensor's limits give bounds, not values."""
        values, trust, present, lights = view.values, view.trust, view.trust > 0, None
        top = (stored if present.all() else stored[present]).max(initial=0)
        low = present & (stored == 0) if self.sensor.bottom == 0 else np.zeros_like(present)
        high = present & (stored == top) if float(top) in self.sensor.ceilings else np.zeros_like(present)
        if high.any():
            typical = float(np.median(thinned(view.variance)))
            lights = find_lights(values, view.weights(typical), high, operator, typical, self.psf_doubt)
        if lights:
            trust = trust * view.variance / (view.variance + lights.doubt)
            trust[trust < 1e-6] = 0
            values = fill_missing(values - lights.glare, trust > IGNORED)
        if low.any() or high.any():
            values = past_limits(values, low, high & (trust > IGNORED), np.sqrt(view.variance))
        blown = high if self.sensor.rounding and is_full_scale(float(top)) and high.any() else None
        return View(values, view.variance, trust, view.flags | {"clipped": low | high}, lights, blown)
