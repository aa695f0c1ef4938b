"""The posterior around the descent's result: its mean, its variance and its draws.

The error has two parts. The data fix each resolution element's flux, up to their own noise. How that flux is shared
among its pixels is left to the prior, and errors in that cancel in a sum.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.grid import Grid
from vbdeblur.linalg.stencils import free_laplacian, in_slabs, neighbour_mean
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.model.missing import holes_in
from vbdeblur.model.units import thinned
from vbdeblur.optics.measured import mean_reach
from vbdeblur.priors.emission import Precision
from vbdeblur.solvers.base import draw_each
from vbdeblur.solvers.emission.descent import Descent

BANDS = 10  # of frequencies, over which the Laplace approximation is summed
SCALE_DOUBT = 2.0  # the prior's variance over that at its fitted precisions, which are themselves uncertain
# The share of the light seen at a pixel that is in points too faint to be told from their neighbours, by number of
# axes. In a volume, nearly all that is seen is haze.
HIDDEN = {2: 0.015, 3: 4.5e-5}
# Likewise of the light seen at the median pixel, in a crowd of stars; and the ratios of that to the light at the ninth
# decile, between which a field becomes a crowd.
CROWDED, CROWDING = 0.07, (0.14, 0.32)
WINGS = 3.0  # times the noise of the light seen: less is no star's wing
PINNED = 6.0  # the signal-to-noise ratio of a point's peak from which the data fix its shape
UNFINISHED = 0.06  # of a point's light: the descent leaves about this much in the wrong pixel
FAIR_MISFIT = 3.0  # a local mean square of the residuals, over their variance, that noise seldom reaches
# How much noisier a point's flux and an empty sky are than under a matched filter, which knows the point's shape and
# the background. A microscope can hardly tell a faint point from the haze.
FLUX_NOISE = {2: (0.8, 1.35), 3: (2.4, 2.5)}
AROUND = 15  # pixels
GRAIN = 0.7  # the width of an error in the shape, over the mean reach of the PSF's core


def posterior_mean(descent: Descent) -> tuple[Array, Array]:
    """With its own residual. Light too faint for the prior to claim is put back, as sharp as it was seen."""
    operator, frame = descent.operator, descent.operator.frame
    share = np.minimum(descent.weights / ndimage.uniform_filter(descent.weights, 3, axes=(-2, -1)).clip(1e-9), 1)
    if operator.density == 1:
        share = np.minimum(descent.weights / descent.local_weights[frame], 1) * descent.trust[frame]
    # What stands out from the noise is not faint light, but the PSF's error.
    share /= 1 + (neighbour_mean(descent.weights * descent.residual**2) / (2 * FAIR_MISFIT)) ** 2
    share += descent.sharpness**2 * ((descent.weights > 0) - share)  # unless there is no blur to be wrong about
    faint = operator.gather(share * descent.residual / np.float32(operator.density))
    residual = descent.residual - operator.predict(faint)
    return descent.light[frame] + descent.scene(descent.background.added_to(faint))[frame], residual


def variances(descent: Descent) -> list[Array]:
    """Of the flux and of the shape."""
    mtf2 = descent.operator.mtf2(descent.grid) / np.float32(descent.operator.density)
    bands, (of_points, of_sky) = _bands(descent.grid, mtf2), FLUX_NOISE[descent.light.ndim]
    seen, misfit = (
        descent.scene(descent.spectrum(descent.light), mtf2),
        descent.on_scene(descent.weights * descent.residual**2),
    )
    crowd = _crowd(seen, descent.prior.pointedness) / descent.sharpness**0.5

    def parts(roots: Array, seen: Array, misfit: Array, weights: Array, limit: Array, *precision: Array) -> list[Array]:
        squares, seen, faint = roots * roots, np.maximum(seen, 0), descent.sharpness * limit
        light = roots * squares
        excess = np.maximum(neighbour_mean(neighbour_mean(misfit)) - FAIR_MISFIT, 0)  # over the noise's variance
        # Noise moves light in proportion to its share of what the data see there.
        own = light / (seen + faint)
        # The shot noise of a star's wings goes to the star, but that of a bright background stays where it fell.
        stays = np.maximum(np.maximum(own, weights), WINGS * faint / (seen + WINGS * faint)).clip(0, 1)
        flux = (1 + np.sqrt(excess)) * faint**2 * ((of_points * own) ** 2 + of_sky**2 * stays)
        prior = Precision(*(part / (3 * SCALE_DOUBT * neighbour_mean(squares * squares)) for part in precision))
        laplace = sum(share / (passed * weights + prior.response(laplacian)) for share, laplacian, passed in bands)
        # That takes every pixel to be as free as this one. A point's neighbours are dark, which pins its shape.
        compact = np.maximum(neighbour_mean(light) - seen, 0)
        unresolved = laplace + descent.prior.pointedness * limit * compact
        unresolved /= 1 + (compact / (PINNED * limit)) ** 1.5
        unresolved /= 1 + unresolved / (2 * (light + limit) ** 2)  # positive light can't stray far beyond its own size
        unexplained = excess / weights * (1 + compact / (seen + faint))
        unfinished = (UNFINISHED * compact * compact / (compact + seen + faint)) ** 2
        return [flux, unresolved + limit * (HIDDEN[roots.ndim] * seen + crowd) + unfinished + unexplained]

    arrays = descent.roots, seen, misfit, descent.local_weights, descent.limit, *descent.precision
    flux, shape = (part[descent.operator.frame] for part in in_slabs(parts, arrays, 2, 2))
    return [flux + _in_holes(descent), shape]


def _crowd(seen: Array, pointedness: float) -> float:
    """Where stars leave no dark between them, some are lost in the background, and it is too high in the gaps."""
    typical, bright = np.quantile(thinned(seen), [0.5, 0.9]).clip(1e-9)
    return CROWDED * float(typical * np.interp(typical / bright, CROWDING, (0, 1))) * pointedness**4 * (seen.ndim == 2)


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
        widths = [GRAIN * reach for reach in mean_reach(self.kernel**2)]
        halves = [int(3 * width) + 2 for width in widths]
        grid = Grid(self.flux.shape, tuple(2 * half + 1 for half in halves))
        passed = abs(grid.transfer(self.kernel))
        passed *= 2 - passed
        passed /= grid.mean(passed**2) ** 0.5
        corner = tuple(at - part.start for at, part in zip(self.origin, grid.frame, strict=True))

        def exchange(values: Array) -> Array:
            """Moves light between neighbours, and adds none."""
            return free_laplacian(ndimage.gaussian_filter(values, widths, truncate=3))

        reached = exchange(np.pad(np.ones((1,) * len(halves)), [(half, half) for half in halves])) ** 2
        by_flux = np.sqrt(self.flux)
        by_shape = np.sqrt(_unspread(np.pad(self.shape, grid.margins, "edge"), reached))

        def draw(noise: WhiteNoise) -> Array:
            error = by_flux * grid.filter(noise.read(corner, grid.shape), passed)[grid.frame]
            return error + exchange(by_shape * noise.stream(1).read(corner, grid.shape))[grid.frame]

        return draw_each(draw, noises)


def _unspread(variance: Array, reached: Array) -> Array:
    """What gives `variance` once it is convolved with `reached`. That is nearly separable."""
    total = float(reached.sum())
    lines = [reached.sum(tuple(set(range(reached.ndim)) - {axis})) / total for axis in range(reached.ndim)]

    def spread(values: Array) -> Array:
        for axis, line in enumerate(lines):
            values = ndimage.correlate1d(values, line, axis)
        return values

    source = variance = variance + np.float32(1e-30)
    for _ in range(6):  # Gold's ratio method
        source = source * (variance / spread(source))
    return source / total
