"""Noise that is narrow in frequency: offsets of whole rows or columns, which are a ridge in the spectrum, and a hum,
which is a spike. Each is measured where the PSF lets no scene through, and its posterior mean is taken out of the data.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from vbdeblur.core.arrays import Array, Shape, profiles
from vbdeblur.linalg.binning import binned
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.linalg.stencils import free_laplacian
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.operators.kernels import focal_plane

SEGMENT = 16  # pixels of a row that are averaged. Where a segment shows little scene, it counts for more.
SHORTEST = 48  # pixels on a side
NEARBY = 15  # frequencies over which a segment's own power is averaged
MARGIN = 1.5  # on the power that the segments' own noise and scenes leave in their mean, which is estimated too low
PSF_ERROR = 1e-3  # the power that a PSF may pass where it should pass none
FADED = 0.4  # of |H|², from one third of the frequencies to the next: under a sharper PSF, lines can't be told from it
SURE = 0.6  # of the power where the PSF passes least: what is neither chance nor scene must be so much of it
SCATTER = 1.4  # of a smoothed periodogram: less than this over the ridge is no sign of the scene
SURVEY = 256  # pixels a side, in which a hum is sought
BLOCKED, SPIKE = 0.05, 40  # a hum lies where |H|² is under the first, and has so many times the power around it
SLOWEST = 0.25  # of the Laplacian's spectrum: waves over 12 pixels long are lines of print, or the like
MOST_HUMS, STEADY = 4, 0.25  # its amplitude varies over the frame by less than this share
DRIFT = 8, 3.0  # its phase may drift: the bins' side, and the deviation in bins, over which it is averaged


@dataclass(frozen=True)
class Stripes:
    """What is left of them: for rows and for columns, the variance of each cosine across them."""

    left: tuple[Array, Array]

    @property
    def variance(self) -> float:
        return float(sum(each.mean() for each in self.left))

    def finer(self, scale: int) -> Stripes:
        down, across = (np.pad(scale * left, (0, (scale - 1) * len(left))) for left in self.left)
        return Stripes((down, across))

    def times(self, image: Array) -> Array:
        """The product with their covariance."""
        down, across = (fft.idct(left * fft.dct(image.sum(1 - axis))) for axis, left in enumerate(self.left))
        return np.add.outer(down, across)

    def draw(self, noise: WhiteNoise, origin: Shape) -> Array:
        down, across = (
            fft.idct(np.sqrt(left) * fft.dct(noise.stream(axis).read((start,), left.shape)))
            for axis, (left, start) in enumerate(zip(self.left, origin, strict=True))
        )
        return np.add.outer(down, across).astype(np.float32)


def without_stripes(values: Array, kernel: Array) -> tuple[Array, Stripes | None]:
    """Of each plane. What is left is told only of a single plane."""
    if min(values.shape[-2:]) < SHORTEST:
        return values, None
    if values.ndim > 2:
        # A sensor stripes every plane. What shows in a few is the specimen.
        planes = np.stack([without_stripes(plane, kernel)[0] for plane in values])
        return planes if np.mean((planes != values).any((-2, -1))) > 1 / 2 else values, None
    plane = focal_plane(kernel) / focal_plane(kernel).sum()
    values = _without_hum(values, plane)
    (rows, left_of_rows), (columns, left_of_columns) = map(_ridge, (values, values.T), profiles(plane))
    if not (left_of_rows.any() or left_of_columns.any()):
        return values, None
    return values - np.add.outer(rows, columns).astype(values.dtype), Stripes((left_of_rows, left_of_columns))


def _ridge(plane: Array, profile: Array) -> tuple[Array, Array]:
    """The rows' offsets, and the spectrum of their error. `profile` is the PSF's, across the rows."""
    n, count = len(plane), plane.shape[1] // SEGMENT
    means = plane[:, : count * SEGMENT].reshape(n, count, SEGMENT).mean(2, dtype=float)
    segments = fft.dct(means.T, norm="ortho")[:, 1:]
    own = ndimage.uniform_filter1d((segments - np.median(segments, 0)) ** 2, NEARBY)
    weights = 1 / (own + 0.3 * np.median(own, 0) + 1e-30)
    common = (weights * segments).sum(0) / weights.sum(0)
    chance = MARGIN * (weights**2 * own).sum(0) / weights.sum(0) ** 2 + 1e-6 * np.mean(common[n // 2 :] ** 2) + 1e-30
    angles = np.pi * np.arange(1, n) / n
    mtf2 = abs(np.exp(1j * np.outer(angles, np.arange(len(profile)))) @ profile) ** 2
    mtf2 = ndimage.uniform_filter1d(mtf2, NEARBY) + PSF_ERROR  # the frame's edges leak into narrow zeros
    # What the rows share may be the scene too. But that fades with the PSF, from the middle third to the last.
    blocked, middle, _ = np.array_split(np.argsort(mtf2), 3)
    passed, last, before = mtf2[blocked].mean(), np.mean(common[blocked] ** 2), np.mean(common[middle] ** 2)
    fading = (passed - PSF_ERROR) / mtf2[middle].mean()
    ridge = last - chance[blocked].mean() - fading * max(before - last, 0) / (1 - fading)
    if fading > FADED or ridge < 0:
        return np.zeros(n), np.zeros(n)
    if ridge < SURE * last:  # too doubtful to be taken out, so all of it is left to the error bars
        return np.zeros(n), np.append(0, np.full(n - 1, last - chance[blocked].mean()))
    scene = ndimage.uniform_filter1d(common**2, NEARBY // 2) * (mtf2 > 2 * PSF_ERROR) / SCATTER
    share = ridge / np.maximum(scene, ridge + chance)
    return fft.idct(np.append(0, share * common), norm="ortho"), np.append(0, ridge * (1 - share))


def _without_hum(plane: Array, kernel: Array) -> Array:
    """It is fitted to the Laplacian, in which the scene's slow waves don't leak."""
    middle = plane[*(slice(max(n - SURVEY, 0) // 2, None) for n in plane.shape)][:SURVEY, :SURVEY]
    grid, window = Grid(middle.shape, (1, 1)), np.outer(*map(np.hanning, middle.shape)).astype(np.float32)
    powers = power(grid.forward(window * (middle - middle.mean()), grid.frame)) + 1e-30
    cells = binned(np.log(powers), 8).repeat(8, 0).repeat(8, 1)[: len(powers), : powers.shape[1]]
    heights = powers / np.exp(cells + np.euler_gamma)
    if heights[grid.laplacian > SLOWEST].max() < SPIKE:
        return plane
    # A spike stands out along both axes, as a ridge doesn't.
    rows, columns = np.nonzero(heights > SPIKE / 2)
    near = np.arange(NEARBY)[:, None] - NEARBY // 2
    lines = powers[(rows + near) % len(powers), columns], powers[rows, (columns + near) % powers.shape[1]]
    heights[rows, columns] = np.minimum(heights[rows, columns], powers[rows, columns] / np.median(lines, 1).max(0))
    blocked = (power(grid.transfer(kernel)) < BLOCKED) & (grid.laplacian > SLOWEST)
    if heights[~blocked & (grid.laplacian > SLOWEST / 20)].max(initial=0) > SPIKE / 2:  # the scene itself repeats
        return plane
    heights *= blocked
    for _ in range(MOST_HUMS):
        row, column = np.unravel_index(heights.argmax(), heights.shape)
        if heights[row, column] < SPIKE:
            break
        heights[np.arange(row - 3, row + 4) % len(heights), max(column - 3, 0) : column + 4] = 0
        frequencies = grid.frequencies[0][row, 0], grid.frequencies[1][0, column]
        carrier = np.outer(
            *(np.exp(2j * np.pi * f * np.arange(n)) for f, n in zip(frequencies, plane.shape, strict=True))
        )
        plane = plane - _wave(np.pad(free_laplacian(plane)[1:-1, 1:-1], 1), carrier.astype(np.complex64))
    return plane


def _wave(rough: Array, carrier: Array) -> Array | float:
    """Near that frequency, given the plane's Laplacian. One that comes and goes is the scene's."""
    side, width = DRIFT
    inside = np.pad(np.ones(np.subtract(rough.shape, 2), np.float32), 1)
    total, count = (
        ndimage.gaussian_filter(binned(a, side), width, mode="constant") for a in (rough * carrier.conj(), inside)
    )
    amplitude = total / count
    if abs(amplitude).std() > STEADY * abs(amplitude).mean():
        return 0.0
    smooth = ndimage.zoom(amplitude, side, order=1, mode="nearest", grid_mode=True)[: len(rough), : rough.shape[1]]
    wave = (smooth * carrier).real
    its_own = inside * free_laplacian(wave)
    return wave * np.float32(np.vdot(its_own, rough) / np.vdot(its_own, its_own))
