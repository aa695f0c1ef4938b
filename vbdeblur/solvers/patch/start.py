"""Pose the problem that the rounds refine: weigh the data, and start from the Wiener filter's estimate."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.cg import conjugate_gradients
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.linalg.margins import MarginInverse
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.solvers.patch.cells import BLOCK
from vbdeblur.solvers.patch.hints import BOLDNESS, context_of, local_hints
from vbdeblur.solvers.patch.rounds import Problem
from vbdeblur.solvers.patch.stationary import Stationary
from vbdeblur.solvers.patch.tones import Tones, black_of

TILE = 2 * BLOCK  # pixels: the network's coarsest cells must tile the grid
SPARE = 16  # pixels between the two rims of the scene
SMOOTH = 0.1  # the value of the Laplacian's spectrum that divides a local average from detail
BALANCE = (0.6, 3.0, 17.0)  # brings the three changes to about the size of the detail
UNSEEN = 0.3  # a pixel with less trust than this starts from a guess
STEPS, SETTLED = 12, 0.01  # of that guess: at most; and its squared error, in posterior variances, per pixel guessed


def pose(data: Likelihood, ratio: float, tile: int = TILE, steps: int = STEPS) -> tuple[Grid, Problem]:
    """`ratio` is how much coarser the grid is than the image."""
    grid, model = Grid(data.values.shape, data.kernel.shape, SPARE, tile), Stationary.of(data)
    transfer, error = grid.transfer(data.kernel), model.grid.mean(model.error)
    passed, noise = power(transfer), data.spectra.noise(grid.laplacian)
    # Slow changes in the noise are left to the network; the residual weighs only what stands out from them.
    level = None if data.uniform else _local_weight(data.weights)
    trust = grid.embed(data.weights if level is None else np.minimum(data.weights / level, 1))

    tones, pull = Tones.of(data), noise / data.spectra.scene(grid.laplacian)
    values, middle, black = grid.extend(data.values), data.values.mean(), black_of(data)
    wiener = 1 / (passed + pull)
    completed = _completed(grid, values - middle, trust < UNSEEN, wiener * pull / noise, steps)
    light = grid.filter(completed, transfer.conj() * wiener) + middle

    def average(image: Array) -> Array:
        return grid.filter(image, SMOOTH / (grid.laplacian + SMOOTH))

    if data.guide is None:
        start = tones.of_light(light)
        smooth, guide = average(start), np.zeros((), np.float32)
        linear, bend, slope = tones.toe, tones.bend, tones.slope(smooth)
    else:  # a chroma is signed, and is stretched as its luma is
        luma = tones.of_light(grid.extend(data.guide))
        around = average(luma)
        slope = tones.slope(around)
        start = (light - black) / slope
        smooth, guide = average(start), grid.embed((luma - around)[grid.frame])
        linear, bend = slope, 0.0
    freed = np.zeros((), np.float32) if data.bounded is None else trust * grid.embed(data.bounded)
    gains = np.stack(
        [size / (passed + noise / np.float32(b * error)) for size, b in zip(BALANCE, BOLDNESS, strict=True)]
    )
    spread = grid.inverse(transfer.conj(), gains[1]) ** 2
    noisiness = None if level is None else grid.extend(1 / level)
    hints = local_hints(model, spread, trust, freed, noisiness, slope, bend)
    context = context_of(model, data.spectra, ratio)
    bend = None if data.shades is None else bend
    planes = values - black, trust, freed, transfer, gains, linear, bend, start, smooth, slope, guide
    return grid, Problem(*planes, hints, context)


def _completed(grid: Grid, values: Array, unseen: Array, precision: Array, steps: int) -> Array:
    """With the likeliest values where they are `unseen`, for Gaussian data whose spectrum is 1 / `precision`."""
    largest = precision.max()
    precision, unseen = precision / largest, unseen.astype(np.float32)
    in_margin, in_frame = MarginInverse(grid, precision), grid.embed(unseen[grid.frame] / grid.mean(precision))
    return conjugate_gradients(
        lambda x: unseen * grid.filter(x, precision),
        lambda r: in_margin(r) + in_frame * r,
        values,
        -unseen * grid.filter(values, precision),
        steps,
        SETTLED * unseen.sum() / largest,
    ).x


def _local_weight(weights: Array) -> Array:
    total, squares = (ndimage.uniform_filter(w, 9, mode="nearest") for w in (weights, weights**2))
    return ((squares + 1e-4) / (total + 1e-4)).clip(1 / 16, 64)
