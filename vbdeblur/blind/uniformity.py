"""Whether one kernel holds all over the frame."""

from __future__ import annotations

import numpy as np

from vbdeblur.blind.evidence import ANY_SOFTNESS, NO_BLUR, SMEARED, SOFTNESS, WHITE, Periodogram
from vbdeblur.blind.parametric import likely_motions
from vbdeblur.blind.regions import Crop, tiles
from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import thread_map
from vbdeblur.model.source import Source
from vbdeblur.optics import families

DETAILED = 0.05  # of the best tile's information: plainer tiles neither show a blur nor suffer from a wrong one
CONTRADICTS = 2.0  # in units of `Periodogram.chance`
SHARP, BLURRED = 0.5, 2.5  # a tile's softness, as a variance in pixels²
NOTABLE = 0.2  # share of the detailed tiles


def contradicted(source: Source, kernel: Array) -> float:
    """The share of the image's detail that lies in tiles which `kernel` would make ring.

    Those are sharper than it allows, or were moving another way. A tile that is only softer, such as a
    background out of focus, comes to no harm.
    """
    extent = int(np.ptp(np.argwhere(kernel > kernel.max() / 10), axis=0).max())
    detailed = _detailed(source, 4 * extent)
    if not detailed:
        return 0.0
    periodograms = thread_map(lambda tile: Periodogram([tile]), detailed)
    # Fine detail that the kernel forbids must not pass for noise: hold that to what the quieter tiles have.
    fits = np.array(thread_map(lambda each: each.score(kernel, softness=ANY_SOFTNESS).parameters, periodograms))
    most_smeared = float(np.quantile(np.logaddexp(fits[:, WHITE], fits[:, SMEARED]), 0.25))

    def contradicts(periodogram: Periodogram) -> bool:
        motions = likely_motions(periodogram, min(periodogram.grid.shape) // 3, 2)
        own, *rivals = (
            periodogram.score(each, softness=ANY_SOFTNESS, most_smeared=most_smeared).nats
            for each in (kernel, NO_BLUR, *(families.motion(*numbers) for numbers in motions))
        )
        return max(rivals) > own + CONTRADICTS * periodogram.chance

    return float(np.average(thread_map(contradicts, periodograms), weights=[tile.information for tile in detailed]))


def is_partly_sharp(source: Source) -> bool:
    """Whether the frame has both sharp parts and plainly blurred ones."""

    def softness(tile: Crop) -> float:
        return Periodogram([tile]).score(NO_BLUR, softness=ANY_SOFTNESS).parameters[SOFTNESS]

    found = np.array(thread_map(softness, _detailed(source, 0)))
    return bool(min(np.sum(found < SHARP), np.sum(found > BLURRED)) > NOTABLE * len(found))


def _detailed(source: Source, least_side: int) -> list[Crop]:
    found = tiles(source, max(least_side, 80, min(min(source.shape) // 4, 256)), 4)
    return [tile for tile in found if tile.information > DETAILED * found[0].information]
