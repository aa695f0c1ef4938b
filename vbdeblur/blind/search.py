"""The search for one kernel. It goes from coarse scales to fine, so a blur of any size is met while it is small."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from scipy import ndimage

from vbdeblur.blind import kernels, latent
from vbdeblur.blind.evidence import KernelEvidence
from vbdeblur.blind.forms import Candidate, FreeForm, KernelModel, Trail, ascend, rated
from vbdeblur.blind.formulas import FAMILIES, Parametric, closest_formula, fit_formula
from vbdeblur.blind.marginal import likeliest
from vbdeblur.blind.pyramid import Pyramid
from vbdeblur.blind.survey import Survey
from vbdeblur.blind.tone import light_score
from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import thread_map
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF

RATIO = math.sqrt(2)  # between scales
COARSEST = 42  # pixels on the frame's shorter side, so that a blur of a quarter of it is still small
UNSEEN = 0.2  # pixels of standard deviation: scales at which the surveyed blur is narrower are skipped
PLAIN = 3  # likewise, in the frame's own: a wider blur shows at so many scales that each can be searched in haste
SIDES = (225, 289, 449)  # of the crop: at least and at most while searching, and to finish
ROOM = 12  # times the blur's extent, where those limits allow
SMALL, LARGE = 8, 56  # pixels of extent: a narrower blur is left for a finer scale, and a wider one needs none
SETTLED = 1.1  # a score that a scene's quirks seldom give
FOUND = 5  # a score after which new starts are a waste
TIE = 0.5  # of two scales whose scores differ by less, the finer can be taken further
JUDGING, TELLING_SCALES = 6, 3  # how many scales have a say, and about how many of them show a blur
SIZE_COST = 1.5  # of a kernel that is e times narrower than the survey says, which errs on that side itself
# At each scale, from the coarsest: trails that start at random, that are mutations of the best, and that are kept.
NEW_TRAILS, MUTATIONS, TRAILS_KEPT = (8, 7, 5, 3, 2), (2, 6, 6, 4, 2, 0), (4, 4, 3, 2, 2, 1)
AGREED = 0.9  # the correlation of two scales' kernels
WITNESS = 150  # pixels a side: a smaller crop can't tell a long trail from a part of it
ALIKE = 0.98  # the correlation of two kernels of which only one is kept
SEED = np.pad(np.outer([1, 2, 1], [1, 2, 1]) / 16, 2)  # the first free kernel
EDGES_WEIGHT = 2  # of the kernel from edges, against the spectrum's 1
HABIT = 0.3  # the score that speaks for linear light in a picture, and for the last scale's choice


@dataclass(frozen=True, eq=False)
class Ranking:
    """The candidates at one scale, the best first."""

    scale: float
    linear: bool
    evidence: KernelEvidence
    candidates: list[Candidate]

    def __post_init__(self) -> None:
        self.candidates.sort(key=_score, reverse=True)

    @property
    def best(self) -> Candidate:
        return self.candidates[0]

    @property
    def leaders(self) -> list[Candidate]:
        """The best of each form, and of each family of formulas."""
        kinds = {getattr(each.form, "family", type(each.form)): each for each in reversed(self.candidates)}
        return sorted(kinds.values(), key=_score, reverse=True)

    @property
    def is_settled(self) -> bool:
        return self.best.score > SETTLED

    @property
    def extent(self) -> float:
        """Of the blur in the frame's pixels, or 0 if none is plain yet."""
        return self.is_settled * kernels.extent(self.best.form.kernel) / self.scale

    def psf(self, candidate: Candidate) -> PSF:
        """One kernel, in the frame's own pixels."""
        if isinstance(candidate.form, Parametric):
            return candidate.form.enlarged(1 / self.scale).psf()
        # The spectrum and the edges err in different ways, so a mean of what they say is better than either.
        kernel = kernels.reframe(kernels.thin(kernels.without_strays(candidate.form.kernel)), 3)
        from_edges = latent.detail(kernel, self.evidence.crops[0], candidate.nuisance.noise, 8)
        kernel = kernels.resized(kernel, from_edges.shape)
        near = ndimage.maximum_filter(kernel, 5) > kernels.FAINT * kernel.max()
        kernel += EDGES_WEIGHT * from_edges * near
        kernel = kernels.thin(kernel / kernel.sum())
        refined = kernels.thin(likeliest(kernel, self.evidence.crops[0]))
        # Where the blur varies, the likeliest kernel is a mixture that holds nowhere, and lacks the spectrum's zeros.
        lost = (self.evidence.nats(kernel)[0] - self.evidence.nats(refined)[0]).sum() / self.evidence.unit
        kernel = kernels.despeckle(kernels.enlarge(kernel if lost > SETTLED else refined, 1 / self.scale), 0.002)
        return PSF(kernels.centre(kernel), "estimate", None, ESTIMATE_DOUBT)

    def forms(self, kind: type[KernelModel], scale: float) -> list[KernelModel]:
        return [each.form.enlarged(scale / self.scale) for each in self.candidates if isinstance(each.form, kind)]


def search(
    pyramid: Pyramid, survey: Survey, family: str, linear: bool | None, advance: Callable[[float], None]
) -> Ranking:
    """`family` is one of FAMILIES, or empty for any blur. The data decide `linear` if it is None.

    A camera's processing spoils the finest scales, and a scene's own patterns mislead the coarsest. So each scale's
    leaders are scored at all the scales, and the winner's own is the one to finish at.
    """
    scales = (RATIO ** -np.arange(max(0, int(math.log(min(pyramid.shape) / COARSEST, RATIO))) + 1.0)).tolist()[::-1]
    scales = [scale for scale in scales if scale * survey.spread > UNSEEN or scale > 0.3]
    levels, leads = list[Ranking](), list[float]()
    for level, scale in enumerate(scales):
        last = levels[-1] if levels else None
        if last and scale < min(1, 1.5 * last.scale) and _is_found(levels):  # it can be followed an octave at a time
            continue
        in_light = last.linear if last else pyramid.is_picture if linear is None else linear
        if linear is None and last and last.is_settled and min(last.evidence.sides) > 80 and len(leads) < 3:
            leads.append(light_score(pyramid, last.best.form.kernel, last.scale))
            in_light = _in_light(leads, last, pyramid)
        levels.append(_next_scale(pyramid, survey, levels, scale, family, in_light))
        advance(0.7 * (level + 1) / len(scales))
        if level >= 4 and any(each.best.score > 2 * SETTLED for each in levels[-3:]) and _is_resolved(levels[-1]):
            break
    if linear is None and not leads and (last := levels[-1]).is_settled:  # only the finest scale showed the blur
        in_light = _in_light([light_score(pyramid, last.best.form.kernel, last.scale)], last, pyramid)
        if in_light != last.linear:
            return search(pyramid, survey, family, in_light, lambda share: None)
    levels = levels[-JUDGING:]
    finalists = sorted(levels, key=lambda each: -each.best.score)[:3]
    if levels[-1] not in finalists and levels[-1].best.score > finalists[0].best.score / 4:
        finalists.append(levels[-1])
    scores = {at: max(_across_scales(one, at, levels, survey).score for one in at.leaders[:1]) for at in finalists}
    most = max(scores.values())
    home = max((at for at in finalists if scores[at] >= most - TIE - 0.2 * abs(most)), key=lambda at: at.scale)
    polished = polish(pyramid, home)
    levels = [polished, *(each for each in levels if each is not home)]
    scored = thread_map(lambda each: _across_scales(each, polished, levels, survey), polished.candidates)
    return replace(polished, candidates=scored)


def _in_light(leads: list[float], last: Ranking, pyramid: Pyramid) -> bool:
    return median(leads) + HABIT * (last.linear + pyramid.is_picture - 1) > 0


def _next_scale(
    pyramid: Pyramid, survey: Survey, levels: list[Ranking], scale: float, family: str, linear: bool
) -> Ranking:
    last, level = levels[-1] if levels else None, len(levels)
    extent, page = last.extent * scale if last else 0, bool(last and level > 1 and last.evidence.page)
    least = SIDES[0] if last and last.best.score < FOUND / 2 else SIDES[0] * 0.7  # a faint blur needs more to go on
    evidence = KernelEvidence([pyramid.crop(scale, int(np.clip(ROOM * extent, least, SIDES[1])), linear)], page)
    is_found, rng = _is_found(levels), np.random.default_rng(level)
    plausible = (each.form.enlarged(scale / last.scale) for each in last.candidates if each.score > -1) if last else ()
    known = {form.family: form for form in plausible if isinstance(form, Parametric)}
    widest, diameter = min(LARGE, min(evidence.sides) / 3.5), 4 * survey.spread * scale
    found = []
    for name in [family] if family else FAMILIES:
        surveyed = (SMALL, widest) if name == "motion" else (max(2, diameter / 2), min(widest, 2 * diameter))
        sizes = (2, widest) if family else surveyed
        if last and is_found and getattr(last.best.form, "family", None) == name:
            found.append(ascend(known[name], evidence, 6))
        elif name == "motion" or (sizes[1] > SMALL / 2 and not is_found) or name == family:
            found.append(fit_formula(name, evidence, sizes, known.get(name)))
    if family:
        return Ranking(scale, linear, evidence, found)
    stage = max(1, level - 2) if page else level  # a page shows little at the coarsest scales
    count = 0 if is_found or extent > 2.5 * SMALL else _at(NEW_TRAILS, stage)
    fresh = [Trail.random(rng, rng.uniform(3, max(11, 1.3 * extent))) for _ in range(count)]
    kept = last.forms(Trail, scale)[: 1 if is_found else None] if last else []
    mutations = 2 * (extent < SMALL) if is_found else _at(MUTATIONS, stage)
    trails = climb_trails([*kept, *fresh], evidence, mutations, hasty=survey.spread > PLAIN)
    starts = [form.kernel for form in last.forms(FreeForm, scale)] if last else [SEED]
    starts += [] if is_found else [max(trails, key=_score).form.kernel]
    found += _distinct(trails, _at(TRAILS_KEPT, stage)) + _distinct(_outlines(starts, evidence, level), 1)
    return Ranking(scale, linear, evidence, found)


def _is_found(levels: list[Ranking]) -> bool:
    """Whether two scales agree on a blur. The letters of a page give even a wrong kernel much to gain."""
    if len(levels) < 2 or levels[-1].best.score < FOUND * (1 + levels[-1].evidence.page):
        return False
    coarse, fine = levels[-2:]
    if min(fine.evidence.sides) < WITNESS:
        return False
    before = kernels.enlarge(coarse.best.form.kernel, fine.scale / coarse.scale)
    return kernels.likeness(before, fine.best.form.kernel) > AGREED


def _across_scales(candidate: Candidate, home: Ranking, levels: list[Ranking], survey: Survey) -> Candidate:
    """With the one score that decides: from every scale at which it fits in the crop, and from the survey."""
    form, total = candidate.form, 0.0
    for each in levels:
        factor = each.scale / home.scale
        if each is home:
            total += candidate.by_crop.sum() / each.evidence.unit
        elif kernels.extent(form.kernel) * factor < min(each.evidence.sides) / 2:
            nats = each.evidence.nats(kernels.enlarge(form.kernel, factor), steps=8)[0]
            total += (nats - each.evidence.unblurred[0]).sum() / each.evidence.unit
    misfit = math.log(math.hypot(kernels.spread(form.kernel) / home.scale, 1) / math.hypot(survey.spread, 1))
    is_disk = getattr(form, "family", None) == "disk"  # round bodies have a disk's spectrum, but not its look
    cost = form.cost()[0] + SIZE_COST * (min(misfit, 0) + 2 * is_disk * max(misfit, 0)) ** 2
    score = form.credit * float(total) / min(len(levels), TELLING_SCALES) - cost
    return replace(candidate, score=score)


def polish(pyramid: Pyramid, ranking: Ranking) -> Ranking:
    """Fit the leaders again to the largest crop, and let the best trail take any form, or a straight one."""
    scale, best = ranking.scale, ranking.best
    evidence = KernelEvidence([pyramid.crop(scale, SIDES[2], ranking.linear)], ranking.evidence.page)

    def finish(each: Candidate) -> Candidate:
        form = each.form
        if each.score < best.score / 2 - SETTLED:  # only a runner-up
            return rated(form, evidence)
        if isinstance(form, Parametric) and form.family == "motion" and not best.form.spec:
            line = closest_formula("motion", best.form.kernel)
            form = max(each, ascend(line, ranking.evidence, 8), key=_score).form
        return ascend(form, evidence, 6 if form.spec else 30)

    found = thread_map(finish, ranking.leaders)
    shakes = [each for each in found if isinstance(each.form, Trail) and each.score > max(map(_score, found)) / 2]
    found += thread_map(lambda each: ascend(FreeForm.of(each.form.kernel), evidence, 25, each.nuisance), shakes)
    return Ranking(scale, ranking.linear, evidence, found)


def _is_resolved(ranking: Ranking) -> bool:
    """Whether a finer scale would add only work."""
    kernel = ranking.best.form.kernel
    return ranking.extent * ranking.scale > LARGE or ranking.evidence.fine_detail(kernel, ranking.best.nuisance) < 0.002


def climb_trails(trails: list[KernelModel], evidence: KernelEvidence, mutations: int, hasty: bool) -> list[Candidate]:
    """A few steps for each, and more for all, or the better half if `hasty`; then likewise for mutated best ones."""

    def begun(trail: KernelModel) -> Candidate:
        found = ascend(trail, evidence, 9, phase=not hasty)
        assert isinstance(found.form, Trail)
        return max(found, rated(found.form.reversed(), evidence, found.nuisance, 0), key=_score)

    def climbed(starts: list[KernelModel]) -> list[Candidate]:
        better = sorted(thread_map(begun, starts), key=_score)[hasty * len(starts) // 2 :]
        return thread_map(lambda each: ascend(each.form, evidence, 14, each.nuisance), better)

    found, rng = climbed(trails), np.random.default_rng(0)
    for _ in range(mutations // 2):
        best = max(found, key=_score).form
        assert isinstance(best, Trail)
        found += climbed([best.mutated(rng), best.mutated(rng)])
    return found


def _outlines(starts: list[Array], evidence: KernelEvidence, level: int) -> list[Candidate]:
    """Edges cost less, and a kernel's faint parts are cut more, at finer scales."""
    crop, fineness = evidence.crops[0], min(1, level / 6)
    edge_cost = max(0.1 * 0.15**fineness, latent.NOISE_COST * evidence.unblurred[1].noise)

    def trace(start: Array) -> Candidate:
        kernel = kernels.reframe(start, 4, min(kernels.WIDEST, max(len(SEED), min(crop.values.shape) // 3)))
        kernel = latent.outline(kernel, crop, edge_cost, 0.015 + 0.025 * fineness, 6 if level < 5 else 3)
        return rated(FreeForm.of(kernels.centre(kernel)), evidence)

    return thread_map(trace, starts)


def _distinct(candidates: Iterable[Candidate], count: int) -> list[Candidate]:
    kept: list[Candidate] = []
    for each in sorted(candidates, key=_score, reverse=True):
        if len(kept) < count and all(kernels.likeness(each.form.kernel, other.form.kernel) < ALIKE for other in kept):
            kept.append(each)
    return kept


def _score(candidate: Candidate) -> float:
    return candidate.score


def _at(schedule: tuple[int, ...], level: int) -> int:
    return schedule[min(level, len(schedule) - 1)]
