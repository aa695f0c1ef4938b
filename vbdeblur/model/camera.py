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
from vbdeblur.model.flat_tops import full_wells
from vbdeblur.model.lights import Lights, find_lights
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.noise import Noise
from vbdeblur.model.sensor import Sensor
from vbdeblur.model.source import Block
from vbdeblur.model.spectrum import QUIETEST
from vbdeblur.model.stripes import Stripes, without_stripes
from vbdeblur.model.units import Units, thinned
from vbdeblur.operators.base import Operator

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
    saturated: Array | None = None  # pixels at the ceiling, if any: the light there may have been any brighter
    stripes: Stripes | None = None  # what is left of them in `values`

    def weights(self, typical: float) -> Array:
        return (self.trust * (np.float32(typical) / self.variance)).astype(np.float32, copy=False)


@dataclass(frozen=True)
class Camera:
    sensor: Sensor
    levels: Units  # the noise is measured on the stored values, before any tone curve is undone
    units: Units
    noises: tuple[Noise, ...]  # per channel, in `levels`
    given: float | None  # the user's standard deviation
    saturation: float | None  # the user's level
    kernel: Array
    psf_doubt: float
    subtracts_lights: bool  # at first only in a photograph: elsewhere they may be stars, which the prior should see
    subtracts_stripes: bool = True

    @classmethod
    def fit(
        cls, sample: Sequence[Block], dtype: np.dtype, kernel: Array, psf_doubt: float, settings: Settings
    ) -> Camera:
        sensor = Sensor.of(sample, dtype, kernel, settings)
        kept = [np.isfinite(block.values) & ~sensor.overlaid(block) & ~sensor.wild(block) for block in sample]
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
        return cls(
            sensor,
            levels,
            units,
            noises,
            settings.noise,
            settings.saturation,
            kernel,
            psf_doubt,
            dtype.itemsize == 1 or bool(settings.linear_light),
        )

    def observe(self, block: Block, operator: Operator) -> list[View]:
        """Each channel, given the block's own operator."""
        overlaid, levels = self.sensor.overlaid(block), self.levels.decode(block.values).astype(np.float32, copy=False)
        wild = self.sensor.wild(block)
        deviations = self.given if block.noise is None else block.noise

        def observe(channel: int) -> View:
            given = None
            if deviations is not None:
                own = deviations[channel] if isinstance(deviations, np.ndarray) else deviations
                given = (np.clip(own / self.levels.scale, *DEVIATIONS) ** 2).astype(np.float32)
            view = self._without_outliers(levels[channel], overlaid, wild[channel], self.noises[channel], given)
            view = self._in_light(view, channel) if self.units.white else view
            return self._unclipped(view, block.values[channel], operator, float(self.units.decode(0.0).flat[channel]))

        return thread_map(observe, range(len(levels)))

    def _without_outliers(self, values: Array, overlaid: Array, wild: Array, noise: Noise, given: Array | None) -> View:
        missing = ~np.isfinite(values)
        present, hot = ~(missing | overlaid), wild & ~overlaid
        values = fill_missing(values, present & ~hot)
        values, stripes = without_stripes(values, self.kernel) if self.subtracts_stripes else (values, None)
        variance = noise.variance(values) if given is None else given
        flags = {"missing": missing, "hot": hot, "unblurred": overlaid & ~missing}
        return View(values, variance, (present & ~hot).astype(np.float32), flags, stripes=stripes)

    def _in_light(self, view: View, channel: int) -> View:
        """Undo the tone curve, which stretches the noise too."""
        units = replace(self.units, offset=self.units.offset[channel])
        stored = view.values * np.float32(self.levels.scale) + self.levels.offset[channel].astype(np.float32)
        deviation = np.sqrt(view.variance) * np.float32(self.levels.scale)
        variance = units.decode_deviation(neighbour_mean(stored, 1), deviation) ** 2
        return replace(
            view, values=units.decode(stored).astype(np.float32), variance=variance.astype(np.float32), stripes=None
        )

    def _unclipped(self, view: View, stored: Array, operator: Operator, black: float) -> View:
        """Pixels at the sensor's limits give bounds, not values."""
        values, trust, present, lights = view.values, view.trust, view.trust > 0, None
        top = (stored if present.all() else stored[present]).max(initial=0)
        low = present & (stored == 0) if self.sensor.bottom == 0 else np.zeros_like(present)
        high = present & (stored == top) if float(top) in self.sensor.ceilings else np.zeros_like(present)
        typical, wells = float(np.median(thinned(view.variance))), None
        if self.sensor.has_wells and not is_full_scale(float(top)):
            wells = full_wells(values, typical**0.5, operator.kernel)
        if self.saturation is not None and top >= self.saturation:
            wells = (stored >= self.saturation) | (False if wells is None else wells)
        high = high if wells is None else present & (high | wells)
        if high.any() and self.subtracts_lights:
            lights = find_lights(values, view.weights(typical), high, operator, typical, self.psf_doubt, black)
        if lights:
            trust = trust * view.variance / (view.variance + lights.doubt)
            trust[trust < 1e-6] = 0
            values = fill_missing(values - lights.glare, trust > IGNORED)
        if low.any() or high.any():
            values = past_limits(values, low, high & (trust > IGNORED), np.sqrt(view.variance))
        full = wells is not None or (self.sensor.rounding and is_full_scale(float(top)))
        blown = high if (full or not self.subtracts_lights) and high.any() else None
        return View(values, view.variance, trust, view.flags | {"clipped": low | high}, lights, blown, view.stripes)
