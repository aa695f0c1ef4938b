"""One PSF from a picture or a stack of many beads, under the model of `optics.pedestal`.

A matched filter finds the beads. The background and their halos are fitted together, so that each bead can be seen
without its neighbours. Those that look alike are then averaged.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.notices import Notice
from vbdeblur.errors import UsageError
from vbdeblur.model.source import Source
from vbdeblur.optics import detection
from vbdeblur.optics.detection import CERTAIN, RINGS, SIGNIFICANT, Matched, PixelNoise
from vbdeblur.optics.measured import as_kernel
from vbdeblur.optics.pedestal import fit_planes, rough_background
from vbdeblur.optics.psf import PSF

WIDEST = 129
MOST, MOST_VOXELS = 300, 2**25  # beads that are modelled; and voxels that are read from a stack, or averaged
RIVAL = 0.2  # of the third brightest spot's peak: anything fainter may be a ring or a ghost
APART = 5  # times a spot's reach: anything nearer may be a lobe of the same pattern
ALONE = 11  # pixels: the side of the square in which a spot is the brightest thing
ALIKE = 0.1  # relative RMS difference between a filtered bead and the PSF, beyond what noise explains
CORE = 2.5  # times a bead's reach: where its halo starts
MOST_DEGREE = 8  # of the background's polynomial
TAPS = 4  # to each side, in a shift by a fraction of a pixel
UNEVEN = 3  # times its ring's mean: the brightest that a part of a halo may be
FILLED = 1e-3  # the weight of a value that was filled in, so that it counts only where nothing else does
FEWEST = 3  # beads that must look alike, in a stack that may be of anything
UNEXPLAINED = 0.1  # share of such a stack's power that may lie outside its beads and their halos
FLAT_TOP = 0.35  # area above ¾ of the peak over that above ¼: 0.2 for a focus, and near 1 for a resolved body


class Bead(NamedTuple):
    middle: Array  # plane, row and column
    peak: float  # in the matched filter
    reach: Array  # on each axis, from the middle to half that peak
    is_cut: bool  # by the edge
    is_saturated: bool

    @property
    def whole(self) -> bool:
        return not (self.is_cut or self.is_saturated)


class BeadField(NamedTuple):
    """A picture has one plane."""

    values: Array
    noise: PixelNoise  # of a picture that has none, a thousandth of its range
    is_noisy: bool
    matched: Matched
    beads: list[Bead]  # brightest first

    @property
    def reach(self) -> Array:
        """Of a single bead. Nothing is narrower than the PSF, whereas clumps are wider."""
        whole = [bead for bead in self.beads if bead.whole]
        return np.quantile([bead.reach for bead in whole or self.beads], 0.3, 0)


def psf_of_beads(values: Array) -> PSF | None:
    """From values that were given as a PSF. None if they show one spot only, or none."""
    field = _find(values)
    if field is None or not _are_separate(field):
        return None
    alike, halos = _alike(field), _fit(field)
    if not field.is_noisy and not _explains(field, halos):  # a computed pattern, such as speckle
        return None
    if len(alike) < np.clip(sum(bead.whole for bead in field.beads), 1, 2):
        raise UsageError(
            f"it holds {len(field.beads)} spots, and too few of them are whole, unsaturated and alike: "
            "crop it to one bead"
        )
    return _average(field, alike, halos)


def psf_of_stack(source: Source) -> PSF | None:
    """None unless the volume is a field of beads."""
    side = math.isqrt(MOST_VOXELS // source.shape[0])
    middle = (slice(max(n - side, 0) // 2, min((n + side) // 2, n)) for n in source.shape[1:])
    values = source.read((slice(0, source.shape[0]), *middle)).values.mean(0, np.float32)
    known = np.isfinite(values)
    field = _find(np.where(known, values, np.median(values[known]))) if known.any() else None
    if field is None or len(alike := _alike(field)) < max(FEWEST, sum(bead.whole for bead in field.beads) / 3):
        return None
    if not _explains(field, halos := _fit(field)):
        return None
    try:
        found = _average(field, alike, halos)
    except UsageError:  # too dim
        return None
    plane = found.kernel[len(found.kernel) // 2]
    return found if np.sum(plane > 0.75 * plane.max()) <= FLAT_TOP * np.sum(plane > plane.max() / 4) + 1 else None


def _find(values: Array) -> BeadField | None:
    planes = (values / (abs(values.astype(float)).max() or 1)).astype(np.float32).reshape(-1, *values.shape[-2:])
    top = planes == planes.max()
    saturated = (top[..., 1:, :-1] & top[..., :-1, :-1] & top[..., :-1, 1:]).any(0)
    measured = detection.noise_of(planes)
    noise = measured or PixelNoise(1e-3 * float(np.ptp(planes)), 0)
    if not noise.deviation:
        return None
    planes = detection.without_hot_pixels(planes, noise)
    rough, dark = rough_background(planes)
    light = planes - rough
    lumps, share = (ndimage.uniform_filter(part, WIDEST // 2) for part in (light.mean(0) * dark, np.float32(dark)))
    light -= lumps / share.clip(0.1)
    matched = detection.matched_filter(light, noise)

    # Each bead is a region above half of the highest value nearby, so it may be a ring or a trail.
    brightest = matched.response.max(0)
    highest = ndimage.maximum_filter(brightest, ALONE + 4 * int(matched.scale - 1))
    labels = ndimage.label(brightest > highest / 2, np.ones((3, 3)))[0]
    tops = np.nonzero((brightest == highest) & (brightest > matched.noise.limit(CERTAIN)))
    peaks = list(dict.fromkeys(labels[tops][np.argsort(-brightest[tops])]))[:MOST]
    boxes = ndimage.find_objects(labels)
    beads = [_bead(matched.response, boxes[label - 1], labels, label, saturated) for label in peaks]
    beads = [bead for bead in beads if bead.peak > RIVAL * beads[:3][-1].peak]
    return BeadField(planes, noise, measured is not None, matched, beads) if beads else None


def _bead(response: Array, box: Region, labels: Array, label: int, saturated: Array) -> Bead:
    mine = np.where(labels[box] == label, response[:, *box], 0)
    pieces = ndimage.label(mine > mine.max() / 2, np.ones((3, 3, 3)))[0]
    places = np.argwhere(pieces == pieces.flat[mine.argmax()])
    heights = mine[*places.T] - mine.max() / 2
    places += [0, box[0].start, box[1].start]
    middle = heights @ places / heights.sum()
    is_inside = (places.min(0) > 0) & (places.max(0) < np.array(response.shape) - 1)
    # A shallow stack cuts every bead off, so along the axis only the focus must be inside.
    is_inside[0] = len(response) < 3 or 0 < mine.max((1, 2)).argmax() < len(response) - 1
    return Bead(
        middle, float(mine.max()), abs(places - middle).max(0) + 0.5, not is_inside.all(), bool(saturated[box].any())
    )


def _are_separate(field: BeadField) -> bool:
    """Whether the spots are beads, and not one PSF's lobes, its ghost, or the pauses along its trail."""
    beads = field.beads
    if len(beads) < 2 or (len(beads) < 5 and beads[1].peak < RIVAL * beads[0].peak):
        return False
    if all(bead.is_cut for bead in beads):  # one spot, whose origin is in the corner
        return False
    places = np.array([bead.middle[1:] for bead in beads])
    floor = max(RIVAL / 2 * beads[:3][-1].peak, field.matched.noise.limit(SIGNIFICANT))
    patterns = ndimage.label(field.matched.response.max(0) > floor, np.ones((3, 3)))[0][*places.round().astype(int).T]
    is_joined = len(field.values) == 1 and patterns[0] > 0 and (patterns == patterns[0]).all()
    return not is_joined and np.ptp(places, axis=0).max() >= APART * field.reach[1:].max()


def _alike(field: BeadField) -> list[Bead]:
    """The whole beads that have the shape of the narrower ones."""
    whole = sorted((bead for bead in field.beads if bead.whole), key=lambda bead: bead.reach.prod())
    if not whole or field.reach[1:].max() > WIDEST / 4:
        return []
    halves = np.minimum(np.ceil(1.5 * field.reach), np.array(field.values.shape) // 2).astype(int)
    stamps = [_centred(field.matched.response, bead, halves) for bead in whole]
    cores, seen = (np.reshape(each, (len(whole), -1)) for each in zip(*stamps, strict=True))
    peaks = np.array([[bead.peak] for bead in whole])
    usual = np.ma.median(np.ma.array(cores / peaks, mask=~seen)[: (len(whole) + 1) // 2], 0).filled(0) * seen
    sizes = (cores * usual).sum(1, keepdims=True) / (usual**2).sum(1, keepdims=True)
    misfit = (((cores - sizes * usual) * seen) ** 2).sum(1)
    allowed = ALIKE**2 * ((sizes * usual) ** 2).sum(1) + 2 * seen.sum(1) * field.matched.noise.deviation**2
    return [bead for bead, is_alike in zip(whole, misfit < allowed, strict=True) if is_alike]


class Halos(NamedTuple):
    """The fit of the background and of all the beads' halos."""

    residuals: Array
    cores: Array  # (rows, columns): how many beads' cores cover a pixel. The fit leaves those pixels out.
    radii: Array
    profiles: list[Array]  # for each bead, (planes, radii)
    bic: float  # the Bayesian information criterion


def _fit(field: BeadField) -> Halos:
    """With halos as wide as the data call for: a widefield cone's may be ten times a confocal spot's."""
    widest = min(WIDEST // 2, max(field.values.shape[1:]) / 2)
    best = _fit_within(field, 2 * CORE * field.reach[1:].max() + 2)
    while best.radii[-1] < widest and (wider := _fit_within(field, min(2 * best.radii[-1], widest))).bic < best.bic:
        best = wider
    return best


def _fit_within(field: BeadField, outer: float) -> Halos:
    shape, inner = field.values.shape[1:], CORE * field.reach[1:].max()
    radii = np.geomspace(inner, outer, math.ceil(math.log(outer / inner, RINGS)) + 1)
    foci, groups = np.unique([round(bead.middle[0]) for bead in field.beads], return_inverse=True)
    cores, width = np.zeros(shape, int), len(radii) - 1  # a halo is 0 at the last radius
    pixels, blocks = np.arange(cores.size).reshape(shape), [sparse.csr_array((cores.size, width)) for _ in foci]
    for bead, group in zip(field.beads, groups, strict=True):
        region, distances = _around(bead, math.ceil(outer), shape)
        cores[region] += distances < CORE * bead.reach[1:].max()
        rings = sparse.coo_array(bead.peak * _rings(distances.ravel(), radii))
        blocks[group] += sparse.csr_array(
            (rings.data, (pixels[region].ravel()[rings.row], rings.col)), (cores.size, width)
        )
    terms = sparse.hstack(blocks, "csr")
    degree = int(np.clip(min(shape) // 24, 2, MOST_DEGREE))
    fit = fit_planes(field.values, cores == 0, degree, terms, foci.tolist())
    residuals = field.values - fit.background.astype(np.float32)
    for plane, halos in zip(residuals, fit.halos, strict=True):
        plane -= (terms @ halos.ravel()).reshape(shape)
    profiles = [bead.peak * fit.halos[:, group] for bead, group in zip(field.beads, groups, strict=True)]
    errors = residuals[:, cores == 0]
    bic = errors.size * math.log(np.square(errors).sum(dtype=float) + 1e-30) + len(residuals) * width * math.log(
        errors.size + 1
    )
    return Halos(residuals, cores, radii, profiles, bic)


def _explains(field: BeadField, halos: Halos) -> bool:
    """Whether little is left outside the beads' cores but noise, whose variance may be off by a fifth."""
    power = np.mean(halos.residuals**2, 0) - 1.2 * field.noise.deviation**2
    return (
        bool(power[halos.cores == 0].sum() <= UNEXPLAINED * power[halos.cores > 0].sum().clip(0))
        and halos.cores.mean() < 1
    )


def _rings(distances: Array, radii: Array) -> Array:
    """The weights that interpolate a halo from its values at all the radii but the last."""
    return np.stack([np.interp(distances, radii, unit) for unit in np.eye(len(radii))[:-1]], -1, dtype=np.float32)


def _around(bead: Bead, half: int, shape: Shape) -> tuple[Region, Array]:
    """The rows and columns within `half` of it, and their distances from its axis."""
    region = tuple(
        slice(max(round(at) - half, 0), min(round(at) + half + 1, n))
        for at, n in zip(bead.middle[1:], shape, strict=True)
    )
    rows, columns = np.ogrid[region]
    return region, np.hypot(rows - bead.middle[1], columns - bead.middle[2])


def _alone(field: BeadField, halos: Halos, bead: Bead, halves: Array) -> tuple[Array, Array]:
    """Its centred stamp without the background and its neighbours, and the weights of those pixels."""
    region, distances = _around(bead, halves[1] + TAPS, halos.cores.shape)
    is_clear = (halos.cores[region] == 0) | (distances < CORE * bead.reach[1:].max())
    profiles = halos.profiles[[each is bead for each in field.beads].index(True)]
    halo = np.tensordot(profiles.astype(np.float32), _rings(distances, halos.radii), (1, 2))
    moved = bead._replace(middle=bead.middle - [0, region[0].start, region[1].start])
    stamp, seen = _centred(halo + halos.residuals[:, *region] * is_clear, moved, halves)
    return stamp, seen * np.where(_stamp(is_clear[None], moved.middle * [0, 1, 1], halves * [0, 1, 1])[0], 1, FILLED)


def _stamp(values: Array, middle: Array, halves: Array) -> tuple[Array, Array]:
    """The pixels around the one nearest to `middle`, and which of them are inside the array."""
    lines = [round(at) + np.arange(-half, half + 1) for at, half in zip(middle, halves, strict=True)]
    inside = [line.clip(0, n - 1) for line, n in zip(lines, values.shape, strict=True)]
    down, rows, columns = map(np.equal, lines, inside)
    return values[np.ix_(*inside)], down[:, None, None] & rows[:, None] & columns


def _centred(values: Array, bead: Bead, halves: Array) -> tuple[Array, Array]:
    """Likewise, moved by Lanczos's windowed sinc so that the bead is on the middle pixel."""
    stamp, seen = _stamp(values, bead.middle, halves + TAPS)
    for axis, offset in enumerate(bead.middle - bead.middle.round()):
        distances = np.arange(-TAPS, TAPS + 1) - offset
        weights = np.sinc(distances) * np.sinc(distances / (TAPS + 0.5))
        stamp = ndimage.correlate1d(stamp, weights / weights.sum(), axis).take(
            range(TAPS, len(seen.swapaxes(0, axis)) - TAPS), axis
        )
    return stamp, seen[TAPS:-TAPS, TAPS:-TAPS, TAPS:-TAPS]


def _average(field: BeadField, alike: Sequence[Bead], halos: Halos) -> PSF:
    """Least squares for the one shape that the beads' brightnesses scale."""
    halves = np.array([len(field.values) // 2, *[min(round(halos.radii[-1]), WIDEST // 2)] * 2])
    used = sorted(alike, key=lambda bead: -bead.peak)[: max(FEWEST, MOST_VOXELS // int(np.prod(2 * halves + 1)))]
    stamps, weights = (
        np.array(each, np.float32) for each in zip(*(_alone(field, halos, bead, halves) for bead in used), strict=True)
    )
    sizes = np.array([bead.peak for bead in used], np.float32)[:, None, None, None]
    sizes /= np.median(sizes)
    stamps /= sizes
    weights *= np.minimum(sizes, 2) ** 2  # none counts for much more than the typical one, in case it is odd

    def mean(values: Array) -> Array:
        return np.einsum("i...,i...", weights, values) / weights.sum(0).clip(1e-6)

    # A neighbour that was not modelled is an outlier: from the other stamps, or from the rest of its ring.
    radius = np.hypot(*(np.indices(stamps.shape[-2:]) - halves[1]))
    for _ in range(2):
        usual = mean(stamps).clip(0)
        ring = detection.ring_sums(usual, radius) / detection.ring_sums(np.ones_like(usual), radius)
        usual = np.where(radius > halos.radii[0], np.minimum(usual, UNEVEN * ring), usual).astype(np.float32)
        for stamp, weight, size in zip(stamps, weights, sizes, strict=True):
            is_outlier = (stamp - 1.3 * usual) * size > field.noise.limit(SIGNIFICANT)
            stamp[is_outlier], weight[is_outlier] = usual[is_outlier], FILLED
    average, total = mean(stamps), weights.sum(0)
    # With alternating signs, the deviations show the average's errors, lumps in the background included.
    errors = mean((stamps - average) * np.resize(np.array([1, -1], np.float32), sizes.shape)) * np.sqrt(total)
    if len(average) == 1:
        average, total, errors = average[0], total[0], errors[0]
    light = detection.light_above_noise(
        average, detection.window_noise(errors, total > 0.1, field.noise), radius, total
    )
    detection.check_brightness(light, field.noise, f"the average of its {len(used)} beads", total)
    sentence = f"The PSF is the average of {len(used)} of the {len(field.beads)} beads or stars that were found."
    return PSF(as_kernel(light, repair=False)[0], notices=(Notice("psf-averaged", sentence),))
