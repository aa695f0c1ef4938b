"""Pose the problem that the stages refine: weigh the data, and start from the Wiener mean."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.binning import binned, enlarged
from vbdeblur.linalg.grid import Grid
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import Spectra
from vbdeblur.model.wiener import STEPS, Wiener, wiener_mean
from vbdeblur.operators.base import Operator, Penalty
from vbdeblur.solvers.unrolled.conditioning import BLOCK, STEP_VARIANCES, context_of, local_conditioning
from vbdeblur.solvers.unrolled.encoding import Encoding
from vbdeblur.solvers.unrolled.stages import Physics, Problem

SPARE = 16  # pixels between the two rims of the scene
SMOOTH = 0.1  # the value of the Laplacian's spectrum that divides a local average from detail
BALANCE = (0.6, 3.0, 17.0)  # brings the three steps to about the size of the detail
UNSEEN = 0.3  # the start leaves out a pixel with less weight than this
NOTHING = np.zeros((), np.float32)


def pose(data: Likelihood, operator: Operator, ratio: float, steps: int = STEPS) -> Problem:
    """On the grid of `operator`, which is the data's own, padded, and `ratio` times as coarse as the image."""
    grid, model, encoding = operator.grid, Wiener.of(operator, data.spectra), Encoding.of(data.levels)
    # Slow changes in the noise are left to the network; the residual weighs only what stands out from them.
    level = None if data.uniform else _local_weight(data.weights)
    weights = data.weights if level is None else np.minimum(data.weights / level, 1)
    saturated = NOTHING if data.saturated is None else weights * data.saturated
    start = _encoded(data, encoding, grid, _first_light(data, operator, weights >= UNSEEN, saturated, steps))

    def on_grid(values: Array) -> Array:
        return grid.embed(operator.lift(values)) if values.ndim else values

    middle_step = 1 / (operator.mtf2(grid) + step_penalties(data.spectra, model)[1](grid.laplacian))
    spread = grid.inverse(grid.transfer(operator.rms_kernel).conj(), middle_step) ** 2
    noisiness = None if level is None else grid.extend(operator.lift(1 / level))
    local = local_conditioning(
        model, spread, on_grid(weights), on_grid(saturated), noisiness, start["slope"], start["gamma"] or 0.0
    )
    values = (data.values - encoding.black * operator.flat_field).astype(np.float32, copy=False)
    context = context_of(model, data.spectra, ratio)
    return Problem(values, weights, saturated, **start, conditioning=local, context=context)


def step_penalties(spectra: Spectra, model: Wiener) -> list[Penalty]:
    return [partial(_white_penalty, spectra, prior * model.variance) for prior in STEP_VARIANCES]


def physics_of(operator: Operator, spectra: Spectra) -> Physics:
    solve = operator.solver(step_penalties(spectra, Wiener.of(operator, spectra)))

    def steps(residual: Array) -> list[Array]:
        found = solve(operator.gather(residual))
        return [np.multiply(step, balance, out=step) for step, balance in zip(found, BALANCE, strict=True)]

    return Physics(lambda light: operator.predict(operator.grid.forward(light)), steps)


def _white_penalty(spectra: Spectra, variance: float, laplacian: Array) -> Array:
    return spectra.noise(laplacian) / variance


def _first_light(data: Likelihood, operator: Operator, seen: Array, saturated: Array, steps: int) -> Array:
    """Without solid areas of saturated pixels. Where noise on white clips only some, those are near enough."""
    if not saturated.ndim or not (solid := binned(saturated > 0, BLOCK) == 1).any():
        return wiener_mean(data, operator, seen, steps)
    blown = (saturated > 0) & enlarged(ndimage.maximum_filter(solid, 3, axes=(-2, -1)), BLOCK, saturated.shape)
    light = wiener_mean(data, operator, seen & ~blown, steps)
    lacking = blown * (data.values - operator.predict(operator.grid.forward(light))).clip(0)
    return light + operator.solver([data.spectra.penalty])(operator.gather(lacking))[0]


def _encoded(data: Likelihood, encoding: Encoding, grid: Grid, light: Array) -> dict[str, Any]:
    """The fields of `Problem` that describe the start, and the curve from its values to the light."""
    average = SMOOTH / (grid.laplacian + SMOOTH)
    luma = encoding.encode(light if data.guide is None else grid.extend(data.guide))
    smooth = grid.filter(luma, average)
    slope = encoding.slope(smooth)
    if data.guide is None:
        gamma, linear = encoding.gamma or None, encoding.toe
        return {"start": luma, "smooth": smooth, "slope": slope, "linear": linear, "gamma": gamma, "guide": NOTHING}
    # A chroma is signed, and is stretched as its luma is.
    start, guide = (light - encoding.black) / slope, grid.embed((luma - smooth)[grid.frame])
    smooth, gamma = grid.filter(start, average), 0.0 if encoding.gamma else None
    return {"start": start, "smooth": smooth, "slope": slope, "linear": slope, "gamma": gamma, "guide": guide}


def _local_weight(weights: Array) -> Array:
    total, squares = (ndimage.uniform_filter(w, 9, mode="nearest", axes=(-2, -1)) for w in (weights, weights**2))
    return ((squares + 1e-4) / (total + 1e-4)).clip(1 / 16, 64)
