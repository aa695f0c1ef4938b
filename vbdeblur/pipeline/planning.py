"""Estimate everything global about an image, once, from a sample of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.model.camera import Camera, View
from vbdeblur.model.fringes import Defringer
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.observer import Observer, without_empty_rows
from vbdeblur.model.sample import choose_sample
from vbdeblur.model.source import Block, Source
from vbdeblur.model.spectrum import Spectra
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.finer import FineGrid
from vbdeblur.pipeline.misfit import Misfit
from vbdeblur.pipeline.plan import Plan, Report
from vbdeblur.solvers import abilities
from vbdeblur.solvers.base import Fit
from vbdeblur.solvers.fitting import choose_method, fit_method


def make_plan(source: Source, psf: PSF, settings: Settings, method: str | None = None) -> Plan:
    """Read a sample of `source`, and estimate its noise, its prior and how well `psf` fits.

    `method` is what `settings.method` has chosen already, for another plane of the same series.
    """
    fuses, wanted = abilities(settings.method).chooses and (psf.is_from_scene or psf.is_partial), settings
    settings = replace(settings, variance=settings.variance or fuses)
    if fuses and psf.is_partial:
        from vbdeblur.blind.survey import WithoutSharp

        source = WithoutSharp.of(source)
    operator = psf.operator(source.shape)
    kernel = operator.rms_kernel
    blocks = [without_empty_rows(block, operator.crop(block.region)) for block in choose_sample(source, kernel.shape)]
    camera = Camera.fit(blocks, source.dtype, kernel, psf.doubt, settings)
    observer, views = Observer(camera, operator, kernel, Defringer.of(source, psf.fringes)).calibrated(blocks)
    observer = replace(observer, known=observer.known and not settings.noise_is_rough)
    colour = source.channels == 3
    observer = replace(observer, as_luma_chroma=colour and not abilities(method or settings.method).on_light)
    spectra = observer.spectra(views)
    samples = _samples(observer, blocks, views, spectra)
    method = method or choose_method(samples[0], settings, source.dtype == np.uint8 or settings.was_eight_bit)
    on_light = abilities(method).on_light
    if camera.subtracts_lights == abilities(method).finds_lights:
        observer = replace(observer, camera=replace(camera, subtracts_lights=not camera.subtracts_lights))
        if any(view.saturated is not None or view.lights for crop in views for view in crop):
            observer, views = replace(observer, seen=None).calibrated(blocks)
            spectra = observer.spectra(views)
            samples = _samples(observer, blocks, views, spectra)
    misfit = Misfit.of_light(psf, samples[0]) if on_light else Misfit.of(source, psf, samples[0])
    if ((on_light or misfit is None) and spectra[0].psf_error.found) or (on_light and observer.as_luma_chroma):
        observer = replace(observer, as_luma_chroma=colour and not on_light)
        spectra = observer.spectra(views, exact_psf=True)
        samples = _samples(observer, blocks, views, spectra)
    misfit = misfit or Misfit()
    fine = FineGrid.suiting(psf, source.shape, settings.scale, samples[0][0], on_light) if settings.scale > 1 else None
    if fine and not fine.interpolates:
        samples = [list(map(fine.likelihood, sample)) for sample in samples]
    fits = tuple(thread_map(lambda sample: fit_method(method, sample, settings), samples))
    report = replace(_report(observer, spectra[0], fits), notices=misfit.notices, network=abilities(method).network)
    plan = Plan(observer, tuple(spectra), method, fits, settings, replace(psf, rivals=()), misfit, report, fine)
    if fuses:
        from vbdeblur.pipeline.fusing import with_fusion  # a given PSF needs nothing of `blind`

        return with_fusion(plan, source, blocks, wanted.variance)
    return plan


def _samples(
    observer: Observer, blocks: Sequence[Block], views: Sequence[Sequence[View]], spectra: Sequence[Spectra]
) -> list[list[Likelihood]]:
    """For each solved channel."""
    crops = [observer.likelihoods(block, own, spectra) for block, own in zip(blocks, views, strict=True)]
    channels = [list(channel) for channel in zip(*crops, strict=True)]
    if observer.as_luma_chroma:
        channels[1:] = [[replace(crop[c], guide=crop[0].values) for crop in crops] for c in (1, 2)]
    return channels


def _report(observer: Observer, spectra: Spectra, fits: Sequence[Fit]) -> Report:
    findings, camera = tuple(fit.findings for fit in fits), observer.camera
    typical = findings[0].noise if len(fits) == 1 else np.mean(observer.typical)
    noise = float(camera.units.encode_variance(np.zeros(()), np.array(typical)).mean()) ** 0.5
    report = Report(findings[0].method, noise, findings, psf_error=spectra.psf_error.peak)
    shot = camera.sensor.noises[len(fits) // 2]
    return report if observer.known else replace(report, gain=shot.gain, floor=shot.floor)
