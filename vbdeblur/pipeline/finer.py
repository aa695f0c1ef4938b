"""`scale`: a result on a grid finer than the data's. The plan is made on the data's grid, and carried over."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import PsfError, Spectra
from vbdeblur.model.wiener import Wiener
from vbdeblur.operators.base import Operator
from vbdeblur.optics.finer import sampled_operator
from vbdeblur.optics.psf import PSF
from vbdeblur.solvers.base import Posterior

# A prior finds edges twice as fine as the data show, so from this frequency up they speak of the fine grid.
HALF_NYQUIST = 0.25
NEGLIGIBLE = 0.02  # of the Wiener filter's error: what it recovers there, if the fine grid is not worth solving on


@dataclass(frozen=True)
class FineGrid:
    operator: Operator  # of the whole image, from the fine scene
    interpolates: bool  # the data show nothing finer than their pixels, so the solve is on those

    @classmethod
    def suiting(cls, psf: PSF, shape: Shape, scale: int, sample: Likelihood, peaked: bool) -> FineGrid:
        """A `peaked` prior places its points to a fraction of a pixel under any blur."""
        model = Wiener.of(sample.operator, sample.spectra)
        finest = np.maximum(*(abs(f) for f in model.grid.frequencies[-2:])) > HALF_NYQUIST
        recovered = model.grid.mean((model.scene - model.error) * finest)
        return cls(sampled_operator(psf, shape, scale), recovered < NEGLIGIBLE * model.variance and not peaked)

    def likelihood(self, data: Likelihood) -> Likelihood:
        """The same data, as they speak of the fine scene. A guide that was solved on the fine grid is kept."""
        region = tuple(slice(at, at + n) for at, n in zip(data.origin, data.values.shape, strict=True))
        operator, guide = self.operator.crop(region), data.guide
        if guide is not None and guide.shape != operator.output_shape:
            guide = interpolated(guide, operator.scale)
        return replace(data, operator=operator, spectra=finer_spectra(data.spectra, operator.scale), guide=guide)

    def posterior(self, data: Likelihood, coarse: Posterior) -> Posterior:
        """From one on the data's grid. The detail that it can't hold adds to the variance."""
        fine, variance = self.likelihood(data), coarse.variance
        if variance is not None:
            # The data can't have shown that the scene's power falls any faster out there.
            errors = [Wiener.of(each.operator, replace(each.spectra, rolloff=0.0)).variance for each in (fine, data)]
            zoom = [1] * (variance.ndim - 2) + [fine.operator.scale] * 2
            variance = max(errors[0] / errors[1], 1) * ndimage.zoom(
                variance, zoom, order=1, mode="nearest", grid_mode=True
            )
        return Posterior(interpolated(coarse.mean, fine.operator.scale), variance, coarse.converged, coarse.diagnostics)


def finer_spectra(spectra: Spectra, scale: int) -> Spectra:
    """The same scene and noise, per pixel of the fine grid, on which each frequency's L is scale² times less."""
    area, error = scale**2, spectra.psf_error
    return replace(
        spectra,
        amplitude=spectra.amplitude * area ** (1 - spectra.slope),
        rolloff=spectra.rolloff * area,
        plateau=spectra.plateau / area,
        white=float(spectra.random(np.array(2.0))),  # in the middle of the data's band
        smeared=0.0,
        quantisation=0.0,
        psf_error=PsfError(error.expected / area, error.found / area, error.decay * area, error.knee / area),
    )


def interpolated(planes: Array, scale: int) -> Array:
    """On their last two axes, by padding the cosine transform."""
    if scale == 1:
        return planes
    sides = [scale * n for n in planes.shape[-2:]]
    return fft.idctn(fft.dctn(planes, axes=(-2, -1), norm="forward"), s=sides, axes=(-2, -1), norm="forward")


def on_fine_grid(region: Region, axes: str, scale: int) -> Region:
    """Where a region of an image with those axes is in its result."""
    factors = (scale if name in "YX" else 1 for name in axes)
    return tuple(slice(by * span.start, by * span.stop) for span, by in zip(region, factors, strict=True))
