"""The search for one kernel. It goes from coarse scales to fine, so a blur of any size is met while it is small."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from scipy import ndimage

from vbdeblur.blind import cartoon, kernels
from vbdeblur.blind.evidence import Evidence
from vbdeblur.blind.forms import Candidate, Form, FreeForm, Trail, ascend, judge
from vbdeblur.blind.formulas import FAMILIES, Formula, fit_formula
from vbdeblur.blind.frame import Frame
from vbdeblur.blind.tone import light_gain
from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import thread_map
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF

RATIO = math.sqrt(2)  # between scales
COARSEST = 42  # pixels on the frame's shorter side, so that a blur of a quarter of it is still small
SIDES = (225, 361, 513)  # of the crop: at least and at most while searching, and to finish
TIE = 0.5  # of two scales that do about as well, the finer can be taken further
JUDGING = 7  # scales
TELLING_SCALES = 3  # about how many show a blur
SMALL = 8  # pixels: a narrower blur is left for a finer scale
LARGE = 56  # pixels: a blur this wide needs no finer scale
SETTLED = 1.1  # in units of chance: a gain that a scene's quirks seldom give
FOUND = 5  # a gain after which new starts are a waste
SEED = np.pad(np.outer([1, 2, 1], [1, 2, 1]) / 16, 2)
MUTATIONS = (0, 4, 4, 4, 2, 0)
NEW_TRAILS = (8, 7, 5, 3, 2, 2)  # at each scale, from the coarsest
TRAILS_KEPT = (4, 4, 3, 3, 2, 2, 1)
EDGES_WEIGHT = 2  # against the spectrum's 1
HABIT = 0.3  # in units of chance: what speaks for linear light in a picture, and for the last scale's choice
ALIKE = 0.98


@dataclass(frozen=True, eq=False)
class Standings:
    """The candidates at one scale, the best first."""

    scale: float
    linear: bool
    evidence: Evidence
    candidates: list[Candidate]

    def __post_init__(self) -> None:
        self.candidates.sort(key=_gain, reverse=True)

    @property
    def best(self) -> Candidate:
        return self.candidates[0]

    @property
    def leaders(self) -> list[Candidate]:
        """The best of each form, and of each family of formulas."""
        kinds = {getattr(each.form, "family", type(each.form)): each for each in reversed(self.candidates)}
        return sorted(kinds.values(), key=_gain, reverse=True)

    @property
    def is_settled(self) -> bool:
        return self.best.gain > SETTLED

    @property
    def extent(self) -> float:
        """Of the blur in the frame's pixels, or 0 if none is plain yet."""
        return self.is_settled * kernels.extent(self.best.form.kernel) / self.scale

    def psf(self, candidate: Candidate) -> PSF:
        """One kernel, in the frame's own pixels."""
        if isinstance(candidate.form, Formula):
            return candidate.form.enlarged(1 / self.scale).psf()
        # The spectrum and the edges err in different ways, so a mean of what they say is better than either.
        kernel = kernels.reframe(kernels.thin(kernels.without_strays(candidate.form.kernel)), 3)
        from_edges = cartoon.detail(kernel, self.evidence.crops[0], candidate.spectra.noise, 8)
        kernel = kernels.resized(kernel, from_edges.shape)
        near = ndimage.maximum_filter(kernel, 5) > kernels.FAINT * kernel.max()
        kernel += EDGES_WEIGHT * from_edges * near
        kernel = kernels.despeckle(kernels.enlarge(kernels.thin(kernel / kernel.sum()), 1 / self.scale), 0.002)
        return PSF(kernels.centre(kernel), "estimate", None, ESTIMATE_DOUBT)

    def forms(self, kind: type[Form], scale: float) -> list[Form]:
        return [each.form.enlarged(scale / self.scale) for each in self.candidates if isinstance(each.form, kind)]


def search(frame: Frame, family: str, linear: bool | None, advance: Callable[[float], None]) -> Standings:
    """`family` is one of FAMILIES, or empty for any blur. The data decide `linear` if it is None.

    A camera's processing spoils the finest scales, and a scene's own patterns mislead the coarsest. So each scale's
    leaders are judged at all the scales, and the winner's own is the one to finish at.
    """
    count = max(0, int(math.log(min(frame.shape) / COARSEST, RATIO))) + 1
    rng, levels, leads = np.random.default_rng(0), list[Standings](), list[float]()
    for level in range(count):
        last = levels[-1] if levels else None
        in_light = last.linear if last else frame.is_picture if linear is None else linear
        if linear is None and last and last.is_settled and level >= 3 and (level < 7 or last.best.gain < FOUND):
            leads.append(light_gain(frame, last.best.form.kernel, last.scale))
            in_light = median(leads) + HABIT * (in_light + frame.is_picture - 1) > 0
        levels.append(_next_scale(frame, last, level, RATIO ** (level + 1 - count), family, in_light, rng))
        advance(0.7 * (level + 1) / count)
        if level >= 5 and any(each.best.gain > 2 * SETTLED for each in levels[-3:]) and _is_resolved(levels[-1]):
            break
    judges = levels[-JUDGING:]
    finalists = dict.fromkeys([*sorted(judges, key=lambda each: -each.best.gain)[:3], levels[-1]])
    gains = {each: max(_across_scales(one, each, judges).gain for one in each.leaders[:2]) for each in finalists}
    most = max(gains.values())
    home = max((each for each in finalists if gains[each] >= most - TIE - 0.2 * abs(most)), key=lambda each: each.scale)
    polished = polish(frame, home)
    judges = [polished, *(each for each in judges if each is not home)]
    return replace(polished, candidates=thread_map(lambda c: _across_scales(c, polished, judges), polished.candidates))


def _next_scale(
    frame: Frame, last: Standings | None, level: int, scale: float, family: str, linear: bool, rng: np.random.Generator
) -> Standings:
    extent = last.extent * scale if last else 0
    page = bool(last and level > 1 and last.evidence.page)
    evidence = Evidence([frame.crop(scale, int(np.clip(12 * extent, SIDES[0], SIDES[1])), linear)], page)
    known = {form.family: form for form in last.forms(Formula, scale) if isinstance(form, Formula)} if last else {}
    # A page shows little at the coarsest scales, and its letters give even a wrong kernel much to gain.
    is_found = bool(last and level > 4 and not page and last.best.gain > FOUND and extent > SMALL / 2)
    stage = max(1, level - 2) if page else level
    exploring = extent < 2.5 * SMALL and not is_found
    sizes = (SMALL, min(LARGE, min(evidence.sides) / 3.5))
    found = [
        fit_formula(name, evidence, sizes, known.get(name))
        if exploring or name == "motion"  # whose starts cost little
        else ascend(known[name], evidence, 6)
        for name in ([family] if family else FAMILIES)
    ]
    if not family:
        fresh = [Trail.random(rng, rng.uniform(3, 11)) for _ in range(_at(NEW_TRAILS, stage) * exploring)]
        kept = last.forms(Trail, scale) if last else []
        trails = climb_trails(kept[:1] if is_found else [*kept, *fresh], evidence, _at(MUTATIONS, stage))
        found += _distinct(trails, _at(TRAILS_KEPT, stage))
        starts = [form.kernel for form in last.forms(FreeForm, scale)] if last else [SEED]
        starts += [] if is_found and level > 5 else [max(trails, key=_gain).form.kernel]
        found += _distinct(_outlines(starts, evidence, level), 2 if level < 5 else 1)
    return Standings(scale, linear, evidence, found)


def _across_scales(candidate: Candidate, home: Standings, judges: list[Standings]) -> Candidate:
    """With the gain from every scale at which it fits in the crop."""
    form, total = candidate.form, 0.0
    for each in judges:
        factor = each.scale / home.scale
        if each is home:
            total += candidate.by_crop.sum() / each.evidence.chance
        elif kernels.extent(form.kernel) * factor < min(each.evidence.sides) / 2:
            kernel = kernels.enlarge(form.kernel, factor)
            total += (each.evidence.score(kernel)[0] - each.evidence.unblurred[0]).sum() / each.evidence.chance
    return replace(candidate, gain=float(total) / TELLING_SCALES - form.cost()[0])


def polish(frame: Frame, standings: Standings) -> Standings:
    """Fit the leaders again to the largest crop, and let the best trail take any form."""
    scale = standings.scale
    evidence = Evidence([frame.crop(scale, SIDES[2], standings.linear)], standings.evidence.page)

    def finish(form: Form) -> Candidate:
        if isinstance(form, Formula) and standings.extent * scale < 2 * SMALL:
            form = fit_formula(form.family, standings.evidence, (2, SMALL), form).form
        return ascend(form, evidence, 6 if form.spec else 30)

    found = thread_map(finish, [each.form for each in standings.leaders])
    shakes = [each for each in found if isinstance(each.form, Trail)]
    found += thread_map(lambda each: ascend(FreeForm.of(each.form.kernel), evidence, 25, each.spectra), shakes)
    return Standings(scale, standings.linear, evidence, found)


def _is_resolved(standings: Standings) -> bool:
    """Whether a finer scale would add only work."""
    kernel = standings.best.form.kernel
    return (
        standings.extent * standings.scale > LARGE
        or standings.evidence.fine_detail(kernel, standings.best.spectra) < 0.002
    )


def climb_trails(trails: list[Form], evidence: Evidence, mutations: int = 0) -> list[Candidate]:
    """Each in turn, and then `mutations` of the best so far."""

    def climb(trail: Form) -> Candidate:
        found = ascend(trail, evidence, 10)
        assert isinstance(found.form, Trail)
        found = max(found, judge(found.form.reversed(), evidence, found.spectra, 0), key=_gain)
        return ascend(found.form, evidence, 15, found.spectra)

    found, rng = thread_map(climb, trails), np.random.default_rng(0)
    for _ in range(mutations // 2):
        best = max(found, key=_gain).form
        assert isinstance(best, Trail)
        found += thread_map(climb, [best.mutated(rng), best.mutated(rng)])
    return found


def _outlines(starts: list[Array], evidence: Evidence, level: int) -> list[Candidate]:
    """Edges cost less, and a kernel's faint parts are cut more, at finer scales."""
    crop, fineness = evidence.crops[0], min(1, level / 6)
    edge_cost = max(0.1 * 0.15**fineness, cartoon.NOISE_COST * evidence.unblurred[1].noise)

    def trace(start: Array) -> Candidate:
        kernel = kernels.reframe(start, 4, min(kernels.WIDEST, max(len(SEED), min(crop.values.shape) // 3)))
        kernel = cartoon.outline(kernel, crop, edge_cost, 0.015 + 0.025 * fineness, 7 if level < 5 else 4)
        return judge(FreeForm.of(kernels.centre(kernel)), evidence)

    return thread_map(trace, starts)


def _distinct(candidates: Iterable[Candidate], count: int) -> list[Candidate]:
    kept: list[Candidate] = []
    for each in sorted(candidates, key=_gain, reverse=True):
        if len(kept) < count and all(kernels.likeness(each.form.kernel, other.form.kernel) < ALIKE for other in kept):
            kept.append(each)
    return kept


def _gain(candidate: Candidate) -> float:
    return candidate.gain


def _at(schedule: tuple[int, ...], level: int) -> int:
    return schedule[min(level, len(schedule) - 1)]
