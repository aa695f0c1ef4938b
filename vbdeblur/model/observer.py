"""From a block of an image to what the solvers read: a likelihood for each channel, or for luma and each chroma."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.stencils import free_laplacian
from vbdeblur.model import jpeg
from vbdeblur.model.camera import Camera, View
from vbdeblur.model.colour import LUMA_CHROMA, mix, to_luma_chroma
from vbdeblur.model.fringes import Defringer
from vbdeblur.model.likelihood import Levels, Likelihood
from vbdeblur.model.noise import Noise
from vbdeblur.model.source import Block
from vbdeblur.model.spectrum import LEAST_PSF_ERROR, Spectra, fit_spectra, taper
from vbdeblur.model.units import thinned
from vbdeblur.operators.base import Operator
from vbdeblur.operators.field import Field

COARSE = 2.5  # pixels
MUCH_CLIPPED = 0.15  # of an image
# The error in a PSF's transfer function, over its `PSF.doubt`; and beside lights, which ripple.
IN_SPECTRUM = 0.08, 0.25


@dataclass(frozen=True)
class Observer:
    camera: Camera
    operator: Operator  # of the whole image
    kernel: Array  # with the operator's mean power spectrum, where the detail is
    defringer: Defringer | None = None
    as_luma_chroma: bool = False
    typical: tuple[float, ...] = ()  # per stored channel: the noise's variance in a pixel of weight 1
    noisiness: float = 1.0  # see `Spectra`
    known: bool = False  # the user gave the noise
    seen: tuple[Block, list[View]] | None = None  # a small image is its own sample, and need not be observed twice

    def calibrated(self, sample: Sequence[Block]) -> tuple[Observer, list[list[View]]]:
        """With its views of the sample."""
        views = thread_map(self.views, sample)
        variances = [np.concatenate([thinned(v.variance) for v in channel]) for channel in zip(*views, strict=True)]
        typical = tuple(float(np.median(variance)) for variance in variances)
        means = [variance.clip(None, np.quantile(variance, 0.99)).mean() for variance in variances]
        known = self.camera.given is not None or sample[0].noise is not None
        seen = (replace(sample[0], values=sample[0].values.copy()), views[0]) if len(sample) == 1 else None
        if known:  # a map may give a few pixels any noise at all
            means = [np.exp(np.log(variance).mean(dtype=float)) for variance in variances]
        noisiness = float(np.mean(np.divide(means, typical)).round(3))
        field = self.operator.field
        kernel = _kernel_of_detail(field, sample, views) if field and self.kernel.ndim == 2 else self.kernel
        return replace(self, kernel=kernel, typical=typical, noisiness=noisiness, known=known, seen=seen), views

    def views(self, block: Block) -> list[View]:
        if (
            self.seen
            and self.seen[0].origin == block.origin
            and np.array_equal(self.seen[0].values, block.values, True)
        ):
            return self.seen[1]
        operator = self.operator.crop(block.region)
        block = without_empty_rows(block, operator)
        return self.camera.observe(self.defringer(block) if self.defringer else block, operator)

    def likelihoods(self, block: Block, views: Sequence[View], spectra: Sequence[Spectra]) -> list[Likelihood]:
        operator = self.operator.crop(block.region)
        values, weights = self._channels(views)
        units, mixed = self.camera.units, self.as_luma_chroma
        offsets = (units.offset / units.scale).astype(np.float32)
        offsets = mix(LUMA_CHROMA, offsets) if mixed else offsets
        if operator.field:  # the offset was taken from the data, and a field doesn't keep an even scene quite even
            values = values - offsets * np.float32(operator.flat_field - 1)
        bounds = [None if view.saturated is None else view.saturated.astype(np.float32) for view in views]
        if mixed:  # were only some colours clipped, a brighter luma would lighten the others too
            blown = [bound for bound in bounds if bound is not None]
            bounds = [np.prod(blown, 0) if len(blown) == 3 else None, None, None]

        def likelihood(channel: int) -> Likelihood:
            black, luma = (-float(offsets.flat[index]) for index in (channel, 0 if mixed else channel))
            levels = Levels(black, luma, luma + 1 / units.scale) if units.white else None
            data = Likelihood(values[channel], weights[channel], operator, spectra[channel], self.known, block.origin)
            return replace(data, saturated=bounds[channel], levels=levels)

        return [likelihood(channel) for channel in range(len(values))]

    def spectra(self, views: Sequence[Sequence[View]], exact_psf: bool = False) -> list[Spectra]:
        """Of each solved channel. Chroma's noise is measured anew, since a camera ties the colours' noise together."""
        camera, typical = self.camera, np.array(self.typical)
        # Rounding happened in stored units, and has been stretched as the noise has.
        stretch = float(np.mean(typical / [noise.typical for noise in camera.noises])) if camera.units.white else 1
        rounding, quantisation = (
            stretch * v / camera.levels.scale**2 for v in (camera.sensor.rounding, camera.sensor.quantisation)
        )
        coarseness: Sequence[float] = [sum(jpeg.IN_LUMA_CHROMA) if len(typical) == 3 else 1] * len(typical)
        if self.as_luma_chroma:
            typical, rounding, coarseness = LUMA_CHROMA**2 @ typical, rounding / 3, jpeg.IN_LUMA_CHROMA
        unclipped = [[replace(view, trust=view.trust * ~view.flags["clipped"]) for view in crop] for crop in views]
        values, weights = (np.stack(part, 1) for part in zip(*map(self._channels, unclipped), strict=True))

        # One periodogram can't judge a field, nor a PSF whose blur was largely clipped away.
        exact_psf |= self.operator.field is not None or bool(
            np.mean([crop[0].flags["clipped"] for crop in views]) > MUCH_CLIPPED
        )

        def fit(channel: int, luma: Spectra | None = None) -> Spectra:
            noise: Noise | None = replace(camera.noises[channel], typical=float(typical[channel]))
            if self.known or not weights[channel].any():  # a drawing in pure colours is clipped everywhere
                noise = Noise(float(typical[channel]), doubt=0)
            elif self.as_luma_chroma:
                noise = None
            own = list(values[channel]), self.kernel, noise, list(weights[channel])
            return fit_spectra(*own, rounding, coarseness[channel] * quantisation, luma, exact_psf)

        first = fit(0)
        others = thread_map(
            lambda channel: fit(channel, first if self.as_luma_chroma else None), range(1, len(typical))
        )
        least_error = (
            LEAST_PSF_ERROR
            + (IN_SPECTRUM[any(v.lights is not None for crop in views for v in crop)] * camera.psf_doubt) ** 2
        )
        return [
            replace(own, psf_error=replace(own.psf_error, expected=least_error), noisiness=self.noisiness)
            for own in (first, *others)
        ]

    def _channels(self, views: Sequence[View]) -> tuple[Array, Array]:
        values = np.stack([view.values for view in views])
        weights = np.stack([view.weights(typical) for view, typical in zip(views, self.typical, strict=True)])
        if self.as_luma_chroma:
            return to_luma_chroma(values, weights, np.array(self.typical, np.float32))
        return values, weights


def without_empty_rows(block: Block, operator: Operator) -> Block:
    """Values that the block's operator leaves out are missing."""
    empty = operator.empty_rows
    return block if empty is None else replace(block, values=np.where(empty, np.float32("nan"), block.values))


def _kernel_of_detail(field: Field, sample: Sequence[Block], views: Sequence[Sequence[View]]) -> Array:
    """The spectrum shows the kernels that lie over the detail. Coarse detail, which all pass, says where that is."""
    shares = np.full(field.kernels.shape[:2], 1e-12)
    for block, channels in zip(sample, views, strict=True):
        coarse = ndimage.gaussian_filter(channels[len(channels) // 2].values, COARSE)
        shares += field.shares((free_laplacian(coarse) * taper(coarse.shape)) ** 2, block.origin)
    return field.weighted_kernel(shares / shares.sum())
