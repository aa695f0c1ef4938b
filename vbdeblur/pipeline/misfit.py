"""What is done when the PSF that was given fits badly: be gentler, widen the variance, and name a better one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.source import Source
from vbdeblur.model.spectrum import fit_spectra
from vbdeblur.optics.measured import mean_reach
from vbdeblur.optics.psf import PSF

SLIGHT = 0.33  # a PSF with this much of its light in one pixel can do little harm
DOUBTFUL, POOR = 0.1, 0.3  # of `Spectra.peak_error`: from the first, a better PSF is sought; the second is always told
WIDER = 1.1
LEFT_OVER = 5.0  # the doubt from the blur that a narrow PSF leaves, per share of its width
MOST_DOUBT = 1.5


@dataclass(frozen=True)
class Misfit:
    doubt: float = 0.0  # see `PSF.doubt`
    restraint: float = 1.0  # the share of the sharpening that the default keeps
    notices: tuple[Notice, ...] = ()

    @classmethod
    def of(cls, source: Source, psf: PSF, sample: Sequence[Likelihood]) -> Misfit | None:
        """None if no rival bears out what the spectrum suggested, which was then a quirk of the scene."""
        spectra = sample[0].spectra
        error = min(spectra.peak_error, MOST_DOUBT)
        suspect = (error > DOUBTFUL or spectra.soft) and psf.kernel.max() <= SLIGHT
        if not suspect or psf.origin == "estimate" or psf.kernel.ndim > 2:
            return cls(error)
        from vbdeblur.blind import better_psf
        from vbdeblur.blind.given import SMALLEST_SIDE

        if better := better_psf(source, psf):
            wider = float(np.hypot(*mean_reach(better.kernel)) / np.hypot(*mean_reach(psf.kernel)))
            remedy = f"--psf {better.spec} fits better" if better.kernel.size > 1 else "the image looks sharp already"
            if wider > WIDER:
                error = min(error + LEFT_OVER * (wider - 1), MOST_DOUBT)
            return cls(error, _restraint(sample, better.kernel), _notice(remedy))
        if min(source.shape) >= SMALLEST_SIDE:
            return None
        return cls(error, notices=_notice("try a narrower one") if error > POOR else ())


def _notice(remedy: str) -> tuple[Notice, ...]:
    return (
        Notice("psf-misfit", f"The PSF fits the image badly, so the result is less sharp and less sure: {remedy}."),
    )


def _restraint(sample: Sequence[Likelihood], rival: Array) -> float:
    """The share of a linear restoration's change that would leave the least error, were `rival` the true PSF."""
    told, grid = sample[0].spectra, Grid((128, 128), sample[0].kernel.shape)
    true = fit_spectra([data.values for data in sample], rival, told.variance, [data.weights for data in sample])
    given, actual, noise = grid.transfer(sample[0].kernel), grid.transfer(rival), told.noise(grid.laplacian)
    wiener = given.conj() / (power(given) + noise / told.scene(grid.laplacian))
    change = wiener + (1 - told.random(grid.laplacian) / noise) * (1 - given * wiener) - 1
    scene = true.scene(grid.laplacian)
    useful = grid.mean(scene * ((1 - actual) * (actual * change).conj()).real - true.variance * change.real)
    return float(np.clip(useful / (grid.mean((scene * power(actual) + true.variance) * power(change)) + 1e-30), 0, 1))
