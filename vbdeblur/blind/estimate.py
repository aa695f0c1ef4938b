"""Choose among no blur, the families, a free-form kernel and the image's own stars."""

from __future__ import annotations

import math
from collections.abc import Callable

from vbdeblur.blind import kernels, stars, uniformity
from vbdeblur.blind.evidence import NO_BLUR, Candidate, Periodogram
from vbdeblur.blind.given import refine_psf
from vbdeblur.blind.parametric import FAMILIES, fit_family
from vbdeblur.blind.phase import scattering
from vbdeblur.blind.regions import CROP_SIDE, Crop, best_crops, tiles
from vbdeblur.blind.shake import fit_shake, polish
from vbdeblur.blind.streaks import find_streak
from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.core.threads import thread_map
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.model.source import Source
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF
from vbdeblur.optics.specs import BLIND

SMALLEST_SIDE = 32
WIDEST_KERNEL = 101
SHARP = 0.33  # a kernel with this much of its light in one pixel is the softness that sharp pictures have
CONVINCING = 3  # evidence over no blur, in units of chance; sharp and blurred parts together can give less
MUCH = 0.12  # of the image's detail

NO_DETAIL = Notice("no-detail", "No PSF can be estimated from an image with no detail, so it was not sharpened.")
NONE_FOUND = Notice(
    "no-blur-found", "No blur could be identified, so the image was not sharpened: if it is blurred, give its PSF."
)
NOT_UNIFORM = Notice(
    "blur-varies",
    "The blur differs across the frame, so no one PSF can be trusted and the image was not sharpened: "
    "crop it to the part that you want.",
)
SOME_SHARPER = Notice("partly-sharp", "A small part of the frame does not fit the estimated PSF, and may show ripples.")


def estimate_psf(
    source: Source, spec: str | PSF, progress: Callable[[float], None] | None = None, linear_light: bool | None = None
) -> PSF:
    """Find the blur of a 2-D image. `spec` is one of BLIND, or a PSF to refine; `progress` is told the share done."""
    if isinstance(spec, PSF) and spec.kernel.ndim != 2:
        raise UsageError("only one 2-D kernel can be refined, not a field or a volume")
    if isinstance(spec, str) and spec not in BLIND:
        raise UsageError(f"cannot estimate the PSF '{spec}': choose from {', '.join(BLIND)}")
    if len(source.shape) != 2:
        raise DeblurError(
            "a PSF can be estimated only from a 2-D image: for a volume, give a measured or widefield one"
        )
    if min(source.shape) < SMALLEST_SIDE:
        raise DeblurError(f"an image under {SMALLEST_SIDE} pixels on a side is too small to estimate a PSF from")
    done = 0.0

    def advance(share: float) -> None:
        nonlocal done
        done = min(done + share, 1.0)
        if progress:
            progress(done)

    if isinstance(spec, PSF):
        return refine_psf(source, spec)
    found = _estimate(source, spec.removesuffix("auto").removesuffix(":"), advance)
    advance(1)
    return found


def _estimate(source: Source, family: str, advance: Callable[[float], None]) -> PSF:
    crops = best_crops(source)
    if not crops:
        return _found(NO_BLUR, "gauss:0", (NO_DETAIL,))
    advance(0.05)
    widest = min(WIDEST_KERNEL, min(crops[0].values.shape) // 4)
    measured = stars.measure_stars(tiles(source, CROP_SIDE, 3), widest) if stars.is_sparse(crops[0]) else None
    if measured is not None and not family:
        return _found(kernels.centre(measured), None)
    periodogram = Periodogram(crops, of_points=measured is not None)
    if periodogram.is_flat():
        return _found(NO_BLUR, "gauss:0", (NO_DETAIL,))
    fits = thread_map(lambda name: fit_family(name, periodogram, widest), [family] if family else FAMILIES)
    advance(0.3)
    if not family:
        fits.append(fit_shake(crops, periodogram, widest, lambda share: advance(0.55 * share)))
    gain, best = max(((_gain(fit, periodogram, crops[0]), fit) for fit in fits), key=lambda pair: pair[0])
    if not family and (streak := find_streak(crops[0], periodogram, widest)) is not None:
        kernel = polish(kernels.reframe(streak, 4, widest), crops, periodogram, widest)
        # The streaks vouch for its shape and phase, so it is spared the tests that guard against a free fit.
        if periodogram.score(kernel).nats > max(best.nats, periodogram.unblurred.nats + periodogram.chance):
            return _found(kernel, None)
    if gain < CONVINCING and uniformity.is_partly_sharp(source):
        return _found(NO_BLUR, "gauss:0", (NOT_UNIFORM,))
    # A scene's quirks don't average out, so in a large sample the gain per frequency must be worth having too.
    if gain < max(1, periodogram.chance / 80) or (not family and best.kernel.max() > SHARP):
        return _found(NO_BLUR, "gauss:0", (NONE_FOUND,))
    against = uniformity.contradicted(source, best.kernel)
    if against > MUCH:
        return _found(NO_BLUR, "gauss:0", (NOT_UNIFORM,))
    return _found(best.kernel, best.spec, (SOME_SHARPER,) if against else ())


def _gain(candidate: Candidate, periodogram: Periodogram, crop: Crop) -> float:
    """The evidence over no blur, in units of chance."""
    # Lines of text and other regular patterns can mimic a kernel's spectrum, but not its phase.
    scattered = scattering(candidate.kernel, crop)
    if scattered and candidate.spec is None:  # a free form was fitted to gather the edges, so it has no excuse
        return -math.inf
    return (candidate.nats - periodogram.unblurred.nats) / periodogram.chance - 25 * scattered


def _found(kernel: Array, spec: str | None, notices: tuple[Notice, ...] = ()) -> PSF:
    return PSF(kernel, "estimate", spec, ESTIMATE_DOUBT * (kernel.size > 1), notices)
