"""Choose among no blur, the families and a free-form kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vbdeblur.arrays import Array
from vbdeblur.blind.evidence import Periodogram
from vbdeblur.blind.parametric import FAMILIES, fit_family
from vbdeblur.blind.regions import crop_count, survey
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.model.source import Source
from vbdeblur.threads import thread_map

SPECS = ("auto", *(f"{family}:auto" for family in FAMILIES))
SMALLEST_SIDE = 32
WIDEST_KERNEL = 101


@dataclass(frozen=True)
class Estimate:
    kernel: Array  # sums to 1, with its centre of mass at its origin, index n // 2
    spec: str | None  # text for --psf that gives this kernel, where there is one
    warnings: tuple[str, ...] = ()
    trusted: bool = True  # if not, the kernel is the identity and a warning says why


def estimate_psf(source: Source, spec: str, progress: Callable[[float], None] | None = None) -> Estimate:
    """Find the blur of a 2-D image. `spec` is one of SPECS; `progress` is told the share that is done."""
    if spec not in SPECS:
        raise UsageError(f"cannot estimate the PSF '{spec}': choose from {', '.join(SPECS)}")
    if len(source.shape) != 2:
        raise DeblurError(
            "a PSF can be estimated only from a 2-D image: for a volume, give a measured or widefield one"
        )
    if min(source.shape) < SMALLEST_SIDE:
        raise DeblurError(f"an image under {SMALLEST_SIDE} pixels on a side is too small to estimate a PSF from")
    crops = survey(source)[: crop_count(source.shape)]
    if not crops:
        warning = "No PSF can be estimated from an image with no detail, so it was not sharpened."
        return Estimate(np.ones((1, 1)), "gauss:0", (warning,), trusted=False)
    periodogram = Periodogram(crops)
    widest = min(WIDEST_KERNEL, min(crops[0].values.shape) // 4)
    names = FAMILIES if spec == "auto" else [spec.partition(":")[0]]
    best = max(thread_map(lambda name: fit_family(name, periodogram, widest), names), key=lambda c: c.nats)
    if progress:
        progress(1.0)
    if best.kernel.max() > 0.4:
        return Estimate(np.ones((1, 1)), "gauss:0")
    return Estimate(best.kernel, best.spec)
