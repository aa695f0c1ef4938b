"""The posterior around the descent's result: its mean, its variance and its draws.

The error has two parts. The data fix each resolution element's flux, up to their own noise. How that flux is shared
among its pixels is left to the prior, and errors in that cancel in a sum.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Shape, profiles
from vbdeblur.linalg.grid import Grid
from vbdeblur.linalg.stencils import free_laplacian, in_slabs, neighbour_mean
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.model.missing import holes_in
from vbdeblur.model.units import thinned
from vbdeblur.optics.measured import mean_reach
from vbdeblur.priors.emission import Precision
from vbdeblur.solvers.base import draw_each
from vbdeblur.solvers.emission.descent import Descent


class ShapeWeights(NamedTuple):
    """The calibration: a pixel's variance of shape is a weighted sum of these terms."""

    laplace: float  # the Laplace approximation, at the prior's fitted precisions
    unresolved: float  # compact light that the data can't place
    peak: float  # a peak that may be sharper or softer
    overshoot: float  # the same at any brightness, from where it lies between the pixels
    unfinished: float  # what a finite descent leaves of a bright point in the wrong pixel
    hidden: float  # points too faint to be told from their neighbours
    crowd: float  # stars that are lost in the clutter


# By number of axes. `training.emission` fits them.
SHAPE_WEIGHTS = {
    2: ShapeWeights(
        laplace=1.5, unresolved=0.1, peak=0.057, overshoot=0.0012, unfinished=0.00033, hidden=0.00087, crowd=0.029
    ),
    3: ShapeWeights(
        laplace=0.056, unresolved=0.3, peak=0.1, overshoot=0.01, unfinished=0.001, hidden=7.7e-05, crowd=0.0056
    ),
}
BANDS = 10  # of frequencies, over which the Laplace approximation is summed
RESOLVED = 10  # times the noise: stronger clutter is sources that the prior has found
WINGS = 3.0  # times the noise of the light seen: less is no star's wing
PINNED = 6.0  # the signal-to-noise ratio of a point's peak from which the data fix its shape
WITHHELD = 0.1  # the relative error of a PSF, which decides how much of a residual is faint light
FAIR_MISFIT = 3.0  # a local mean square of the residuals, over their variance, that noise seldom reaches
FAIR_DIP = 0.5  # likewise of their negative part, once blurred: the mean for noise alone
# How much noisier a point's flux and an empty sky are than under a matched filter, which knows the point's shape and
# the background. A microscope can hardly tell a faint point from the haze.
FLUX_NOISE = {2: (1.0, 1.35), 3: (2.4, 2.5)}
AROUND = 15  # pixels
GRAIN = 1.0  # the width of an error in the shape, over the mean reach of the PSF's core


def posterior_mean(descent: Descent) -> tuple[Array, Array]:
    """With its own residual. Light too faint for the prior to claim is put back, as sharp as it was seen."""
    operator, frame = descent.operator, descent.operator.frame
    seen, left = operator.predict(descent.spectrum(descent.light)), descent.residual / np.float32(operator.density)
    # Beside bright light, what is left is not faint light but the PSF's error, if there is a blur.
    blame = (1 - descent.sharpness**2) * (1 - 1 / (1 + descent.weights * (WITHHELD * seen) ** 2))
    # Near any light, so is a dip far below the noise, which would come back as a dark ring.
    dips = descent.weights * operator.predict(operator.gather(left)).clip(max=0) ** 2 / descent.sharpness
    excess = (neighbour_mean(neighbour_mean(dips * abs(blame) ** 0.25)) - FAIR_DIP).clip(0)
    faint = operator.gather((descent.weights > 0) * (1 - blame) / (1 + excess) * left)
    residual = descent.residual - operator.predict(faint)
    return descent.light[frame] + descent.scene(descent.background.added_to(faint))[frame], residual


def variances(descent: Descent) -> list[Array]:
    """Of the flux and of the shape."""
    flux, unexplained, *terms = variance_terms(descent)
    return [flux, unexplained + np.tensordot(np.array(SHAPE_WEIGHTS[flux.ndim], np.float32), terms, 1)]


def variance_terms(descent: Descent) -> list[Array]:
    """The flux's variance; what the residual has beyond the noise; and the terms of `ShapeWeights`."""
    mtf2 = descent.operator.mtf2(descent.grid) / np.float32(descent.operator.density)
    bands, (of_points, of_sky) = _bands(descent.grid, mtf2), FLUX_NOISE[descent.light.ndim]
    seen = descent.scene(descent.spectrum(descent.light), mtf2)
    misfit = descent.on_scene(descent.weights * descent.residual**2)
    # Sources too faint to be told apart still make the matched filter's picture rougher than noise would.
    matched = thinned(seen + descent.scene(descent.operator.gather(descent.residual)) / descent.operator.density)
    noise = descent.sharpness / float(np.median(thinned(descent.local_weights)))
    low, middle = np.quantile(matched, [0.1, 0.6])
    clutter = min(max(((middle - low) / 1.535) ** 2 - 0.7 * noise, 0), RESOLVED * noise)

    def terms(roots: Array, seen: Array, misfit: Array, weights: Array, limit: Array, *precision: Array) -> list[Array]:
        squares, seen, faint = roots * roots, np.maximum(seen, 0), descent.sharpness * limit
        light = roots * squares
        excess = np.maximum(neighbour_mean(neighbour_mean(misfit)) - FAIR_MISFIT, 0)  # over the noise's variance
        # Noise moves light in proportion to its share of what the data see there.
        own = light / (seen + faint)
        # The Poisson noise of a star's wings goes to the star, but that of a bright background stays where it fell.
        stays = np.maximum(np.maximum(own, weights), WINGS * faint / (seen + WINGS * faint)).clip(0, 1)
        flux = (1 + np.sqrt(excess)) * faint**2 * ((of_points * own) ** 2 + of_sky**2 * stays)
        prior = Precision(*(part / (3 * neighbour_mean(squares * squares)) for part in precision))
        laplace = sum(share / (passed * weights + prior.response(laplacian)) for share, laplacian, passed in bands)
        # That takes every pixel to be as free as this one. A point's neighbours are dark, which pins its shape.
        smoothed = neighbour_mean(light)
        compact = np.maximum(smoothed - seen, 0)
        pinned = 1 / (1 + (compact / (PINNED * limit)) ** 1.5)
        laplace *= pinned
        point, peak = (compact * compact / (compact + seen + faint)) ** 2, (light - smoothed).clip(0) ** 2
        return [
            flux,
            excess / weights * (1 + compact / (seen + faint)),
            laplace / (1 + laplace / (2 * (light + limit) ** 2)),  # positive light can't stray far beyond its own size
            limit * compact * pinned,
            peak * pinned * descent.squared_width,
            peak,
            point,
            limit * seen,
            np.full_like(light, clutter / descent.sharpness * descent.prior.pointedness),
        ]

    arrays = descent.roots, seen, misfit, descent.local_weights, descent.limit, *descent.precision
    flux, *others = (part[descent.operator.frame] for part in in_slabs(terms, arrays, 2 + len(ShapeWeights._fields), 2))
    return [flux + _in_holes(descent), *others]


def _in_holes(descent: Descent) -> Array | float:
    """Where nothing was recorded, there may be light like that around."""
    if not holes_in(weights := descent.operator.lift(descent.weights)).any():
        return 0.0
    missing = ndimage.uniform_filter((weights == 0).astype(np.float32), 3)
    return missing**2 * (1 + ndimage.uniform_filter(descent.light[descent.operator.frame] ** 2, AROUND).clip(0))


def _bands(grid: Grid, mtf2: Array) -> list[list[float]]:
    """The share of the spectrum, its mean Laplacian and its mean |H|², in bands that the data inform about equally."""
    rng = np.random.default_rng(0)
    some = tuple(rng.integers(n, size=20_000) for n in mtf2.shape)
    laplacian = grid.laplacian[some]
    passed = np.log(mtf2[some] + 1e-12)
    informed = passed - 2 * np.log(laplacian + 0.05)
    band = np.digitize(informed, np.linspace(max(informed.min(), -20), informed.max(), BANDS))
    members = (band == index for index in np.unique(band))
    return [[float(its.mean()), float(laplacian[its].mean()), float(np.exp(passed[its].mean()))] for its in members]


@dataclass(frozen=True)
class EmissionErrors:
    flux: Array  # variances, in the likelihood's units
    shape: Array
    kernel: Array
    origin: Shape

    def draws(self, noises: Sequence[WhiteNoise]) -> Iterator[Array]:
        grid, passed, by_flux, by_shape = self._parts()
        corner = tuple(at - part.start for at, part in zip(self.origin, grid.frame, strict=True))

        def draw(noise: WhiteNoise) -> Array:
            error = by_flux * grid.filter(noise.read(corner, grid.shape), passed)[grid.frame]
            return error + self._exchanged(by_shape * noise.stream(1).read(corner, grid.shape))[grid.frame]

        return draw_each(draw, noises)

    def covariance(self) -> Callable[[Array], Array]:
        grid, passed, by_flux, by_shape = self._parts()

        def times(image: Array) -> Array:
            of_shape = self._exchanged(by_shape**2 * self._exchanged(grid.embed(image)))[grid.frame]
            return by_flux * grid.filter_frame(by_flux * image, passed**2) + of_shape

        return times

    @cached_property
    def _widths(self) -> list[float]:
        return [GRAIN * reach for reach in mean_reach(self.kernel**2)]

    def _exchanged(self, values: Array) -> Array:
        """Moves light between neighbours, and adds none."""
        return free_laplacian(ndimage.gaussian_filter(values, self._widths, truncate=3))

    def _parts(self) -> tuple[Grid, Array, Array, Array]:
        """The filter of the flux's noise, and each pixel's scale for that and for the shape's."""
        halves = [int(3 * width) + 2 for width in self._widths]
        grid = Grid(self.flux.shape, tuple(2 * half + 1 for half in halves))
        passed = abs(grid.transfer(self.kernel))
        passed *= 2 - passed
        passed /= grid.mean(passed**2) ** 0.5
        reached = self._exchanged(np.pad(np.ones((1,) * len(halves)), [(half, half) for half in halves])) ** 2
        by_shape = np.sqrt(_unspread(np.pad(self.shape, grid.margins, "edge"), reached))
        return grid, passed, np.sqrt(self.flux), by_shape


def _unspread(variance: Array, reached: Array) -> Array:
    """What gives `variance` once it is convolved with `reached`. That is nearly separable."""
    total = float(reached.sum())
    lines = profiles(reached / total)

    def spread(values: Array) -> Array:
        for axis, line in enumerate(lines):
            values = ndimage.correlate1d(values, line, axis)
        return values

    source = variance = variance + np.float32(1e-30)
    for _ in range(6):  # Gold's ratio method
        source = source * (variance / spread(source))
    return source / total
