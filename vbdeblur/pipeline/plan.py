"""What was estimated about an image, frozen so that any region of it can be restored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.notices import Notice
from vbdeblur.core.settings import Settings
from vbdeblur.model.camera import Camera, Exposure, Observation
from vbdeblur.model.colour import LUMA_CHROMA, mix, to_luma_chroma
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.source import Block
from vbdeblur.model.spectrum import Spectra
from vbdeblur.model.units import Units
from vbdeblur.pipeline.draws import StandardErrors
from vbdeblur.solvers.base import Findings, Fit

if TYPE_CHECKING:
    from vbdeblur.optics.blur import Blur

ALIGNMENT = 16  # regions that start on multiples of this give the same pixels as the whole image
DEVIATIONS = 1e-10, 1e4  # of given noise, over the image's range: beyond them nothing changes, and float32 overflows


@dataclass(frozen=True)
class Report:
    """What was found out about one source, in its own units."""

    method: str  # with the prior that was chosen, such as "vb:patch"
    noise: float  # a typical pixel's standard deviation
    findings: tuple[Findings, ...]  # the solver's own, per channel solved
    gain: float = 0.0  # noise variance = gain × value + floor, where it depends on the signal
    floor: float = 0.0
    psf_error: float = 0.0  # RMS error of the PSF's transfer function
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Restored:
    """One block's result: channels first, floating point, in the input's units."""

    mean: Array
    variance: Array | None
    converged: bool
    flags: dict[str, Array] = field(default_factory=dict)  # boolean maps, like `mean`: "missing", "hot", "clipped"
    diagnostics: dict[str, float] = field(default_factory=dict)
    errors: StandardErrors | None = None


@dataclass(frozen=True)
class Plan:
    """Small, picklable and safe to share between threads."""

    units: Units
    cameras: tuple[Camera, ...]  # per stored channel
    as_luma_chroma: bool
    spectra: tuple[Spectra, ...]  # per solved channel
    fits: tuple[Fit, ...]
    settings: Settings
    psf_doubt: float  # the error to expect from the PSF, over the change that restoring makes
    report: Report
    field: Blur | None = None  # the whole image's operator, where the kernel varies

    @property
    def halo(self) -> Shape:
        """How far, on each axis, a block must reach past the pixels that are kept from it."""
        return tuple(ALIGNMENT * (2 + k // 8) for k in self.cameras[0].kernel.shape)

    def restore(self, block: Block) -> Restored:
        exposures = exposures_of(block, self.units, self.settings)
        views = [camera.observe(*exposure) for camera, exposure in zip(self.cameras, exposures, strict=True)]
        kernel, known = self.cameras[0].kernel, exposures[0][1] is not None
        channels = solved_channels(views, self.cameras, self.as_luma_chroma)
        blur = self.field and self.field.crop(block.region)
        data = [
            Likelihood(*channel, kernel, spectra, known, block.origin).under(blur)
            for channel, spectra in zip(channels, self.spectra, strict=True)
        ]
        solved = [fit.solve(channel) for fit, channel in zip(self.fits, data, strict=True)]
        mean = np.stack([part.mean for part in solved])
        variance = None
        if self.settings.variance:
            variance = np.stack([np.asarray(part.variance) for part in solved])
            if self.psf_doubt:
                change = (mean - [values for values, _ in channels]) ** 2
                variance += self.psf_doubt**2 * ndimage.uniform_filter(change, 5, axes=range(1, mean.ndim)).clip(0)
        if self.as_luma_chroma:
            back = np.linalg.inv(LUMA_CHROMA)
            mean, variance = mix(back, mean), None if variance is None else mix(back**2, variance)
        for channel, view in enumerate(views):
            if view.lights:
                mean[channel] += view.lights.scene
                if variance is not None:
                    variance[channel] += view.lights.variance
        return Restored(
            self.units.encode(mean),
            None if variance is None else self.units.encode_variance(mean, variance),
            all(part.converged for part in solved),
            {name: np.stack([view.flags[name] for view in views]) for name in views[0].flags},
            solved[0].diagnostics,
            StandardErrors.of(data, solved, np.linalg.inv(LUMA_CHROMA) if self.as_luma_chroma else None),
        )


def exposures_of(block: Block, units: Units, settings: Settings) -> list[Exposure]:
    values = units.decode(block.values).astype(np.float32)
    deviation = settings.noise if block.noise is None else block.noise
    if deviation is None:
        return [(channel, None) for channel in values]
    noise = (units.decode_deviation(np.nan_to_num(block.values), deviation).clip(*DEVIATIONS) ** 2).astype(np.float32)
    return list(zip(values, noise if noise.ndim else [np.asarray(noise)] * len(values), strict=True))


def solved_channels(
    views: Sequence[Observation], cameras: Sequence[Camera], as_luma_chroma: bool
) -> list[tuple[Array, Array]]:
    return to_luma_chroma(views, cameras) if as_luma_chroma else [(view.values, view.weights) for view in views]
