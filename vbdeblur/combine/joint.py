"""The least blur that explains the differences between shots (Šroubek and Milanfar 2012).

The scene is integrated out under a Gaussian prior, which leaves, at each frequency,
    Σ |Yᵢ − Hᵢ X|² / Nᵢ + |X|² / S + log(1 + S Σ |Hᵢ|² / Nᵢ),  for the best X.
That fixes the kernels only up to a blur that they all share. Of those that are not negative, the sharpest are taken.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.binning import binned
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.spectrum import taper
from vbdeblur.operators.kernels import on_finer_grid, same_size, trimmed

FACTORS = (4, 2)  # by which the crops are binned, before their own pixels are used
ROUNDS, STEPS = 4, 30  # at each scale: of reweighting, and of L-BFGS within each
MISFIT = 0.001  # of the data's power: the window, and blur that is not quite uniform
ALIASING = 0.002  # of the data's power, times the square of the Laplacian's spectrum
FAINTEST = 0.02  # the least ratio of signal to noise that is assumed
# Each round takes the scene to have this share of its power, which only sharper kernels can make up: binned, and not.
SHARPENING = 0.25, 0.45
SPARSITY, SMOOTHNESS = 12.0, 0.25  # weights of the kernels' priors
FAINT = 0.02  # of a kernel's peak
SPECK = 0.005  # of its light: an island with less is noise
ROOM = 3  # pixels by which a kernel may grow at each scale


@dataclass(frozen=True)
class Crops:
    """The same part of the scene in several shots, registered and in the same units."""

    values: Array  # a plane for each
    noises: Array  # variances
    usable: Array  # one plane, from 0 to 1
    offsets: Array  # by which each plane is read past where it should be

    def binned(self, factor: int) -> Crops:
        rows, columns = (slice(n - n % factor) for n in self.usable.shape)
        planes, usable = (binned(each[..., rows, columns], factor) for each in (self.values, self.usable))
        return Crops(planes, self.noises / factor**2, usable, self.offsets / factor)


def trace_kernels(crops: Crops, widest: int) -> list[Array]:
    """Coarse to fine, from no blur at all."""
    kernels = np.array([np.pad(np.ones((1, 1)), max(2, widest // (2 * FACTORS[0])))] * len(crops.values))
    for factor in FACTORS:
        kernels = _fit(crops.binned(factor), kernels, is_binned=True)
        kernels = same_size([_doubled(tidied(kernel)) for kernel in kernels])
    return polish_kernels(crops, list(kernels))


def polish_kernels(crops: Crops, start: Sequence[Array]) -> list[Array]:
    kernels = same_size([tidied(kernel.clip(0)) for kernel in start], ROOM)
    return list(map(tidied, _fit(crops, kernels, is_binned=False)))


def prediction_errors(crops: Crops, candidates: Sequence[Sequence[Array]]) -> Array:
    """For each set of kernels: the error with which the other shots predict each one, over the noise."""
    spectra = CropSpectra(crops)
    grid, informative = spectra.grid, spectra.signal / (1 + spectra.signal)
    errors = map(spectra.unexplained, candidates)
    return np.array([grid.mean(informative * error) for error in errors]) / grid.mean(informative)


def _doubled(kernel: Array) -> Array:
    """Thinned to its ridges: fine detail that started from nothing would take any phase, and grow as speckle."""
    larger = np.pad(on_finer_grid(kernel, 2), 1)
    thin = larger * (larger / (ndimage.maximum_filter(larger, 3) + 1e-12)) ** 4
    return thin / thin.sum()


def tidied(kernel: Array) -> Array:
    """Only what is on or beside a bright part."""
    islands = ndimage.label(kernel > FAINT * kernel.max(), np.ones((3, 3)))[0]
    light = np.bincount(islands.ravel(), kernel.ravel() * (islands > 0).ravel())
    return trimmed(kernel * ndimage.binary_dilation((light >= min(light.max(), SPECK * kernel.sum()))[islands]))


def _fit(crops: Crops, kernels: Array, is_binned: bool) -> Array:
    """What kernels that are near the truth leave unexplained counts as noise.

    A camera may have smeared it, or it may be motion that was missed. Kernels would grow wide to fit it.
    """
    spectra, trust = CropSpectra(crops), np.ones((), np.float32)
    for count in range(ROUNDS):
        if count or not is_binned:
            trust = 1 / np.sqrt(local_mean(spectra.unexplained(kernels), 4).clip(1))
        kernels = _improved(
            spectra.grid, spectra.data * trust, spectra.weights * trust, kernels, SHARPENING[not is_binned]
        )
    return kernels


class CropSpectra:
    """Of the crops, each over its noise."""

    def __init__(self, crops: Crops) -> None:
        self.grid = grid = Grid(crops.usable.shape, (1, 1), 16)
        window = taper(crops.usable.shape)
        if not crops.usable.all():
            window *= (2 * grid.filter_frame(crops.usable.astype(np.float32), grid.gaussian(3)) - 1).clip(0) ** 2
        self._window = window / np.sqrt((window**2).sum() + 1e-6)
        self._edges = np.sqrt(grid.laplacian + 1e-3)  # flattens the spectrum, which a window would otherwise smear
        spectra = np.array(list(map(self.of, crops.values, crops.offsets)))
        self._misfit = (MISFIT + ALIASING * grid.laplacian**2) * local_mean(power(spectra).mean(0))
        self.weights = np.array([self.weights_at(noise) for noise in crops.noises.tolist()])
        self.data = spectra * self.weights
        self.signal = _signal(self.data)

    def of(self, plane: Array, offset: Array) -> Array:
        grid = self.grid
        detail = grid.inverse(grid.forward(grid.extend(plane - plane.mean())), self._edges, grid.frame)
        return grid.forward(detail * self._window, grid.frame) * grid.delay(offset)

    def unexplained(self, kernels: Iterable[Array]) -> Array:
        """The power of the error with which the other shots predict each one, over that of the noise."""
        seen = np.array([self.grid.transfer(kernel) for kernel in kernels]) * self.weights
        explained = power((seen.conj() * self.data).sum(0)) / (power(seen).sum(0) + 1e-30)
        return (power(self.data).sum(0) - explained) / (len(seen) - 1)

    def weights_at(self, noise: float) -> Array:
        return 1 / np.sqrt(noise * self._edges**2 + self._misfit)


def _improved(grid: Grid, data: Array, weights: Array, kernels: Array, sharpening: float) -> Array:
    """So few of the grid's pixels hold a kernel that a matrix transforms them faster than an FFT."""
    shape = kernels.shape
    rows, columns = ((np.arange(k) - k // 2)[:, None] for k in shape[1:])
    down = np.exp(-2j * np.pi * rows * grid.frequencies[0].ravel()).astype(np.complex64).T
    across = np.exp(-2j * np.pi * columns * grid.frequencies[1].ravel()).astype(np.complex64)
    paired = np.where(np.isin(np.arange(across.shape[1]), (0, grid.shape[1] / 2)), 1, 2) / grid.size
    up, back = down.conj().T.copy(), (across.conj() * paired).T.astype(np.complex64)

    def transfers_of(planes: Array) -> Array:
        return down @ (planes.astype(np.complex64) @ across)

    scene = sharpening * _signal(data) / local_mean(power(transfers_of(kernels) * weights).mean(0))
    price, common = sparsity_price(kernels, grid.size), _common_share(kernels)

    def cost(flat: Array) -> tuple[float, Array]:
        # Only their mean sum is fixed, so that an error in a shot's exposure does not distort its kernel.
        trial = flat.reshape(shape) / (scale := flat.sum() / len(kernels) + 1e-12)
        weighted = transfers_of(trial)
        weighted *= weights
        precision = power(weighted).sum(0)
        variance = 1 / (precision + 1 / scene)
        mean = (weighted.conj() * data).sum(0) * variance
        residuals = data - weighted * mean
        total = power(residuals).sum(0) + power(mean) / scene + np.log1p(scene * precision)
        weighted *= variance
        residuals *= mean.conj()
        weighted -= residuals
        weighted *= weights
        rough = SMOOTHNESS * _roughened(trial - common * trial.mean(0))
        slope = 2 * ((up @ weighted @ back).real + rough) + price
        slope -= (slope * trial).sum() / len(trial)
        return grid.mean(total) + ((price + rough) * trial).sum(), (slope / scale).ravel()

    options = {"maxiter": STEPS, "ftol": 0, "gtol": 0}
    found = optimize.minimize(
        cost, 10 * kernels.ravel(), jac=True, bounds=optimize.Bounds(0, np.inf), options=options
    ).x
    found = found.reshape(shape) + 1e-12 * kernels
    return found * len(found) / found.sum()


def _common_share(kernels: Array) -> float:
    """Of their mean, which the prior doesn't hold to be smooth: that would widen like kernels wherever data are faint.

    It follows from the correlation between their details.
    """
    count, products = len(kernels), np.tensordot(kernels, _roughened(kernels), ((1, 2), (1, 2)))
    sizes = np.sqrt(products.diagonal() + 1e-30)
    correlation = max((products / np.outer(sizes, sizes)).sum() - count, 0) / count / (count - 1)
    return float(correlation * count / (1 + (count - 1) * correlation))


def _roughened(kernels: Array) -> Array:
    return -ndimage.laplace(kernels, mode="constant", axes=(1, 2))


def sparsity_price(kernels: Array, pixels: int) -> Array:
    """The slope of a prior that keeps the light beside where it is, for a cost that is a mean over so many `pixels`."""
    near, around = (ndimage.gaussian_filter(kernels, (0, by, by), mode="constant") for by in (0.7, 3))
    return SPARSITY / pixels / (near + around + 0.003 * near.max((1, 2), keepdims=True))


def _signal(data: Array) -> Array:
    return (local_mean(power(data).mean(0)) - 1).clip(FAINTEST)


def local_mean(spectrum: Array, width: float = 2) -> Array:
    """The scene's spectrum follows no law here, or the kernels would mimic its stripes and lines of text."""
    return ndimage.gaussian_filter(spectrum, width, mode=("wrap", "mirror"))
