"""Estimate everything global about an image once; then restore any region of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from vbdeblur.arrays import Array, Shape
from vbdeblur.model.camera import Camera, Exposure, Observation
from vbdeblur.model.clipping import find_limits
from vbdeblur.model.colour import LUMA_CHROMA, mix, to_luma_chroma
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.sample import choose_sample
from vbdeblur.model.source import Block, Source
from vbdeblur.model.spectrum import Spectra, fit_spectra
from vbdeblur.model.units import Units
from vbdeblur.settings import Settings
from vbdeblur.solvers import load_solver
from vbdeblur.solvers.base import Findings, Fit
from vbdeblur.threads import thread_map

ALIGNMENT = 16  # regions that start on multiples of this give the same pixels as the whole image
ON_LIGHT = ("emission", "lasso")  # priors about light above a background, which chroma is not
ESTIMATE_DOUBT, MOST_DOUBT = 0.15, 0.3  # see `Plan.psf_doubt`
SLIGHT = 0.33  # a PSF with this much of its light in one pixel can do little harm
POOR_FIT = 0.15  # see `Report.psf_error`


@dataclass(frozen=True)
class Report:
    """What was found out about one source, in its own units."""

    method: str  # with the prior that was chosen, such as "vb:patch"
    noise: float  # a typical pixel's standard deviation
    findings: tuple[Findings, ...]  # the solver's own, per channel solved
    gain: float = 0.0  # noise variance = gain × value + floor, where it depends on the signal
    floor: float = 0.0
    psf_error: float = 0.0  # RMS error of the PSF's transfer function
    warnings: tuple[str, ...] = ()
    better_psf: Array | None = None  # what was used, where the data contradicted the PSF that was given


@dataclass(frozen=True)
class Restored:
    """One block's result: channels first, floating point, in the input's units."""

    mean: Array
    variance: Array | None
    converged: bool
    flags: dict[str, Array] = field(default_factory=dict)  # boolean maps, like `mean`: "missing", "hot", "clipped"
    diagnostics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """Small, picklable and safe to share between threads."""

    units: Units
    cameras: tuple[Camera, ...]  # per stored channel
    as_luma_chroma: bool
    spectra: tuple[Spectra, ...]  # per solved channel
    fits: tuple[Fit, ...]
    settings: Settings
    psf_doubt: float  # the error to expect from the PSF, over the change that restoring makes
    report: Report

    @property
    def halo(self) -> Shape:
        """How far, on each axis, a block must reach past the pixels that are kept from it."""
        return tuple(ALIGNMENT * (2 + k // 8) for k in self.cameras[0].kernel.shape)

    def restore(self, block: Block) -> Restored:
        exposures = _exposures(block, self.units, self.settings)
        views = [camera.observe(*exposure) for camera, exposure in zip(self.cameras, exposures, strict=True)]
        kernel, known = self.cameras[0].kernel, exposures[0][1] is not None
        channels = _channels(views, self.cameras, self.as_luma_chroma)
        solved = [
            fit.solve(Likelihood(*channel, kernel, spectra, known, block.origin))
            for channel, spectra, fit in zip(channels, self.spectra, self.fits, strict=True)
        ]
        mean = np.stack([part.mean for part in solved])
        variance = None
        if self.settings.variance:
            variance = np.stack([np.asarray(part.variance) for part in solved])
            if self.psf_doubt:
                change = (mean - [values for values, _ in channels]) ** 2
                variance += self.psf_doubt**2 * ndimage.uniform_filter(change, 5, axes=range(1, mean.ndim)).clip(0)
        if self.as_luma_chroma:
            back = np.linalg.inv(LUMA_CHROMA)
            mean, variance = mix(back, mean), None if variance is None else mix(back**2, variance)
        for channel, view in enumerate(views):
            if view.lights:
                mean[channel] += view.lights.scene
                if variance is not None:
                    variance[channel] += view.lights.variance
        return Restored(
            self.units.encode(mean),
            None if variance is None else self.units.encode_variance(mean, variance),
            all(part.converged for part in solved),
            {name: np.stack([view.flags[name] for view in views]) for name in views[0].flags},
            solved[0].diagnostics,
        )


def make_plan(source: Source, kernel: Array, settings: Settings, psf_is_estimate: bool = False) -> Plan:
    """Read a sample of `source`, and estimate its noise, its prior and how well `kernel` fits."""
    plan = _plan_with(source, kernel, settings, ESTIMATE_DOUBT * (psf_is_estimate and kernel.size > 1))
    if psf_is_estimate or kernel.max() > SLIGHT:
        return plan
    if settings.method == "vb" and plan.report.method == "vb:patch" and plan.spectra[0].unnatural:
        plan = _reconsidered(plan, source, kernel)
    if plan.report.psf_error > POOR_FIT and not plan.report.warnings:
        remedy = "--psf auto" if kernel.ndim == 2 else "one measured from a bead"
        warning = f"The image holds detail that this PSF would have erased: try a narrower PSF, or {remedy}."
        return replace(plan, report=replace(plan.report, warnings=(warning,)))
    return plan


def _reconsidered(plan: Plan, source: Source, kernel: Array) -> Plan:
    from vbdeblur.blind.second_opinion import second_opinion

    opinion = second_opinion(source, kernel)
    better = None if opinion.kernel is kernel else opinion.kernel
    if better is not None:
        plan = _plan_with(source, better, replace(plan.settings, method="vb:patch"), 0.0)
    doubt = max(opinion.doubt, min(plan.report.psf_error, MOST_DOUBT))
    return replace(plan, psf_doubt=doubt, report=replace(plan.report, warnings=opinion.warnings, better_psf=better))


def _plan_with(source: Source, kernel: Array, settings: Settings, psf_doubt: float) -> Plan:
    solver, blocks = load_solver(settings.method), choose_sample(source, kernel.shape)
    finite = [
        np.concatenate([a[np.isfinite(a)] for a in crops]) for crops in zip(*(b.values for b in blocks), strict=True)
    ]
    units = Units.of(finite, source.dtype, kernel.ndim, settings.linear_light)
    low, high = (
        units.decode(at).astype(np.float32).ravel() for at in find_limits(np.concatenate(finite), source.dtype)
    )
    exposures = [_exposures(block, units, settings) for block in blocks]
    known = exposures[0][0][1] is not None

    def fit_camera(channel: int) -> tuple[Camera, list[Observation]]:
        limits = float(low[channel]), float(high[channel])
        return Camera.fit([crop[channel] for crop in exposures], kernel, limits, settings.keep_hot_pixels)

    cameras, views = zip(*thread_map(fit_camera, range(source.channels)), strict=True)

    def samples(as_luma_chroma: bool) -> list[list[Likelihood]]:
        """Per solved channel."""
        crops = [_channels(crop, cameras, as_luma_chroma) for crop in zip(*views, strict=True)]
        spectra = [camera.spectra for camera in cameras]
        if as_luma_chroma:
            fixed = known or any(camera.textured for camera in cameras)
            noises = LUMA_CHROMA**2 @ [each.variance for each in spectra]
            spectra = [
                fit_spectra(
                    [values for values, _ in channel],
                    kernel,
                    float(noise) if fixed else None,
                    np.mean([w > 0 for _, w in channel]),
                )
                for channel, noise in zip(zip(*crops, strict=True), noises, strict=True)
            ]
        return [
            [
                Likelihood(*crop[channel], kernel, fitted, known, block.origin)
                for crop, block in zip(crops, blocks, strict=True)
            ]
            for channel, fitted in enumerate(spectra)
        ]

    as_luma_chroma = source.channels == 3 and not settings.method.endswith(ON_LIGHT)
    channels = samples(as_luma_chroma)
    first = solver(channels[0], settings)
    if as_luma_chroma and first.findings.method.endswith(ON_LIGHT):
        return _plan_with(source, kernel, replace(settings, method=first.findings.method), psf_doubt)
    if settings.method == "vb":
        solver = load_solver(first.findings.method)
    fits = (first, *(solver(sample, settings) for sample in channels[1:]))
    spectra = tuple(sample[0].spectra for sample in channels)
    report = _report(units, cameras, spectra[0], fits)
    return Plan(units, cameras, as_luma_chroma, spectra, fits, settings, psf_doubt, report)


def _exposures(block: Block, units: Units, settings: Settings) -> list[Exposure]:
    values = units.decode(block.values).astype(np.float32)
    deviation = settings.noise if block.noise is None else block.noise
    if deviation is None:
        return [(channel, None) for channel in values]
    noise = (units.decode_deviation(np.nan_to_num(block.values), deviation) ** 2).astype(np.float32).clip(1e-20)
    return list(zip(values, noise if noise.ndim else [np.asarray(noise)] * len(values), strict=True))


def _channels(
    views: Sequence[Observation], cameras: Sequence[Camera], as_luma_chroma: bool
) -> list[tuple[Array, Array]]:
    return to_luma_chroma(views, cameras) if as_luma_chroma else [(view.values, view.weights) for view in views]


def _report(units: Units, cameras: Sequence[Camera], spectra: Spectra, fits: Sequence[Fit]) -> Report:
    findings = tuple(fit.findings for fit in fits)
    typical = findings[0].noise if len(cameras) == 1 else np.mean([camera.spectra.variance for camera in cameras])
    noise = float(units.encode_variance(np.zeros(()), np.array(typical)).mean()) ** 0.5
    report = Report(findings[0].method, noise, findings, psf_error=spectra.psf_error**0.5)
    shot = cameras[len(cameras) // 2].shot
    if shot is None or units.white:
        return report
    gain = shot.gain * units.scale
    return replace(report, gain=gain, floor=shot.floor * units.scale**2 - gain * units.offset[len(cameras) // 2].item())
