"""How the blur differs across the frame: a camera that rolled, or a lens's soft corners."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from vbdeblur.blind import kernels, latent
from vbdeblur.blind.evidence import KernelEvidence
from vbdeblur.blind.forms import Backward, Candidate, KernelModel, Trail, ascend, by_differences, rated
from vbdeblur.blind.formulas import Parametric
from vbdeblur.blind.pyramid import Crop, Pyramid
from vbdeblur.blind.search import RATIO, SETTLED, Ranking, climb_trails
from vbdeblur.blind.survey import Survey
from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import thread_map

TILE, TILES = 129, 16  # a side in pixels, and about how many there are
ACROSS = 4 * TILE  # pixels of the shorter side that are worth having, whatever scale one kernel did best at
NEW_TRAILS = 6
GOOD_FIT, CLOSE = 6.5, 0.3  # gains, in units of chance
WIDEST = 32  # pixels of blur that a tile has room for
FIELD_COST, FIELD_SHARE = 0.2, 0.08  # in units of chance, and as a share of the gain
AGREED = 0.3  # the correlation of the surveyed blur with the square of the distance from the middle
NODES = 7  # along the frame's longer side
TRACED, TRACED_SIDE = 4, 257  # likewise, where each is traced from a tile of its own; and that tile's side in pixels
OWN, PLAIN = 0.75, 0.25  # the most that a tile counts for, and the share of the mean detail at which it counts half


@dataclass(frozen=True, eq=False)
class SoftCorners(KernelModel):
    """A Gaussian that widens with the square of the distance from the middle.

    `values` are its standard deviation there, and what `radius` adds to that along and across the radius.
    """

    radius: float

    @property
    def is_smooth(self) -> bool:
        return True

    def enlarged(self, factor: float) -> SoftCorners:
        return SoftCorners(self.values * factor, self.radius * factor)

    def stilled(self) -> KernelModel:
        return Parametric(np.array([abs(self.values[0]) + self.values[1:].mean() / 3]), "gauss")

    def render(self, places: Array) -> tuple[Array, Backward]:
        far, angle = (np.hypot(*places.T) / self.radius)[:, None, None], np.arctan2(*places.T)[:, None, None]
        reach = min(math.ceil(3.5 * (abs(self.values[0]) + max(*self.values[1:], 0))) + 1, kernels.WIDEST // 2)
        down, right = np.indices((2 * reach + 1,) * 2) - reach
        offsets = (right * np.cos(angle) + down * np.sin(angle), down * np.cos(angle) - right * np.sin(angle))

        def kernels_of(values: Array) -> Array:
            along, across = (offset / width for offset, width in zip(offsets, _widths(values, far), strict=True))
            shapes = np.exp(-(along**2 + across**2) / 2)
            return shapes / shapes.sum((1, 2), keepdims=True)

        return by_differences(kernels_of, self.values)


def _widths(values: Array, far: Array) -> Array:
    """Of a `SoftCorners`, along and across the radius."""
    return np.array([np.maximum(abs(values[0]) + growth * far**2, 0.3) for growth in values[1:]])


def find_field(pyramid: Pyramid, survey: Survey, ranking: Ranking) -> tuple[Array, float] | None:
    """A field and its gain, if one explains tiles from all over the frame clearly better than one kernel does."""
    scale = _tile_scale(pyramid, ranking)
    evidence = _tiles(pyramid, scale, TILE, ranking)
    if len(evidence.crops) < 9:
        return None
    radius = math.hypot(*pyramid.shape) / 2 * scale
    rng, trails = np.random.default_rng(0), ranking.forms(Trail, scale)

    @cache
    def ladder() -> list[KernelEvidence]:
        return [*(_tiles(pyramid, scale / RATIO**n, side, ranking) for n, side in ((2, 65), (1, 91))), evidence]

    def varying(trails: list[KernelModel], fresh: int, shrink: float) -> list[KernelModel]:
        trails = [*trails, *(Trail.random(rng, rng.uniform(6, 18)) for _ in range(fresh))]
        return [each.varying(radius).enlarged(1 / shrink) for each in trails if isinstance(each, Trail)]

    fits_well = ranking.best.score > GOOD_FIT
    if fits_well:
        found = [ascend(varying(trails, 0, 1)[0], evidence, 20)]
    else:  # much roll leaves no one kernel a good fit, and the trails that don't roll a poor start
        found = _roll(varying(trails, 2, RATIO**2), ladder(), kept=1, mutations=0)
    if ranking.extent * scale < WIDEST / 2 and (ranking.best.form.spec or ranking.best.score < GOOD_FIT / 2):
        found.append(ascend(SoftCorners(np.array([0.8, 1, 0.5]), radius), evidence, 12))
    best = max(found, key=lambda each: each.score)
    # A field is fitted to these tiles and the kernel wasn't, so only what varying adds may count for it.
    still = ascend(best.form.stilled(), evidence, 8, best.nuisance)
    uniform = rated(ranking.best.form.enlarged(scale / ranking.scale), evidence)
    bar = (max(still.score, uniform.score) + FIELD_COST) / (1 - FIELD_SHARE)
    if isinstance(best.form, Trail) and best.score > (bar if fits_well else (1 - FIELD_SHARE) * bar):
        starts = [best.form.enlarged(RATIO**-2), *varying([], NEW_TRAILS, RATIO**2)]
        found += _roll(starts, ladder(), kept=2, mutations=8)
    found.sort(key=lambda each: -each.score)
    if found[0].score < bar:
        return None
    if isinstance(found[0].form, SoftCorners) and not looks_like_lens(survey):
        return None
    # Where the data can't tell between fields, their mean errs least.
    close = [_at_nodes(each.form, pyramid, scale) for each in found if each.score > found[0].score - CLOSE]
    fields = [close[0], *(kernels.aligned(field, close[0]) for field in close[1:])]
    shape = tuple(np.max([field.shape[2:] for field in fields], 0))
    return np.mean([kernels.resized(field, shape) for field in fields], 0), found[0].score


def retraced(kernel: Array, pyramid: Pyramid, ranking: Ranking) -> Array:
    """A shake that is too long for `find_field` is seldom the same all over, so each part's edges trace it again."""
    scale = ranking.scale
    if not WIDEST < ranking.extent < TRACED_SIDE / 4 / scale or min(pyramid.shape) * scale < 1.5 * TRACED_SIDE:
        return kernel
    counts = [max(2, round(TRACED * n / max(pyramid.shape))) for n in pyramid.shape]
    tiles = pyramid.tiles(scale, TRACED_SIDE, counts, ranking.linear)
    start = np.pad(kernels.enlarge(kernel, scale), 3).astype(np.float32)
    plain = PLAIN * np.mean([tile.information for tile in tiles]) + 1e-20

    def trace(tile: Crop) -> Array:
        own = kernels.resized(latent.detail(start, tile, ranking.best.nuisance.noise, 6), start.shape)
        return start + OWN * tile.information / (tile.information + plain) * (own - start)

    traced, evidence = np.array(thread_map(trace, tiles)), KernelEvidence(tiles, ranking.evidence.page)
    if (evidence.nats(traced)[0] - evidence.nats(start)[0]).sum() < SETTLED * evidence.unit:  # the spectra must agree
        return kernel
    return kernels.enlarge(traced.reshape(*counts, *start.shape), 1 / scale)


def looks_like_lens(survey: Survey) -> bool:
    """Whether the blur widens towards the corners. A subject before a soft background has only the spectra of that."""
    return survey.follows((survey.places**2).sum(1) / (survey.places**2).max(initial=1)) > AGREED


def _tile_scale(pyramid: Pyramid, ranking: Ranking) -> float:
    return min(1, WIDEST / max(ranking.extent, 1), max(ranking.scale, ACROSS / min(pyramid.shape)))


def _tiles(pyramid: Pyramid, scale: float, side: int, ranking: Ranking) -> KernelEvidence:
    cell = max(math.sqrt(math.prod(pyramid.shape) / TILES), 0.6 * side / scale)
    counts = tuple(max(1, min(round(n / cell), 8)) for n in pyramid.shape)
    return KernelEvidence(pyramid.tiles(scale, side, counts, ranking.linear), ranking.evidence.page)


def _roll(trails: list[KernelModel], ladder: list[KernelEvidence], kept: int, mutations: int) -> list[Candidate]:
    """Up a ladder of scales, keeping the best few at each."""
    for evidence, count, changes in zip(ladder, (kept + 1, kept), (mutations, mutations // 4), strict=False):
        climbed = sorted(climb_trails(trails, evidence, changes, hasty=False), key=lambda each: -each.score)
        trails = [each.form.enlarged(RATIO) for each in climbed[:count]]
    return thread_map(lambda trail: ascend(trail, ladder[-1], 25), trails)


def _at_nodes(form: KernelModel, pyramid: Pyramid, scale: float) -> Array:
    """Its kernels at evenly spaced nodes, in the frame's own pixels."""
    lines = [np.linspace(-0.5, 0.5, max(3, round(NODES * n / max(pyramid.shape)))) * (n - 1) for n in pyramid.shape]
    places = np.stack(np.meshgrid(*lines, indexing="ij"), -1)
    rendered = kernels.enlarge(form.render(scale * places.reshape(-1, 2))[0], 1 / scale)
    return rendered.reshape(*places.shape[:2], *rendered.shape[1:])
