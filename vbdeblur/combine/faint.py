"""Shifts between shots that are too faint to be matched in pairs, by mean-field inference over all of them at once.

The scene is integrated out under a Gaussian prior. Its spectrum is the shots' mean power less their noise, which
doesn't depend on the shifts. Where there is none, the camera is taken to be still.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import fft

from vbdeblur.combine.thumbnail import Thumbnail
from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.operators.kernels import centroid

USUAL_SHIFT = 10.0  # pixels: the core of the shifts' prior, whose tails are Cauchy's
BROAD = 12.0  # pixels: wider structure may be the sky's slope, or the sensor's
FINEST = 3.0  # of the Laplacian's spectrum: past this, so faint a scene leaves only noise
WIDTHS = (1, 1.4, 2, 2.8, 4)  # pixels: the Gaussian spots whose spectra the scene's is compared with
SIGNIFICANT = 3.0  # deviations, for the scene's power to be believed
ROUNDS = 15
CHANCE = 3.0  # nats that a shot's shift gains from noise alone


def faint_shifts(first: Thumbnail, others: Sequence[Thumbnail]) -> Array:
    """Of each of the others against the first, in the thumbnails' pixels. They all cover one region."""
    grid, shots = Grid(first.shape, (1, 1), max(first.shape) // 8), [first, *others]
    used = (1 - grid.gaussian(BROAD) > 0.5).astype(np.float32)
    used[0] = used[:, 0] = 0  # where the sensor's rows and columns show
    planes = (grid.inverse(shot.grey.spectra(grid)[0], 1 - grid.gaussian(2 * BROAD), grid.frame) for shot in shots)
    spectra = np.array(
        [grid.forward(plane * shot.present, grid.frame) for plane, shot in zip(planes, shots, strict=True)]
    )
    periodograms = power(spectra) / np.array([max(shot.present.sum(), 1) for shot in shots], np.float32)[:, None, None]
    noises = periodograms[:, used * grid.laplacian > FINEST].mean(1)[:, None, None] + 1e-12
    scene = _scene_power(grid, periodograms, noises, used)
    coupling, spectra = scene / (1 + scene * (1 / noises).sum()), spectra / noises

    def evidence(shifts: Array) -> float:
        summed = sum(spectrum * grid.delay(-shift) for spectrum, shift in zip(spectra, shifts, strict=True))
        return grid.mean(coupling * power(np.asarray(summed))) / 2

    shifts = (
        _mean_field(grid, spectra, coupling, USUAL_SHIFT / first.factor) if scene.any() else np.zeros((len(shots), 2))
    )
    return (shifts[1:] - shifts[0]) * (evidence(shifts) > evidence(0 * shifts) + CHANCE * len(others))


def _mean_field(grid: Grid, spectra: Array, coupling: Array, usual: float) -> Array:
    """Each shot's shift has a posterior, given where the others are expected to lie. The first stays put a while."""
    lags = np.array(np.meshgrid(*(fft.fftfreq(n, 1 / n) for n in grid.shape), indexing="ij"), np.float32)
    prior, aligned = -1.5 * np.log1p((lags**2).sum(0) / usual**2), np.zeros_like(spectra)
    aligned[0], total, shifts = spectra[0], spectra[0].copy(), np.zeros((len(spectra), 2))
    for count in range(ROUNDS):
        before = shifts.copy()
        for index in range(count <= ROUNDS // 2, len(spectra)):
            total -= aligned[index]
            posterior = grid.inverse(spectra[index] * total.conj(), coupling) + prior
            chances = np.exp(posterior - posterior.max())
            aligned[index] = spectra[index] * grid.forward(chances / chances.sum()).conj()
            total += aligned[index]
            peak = np.array(np.unravel_index(chances.argmax(), grid.shape))
            near = chances[np.ix_(*((at + np.arange(-2, 3)) % n for at, n in zip(peak, grid.shape, strict=True)))]
            shifts[index] = lags[:, *peak] + centroid(near)
        if count > ROUNDS // 2 and abs(shifts - before).max() < 0.05:
            break
    return shifts


def _scene_power(grid: Grid, periodograms: Array, noises: Array, used: Array) -> Array:
    """That of whichever width of spot fits best; or none."""
    precision = float((noises**-2).sum())
    excess = ((periodograms - noises) / noises**2).sum(0) / precision
    shapes = [used * grid.gaussian(width) ** 2 for width in WIDTHS]
    shapes = [shape / np.linalg.norm(shape) for shape in shapes]
    size, shape = max(((float(np.vdot(shape, excess)), shape) for shape in shapes), key=lambda each: each[0])
    return shape * size * (size * precision**0.5 > SIGNIFICANT)
