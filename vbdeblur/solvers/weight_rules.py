"""Choosing δ in ‖A x − y‖² + δ ‖L x‖².

In the right basis, each mode of the data has variance σ² (1 + gain / δ), and the rules are sums over modes.
That basis is found exactly for a small frame. For the rest it is Fourier's, on the tapered frame.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.differences import cosine_eigenvalues
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.linalg.modes import FAINTEST_GAIN, penalty_spectrum, pool_modes
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.missing import DENSE, coverage_of
from vbdeblur.model.spectrum import taper
from vbdeblur.model.wiener import Wiener
from vbdeblur.solvers.engines import is_exact

LOG_WEIGHT_RANGE = math.log(1e-9), math.log(1e5)
CANDIDATES = 65  # in each of three ever finer searches
NARROW_FRAME = 6  # in widths of the PSF
LEAST_FREEDOM = 0.01  # of the residual, per pixel
RISK_FRAME = 128  # pixels a side, at most
EXACT_LIMIT = 4_000_000  # entries in a dense A


class Modes(NamedTuple):
    gains: Array  # |A v|² / |L v|²
    counts: Array
    energies: Array  # of the data, summed over the `counts` modes that share a gain


def choose_weight(
    sample: Sequence[Likelihood], order: int, centre: float, noise: float, rule: str, engine: str
) -> float:
    """δ by that `rule`, given the variance of the `noise`."""
    # No scene has white pixels, so their evidence misleads. And modes need a value at most of the scene's pixels.
    dense = sample[0].values.shape == sample[0].operator.output_shape and coverage_of(sample[0].weights) > DENSE
    if rule == "risk" or (rule == "auto" and order == 0) or not dense:
        return _least_risk(sample[0], order)
    parts = [_modes(data, order, centre, engine) for data in sample]
    modes = Modes(*(np.concatenate(field) for field in zip(*parts, strict=True)))
    if not modes.energies.sum() > 1e-6 * noise:  # a flat image has nothing to fit
        return math.exp(LOG_WEIGHT_RANGE[1])
    cost = RULES["evidence" if rule == "auto" else rule]
    return _search(modes.gains, lambda left: cost(left, modes, noise))


def _least_risk(data: Likelihood, order: int) -> float:
    """The δ with the least squared error to expect, for a scene and noise with the spectra that were fitted."""
    sides = tuple(min(n, RISK_FRAME) for n in data.operator.output_shape)
    model = Wiener.of(data.operator, data.spectra, grid := Grid(sides, data.kernel.shape, 8))
    mtf2 = (coverage_of(data.weights) * model.mtf2).clip(FAINTEST_GAIN)
    ratios = mtf2 / penalty_spectrum(grid, order)
    gains, _, scene = pool_modes(grid, ratios, model.scene * (grid.laplacian > 0))
    noise = pool_modes(grid, ratios, model.noise / mtf2.astype(float))[2]
    return _search(gains, lambda left: left**2 @ scene + (1 - left) ** 2 @ noise)


def _search(gains: Array, cost: Callable[[Array], Array]) -> float:
    low, high = LOG_WEIGHT_RANGE
    for _ in range(3):
        logs = np.linspace(low, high, CANDIDATES)
        best = int(np.argmin(cost(1 / (1 + gains / np.exp(logs)[:, None]))))
        low, high = logs[max(best - 1, 0)], logs[min(best + 1, CANDIDATES - 1)]
    return math.exp(logs[best])


# Each rule is a cost. `left` is the share of each mode (column) that each candidate δ (row) leaves in the residual.


def _evidence(left: Array, modes: Modes, noise: float) -> Array:
    return left @ modes.energies / noise - np.log(left) @ modes.counts


def _cross_validation(left: Array, modes: Modes, noise: float) -> Array:
    return _unless_interpolating(left**2 @ modes.energies / (left @ modes.counts) ** 2, left, modes)


def _discrepancy(left: Array, modes: Modes, noise: float) -> Array:
    return abs(np.log(left**2 @ modes.energies / (noise * modes.counts.sum())))


def _l_curve(left: Array, modes: Modes, noise: float) -> Array:
    """Minus the curvature of ln ‖L x‖² against ln ‖A x − y‖², in closed form."""
    kept = np.maximum(1 - left, 1e-16)
    misfit, penalty = left**2 @ modes.energies, (left * kept) @ modes.energies
    slope = 2 * (left**2 * kept) @ modes.energies  # of the misfit against ln δ
    bend = misfit * penalty * (misfit + penalty - misfit * penalty / slope) / (misfit**2 + penalty**2) ** 1.5
    bend = _unless_interpolating(bend, left, modes)
    return bend if bend.min() < 0 else _evidence(left, modes, noise)  # a mild blur's curve has no corner


def _unless_interpolating(cost: Array, left: Array, modes: Modes) -> Array:
    """Rules that don't know the noise can run to δ = 0, where the residual has nothing left to judge by."""
    return np.where(left @ modes.counts > LEAST_FREEDOM * modes.counts.sum(), cost, np.inf)


RULES = {"evidence": _evidence, "gcv": _cross_validation, "discrepancy": _discrepancy, "lcurve": _l_curve}


def _modes(data: Likelihood, order: int, centre: float, engine: str) -> Modes:
    scene = data.operator.scene_shape
    if is_exact(data, order, engine) and data.values.size * math.prod(scene) <= EXACT_LIMIT:
        return _exact_modes(data, scene, order, centre)
    return _fourier_modes(data, order, centre)


def _exact_modes(data: Likelihood, scene: tuple[int, ...], order: int, centre: float) -> Modes:
    seen = data.weights.ravel() > 0
    roots = np.sqrt(data.weights.ravel()[seen].astype(float))
    rows = data.operator.tosparse().toarray()[seen] * roots[:, None]
    rows = fft.dctn(rows.reshape(-1, *scene), axes=range(1, len(scene) + 1), norm="ortho").reshape(len(roots), -1)
    values = roots * (data.values.ravel()[seen] - centre)
    penalties = cosine_eigenvalues(scene, order).ravel()
    if order:  # the constant is free: keep only what it can't explain
        others = np.linalg.qr(rows[:, :1], "complete").Q[:, 1:].T
        rows, values, penalties = others @ rows[:, 1:], others @ values, penalties[1:]
    gains, basis = np.linalg.eigh(rows / penalties @ rows.T)
    return Modes(gains.clip(FAINTEST_GAIN), np.ones(len(gains)), (values @ basis) ** 2)


def _fourier_modes(data: Likelihood, order: int, centre: float) -> Modes:
    narrow = any(n < NARROW_FRAME * k for n, k in zip(data.values.shape, data.kernel.shape, strict=True))
    grid = Grid(data.values.shape, data.kernel.shape if narrow else (1,) * data.kernel.ndim)
    window = taper(data.values.shape)
    level = np.float32(data.values.mean() if order else centre)
    periodogram = power(grid.forward(grid.embed((data.values - level) * window))) / (window**2).sum()
    gains = data.operator.mtf2(grid) / penalty_spectrum(grid, order)
    if narrow:  # the window smears the spectrum enough to fill in the blur's zeros, so the gains must be smeared too
        overlap = grid.inverse(power(grid.forward(grid.embed(window.astype(float)))))
        gains = grid.forward(grid.inverse(gains.astype(float)) * overlap / overlap.flat[0]).real
    gains, counts, energies = pool_modes(grid, gains, periodogram)
    # Unequal weights are taken as one weight that gives the same total noise.
    seen = data.weights[data.weights > 0]
    weight = 1 / float((1 / seen.clip(1e-3 * seen.mean())).mean())
    return Modes(gains * weight, counts * (seen.size / grid.size), energies * (weight * data.values.size / grid.size))
