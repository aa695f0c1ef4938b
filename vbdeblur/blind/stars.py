"""The PSF from the stars or beads in the image itself."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import ndimage

from vbdeblur.blind import kernels, seeing
from vbdeblur.blind.evidence import KernelEvidence
from vbdeblur.blind.pyramid import Pyramid
from vbdeblur.blind.spots import FEWEST, JUDGED, Sky, Spot, average, find_spots, is_points
from vbdeblur.blind.trial import SPAN
from vbdeblur.core.arrays import Array
from vbdeblur.errors import UsageError
from vbdeblur.model.source import Source
from vbdeblur.model.spectrum import fit_spectra
from vbdeblur.optics.measured import as_kernel

GLANCE, SIDE, CROPS = 256, 512, 4  # pixels in the first look, and then in each of so many crops on a side
EXPLAINED = 0.1  # pixels, see `_unexplained`
MISFIT = 0.15  # of the stars' transfer function, as the spectrum shows it. Well-sampled fields leave up to 0.11.
LEAST_BODY = 3  # pixels from the middle to half the peak: the outline of a smaller one can't be judged
WINGED = 0.125  # light above 70% of the peak over that above 25%. A Gaussian has 0.13, and a blurred body more.


def psf_of_stars(source: Source, widest: int) -> Array | None:
    """A centred kernel, or a field of them where the stars' shapes vary. None unless this is a field of points."""
    if not is_points([Sky.in_middle(source, GLANCE)]):
        return None
    skies = [Sky.read(source, region) for region in product(*map(_spans, source.shape))]
    spots = find_spots(skies) if is_points(skies) else []
    found = average(spots, widest, FEWEST)
    if found is None or _are_bodies(found.values, spots):
        return None
    try:
        plain = as_kernel(found.values)[0]
    except UsageError:  # no point looks like that, but letters on a dark page may
        return None
    if _is_too_wide(plain, source):
        return None
    refined = seeing.refine(found.values, spots, source.shape, widest)
    return plain if refined is None else refined


def _is_too_wide(kernel: Array, source: Source) -> bool:
    """Lit windows are alike too, but the rest of the frame has finer detail than they do.

    So have cosmic rays and undersampled stars, but with those no blur at all doesn't explain the frame clearly better.
    """
    crop = Pyramid(source).crop(1, max(GLANCE, 3 * max(kernel.shape)), False)
    if fit_spectra([crop.values / SPAN], kernel, None, [crop.weights]).psf_error.peak < MISFIT:
        return False
    evidence = KernelEvidence([crop])
    return bool((evidence.unblurred[0] - evidence.nats(kernel)[0]).sum() > evidence.unit)


def _are_bodies(kernel: Array, spots: Sequence[Spot]) -> bool:
    """Points are all one picture of the PSF. Round bodies, such as nuclei, each have their own size and texture."""
    top, most = ((kernel - share * kernel.max()).clip(0).sum() for share in (0.7, 0.25))
    is_wide = np.count_nonzero(kernel > kernel.max() / 2) > np.pi * LEAST_BODY**2
    return bool(is_wide and top > WINGED * most and _unexplained(kernel, spots) > EXPLAINED)


def _unexplained(kernel: Array, spots: Sequence[Spot]) -> float:
    """How far the typical spot's outline is from that of a point under `kernel`, in pixels, beyond what noise explains.

    What it shares with its nearest neighbour doesn't count, since the PSF may change across the frame.
    """
    bright = [spot for spot in spots if spot.whole][:JUDGED]
    half = min(len(kernel) // 2, int(1.5 * np.median([spot.reach.max() for spot in bright])) + 2)
    stamps = np.array([ndimage.gaussian_filter(spot.stamp((half, half))[0], 1) for spot in bright], float)
    shape = ndimage.gaussian_filter(kernels.resized(kernel, stamps.shape[1:]), 1)
    slopes = np.gradient(shape)
    terms = np.reshape([shape, np.ones_like(shape), *slopes], (4, -1)).T  # a spot's flux, sky and place
    values = stamps.reshape(len(stamps), -1).T
    fitted = np.linalg.lstsq(terms, values)[0]
    misfits = ((values - terms @ fitted) / fitted[0]).T
    noises = shape.size / (4 * np.pi) * (np.array([spot.sky.noise for spot in bright]) / fitted[0]) ** 2
    places = np.array([spot.middle + spot.sky.origin for spot in bright])
    nearest = np.argsort(np.linalg.norm(places - places[:, None], axis=2), 1)[:, 1]
    own = np.minimum((misfits**2).sum(1), ((misfits - misfits[nearest]) ** 2).sum(1) / 2) - noises
    return float(np.sqrt(max(np.quantile(own, 0.4), 0) / np.square(slopes).sum()))


def _spans(length: int) -> list[slice]:
    if length <= SIDE * CROPS:
        return [slice(0, length)]
    return [slice(start, start + SIDE) for start in np.linspace(0, length - SIDE, CROPS).astype(int).tolist()]
