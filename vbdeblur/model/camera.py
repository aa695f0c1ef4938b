"""One stored channel's faults, estimated once and then expressed as values and weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.model.clipping import past_limits
from vbdeblur.model.hot_pixels import find_spikes, sharpest
from vbdeblur.model.lights import Lights, find_lights
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.noise import ShotNoise, Smoother, fit_shot_noise, plain_share
from vbdeblur.model.spectrum import Spectra, fit_spectra, is_slight

GLARE_ERROR = 0.01  # of a PSF that doesn't quite fit, beside lights: it would leave long ripples
UNBLURRED = 0.9  # a PSF with this much of its light in one pixel allows any spike
ROUNDING = 255**-2 / 12  # the noise of 8 bits
Exposure = tuple[Array, Array | None]  # float32 values, not finite where missing; the user's noise variances


@dataclass(frozen=True)
class Observation:
    values: Array
    weights: Array  # relative to the camera's typical noise
    flags: dict[str, Array]
    lights: Lights | None = None  # taken out of `values`, and to be put back into the result


@dataclass(frozen=True)
class Camera:
    kernel: Array
    spectra: Spectra
    bottom: float  # values at the bottom, or at a ceiling that nothing exceeds, are clipped
    ceilings: tuple[float, ...]
    spike_ratio: float | None  # None keeps hot pixels
    shot: ShotNoise | None = None
    textured: bool = False  # the spectrum took texture for noise, so the noise was measured in plain areas

    @classmethod
    def fit(
        cls,
        sample: Sequence[Exposure],
        kernel: Array,
        bottom: float,
        ceilings: tuple[float, ...],
        keep_hot_pixels: bool,
    ) -> tuple[Camera, list[Observation]]:
        """The camera, and its view of the sample. Faults spoil the noise estimate that finds them, so this repeats."""
        given = [noise.mean() for _, noise in sample if noise is not None]
        known = float(np.mean(given)) if given else None
        present = [np.isfinite(values) for values, _ in sample]
        crops = [fill_missing(values, there) for (values, _), there in zip(sample, present, strict=True)]
        spectra = fit_spectra(crops, kernel, known, float(np.mean(present)))
        camera = cls(
            kernel, spectra, bottom, ceilings, None if keep_hot_pixels or kernel.max() > UNBLURRED else sharpest(kernel)
        )
        seen = [camera.observe(*exposure) for exposure in sample]
        repaired = any(view.lights or view.flags["hot"].any() for view in seen)
        if repaired:
            crops = [view.values for view in seen]
            spectra = fit_spectra(crops, kernel, known, float(np.mean(present)))
            if spectra.misshapen and any(view.lights for view in seen):
                spectra = replace(spectra, glare_error=GLARE_ERROR)
            camera = replace(camera, spectra=spectra)
        if known is None:
            faults = ((view.weights < 0.5) | (crop >= ceilings[0]) for view, crop in zip(seen, crops, strict=True))
            camera = camera._with_noise_of(crops, [_clear_of(fault) for fault in faults])
        if repaired or camera.shot or camera.textured:
            seen = [camera.observe(*exposure, view.lights) for exposure, view in zip(sample, seen, strict=True)]
        return camera, seen

    def _with_noise_of(self, crops: Sequence[Array], usable: Sequence[Array]) -> Camera:
        """Check the spectrum's idea of the noise against how it varies from place to place."""
        smoother, typical = Smoother(crops[0].shape, self.kernel, self.spectra), self.spectra.variance
        shot = fit_shot_noise(crops, usable, smoother, typical)
        # With shot noise, zeros are counts rather than bounds.
        camera = replace(self, shot=shot, bottom=-np.inf) if shot else self
        if not is_slight(self.kernel):
            return camera
        share = plain_share(crops, usable, [camera._variance(crop, None) for crop in crops])
        if (
            self.kernel.max() > UNBLURRED
            and not shot
            and (typical > 0.8 * np.var(crops) or len(np.unique(crops)) <= 16)
        ):
            share = 0  # static, dither or lettering: with no blur to tell it from noise, keep it
        if share > 0.7 or typical < ROUNDING:
            return camera
        share = max(share, ROUNDING / typical)
        spectra = fit_spectra(crops, self.kernel, share * typical)
        return replace(camera, spectra=spectra, shot=shot and shot.times(share), textured=True)

    def observe(self, values: Array, noise: Array | None, lights: Lights | None = None) -> Observation:
        """`lights` saves finding them again."""
        missing, typical = ~np.isfinite(values), self.spectra.variance
        values = fill_missing(values, ~missing)
        variance = self._variance(values, noise)
        hot = np.zeros_like(missing)
        if self.spike_ratio:
            hot = find_spikes(values, np.sqrt(variance), self.spike_ratio) & ~missing
        present = ~(missing | hot)
        if hot.any():
            values = fill_missing(values, present)
            variance = self._variance(values, noise)
        weights: Array = (present * np.float32(typical) / variance).astype(np.float32)
        top = float(values.max(where=present, initial=-np.inf))
        low, high = present & (values == self.bottom), present & (values == top) & (top in self.ceilings)
        if lights is None and high.any():
            lights = find_lights(values, weights, high, self.kernel, typical + self.spectra.glare_error / 10)
        if lights:
            weights = weights / (1 + weights * lights.doubt / typical)
            weights[weights < 1e-6] = 0
            values = fill_missing(values - lights.glare, weights > 0.01)
        if low.any() or high.any():
            values = past_limits(values, low, high & (weights > 0.01), np.sqrt(variance))
        return Observation(values, weights, {"missing": missing, "hot": hot, "clipped": low | high}, lights)

    def _variance(self, values: Array, noise: Array | None) -> Array:
        if noise is not None:
            return noise
        if self.shot:
            return self.shot.variance(Smoother(values.shape, self.kernel, self.spectra).expected(values))
        return np.array(self.spectra.variance, np.float32)


def _clear_of(faults: Array) -> Array:
    return ~ndimage.maximum_filter(faults, 5) if faults.any() else ~faults
