"""Weigh a PSF that the user gave against the Gaussian, disk and straight motion that fit the image best."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from vbdeblur.blind.evidence import NO_BLUR, Periodogram
from vbdeblur.blind.parametric import FAMILIES, Candidate, fit_family
from vbdeblur.blind.regions import tiles
from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import thread_map
from vbdeblur.model.source import Source
from vbdeblur.optics.measured import centre_and_spread

# The rival's lead in evidence, over what a scene's quirks can give it.
DOUBTED, CONTRADICTED = 0.45, 2.5
QUIRKS = 0.014  # nats per frequency: past some size, quirks stop averaging out
RIVAL_DOUBT = 0.3  # see `Opinion.doubt`
MUCH_WIDER = 1.3
SMALLEST_SIDE, CROP_SIDE = 64, 256


@dataclass(frozen=True)
class Opinion:
    kernel: Array  # to restore with
    doubt: float = 0.0  # the error to expect from the PSF, over the change that restoring makes
    warnings: tuple[str, ...] = ()


def second_opinion(source: Source, kernel: Array, any_shape: bool) -> Opinion:
    """Too wide a PSF ruins an image and too narrow a one only leaves it soft, so a rival never sharpens much more.

    Without `any_shape`, only a Gaussian is fitted, which is much quicker.
    """
    crops = tiles(source, max(CROP_SIDE, 5 * max(kernel.shape)), 4)[:1] if min(source.shape) >= SMALLEST_SIDE else []
    if not crops:
        return Opinion(kernel)
    periodogram, widest = Periodogram(crops), min(2 * max(kernel.shape), min(crops[0].values.shape) // 4)
    chance = max(periodogram.chance, QUIRKS * periodogram.chance**2)
    names = FAMILIES if any_shape else ["gauss"]
    sharp = Candidate(NO_BLUR, None, periodogram.unblurred.nats + chance / 2)
    rival = max(sharp, *thread_map(lambda name: fit_family(name, periodogram, widest), names), key=lambda c: c.nats)
    lead, wider = (rival.nats - periodogram.score(kernel).nats) / chance, _radius(rival.kernel) / _radius(kernel)
    if lead < DOUBTED:
        return Opinion(kernel)
    if lead < CONTRADICTED and rival is not sharp:
        if wider < 1:
            return Opinion(_blend(kernel, rival.kernel), RIVAL_DOUBT)
        return Opinion(kernel, min(3 * (wider - 1), 1) + 0.2)  # the blur that is left is error
    if wider > MUCH_WIDER:
        return Opinion(kernel, 1.5, (f"The blur looks wider than this PSF: try --psf {rival.spec} or --psf auto.",))
    done = f"was restored with {rival.spec}, which fits better" if rival.spec else "was not sharpened"
    advice = "Try --psf auto, or --method vb:patch to keep your PSF."
    warning = f"The image holds detail that this PSF would have erased, so it {done}. {advice}"
    return Opinion(rival.kernel, RIVAL_DOUBT, (warning,))


def _radius(kernel: Array) -> float:
    """Root mean square, about the centre of mass."""
    return math.hypot(*centre_and_spread(kernel)[1])


def _blend(first: Array, second: Array) -> Array:
    reach = np.maximum(first.shape, second.shape) // 2
    padded = (
        np.pad(k, [(r - n // 2, r - (n - 1) // 2) for r, n in zip(reach, k.shape, strict=True)])
        for k in (first, second)
    )
    return np.mean(list(padded), 0)
