"""A small network that corrects the patch mixture's mean and variance, checking itself against the data.

It has no biases, so doubling its inputs doubles its outputs: units don't matter. It works on 2 × 2 cells.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from vbdeblur.arrays import Array
from vbdeblur.linalg.convolution import FeatureMap
from vbdeblur.linalg.grid import Grid

FILE = Path(__file__).with_name("patch_network.npz")
WIDTH = 32  # channels of the state; the first four correct the mean, and the next four the deviation
DILATIONS = (1, 2, 3, 2, 1)  # of each residual block's second layer
LEAST_DEVIATION = 0.25  # of the mixture's own


@dataclass(frozen=True)
class Draft:
    """What the network sees, on the whole grid."""

    detail: Array  # the mixture's mean, less its local average
    residuals: Array  # (2, ...): what the data say should be added to it, through a bold filter and a cautious one
    responses: Array  # (2, ...): spectra of how much of a correction those filters would see
    deviation: Array  # the mixture's own
    hints: Array  # (3, ...): the sizes of the residuals' noise, of the error from missing data, of model error


@cache
def _weights() -> dict[str, Array]:
    with np.load(FILE) as stored:
        return {name: stored[name].astype(np.float32) for name in stored}


def _to_cells(images: Array) -> Array:
    """(count, H, W) to (H / 2, W / 2, 4 × count)."""
    count, height, width = images.shape
    return images.reshape(count, height // 2, 2, width // 2, 2).transpose(1, 3, 0, 2, 4).reshape(height // 2, width // 2, -1)


def _from_cells(cells: Array) -> Array:
    height, width, _ = cells.shape
    return cells.reshape(height, width, 2, 2).transpose(0, 2, 1, 3).reshape(2 * height, 2 * width)


def correct(grid: Grid, draft: Draft) -> tuple[Array, Array]:
    """What to add to the mixture's mean, and the variance of the result. The grid's sides are even."""
    weights, residuals = _weights(), _to_cells(draft.residuals)

    def features(channels: int) -> FeatureMap:
        return FeatureMap(*residuals.shape[:2], channels, max(DILATIONS))

    inputs, state, hidden = features(16), features(WIDTH + 8), features(WIDTH)
    coarse = np.dstack([draft.deviation[::2, ::2], *draft.hints[:, ::2, ::2]])
    np.concatenate([_to_cells(draft.detail[None]), residuals, coarse], 2, out=inputs.values)
    inputs.convolve(weights["head"], 1, state, rectify=False)
    del inputs
    for block, dilation in enumerate(DILATIONS):
        state.values[..., WIDTH:] = residuals
        if block:
            change = grid.forward(_from_cells(state.values[..., :4]))
            state.values[..., WIDTH:] -= _to_cells(np.stack([grid.inverse(change * r) for r in draft.responses]))
        state.convolve(weights[f"in{block}"], 1, hidden, rectify=True)
        hidden.convolve(weights[f"out{block}"], dilation, state, rectify=False)
    deviation = draft.deviation + _from_cells(state.values[..., 4:8])
    return _from_cells(state.values[..., :4]), deviation**2 + (LEAST_DEVIATION * draft.deviation) ** 2
