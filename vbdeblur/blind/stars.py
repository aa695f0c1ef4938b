"""The PSF from the stars or beads in the image itself."""

from __future__ import annotations

from itertools import product

import numpy as np

from vbdeblur.blind import seeing
from vbdeblur.blind.old_stars import is_sparse, measure_stars  # noqa: F401
from vbdeblur.blind.spots import Sky, average, find_spots
from vbdeblur.core.arrays import Array, Region
from vbdeblur.model.source import Source
from vbdeblur.optics.measured import as_kernel

FEWEST = 3  # spots that must look alike
GLANCE, SIDE, CROPS = 256, 512, 4  # pixels in the first look, and then in each of so many crops on a side
DARK = 0.25  # in a field of points, the darkest detail is at most this share of the brightest


def psf_of_stars(source: Source, widest: int) -> Array | None:
    """A centred kernel, or a field of them where the stars' shapes vary. None unless this is a field of points."""
    middle = tuple(slice(max(n - GLANCE, 0) // 2, min((n + GLANCE) // 2, n)) for n in source.shape[-2:])
    if not _is_points([_sky(source, middle)]):
        return None
    skies = [_sky(source, region) for region in product(*map(_spans, source.shape[-2:]))]
    spots = find_spots(skies) if _is_points(skies) else []
    found = average(spots, widest, FEWEST)
    if found is None:
        return None
    refined = seeing.refine(found.values, spots, source.shape, widest) if len(source.shape) == 2 else None
    return as_kernel(found.values)[0] if refined is None else refined


def _spans(length: int) -> list[slice]:
    if length <= SIDE * CROPS:
        return [slice(0, length)]
    return [slice(start, start + SIDE) for start in np.linspace(0, length - SIDE, CROPS).astype(int).tolist()]


def _sky(source: Source, region: Region) -> Sky:
    block = source.read((*(slice(0, n) for n in source.shape[:-2]), *region))
    return Sky.of(block.values.mean(0, np.float32), block.origin)


def _is_points(skies: list[Sky]) -> bool:
    """Whether what stands out from the background is bright and never dark, or nothing does."""
    darkest = np.median([-np.quantile(sky.light[..., ::2, ::2], 0.01) - 4 * sky.noise for sky in skies])
    return bool(darkest <= DARK * max(np.quantile(sky.light[..., ::2, ::2], 0.9995) for sky in skies))
