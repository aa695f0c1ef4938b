"""The Gaussian, the disk and straight motion as forms, and where to start each from."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import ndimage

from vbdeblur.blind import kernels
from vbdeblur.blind.evidence import KernelEvidence, Nuisance
from vbdeblur.blind.forms import Backward, Candidate, KernelModel, ascend, by_differences
from vbdeblur.core.arrays import Array
from vbdeblur.optics import families
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF

FAMILIES = ("gauss", "disk", "motion")
ZEROS_COST = 0.1
LARGEST = {"gauss": kernels.WIDEST / 8, "disk": kernels.WIDEST / 2, "motion": kernels.WIDEST}


@dataclass(frozen=True, eq=False)
class Parametric(KernelModel):
    """`values` holds the width or the radius, or how far the motion goes up and to the right."""

    family: str
    credit: ClassVar[float] = 1.0

    @property
    def is_smooth(self) -> bool:
        return self.family == "gauss"

    @property
    def numbers(self) -> list[float]:
        size = float(np.linalg.norm(self.values))
        return [size, math.degrees(math.atan2(*self.values)) % 180] if self.family == "motion" else [size]

    @property
    def spec(self) -> str:
        rounded = (round(number, digits) for number, digits in zip(self.numbers, (2, 1), strict=False))
        return f"{self.family}:{','.join(f'{number:g}' for number in rounded)}"

    def cost(self) -> tuple[float, float]:
        """A tie goes to the Gaussian, which has no zeros to ring at."""
        return 0.0 if self.is_smooth else ZEROS_COST, 0.0

    def psf(self) -> PSF:
        return psf_of_spec(self.spec)

    def tidied(self) -> Parametric:
        """No larger than it is drawn."""
        return self.enlarged(min(1, LARGEST[self.family] / (self.numbers[0] or 1)))

    def enlarged(self, factor: float) -> Parametric:
        return replace(self, values=self.values * factor)

    def render(self, places: Array) -> tuple[Array, Backward]:
        def kernel_of(values: Array) -> Array:
            size, *angle = replace(self, values=values).numbers
            return getattr(families, self.family)(min(size, LARGEST[self.family]), *angle)

        return by_differences(kernel_of, self.values)


def psf_of_spec(spec: str) -> PSF:
    family, _, numbers = spec.partition(":")
    return PSF(getattr(families, family)(*map(float, numbers.split(","))), "estimate", spec, ESTIMATE_DOUBT)


def fit_formula(
    family: str, evidence: KernelEvidence, sizes: tuple[float, float], known: KernelModel | None = None
) -> Candidate:
    """Scan the blurs whose diameters lie between `sizes`, since zeros in a spectrum make many peaks, and climb one."""
    forms = [Parametric(np.array(values), family) for values in _starts(family, evidence, *sizes)]
    fits: dict[KernelModel, Nuisance] = {known: evidence.fit(known.kernel)} if known else {}
    last = None
    for form in forms:
        fits[form] = last = evidence.fit(form.kernel, last, 3 if last else 6)
    best = max(fits, key=lambda form: fits[form].nats.sum())
    return ascend(best, evidence, 6, fits[best])


def closest_formula(family: str, kernel: Array) -> Parametric:
    """By least squares, starting from the kernel's longest axis."""
    from scipy import optimize

    offsets = np.indices(kernel.shape).reshape(2, -1) * [[-1], [1]]
    variances, axes = np.linalg.eigh(np.cov(offsets, aweights=kernel.ravel().clip(0)))
    deviation = math.sqrt(variances[1])
    start = {"gauss": [deviation], "disk": [2 * deviation], "motion": math.sqrt(12) * deviation * axes[:, 1]}[family]

    def misfit(values: Array) -> float:
        return float(np.sum((kernels.resized(Parametric(values, family).kernel, kernel.shape) - kernel) ** 2))

    return Parametric(optimize.minimize(misfit, start, method="Nelder-Mead").x, family)


def _starts(family: str, evidence: KernelEvidence, least: float, most: float) -> list[list[float]]:
    if family == "gauss":
        return [[diameter / 5] for diameter in _ladder(least, most, 1.7)]
    if family == "disk":
        return [[diameter / 2] for diameter in _ladder(least, most, 1.13)]
    short: list[list[float]] = [[3, 0.1], [2, 2], [0.1, 3], [2, -2]] if least < 4 else []
    return short + likely_motions(evidence, least, most, 3)


def _ladder(low: float, high: float, ratio: float) -> list[float]:
    return np.geomspace(low, high, 1 + max(0, int(math.log(high / low, ratio))), endpoint=False).tolist()


def likely_motions(evidence: KernelEvidence, shortest: float, longest: float, count: int) -> list[list[float]]:
    """Straight motion leaves a dip in the cepstrum at the offset between its two ends."""
    offsets = np.arange(-int(longest), int(longest) + 1)
    cepstrum = evidence.cepstrum().take(offsets, 0, mode="wrap").take(offsets, 1, mode="wrap")
    up, right = np.meshgrid(-offsets, offsets, indexing="ij")
    length = np.hypot(up, right)
    allowed = (up >= 0) & (length >= max(3, shortest)) & (length <= longest)
    ranks = np.where(allowed & (cepstrum == ndimage.minimum_filter(cepstrum, 3)), cepstrum * np.sqrt(length), np.inf)
    return [[float(up.flat[at]), float(right.flat[at])] for at in np.argsort(ranks, None)[:count]]
