"""One PSF from a picture or a stack of many beads."""

from __future__ import annotations

import numpy as np

from vbdeblur.blind.spots import FEWEST, Average, Sky, Spot, average, find_spots, is_points
from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.errors import UsageError
from vbdeblur.model.source import Source
from vbdeblur.optics.measured import as_kernel
from vbdeblur.optics.psf import PSF

WIDEST = 129
RIVAL = 0.2  # of the third brightest spot's peak: anything fainter may be a ring or a ghost
APART = 6  # times a spot's reach: anything nearer may be a lobe of the same pattern
GLANCE, SIDE = 256, 1024  # pixels across the middle of a stack, in the first look and in the search


def psf_of_beads(values: Array) -> PSF | None:
    """From values that were given as a PSF. None if they show one spot only, or none."""
    scaled = (values / abs(values.astype(float)).max()).astype(np.float32)
    beads = _beads(Sky.of(scaled, (0,) * values.ndim))
    if sum(bead.whole for bead in beads) < 2 or (len(beads) < 5 and beads[1].peak < RIVAL * beads[0].peak):
        return None
    reach = np.median([bead.reach[-2:].max() for bead in beads])
    if np.ptp([bead.middle[-2:] for bead in beads], axis=0).max() < max(APART * reach, min(values.shape[-2:]) / 4):
        return None
    if found := average(beads, WIDEST, 2):
        return _as_psf(found, len(beads))
    raise UsageError(f"it holds {len(beads)} spots, and too few of them are alike: crop it to one bead")


def psf_of_stack(source: Source) -> PSF | None:
    """None unless the volume is a field of beads."""
    if not is_points([Sky.in_middle(source, GLANCE)]):
        return None
    beads = _beads(Sky.in_middle(source, SIDE))
    found = average(beads, WIDEST, FEWEST)
    return found and _as_psf(found, len(beads))


def _beads(sky: Sky) -> list[Spot]:
    spots = find_spots([sky])
    return [spot for spot in spots if spot.peak > RIVAL * spots[:3][-1].peak]


def _as_psf(found: Average, among: int) -> PSF:
    sentence = f"The PSF is the average of {len(found.spots)} of the {among} beads or stars that were found."
    return PSF(as_kernel(found.values)[0], notices=(Notice("psf-averaged", sentence),))
