"""One PSF from a picture or a stack of many beads."""

from __future__ import annotations

import numpy as np

from vbdeblur.blind.spots import Sky, average, find_spots
from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.errors import UsageError
from vbdeblur.optics.measured import as_kernel
from vbdeblur.optics.psf import PSF

WIDEST = 129
RIVAL = 0.2  # of the brightest spot's peak: anything fainter may be a ring or a ghost of it
APART = 6  # times a spot's reach: anything nearer may be a lobe of the same pattern


def psf_of_beads(values: Array) -> PSF | None:
    """None if the values show one spot only, or none."""
    spots = find_spots([Sky.of((values / abs(values.astype(float)).max()).astype(np.float32), (0,) * values.ndim)])
    rivals = [spot for spot in spots if spot.peak > RIVAL * spots[min(2, len(spots) - 1)].peak]
    if len(rivals) < 2 or (spots[1].peak < RIVAL * spots[0].peak and len(rivals) < 5):
        return None
    reach = np.median([spot.reach[-2:].max() for spot in rivals])
    if np.ptp([spot.middle[-2:] for spot in rivals], axis=0).max() < max(APART * reach, min(values.shape[-2:]) / 4):
        return None
    found = average(rivals, WIDEST, 2)
    if found is None and sum(spot.whole for spot in rivals) < 2:
        return None
    if found is None:
        raise UsageError(f"it holds {len(rivals)} spots, and too few of them are alike: crop it to one bead")
    sentence = f"The PSF is the average of {len(found.spots)} of the {len(rivals)} beads or stars that were found."
    return PSF(as_kernel(found.values)[0], notices=(Notice("psf-averaged", sentence),))
