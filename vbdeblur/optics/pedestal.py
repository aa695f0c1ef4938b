"""The background of recorded beads, told apart from their wings.

    values = an offset for each plane + a smooth surface + each bead's halo + noise

A halo is the light outside a bead's core: a function of the distance from its axis, and of the plane's from its focus.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.optics.detection import CERTAIN, SIGNIFICANT, PixelNoise, is_usual, matched_filter, window_noise

if TYPE_CHECKING:
    from scipy.sparse import sparray

WING_POWER = 3  # diffraction's wings fall as r⁻³, and those of seeing faster
OUTSKIRTS = 0.6  # share of a lone bead's pixels that its background is fitted to
FAR = 24  # times its radius: from there on, all pixels are outskirts
WINGS = 0.25  # share of the spot's light that its wings can put in the outskirts
SPILT = 0.1  # share of the focal plane's light in the outskirts, from which a plane's offset can't be read there
COMPACT = 0.3  # of the picture's width, over a polynomial's degree: under a wider spot, such curvature is the spot's
BRIGHTEST = 0.2  # share of the pixels that a rough fit may leave out
RIDGE = 1e-7  # relative, on the normal equations: terms that no pixel shows stay 0


class Planes(NamedTuple):
    """The model's least-squares fit."""

    offsets: Array  # (planes,)
    surface: Array  # (rows, columns)
    halos: Array  # (planes, groups, terms): the coefficients of each group's terms in each plane

    @property
    def background(self) -> Array:
        return self.offsets[:, None, None] + self.surface


def fit_planes(
    planes: Array, used: Array, degree: int, terms: Array | sparray | None = None, foci: Sequence[int] = (0,)
) -> Planes:
    """Fit the `used` pixels of each plane, with a polynomial surface of that degree.

    `terms` has a row for each pixel. Its columns are the halo's shapes, for one group of beads after another. The beads
    of a group have the same focal plane, which `foci` gives.
    """
    from scipy import linalg, sparse

    count, pixels = len(planes), np.flatnonzero(used)
    shapes = _polynomials(used.shape, degree)
    smooth, lit = shapes[pixels], sparse.csr_array((used.size, 0) if terms is None else terms)[pixels]
    mixed, values = lit.T @ smooth, planes.reshape(count, -1)
    gram = np.block([[smooth.T @ smooth, mixed.T], [mixed, (lit.T @ lit).toarray()]])
    # The unknowns are the offsets, the surface's coefficients, and the halo's at each distance from focus.
    shared, width = shapes.shape[1] - 1, lit.shape[1] // len(foci)
    distances = np.arange(count)[:, None] - np.asarray(foci) + max(foci)
    halos = count + shared + distances[..., None] * width + np.arange(width)
    size = count + shared + (distances.max() + 1) * width
    normal, right = np.zeros((size, size)), np.zeros(size)
    for plane in range(count):
        unknowns = np.concatenate([[plane], count + np.arange(shared), halos[plane].ravel()])
        normal[np.ix_(unknowns, unknowns)] += gram
        right[unknowns] += np.concatenate([values[plane, pixels] @ smooth, lit.T @ values[plane, pixels]])
    ridge = np.where(np.arange(size) < count, 0, RIDGE * normal.diagonal()) + (normal.diagonal() == 0)
    solution = linalg.cho_solve(linalg.cho_factor(normal + np.diag(ridge)), right)
    surface = shapes[:, 1:] @ solution[count : count + shared]
    return Planes(solution[:count], surface.reshape(used.shape), solution[halos])


def _polynomials(shape: Shape, degree: int) -> Array:
    """Legendre's, up to that total degree, as columns. The constant is first."""
    down, across = (np.polynomial.legendre.legvander(np.linspace(-1, 1, n), degree).T for n in shape)
    return np.array([np.outer(down[i], across[j]).ravel() for i in range(degree + 1) for j in range(degree + 1 - i)]).T


def rough_background(planes: Array) -> tuple[Array, Array]:
    """Good enough to find spots on; and the pixels that it was fitted to, which leave out the spots."""
    from scipy.ndimage import uniform_filter

    image, used = planes.mean(0, keepdims=True), np.ones(planes.shape[1:], bool)
    for _ in range(3):
        residual = uniform_filter((image - fit_planes(image, used, 2).background)[0], 5)
        low, middle, high = np.quantile(residual, (0.16, 0.5, 1 - BRIGHTEST))
        used = residual <= max(middle + SIGNIFICANT * (middle - low), high)
    return fit_planes(planes, used, 2).background.astype(planes.dtype), used


class Pedestal(NamedTuple):
    values: Array  # 0 if the outskirts hold only wings
    radius: Array  # each pixel's distance from the spot's axis
    noises: list[PixelNoise]  # see `window_noise`


class LoneSpot(NamedTuple):
    focus: int
    radius: Array  # each pixel's distance from its axis
    size: float  # its own radius, at half its peak; 0 if it may be noise, or a rise of the background towards an edge
    flux: float  # in the focal plane, to within a factor of 2


def find_background(kernel: Array, noise: PixelNoise) -> Pedestal:
    """Of a lone bead, from its outskirts, where its halo is r⁻³ wings."""
    planes = kernel.reshape(-1, *kernel.shape[-2:])
    focus, radius, size, flux = _locate(planes, noise)
    outer = radius > min(np.quantile(radius, 1 - OUTSKIRTS), FAR * max(size, 1))
    wing = np.where(outer, radius / radius.max(), np.inf) ** -WING_POWER
    side = min(radius.shape)
    degrees = [0, 1] + [degree for degree in (2, 4) if degree * size < COMPACT * side and side >= 16 * degree]

    # A widefield bead's cone of light reaches the outskirts some planes from its focus.
    wings = fit_planes(planes, outer, 1, wing.reshape(-1, 1)).halos[:, 0, 0]
    error = noise.deviation / wing[outer].std() * math.sqrt(2 / outer.sum())  # of the difference of two
    spilt = np.flatnonzero(wings - wings[focus] > max(SPILT * flux / wing.sum(), SIGNIFICANT * error))
    dark = slice(max(spilt[spilt < focus], default=-1) + 1, min(spilt[spilt > focus], default=len(planes)))

    fit, residuals = _fit_outskirts(planes[dark], outer, wing, degrees, noise, flux)
    offsets = np.zeros(len(planes))
    offsets[dark] = fit.offsets
    if len(spilt):
        offsets = _under_cone(planes - fit.surface, outer, offsets, dark, focus)
    background = offsets[:, None, None] + fit.surface
    faintest = fit.halos[focus - dark.start, 0, 0]
    # Wings that fall a little faster or slower than the model's leave a false pedestal, as faint as they are.
    is_faint = -faintest * wing[outer].mean() <= background[dark].min() and background[dark].max() <= faintest
    if is_faint or (planes.min() >= 0 and background[dark].mean() <= faintest):
        background[:] = 0
    noises = window_noise(residuals, np.broadcast_to(outer, residuals.shape), noise)
    return Pedestal(background.reshape(kernel.shape), radius, noises)


def _locate(planes: Array, noise: PixelNoise) -> LoneSpot:
    from scipy import ndimage

    matched = matched_filter(planes - rough_background(planes)[0], noise)
    focus = int(matched.response.max((1, 2)).argmax())
    plane = matched.response[focus] - np.median(matched.response[focus])
    pieces = ndimage.label(plane >= plane.max() / 2, np.ones((3, 3)))[0]
    places = np.argwhere(pieces == pieces.flat[plane.argmax()])
    middle = places.mean(0)
    is_clear = (abs(middle / plane.shape - 0.5) < 0.25).all() and plane.max() > matched.noise.limit(CERTAIN)
    radius = np.hypot(*(np.indices(plane.shape) - middle[:, None, None]))
    size = math.sqrt(max(len(places) / math.pi - math.log(4) * matched.scale**2, 0))  # less the filter's
    return LoneSpot(focus, radius, is_clear * size, 2 * len(places) * plane.max())


def _fit_outskirts(
    planes: Array, outer: Array, wing: Array, degrees: Sequence[int], noise: PixelNoise, flux: float
) -> tuple[Planes, Array]:
    """The fit, with or without wings and of any of those degrees, that has the lowest BIC; and its residuals."""

    def fitted(degree: int, has_wings: bool) -> tuple[float, Planes, Array]:
        fit = fit_planes(planes, used, degree, has_wings * wing.reshape(-1, 1))
        residuals = planes - fit.background - fit.halos * wing
        errors, unknowns = residuals[:, used], (degree + 1) * (degree + 2) / 2
        # Wings are expected, so they cost only what they do by Akaike's criterion.
        price = unknowns * math.log(errors.size) + 2 * has_wings * len(planes)
        is_possible = not has_wings or 0 < fit.halos.mean() * wing.sum() < WINGS * flux
        return errors.size * math.log(np.mean(errors**2) + 1e-300) + price if is_possible else math.inf, fit, residuals

    def leave_out_outliers(residuals: Array) -> None:
        """A trail or a neighbour may reach into the outskirts."""
        misfit = residuals.mean(0)[outer]
        used[outer] = is_usual(misfit) | (abs(misfit) * len(planes) < noise.limit(CERTAIN, len(planes)))

    used = outer.copy()
    leave_out_outliers(planes - np.median(planes[:, outer]))
    leave_out_outliers(fitted(degrees[-1], True)[2])
    fits = [fitted(degree, has_wings) for degree in degrees for has_wings in (False, True)]
    return min(fits, key=lambda each: each[0])[1:]


def _under_cone(planes: Array, outer: Array, offsets: Array, dark: slice, focus: int) -> Array:
    """The offsets where a widefield bead's defocused light may cover the whole plane.

    That light is alike on both sides of the focus, so their difference is the drift. It is never negative, and no plane
    holds more of it than the one before it.
    """
    rims, means = planes[:, outer].mean(1), planes.mean((1, 2))
    steps = np.arange(1, min(focus, len(planes) - 1 - focus) + 1)
    drift = (rims[focus + steps] - rims[focus - steps]) @ steps / max(2 * steps @ steps, 1)
    near = np.arange(max(focus - 1, dark.start), min(focus + 2, dark.stop))
    line = np.mean(offsets[near] - drift * (near - focus)) + drift * (np.arange(len(planes)) - focus)
    light = means - np.minimum(line, rims)
    for outwards in (light[focus:], light[focus::-1]):
        outwards[:] = np.minimum(outwards, 1.1 * np.minimum.accumulate(outwards))
    return means - light
