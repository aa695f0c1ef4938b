"""Hand an image to `vbdeblur.blind`, which is imported only when a PSF is to be found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from vbdeblur.core.arrays import Region
from vbdeblur.core.threads import using_cores
from vbdeblur.errors import UsageError
from vbdeblur.model.source import ArraySource, Source
from vbdeblur.optics.psf import PSF
from vbdeblur.optics.specs import mirror_spec
from vbdeblur.pipeline.parts import Image, split, whole


def estimate_blur(
    image: Image,
    start: str | Sequence[PSF],
    cores: int,
    progress: Callable[[float], None] | None = None,
    bottom_up: bool = False,
    window: Region | None = None,
    linear_light: bool | None = None,
) -> PSF:
    """Estimate one PSF from `window` of the image's middle plane. A formula's angle is as displayed.

    `start` is a spec such as "auto", or the PSFs that were given, to be refined.
    """
    from vbdeblur.blind import estimate_psf

    if not isinstance(start, str) and len(start) > 1:
        raise UsageError("a refined PSF serves all the channels: give one PSF")
    parts = split(image, [2])
    plane: Source = parts[len(parts) // 2]
    if window and window != whole(plane.shape):
        plane = ArraySource(plane.read(window).values)
    with using_cores(cores):
        found = estimate_psf(plane, start if isinstance(start, str) else start[0], progress, linear_light)
    return replace(found, spec=mirror_spec(found.spec)) if bottom_up and found.spec else found
