"""Accelerated descent on the roots of the light, under `priors.emission`. Values are in deviations of the noise.

A step scales each pixel, as Richardson-Lucy does, and also carries light between neighbours. Scaling alone finds a
star's flux at once, but takes hundreds of steps to find its width.
"""

from __future__ import annotations

import math
from functools import cached_property, partial

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.stencils import free_laplacian, in_slabs, neighbour_mean, transport
from vbdeblur.operators.base import Operator
from vbdeblur.optics.measured import mean_reach
from vbdeblur.priors.emission import Precision, Prior
from vbdeblur.solvers.emission.background import Background

MARGIN = 5  # times the mean reach of the PSF's core: the scene goes on so far, and stands in for any light beyond
DEEPEST, GLARE = 1e-3, 1.2  # of its peak, where a star may fill its wells; and of its glare, which leaves the start
REFRESHES = (0, 3, 7, 12, 19, 27, 36, 45, 54)  # the steps that update the prior's precisions and the step sizes
FIRST, DIMMEST = 0.22, 3e-5  # the least light at the start, and later
# Each step is taken at the first of these multiples of Richardson-Lucy's, and the momentum learns of it at the second.
# Equal, they are Nesterov's method. Apart, as in Kim and Fessler's, slow modes go faster for the same stability, which
# needs STRIDE + 2 × REMEMBERED < 4.
STRIDE, REMEMBERED = 2.4, 0.44
FURTHER = STRIDE / REMEMBERED - 1
FRICTION = 2.1  # the momentum at step n is n / (n + FRICTION)
BRAKE = {2: 0.8, 3: 0.9}  # by axes: the share of it kept where the step opposes it, or a star's width would swing on
TRAVEL = 0.48  # of the rate at which light could flow to its neighbours without overshooting a star's position
RIM = {2: 1, 3: 4}  # by number of axes: that rate falls as this power of the share of its light that is recorded
MOST_CARRIED = 0.29  # of a pixel's root: the mobility is some steps old, so it may be far too high
GRID_ERROR = 0.15  # of the data's Laplacian: a point between pixels is sharper than any image on them
SETTLED = 12  # steps, after which a typical residual is the model's fault and not the descent's
FAIR_MEDIAN = 0.6  # of the squared residuals, over their variance: noise alone gives 0.45
CORRELATED = 5  # the PSF's error counts as this many times its variance in white noise


class Descent:
    """The light and the background, on the operator's scene."""

    def __init__(
        self, values: Array, weights: Array, saturated: Array | None, operator: Operator, prior: Prior
    ) -> None:
        kernel = operator.rms_kernel
        self.operator = operator.confined([1 + int(MARGIN * reach) for reach in mean_reach(kernel**2)]).padded(0)
        self.grid, self.values, self.weights, self.prior = self.operator.grid, values, weights, prior
        self.saturated = saturated
        self.sharpness = float(np.vdot(kernel, kernel))  # one over the PSF's area
        squared_widths = _squared_widths(kernel)
        self.squared_width, self._travel = min(squared_widths), [TRAVEL * width for width in squared_widths]
        # Beside an edge or a hole, a star's position is tied to its flux, and the two kinds of step would add up.
        covered = self.operator.apply_adjoint((weights > 0).astype(np.float32))
        self._inside = (covered.clip(0) / max(float(covered.max()), 1e-9)) ** RIM[kernel.ndim]
        unseen = self.sharpness / (1 + float(values[..., ::5].var()))  # as if the noise spanned the image's range
        padded = (
            self.on_scene(values),
            self.on_scene(np.where(weights > 0, weights * operator.density, np.float32(unseen))),
        )
        self.local_weights, self.limit, self.trust, first, smoother = in_slabs(self._survey, padded, 5, 4)
        widths = [prior.background_width(reach) for reach in mean_reach(kernel)]
        self.background = Background(self.grid, widths, smoother, self.local_weights, self.trust)
        self.light = np.maximum(first - self.background.values(), FIRST)
        if saturated is not None and values.shape == operator.output_shape:
            self._light_full_wells(saturated > 0)
        self.roots = self._last = np.cbrt(self.light)
        self._frozen: list[Array] = []

    def _light_full_wells(self, full: Array) -> None:
        """Start each saturated star as a point, as bright as its rim says. From a flat top it breaks into a ring."""
        labels, count = ndimage.label(ndimage.binary_dilation(full))
        depths, stars = ndimage.distance_transform_edt(full), np.arange(1, count + 1)
        widest = np.count_nonzero(self.operator.kernel > DEEPEST * self.operator.kernel.max())
        small = ndimage.sum_labels(full, labels, stars) < widest
        points = np.zeros_like(self.light)
        for centre in np.reshape(ndimage.center_of_mass(depths**2, labels, stars[small]), (-1, full.ndim)):
            for corner in np.ndindex((2,) * full.ndim):
                place = centre.astype(int) + corner
                points[self.operator.frame][*np.minimum(place, np.subtract(full.shape, 1))] += np.prod(
                    1 - abs(place - centre)
                )
        rim = np.where(full, 0, labels)
        light = self.values - self.background.values()[self.operator.frame]
        seen, expected = (ndimage.sum_labels(a, rim, stars) for a in (light, self.operator.apply(points)))
        fluxes = np.append(0, small * seen / expected.clip(1e-9)).astype(np.float32)
        points[self.operator.frame] *= fluxes[ndimage.maximum_filter(labels, 3)]
        glare = self.on_scene(self.operator.apply(points))
        self.light = np.maximum(self.light - GLARE * glare, FIRST) + points

    def on_scene(self, values: Array) -> Array:
        """A map over the data, mirrored into the scene's margins."""
        return np.pad(self.operator.lift(values), self.operator.reach, "symmetric")

    def spectrum(self, scene: Array) -> Array:
        return self.grid.forward(scene, self.grid.scene)

    def scene(self, spectrum: Array, response: Array | float = 1) -> Array:
        return self.grid.inverse(spectrum, response, self.grid.scene)

    def _survey(self, values: Array, weights: Array) -> tuple[Array, ...]:
        smoothed, local = neighbour_mean(values), neighbour_mean(neighbour_mean(weights))
        trust = 1 / (1 + GRID_ERROR**2 * local * neighbour_mean(free_laplacian(smoothed) ** 2))
        smoother = neighbour_mean(neighbour_mean(neighbour_mean(smoothed)))
        first = smoothed + self.sharpness * (values - smoothed)
        return local, 1 / np.sqrt(local * self.sharpness), trust, first, smoother

    def step(self, count: int) -> Descent:
        momentum = count / (count + FRICTION)
        further = FURTHER if count else FURTHER / 2  # the first is so large that a whole one would hollow a bright star
        spectrum = self.spectrum(self.light)
        own = self._traced_back(self.operator.predict(spectrum)) if count in REFRESHES else None
        residual = self._residual(spectrum)
        spectrum = self._traced_back(residual)
        self.background.descend(spectrum, momentum, further)
        pull = self.scene(spectrum)
        if own is not None:
            doubt = _doubt(residual, self.weights) if count >= SETTLED else 1.0
            self._frozen.clear()  # a large stack needs their room
            arrays = self.roots, self.limit, self._inside, self.scene(own), pull
            self._frozen = in_slabs(partial(self._freeze, doubt), arrays, 6, 2)
        state = self.roots, self._last, pull, *self._frozen
        self.roots, self._last, self.light = in_slabs(partial(self._move, momentum, further), state, 3, 3)
        return self

    def _traced_back(self, frame: Array) -> Array:
        return self.operator.gather(self.weights * frame)

    def _freeze(self, doubt: float, roots: Array, limit: Array, inside: Array, own: Array, pull: Array) -> list[Array]:
        """`own` is AᵀWA s³, which bounds the data's curvature. From now on it grows by as much as the pull falls."""
        precision = self.prior.precision(roots, limit, self.sharpness, doubt)
        stiffness, curvature = 0.87 * precision.response(4 * roots.ndim), 3 * roots * abs(own)
        # Where the prior is stiffer than the data, it alone sets the pace.
        mobility = inside * roots * curvature / (curvature + 1.35 * sum(self._travel) * stiffness) ** 2
        return [*precision, stiffness / REMEMBERED, own + pull, mobility * REMEMBERED]

    def _move(
        self, momentum: float, further: float, roots: Array, last: Array, pull: Array, *frozen: Array
    ) -> list[Array]:
        """Most of the time is spent here, so the arrays are reused."""
        *precision, stiffness, target, mobility = frozen
        light, gradient = roots * roots, Precision(*precision).times(roots)
        step = light * pull
        step -= gradient
        np.divide(step, light, out=gradient)  # with respect to the light
        scratch = target - pull
        np.abs(scratch, out=scratch)
        scratch += abs(gradient)
        scratch *= roots
        scratch *= 3 / REMEMBERED
        scratch += stiffness
        step /= scratch

        light *= roots
        carried = transport(gradient, np.multiply(light, mobility, out=scratch), self._travel)
        carried /= light
        carried.clip(-MOST_CARRIED * REMEMBERED, MOST_CARRIED * REMEMBERED, out=carried)
        carried *= roots
        step += carried

        moved = np.add(roots, step, out=gradient)
        ahead = np.subtract(moved, last, out=carried)
        agreement = np.multiply(ahead, step, out=scratch)
        agreement *= 1e15  # only its sign matters, and clipping is much faster than `where`
        ahead *= momentum / further
        ahead += step
        ahead *= agreement.clip(BRAKE[roots.ndim] * further, further, out=agreement)
        ahead += moved
        ahead.clip(DIMMEST ** (1 / 3), np.inf, out=ahead)
        np.multiply(ahead, ahead, out=light)
        light *= ahead
        return [ahead, moved, light]

    @property
    def precision(self) -> Precision:
        return Precision(*self._frozen[:3])

    def _residual(self, light_spectrum: Array) -> Array:
        residual = self.values - self.operator.predict(self.background.added_to(light_spectrum))
        return residual if self.saturated is None else residual - self.saturated * residual.clip(max=0)

    @cached_property
    def residual(self) -> Array:
        """Once the descent has ended."""
        return self._residual(self.spectrum(self.light))


def _squared_widths(kernel: Array) -> list[float]:
    """On each axis, Σ h² / Σ (∂h)², which is 2σ² for a Gaussian."""
    flat, total = kernel.reshape(-1), float(np.vdot(kernel, kernel))
    steps = (math.prod(kernel.shape[axis + 1 :]) for axis in range(kernel.ndim))
    beside = (float(flat[step:] @ flat[:-step]) if n > 1 else 0.0 for step, n in zip(steps, kernel.shape, strict=True))
    return [total / (2 * (total - shared)) for shared in beside]


def _doubt(residual: Array, weights: Array) -> float:
    """How much less than the noise says to trust the data. Fitting a PSF's error would break the light into specks."""
    squares = weights.ravel()[::11] * residual.ravel()[::11] ** 2
    squares = squares[squares > 0]
    return 1 + CORRELATED * max(float(np.median(squares)) / FAIR_MEDIAN - 1, 0) if len(squares) > 100 else 1.0
