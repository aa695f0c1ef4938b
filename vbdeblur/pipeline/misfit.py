"""What is done when the PSF that was given fits badly: be gentler, widen the variance, and name a better one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.noise import Noise
from vbdeblur.model.source import Source
from vbdeblur.model.spectrum import fit_spectra
from vbdeblur.optics.measured import mean_reach
from vbdeblur.optics.psf import PSF
from vbdeblur.solvers.emission.pointedness import fineness

SLIGHT = 0.33  # a PSF with this much of its light in one pixel can do little harm
DOUBTFUL = 0.1  # of `PsfError.peak`: from this, a better PSF is sought
GROSS = 4.0  # of `_excess`
BRIGHT, FINEST = 20, 1.5  # the image's variance over the noise's, and the `fineness` that no scene of light has
WIDER = 1.1
LEFT_OVER = 4.0  # the doubt from the blur that a narrow PSF leaves, per share of its width
MOST_DOUBT = 1.5


@dataclass(frozen=True)
class Misfit:
    doubt: float = 0.0  # see `PSF.doubt`
    restraint: float = 1.0  # the share of the sharpening that the default keeps
    notices: tuple[Notice, ...] = ()

    @classmethod
    def of(cls, source: Source, psf: PSF, sample: Sequence[Likelihood]) -> Misfit | None:
        """None if the image bears the PSF out after all, so that what the spectrum showed was a quirk of the scene."""
        if psf.is_confirmed:
            return None
        spectra = sample[0].spectra
        error = min(spectra.psf_error.peak, MOST_DOUBT)
        gross = error > DOUBTFUL and _excess(sample[0]) > GROSS
        suspect = gross or ((error > DOUBTFUL or spectra.soft) and psf.kernel.max() <= SLIGHT)
        if not suspect or psf.matrix or psf.origin == "estimate" or psf.kernel.ndim > 2:
            return cls(error)
        from vbdeblur.blind import better_psf

        if (better := better_psf(source, psf, gross)) is psf:
            return None
        if better:
            wider = math.hypot(*mean_reach(better.kernel)) / math.hypot(*mean_reach(psf.kernel))
            if wider < WIDER and error <= DOUBTFUL:  # the scene looked soft, which a narrower PSF doesn't explain
                return cls(error)
            remedy = f"--psf {better.spec} fits better" if better.kernel.size > 1 else "the image looks sharp already"
            # The default is bolder than a linear filter, the more so the worse the PSF.
            restraint = _restraint(sample, better.kernel) * min(wider, 1) / (1 + error**2)
            restraint = restraint if error > DOUBTFUL else 1.0  # too narrow a PSF only leaves the image soft
            return cls(
                min(max(error + LEFT_OVER * max(wider - 1, 0), 1 - restraint), MOST_DOUBT), restraint, _notice(remedy)
            )
        return cls(error, notices=_notice("try a narrower one") if gross else ())

    @classmethod
    def of_light(cls, psf: PSF, sample: Sequence[Likelihood]) -> Misfit:
        """Points on a haze have the spectrum of a photograph under too wide a PSF. But nothing is finer than points."""
        if psf.matrix or psf.origin == "estimate" or psf.kernel.ndim > 2 or psf.kernel.max() > SLIGHT:
            return cls()
        bright = np.var([data.values for data in sample]) > BRIGHT * sample[0].spectra.variance
        if bright and (ratio := fineness(sample)) > FINEST:
            return cls(min(ratio**0.5 - 1, MOST_DOUBT), notices=_notice("try a narrower one, or --psf auto"))
        return cls()


def _excess(data: Likelihood) -> float:
    """The power that the PSF would have erased, over what it and the noise explain, where that is most."""
    grid, spectra = Grid((64, 64), data.kernel.shape), data.spectra
    scene = spectra.scene(grid.laplacian)
    explained = scene * power(grid.transfer(data.kernel)) + spectra.noisiness * spectra.random(grid.laplacian)
    return float(np.quantile(spectra.psf_error.power(grid.laplacian) * scene / explained, 0.97))


def _notice(remedy: str) -> tuple[Notice, ...]:
    return (
        Notice("psf-misfit", f"The PSF fits the image badly, so the result is less sharp and less sure: {remedy}."),
    )


def _restraint(sample: Sequence[Likelihood], rival: Array) -> float:
    """The share of a linear restoration's change that would leave the least error, were `rival` the true PSF."""
    told, grid = sample[0].spectra, Grid((128, 128), sample[0].kernel.shape)
    true = fit_spectra(
        [data.values for data in sample], rival, Noise(told.variance, doubt=0), [data.weights for data in sample]
    )
    given, actual, noise = grid.transfer(sample[0].kernel), grid.transfer(rival), told.noise(grid.laplacian)
    wiener = given.conj() / (power(given) + noise / told.scene(grid.laplacian))
    change = wiener + (1 - told.random(grid.laplacian) / noise) * (1 - given * wiener) - 1
    scene = true.scene(grid.laplacian)
    useful = grid.mean(scene * ((1 - actual) * (actual * change).conj()).real - true.variance * change.real)
    return float(np.clip(useful / (grid.mean((scene * power(actual) + true.variance) * power(change)) + 1e-30), 0, 1))
