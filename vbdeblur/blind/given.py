"""What the image says about a PSF that the user gave."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import signal

from vbdeblur.blind import kernels
from vbdeblur.blind.evidence import KernelEvidence
from vbdeblur.blind.forms import Backward, FreeForm, KernelModel, ascend, by_differences, rated
from vbdeblur.blind.formulas import FAMILIES, fit_formula
from vbdeblur.blind.pyramid import Pyramid
from vbdeblur.blind.search import Ranking, polish
from vbdeblur.blind.tone import adds_in_light
from vbdeblur.core.arrays import Array
from vbdeblur.model.source import Source
from vbdeblur.optics import families
from vbdeblur.optics.measured import centre_and_spread, mean_reach
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF

SMALLEST_SIDE, SIDE = 64, 225  # pixels: of an image that can say anything, and of the crop that is asked
CLEARLY, SURELY, WELL = 0.5, 4.0, (2.0, 6.5)  # in units of chance
WINGED = 1.3  # a kernel's standard deviation over its mean reach, which is 1.25 for a Gaussian
SOFT_SCENES = 0.8, 1.2, 1.8, 2.7  # standard deviations
WIDEST = 40  # pixels: a wider PSF is judged at a coarser scale


@dataclass(frozen=True, eq=False)
class Stretched(KernelModel):
    """A given kernel, whose size alone may be wrong. `values` holds ten times the log of the factor."""

    given: Array

    @property
    def is_smooth(self) -> bool:
        return True

    def enlarged(self, factor: float) -> Stretched:
        return replace(self, values=self.values + 10 * np.log(factor))

    def render(self, places: Array) -> tuple[Array, Backward]:
        return by_differences(lambda values: kernels.enlarge(self.given, np.exp(min(values[0] / 10, 1))), self.values)


def better_psf(source: Source, psf: PSF, discredited: bool = False) -> PSF | None:
    """A formula that explains the image clearly better than `psf` does. Its `spec` is gauss:0 for a sharp image.

    It is `psf` itself if the image bears that out, and None if the image can't tell.
    Any will do if `psf` is `discredited` already, and fits no better than no blur.
    """
    if psf.kernel.ndim != 2 or min(source.shape) < SMALLEST_SIDE:
        return None
    if not (pyramid := Pyramid(source)).has_detail():
        return psf  # edges that all run one way, as a barcode's do, can't contradict it
    kernel, scale = kernels.at_most(psf.kernel, WIDEST)
    evidence = KernelEvidence([pyramid.crop(scale, SIDE, False)])
    ranking = _formulas(evidence, kernel, scale, False)
    own = float(rated(FreeForm.of(kernel), evidence).by_crop.sum()) / evidence.unit
    # A scene's quirks mislead most where nothing fits well, and under wings, which no formula here has.
    winged = max(np.divide(centre_and_spread(kernel)[1], np.add(mean_reach(kernel), 0.1))) > WINGED
    lead = SURELY if winged else float(np.interp(ranking.best.score, WELL, (SURELY, CLEARLY)))
    lead = -np.inf if discredited and own < CLEARLY else lead
    if max(ranking.best.score, CLEARLY) < own + lead:
        return psf if own >= CLEARLY else None
    if _on_a_soft_scene(kernel, evidence) > max(ranking.best.score, 0) + CLEARLY:
        return psf
    if ranking.best.score < CLEARLY and scale == 1:
        return PSF(np.ones((1, 1)), "estimate", "gauss:0")
    return ranking.psf(ranking.best)


def _on_a_soft_scene(kernel: Array, evidence: KernelEvidence) -> float:
    """Its gain if the scene is soft in itself. A Gaussian explains such a scene, but not the kernel's own zeros."""
    softened = (signal.fftconvolve(kernel, families.gauss(width)).clip(0) for width in SOFT_SCENES)
    return max(float(rated(FreeForm.of(each), evidence).by_crop.sum()) / evidence.unit for each in softened)


def refine_psf(pyramid: Pyramid, psf: PSF, linear: bool | None) -> PSF:
    """The best of `psf` at another size, a formula, and a free form that starts from it."""
    if not pyramid.has_detail():
        return replace(psf, origin="estimate", doubt=ESTIMATE_DOUBT)
    kernel, scale = kernels.at_most(psf.kernel, WIDEST)
    linear = adds_in_light(pyramid.source, psf.kernel) if linear is None else linear
    evidence = KernelEvidence([pyramid.crop(scale, SIDE, linear)])
    stretched = ascend(Stretched(np.zeros(1), kernel), evidence, 10)
    starts = _formulas(evidence, kernel, scale, linear)
    starts.candidates.extend([stretched, rated(FreeForm.of(stretched.form.kernel), evidence)])
    ranking = polish(pyramid, starts)
    if isinstance(form := ranking.best.form, Stretched):  # its shape is given, so it isn't thinned as a trail is
        found = PSF(kernels.enlarge(form.kernel, 1 / scale), "estimate", None, ESTIMATE_DOUBT)
    else:
        found = ranking.psf(ranking.best)
    found = replace(found, linear_light=linear)
    return found if found.spec else replace(found, kernel=kernels.aligned(found.kernel, psf.kernel))


def _formulas(evidence: KernelEvidence, kernel: Array, scale: float, linear: bool) -> Ranking:
    """Of sizes up to about twice the kernel's."""
    sizes = (2, max(4, min(2 * kernels.extent(kernel), min(evidence.sides) / 3)))
    return Ranking(scale, linear, evidence, [fit_formula(name, evidence, sizes) for name in FAMILIES])
