"""From an image to its PSF: survey its blur, and search for the kernel or the field that best explains it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from vbdeblur.blind import kernels
from vbdeblur.blind.fields import find_field, looks_like_lens, retraced
from vbdeblur.blind.formulas import closest_formula, psf_of_spec
from vbdeblur.blind.fringes import find_fringes
from vbdeblur.blind.given import refine_psf
from vbdeblur.blind.limb import limb_width
from vbdeblur.blind.pyramid import Pyramid
from vbdeblur.blind.search import FOUND, SETTLED, TIE, Ranking, search
from vbdeblur.blind.stars import psf_of_stars
from vbdeblur.blind.streaks import find_streak
from vbdeblur.blind.survey import BLURRED, SOME, Survey, WithoutSharp
from vbdeblur.blind.trial import sharpest_size
from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.model.fringes import Defringed, Defringer
from vbdeblur.model.source import Source
from vbdeblur.optics.families import gauss
from vbdeblur.optics.limits import MAX_PSF_WIDTH
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF
from vbdeblur.optics.specs import BLIND

SMALLEST_SIDE = 32
WIDEST_STAR = 101
LEAST_DISK = 1.2  # pixels of standard deviation: a smaller disk is much like a Gaussian, which has no zeros to ring at
# A picture of each surveyed softness is sharp, unless a kernel has that score. A softer one never is.
SOFTNESSES, NEEDED = (BLURRED, 1.3, 1.6), (2.5, 2, SETTLED)
ROUND = 0.7  # the shortest axis over the longest
# The relative error of a restoration: at least, for a kernel whose score is 1, and for one that is LONGEST pixels long.
LEAST_DOUBT, WEAK_DOUBT, LONG_DOUBT, LONGEST = 0.07, 0.4, 0.33, 80

NO_BLUR = PSF(np.ones((1, 1)), "estimate", "gauss:0", score=0, linear_light=False)
NO_DETAIL = Notice("no-detail", "No PSF can be estimated from an image with no detail, so it was not sharpened.")


def estimate_psf(
    source: Source,
    start: str | PSF,
    progress: Callable[[float], None] | None = None,
    linear_light: bool | None = None,
    whole: bool = True,
) -> PSF:
    """Find the blur of a 2-D image.

    Args:
        start: One of BLIND, or a PSF to refine.
        progress: Is told the share that is done.
        linear_light: Whether the blur acted under the sRGB curve. The data decide if it is None.
        whole: Whether this is a whole frame. A part that the user chose gets one kernel.
    """
    if isinstance(start, PSF) and start.kernel.ndim != 2:
        raise UsageError("only one 2-D kernel can be refined, not a field or a volume")
    if isinstance(start, str) and start not in BLIND:
        raise UsageError(f"cannot estimate the PSF '{start}': choose from {', '.join(BLIND)}")
    if len(source.shape) != 2:
        raise DeblurError(
            "a PSF can be estimated only from a 2-D image: for a volume, give a measured or widefield one"
        )
    if min(source.shape) < SMALLEST_SIDE:
        raise DeblurError(f"an image under {SMALLEST_SIDE} pixels on a side is too small to estimate a PSF from")
    advance = progress or (lambda share: None)
    if isinstance(start, PSF):
        found = refine_psf(Pyramid(source), start, linear_light)
    else:
        family = start.removesuffix("auto").removesuffix(":")
        found = _from_stars(source, family) or _from_scene(source, family, linear_light, whole, advance)
    advance(1)
    return found


def _from_stars(source: Source, family: str) -> PSF | None:
    """Points are pictures of the PSF itself, which no inference from edges can better."""
    measured = psf_of_stars(source, min(WIDEST_STAR, min(source.shape) // 4))
    if measured is None:
        return None
    if family:
        return closest_formula(family, kernels.centre(_middle(measured))).psf()
    return PSF(measured, "estimate", None, ESTIMATE_DOUBT)


def _middle(kernel: Array) -> Array:
    return kernel if kernel.ndim == 2 else kernel[len(kernel) // 2, kernel.shape[1] // 2]


def _from_scene(source: Source, family: str, linear: bool | None, whole: bool, advance: Callable[[float], None]) -> PSF:
    """The fringes are found first, since they would widen the kernel. No formula gives a PSF that has them."""
    fringes = find_fringes(source) if whole and not family else None
    pyramid = Pyramid(Defringed(source, Defringer(fringes, source.shape)) if fringes else source)
    if not pyramid.has_detail():
        return replace(NO_BLUR, notices=(NO_DETAIL,))
    found = _best(pyramid, Survey.of(pyramid), family, linear, whole, advance)
    return replace(found, spec=None, fringes=fringes) if fringes else found


def _best(
    pyramid: Pyramid, survey: Survey, family: str, linear: bool | None, whole: bool, advance: Callable[[float], None]
) -> PSF:
    """Of the whole frame; or else of its blurred places, if they bear a kernel out better by themselves."""
    ranking, is_partial = search(pyramid, survey, family, linear, advance), False
    # What looks sharp may be a shake that paused, and so drew each edge twice.
    if ranking.best.score < np.interp(survey.softness, SOFTNESSES, NEEDED, right=-np.inf):
        return NO_BLUR
    field = cache(partial(find_field, pyramid, survey, ranking)) if whole and not family else lambda: None
    is_uneven = ranking.best.score < 2 * FOUND and survey.is_uneven and not (looks_like_lens(survey) and field())
    if is_uneven and (rest := WithoutSharp.of(pyramid.source)).share > SOME:
        part = Pyramid(rest)
        its_survey = Survey.of(part)
        its_ranking = search(part, its_survey, family, linear, lambda share: None)
        if is_partial := ranking.best.score < max(its_ranking.best.score, 2 * SETTLED):
            pyramid, survey, ranking = part, its_survey, its_ranking
    advance(0.8)
    best, score = ranking.best, ranking.best.score
    if score < 0 and not is_partial and survey.spread * survey.scale < SOFTNESSES[1]:
        return NO_BLUR  # a few soft cells don't outweigh a spectrum that speaks against so slight a blur
    if not family and (best.form.is_smooth or not best.form.spec) and (limb := _from_limb(pyramid, survey, linear)):
        return replace(limb, doubt=doubt_of(score, 0), score=score)
    if best.form.is_smooth:  # which gains a little from the softness that any photograph has
        shakes = (each for each in ranking.candidates if not each.form.spec and each.score > max(SETTLED, score - TIE))
        best = next(shakes, best)
    formulas = [each for each in ranking.candidates if each.form.spec]
    if not family and (lamps := find_streak(pyramid, ranking, formulas[0].form)):
        found, score = lamps.psf(lamps.best), lamps.best.score
    elif not is_partial and (varying := field()):
        found, score = PSF(varying[0], "estimate"), max(score, varying[1])
    elif best.form.is_smooth or (score < SETTLED and not family):
        found = _surveyed(pyramid, survey, ranking, family)
    else:
        found = ranking.psf(best)
        if whole and not (found.spec or is_partial):
            found = replace(found, kernel=retraced(found.kernel, pyramid, ranking))
    rivals = (ranking.psf(each) for each in formulas if max(each.form.kernel.shape) < MAX_PSF_WIDTH * ranking.scale)
    return replace(
        found,
        doubt=doubt_of(score, ranking.extent),
        score=score,
        linear_light=ranking.linear,
        is_partial=is_partial,
        rivals=tuple(each for each in rivals if each.spec != found.spec),
    )


def _from_limb(pyramid: Pyramid, survey: Survey, linear: bool | None) -> PSF | None:
    """A planet's belts have the spectrum of a shake, but its limb is as soft all round."""
    long, short, _ = survey.axes
    linear = pyramid.is_picture if linear is None else linear
    if short > ROUND * long and (width := limb_width(pyramid.crop(survey.scale, max(pyramid.shape), linear).values)):
        return replace(psf_of_spec(f"gauss:{width / survey.scale:.2f}"), linear_light=linear)
    return None


def doubt_of(score: float, extent: float) -> float:
    """For the methods whose variance the fusion network doesn't give."""
    return LEAST_DOUBT + WEAK_DOUBT / max(score, 1) + LONG_DOUBT * min(extent / LONGEST, 1) ** 2


def _surveyed(pyramid: Pyramid, survey: Survey, ranking: Ranking, family: str) -> PSF:
    """For a spectrum with no clear zeros, which says little of the blur's shape."""
    long, short, angle = survey.axes
    is_round = bool(family) or short > ROUND * long
    if ranking.best.form.is_smooth and ranking.is_settled:
        # The spectrum takes a body's roundness for blur, and the survey takes blurred print for bold.
        ratio = kernels.spread(ranking.best.form.kernel) / ranking.scale / (long * short) ** 0.5
        factor = sharpest_size(pyramid, ranking.linear, lambda size: gauss(size * long, size * short, angle), 1, ratio)
        long, short = factor * long, factor * short
    elif is_round and not family and short > LEAST_DISK:  # a lens's defocus, whose radius changes with depth
        return psf_of_spec(f"disk:{long + short:.2f}")
    return psf_of_spec(f"gauss:{(long + short) / 2:.2f}" if is_round else f"gauss:{long:.2f},{short:.2f},{angle:.0f}")
