"""A small network that corrects the patch mixture's mean and variance, checking itself against the data halfway.

It works on 2 × 2 cells, in units of the mixture's local deviation, so the image's own units don't matter.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.convolution import FeatureMap, aligned
from vbdeblur.linalg.grid import Grid

FILE = Path(__file__).with_name("patch_network.npz")
WIDTH = 32  # channels of the state
DILATIONS = (1, 2, 1, 3, 1, 2, 1)  # of each gated block
CHECK = 4  # the block before which the data are consulted again
NEIGHBOURHOOD = 5  # cells over which the unit is averaged
FAMILIAR = 5.0  # detail of more units than this, as in a noise-free drawing, is beyond its training
WIDENING = (-4, 6)  # limits on the logarithm of the variance's correction


@dataclass(frozen=True)
class Draft:
    """What the network sees, on the whole grid."""

    detail: Array  # the mixture's mean, less its local average
    trend: Array  # how the mixture's last pass moved it
    residuals: Array  # (2, ...): what the data say should be added to it, through a bold filter and a cautious one
    responses: Array  # (2, ...): spectra of how much of a correction those filters would see
    deviation: Array  # the mixture's own
    hints: Array  # (3, ...): the sizes of the residuals' noise, of the error from missing data, of model error


@cache
def trained_weights() -> dict[str, Array]:
    with np.load(FILE) as stored:
        return {name: aligned(stored[name]) for name in stored}


def _gate(mixing: Array, product: Array) -> Array:
    signal, gate = product
    signal *= gate.clip(-1, 1, out=gate)
    return signal @ mixing


def correct(grid: Grid, draft: Draft, weights: dict[str, Array]) -> tuple[Array, Array]:
    """What to add to the mixture's mean, and the variance of the result. The grid's sides are even."""
    sizes = np.stack([draft.deviation[::2, ::2], *draft.hints[:, ::2, ::2]])
    unit = ndimage.uniform_filter(sizes[0], NEIGHBOURHOOD, mode="wrap").clip(sizes[0].min())
    units = unit.repeat(2, 0).repeat(2, 1)

    def blank(channels: int) -> FeatureMap:
        return FeatureMap(unit.shape[0], unit.shape[1], channels, max(DILATIONS))

    def features(images: list[Array], spare: int = 0) -> FeatureMap:
        result = blank(4 * len(images) + spare)
        for index, image in enumerate(images):
            pairs = result.values[..., 4 * index : 4 * index + 4].view(np.complex64)  # two pixels move as one
            scaled = (image / units).view(np.complex64)
            pairs[..., 0], pairs[..., 1] = scaled[::2], scaled[1::2]
        return result

    def read(name: str) -> Array:
        cells = state.values @ weights[name]
        return cells.reshape(*unit.shape, 2, 2).transpose(0, 2, 1, 3).reshape(grid.shape)

    inputs, state, other = features([draft.detail, *draft.residuals, draft.trend], 5), blank(WIDTH), blank(WIDTH)
    inputs.values[..., -5:-1] = np.log(sizes / unit + 0.1).transpose(1, 2, 0)
    inputs.values[..., -1] = 1
    contrast = ndimage.uniform_filter(inputs.values[..., 0] ** 2 + inputs.values[..., 3] ** 2, NEIGHBOURHOOD) / 2
    trust = (1 / (1 + (contrast / FAMILIAR**2) ** 2)).repeat(2, 0).repeat(2, 1)
    inputs.convolve(weights["head"], state, state)
    del inputs
    for block, dilation in enumerate(DILATIONS):
        if block == CHECK:
            early = read("early") * units
            spectrum = grid.forward(early)
            left = [a - grid.inverse(spectrum, seen) for a, seen in zip(draft.residuals, draft.responses, strict=True)]
            features(left).convolve(weights["check"], state, state)
        halves = aligned(np.stack(np.hsplit(weights[f"gate{block}"], 2))[:, None])
        state.convolve(halves, state, other, dilation, partial(_gate, weights[f"mix{block}"]))
        state, other = other, state
    change, widening = early + read("late") * units, read("widening").clip(*WIDENING)
    for axis in (0, 1):  # or the cells would show in the map
        widening = (np.roll(widening, 1, axis) + 2 * widening + np.roll(widening, -1, axis)) / 4
    return trust * change, draft.deviation**2 * np.exp(trust * widening)
