"""Estimate everything global about an image, once, from a sample of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vbdeblur.core.notices import Notice
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.model.camera import Camera, View
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.observer import Observer
from vbdeblur.model.sample import choose_sample
from vbdeblur.model.source import Block, Source
from vbdeblur.model.spectrum import Spectra
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.plan import Plan, Report
from vbdeblur.solvers import abilities
from vbdeblur.solvers.base import Fit
from vbdeblur.solvers.fitting import choose_method, fit_method

SLIGHT = 0.33  # a PSF with this much of its light in one pixel can do little harm
DOUBTFUL, POOR = (
    0.1,
    0.3,
)  # see `Report.psf_error`: from the first a better PSF is sought; the second is reported anyway


def make_plan(source: Source, psf: PSF, settings: Settings, method: str | None = None) -> Plan:
    """Read a sample of `source`, and estimate its noise, its prior and how well `psf` fits.

    `method` is what `settings.method` has chosen already, for another plane of the same series.
    """
    field = psf.blur(source.shape) if psf.is_field else None
    kernel = field.rms_kernel() if field else psf.kernel
    blocks = choose_sample(source, kernel.shape)
    camera = Camera.fit(blocks, source.dtype, kernel, psf.doubt, settings)
    observer, views = Observer(camera, kernel, field).calibrated(blocks)
    colour = source.channels == 3
    observer = replace(observer, as_luma_chroma=colour and not abilities(method or settings.method).on_light)
    spectra = observer.spectra(views)
    method = method or choose_method(_samples(observer, blocks, views, spectra)[0], settings)
    if abilities(method).on_light:
        if observer.as_luma_chroma:
            observer = replace(observer, as_luma_chroma=False)
            spectra = observer.spectra(views)
        # Points on a haze have the spectrum that a photograph has under too wide a PSF.
        spectra = [replace(own, psf_error=0.0) for own in spectra]
    samples = _samples(observer, blocks, views, spectra)
    fits = tuple(thread_map(lambda sample: fit_method(method, sample, settings), samples))
    report = _report(observer, spectra[0], fits)
    if psf.origin != "estimate" and psf.kernel.max() <= SLIGHT and report.psf_error > DOUBTFUL:
        report = replace(report, notices=_misfit(source, psf, report.psf_error))
    return Plan(observer, tuple(spectra), method, fits, settings, math.hypot(psf.doubt, spectra[0].peak_error), report)


def _samples(
    observer: Observer, blocks: Sequence[Block], views: Sequence[Sequence[View]], spectra: Sequence[Spectra]
) -> list[list[Likelihood]]:
    """For each solved channel."""
    crops = [observer.likelihoods(block, own, spectra) for block, own in zip(blocks, views, strict=True)]
    channels = [list(channel) for channel in zip(*crops, strict=True)]
    if observer.as_luma_chroma:
        channels[1:] = [[replace(crop[c], guide=crop[0].values) for crop in crops] for c in (1, 2)]
    return channels


def _misfit(source: Source, psf: PSF, error: float) -> tuple[Notice, ...]:
    from vbdeblur.blind import better_psf

    if better := better_psf(source, psf):
        remedy = f"--psf {better.spec} fits better" if better.kernel.size > 1 else "it looks sharp already"
    elif error > POOR:
        remedy = f"try a narrower PSF, or {'--psf auto' if psf.ndim == 2 else 'one measured from a bead'}"
    else:
        return ()
    return (
        Notice(
            "psf-misfit", f"The image holds detail that this PSF would have erased, so it was sharpened less: {remedy}."
        ),
    )


def _report(observer: Observer, spectra: Spectra, fits: Sequence[Fit]) -> Report:
    findings, camera = tuple(fit.findings for fit in fits), observer.camera
    typical = findings[0].noise if len(fits) == 1 else np.mean(observer.typical)
    noise = float(camera.units.encode_variance(np.zeros(()), np.array(typical)).mean()) ** 0.5
    report = Report(findings[0].method, noise, findings, psf_error=spectra.peak_error)
    shot = camera.sensor.noises[len(fits) // 2]
    return report if observer.known else replace(report, gain=shot.gain, floor=shot.floor)
