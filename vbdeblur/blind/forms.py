"""The forms that a blur can take: each turns a few numbers into kernels, and the evidence's gradient back into them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy import ndimage

from vbdeblur.blind import kernels
from vbdeblur.blind.evidence import KernelEvidence, Nuisance
from vbdeblur.core.arrays import Array

Backward = Callable[[Array], Array]  # from a gradient in the kernels to one in the form's values
HARMONICS = np.arange(1, 25)  # of a trail's velocity
MOMENTS = (np.arange(128) + 0.5) / 128  # of the exposure
COSINES = np.cos(np.pi * np.outer(MOMENTS, HARMONICS)) / HARMONICS
THINNEST = 0.42  # the standard deviation across a trail, which pixels alone give it
PARALLAX = 0.15  # for each unit of its values, so that a step moves a trail about as far as one in its series
SHAPE_COST, LENGTH_COST, JERK_COST = 0.8, 0.03, 0.02  # in units of chance
AREA_COST = 0.2


@dataclass(frozen=True, eq=False)
class KernelModel:
    """Lengths are in the pixels of the scale that it was fitted at."""

    values: Array
    credit: ClassVar[float] = 0.85  # the share of its evidence that counts: the rest it gets by fitting the scene

    @property
    def is_smooth(self) -> bool:
        """Whether its spectrum may be as featureless as a Gaussian's."""
        return False

    @property
    def spec(self) -> str | None:
        """Text for --psf that gives this kernel, where there is one."""
        return None

    def render(self, places: Array) -> tuple[Array, Backward]:
        """One kernel, or one for each of `places`, which are offsets from the middle of the frame."""
        raise NotImplementedError

    def cost(self) -> tuple[float, Array | float]:
        """What its freedom can gain from a scene's quirks, in units of chance, and the gradient of that."""
        return 0.0, 0.0

    def enlarged(self, factor: float) -> Self:
        raise NotImplementedError

    def stilled(self) -> KernelModel:
        """The nearest form that doesn't vary."""
        return self

    def loosened(self) -> Self:
        """As an ascent should start from."""
        return self

    def tidied(self) -> Self:
        """As an ascent should end with."""
        return self

    @property
    def kernel(self) -> Array:
        """At the middle of the frame."""
        rendered = self.render(np.zeros((1, 2)))[0]
        return rendered.reshape(rendered.shape[-2:])


def by_differences(kernels_of: Callable[[Array], Array], values: Array) -> tuple[Array, Backward]:
    """`KernelModel.render` for a form with few values."""
    rendered, step = kernels_of(values), 0.01

    def backward(slope: Array) -> Array:
        moved = (kernels.resized(kernels_of(values + step * unit), slope.shape[-2:]) for unit in np.eye(len(values)))
        return np.array([np.vdot(slope, each - rendered) for each in moved]) / step

    rendered = kernels.resized(rendered, tuple(n + 2 for n in rendered.shape[-2:]))
    return rendered, backward


@dataclass(frozen=True, eq=False)
class Candidate:
    form: KernelModel
    score: float  # the log-likelihood ratio against no blur, in `KernelEvidence.unit`, less the form's cost
    nuisance: Nuisance
    by_crop: Array  # the nats over no blur


def rated(form: KernelModel, evidence: KernelEvidence, start: Nuisance | None = None, steps: int = 12) -> Candidate:
    nats, nuisance = evidence.nats(form.render(evidence.places)[0], start, steps)
    by_crop = nats - evidence.unblurred[0]
    return Candidate(form, float(by_crop.sum()) / evidence.unit - form.cost()[0], nuisance, by_crop)


def ascend(
    form: KernelModel, evidence: KernelEvidence, steps: int, start: Nuisance | None = None, phase: bool = True
) -> Candidate:
    """Climb the evidence by L-BFGS, with the scene's and the noise's spectra held unless the form is smooth.

    A smooth kernel's spectrum can be traded against theirs, so that neither could move far alone.
    """
    from scipy import optimize  # slow to import, and a given PSF needs none of it

    nuisance = evidence.fit(form.render(evidence.places)[0], start, 2 if start else 6, not form.is_smooth)
    form = form.loosened()

    def downhill(values: Array) -> tuple[float, Array]:
        nonlocal nuisance
        tried = replace(form, values=values.reshape(form.values.shape))
        (rendered, backward), (cost, cost_slope) = tried.render(evidence.places), tried.cost()
        if form.is_smooth:
            nuisance = evidence.fit(rendered, nuisance, 4, not form.is_smooth)
        nats, slope = evidence.slope(rendered, nuisance, phase and not form.is_smooth)
        return cost - nats / evidence.unit, (cost_slope - backward(slope) / evidence.unit).ravel()

    options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-4 if form.values.size < 5 else 1e-6, "maxls": 5}
    found = optimize.minimize(downhill, form.values.ravel(), jac=True, method="L-BFGS-B", options=options)
    return rated(replace(form, values=found.x.reshape(form.values.shape)).tidied(), evidence, nuisance, 3)


@dataclass(frozen=True, eq=False)
class Trail(KernelModel):
    """A hand's smooth path, each moment of which lets in the same light.

    The first two rows of `values` are the path down and across. The columns are their cosine series, and last the
    trail's width beyond the thinnest. One that varies over the frame has two more rows. The first is the series of how
    far the camera's roll moves a point at `radius` from the middle. The other starts with the parallax: by how much the
    path is stretched and turned that far down, and that far across.
    """

    radius: float = 0.0

    @classmethod
    def random(cls, rng: np.random.Generator, span: float) -> Trail:
        series = rng.normal(size=(2, len(HARMONICS))) / HARMONICS**1.3
        return cls(np.column_stack([series * span / np.ptp(series @ COSINES.T, axis=1).max(), [0.1, 0]]))

    def varying(self, radius: float) -> Trail:
        """Free to vary, and thin again, since a trail that can't vary widens instead."""
        values = np.pad(self.values, [(0, 2), (0, 0)])
        values[0, -1] = min(abs(values[0, -1]), 0.3)
        return Trail(values, radius)

    def stilled(self) -> Trail:
        return Trail(self.values[:2])

    def reversed(self) -> Trail:
        """Turned half round, which leaves its power spectrum as it is."""
        return replace(self, values=np.vstack([-self.values[:3], self.values[3:]]))

    def mutated(self, rng: np.random.Generator) -> Trail:
        """With a stretch of the path turned round, folded back or moved to the start, which changes the spectrum
        little; or with a new stretch at one end, since a path is often found in part.
        """
        steps = np.diff(self.values[:3, :-1] @ COSINES.T)
        cut, kind = rng.integers(len(MOMENTS) // 5, len(MOMENTS) * 4 // 5), rng.integers(3 if self.radius else 5)
        head, tail = (steps[:, :cut], steps[:, cut:]) if rng.random() < 0.5 else (steps[:, :cut:-1], steps[:, cut::-1])
        turn = rng.uniform(-np.pi, np.pi)
        more = np.eye(len(steps))
        more[:2, :2] = [[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]
        longer = (head, tail, more @ tail[:, : len(MOMENTS) // 2])
        steps = np.hstack([(head, tail[:, ::-1]), (head, -tail), (tail, head), longer, longer][kind])
        cosines = np.cos(np.pi * np.outer(np.linspace(0, 1, steps.shape[1] + 1), HARMONICS)) / HARMONICS
        series = np.linalg.lstsq(np.diff(cosines, axis=0), steps.T)[0].T * np.exp(-((HARMONICS / 14) ** 2))
        return replace(self, values=np.vstack([np.column_stack([series, self.values[:3, -1]]), self.values[3:]]))

    def enlarged(self, factor: float) -> Trail:
        return Trail(np.vstack([self.values[:3] * factor, self.values[3:]]), self.radius * factor)

    def cost(self) -> tuple[float, Array]:
        """For its RMS speed, which a long faint tail raises, and for how much of that comes in jerks."""
        series = self.values[:3, :-1]
        energy = float((series**2).sum()) + 1
        jerk = float((series**2 @ HARMONICS**2).sum()) / energy
        slope = np.zeros_like(self.values)
        slope[:3, :-1] = series * (2 * LENGTH_COST / energy**0.5 + 2 * JERK_COST * (HARMONICS**2 - jerk) / energy)
        return SHAPE_COST + 2 * LENGTH_COST * energy**0.5 + JERK_COST * jerk, slope

    def render(self, places: Array) -> tuple[Array, Backward]:
        # Complex numbers run down and across, so that a product stretches and turns.
        series, extra = self.values[:3, :-1] @ COSINES.T, self.values[0, -1]
        path = moved = series[0] + 1j * series[1]
        if self.radius:
            offsets, gradient = places / self.radius, PARALLAX * (self.values[3, :2] + 1j * self.values[3, 2:4])
            factors, arms = 1 + offsets @ gradient[:, None], 1j * offsets @ np.array([[1], [1j]])
            moved = factors * path + arms * series[2]
        points, variance = np.stack([moved.real, moved.imag], -2), THINNEST**2 + extra**2
        reach = int(min(abs(points).max() + 3 * variance**0.5, kernels.WIDEST)) + 1
        gaps = (np.arange(-reach, reach + 1)[:, None] - points.clip(-reach, reach)[..., None, :]).astype(np.float32)
        squares = gaps**2 / np.float32(2 * variance)
        shares = np.exp(-np.minimum(squares, 30))
        shares /= shares.sum(-2, keepdims=True)
        rows, columns = shares[..., 0, :, :], shares[..., 1, :, :]

        def backward(slope: Array) -> Array:
            by_share = np.stack([slope @ columns, slope.mT @ rows], -3) / len(MOMENTS)
            by_log = shares * (by_share - (by_share * shares).sum(-2, keepdims=True))
            by_point, result = np.array([1, 1j]) @ (by_log * gaps).sum(-2) / variance, np.zeros_like(self.values)
            if self.radius:
                result[2, :-1] = (by_point * arms.conj()).real.sum(0) @ COSINES
                by_gradient = PARALLAX * (by_point @ path.conj()) @ offsets
                result[3, :4], by_point = [*by_gradient.real, *by_gradient.imag], (by_point * factors.conj()).sum(0)
            result[:2, :-1] = np.array([by_point.real, by_point.imag]) @ COSINES
            result[0, -1] = 2 * extra / variance * np.vdot(by_log, squares)
            return result

        return rows @ columns.mT / len(MOMENTS), backward


@dataclass(frozen=True, eq=False)
class FreeForm(KernelModel):
    """Any kernel. `values` are the square roots of its pixels, so it can't be negative and faint ones fade."""

    @classmethod
    def of(cls, kernel: Array) -> FreeForm:
        return cls(np.sqrt(kernel.clip(0)) * 3)

    def enlarged(self, factor: float) -> FreeForm:
        return self.of(kernels.enlarge(self.kernel, factor))

    def loosened(self) -> FreeForm:
        kernel = kernels.reframe(self.kernel, 4)
        return self.of(kernel + 0.03 * ndimage.gaussian_filter(kernel, 1.5))

    def tidied(self) -> FreeForm:
        return self.of(kernels.centre(kernels.despeckle(self.kernel, 0.03)))

    def cost(self) -> tuple[float, Array]:
        """For its area, in a measure that counts faint stray pixels too."""
        norm = float(np.linalg.norm(self.values))
        root_area = float(abs(self.values).sum()) / norm
        return SHAPE_COST + AREA_COST * root_area, AREA_COST * (
            np.sign(self.values) - root_area * self.values / norm
        ) / norm

    def render(self, places: Array) -> tuple[Array, Backward]:
        total = (self.values**2).sum()
        kernel = self.values**2 / total
        return kernel, lambda slope: 2 * self.values / total * (slope - np.vdot(slope, kernel))
