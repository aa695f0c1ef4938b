"""Fitting and tidying a free-form kernel. Every kernel here has odd sides."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.grid import Grid, power

FAINT = 0.05  # of the peak
SPECK = 0.005  # of the whole light: an island with less is noise
SOFTNESSES = np.linspace(0, 1, 6)  # standard deviations that a lens and a sensor add
THINNING_MISFIT = 0.035


def lags(grid: Grid, spectrum: Array, shape: Shape) -> Array:
    """The image of a spectrum around its origin, laid out like a kernel."""
    return grid.inverse(spectrum)[np.ix_(*(np.arange(n) - n // 2 for n in shape))]


def descend(kernel: Array, grid: Grid, curvature: Array, downhill: Array, steps: int) -> Array:
    """The non-negative minimum of a quadratic, given the spectra of its Hessian and its descent at `kernel`.

    The Hessian is a convolution, so accelerated projected gradients need only a grid twice the kernel's size.
    """
    small = Grid(kernel.shape, kernel.shape)
    hessian = small.transfer(lags(grid, curvature, tuple(2 * n - 1 for n in kernel.shape))).real
    largest = float(hessian.max())
    if not largest > 0:
        return kernel
    inside = small.embed(np.ones(kernel.shape, np.float32))
    current = ahead = small.embed(kernel.astype(np.float32))
    target = (small.filter(current, hessian) + small.embed(lags(grid, downhill, kernel.shape))) / largest
    remainder = 1 - hessian / largest
    for step in range(steps):
        last, current = current, np.maximum(small.filter(ahead, remainder) + target, 0) * inside
        ahead = current + step / (step + 3) * (current - last)
    return current[small.frame] / current.sum() if current.any() else kernel


def _body(kernel: Array, faint: float = FAINT) -> Array:
    """Where the kernel is bright, less small islands."""
    islands, _ = ndimage.label(kernel > faint * kernel.max(), np.ones((3, 3)))
    light = np.bincount(islands.ravel(), kernel.ravel())
    light[0] = 0
    return (light >= min(light.max(), SPECK * kernel.sum()))[islands]


def despeckle(kernel: Array, faint: float) -> Array:
    """Keep only what is on or beside a part brighter than `faint`, as a share of the peak."""
    kept = kernel * ndimage.binary_dilation(_body(kernel, faint))
    return kept / kept.sum()


def stray_light(kernel: Array) -> float:
    """The share of the light that is not in, or within a short gap of, the main piece."""
    pieces, _ = ndimage.label(ndimage.maximum_filter(_body(kernel), 5))
    light = np.bincount(pieces.ravel(), kernel.ravel())[1:]
    return float(1 - light.max() / light.sum())


def reframe(kernel: Array, margin: int, widest: int) -> Array:
    """The kernel's body with room to grow on each side: this is how its size is found."""
    padded = np.pad(kernel, margin + 1)
    window = []
    for places in np.nonzero(_body(padded)):
        reach = min(int(np.ptp(places)) // 2 + margin, widest // 2)
        middle = int(places.min() + places.max()) // 2
        window.append(slice(middle - reach, middle + reach + 1))
    kept = padded[*window]
    return kept / kept.sum()


def enlarge(kernel: Array, factor: float) -> Array:
    reaches = [int(n * factor) // 2 for n in kernel.shape]
    lines = [np.arange(-reach, reach + 1) / factor + n // 2 for reach, n in zip(reaches, kernel.shape, strict=True)]
    larger = ndimage.map_coordinates(kernel, np.meshgrid(*lines, indexing="ij"), mode="grid-constant").clip(0)
    return larger / larger.sum()


def centre(kernel: Array) -> Array:
    """Move the centre of mass to the origin, by whole pixels so that nothing is smoothed, and drop empty margins."""
    middle = np.round(ndimage.center_of_mass(kernel)).astype(int)
    offsets = np.argwhere(kernel > 0) - middle
    reach = abs(offsets).max(0)
    centred = np.zeros(2 * reach + 1)
    centred[*(offsets + reach).T] = kernel[kernel > 0]
    return centred / centred.sum()


def thin(kernel: Array) -> Array:
    """Take out as much Gaussian blur as leaves the kernel non-negative.

    Shake traces a thin curve. A fit to step edges widens it by the softness that every sharp photograph has,
    and undoing that too would give halos.
    """
    kernel = np.pad(kernel, 2)
    grid = Grid(kernel.shape, kernel.shape)
    transfer, weight = grid.transfer(kernel), 1 / (grid.laplacian + 0.3)

    def without(softness: float) -> tuple[Array, float]:
        blur = np.exp(-(softness**2) / 2 * grid.laplacian)
        curvature = weight * blur**2 + 1e-3 * grid.laplacian
        thinner = descend(kernel, grid, curvature, (weight * blur - curvature) * transfer, 80)
        misfit = grid.mean(weight * power(grid.transfer(thinner) * blur - transfer))
        return thinner, (misfit / grid.mean(weight * power(transfer))) ** 0.5

    misfits = np.maximum.accumulate([without(softness)[1] for softness in SOFTNESSES.tolist()])
    return without(float(np.interp(THINNING_MISFIT, misfits, SOFTNESSES)))[0]
