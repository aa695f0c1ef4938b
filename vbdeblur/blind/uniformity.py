"""Whether one kernel holds all over the frame."""

from __future__ import annotations

import numpy as np

from vbdeblur.arrays import Array
from vbdeblur.blind.evidence import ANY_SOFTNESS, NO_BLUR, SOFTNESS, Periodogram
from vbdeblur.blind.regions import Crop, tiles
from vbdeblur.model.source import Source
from vbdeblur.threads import thread_map

DETAILED = 0.05  # of the best tile's information: plainer tiles neither show a blur nor suffer from a wrong one
CONTRADICTS = 1.0  # in units of `Periodogram.chance`
BLURRED = 2.5  # softness, as a variance in pixels², that no sharp part of a picture has


def contradicted(source: Source, kernel: Array) -> float:
    """The share of the detailed tiles that are sharper than `kernel` allows, in some direction.

    Those would ring. A tile that is only softer, such as a background out of focus, comes to no harm.
    """

    def contradicts(tile: Crop) -> bool:
        periodogram = Periodogram([tile])
        without, with_kernel = (periodogram.score(k, softness=ANY_SOFTNESS).nats for k in (NO_BLUR, kernel))
        return without - with_kernel > CONTRADICTS * periodogram.chance

    extent = int(np.ptp(np.argwhere(kernel > kernel.max() / 10), axis=0).max())
    return float(np.mean(thread_map(contradicts, _detailed(source, 4 * extent)) or 0))


def blurred(source: Source) -> float:
    """The share of the detailed tiles that are plainly blurred."""

    def is_blurred(tile: Crop) -> bool:
        return Periodogram([tile]).score(NO_BLUR, softness=ANY_SOFTNESS).parameters[SOFTNESS] > BLURRED

    return float(np.mean(thread_map(is_blurred, _detailed(source, 0)) or 0))


def _detailed(source: Source, least_side: int) -> list[Crop]:
    found = tiles(source, max(least_side, 80, min(min(source.shape) // 4, 256)), 4)
    return [tile for tile in found if tile.information >= DETAILED * found[0].information]
