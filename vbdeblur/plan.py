"""Estimate everything global about an image once; then restore any region of it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from vbdeblur.arrays import Array, Shape
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.source import Block, Source
from vbdeblur.model.spectrum import Spectra, fit_spectra
from vbdeblur.settings import Settings
from vbdeblur.solvers import load_solver
from vbdeblur.solvers.base import Findings, Fit

ALIGNMENT = 16  # regions that start on multiples of this give the same pixels as the whole image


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

    kernel: Array
    offset: float
    scale: float
    spectra: tuple[Spectra, ...]
    fits: tuple[Fit, ...]
    settings: Settings
    report: Report

    @property
    def halo(self) -> Shape:
        """How far, on each axis, a block must reach past the pixels that are kept from it."""
        return tuple(ALIGNMENT * (2 + k // ALIGNMENT) for k in self.kernel.shape)

    def restore(self, block: Block) -> Restored:
        values = (block.values - np.float64(self.offset)) / self.scale
        solved = [
            fit.solve(_observe(plane, self.kernel, spectra, self.settings, block.origin))
            for plane, spectra, fit in zip(values, self.spectra, self.fits, strict=True)
        ]
        mean = np.stack([part.mean for part in solved]) * self.scale + self.offset
        variance = np.stack([p.variance for p in solved]) * self.scale**2 if self.settings.variance else None
        return Restored(mean, variance, all(p.converged for p in solved), {}, solved[0].diagnostics)


def _observe(plane: Array, kernel: Array, spectra: Spectra, settings: Settings, origin: Shape) -> Likelihood:
    seen = np.isfinite(plane)
    values = np.where(seen, plane, 0).astype(np.float32)
    return Likelihood(values, seen.astype(np.float32), kernel, spectra, settings.noise is not None, origin)


def make_plan(source: Source, kernel: Array, settings: Settings, psf_is_estimate: bool = False) -> Plan:
    """Read a sample of `source`, and estimate its noise, its prior and how well `kernel` fits."""
    solver = load_solver(settings.method)
    block = source.read(tuple(slice(0, min(n, 512)) for n in source.shape))
    finite = block.values[np.isfinite(block.values)].astype(float)
    offset, scale = float(finite.mean()), float(np.ptp(finite)) or 1.0
    values = np.nan_to_num((block.values - offset) / scale, nan=0, posinf=0, neginf=0).astype(np.float32)
    known = settings.noise and (settings.noise / scale) ** 2
    spectra = tuple(fit_spectra([plane], kernel, known) for plane in values)
    fits = tuple(
        solver([_observe((plane - offset) / scale, kernel, fitted, settings, block.origin)], settings)
        for plane, fitted in zip(block.values, spectra, strict=True)
    )
    findings = tuple(fit.findings for fit in fits)
    report = Report(findings[0].method, scale * findings[0].noise ** 0.5, findings)
    return Plan(kernel, offset, scale, spectra, fits, settings, report)
