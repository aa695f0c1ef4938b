"""The PSF from the stars or beads in the image itself."""

from __future__ import annotations

from itertools import product

import numpy as np

from vbdeblur.blind import seeing
from vbdeblur.blind.spots import FEWEST, Sky, average, find_spots, is_points
from vbdeblur.core.arrays import Array
from vbdeblur.model.source import Source
from vbdeblur.optics.measured import as_kernel

GLANCE, SIDE, CROPS = 256, 512, 4  # pixels in the first look, and then in each of so many crops on a side


def psf_of_stars(source: Source, widest: int) -> Array | None:
    """A centred kernel, or a field of them where the stars' shapes vary. None unless this is a field of points."""
    if not is_points([Sky.in_middle(source, GLANCE)]):
        return None
    skies = [Sky.read(source, region) for region in product(*map(_spans, source.shape))]
    spots = find_spots(skies) if is_points(skies) else []
    found = average(spots, widest, FEWEST)
    if found is None:
        return None
    refined = seeing.refine(found.values, spots, source.shape, widest)
    return as_kernel(found.values)[0] if refined is None else refined


def _spans(length: int) -> list[slice]:
    if length <= SIDE * CROPS:
        return [slice(0, length)]
    return [slice(start, start + SIDE) for start in np.linspace(0, length - SIDE, CROPS).astype(int).tolist()]
