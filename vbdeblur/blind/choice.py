"""Choose between the search's leaders, the streaks of lamps, a field, and the blur that the picture's look suggests."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from vbdeblur.blind import kernels
from vbdeblur.blind.evidence import NO_BLUR
from vbdeblur.blind.fields import find_field, moves_otherwise
from vbdeblur.blind.forms import Candidate
from vbdeblur.blind.formulas import Formula
from vbdeblur.blind.frame import Frame
from vbdeblur.blind.search import Standings
from vbdeblur.blind.sharpness import Sharpness
from vbdeblur.blind.softness import Softness
from vbdeblur.blind.streaks import find_streak
from vbdeblur.optics import families
from vbdeblur.optics.psf import PSF

Part = Literal["frame", "region", "subject"]
CONVINCING, WEAK, SURE = 0.7, 2, 3  # gains over no blur, in units of chance
# A formula with this share of a free shape's gain is the blur, and the rest is the scene's. A hand may well move nearly
# in a line, but seldom fills a circle.
NEARLY = {"gauss": 0.8, "disk": 0.8, "motion": 0.87}
RINGS = 0.05  # the right kernel stays below this
MUCH = 0.11  # of the image's detail
WELL_SEEN = 2.5  # pixels of standard deviation: a wider blur is looked at on a coarser scale
SLIGHT = 0.9  # pixels of standard deviation: a narrower blur may not show in the look
UNLIKE = 1.5  # the ratio of two spreads
CLEAR_LEAD, TIMID = 0.7, 0.6  # in nats a cell; and the share of a subject's blur that is undone with less
PLAINLY_BLURRED = families.gauss(2)
UNCHANGED = PSF(NO_BLUR, "estimate", "gauss:0", linear_light=False)


def choose(frame: Frame, uniform: Standings, part: Part, poor_lens: bool) -> tuple[PSF, float]:
    """The best PSF and its gain. A `poor_lens` has shown fringes, so even slight softness is likely its own."""
    best, formula = uniform.best, next(each for each in uniform.candidates if each.form.spec)
    if not best.form.spec and _mimics_a_pattern(frame, uniform):
        best = next(each for each in uniform.candidates if each.form.is_smooth)
    elif best.gain < WEAK or formula.gain > NEARLY[str(formula.form.spec).partition(":")[0]] * best.gain:
        best = formula
    is_open = best.gain < 2 * SURE
    if (
        is_open
        and part != "subject"
        and (lamps := find_streak(frame, uniform.linear, formula.form.enlarged(1 / uniform.scale)))
        and lamps.best.gain > best.gain
    ):
        return lamps.psf(lamps.best), lamps.best.gain
    if part == "frame" and (field := find_field(frame, uniform)):
        found, gain = PSF(field[0], "estimate"), max(best.gain, field[1])
    elif best.form.is_smooth or (best.form.spec and best.gain < SURE) or (is_open and part == "subject"):
        found, gain = _by_its_look(frame, uniform, best, part == "subject", poor_lens)
    else:
        found, gain = uniform.psf(best), best.gain
    if part == "frame" and is_open and gain > CONVINCING and moves_otherwise(frame, uniform, found) > 2 * MUCH:
        return UNCHANGED, 0
    return found, gain


def _by_its_look(
    frame: Frame, uniform: Standings, best: Candidate, is_subject: bool, poor_lens: bool
) -> tuple[PSF, float]:
    """A spectrum with no clear zeros says little of a blur's shape, and can mistake a smooth scene for one."""
    seen = Softness.like(kernels.enlarge(best.form.kernel, 1 / uniform.scale))
    soft = Softness.of(frame, min(1, WELL_SEEN / seen.long) if best.gain > WEAK else 1, is_subject)
    if best.gain > SURE and not (soft and 1 / UNLIKE < seen.long / soft.long < UNLIKE):
        return uniform.psf(best), best.gain
    if not soft:  # either it is sharp, or the blur is too slight to show
        is_slight = seen.long < SLIGHT and (poor_lens or best.gain > WEAK)
        return (seen.psf(), best.gain) if is_slight else (UNCHANGED, 0)
    if soft.long > UNLIKE**2 * seen.long and not is_subject:  # as under a shake that was not found
        return UNCHANGED, 0
    gain = max(best.gain, CONVINCING * is_subject) + soft.lead
    formulas = (each.form for each in uniform.candidates if each.gain > CONVINCING / 2)
    for form in (each.enlarged(1 / uniform.scale) for each in formulas if isinstance(each, Formula)):
        if (agreed := soft.agreed_with(form)) is not None:
            return agreed.psf(), gain
    if is_subject and soft.lead < CLEAR_LEAD:  # its parts moved differently, and too little does less harm
        return replace(soft, shape="oval", long=soft.long * TIMID, short=soft.short * TIMID).psf(), gain
    return (soft if is_subject or soft.shape != "motion" else replace(soft, shape="oval")).psf(), gain


def _mimics_a_pattern(frame: Frame, uniform: Standings) -> bool:
    """A free form can fit the spectrum of tiles or bricks. Undoing it gathers no edges, which are sharp already."""
    ringing = uniform.evidence.ringing(uniform.best.form.kernel, uniform.best.spectra)
    return ringing > RINGS or (ringing > 0 and Sharpness.under(PLAINLY_BLURRED, frame).share > MUCH)
