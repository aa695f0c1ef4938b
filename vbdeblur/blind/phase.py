"""A test of a kernel's phase, which the periodogram can't see."""

from __future__ import annotations

import numpy as np

from vbdeblur.blind.regions import Crop
from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid

HARMLESS = 0.01  # the right kernel stays below this on most pictures


def scattering(kernel: Array, crop: Crop) -> float:
    """By how much more than is harmless undoing the phase spreads the edges, as the log of a ratio of norms.

    Undoing the right phase gathers them into fewer pixels. A wrong one gives each edge echoes.
    """
    gradients = crop.gradients()
    grid = Grid(gradients.shape[1:], kernel.shape)
    spectra = [grid.forward(grid.embed(part)) * np.exp(-0.7 * grid.laplacian) for part in gradients]

    def spread(turn: Array | float) -> float:
        lengths = np.hypot(*(grid.inverse(spectrum * turn)[grid.frame] for spectrum in spectra))[crop.usable[:-1, :-1]]
        return float(np.log(lengths.mean() / np.sqrt((lengths**2).mean())))

    return max(0.0, spread(np.exp(-1j * np.angle(grid.transfer(kernel)))) - spread(1) - HARMLESS)
