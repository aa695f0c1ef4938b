"""What was estimated about an image, frozen so that any region of it can be restored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.notices import Notice
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.model.camera import View
from vbdeblur.model.colour import LUMA_CHROMA, mix
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.observer import Observer
from vbdeblur.model.source import Block
from vbdeblur.model.spectrum import Spectra
from vbdeblur.optics.measured import mean_reach
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.check import check
from vbdeblur.pipeline.draws import StandardErrors, with_stripes
from vbdeblur.pipeline.finer import FineGrid, interpolated
from vbdeblur.pipeline.misfit import Misfit
from vbdeblur.solvers import abilities
from vbdeblur.solvers.base import Findings, Fit, Posterior

if TYPE_CHECKING:
    from vbdeblur.pipeline.fusing import Fusion

ALIGNMENT = 16  # regions that start on multiples of this give the same pixels as the whole image


@dataclass(frozen=True)
class Report:
    """What was found out about one source, in its own units."""

    method: str  # with the prior that was chosen, such as "vb:patch"
    noise: float  # a typical pixel's standard deviation
    findings: tuple[Findings, ...]  # the solver's own, per channel solved
    gain: float = 0.0  # noise variance = gain × value + floor, where it depends on the signal
    floor: float = 0.0
    psf_error: float = 0.0  # the error of the PSF's transfer function, at the frequency where it is largest
    notices: tuple[Notice, ...] = ()
    network: bool = False  # whether a trained network made the result, at any stage
    sharp: bool = False  # whether it was found to be sharp and clean, and so was left as it was


@dataclass(frozen=True)
class Restored:
    """One block's result: channels first, floating point, in the input's units."""

    mean: Array
    variance: Array | None
    converged: bool
    flags: dict[str, Array] = field(default_factory=dict)  # maps on the data's grid: `View.flags`, and "unexplained"
    diagnostics: dict[str, float] = field(default_factory=dict)
    errors: StandardErrors | None = None


@dataclass(frozen=True)
class Plan:
    """Picklable, and safe to share between threads."""

    observer: Observer
    spectra: tuple[Spectra, ...]  # per solved channel
    method: str  # that the fits are of
    fits: tuple[Fit, ...]
    settings: Settings
    psf: PSF
    misfit: Misfit
    report: Report
    fine: FineGrid | None = None  # the result's grid, where it is not the data's
    fusion: Fusion | None = None  # a last stage, where the PSF may be wrong

    @cached_property
    def halo(self) -> Shape:
        """How far, on each axis, a block must reach past the pixels that are kept from it."""
        kernel = self.observer.kernel
        # A microscope's PSF spans its stack, but nearly all of its light falls much nearer.
        widths = kernel.shape if kernel.ndim == 2 else np.minimum(kernel.shape, 3 / 2 * np.array(mean_reach(kernel)))
        return tuple(max(ALIGNMENT * (2 + int(width) // 8), self.fusion.halo if self.fusion else 0) for width in widths)

    def restore(self, block: Block) -> Restored:
        return self.fusion.restore(block, self.observer, self.under_psf) if self.fusion else self.under_psf(block)

    def under_psf(self, block: Block) -> Restored:
        """As if the PSF held everywhere."""
        views = self.observer.views(block)
        first, *others = self.observer.likelihoods(block, views, self.spectra)
        solved = [self._solve(self.fits[0], first)]
        if self.observer.as_luma_chroma:
            others = [replace(data, guide=solved[0][0].mean) for data in others]
        solved += thread_map(lambda pair: self._solve(*pair), zip(self.fits[1:], others, strict=True))
        posteriors, failures = zip(*solved, strict=True)
        data, back = [first, *others], np.linalg.inv(LUMA_CHROMA) if self.observer.as_luma_chroma else None
        if self.fine:
            posteriors = tuple(map(self.fine.posterior, data, posteriors)) if self.fine.interpolates else posteriors
            data = list(map(self.fine.likelihood, data))
        mean, variance = np.stack([part.mean for part in posteriors]), self._variance(data, posteriors)
        if back is not None:
            mean, variance = mix(back, mean), None if variance is None else mix(back**2, variance)
        stripes = [view.stripes and view.stripes.finer(self.settings.scale) for view in views]
        variance = None if variance is None else with_stripes(variance, stripes)
        flags = {name: np.stack([view.flags[name] for view in views]) for name in views[0].flags}
        flags["unexplained"] = np.stack(failures) if back is None else np.stack([np.any(failures, 0)] * 3)
        return Restored(
            *self._as_stored(mean, variance, block, views),
            all(part.converged for part in posteriors),
            flags,
            posteriors[0].diagnostics,
            StandardErrors.of(data, posteriors, back, stripes),
        )

    def _solve(self, fit: Fit, data: Likelihood) -> tuple[Posterior, Array]:
        """With where it failed its check. A method that was asked for by name stays exact."""
        data = self.fine.likelihood(data) if self.fine and not self.fine.interpolates else data
        posterior = fit.solve(data)
        failure = check(data, posterior, self.settings.strength, abilities(self.method).on_light)
        if failure is None:
            return posterior, np.zeros(data.values.shape, bool)
        return failure.fallback if abilities(self.settings.method).chooses else posterior, failure.pixels

    def _variance(self, data: Sequence[Likelihood], posteriors: Sequence[Posterior]) -> Array | None:
        if not self.settings.variance:
            return None
        variance = np.stack([np.asarray(part.variance) for part in posteriors])
        means, scale = np.stack([part.mean for part in posteriors]), self.settings.scale
        if (doubt := math.hypot(self.psf.doubt, self.misfit.doubt)) and not self.fusion:
            change = (means - interpolated(np.stack([seen.values for seen in data]), scale)) ** 2
            variance += doubt**2 * ndimage.uniform_filter(change, 5 * scale, axes=range(1, change.ndim)).clip(0)
        return variance

    def _as_stored(
        self, mean: Array, variance: Array | None, block: Block, views: Sequence[View]
    ) -> tuple[Array, Array | None]:
        """With what the camera took out put back: lights, and pixels that were never blurred."""
        units, lift = self.observer.camera.units, self.fine.operator.lift if self.fine else np.asarray
        for channel, view in enumerate(views):
            if view.lights:
                mean[channel] += lift(view.lights.scene)
                if variance is not None:
                    variance[channel] += lift(view.lights.variance)
        mean, variance = units.encode(mean), None if variance is None else units.encode_variance(mean, variance)
        if self.misfit.restraint < 1 and abilities(self.settings.method).chooses:  # go back towards the input
            recorded = np.stack([~(view.flags["missing"] | view.flags["hot"]) for view in views])
            mean += (1 - self.misfit.restraint) * np.where(lift(recorded), lift(block.values) - mean, 0)
        for channel, view in enumerate(views):
            kept = lift(view.flags["unblurred"])
            mean[channel][kept] = lift(block.values[channel])[kept]
            if variance is not None:
                variance[channel][kept] = self.report.noise**2
        if (gain := self.observer.operator.gain) != 1:
            return mean / gain, None if variance is None else variance / gain**2
        return mean, variance
