"""What the image says about a PSF that the user gave."""

from __future__ import annotations

import numpy as np
from scipy import optimize

from vbdeblur.blind import kernels
from vbdeblur.blind.evidence import NO_BLUR, NO_SOFTNESS, Candidate, Periodogram
from vbdeblur.blind.parametric import FAMILIES, fit_family
from vbdeblur.blind.regions import best_crops, tiles
from vbdeblur.model.source import Source
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF

SMALLEST_SIDE, CROP_SIDE = 64, 256


def better_psf(source: Source, psf: PSF) -> PSF | None:
    """A formula that explains the image clearly better than `psf` does. Its `spec` is gauss:0 for a sharp image."""
    if psf.kernel.ndim != 2 or min(source.shape) < SMALLEST_SIDE:
        return None
    crops = tiles(source, max(CROP_SIDE, 5 * max(psf.kernel.shape)), 4)[:1]
    if not crops:
        return None
    periodogram, widest = Periodogram(crops), min(2 * max(psf.kernel.shape), min(crops[0].values.shape) // 4)
    sharp = Candidate(NO_BLUR, "gauss:0", periodogram.unblurred.nats + periodogram.chance / 2)
    rival = max(sharp, *(fit_family(name, periodogram, widest) for name in FAMILIES), key=lambda each: each.nats)
    if rival.nats < periodogram.score(psf.kernel).nats + periodogram.chance / 2:
        return None
    return PSF(rival.kernel, "estimate", rival.spec, ESTIMATE_DOUBT)


def refine_psf(source: Source, psf: PSF) -> PSF:
    crops = best_crops(source)
    if not crops:
        return psf
    periodogram = Periodogram(crops)
    found = optimize.minimize_scalar(
        lambda log: -periodogram.score(kernels.enlarge(psf.kernel, np.exp(log)), softness=NO_SOFTNESS).nats,
        bounds=(-0.5, 0.5),
        options={"xatol": 0.01},
    )
    return PSF(kernels.enlarge(psf.kernel, np.exp(found.x)), "estimate", None, ESTIMATE_DOUBT)
