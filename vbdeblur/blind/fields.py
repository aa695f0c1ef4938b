"""How the blur differs across the frame: a camera that rolled, or a lens's soft corners."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from vbdeblur.blind import kernels
from vbdeblur.blind.evidence import Evidence
from vbdeblur.blind.forms import Candidate, Form, Pull, Trail, ascend, by_differences, judge
from vbdeblur.blind.formulas import Formula, likely_motions
from vbdeblur.blind.frame import Crop, Frame
from vbdeblur.blind.search import RATIO, Standings, climb_trails
from vbdeblur.blind.softness import lead_of_field
from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import thread_map
from vbdeblur.optics.psf import PSF

TILE, TILES = 129, 16  # a side in pixels, and about how many there are
ACROSS = 4 * TILE  # pixels of the shorter side that are worth having, whatever scale one kernel did best at
NEW_TRAILS = 6
GOOD_FIT, CLOSE, OTHERWISE = 6.5, 1, 2  # gains, in units of chance
WIDEST = 32  # pixels of blur that a tile has room for
FIELD_COST, FIELD_SHARE = 0.2, 0.08  # in units of chance, and as a share of the gain
LENS_LEAD = 0.12  # nats a cell
NODES = 7  # along the frame's longer side


@dataclass(frozen=True, eq=False)
class Lens(Form):
    """A Gaussian that widens with the square of the distance from the middle.

    `values` are its standard deviation there, and what `radius` adds to that along and across the radius.
    """

    radius: float

    @property
    def is_smooth(self) -> bool:
        return True

    def enlarged(self, factor: float) -> Lens:
        return Lens(self.values * factor, self.radius * factor)

    def stilled(self) -> Form:
        return Formula(np.array([abs(self.values[0]) + self.values[1:].mean() / 3]), "gauss")

    def covariances(self, places: Array) -> Array:
        """Their axes are right and up."""
        far, angle = np.hypot(*places.T) / self.radius, np.arctan2(-places[:, 0], places[:, 1])
        axes = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * _widths(self.values, far)
        return np.einsum("ikn,jkn->nij", axes, axes)

    def render(self, places: Array) -> tuple[Array, Pull]:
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
    """Of a `Lens`, along and across the radius."""
    return np.array([np.maximum(abs(values[0]) + growth * far**2, 0.3) for growth in values[1:]])


def find_field(frame: Frame, standings: Standings) -> tuple[Array, float] | None:
    """A field and its gain, if one explains tiles from all over the frame clearly better than one kernel does."""
    scale = _tile_scale(frame, standings)
    evidence = _tiles(frame, scale, TILE, standings)
    if len(evidence.crops) < 9:
        return None
    radius = math.hypot(*frame.shape) / 2 * scale
    rng, trails = np.random.default_rng(0), standings.forms(Trail, scale)

    @cache
    def ladder() -> list[Evidence]:
        return [*(_tiles(frame, scale / RATIO**n, side, standings) for n, side in ((2, 65), (1, 91))), evidence]

    def rolling(trails: list[Form], fresh: int, shrink: float) -> list[Form]:
        trails = [*trails, *(Trail.random(rng, rng.uniform(6, 18)) for _ in range(fresh))]
        return [each.rolling(radius).enlarged(1 / shrink) for each in trails if isinstance(each, Trail)]

    fits_well = standings.best.gain > GOOD_FIT
    if fits_well:
        found = [ascend(rolling(trails, 0, 1)[0], evidence, 20)]
    else:  # much roll leaves no one kernel a good fit, and the trails that don't roll a poor start
        found = _roll(rolling(trails, 2, RATIO**2), ladder(), kept=1, mutations=0)
    if standings.extent * scale < WIDEST / 2 and (standings.best.form.spec or standings.best.gain < GOOD_FIT / 2):
        found.append(ascend(Lens(np.array([0.8, 1, 0.5]), radius), evidence, 12))
    best = max(found, key=lambda each: each.gain)
    # A field is fitted to these tiles and the kernel wasn't, so only what varying adds may count for it.
    still = ascend(best.form.stilled(), evidence, 8, best.spectra)
    uniform = judge(standings.best.form.enlarged(scale / standings.scale), evidence)
    bar = (max(still.gain, uniform.gain) + FIELD_COST) / (1 - FIELD_SHARE)
    if isinstance(best.form, Trail) and best.gain > (bar if fits_well else (1 - FIELD_SHARE) * bar):
        found += _roll(rolling([], NEW_TRAILS, RATIO**2), ladder(), kept=2, mutations=8)
    found.sort(key=lambda each: -each.gain)
    if found[0].gain < bar:
        return None
    # A subject before a background out of focus has the spectra of soft corners, but not their look.
    if isinstance(lens := found[0].form, Lens) and lead_of_field(frame, scale, lens.covariances) < LENS_LEAD:
        return None
    # Where the data can't tell between fields, their mean errs least.
    close = [_at_nodes(each.form, frame, scale) for each in found if each.gain > found[0].gain - CLOSE]
    fields = [close[0], *(kernels.aligned(field, close[0]) for field in close[1:])]
    shape = tuple(np.max([field.shape[2:] for field in fields], 0))
    return np.mean([kernels.resized(field, shape) for field in fields], 0), found[0].gain


def moves_otherwise(frame: Frame, standings: Standings, psf: PSF) -> float:
    """The share of the frame's detail that its own straight motion explains clearly better than `psf` does."""
    scale = _tile_scale(frame, standings)
    blur = psf.operator(frame.shape)

    def disagrees(crop: Crop) -> bool:
        kernel = kernels.enlarge(blur.kernel_at((crop.place / scale + np.divide(frame.shape, 2)).tolist()), scale)
        evidence = Evidence([crop], standings.evidence.page)
        motions = (Formula(np.array(ends), "motion").kernel for ends in likely_motions(evidence, 3, WIDEST, 2))
        own, *rivals = (evidence.fit(each, steps=6).nats.sum() for each in (kernel, *motions))
        return bool(max(rivals) > own + OTHERWISE * evidence.chance)

    crops = _tiles(frame, scale, TILE, standings).crops
    return float(np.average(thread_map(disagrees, crops), weights=[crop.information + 1e-20 for crop in crops]))


def _tile_scale(frame: Frame, standings: Standings) -> float:
    return min(1, WIDEST / max(standings.extent, 1), max(standings.scale, ACROSS / min(frame.shape)))


def _tiles(frame: Frame, scale: float, side: int, standings: Standings) -> Evidence:
    cell = max(math.sqrt(math.prod(frame.shape) / TILES), 0.6 * side / scale)
    counts = tuple(max(1, min(round(n / cell), 8)) for n in frame.shape)
    return Evidence(frame.tiles(scale, side, counts, standings.linear), standings.evidence.page)


def _roll(trails: list[Form], ladder: list[Evidence], kept: int, mutations: int) -> list[Candidate]:
    """Up a ladder of scales, keeping the best few at each."""
    for evidence, count, changes in zip(ladder, (kept + 1, kept), (mutations, mutations // 4), strict=False):
        climbed = sorted(climb_trails(trails, evidence, changes), key=lambda each: -each.gain)
        trails = [each.form.enlarged(RATIO) for each in climbed[:count]]
    return thread_map(lambda trail: ascend(trail, ladder[-1], 25), trails)


def _at_nodes(form: Form, frame: Frame, scale: float) -> Array:
    """Its kernels at evenly spaced nodes, in the frame's own pixels."""
    lines = [np.linspace(-0.5, 0.5, max(3, round(NODES * n / max(frame.shape)))) * (n - 1) for n in frame.shape]
    places = np.stack(np.meshgrid(*lines, indexing="ij"), -1)
    rendered = kernels.enlarge(form.render(scale * places.reshape(-1, 2))[0], 1 / scale)
    return rendered.reshape(*places.shape[:2], *rendered.shape[1:])
