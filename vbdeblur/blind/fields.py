"""How the blur differs across the frame: a camera that rolled, or a lens's soft corners."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from vbdeblur.blind import kernels
from vbdeblur.blind.evidence import Evidence
from vbdeblur.blind.forms import Candidate, Form, Pull, Trail, ascend, by_differences, judge
from vbdeblur.blind.formulas import Formula
from vbdeblur.blind.frame import Frame
from vbdeblur.blind.search import RATIO, Standings, climb_trails
from vbdeblur.core.arrays import Array

TILE, TILES = 129, 16  # a side in pixels, and about how many there are
ACROSS = 4 * TILE  # pixels of the shorter side that are worth having, whatever scale one kernel did best at
WIDEST = 26  # pixels of blur that a tile has room for
FIELD_COST, FIELD_SHARE = 0.5, 0.1  # in units of chance, and as a share of the gain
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

    @property
    def varies(self) -> bool:
        return True

    def enlarged(self, factor: float) -> Lens:
        return Lens(self.values * factor, self.radius * factor)

    def stilled(self) -> Form:
        return Formula(np.array([abs(self.values[0]) + self.values[1:].mean() / 3]), "gauss")

    def render(self, places: Array) -> tuple[Array, Pull]:
        far, angle = (np.hypot(*places.T) / self.radius)[:, None, None], np.arctan2(*places.T)[:, None, None]
        reach = min(math.ceil(3.5 * (abs(self.values[0]) + max(*self.values[1:], 0))) + 1, kernels.WIDEST // 2)
        down, right = np.indices((2 * reach + 1,) * 2) - reach
        offsets = (right * np.cos(angle) + down * np.sin(angle), down * np.cos(angle) - right * np.sin(angle))

        def kernels_of(values: Array) -> Array:
            widths = (np.maximum(abs(values[0]) + growth * far**2, 0.3) for growth in values[1:])
            along, across = (offset / width for offset, width in zip(offsets, widths, strict=True))
            shapes = np.exp(-(along**2 + across**2) / 2)
            return shapes / shapes.sum((1, 2), keepdims=True)

        return by_differences(kernels_of, self.values)


def find_field(frame: Frame, standings: Standings) -> tuple[Array, float] | None:
    """A field and its gain, if one explains tiles from all over the frame clearly better than one kernel does."""
    scale = min(1, WIDEST / max(standings.extent, 1), max(standings.scale, ACROSS / min(frame.shape)))
    evidence = _tiles(frame, scale, TILE, standings.linear)
    if len(evidence.crops) < 9:
        return None
    radius = math.hypot(*frame.shape) / 2 * scale
    varying = [_roll(frame, standings, evidence, scale, radius)]
    if standings.extent * scale < WIDEST / 2:
        varying.append(ascend(Lens(np.array([0.8, 1, 0.5]), radius), evidence, 12))
    best = max(varying, key=lambda each: each.gain)
    # A field is fitted to these tiles and the kernel wasn't, so only what varying adds may count for it.
    still = ascend(best.form.stilled(), evidence, 8, best.spectra)
    uniform = judge(standings.best.form.enlarged(scale / standings.scale), evidence)
    if best.gain * (1 - FIELD_SHARE) - FIELD_COST < max(still.gain, uniform.gain):
        return None
    return _at_nodes(best.form, frame, scale), best.gain


def _tiles(frame: Frame, scale: float, side: int, linear: bool) -> Evidence:
    cell = max(math.sqrt(math.prod(frame.shape) / TILES), 0.6 * side / scale)
    counts = tuple(max(1, min(round(n / cell), 8)) for n in frame.shape)
    return Evidence(frame.tiles(scale, side, counts, linear))


def _roll(frame: Frame, standings: Standings, evidence: Evidence, scale: float, radius: float) -> Candidate:
    """From the trails that don't roll and a few new ones, through two coarser scales."""
    rng, coarse = np.random.default_rng(0), scale / RATIO**2
    trails = [*standings.forms(Trail, coarse)[:2], *(Trail.random(rng, rng.uniform(3, 9)) for _ in range(3))]
    forms: list[Form] = [trail.rolling(radius / RATIO**2) for trail in trails if isinstance(trail, Trail)]
    for shrink, side, kept in ((RATIO**2, 65, 2), (RATIO, 91, 1)):
        climbed = climb_trails(forms, _tiles(frame, scale / shrink, side, standings.linear))
        forms = [each.form.enlarged(RATIO) for each in sorted(climbed, key=lambda each: -each.gain)[:kept]]
    found = ascend(forms[0], evidence, 15)
    return ascend(found.form, evidence, 25, found.spectra)


def _at_nodes(form: Form, frame: Frame, scale: float) -> Array:
    """Its kernels at evenly spaced nodes, in the frame's own pixels."""
    lines = [np.linspace(-0.5, 0.5, max(3, round(NODES * n / max(frame.shape)))) * (n - 1) for n in frame.shape]
    places = np.stack(np.meshgrid(*lines, indexing="ij"), -1)
    rendered = kernels.enlarge(form.render(scale * places.reshape(-1, 2))[0], 1 / scale)
    return rendered.reshape(*places.shape[:2], *rendered.shape[1:])
