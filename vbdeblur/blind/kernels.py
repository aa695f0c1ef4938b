"""Fitting and tidying a free-form kernel. Every kernel here has odd sides."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.grid import Grid, power

WIDEST = 129  # at the scale that a kernel is fitted at
FAINT = 0.05  # of the peak
SPECK = 0.005  # of the whole light: an island with less is noise
SOFTNESSES = np.linspace(0, 1, 6)  # standard deviations that a lens and a sensor add
THINNING_MISFIT = 0.035


def descend(kernel: Array, grid: Grid, curvature: Array, downhill: Array, steps: int) -> Array:
    """The non-negative minimum of a quadratic, given the spectra of its Hessian and its descent at `kernel`.

    The Hessian is a convolution, so accelerated projected gradients need only a grid twice the kernel's size.
    """
    small = Grid(kernel.shape, kernel.shape)
    hessian = small.transfer(grid.lags(curvature, tuple(2 * n - 1 for n in kernel.shape))).real
    largest = float(hessian.max())
    if not largest > 0:
        return kernel
    inside = small.embed(np.ones(kernel.shape, np.float32))
    current = ahead = small.embed(kernel.astype(np.float32))
    target = (small.filter(current, hessian) + small.embed(grid.lags(downhill, kernel.shape))) / largest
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


def without_strays(kernel: Array) -> Array:
    """Without faint pieces that lie apart from the bright ones. Shake is one trail: those are a scene's patterns."""
    pieces, _ = ndimage.label(ndimage.maximum_filter(kernel > FAINT * kernel.max(), 3))
    kept = kernel * np.isin(pieces, pieces[kernel > 5 * FAINT * kernel.max()])
    return kept / kept.sum()


def extent(kernel: Array) -> int:
    """The longer side of the box around its body."""
    return int(np.ptp(np.argwhere(_body(kernel, 2 * FAINT)), axis=0).max()) + 1


def covariance(kernel: Array) -> Array:
    """Its axes are right and up."""
    right_up = np.indices(kernel.shape).reshape(2, -1)[::-1] * [[1], [-1]]
    return np.cov(right_up, aweights=kernel.ravel().clip(0), bias=True)


def spread(kernel: Array) -> float:
    """The standard deviation along its longest axis."""
    return float(np.linalg.eigvalsh(covariance(kernel))[1]) ** 0.5


def likeness(first: Array, second: Array) -> float:
    """The correlation at the best shift, of kernels softened so that a fraction of a pixel matters little."""
    grid = Grid(first.shape, second.shape, 4)
    a, b = (grid.transfer(kernel) * np.exp(-0.4 * grid.laplacian) for kernel in (first, second))
    return float(grid.inverse(a, b.conj()).max()) / (grid.dot(a, a) * grid.dot(b, b)) ** 0.5


def unlike_gaussian(kernel: Array) -> float:
    """The squared error that a Gaussian of the same covariance leaves, as a share of the kernel's own square."""
    offsets = np.indices(kernel.shape).reshape(2, -1)[::-1] * [[1], [-1]]
    offsets = offsets - np.average(offsets, 1, kernel.ravel().clip(0), keepdims=True)
    bell = np.exp(-(offsets * np.linalg.solve(covariance(kernel) + 1e-3 * np.eye(2), offsets)).sum(0) / 2)
    return max(0, 1 - float(np.vdot(bell, kernel) ** 2 / np.vdot(bell, bell) / np.vdot(kernel, kernel)))


def aligned(kernels: Array, others: Array) -> Array:
    """One kernel or a field, moved by whole pixels to match `others`, so that both give a result in the same place."""
    grid = Grid(kernels.shape[-2:], others.shape[-2:], 4)
    match = sum(grid.transfer(others[at]) * grid.transfer(kernels[at]).conj() for at in np.ndindex(kernels.shape[:-2]))
    peak = np.unravel_index(grid.inverse(np.asarray(match)).argmax(), grid.shape)
    shifts = [(int(at) + n // 2) % n - n // 2 for at, n in zip(peak, grid.shape, strict=True)]
    return np.pad(kernels, [(0, 0)] * (kernels.ndim - 2) + [(2 * max(n, 0), 2 * max(-n, 0)) for n in shifts])


def resized(kernels: Array, shape: Shape) -> Array:
    """Padded or cut, about the same origin."""
    margins = [(new - old) // 2 for new, old in zip(shape, kernels.shape[-2:], strict=True)]
    padded = np.pad(kernels, [(0, 0)] * (kernels.ndim - 2) + [(max(0, margin),) * 2 for margin in margins])
    top, left = (max(0, -margin) for margin in margins)
    return padded[..., top : top + shape[0], left : left + shape[1]]


def reframe(kernel: Array, margin: int, widest: int = WIDEST) -> Array:
    """The kernel's body with room to grow on each side: this is how its size is found."""
    padded = np.pad(kernel, margin + 1)
    window = []
    for places, peak in zip(np.nonzero(_body(padded)), np.unravel_index(padded.argmax(), padded.shape), strict=True):
        reach = min(int(np.ptp(places)) // 2 + margin, widest // 2)
        # Cut to `widest`, a window midway between two far parts would hold neither.
        middle = int(np.clip((places.min() + places.max()) // 2, peak - reach, peak + reach))
        window.append(slice(middle - reach, middle + reach + 1))
    kept = padded[*window]
    return kept / kept.sum()


def enlarge(kernels: Array, factor: float) -> Array:
    """Resample one kernel or many about the origin, by Lanczos's window on the coarser of the two grids."""

    def weights(n: int) -> Array:
        reach = int(n * factor + 1) // 2
        distances = (np.arange(-reach, reach + 1)[:, None] - (np.arange(n) - n // 2) * factor) / max(factor, 1)
        return np.sinc(distances) * np.sinc(distances / 3) * (abs(distances) < 3)

    larger = (weights(kernels.shape[-2]) @ kernels @ weights(kernels.shape[-1]).T).clip(0)
    return larger / larger.sum((-2, -1), keepdims=True)


def at_most(kernel: Array, widest: float) -> tuple[Array, float]:
    """Centred and, if its body is wider, shrunk; with the scale that it is then at."""
    scale = min(1, widest / extent(kernel))
    return centre(enlarge(kernel, scale)), scale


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
