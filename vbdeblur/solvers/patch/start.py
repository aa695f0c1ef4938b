"""Pose the problem that the rounds refine: weigh the data, and start from the Wiener filter's estimate."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.binning import binned, enlarged
from vbdeblur.linalg.cg import conjugate_gradients
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.linalg.margins import MarginInverse
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.solvers.patch.cells import BLOCK, TILE
from vbdeblur.solvers.patch.hints import BOLDNESS, context_of, local_hints
from vbdeblur.solvers.patch.rounds import Problem
from vbdeblur.solvers.patch.stationary import Stationary
from vbdeblur.solvers.patch.tones import Tones, black_of

SPARE = 16  # pixels between the two rims of the scene
SMOOTH = 0.1  # the value of the Laplacian's spectrum that divides a local average from detail
BALANCE = (0.6, 3.0, 17.0)  # brings the three changes to about the size of the detail
UNSEEN = 0.3  # a pixel with less trust than this starts from a guess
STEPS, SETTLED = 12, 0.01  # of that guess: at most; and its squared error, in posterior variances, per pixel guessed
NOTHING = np.zeros((), np.float32)


def pose(data: Likelihood, ratio: float, tile: int = TILE, steps: int = STEPS) -> tuple[Grid, Problem]:
    """`ratio` is how much coarser the grid is than the image."""
    grid, model = Grid(data.values.shape, data.kernel.shape, SPARE, tile), Stationary.of(data)
    transfer, error = grid.transfer(data.kernel), model.mean_error
    passed, noise = power(transfer), data.spectra.noise(grid.laplacian)
    # Slow changes in the noise are left to the network; the residual weighs only what stands out from them.
    level = None if data.uniform else _local_weight(data.weights)
    trust = grid.embed(data.weights if level is None else np.minimum(data.weights / level, 1))

    values, black = grid.extend(data.values), black_of(data)
    freed = NOTHING if data.bounded is None else trust * grid.embed(data.bounded)

    scene, middle = data.spectra.scene(grid.laplacian), data.values.mean()
    precision = 1 / (scene * passed + noise)
    blown = _blown_out(freed)
    completed = _completed(grid, values - middle, (trust < UNSEEN) | blown, precision, steps)
    if blown.any():
        completed[blown] = np.maximum(completed[blown], values[blown] - middle)
    tones = _in_tones(data, grid, grid.filter(completed, transfer.conj() * (scene * precision)) + middle)

    balance, boldness = np.array([BALANCE, BOLDNESS], np.float32)[..., None, None]
    gains = balance / (passed + noise / (boldness * error))
    spread = grid.inverse(transfer.conj(), gains[1]) ** 2
    noisiness = None if level is None else grid.extend(1 / level)
    hints = local_hints(model, spread, trust, freed, noisiness, tones["slope"], tones["bend"] or 0.0)
    context = context_of(model, data.spectra, ratio)
    return grid, Problem(values - black, trust, freed, transfer, gains, **tones, hints=hints, context=context)


def _in_tones(data: Likelihood, grid: Grid, light: Array) -> dict[str, Any]:
    """The fields of `Problem` that describe the start, and the curve from its tones to the light."""
    curve, average = Tones.of(data), SMOOTH / (grid.laplacian + SMOOTH)
    luma = curve.of_light(light if data.guide is None else grid.extend(data.guide))
    smooth = grid.filter(luma, average)
    slope = curve.slope(smooth)
    if data.guide is None:
        bend = curve.bend or None
        return {"start": luma, "smooth": smooth, "slope": slope, "linear": curve.toe, "bend": bend, "guide": NOTHING}
    # A chroma is signed, and is stretched as its luma is.
    start, guide = (light - black_of(data)) / slope, grid.embed((luma - smooth)[grid.frame])
    smooth, bend = grid.filter(start, average), 0.0 if curve.bend else None
    return {"start": start, "smooth": smooth, "slope": slope, "linear": slope, "bend": bend, "guide": guide}


def _blown_out(freed: Array) -> Array:
    """Solid areas of clipped pixels. Noise on a white surface clips only some, and those are near enough."""
    if not freed.ndim or not (solid := binned(freed > 0, BLOCK) == 1).any():
        return np.zeros((), bool)
    return (freed > 0) & enlarged(ndimage.maximum_filter(solid, 3), BLOCK, freed.shape)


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
