"""From an image to its PSF: search, see whether the winner holds all over the frame, and say so if it doesn't."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vbdeblur.blind import kernels
from vbdeblur.blind.choice import CONVINCING, MUCH, PLAINLY_BLURRED, SURE, UNCHANGED, Part, choose
from vbdeblur.blind.formulas import closest_formula
from vbdeblur.blind.frame import Frame
from vbdeblur.blind.fringes import find_fringes
from vbdeblur.blind.given import refine_psf
from vbdeblur.blind.search import Standings, search
from vbdeblur.blind.sharpness import Sharpness
from vbdeblur.blind.softness import Softness
from vbdeblur.blind.stars import psf_of_stars
from vbdeblur.core.arrays import Array, Region
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.model.fringes import Defringed, Defringer
from vbdeblur.model.source import ArraySource, Source
from vbdeblur.optics.limits import MAX_PSF_WIDTH
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF
from vbdeblur.optics.specs import BLIND

SMALLEST_SIDE = 32
WIDEST_STAR = 101
SHARP = 0.33  # a kernel with this much of its light in one pixel is the softness that sharp pictures have
SUGGESTED, LOOKED_AT = 0.15, 2000  # nats a cell by which a box must look blurred, in so many pixels at its middle
NATURAL_SOFTNESS = 0.7  # the standard deviation, in pixels, that sharp pictures have
# More doubt is due to a kernel with little gain, and to a long one, which is seldom the same all over the frame.
LEAST_DOUBT, WEAK_DOUBT, LONG_DOUBT, LONGEST = 0.07, 0.4, 0.33, 80
# No estimate holds the last fraction of a pixel: less so with little gain, or after a camera's demosaicing.
LEFT, WEAK_LEFT, CAMERAS_LEFT = 0.3, 0.5, 0.2

NO_DETAIL = Notice("no-detail", "No PSF can be estimated from an image with no detail, so it was not sharpened.")
NONE_FOUND = Notice(
    "no-blur-found", "No blur could be identified, so the image was not sharpened: if it is blurred, give its PSF."
)
SOME_SHARPER = Notice("partly-sharp", "A small part of the frame does not fit the estimated PSF, and may show ripples.")


def estimate_psf(
    source: Source,
    start: str | PSF,
    progress: Callable[[float], None] | None = None,
    linear_light: bool | None = None,
    whole: bool = True,
    is_subject: bool = False,
) -> PSF:
    """Find the blur of a 2-D image.

    Args:
        start: One of BLIND, or a PSF to refine.
        progress: Is told the share that is done.
        linear_light: Whether the blur acted under the sRGB curve. The data decide if it is None.
        whole: Whether this is a whole frame. A part that the user chose gets one kernel, and no advice to choose.
        is_subject: Whether that part holds a blurred subject, and maybe some sharp background.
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
        found = refine_psf(Frame(source), start, linear_light)
    else:
        family = start.removesuffix("auto").removesuffix(":")
        part: Part = "subject" if is_subject else "frame" if whole else "region"
        found = _from_stars(source, family) or _from_scene(source, family, linear_light, part, advance)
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


def _from_scene(source: Source, family: str, linear: bool | None, part: Part, advance: Callable[[float], None]) -> PSF:
    """The fringes are found first, since they would widen the kernel. No formula gives a PSF that has them."""
    fringes = find_fringes(source) if part == "frame" and not family else None
    frame = Frame(Defringed(source, Defringer(fringes, source.shape)) if fringes else source)
    if not frame.has_detail():
        return replace(UNCHANGED, notices=(NO_DETAIL,))
    uniform = search(frame, family, linear, advance)
    advance(0.8)
    found, gain = (
        (uniform.psf(uniform.best), uniform.best.gain) if family else choose(frame, uniform, part, bool(fringes))
    )
    is_blur = gain > CONVINCING and (bool(family) or found.kernel.max((-2, -1)).min() < SHARP)
    found = _checked(frame, uniform, found if is_blur else None, gain, part == "frame")
    return replace(found, spec=None, fringes=fringes) if fringes else found


def _checked(frame: Frame, uniform: Standings, found: PSF | None, gain: float, whole: bool) -> PSF:
    """With its doubt, unless none was `found` or much of the frame is sharper than it allows."""
    plausible = (each for each in uniform.candidates if each.form.spec and each.gain > -CONVINCING)
    formulas = [uniform.psf(each) for each in plausible if max(each.form.kernel.shape) < MAX_PSF_WIDTH * uniform.scale]
    sharpness = Sharpness.under(_middle(found.kernel) if found else PLAINLY_BLURRED, frame, is_sure=gain > SURE)
    allowed = MUCH * np.clip(gain / (1 if frame.is_night else SURE), 1, 3)  # lamps can pass for sharp detail
    if found and (not whole or sharpness.share < allowed):
        return replace(
            found,
            doubt=LEAST_DOUBT + WEAK_DOUBT / max(gain, 1) + LONG_DOUBT * min(uniform.extent / LONGEST, 1) ** 2,
            unresolved=LEFT + WEAK_LEFT / max(gain, 2) + CAMERAS_LEFT * frame.is_picture,
            notices=(SOME_SHARPER,) if whole and sharpness.share > 0.6 * allowed else (),
            # In light, a kernel's error at the lamps would swamp the shadows, which the curve then magnifies.
            linear_light=uniform.linear and not (whole and frame.is_night and gain < 2 * SURE),
            rivals=tuple(each for each in formulas if each.spec != found.spec),
        )
    box = sharpness.blurred_box(frame.shape) if whole and sharpness.share > MUCH else None
    # With nothing sharp in it, the picture may be as blurred as the likeliest kernel says.
    width = kernels.spread(uniform.best.form.kernel) / uniform.scale * (bool(found) or sharpness.share < MUCH)
    return replace(
        UNCHANGED,
        notices=(_partly_blurred(box) if box and _looks_blurred(frame, box) else NONE_FOUND,),
        unresolved=max(width**2 - NATURAL_SOFTNESS**2, 0) ** 0.5,
        rivals=tuple(formulas),
    )


def _looks_blurred(frame: Frame, box: Region) -> bool:
    margins = (max(0, span.stop - span.start - LOOKED_AT) // 2 for span in box)
    middle = tuple(slice(span.start + n, span.stop - n) for span, n in zip(box, margins, strict=True))
    soft = Softness.of(Frame(ArraySource.of(frame.source, middle)), 1, is_subject=True)
    return soft is not None and soft.lead > SUGGESTED


def _partly_blurred(box: Region) -> Notice:
    rows, columns = box
    place = f"{columns.start},{rows.start},{columns.stop - columns.start},{rows.stop - rows.start}"
    return Notice(
        "blur-varies",
        f"Only part of the frame is blurred, so it was not sharpened: to restore that part, try --subject {place}.",
    )
