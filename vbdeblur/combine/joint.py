"""Kernels from the differences between shots (Šroubek and Milanfar 2012).

The scene is integrated out under a Gaussian prior, which leaves, at each frequency,
    Σ |Yᵢ − Hᵢ X|² / Nᵢ + |X|² / S + log(1 + S Σ |Hᵢ|² / Nᵢ),  for the best X.
That fixes the kernels up to a blur that they all share. Of those that are not negative, the sharpest are taken.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage, optimize

from vbdeblur.blind.kernels import despeckle, enlarge
from vbdeblur.combine.outliers import find_outliers
from vbdeblur.combine.sketch import UNKNOWN_BLUR, gaussian
from vbdeblur.combine.warp import map_kernel, same_size, trim
from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.spectrum import taper

SCALES = (4, 2)  # before the shots' own
ROUNDS, STEPS = 4, 30  # at each scale: of reweighting, and of L-BFGS within each
MISFIT = 0.001  # of the data's power: the window, and blur that is not quite uniform
ALIASING = 0.002  # of the data's power, times the square of the Laplacian's spectrum
# Each round takes the scene to have this share of its power, which only sharper kernels can make up: coarse, and fine.
SHARPENING = 0.25, 0.45
SPARSITY, SMOOTHNESS = 6.0, 0.25  # weights of the kernels' priors
FAINT = 0.02  # of a kernel's peak
TRIFLE = 0.15  # counts as noise in the search for intruders, for an image that spans 1: fainter ones do no harm
ROOM = 3  # pixels by which a kernel may grow at each scale


@dataclass(frozen=True)
class Crops:
    """The same part of the scene in several shots, registered and in the same units."""

    values: Array  # a plane for each
    noises: Array  # variances
    usable: Array  # one plane, from 0 to 1

    def without_intruders(self, kernels: Sequence[Array] | None = None) -> Crops:
        """Until there are kernels, the shots can be compared only well smoothed."""
        grid = Grid(self.usable.shape, (1, 1), 48)
        spectra = np.array([grid.forward(grid.extend(plane)) for plane in self.values])
        transfers = np.array([grid.transfer(kernel) for kernel in kernels or [np.ones((1, 1))] * len(spectra)])
        if kernels is None:
            spectra *= gaussian(grid, 2 * UNKNOWN_BLUR)
        fitted = transfers * (transfers.conj() * spectra).sum(0) / (power(transfers).sum(0) + 1e-3)
        present = np.broadcast_to(grid.embed(self.usable > 0), (len(spectra), *grid.shape))
        residuals = fft.irfft2(spectra - fitted, grid.shape)
        variances = np.broadcast_to((self.noises + TRIFLE**2)[:, None, None], residuals.shape)
        outliers = find_outliers(grid, residuals, variances, present, fitted.mean(0), False)
        usable = self.usable * ~outliers[:, *grid.frame].any(0)
        return replace(self, usable=usable) if usable.sum() > 0.2 * self.usable.sum() else self

    def shrunk(self, factor: int) -> Crops:
        def mean(planes: Array) -> Array:
            height, width = (n // factor for n in planes.shape[-2:])
            cut = planes[..., : height * factor, : width * factor]
            return cut.reshape(*planes.shape[:-2], height, factor, width, factor).mean((-3, -1))

        return Crops(mean(self.values), self.noises / factor**2, mean(self.usable))


def trace_kernels(crops: Crops, widest: int, known: Sequence[Array] = ()) -> list[Array]:
    """Coarse to fine, from no blur at all. The first shots' kernels may be `known`, and the rest are returned."""
    count = len(crops.values) - len(known)
    kernels = np.array([np.pad(np.ones((1, 1)), max(2, widest // (2 * SCALES[0])))] * count)
    for factor in SCALES:
        given = [map_kernel(kernel, factor * np.eye(2)) for kernel in known]
        kernels = _fit(crops.shrunk(factor), kernels, given, SHARPENING[0])
        kernels = same_size([_doubled(_tidy(kernel)) for kernel in kernels], ROOM)
    return polish_kernels(crops, list(kernels), known)


def polish_kernels(crops: Crops, start: list[Array], known: Sequence[Array] = ()) -> list[Array]:
    kernels = same_size([_tidy(kernel.clip(0)) for kernel in start], ROOM)
    return list(map(_tidy, _fit(crops, kernels, known, SHARPENING[1])))


def _fit(crops: Crops, kernels: Array, known: Sequence[Array], sharpening: float) -> Array:
    evidence = Evidence(crops, known)
    for _ in range(ROUNDS):
        kernels = evidence.improve(kernels, sharpening)
    return kernels


def _doubled(kernel: Array) -> Array:
    """Thinned to its ridges: fine detail that started from nothing would take any phase, and grow as speckle."""
    larger = enlarge(kernel, 2)
    thin = larger * (larger / (ndimage.maximum_filter(larger, 3) + 1e-12)) ** 4
    return thin / thin.sum()


def _tidy(kernel: Array) -> Array:
    return trim(despeckle(kernel, FAINT))


class Evidence:
    def __init__(self, crops: Crops, known: Sequence[Array]) -> None:
        self.grid = grid = Grid(crops.usable.shape, (1, 1), 16)
        soft = grid.filter(grid.embed(crops.usable.astype(np.float32)), gaussian(grid, 3))
        window = grid.embed(taper(crops.usable.shape)) * (2 * soft - 1).clip(0) ** 2
        edges = np.sqrt(grid.laplacian + 1e-3)  # flattens the spectrum, which a window would otherwise smear
        details = np.array([grid.filter(grid.extend(plane - plane.mean()), edges) for plane in crops.values])
        spectra = fft.rfft2(details * window) / np.float32(np.sqrt((window**2).sum() + 1e-6))
        noise = crops.noises[:, None, None].astype(np.float32) * edges**2
        self._weights = 1 / np.sqrt(
            noise + (MISFIT + ALIASING * grid.laplacian**2) * _local_mean(power(spectra).mean(0))
        )
        self._data = spectra * self._weights
        self._signal = (_local_mean(power(self._data).mean(0)) - 1).clip(0.02)
        self._known = np.array([grid.transfer(kernel) for kernel in known], np.complex64).reshape(-1, *noise.shape[1:])

    def improve(self, kernels: Array, sharpening: float) -> Array:
        grid, free, shape = self.grid, slice(len(self._known), None), kernels.shape
        passed = _local_mean(power(self._transfers(kernels) * self._weights).mean(0))
        scene = (1 if len(self._known) else sharpening) * self._signal / passed
        near, around = (ndimage.gaussian_filter(kernels, (0, by, by), mode="constant") for by in (0.7, 3))
        price = SPARSITY / grid.size / (near + around + 0.003 * near.max((1, 2), keepdims=True))
        roughness = SMOOTHNESS * grid.laplacian

        def cost(flat: Array) -> tuple[float, Array]:
            trial = flat.reshape(shape) / (scale := self._scale(flat.reshape(shape)))
            transfers = self._transfers(trial)
            weighted = transfers * self._weights
            precision = power(weighted).sum(0)
            variance = 1 / (precision + 1 / scene)
            mean = (weighted.conj() * self._data).sum(0) * variance
            residuals = self._data - weighted * mean
            total = power(residuals).sum(0) + power(mean) / scene + np.log1p(scene * precision)
            total += roughness * power(transfers[free]).sum(0)
            pull = self._weights[free] * (weighted[free] * variance - residuals[free] * mean.conj())
            slope = 2 * fft.irfft2(pull + roughness * transfers[free], grid.shape)[self._places(shape)] + price
            slope -= 0 if len(self._known) else (slope * trial).sum() / len(trial)
            return grid.mean(total) + (price * trial).sum(), (slope / scale).ravel()

        options = {"maxiter": STEPS, "ftol": 0, "gtol": 0}
        positive = optimize.Bounds(0, np.inf)
        found = optimize.minimize(cost, 10 * kernels.ravel(), jac=True, bounds=positive, options=options).x
        found = found.reshape(shape) + 1e-12 * kernels
        return found / self._scale(found)

    def _scale(self, kernels: Array) -> float:
        """Only their mean sum is fixed, so that an error in a shot's exposure does not distort its kernel."""
        return 10.0 if len(self._known) else float(kernels.sum()) / len(kernels) + 1e-12

    def _transfers(self, kernels: Array) -> Array:
        planes = np.zeros((len(kernels), *self.grid.shape), np.float32)
        planes[self._places(kernels.shape)] = kernels
        return np.concatenate([self._known, fft.rfft2(planes)])

    def _places(self, shape: tuple[int, ...]) -> tuple[slice | Array, ...]:
        """Of stacked kernels, on the grid."""
        return slice(None), *np.ix_(
            *((np.arange(k) - k // 2) % n for k, n in zip(shape[1:], self.grid.shape, strict=True))
        )


def _local_mean(spectrum: Array) -> Array:
    """The scene's spectrum follows no law here, or the kernels would mimic its stripes and lines of text."""
    return ndimage.gaussian_filter(spectrum, 2, mode=("wrap", "mirror"))
