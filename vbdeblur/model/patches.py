"""What a few neighbouring pixels of a blurred scene look like, for the models of noise and of outliers."""

from __future__ import annotations

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power

SIDE = 32  # frequencies along each axis: several to each of a patch's
_WAVES = 4 * np.sin(np.pi * fft.fftfreq(SIDE)) ** 2
LAPLACIAN = np.add.outer(_WAVES, _WAVES)
# Power spectra of sharp scenes: of slopes, of edges and textures, and of points. The floor stands for longer waves.
SLOPES, EDGES, POINTS = (LAPLACIAN + _WAVES[1] / 4) ** -np.array([2.5, 1.2, 0])[:, None, None]


def plane_mtf2(kernel: Array, binning: int = 1) -> Array:
    """|H|² at those frequencies, for pixels that are binned so. Of a volume, under the planes nearest the focus."""
    planes, grid = kernel.reshape(-1, *kernel.shape[-2:]), Grid((binning * SIDE,) * 2, (1, 1))
    planes = planes[max(len(planes) // 2 - 2, 0) :][:5]
    half = np.sum([power(grid.transfer(plane)) for plane in planes], 0, float)
    waves = np.r_[0 : SIDE // 2, -SIDE // 2 : 0]
    return half[np.outer(waves, np.where(waves < 0, -1, 1)), abs(waves)] / half[0, 0]


def patch_covariance(spectrum: Array, side: int) -> Array:
    """Of a square of pixels, in row-major order."""
    down, right = np.divmod(np.arange(side**2), side)
    return fft.ifft2(spectrum).real[down[:, None] - down, right[:, None] - right]


def without_mean(covariance: Array) -> tuple[Array, Array]:
    """Its eigenvalues and eigenvectors, among patches whose mean is zero."""
    others = np.linalg.qr(np.ones((len(covariance), 1)), "complete").Q[:, 1:]
    spreads, vectors = np.linalg.eigh(others.T @ covariance @ others)
    return spreads.clip(0), others @ vectors


def around(image: Array, places: tuple[Array, ...], side: int) -> Array:
    """In rows, the squares of its planes that are centred there."""
    down, right = np.indices((side, side)).reshape(2, -1, 1) - side // 2
    return _beside(image, places, down, right).T


def lines_from(image: Array, places: tuple[Array, ...], length: int) -> Array:
    """Down, up, right and left; then along each; then the places."""
    down, right = np.multiply.outer([[1, -1, 0, 0], [0, 0, 1, -1]], np.arange(length))[..., None]
    return _beside(image, places, down, right)


def _beside(image: Array, places: tuple[Array, ...], down: Array, right: Array) -> Array:
    """Planes are mirrored at their edges."""
    moved = zip(places[-2:], (down, right), image.shape[-2:], strict=True)
    return image[*places[:-2], *(n - 1 - abs(n - 1 - abs(at + by)) for at, by, n in moved)]
