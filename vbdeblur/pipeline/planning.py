"""Estimate everything global about an image, once, from a sample of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.model.camera import Camera, Observation
from vbdeblur.model.clipping import find_limits, higher_ceilings
from vbdeblur.model.colour import LUMA_CHROMA
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.sample import choose_sample
from vbdeblur.model.source import Source
from vbdeblur.model.spectrum import Spectra, fit_spectra
from vbdeblur.model.units import Units
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.plan import Plan, Report, exposures_of, solved_channels
from vbdeblur.solvers import abilities
from vbdeblur.solvers.base import Fit
from vbdeblur.solvers.fitting import fit_method, method_used

SLIGHT = 0.33  # a PSF with this much of its light in one pixel can do little harm
POOR_FIT = 0.15  # see `Report.psf_error`


def make_plan(source: Source, psf: PSF, settings: Settings) -> Plan:
    """Read a sample of `source`, and estimate its noise, its prior and how well `psf` fits."""
    plan = _plan_with(source, psf, settings)
    if psf.origin != "estimate" and psf.kernel.max() <= SLIGHT and plan.report.psf_error > POOR_FIT:
        remedy = "--psf auto" if psf.ndim == 2 else "one measured from a bead"
        warning = f"The image holds detail that this PSF would have erased: try a narrower PSF, or {remedy}."
        return replace(plan, report=replace(plan.report, notices=(Notice("psf-misfit", warning),)))
    return plan


def _plan_with(source: Source, psf: PSF, settings: Settings) -> Plan:
    field = psf.blur(source.shape) if psf.is_field else None
    kernel = field.rms_kernel() if field else psf.kernel
    blocks = choose_sample(source, kernel.shape)
    stored = zip(*(block.values for block in blocks), strict=True)
    finite = [np.concatenate([crop[np.isfinite(crop)] for crop in crops]) for crops in stored]
    units = Units.of(finite, source.dtype, kernel.ndim, bool(settings.linear_light))
    low, high = find_limits(np.concatenate(finite), source.dtype)
    unmet = higher_ceilings(max(values.max(initial=0) for values in finite), source.dtype)
    limits = units.decode([low, high, *unmet]).astype(np.float32).reshape(source.channels, -1).tolist()
    exposures = [exposures_of(block, units, settings) for block in blocks]
    known = exposures[0][0][1] is not None

    def fit_camera(channel: int) -> tuple[Camera, list[Observation]]:
        bottom, *ceilings = limits[channel]
        sample = [crop[channel] for crop in exposures]
        return Camera.fit(sample, kernel, bottom, tuple(ceilings), settings.keep_hot_pixels)

    cameras, views = zip(*thread_map(fit_camera, range(source.channels)), strict=True)
    as_luma_chroma = source.channels == 3 and not abilities(settings.method).on_light
    crops = [solved_channels(crop, cameras, as_luma_chroma) for crop in zip(*views, strict=True)]
    spectra = _luma_chroma_spectra(crops, cameras, known) if as_luma_chroma else [camera.spectra for camera in cameras]

    def sample(channel: int) -> list[Likelihood]:
        return [
            Likelihood(*crop[channel], kernel, spectra[channel], known, block.origin).under(
                field and field.crop(block.region)
            )
            for crop, block in zip(crops, blocks, strict=True)
        ]

    first = fit_method(settings.method, sample(0), settings)
    method = method_used(settings.method, first)
    if as_luma_chroma and abilities(method).on_light:
        return _plan_with(source, psf, replace(settings, method=method))
    fits = (
        first,
        *thread_map(lambda channel: fit_method(method, sample(channel), settings), range(1, source.channels)),
    )
    report = _report(units, cameras, spectra[0], fits)
    return Plan(units, cameras, as_luma_chroma, tuple(spectra), fits, settings, psf.doubt, report, field)


def _luma_chroma_spectra(
    crops: Sequence[Sequence[tuple[Array, Array]]], cameras: Sequence[Camera], known: bool
) -> list[Spectra]:
    """The noise is fitted anew, since a camera's processing ties the colours' noise together."""
    fixed = known or any(camera.textured for camera in cameras)
    noises = (LUMA_CHROMA**2 @ [camera.spectra.variance for camera in cameras]).tolist()

    def fit(channel: int) -> Spectra:
        values, weights = zip(*(crop[channel] for crop in crops), strict=True)
        present = float(np.mean(np.greater(weights, 0)))
        spectra = fit_spectra(values, cameras[0].kernel, noises[channel] if fixed else None, present)
        return replace(spectra, glare_error=max(camera.spectra.glare_error for camera in cameras))

    return thread_map(fit, range(3))


def _report(units: Units, cameras: Sequence[Camera], spectra: Spectra, fits: Sequence[Fit]) -> Report:
    findings = tuple(fit.findings for fit in fits)
    typical = findings[0].noise if len(cameras) == 1 else np.mean([camera.spectra.variance for camera in cameras])
    noise = float(units.encode_variance(np.zeros(()), np.array(typical)).mean()) ** 0.5
    psf_error = findings[0].parameters.get("psf_error", spectra.psf_error**0.5)  # a solver may know better
    report = Report(findings[0].method, noise, findings, psf_error=psf_error)
    shot = cameras[len(cameras) // 2].shot
    if shot is None or units.white:
        return report
    gain = shot.gain * units.scale
    return replace(report, gain=gain, floor=shot.floor * units.scale**2 - gain * units.offset[len(cameras) // 2].item())
