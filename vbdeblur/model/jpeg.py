"""How coarsely JPEG has rounded an image. Its pixels show that, in whatever format it was saved since."""

from __future__ import annotations

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.model.blocks import cosines

LUMA = np.array([0.299, 0.587, 0.114])
# Some cosines of a block, and their steps in the standard table at quality 50. At a high quality the lowest have
# steps of 1, and only the higher show.
WAVES = [1, 8, 9, 2, 16, 4, 32, 5, 27, 20, 34, 6, 48]
STANDARD = np.array([11, 12, 12, 10, 14, 24, 18, 40, 29, 40, 37, 51, 49])
STEPS = np.arange(2, 65)
CLOSENESS = 0.6  # of the coefficients to the multiples of a step: the mean cosine of their phase
BEYOND_CHANCE = 6.0  # standard deviations
# The rounding's variance in `model.colour`'s channels, over that in JPEG's luma. Chroma is coarser, and subsampled.
IN_LUMA_CHROMA = (2.0, 6.0, 6.0)
GROWTH, COARSEST = 0.84, 5.0  # the standard table's variance grows as exp(GROWTH × L), up to L = COARSEST


def rounding_spectrum(variance: float, laplacian: Array) -> Array:
    """At those values of the Laplacian's spectrum, given the `variance` at the lowest frequencies."""
    return variance * np.exp(GROWTH * np.minimum(laplacian, COARSEST))


def rounding_variance(blocks: Array) -> float:
    """At the lowest frequencies, or 0. `blocks` are each channel's 8-bit values, from `blocks.as_blocks`."""
    blocks = blocks[:, ((blocks > 0) & (blocks < 255)).all((0, 2))]
    waves = cosines(np.tensordot(LUMA, blocks, 1) if len(blocks) == 3 else blocks[0], WAVES)
    steps = np.array([_step(wave) for wave in waves.T])
    if np.count_nonzero(steps) < 2:
        return 0.0
    return float(STANDARD[0] * np.median((steps / STANDARD)[steps > 0][:5])) ** 2 / 12


def _step(wave: Array) -> int:
    """The largest step whose multiples the coefficients keep to. Those that are near zero would suit any."""
    sizes = abs(wave[abs(wave) > 1.5])[:400].astype(np.float32)
    if not len(sizes):
        return 0
    phases = sizes / STEPS[:, None].astype(np.float32)
    closeness = np.where(phases > 0.5, np.cos(np.float32(2 * np.pi) * phases), -1).mean(1)
    # The tail of any noise lies near 2, but only rounding leaves a gap below it.
    closeness[0] *= np.count_nonzero(abs(wave) > 1) < 1.5 * np.count_nonzero(abs(wave) > 1.5)
    closeness /= np.exp(-2 * (np.pi * 0.3 / STEPS) ** 2)  # the pixels were rounded too
    kept = STEPS[closeness > max(CLOSENESS, BEYOND_CHANCE / np.sqrt(2 * len(sizes)))]
    return int(kept.max(initial=0))
